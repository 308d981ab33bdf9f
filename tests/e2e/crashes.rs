//! Tabs close, workers freeze and brokers crash in the middle of a job, and its output is right.

use sysinfo::Signal;

use crate::harness::{
    Broker, Device, Job, Pool, Process, Relay, Tab, Toward, Worker, assert_words, await_gone,
    kernel, pitchin, signal,
};

/// A job of which one volunteer has delivered about a third, and holds leases on more.
struct Midway<V> {
    job: Job,
    run: Process,
    first: V,
    relay: Relay,
    broker: Broker,
}

fn midway<V>(volunteer: fn(&str, &str, Device) -> V) -> Midway<V> {
    let (broker, job) = (Broker::start(), Job::collatz(300_000));
    let relay = Relay::holding(&broker, Toward::Broker, 400_000);
    let first = volunteer(&relay.invite, "first", Device::Gpu);
    let run = job.start(&broker.admin);
    relay.await_held();
    Midway { job, run, first, relay, broker }
}

#[test]
fn a_tab_closes() {
    let Midway { job, run, first: mut tab, relay, broker } = midway(Tab::open);
    tab.close();
    relay.release();
    let _second = Worker::start(&broker.invite, "second", Device::Gpu);
    assert_eq!(job.finish(run).succeeds().workers(), ["first", "second"]);
    job.assert_collatz();
}

#[test]
fn a_worker_is_killed_and_its_children_go_with_it() {
    let Midway { job, run, mut first, relay, broker } = midway(Worker::start);
    let children = first.process.children();
    first.process.kill();
    relay.release();
    let _second = Worker::start(&broker.invite, "second", Device::Gpu);
    assert_eq!(job.finish(run).succeeds().workers(), ["first", "second"]);
    job.assert_collatz();
    await_gone(&children);
}

#[test]
fn a_worker_freezes_and_is_of_use_again_when_it_thaws() {
    let Midway { job, run, first, relay, broker } = midway(Worker::start);
    signal(first.process.id(), Signal::Stop);
    let second = Worker::start(&broker.invite, "second", Device::Gpu);
    assert_eq!(job.finish(run).succeeds().workers(), ["first", "second"]);
    job.assert_collatz();

    drop(second);
    relay.release();
    signal(first.process.id(), Signal::Continue);
    Pool { workers: vec![first], tabs: Vec::new(), broker }.runs_a_job();
}

fn a_device_process_costs_only_a_retry(how: Signal, reason: &str) {
    let Midway { job, run, mut first, relay, broker: _broker } = midway(Worker::start);
    first.process.children().into_iter().for_each(|child| signal(child, how));
    assert!(first.await_event("device-failed").contains(reason));
    relay.release();
    assert_eq!(job.finish(run).succeeds().workers(), ["first"]);
    job.assert_collatz();
}

#[test]
fn a_device_process_is_killed_and_its_worker_goes_on() {
    a_device_process_costs_only_a_retry(Signal::Kill, "SIGKILL");
}

#[test]
fn a_device_process_freezes_and_its_worker_goes_on() {
    a_device_process_costs_only_a_retry(Signal::Stop, "frozen");
}

fn the_broker_is_killed_while<V>(volunteer: fn(&str, &str, Device) -> V) {
    let Midway { job, mut run, first: _first, relay, mut broker } = midway(volunteer);
    let children = broker.process.children();
    broker.crash_and_restart();
    run.await_line("trying again");
    relay.release();
    assert_eq!(job.finish(run).succeeds().workers(), ["first"]);
    job.assert_collatz();
    await_gone(&children);
}

#[test]
fn the_broker_is_killed_while_a_worker_computes() {
    the_broker_is_killed_while(Worker::start);
}

#[test]
fn the_broker_is_killed_while_a_tab_computes() {
    the_broker_is_killed_while(Tab::open);
}

#[test]
fn the_broker_is_killed_while_node_computes() {
    the_broker_is_killed_while(|link, name, _| Worker::node(link, name));
}

#[test]
fn node_waits_for_a_broker_that_is_down() {
    let mut pool = Pool::node();
    pool.broker.process.kill();
    pool.workers[0].process.await_line("cannot reach");
    pool.broker.crash_and_restart();
    pool.runs_a_job();
}

#[test]
fn node_exits_when_told_to_even_in_an_endless_loop() {
    let (mut pool, job) = (Pool::node(), endless_in_one_piece());
    let mut run = job.start(&pool.broker.admin);
    run.await_line("runs in one piece");
    pool.workers[0].await_event("working");
    pool.workers[0].process.finish().succeeds();
}

/// The words of a tensor that is larger than what sockets and the protocol keep in flight.
const LARGE: u32 = 10 << 20;

/// Starts a job with a large input and output, and holds its submitter after a few blobs.
fn transferring(pool: &Pool, toward: Toward) -> (Job, Process, Relay) {
    let source = kernel("var<storage, read_write> xs: array<vec4u>;", "xs[i] = ~xs[i];");
    let job = Job::new(source).input("xs", 0..LARGE).output("xs");
    let relay = Relay::holding(&pool.broker, toward, 10 << 20);
    let run = job.start(&relay.admin);
    relay.await_held();
    (job, run, relay)
}

fn the_broker_is_killed_during_a_transfer(toward: Toward) {
    let mut pool = Pool::native(Device::Gpu);
    let (job, mut run, relay) = transferring(&pool, toward);
    pool.broker.crash_and_restart();
    relay.release();
    run.await_line("trying again");
    job.finish(run).succeeds();
    assert_words(&job.words("xs"), (0..LARGE).map(|word| !word));
}

#[test]
fn the_broker_is_killed_during_the_upload() {
    the_broker_is_killed_during_a_transfer(Toward::Broker);
}

#[test]
fn the_broker_is_killed_during_the_download() {
    the_broker_is_killed_during_a_transfer(Toward::Peer);
}

#[test]
fn ctrl_c_during_the_download_leaves_no_part_of_the_output() {
    let pool = Pool::native(Device::Gpu);
    let (job, run, _relay) = transferring(&pool, Toward::Peer);
    signal(run.id(), Signal::Interrupt);
    assert_eq!(job.finish(run).status, Some(130));
}

#[test]
fn ctrl_c_leaves_the_job_to_the_pool_and_says_how_to_cancel_it() {
    let (mut pool, job) = (Pool::native(Device::Gpu), endless_in_one_piece());
    let mut run = job.start(&pool.broker.admin);
    run.await_line("runs in one piece");
    pool.workers[0].await_event("working");
    signal(run.id(), Signal::Interrupt);
    let stopped = job.finish(run);
    assert_eq!(stopped.status, Some(130));

    let cancel = |words: &str| {
        let words = words.replace("LINK", &pool.broker.admin);
        Process::start(&mut pitchin(&format!("job cancel {words}"))).finish()
    };
    let (_, advice) = stopped.stderr.split_once("pitchin job cancel").expect("it says how");
    let cancelled = cancel(advice).succeeds();
    assert!(cancelled.stdout.contains("cancelled"), "{cancelled}");
    cancel("123 --broker LINK").fails(2, &["no job"]);
    // The only device was busy with the endless job.
    pool.runs_a_job();
}

/// An endless job whose notice shows that it has begun.
fn endless_in_one_piece() -> Job {
    let source = kernel("var<storage, read_write> sum: u32;", "while sum != 1 { sum += 2; }");
    Job::new(source).args("--grid 128").output("sum")
}

#[test]
fn a_local_run_takes_its_busy_children_with_it() {
    for (how, status) in
        [(Signal::Interrupt, Some(130)), (Signal::Term, Some(130)), (Signal::Kill, None)]
    {
        let job = endless_in_one_piece();
        let mut run = job.start_here(Device::Gpu);
        run.await_line("runs in one piece");
        let children = run.children();
        signal(run.id(), how);
        // Nothing can clean up after `kill -9`.
        let ended = if status.is_some() { job.finish(run) } else { run.finish() };
        assert_eq!(ended.status, status);
        await_gone(&children);
    }
}
