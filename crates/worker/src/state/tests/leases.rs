//! Leases from their arrival to their settlement, across connections.

use pitchin_core::limits::{BLOB_BYTES, LEASE_TASKS};

use super::*;

#[test]
fn a_lease_is_fetched_run_delivered_and_forgotten() {
    let (mut rig, id) = (Rig::new(100, 4, 8), LeaseId(1));
    rig.receive(ToWorker::Lease(lease(1, 10..20)));
    rig.has_ordered(
        &[Command::Load(brief(PLAN, 4, 8)), Command::Open(lease(1, 10..20))].map(order),
    );
    rig.has_sent(&[fetch(TABLE, 0..8), fetch(ROWS, 40..80)]);
    rig.has_told(&[working()]);

    let data = |owner, buffer, offset, len| {
        order(Command::Data { owner, buffer, offset, bytes: vec![0; len].into() })
    };
    rig.data(8);
    rig.has_ordered(&[data(Owner::Shared(PLAN), TABLE, 0, 8)]);
    rig.data(40);
    rig.has_ordered(&[data(Owner::Lease(id), ROWS, 40, 40), order(Command::Run(id))]);

    rig.finish(1, result());
    rig.has_sent(&[FromWorker::Deliver(id, result())]);
    rig.receive(ToWorker::Settled(id));
    rig.has_told(&[Event::Computed { device: 0, items: 10 }, Event::Accepted { items: 10 }]);
    rig.receive(ToWorker::Forget(PLAN));
    rig.has_ordered(&[order(Command::Unload(PLAN))]);
    rig.has_told(&[waiting()]);
    rig.has_sent(&[]);
    assert_eq!(rig.worker.poll_timeout(), None);
}

#[test]
fn each_task_is_counted_once_as_its_result_comes() {
    let mut rig = Rig::fed(100, 0);
    rig.receive(ToWorker::Lease(Lease { task_size: 4, ..lease(1, 0..10) }));
    rig.serve();
    rig.told.clear();
    rig.report(Report::Results(LeaseId(1), [result(), result()].concat()));
    rig.finish(1, result());
    rig.has_told(&[8, 2].map(|items| Event::Computed { device: 0, items }));
}

#[test]
fn three_blobs_are_on_their_way_at_most_and_a_shared_buffer_comes_once() {
    let blob = |index: u64| fetch(TABLE, index * BLOB_BYTES..(index + 1) * BLOB_BYTES);
    let mut rig = Rig::new(100, 4, 4 * BLOB_BYTES);
    rig.receive(ToWorker::Lease(lease(1, 0..10)));
    rig.receive(ToWorker::Lease(lease(2, 10..20)));
    rig.has_sent(&[0, 1, 2].map(blob));
    rig.data(BLOB_BYTES);
    rig.has_sent(&[blob(3)]);
    rig.data(BLOB_BYTES);
    rig.has_sent(&[fetch(ROWS, 0..40), fetch(ROWS, 40..80)]);
    assert_eq!(rig.runs(), []);
}

#[test]
fn leases_run_in_order_with_one_queued_behind_the_first() {
    let mut rig = Rig::fed(100, 3);
    assert_eq!(rig.runs(), [1, 2]);
    rig.finish(1, result());
    assert_eq!(rig.runs(), [3]);
}

#[test]
fn the_answer_for_a_lease_that_was_settled_meanwhile_feeds_no_other() {
    let mut rig = Rig::fed(100, 0);
    rig.receive(ToWorker::Lease(lease(1, 0..10)));
    rig.receive(ToWorker::Lease(lease(2, 10..20)));
    rig.orders.clear();
    rig.receive(ToWorker::Settled(LeaseId(1)));
    rig.data(40);
    rig.has_ordered(&[order(Command::Close(LeaseId(1)))]);
    rig.data(40);
    assert_eq!(rig.runs(), [2]);
}

#[test]
fn a_lease_whose_input_is_denied_or_short_is_returned_and_never_run() {
    let answers = [vec![None], vec![Some(7)], vec![Some(8), None], vec![Some(8), Some(41)]];
    for sizes in answers {
        let mut rig = Rig::new(100, 4, 8);
        rig.receive(ToWorker::Lease(lease(1, 0..10)));
        rig.sent.clear();
        for size in sizes.into_iter().chain([Some(40)]) {
            rig.receive(ToWorker::Data(size.map(|size| vec![0; size].into())));
        }
        rig.has_sent(&[abandoned(1, Abandonment::Returned)]);
        assert_eq!(rig.runs(), []);
    }
}

#[test]
fn work_goes_on_offline_and_results_come_again_until_they_are_settled() {
    let mut rig = Rig::fed(100, 3);
    rig.finish(1, result());
    rig.sent.clear();
    rig.disconnect();
    rig.finish(2, result());
    rig.has_sent(&[]);
    assert_eq!(rig.runs(), [1, 2, 3]);

    let held = [1, 2, 3].map(|id| lease(id, 0..10));
    let [first, second] = [1, 2].map(|id| FromWorker::Deliver(LeaseId(id), result()));
    rig.connect();
    rig.has_sent(&[register(&held), first, second.clone()]);
    rig.receive(ToWorker::Settled(LeaseId(1)));
    rig.disconnect();
    rig.connect();
    rig.has_sent(&[register(&held[1..]), second]);
    rig.has_ordered(&[]);
}

#[test]
fn only_unanswered_fetches_are_asked_again() {
    let mut rig = Rig::new(100, 4, 8);
    rig.receive(ToWorker::Lease(lease(1, 0..10)));
    rig.data(8);
    rig.sent.clear();
    rig.disconnect();
    rig.connect();
    rig.has_sent(&[register(&[lease(1, 0..10)]), fetch(ROWS, 0..40)]);
    rig.data(40);
    assert_eq!(rig.runs(), [1]);
}

#[test]
fn a_plan_with_no_lease_is_freed_when_another_comes_or_the_connection_goes() {
    let other = PlanId { job: JobId(2), revision: 0 };
    let mut rig = Rig::fed(100, 1);
    rig.finish(1, result());
    rig.receive(ToWorker::Settled(LeaseId(1)));
    rig.orders.clear();
    let next = Lease { plan: other, ..lease(2, 0..10) };
    rig.receive(ToWorker::Brief(brief(other, 4, 0)));
    rig.receive(ToWorker::Lease(next.clone()));
    let commands = [Command::Unload(PLAN), Command::Load(brief(other, 4, 0)), Command::Open(next)];
    rig.has_ordered(&commands.map(order));
    rig.receive(ToWorker::Settled(LeaseId(2)));
    rig.disconnect();
    rig.has_ordered(&[Command::Close(LeaseId(2)), Command::Unload(other)].map(order));
}

#[test]
fn a_lease_that_the_device_cannot_afford_never_reaches_its_engine() {
    let unfit = || Abandonment::Failed("the lease does not fit its plan".into());
    let large = "the job needs 33 MiB in one storage buffer, and the device allows 32 MiB";
    let cases = [
        (lease(1, 0..33), Abandonment::Failed(large.into())),
        (Lease { task_size: 1, ..lease(1, 0..33) }, unfit()),
        (Lease { task_size: 0, ..lease(1, 0..1) }, unfit()),
        (Lease { task_size: 1, ..lease(1, 0..u64::MAX) }, unfit()),
        (Lease { task_size: 1, ..lease(1, 0..LEASE_TASKS + 1) }, unfit()),
        (Lease { items: Items { start: 2, end: 1 }, ..lease(1, 0..1) }, unfit()),
        (lease(1, 1000..1001), unfit()),
        (Lease { plan: PlanId { revision: 1, ..PLAN }, ..lease(1, 0..1) }, Abandonment::Returned),
    ];
    for (lease, why) in cases {
        let mut rig = Rig::new(100, MIB, 0);
        rig.receive(ToWorker::Lease(lease));
        rig.has_sent(&[abandoned(1, why)]);
        rig.has_ordered(&[]);
    }
}

#[test]
fn a_lease_is_returned_if_those_that_wait_fill_the_queue_or_the_memory() {
    for (stride, room) in [(4, 3), (MIB, 1)] {
        let mut rig = Rig::new(100, stride, 0);
        (1..=room).for_each(|id| rig.receive(ToWorker::Lease(lease(id, 0..20))));
        (rig.sent, rig.orders) = Default::default();
        rig.receive(ToWorker::Lease(lease(9, 0..20)));
        rig.has_sent(&[abandoned(9, Abandonment::Returned)]);
        rig.has_ordered(&[]);
    }
}

#[test]
fn a_lease_that_comes_twice_or_for_no_device_and_data_that_nobody_asked_for_do_nothing() {
    let mut rig = Rig::fed(100, 1);
    rig.orders.clear();
    rig.receive(ToWorker::Lease(lease(1, 0..10)));
    rig.receive(ToWorker::Lease(Lease { device: 1, ..lease(2, 0..10) }));
    rig.data(40);
    rig.has_sent(&[]);
    rig.has_ordered(&[]);
}

#[test]
fn nothing_more_runs_while_unsettled_results_fill_the_memory() {
    let mut rig = Rig::fed(100, 3);
    assert_eq!(rig.runs(), [1, 2]);
    rig.finish(1, vec![Delivery::Part(Blob::new(vec![0; BLOB_BYTES as usize].into())); 17]);
    assert_eq!(rig.runs(), []);
    rig.receive(ToWorker::Settled(LeaseId(1)));
    assert_eq!(rig.runs(), [3]);
}

#[test]
fn a_broker_that_never_settles_is_refused() {
    let mut rig = Rig::fed(100, UNSETTLED_LEASES as u64);
    let one_more = ToWorker::Lease(lease(99, 0..10));
    let refusal = rig.act(|worker, now| worker.handle_message(one_more, now)).unwrap_err();
    assert_eq!(refusal.cause, Cause::Protocol);
}
