//! One device's work on one plan: sizes leases, feeds them, and reads their results in order.

use std::{collections::VecDeque, future::poll_fn, pin::pin, time::Duration};

use futures::{
    FutureExt,
    future::{self, Either},
};
use pitchin_client::{Event, data::DataError};
use pitchin_core::{
    Plan, blob,
    id::{LeaseId, PlanId},
    job::Phase,
    limits::{LEASE_RUNS, LEASE_TASKS, MIB},
    plan::{Items, Return, Revision},
    reflection::Fault,
    task::{Failure, TaskResult, Verdict},
    wire::{Abandonment, Delivery, Lease},
};
use pitchin_net::Instant;
use pitchin_worker::{
    Supervisor,
    engine::{Command, Owner, Report},
};

use crate::gather::Gather;

/// How long a lease should take: long enough to fill the device, and short enough to show progress.
const TARGET: Duration = Duration::from_millis(100);
/// How much larger than the last a lease may be. Items differ in cost along a job.
const GROWTH: f64 = 8.0;
/// The work that one invocation of an unknown kernel is taken to be.
const UNKNOWN_OPS: f64 = 10_000.0;
/// The rows of one lease, in bytes, unless a single task has more.
const LEASE_BYTES: u64 = 8 * MIB;

/// A device's engine, between jobs.
pub(crate) struct Engine {
    device: Supervisor,
    is_stopped: bool,
    leases: u64,
}

impl Engine {
    pub(crate) fn new(device: Supervisor) -> Self {
        Self { device, is_stopped: false, leases: 0 }
    }

    fn stop(&mut self) {
        self.device.stop();
        self.is_stopped = true;
    }
}

/// Why a shift has ended.
pub(crate) enum Stop {
    /// The job has all the results that it needs.
    Over,
    /// The job has a new plan.
    Revised,
    /// The device has failed on the job, for this reason.
    Unfit(String),
    /// The job cannot finish, for this reason.
    Failed(String),
}

/// A lease that the engine has, or whose results wait for those before them.
struct Flight {
    lease: Lease,
    steps: Vec<Delivery>,
    is_over: bool,
}

pub(crate) struct Shift<'a, 'b> {
    engine: &'a mut Engine,
    job: &'a mut Gather<'b>,
    plan: PlanId,
    task_size: Option<u64>,
    /// Whether a device is left that can afford longer loops.
    has_stronger: bool,
    /// By their items. There may be gaps, where a lease has ended early.
    flights: VecDeque<Flight>,
    /// The items of the next lease, once one has come back.
    size: Option<u64>,
    /// The most items in a task, once one has overflowed its list.
    largest_task: u64,
    /// A lease has timed out, so the items before this one run alone, to find the culprit.
    suspects: u64,
    /// An item of an each job whose loop has not ended, until those before it have their results.
    doomed: Option<Failure>,
}

impl<'a, 'b> Shift<'a, 'b> {
    pub(crate) fn new(
        engine: &'a mut Engine,
        job: &'a mut Gather<'b>,
        task_size: Option<u64>,
        has_stronger: bool,
    ) -> Self {
        let (plan, flights) = (job.brief.id, VecDeque::new());
        Self {
            engine,
            job,
            plan,
            task_size,
            has_stronger,
            flights,
            size: None,
            largest_task: u64::MAX,
            suspects: 0,
            doomed: None,
        }
    }

    pub(crate) async fn work(
        mut self,
        observe: &mut dyn FnMut(Event<'_>),
    ) -> Result<Stop, DataError> {
        self.load()?;
        // When the oldest lease that is running got the device. A kernel compiles before that.
        let mut since = None;
        while !self.job.is_over() {
            observe(Event::Status(&self.job.status(Phase::Running { devices: 1 })));
            if let Some(failure) = self.doomed.take_if(|it| it.item == self.job.ready.items) {
                let result = TaskResult::failed(&self.job.brief.plan, &failure);
                self.job.take(&self.engine.device.profile().name, 1, result)?;
                match self.land()? {
                    Some(stop) => return Ok(stop),
                    None => continue,
                }
            }
            self.fill()?;
            let stop = match self.report(since).await {
                Some(Report::Ready(_) | Report::Held) => None,
                Some(Report::Started(id)) => {
                    if self.running().is_some_and(|oldest| oldest.id == id) {
                        since = Some(Instant::now());
                    }
                    None
                }
                Some(Report::Results(id, steps)) => {
                    self.flight(id).steps.extend(steps);
                    None
                }
                Some(Report::Over(id)) => {
                    let flight = self.flight(id);
                    flight.is_over = true;
                    let items = flight.lease.items.end - flight.lease.items.start;
                    let busy = since.take().map_or(TARGET, |since| since.elapsed());
                    let factor = TARGET.div_duration_f64(busy).min(GROWTH);
                    self.size = Some((items as f64 * factor).ceil() as u64);
                    since = self.running().map(|_| Instant::now());
                    self.land()?
                }
                Some(Report::Stopped(reason)) => {
                    self.engine.stop();
                    Some(Stop::Unfit(reason))
                }
                None => {
                    since = None;
                    self.time_out()?
                }
            };
            if let Some(stop) = stop {
                return Ok(stop);
            }
        }
        Ok(Stop::Over)
    }

    fn flight(&mut self, id: LeaseId) -> &mut Flight {
        let flight = self.flights.iter_mut().find(|flight| flight.lease.id == id);
        flight.expect("an engine that has other leases is stopped")
    }

    /// The oldest lease that the engine still has.
    fn running(&self) -> Option<&Lease> {
        let running = self.flights.iter().filter(|flight| !flight.is_over);
        running.map(|flight| &flight.lease).min_by_key(|lease| lease.id)
    }

    /// The next report, unless the lease that has run `since` runs out of time first.
    async fn report(&mut self, since: Option<Instant>) -> Option<Report> {
        let timeout = self.job.brief.allowance();
        let left = since.map_or(Duration::MAX, |since| timeout.saturating_sub(since.elapsed()));
        let report = poll_fn(|cx| self.engine.device.poll_report(cx));
        match future::select(report, pin!(pitchin_net::sleep(left))).await {
            Either::Left((report, _)) => Some(report),
            Either::Right(_) => None,
        }
    }

    fn load(&mut self) -> Result<(), DataError> {
        if std::mem::take(&mut self.engine.is_stopped) {
            self.engine.device.restart();
        }
        self.plan = self.job.brief.id;
        self.engine.device.send(Command::Load(self.job.brief.clone()));
        self.feed(Owner::Shared(self.plan), &(0..1))
    }

    /// Sends the input of `items` that is common to all tasks, or else that which is not.
    fn feed(&mut self, owner: Owner, items: &Items) -> Result<(), DataError> {
        let plan = &self.job.brief.plan;
        for slice in plan.inputs_of(items) {
            if plan.buffers[slice.buffer].is_common() == matches!(owner, Owner::Shared(_)) {
                let (buffer, offset) = (slice.buffer, slice.bytes.start);
                let bytes = self.job.inputs.read(&slice)?;
                self.engine.device.send(Command::Data { owner, buffer, offset, bytes });
            }
        }
        Ok(())
    }

    /// Leases the first items that lack a result, and more so that the device never waits.
    fn fill(&mut self) -> Result<(), DataError> {
        let (next, all) = (self.job.ready.items, self.job.brief.plan.items);
        let first = self.flights.front().map_or(all, |flight| flight.lease.items.start);
        let first = self.doomed.as_ref().map_or(first, |doomed| doomed.item.min(first));
        if next < first {
            let flight = self.launch(next..first)?;
            self.flights.push_front(flight);
        }
        let last = self.flights.back().map_or(all, |flight| flight.lease.items.end);
        let is_clear = self.size.is_some() && next >= self.suspects && self.doomed.is_none();
        if self.flights.len() == 1 && is_clear && last < all {
            let flight = self.launch(last..all)?;
            self.flights.push_back(flight);
        }
        Ok(())
    }

    fn launch(&mut self, free: Items) -> Result<Flight, DataError> {
        self.engine.leases += 1;
        let lease = self.propose(free);
        self.engine.device.send(Command::Open(lease.clone()));
        self.feed(Owner::Lease(lease.id), &lease.items)?;
        self.engine.device.send(Command::Run(lease.id));
        Ok(Flight { lease, steps: Vec::new(), is_over: false })
    }

    /// A lease on the first of the items that are `free`.
    fn propose(&self, free: Items) -> Lease {
        let (plan, profile) = (&self.job.brief.plan, self.engine.device.profile());
        let guess = profile.ops_per_second / UNKNOWN_OPS / plan.item_invocations();
        let mut size = match plan.is_each() {
            // A run has one core, so a lease with fewer than the device has is no quicker.
            true => self.size.unwrap_or(1).max(profile.cores.into()).min(LEASE_RUNS),
            false => self.size.unwrap_or((guess * TARGET.as_secs_f64()) as u64),
        };
        let largest = if free.start < self.suspects { 1 } else { self.largest_task };
        size = size.min(largest).min(free.end - free.start).max(1);
        let budget = LEASE_BYTES.min(profile.memory_bytes.saturating_sub(plan.shared_bytes()) / 8);
        loop {
            let task_size = self.task_size.unwrap_or(size).min(largest).min(free.end - free.start);
            let tasks = (size / task_size).clamp(1, LEASE_TASKS);
            let lease = Lease {
                id: LeaseId(self.engine.leases),
                plan: self.plan,
                device: 0,
                items: free.start..free.start + tasks * task_size,
                task_size,
                seal: [0; 16],
            };
            let (task, none) = (lease.first_task(), free.start..free.start);
            let fixed = if tasks == 1 { plan.task_bytes(&none) } else { 0 };
            let bytes = (plan.task_bytes(&task) - fixed).saturating_mul(tasks);
            if size == 1 || bytes <= budget && profile.meets(&plan.needs(&task)).is_ok() {
                return lease;
            }
            size /= 2;
        }
    }

    /// Hands the job the results that are next in order.
    fn land(&mut self) -> Result<Option<Stop>, DataError> {
        while let Some(Flight { lease, steps, .. }) = self.flights.pop_front_if(|flight| {
            flight.is_over && flight.lease.items.start == self.job.ready.items
        }) {
            let (mut steps, brief) = (steps.into_iter(), self.job.brief.clone());
            for task in lease.tasks() {
                let result = match read_task(&brief.plan, &task, &mut steps) {
                    _ if self.job.is_over() => return Ok(None),
                    Ok(Some(result)) => result,
                    Ok(None) => break,
                    Err(Abandonment::Crowded) => {
                        self.largest_task = self.largest_task.min(lease.task_size.div_ceil(4));
                        break;
                    }
                    Err(Abandonment::Failed(reason)) => return Ok(Some(Stop::Unfit(reason))),
                    Err(Abandonment::TooLong(_, at)) if self.has_stronger => {
                        let place = brief.place(at).unwrap_or_default();
                        let reason = format!("the loop {place} runs for longer than it allows");
                        return Ok(Some(Stop::Unfit(reason)));
                    }
                    Err(Abandonment::Endless(items, at) | Abandonment::TooLong(items, at))
                        if brief.plan.is_each() =>
                    {
                        let place = brief.place(at).unwrap_or_default();
                        self.doomed = Some(Failure::new(items.start, brief.endless(place), &[]));
                        break;
                    }
                    Err(Abandonment::Endless(_, at)) => {
                        let place = brief.place(at).unwrap_or_default();
                        return Ok(Some(Stop::Failed(brief.endless_job(&place))));
                    }
                    Err(Abandonment::TooLong(_, at)) => {
                        let place = brief.place(at).unwrap_or_default();
                        return Ok(Some(Stop::Failed(format!(
                            "the loop {place} runs for longer than any device here allows; if it \
                             is not endless, it needs a CPU"
                        ))));
                    }
                    Err(Abandonment::Returned | Abandonment::TimedOut) => break,
                };
                match result.fault.map_or(Revision::Unchanged, |fault| self.job.revise(fault)) {
                    Revision::Unchanged => {}
                    Revision::Continue | Revision::Restart => return Ok(Some(Stop::Revised)),
                    Revision::Fail(reason) => return Ok(Some(Stop::Failed(reason))),
                    Revision::Impossible => {
                        return Ok(Some(Stop::Unfit("it met a fault that no task can".into())));
                    }
                }
                self.job.take(&self.engine.device.profile().name, task.end - task.start, result)?;
            }
        }
        Ok(None)
    }

    /// Only a fresh engine stops a kernel. An item that has run out of time alone has failed.
    fn time_out(&mut self) -> Result<Option<Stop>, DataError> {
        let (brief, item) = (self.job.brief.clone(), self.job.ready.items);
        let items = self.running().map_or(0..0, |lease| lease.items.clone());
        self.flights.clear();
        self.engine.stop();
        let (device, timeout) = (&self.engine.device.profile().name, brief.timeout);
        if items != (item..item + 1) {
            self.suspects = items.end;
        } else if brief.plan.is_each() {
            let failure = Failure::new(item, Verdict::TimedOut(timeout), &[]);
            self.job.take(device, 1, TaskResult::failed(&brief.plan, &failure))?;
        } else {
            return Ok(Some(Stop::Failed(brief.slow_job(item))));
        }
        if !self.job.is_over() {
            self.load()?;
        }
        Ok(None)
    }
}

impl Drop for Shift<'_, '_> {
    /// Leaves the engine with nothing of the job. A lease that is still running may never end.
    fn drop(&mut self) {
        if self.running().is_some() {
            return self.engine.stop();
        }
        self.engine.device.send(Command::Unload(self.plan));
        poll_fn(|cx| self.engine.device.poll_report(cx))
            .now_or_never()
            .inspect(|_| self.engine.stop());
    }
}

/// The result of the `task` that the next `steps` deliver, unless its lease has ended before it.
fn read_task(
    plan: &Plan,
    task: &Items,
    steps: &mut impl Iterator<Item = Delivery>,
) -> Result<Option<TaskResult>, Abandonment> {
    let (mut tally, mut sizes, mut parts) = (None, Vec::new(), VecDeque::new());
    let fault = loop {
        match steps.next() {
            None => return Ok(None),
            Some(Delivery::Manifest(told, all)) => (tally, sizes) = (Some(told), all),
            Some(Delivery::Part(blob)) => parts.push_back(blob.bytes().clone()),
            Some(Delivery::Finished(fault)) => break fault,
            Some(Delivery::Abandoned(why)) => return Err(why),
        }
    };
    let returned = plan.returned().enumerate().filter(|_| !fault.is_some_and(Fault::voids_task));
    let outputs = returned.map(|(position, (_, buffer))| {
        let size = sizes.get(position).copied().unwrap_or_else(|| match buffer.returns(task) {
            Return::Rows(rows) => rows.end - rows.start,
            Return::Copy | Return::AtMost(_) => buffer.bytes,
        });
        let own: Vec<_> = parts.drain(..blob::pieces(0..size).count()).collect();
        if let [whole] = &own[..] { whole.clone() } else { own.concat().into() }
    });
    Ok(Some(TaskResult { fault, tally, outputs: outputs.collect() }))
}
