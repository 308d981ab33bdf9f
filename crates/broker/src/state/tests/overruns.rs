//! Loops that outlast a device, or their job's timeout.

use pitchin_core::{job::Ending, profile::Endurance, reflection::Overrun};

use super::*;

const LOOP: Overrun = Overrun { pass: 0, line: 9 };
const TIMEOUT: Duration = Duration::from_secs(600);

impl Rig {
    /// Finishes every lease that `peer` gets, but gives up those with a `long` item. Returns the
    /// items that it gave up.
    fn serve(&mut self, peer: PeerId, long: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut given_up = Vec::new();
        for _ in 0..50 {
            for (to, lease) in self.leases() {
                assert_eq!(to, peer);
                let Some(item) = lease.items.clone().find(|&item| long(item)) else {
                    self.finish(peer, &lease);
                    continue;
                };
                let why = Abandonment::TooLong(item..item + 1, LOOP);
                self.send(peer, FromWorker::Deliver(lease.id, vec![Delivery::Abandoned(why)]));
                given_up.push(item);
            }
            self.commit();
            self.wait(TICK);
        }
        given_up
    }

    fn join_with(&mut self, peer: PeerId, endurance: Endurance) {
        self.register(peer, peer, Profile { endurance, ..profile() }, &[]);
    }
}

#[test]
fn a_long_item_goes_to_ever_more_enduring_devices_and_the_rest_stay() {
    let mut rig = Rig::running(spec(100));
    rig.join_with(A, Endurance::Watchdog);
    assert_eq!(rig.serve(A, |item| item == 42), [42]);
    let Status { done: 99, phase: Phase::Waiting { reasons }, .. } = rig.status() else { panic!() };
    assert!(reasons[0].contains("the loop at k.wgsl:9 runs for longer"), "{reasons:?}");

    rig.join_with(B, Endurance::NoWatchdog);
    assert_eq!(rig.serve(B, |_| true), [42]);
    rig.join_with(C, Endurance::Unbounded);
    assert!(rig.serve(C, |_| false).is_empty());
    assert!(matches!(rig.status().phase, Phase::Ended(Ending::Done(_))));
}

#[test]
fn a_display_is_spared_a_job_whose_items_are_all_long() {
    let mut rig = Rig::running(spec(1000));
    rig.join(A);
    assert_eq!(rig.serve(A, |_| true), [0, 1, 2]);
}

#[test]
fn a_long_item_fails_once_no_able_device_has_been_there_for_the_timeout() {
    let mut rig = Rig::running(JobSpec { timeout: TIMEOUT, ..spec(1) });
    rig.join(A);
    rig.serve(A, |_| true);
    rig.join_with(B, Endurance::Unbounded);
    rig.wait(TIMEOUT + SECOND);
    rig.leave(B);
    rig.wait(TIMEOUT - SECOND);
    assert!(matches!(rig.status().phase, Phase::Waiting { .. }));
    rig.wait(2 * SECOND);
    assert!(rig.failure().starts_with("the loop at k.wgsl:9 runs for longer than any device"));
}

#[test]
fn a_frozen_tab_does_not_keep_a_long_item_alive() {
    let mut rig = Rig::running(JobSpec { timeout: TIMEOUT, ..spec(1) });
    rig.join(A);
    rig.serve(A, |_| true);
    rig.join_with(B, Endurance::Unbounded);
    (0..3).for_each(|_| rig.wait(TIMEOUT));
    assert!(rig.failure().starts_with("the loop at k.wgsl:9 runs for longer than any device"));
}

#[test]
fn an_endless_loop_fails_its_job_at_once_unless_its_lease_has_no_such_loop() {
    let claim = |items, at| {
        let mut rig = Rig::running(spec(1000));
        let (lease, why) = (rig.enlist(A), Abandonment::Endless(items, at));
        let verdict =
            rig.try_send(A, FromWorker::Deliver(lease.id, vec![Delivery::Abandoned(why)]));
        verdict.map(|()| rig.failure()).map_err(|refusal| refusal.cause)
    };
    assert!(claim(2..4, LOOP).unwrap().starts_with("the loop at k.wgsl:9 did not end"));
    for (items, pass) in [(2..2, 0), (2..900, 0), (800..900, 0), (2..4, 1)] {
        assert_eq!(claim(items, Overrun { pass, ..LOOP }), Err(Cause::Protocol));
    }
}
