//! A full disk fails the write that hit it, with that cause, and loses nothing acknowledged.

#![cfg(target_os = "linux")]

use std::{fs, io, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{
    Broker, Device, Job, Outcome, Process, Worker, assert_words, kernel, pitchin, until,
};

/// A folder that a test can fill: a small tmpfs, in a mount namespace that a process holds open.
/// Where namespaces are not allowed, as in most containers, a limit on file size stands in.
struct Disk {
    folder: TempDir,
    namespace: Option<Process>,
}

impl Disk {
    fn new() -> Self {
        let (folder, mut unshare) = (TempDir::new().unwrap(), Command::new("sh"));
        let mount = r#"unshare -rm sh -c 'mount -t tmpfs -o size=32m none "$0" && echo disk: yes && exec cat' "$0" || echo disk: no"#;
        let mut holder = Process::start(unshare.args(["-c", mount]).arg(folder.path()));
        let namespace = holder.await_line("disk: ").ends_with("yes").then_some(holder);
        Self { folder, namespace }
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Starts `inner` where it sees the disk.
    fn start(&self, inner: &Command) -> Process {
        let mut outer = Command::new("sh");
        let enter = self.namespace.as_ref().map_or(String::new(), |holder| {
            format!("nsenter -t {} -U -m --preserve-credentials --wd=.", holder.children()[0])
        });
        outer.args(["-c", &format!(r#"trap '' XFSZ; exec {enter} "$@""#), "sh"]);
        inner.get_current_dir().map(|folder| outer.current_dir(folder));
        Process::start(outer.arg(inner.get_program()).args(inner.get_args()))
    }

    /// Leaves `user` room for so many bytes, or with `None` all that there is.
    fn leave(&self, room: Option<u64>, user: &Process) {
        let Some(holder) = &self.namespace else {
            let limit = room.map_or("unlimited".into(), |room| room.to_string());
            let words = [format!("--pid={}", user.id()), format!("--fsize={limit}:")];
            return assert!(Command::new("prlimit").args(words).status().unwrap().success());
        };
        let path = format!("/proc/{}/root{}", holder.children()[0], self.path("filler"));
        let mut filler = fs::File::create(path).unwrap();
        if let Some(room) = room {
            let full = io::copy(&mut io::repeat(1), &mut filler).unwrap_err();
            assert_eq!(full.kind(), io::ErrorKind::StorageFull);
            filler.set_len(filler.metadata().unwrap().len() - room).unwrap();
        }
    }

    /// A broker with its store on the disk, and its admin link.
    fn serve(&self) -> (Process, String) {
        let serve = format!("serve --json --listen 127.0.0.1:0 --data {}", self.path("data"));
        let mut broker = self.start(&pitchin(&serve));
        let links: Value = broker.await_line("\"admin\"").parse().unwrap();
        (broker, links["admin"].as_str().unwrap().into())
    }

    #[track_caller]
    fn is_blamed(&self, outcome: &Outcome) {
        let causes = match self.namespace {
            Some(_) => ["No space left on device", "disk is full"],
            None => ["File too large", "disk I/O error"],
        };
        outcome.fails(1, &[]);
        assert!(causes.iter().any(|cause| outcome.stderr.contains(cause)), "{outcome}");
    }
}

fn invite(link: &str, words: &str) -> Outcome {
    Process::start(&mut pitchin(&format!("invite --json --broker {link} {words}"))).finish()
}

fn run(job: &Job, link: &str) -> Outcome {
    job.finish(job.start(link))
}

#[track_caller]
fn collect(job: &Job, link: &str, id: &str) {
    job.manage(link, &format!("wait {id}")).succeeds();
    job.manage(link, &format!("results {id} --out values=out/steps.npy")).succeeds();
    job.assert_collatz();
}

#[test]
fn uploads_and_invites_fail_until_there_is_room_again() {
    let disk = Disk::new();
    let (broker, link) = disk.serve();
    let worker = Worker::start(&link, "desktop", Device::Cpu);
    let (kept, large) = (Job::collatz(1000), Job::collatz(300_000));
    let id = kept.detach(&link);
    kept.manage(&link, &format!("wait {id}")).succeeds();
    let old = invite(&link, "create").succeeds().json()["id"].as_str().unwrap().to_owned();

    disk.leave(Some(512 << 10), &broker);
    disk.is_blamed(&run(&large, &link));
    let unwanted = Job::collatz(20);
    drop(worker);
    let waiting = unwanted.detach(&link);
    disk.leave(Some(0), &broker);
    disk.is_blamed(&unwanted.manage(&link, &format!("cancel {waiting}")));
    disk.is_blamed(&run(&Job::collatz(10), &link));
    disk.is_blamed(&invite(&link, "create"));
    disk.is_blamed(&invite(&link, &format!("revoke {old}")));
    assert_eq!(invite(&link, "list").succeeds().json().as_array().unwrap().len(), 1);
    collect(&kept, &link, &id);

    disk.leave(None, &broker);
    invite(&link, &format!("revoke {old}")).succeeds();
    let _worker = Worker::start(&link, "desktop", Device::Cpu);
    run(&large, &link).succeeds();
    large.assert_collatz();
}

#[test]
fn deleting_a_job_makes_room_on_a_disk_that_has_none() {
    let disk = Disk::new();
    let (broker, link) = disk.serve();
    let _worker = Worker::start(&link, "desktop", Device::Cpu);
    let id = run(&Job::collatz(500_000), &link).succeeds().id();
    // No deletion gets past a limit on file size.
    disk.leave(disk.namespace.as_ref().map(|_| 0), &broker);
    let job = Job::collatz(50_000);
    job.manage(&link, &format!("delete {id}")).succeeds();
    run(&job, &link).succeeds();
    job.assert_collatz();
}

#[test]
fn a_job_whose_results_find_no_room_goes_on_after_a_restart() {
    let (disk, job) = (Disk::new(), Job::collatz(300_000));
    let (mut broker, link) = disk.serve();
    let id = job.detach(&link);
    disk.leave(Some(256 << 10), &broker);
    let _worker = Worker::start(&link, "first", Device::Cpu);
    disk.is_blamed(&job.manage(&link, &format!("wait {id}")));

    disk.leave(None, &broker);
    broker.kill();
    let (_broker, link) = disk.serve();
    let _worker = Worker::start(&link, "second", Device::Cpu);
    collect(&job, &link, &id);
}

#[test]
fn a_job_whose_end_finds_no_room_ends_after_a_restart() {
    // The one task's copy of the counts fits, and their fold with the starting value does not.
    let counts = "var<storage, read_write> counts: array<atomic<u32>>;";
    let job = Job::new(kernel(counts, "atomicAdd(&counts[i * 7], 1);"))
        .args("--grid 128 --task-size 2")
        .input("counts", 0..500_000)
        .output("counts");
    let disk = Disk::new();
    let (mut broker, link) = disk.serve();
    let id = job.detach(&link);
    disk.leave(Some(if disk.namespace.is_some() { 3 << 20 } else { 1 << 20 }), &broker);
    let _worker = Worker::start(&link, "desktop", Device::Cpu);
    disk.is_blamed(&job.manage(&link, &format!("wait {id}")));

    disk.leave(None, &broker);
    broker.kill();
    let (_broker, link) = disk.serve();
    let _worker = Worker::start(&link, "again", Device::Cpu);
    job.manage(&link, &format!("wait {id}")).succeeds();
    job.manage(&link, &format!("results {id} --out counts=out/counts.bin")).succeeds();
    let counted = |at: u32| at + u32::from(at.is_multiple_of(7) && at < 7 * 128);
    assert_words(&job.words("counts"), (0..500_000).map(counted));
}

#[test]
fn a_worker_with_no_room_for_its_cache_works_on() {
    let (disk, broker) = (Disk::new(), Broker::start());
    let flags = "--json --device cpu --intensity 100 --config /dev/null --on-battery work";
    let work = format!("work {} {flags} --data {}", broker.invite, disk.path("data"));
    let mut worker = disk.start(&pitchin(&work));
    worker.await_line(r#""type":"connected""#);
    disk.leave(Some(100 << 10), &worker);
    for last in [1, 2] {
        let buffers = "var<storage> table: array<u32>;\nvar<storage, read_write> ys: array<u32>;";
        let job = Job::new(kernel(buffers, &format!("ys[i] = table[300000 - {last} - i];")));
        let job = job.args("--grid 64 --shape ys=64").input("table", 0..300_000).output("ys");
        run(&job, &broker.admin).succeeds();
        assert_words(&job.words("ys"), (0..64).map(|i| 300_000 - last - i));
    }
}

#[test]
fn results_that_a_submitter_cannot_write_stay_with_the_broker() {
    let (disk, job) = (Disk::new(), Job::collatz(300_000));
    let broker = Broker::start();
    let output = format!("--out values={}", disk.path("steps.npy"));
    let line = format!("run --broker {} kernel.wgsl --in values=n.npy {output}", broker.admin);
    let mut submitter = disk.start(pitchin(&line).current_dir(job.path("")));
    until(|| job.manage(&broker.admin, "list").succeeds().json().get(0).map(drop));
    disk.leave(Some(100 << 10), &submitter);
    let _worker = Worker::start(&broker.invite, "desktop", Device::Cpu);
    disk.is_blamed(&submitter.finish());

    let left = disk.start(Command::new("ls").args(["-A", &disk.path("")])).finish().succeeds();
    assert_eq!(left.stdout.replace("filler\n", ""), "");
    collect(&job, &broker.admin, "last");
}
