//! Loops that outlast a device or a timeout: who may still try their items, and when those fail.

use std::{collections::BTreeMap, time::Instant};

use pitchin_core::{
    answer,
    id::{JobId, LeaseId, PlanId},
    job::Ending,
    plan::Items,
    profile::Endurance,
    task::{Failure, TaskResult, Verdict},
    wire::Lease,
};
use rangemap::RangeMap;

use super::{Broker, job::Objection, pool::DeviceKey};
use crate::record::Contributor;

/// A device that cannot afford this many leases in a row is spared more, until those are done.
const STREAK: usize = 3;

/// The items of a job that some device could not afford, and that have no result yet.
#[derive(Debug, Default)]
pub(super) struct LongItems {
    marks: RangeMap<u64, Mark>,
    streaks: BTreeMap<Contributor, usize>,
    /// When the pool last had a device that could afford the first of them.
    served: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Mark {
    exceeds: Endurance,
    place: String,
    since: Instant,
}

impl LongItems {
    pub(super) fn mark(
        &mut self,
        items: Items,
        by: (Contributor, Endurance),
        place: String,
        since: Instant,
    ) {
        *self.streaks.entry(by.0).or_default() += 1;
        self.marks.insert(items, Mark { exceeds: by.1, place, since });
    }

    /// These items have a result.
    pub(super) fn clear(&mut self, items: &Items) {
        self.marks.remove(items.clone());
    }

    /// A device has finished a lease.
    pub(super) fn succeed(&mut self, device: Contributor) {
        self.streaks.remove(&device);
    }

    /// The first of the `free` items that a device may try.
    pub(super) fn within(&self, free: &Items, endurance: Endurance) -> Option<Items> {
        let mut start = free.start;
        for (items, _) in self.marks.overlapping(free).filter(|(_, it)| it.exceeds >= endurance) {
            if items.start > start {
                return Some(start..items.start);
            }
            start = items.end;
        }
        (start < free.end).then_some(start..free.end)
    }

    /// The place of a loop that keeps a device from the job, if it `has_nothing_else` or a streak.
    pub(super) fn obstacle(
        &self,
        (device, endurance): (Contributor, Endurance),
        has_nothing_else: impl FnOnce() -> bool,
    ) -> Option<&str> {
        let (_, mark) = self.marks.iter().find(|(_, mark)| mark.exceeds >= endurance)?;
        (self.streaks.get(&device) >= Some(&STREAK) || has_nothing_else()).then_some(&mark.place)
    }
}

impl Broker {
    /// Fails the items for which no device that can afford them has come in their job's timeout.
    pub(super) fn watch_long_items(&mut self, now: Instant) {
        let waiting = self.ready.values().filter(|id| !self.jobs[id].long.marks.is_empty());
        for id in waiting.copied().collect::<Vec<_>>() {
            while let Some((key, item, place)) = self.unserved(id, now) {
                let brief = self.jobs[&id].brief.clone();
                let reason = format!(
                    "the loop {place} runs for longer than any device here allows, and no other \
                     came within the --timeout of {:?}; if it is not endless, it needs a CPU",
                    brief.timeout,
                );
                self.fail_item(key, brief.id, item, brief.endless(place), reason, now);
            }
        }
    }

    /// The first long item of a job if its time is up, with its loop and a device to report it.
    fn unserved(&mut self, id: JobId, now: Instant) -> Option<(DeviceKey, u64, String)> {
        let job = self.jobs.get_mut(&id).filter(|job| job.has_work())?;
        let (items, mark) = job.long.marks.first_range_value()?;
        let (item, mark) = (items.start, mark.clone());
        let is_able = |(&(_, index), device): (&DeviceKey, &super::pool::Device)| {
            device.profile.endurance > mark.exceeds
                && !device.is_frozen(&job.brief, now)
                && matches!(
                    job.objection(device, index),
                    None | Some(Objection::Long(_) | Objection::Tried)
                )
        };
        if self.pool.devices.iter().any(is_able) {
            job.long.served = Some(now);
        }
        let since = job.long.served.map_or(mark.since, |served| served.max(mark.since));
        let key = *self.pool.devices.keys().next()?;
        (now.saturating_duration_since(since) > job.brief.timeout)
            .then_some((key, item, mark.place))
    }

    /// An item cannot be computed. In an each job that is its result, which this device is
    /// taken to deliver. Any other job fails, for this `reason`.
    pub(super) fn fail_item(
        &mut self,
        (peer, device): DeviceKey,
        plan: PlanId,
        item: u64,
        verdict: Verdict,
        reason: String,
        now: Instant,
    ) {
        let job = &self.jobs[&plan.job];
        if !job.plan().is_each() {
            return self.end(plan.job, Ending::Failed(reason), now);
        }
        let result = TaskResult::failed(job.plan(), &Failure::new(item, verdict, &[]));
        let (id, items) = (LeaseId(self.next_lease), item..item + 1);
        self.next_lease += 1;
        let lease = Lease { id, plan, device, items, task_size: 1, seal: [0; 16] };
        let steps = answer::messages(&lease, vec![result]).concat();
        self.grant(peer, lease, None, now);
        self.deliver(peer, id, steps, now).expect("the steps are made for this plan");
    }
}
