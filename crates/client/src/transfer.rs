//! Moves a job's bytes, a bounded number at a time. Each direction remembers where it was, so that
//! it can go on over a new connection.

use std::{
    collections::{BTreeMap, VecDeque},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use pitchin_core::{
    Plan,
    blob::{self, Blob, Slice},
    id::{BufferIndex, JobId},
    job::{Ending, Phase, Ready, Status},
    limits::BLOB_BYTES,
    plan::Role,
    wire::{FromSubmitter, ToSubmitter},
};

use crate::{Job, data::DataError};

pub(crate) type Connection = pitchin_net::Connection<FromSubmitter, ToSubmitter>;

/// The blobs that may be on their way at once, in either direction.
const WINDOW: u64 = 6;

/// Where a job's inputs come from.
pub trait Inputs {
    /// Some bytes of an input. The same ones may be asked for again.
    fn read(&mut self, slice: &Slice) -> Result<Bytes, DataError>;
}

/// Where a job's outputs go.
pub trait Outputs {
    /// Whether to download an output at all.
    fn wants(&self, _: BufferIndex) -> bool {
        true
    }

    /// Takes the next bytes of an output. An item's failure comes before its other outputs.
    fn write(&mut self, buffer: BufferIndex, bytes: &[u8]) -> Result<(), DataError>;

    /// Follows each write. The download waits for it, so a slow reader holds up nothing else.
    fn flush(&mut self) -> LocalBoxFuture<'_, Result<(), DataError>> {
        Box::pin(async { Ok(()) })
    }

    /// Whether to write a grid job's rows while it runs, at the risk of a [restart](Self::restart).
    fn is_eager(&self) -> bool {
        false
    }

    /// Forgets all that was written, since the job has a new plan.
    fn restart(&mut self) {}

    /// Is ready once nobody wants the outputs, which cancels the job.
    fn poll_unwanted(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

/// Keeps the bytes of one buffer, whichever comes.
impl Outputs for Vec<u8> {
    fn write(&mut self, _: BufferIndex, bytes: &[u8]) -> Result<(), DataError> {
        self.extend(bytes);
        Ok(())
    }
}

pub(crate) struct Upload<'a> {
    pub(crate) job: &'a Job,
    inputs: &'a mut dyn Inputs,
    sent: u64,
    acknowledged: u64,
}

impl<'a> Upload<'a> {
    pub(crate) fn new(job: &'a Job, inputs: &'a mut dyn Inputs) -> Self {
        Self { job, inputs, sent: 0, acknowledged: 0 }
    }

    /// Starts on a new connection.
    pub(crate) fn open(&mut self, connection: &mut Connection) {
        connection.send(&FromSubmitter::Submit(self.job.id, Box::new(self.job.spec.clone())));
        self.sent = self.acknowledged;
    }

    pub(crate) fn acknowledge(&mut self, bytes: u64) {
        (self.acknowledged, self.sent) = (bytes, self.sent.max(bytes));
    }

    /// Sends what the window has room for.
    pub(crate) fn pump(&mut self, connection: &mut Connection) -> Result<(), DataError> {
        while self.sent < self.acknowledged + WINDOW * BLOB_BYTES
            && let Some(slice) = self.job.plan.uploads(self.sent).next()
        {
            let blob = Blob::new(self.inputs.read(&slice)?);
            connection.send(&FromSubmitter::Upload(self.job.id, self.sent, blob));
            self.sent += slice.size();
        }
        Ok(())
    }
}

pub(crate) struct Download<'a> {
    job: JobId,
    plan: &'a Plan,
    pub(crate) outputs: &'a mut dyn Outputs,
    /// The items of the snapshot that folded buffers come from, if they come from one.
    pub(crate) snapshot: Option<u64>,
    /// The bytes of each buffer that are wanted, and those that have joined the queue.
    wanted: Vec<u64>,
    queued: Vec<u64>,
    /// Holds each buffer at most once, so a job that outruns its submitter takes no memory.
    queue: VecDeque<Slice>,
    /// The answer to an empty one is no longer wanted.
    asked: VecDeque<Slice>,
    /// Whole outputs that came unasked.
    offered: BTreeMap<BufferIndex, Bytes>,
    written: u64,
    /// Set while a grid job's rows are taken from snapshots.
    early: Option<Early>,
}

#[derive(Clone, Copy)]
struct Early {
    /// The plan that the rows so far come from.
    revision: u32,
    /// The items that had a result when a snapshot was last asked for.
    done: u64,
}

impl<'a> Download<'a> {
    pub(crate) fn new(job: JobId, plan: &'a Plan, outputs: &'a mut dyn Outputs) -> Self {
        let (wanted, queued) = (vec![0; plan.buffers.len()], vec![0; plan.buffers.len()]);
        let (snapshot, queue, asked, offered, written, early) = Default::default();
        Self { job, plan, outputs, snapshot, wanted, queued, queue, asked, offered, written, early }
    }

    /// Starts on a new connection.
    pub(crate) fn open(&mut self, connection: &mut Connection) {
        if let Some(early) = &mut self.early {
            // A broker that has started again knows of no snapshot.
            early.done = 0;
            self.retract();
        }
        self.asked.retain(|slice| slice.size() > 0);
        self.asked.iter().for_each(|slice| self.ask(slice, connection));
    }

    /// Whether some of what it has asked for is a snapshot's, which a job may drop at any moment.
    pub(crate) fn is_early(&self) -> bool {
        self.asked.iter().any(|slice| self.early.is_some() || slice.size() == 0)
    }

    /// Wants what a status says is ready, and asks for a snapshot if that would have more.
    pub(crate) fn follow(&mut self, status: &Status, connection: &mut Connection) {
        let (revision, has_ended) = (status.revision, matches!(status.phase, Phase::Ended(_)));
        let is_done = matches!(status.phase, Phase::Ended(Ending::Done(_)));
        if self.early.take_if(|early| early.revision != revision).is_some() {
            self.retract();
            self.wanted.fill(0);
            self.queued.fill(0);
            self.written = 0;
            self.outputs.restart();
        }
        if self.early.take_if(|_| has_ended).is_some() && !is_done {
            self.retract();
        }
        let is_news = status.done > self.early.map_or(0, |early| early.done);
        if is_news && !has_ended && !self.plan.is_each() && self.outputs.is_eager() {
            self.early = Some(Early { revision, done: status.done });
            connection.send(&FromSubmitter::Snapshot(self.job, false));
        }
        self.want_ready(&status.ready, is_done);
    }

    /// Wants the rows of a snapshot that [`Self::follow`] has asked for.
    pub(crate) fn want_early(&mut self, ready: &Ready) {
        let buffers = self.plan.buffers.iter().zip(&ready.bytes).enumerate();
        for (index, (buffer, &bytes)) in buffers {
            let is_rows = buffer.output.is_some() && !buffer.is_folded();
            if is_rows && self.early.is_some() && self.outputs.wants(index) {
                self.want(index, bytes);
            }
        }
    }

    /// Wants no more than what is written.
    fn retract(&mut self) {
        for slice in self.queue.iter_mut().chain(&mut self.asked).filter(|it| it.size() > 0) {
            let queued = &mut self.queued[slice.buffer];
            *queued = slice.bytes.start.min(*queued);
            slice.bytes = 0..0;
        }
        self.queue.clear();
        self.wanted.clone_from(&self.queued);
    }

    /// Wants the outputs that are `ready`: all, or only those that more items would not change.
    pub(crate) fn want_ready(&mut self, ready: &Ready, all: bool) {
        let plan = self.plan;
        for (index, (buffer, &bytes)) in plan.buffers.iter().zip(&ready.bytes).enumerate() {
            let is_final = all || plan.is_each() && !buffer.is_folded();
            if is_final && buffer.output.is_some() && self.outputs.wants(index) {
                self.want(index, bytes);
            }
        }
    }

    pub(crate) fn want(&mut self, buffer: BufferIndex, bytes: u64) {
        self.wanted[buffer] = self.wanted[buffer].max(bytes);
    }

    pub(crate) fn offer(&mut self, slice: &Slice, bytes: Bytes) {
        if slice.bytes == (0..bytes.len() as u64) && slice.buffer < self.wanted.len() {
            self.offered.insert(slice.buffer, bytes);
        }
    }

    /// Asks for what the window has room for, and says whether all that is wanted is written.
    pub(crate) async fn pump(&mut self, connection: &mut Connection) -> Result<bool, DataError> {
        while (self.asked.len() as u64) < WINDOW
            && let Some(slice) = self.next()
        {
            let offered = self.offered.get(&slice.buffer).filter(|_| self.asked.is_empty());
            match offered.filter(|bytes| slice.bytes.end <= bytes.len() as u64) {
                Some(bytes) => {
                    let bytes = bytes.slice(slice.bytes.start as usize..slice.bytes.end as usize);
                    self.write(slice.buffer, &bytes).await?;
                }
                None => {
                    self.ask(&slice, connection);
                    self.asked.push_back(slice);
                }
            }
        }
        Ok(self.asked.is_empty())
    }

    /// Takes the answer to the oldest question.
    pub(crate) async fn take(&mut self, bytes: &[u8]) -> Result<(), DataError> {
        let Some(slice) = self.asked.pop_front().filter(|it| it.size() > 0) else { return Ok(()) };
        self.write(slice.buffer, bytes).await
    }

    /// The bytes that are written, and all that are wanted.
    pub(crate) fn progress(&self) -> (u64, u64) {
        (self.written, self.wanted.iter().sum())
    }

    async fn write(&mut self, buffer: BufferIndex, bytes: &[u8]) -> Result<(), DataError> {
        self.written += bytes.len() as u64;
        // What came before an error is still passed on.
        self.outputs.write(buffer, bytes).and(self.outputs.flush().await)
    }

    fn ask(&self, slice: &Slice, connection: &mut Connection) {
        let snapshot = self.snapshot.filter(|_| self.plan.buffers[slice.buffer].is_folded());
        connection.send(&FromSubmitter::Download(self.job, slice.clone(), snapshot));
    }

    fn next(&mut self) -> Option<Slice> {
        if self.queue.is_empty() {
            for (buffer, (queued, &wanted)) in self.queued.iter_mut().zip(&self.wanted).enumerate()
            {
                let slice = Slice { buffer, bytes: std::mem::replace(queued, wanted)..wanted };
                match self.plan.buffers[buffer].role {
                    _ if slice.bytes.is_empty() => {}
                    Role::Failures => self.queue.push_front(slice),
                    _ => self.queue.push_back(slice),
                }
            }
        }
        let rest = self.queue.front_mut()?;
        let slice = blob::slices(rest.buffer, rest.bytes.clone()).next()?;
        rest.bytes.start = slice.bytes.end;
        self.queue.pop_front_if(|rest| rest.bytes.is_empty());
        Some(slice)
    }
}
