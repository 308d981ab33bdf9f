//! A lease's life on a worker: vetted, opened, fed, delivered and settled.

use std::sync::Arc;

use bytes::Bytes;
use pitchin_core::{
    blob::Slice,
    id::{DeviceIndex, LeaseId, PlanId},
    limits::{DEVICE_LEASES, LEASE_RUNS, LEASE_TASKS},
    wire::{Abandonment, Brief, Delivery, FromWorker, Lease},
};
use pitchin_net::Instant;

use super::{Event, Worker, fetch::Want};
use crate::engine::{Command, Owner};

/// An input that is smaller comes sooner than the broker could say which it is.
const CACHED_BYTES: u64 = 64 << 10;

/// A lease that the broker has not settled.
#[derive(Debug)]
pub(super) struct Held {
    pub(super) lease: Lease,
    /// Every message of results so far.
    pub(super) delivered: Vec<Vec<Delivery>>,
    /// The bytes of output in them.
    pub(super) result_bytes: u64,
    /// The items that they finish.
    computed: u64,
    /// The items of the current task, if its manifest has been sent.
    announced: Option<u64>,
}

impl Worker {
    pub(super) fn take(&mut self, lease: Lease, now: Instant) {
        let (id, device, plan) = (lease.id, lease.device, lease.plan);
        // A lease that crosses the news of a respite goes back with the others.
        if device >= self.lanes.len() || self.is_known(id) || self.respite.is_some() {
            return;
        }
        let verdict = self.vet(&lease, now);
        self.leases.insert(
            id,
            Held {
                lease: lease.clone(),
                delivered: Vec::new(),
                result_bytes: 0,
                computed: 0,
                announced: None,
            },
        );
        let brief = match verdict {
            Ok(brief) => brief,
            Err(why) => return self.abandon(id, why),
        };
        let is_new = !self.lanes[device].loaded.contains(&plan);
        if is_new {
            // The new plan may need the memory of those that have nothing left to run.
            for idle in self.lanes[device].loaded.clone() {
                if self.waiting_on(device, idle).is_empty() {
                    self.unload(device, idle);
                }
            }
            self.lanes[device].loaded.insert(plan);
            self.command(device, Command::Load(brief.clone()));
        }
        let is_shared = |slice: &Slice| brief.plan.buffers[slice.buffer].is_common();
        let (shared, own): (Vec<_>, Vec<_>) =
            brief.plan.inputs_of(&lease.items).partition(is_shared);
        // Inputs that outgrow the cache would push out their own beginning, and never be found.
        let mut bytes = 0;
        for slice in shared.into_iter().filter(|_| is_new) {
            bytes += slice.size();
            let is_large = brief.plan.buffers[slice.buffer].bytes >= CACHED_BYTES;
            let want = Want { device, plan, owner: Owner::Shared(plan), slice };
            self.fetches.add(want, is_large && bytes <= self.cache_bytes);
        }
        for slice in own {
            self.fetches.add(Want { device, plan, owner: Owner::Lease(id), slice }, false);
        }
        self.lanes[device].waiting.push_back(id);
        self.command(device, Command::Open(lease));
    }

    /// Whether a lease is held, or is settled and still on a device.
    fn is_known(&self, id: LeaseId) -> bool {
        let mut running = self.lanes.iter().flat_map(|lane| &lane.running);
        self.leases.contains_key(&id) || running.any(|it| it.lease == id)
    }

    /// The brief for a lease that the device can afford. A volunteer does not trust its broker to
    /// keep within the memory that was lent.
    fn vet(&self, lease: &Lease, now: Instant) -> Result<Arc<Brief>, Abandonment> {
        let lane = &self.lanes[lease.device];
        let has_room = lane.next_attempt().is_none()
            && lane.waiting.len() < DEVICE_LEASES
            && !lane.duty.rests_long(self.config.manners.intensity, now);
        let brief =
            self.briefs.get(&lease.plan).filter(|_| has_room).ok_or(Abandonment::Returned)?;
        let plan = &brief.plan;
        if !plan.is_sound() {
            return Err(Abandonment::Failed("the plan does not hold together".into()));
        }
        let needs = plan.needs(&lease.first_task());
        lane.profile.meets(&needs).map_err(|mismatch| Abandonment::Failed(mismatch.to_string()))?;
        let tasks = lease.tasks().take(LEASE_TASKS as usize + 1).count() as u64;
        let bytes = lease.memory_bytes(plan).saturating_add(plan.shared_bytes());
        if lease.task_size == 0
            || !(1..=LEASE_TASKS).contains(&tasks)
            || lease.items.end > plan.items
            || (plan.is_each() && lease.items.end - lease.items.start > LEASE_RUNS)
            || bytes > lane.profile.memory_bytes
        {
            return Err(Abandonment::Failed("the lease does not fit its plan".into()));
        }
        let ahead = lane.waiting.iter().map(|id| &self.leases[id].lease);
        let ahead = ahead.map(|lease| lease.memory_bytes(&self.briefs[&lease.plan].plan));
        if ahead.fold(bytes, u64::saturating_add) > lane.profile.memory_bytes {
            return Err(Abandonment::Returned);
        }
        Ok(brief.clone())
    }

    pub(super) fn feed(&mut self, want: Want, bytes: Option<Bytes>) {
        let Want { device, owner, slice, .. } = want;
        let (buffer, offset) = (slice.buffer, slice.bytes.start);
        match (bytes.filter(|bytes| bytes.len() as u64 == slice.size()), owner) {
            (Some(bytes), _) => {
                self.command(device, Command::Data { owner, buffer, offset, bytes })
            }
            (None, Owner::Lease(lease)) => self.abandon(lease, Abandonment::Returned),
            (None, Owner::Shared(plan)) => self.discard(device, plan),
        }
    }

    pub(super) fn deliver(&mut self, lease: LeaseId, steps: Vec<Delivery>) {
        let Some(held) = self.leases.get_mut(&lease) else { return };
        let (before, Lease { items: all, task_size, .. }) = (held.computed, &held.lease);
        for step in &steps {
            match step {
                Delivery::Manifest(tally, _) => held.announced = Some(tally.items),
                Delivery::Part(blob) => held.result_bytes += blob.size(),
                _ if step.is_result() => {
                    let left = (all.end - all.start).saturating_sub(held.computed);
                    held.computed += held.announced.take().unwrap_or(left.min(*task_size));
                }
                _ => {}
            }
        }
        let (device, items) = (held.lease.device, held.computed - before);
        held.delivered.push(steps.clone());
        self.send(FromWorker::Deliver(lease, steps));
        if items > 0 {
            self.tell(Event::Computed { device, items });
        }
    }

    pub(super) fn abandon(&mut self, lease: LeaseId, why: Abandonment) {
        self.close(lease);
        self.deliver(lease, vec![Delivery::Abandoned(why)]);
    }

    pub(super) fn settle(&mut self, lease: LeaseId) {
        self.close(lease);
        if let Some(Held { computed: items @ 1.., .. }) = self.leases.remove(&lease) {
            self.tell(Event::Accepted { items });
        }
    }

    /// Takes a lease out of its device's queue, unless it is past that.
    fn close(&mut self, lease: LeaseId) {
        let Some(device) = self.leases.get(&lease).map(|held| held.lease.device) else { return };
        let waiting = &mut self.lanes[device].waiting;
        if let Some(position) = waiting.iter().position(|&other| other == lease) {
            waiting.remove(position);
            self.fetches.cancel(|want| want.owner == Owner::Lease(lease));
            self.command(device, Command::Close(lease));
        }
    }

    pub(super) fn forget(&mut self, plan: PlanId) {
        let leases = self.leases.values().filter(|held| held.lease.plan == plan);
        let leases: Vec<_> = leases.map(|held| held.lease.id).collect();
        leases.into_iter().for_each(|lease| self.settle(lease));
        (0..self.lanes.len()).for_each(|device| self.unload(device, plan));
        self.briefs.remove(&plan);
    }

    pub(super) fn unload(&mut self, device: DeviceIndex, plan: PlanId) {
        if self.lanes[device].loaded.remove(&plan) {
            self.fetches.cancel(|want| (want.device, want.owner) == (device, Owner::Shared(plan)));
            self.command(device, Command::Unload(plan));
        }
    }

    pub(super) fn holds(&self, plan: PlanId) -> bool {
        self.leases.values().any(|held| held.lease.plan == plan)
    }

    /// Frees a plan that may not be whole on a device, and returns the leases that wait for it.
    pub(super) fn discard(&mut self, device: DeviceIndex, plan: PlanId) {
        for lease in self.waiting_on(device, plan) {
            self.abandon(lease, Abandonment::Returned);
        }
        self.unload(device, plan);
    }

    fn waiting_on(&self, device: DeviceIndex, plan: PlanId) -> Vec<LeaseId> {
        let waiting = self.lanes[device].waiting.iter().copied();
        waiting.filter(|lease| self.leases[lease].lease.plan == plan).collect()
    }
}
