//! One unfinished job: which of its items are where. Everything is kept as ranges.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use pitchin_core::{
    Plan, Profile, Program,
    access::InviteId,
    blob::{Digest, Slice},
    id::{BufferIndex, DeviceIndex, JobId, PlanId},
    job::{Contribution, Phase, Ready, Status},
    limits::{LEASE_RUNS, LEASE_TASKS, MIB, SMALL_BYTES},
    plan::{Items, Role},
    profile::{Mismatch, Needs},
    task::Tally,
    text,
    wire::Brief,
};
use rangemap::RangeSet;

use super::{
    PeerId,
    blame::Blame,
    items::ItemSet,
    overruns::LongItems,
    pace::Paces,
    pool::{Device, DeviceKey},
};
use crate::record::{Contributor, Fingerprint, Unfinished};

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
    Unavailable(&'a str),
    #[error("it has failed on this job, and waits while other devices try those items")]
    Tried,
    #[error("the job has failed on it and on others, and has worked on none")]
    Spared,
    #[error(transparent)]
    Unfit(Mismatch),
    #[error(
        "the loop {0} runs for longer than it allows, and needs a CPU or a GPU with no watchdog"
    )]
    Long(&'a str),
}

#[derive(Debug)]
pub(super) struct Job {
    /// Its place in line. Older jobs go first.
    pub(super) turn: u64,
    pub(super) brief: Arc<Brief>,
    pub(super) owner: Option<InviteId>,
    /// That of its inputs counts the blobs that have arrived.
    pub(super) fingerprint: Fingerprint,
    task_size: Option<u64>,
    /// The most items in a task, once one has overflowed its list.
    pub(super) largest_task: u64,
    /// What its smallest task needs of a device.
    needs: Needs,
    /// Those of its kernels, for devices that run only some.
    digests: Vec<Digest>,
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
    pub(super) long: LongItems,
    done: ItemSet,
    /// The entries that those have appended since the broker started.
    entries: u64,
    /// The first item without a result, when the store was last told to put results in order.
    advanced_to: Option<u64>,
    /// What the store has put in order, and what its last snapshot held.
    pub(super) ready: Ready,
    pub(super) snapshot: Ready,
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
        let Unfinished {
            id,
            owner,
            spec,
            plan,
            revision,
            uploaded,
            inputs,
            done,
            ready,
            tasks,
            contributions,
            ..
        } = stored;
        let (id, pending) = (PlanId { job: id, revision }, done.gaps(&(0..plan.items)).collect());
        let (name, kernels) = (text::one_line(&spec.name), spec.kernels().into());
        Self {
            turn,
            owner,
            needs: plan.least_needs(spec.task_size.unwrap_or(1)),
            digests: spec.kernels().iter().map(Program::digest).collect(),
            brief: Arc::new(Brief { id, name, kernels, plan, timeout: spec.timeout }),
            fingerprint: Fingerprint { spec: spec.digest(), inputs },
            task_size: spec.task_size,
            largest_task: u64::MAX,
            stage: Stage::Uploading(now),
            received: uploaded,
            small_inputs: BTreeMap::new(),
            pending,
            overdue: ItemSet::default(),
            suspect: RangeSet::new(),
            long: LongItems::default(),
            done: done.into_iter().collect(),
            entries: 0,
            advanced_to: None,
            ready,
            snapshot: Ready::default(),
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
        let (items, notices) = (self.plan().items, self.plan().notices.clone());
        Status {
            job: self.id(),
            items,
            done: self.done.len(),
            revision: self.brief.id.revision,
            ready: self.ready.clone(),
            notices,
            phase,
        }
    }

    /// How many bytes of a buffer's output can be downloaded.
    pub(super) fn downloadable(&self, index: BufferIndex) -> Option<u64> {
        let buffer = self.plan().buffers.get(index)?;
        let labels = Some(buffer.bytes).filter(|_| buffer.role == Role::Labels);
        labels.or(self.ready.bytes.get(index).max(self.snapshot.bytes.get(index)).copied())
    }

    pub(super) fn is_complete(&self) -> bool {
        self.done.len() == self.plan().items
    }

    /// Whether the results that follow on from the first item are not those of the last call.
    pub(super) fn has_advanced(&mut self) -> bool {
        let end = self.done.ranges().get(&0).map_or(0, |first| first.end);
        self.advanced_to.replace(end) != Some(end)
    }

    pub(super) fn has_work(&self) -> bool {
        self.stage == Stage::Running && self.pending.len() + self.overdue.len() > 0
    }

    /// The first of these items that lack a result.
    pub(super) fn open(&self, items: &Items) -> Option<Items> {
        self.done.ranges().gaps(items).next()
    }

    /// Why a worker's device at `index` may not have a lease, if it may not.
    pub(super) fn objection<'a>(
        &'a self,
        device: &'a Device,
        index: DeviceIndex,
    ) -> Option<Objection<'a>> {
        let Device { profile, conduct, .. } = device;
        if let Err(mismatch) = profile.runs(&self.digests).and_then(|()| profile.meets(&self.needs))
        {
            return Some(Objection::Unfit(mismatch));
        }
        if let Some(why) = device.rest().or(conduct.bench.as_deref()) {
            return Some(Objection::Unavailable(why));
        }
        if self.blame.spares((device.worker, index)) {
            return Some(Objection::Spared);
        }
        let has_nothing_else = || self.has_work() && self.free(profile, true).next().is_none();
        let by = ((device.worker, index), profile.endurance);
        let long = self.long.obstacle(by, has_nothing_else).map(Objection::Long);
        let has_tried = || {
            !self.blame.is_empty()
                && self.has_work()
                && self.blame.choose(device, index, self.free(profile, true)).is_none()
        };
        long.or_else(|| has_tried().then_some(Objection::Tried))
    }

    /// The items that a device can afford. Only an `idle` one takes what another may still deliver.
    fn free(&self, profile: &Profile, idle: bool) -> impl Iterator<Item = Items> {
        let overdue = self.overdue.ranges().iter().filter(move |_| idle);
        let free = self.pending.ranges().iter().chain(overdue);
        free.filter_map(|free| self.long.within(free, profile.endurance))
    }

    /// The items and the task size of a device's next lease. `speed_share` is its part of the
    /// pool's measured speed.
    pub(super) fn propose(
        &self,
        key: DeviceKey,
        device: &Device,
        speed_share: f64,
        idle: bool,
    ) -> Option<(Items, u64)> {
        let (plan, pace, profile) = (self.plan(), self.paces.of(key), &device.profile);
        let free = self.blame.choose(device, key.1, self.free(profile, idle));
        let mut free = free.filter(|_| idle || !pace.is_guessing())?;
        match self.suspect.overlapping(&free).next() {
            Some(suspect) if suspect.start > free.start => free.end = suspect.start,
            Some(_) => return Some((free.start..free.start + 1, 1)),
            None => {}
        }
        let share = self.paces.share(key).unwrap_or(speed_share);
        let left = (self.pending.len() + self.overdue.len()) as f64;
        let mut wanted = pace.size(left * share, profile.ops_per_second / plan.item_invocations());
        let mut most = free.end - free.start;
        if plan.is_each() {
            // A whole run may cost anything, whatever its grid.
            wanted = if pace.rate().is_some() { wanted } else { 1 };
            // An item has one core, so a lease with fewer than the device has is no quicker.
            wanted = wanted.max(u64::from(profile.cores).min((left * share).ceil() as u64));
            most = most.min(LEASE_RUNS);
        }

        let budget = LEASE_BYTES.min(profile.memory_bytes.saturating_sub(plan.shared_bytes()) / 8);
        let first = |len: u64| free.start..free.start.saturating_add(len).min(plan.items);
        let fits = |len| {
            plan.task_bytes(&first(len)) - plan.task_bytes(&first(0)) <= budget
                && profile.meets(&plan.needs(&first(len))).is_ok()
        };
        let (len, task_size) = match self.task_size.map(|size| size.min(self.largest_task)) {
            Some(size) => {
                let affordable = match plan.is_each() {
                    true => largest(wanted.min(most), fits) / size,
                    false => (wanted / size).min(budget / plan.task_bytes(&(0..size))),
                };
                (affordable.clamp(1, LEASE_TASKS).saturating_mul(size), size)
            }
            None => {
                let size = largest(wanted.min(most).min(self.largest_task), fits);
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
        self.long.clear(items);
        self.blame.excuse(&self.done);
        self.tasks += 1;
        true
    }

    /// Takes in what an accepted task did. Items past one that settles the job need not be leased.
    pub(super) fn count(&mut self, task: &Items, Tally { entries, failures, .. }: Tally) {
        self.entries = self.entries.saturating_add(entries);
        let (plan, all) =
            (self.plan(), Ready { entries: self.entries, failures, ..Ready::default() });
        let needless = match self.done.ranges().last() {
            _ if plan.has_failed(&all) => task.end..plan.items,
            Some(last) if plan.has_enough(&all) => last.end..plan.items,
            _ => return,
        };
        if !needless.is_empty() {
            self.pending.remove(needless);
        }
    }

    /// Starts the next revision of the plan, under which nobody holds anything.
    pub(super) fn next_revision(&mut self, restart: bool) {
        Arc::make_mut(&mut self.brief).id.revision += 1;
        if restart {
            (self.done, self.suspect, self.tasks, self.entries) = Default::default();
            (self.ready, self.snapshot) = Default::default();
            self.contributions.clear();
        }
        (self.overdue, self.paces, self.blame, self.long, self.advanced_to) = Default::default();
        self.pending = self.done.ranges().gaps(&(0..self.plan().items)).collect();
        self.needs = self.plan().least_needs(self.task_size.unwrap_or(1));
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
