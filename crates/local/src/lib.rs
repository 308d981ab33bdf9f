//! Runs a job on this machine's own devices, with no broker.
//!
//! A job has one device at a time, and jobs take turns on it. `shift` keeps that device busy with
//! leases, and `gather` makes the job's outputs of their results, which it gets in order.

mod gather;
mod shift;

use std::sync::Arc;

use futures::lock::Mutex;
use pitchin_client::{Event, Inputs, Job, Outputs, data::DataError};
use pitchin_core::{
    Profile,
    id::PlanId,
    job::{Ending, Phase, Status},
    wire::Brief,
};
use pitchin_worker::Supervisor;

use crate::{
    gather::Gather,
    shift::{Engine, Shift, Stop},
};

/// Why a job cannot go on. How it ended is not among these.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No device can run it, for these reasons.
    #[error("no device of this machine can run the job; {}", .0.join("; "))]
    NoDevice(Vec<String>),
    /// An input cannot be read, or an output cannot be written.
    #[error(transparent)]
    Data(#[from] DataError),
}

/// This machine's devices.
pub struct Local(Vec<(Profile, Mutex<Engine>)>);

impl Local {
    /// A job runs on the first of the `devices` that can run it.
    pub fn new(devices: Vec<Supervisor>) -> Self {
        let each = |device: Supervisor| (device.profile().clone(), Mutex::new(Engine::new(device)));
        Self(devices.into_iter().map(each).collect())
    }

    /// What each device can do.
    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.0.iter().map(|(profile, _)| profile)
    }

    /// Runs `job` to its end, and gives its last status. Rows are written as they are computed, so
    /// the outputs must be able to [restart](Outputs::restart). Dropping the future ends the job.
    pub async fn run(
        &self,
        Job { id, spec, plan }: &Job,
        inputs: &mut dyn Inputs,
        outputs: &mut dyn Outputs,
        observe: &mut dyn FnMut(Event<'_>),
    ) -> Result<Status, Error> {
        let brief = Brief {
            id: PlanId { job: *id, revision: 0 },
            name: spec.name.clone(),
            kernels: spec.kernels().into(),
            plan: plan.clone(),
            timeout: spec.timeout,
        };
        let mut job = Gather::new(Arc::new(brief), inputs, outputs);
        observe(Event::Status(&job.status(Phase::Waiting { reasons: Vec::new() })));
        let mut failures = vec![None; self.0.len()];
        let ending = loop {
            if job.is_over() {
                break job.finish()?;
            }
            let needs = job.brief.plan.least_needs(spec.task_size.unwrap_or(1));
            let objection = |(profile, failure): (&Profile, &Option<String>)| {
                let why = profile.meets(&needs).err().map(|it| it.to_string()).or(failure.clone());
                Some(format!("{}: {}", profile.name, why?))
            };
            let objections: Vec<_> = self.profiles().zip(&failures).map(objection).collect();
            let Some(device) = objections.iter().position(Option::is_none) else {
                return Err(Error::NoDevice(objections.into_iter().flatten().collect()));
            };
            let mut others = self.profiles().zip(&objections).filter(|(_, why)| why.is_none());
            let has_stronger = others.any(|(it, _)| it.endurance > self.0[device].0.endurance);
            let mut engine = self.0[device].1.lock().await;
            let shift = Shift::new(&mut engine, &mut job, spec.task_size, has_stronger);
            match shift.work(observe).await? {
                Stop::Over | Stop::Revised => {}
                Stop::Unfit(reason) => failures[device] = Some(reason),
                Stop::Failed(reason) => break Ending::Failed(reason),
            }
        };
        let status = job.status(Phase::Ended(ending));
        observe(Event::Status(&status));
        Ok(status)
    }
}
