//! Tasks that say what they did, and jobs that are found again.

use pitchin_core::{
    job::State,
    task::{Failure, Tally, Verdict},
    wire::FromSubmitter,
};

use super::*;
use crate::fixtures::{search, sweep};

/// The steps of a sweep's task that has run so many items, the last of which may have failed.
pub(super) fn swept(items: u64, failures: u64) -> Vec<Delivery> {
    let sizes = vec![4 * items, 8, 20 * failures];
    let parts = sizes.iter().filter(|&&size| size > 0);
    let parts = parts.map(|&size| Delivery::Part(Blob::new(vec![0; size as usize].into())));
    let manifest = Delivery::Manifest(Tally { items, entries: 0, failures }, sizes.clone());
    [manifest].into_iter().chain(parts).chain([Delivery::Finished(None)]).collect()
}

impl Rig {
    /// Joins with a device of ten cores, whose first lease has an item for each.
    fn enlist_cores(&mut self, peer: PeerId) -> Lease {
        self.register(peer, peer, Profile { cores: 10, ..profile() }, &[]);
        self.first_lease(peer)
    }

    /// Answers the last request to put results in order.
    fn advance(&mut self, ready: Ready, failure: Option<Failure>) {
        let position =
            self.writes.iter().rposition(|(write, _)| matches!(write, Write::Advance(_)));
        let (_, receipt) = self.writes.remove(position.expect("the results have advanced"));
        self.act(|broker, now| {
            broker.handle_written(receipt, Ok(Written::Ready(ready, failure)), now)
        });
    }

    fn ask(&mut self, question: FromSubmitter) -> ToSubmitter {
        self.act(|broker, now| broker.handle_submitter((SUBMITTER, &admin()), question, &[], now))
            .unwrap();
        let Some(Outgoing::Submitter(answer)) = self.to_submitter.pop_back() else {
            panic!("none")
        };
        answer
    }
}

#[test]
fn a_task_that_ends_early_gives_back_the_rest_of_its_lease() {
    let mut rig = Rig::running(sweep(1000));
    let lease = rig.enlist_cores(A);
    rig.send(A, FromWorker::Deliver(lease.id, swept(3, 0)));
    assert_eq!((lease.items, kept(&rig.commit())), (0..10, Vec::from_iter(Some(0..3))));
    assert_eq!(rig.lease(A).items.start, 3);
}

#[test]
fn after_a_failure_only_earlier_items_are_leased_and_the_job_waits_for_them() {
    let mut rig = Rig::running(sweep(1000));
    let (first, second) = (rig.enlist_cores(A), rig.enlist_cores(B));
    rig.send(B, FromWorker::Deliver(second.id, swept(2, 1)));
    rig.quiet();
    rig.leave(A);
    let again = rig.lease(B);
    assert_eq!(again.items.start, first.items.start);
    assert_eq!(rig.status().phase.state(), State::Running);

    rig.send(B, FromWorker::Deliver(again.id, swept(again.task_size, 0)));
    let failure = Failure::new(11, Verdict::Exit(3), b"");
    rig.advance(Ready { items: 12, failures: 1, ..Ready::default() }, Some(failure.clone()));
    assert_eq!(rig.status().phase, Phase::Ended(Ending::ItemFailed(failure)));
}

#[test]
fn a_manifest_that_no_task_can_have_is_refused() {
    let manifest = |items, failures, sizes: &[u64]| {
        vec![Delivery::Manifest(Tally { items, entries: 0, failures }, sizes.into())]
    };
    let cases = [
        manifest(11, 0, &[44, 8, 0]),
        manifest(10, 0, &[41, 8, 0]),
        manifest(10, 0, &[40, 1 << 30, 0]),
        manifest(10, 1, &[40, 8, 0]),
        manifest(10, 0, &[40, 8]),
        [manifest(10, 0, &[40, 8, 0]), manifest(10, 0, &[40, 8, 0])].concat(),
        swept(10, 0).split_off(1),
        vec![Delivery::Finished(None)],
    ];
    for steps in cases {
        let mut rig = Rig::running(sweep(1000));
        let lease = rig.enlist_cores(A);
        let refusal = rig.try_send(A, FromWorker::Deliver(lease.id, steps.clone())).unwrap_err();
        assert_eq!(
            (refusal.cause, kept(&rig.commit())),
            (Cause::Protocol, Vec::new()),
            "{steps:?}"
        );
        assert_eq!(rig.enlist_cores(B).items, lease.items, "{steps:?}");
    }
}

#[test]
fn tasks_that_overflow_their_list_get_smaller_at_once() {
    let (spec, kernel) = search(1000, Some(3));
    let mut rig = Rig::with_jobs([fixtures::uploaded(JOB, spec, &kernel)]);
    let mut lease = rig.enlist(A);
    for expected in [0..3, 0..1] {
        rig.send(A, FromWorker::Deliver(lease.id, vec![Delivery::Abandoned(Abandonment::Crowded)]));
        lease = rig.lease(A);
        assert_eq!(lease.items, expected);
    }
}

#[test]
fn a_list_that_overflows_runs_to_the_end_to_learn_its_size() {
    let (spec, kernel) = search(1000, None);
    for (items, state) in [(999, State::Waiting), (1000, State::Failed)] {
        let mut rig = Rig::with_jobs([fixtures::uploaded(JOB, spec.clone(), &kernel)]);
        rig.advance(Ready { items, entries: 77, ..Ready::default() }, None);
        assert_eq!(rig.status().phase.state(), state);
        assert!(state != State::Failed || rig.failure().ends_with("--shape ys=77"));
    }
}

#[test]
fn a_job_is_found_by_its_spec_until_it_is_collected_or_cancelled() {
    let find = |rig: &mut Rig, spec: JobSpec| match rig.ask(FromSubmitter::Find(spec.digest())) {
        ToSubmitter::Found(jobs) => jobs.len(),
        other => panic!("{other:?}"),
    };
    let mut running = Rig::running(spec(5));
    assert_eq!([spec(5), spec(6), pinned(5, 1)].map(|spec| find(&mut running, spec)), [1, 0, 0]);
    running.act(|broker, now| broker.handle_cancel(SUBMITTER, JOB, now)).unwrap();
    assert_eq!(find(&mut running, spec(5)), 0);

    let uploading = Unfinished { uploaded: 0, ..fixtures::uploaded(JOB, spec(5), &kernel(4)) };
    assert_eq!(find(&mut Rig::with_jobs([uploading]), spec(5)), 0);

    let mut done = Rig::running(spec(0));
    let [Write::End(_, record)] = &done.commit()[..] else { panic!("the job has not ended") };
    let mut restarted = Rig::start(1, vec![Stored::Ended(record.clone(), SECOND)]);
    assert_eq!((find(&mut done, spec(0)), find(&mut restarted, spec(0))), (1, 1));
    assert_eq!(done.ask(FromSubmitter::Collected(JOB)), ToSubmitter::Collected(JOB));
    assert!(matches!(&done.commit()[..], [Write::Amend(record)] if record.fingerprint.is_none()));
    assert_eq!(find(&mut done, spec(0)), 0);
}
