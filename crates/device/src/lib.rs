//! The device contract, its executors, and the runner that puts a plan's tasks on any of them.
//!
//! An executor implements [`Device`] and knows nothing of jobs. A [`Runner`] lays tasks out in its
//! buffers, within the volunteer's budget, and decides what each kind of failure allows.

mod contract;
pub mod cpu;
pub mod gpu;
mod memory;
mod run;
mod sample;
mod self_test;

pub use crate::{
    contract::{
        Completion, Device, DeviceError, Dispatch, Fence, NotSubmitted, Region, Submission,
    },
    run::{Batch, Finished, Job, ProgramJob, Progress, RunError, Runner, Running, Runs},
    sample::Sample,
    self_test::SelfTestError,
};
