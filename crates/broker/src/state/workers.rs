//! Workers' arrivals and departures, and what they may read.

use std::time::Instant;

use pitchin_core::{
    Profile,
    blob::Slice,
    id::{PlanId, WorkerId},
    limits::WORKER_DEVICES,
    plan::Role,
    wire::{Cause, FromWorker, Lease, Refusal, ToWorker},
};

use super::{Broker, Effect, Outgoing, PeerId, pool::DeviceKey};
use crate::record::Tensor;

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
            FromWorker::Deliver(lease, steps) => return self.deliver(peer, lease, steps, now),
            FromWorker::Fetch(plan, slice) => {
                let answer = match self.may_read(peer, plan, &slice, now) {
                    true => Outgoing::Data(plan.job, Tensor::Input, slice),
                    false => Outgoing::Worker(ToWorker::Data(None)),
                };
                self.effects.push_back(Effect::Send(peer, answer));
            }
            FromWorker::Withdraw(device) => self.withdraw(&[(peer, device)], now),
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
        for (index, profile) in devices.into_iter().enumerate() {
            self.pool.add((peer, index), worker, name, profile, now);
        }
        for lease in held {
            // Comparing hashes takes the same time wherever they differ.
            let sealed = blake3::hash(&self.seal(&lease, worker)) == blake3::hash(&lease.seal);
            match Self::running(&mut self.jobs, lease.plan) {
                None => self.tell_worker(peer, ToWorker::Forget(lease.plan)),
                Some(_)
                    if sealed
                        && lease.device < count
                        && self.pool.find(peer, lease.id).is_none() =>
                {
                    self.grant((peer, lease.device), lease, now);
                }
                Some(_) => self.tell_worker(peer, ToWorker::Settled(lease.id)),
            }
        }
        (0..count).for_each(|index| self.schedule((peer, index), now));
        Ok(())
    }

    /// Whether one of the worker's leases needs these bytes, which shows that it is making progress.
    fn may_read(&mut self, peer: PeerId, plan: PlanId, slice: &Slice, now: Instant) -> bool {
        let Some(job) = Self::running(&mut self.jobs, plan) else { return false };
        let buffer = job.plan().buffers.get(slice.buffer).filter(|buffer| buffer.is_sent());
        let Some(buffer) = buffer.filter(|_| job.briefed.contains(&peer)) else { return false };
        // A shared buffer outlasts the lease that first needed it.
        let mut allowed = buffer.role == Role::Shared && slice.lies_within(&(0..buffer.bytes));
        for (_, device) in self.pool.of(peer) {
            let mut leases = device.leases.iter().filter(|active| active.lease.plan == plan);
            let needs = |items| {
                slice.lies_within(&buffer.header()) || slice.lies_within(&buffer.body(items))
            };
            if leases.any(|active| needs(&active.lease.items)) {
                device.progress(now);
                allowed = true;
            }
        }
        allowed
    }

    pub(super) fn withdraw(&mut self, keys: &[DeviceKey], now: Instant) {
        let mut requeued = false;
        for key in keys {
            self.jobs.values_mut().for_each(|job| drop(job.paces.remove(key)));
            for active in self.pool.remove(*key).map(|device| device.leases).unwrap_or_default() {
                if let Some(job) = Self::running(&mut self.jobs, active.lease.plan) {
                    job.requeue(&active.rest);
                    requeued = true;
                }
            }
        }
        if requeued {
            self.schedule_all(now);
        }
    }
}
