//! What passes between the state machine and the store.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use pitchin_core::{
    JobSpec, Plan,
    access::InviteId,
    blob::{Blob, BlobHash, Digest, Slice},
    id::{DeviceIndex, JobId, WorkerId},
    job::{Contribution, Ready, Status},
    plan::Items,
    task::{Failure, Tally},
    wire::Brief,
};
use serde::{Deserialize, Serialize};

/// Which of a buffer's tensors is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tensor {
    /// Its starting value.
    Input,
    /// Its result.
    Output,
    /// What the task that begins at this item returned, until that is folded or put in order.
    Copy(u64),
    /// The fold of the copies of this many items, from the first on.
    Snapshot(u64),
}

/// One blob's place in a tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// The tensor.
    pub tensor: Tensor,
    /// The buffer, and the bytes of it that the blob holds.
    pub slice: Slice,
    /// The blob's name.
    pub hash: BlobHash,
    /// The blob's bytes if they are few. Otherwise a [`Write::Blob`] has gone before.
    pub inline: Option<Bytes>,
}

impl Chunk {
    /// Up to this size a row of the database is cheaper than a file, which needs its own sync.
    const INLINE_BYTES: u64 = 128 << 10;

    /// The chunk for `blob`, and the blob itself if it has to be written apart.
    pub fn new(tensor: Tensor, slice: Slice, blob: Blob) -> (Self, Option<Blob>) {
        let inline = (blob.size() <= Self::INLINE_BYTES).then(|| blob.bytes().clone());
        let chunk = Self { tensor, slice, hash: blob.hash(), inline };
        let apart = chunk.inline.is_none().then_some(blob);
        (chunk, apart)
    }
}

/// A device, whichever connection it is on.
pub type Contributor = (WorkerId, DeviceIndex);

/// A change to one job. The store applies them in order, and once one has failed it applies no
/// more of that job's, short of its removal.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Changes nothing: its completion says that all before it is durable.
    Barrier,
    /// A new job, and the invite that submitted it.
    Create(Arc<Brief>, Box<JobSpec>, Option<InviteId>),
    /// A blob that later chunks will name.
    Blob(Blob),
    /// The next part of the inputs. Labels are written twice: they are an output from the start.
    Input(Chunk),
    /// The results of some tasks.
    Results {
        /// Who computed them.
        by: Contributor,
        /// That device's part in the job, these tasks included.
        contribution: Contribution,
        /// The tasks.
        tasks: Vec<Items>,
        /// What each did, if the job streams.
        tallies: Vec<Tally>,
        /// Their output.
        chunks: Vec<Chunk>,
    },
    /// The job has a new plan, or a new notice.
    Revise {
        /// The plan.
        brief: Arc<Brief>,
        /// Whether the results so far are void.
        restart: bool,
    },
    /// More of a streaming job's results can be put in order.
    Advance(Arc<Brief>),
    /// The outputs of the items that are ready are completed, while the job goes on. The folded
    /// ones are only if it says so.
    Snapshot(Arc<Brief>, bool),
    /// The job is over. The outputs of the items that are ready are completed, which may add
    /// notices, and all else is dropped.
    End(Arc<Brief>, Box<Ended>),
    /// The record of a job that has ended has changed.
    Amend(Box<Ended>),
    /// The job is deleted, or past its retention.
    Remove,
}

/// What the store has to say of a write that is durable.
#[derive(Clone, Debug, PartialEq)]
pub enum Written {
    /// Nothing.
    Done,
    /// What an advance or a snapshot has made ready, and the failure that ends the job, if any.
    Ready(Ready, Option<Failure>),
    /// What was stored of an end.
    Ended(Box<Ended>),
}

/// Jobs that agree in both of these have the same result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The digest of the spec.
    pub spec: Digest,
    /// The digest of the inputs' blobs.
    pub inputs: Digest,
}

/// A job as the store has it.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    /// It has not ended.
    Unfinished(Box<Unfinished>),
    /// It ended this long ago.
    Ended(Box<Ended>, std::time::Duration),
}

/// What is durable of a job that has not ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Unfinished {
    /// The job.
    pub id: JobId,
    /// The invite that submitted it.
    pub owner: Option<InviteId>,
    /// What was asked for.
    pub spec: JobSpec,
    /// Its current plan.
    pub plan: Plan,
    /// That plan's revision.
    pub revision: u32,
    /// The bytes of its inputs.
    pub uploaded: u64,
    /// The digest of those.
    pub inputs: Digest,
    /// The items that have a result.
    pub done: rangemap::RangeSet<u64>,
    /// What has been put in order of those results.
    pub ready: Ready,
    /// The bytes that the store holds of those results.
    pub delivered: u64,
    /// The tasks that they came from.
    pub tasks: u64,
    /// Who computed them.
    pub contributions: BTreeMap<Contributor, Contribution>,
}

impl Unfinished {
    /// A job that has only just been submitted.
    pub fn new(id: JobId, spec: JobSpec, plan: Plan) -> Self {
        let (owner, revision, uploaded, inputs, done, ready, tasks, contributions) =
            Default::default();
        Self {
            id,
            owner,
            spec,
            plan,
            revision,
            uploaded,
            inputs,
            done,
            ready,
            delivered: 0,
            tasks,
            contributions,
        }
    }
}

/// What is left of a job that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    /// What people call it.
    pub name: String,
    /// The invite that submitted it.
    pub owner: Option<InviteId>,
    /// How it ended, and what can be downloaded.
    pub status: Status,
    /// What it is found by, if it is done and nobody has collected it.
    pub fingerprint: Option<Fingerprint>,
    /// What it counts for against its owner's quota.
    pub stored_bytes: u64,
    /// Its outputs, for its followers, if they are small and the job has only just ended.
    #[serde(skip)]
    pub small_outputs: Vec<(Slice, Bytes)>,
}

impl Ended {
    /// What any job counts for, which bounds the number that a quota holds.
    pub const LEAST_BYTES: u64 = 16 << 10;

    /// A job that is not to be found again.
    pub fn new(name: String, status: Status) -> Self {
        let (owner, fingerprint, stored_bytes, small_outputs) = Default::default();
        Self { name, owner, status, fingerprint, stored_bytes, small_outputs }
    }
}
