//! A device's time: its deadlines, and the loss of its engine.

use super::*;

fn failed(reason: &str) -> Event {
    Event::DeviceFailed { name: "gpu".into(), reason: reason.into() }
}

#[test]
fn a_timeout_counts_from_a_leases_latest_attempt_and_costs_the_engine() {
    let (mut rig, allowance) = (Rig::fed(100, 3), brief(PLAN, 4, 0).allowance());
    rig.wait(100 * SECOND);
    [1, 2].into_iter().for_each(|id| rig.report(Report::Started(LeaseId(id))));
    rig.wait(TIMEOUT - SECOND);
    rig.finish(1, result());
    rig.give(4);
    (rig.sent, rig.orders, rig.told) = Default::default();
    rig.wait(allowance - SECOND);
    rig.report(Report::Started(LeaseId(2)));
    rig.wait(allowance - SECOND);
    rig.has_sent(&[]);

    rig.wait(SECOND);
    let returned = |id| abandoned(id, Abandonment::Returned);
    rig.has_sent(&[abandoned(2, Abandonment::TimedOut), returned(3), returned(4)]);
    let closing = [Command::Close(LeaseId(4)), Command::Unload(PLAN)].map(order);
    rig.has_ordered(&[&closing[..], &[Action::Restart(0)]].concat());
    rig.has_told(&[failed("a task ran out of time")]);
}

#[test]
fn a_timeout_too_long_for_the_clock_never_comes() {
    let mut rig = Rig::fed(100, 0);
    rig.receive(ToWorker::Forget(PLAN));
    let endless = Brief { timeout: Duration::MAX, ..(*brief(PLAN, 4, 0)).clone() };
    rig.receive(ToWorker::Brief(endless.into()));
    rig.give(1);
    rig.report(Report::Started(LeaseId(1)));
    assert_eq!(rig.worker.poll_timeout(), None);
}

#[test]
fn a_kernel_that_takes_minutes_to_compile_fails_without_timing_out_its_items() {
    let mut rig = Rig::fed(100, 1);
    rig.wait(120 * SECOND);
    rig.has_sent(&[abandoned(1, Abandonment::Failed("a kernel took too long to compile".into()))]);
    assert_eq!(rig.orders.last(), Some(&Action::Restart(0)));
}

#[test]
fn a_recalled_task_has_a_few_seconds_to_end_and_blames_nobody() {
    let mut rig = Rig::fed(100, 1);
    rig.report(Report::Started(LeaseId(1)));
    rig.wait(100 * SECOND);
    rig.receive(ToWorker::Forget(PLAN));
    rig.orders.clear();
    rig.wait(2 * SECOND);
    rig.has_ordered(&[]);
    rig.wait(SECOND);
    rig.has_ordered(&[Action::Restart(0)]);
    rig.has_sent(&[]);
}

#[test]
fn the_results_of_a_recalled_task_go_nowhere() {
    let mut rig = Rig::fed(100, 1);
    rig.receive(ToWorker::Forget(PLAN));
    rig.finish(1, result());
    rig.has_sent(&[]);
    assert_eq!(rig.worker.poll_timeout(), None);
}

#[test]
fn a_lost_engine_blames_its_first_lease_and_its_successor_gets_everything_afresh() {
    let mut rig = Rig::new(100, 4, 8);
    [1, 2].into_iter().for_each(|id| rig.give(id));
    rig.told.clear();
    rig.report(Report::Stopped("it\ncrashed".into()));
    let blame = Abandonment::Failed("it crashed".into());
    rig.has_sent(&[abandoned(1, blame), abandoned(2, Abandonment::Returned)]);
    rig.has_told(&[failed("it crashed")]);
    assert_eq!(std::mem::take(&mut rig.orders).last(), Some(&Action::Restart(0)));

    rig.receive(ToWorker::Lease(lease(3, 0..10)));
    rig.has_ordered(&[Command::Load(brief(PLAN, 4, 8)), Command::Open(lease(3, 0..10))].map(order));
    rig.has_sent(&[fetch(TABLE, 0..8), fetch(ROWS, 0..40)]);
    rig.report(Report::Ready(profile()));
    rig.report(Report::Stopped("again".into()));
    assert_eq!(rig.orders.last(), Some(&Action::Restart(0)));
}

#[test]
fn a_device_that_does_not_open_again_is_withdrawn_until_it_does() {
    let ways: [fn(&mut Rig); 2] =
        [|rig| rig.report(Report::Stopped("no adapter".into())), |rig| rig.wait(120 * SECOND)];
    for fail in ways {
        let mut rig = Rig::fed(100, 0);
        rig.report(Report::Stopped("lost".into()));
        rig.give(1);
        fail(&mut rig);
        rig.has_sent(&[abandoned(1, Abandonment::Returned), FromWorker::Withdraw(0)]);
        assert_eq!(std::mem::take(&mut rig.orders).last(), Some(&Action::Stop(0)));

        rig.receive(ToWorker::Forget(PLAN));
        rig.disconnect();
        rig.connect();
        rig.has_sent(&[register(&[]), FromWorker::Withdraw(0)]);
        rig.has_ordered(&[]);

        // One attempt fails, one hangs, and one succeeds.
        rig.wait(REOPEN_AFTER);
        rig.report(Report::Stopped("no adapter".into()));
        rig.wait(REOPEN_AFTER + COMPILE_TIME);
        rig.has_ordered(&[
            Action::Restart(0),
            Action::Stop(0),
            Action::Restart(0),
            Action::Restart(0),
        ]);
        rig.report(Report::Ready(profile()));
        rig.has_sent(&[FromWorker::Restore(0)]);
        assert_eq!(rig.worker.poll_timeout(), None);
    }
}

#[test]
fn a_plan_on_which_a_lease_has_failed_is_loaded_afresh() {
    let mut rig = Rig::fed(100, 1);
    rig.orders.clear();
    rig.finish(1, vec![Delivery::Abandoned(Abandonment::Failed("out of memory".into()))]);
    rig.receive(ToWorker::Lease(lease(2, 0..10)));
    let load = Command::Load(brief(PLAN, 4, 0));
    rig.has_ordered(&[Command::Unload(PLAN), load, Command::Open(lease(2, 0..10))].map(order));
}
