//! One buffer of a job: what each task gets of it, and what it gives back.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Items;
use crate::{
    fold::Fold,
    layout::{Scalar, Type},
    limits::{STDERR_BYTES, TEXT_BYTES},
    records::Marks,
    total::{Reduction, Total},
};

/// One buffer of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// Its name when the job starts.
    pub name: String,
    /// The type of the first binding that uses it. Files are read and written as this.
    pub ty: Type,
    /// Its size in the whole job, or in one item of an each job.
    pub bytes: u64,
    /// The array along which it can be cut. All zero if it has none.
    pub rows: Rows,
    /// The shape of its runtime-sized array. Empty if it has none.
    pub shape: Vec<u64>,
    /// Whether nobody stated that shape.
    pub guessed: bool,
    /// Whether it has a starting value other than zeroes.
    pub input: bool,
    /// Its name when the job ends, if the submitter wants it back.
    pub output: Option<String>,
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
    /// Nothing: no entry point names it.
    Unused,
    /// All of it, to read.
    Shared,
    /// Its own rows.
    Split {
        /// The rows that belong to each item. The last item may have fewer.
        rows_per_item: u64,
        /// Whether a kernel writes them.
        written: bool,
    },
    /// A neutral copy.
    Reduce(Vec<Fold>),
    /// All of it, to write: the job is one task.
    Whole,
    /// An empty [list](super::List). The output is the entries alone, one after another.
    Append {
        /// Whether each entry has a [key](super::List::KEY_BYTES) after it on the device.
        keyed: bool,
        /// Whether each entry has its item before it in the output, as a `u64`.
        numbered: bool,
    },
    /// In an each job, a copy of the starting value for every item. The output is those copies one
    /// after another, or their total.
    Own {
        /// Whether a kernel writes it. If none does, it holds the item's value.
        written: bool,
        /// How the copies are folded.
        reduce: Option<Reduction>,
    },
    /// Its items' values, a row to each, which go to the [sweep's](super::Sweep) target.
    Values,
    /// Its items' [records](crate::records::Record), and perhaps some around them.
    Records(Marks),
    /// Nothing. It holds the names of the items, for whoever collects the job's results.
    Labels,
    /// Nothing. The output is an [outcome](crate::command::Outcome) for each item, of at most the
    /// buffer's bytes.
    Outcomes,
    /// Nothing. The output is each [failure](crate::task::Failure), [framed](crate::records::framed).
    Failures,
}

/// What a task returns of a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Return {
    /// These bytes of the output.
    Rows(Range<u64>),
    /// A copy of the whole buffer, to be folded.
    Copy,
    /// Up to this many bytes, which are folded or else go after those of the task before.
    AtMost(u64),
}

impl Role {
    /// Whether tasks write the buffer.
    pub fn is_written(&self) -> bool {
        match *self {
            Self::Split { written, .. } | Self::Own { written, .. } => written,
            Self::Reduce(_) | Self::Whole | Self::Append { .. } => true,
            Self::Outcomes | Self::Failures => true,
            Self::Unused | Self::Shared | Self::Values | Self::Records(_) | Self::Labels => false,
        }
    }
}

impl Rows {
    /// The rows of `bytes` bytes of type `ty`.
    pub(super) fn of(ty: &Type, bytes: u64) -> Self {
        ty.spine().map_or_else(Self::default, |spine| {
            let (offset, stride) = (u64::from(spine.offset), u64::from(spine.stride));
            let len = spine.len.map_or(bytes.saturating_sub(offset) / stride.max(1), u64::from);
            Self { offset, stride, len }
        })
    }

    /// Where a row begins.
    fn start(&self, row: u64) -> u64 {
        row.saturating_mul(self.stride).saturating_add(self.offset)
    }
}

impl Buffer {
    /// A buffer that Pitchin adds, and no kernel binds.
    pub(super) fn added(name: &str, bytes: u64, role: Role) -> Self {
        Self {
            name: name.into(),
            ty: Type::Scalar(Scalar::U32),
            bytes,
            rows: Rows::default(),
            shape: Vec::new(),
            guessed: false,
            input: !role.is_written(),
            output: role.is_written().then(|| name.into()),
            role,
        }
    }

    pub(super) fn failures() -> Self {
        Self::added("failures", (STDERR_BYTES + 2 * TEXT_BYTES) as u64, Role::Failures)
    }

    /// The rows that the task for `items` holds.
    pub fn rows_of(&self, items: &Items) -> Range<u64> {
        let rows_per_item = match self.role {
            Role::Split { rows_per_item, .. } => rows_per_item,
            Role::Values => 1,
            _ => return 0..self.rows.len,
        };
        let row = |item: u64| item.saturating_mul(rows_per_item).min(self.rows.len);
        row(items.start)..row(items.end.max(items.start))
    }

    /// The bytes that every task of a split buffer holds in front of its rows.
    pub fn header(&self) -> Range<u64> {
        0..if matches!(self.role, Role::Split { .. }) { self.rows.offset } else { 0 }
    }

    /// The bytes that the task for `items` holds after the [header](Self::header).
    pub fn body(&self, items: &Items) -> Range<u64> {
        match &self.role {
            Role::Unused | Role::Labels | Role::Outcomes | Role::Failures => 0..0,
            Role::Split { .. } | Role::Values => {
                let rows = self.rows_of(items);
                self.rows.start(rows.start)..self.rows.start(rows.end)
            }
            Role::Records(marks) => marks.around(items).0,
            Role::Append { keyed: true, .. } => {
                0..Rows { stride: self.device_stride(), ..self.rows }.start(self.rows.len)
            }
            Role::Shared | Role::Reduce(_) | Role::Whole => 0..self.bytes,
            Role::Append { .. } | Role::Own { .. } => 0..self.bytes,
        }
    }

    /// The bytes that the task for `items` holds in all, or, of an own buffer or an each job's
    /// list, that one of its items does.
    pub fn cell_bytes(&self, items: &Items) -> u64 {
        let body = self.body(items);
        self.header().end.saturating_add(body.end - body.start)
    }

    /// The bytes from one row to the next on a device.
    pub fn device_stride(&self) -> u64 {
        match self.role {
            Role::Append { keyed: true, .. } => super::List::keyed_stride(self.rows.stride),
            _ => self.rows.stride,
        }
    }

    /// The bytes of one of a list's entries in the output.
    pub fn entry_bytes(&self) -> u64 {
        let numbered = matches!(self.role, Role::Append { numbered: true, .. });
        self.rows.stride.saturating_add(if numbered { size_of::<u64>() as u64 } else { 0 })
    }

    /// Whether tasks start from the submitter's bytes.
    pub fn is_sent(&self) -> bool {
        self.input && !matches!(self.role, Role::Unused | Role::Reduce(_) | Role::Labels)
    }

    /// Whether every task starts from the same bytes, so that a device needs them only once.
    pub fn is_common(&self) -> bool {
        matches!(self.role, Role::Shared | Role::Own { .. })
    }

    /// Whether tasks [return](Self::returns) it.
    pub fn is_returned(&self) -> bool {
        self.output.is_some() && (self.role.is_written() || matches!(self.role, Role::Own { .. }))
    }

    /// What the task for `items` returns of it.
    pub fn returns(&self, items: &Items) -> Return {
        let each = |bytes: u64| bytes.saturating_mul(items.end.saturating_sub(items.start));
        let list_bytes = self.rows.len.saturating_mul(self.entry_bytes());
        match self.role {
            Role::Reduce(_) => Return::Copy,
            Role::Own { reduce: None, .. } => {
                let byte = |item: u64| item.saturating_mul(self.bytes);
                Return::Rows(byte(items.start)..byte(items.end))
            }
            Role::Own { .. } => Return::AtMost(self.bytes.saturating_mul(Total::GROWTH)),
            Role::Append { .. } => Return::AtMost(each(list_bytes)),
            Role::Outcomes | Role::Failures => Return::AtMost(each(self.bytes)),
            _ => Return::Rows(self.body(items)),
        }
    }

    /// The bytes of a grid job's output that the tasks for its first `items` return. The others
    /// stay as they started.
    pub fn returned(&self, items: u64) -> Range<u64> {
        if self.role.is_written() && items > 0 { self.body(&(0..items)) } else { 0..0 }
    }

    /// Whether its output is one value that every item has a part in.
    pub fn is_folded(&self) -> bool {
        matches!(self.role, Role::Reduce(_) | Role::Own { reduce: Some(_), .. })
    }

    /// How the items' copies are folded, if they are.
    pub fn total(&self) -> Option<Total<'_>> {
        let Role::Own { reduce: Some(op), .. } = self.role else { return None };
        Some(Total { op, ty: &self.ty, len: self.rows.len })
    }

    /// The bytes that the submitter uploads.
    pub fn upload_bytes(&self) -> u64 {
        let is_needed = self.output.is_some() || self.role != Role::Unused;
        if self.input && is_needed { self.bytes } else { 0 }
    }
}
