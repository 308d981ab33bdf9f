//! What a task comes to.

use std::{fmt, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Plan,
    command::Outcome,
    limits::STDERR_BYTES,
    plan::{Return, Role},
    records,
    reflection::Fault,
};

/// What one task came to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskResult {
    /// The gravest fault that it met.
    pub fault: Option<Fault>,
    /// What it did, if its plan [streams](Plan::streams).
    pub tally: Option<Tally>,
    /// What it returns of each returned buffer, in order.
    pub outputs: Vec<Bytes>,
}

/// What a task did that its plan cannot foresee.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// How many of its items, from the first on, it has run. If not all, its lease ends with it.
    pub items: u64,
    /// The entries that they appended, with any that the list had no room for.
    pub entries: u64,
    /// How many of them failed. Unless the job keeps going, only the last can have.
    pub failures: u64,
}

/// An item that has failed by its own doing, as it would on any device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// The item.
    pub item: u64,
    /// How it ended.
    pub verdict: Verdict,
    /// The end of what it wrote to its standard error.
    pub stderr: Bytes,
}

/// How a failed item ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// The program exited with this status.
    Exit(u32),
    /// The program trapped, for this reason.
    Trap(String),
    /// It ran for longer than this.
    TimedOut(Duration),
    /// It appended more entries than the list has room for.
    Overflow {
        /// The list.
        list: String,
        /// The entries.
        needed: u64,
    },
    /// It was still in a loop when its time was up.
    Endless {
        /// Where the loop is, in words that can follow "the loop".
        place: String,
        /// The time that it had.
        timeout: Duration,
    },
    /// It made sound devices fail several times, last for this reason.
    Poison(String),
}

impl Failure {
    /// Keeps the end of `stderr`, where a program says why it gave up.
    pub fn new(item: u64, verdict: Verdict, stderr: &[u8]) -> Self {
        let end = &stderr[stderr.len().saturating_sub(STDERR_BYTES)..];
        Self { item, verdict, stderr: Bytes::copy_from_slice(end) }
    }
}

impl TaskResult {
    /// What is left of a task that a fault has voided.
    pub fn void(fault: Option<Fault>) -> Self {
        Self { fault, ..Self::default() }
    }

    /// The result of a task whose one item has failed. Its rows are zeroes.
    pub fn failed(plan: &Plan, failure: &Failure) -> Self {
        let outputs = plan.returned().map(|(_, buffer)| match buffer.returns(&(0..1)) {
            _ if buffer.role == Role::Failures => records::framed([failure]).into(),
            _ if buffer.role == Role::Outcomes => records::framed([Outcome::default()]).into(),
            Return::Rows(rows) => vec![0; (rows.end - rows.start) as usize].into(),
            Return::Copy | Return::AtMost(_) => Bytes::new(),
        });
        let tally = Some(Tally { items: 1, entries: 0, failures: 1 });
        Self { fault: None, tally, outputs: outputs.collect() }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(status) => write!(f, "exited with status {status}"),
            Self::Trap(reason) => write!(f, "trapped: {reason}"),
            Self::Poison(reason) => write!(f, "made devices fail again and again: {reason}"),
            Self::TimedOut(timeout) => write!(f, "ran for more than the --timeout of {timeout:?}"),
            Self::Endless { place, timeout } => {
                write!(f, "did not get out of the loop {place} within the --timeout of {timeout:?}")
            }
            Self::Overflow { list, needed } => write!(
                f,
                "appended {needed} entries, which overflows `{list}`; \
                 it needs that size: --shape {list}={needed}"
            ),
        }
    }
}
