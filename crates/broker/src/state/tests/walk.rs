//! A seeded random walk of the broker with a real store. Connections drop, workers freeze and the
//! broker restarts without its latest writes. Then all heals, and each job must end with its bytes.

use std::path::Path;

use bytes::Bytes;
use fastrand::Rng;
use pitchin_core::{
    Plan, blob,
    plan::Role,
    reflection::{Fault, FaultKind},
};

use super::*;
use crate::{
    Durability,
    fixtures::{SCALE, TOTAL, XS, YS},
    store::{self, Outcome, Reader, Writer},
};

/// A job with its data. Its kernel scales `xs` into `ys`, and counts its rows in `total`.
struct Case {
    spec: JobSpec,
    stride: usize,
    /// The starting value of each buffer.
    inputs: [Vec<u8>; 4],
    /// The row, if any, at which the kernel also reads row 0 of `xs`, and of `ys`.
    strays: [Option<u64>; 2],
    /// What the submitter has been told.
    uploaded: u64,
    ending: Option<Ending>,
}

impl Case {
    fn new(rng: &mut Rng) -> Self {
        let (items, stride) = (rng.u64(0..120), rng.choice([4, 4, 4, 4096]).unwrap());
        let task_size = rng.choice([None, None, Some(1), Some(7), Some(50)]).unwrap();
        let inputs = [items as usize * stride, 0, 4, 4].map(|len| {
            let mut bytes = vec![0; len];
            rng.fill(&mut bytes);
            bytes
        });
        let strays = [(); 2].map(|()| Some(rng.u64(1..120)).filter(|_| rng.bool()));
        let spec = JobSpec { task_size, ..fixtures::spec_with_total(items) };
        Self { spec, stride, inputs, strays, uploaded: 0, ending: None }
    }

    /// Runs some rows, given the starting value of `total` and the bytes of the buffers it holds.
    fn run(&self, rows: Items, total: &[u8], read: impl Fn(usize, usize) -> u8) -> [Vec<u8>; 2] {
        let (scale, mut ys) = (read(SCALE, 0), Vec::new());
        for row in rows.clone() {
            let from_xs = if self.strays[XS] == Some(row) { read(XS, 0) } else { 0 };
            let from_ys = if self.strays[YS] == Some(row) { ys[0] } else { 0 };
            let bytes = row as usize * self.stride..(row as usize + 1) * self.stride;
            ys.extend(bytes.map(|at| read(XS, at).wrapping_mul(scale) ^ from_xs ^ from_ys));
        }
        let total = u32::from_le_bytes(total.try_into().unwrap());
        [ys, total.wrapping_add(rows.count() as u32).to_le_bytes().into()]
    }

    /// What a device makes of a task, checks included.
    fn compute(&self, plan: &Plan, items: &Items, held: &[Vec<u8>; 4]) -> Vec<Delivery> {
        let rows = plan.buffers[YS].rows_of(items);
        for (buffer, kind) in [(XS, FaultKind::StrayRead), (YS, FaultKind::StrayWritten)] {
            let is_cut = matches!(plan.buffers[buffer].role, Role::Split { .. }) && rows.start > 0;
            if is_cut && self.strays[buffer].is_some_and(|row| rows.contains(&row)) {
                return vec![Delivery::Finished(Some(Fault {
                    kind,
                    pass: 0,
                    binding: Some(buffer),
                    line: 1,
                }))];
            }
        }
        let outputs = self.run(rows, &held[TOTAL], |buffer, at| held[buffer][at]);
        let parts = outputs.map(|bytes| Delivery::Part(Blob::new(bytes.into())));
        parts.into_iter().chain([Delivery::Finished(None)]).collect()
    }
}

struct Held {
    lease: Lease,
    /// The buffers, with zeroes where nothing was fetched.
    input: [Vec<u8>; 4],
    lacks: Vec<Slice>,
    /// Once it has run.
    results: Option<Vec<Delivery>>,
}

impl Held {
    fn fill(&mut self, slice: &Slice, bytes: &[u8]) {
        self.input[slice.buffer][slice.bytes.start as usize..][..bytes.len()]
            .copy_from_slice(bytes);
        self.lacks.retain(|other| other != slice);
    }
}

/// A worker that keeps to the protocol, and its connection.
#[derive(Default)]
struct Volunteer {
    peer: Option<PeerId>,
    frozen: bool,
    up: VecDeque<FromWorker>,
    down: VecDeque<Outgoing>,
    briefs: BTreeMap<PlanId, Plan>,
    held: BTreeMap<LeaseId, Held>,
    asked: VecDeque<(LeaseId, Slice)>,
    /// The leases that it had when it connected.
    brought: Vec<LeaseId>,
}

impl Volunteer {
    /// Asks for what a lease lacks, and delivers what it has, a few steps to a message.
    fn speak_of(&mut self, id: LeaseId) {
        let Held { lease, lacks, results, .. } = &self.held[&id];
        for slice in lacks {
            self.asked.push_back((id, slice.clone()));
            self.up.push_back(FromWorker::Fetch(lease.plan, slice.clone()));
        }
        let messages = results.iter().flat_map(|steps| steps.chunks(5));
        self.up.extend(messages.map(|steps| FromWorker::Deliver(id, steps.into())));
    }

    fn take(&mut self, lease: Lease, brought: Vec<(Slice, Bytes)>) {
        let (id, buffers) = (lease.id, &self.briefs[&lease.plan].buffers);
        let input = [XS, YS, SCALE, TOTAL].map(|index| vec![0; buffers[index].bytes as usize]);
        let sent = buffers.iter().enumerate().filter(|(_, buffer)| buffer.is_sent());
        let lacks = sent.flat_map(|(at, buffer)| blob::slices(at, buffer.body(&lease.items)));
        let mut held = Held { lacks: lacks.collect(), lease, input, results: None };
        brought.iter().for_each(|(slice, bytes)| held.fill(slice, bytes));
        assert!(self.held.insert(id, held).is_none());
        self.speak_of(id);
    }

    fn feed(&mut self, bytes: Option<Bytes>) {
        let (id, slice) = self.asked.pop_front().unwrap();
        let Some(held) = self.held.get_mut(&id) else { return };
        match bytes {
            Some(bytes) => held.fill(&slice, &bytes),
            // Others have finished it while its worker was away, and it is about to be settled.
            None => assert!(
                self.brought.contains(&id),
                "a lease is recalled before its input is denied"
            ),
        }
    }

    fn run_one(&mut self, cases: &[Case], give_up: bool) {
        let is_ready = |held: &&mut Held| held.lacks.is_empty() && held.results.is_none();
        let Some(Held { lease, input, results, .. }) = self.held.values_mut().find(is_ready) else {
            return;
        };
        let (case, plan) = (&cases[lease.plan.job.0 as usize], &self.briefs[&lease.plan]);
        let steps = results.insert(Vec::new());
        for items in lease.tasks() {
            let returned = || vec![Delivery::Abandoned(Abandonment::Returned)];
            let is_last = items.end == lease.items.end;
            steps.extend(if give_up && is_last {
                returned()
            } else {
                case.compute(plan, &items, input)
            });
            if !steps.last().unwrap().is_result() {
                break;
            }
        }
        let id = lease.id;
        self.speak_of(id);
    }
}

struct World<'a> {
    rng: Rng,
    folder: &'a Path,
    store: (Writer, Reader),
    rig: Rig,
    written: VecDeque<(Receipt, Outcome)>,
    cases: Vec<Case>,
    volunteers: [Volunteer; 3],
    peers: u64,
    /// The tasks whose results their workers were told that they could forget.
    settled: Vec<(JobId, Items)>,
}

impl<'a> World<'a> {
    fn new(seed: u64, folder: &'a Path) -> Self {
        let mut rng = Rng::with_seed(seed);
        let cases = (0..3).map(|_| Case::new(&mut rng)).collect();
        let (writer, reader, _) = store::open(folder, Durability::Scratch).unwrap();
        let (store, rig) = ((writer, reader), Rig::with_jobs([]));
        let (written, volunteers, peers, settled) = Default::default();
        Self { rng, folder, store, rig, written, cases, volunteers, peers, settled }
    }

    fn submit(&mut self) {
        for (id, case) in (0..).map(JobId).zip(&self.cases) {
            let (kernel, mut position) = ([kernel(case.stride as u32)], case.uploaded);
            let plan = Plan::new(&case.spec, &kernel).unwrap();
            self.rig.act(|broker, now| {
                broker
                    .handle_submit(
                        (SUBMITTER, &admin()),
                        id,
                        case.spec.clone().into(),
                        &kernel,
                        now,
                    )
                    .unwrap();
                for slice in plan.uploads(position) {
                    let blob = Blob::new(case.inputs[slice.buffer].clone().into());
                    broker.handle_upload((SUBMITTER, &admin()), id, position, blob, now).unwrap();
                    position += slice.size();
                }
            });
        }
    }

    /// Starts again from the store, which must have all that was acknowledged.
    fn restart(&mut self) {
        let (writer, reader, stored) = store::open(self.folder, Durability::Scratch).unwrap();
        for job in &stored {
            let Stored::Unfinished(job) = job else { continue };
            let case = &self.cases[job.id.0 as usize];
            assert!(case.ending.is_none() && job.uploaded >= case.uploaded);
            let mut settled = self.settled.iter().filter(|(id, _)| *id == job.id);
            assert!(!job.plan.is_cut() || settled.all(|(_, task)| job.done.overlaps(task)));
        }
        (self.store, self.rig) = ((writer, reader), Rig::start(self.rng.u64(..), stored));
        self.written.clear();
        self.volunteers.iter_mut().for_each(|volunteer| volunteer.peer = None);
        self.submit();
    }

    fn connect(&mut self, who: usize) {
        self.peers += 1;
        let volunteer = &mut self.volunteers[who];
        (volunteer.up, volunteer.down, volunteer.asked) = Default::default();
        volunteer.peer = Some(PeerId(self.peers));
        let held: Vec<_> = volunteer.held.values().map(|held| held.lease.clone()).collect();
        volunteer.briefs.retain(|plan, _| held.iter().any(|lease| lease.plan == *plan));
        volunteer.brought = volunteer.held.keys().copied().collect();
        held.iter().for_each(|lease| volunteer.speak_of(lease.id));
        let device = Profile { ops_per_second: [1e6, 4e6, 1e9][who], ..profile() };
        self.rig.register(PeerId(self.peers), PeerId(who as u64), device, &held);
    }

    fn receive(&mut self, who: usize) {
        let volunteer = &mut self.volunteers[who];
        match volunteer.down.pop_front() {
            Some(Outgoing::Data(job, tensor, slice)) => {
                match self.store.1.read(job, tensor, &slice) {
                    Ok(bytes) => volunteer.feed(Some(bytes)),
                    Err(error) => {
                        volunteer.asked.pop_front();
                        let reason = error.to_string();
                        self.rig.act(|broker, now| broker.handle_unreadable(job, &reason, now));
                    }
                }
            }
            Some(Outgoing::Worker(ToWorker::Data(bytes))) => volunteer.feed(bytes),
            Some(Outgoing::Worker(ToWorker::Brief(brief))) => {
                volunteer.briefs.entry(brief.id).or_insert(brief.plan.clone());
            }
            Some(Outgoing::Worker(ToWorker::Lease(lease))) => volunteer.take(lease, Vec::new()),
            Some(Outgoing::Worker(ToWorker::SmallLease(lease, inputs))) => {
                volunteer.take(lease, inputs)
            }
            Some(Outgoing::Worker(ToWorker::Settled(id))) => {
                let Some(Held { lease, results, .. }) = volunteer.held.remove(&id) else { return };
                let finished = results.iter().flatten().filter(|step| step.is_result()).count();
                self.settled.extend(lease.tasks().take(finished).map(|it| (lease.plan.job, it)));
            }
            Some(Outgoing::Worker(ToWorker::Forget(plan))) => {
                volunteer.held.retain(|_, held| held.lease.plan != plan);
                volunteer.briefs.remove(&plan);
            }
            other => assert_eq!(other, None),
        }
    }

    fn commit_some(&mut self) {
        let count = self.rng.usize(..=self.rig.writes.len());
        let group: Vec<_> = self.rig.writes.drain(..count).collect();
        let writes: Vec<_> = group.iter().map(|(write, receipt)| (receipt.job, write)).collect();
        let outcomes = self.store.0.commit(&writes);
        self.written.extend(group.into_iter().map(|(_, receipt)| receipt).zip(outcomes));
    }

    fn step(&mut self, stormy: bool) {
        let who = self.rng.usize(..self.volunteers.len());
        let volunteer = &mut self.volunteers[who];
        volunteer.frozen &= stormy;
        match (self.rng.u32(if stormy { 0..200 } else { 8..200 }), volunteer.peer) {
            (0, _) => self.restart(),
            // The broker may not notice, and then holds on to a dead connection.
            (1..3, _) => volunteer.peer = None,
            (3..5, Some(peer)) => {
                volunteer.peer = None;
                self.rig.leave(peer);
            }
            (5..7, _) => volunteer.frozen ^= true,
            (7, _) => volunteer.run_one(&self.cases, true),
            (8..16, _) => self.rig.wait(Duration::from_millis(1 << self.rng.u32(..14))),
            (16..26, _) => self.commit_some(),
            (26..46, _) => {
                for (receipt, outcome) in std::mem::take(&mut self.written) {
                    self.rig.act(|broker, now| broker.handle_written(receipt, outcome, now));
                }
            }
            _ if volunteer.frozen => {}
            (46..76, _) => volunteer.run_one(&self.cases, false),
            (76..86, None) => self.connect(who),
            (86..140, Some(peer)) => {
                volunteer.up.pop_front().into_iter().for_each(|sent| self.rig.send(peer, sent));
            }
            (_, Some(_)) => self.receive(who),
            (_, None) => {}
        }
        for (peer, outgoing) in self.rig.to_workers.drain(..) {
            let mut connected = self.volunteers.iter_mut();
            if let Some(volunteer) = connected.find(|volunteer| volunteer.peer == Some(peer)) {
                volunteer.down.push_back(outgoing);
            }
        }
        for outgoing in self.rig.to_submitter.drain(..) {
            match outgoing {
                Outgoing::Submitter(ToSubmitter::Uploaded(id, bytes)) => {
                    self.cases[id.0 as usize].uploaded = bytes;
                }
                Outgoing::Submitter(ToSubmitter::Status(Status {
                    job,
                    phase: Phase::Ended(ending),
                    ..
                })) => self.cases[job.0 as usize].ending = Some(ending),
                _ => {}
            }
        }
    }

    fn audit(&self) {
        for (id, case) in (0..).map(JobId).zip(&self.cases) {
            assert!(matches!(case.ending, Some(Ending::Done(_))), "{id}: {:?}", case.ending);
            let rows = 0..(case.inputs[XS].len() / case.stride) as u64;
            let expected =
                case.run(rows, &case.inputs[TOTAL], |buffer, at| case.inputs[buffer][at]);
            for (buffer, expected) in [YS, TOTAL].into_iter().zip(expected) {
                let slices = blob::slices(buffer, 0..expected.len() as u64);
                let found =
                    slices.map(|slice| self.store.1.read(id, Tensor::Output, &slice).unwrap());
                assert!(Vec::from_iter(found).concat() == expected, "{id}: buffer {buffer}");
            }
        }
    }
}

#[test]
fn every_job_ends_with_the_right_bytes_whatever_breaks_on_the_way() {
    for seed in 0..150 {
        println!("seed {seed}");
        let folder = tempfile::tempdir().unwrap();
        let mut world = World::new(seed, folder.path());
        world.submit();
        for step in 0..100_000 {
            if world.cases.iter().any(|case| case.ending.is_none()) {
                world.step(step < 3000);
            } else {
                break;
            }
        }
        world.restart();
        world.audit();
    }
}
