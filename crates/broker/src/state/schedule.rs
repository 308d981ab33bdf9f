//! Gives leases to devices that have room, and finds those that have stalled.

use std::{
    collections::BTreeSet,
    ops::Bound::{Excluded, Unbounded},
    time::Instant,
};

use pitchin_core::{
    id::{JobId, LeaseId, WorkerId},
    limits::DEVICE_LEASES,
    wire::{self, Lease, ToWorker},
};

use super::{Broker, PeerId, active::Active, pool::DeviceKey};

/// Work meets room from either side: a job that gains work is offered to the vacant devices, and a
/// device that gains room looks through the ready jobs, up to the first that suits it.
impl Broker {
    /// Spreads a job's free items, a lease to each vacant device before a second to any.
    pub(super) fn offer(&mut self, id: JobId, now: Instant) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.has_work()) else { return };
        self.ready.insert(job.turn, id);
        for depth in 1..=DEVICE_LEASES {
            let mut after = Unbounded;
            while self.jobs[&id].has_work()
                && let Some(&key) = self.pool.vacant.range((after, Unbounded)).next()
            {
                after = Excluded(key);
                let device = &self.pool.devices[&key];
                if !device.has_room() {
                    self.pool.vacant.remove(&key);
                } else if device.leases.len() < depth && self.may_run(key, id) {
                    self.lease(key, id, now);
                }
            }
        }
    }

    /// Fills these devices, a lease to each before a second to any.
    pub(super) fn fill(&mut self, keys: &[DeviceKey], now: Instant) {
        for depth in 1..=DEVICE_LEASES {
            for &key in keys {
                let device = self.pool.devices.get(&key).filter(|device| device.has_room());
                let Some(held) = device.map(|device| device.leases.len()) else { continue };
                self.pool.vacant.insert(key);
                // If the job wants the device idle, a younger one must not keep it busy.
                if held < depth
                    && let Some(id) = self.oldest_for(key)
                {
                    self.lease(key, id, now);
                }
            }
        }
    }

    /// The oldest job that has work which the device may run. One that is back from the bench is
    /// probed with another job than it last failed, if there is one.
    fn oldest_for(&mut self, key: DeviceKey) -> Option<JobId> {
        let failed = self.pool.devices[&key].conduct.benched_on();
        let (mut from, mut last_resort) = (0, None);
        while let Some((&turn, &id)) = self.ready.range(from..).next() {
            if !self.jobs[&id].has_work() {
                self.ready.remove(&turn);
            } else if self.may_run(key, id) {
                if failed != Some(id) {
                    return Some(id);
                }
                last_resort = Some(id);
            }
            from = turn + 1;
        }
        last_resort
    }

    fn may_run(&self, key @ (_, index): DeviceKey, id: JobId) -> bool {
        let device = &self.pool.devices[&key];
        self.jobs[&id].objection(device, index).is_none()
    }

    /// Gives a device a lease on a job, unless that has to wait for the leases which it holds.
    fn lease(&mut self, key @ (peer, index): DeviceKey, id: JobId, now: Instant) {
        let (job, device) = (&self.jobs[&id], &self.pool.devices[&key]);
        let (idle, share) = (device.leases.is_empty(), self.pool.speed_share(device));
        let Some((items, task_size)) = job.propose(key, device, share, idle) else {
            return;
        };
        let (id, plan) = (LeaseId(self.next_lease), job.brief.id);
        let mut lease = Lease { id, plan, device: index, items, task_size, seal: [0; 16] };
        let held = || device.leases.iter().map(|active| &active.lease).chain([&lease]);
        if idle || self.memory(held()) <= device.profile.memory_bytes {
            self.next_lease += 1;
            lease.seal = self.seal(&lease, device.worker);
            let inputs = job.plan().inputs_of(&lease.items);
            let inputs: Vec<_> = inputs
                .map_while(|slice| job.small_input(&slice).map(|bytes| (slice, bytes)))
                .collect();
            self.grant(peer, lease.clone(), Some(now), now);
            let message = if inputs.is_empty() {
                ToWorker::Lease(lease)
            } else {
                ToWorker::SmallLease(lease, inputs)
            };
            self.tell_worker(peer, message);
        }
    }

    /// Books a lease on a running plan, and briefs its worker if need be.
    pub(super) fn grant(
        &mut self,
        peer: PeerId,
        lease: Lease,
        given: Option<Instant>,
        now: Instant,
    ) {
        let (key, id) = ((peer, lease.device), lease.plan.job);
        let job = self.jobs.get_mut(&id).expect("the plan is running");
        job.lease(&lease.items);
        job.paces.add(key);
        let active = Active::new(lease, job.plan(), given);
        self.pool.devices.get_mut(&key).expect("the device is connected").hold(active, now);
        if job.briefed.insert(peer) {
            let brief = job.brief.clone();
            self.ties.insert((peer, id));
            self.tell_worker(peer, ToWorker::Brief(brief));
        }
    }

    /// The device memory that leases take together. Those on one plan share its shared buffers.
    fn memory<'a>(&self, leases: impl Iterator<Item = &'a Lease>) -> u64 {
        let mut plans = BTreeSet::new();
        let each = leases.map(|lease| {
            let plan = self.jobs[&lease.plan.job].plan();
            lease.memory_bytes(plan)
                + if plans.insert(lease.plan) { plan.shared_bytes() } else { 0 }
        });
        each.sum()
    }

    /// What only this broker can have put on this lease for this worker.
    pub(super) fn seal(&self, lease: &Lease, worker: WorkerId) -> [u8; 16] {
        let terms = wire::encode(&(worker, Lease { seal: [0; 16], ..lease.clone() }));
        *blake3::keyed_hash(&self.key, &terms).as_bytes().first_chunk().expect("a hash is longer")
    }

    /// Opens the leases of stalled devices to others, and brings back those that have sat out
    /// or were benched.
    pub(super) fn watch_devices(&mut self, now: Instant) {
        let (mut overdue, mut back) = (BTreeSet::new(), Vec::new());
        for (&key, device) in &mut self.pool.devices {
            let is_back = std::mem::take(&mut device.sitting_out) | device.conduct.refresh(now);
            back.extend(is_back.then_some(key));
            let Some(first) = device.leases.first().filter(|_| !device.stalled) else { continue };
            let pace = self.jobs[&first.lease.plan.job].paces.of(key);
            let waited = now.saturating_duration_since(device.last_progress);
            device.stalled = waited > pace.patience(first.rest.end - first.rest.start);
            for active in device.leases.iter().filter(|_| device.stalled) {
                if let Some(job) = Self::running(&mut self.jobs, active.lease.plan) {
                    job.mark_overdue(&active.rest);
                    overdue.insert(job.id());
                }
            }
        }
        self.offer_all(overdue, now);
        self.fill(&back, now);
    }

    /// Offers these jobs, oldest first.
    pub(super) fn offer_all(&mut self, jobs: BTreeSet<JobId>, now: Instant) {
        let mut jobs = Vec::from_iter(jobs);
        jobs.sort_by_key(|id| self.jobs[id].turn);
        jobs.into_iter().for_each(|id| self.offer(id, now));
    }
}
