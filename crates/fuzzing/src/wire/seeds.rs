//! Conversations that see each kind of job through, with every message in them.

use std::time::Duration;

use pitchin_core::{
    Profile,
    access::{Grant, InviteRequest, Narrowing},
    blob::Slice,
    id::{JobId, PlanId, WorkerId},
    link::Token,
    profile::{Endurance, Features, Kind, Limits},
    reflection::{Fault, FaultKind},
    spec::Work,
    task::Tally,
    wire::{self, Abandonment, Delivery, FromSubmitter, FromWorker, Hello, Lease, Purpose},
};

use super::{Answer, Step, play};
use crate::job_file;

const JOB: JobId = JobId(1);

/// A device that can take any of the jobs.
pub fn device() -> Profile {
    Profile {
        name: "cpu".into(),
        kind: Kind::Cpu,
        vendor: String::new(),
        backend: String::new(),
        features: Features { wasi: true, ..Features::default() },
        limits: Limits {
            storage_buffers: 8,
            uniform_buffers: 8,
            storage_bytes: 1 << 27,
            uniform_bytes: 1 << 16,
            workgroup_bytes: 1 << 16,
            workgroup_invocations: 1024,
            workgroup_size: [1024; 3],
        },
        endurance: Endurance::Unbounded,
        operations: None,
        memory_bytes: 1 << 30,
        cores: 1,
        ops_per_second: 1e7,
    }
}

pub(super) fn register(which: bool, held: Vec<Lease>) -> FromWorker {
    let (id, name) = (WorkerId(which.into()), "w".into());
    FromWorker::Register { id, name, devices: vec![device()], held }
}

fn encoded(steps: impl IntoIterator<Item = Step>) -> Vec<u8> {
    steps.into_iter().fold(Vec::new(), |bytes, step| wire::encode_after(bytes, &step))
}

/// For each kind of job: one that goes well, one that meets trouble, and what its peers were told.
pub fn seeds() -> Vec<Vec<u8>> {
    use FromSubmitter::*;
    let (plan, slice) = (PlanId { job: JOB, revision: 0 }, Slice { buffer: 0, bytes: 0..4 });
    let ask = |message| Step::Submitter(false, message);
    let answer = |which, entries, failures| {
        let tally = Tally { items: 0, entries, failures };
        Step::Answer(which, Answer { tally, ..Answer::default() })
    };
    let abandon = |why| Answer { last: Some(Delivery::Abandoned(why)), ..Answer::default() };
    let fault = |kind| Answer::faulting(Fault { kind, pass: 0, binding: Some(0), line: 1 });
    let mut seeds = Vec::new();
    for text in job_file::seeds() {
        let job = job_file::prepare(&String::from_utf8_lossy(&text)).expect("a seed is a job").job;
        let mut spec = job.spec;
        if let Work::Kernels(pipeline) = &mut spec.work {
            pipeline.kernels.iter_mut().for_each(|kernel| kernel.source.clear());
        }
        let entries = job.plan.list.is_some().into();
        let start = [
            Step::Worker(false, register(false, Vec::new())),
            ask(Submit(JOB, spec.clone().into())),
            Step::Upload,
            Step::Worker(false, FromWorker::Fetch(plan, slice.clone())),
            Step::Worker(false, FromWorker::Identify(plan, slice.clone())),
            ask(Describe(JOB)),
        ];
        let well = [answer(false, entries, 0), ask(Snapshot(JOB, true)), ask(Explain(JOB))];
        let rest = std::iter::repeat_n(answer(false, 0, 0), 12);
        let end = [
            Follow(JOB),
            Download(JOB, slice.clone(), None),
            List,
            Find(spec.digest()),
            Collected(JOB),
            Cancel(JOB),
            Delete(JOB),
        ];
        let well =
            encoded(start.iter().cloned().chain(well).chain(rest).chain(end.clone().map(ask)));
        let trouble = [
            Step::Rejoin(true),
            Step::Submitter(true, Census),
            answer(true, entries, job.plan.is_each().into()),
            Step::Answer(false, fault(FaultKind::DroppedWrite)),
            Step::Rejoin(false),
            Step::Wait(70),
            Step::Answer(true, abandon(Abandonment::TimedOut)),
            Step::Answer(false, abandon(Abandonment::Failed("lost".into()))),
            Step::Worker(true, FromWorker::Rest(Some("paused".into()))),
            Step::Worker(true, FromWorker::Rest(None)),
            Step::Answer(false, fault(FaultKind::StrayWritten)),
            answer(true, entries, 0),
            Step::Worker(true, FromWorker::Withdraw(0)),
            ask(Cancel(JOB)),
        ];
        let trouble = encoded(start.into_iter().chain(trouble).chain(end.map(ask)));

        let grant = Narrowing::new(spec, &job.plan, Vec::new(), None).expect("nothing is free");
        let (label, grant) = ("page".into(), Grant::Visitor(grant.into()));
        let invite =
            InviteRequest::Create { label, grant, lifetime: Some(Duration::MAX), quota: None };
        let hello = Hello { version: wire::VERSION, token: Token([9; 20]), purpose: Purpose::Work };
        let opening = [Step::Hello(wire::encode(&hello)), Step::Submitter(true, Invite(invite))];
        let told = play(&trouble);
        let (to_worker, to_submitter) = (told.to_worker.into_iter(), told.to_submitter.into_iter());
        let told = to_worker.map(Step::ToWorker).chain(to_submitter.map(Step::ToSubmitter));
        seeds.extend([well, trouble, encoded(opening.into_iter().chain(told))]);
    }
    seeds
}
