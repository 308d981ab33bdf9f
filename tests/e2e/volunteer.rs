//! `pitchin work` as its owner meets it: pausing, hours, the config file, the cache and Ctrl-C.

use std::{fs, path::PathBuf};

use serde_json::Value;
use sysinfo::Signal;
use tempfile::TempDir;

use crate::{
    harness::{
        Broker, Device, Job, Process, Relay, Tab, Toward, assert_words, await_gone, kernel,
        pitchin, signal, until,
    },
    sizes::endless,
};

/// The words of a table that spans two blobs.
const TABLE: u32 = 1_500_000;
const TABLE_BYTES: usize = 4 * TABLE as usize;
/// Far more than the messages around a job, and far less than any blob of the table.
const CHATTER: usize = 50_000;

/// A volunteer's folder, with its config file.
struct Home(TempDir);

impl Home {
    fn new(link: &str, settings: &str) -> Self {
        let home = Self(TempDir::new().unwrap());
        home.configure(link, settings);
        home
    }

    fn configure(&self, link: &str, settings: &str) {
        let text = format!("link = '{link}'\ndata = 'state'\non-battery = 'work'\n{settings}");
        fs::write(self.path("new.toml"), text).unwrap();
        fs::rename(self.path("new.toml"), self.path("work.toml")).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn work(&self, flags: &str) -> Process {
        let mut command = pitchin(&format!("work --json --device cpu {flags} --config"));
        Process::start(command.arg(self.path("work.toml")).env("TZ", "<+0530>-5:30"))
    }

    fn cached(&self) -> Vec<PathBuf> {
        fs::read_dir(self.path("state/cache")).unwrap().map(|file| file.unwrap().path()).collect()
    }
}

fn stop(mut worker: Process) {
    signal(worker.id(), Signal::Term);
    assert_eq!(worker.finish().status, Some(130));
}

/// Waits until the broker lists its only device like this.
#[track_caller]
fn await_listed(broker: &Broker, key: &str, value: &str) -> Value {
    let list = format!("worker list --json --broker {}", broker.admin);
    until(|| {
        let listed = Process::start(&mut pitchin(&list)).finish().succeeds().json();
        (listed[0][key] == value).then(|| listed[0].clone())
    })
}

/// Runs a job that reads a shared table, and returns the bytes that its volunteer was sent.
fn look_up(broker: &Broker, relay: &Relay, salt: u32) -> usize {
    let declarations = "var<storage> table: array<u32>;\nvar<storage, read_write> out: array<u32>;";
    let source = kernel(declarations, &format!("out[i] = table[{TABLE} - 1 - i * 9973];"));
    let job =
        Job::new(source).running("job.toml", "kernel = 'kernel.wgsl'\nroles.table = 'shared'");
    let job = job.input("table", (0..TABLE).map(|word| word ^ salt));
    let (job, before) = (job.args("--grid 128").output("out"), relay.passed());
    job.finish(job.start(&broker.admin)).succeeds();
    assert_words(&job.words("out"), (0..128).map(|i| (TABLE - 1 - i * 9973) ^ salt));
    relay.passed() - before
}

#[test]
fn a_table_is_fetched_once_across_jobs_and_restarts_and_again_if_it_is_damaged() {
    let broker = Broker::start();
    let relay = Relay::counting(&broker, Toward::Peer);
    let home = Home::new(&relay.invite, "cache = '10MiB'");
    let worker = home.work("");
    assert!(look_up(&broker, &relay, 1) > TABLE_BYTES);
    assert!(look_up(&broker, &relay, 1) < CHATTER);
    stop(worker);
    let worker = home.work("");
    assert!(look_up(&broker, &relay, 1) < CHATTER);

    let [flipped, cut] = &home.cached()[..] else { panic!("{:?}", home.cached()) };
    fs::write(flipped, Vec::from_iter(fs::read(flipped).unwrap().iter().map(|byte| !byte)))
        .unwrap();
    fs::write(cut, "short").unwrap();
    assert!(look_up(&broker, &relay, 1) > TABLE_BYTES);
    assert!(look_up(&broker, &relay, 1) < CHATTER);

    assert!(look_up(&broker, &relay, 2) > TABLE_BYTES);
    assert!(look_up(&broker, &relay, 2) < CHATTER);
    stop(worker);
    let sizes = home.cached().into_iter().map(|file| file.metadata().unwrap().len());
    assert!(sizes.sum::<u64>() <= 10 << 20);
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_the_fetches() {
    let broker = Broker::start();
    let relay = Relay::counting(&broker, Toward::Peer);
    let home = Home::new(&relay.invite, "");
    fs::create_dir(home.path("state")).unwrap();
    fs::write(home.path("state/cache"), "in the way").unwrap();
    let _worker = home.work("");
    assert!(look_up(&broker, &relay, 1) > TABLE_BYTES);
    assert!(look_up(&broker, &relay, 1) > TABLE_BYTES);
}

#[test]
fn a_program_is_fetched_once() {
    let broker = Broker::start();
    let relay = Relay::counting(&broker, Toward::Peer);
    let (home, job) =
        (Home::new(&relay.invite, ""), Job::probe().args("--each arg=1..2 -- reject 3"));
    let _worker = home.work("");
    let module = job.path("probe.wasm").metadata().unwrap().len() as usize;
    for _ in 0..2 {
        job.finish(job.start(&broker.admin)).succeeds();
    }
    assert!((module..module + CHATTER).contains(&relay.passed()), "{}", relay.passed());
}

#[test]
fn a_tab_fetches_a_table_once() {
    let broker = Broker::start();
    let relay = Relay::counting(&broker, Toward::Peer);
    let _tab = Tab::open(&relay.invite, "tab", Device::Cpu);
    assert!(look_up(&broker, &relay, 1) > TABLE_BYTES);
    assert!(look_up(&broker, &relay, 1) < CHATTER);
}

#[test]
fn a_pause_ends_even_an_endless_kernel_and_blames_nobody() {
    let (broker, job) = (Broker::start(), endless());
    let home = Home::new(&broker.invite, "");
    let (mut worker, id) = (home.work(""), job.detach(&broker.admin));
    for _ in 0..4 {
        worker.await_line(r#""type":"working""#);
        let engines = until(|| Some(worker.children()).filter(|all| !all.is_empty()));
        signal(worker.id(), Signal::User1);
        worker.await_line(r#""cause":"paused""#);
        await_gone(&engines);
        await_listed(&broker, "reason", "paused");
        signal(worker.id(), Signal::User2);
    }
    worker.await_line(r#""type":"working""#);
    let cancelled = job.manage(&broker.admin, &format!("cancel {id}")).succeeds();
    assert!(cancelled.stdout.contains("cancelled"), "{cancelled}");
}

#[test]
fn a_job_comes_out_right_through_pauses() {
    let (broker, job) = (Broker::start(), Job::collatz(300_000).args("--task-size 2"));
    let home = Home::new(&broker.invite, "");
    let (mut worker, run) = (home.work(""), job.start(&broker.admin));
    worker.await_line(r#""type":"accepted""#);
    signal(worker.id(), Signal::User1);
    await_listed(&broker, "state", "resting");
    signal(worker.id(), Signal::User2);
    job.finish(run).succeeds();
    job.assert_collatz();
}

#[test]
fn hours_are_local_and_follow_the_config_file() {
    let broker = Broker::start();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let hour = (now + 330 * 60) / 3600;
    let hours = |from, to| format!("hours = '{}-{}'", (hour + from) % 24, (hour + to) % 24);
    let home = Home::new(&broker.invite, &hours(3, 23));
    let mut worker = home.work("--name owl --cores 1 --memory 128MiB");
    worker.await_line(r#""cause":"hours""#);
    let listed = await_listed(&broker, "state", "resting");
    assert!(listed["reason"].as_str().unwrap().starts_with("paused outside the hours"));
    assert_eq!([&listed["profile"]["cores"], &listed["profile"]["memory_bytes"]], [1, 120 << 20]);

    let job = Job::collatz(1000);
    let run = job.start(&broker.admin);
    home.configure(&broker.invite, "hours = 'never'");
    worker.await_line("work.toml:4: `hours`");
    home.configure(&broker.invite, &hours(23, 3));
    assert_eq!(job.finish(run).succeeds().workers(), ["owl"]);
}

#[test]
fn ctrl_c_hands_back_a_kernel_that_would_never_end() {
    let (broker, job) = (Broker::start(), endless());
    job.detach(&broker.admin);
    for how in [Signal::Interrupt, Signal::Term] {
        let home = Home::new(&broker.invite, "log = 'json'");
        let mut worker = home.work("");
        worker.await_line(r#""type":"working""#);
        let engines = worker.children();
        signal(worker.id(), how);
        let ended = worker.finish();
        await_gone(&engines);
        let logs: Vec<Value> = ended.stderr.lines().map(|line| line.parse().unwrap()).collect();
        let last = logs.last().unwrap();
        assert_eq!((ended.status, last["message"].as_str()), (Some(130), Some("stopped")));
    }
}

#[test]
fn ctrl_c_waits_for_the_results_that_are_on_their_way() {
    let broker = Broker::start();
    let relay = Relay::holding(&broker, Toward::Broker, 100_000);
    let source = kernel("var<storage, read_write> out: array<u32>;", "out[i] = i;");
    let job = Job::new(source).args("--grid 1000000 --task-size 15625").output("out");
    let home = Home::new(&relay.invite, "");
    let (mut worker, run) = (home.work(""), job.start(&broker.admin));
    worker.await_line(r#""type":"computed""#);
    signal(worker.id(), Signal::Interrupt);
    worker.await_line(r#""reason":"stopping""#);
    relay.release();
    worker.await_line(r#""type":"accepted""#);
    assert_eq!(worker.finish().status, Some(130));
    job.finish(run).succeeds();
    assert_words(&job.words("out"), 0..1_000_000);
}

#[test]
fn a_bad_or_missing_config_file_is_bad_input() {
    let home = Home::new("http://127.0.0.1/", "");
    home.work("").finish().fails(2, &["work.toml:1: `link`"]);
    fs::write(home.path("work.toml"), "").unwrap();
    home.work("").finish().fails(2, &["invite link", "work.toml"]);
    home.work("--hours 9-9").finish().fails(2, &["--hours", "all day"]);
    fs::remove_file(home.path("work.toml")).unwrap();
    home.work("").finish().fails(2, &["cannot read", "work.toml"]);
}
