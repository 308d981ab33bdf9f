//! Workers that rest or have nothing to do, and what an admin sees of them.

use pitchin_core::census::Activity;

use super::*;

impl Rig {
    pub(super) fn census(&mut self) -> pitchin_core::census::Census {
        self.act(|broker, now| broker.handle_census(SUBMITTER, now));
        let Some(Outgoing::Submitter(ToSubmitter::Census(census))) = self.to_submitter.pop_back()
        else {
            panic!("there is no census");
        };
        census
    }
}

#[test]
fn a_resting_worker_hands_back_its_leases_and_gets_none_until_it_says() {
    let mut rig = Rig::running(spec(1000));
    let lease = rig.enlist(A);
    rig.send(A, FromWorker::Rest(Some("on battery".into())));
    rig.commit();
    assert_eq!(rig.next(A), ToWorker::Settled(lease.id));
    rig.wait(TICK);
    rig.quiet();
    assert_eq!(rig.census().devices[0].activity, Activity::Resting("on battery".into()));
    assert_eq!(
        rig.status().phase,
        Phase::Waiting { reasons: vec!["worker 1 (gpu): on battery".into()] }
    );
    rig.send(A, FromWorker::Rest(None));
    assert_eq!(rig.lease(A).items, lease.items);
}

#[test]
fn an_idle_worker_hears_why_once_and_again_when_that_is_over() {
    let mut rig = Rig::running(spec(1));
    rig.register(A, A, Profile { memory_bytes: 1, ..profile() }, &[]);
    (0..2).for_each(|_| rig.wait(TICK));
    let [(A, Some(why))] = &std::mem::take(&mut rig.idle)[..] else {
        panic!("it is not told once")
    };
    assert!(why.starts_with("gpu cannot run k.wgsl: the job needs"), "{why}");
    let lease = rig.enlist(B);
    rig.finish(B, &lease);
    rig.commit();
    rig.wait(TICK);
    assert_eq!(rig.idle, [(A, None)]);
}

#[test]
fn throughput_is_counted_by_the_second_and_forgotten_after_five_minutes() {
    let mut rig = Rig::running(spec(1000));
    let lease = rig.enlist(A);
    rig.finish(A, &lease);
    assert_eq!(rig.census().throughput, [0; 300]);
    rig.now += 2 * SECOND;
    let census = rig.census();
    assert_eq!(
        (&census.throughput[297..], census.totals.items, census.devices[0].items),
        (&[0, 10, 0][..], 10, 10)
    );
    rig.now += 299 * SECOND;
    assert_eq!(rig.census().throughput, [0; 300]);
}
