//! What follows from deliveries: results, faults, failures and nonsense.

use pitchin_core::{
    plan::Role,
    reflection::{Fault, FaultKind},
};

use super::*;
use crate::fixtures::{XS, YS};

fn fault(kind: FaultKind, buffer: usize) -> Delivery {
    Delivery::Finished(Some(Fault { kind, pass: 0, binding: Some(buffer), line: 9 }))
}

fn lost() -> Abandonment {
    Abandonment::Failed("the device was lost".into())
}

/// `A` finishes the task 0..2 and meets `fault` in the next, while `B` holds other items.
fn faulted(fault: Delivery) -> (Rig, Lease) {
    let mut rig = Rig::running(pinned(1000, 2));
    let (lease, other) = (rig.enlist(A), rig.enlist(B));
    rig.send(A, FromWorker::Deliver(lease.id, [task(&(0..2)), vec![fault]].concat()));
    assert_eq!([rig.next(A), rig.next(B)], [ToWorker::Forget(PLAN), ToWorker::Forget(PLAN)]);
    rig.finish(B, &other);
    rig.wait(SECOND);
    rig.quiet();
    (rig, lease)
}

#[test]
fn a_lease_is_settled_only_once_its_results_are_durable() {
    let mut rig = Rig::running(spec(1000));
    let lease = rig.enlist(A);
    rig.finish(A, &lease);
    assert_eq!([(); 3].map(|()| rig.lease(A).items.start), [10, 50, 90]);
    rig.quiet();
    let writes = rig.commit();
    let [Write::Results { chunks, .. }, Write::Barrier] = &writes[..] else { panic!("{writes:?}") };
    assert_eq!(chunks[0].slice, Slice { buffer: YS, bytes: 0..40 });
    assert_eq!(rig.next(A), ToWorker::Settled(lease.id));
    rig.quiet();
}

#[test]
fn a_large_task_comes_in_blobs_and_each_is_written_before_the_result_that_names_it() {
    let mut rig = Rig::running(pinned(3 << 20, 3 << 19));
    let lease = rig.enlist(A);
    for bytes in [4 << 20, 2 << 20] {
        let part = Delivery::Part(Blob::new(vec![0; bytes].into()));
        rig.send(A, FromWorker::Deliver(lease.id, vec![part]));
        assert!(matches!(rig.commit()[..], [Write::Blob(_)]));
    }
    rig.send(A, FromWorker::Deliver(lease.id, vec![Delivery::Finished(None)]));
    let Write::Results { chunks, .. } = rig.commit().remove(0) else { panic!("no results") };
    let places = chunks.into_iter().map(|chunk| (chunk.slice.bytes, chunk.inline));
    assert_eq!(Vec::from_iter(places), [(0..4 << 20, None), (4 << 20..6 << 20, None)]);
}

#[test]
fn after_a_stray_read_finished_tasks_stand_and_the_new_plan_is_leased_once_it_is_durable() {
    let (mut rig, lease) = faulted(fault(FaultKind::StrayRead, XS));
    let writes = rig.commit();
    assert!(matches!(writes.last(), Some(Write::Revise { restart: false, .. })));
    assert_eq!(kept(&writes), [Items { start: 0, end: 2 }]);
    assert_eq!(rig.next(A), ToWorker::Settled(lease.id));
    let brief = rig.brief(A);
    assert_eq!((brief.id.revision, &brief.plan.buffers[XS].role), (1, &Role::Shared));
    assert_eq!([rig.lease(A).items, rig.first_lease(B).items], [2..12, 12..22]);
    rig.quiet();
}

#[test]
fn after_a_stray_write_finished_tasks_are_void_and_the_job_is_one_task() {
    let (mut rig, lease) = faulted(fault(FaultKind::StrayWritten, YS));
    assert!(matches!(rig.commit().last(), Some(Write::Revise { restart: true, .. })));
    assert_eq!(rig.next(A), ToWorker::Settled(lease.id));
    let whole = rig.first_lease(A);
    rig.quiet();
    let Status { items, done, notices, .. } = rig.status();
    assert_eq!((items, done, notices.len()), (1, 0, 1));
    rig.send(A, FromWorker::Deliver(whole.id, task(&(0..1000))));
    let Phase::Ended(Ending::Done(summary)) = rig.status().phase else { panic!("not done") };
    assert_eq!((summary.tasks, summary.workers[0].items), (1, 1));
}

#[test]
fn a_lease_on_a_plan_that_is_over_is_not_reclaimed() {
    let (mut rig, lease) = faulted(fault(FaultKind::StrayRead, XS));
    rig.register(C, A, profile(), &[lease]);
    assert_eq!(rig.next(C), ToWorker::Forget(PLAN));
    rig.quiet();
}

#[test]
fn indexing_past_a_guess_fails_the_job() {
    let (mut rig, _) = faulted(fault(FaultKind::PastGuess, YS));
    assert!(rig.failure().starts_with("k.wgsl:9: the kernel indexes `ys` past 1000"));
}

#[test]
fn a_dropped_write_is_a_notice_and_its_task_stands() {
    let mut rig = Rig::running(pinned(10, 10));
    let lease = rig.enlist(A);
    let steps = vec![task(&lease.items).remove(0), fault(FaultKind::DroppedWrite, YS)];
    rig.send(A, FromWorker::Deliver(lease.id, steps));
    let status = rig.status();
    assert!(matches!(status.phase, Phase::Ended(Ending::Done(_))));
    assert_eq!(status.notices, ["k.wgsl:9: a write past the end of `ys` was dropped"]);
}

#[test]
fn a_malformed_delivery_is_refused_and_its_items_go_to_another() {
    let stray = || fault(FaultKind::StrayRead, XS);
    let cases = [
        (task(&(0..9)), "a part does not have the size of its rows"),
        (vec![task(&(0..10)).remove(0); 2], "a part does not have the size of its rows"),
        (vec![Delivery::Finished(None)], "a task lacks some of its rows"),
        (vec![fault(FaultKind::StrayWritten, XS)], "no task can meet that fault"),
        (vec![fault(FaultKind::StrayRead, usize::MAX)], "no task can meet that fault"),
        (vec![Delivery::Abandoned(lost()), stray()], "it goes on after the end of its lease"),
        ([vec![stray()], task(&(0..10))].concat(), "it goes on after the end of its lease"),
    ];
    for (steps, why) in cases {
        let mut rig = Rig::running(pinned(10, 10));
        let lease = rig.enlist(A);
        rig.join(B);
        let refusal = rig.try_send(A, FromWorker::Deliver(lease.id, steps)).unwrap_err();
        assert_eq!(refusal, Cause::Protocol.because(format!("malformed result: {why}")));
        assert_eq!(kept(&rig.commit()), []);
        let [(B, again)] = &rig.leases()[..] else { panic!("not leased again after: {why}") };
        assert_eq!(again.items, lease.items);
    }
}

#[test]
fn nobody_delivers_on_the_lease_of_another() {
    let mut rig = Rig::running(pinned(10, 10));
    let lease = rig.enlist(A);
    rig.join(B);
    rig.finish(B, &lease);
    assert_eq!(rig.commit(), []);
    rig.quiet();
}

#[test]
fn a_lease_that_is_given_up_goes_to_another_device_first() {
    for why in [Abandonment::Returned, lost()] {
        let mut rig = Rig::running(pinned(10, 10));
        let lease = rig.enlist(A);
        rig.join(B);
        rig.abandon(A, &lease, why);
        assert_eq!(rig.first_lease(B).items, lease.items);
        rig.wait(TICK);
        rig.quiet();
    }
}

#[test]
fn returning_leases_costs_nothing_and_does_not_spin() {
    let mut rig = Rig::running(pinned(10, 10));
    let mut lease = rig.enlist(A);
    for _ in 0..10 {
        rig.abandon(A, &lease, Abandonment::Returned);
        rig.quiet();
        rig.wait(TICK);
        lease = rig.lease(A);
    }
}

#[test]
fn after_a_timeout_items_run_singly_and_one_that_times_out_alone_fails_the_job() {
    let mut rig = Rig::running(spec(1000));
    let lease = rig.enlist(A);
    rig.abandon(A, &lease, Abandonment::TimedOut);
    rig.wait(TICK);
    let innocent = rig.lease(A);
    rig.finish(A, &innocent);
    let singles = [(); 3].map(|()| rig.lease(A));
    assert_eq!(singles.each_ref().map(|lease| lease.items.clone()), [1..2, 2..3, 3..4]);
    rig.abandon(A, &singles[0], Abandonment::TimedOut);
    assert_eq!(rig.failure(), "item 1 ran for more than 600s; raise --timeout");
}

#[test]
fn a_timeout_on_an_item_that_another_has_computed_fails_nothing() {
    let mut rig = Rig::running(pinned(2, 1));
    let (late, _) = (rig.enlist(A), rig.enlist(B));
    rig.join(C);
    rig.wait(6 * SECOND);
    let duplicate = rig.first_lease(C);
    rig.finish(C, &duplicate);
    rig.abandon(A, &late, Abandonment::TimedOut);
    let status = rig.status();
    assert!(matches!((status.done, status.phase), (1, Phase::Running { .. })));
}
