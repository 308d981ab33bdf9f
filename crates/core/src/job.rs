//! What a submitter asks for, and what it is told about its job.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::id::JobId;

/// A kernel as its author wrote it, with the choices that it leaves open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// What messages call the kernel: usually its file's name.
    pub name: String,
    /// The WGSL source.
    pub source: String,
    /// The entry point, if the kernel has several.
    pub entry: Option<String>,
    /// Values for overrides, by name. A name that belongs to a binding is passed over.
    pub overrides: BTreeMap<String, f64>,
}

/// A program, a description of its data, and its policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    /// The kernel.
    pub program: Program,
    /// The invocations on each of one to three axes. Without it, the inputs decide.
    pub grid: Option<Vec<u64>>,
    /// What the submitter says about bindings, by name.
    pub buffers: BTreeMap<String, BufferSpec>,
    /// The items in each task. Without it, tasks are sized to each device.
    pub task_size: Option<u64>,
    /// The longest that one item may run.
    pub timeout: Duration,
}

/// What the submitter says about one binding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BufferSpec {
    /// The shape of the binding's runtime-sized array, counted in its elements.
    pub shape: Option<Vec<u64>>,
    /// Whether the submitter uploads a starting value. Otherwise the buffer starts as zeroes.
    pub input: bool,
    /// Whether the submitter wants the buffer back.
    pub output: bool,
}

/// A job's progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The job.
    pub job: JobId,
    /// The items in the job.
    pub items: u64,
    /// The items that have a result.
    pub done: u64,
    /// Everything that the submitter should know, oldest first. The list only grows.
    pub notices: Vec<String>,
    /// What the job is doing.
    pub phase: Phase,
}

/// What a job is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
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
    /// Every item has a durable result.
    Done(Summary),
    /// The job cannot finish, for this reason.
    Failed(String),
    /// A submitter cancelled it.
    Cancelled,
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
