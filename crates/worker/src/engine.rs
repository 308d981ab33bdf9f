//! Runs leases on one device. This is all the code of a worker that touches a stranger's kernel.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use futures::{
    FutureExt, Stream, StreamExt,
    future::LocalBoxFuture,
    stream::{FusedStream, FuturesOrdered},
};
use pitchin_core::{
    Profile,
    blob::{self, Blob},
    id::{BufferIndex, LeaseId, PlanId},
    limits::BLOB_BYTES,
    reflection::Fault,
    text,
    wire::{Abandonment, Brief, Delivery, Lease},
};
use pitchin_device::{Batch, Device, DeviceError, Finished, Job, RunError, Runner, TaskResult};
use serde::{Deserialize, Serialize};

/// What a worker tells an engine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Compile a plan.
    Load(Arc<Brief>),
    /// Free a plan.
    Unload(PlanId),
    /// Get ready for the input of a lease on a loaded plan.
    Open(Lease),
    /// Free a lease that is open and will not be run.
    Close(LeaseId),
    /// Take input.
    Data {
        /// Whose it is.
        owner: Owner,
        /// The buffer.
        buffer: BufferIndex,
        /// Where the bytes begin in the whole job's buffer.
        offset: u64,
        /// The bytes.
        bytes: Bytes,
    },
    /// Run an open lease, after those that were run before.
    Run(LeaseId),
}

/// What a piece of input is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    /// Every task of a plan.
    Shared(PlanId),
    /// The tasks of one lease.
    Lease(LeaseId),
}

/// What an engine tells its worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// The device has passed its self-test. Always first, unless the engine stops.
    Ready(Profile),
    /// A lease that was run is on the device.
    Started(LeaseId),
    /// Results of a lease, few enough for one message to the broker.
    Results(LeaseId, Vec<Delivery>),
    /// A lease that was run has no more results.
    Over(LeaseId),
    /// The engine has stopped, for this reason. Always last.
    Stopped(String),
}

/// Tests `device`, then obeys `commands` until they end or the device is lost.
pub async fn run<D: Device>(
    device: Result<D, DeviceError>,
    memory_bytes: u64,
    commands: impl Stream<Item = Command> + Unpin,
    mut report: impl FnMut(Report),
) {
    let Err(reason): Result<Infallible, String> = async {
        let mut runner = Runner::new(device.map_err(|error| error.to_string())?, memory_bytes);
        runner.self_test().await.map_err(|error| error.to_string())?;
        report(Report::Ready(runner.profile().clone()));
        let (jobs, open, queued, running) = Default::default();
        let engine = Engine { runner, jobs, open, queued, running, report: &mut report };
        engine.obey(commands.fuse()).await.map_err(|error| error.to_string())
    }
    .await;
    report(Report::Stopped(reason));
}

/// A lease with its input, or why it cannot run.
type Open<D> = Result<(Rc<Job<D>>, Batch), RunError>;

struct Engine<'a, D: Device> {
    runner: Runner<D>,
    jobs: HashMap<PlanId, Result<Rc<Job<D>>, RunError>>,
    open: HashMap<LeaseId, Open<D>>,
    /// Leases that wait for those on the device to give back memory.
    queued: VecDeque<(LeaseId, Open<D>)>,
    running: FuturesOrdered<LocalBoxFuture<'static, (LeaseId, Finished<D>)>>,
    report: &'a mut dyn FnMut(Report),
}

impl<D: Device> Engine<'_, D> {
    async fn obey(
        mut self,
        mut commands: impl FusedStream<Item = Command> + Unpin,
    ) -> Result<Infallible, DeviceError> {
        loop {
            futures::select_biased! {
                (lease, finished) = self.running.select_next_some() => {
                    let results = self.runner.finish(finished).await;
                    self.conclude(lease, results)?;
                }
                command = commands.next() => {
                    let gone = || DeviceError::Lost("its worker has stopped".into());
                    self.handle(command.ok_or_else(gone)?).await;
                }
            }
            self.start_queued().await?;
        }
    }

    async fn handle(&mut self, command: Command) {
        match command {
            Command::Load(brief) => {
                let job = self.runner.load(&brief.program, Arc::new(brief.plan.clone())).await;
                self.jobs.insert(brief.id, job);
            }
            Command::Unload(plan) => {
                self.jobs.remove(&plan);
                self.runner.trim();
            }
            Command::Open(lease) => {
                let open = self.jobs[&lease.plan].clone().map(|job| {
                    let batch = self.runner.batch(&job, &lease.tasks().collect::<Vec<_>>());
                    (job, batch)
                });
                self.open.insert(lease.id, open);
            }
            Command::Close(lease) => drop(self.open.remove(&lease)),
            Command::Data { owner: Owner::Shared(plan), buffer, offset, bytes } => {
                if let Some(Ok(job)) = self.jobs.get(&plan) {
                    self.runner.share(job, buffer, offset, bytes).await;
                }
            }
            Command::Data { owner: Owner::Lease(lease), buffer, offset, bytes } => {
                if let Some(Ok((_, batch))) = self.open.get_mut(&lease) {
                    batch.fill(buffer, offset, &bytes);
                }
            }
            Command::Run(lease) => self.queued.extend(self.open.remove_entry(&lease)),
        }
    }

    async fn start_queued(&mut self) -> Result<(), DeviceError> {
        while let Some((lease, open)) = self.queued.pop_front() {
            let error = match open {
                Err(error) => error,
                Ok((job, batch)) => match self.runner.start(&job, batch).await {
                    Ok(running) => {
                        self.running
                            .push_back(running.map(move |done| (lease, done)).boxed_local());
                        (self.report)(Report::Started(lease));
                        continue;
                    }
                    Err((
                        RunError::OverBudget(_) | RunError::Device(DeviceError::OutOfMemory),
                        batch,
                    )) if !self.running.is_empty() => {
                        self.queued.push_front((lease, Ok((job, batch))));
                        break;
                    }
                    Err((error, _)) => error,
                },
            };
            self.conclude(lease, Err(error))?;
        }
        Ok(())
    }

    fn conclude(
        &mut self,
        lease: LeaseId,
        results: Result<Vec<TaskResult>, RunError>,
    ) -> Result<(), DeviceError> {
        let steps = match results {
            Ok(results) => deliveries(results),
            Err(RunError::Device(lost @ DeviceError::Lost(_))) => return Err(lost),
            Err(error) => {
                vec![Delivery::Abandoned(Abandonment::Failed(text::one_line(&error.to_string())))]
            }
        };
        /// More than the encoding adds to a step.
        const OVERHEAD: u64 = 64;
        let (mut message, mut bytes) = (Vec::new(), 0);
        for step in steps {
            let size = OVERHEAD + if let Delivery::Part(blob) = &step { blob.size() } else { 0 };
            if bytes + size > BLOB_BYTES + 2 * OVERHEAD {
                (self.report)(Report::Results(lease, std::mem::take(&mut message)));
                bytes = 0;
            }
            message.push(step);
            bytes += size;
        }
        (self.report)(Report::Results(lease, message));
        (self.report)(Report::Over(lease));
        Ok(())
    }
}

/// The answer to a lease, up to the first task whose result is void.
fn deliveries(results: Vec<TaskResult>) -> Vec<Delivery> {
    let mut steps = Vec::new();
    for TaskResult { fault, outputs } in results {
        if fault.is_some_and(Fault::voids_task) {
            steps.push(Delivery::Finished(fault));
            break;
        }
        for output in outputs {
            let parts = blob::pieces(0..output.len() as u64);
            let parts = parts.map(|part| output.slice(part.start as usize..part.end as usize));
            steps.extend(parts.map(Blob::new).map(Delivery::Part));
        }
        steps.push(Delivery::Finished(fault));
    }
    steps
}
