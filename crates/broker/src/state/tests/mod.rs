//! The broker against scripted peers, on a virtual clock.

mod blame;
mod jobs;
mod leases;
mod overruns;
mod pool;
mod quotas;
mod results;
mod streams;
mod walk;

use pitchin_core::{
    JobSpec, Profile,
    blob::Blob,
    id::WorkerId,
    job::{Phase, Ready, Status, Summary},
    plan::Items,
    wire::{Abandonment, Brief, Cause, Delivery, FromWorker, Lease, Refusal},
};

use super::*;
use crate::{
    fixtures::{self, kernel, profile, spec},
    record::Ended,
};

const JOB: JobId = JobId(1);
const PLAN: PlanId = PlanId { job: JOB, revision: 0 };
const SUBMITTER: PeerId = PeerId(0);
const A: PeerId = PeerId(1);
const B: PeerId = PeerId(2);
const C: PeerId = PeerId(3);
fn admin() -> Caller {
    Caller { invite: None, grant: pitchin_core::access::Grant::Admin.into(), quota: None }
}

const SECOND: Duration = Duration::from_secs(1);

/// A broker with its effects sorted into queues. Writes wait until a test commits them.
struct Rig {
    broker: Broker,
    now: Instant,
    to_workers: VecDeque<(PeerId, Outgoing)>,
    to_submitter: VecDeque<Outgoing>,
    /// Why workers were told that they are idle.
    idle: Vec<(PeerId, Option<String>)>,
    writes: Vec<(Write, Receipt)>,
    /// What the tasks of an each job have come to, for a test that keeps count.
    tallies: Vec<(Items, pitchin_core::task::Tally)>,
}

/// The steps that finish a task of the usual kernel.
fn task(items: &Items) -> Vec<Delivery> {
    let rows = vec![0; 4 * (items.end - items.start) as usize];
    vec![Delivery::Part(Blob::new(rows.into())), Delivery::Finished(None)]
}

/// The tasks whose results these writes keep.
fn kept(writes: &[Write]) -> Vec<Items> {
    let tasks = writes.iter().filter_map(|write| match write {
        Write::Results { tasks, .. } => Some(tasks.clone()),
        _ => None,
    });
    tasks.flatten().collect()
}

fn pinned(items: u64, task_size: u64) -> JobSpec {
    JobSpec { task_size: Some(task_size), ..spec(items) }
}

impl Rig {
    /// A broker that has just started, and has found these jobs.
    fn start(seed: u64, stored: Vec<Stored>) -> Self {
        let now = Instant::now();
        let (to_workers, to_submitter, idle, writes, tallies) = Default::default();
        let broker = Broker::new([7; 32], seed, stored, now);
        let mut rig = Self { broker, now, to_workers, to_submitter, idle, writes, tallies };
        rig.act(|_, _| ());
        rig
    }

    fn with_jobs(jobs: impl IntoIterator<Item = Unfinished>) -> Self {
        Self::start(0, jobs.into_iter().map(Box::new).map(Stored::Unfinished).collect())
    }

    /// A broker that runs `JOB`.
    fn running(spec: JobSpec) -> Self {
        Self::with_jobs([fixtures::uploaded(JOB, spec, &kernel(4))])
    }

    fn act<T>(&mut self, act: impl FnOnce(&mut Broker, Instant) -> T) -> T {
        let outcome = act(&mut self.broker, self.now);
        while let Some(effect) = self.broker.poll_effect() {
            match effect {
                Effect::Send(SUBMITTER, outgoing) => self.to_submitter.push_back(outgoing),
                Effect::Send(peer, Outgoing::Worker(ToWorker::Idle(why))) => {
                    self.idle.push((peer, why))
                }
                Effect::Send(peer, outgoing) => self.to_workers.push_back((peer, outgoing)),
                Effect::Write(write, receipt) => self.writes.push((write, receipt)),
            }
        }
        outcome
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        if self.broker.poll_timeout() <= self.now {
            self.act(Broker::handle_timeout);
        }
    }

    fn commit(&mut self) -> Vec<Write> {
        let writes = std::mem::take(&mut self.writes).into_iter().map(|(write, receipt)| {
            let written = match &write {
                Write::End(brief, ended) => {
                    let (buffers, mut ended) = (brief.plan.buffers.iter(), ended.clone());
                    let bytes =
                        buffers.map(|it| it.bytes * u64::from(it.output.is_some())).collect();
                    ended.status.ready = Ready { bytes, ..ended.status.ready };
                    Written::Ended(ended)
                }
                _ => Written::Done,
            };
            self.act(|broker, now| broker.handle_written(receipt, Ok(written), now));
            write
        });
        writes.collect()
    }

    fn try_send(&mut self, peer: PeerId, message: FromWorker) -> Result<(), Refusal> {
        self.act(|broker, now| broker.handle_worker(peer, message, now))
    }

    fn send(&mut self, peer: PeerId, message: FromWorker) {
        self.try_send(peer, message).unwrap();
    }

    /// Registers `peer` as the worker that first came as `first`.
    fn register(&mut self, peer: PeerId, first: PeerId, device: Profile, held: &[Lease]) {
        let (id, name) = (WorkerId(first.0), format!("worker {}", first.0));
        self.send(
            peer,
            FromWorker::Register { id, name, devices: vec![device], held: held.into() },
        );
    }

    fn join(&mut self, peer: PeerId) {
        self.register(peer, peer, profile(), &[]);
    }

    /// Joins, and takes a brief and a lease.
    fn enlist(&mut self, peer: PeerId) -> Lease {
        self.join(peer);
        self.first_lease(peer)
    }

    fn leave(&mut self, peer: PeerId) {
        self.act(|broker, now| broker.handle_disconnected(peer, now));
    }

    fn finish(&mut self, peer: PeerId, lease: &Lease) {
        let steps = lease.tasks().flat_map(|items| task(&items)).collect();
        self.send(peer, FromWorker::Deliver(lease.id, steps));
    }

    /// Gives up a lease, and sees it settled.
    fn abandon(&mut self, peer: PeerId, lease: &Lease, why: Abandonment) {
        self.send(peer, FromWorker::Deliver(lease.id, vec![Delivery::Abandoned(why)]));
        self.commit();
        let settled = (peer, Outgoing::Worker(ToWorker::Settled(lease.id)));
        let position = self.to_workers.iter().position(|sent| *sent == settled);
        self.to_workers.remove(position.expect("the lease is settled"));
    }

    #[track_caller]
    fn next(&mut self, peer: PeerId) -> ToWorker {
        match self.to_workers.pop_front() {
            Some((to, Outgoing::Worker(message))) if to == peer => message,
            other => panic!("expected a message for {peer:?}, found {other:?}"),
        }
    }

    #[track_caller]
    fn brief(&mut self, peer: PeerId) -> Brief {
        match self.next(peer) {
            ToWorker::Brief(brief) => (*brief).clone(),
            other => panic!("expected a brief, found {other:?}"),
        }
    }

    #[track_caller]
    fn lease(&mut self, peer: PeerId) -> Lease {
        match self.next(peer) {
            ToWorker::Lease(lease) => lease,
            other => panic!("expected a lease, found {other:?}"),
        }
    }

    #[track_caller]
    fn first_lease(&mut self, peer: PeerId) -> Lease {
        self.brief(peer);
        self.lease(peer)
    }

    /// All the leases that have been given, whatever else was sent.
    fn leases(&mut self) -> Vec<(PeerId, Lease)> {
        let leases = self.to_workers.drain(..).filter_map(|sent| match sent {
            (peer, Outgoing::Worker(ToWorker::Lease(lease))) => Some((peer, lease)),
            _ => None,
        });
        leases.collect()
    }

    /// What a submitter that begins to follow `JOB` now is told, once all writes are durable.
    fn status(&mut self) -> Status {
        let spec = Box::new(spec(1));
        self.act(|broker, now| {
            broker.handle_submit((SUBMITTER, &admin()), JOB, spec, &[kernel(4)], now)
        })
        .unwrap();
        self.commit();
        self.act(|broker, _| broker.report_progress());
        self.leave(SUBMITTER);
        let status = self.to_submitter.drain(..).find_map(|outgoing| match outgoing {
            Outgoing::Submitter(ToSubmitter::Status(status)) => Some(status),
            _ => None,
        });
        status.unwrap()
    }

    #[track_caller]
    fn failure(&mut self) -> String {
        match self.status().phase {
            Phase::Ended(Ending::Failed(reason)) => reason,
            other => panic!("the job has not failed: {other:?}"),
        }
    }

    /// Asserts that no message is left.
    #[track_caller]
    fn quiet(&self) {
        assert_eq!((&self.to_workers, &self.to_submitter), (&[].into(), &[].into()));
    }
}
