//! Devices that fail on jobs, and items that fail on devices.

use pitchin_core::{breaker::REST, census::Activity, task::Tally};

use super::*;

const NEXT: JobId = JobId(2);

impl Rig {
    /// Answers leases for some seconds, failing those that `fails` picks, and returns these.
    fn toil(&mut self, mut fails: impl FnMut(PeerId, &Lease) -> bool) -> Vec<(PeerId, Lease)> {
        let mut failed = Vec::new();
        for _ in 0..200 {
            for (peer, lease) in self.leases() {
                if fails(peer, &lease) {
                    let why = Abandonment::Failed("the device\nwas lost".into());
                    self.send(peer, FromWorker::Deliver(lease.id, vec![Delivery::Abandoned(why)]));
                    failed.push((peer, lease));
                } else if self
                    .broker
                    .jobs
                    .get(&lease.plan.job)
                    .is_some_and(|it| it.plan().is_each())
                {
                    let tasks = lease.tasks().map(|it| streams::swept(it.end - it.start, 0));
                    self.send(peer, FromWorker::Deliver(lease.id, tasks.flatten().collect()));
                } else {
                    self.finish(peer, &lease);
                }
            }
            self.wait(TICK);
            let results = self.commit().into_iter().filter_map(|write| match write {
                Write::Results { tasks, tallies, .. } => Some(tasks.into_iter().zip(tallies)),
                _ => None,
            });
            self.tallies.extend(results.flatten());
        }
        failed
    }

    fn benched(&mut self) -> usize {
        let devices = self.census().devices;
        devices.iter().filter(|it| matches!(it.activity, Activity::Benched(_))).count()
    }
}

fn two_jobs(first: JobId, second: JobId) -> Rig {
    Rig::with_jobs([first, second].map(|id| fixtures::uploaded(id, spec(1000), &kernel(4))))
}

#[test]
fn a_device_that_fails_everything_is_benched_for_all_jobs_and_connections_and_fails_none() {
    let mut rig = two_jobs(JOB, NEXT);
    rig.join(A);
    assert_eq!(rig.toil(|_, _| true).len(), 3);
    rig.leave(A);
    rig.register(C, A, profile(), &[]);
    rig.wait(TICK);
    let why = "benched for 50 s more, after 3 failures in a row: the device was lost";
    assert_eq!(
        rig.status().phase,
        Phase::Waiting { reasons: vec![format!("worker 1 (gpu): {why}")] }
    );
    assert_eq!(rig.census().devices[0].activity, Activity::Benched(why.into()));
    assert_eq!(rig.idle.last(), Some(&(C, Some(format!("gpu is {why}")))));

    rig.wait(REST);
    let [(C, probe)] = &rig.toil(|_, _| true)[..] else { panic!("it is not probed once") };
    assert_eq!(probe.plan.job, NEXT);
    rig.wait(REST);
    rig.toil(|_, _| false);
    assert_eq!((rig.status().done, rig.benched()), (1000, 0));
}

#[test]
fn broken_devices_and_closed_tabs_use_up_no_tries() {
    let mut rig = Rig::running(spec(1));
    for peer in (1..=5).map(PeerId) {
        rig.enlist(peer);
        rig.leave(peer);
    }
    (6..=9).for_each(|peer| rig.join(PeerId(peer)));
    assert_eq!(rig.toil(|_, _| true).len(), 4);
    rig.join(A);
    rig.toil(|_, _| false);
    assert_eq!(rig.status().done, 1);
}

#[test]
fn a_device_that_breaks_midway_is_benched_and_its_job_waits() {
    let (mut rig, mut turns) = (Rig::running(pinned(100_000, 10)), 1..);
    rig.join(A);
    rig.toil(|_, _| turns.next() > Some(4));
    assert!(matches!(rig.status().phase, Phase::Waiting { .. }) && rig.benched() == 1);
}

#[test]
fn a_device_that_fails_now_and_then_finishes_the_job() {
    let (mut rig, mut turns) = (Rig::running(pinned(300_000, 10)), 1..);
    rig.join(A);
    assert!(rig.toil(|_, _| turns.next().unwrap() % 7 == 0).len() > 2);
    assert_eq!(rig.status().done, 300_000);
}

#[test]
fn a_poison_item_is_narrowed_down_and_fails_its_job_in_a_pool_of_any_size() {
    for (workers, item) in [1, 2, 5].into_iter().flat_map(|n| [0, 517, 999].map(|it| (n, it))) {
        let mut rig = Rig::running(spec(1000));
        (1..=workers).for_each(|peer| rig.join(PeerId(peer)));
        let failed = rig.toil(|_, lease| lease.items.contains(&item));
        let reason = format!("item {item} made devices fail again and again: the device was lost");
        assert_eq!((rig.failure(), rig.benched()), (reason, 0), "{workers} workers");
        let victims: BTreeSet<_> = failed.iter().map(|(peer, _)| peer).collect();
        assert!((3..=6).contains(&failed.len()), "{failed:?}");
        assert!(victims.len() >= workers.min(3) as usize, "{failed:?}");
    }
}

#[test]
fn a_job_that_keeps_going_loses_only_its_poison_items() {
    let (mut rig, poison) =
        (Rig::running(JobSpec { keep_going: true, ..fixtures::sweep(60) }), [0, 30, 57, 58, 59]);
    rig.register(A, A, Profile { cores: 4, ..profile() }, &[]);
    rig.toil(|_, lease| poison.iter().any(|item| lease.items.contains(item)));
    let failed = rig.tallies.iter().filter(|(_, Tally { failures, .. })| *failures > 0);
    let failed: BTreeSet<_> = failed.map(|(task, _)| task.start).collect();
    assert_eq!((failed, rig.status().done), (poison.into(), 60));
}

#[test]
fn a_kernel_that_fails_on_every_item_benches_no_device_that_has_done_other_work() {
    for workers in [1, 2, 8] {
        let mut rig = two_jobs(NEXT, JOB);
        (1..=workers).for_each(|peer| rig.join(PeerId(peer)));
        rig.toil(|_, lease| lease.plan.job == JOB);
        assert!(rig.failure().contains("made devices fail") && rig.benched() == 0, "{workers}");
    }
}

#[test]
fn a_job_that_takes_down_a_fresh_pool_gets_two_tries_on_each_device() {
    let mut rig = Rig::running(spec(100_000));
    (1..=20).for_each(|peer| rig.join(PeerId(peer)));
    assert_eq!(rig.toil(|_, _| true).len(), 20);
    rig.wait(REST);
    assert_eq!(rig.toil(|_, _| true).len(), 20);
    assert!(rig.failure().ends_with("the last failed because the device was lost"));
    assert_eq!(rig.benched(), 0);
}

#[test]
fn broken_devices_do_not_fail_a_job_whose_first_lease_is_slow() {
    let mut rig = Rig::running(spec(1000));
    rig.enlist(PeerId(9));
    (1..=3).for_each(|peer| rig.join(PeerId(peer)));
    for _ in 0..3 {
        rig.toil(|_, _| true);
        rig.wait(REST);
    }
    assert!(!matches!(rig.status().phase, Phase::Ended(_)));
}

#[test]
fn devices_that_all_stumble_at_the_start_of_a_job_finish_it() {
    let mut rig = Rig::running(spec(1000));
    (1..=3).for_each(|peer| rig.join(PeerId(peer)));
    rig.toil(|_, _| true);
    rig.wait(REST);
    rig.toil(|_, _| false);
    assert_eq!(rig.status().done, 1000);
}

#[test]
fn a_job_that_has_only_ever_failed_on_untried_devices_ends_at_its_timeout() {
    let mut rig = Rig::running(JobSpec { timeout: 2 * REST, ..spec(1000) });
    rig.join(A);
    for _ in 0..3 {
        assert!(!matches!(rig.status().phase, Phase::Ended(_)));
        rig.toil(|_, _| true);
        rig.wait(REST);
    }
    assert!(rig.failure().starts_with("every device that tried the job has failed"));
}

#[test]
fn a_device_that_is_withdrawn_and_restored_works_again() {
    let mut rig = Rig::running(spec(1000));
    let lease = rig.enlist(A);
    rig.send(A, FromWorker::Withdraw(0));
    assert!(matches!(rig.status().phase, Phase::Waiting { .. }) && rig.leases().is_empty());
    rig.send(A, FromWorker::Restore(0));
    assert_eq!(rig.lease(A).items, lease.items);
}
