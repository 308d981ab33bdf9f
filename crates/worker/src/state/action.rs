//! What comes out of a worker's state machine.

use pitchin_core::{id::DeviceIndex, wire::FromWorker};
use serde::Serialize;

use crate::engine::Command;

/// What a worker wants done.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Send this to the broker.
    Send(FromWorker),
    /// Send this to a device's engine.
    Command(DeviceIndex, Command),
    /// Replace a device's engine with a fresh one.
    Restart(DeviceIndex),
    /// Stop a device's engine for good.
    Stop(DeviceIndex),
    /// Tell the volunteer.
    Tell(Event),
}

/// What a volunteer may want to know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the variants' own comments say what their fields are")]
pub enum Event {
    /// The broker has let the worker in.
    Connected,
    /// The broker cannot be reached, for this reason. The worker keeps trying.
    Disconnected { reason: String },
    /// The worker has leases on the job of this name.
    Working { kernel: String },
    /// The worker has no lease.
    Idle,
    /// A device has computed this many more items.
    Computed { items: u64 },
    /// The device of this name has failed, for this reason.
    DeviceFailed { name: String, reason: String },
}
