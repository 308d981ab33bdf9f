//! A worker's decisions. Messages, reports and the time go in; [`Action`]s come out.
//!
//! A lease's results are kept until the broker settles it, and are delivered afresh on each new
//! connection, so work that outlives a socket or a broker is not done twice.

mod fetch;
mod lane;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use pitchin_core::{
    Profile,
    id::{DeviceIndex, LeaseId, PlanId, WorkerId},
    limits::{DEVICE_LEASES, LEASE_TASKS},
    plan::Role,
    text,
    wire::{Abandonment, Brief, Delivery, FromWorker, Lease, Refusal, ToWorker},
};
use pitchin_net::Instant;
use serde::Serialize;

use self::{
    fetch::{Fetches, Want},
    lane::{Health, Lane},
};
use crate::engine::{Command, Owner, Report};

/// Who a worker is, and how hard it works.
#[derive(Clone, Debug)]
pub struct Config {
    /// Its identity.
    pub id: WorkerId,
    /// What people call it.
    pub name: String,
    /// The share of the time that each device may be busy, in percent.
    pub intensity: u8,
}

/// What a worker wants done.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Send this to the broker.
    Send(FromWorker),
    /// Send this to a device's engine.
    Command(DeviceIndex, Command),
    /// Replace a device's engine with a fresh one.
    Restart(DeviceIndex),
    /// Tell the volunteer.
    Tell(Event),
}

/// What a volunteer may want to know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the variants' own comments say what their fields are")]
pub enum Event {
    /// The broker has let the worker in.
    Connected,
    /// The broker cannot be reached, for this reason. The worker keeps trying.
    Disconnected { reason: String },
    /// The worker has leases on the kernel of this name.
    Working { kernel: String },
    /// The worker has no lease.
    Idle,
    /// A device has computed this many more items.
    Computed { items: u64 },
    /// The device of this name has failed, for this reason.
    DeviceFailed { name: String, reason: String },
}

#[derive(Debug)]
struct Held {
    lease: Lease,
    /// Every message of results so far.
    delivered: Vec<Vec<Delivery>>,
}

/// A volunteer's state machine.
#[derive(Debug)]
pub struct Worker {
    config: Config,
    connected: bool,
    lanes: Vec<Lane>,
    briefs: BTreeMap<PlanId, Arc<Brief>>,
    leases: BTreeMap<LeaseId, Held>,
    fetches: Fetches,
    /// The plan that the volunteer was last told of.
    announced: Option<PlanId>,
    actions: VecDeque<Action>,
}

impl Worker {
    /// A worker whose devices are ready, and which is not connected yet.
    pub fn new(mut config: Config, devices: Vec<Profile>, now: Instant) -> Self {
        config.intensity = config.intensity.clamp(1, 100);
        let lanes = devices.into_iter().map(|profile| Lane::new(profile, now)).collect();
        let (briefs, leases, fetches, actions) = Default::default();
        Self { config, connected: false, lanes, briefs, leases, fetches, announced: None, actions }
    }

    /// The broker has greeted a new connection.
    pub fn handle_connected(&mut self) {
        self.connected = true;
        self.send(FromWorker::Register {
            id: self.config.id,
            name: self.config.name.clone(),
            devices: self.lanes.iter().map(|lane| lane.profile.clone()).collect(),
            held: self.leases.values().map(|held| held.lease.clone()).collect(),
        });
        for (&id, held) in &self.leases {
            let again = held.delivered.iter().map(|steps| FromWorker::Deliver(id, steps.clone()));
            self.actions.extend(again.map(Action::Send));
        }
        let gone = self.lanes.iter().enumerate().filter(|(_, lane)| lane.health == Health::Gone);
        self.actions.extend(gone.map(|(device, _)| Action::Send(FromWorker::Withdraw(device))));
        self.tell(Event::Connected);
        self.announced = None;
        self.ask_and_announce();
    }

    /// The connection, or an attempt at one, has failed. Leases that have their input go on.
    pub fn handle_disconnected(&mut self, reason: String) {
        self.connected = false;
        self.fetches.ask_again();
        let unused: Vec<_> =
            self.briefs.keys().copied().filter(|&plan| !self.holds(plan)).collect();
        unused.into_iter().for_each(|plan| self.forget(plan));
        self.tell(Event::Disconnected { reason });
    }

    /// A message has come from the broker. The error is its refusal.
    pub fn handle_message(&mut self, message: ToWorker, now: Instant) -> Result<(), Refusal> {
        match message {
            ToWorker::Brief(brief) => drop(self.briefs.entry(brief.id).or_insert(brief)),
            ToWorker::Lease(lease) => self.take(lease),
            ToWorker::Data(bytes) => {
                if let Some(want) = self.fetches.answered() {
                    self.feed(want, bytes);
                }
            }
            ToWorker::Settled(lease) => self.settle(lease),
            ToWorker::Forget(plan) => self.forget(plan),
            ToWorker::Heartbeat => {}
            ToWorker::Refused(refusal) => return Err(refusal),
        }
        self.advance(now);
        Ok(())
    }

    /// A report has come from a device's engine.
    pub fn handle_report(&mut self, device: DeviceIndex, report: Report, now: Instant) {
        let lane = &mut self.lanes[device];
        match report {
            Report::Ready(_) => lane.health = Health::Ready,
            Report::Started(lease) => lane.started(lease, now),
            Report::Results(lease, steps) => self.deliver(lease, steps),
            Report::Over(lease) => {
                lane.over(lease, self.config.intensity, now);
                if let Some(Held { lease, delivered }) = self.leases.get(&lease) {
                    let finished = delivered.iter().flatten().filter(|step| step.is_result());
                    let items = lease.tasks().zip(finished).map(|(task, _)| task.end - task.start);
                    self.tell(Event::Computed { items: items.sum() });
                }
            }
            Report::Stopped(reason) => {
                let reason = text::one_line(&reason);
                self.reset(device, Abandonment::Failed(reason.clone()), reason);
            }
        }
        self.advance(now);
    }

    /// The time that [`Self::poll_timeout`] named has come.
    pub fn handle_timeout(&mut self, now: Instant) {
        for device in 0..self.lanes.len() {
            let lane = &self.lanes[device];
            if lane.deadline().is_none_or(|deadline| now < deadline) {
                continue;
            }
            if lane.running[0].started {
                self.reset(device, Abandonment::TimedOut, "a task ran out of time".into());
            } else {
                let reason = "a kernel took too long to compile";
                self.reset(device, Abandonment::Failed(reason.into()), reason.into());
            }
        }
        self.advance(now);
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to call [`Self::handle_timeout`].
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.lanes.iter().filter_map(Lane::next_timeout).min()
    }

    /// Whether any device is left.
    pub fn has_device(&self) -> bool {
        self.lanes.iter().any(|lane| lane.health != Health::Gone)
    }

    fn take(&mut self, lease: Lease) {
        let (id, device, plan) = (lease.id, lease.device, lease.plan);
        if device >= self.lanes.len() || self.leases.contains_key(&id) {
            return;
        }
        let verdict = self.vet(&lease);
        self.leases.insert(id, Held { lease: lease.clone(), delivered: Vec::new() });
        let brief = match verdict {
            Ok(brief) => brief,
            Err(why) => return self.abandon(id, why),
        };
        let buffers =
            || brief.plan.buffers.iter().enumerate().filter(|(_, buffer)| buffer.is_sent());
        if !self.lanes[device].loaded.contains(&plan) {
            // The new plan may need the memory of those that have nothing left to run.
            for idle in self.lanes[device].loaded.clone() {
                if self.waiting_on(device, idle).is_empty() {
                    self.unload(device, idle);
                }
            }
            self.lanes[device].loaded.insert(plan);
            self.command(device, Command::Load(brief.clone()));
            for (index, buffer) in buffers().filter(|(_, buffer)| buffer.role == Role::Shared) {
                self.fetches.add((device, plan, Owner::Shared(plan)), index, 0..buffer.bytes);
            }
        }
        for (index, buffer) in buffers().filter(|(_, buffer)| buffer.role != Role::Shared) {
            for bytes in [buffer.header(), buffer.body(&lease.items)] {
                self.fetches.add((device, plan, Owner::Lease(id)), index, bytes);
            }
        }
        self.lanes[device].waiting.push_back(id);
        self.command(device, Command::Open(lease));
    }

    /// The brief for a lease that the device can afford. A volunteer does not trust its broker to
    /// keep within the memory that was lent.
    fn vet(&self, lease: &Lease) -> Result<Arc<Brief>, Abandonment> {
        let lane = &self.lanes[lease.device];
        let has_room = lane.health != Health::Gone && lane.waiting.len() < DEVICE_LEASES;
        let brief =
            self.briefs.get(&lease.plan).filter(|_| has_room).ok_or(Abandonment::Returned)?;
        let needs = brief.plan.needs(lease.task_size);
        lane.profile.meets(&needs).map_err(|mismatch| Abandonment::Failed(mismatch.to_string()))?;
        let tasks = lease.tasks().take(LEASE_TASKS as usize + 1).count() as u64;
        let bytes = brief.plan.task_bytes(lease.task_size).saturating_mul(tasks);
        if !(1..=LEASE_TASKS).contains(&tasks)
            || lease.items.end > brief.plan.items()
            || (tasks > 1 && bytes > lane.profile.memory_bytes)
        {
            return Err(Abandonment::Failed("the lease does not fit its plan".into()));
        }
        Ok(brief.clone())
    }

    fn feed(&mut self, want: Want, bytes: Option<Bytes>) {
        let Want { device, owner, slice, .. } = want;
        let (buffer, offset) = (slice.buffer, slice.bytes.start);
        match (bytes.filter(|bytes| bytes.len() as u64 == slice.size()), owner) {
            (Some(bytes), _) => {
                self.command(device, Command::Data { owner, buffer, offset, bytes })
            }
            (None, Owner::Lease(lease)) => self.abandon(lease, Abandonment::Returned),
            (None, Owner::Shared(plan)) => {
                for lease in self.waiting_on(device, plan) {
                    self.abandon(lease, Abandonment::Returned);
                }
                self.unload(device, plan);
            }
        }
    }

    fn deliver(&mut self, lease: LeaseId, steps: Vec<Delivery>) {
        if let Some(held) = self.leases.get_mut(&lease) {
            held.delivered.push(steps.clone());
            self.send(FromWorker::Deliver(lease, steps));
        }
    }

    fn abandon(&mut self, lease: LeaseId, why: Abandonment) {
        self.close(lease);
        self.deliver(lease, vec![Delivery::Abandoned(why)]);
    }

    fn settle(&mut self, lease: LeaseId) {
        self.close(lease);
        self.leases.remove(&lease);
    }

    /// Takes a lease out of its device's queue, unless it is past that.
    fn close(&mut self, lease: LeaseId) {
        let Some(device) = self.leases.get(&lease).map(|held| held.lease.device) else { return };
        let waiting = &mut self.lanes[device].waiting;
        if let Some(position) = waiting.iter().position(|&other| other == lease) {
            waiting.remove(position);
            self.fetches.cancel(device, Owner::Lease(lease));
            self.command(device, Command::Close(lease));
        }
    }

    fn forget(&mut self, plan: PlanId) {
        let leases = self.leases.values().filter(|held| held.lease.plan == plan);
        let leases: Vec<_> = leases.map(|held| held.lease.id).collect();
        leases.into_iter().for_each(|lease| self.settle(lease));
        (0..self.lanes.len()).for_each(|device| self.unload(device, plan));
        self.briefs.remove(&plan);
    }

    fn unload(&mut self, device: DeviceIndex, plan: PlanId) {
        if self.lanes[device].loaded.remove(&plan) {
            self.fetches.cancel(device, Owner::Shared(plan));
            self.command(device, Command::Unload(plan));
        }
    }

    /// Gives up an engine. Its first lease gets the blame, and the others go back to the broker.
    fn reset(&mut self, device: DeviceIndex, blame: Abandonment, reason: String) {
        let lane = &mut self.lanes[device];
        let (name, reopening) = (lane.profile.name.clone(), lane.health == Health::Reopening);
        let running = lane.running.drain(..).map(|running| running.lease);
        let leases: Vec<_> = running.chain(lane.waiting.iter().copied()).collect();
        let mut blame = (!reopening).then_some(blame);
        for lease in leases {
            self.abandon(lease, blame.take().unwrap_or(Abandonment::Returned));
        }
        for plan in self.lanes[device].loaded.clone() {
            self.unload(device, plan);
        }
        self.tell(Event::DeviceFailed { name, reason });
        if reopening {
            self.lanes[device].health = Health::Gone;
            self.send(FromWorker::Withdraw(device));
        } else {
            self.lanes[device].health = Health::Reopening;
            self.actions.push_back(Action::Restart(device));
        }
    }

    /// Runs the leases whose turn has come.
    fn advance(&mut self, now: Instant) {
        for (device, lane) in self.lanes.iter_mut().enumerate() {
            while lane.has_room(self.config.intensity, now)
                && let Some(Held { lease, .. }) = lane.waiting.front().map(|id| &self.leases[id])
                && !self.fetches.lacks(device, Owner::Lease(lease.id))
                && !self.fetches.lacks(device, Owner::Shared(lease.plan))
            {
                lane.waiting.pop_front();
                lane.run(lease.id, self.briefs[&lease.plan].timeout, now);
                self.actions.push_back(Action::Command(device, Command::Run(lease.id)));
            }
        }
        self.ask_and_announce();
    }

    fn ask_and_announce(&mut self) {
        if !self.connected {
            return;
        }
        while let Some((plan, slice)) = self.fetches.ask() {
            self.send(FromWorker::Fetch(plan, slice));
        }
        // A plan stays announced between its leases, until the broker says to forget it.
        let newest = self.leases.values().next_back().map(|held| held.lease.plan);
        let brief = newest.or(self.announced).and_then(|plan| self.briefs.get(&plan));
        if std::mem::replace(&mut self.announced, brief.map(|brief| brief.id)) != self.announced {
            let kernel = brief.map(|brief| text::one_line(&brief.program.name));
            self.tell(kernel.map_or(Event::Idle, |kernel| Event::Working { kernel }));
        }
    }

    fn holds(&self, plan: PlanId) -> bool {
        self.leases.values().any(|held| held.lease.plan == plan)
    }

    fn waiting_on(&self, device: DeviceIndex, plan: PlanId) -> Vec<LeaseId> {
        let waiting = self.lanes[device].waiting.iter().copied();
        waiting.filter(|lease| self.leases[lease].lease.plan == plan).collect()
    }

    fn send(&mut self, message: FromWorker) {
        if self.connected {
            self.actions.push_back(Action::Send(message));
        }
    }

    fn command(&mut self, device: DeviceIndex, command: Command) {
        self.actions.push_back(Action::Command(device, command));
    }

    fn tell(&mut self, event: Event) {
        self.actions.push_back(Action::Tell(event));
    }
}
