//! A kernel written for one GPU and a NumPy file, on this machine and on a pool.

use crate::harness::{Broker, Device, Job, Process, Relay, Tab, Toward, Worker, on_loopback};

#[test]
fn collatz_runs_on_this_machine() {
    let job = Job::collatz(200_000);
    let ran = job.run_here(Device::Gpu).succeeds();
    job.assert_collatz();
    assert_eq!(ran.count("items"), 3125);
    assert!(ran.count("tasks") > 1 && ran.workers().len() == 1, "{ran}");
    assert_eq!(ran.notices(), [""; 0]);
}

#[test]
fn a_worker_and_a_tab_each_compute_part_of_collatz() {
    let (broker, job) = (Broker::start(), Job::collatz(600_000));
    // Neither can deliver more than a third of the results before the other has.
    let relays = [(); 2].map(|()| Relay::holding(&broker, Toward::Broker, 800_000));
    let _worker = Worker::start(&relays[0].invite, "desktop", Device::Gpu);
    let _tab = Tab::open(&relays[1].invite, "tab", Device::Gpu);
    let run = job.start(&broker.admin);
    relays.iter().for_each(Relay::await_held);
    relays.iter().for_each(Relay::release);
    assert_eq!(job.finish(run).succeeds().workers(), ["desktop", "tab"]);
    job.assert_collatz();
}

#[test]
fn a_job_waits_for_its_first_worker_and_says_so() {
    let (broker, job) = (Broker::start(), Job::collatz(1000));
    let mut run = Process::start(job.command("run").env("PITCHIN_BROKER", &broker.admin));
    run.await_line("waiting for a worker");
    let _worker = Worker::start(&broker.invite, "latecomer", Device::Gpu);
    let ran = job.finish(run).succeeds();
    job.assert_collatz();
    assert!(ran.stdout.is_empty() && ran.stderr.contains("latecomer"), "{ran}");
}

#[test]
fn a_shared_run_prints_a_link_that_lets_a_worker_in_over_tls() {
    let endless = crate::sizes::endless().args("--share");
    let mut run = endless.start_here(Device::Gpu);
    let link = on_loopback(run.await_line("https://").trim());
    let mut worker = Worker::start(&link, "guest", Device::Gpu);
    worker.await_event("working");
}
