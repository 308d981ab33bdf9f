//! The broker's decisions. Messages, completed writes and the time go in; [`Effect`]s come out.
//!
//! The state here runs ahead of the store, but nothing is acknowledged to a peer before the write
//! that it depends on has come back through [`Broker::handle_written`].

mod active;
mod blame;
mod callers;
mod census;
mod conduct;
mod ending;
mod inquiries;
mod items;
mod job;
mod overruns;
mod pace;
mod pool;
mod quotas;
mod results;
mod schedule;
mod submitters;
#[cfg(test)]
mod tests;
mod workers;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use pitchin_core::{
    access::InviteId,
    blob::{Digest, Slice},
    census::Totals,
    id::{JobId, LeaseId, PlanId},
    job::Ending,
    wire::{ToSubmitter, ToWorker},
};

pub use self::{callers::Caller, census::Gauges};
use self::{
    census::Throughput,
    ending::Kept,
    job::{Job, Stage},
    pool::{DeviceKey, Pool},
    quotas::{Charge, Quotas},
};
use crate::record::{Stored, Tensor, Unfinished, Write, Written};

/// How long a job's results are kept.
pub const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a job whose inputs have stopped arriving is kept.
pub const UPLOAD_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// The same for a job from a public link, whose visitors often just leave.
pub const VISITOR_PATIENCE: Duration = Duration::from_secs(60);
/// The unfinished jobs of one broker.
pub const UNFINISHED_JOBS: usize = 10_000;
/// Those of one submitter's link.
pub const UNFINISHED_OF_A_LINK: usize = 1000;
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
    /// An `Identity` message for these bytes of input.
    Identity(JobId, Slice),
    /// A `Plan` message for the job of this name, whose plan is in the store.
    Plan(JobId, String),
}

/// Says what waits for a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The job that the write changes.
    pub job: JobId,
    /// Whether nothing is held up by it, so that it may wait a moment to share a later commit.
    pub can_wait: bool,
    then: Then,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Then {
    Nothing,
    Uploaded(PeerId, u64),
    Settle(DeviceKey, LeaseId),
    Revised,
    Advanced(PlanId),
    Snapshot(PeerId),
    End,
    Removed(Option<PeerId>),
}

/// A broker's state machine.
#[derive(Debug)]
pub struct Broker {
    /// Seals leases. It outlives the process, so that they do too.
    key: [u8; 32],
    next_lease: u64,
    next_turn: u64,
    jobs: BTreeMap<JobId, Job>,
    /// Every job that has items to lease, and some that no longer have, by their turn.
    ready: BTreeMap<u64, JobId>,
    /// Which peer follows, or has been briefed on, which unfinished job.
    ties: BTreeSet<(PeerId, JobId)>,
    ended: BTreeMap<JobId, Kept>,
    /// The digest of the inputs of each job that can be resumed, by that of its spec.
    resumable: BTreeMap<(Digest, JobId), Digest>,
    pool: Pool,
    /// Why each worker that has been told so is idle.
    idle: BTreeMap<PeerId, String>,
    /// When each public link submitted its last minute's jobs.
    visits: BTreeMap<InviteId, VecDeque<Instant>>,
    quotas: Quotas,
    totals: Totals,
    throughput: Throughput,
    next_tick: Instant,
    next_sweep: Instant,
    effects: VecDeque<Effect>,
}

impl Broker {
    /// Takes up the `stored` jobs, oldest first. `seed` must differ from one start to the next.
    pub fn new(key: [u8; 32], seed: u64, stored: Vec<Stored>, now: Instant) -> Self {
        let mut broker = Self {
            key,
            next_lease: seed >> 1,
            next_turn: 0,
            jobs: BTreeMap::new(),
            ready: BTreeMap::new(),
            ties: BTreeSet::new(),
            ended: BTreeMap::new(),
            resumable: BTreeMap::new(),
            pool: Pool::default(),
            idle: BTreeMap::new(),
            visits: BTreeMap::new(),
            quotas: Quotas::default(),
            totals: Totals::default(),
            throughput: Throughput::new(now),
            next_tick: now,
            next_sweep: now,
            effects: VecDeque::new(),
        };
        for job in stored {
            match job {
                Stored::Ended(record, age) => {
                    let (id, expiry) = (record.status.job, now + RETENTION.saturating_sub(age));
                    broker
                        .resumable
                        .extend(record.fingerprint.map(|it| ((it.spec, id), it.inputs)));
                    broker.next_turn += 1;
                    broker.quotas.charge(id, Charge::ended(&record));
                    broker
                        .ended
                        .insert(id, Kept { record: *record, turn: broker.next_turn, expiry });
                }
                Stored::Unfinished(job) => {
                    let (id, uploaded) = (job.id, job.uploaded);
                    broker.enrol(*job, now);
                    broker.start_if_uploaded(id, uploaded, now);
                }
            }
        }
        broker
    }

    /// A write is durable, or has failed for this reason.
    pub fn handle_written(
        &mut self,
        receipt: Receipt,
        outcome: Result<Written, String>,
        now: Instant,
    ) {
        let Receipt { job, then, .. } = receipt;
        match (outcome, &then) {
            (outcome, &Then::Removed(peer)) => self.removed(job, peer, outcome.map(drop)),
            (Err(reason), _) => self.fail_unwritten(job, &reason, now),
            (Ok(_), &Then::Uploaded(peer, bytes)) => {
                self.tell_submitter(peer, ToSubmitter::Uploaded(job, bytes));
                self.start_if_uploaded(job, bytes, now);
            }
            (Ok(_), &Then::Settle((peer, _), lease)) => {
                self.tell_worker(peer, ToWorker::Settled(lease));
            }
            (Ok(_), Then::Revised) => self.start_if(job, |job| job.stage == Stage::Revising, now),
            (Ok(Written::Ready(ready, failure)), &Then::Advanced(plan)) => {
                self.advanced(plan, ready, failure, now);
            }
            (Ok(Written::Ready(ready, _)), &Then::Snapshot(peer)) => {
                self.jobs.entry(job).and_modify(|job| job.snapshot = ready.clone());
                self.tell_submitter(peer, ToSubmitter::Snapshot(job, ready));
            }
            (Ok(Written::Ended(record)), Then::End) => self.retire(*record, now),
            (Ok(_), _) => {}
        }
        if let Then::Settle(device, _) = then {
            self.settled(device, now);
        }
    }

    /// Input that a worker was to get cannot be read. That is no fault if the job has just ended.
    pub fn handle_unreadable(&mut self, job: JobId, reason: &str, now: Instant) {
        self.end(job, Ending::Failed(format!("the broker cannot read its input: {reason}")), now);
    }

    /// A connection has ended. Leaving is not failing: its leases go back at no cost to the job.
    pub fn handle_disconnected(&mut self, peer: PeerId, now: Instant) {
        let devices = self.pool.keys_of(peer);
        if let Some(device) = devices.first().map(|key| &self.pool.devices[key]) {
            tracing::info!(peer = peer.0, worker = device.worker_name, "worker left");
        }
        self.remove(&devices, now);
        self.idle.remove(&peer);
        for id in self.jobs_of(peer) {
            self.ties.remove(&(peer, id));
            if let Some(job) = self.jobs.get_mut(&id) {
                job.followers.remove(&peer);
                job.briefed.remove(&peer);
            }
        }
    }

    /// The time that [`Self::poll_timeout`] named has come.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.next_tick = now + TICK;
        self.watch_uploads(now);
        self.watch_devices(now);
        self.watch_suspects(now);
        self.watch_long_items(now);
        self.report_progress();
        self.explain_idleness();
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP;
            self.pool.forget_the_departed(now);
            self.sweep(now);
        }
    }

    /// When to call [`Self::handle_timeout`].
    pub fn poll_timeout(&self) -> Instant {
        let is_benched = |device: &pool::Device| device.conduct.bench.is_some();
        let is_quiet = self.jobs.is_empty()
            && self.idle.is_empty()
            && !self.pool.devices.values().any(is_benched);
        if is_quiet { self.next_sweep } else { self.next_tick }
    }

    /// The next thing to do.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    fn enrol(&mut self, stored: Unfinished, now: Instant) -> &mut Job {
        self.next_turn += 1;
        let Unfinished { id, owner, ref spec, ref plan, delivered, .. } = stored;
        self.quotas.charge(id, Charge::unfinished(owner, (spec, plan), delivered));
        self.jobs.entry(stored.id).or_insert(Job::new(stored, self.next_turn, now))
    }

    fn jobs_of(&self, peer: PeerId) -> Vec<JobId> {
        self.ties.range((peer, JobId(0))..=(peer, JobId(u64::MAX))).map(|&(_, id)| id).collect()
    }

    /// Starts a job if `readable` is all of its inputs' bytes.
    fn start_if_uploaded(&mut self, id: JobId, readable: u64, now: Instant) {
        let is_uploaded = |job: &Job| {
            matches!(job.stage, Stage::Uploading(_)) && readable == job.plan().upload_bytes()
        };
        self.start_if(id, is_uploaded, now);
    }

    fn start_if(&mut self, id: JobId, is_due: impl Fn(&Job) -> bool, now: Instant) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| is_due(job)) {
            job.stage = Stage::Running;
            self.resumable.insert((job.fingerprint.spec, id), job.fingerprint.inputs);
            self.conclude(id, now);
            self.offer(id, now);
        }
    }

    /// The job that `plan` belongs to, if it is running under that plan.
    fn running(jobs: &mut BTreeMap<JobId, Job>, plan: PlanId) -> Option<&mut Job> {
        jobs.get_mut(&plan.job).filter(|job| job.stage == Stage::Running && job.brief.id == plan)
    }

    fn write(&mut self, job: JobId, write: Write, then: Then) {
        self.quotas.note(job, &write);
        // A small job runs without waiting for these, and is often done within that moment.
        let can_wait =
            matches!(write, Write::Create(..) | Write::Input(_)) && self.jobs[&job].is_small();
        self.effects.push_back(Effect::Write(write, Receipt { job, can_wait, then }));
    }

    fn tell_worker(&mut self, peer: PeerId, message: ToWorker) {
        self.effects.push_back(Effect::Send(peer, Outgoing::Worker(message)));
    }

    fn tell_submitter(&mut self, peer: PeerId, message: ToSubmitter) {
        self.effects.push_back(Effect::Send(peer, Outgoing::Submitter(message)));
    }
}
