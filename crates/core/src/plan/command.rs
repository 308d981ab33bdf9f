//! The plan of a WASI program, which has nothing to guess.

use super::{Buffer, Plan, PlanError, Role};
use crate::{
    command::{Command, Feed},
    limits::{self, MIB},
    profile::{Features, Needs},
    records::Marks,
};

impl Plan {
    pub(super) fn of_command(command: &Command) -> Result<Self, PlanError> {
        let mut command = command.clone();
        let items = command.items();
        // The buffer keeps the marks, which may be many.
        let marks = match &mut command.feed {
            Feed::Records(_, marks) => std::mem::take(marks),
            Feed::Numbers { .. } => Marks::default(),
        };
        if items > limits::EACH_VALUES {
            return Err(PlanError::TooManyValues);
        }
        if !(MIB..=limits::PROGRAM_MEMORY).contains(&command.memory_bytes) {
            return Err(PlanError::ProgramMemory);
        }
        if !(1..=limits::MODULE_BYTES).contains(&command.module_bytes) {
            return Err(PlanError::ModuleSize);
        }
        if command.arguments.is_empty() || !marks.ascend() {
            return Err(PlanError::Malformed);
        }
        let output_bytes = command.output_bytes();
        let buffers = vec![
            Buffer::added("program", command.module_bytes, Role::Shared),
            Buffer::added("files", command.files_bytes, Role::Shared),
            Buffer::added("records", marks.bytes(), Role::Records(marks)),
            Buffer::added("labels", command.label_bytes, Role::Labels),
            // The encoding adds less to what a run writes than the run is charged for it.
            Buffer::added("outcomes", 2 * output_bytes, Role::Outcomes),
        ];
        if let Some(vast) = buffers.iter().find(|buffer| buffer.bytes > limits::BUFFER_BYTES) {
            return Err(PlanError::BufferTooLarge(vast.name.clone()));
        }
        let fixed_needs = Needs {
            features: Features { wasi: true, ..Features::default() },
            memory_bytes: command.memory_bytes + output_bytes,
            ..Needs::default()
        };
        Ok(Self { items, buffers, command: Some(command), fixed_needs, ..Self::default() })
    }
}
