//! A kernel that takes a compiler too much time or memory gets an error, and its host lives.

use std::{thread, time::Duration};

use serde_json::Value;
use sysinfo::Signal;
use tempfile::TempDir;

use crate::harness::{Broker, Device, Job, Pool, Process, Worker, kernel, pitchin, signal};

const VARIABLE: &str = "PITCHIN_COMPILER_MEMORY";
const OUT: &str = "var<storage, read_write> out: array<u32>;";

fn job(source: String) -> Job {
    Job::new(source).args("--grid 64 --shape out=64").output("out")
}

/// A kernel that takes a while to check.
fn long() -> Job {
    let sum = |k| format!("fn f{k}(i: u32) -> u32 {{ return i{}; }}\n", "+i".repeat(100));
    job(kernel(&(String::from_iter((0..4000).map(sum)) + OUT), "out[i] = i;"))
}

fn runs_a_job(link: &str) {
    let job = Job::collatz(1000);
    job.finish(job.start(link)).succeeds();
    job.assert_collatz();
}

#[test]
fn a_broker_bounds_the_memory_of_admission() {
    let (data, mut serve) = (TempDir::new().unwrap(), pitchin("serve --json --listen 127.0.0.1:0"));
    let mut broker = Process::start(serve.arg("--data").arg(data.path()).env(VARIABLE, "48MiB"));
    let links: Value = broker.await_line("\"admin\"").parse().unwrap();
    let link = links["admin"].as_str().unwrap();
    let long = long();
    long.finish(long.start(link)).fails(2, &["could not check", "more than 48 MiB of memory"]);
    let _worker = Worker::start(link, "desktop", Device::Cpu);
    runs_a_job(link);
}

#[test]
fn a_broker_bounds_the_time_of_admission() {
    let pool = Pool::native(Device::Cpu);
    pool.runs_a_job();
    let ([compiler], long) = (pool.broker.process.children().try_into().unwrap(), long());
    signal(compiler, Signal::Stop);
    let run = long.start(&pool.broker.admin);
    // It gets just enough time to show that it has not frozen.
    for _ in 0..16 {
        thread::sleep(Duration::from_secs(1));
        signal(compiler, Signal::Continue);
        thread::sleep(Duration::from_millis(2));
        signal(compiler, Signal::Stop);
    }
    long.finish(run).fails(2, &["could not check", "more than 20 seconds"]);
    pool.run(&job(kernel(OUT, "out[i] = i;"))).succeeds();
}

#[test]
fn a_worker_bounds_the_memory_of_compilation() {
    let (broker, data) = (Broker::start(), TempDir::new().unwrap());
    let flags = "--json --device cpu --memory 64MiB --config /dev/null --on-battery work";
    let mut work = pitchin(&format!("work {} {flags} --intensity 100 --data", broker.invite));
    let mut worker = Process::start(work.arg(data.path()).env(VARIABLE, "16MiB"));
    // Each function calls the one before it twice, and the calls are inlined.
    let doubling =
        (0..14).map(|k| format!("fn f{}(x: u32) -> u32 {{ return f{k}(f{k}(x)); }}\n", k + 1));
    let first = "fn f0(x: u32) -> u32 { return (x * x + 1) ^ (x >> 3); }";
    let declarations = format!("{OUT}\n{first}\n{}", String::from_iter(doubling));
    let vast = job(kernel(&declarations, "out[i] = f14(i);"));
    let id = vast.detach(&broker.admin);
    assert!(worker.await_line("device-failed").contains("more than 96 MiB of memory"));
    vast.manage(&broker.admin, &format!("cancel {id}")).succeeds();
    runs_a_job(&broker.admin);
}
