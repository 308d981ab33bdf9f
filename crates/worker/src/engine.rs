//! Runs leases on one device. This is all the code of a worker that touches a stranger's kernel.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    convert::Infallible,
    panic::AssertUnwindSafe,
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use futures::{
    FutureExt, Stream, StreamExt,
    future::LocalBoxFuture,
    stream::{FusedStream, FuturesOrdered, FuturesUnordered},
};
use pitchin_core::{
    Profile, answer,
    id::{BufferIndex, LeaseId, PlanId},
    task::TaskResult,
    text,
    wire::{Abandonment, Brief, Delivery, Lease},
};
use pitchin_device::{
    Batch, Device, DeviceError, Finished, Job, ProgramJob, Progress, RunError, Runner, Running,
    Runs, cpu::Stop,
};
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
    /// Free a lease that is open, or end one that is running if its device can.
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
    /// Leave the device idle at the next chance within the running lease, if there is one.
    Hold,
    /// Go on after [`Report::Held`].
    Resume,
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
    /// A lease that was run is on the device, or has begun again with more fuel.
    Started(LeaseId),
    /// The device is idle between two rounds of a lease, as it was asked to be.
    Held,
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
    let life = async {
        let mut runner = Runner::new(device.map_err(|error| error.to_string())?, memory_bytes);
        runner.self_test().await.map_err(|error| error.to_string())?;
        report(Report::Ready(runner.profile().clone()));
        let engine = Engine::new(runner, &mut report);
        engine.obey(commands.fuse()).await.map_err(|error| error.to_string())
    };
    let outcome = AssertUnwindSafe(life).catch_unwind().await;
    let Err(reason) =
        outcome.unwrap_or_else(|panic| Err(DeviceError::panicked(&*panic).to_string()));
    report(Report::Stopped(reason));
}

enum Loaded<D: Device> {
    Kernels(Rc<Job<D>>),
    Program(Rc<ProgramJob>),
}

/// A lease with its input.
enum Open<D: Device> {
    Kernels(Rc<Job<D>>, Box<Batch>),
    Program(Rc<ProgramJob>, Runs),
    Failed(RunError),
}

type Results = Result<Vec<TaskResult>, RunError>;

struct Engine<'a, D: Device> {
    runner: Runner<D>,
    jobs: HashMap<PlanId, Result<Loaded<D>, RunError>>,
    open: HashMap<LeaseId, (Lease, Open<D>)>,
    /// Leases that wait for those on the device to give back memory.
    queued: VecDeque<(Lease, Open<D>)>,
    batches: FuturesOrdered<LocalBoxFuture<'static, (Lease, Finished<D>)>>,
    /// Those of them that have more rounds to come, which no other lease may hold up.
    midway: HashSet<LeaseId>,
    should_hold: bool,
    /// The round after which the device has been left idle.
    held: Option<(Lease, Finished<D>)>,
    /// One slow run must not hold up the leases behind it.
    programs: FuturesUnordered<LocalBoxFuture<'static, (Lease, Results)>>,
    stops: HashMap<LeaseId, Stop>,
    report: &'a mut dyn FnMut(Report),
}

impl<'a, D: Device> Engine<'a, D> {
    fn new(runner: Runner<D>, report: &'a mut dyn FnMut(Report)) -> Self {
        let (jobs, open, queued, batches, midway, should_hold, held, programs, stops) =
            Default::default();
        Self {
            runner,
            jobs,
            open,
            queued,
            batches,
            midway,
            should_hold,
            held,
            programs,
            stops,
            report,
        }
    }

    async fn obey(
        mut self,
        mut commands: impl FusedStream<Item = Command> + Unpin,
    ) -> Result<Infallible, DeviceError> {
        loop {
            futures::select_biased! {
                (lease, finished) = self.batches.select_next_some() => self.go_on(lease, finished).await?,
                (lease, results) = self.programs.select_next_some() => self.conclude(&lease, results)?,
                command = commands.next() => {
                    let gone = || DeviceError::Lost("its worker has stopped".into());
                    self.handle(command.ok_or_else(gone)?).await?;
                }
            }
            self.start_queued().await?;
        }
    }

    /// A round of the oldest batch is over.
    async fn go_on(&mut self, lease: Lease, finished: Finished<D>) -> Result<(), DeviceError> {
        if self.should_hold && self.midway.contains(&lease.id) && self.batches.is_empty() {
            self.held = Some((lease, finished));
            (self.report)(Report::Held);
            return Ok(());
        }
        self.midway.remove(&lease.id);
        match self.runner.finish(finished).await {
            Ok(Progress::Running(Running { fence, is_first, is_last })) => {
                if is_first {
                    (self.report)(Report::Started(lease.id));
                }
                self.midway.extend((!is_last).then_some(lease.id));
                self.batches.push_front(fence.map(|done| (lease, done)).boxed_local());
                Ok(())
            }
            Ok(Progress::Done(results)) => self.conclude(&lease, Ok(results)),
            Err(error) => self.conclude(&lease, Err(error)),
        }
    }

    async fn resume(&mut self) -> Result<(), DeviceError> {
        self.should_hold = false;
        let Some((lease, finished)) = self.held.take() else { return Ok(()) };
        self.go_on(lease, finished).await
    }

    async fn handle(&mut self, command: Command) -> Result<(), DeviceError> {
        match command {
            Command::Load(brief) => {
                let mut job = self.load(&brief).await;
                // Programs take what memory is free, of which the broker knows nothing.
                while let Err(RunError::OverBudget(_)) = job
                    && let Some((lease, results)) = self.programs.next().await
                {
                    self.conclude(&lease, results)?;
                    job = self.load(&brief).await;
                }
                self.jobs.insert(brief.id, job);
            }
            Command::Unload(plan) => {
                self.jobs.remove(&plan);
                self.runner.trim();
            }
            Command::Open(lease) => {
                let tasks: Vec<_> = lease.tasks().collect();
                let open = match &self.jobs[&lease.plan] {
                    Ok(Loaded::Kernels(job)) => {
                        Open::Kernels(job.clone(), self.runner.batch(job, &tasks).into())
                    }
                    Ok(Loaded::Program(job)) => Open::Program(job.clone(), Runs::new(tasks)),
                    Err(error) => Open::Failed(error.clone()),
                };
                self.open.insert(lease.id, (lease, open));
            }
            Command::Close(lease) => {
                self.open.remove(&lease);
                if let Some(stop) = self.stops.get(&lease) {
                    stop.pull();
                    self.resume().await?;
                }
            }
            Command::Hold => self.should_hold = true,
            Command::Resume => self.resume().await?,
            Command::Data { owner: Owner::Shared(plan), buffer, offset, bytes } => {
                match self.jobs.get(&plan) {
                    Some(Ok(Loaded::Kernels(job))) => {
                        self.runner.share(job, buffer, offset, bytes).await
                    }
                    Some(Ok(Loaded::Program(job))) => job.share(buffer, &bytes),
                    _ => {}
                }
            }
            Command::Data { owner: Owner::Lease(lease), buffer, offset, bytes } => {
                match self.open.get_mut(&lease) {
                    Some((_, Open::Kernels(_, batch))) => batch.fill(buffer, offset, &bytes),
                    Some((_, Open::Program(_, runs))) => runs.fill(&bytes),
                    _ => {}
                }
            }
            Command::Run(lease) => {
                let open = self.open.remove(&lease);
                self.stops.extend(open.is_some().then(|| (lease, Stop::default())));
                self.queued.extend(open);
            }
        }
        Ok(())
    }

    async fn load(&mut self, brief: &Brief) -> Result<Loaded<D>, RunError> {
        let plan = Arc::new(brief.plan.clone());
        match plan.command {
            Some(_) => self.runner.load_program(plan, brief.timeout).map(Loaded::Program),
            None => {
                self.runner.load(&brief.kernels, plan, brief.timeout).await.map(Loaded::Kernels)
            }
        }
    }

    async fn start_queued(&mut self) -> Result<(), DeviceError> {
        while let Some((lease, open)) = self.queued.pop_front_if(|_| self.midway.is_empty()) {
            let is_busy = !(self.batches.is_empty() && self.programs.is_empty());
            match self.start(lease.clone(), open).await {
                Ok(()) => (self.report)(Report::Started(lease.id)),
                Err((
                    RunError::OverBudget(_) | RunError::Device(DeviceError::OutOfMemory),
                    open,
                )) if is_busy => {
                    self.queued.push_front((lease, open));
                    break;
                }
                Err((error, _)) => self.conclude(&lease, Err(error))?,
            }
        }
        Ok(())
    }

    /// Puts a lease on the device, or gives it back.
    async fn start(&mut self, lease: Lease, open: Open<D>) -> Result<(), (RunError, Open<D>)> {
        let stop = self.stops[&lease.id].clone();
        match open {
            _ if stop.is_pulled() => return Err((RunError::Recalled, open)),
            Open::Failed(error) => return Err((error.clone(), Open::Failed(error))),
            Open::Kernels(job, batch) => match self.runner.start(&job, *batch, stop).await {
                Ok(Running { fence, is_last, .. }) => {
                    self.midway.extend((!is_last).then_some(lease.id));
                    self.batches.push_back(fence.map(|done| (lease, done)).boxed_local())
                }
                Err((error, batch)) => return Err((error, Open::Kernels(job, batch))),
            },
            Open::Program(job, mut runs) => {
                match self.runner.start_program(&job, &mut runs, stop).await {
                    Ok(running) => {
                        self.programs.push(running.map(|done| (lease, done)).boxed_local())
                    }
                    Err(error) => return Err((error, Open::Program(job, runs))),
                }
            }
        }
        Ok(())
    }

    fn conclude(&mut self, lease: &Lease, results: Results) -> Result<(), DeviceError> {
        self.stops.remove(&lease.id);
        self.should_hold = false;
        let abandoned = |why| vec![vec![Delivery::Abandoned(why)]];
        let messages = match results {
            Ok(results) => answer::messages(lease, results),
            Err(RunError::Device(lost @ DeviceError::Lost(_))) => return Err(lost),
            Err(RunError::Crowded) => abandoned(Abandonment::Crowded),
            Err(RunError::Recalled) => abandoned(Abandonment::Returned),
            Err(RunError::Endless(items, at)) => abandoned(Abandonment::Endless(items, at)),
            Err(RunError::TooLong(items, at)) => abandoned(Abandonment::TooLong(items, at)),
            Err(error) => abandoned(Abandonment::Failed(text::one_line(&error.to_string()))),
        };
        messages.into_iter().for_each(|steps| (self.report)(Report::Results(lease.id, steps)));
        (self.report)(Report::Over(lease.id));
        Ok(())
    }
}
