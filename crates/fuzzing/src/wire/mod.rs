//! No conversation panics a broker, or leaves it unable to serve a job. The bytes are a list of
//! [`Step`]s, and the broker is the real state machine over a real store.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use pitchin_broker::{
    Durability,
    record::Write,
    state::{Broker, Caller, Effect, Outgoing, PeerId},
    store::{self, Reader, Writer},
};
use pitchin_core::{
    JobSpec, Plan,
    access::{Grant, InviteId},
    blob::{self, Blob},
    command::Outcome,
    id::{JobId, PlanId},
    job::State,
    plan::{Return, Role},
    records,
    reflection::Fault,
    task::{Failure, Tally, Verdict},
    wire::{self, Brief, Delivery, FromSubmitter, FromWorker, Hello, Lease, ToSubmitter, ToWorker},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::TempDir;

pub use self::seeds::{device, seeds};
use crate::job_file::reflect;

mod seeds;

const SUBMITTER: PeerId = PeerId(2);
/// The jobs that are larger are planned and leased, but their bytes would slow the search.
const JOB_BYTES: u64 = 1 << 20;

/// One thing that happens to a broker. A mutation cannot find a blob's hash or a lease's id, so two
/// of the steps fill those in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// A message from the submitter, with a link that has a quota or with the admin's.
    Submitter(bool, FromSubmitter),
    /// A message from one of two workers.
    Worker(bool, FromWorker),
    /// All inputs that are due arrive.
    Upload,
    /// A worker answers the first task of its oldest lease.
    Answer(bool, Answer),
    /// A worker's connection ends, and with the next it brings its leases.
    Rejoin(bool),
    /// This many seconds pass.
    Wait(u16),
    /// A peer's first message.
    Hello(Bytes),
    /// What a worker is sent.
    ToWorker(ToWorker),
    /// What a submitter is sent.
    ToSubmitter(ToSubmitter),
}

/// A task's result, with rows of the right size.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// How many of its items it has not run, and the entries and failures of the others.
    tally: Tally,
    /// What it returns where the plan foresees no size, if not something that is well formed.
    bytes: Option<Bytes>,
    /// What it ends with, if not with success.
    last: Option<Delivery>,
}

/// A broker, and what its peers know.
struct Pool<'a> {
    broker: Broker,
    store: &'a mut (Writer, Reader, TempDir),
    now: Instant,
    /// The plan of every job that was created, and the bytes of its inputs that are in.
    jobs: BTreeMap<JobId, (Plan, u64)>,
    briefs: BTreeMap<PlanId, Arc<Brief>>,
    leases: [VecDeque<Lease>; 2],
    transcript: Transcript,
}

/// What a broker has said.
#[derive(Default)]
pub struct Transcript {
    /// To the first worker.
    pub to_worker: Vec<ToWorker>,
    /// To the submitter.
    pub to_submitter: Vec<ToSubmitter>,
    /// The jobs that it has called done.
    pub done: BTreeSet<JobId>,
}

/// Plays `bytes` to a broker.
pub fn check(bytes: &[u8]) {
    play(bytes);
}

/// Plays the steps in `bytes`, up to the first that does not decode.
pub fn play(mut bytes: &[u8]) -> Transcript {
    thread_local!(static STORE: RefCell<(Writer, Reader, TempDir)> = {
        let folder = TempDir::new().expect("there is a temporary folder");
        let (writer, reader, _) = store::open(folder.path(), Durability::Scratch).expect("it is new");
        RefCell::new((writer, reader, folder))
    });
    STORE.with_borrow_mut(|store| {
        let (now, (jobs, briefs, leases, transcript)) = (Instant::now(), Default::default());
        let broker = Broker::new([7; 32], 0, Vec::new(), now);
        let mut pool = Pool { broker, store, now, jobs, briefs, leases, transcript };
        while let Some(step) = next_step(&mut bytes) {
            pool.take(step);
            pool.settle();
        }
        pool.store.0.commit(&Vec::from_iter(pool.jobs.keys().map(|&id| (id, &Write::Remove))));
        pool.transcript
    })
}

/// Has the product's decoder find where the step ends.
fn next_step(bytes: &mut &[u8]) -> Option<Step> {
    let rest = match wire::decode::<Step>(bytes) {
        Ok(_) => 0,
        Err(wire::Malformed::Trailing(rest)) => rest,
        Err(_) => return None,
    };
    wire::decode(bytes.split_off(..bytes.len() - rest)?).ok()
}

fn assert_round_trip<T: Serialize + DeserializeOwned>(message: &T) {
    let bytes = wire::encode(message);
    assert_eq!(wire::encode(&wire::decode::<T>(&bytes).expect("it was just encoded")), bytes);
}

impl Pool<'_> {
    fn take(&mut self, step: Step) {
        assert_round_trip(&step);
        match step {
            Step::Submitter(is_admin, message) => self.submitter(is_admin, message),
            Step::Worker(which, message) => self.worker(which, message),
            Step::Upload => {
                for (id, (plan, mut at)) in self.jobs.clone() {
                    for slice in plan.uploads(at).take_while(|slice| slice.size() <= JOB_BYTES) {
                        let blob = Blob::new(vec![1; slice.size() as usize].into());
                        self.submitter(true, FromSubmitter::Upload(id, at, blob));
                        at += slice.size();
                    }
                }
            }
            Step::Answer(which, answer) => {
                self.answer(which, answer);
            }
            Step::Rejoin(which) => {
                self.broker.handle_disconnected(PeerId(which.into()), self.now);
                let held = self.leases[usize::from(which)].clone();
                self.worker(which, seeds::register(which, held.into()));
            }
            Step::Wait(seconds) => {
                self.now += Duration::from_secs(seconds.into());
                self.broker.handle_timeout(self.now);
            }
            Step::Hello(bytes) => Hello::decode(&bytes).iter().for_each(assert_round_trip),
            Step::ToWorker(ToWorker::Brief(brief)) if brief.plan.is_sound() => {
                let items = 0..brief.plan.items;
                brief.plan.needs(&items);
                brief.plan.inputs_of(&items).take(64).for_each(drop);
            }
            Step::ToWorker(_) | Step::ToSubmitter(_) => {}
        }
    }

    fn submitter(&mut self, is_admin: bool, message: FromSubmitter) {
        let caller = match is_admin {
            true => Caller { invite: None, grant: Grant::Admin.into(), quota: None },
            false => {
                let (invite, quota) = (Some(InviteId(1)), Some(JOB_BYTES / 8));
                Caller { invite, grant: Grant::Submitter.into(), quota }
            }
        };
        let kernels = |spec: &JobSpec| spec.kernels().iter().map(reflect).collect();
        let Some(kernels): Option<Vec<_>> = (if let FromSubmitter::Submit(_, spec) = &message {
            kernels(spec)
        } else {
            Some(Vec::new())
        }) else {
            return;
        };
        if self.broker.handle_submitter((SUBMITTER, &caller), message, &kernels, self.now).is_err()
        {
            self.broker.handle_disconnected(SUBMITTER, self.now);
        }
    }

    fn worker(&mut self, which: bool, message: FromWorker) {
        if self.broker.handle_worker(PeerId(which.into()), message, self.now).is_err() {
            self.broker.handle_disconnected(PeerId(which.into()), self.now);
        }
    }

    fn answer(&mut self, which: bool, Answer { tally, bytes, last }: Answer) -> Option<()> {
        let leases = &mut self.leases[usize::from(which)];
        let lease = leases.iter_mut().find(|lease| !lease.items.is_empty())?;
        let (plan, mut task) = (&self.briefs[&lease.plan].plan, lease.first_task());
        lease.items.start = task.end;
        task.end = task.end.saturating_sub(tally.items).max(task.start);
        let tally = Tally { items: task.end - task.start, ..tally };
        let zeroes = |len: u64| (len <= JOB_BYTES).then(|| Bytes::from(vec![0; len as usize]));
        let outputs =
            plan.returned().map(|(_, buffer)| match (buffer.returns(&task), &buffer.role) {
                _ if buffer.bytes > JOB_BYTES && plan.command.is_none() => None,
                (Return::Rows(rows), _) => zeroes(rows.end - rows.start),
                (Return::Copy, _) => zeroes(buffer.bytes),
                (_, Role::Append { .. }) => {
                    zeroes(tally.entries.saturating_mul(buffer.entry_bytes()))
                }
                (_, Role::Failures) if tally.failures == 0 => zeroes(0),
                _ if bytes.is_some() => bytes.clone(),
                (_, Role::Failures) => Some(
                    records::framed([Failure::new(task.start, Verdict::Exit(1), b"no")]).into(),
                ),
                (_, Role::Outcomes) => {
                    Some(records::framed(task.clone().take(64).map(|_| Outcome::default())).into())
                }
                _ => zeroes(0),
            });
        let outputs: Vec<_> = outputs.collect::<Option<_>>()?;
        let sizes = outputs.iter().map(|bytes| bytes.len() as u64).collect();
        let manifest = plan.streams().then_some(Delivery::Manifest(tally, sizes));
        let parts =
            outputs.into_iter().filter(|it| !it.is_empty()).map(Blob::new).map(Delivery::Part);
        let steps =
            manifest.into_iter().chain(parts).chain(last.or(Some(Delivery::Finished(None))));
        let message = FromWorker::Deliver(lease.id, steps.collect());
        self.worker(which, message);
        Some(())
    }

    /// Carries out the effects until there are none.
    fn settle(&mut self) {
        while let Some(effect) = self.broker.poll_effect() {
            match effect {
                Effect::Send(peer, outgoing) => self.receive(peer, outgoing),
                Effect::Write(write, receipt) => {
                    let outcome = match &write {
                        Write::End(brief, _) | Write::Snapshot(brief, _)
                            if brief.plan.command.is_none()
                                && brief.plan.buffers.iter().any(|it| it.bytes > JOB_BYTES) =>
                        {
                            Err("the disk is full".into())
                        }
                        _ => self.store.0.commit(&[(receipt.job, &write)]).remove(0),
                    };
                    if let Write::Create(brief, ..) = write {
                        self.jobs.insert(receipt.job, (brief.plan.clone(), 0));
                    }
                    self.broker.handle_written(receipt, outcome, self.now);
                }
            }
        }
    }

    fn receive(&mut self, peer: PeerId, outgoing: Outgoing) {
        match outgoing {
            Outgoing::Worker(message) => {
                let leases = &mut self.leases[peer.0 as usize];
                match &message {
                    ToWorker::Brief(brief) => {
                        assert!(brief.plan.is_sound());
                        self.briefs.insert(brief.id, brief.clone());
                    }
                    ToWorker::Lease(lease) | ToWorker::SmallLease(lease, _) => {
                        assert!(lease.items.end <= self.briefs[&lease.plan].plan.items);
                        leases.push_back(lease.clone());
                    }
                    ToWorker::Settled(id) => leases.retain(|lease| lease.id != *id),
                    ToWorker::Forget(plan) => leases.retain(|lease| lease.plan != *plan),
                    _ => {}
                }
                self.transcript.to_worker.extend((peer.0 == 0).then_some(message));
            }
            Outgoing::Submitter(message) => {
                match &message {
                    &ToSubmitter::Uploaded(id, bytes) => {
                        self.jobs.entry(id).and_modify(|(_, uploaded)| *uploaded = bytes);
                    }
                    ToSubmitter::Status(status) if status.phase.state() == State::Done => {
                        self.transcript.done.insert(status.job);
                        self.assert_readable(status.job, &status.ready.bytes);
                    }
                    _ => {}
                }
                self.transcript.to_submitter.push(message);
            }
            Outgoing::Data(job, tensor, slice) => {
                let bytes = self.store.1.read(job, tensor, &slice).ok();
                assert!(bytes.as_ref().is_none_or(|bytes| bytes.len() as u64 == slice.size()));
                self.transcript.to_worker.extend((peer.0 == 0).then_some(ToWorker::Data(bytes)));
            }
            Outgoing::Identity(..) | Outgoing::Plan(..) => {}
        }
    }

    /// Whatever its workers have sent, a job that is done has all the output that its status names.
    fn assert_readable(&self, job: JobId, sizes: &[u64]) {
        for slice in sizes.iter().enumerate().flat_map(|(at, &bytes)| blob::slices(at, 0..bytes)) {
            let read = self.store.1.read(job, pitchin_broker::record::Tensor::Output, &slice);
            assert!(read.is_ok(), "{slice:?}: {read:?}");
        }
    }
}

impl Answer {
    fn faulting(fault: Fault) -> Self {
        Self { last: Some(Delivery::Finished(Some(fault))), ..Self::default() }
    }
}
