//! What admission finds out about a kernel.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    fold::Fold,
    id::BindingIndex,
    layout::Type,
    profile::{Features, Limits, Needs},
};

/// A line of a kernel's source, counted from 1.
pub type Line = u32;

/// An admitted kernel's interface, and how it uses its buffers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reflection {
    /// The entry point's name.
    pub entry: String,
    /// The invocations in a workgroup on each axis, with overrides resolved.
    pub workgroup_size: [u32; 3],
    /// Whether its workgroups are lines, and it looks only at the `x` of their ids.
    pub one_dimensional: bool,
    /// The optional features that it uses.
    pub features: Features,
    /// The bytes of workgroup memory that it uses.
    pub workgroup_bytes: u64,
    /// Its buffers, in the order of their declarations.
    pub bindings: Vec<Binding>,
    /// The names of its overrides.
    pub overrides: Vec<String>,
    /// The lists that it only appends to.
    pub appends: Vec<Appending>,
}

impl Reflection {
    /// What the rewritten kernel needs of a device, whatever its data.
    pub fn needs(&self) -> Needs {
        let count = |uniform| {
            let used = self.bindings.iter().filter(|binding| binding.usage.used);
            used.filter(|binding| binding.uniform == uniform).count() as u64
        };
        let workgroup_size = self.workgroup_size.map(u64::from);
        let limits = Limits {
            // The status takes a binding only where every device has one to spare.
            storage_buffers: count(false),
            // One more holds the task's parameters.
            uniform_buffers: count(true) + 1,
            workgroup_bytes: self.workgroup_bytes,
            workgroup_invocations: workgroup_size.iter().product(),
            workgroup_size,
            ..Limits::default()
        };
        Needs { features: self.features, limits, memory_bytes: 0 }
    }
}

/// A list that is never read, and is written only at the places that one counter hands out. The
/// kernel can tell those places from others only by whether they are within the list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Appending {
    /// The buffer whose rows are the list.
    pub list: BindingIndex,
    /// The buffer that holds the counter, which may be the same.
    pub counter: BindingIndex,
    /// Where the counter is in it.
    pub offset: u32,
    /// The least constant that a place is compared with, as if that were the list's length.
    pub limit: Option<u32>,
    /// How copies of the counter's buffer combine, the counter included.
    pub folds: Vec<Fold>,
}

/// One buffer that a kernel declares.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    /// Its name in the kernel.
    pub name: String,
    /// Whether it is `var<uniform>` rather than `var<storage>`.
    pub uniform: bool,
    /// Whether it is declared `read_write`.
    pub writable: bool,
    /// Its type.
    pub ty: Type,
    /// What the entry point does with it.
    pub usage: Usage,
}

/// What an entry point, and all that it calls, does with a buffer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Whether the buffer is named at all.
    pub used: bool,
    /// The members that are read and never written, and so need a value, if it is a struct.
    pub members_read: Vec<String>,
    /// The first write.
    pub written: Option<Line>,
    /// The first access that is not confined to a row: a load or store of the whole array, a
    /// write outside it, or, if it is only read, a loop over the same rows in every invocation.
    pub beyond_rows: Option<Line>,
    /// How copies combine, if the buffer is written and qualifies for the reduce role.
    pub folds: Option<Vec<Fold>>,
}

/// Why a kernel was not admitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct KernelError {
    /// The cause, in a sentence.
    pub message: String,
    /// The places in the source, the main one first.
    pub labels: Vec<Label>,
    /// Advice and background.
    pub notes: Vec<String>,
}

/// A place in a kernel's source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// The line.
    pub line: Line,
    /// The column, in characters from 1.
    pub column: u32,
    /// The line as it stands in the source, or the part of a long one around the place.
    pub excerpt: String,
    /// The characters of the excerpt that are meant.
    pub marked: std::ops::Range<usize>,
    /// What is there.
    pub message: String,
}

impl KernelError {
    /// An error that concerns the kernel as a whole.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), labels: Vec::new(), notes: Vec::new() }
    }

    /// Adds a note.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// The error as a compiler would print it, for the kernel called `name`.
    pub fn render(&self, name: &str) -> String {
        match self.labels.first() {
            Some(Label { line, column, .. }) => format!("{name}:{line}:{column}: {self}"),
            None => format!("{name}: {self}"),
        }
    }
}

impl fmt::Display for KernelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        for Label { line, excerpt, marked, message, .. } in &self.labels {
            let marks = " ".repeat(marked.start) + &"^".repeat(marked.len().max(1));
            let marks = format!("{marks} {message}");
            write!(f, "\n{line:>5} | {excerpt}\n      | {}", marks.trim_end())?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n      = {note}"))
    }
}

/// An access that a check in the rewritten kernel stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fault {
    /// What was wrong with it.
    pub kind: FaultKind,
    /// The pass, by its position in the plan.
    pub pass: usize,
    /// The binding, unless the access was to a variable.
    pub binding: Option<BindingIndex>,
    /// Where it stands in the kernel.
    pub line: Line,
}

impl Fault {
    /// Whether the task that met it has no result.
    pub fn voids_task(self) -> bool {
        self.kind != FaultKind::DroppedWrite
    }
}

/// A loop that was ended from outside, for want of fuel or of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrun {
    /// The pass, by its position in the plan.
    pub pass: usize,
    /// Where the loop begins, or zero if that is past the lines that a device can report.
    pub line: Line,
}

/// What was wrong with an access. A fault can cause those of an earlier kind, by the zero that it
/// reads, so a task reports only its latest kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FaultKind {
    /// A write past the end of an array. It is dropped, and the task's result stands.
    DroppedWrite,
    /// An access past the end of a buffer whose size was a guess.
    PastGuess,
    /// An access outside the task's rows, to a buffer that is written.
    StrayWritten,
    /// A read outside the task's rows, from a buffer that nothing writes.
    StrayRead,
    /// The places of a list that were written are not just those that its counter handed out.
    Gaps,
}
