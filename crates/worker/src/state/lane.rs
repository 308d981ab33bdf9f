//! One device's queue of leases, and its pace.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use pitchin_core::{
    Profile,
    id::{LeaseId, PlanId},
    wire::Brief,
};
use pitchin_net::Instant;

use super::duty::Duty;
use crate::engine::Command;

/// The longest that an engine may take to open its device and compile a kernel.
pub(super) const COMPILE_TIME: Duration = Duration::from_secs(120);
/// How long a device that cannot be opened is left alone. Its machine may just have woken.
pub(super) const REOPEN_AFTER: Duration = Duration::from_secs(20);
/// How long a lease may go on once the broker has no use for it. Some only a fresh engine stops.
const GRACE: Duration = Duration::from_secs(3);
/// How long a lease may keep its device before it is asked to hold for a rest.
const STRETCH: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Ready,
    /// A fresh engine is testing the device. Commands wait for it.
    Reopening,
    /// It has no engine while its worker takes no work.
    Off,
    /// It could not be opened, and the broker has been told. The next attempt is at this time.
    Withdrawn(Instant),
}

/// A lease that the engine has been told to run.
#[derive(Debug)]
pub(super) struct Running {
    pub(super) lease: LeaseId,
    allowance: Duration,
    /// When its latest attempt began.
    pub(super) started: Option<Instant>,
    /// Since when the broker has had no use for it.
    pub(super) unwanted: Option<Instant>,
    hold: Hold,
}

/// Where a lease stands with the rests that are taken within it.
#[derive(Clone, Copy, Debug)]
enum Hold {
    /// It is running, and if it has rested, that ended at this time.
    No(Option<Instant>),
    Asked(Option<Instant>),
    Since(Instant),
}

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) profile: Profile,
    pub(super) health: Health,
    pub(super) loaded: BTreeSet<PlanId>,
    /// Leases that are open in the engine and wait for input or for their turn.
    pub(super) waiting: VecDeque<LeaseId>,
    /// A lease stays here until the engine is done with it, even if the broker no longer cares.
    pub(super) running: VecDeque<Running>,
    /// When the first running lease got the device to itself.
    since: Instant,
    pub(super) duty: Duty,
}

impl Lane {
    pub(super) fn next_attempt(&self) -> Option<Instant> {
        if let Health::Withdrawn(due) = self.health { Some(due) } else { None }
    }

    pub(super) fn new(profile: Profile, now: Instant) -> Self {
        let (loaded, waiting, running, duty) = Default::default();
        let health = Health::Ready;
        Self { profile, health, loaded, waiting, running, since: now, duty }
    }

    /// Whether another lease may run now. Flat out, a second one queues behind the first so that
    /// the device never waits for the host.
    pub(super) fn has_room(&mut self, intensity: u8, now: Instant) -> bool {
        self.duty.is_rested(intensity, now)
            && self.running.len() < if intensity < 100 { 1 } else { 2 }
    }

    pub(super) fn run(&mut self, lease: LeaseId, brief: &Brief, now: Instant) {
        if self.running.is_empty() {
            self.since = now;
        }
        let allowance = brief.allowance();
        let (started, unwanted, hold) = (None, None, Hold::No(None));
        self.running.push_back(Running { lease, allowance, started, unwanted, hold });
    }

    pub(super) fn started(&mut self, lease: LeaseId, now: Instant) {
        let position = self.running.iter().position(|running| running.lease == lease);
        if position.is_some_and(|at| self.running[at].started.replace(now).is_none() && at == 0) {
            self.since = now;
        }
    }

    /// Since when the first lease has kept the device busy, unless it is held.
    fn busy_since(&self) -> Option<Instant> {
        match self.running.front()?.hold {
            Hold::No(resumed) | Hold::Asked(resumed) => Some(resumed.unwrap_or(self.since)),
            Hold::Since(_) => None,
        }
    }

    /// When the first lease should be asked to hold.
    fn next_hold(&self, intensity: u8) -> Option<Instant> {
        let first = self.running.front().filter(|first| first.started.is_some())?;
        let may_hold = intensity < 100 && first.unwanted.is_none();
        Some(self.busy_since()? + STRETCH).filter(|_| may_hold && matches!(first.hold, Hold::No(_)))
    }

    /// The device is idle in the middle of a lease.
    pub(super) fn held(&mut self, now: Instant) {
        if let Some(since) = self.busy_since() {
            self.duty.record(now.saturating_duration_since(since), now);
            self.running[0].hold = Hold::Since(now);
        }
    }

    /// What the engine must be told now, for a long lease to keep to the intensity.
    pub(super) fn pace(&mut self, intensity: u8, now: Instant) -> Option<Command> {
        let is_due = self.next_hold(intensity).is_some_and(|due| due <= now);
        let first = self.running.front_mut()?;
        match first.hold {
            Hold::No(resumed) if is_due => {
                first.hold = Hold::Asked(resumed);
                Some(Command::Hold)
            }
            Hold::Since(held)
                if first.unwanted.is_some() || self.duty.is_rested(intensity, now) =>
            {
                first.allowance = first.allowance.saturating_add(now - held);
                first.hold = Hold::No(Some(now));
                Some(Command::Resume)
            }
            _ => None,
        }
    }

    /// Ends a lease, from which the device may have to rest.
    pub(super) fn over(&mut self, lease: LeaseId, now: Instant) {
        if self.running.front().is_some_and(|first| first.lease == lease) {
            if let Some(since) = self.busy_since() {
                self.duty.record(now.saturating_duration_since(since), now);
            }
            self.since = now;
        }
        self.running.retain(|running| running.lease != lease);
    }

    /// When the first running lease has had all the time that it may have.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let first = self.running.front().filter(|it| !matches!(it.hold, Hold::Since(_)))?;
        let Some(started) = first.started else { return Some(self.since + COMPILE_TIME) };
        let grace = first.unwanted.map(|unwanted| unwanted.max(self.since) + GRACE);
        self.since.max(started).checked_add(first.allowance).into_iter().chain(grace).min()
    }

    pub(super) fn next_timeout(&self, intensity: u8) -> Option<Instant> {
        let times = [self.deadline(), self.duty.until(intensity), self.next_hold(intensity)];
        times.into_iter().flatten().min()
    }
}
