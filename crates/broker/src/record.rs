//! What passes between the state machine and the store.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use pitchin_core::{
    JobSpec, Plan,
    blob::{Blob, BlobHash, Slice},
    id::{DeviceIndex, JobId, WorkerId},
    job::{Contribution, Status},
    plan::Items,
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
    /// The copy of a reduce buffer that the task which begins at this item returned.
    Copy(u64),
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
    /// A new job.
    Create(Arc<Brief>, Box<JobSpec>),
    /// A blob that later chunks will name.
    Blob(Blob),
    /// The next part of the inputs.
    Input(Chunk),
    /// The results of some tasks.
    Results {
        /// Who computed them.
        by: Contributor,
        /// That device's part in the job, these tasks included.
        contribution: Contribution,
        /// The tasks.
        tasks: Vec<Items>,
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
    /// The job is over. If it is done, its outputs are completed, which may add notices.
    End(Arc<Brief>, Status),
    /// The job is past its retention.
    Remove,
}

/// A job as the store has it.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    /// It has not ended.
    Unfinished(Box<Unfinished>),
    /// It ended this long ago.
    Ended(Ended, std::time::Duration),
}

/// What is durable of a job that has not ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Unfinished {
    /// The job.
    pub id: JobId,
    /// What was asked for.
    pub spec: JobSpec,
    /// Its current plan.
    pub plan: Plan,
    /// That plan's revision.
    pub revision: u32,
    /// The bytes of its inputs.
    pub uploaded: u64,
    /// The items that have a result.
    pub done: rangemap::RangeSet<u64>,
    /// The tasks that those results came from.
    pub tasks: u64,
    /// Who computed them.
    pub contributions: BTreeMap<Contributor, Contribution>,
}

/// What is left of a job that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    /// How it ended.
    pub status: Status,
    /// The bytes of each buffer that can be downloaded.
    pub outputs: Vec<u64>,
    /// Those bytes, for the job's followers, if they are few and the job has only just ended.
    #[serde(skip)]
    pub small_outputs: Vec<(Slice, Bytes)>,
}

impl Ended {
    /// A job that has no outputs, or none yet.
    pub fn new(status: Status) -> Self {
        Self { status, outputs: Vec::new(), small_outputs: Vec::new() }
    }
}
