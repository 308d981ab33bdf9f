//! One unfinished job: which of its items are where. Everything is kept as ranges.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use pitchin_core::{
    Plan, Profile,
    id::{JobId, PlanId, WorkerId},
    job::{Contribution, Phase, Status},
    limits::{LEASE_TASKS, MIB},
    plan::Items,
    wire::Brief,
};
use rangemap::RangeSet;

use super::{PeerId, pace::Pace, pool::DeviceKey};
use crate::record::{Contributor, Unfinished};

/// The rows of one lease, in bytes, unless a single task has more.
const LEASE_BYTES: u64 = 8 * MIB;
/// A device that fails this many leases in a row gets no more of the job.
const STRIKES: u32 = 2;
/// An item that fails on the devices of this many workers fails its job.
const WITNESSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Not all inputs are durable. Holds when the submitter was last heard from.
    Uploading(Instant),
    Running,
    /// Its end is on its way to the store.
    Ending,
}

#[derive(Debug)]
pub(super) struct Job {
    pub(super) brief: Arc<Brief>,
    task_size: Option<u64>,
    pub(super) stage: Stage,
    /// The bytes of input that have arrived, durable or not.
    pub(super) received: u64,
    /// Items that nobody holds.
    pending: RangeSet<u64>,
    /// Items whose holder has stalled. Its result is still welcome, so they are leased last.
    overdue: RangeSet<u64>,
    /// Items of leases that timed out. They are leased one at a time, to find the culprit.
    pub(super) suspect: RangeSet<u64>,
    done: RangeSet<u64>,
    pub(super) tasks: u64,
    pub(super) contributions: BTreeMap<Contributor, Contribution>,
    pub(super) paces: BTreeMap<DeviceKey, Pace>,
    /// Each device's run of failures, with the last one's reason.
    pub(super) strikes: BTreeMap<Contributor, (u32, String)>,
    /// Who failed on which items that still have no result.
    failures: Vec<(Items, WorkerId)>,
    /// The workers that know the current plan.
    pub(super) briefed: BTreeSet<PeerId>,
    /// The submitters that follow the job, and what they were told last.
    pub(super) followers: BTreeSet<PeerId>,
    pub(super) told: Option<Status>,
}

fn count(ranges: &RangeSet<u64>) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

impl Job {
    pub(super) fn new(stored: Unfinished, now: Instant) -> Self {
        let Unfinished { id, spec, plan, revision, uploaded, done, tasks, contributions } = stored;
        let (id, pending) = (PlanId { job: id, revision }, done.gaps(&(0..plan.items())).collect());
        Self {
            brief: Arc::new(Brief { id, program: spec.program, plan, timeout: spec.timeout }),
            task_size: spec.task_size,
            stage: Stage::Uploading(now),
            received: uploaded,
            pending,
            overdue: RangeSet::new(),
            suspect: RangeSet::new(),
            done,
            tasks,
            contributions,
            paces: BTreeMap::new(),
            strikes: BTreeMap::new(),
            failures: Vec::new(),
            briefed: BTreeSet::new(),
            followers: BTreeSet::new(),
            told: None,
        }
    }

    pub(super) fn id(&self) -> JobId {
        self.brief.id.job
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.brief.plan
    }

    pub(super) fn status(&self, phase: Phase) -> Status {
        let (items, notices) = (self.plan().items(), self.plan().notices.clone());
        Status { job: self.id(), items, done: count(&self.done), notices, phase }
    }

    pub(super) fn is_complete(&self) -> bool {
        count(&self.done) == self.plan().items()
    }

    pub(super) fn has_work(&self) -> bool {
        self.stage == Stage::Running && !(self.pending.is_empty() && self.overdue.is_empty())
    }

    /// Why this device may not have a lease, if it may not.
    pub(super) fn objection(&self, device: Contributor, profile: &Profile) -> Option<String> {
        match self.strikes.get(&device) {
            Some((strikes, reason)) if *strikes >= STRIKES => Some(reason.clone()),
            _ => {
                let needs = self.plan().needs(self.task_size.unwrap_or(1));
                profile.meets(&needs).err().map(|mismatch| mismatch.to_string())
            }
        }
    }

    /// The items and the task size of a device's next lease. `speed_share` is its part of the
    /// pool's measured speed, and only an `idle` device takes what another may still deliver.
    pub(super) fn propose(
        &self,
        device: DeviceKey,
        profile: &Profile,
        speed_share: f64,
        idle: bool,
    ) -> Option<(Items, u64)> {
        let (plan, unknown) = (self.plan(), Pace::default());
        let pace = self.paces.get(&device).unwrap_or(&unknown);
        // Nothing queues behind a device's first lease, whose size was a guess.
        let free = self.pending.first().or(self.overdue.first().filter(|_| idle));
        let free = free.filter(|_| idle || pace.rate().is_some())?;
        if self.suspect.contains(&free.start) {
            return Some((free.start..free.start + 1, 1));
        }
        let pool_rate: f64 = self.paces.values().filter_map(Pace::rate).sum();
        let share = pace.rate().map_or(speed_share, |rate| rate / pool_rate);
        let left = (count(&self.pending) + count(&self.overdue)) as f64;
        let wanted = pace.size(left * share, profile.ops_per_second / plan.item_invocations());

        let budget = LEASE_BYTES.min(profile.memory_bytes / 8);
        let (len, task_size) = match self.task_size {
            Some(size) => {
                let tasks =
                    (wanted / size).min(budget / plan.task_bytes(size)).clamp(1, LEASE_TASKS);
                (tasks.saturating_mul(size), size)
            }
            None => {
                let fits = |items| {
                    plan.task_bytes(items) - plan.task_bytes(0) <= budget
                        && profile.meets(&plan.needs(items)).is_ok()
                };
                let size = largest(wanted.min(free.end - free.start), fits);
                (size, size)
            }
        };
        let items = free.start..free.end.min(free.start.saturating_add(len));
        let task_size = task_size.min(items.end - items.start);
        Some((items, task_size))
    }

    /// Somebody holds these items now.
    pub(super) fn lease(&mut self, items: &Items) {
        self.pending.remove(items.clone());
        self.overdue.remove(items.clone());
    }

    /// Nobody holds these items any more. They may be none.
    pub(super) fn requeue(&mut self, items: &Items) {
        for gap in self.done.gaps(items) {
            self.overdue.remove(gap.clone());
            self.pending.insert(gap);
        }
    }

    /// The holder of these items has stalled.
    pub(super) fn mark_overdue(&mut self, items: &Items) {
        self.overdue.extend(self.done.gaps(items));
    }

    /// Whether a result for all of these items would be the first for each.
    pub(super) fn wants(&self, items: &Items) -> bool {
        !self.done.overlaps(items)
    }

    /// Takes a task's result, unless some of its items have one. Each item is delivered once.
    pub(super) fn accept(&mut self, items: &Items) -> bool {
        if !self.wants(items) {
            self.requeue(items);
            return false;
        }
        self.lease(items);
        self.done.insert(items.clone());
        self.failures.retain(|(failed, _)| self.done.gaps(failed).next().is_some());
        self.tasks += 1;
        true
    }

    /// Notes a device's failure, and says whether enough have failed there to blame the job.
    pub(super) fn fail(&mut self, items: &Items, device: Contributor, reason: &str) -> bool {
        let (strikes, last) = self.strikes.entry(device).or_default();
        (*strikes, *last) = (*strikes + 1, reason.into());
        self.failures.push((items.clone(), device.0));
        let here = self.failures.iter().filter(|(failed, _)| failed.contains(&items.start));
        here.map(|(_, worker)| worker).collect::<BTreeSet<_>>().len() >= WITNESSES
    }

    /// Starts the next revision of the plan, under which nobody holds anything.
    pub(super) fn next_revision(&mut self, restart: bool) {
        Arc::make_mut(&mut self.brief).id.revision += 1;
        if restart {
            (self.done, self.suspect, self.tasks) = Default::default();
            self.contributions.clear();
        }
        (self.overdue, self.paces, self.strikes, self.failures) = Default::default();
        self.pending = self.done.gaps(&(0..self.plan().items())).collect();
    }
}

/// The largest number up to `most` that `fits`, or 1. What fits, fits when smaller too.
fn largest(most: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let (mut good, mut bad) = (1, most + 1);
    let mut trial = most;
    while good < trial {
        *(if fits(trial) { &mut good } else { &mut bad }) = trial;
        trial = good.midpoint(bad);
    }
    good
}
