//! What comes out of a worker's state machine.

use bytes::Bytes;
use pitchin_core::{blob::BlobHash, id::DeviceIndex, wire::FromWorker};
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
    /// Stop a device's engine.
    Stop(DeviceIndex),
    /// Look in the cache for the blob of this hash and size, after all that it was given before.
    Recall(BlobHash, u64),
    /// Give this blob to the cache.
    Keep(Bytes),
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
    /// The worker is on the job of this name, until it says otherwise.
    Working { job: String },
    /// The worker computes nothing, for a reason that is also put in words.
    Idle { cause: IdleCause, reason: String },
    /// A device has computed this many more items.
    Computed { device: DeviceIndex, items: u64 },
    /// The broker has taken the results of this many more items.
    Accepted { items: u64 },
    /// The device of this name has failed, for this reason.
    DeviceFailed { name: String, reason: String },
}

/// Why a worker computes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum IdleCause {
    /// Its volunteer has paused or stopped it.
    Paused,
    /// Its machine is on battery power.
    Battery,
    /// It is outside its hours.
    Hours,
    /// The broker has nothing for it.
    NoWork,
    /// The broker has said why this worker gets no work, or none of its devices can be opened.
    Unsuited,
    /// The broker cannot be reached.
    Reconnecting,
}
