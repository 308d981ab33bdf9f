//! One unfinished job: which of its items are where. Everything is kept as ranges.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use pitchin_core::{
    Plan, Profile,
    blob::Slice,
    id::{BufferIndex, JobId, PlanId},
    job::{Contribution, Phase, Status},
    limits::{LEASE_TASKS, MIB, SMALL_BYTES},
    plan::Items,
    profile::{Mismatch, Needs},
    wire::Brief,
};
use rangemap::RangeSet;

use super::{PeerId, blame::Blame, items::ItemSet, pace::Paces, pool::DeviceKey};
use crate::record::{Contributor, Unfinished};

/// The rows of one lease, in bytes, unless a single task has more.
const LEASE_BYTES: u64 = 8 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Not all inputs can be read yet. Holds when the submitter was last heard from.
    Uploading(Instant),
    Running,
    /// Its next plan is on its way to the store. If that were leased and then lost in a crash, the
    /// same revision could come to name another plan.
    Revising,
    /// Its end is on its way to the store.
    Ending,
}

/// Why a device may not have a lease on a job.
#[derive(Debug, thiserror::Error)]
pub(super) enum Objection<'a> {
    #[error("{0}")]
    Benched(&'a str),
    #[error(transparent)]
    Unfit(Mismatch),
}

#[derive(Debug)]
pub(super) struct Job {
    /// Its place in line. Older jobs go first.
    pub(super) turn: u64,
    pub(super) brief: Arc<Brief>,
    task_size: Option<u64>,
    /// What its smallest task needs of a device.
    needs: Needs,
    pub(super) stage: Stage,
    /// The bytes of input that have arrived, durable or not.
    pub(super) received: u64,
    /// Those of its inputs that have arrived since the broker started, if all are small. Workers
    /// get them from here, so the job need not wait for them to be durable.
    pub(super) small_inputs: BTreeMap<BufferIndex, Bytes>,
    /// Items that nobody holds.
    pending: ItemSet,
    /// Items whose holder has stalled. Its result is still welcome, so they are leased last.
    overdue: ItemSet,
    /// Items of leases that timed out. They are leased one at a time, to find the culprit.
    pub(super) suspect: RangeSet<u64>,
    done: ItemSet,
    pub(super) tasks: u64,
    pub(super) contributions: BTreeMap<Contributor, Contribution>,
    pub(super) paces: Paces,
    pub(super) blame: Blame,
    /// The workers that know the current plan.
    pub(super) briefed: BTreeSet<PeerId>,
    /// The submitters that follow the job, and what they were told last.
    pub(super) followers: BTreeSet<PeerId>,
    pub(super) told: Option<Status>,
}

impl Job {
    pub(super) fn new(stored: Unfinished, turn: u64, now: Instant) -> Self {
        let Unfinished { id, spec, plan, revision, uploaded, done, tasks, contributions } = stored;
        let (id, pending) = (PlanId { job: id, revision }, done.gaps(&(0..plan.items())).collect());
        Self {
            turn,
            needs: plan.needs(spec.task_size.unwrap_or(1)),
            brief: Arc::new(Brief { id, program: spec.program, plan, timeout: spec.timeout }),
            task_size: spec.task_size,
            stage: Stage::Uploading(now),
            received: uploaded,
            small_inputs: BTreeMap::new(),
            pending,
            overdue: ItemSet::default(),
            suspect: RangeSet::new(),
            done: done.into_iter().collect(),
            tasks,
            contributions,
            paces: Paces::default(),
            blame: Blame::default(),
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

    pub(super) fn is_small(&self) -> bool {
        self.plan().upload_bytes() <= SMALL_BYTES
    }

    /// Some of its input, if that is in memory.
    pub(super) fn small_input(&self, Slice { buffer, bytes }: &Slice) -> Option<Bytes> {
        Some(self.small_inputs.get(buffer)?.slice(bytes.start as usize..bytes.end as usize))
    }

    pub(super) fn status(&self, phase: Phase) -> Status {
        let (items, notices) = (self.plan().items(), self.plan().notices.clone());
        Status { job: self.id(), items, done: self.done.len(), notices, phase }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.done.len() == self.plan().items()
    }

    pub(super) fn has_work(&self) -> bool {
        self.stage == Stage::Running && self.pending.len() + self.overdue.len() > 0
    }

    /// The first of these items that lack a result.
    pub(super) fn open(&self, items: &Items) -> Option<Items> {
        self.done.ranges().gaps(items).next()
    }

    pub(super) fn objection(&self, by: Contributor, profile: &Profile) -> Option<Objection<'_>> {
        let unfit = || profile.meets(&self.needs).err().map(Objection::Unfit);
        self.blame.benched(by).map(Objection::Benched).or_else(unfit)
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
        let (plan, pace) = (self.plan(), self.paces.of(device));
        let free = self.pending.ranges().first().or(self.overdue.ranges().first().filter(|_| idle));
        let mut free = free.filter(|_| idle || !pace.is_guessing())?.clone();
        match self.suspect.overlapping(&free).next() {
            Some(suspect) if suspect.start > free.start => free.end = suspect.start,
            Some(_) => return Some((free.start..free.start + 1, 1)),
            None => {}
        }
        let share = self.paces.share(device).unwrap_or(speed_share);
        let left = (self.pending.len() + self.overdue.len()) as f64;
        let wanted = pace.size(left * share, profile.ops_per_second / plan.item_invocations());

        let budget = LEASE_BYTES.min(profile.memory_bytes.saturating_sub(plan.shared_bytes()) / 8);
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
        for gap in self.done.ranges().gaps(items) {
            self.overdue.remove(gap.clone());
            self.pending.insert(gap);
        }
    }

    /// The holder of these items has stalled.
    pub(super) fn mark_overdue(&mut self, items: &Items) {
        self.done.ranges().gaps(items).for_each(|gap| self.overdue.insert(gap));
    }

    /// Whether a result for all of these items would be the first for each.
    pub(super) fn wants(&self, items: &Items) -> bool {
        !self.done.ranges().overlaps(items)
    }

    /// Takes a task's result, unless some of its items have one. Each item is delivered once.
    pub(super) fn accept(&mut self, items: &Items) -> bool {
        if !self.wants(items) {
            self.requeue(items);
            return false;
        }
        self.lease(items);
        self.done.insert(items.clone());
        self.blame.excuse(&self.done);
        self.tasks += 1;
        true
    }

    /// Starts the next revision of the plan, under which nobody holds anything.
    pub(super) fn next_revision(&mut self, restart: bool) {
        Arc::make_mut(&mut self.brief).id.revision += 1;
        if restart {
            (self.done, self.suspect, self.tasks) = Default::default();
            self.contributions.clear();
        }
        (self.overdue, self.paces, self.blame) = Default::default();
        self.pending = self.done.ranges().gaps(&(0..self.plan().items())).collect();
        self.needs = self.plan().needs(self.task_size.unwrap_or(1));
        self.stage = Stage::Revising;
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
