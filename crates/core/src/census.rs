//! What a broker tells its admin about the pool as a whole.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Profile, id::JobId};

/// The pool at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// The connected devices, oldest first: all of them, up to a thousand.
    pub devices: Vec<Member>,
    /// The items that were accepted in each of the last five minutes' seconds, up to the last
    /// whole one.
    pub throughput: Vec<u64>,
    /// What has happened since the broker started.
    pub totals: Totals,
}

/// One connected device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Its worker's connection, which its other devices share.
    pub connection: u64,
    /// Its worker's name.
    pub name: String,
    /// What it can do.
    pub profile: Profile,
    /// What it is doing.
    pub activity: Activity,
    /// The items that it has computed on this connection.
    pub items: u64,
    /// How long that has lasted.
    pub connected: Duration,
}

/// What a device is doing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// It has leases, the first on this job, which has this name.
    Working(JobId, String),
    /// It has leases, and has stopped answering.
    Stalled,
    /// It takes no work now, for this reason.
    Resting(String),
    /// It keeps failing, and gets no work for now. The words say why, and for how long.
    Benched(String),
    /// It has been given nothing.
    Idle,
}

/// Counts that only grow while a broker runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are what they count")]
pub struct Totals {
    pub items: u64,
    pub tasks: u64,
    pub jobs_submitted: u64,
    pub jobs_done: u64,
    pub jobs_failed: u64,
    pub jobs_cancelled: u64,
    pub leases_abandoned: u64,
    pub bytes_uploaded: u64,
    pub bytes_delivered: u64,
}
