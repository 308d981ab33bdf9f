//! The broker's decisions. Messages, completed writes and the time go in; [`Effect`]s come out.
//!
//! The state here runs ahead of the store, but nothing is acknowledged to a peer before the write
//! that it depends on has come back through [`Broker::handle_written`].

mod job;
mod pace;
mod pool;
mod results;
mod schedule;
mod submitters;
#[cfg(test)]
mod tests;
mod workers;

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use pitchin_core::{
    blob::Slice,
    id::{JobId, LeaseId, PlanId},
    job::{Ending, Phase, Summary},
    wire::{ToSubmitter, ToWorker},
};

use self::{
    job::{Job, Stage},
    pool::Pool,
};
use crate::record::{Ended, Stored, Tensor, Write};

/// How long a job's results are kept.
pub const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a job whose inputs have stopped arriving is kept.
pub const UPLOAD_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// The unfinished jobs of one broker.
pub const UNFINISHED_JOBS: usize = 10_000;
/// How often progress is reported and stalls are looked for.
const TICK: Duration = Duration::from_millis(100);
/// How often jobs are checked for expiry.
const SWEEP: Duration = Duration::from_secs(600);

/// Names a connection. The server never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u64);

/// What a broker wants done. Those for one peer, and the writes, must happen in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Send this to a peer.
    Send(PeerId, Outgoing),
    /// Make this change to a job durable, then hand the receipt to [`Broker::handle_written`].
    Write(Write, Receipt),
}

/// Something for a peer.
#[derive(Clone, Debug, PartialEq)]
pub enum Outgoing {
    /// A message for a worker.
    Worker(ToWorker),
    /// A message for a submitter.
    Submitter(ToSubmitter),
    /// A `Data` message with these bytes, which are in the store.
    Data(JobId, Tensor, Slice),
}

/// Says what waits for a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The job that the write changes.
    pub job: JobId,
    then: Then,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Then {
    Nothing,
    Uploaded(PeerId, u64),
    Settle(PeerId, LeaseId),
    End,
}

/// A broker's state machine.
#[derive(Debug)]
pub struct Broker {
    /// Seals leases. It outlives the process, so that they do too.
    key: [u8; 32],
    next_lease: u64,
    jobs: BTreeMap<JobId, Job>,
    /// The unfinished jobs, oldest first.
    queue: VecDeque<JobId>,
    /// Each with the time at which it is removed.
    ended: BTreeMap<JobId, (Ended, Instant)>,
    pool: Pool,
    next_tick: Instant,
    next_sweep: Instant,
    effects: VecDeque<Effect>,
}

impl Broker {
    /// Takes up the `stored` jobs, oldest first. `seed` must differ from one start to the next.
    pub fn new(key: [u8; 32], seed: u64, stored: Vec<Stored>, now: Instant) -> Self {
        let (jobs, queue, ended, pool, effects) = Default::default();
        let (next_lease, next_tick, next_sweep) = (seed >> 1, now, now);
        let mut broker =
            Self { key, next_lease, jobs, queue, ended, pool, next_tick, next_sweep, effects };
        for job in stored {
            match job {
                Stored::Ended(ended, age) => {
                    let expiry = now + RETENTION.saturating_sub(age);
                    broker.ended.insert(ended.status.job, (ended, expiry));
                }
                Stored::Unfinished(job) => {
                    let (id, uploaded) = (job.id, job.uploaded);
                    broker.queue.push_back(id);
                    broker.jobs.insert(id, Job::new(*job, now));
                    broker.start_if_uploaded(id, uploaded, now);
                }
            }
        }
        broker
    }

    /// A write is durable, or has failed for this reason. That of an end gives what was stored.
    pub fn handle_written(
        &mut self,
        receipt: Receipt,
        outcome: Result<Option<Ended>, String>,
        now: Instant,
    ) {
        let Receipt { job, then } = receipt;
        match (outcome, then) {
            (Err(reason), _) => self.fail_unwritten(job, &reason, now),
            (Ok(_), Then::Uploaded(peer, bytes)) => {
                self.tell_submitter(peer, ToSubmitter::Uploaded(job, bytes));
                self.start_if_uploaded(job, bytes, now);
            }
            (Ok(_), Then::Settle(peer, lease)) => self.tell_worker(peer, ToWorker::Settled(lease)),
            (Ok(Some(ended)), Then::End) => self.retire(ended, now),
            (Ok(_), Then::Nothing | Then::End) => {}
        }
    }

    /// Input that a worker was to get cannot be read. That is no fault if the job has just ended.
    pub fn handle_unreadable(&mut self, job: JobId, reason: &str, now: Instant) {
        self.end(job, Ending::Failed(format!("the broker cannot read its input: {reason}")), now);
    }

    /// Fails a job that the store cannot write. What is durable of it is left alone, and goes on
    /// after a restart.
    fn fail_unwritten(&mut self, id: JobId, reason: &str, now: Instant) {
        let Some(job) = self.jobs.get(&id) else { return };
        let ending = Ending::Failed(format!("the broker cannot store it: {reason}"));
        let (plan, status) = (job.brief.id, job.status(Phase::Ended(ending)));
        self.recall(plan);
        self.retire(Ended { status, outputs: Vec::new() }, now);
        self.schedule_all(now);
    }

    /// A connection has ended. Leaving is not failing: its leases go back at no cost to the job.
    pub fn handle_disconnected(&mut self, peer: PeerId, now: Instant) {
        let devices: Vec<_> = self.pool.of(peer).map(|(key, _)| key).collect();
        for job in self.jobs.values_mut() {
            job.followers.remove(&peer);
            job.briefed.remove(&peer);
        }
        self.withdraw(&devices, now);
    }

    /// The time that [`Self::poll_timeout`] named has come.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.next_tick = now + TICK;
        self.find_stalls(now);
        self.report_progress();
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP;
            self.sweep(now);
        }
    }

    /// When to call [`Self::handle_timeout`].
    pub fn poll_timeout(&self) -> Instant {
        if self.jobs.is_empty() { self.next_sweep } else { self.next_tick }
    }

    /// The next thing to do.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    fn start_if_uploaded(&mut self, id: JobId, durable: u64, now: Instant) {
        if let Some(job) = self.jobs.get_mut(&id)
            && matches!(job.stage, Stage::Uploading(_))
            && durable == job.plan().upload_bytes()
        {
            job.stage = Stage::Running;
            self.end_if_complete(id, now);
            self.schedule_all(now);
        }
    }

    fn end_if_complete(&mut self, id: JobId, now: Instant) {
        if let Some(job) = self.jobs.get(&id).filter(|job| job.is_complete()) {
            let workers = job.contributions.values().cloned().collect();
            self.end(id, Ending::Done(Summary { tasks: job.tasks, workers }), now);
        }
    }

    /// Stops a job's work. Its followers hear of it once that is durable.
    fn end(&mut self, id: JobId, ending: Ending, now: Instant) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.stage != Stage::Ending) else {
            return;
        };
        job.stage = Stage::Ending;
        let (brief, status) = (job.brief.clone(), job.status(Phase::Ended(ending)));
        self.recall(brief.id);
        self.write(id, Write::End(brief, status), Then::End);
        self.schedule_all(now);
    }

    fn retire(&mut self, ended: Ended, now: Instant) {
        let id = ended.status.job;
        self.queue.retain(|&queued| queued != id);
        for peer in self.jobs.remove(&id).map(|job| job.followers).unwrap_or_default() {
            self.tell_submitter(peer, ToSubmitter::Status(ended.status.clone()));
        }
        self.ended.insert(id, (ended, now + RETENTION));
    }

    /// Takes back every lease on a plan that is over.
    fn recall(&mut self, plan: PlanId) {
        let briefed = self.jobs.get_mut(&plan.job).map(|job| std::mem::take(&mut job.briefed));
        for peer in briefed.unwrap_or_default() {
            for (_, device) in self.pool.of(peer) {
                device.leases.retain(|active| active.lease.plan != plan);
                device.stalled &= !device.leases.is_empty();
            }
            self.tell_worker(peer, ToWorker::Forget(plan));
        }
    }

    fn sweep(&mut self, now: Instant) {
        let expired: Vec<_> = self.ended.extract_if(.., |_, (_, expiry)| *expiry <= now).collect();
        expired.into_iter().for_each(|(id, _)| self.write(id, Write::Remove, Then::Nothing));
        let is_abandoned = |job: &&Job| matches!(job.stage, Stage::Uploading(heard) if heard + UPLOAD_PATIENCE <= now);
        for id in self.jobs.values().filter(is_abandoned).map(Job::id).collect::<Vec<_>>() {
            self.end(id, Ending::Failed("its inputs stopped arriving".into()), now);
        }
    }

    /// The job that `plan` belongs to, if it is running under that plan.
    fn running(jobs: &mut BTreeMap<JobId, Job>, plan: PlanId) -> Option<&mut Job> {
        jobs.get_mut(&plan.job).filter(|job| job.stage == Stage::Running && job.brief.id == plan)
    }

    fn write(&mut self, job: JobId, write: Write, then: Then) {
        self.effects.push_back(Effect::Write(write, Receipt { job, then }));
    }

    fn tell_worker(&mut self, peer: PeerId, message: ToWorker) {
        self.effects.push_back(Effect::Send(peer, Outgoing::Worker(message)));
    }

    fn tell_submitter(&mut self, peer: PeerId, message: ToSubmitter) {
        self.effects.push_back(Effect::Send(peer, Outgoing::Submitter(message)));
    }
}
