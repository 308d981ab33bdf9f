//! A worker's decisions. Messages, reports and the time go in; [`Action`]s come out.
//!
//! A lease's results are kept until the broker settles it, and are delivered afresh on each new
//! connection, so work that outlives a socket or a broker is not done twice.

mod action;
mod duty;
mod fetch;
mod lane;
mod leases;
mod respite;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use pitchin_core::{
    Profile,
    blob::BlobHash,
    id::{DeviceIndex, LeaseId, PlanId, WorkerId},
    limits::UNSETTLED_LEASES,
    text,
    wire::{Abandonment, Brief, Cause, Delivery, FromWorker, Refusal, ToWorker},
};
use pitchin_net::Instant;

pub use self::action::{Action, Event, IdleCause};
use self::{
    fetch::Fetches,
    lane::{COMPILE_TIME, Health, Lane, REOPEN_AFTER},
    leases::Held,
    respite::{Circumstances, Respite},
};
use crate::{
    Manners,
    engine::{Command, Owner, Report},
};

/// Who a worker is, and how hard it works.
#[derive(Clone, Debug)]
pub struct Config {
    /// Its identity.
    pub id: WorkerId,
    /// What people call it.
    pub name: String,
    /// When it works, and how hard.
    pub manners: Manners,
}

/// A volunteer's state machine.
#[derive(Debug)]
pub struct Worker {
    config: Config,
    cache_bytes: u64,
    circumstances: Circumstances,
    respite: Option<Respite>,
    connected: bool,
    /// Why it is not connected, once an attempt has failed.
    outage: Option<String>,
    /// Why the broker gives it nothing although a job is running.
    objection: Option<String>,
    lanes: Vec<Lane>,
    briefs: BTreeMap<PlanId, Arc<Brief>>,
    leases: BTreeMap<LeaseId, Held>,
    fetches: Fetches,
    /// The plan that it last had a lease on.
    current: Option<PlanId>,
    /// What the volunteer was last told that it is doing.
    announced: Option<Event>,
    actions: VecDeque<Action>,
}

impl Worker {
    /// A worker whose devices are ready, and which is not connected yet. Its cache holds
    /// `cache_bytes`, which are zero if it has none.
    pub fn new(config: Config, devices: Vec<Profile>, cache_bytes: u64, now: Instant) -> Self {
        Self {
            config,
            cache_bytes,
            circumstances: Circumstances::default(),
            respite: None,
            connected: false,
            outage: None,
            objection: None,
            lanes: devices.into_iter().map(|profile| Lane::new(profile, now)).collect(),
            briefs: BTreeMap::new(),
            leases: BTreeMap::new(),
            fetches: Fetches::default(),
            current: None,
            announced: None,
            actions: VecDeque::new(),
        }
    }

    /// The broker has greeted a new connection.
    pub fn handle_connected(&mut self) {
        (self.connected, self.outage) = (true, None);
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
        let gone = self.lanes.iter().enumerate().filter(|(_, lane)| lane.next_attempt().is_some());
        self.actions.extend(gone.map(|(device, _)| Action::Send(FromWorker::Withdraw(device))));
        if self.respite.is_some() {
            self.send_respite();
        }
        self.tell(Event::Connected);
        self.ask_and_announce();
    }

    /// The connection, or an attempt at one, has failed. Leases that have their input go on.
    pub fn handle_disconnected(&mut self, reason: String) {
        (self.connected, self.outage, self.objection) = (false, Some(reason.clone()), None);
        self.fetches.ask_again();
        let unused: Vec<_> =
            self.briefs.keys().copied().filter(|&plan| !self.holds(plan)).collect();
        unused.into_iter().for_each(|plan| self.forget(plan));
        self.tell(Event::Disconnected { reason });
        self.announce();
    }

    /// A message has come from the broker. After an error, the connection is of no more use.
    pub fn handle_message(&mut self, message: ToWorker, now: Instant) -> Result<(), Refusal> {
        match message {
            ToWorker::Brief(brief) => drop(self.briefs.entry(brief.id).or_insert(brief)),
            ToWorker::Lease(_) | ToWorker::SmallLease(..)
                if self.leases.len() >= UNSETTLED_LEASES * self.lanes.len() =>
            {
                return Err(Cause::Protocol.because("the broker gives leases and settles none"));
            }
            ToWorker::Lease(lease) => self.take(lease, now),
            ToWorker::SmallLease(lease, inputs) => {
                let plan = lease.plan;
                self.take(lease, now);
                for (slice, bytes) in inputs {
                    if let Some(want) = self.fetches.forestall(plan, &slice) {
                        self.feed(want, Some(bytes));
                    }
                }
            }
            ToWorker::Data(bytes) => {
                self.actions.extend(self.fetches.fetched(bytes).map(Action::Keep))
            }
            ToWorker::Identity(hash) => self.fetches.identified(hash),
            ToWorker::Idle(reason) => self.objection = reason.as_deref().map(text::one_line),
            ToWorker::Settled(lease) => self.settle(lease),
            ToWorker::Forget(plan) => self.forget(plan),
            ToWorker::Heartbeat => {}
            ToWorker::Refused(refusal) => return Err(refusal),
        }
        self.advance(now);
        Ok(())
    }

    /// The cache has answered an [`Action::Recall`], with bytes that have this hash or with none.
    pub fn handle_recalled(&mut self, hash: BlobHash, bytes: Option<Bytes>, now: Instant) {
        self.fetches.recalled(hash, bytes);
        self.advance(now);
    }

    /// A report has come from a device's engine.
    pub fn handle_report(&mut self, device: DeviceIndex, report: Report, now: Instant) {
        let lane = &mut self.lanes[device];
        match report {
            _ if lane.health == Health::Off => {}
            Report::Ready(_) => {
                if let Health::Withdrawn(_) = std::mem::replace(&mut lane.health, Health::Ready) {
                    self.send(FromWorker::Restore(device));
                }
            }
            Report::Stopped(_) if lane.next_attempt().is_some() => {
                lane.health = Health::Withdrawn(now + REOPEN_AFTER);
                self.actions.push_back(Action::Stop(device));
            }
            Report::Started(lease) => lane.started(lease, now),
            Report::Held => lane.held(now),
            Report::Results(lease, steps) => {
                let has_failed = matches!(steps[..], [Delivery::Abandoned(Abandonment::Failed(_))]);
                let plan = self.leases.get(&lease).map(|held| held.lease.plan);
                self.deliver(lease, steps);
                // The fault may have been in compiling the plan, or in taking its shared buffers.
                plan.filter(|_| has_failed).into_iter().for_each(|plan| self.discard(device, plan));
            }
            Report::Over(lease) => lane.over(lease, now),
            Report::Stopped(reason) => {
                let reason = text::one_line(&reason);
                self.reset(device, Abandonment::Failed(reason.clone()), reason, now);
            }
        }
        self.advance(now);
    }

    /// The time that [`Self::poll_timeout`] named has come.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.reconsider(now);
        for device in 0..self.lanes.len() {
            let lane = &mut self.lanes[device];
            if self.respite.is_none() && lane.next_attempt().is_some_and(|due| due <= now) {
                lane.health = Health::Withdrawn(now + COMPILE_TIME);
                self.actions.push_back(Action::Restart(device));
            }
            if lane.deadline().is_none_or(|deadline| now < deadline) {
                continue;
            }
            let first = &lane.running[0];
            if first.started.is_none() {
                let reason = "a kernel took too long to compile";
                self.reset(device, Abandonment::Failed(reason.into()), reason.into(), now);
            } else if first.unwanted.is_some() {
                self.reset(
                    device,
                    Abandonment::Returned,
                    "a recalled task did not end".into(),
                    now,
                );
            } else {
                self.reset(device, Abandonment::TimedOut, "a task ran out of time".into(), now);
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
        let lanes = self.lanes.iter().map(|lane| lane.next_timeout(self.config.manners.intensity));
        let attempts = self.lanes.iter().filter(|_| self.respite.is_none()).map(Lane::next_attempt);
        lanes.chain(attempts).chain([self.circumstances.next_timeout()]).flatten().min()
    }

    /// Gives up an engine. Its first lease gets the blame, and the others go back to the broker.
    fn reset(&mut self, device: DeviceIndex, blame: Abandonment, reason: String, now: Instant) {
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
            self.lanes[device].health = Health::Withdrawn(now + REOPEN_AFTER);
            self.send(FromWorker::Withdraw(device));
            self.actions.push_back(Action::Stop(device));
        } else {
            self.lanes[device].health = Health::Reopening;
            self.actions.push_back(Action::Restart(device));
        }
    }

    /// Passes on the input that has come, and runs the leases whose turn has.
    fn advance(&mut self, now: Instant) {
        let intensity = self.config.manners.intensity;
        let resting = self.lanes.iter().filter(|lane| lane.duty.rests_long(intensity, now));
        for lease in resting.flat_map(|lane| lane.waiting.clone()).collect::<Vec<_>>() {
            self.abandon(lease, Abandonment::Returned);
        }
        while let Some((want, bytes)) = self.fetches.next_arrived() {
            self.feed(want, bytes);
        }
        for (device, lane) in self.lanes.iter_mut().enumerate() {
            for running in &mut lane.running {
                if !self.leases.contains_key(&running.lease) && running.unwanted.is_none() {
                    running.unwanted = Some(now);
                    self.actions.push_back(Action::Command(device, Command::Close(running.lease)));
                }
            }
            self.actions.extend(lane.pace(intensity, now).map(|it| Action::Command(device, it)));
            // Results that wait for the broker take memory too.
            let held = self.leases.values().filter(|held| held.lease.device == device);
            let result_bytes: u64 = held.map(|held| held.result_bytes).sum();
            while lane.has_room(intensity, now)
                && result_bytes <= lane.profile.memory_bytes
                && let Some(Held { lease, .. }) = lane.waiting.front().map(|id| &self.leases[id])
                && !self.fetches.lacks(device, Owner::Lease(lease.id))
                && !self.fetches.lacks(device, Owner::Shared(lease.plan))
            {
                lane.waiting.pop_front();
                lane.run(lease.id, &self.briefs[&lease.plan], now);
                self.actions.push_back(Action::Command(device, Command::Run(lease.id)));
            }
        }
        self.ask_and_announce();
    }

    fn ask_and_announce(&mut self) {
        if self.connected {
            self.fetches.ask(&mut self.actions);
        }
        self.announce();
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
