//! Gives leases to devices that have room, and finds those that have stalled.

use std::time::Instant;

use pitchin_core::{
    id::{LeaseId, WorkerId},
    limits::DEVICE_LEASES,
    wire::{self, Lease, ToWorker},
};

use super::{Broker, job::Job, pool::DeviceKey};

impl Broker {
    /// Fills every device, a lease to each before a second to any.
    pub(super) fn schedule_all(&mut self, now: Instant) {
        let has_work = |broker: &Self| broker.jobs.values().any(Job::has_work);
        if !has_work(self) {
            return;
        }
        let mut keys: Vec<_> = self.pool.devices.keys().copied().collect();
        for depth in 1..=DEVICE_LEASES {
            keys.retain(|&key| {
                self.pool.devices[&key].leases.len() >= depth
                    || (has_work(self) && self.lease(key, now))
            });
        }
    }

    pub(super) fn schedule(&mut self, key: DeviceKey, now: Instant) {
        while self.lease(key, now) {}
    }

    /// Gives a device one lease on the oldest job that it can run, if it has room.
    fn lease(&mut self, key @ (peer, index): DeviceKey, now: Instant) -> bool {
        let Some(device) = self.pool.devices.get(&key) else { return false };
        if device.stalled || device.leases.len() >= DEVICE_LEASES {
            return false;
        }
        let (idle, share) = (device.leases.is_empty(), self.pool.speed_share(device));
        let proposal = self.queue.iter().map(|id| &self.jobs[id]).find_map(|job| {
            if !job.has_work() || job.objection((device.worker, index), &device.profile).is_some() {
                return None;
            }
            let (items, task_size) = job.propose(key, &device.profile, share, idle)?;
            let id = LeaseId(self.next_lease);
            let lease =
                Lease { id, plan: job.brief.id, device: index, items, task_size, seal: [0; 16] };
            let held = || device.leases.iter().map(|active| &active.lease).chain([&lease]);
            let fits = idle || self.memory(held()) <= device.profile.memory_bytes;
            fits.then_some(lease)
        });
        let Some(mut lease) = proposal else { return false };
        self.next_lease += 1;
        lease.seal = self.seal(&lease, device.worker);
        self.grant(key, lease.clone(), now);
        self.tell_worker(peer, ToWorker::Lease(lease));
        true
    }

    /// Books a lease on a running plan, and briefs its worker if need be.
    pub(super) fn grant(&mut self, key @ (peer, _): DeviceKey, lease: Lease, now: Instant) {
        let job = self.jobs.get_mut(&lease.plan.job).expect("the plan is running");
        job.lease(&lease.items);
        job.paces.entry(key).or_default();
        let brief = job.briefed.insert(peer).then(|| job.brief.clone());
        self.pool.devices.get_mut(&key).expect("the device is connected").hold(lease, now);
        if let Some(brief) = brief {
            self.tell_worker(peer, ToWorker::Brief(brief));
        }
    }

    /// The device memory that leases take together. Those on one plan share its shared buffers.
    fn memory<'a>(&self, leases: impl Iterator<Item = &'a Lease>) -> u64 {
        let mut plans = Vec::new();
        let each = leases.map(|lease| {
            let plan = self.jobs[&lease.plan.job].plan();
            let tasks = (lease.items.end - lease.items.start).div_ceil(lease.task_size);
            let shared = if plans.contains(&lease.plan) { 0 } else { plan.shared_bytes() };
            plans.push(lease.plan);
            shared + tasks * (plan.needs(lease.task_size).memory_bytes - plan.shared_bytes())
        });
        each.sum()
    }

    /// What only this broker can have put on this lease for this worker.
    pub(super) fn seal(&self, lease: &Lease, worker: WorkerId) -> [u8; 16] {
        let terms = wire::encode(&(worker, Lease { seal: [0; 16], ..lease.clone() }));
        *blake3::keyed_hash(&self.key, &terms).as_bytes().first_chunk().expect("a hash is longer")
    }

    pub(super) fn find_stalls(&mut self, now: Instant) {
        let mut found = false;
        for (key, device) in self.pool.devices.iter_mut().filter(|(_, device)| !device.stalled) {
            let Some(first) = device.leases.first() else { continue };
            let pace = &self.jobs[&first.lease.plan.job].paces[key];
            let waited = now.saturating_duration_since(device.last_progress);
            if waited > pace.patience(first.rest.end - first.rest.start) {
                (device.stalled, found) = (true, true);
                for active in &device.leases {
                    if let Some(job) = Self::running(&mut self.jobs, active.lease.plan) {
                        job.mark_overdue(&active.rest);
                    }
                }
            }
        }
        if found {
            self.schedule_all(now);
        }
    }
}
