//! How a job is cut: its items, the role of each buffer, and the bytes that a task holds.
//!
//! A plan starts as a guess ([`Plan::new`]). The rewritten kernels check the guess as they run, and
//! [`Plan::revise`] says what follows from a failed check.
//!
//! The guess is made in steps: `wiring` finds the buffer behind each binding, `size` settles grids
//! and shapes, `list` and `sweep` add what appending and each jobs need, and `cut` gives roles.

mod buffer;
mod command;
mod cut;
mod error;
mod list;
mod new;
mod pass;
mod revise;
mod size;
mod sweep;
#[cfg(test)]
mod tests;
mod wiring;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::{
    buffer::{Buffer, Return, Role, Rows},
    error::PlanError,
    list::List,
    pass::{Cycle, Pass, View},
    revise::Revision,
    sweep::Sweep,
    wiring::{Wired, Wiring},
};
use crate::{
    blob::{self, Slice},
    command::Command,
    id::BufferIndex,
    job::Ready,
    limits,
    profile::Needs,
};

/// A range of a job's items.
pub type Items = Range<u64>;

/// Cuts `items` into runs of `size`. The last may be shorter.
pub fn chunks(Range { start, end }: Items, size: u64) -> impl Iterator<Item = Items> {
    let (size, step) = (size.max(1), usize::try_from(size.max(1)).unwrap_or(usize::MAX));
    (start..end).step_by(step).map(move |first| first..first.saturating_add(size).min(end))
}

/// What a task's part of a device buffer is aligned to. No device asks for more.
pub const ALIGNMENT: u64 = 256;

/// What one dispatch is taken to cost in memory, which bounds their number in a lease.
const LAUNCH_BYTES: u64 = 64;

/// A job's items and the roles of its buffers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The items in the job.
    pub items: u64,
    /// The buffers that kernels bind, and then those that Pitchin adds.
    pub buffers: Vec<Buffer>,
    /// The passes that differ from one another. A command has none.
    pub passes: Vec<Pass>,
    /// The order in which they run.
    pub cycles: Vec<Cycle>,
    /// What varies, if the passes run once for each of some values.
    pub sweep: Option<Sweep>,
    /// The list that the job appends to.
    pub list: Option<List>,
    /// The WASI program that each item runs.
    pub command: Option<Command>,
    /// Whether an item that fails leaves the others running.
    pub keep_going: bool,
    /// What the job needs of a device, whatever the size of a task.
    pub fixed_needs: Needs,
    /// What the submitter should know about these choices.
    pub notices: Vec<String>,
}

impl Plan {
    /// Whether an item is one whole run, of all the passes or of a program.
    pub fn is_each(&self) -> bool {
        self.sweep.is_some() || self.command.is_some()
    }

    /// Whether its passes are cut into several items.
    pub fn is_cut(&self) -> bool {
        self.passes.iter().any(|pass| pass.axis.is_some())
    }

    /// Whether its results are put in order while it runs, and its tasks say what they did. Those
    /// of an each job are then final. A grid job may yet start again.
    pub fn streams(&self) -> bool {
        self.is_each() || self.list.is_some()
    }

    /// Whether the items that are `ready` hold the entries after which the job stops.
    pub fn has_enough(&self, ready: &Ready) -> bool {
        self.list.as_ref().and_then(|list| list.stop_after).is_some_and(|it| ready.entries >= it)
    }

    /// The list, if the items that are `ready` overflow it. In an each job, or one that stops, that
    /// is the failure of a single item instead.
    pub fn overflowed(&self, ready: &Ready) -> Option<&Buffer> {
        let list =
            self.list.as_ref().filter(|list| list.stop_after.is_none() && !self.is_each())?;
        Some(&self.buffers[list.buffer]).filter(|list| ready.entries > list.rows.len)
    }

    /// Whether one of the items that are `ready` fails the job.
    pub fn has_failed(&self, ready: &Ready) -> bool {
        ready.failures > 0 && !self.keep_going
    }

    /// Fills in the bytes that follow from the number of items, and leaves out what lies past the
    /// entries that were wanted.
    pub fn measure(&self, ready: &mut Ready) {
        let has_enough = self.has_enough(ready);
        if let Some(wanted) =
            self.list.as_ref().and_then(|list| list.stop_after).filter(|_| has_enough)
        {
            // A failure that would end the job is the last thing in its task, so it came later.
            (ready.entries, ready.failures) =
                (wanted, if self.keep_going { ready.failures } else { 0 });
        }
        ready.bytes.resize(self.buffers.len(), 0);
        for (buffer, bytes) in self.buffers.iter().zip(&mut ready.bytes) {
            *bytes = match (&buffer.role, buffer.returns(&(0..ready.items))) {
                (Role::Labels, _) => buffer.bytes,
                (Role::Append { .. }, _) if has_enough => ready.entries * buffer.entry_bytes(),
                (Role::Failures, _) if ready.failures == 0 => 0,
                (Role::Own { .. }, Return::Rows(rows)) if buffer.is_returned() => rows.end,
                _ => *bytes,
            };
        }
    }

    /// The position of the buffer that has this role. It is meant for those that Pitchin adds.
    pub fn buffer_with(&self, role: &Role) -> Option<BufferIndex> {
        self.buffers.iter().rposition(|buffer| buffer.role == *role)
    }

    /// The buffers that tasks return, with their positions.
    pub fn returned(&self) -> impl Iterator<Item = (BufferIndex, &Buffer)> {
        self.buffers.iter().enumerate().filter(|(_, buffer)| buffer.is_returned())
    }

    /// The position of each pass that an item runs, in order.
    pub fn sequence(&self) -> impl Iterator<Item = usize> {
        self.cycles.iter().flat_map(|cycle| cycle.passes.clone().cycle().take(cycle.len as usize))
    }

    /// The length of that [sequence](Self::sequence).
    pub fn launches(&self) -> u64 {
        self.cycles.iter().fold(0, |sum, cycle| sum.saturating_add(cycle.len))
    }

    /// The invocations that one item runs. That of a program counts as a great many.
    pub fn item_invocations(&self) -> f64 {
        if self.command.is_some() {
            return f64::MAX;
        }
        let of = |cycle: &Cycle| {
            let passes = &self.passes[cycle.passes.clone()];
            let round: f64 = passes.iter().map(|pass| pass.item_invocations(self.items)).sum();
            round * cycle.len as f64 / passes.len() as f64
        };
        self.cycles.iter().map(of).sum::<f64>().max(1.0)
    }

    /// The bytes of all inputs.
    pub fn upload_bytes(&self) -> u64 {
        self.buffers.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.upload_bytes()))
    }

    /// The blobs of the inputs from `position` on, where the buffers are counted end to end.
    pub fn uploads(&self, mut position: u64) -> impl Iterator<Item = Slice> {
        self.buffers.iter().enumerate().flat_map(move |(index, buffer)| {
            let start = position.min(buffer.upload_bytes());
            position -= start;
            blob::slices(index, start..buffer.upload_bytes())
        })
    }

    /// The input that the tasks for `items` start from, with that which is common to all.
    pub fn inputs_of(&self, items: &Items) -> impl Iterator<Item = Slice> {
        let sent = self.buffers.iter().enumerate().filter(|(_, buffer)| buffer.is_sent());
        sent.flat_map(|(index, buffer)| {
            [buffer.header(), buffer.body(items)]
                .into_iter()
                .flat_map(move |bytes| blob::slices(index, bytes))
        })
    }

    /// What the size of the task for `items` is judged by: the bytes that it holds apart from the
    /// shared buffers, with something for each buffer and each dispatch.
    pub fn task_bytes(&self, items: &Items) -> u64 {
        let own = self.buffers.iter().filter(|buffer| buffer.role != Role::Shared);
        let overhead = self.launches().saturating_mul(LAUNCH_BYTES).saturating_add(ALIGNMENT);
        let bytes = own.map(|buffer| self.held_bytes(buffer, items).saturating_add(ALIGNMENT));
        bytes.fold(overhead.saturating_mul(self.runs(items)), u64::saturating_add)
    }

    /// The bytes that a device holds once for all tasks.
    pub fn shared_bytes(&self) -> u64 {
        let shared = self.buffers.iter().filter(|buffer| buffer.role == Role::Shared);
        shared.fold(self.fixed_needs.memory_bytes, |sum, buffer| sum.saturating_add(buffer.bytes))
    }

    /// What a device must offer to run the task for `items`.
    pub fn needs(&self, items: &Items) -> Needs {
        let mut needs = self.fixed_needs;
        let rounds = self.launches().saturating_sub(1).saturating_mul(self.runs(items));
        needs.memory_bytes = needs.memory_bytes.saturating_add(rounds.saturating_mul(LAUNCH_BYTES));
        for buffer in &self.buffers {
            // A result is held twice: where it is computed, and where it is read back.
            let copies = if buffer.is_returned() { 2 } else { 1 };
            let bytes = self.held_bytes(buffer, items).saturating_mul(copies);
            needs.memory_bytes = needs.memory_bytes.saturating_add(bytes);
        }
        for pass in &self.passes {
            for (binding, view) in pass.bound() {
                let limits = &mut needs.limits;
                if view.uniform {
                    limits.uniform_bytes = limits.uniform_bytes.max(view.bytes);
                    continue;
                }
                let status = if pass.status_host == Some(binding) { ALIGNMENT } else { 0 };
                let bytes = self.held_bytes(&self.buffers[view.buffer], items);
                limits.storage_bytes = limits.storage_bytes.max(bytes.saturating_add(status));
            }
        }
        needs
    }

    /// What a device must offer to run any task of `size` items.
    pub fn least_needs(&self, size: u64) -> Needs {
        let task = |first: u64| first..first.saturating_add(size).min(self.items.max(1));
        let starts = self.buffers.iter().flat_map(|buffer| match &buffer.role {
            Role::Records(marks) => Some(marks.starts()),
            _ => None,
        });
        starts.flatten().map(|first| self.needs(&task(first))).fold(self.needs(&task(0)), Needs::or)
    }

    /// How often the task for `items` runs the passes, or the program.
    fn runs(&self, items: &Items) -> u64 {
        if self.is_each() { items.end.saturating_sub(items.start) } else { 1 }
    }

    fn held_bytes(&self, buffer: &Buffer, items: &Items) -> u64 {
        let bytes = buffer.cell_bytes(items);
        match buffer.role {
            Role::Own { .. } | Role::Append { .. } if self.is_each() => {
                let cell = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX);
                cell.saturating_mul(self.runs(items))
            }
            _ => bytes,
        }
    }

    /// Whether its parts refer to one another rightly. A worker does not take its broker's word.
    pub fn is_sound(&self) -> bool {
        let exists = |buffer: BufferIndex| buffer < self.buffers.len();
        let cycles = self.cycles.iter().map(|cycle| &cycle.passes);
        self.buffers.len() <= limits::BUFFERS + 3
            && self.passes.len() <= limits::PASSES
            && self.launches() <= limits::LAUNCHES
            && cycles.clone().all(|passes| !passes.is_empty() && passes.end <= self.passes.len())
            && self.passes.iter().flat_map(Pass::bound).all(|(_, view)| exists(view.buffer))
            && self.list.as_ref().is_none_or(|list| exists(list.buffer) && exists(list.counter))
            && self.sweep.as_ref().is_none_or(|sweep| exists(sweep.buffer))
            && self.buffers.iter().all(|buffer| match &buffer.role {
                Role::Records(marks) => marks.ascend(),
                _ => true,
            })
    }
}
