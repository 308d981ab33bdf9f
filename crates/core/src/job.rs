//! What a submitter is told about its job.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{id::JobId, task::Failure};

/// A job's progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The job.
    pub job: JobId,
    /// The items in the job.
    pub items: u64,
    /// The items that have a result.
    pub done: u64,
    /// How many plans the job had before this one. With each, a grid job's results may start anew.
    pub revision: u32,
    /// What can be downloaded. Only a job that [streams](crate::Plan::streams) has any before its
    /// end. One that failed or was cancelled keeps what it had.
    pub ready: Ready,
    /// Everything that the submitter should know, oldest first. The list only grows.
    pub notices: Vec<String>,
    /// What the job is doing.
    pub phase: Phase,
}

/// The durable results of a job's first items, with none missing among them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ready {
    /// The number of those items.
    pub items: u64,
    /// The entries that they appended, with any that the list had no room for.
    pub entries: u64,
    /// How many of them failed.
    pub failures: u64,
    /// How many bytes of each buffer's output can be downloaded. Empty if none of any can.
    pub bytes: Vec<u64>,
}

/// What a job is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// Some of its inputs have yet to arrive.
    Uploading,
    /// Devices are working on the job, or will when they are free.
    Running {
        /// How many hold a lease on it.
        devices: usize,
    },
    /// No connected device can take the job.
    Waiting {
        /// Why each device cannot. Empty if none is connected.
        reasons: Vec<String>,
    },
    /// The job is over.
    Ended(Ending),
}

/// How a job ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// Every item has a durable result, or the list has the entries that were wanted. In a job that
    /// keeps going, some of those results may be failures.
    Done(Summary),
    /// The job cannot finish, for this reason.
    Failed(String),
    /// This is the first of its items to fail, and all before it are ready.
    ItemFailed(Failure),
    /// A submitter cancelled it.
    Cancelled,
}

/// A [`Phase`] in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "`Phase` and `Ending` describe them")]
pub enum State {
    Uploading,
    Waiting,
    Running,
    Done,
    Failed,
    Cancelled,
}

impl Status {
    /// What the public may know of it: nothing about who is in the pool.
    pub fn without_names(mut self) -> Self {
        match &mut self.phase {
            Phase::Waiting { reasons } => reasons.clear(),
            Phase::Ended(Ending::Done(summary)) => summary.workers.clear(),
            _ => {}
        }
        self
    }
}

impl Phase {
    /// The phase in one word.
    pub fn state(&self) -> State {
        match self {
            Self::Uploading => State::Uploading,
            Self::Running { .. } => State::Running,
            Self::Waiting { .. } => State::Waiting,
            Self::Ended(Ending::Done(_)) => State::Done,
            Self::Ended(Ending::Failed(_) | Ending::ItemFailed(_)) => State::Failed,
            Self::Ended(Ending::Cancelled) => State::Cancelled,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_lowercase())
    }
}

/// Who computed a finished job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// The tasks whose results make up the job's.
    pub tasks: u64,
    /// Each device's part.
    pub workers: Vec<Contribution>,
}

/// One device's part in a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contribution {
    /// The worker's name.
    pub name: String,
    /// The device's name.
    pub device: String,
    /// The items that it computed.
    pub items: u64,
}

/// One line in a broker's list of jobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// The job.
    pub job: JobId,
    /// What people call it.
    pub name: String,
    /// What it is doing.
    pub state: State,
    /// The items in the job.
    pub items: u64,
    /// The items that have a result.
    pub done: u64,
    /// The items that are known to have failed.
    pub failures: u64,
    /// How long ago it ended, if it has.
    pub ended: Option<Duration>,
}

/// Where one device stands with a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// The worker's name.
    pub name: String,
    /// The device's name.
    pub device: String,
    /// The items of the job that it holds.
    pub items: u64,
    /// Why it holds none.
    pub reason: Option<String>,
}
