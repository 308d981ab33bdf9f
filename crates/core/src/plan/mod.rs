//! How a job is cut: its items, the role of each buffer, and the bytes that a task holds.
//!
//! A plan starts as a guess ([`Plan::new`]). The rewritten kernel checks the guess as it runs, and
//! [`Plan::revise`] says what follows from a failed check.

mod error;
mod infer;
mod revise;
#[cfg(test)]
mod tests;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::{error::PlanError, revise::Revision};
use crate::{
    blob::{self, Slice},
    fold::Fold,
    id::BufferIndex,
    profile::{Limits, Needs},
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

/// The storage buffers that every device allows. A kernel that uses them all has no binding to
/// spare for its status, which then stands at the front of a buffer that it writes.
pub const PORTABLE_STORAGE_BUFFERS: u64 = 8;

/// A job's items and the roles of its buffers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The invocations on each axis.
    pub grid: [u64; 3],
    /// The invocations in a workgroup on each axis.
    pub workgroup_size: [u32; 3],
    /// The axis along which the job is cut, or `None` if it runs in one piece.
    pub axis: Option<usize>,
    /// One for each binding of the kernel.
    pub buffers: Vec<Buffer>,
    /// What the kernel needs of a device, whatever the size of a task.
    pub kernel_needs: Needs,
    /// What the submitter should know about these choices.
    pub notices: Vec<String>,
}

/// One buffer of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// The binding's name.
    pub name: String,
    /// Whether it is `var<uniform>` rather than `var<storage>`.
    pub uniform: bool,
    /// Its size in the whole job.
    pub bytes: u64,
    /// The array along which it can be cut. All zero if it has none.
    pub rows: Rows,
    /// The shape of its runtime-sized array. Empty if it has none.
    pub shape: Vec<u64>,
    /// Whether nobody stated that shape.
    pub guessed: bool,
    /// Whether it has a starting value other than zeroes.
    pub input: bool,
    /// Whether the submitter wants it back.
    pub output: bool,
    /// What each task gets of it.
    pub role: Role,
}

/// The array along which a buffer can be cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rows {
    /// The bytes before the first row. Every task gets them.
    pub offset: u64,
    /// The bytes from one row to the next.
    pub stride: u64,
    /// The number of rows.
    pub len: u64,
}

/// What each task gets of a buffer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Nothing: the entry point never names it.
    Unused,
    /// All of it, to read.
    Shared,
    /// Its own rows.
    Split {
        /// The rows that belong to each item. The last item may have fewer.
        rows_per_item: u64,
        /// Whether the kernel writes them.
        written: bool,
    },
    /// A neutral copy.
    Reduce(Vec<Fold>),
    /// All of it, to write: the job is one task.
    Whole,
}

impl Role {
    /// Whether the kernel writes the buffer.
    pub fn is_written(&self) -> bool {
        matches!(self, Self::Split { written: true, .. } | Self::Reduce(_) | Self::Whole)
    }
}

impl Buffer {
    /// The rows that the task for `items` holds.
    pub fn rows_of(&self, items: &Items) -> Range<u64> {
        match self.role {
            Role::Split { rows_per_item, .. } => {
                let row = |item: u64| item.saturating_mul(rows_per_item).min(self.rows.len);
                row(items.start)..row(items.end)
            }
            _ => 0..self.rows.len,
        }
    }

    /// The bytes that every task of a split buffer holds in front of its rows.
    pub fn header(&self) -> Range<u64> {
        0..if matches!(self.role, Role::Split { .. }) { self.rows.offset } else { 0 }
    }

    /// The bytes that the task for `items` holds after the [header](Self::header).
    pub fn body(&self, items: &Items) -> Range<u64> {
        match self.role {
            Role::Unused => 0..0,
            Role::Split { .. } => {
                let Rows { offset, stride, .. } = self.rows;
                let byte = |row: u64| row.saturating_mul(stride).saturating_add(offset);
                let rows = self.rows_of(items);
                byte(rows.start)..byte(rows.end)
            }
            Role::Shared | Role::Reduce(_) | Role::Whole => 0..self.bytes,
        }
    }

    /// The bytes that the task for `items` holds in all.
    pub fn task_bytes(&self, items: &Items) -> u64 {
        let body = self.body(items);
        self.header().end.saturating_add(body.end - body.start)
    }

    /// Whether tasks start from the submitter's bytes.
    pub fn is_sent(&self) -> bool {
        self.input && !matches!(self.role, Role::Unused | Role::Reduce(_))
    }

    /// Whether tasks return their [body](Self::body).
    pub fn is_returned(&self) -> bool {
        self.output && self.role.is_written()
    }

    /// The bytes that the submitter uploads.
    pub fn upload_bytes(&self) -> u64 {
        if self.input && (self.output || self.role != Role::Unused) { self.bytes } else { 0 }
    }
}

impl Plan {
    /// The workgroups on each axis.
    pub fn workgroups(&self) -> [u64; 3] {
        [0, 1, 2].map(|axis| self.grid[axis].div_ceil(self.workgroup_size[axis].max(1).into()))
    }

    /// The items in the job.
    pub fn items(&self) -> u64 {
        let workgroups = self.workgroups();
        match self.axis.and_then(|axis| workgroups.get(axis)) {
            _ if workgroups.contains(&0) => 0,
            Some(&layers) => layers,
            None => 1,
        }
    }

    /// The workgroups of the task for `items`, on each axis.
    pub fn workgroups_of(&self, items: &Items) -> [Range<u64>; 3] {
        let workgroups = self.workgroups();
        [0, 1, 2].map(|at| if self.axis == Some(at) { items.clone() } else { 0..workgroups[at] })
    }

    /// The invocations in one item.
    pub fn item_invocations(&self) -> f64 {
        let axes = self.workgroups_of(&(0..1)).into_iter().zip(self.workgroup_size);
        axes.map(|(workgroups, size)| workgroups.end as f64 * f64::from(size)).product()
    }

    /// The bytes of all inputs.
    pub fn upload_bytes(&self) -> u64 {
        self.buffers.iter().map(Buffer::upload_bytes).sum()
    }

    /// The blobs of the inputs from `position` on, where the buffers are counted end to end.
    pub fn uploads(&self, mut position: u64) -> impl Iterator<Item = Slice> {
        self.buffers.iter().enumerate().flat_map(move |(index, buffer)| {
            let start = position.min(buffer.upload_bytes());
            position -= start;
            blob::slices(index, start..buffer.upload_bytes())
        })
    }

    /// The input that the tasks for `items` start from, shared buffers included.
    pub fn inputs_of(&self, items: &Items) -> impl Iterator<Item = Slice> {
        let sent = self.buffers.iter().enumerate().filter(|(_, buffer)| buffer.is_sent());
        sent.flat_map(|(index, buffer)| {
            [buffer.header(), buffer.body(items)]
                .into_iter()
                .flat_map(move |bytes| blob::slices(index, bytes))
        })
    }

    /// The buffer at whose front the kernel's status stands, if it has no binding of its own.
    pub fn status_host(&self) -> Option<BufferIndex> {
        let written =
            self.buffers.iter().enumerate().filter(|(_, buffer)| buffer.role.is_written());
        let crowded = self.kernel_needs.limits.storage_buffers >= PORTABLE_STORAGE_BUFFERS;
        written.min_by_key(|(_, buffer)| buffer.bytes).map(|(index, _)| index).filter(|_| crowded)
    }

    /// The bytes that one task of `items` items holds, apart from the shared buffers.
    pub fn task_bytes(&self, items: u64) -> u64 {
        let own = self.buffers.iter().filter(|buffer| buffer.role != Role::Shared);
        let bytes = own.map(|buffer| buffer.task_bytes(&(0..items)).saturating_add(ALIGNMENT));
        bytes.fold(0, u64::saturating_add)
    }

    /// The bytes of the shared buffers.
    pub fn shared_bytes(&self) -> u64 {
        let shared = self.buffers.iter().filter(|buffer| buffer.role == Role::Shared);
        shared.fold(0, |sum, buffer| sum.saturating_add(buffer.bytes))
    }

    /// What a device must offer to run a task of `items` items.
    pub fn needs(&self, items: u64) -> Needs {
        let host = self.status_host();
        let mut limits = Limits { storage_bytes: 0, uniform_bytes: 0, ..self.kernel_needs.limits };
        let mut memory_bytes = 0u64;
        for (index, buffer) in self.buffers.iter().enumerate() {
            let status = if host == Some(index) { ALIGNMENT } else { 0 };
            let bytes = buffer.task_bytes(&(0..items)).saturating_add(status);
            let largest =
                if buffer.uniform { &mut limits.uniform_bytes } else { &mut limits.storage_bytes };
            *largest = bytes.max(*largest);
            // A result is held twice: where it is computed, and where it is read back.
            let copies = if buffer.is_returned() { 2 } else { 1 };
            memory_bytes = memory_bytes.saturating_add(bytes.saturating_mul(copies));
        }
        Needs { limits, memory_bytes, ..self.kernel_needs }
    }
}
