//! Tells a device that fails on jobs from an item that fails on devices.
//!
//! The items of a failed lease are *suspect*. They go to other devices first, in ever smaller
//! leases, while the device gets items that are not. If it fails those too it is
//! [benched](super::conduct), and its failures are struck out.

use std::{collections::BTreeSet, time::Instant};

use pitchin_core::{
    breaker::REST,
    id::{JobId, PlanId},
    job::Ending,
    plan::Items,
    task::Verdict,
};
use rangemap::RangeSet;

use super::{
    Broker,
    items::ItemSet,
    job::{Job, Objection},
    pool::{Device, DeviceKey},
};
use crate::record::Contributor;

/// An item fails once it has failed alone, and this often in all on trusted devices.
const TRIES: usize = 3;
/// The parts into which a lease is cut whose items have failed twice.
const PARTS: u64 = 8;

#[derive(Debug, Default)]
pub(super) struct Blame {
    /// The failures on items that still have no result, oldest first.
    tries: Vec<Try>,
    /// Whether any device has finished a lease.
    has_worked: bool,
    /// When the first failure was since one last did.
    failing_since: Option<Instant>,
    /// The untrusted devices that have failed before any finished a lease, and the last reason.
    /// Once they are [`TRIES`], they are spared the job for a while.
    victims: BTreeSet<Contributor>,
    reason: String,
    has_had_second_chance: bool,
}

#[derive(Debug)]
struct Try {
    items: Items,
    by: Contributor,
    /// Whether the device was trusted.
    counts: bool,
    /// Whether it must leave the items to a device that has not tried them.
    bars: bool,
}

fn overlap(one: &Items, other: &Items) -> bool {
    one.start < other.end && other.start < one.end
}

impl Blame {
    pub(super) fn is_empty(&self) -> bool {
        self.tries.is_empty()
    }

    pub(super) fn succeed(&mut self) {
        (self.has_worked, self.failing_since) = (true, None);
    }

    pub(super) fn spares(&self, device: Contributor) -> bool {
        self.victims.len() >= TRIES && self.victims.contains(&device)
    }

    /// Forgets the failures on items that have a result by now.
    pub(super) fn excuse(&mut self, done: &ItemSet) {
        self.tries.retain(|Try { items, .. }| done.count(items) < items.end - items.start);
    }

    /// The first of the `free` items that a worker's device at `index` should try, and no more of
    /// them than one lease may have.
    pub(super) fn choose(
        &self,
        device: &Device,
        index: usize,
        mut free: impl Iterator<Item = Items>,
    ) -> Option<Items> {
        if self.is_empty() {
            return free.next();
        }
        let all = |wanted: &dyn Fn(&Try) -> bool| -> RangeSet<u64> {
            self.tries.iter().filter(|it| wanted(it)).map(|it| it.items.clone()).collect()
        };
        let (barred, suspect) =
            (all(&|it| it.bars && it.by == (device.worker, index)), all(&|_| true));
        let free: Vec<_> = free.flat_map(|items| Vec::from_iter(barred.gaps(&items))).collect();
        let first = || free.first().cloned();
        let items = match (&device.conduct.failure, device.conduct.is_trusted) {
            (None, _) => first(),
            // A kernel that fails on every item must not get to bench the whole pool.
            (Some(_), true) if !self.has_worked && self.tries.iter().any(|it| it.counts) => {
                free.iter().find_map(|items| {
                    let known = suspect.overlapping(items).next()?;
                    Some(known.start.max(items.start)..known.end.min(items.end))
                })
            }
            (Some(_), _) => free.iter().find_map(|items| suspect.gaps(items).next()).or_else(first),
        }?;
        // One failure is more likely the device's, and its lease is tried again as it was.
        let mut end = items.end;
        for failed in self.on(&items).map(|it| &it.items) {
            end = end.min(if failed.start > items.start { failed.start } else { failed.end });
        }
        let start = items.start..items.start + 1;
        let sizes = || self.on(&start).map(|it| it.items.end - it.items.start);
        let narrowest = sizes().min().filter(|_| sizes().count() > 1);
        Some(items.start..narrowest.map_or(end, |size| end.min(items.start + size.div_ceil(PARTS))))
    }

    fn on<'a>(&'a self, items: &'a Items) -> impl Iterator<Item = &'a Try> {
        self.tries.iter().filter(|it| overlap(&it.items, items))
    }
}

impl Broker {
    /// A device has failed on a lease, of whose items those that are `open` lack a result.
    pub(super) fn blame(
        &mut self,
        key: DeviceKey,
        plan: PlanId,
        open: Option<Items>,
        reason: String,
        now: Instant,
    ) {
        let job = self.jobs.get_mut(&plan.job).expect("the plan is running");
        let device = self.pool.devices.get_mut(&key).expect("it is connected");
        let (by, conduct, blame) = ((device.worker, key.1), &mut device.conduct, &mut job.blame);
        let suspect = open.as_ref().is_some_and(|open| blame.on(open).next().is_some());
        conduct.fail(plan.job, &reason, suspect, now);
        let (counts, is_benched) = (conduct.is_trusted, conduct.bench.is_some());
        blame.tries.extend(open.clone().map(|items| Try { items, by, counts, bars: false }));
        // What a driver says may give its device away.
        let reason = match self.quotas.is_public(job.owner) {
            true => "a device failed".to_owned(),
            false => reason,
        };
        if !(counts || blame.has_worked) {
            blame.victims.insert(by);
            blame.reason.clone_from(&reason);
        }
        let (since, timeout) = (*blame.failing_since.get_or_insert(now), job.brief.timeout);
        let tries = |items: &Items| blame.on(items).filter(|it| it.counts).count();
        let culprit = open.filter(|it| counts && it.end - it.start == 1 && tries(it) >= TRIES);

        if let Some(Items { start: item, .. }) = culprit {
            // A device that broke while it was idle must not fail one job after another.
            conduct.pardon(blame.has_worked);
            let verdict = Verdict::Poison(reason);
            let reason = format!("item {item} {verdict}");
            self.fail_item(key, plan, item, verdict, reason, now);
        } else if is_benched {
            tracing::warn!(worker = device.worker_name, device = device.profile.name, "benched");
            self.jobs.values_mut().for_each(|job| job.blame.tries.retain(|it| it.by != by));
            // Nothing tells a pool of broken devices from a job that breaks them, but time.
            if now - since > timeout && self.able(&self.jobs[&plan.job]).next().is_none() {
                let reason = format!(
                    "every device that tried the job has failed, and no other came within the \
                     --timeout of {timeout:?}; the last failed because {reason}"
                );
                self.end(plan.job, Ending::Failed(reason), now);
            }
        }
        self.review(plan.job);
    }

    /// The devices that could take items of a job.
    fn able<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = Contributor> {
        let devices = self.pool.devices.iter().filter(|&(&(_, index), device)| {
            !device.stalled && matches!(job.objection(device, index), None | Some(Objection::Tried))
        });
        devices.map(|(&(_, index), device)| (device.worker, index))
    }

    /// Decides who must leave suspect items to others, and says whether anything has changed.
    fn review(&mut self, id: JobId) -> bool {
        let job = &self.jobs[&id];
        let bars = job.blame.tries.iter().map(|Try { items, .. }| {
            let tried: BTreeSet<_> = job.blame.on(items).map(|it| it.by).collect();
            self.able(job).any(|device| !tried.contains(&device))
        });
        let bars: Vec<_> = bars.collect();
        let tries = &mut self.jobs.get_mut(&id).expect("it was just there").blame.tries;
        let pairs = tries.iter_mut().zip(bars);
        pairs.fold(false, |changed, (it, bars)| {
            changed | (std::mem::replace(&mut it.bars, bars) != bars)
        })
    }

    /// Gives a job's victims a second chance. If it takes down as many again, it has failed.
    fn watch_victims(&mut self, id: JobId, now: Instant) {
        let job = &self.jobs[&id];
        let is_at_it = |device: &Device| {
            device.leases.iter().any(|active| active.lease.plan.job == id)
                && !device.is_frozen(&job.brief, now)
        };
        let is_anyone_left =
            self.able(job).next().is_some() || self.pool.devices.values().any(is_at_it);
        let blame = &mut self.jobs.get_mut(&id).expect("it was just there").blame;
        let has_rested = blame.failing_since.is_some_and(|since| since + REST <= now);
        if blame.has_worked || (has_rested && !blame.has_had_second_chance) {
            blame.has_had_second_chance = true;
            blame.victims.clear();
            self.offer(id, now);
        } else if blame.has_had_second_chance && !is_anyone_left {
            let reason = format!(
                "every device that tried the job has failed, and again a minute later; the last \
                 failed because {}",
                blame.reason
            );
            self.end(id, Ending::Failed(reason), now);
        }
    }

    /// Follows the workers that have come and gone.
    pub(super) fn watch_suspects(&mut self, now: Instant) {
        let harmful = self.jobs.values().filter(|job| job.blame.victims.len() >= TRIES);
        for id in harmful.map(Job::id).collect::<Vec<_>>() {
            self.watch_victims(id, now);
        }
        let troubled = self.ready.values().filter(|id| !self.jobs[id].blame.is_empty());
        for id in troubled.copied().collect::<Vec<_>>() {
            if self.review(id) {
                self.offer(id, now);
            }
        }
    }
}
