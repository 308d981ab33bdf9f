//! The messages between a broker and its peers: one to a binary WebSocket message, in postcard.
//!
//! A peer opens with [`Hello`] and is answered with a [`Greeting`]. From then on a worker sends
//! [`FromWorker`] and receives [`ToWorker`], and a submitter sends [`FromSubmitter`] and receives
//! [`ToSubmitter`]. Tensors move only when their receiver has asked or acknowledged, because a
//! browser's socket has no back-pressure. `docs/protocol.md` tells the whole conversation.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    JobSpec, Plan, Profile, Program,
    access::{Invite, InviteRequest},
    blob::{Blob, BlobHash, Digest, Slice},
    census::Census,
    id::{DeviceIndex, JobId, LeaseId, PlanId, WorkerId},
    job::{Listing, Ready, Standing, Status},
    link::Token,
    metered::Meter,
    plan::{self, Items},
    reflection::{Fault, Overrun},
    task::{Tally, Verdict},
};

/// Changes whenever a message does. Peers of different versions refuse each other.
pub const VERSION: u16 = 3;

/// How often a broker sends something to a peer that it has nothing to tell.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// A peer's first message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// The peer's [`VERSION`]. It comes first in every version.
    pub version: u16,
    /// The token of the peer's link.
    pub token: Token,
    /// What the peer has come for.
    pub purpose: Purpose,
}

/// What a peer has come for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// To lend its devices.
    Work,
    /// To run jobs.
    Submit,
}

/// The answer to [`Hello`]. Its encoding is the same in every version.
pub type Greeting = Result<(), Refusal>;

/// Why a broker will not do what a peer asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// What kind of thing is wrong.
    pub cause: Cause,
    /// What is wrong, for a person to read.
    pub message: String,
}

/// What kind of thing a broker refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The peer speaks another version.
    Version,
    /// The token is wrong, or does not grant this.
    Token,
    /// A message is malformed, too large or out of turn.
    Protocol,
    /// The peer or the pool is past a limit. The same request may succeed later.
    Busy,
    /// The kernel or the job is not valid.
    Input,
    /// The broker cannot keep or read the job's data.
    Storage,
    /// The link has run as many jobs as it may for now.
    Rate,
}

impl Cause {
    /// A refusal with this cause.
    pub fn because(self, message: impl ToString) -> Refusal {
        Refusal { cause: self, message: message.to_string() }
    }
}

/// A range of items that one device may compute, cut into tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The lease's name.
    pub id: LeaseId,
    /// The plan that it belongs to.
    pub plan: PlanId,
    /// The device that holds it.
    pub device: DeviceIndex,
    /// The items.
    pub items: Items,
    /// The items in each task. The last task may have fewer.
    pub task_size: u64,
    /// Proves to the broker, also after a restart, that it gave this lease to this worker.
    pub seal: [u8; 16],
}

impl Lease {
    /// The items of each task, in order.
    pub fn tasks(&self) -> impl Iterator<Item = Items> + use<> {
        plan::chunks(self.items.clone(), self.task_size)
    }

    /// The items of its first task, than which none has more.
    pub fn first_task(&self) -> Items {
        self.tasks().next().unwrap_or(0..0)
    }

    /// The device memory that its tasks take together, apart from what all tasks of `plan` share.
    pub fn memory_bytes(&self, plan: &Plan) -> u64 {
        let own = |items| plan.needs(items).memory_bytes.saturating_sub(plan.shared_bytes());
        if plan.is_each() {
            return own(&self.items);
        }
        let tasks = self.items.end.saturating_sub(self.items.start).div_ceil(self.task_size.max(1));
        own(&self.first_task()).saturating_mul(tasks)
    }
}

/// What a worker must know to take leases on a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    /// The plan's name.
    pub id: PlanId,
    /// What people call the job.
    pub name: String,
    /// The kernels, which the worker admits and rewrites by itself.
    pub kernels: Vec<Program>,
    /// The plan.
    pub plan: Plan,
    /// The longest that one item may run.
    pub timeout: Duration,
}

impl Brief {
    /// How long a lease may go before its engine is given up. An engine times a loop by itself, and
    /// names it, so it gets longer than the timeout.
    pub fn allowance(&self) -> Duration {
        let slack = Duration::from_secs(if self.plan.command.is_some() { 10 } else { 2 });
        self.timeout.saturating_add(self.timeout / 4).saturating_add(slack)
    }

    /// Where a loop is, in words that can follow "the loop". `None` if the plan has no such pass.
    pub fn place(&self, Overrun { pass, line }: Overrun) -> Option<String> {
        let name =
            crate::text::one_line(&self.kernels.get(self.plan.passes.get(pass)?.kernel)?.name);
        Some(if line == 0 { format!("in {name}") } else { format!("at {name}:{line}") })
    }

    /// Why a job fails whose loop at `place` has not ended in time.
    pub fn endless_job(&self, place: &str) -> String {
        format!(
            "the loop {place} did not end within the --timeout of {:?}; \
             if it is not endless, raise --timeout",
            self.timeout,
        )
    }

    /// Why a job fails whose `item` has run out of time, in no one loop.
    pub fn slow_job(&self, item: u64) -> String {
        format!("item {item} ran for more than {:?}; raise --timeout", self.timeout)
    }

    /// The verdict on an item that was still in the loop at `place` when its time was up.
    pub fn endless(&self, place: String) -> Verdict {
        Verdict::Endless { place, timeout: self.timeout }
    }
}

/// One step in a worker's answer to a lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Delivery {
    /// Comes first for each task of a plan that [streams](Plan::streams), with the size of what
    /// follows of each returned buffer. One of no items ends the lease, and nothing follows it.
    Manifest(Tally, Vec<u64>),
    /// The next bytes of the current task's result. Returned buffers follow one another in order.
    Part(Blob),
    /// The current task is over, and the next becomes current. A fault other than a dropped write
    /// comes with no parts, and ends the lease.
    Finished(Option<Fault>),
    /// The rest of the lease will not be computed.
    Abandoned(Abandonment),
}

impl Delivery {
    /// Whether this step ends a task whose result stands.
    pub fn is_result(&self) -> bool {
        matches!(self, Self::Finished(fault) if fault.is_none_or(|fault| !fault.voids_task()))
    }
}

/// Why a worker gives up a lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Abandonment {
    /// The lease is not to blame.
    Returned,
    /// The device failed on it, for this reason.
    Failed(String),
    /// It ran for longer than the job's timeout.
    TimedOut,
    /// One loop did, in these of its items.
    Endless(Items, Overrun),
    /// A loop in these of its items needs a device of more [endurance](Profile::endurance).
    TooLong(Items, Overrun),
    /// Its list overflowed, which that of a smaller task may not.
    Crowded,
}

/// What a worker tells a broker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromWorker {
    /// Its first message after the greeting.
    Register {
        /// Who it is.
        id: WorkerId,
        /// What people call it.
        name: String,
        /// Its devices, each of which has passed the self-test.
        devices: Vec<Profile>,
        /// The unsettled leases that it has from earlier connections, and will deliver afresh.
        held: Vec<Lease>,
    },
    /// Asks for input. Each fetch is answered, in order, with one [`ToWorker::Data`].
    Fetch(PlanId, Slice),
    /// Asks which blob some [common](crate::plan::Buffer::is_common) input is, in case the worker
    /// has it. It is answered with one [`ToWorker::Identity`], in order with the fetches.
    Identify(PlanId, Slice),
    /// The worker takes no work, for this reason, and hands back the leases that it has not
    /// answered, which are then settled. With `None`, it takes work again.
    Rest(Option<String>),
    /// Results.
    Deliver(LeaseId, Vec<Delivery>),
    /// A device cannot be opened, and hands back its leases.
    Withdraw(DeviceIndex),
    /// A device that was withdrawn has passed its self-test again.
    Restore(DeviceIndex),
}

/// What a broker tells a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToWorker {
    /// Comes before the first lease on a plan.
    Brief(Arc<Brief>),
    /// Work.
    Lease(Lease),
    /// Work on a job with small inputs, which brings those that it needs.
    SmallLease(Lease, Vec<(Slice, Bytes)>),
    /// Answers a fetch. `None` means that the worker no longer holds a lease that needs the bytes.
    Data(Option<Bytes>),
    /// Answers [`FromWorker::Identify`]. `None` means that the bytes have to be fetched.
    Identity(Option<BlobHash>),
    /// Why the worker is given nothing although a job is running. `None` takes that back.
    Idle(Option<String>),
    /// The worker can forget a lease: its results are durable, or are not wanted.
    Settled(LeaseId),
    /// The worker can forget a plan, and every lease on it.
    Forget(PlanId),
    /// The connection is alive.
    Heartbeat,
    /// The broker is closing the connection.
    Refused(Refusal),
}

/// What a submitter tells a broker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromSubmitter {
    /// Creates the job unless it exists, and follows it. Answered with [`ToSubmitter::Uploaded`].
    Submit(JobId, Box<JobSpec>),
    /// The blob of the job's inputs that begins at this position in [`Plan::uploads`]. Answered
    /// with [`ToSubmitter::Uploaded`], also if the broker had it already.
    Upload(JobId, u64, Blob),
    /// Asks for output that is [`Ready`]. Each download is answered, in order, with one
    /// [`ToSubmitter::Data`]. A [folded](crate::plan::Buffer::is_folded) buffer of a snapshot is
    /// asked for with that snapshot's number of items.
    Download(JobId, Slice, Option<u64>),
    /// Ends the job, and follows it.
    Cancel(JobId),
    /// Follows the job, starting with its status as it is now.
    Follow(JobId),
    /// Answered with [`ToSubmitter::Plan`].
    Describe(JobId),
    /// Makes ready what an unfinished job has so far. Answered with [`ToSubmitter::Snapshot`], or
    /// with the job's last status if it has ended. Folding costs more, and is done only if asked.
    Snapshot(JobId, bool),
    /// Answered with [`ToSubmitter::Standings`].
    Explain(JobId),
    /// Answered with [`ToSubmitter::Jobs`].
    List,
    /// Looks for jobs whose [spec](JobSpec::digest) is this. Answered with [`ToSubmitter::Found`].
    Find(Digest),
    /// The job's results are safe with the submitter, so it is no longer to be found. Answered with
    /// [`ToSubmitter::Collected`].
    Collected(JobId),
    /// For an admin. Answered with [`ToSubmitter::Census`].
    Census,
    /// For an admin. Answered with [`ToSubmitter::Invites`] or [`ToSubmitter::Code`].
    Invite(InviteRequest),
    /// Removes a job that has ended, with its results. Answered with [`ToSubmitter::Deleted`].
    Delete(JobId),
}

/// What a broker tells a submitter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToSubmitter {
    /// The job and this many bytes of its inputs are durable. It runs when they all are.
    Uploaded(JobId, u64),
    /// How a followed job is doing.
    Status(Status),
    /// A small output, unasked. It comes just before the status that says that its job is done.
    Output(JobId, Slice, Bytes),
    /// Answers a download.
    Data(Bytes),
    /// A job's name and its plan.
    Plan(String, Box<Plan>),
    /// What a snapshot has made ready.
    Snapshot(JobId, Ready),
    /// Where each connected device stands with a job.
    Standings(Vec<Standing>),
    /// The newest jobs, newest first.
    Jobs(Vec<Listing>),
    /// The jobs that can be resumed, each with the digest of its inputs' blobs: those whose inputs
    /// have all arrived, and that are running, or are done and not collected.
    Found(Vec<(JobId, Digest)>),
    /// The job counts as collected.
    Collected(JobId),
    /// The pool as it is now.
    Census(Census),
    /// The invites that were asked about.
    Invites(Vec<Invite>),
    /// A join code, and how long it lasts.
    Code(String, Duration),
    /// The job is gone from the store.
    Deleted(JobId),
    /// The connection is alive.
    Heartbeat,
    /// The broker is closing the connection.
    Refused(Refusal),
}

/// Bytes that are not the message that was due.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    /// They do not decode.
    #[error("malformed message: {0}")]
    Encoding(#[from] postcard::Error),
    /// They go on after the message.
    #[error("malformed message: {0} bytes are left over")]
    Trailing(usize),
    /// They would take too much memory, or too much stack.
    #[error("malformed message: it has too many parts, or they nest too deeply")]
    Costly,
}

/// Encodes a message.
pub fn encode(message: &impl Serialize) -> Bytes {
    encode_after(Vec::new(), message).into()
}

/// The bytes that a message takes.
pub fn encoded_size(message: &impl Serialize) -> usize {
    postcard::experimental::serialized_size(message).unwrap_or_default()
}

/// Encodes a message at the end of `prefix`.
pub fn encode_after(mut prefix: Vec<u8>, message: &impl Serialize) -> Vec<u8> {
    prefix.reserve_exact(encoded_size(message));
    postcard::to_io(message, prefix).expect("messages have no part that postcard cannot encode")
}

/// Decodes exactly one message.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    decode_weighed(bytes).map(|(message, _)| message)
}

/// Like [`decode`], and says about how much memory the message takes.
pub fn decode_weighed<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, usize), Malformed> {
    let (mut decoder, meter) = (postcard::Deserializer::from_bytes(bytes), Meter::default());
    let message = meter.decode(&mut decoder);
    match (message, decoder.finalize()?) {
        (Err(_), _) if meter.is_spent() => Err(Malformed::Costly),
        (Err(error), _) => Err(error.into()),
        (Ok(message), []) => Ok((message, bytes.len() + meter.bytes())),
        (Ok(_), rest) => Err(Malformed::Trailing(rest.len())),
    }
}

impl Hello {
    /// Decodes a peer's first message, which may be of any version.
    pub fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        match postcard::take_from_bytes::<u16>(bytes) {
            Ok((version, _)) if version != VERSION => Err(Cause::Version.because(format!(
                "the broker speaks version {VERSION} of the protocol and this program speaks \
                 version {version}; update the older of the two"
            ))),
            _ => decode(bytes).map_err(|error| Cause::Protocol.because(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Peers of different versions must still understand these bytes.
    #[test]
    fn the_handshake_has_a_fixed_encoding() {
        let hello = Hello { version: 1, token: Token([9; 20]), purpose: Purpose::Submit };
        assert_eq!(encode(&hello), [&[1][..], &[9; 20], &[1]].concat());
        assert_eq!(encode(&Greeting::Ok(())), [0][..]);
        assert_eq!(encode(&Greeting::Err(Cause::Version.because("no"))), b"\x01\x00\x02no"[..]);
    }

    #[test]
    fn another_version_is_named_whatever_follows_it() {
        let refusal = Hello::decode(&[7, 1, 2, 3]).unwrap_err();
        assert_eq!(refusal.cause, Cause::Version);
        assert!(refusal.message.contains("version 7"), "{refusal}");
    }

    #[test]
    fn a_delivery_round_trips_and_allows_nothing_after_it() {
        let steps = vec![Delivery::Part(Blob::new("rows".into())), Delivery::Finished(None)];
        let message = FromWorker::Deliver(LeaseId(300), steps);
        let bytes = encode(&message);
        assert_eq!(decode::<FromWorker>(&bytes).unwrap(), message);
        let longer = [&bytes[..], &[0]].concat();
        assert!(matches!(decode::<FromWorker>(&longer), Err(Malformed::Trailing(1))));
    }

    proptest! {
        #[test]
        fn whatever_decodes_encodes_to_the_same_message(
            bytes in prop::collection::vec(prop_oneof![0u8..5, any::<u8>()], 0..48),
        ) {
            if let Ok(message) = decode::<FromSubmitter>(&bytes) {
                prop_assert_eq!(decode::<FromSubmitter>(&encode(&message)).unwrap(), message);
            }
            if let Ok(message) = decode::<ToWorker>(&bytes) {
                prop_assert_eq!(decode::<ToWorker>(&encode(&message)).unwrap(), message);
            }
        }
    }
}
