//! Who gets which items, and what becomes of them when their holder leaves, stalls or comes back.

use pitchin_core::limits::{DEVICE_LEASES, LEASE_TASKS, MIB, UNSETTLED_LEASES};

use super::*;
use crate::fixtures::{SCALE, XS, YS};

const NEXT: JobId = JobId(2);

fn len(lease: &Lease) -> u64 {
    lease.items.end - lease.items.start
}

/// A job that is one lease, which `A` holds while `B` has nothing to do.
fn one_lease_for_two() -> (Rig, Lease) {
    let mut rig = Rig::running(pinned(10, 10));
    let lease = rig.enlist(A);
    rig.join(B);
    rig.quiet();
    (rig, lease)
}

fn may_fetch(rig: &mut Rig, peer: PeerId, buffer: usize, bytes: std::ops::Range<u64>) -> bool {
    let slice = Slice { buffer, bytes };
    rig.send(peer, FromWorker::Fetch(PLAN, slice.clone()));
    let (to, answer) = rig.to_workers.pop_back().unwrap();
    let answers =
        [Outgoing::Worker(ToWorker::Data(None)), Outgoing::Data(JOB, Tensor::Input, slice)];
    assert!(to == peer && answers.contains(&answer));
    answer == answers[1]
}

#[test]
fn a_job_waits_for_a_device_that_fits_and_says_why_the_others_do_not() {
    let mut kernel = kernel(4);
    kernel.features.f16 = true;
    let mut rig = Rig::with_jobs([fixtures::uploaded(JOB, pinned(1000, 500), &kernel)]);
    assert_eq!(rig.status().phase, Phase::Waiting { reasons: vec![] });

    let mut fit = profile();
    fit.features.f16 = true;
    let (mut narrow, mut small) = (fit.clone(), fit.clone());
    (narrow.limits.storage_bytes, small.memory_bytes) = (1024, 4096);
    for (peer, device) in [(A, profile()), (B, narrow), (C, small)] {
        rig.register(peer, peer, device, &[]);
    }
    let reasons = [
        "worker 1 (gpu): the kernel uses f16, which the device lacks",
        "worker 2 (gpu): the job needs 2 KiB in one storage buffer, and the device allows 1 KiB",
        "worker 3 (gpu): the job needs 5.9 KiB of memory, and the device allows 4 KiB",
    ];
    assert_eq!(rig.status().phase, Phase::Waiting { reasons: reasons.map(String::from).into() });
    rig.quiet();

    rig.register(PeerId(4), PeerId(4), fit, &[]);
    assert_eq!(rig.first_lease(PeerId(4)).items, 0..500);
    assert_eq!(rig.status().phase, Phase::Running { devices: 1 });
    rig.quiet();
}

#[test]
fn a_job_that_nobody_can_run_does_not_hold_up_the_next() {
    let huge = fixtures::uploaded(JOB, pinned(1 << 30, 1 << 30), &kernel(4));
    let mut rig = Rig::with_jobs([huge, fixtures::uploaded(NEXT, spec(1000), &kernel(4))]);
    assert_eq!(rig.enlist(A).plan.job, NEXT);
    rig.quiet();
}

#[test]
fn a_first_lease_follows_the_self_test_whatever_that_claims() {
    let first = |ops_per_second| {
        let mut rig = Rig::running(spec(1000));
        rig.register(A, A, Profile { ops_per_second, ..profile() }, &[]);
        let lease = rig.first_lease(A);
        rig.quiet();
        len(&lease)
    };
    assert_eq!([4e6, 4e7, f64::INFINITY, f64::NAN, -1.0].map(first), [10, 100, 250, 3, 3]);
}

/// The leases that a lone device gets, when it takes `each` for an item.
fn run_alone(rig: &mut Rig, each: Duration, leases: usize) -> Vec<Lease> {
    let (mut held, mut finished) = (VecDeque::new(), Vec::new());
    for _ in 0..leases {
        held.extend(rig.leases());
        let Some((peer, lease)) = held.pop_front() else { break };
        rig.wait(each * len(&lease) as u32);
        rig.finish(peer, &lease);
        rig.commit();
        finished.push(lease);
    }
    finished
}

#[test]
fn later_leases_take_a_quarter_of_a_second_and_shrink_towards_the_end() {
    let mut rig = Rig::running(spec(10_000));
    rig.join(A);
    let sizes: Vec<_> = run_alone(&mut rig, SECOND / 1000, 1000).iter().map(len).collect();
    assert_eq!(sizes[..5], [10, 40, 40, 40, 160]);
    assert_eq!(sizes[20], 250);
    assert!(sizes[sizes.len() - 2] <= 25, "{sizes:?}");
    assert_eq!((sizes.iter().sum::<u64>(), rig.status().done), (10_000, 10_000));
}

#[test]
fn a_pinned_size_makes_the_tasks_and_the_pace_says_how_many_go_in_a_lease() {
    let mut rig = Rig::running(pinned(30_001, 3));
    rig.join(A);
    let leases = run_alone(&mut rig, Duration::from_micros(1), 1000);
    assert_eq!(leases.iter().map(|lease| lease.tasks().count() as u64).max(), Some(LEASE_TASKS));
    let tasks: Vec<_> = leases.iter().flat_map(Lease::tasks).collect();
    assert!(tasks[..10_000].iter().all(|task| task.end - task.start == 3));
    assert_eq!(tasks[10_000..], [Items { start: 30_000, end: 30_001 }]);
}

#[test]
fn leases_fit_in_the_memory_that_the_shared_buffers_leave() {
    for task_size in [None, Some(100)] {
        let mut job = fixtures::uploaded(JOB, JobSpec { task_size, ..spec(250_000) }, &kernel(4));
        job.plan.buffers[XS].role = pitchin_core::plan::Role::Shared;
        let (plan, mut rig) = (job.plan.clone(), Rig::with_jobs([job]));
        rig.register(A, A, Profile { memory_bytes: MIB, ops_per_second: 1e15, ..profile() }, &[]);
        let leases = run_alone(&mut rig, Duration::from_nanos(1), 10);
        let largest = leases.iter().map(|lease| lease.memory_bytes(&plan)).max().unwrap();
        assert!(plan.shared_bytes() + largest <= MIB, "{largest}");
    }
}

#[test]
fn a_device_gets_no_more_while_the_store_is_behind() {
    let mut rig = Rig::running(pinned(1_000_000, 100));
    rig.join(A);
    let mut given = 0;
    while let leases @ [_, ..] = &rig.leases()[..] {
        for (peer, lease) in leases {
            rig.now += SECOND / 1000 * len(lease) as u32;
            rig.finish(*peer, lease);
            given += 1;
        }
    }
    assert_eq!(given, UNSETTLED_LEASES);
    rig.commit();
    assert_eq!(rig.leases().len(), DEVICE_LEASES);
}

#[test]
fn the_items_of_a_worker_that_leaves_or_withdraws_go_to_another_at_once() {
    let ways: [fn(&mut Rig); 2] = [|rig| rig.leave(A), |rig| rig.send(A, FromWorker::Withdraw(0))];
    for go in ways {
        let (mut rig, lease) = one_lease_for_two();
        go(&mut rig);
        assert_eq!(rig.first_lease(B).items, lease.items);
        rig.quiet();
    }
}

#[test]
fn tasks_that_were_delivered_are_not_leased_again() {
    let mut rig = Rig::running(pinned(1000, 2));
    let lease = rig.enlist(A);
    rig.send(A, FromWorker::Deliver(lease.id, [task(&(0..2)), task(&(2..4))].concat()));
    rig.leave(A);
    assert_eq!(rig.enlist(B).items.start, 4);
    rig.quiet();
}

#[test]
fn a_stalled_lease_is_duplicated_and_whichever_result_comes_first_stands() {
    for late_first in [true, false] {
        let (mut rig, late) = one_lease_for_two();
        rig.wait(5 * SECOND);
        rig.quiet();
        rig.wait(TICK);
        let mut racers = [(A, late), (B, rig.first_lease(B))];
        racers.rotate_left(usize::from(!late_first));
        racers.iter().for_each(|(peer, lease)| rig.finish(*peer, lease));
        assert_eq!(kept(&rig.commit()), [racers[0].1.items.clone()]);
        let Phase::Ended(Ending::Done(summary)) = rig.status().phase else { panic!("not done") };
        let names: Vec<_> = summary.workers.iter().map(|part| &part.name).collect();
        assert_eq!(names, [&format!("worker {}", racers[0].0.0)]);
    }
}

#[test]
fn a_late_task_that_overlaps_a_result_is_dropped_and_the_rest_of_it_runs_again() {
    let mut rig = Rig::running(spec(40));
    let late = rig.enlist(A);
    assert_eq!(late.items, 0..10);
    rig.join(B);
    let (mut tasks, mut is_late) = (Vec::new(), true);
    while let leases @ [_, ..] = &rig.leases()[..] {
        for (peer, lease) in leases {
            rig.wait(2 * SECOND);
            rig.finish(*peer, lease);
            if lease.items.start == 0 && std::mem::take(&mut is_late) {
                assert!(lease.items.end < 10);
                rig.finish(A, &late);
            }
        }
        tasks.extend(kept(&rig.commit()));
    }
    assert!(!is_late && !tasks.contains(&late.items));
    tasks.sort_by_key(|task| task.start);
    assert!(tasks.into_iter().flatten().eq(0..40));
}

#[test]
fn fetching_input_is_progress_but_fetching_it_again_or_delivering_nothing_is_not() {
    let (mut rig, lease) = one_lease_for_two();
    for (buffer, bytes) in [(SCALE, 0..4), (XS, 0..40), (XS, 0..40)] {
        rig.wait(4 * SECOND);
        assert!(may_fetch(&mut rig, A, buffer, bytes));
        rig.quiet();
    }
    rig.send(A, FromWorker::Deliver(lease.id, Vec::new()));
    rig.wait(2 * SECOND);
    assert_eq!(rig.first_lease(B).items, lease.items);
    rig.quiet();
}

#[test]
fn a_tab_that_once_froze_for_an_hour_is_not_waited_for_as_long_again() {
    let mut rig = Rig::running(pinned(20, 10));
    let first = rig.enlist(A);
    rig.now += 3600 * SECOND;
    rig.finish(A, &first);
    let second = rig.lease(A);
    rig.join(B);
    rig.wait(61 * SECOND);
    assert_eq!(rig.first_lease(B).items, second.items);
    rig.quiet();
}

#[test]
fn a_younger_job_does_not_keep_a_device_from_an_older_ones_stalled_items() {
    let jobs = [(JOB, pinned(10, 10)), (NEXT, spec(1_000_000))];
    let mut rig = Rig::with_jobs(jobs.map(|(id, spec)| fixtures::uploaded(id, spec, &kernel(4))));
    rig.enlist(A);
    rig.join(B);
    let leases = run_alone(&mut rig, SECOND / 100, 40);
    assert_eq!(leases[0].plan.job, NEXT);
    assert!(leases.iter().any(|lease| lease.plan.job == JOB));
}

#[test]
fn a_lease_is_reclaimed_on_a_new_connection_and_after_a_restart() {
    for restart in [false, true] {
        let mut rig = Rig::running(pinned(10, 10));
        let lease = rig.enlist(A);
        rig.leave(A);
        if restart {
            let job = fixtures::uploaded(JOB, pinned(10, 10), &kernel(4));
            rig = Rig::start(1 << 40, vec![Stored::Unfinished(Box::new(job))]);
        }
        rig.register(C, A, profile(), std::slice::from_ref(&lease));
        rig.brief(C);
        rig.join(B);
        rig.quiet();
        rig.finish(C, &lease);
        assert_eq!(kept(&rig.commit()), [lease.items]);
    }
}

#[test]
fn results_that_come_again_count_once_and_say_nothing_of_the_pace() {
    let mut rig = Rig::running(spec(1000));
    let lease = rig.enlist(A);
    rig.finish(A, &lease);
    rig.leave(A);
    rig.leases();
    rig.register(C, A, profile(), std::slice::from_ref(&lease));
    rig.brief(C);
    rig.finish(C, &lease);
    assert_eq!(rig.lease(C).items, 10..20);
    rig.quiet();
    assert_eq!(kept(&rig.commit()), [lease.items]);
}

#[test]
fn reclaiming_a_lease_ends_the_old_connection_but_sharing_an_identity_does_not() {
    let mut rig = Rig::running(spec(1000));
    let lease = rig.enlist(A);
    rig.register(B, A, profile(), &[]);
    rig.first_lease(B);
    rig.register(C, A, profile(), &[lease]);
    assert!(matches!(rig.next(A), ToWorker::Refused(Refusal { cause: Cause::Busy, .. })));
    rig.brief(C);
    rig.quiet();
    assert_eq!(Vec::from_iter(rig.broker.pool.devices.keys()), [&(B, 0), &(C, 0)]);
}

#[test]
fn a_lease_that_is_altered_or_anothers_is_not_honoured() {
    let unaltered: fn(&mut Lease) = |_| {};
    let forgeries = [
        (C, unaltered),
        (A, |lease| lease.items.end = u64::MAX),
        (A, |lease| lease.task_size = 0),
        (A, |lease| lease.seal[0] ^= 1),
    ];
    for (identity, alter) in forgeries {
        let (mut rig, mut lease) = one_lease_for_two();
        rig.leave(A);
        rig.first_lease(B);
        alter(&mut lease);
        rig.register(C, identity, profile(), std::slice::from_ref(&lease));
        assert_eq!(rig.next(C), ToWorker::Settled(lease.id));
        assert!(!may_fetch(&mut rig, C, XS, 0..40));
        rig.send(C, FromWorker::Deliver(lease.id, task(&(0..10))));
        assert_eq!(rig.commit(), []);
        rig.quiet();
    }
}

#[test]
fn a_worker_reads_the_rows_of_its_leases_and_the_shared_buffers_alone() {
    let mut rig = Rig::running(pinned(20, 10));
    rig.enlist(A);
    rig.enlist(B);
    rig.join(C);
    assert!(may_fetch(&mut rig, B, XS, 40..80) && may_fetch(&mut rig, B, SCALE, 0..4));
    let backwards = std::ops::Range { start: 80, end: 40 };
    let refused = [(XS, 36..80), (XS, 40..u64::MAX), (XS, backwards), (YS, 40..80), (99, 0..4)];
    for (buffer, bytes) in refused {
        assert!(!may_fetch(&mut rig, B, buffer, bytes));
    }
    assert!(!may_fetch(&mut rig, C, SCALE, 0..4));
    rig.quiet();
}

#[test]
fn a_registration_out_of_bounds_or_out_of_turn_is_refused() {
    let (mut rig, lease) = one_lease_for_two();
    for (peer, devices, held) in [(A, 1, 0), (C, 0, 0), (C, 65, 0), (C, 1, UNSETTLED_LEASES + 1)] {
        let (devices, held) = (vec![profile(); devices], vec![lease.clone(); held]);
        let message = FromWorker::Register { id: WorkerId(9), name: String::new(), devices, held };
        assert_eq!(rig.try_send(peer, message).unwrap_err().cause, Cause::Protocol);
    }
    rig.quiet();
}

#[test]
fn a_job_of_four_billion_items_stays_a_few_ranges() {
    let mut kernel = kernel(4);
    kernel.bindings.drain(..=YS);
    let mut spec = spec(0);
    let pipeline = fixtures::pipeline(&mut spec);
    pipeline.groups[0].passes[0].grid = Some(vec![1 << 32]);
    pipeline.buffers.retain(|name, _| name == "scale");
    let mut rig = Rig::with_jobs([fixtures::uploaded(JOB, spec, &kernel)]);
    [A, B, C].into_iter().for_each(|peer| rig.join(peer));
    while let leases @ [_, ..] = &rig.leases()[..] {
        for (peer, lease) in leases.iter().rev() {
            let state = format!("{:?}", rig.broker.jobs[&JOB]);
            assert!(state.len() < 4000, "{state}");
            rig.wait(Duration::from_nanos(len(lease)));
            rig.send(*peer, FromWorker::Deliver(lease.id, vec![Delivery::Finished(None)]));
        }
        rig.commit();
    }
    assert_eq!(rig.status().done, 1 << 32);
}

#[test]
fn thousands_of_jobs_pass_through_thousands_of_devices_and_leave_nothing_behind() {
    let (jobs, workers) = (UNFINISHED_JOBS as u64, 1..=3000);
    let job = |id| fixtures::uploaded(JobId(id), pinned(2, 1), &kernel(4));
    let mut rig = Rig::with_jobs((0..jobs).map(job));
    workers.clone().for_each(|peer| rig.join(PeerId(peer)));
    while let leases @ [_, ..] = &rig.leases()[..] {
        leases.iter().for_each(|(peer, lease)| rig.finish(*peer, lease));
        rig.commit();
    }
    workers.for_each(|peer| rig.leave(PeerId(peer)));
    let Broker { jobs: unfinished, ready, ties, pool, ended, .. } = &rig.broker;
    assert_eq!([unfinished.len(), ready.len(), ties.len(), pool.vacant.len()], [0; 4]);
    assert_eq!(ended.len() as u64, jobs);
}
