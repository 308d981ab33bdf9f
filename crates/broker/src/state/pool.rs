//! The connected workers, their devices, and the leases that each holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use pitchin_core::{
    Profile,
    id::{DeviceIndex, LeaseId, WorkerId},
    limits::{DEVICE_LEASES, UNSETTLED_LEASES},
    operation::Operation,
    text,
    wire::Brief,
};

use super::{
    PeerId,
    active::Active,
    conduct::{self, Conduct},
};
use crate::record::Contributor;

/// What is kept of an operation's name. A census lists them all, for every device.
const OPERATION_NAME_BYTES: usize = 32;

/// A device on one connection.
pub(super) type DeviceKey = (PeerId, DeviceIndex);

#[derive(Debug, Default)]
pub(super) struct Pool {
    pub(super) devices: BTreeMap<DeviceKey, Device>,
    /// Every device that has room for a lease, and some that no longer have.
    pub(super) vacant: BTreeSet<DeviceKey>,
    by_worker: BTreeMap<WorkerId, BTreeSet<DeviceKey>>,
    /// The conduct of devices that have left, and when they did.
    departed: BTreeMap<Contributor, (Conduct, Instant)>,
    /// The sum of the devices' measured speeds.
    ops_per_second: f64,
}

#[derive(Debug)]
pub(super) struct Device {
    pub(super) worker: WorkerId,
    pub(super) worker_name: String,
    pub(super) profile: Profile,
    /// Oldest first, which is the order in which the device runs them.
    pub(super) leases: Vec<Active>,
    /// The leases that it has answered, and that wait for the store.
    pub(super) settling: usize,
    /// A frozen tab still answers pings, so only fetching and delivering count as life.
    pub(super) last_progress: Instant,
    pub(super) last_completion: Instant,
    /// It gets no more leases until it shows progress.
    pub(super) stalled: bool,
    /// It has given up a lease, and sits out until the next tick so that others get it first.
    pub(super) sitting_out: bool,
    /// Why its volunteer takes no work now.
    pub(super) resting: Option<String>,
    /// Its worker cannot open it.
    pub(super) withdrawn: bool,
    pub(super) conduct: Conduct,
    pub(super) joined: Instant,
    /// The items that it has computed since.
    pub(super) items: u64,
}

impl Pool {
    pub(super) fn add(
        &mut self,
        key: DeviceKey,
        worker: WorkerId,
        name: &str,
        mut profile: Profile,
        now: Instant,
    ) {
        // The speed is the worker's word. It sizes only the first lease, and within bounds.
        let claimed = profile.ops_per_second;
        let ops_per_second = if claimed.is_nan() { 1e6 } else { claimed.clamp(1e6, 1e15) };
        self.ops_per_second += ops_per_second;
        let [name, device, vendor, backend] =
            [name, &profile.name, &profile.vendor, &profile.backend].map(text::one_line);
        for Operation { name, .. } in profile.operations.iter_mut().flatten() {
            *name = text::one_line(&name[..name.floor_char_boundary(OPERATION_NAME_BYTES)]);
        }
        // The broker may not have noticed the end of the worker's last connection.
        let twin = self.of_worker(worker).filter(|other| other.1 == key.1).last();
        let twin = twin.map(|twin| self.devices[&twin].conduct.clone());
        let departed = self.departed.remove(&(worker, key.1)).map(|(conduct, _)| conduct);
        let mut conduct = departed.or(twin).unwrap_or_default();
        conduct.refresh(now);
        let device = Device {
            worker,
            worker_name: name,
            profile: Profile { name: device, vendor, backend, ops_per_second, ..profile },
            leases: Vec::new(),
            settling: 0,
            last_progress: now,
            last_completion: now,
            stalled: false,
            sitting_out: false,
            resting: None,
            withdrawn: false,
            conduct,
            joined: now,
            items: 0,
        };
        self.devices.insert(key, device);
        self.by_worker.entry(worker).or_default().insert(key);
    }

    pub(super) fn remove(&mut self, key: DeviceKey, now: Instant) -> Option<Device> {
        let device = self.devices.remove(&key)?;
        if device.conduct.is_trusted || device.conduct.failure.is_some() {
            self.departed.insert((device.worker, key.1), (device.conduct.clone(), now));
        }
        self.ops_per_second -= device.profile.ops_per_second;
        self.vacant.remove(&key);
        let others = self.by_worker.entry(device.worker).or_default();
        others.remove(&key);
        if others.is_empty() {
            self.by_worker.remove(&device.worker);
        }
        Some(device)
    }

    pub(super) fn forget_the_departed(&mut self, now: Instant) {
        self.departed.retain(|_, (_, left)| now < *left + conduct::MEMORY);
    }

    pub(super) fn of_worker(&self, worker: WorkerId) -> impl Iterator<Item = DeviceKey> {
        self.by_worker.get(&worker).into_iter().flatten().copied()
    }

    /// The part of the pool's speed that a device has.
    pub(super) fn speed_share(&self, device: &Device) -> f64 {
        device.profile.ops_per_second / self.ops_per_second.max(device.profile.ops_per_second)
    }

    pub(super) fn of(&mut self, peer: PeerId) -> impl Iterator<Item = (DeviceKey, &mut Device)> {
        let devices = self.devices.range_mut((peer, 0)..=(peer, DeviceIndex::MAX));
        devices.map(|(&key, device)| (key, device))
    }

    pub(super) fn keys_of(&mut self, peer: PeerId) -> Vec<DeviceKey> {
        self.of(peer).map(|(key, _)| key).collect()
    }

    /// The device that holds a lease, and the lease's position there.
    pub(super) fn find(&mut self, peer: PeerId, id: LeaseId) -> Option<(DeviceKey, usize)> {
        self.of(peer).find_map(|(key, device)| {
            Some((key, device.leases.iter().position(|active| active.lease.id == id)?))
        })
    }
}

impl Device {
    /// Why its worker gives it no work.
    pub(super) fn rest(&self) -> Option<&str> {
        let withdrawn =
            self.withdrawn.then_some("it cannot be opened, and its worker keeps trying");
        self.resting.as_deref().or(withdrawn)
    }

    pub(super) fn has_room(&self) -> bool {
        !(self.stalled || self.sitting_out || self.rest().is_some() || self.conduct.bench.is_some())
            && self.leases.len() < if self.conduct.failure.is_some() { 1 } else { DEVICE_LEASES }
            && self.leases.len() + self.settling < UNSETTLED_LEASES
    }

    /// Whether it has shown no progress for longer than any lease on this job may take.
    pub(super) fn is_frozen(&self, job: &Brief, now: Instant) -> bool {
        self.stalled && now - self.last_progress > job.allowance()
    }

    pub(super) fn hold(&mut self, active: Active, now: Instant) {
        if self.leases.is_empty() {
            self.last_progress = now;
        }
        self.leases.push(active);
    }

    pub(super) fn progress(&mut self, now: Instant) {
        (self.last_progress, self.stalled) = (now, false);
    }
}
