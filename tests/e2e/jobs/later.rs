//! A job outlives its submitter: detaching, resuming, and the `job` commands.

use serde_json::{Value, json};

use crate::harness::{
    Broker, Device, Job, Pool, Relay, Toward, Worker, assert_words, kernel, until,
};

/// 400 items, each of which fills `ys` with its number and counts itself in `count`.
fn sweep() -> Job {
    let declarations = "var<uniform> n: u32;
        var<storage, read_write> ys: array<u32>;
        var<storage, read_write> count: atomic<u32>;";
    Job::new(kernel(declarations, "ys[i] = n; atomicMax(&count, 1u);"))
        .args("--grid 256 --each n=0..399 --reduce count=sum --task-size 10")
}

#[test]
fn a_detached_job_is_listed_explained_and_collected_across_a_crash() {
    let (mut broker, job) = (Broker::start(), sweep());
    let id = job.detach(&broker.admin);
    broker.crash_and_restart();
    let ask = |words: &str| job.manage(&broker.admin, words);
    let listed = ask("list").succeeds().json();
    assert_eq!([&listed[0]["job"], &listed[0]["state"]], [&id, "waiting"]);
    ask("results last --out ys=ys.bin").fails(1, &["--partial"]);

    let _worker = Worker::start(&broker.invite, "desktop", Device::Cpu);
    assert_eq!(ask(&format!("wait {id}")).succeeds().workers(), ["desktop"]);
    assert_eq!(ask("show last").succeeds().json()["state"], "done");
    assert!(ask("explain last").succeeds().stdout.contains("the job has ended"));
    ask("results last --out ys=out/ys.bin --out count=count.json").succeeds();
    assert_words(&job.words("ys"), (0..400).flat_map(|n| [n; 256]));
    assert_eq!(job.json("count.json"), 400);
    ask("results last --out zs=zs.bin").fails(2, &["`zs`", "`ys`"]);
    ask("show 123").fails(2, &["no job"]);
}

#[test]
fn the_same_command_resumes_a_job_until_it_is_collected() {
    let (broker, job) = (Broker::start(), Job::collatz(5000));
    let first = job.detach(&broker.admin);
    assert_eq!(job.detach(&broker.admin), first);
    let renumbered = Job::collatz(5000);
    let mut bytes = std::fs::read(renumbered.path("n.npy")).unwrap();
    *bytes.last_mut().unwrap() = 1;
    let others = [renumbered.file("n.npy", bytes), Job::collatz(5000).args("--task-size 7")];
    assert!(others.iter().all(|other| other.detach(&broker.admin) != first));

    let workers = vec![Worker::start(&broker.invite, "desktop", Device::Cpu)];
    let mut pool = Pool { workers, tabs: Vec::new(), broker };
    job.manage(&pool.broker.admin, &format!("wait {first}")).succeeds();
    pool.broker.crash_and_restart();
    let elsewhere = Job::collatz(5000);
    assert_eq!(pool.run(&elsewhere).succeeds().id(), first);
    elsewhere.assert_collatz();
    assert_ne!(pool.run(&job).succeeds().id(), first);
}

#[test]
fn the_first_items_can_be_had_while_a_job_runs_and_after_it_is_cancelled() {
    let (broker, job) = (Broker::start(), sweep());
    let relay = Relay::holding(&broker, Toward::Broker, 150_000);
    let _worker = Worker::start(&relay.invite, "desktop", Device::Cpu);
    job.detach(&broker.admin);
    relay.await_held();
    let ask = |words: &str| job.manage(&broker.admin, words);
    until(|| (ask("show last").json()["done"] != 0).then_some(()));
    for _ in ["running", "cancelled"] {
        ask("results last --partial --out ys=ys.npy --out count=count.json").succeeds();
        let (shape, words) = job.read_npy("ys.npy");
        assert!((1..400).contains(&shape[0]) && job.json("count.json") == json!(shape[0]));
        assert_words(&words, (0..shape[0] as u32).flat_map(|n| [n; 256]));
        ask("cancel last").succeeds();
    }
    ask("wait last").fails(1, &["cancelled"]);
}

#[test]
fn a_stream_of_results_survives_its_broker() {
    let (mut broker, job) = (Broker::start(), Job::probe().args("--each arg=1..3000 -- echo"));
    let relay = Relay::holding(&broker, Toward::Broker, 15_000);
    let _worker = Worker::start(&relay.invite, "desktop", Device::Cpu);
    let mut run = job.start(&broker.admin);
    run.await_line("10");
    relay.await_held();
    broker.crash_and_restart();
    relay.release();
    let outcome = job.finish(run).succeeds();
    let numbers = outcome.stdout.lines().filter_map(|line| line.parse::<Value>().ok()?.as_u64());
    assert!(numbers.eq(1..=3000), "{outcome}");
}
