//! Workers' arrivals and departures, and what they may read.

use std::{collections::BTreeSet, time::Instant};

use pitchin_core::{
    Profile,
    blob::Slice,
    id::{JobId, PlanId, WorkerId},
    limits::{DEVICE_OPERATIONS, UNSETTLED_LEASES, WORKER_DEVICES},
    text,
    wire::{Cause, FromWorker, Lease, Refusal, ToWorker},
};

use super::{Broker, Effect, Outgoing, PeerId, Then, active::Active, pool::DeviceKey};
use crate::record::{Tensor, Write};

impl Broker {
    /// A message has come from a worker. After an error, the connection must be closed.
    pub fn handle_worker(
        &mut self,
        peer: PeerId,
        message: FromWorker,
        now: Instant,
    ) -> Result<(), Refusal> {
        match message {
            FromWorker::Register { id, name, devices, held } => {
                return self.register(peer, id, &name, devices, held, now);
            }
            FromWorker::Deliver(lease, steps) => {
                let verdict = self.deliver(peer, lease, steps, now);
                self.enforce_quotas(now);
                return verdict;
            }
            FromWorker::Fetch(plan, slice) => {
                let answer = match self.may_read(peer, plan, &slice, now) {
                    true => match self.jobs[&plan.job].small_input(&slice) {
                        None => Outgoing::Data(plan.job, Tensor::Input, slice),
                        bytes => Outgoing::Worker(ToWorker::Data(bytes)),
                    },
                    false => Outgoing::Worker(ToWorker::Data(None)),
                };
                self.effects.push_back(Effect::Send(peer, answer));
            }
            FromWorker::Identify(plan, slice) => {
                let mut leases = self.pool.of(peer).flat_map(|(_, device)| &device.leases);
                let is_held = leases.any(|active| active.lease.plan == plan);
                let job = Self::running(&mut self.jobs, plan).filter(|_| is_held);
                let buffer = job.and_then(|job| job.plan().buffers.get(slice.buffer));
                let answer = match buffer.filter(|it| it.is_sent() && it.is_common()) {
                    Some(buffer) if slice.lies_within(&(0..buffer.bytes)) => {
                        Outgoing::Identity(plan.job, slice)
                    }
                    _ => Outgoing::Worker(ToWorker::Identity(None)),
                };
                self.effects.push_back(Effect::Send(peer, answer));
            }
            FromWorker::Rest(reason) => self.rest(peer, reason.as_deref().map(text::one_line), now),
            FromWorker::Withdraw(device) => self.withdraw((peer, device), true, now),
            FromWorker::Restore(device) => self.withdraw((peer, device), false, now),
        }
        Ok(())
    }

    fn register(
        &mut self,
        peer: PeerId,
        worker: WorkerId,
        name: &str,
        devices: Vec<Profile>,
        held: Vec<Lease>,
        now: Instant,
    ) -> Result<(), Refusal> {
        if self.pool.of(peer).next().is_some() {
            return Err(Cause::Protocol.because("a worker registers once"));
        }
        let count = devices.len();
        if !(1..=WORKER_DEVICES).contains(&count) {
            let message =
                format!("a worker has 1 to {WORKER_DEVICES} devices, and this one has {count}");
            return Err(Cause::Protocol.because(message));
        }
        if held.len() > count * UNSETTLED_LEASES {
            let message = format!("a device holds at most {UNSETTLED_LEASES} leases");
            return Err(Cause::Protocol.because(message));
        }
        let operations = devices.iter().filter_map(|profile| profile.operations.as_ref());
        if operations.map(Vec::len).max() > Some(DEVICE_OPERATIONS) {
            let message = format!("a device has at most {DEVICE_OPERATIONS} named operations");
            return Err(Cause::Protocol.because(message));
        }
        let requeued = self.supersede(worker, &held, now);
        for (index, profile) in devices.into_iter().enumerate() {
            self.pool.add((peer, index), worker, name, profile, now);
        }
        tracing::info!(
            peer = peer.0,
            worker = text::one_line(name),
            devices = count,
            "worker joined"
        );
        for lease in held {
            // Comparing hashes takes the same time wherever they differ.
            let sealed = blake3::hash(&self.seal(&lease, worker)) == blake3::hash(&lease.seal);
            match Self::running(&mut self.jobs, lease.plan) {
                None => self.tell_worker(peer, ToWorker::Forget(lease.plan)),
                Some(job)
                    if sealed
                        && lease.device < count
                        && lease.items.end <= job.plan().items
                        && self.pool.find(peer, lease.id).is_none() =>
                {
                    // A seal outlasts its lease, and must not open the rows of one that is over.
                    match job.open(&lease.items) {
                        Some(_) => self.grant(peer, lease, None, now),
                        None => self.settle_when_durable(peer, &lease),
                    }
                }
                Some(_) => self.tell_worker(peer, ToWorker::Settled(lease.id)),
            }
        }
        self.offer_all(requeued, now);
        self.fill(&Vec::from_iter((0..count).map(|index| (peer, index))), now);
        Ok(())
    }

    /// Ends the connection that a worker had these leases on, if the broker has not noticed its
    /// end: it would take more, and stall. The identity alone is no proof, as two processes on one
    /// machine share it. Returns the jobs that get items back.
    fn supersede(&mut self, worker: WorkerId, held: &[Lease], now: Instant) -> BTreeSet<JobId> {
        let held: BTreeSet<_> = held.iter().map(|lease| lease.id).collect();
        let holds = |key: &DeviceKey| {
            self.pool.devices[key].leases.iter().any(|active| held.contains(&active.lease.id))
        };
        let Some((earlier, _)) = self.pool.of_worker(worker).find(holds) else {
            return BTreeSet::new();
        };
        let refusal = Cause::Busy.because("this worker has connected again");
        self.tell_worker(earlier, ToWorker::Refused(refusal));
        let devices = self.pool.keys_of(earlier);
        self.evict(&devices, now)
    }

    /// Whether one of the worker's leases needs these bytes, which may show its progress.
    fn may_read(&mut self, peer: PeerId, plan: PlanId, slice: &Slice, now: Instant) -> bool {
        let Some(job) = Self::running(&mut self.jobs, plan) else { return false };
        let buffer = job.plan().buffers.get(slice.buffer).filter(|buffer| buffer.is_sent());
        let Some(buffer) = buffer else { return false };
        let needs = |active: &Active| {
            let held = [buffer.header(), buffer.body(&active.lease.items)];
            active.lease.plan == plan && held.iter().any(|bytes| slice.lies_within(bytes))
        };
        let (mut allowed, mut due) = (false, false);
        let leases = self.pool.of(peer).flat_map(|(_, device)| &mut device.leases);
        for active in leases.filter(|active| needs(active)) {
            allowed = true;
            if !due && active.fetches > 0 {
                (active.fetches, due) = (active.fetches - 1, true);
            }
        }
        let waiting = self.pool.of(peer).filter(|(_, device)| device.leases.iter().any(needs));
        waiting.filter(|_| due).for_each(|(_, device)| device.progress(now));
        allowed
    }

    /// Takes back a worker's leases and gives it no more, or with no `reason`, has it work again.
    fn rest(&mut self, peer: PeerId, reason: Option<String>, now: Instant) {
        self.pool.of(peer).for_each(|(_, device)| device.resting.clone_from(&reason));
        self.relieve(peer, now);
    }

    /// The same for one device, which its worker cannot open or has opened again.
    fn withdraw(&mut self, key: DeviceKey, withdrawn: bool, now: Instant) {
        self.pool.devices.entry(key).and_modify(|device| device.withdrawn = withdrawn);
        self.relieve(key.0, now);
    }

    /// Takes back the leases of a worker's devices that rest, and fills the others.
    fn relieve(&mut self, peer: PeerId, now: Instant) {
        let (keys, mut returned) = (self.pool.keys_of(peer), Vec::new());
        for (_, device) in self.pool.of(peer) {
            if device.rest().is_some() {
                device.stalled = false;
                returned.append(&mut device.leases);
            }
        }
        let mut requeued = BTreeSet::new();
        for Active { lease, rest, .. } in returned {
            if let Some(job) = Self::running(&mut self.jobs, lease.plan) {
                job.requeue(&rest);
                requeued.insert(job.id());
            }
            self.settle_when_durable(peer, &lease);
        }
        self.offer_all(requeued, now);
        self.fill(&keys, now);
    }

    /// Ends a lease, some of whose tasks may have results that are not durable yet.
    fn settle_when_durable(&mut self, peer: PeerId, lease: &Lease) {
        let key = (peer, lease.device);
        self.pool.devices.entry(key).and_modify(|device| device.settling += 1);
        self.write(lease.plan.job, Write::Barrier, Then::Settle(key, lease.id));
    }

    pub(super) fn remove(&mut self, keys: &[DeviceKey], now: Instant) {
        let requeued = self.evict(keys, now);
        self.offer_all(requeued, now);
    }

    /// Takes devices out of the pool, and returns the jobs that get items back.
    fn evict(&mut self, keys: &[DeviceKey], now: Instant) -> BTreeSet<JobId> {
        let mut requeued = BTreeSet::new();
        for &key @ (peer, _) in keys {
            let Some(device) = self.pool.remove(key, now) else { continue };
            for id in self.jobs_of(peer) {
                self.jobs.entry(id).and_modify(|job| job.paces.remove(key));
            }
            for active in device.leases {
                if let Some(job) = Self::running(&mut self.jobs, active.lease.plan) {
                    job.requeue(&active.rest);
                    requeued.insert(job.id());
                }
            }
        }
        requeued
    }
}
