//! A user's mistakes each get a clear error and no output, and the pool then runs the next job.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::{Broker, Device, Job, Pool, Process, Worker, each, kernel, npy, pitchin};

const POINTS: &str = "var<storage, read_write> points: array<vec3u>;";

fn points(file: Vec<u8>) -> Job {
    let job = Job::new(kernel(POINTS, "points[i] += 1;")).file("points.npy", file);
    job.args("--in points=points.npy").output("points")
}

#[test]
fn a_bad_job_assert_refused() {
    let good = || npy::encode("|u1", &[100, 3], &[0; 300]);
    let faulty = |body| Job::new(kernel(POINTS, body)).args("--grid 1").output("points");
    // The bad value is in the third blob, so the broker has taken some of the job by then.
    let mut late = vec![0; 3 * 600_000];
    late[3 * 599_999 + 1] = 0xff;
    let cases: [(Job, &[&str]); 12] = [
        (faulty("points[i] = 1.5;"), &["kernel.wgsl:5:", "points[i] = 1.5;"]),
        (faulty("points[i] = vec3u(1)"), &["kernel.wgsl:6:", "`;`"]),
        (faulty("if i < 9 { workgroupBarrier(); }"), &["kernel.wgsl:5:", "workgroup"]),
        (faulty("").file("kernel.wgsl", [0xff, 0xfe]), &["kernel.wgsl", "UTF-8"]),
        (faulty("").file("kernel.wgsl", " ".repeat(2 << 20)), &["kernel.wgsl", "1 MiB"]),
        (points(good()).args("--in pionts=points.npy"), &["`pionts`", "`points`"]),
        (points(good()).args("--set speed=1"), &["`speed`", "`points`"]),
        (points(good()).args("--shape points=99"), &["--shape", "99", "100"]),
        (points(npy::encode("|u1", &[3, 100], &[0; 300])), &["points.npy", "(3, 100)", "(N, 3)"]),
        (points(good()[..400].into()), &["points.npy", "cut short", "400", "428"]),
        (points(npy::encode("|i1", &[600_000, 3], &late)), &["points.npy", "-1", "599999", "u32"]),
        (
            Job::new(kernel(POINTS, "points[i] += 1;")).args("--in points=absent.npy"),
            &["absent.npy"],
        ),
    ];
    let pool = Pool::native(Device::Gpu);
    each(cases.map(|(job, words)| (words, (job, words))), |(job, words)| {
        pool.run(&job).fails(2, words)
    });
    pool.runs_a_job();
}

#[test]
fn a_failed_run_leaves_an_older_output_as_it_was() {
    let source = kernel(POINTS, "points[i + 1] = id;");
    let job = Job::new(source).file("old.bin", "old").args("--grid 100 --out points=old.bin");
    job.run_here(Device::Gpu).fails(1, &["--shape"]);
    assert_eq!(fs::read(job.path("old.bin")).unwrap(), b"old");
}

/// The link with one character changed, so many from its end.
fn mistyped(link: &str, from_end: usize) -> String {
    let (mut link, at) = (link.to_owned(), link.len() - from_end);
    link.replace_range(at..=at, if link[at..].starts_with('a') { "b" } else { "a" });
    link
}

fn assert_refused(link: &str, words: &[&str]) {
    let job = Job::collatz(10);
    job.finish(job.start(link)).fails(2, words);
    Worker::launch(link, "stranger", Device::Gpu).process.finish().fails(2, words);
}

#[test]
fn a_link_grants_only_what_it_is_for() {
    let pool = Pool::native(Device::Gpu);
    let Broker { admin, invite, .. } = &pool.broker;
    assert_refused(&mistyped(admin, 1), &["token is wrong"]);
    assert_refused(&admin[..admin.len() - 3], &["cut short"]);
    assert_refused(admin.split_once('#').unwrap().0, &["no token"]);

    let job = Job::collatz(10);
    job.finish(job.start(invite)).fails(2, &["invite link", "admin link"]);
    let mut cancel = pitchin(&format!("job cancel 1 --broker {invite}"));
    Process::start(&mut cancel).finish().fails(2, &["invite link", "admin link"]);
    pool.runs_a_job();
}

#[test]
fn a_broker_on_the_network_is_known_by_its_certificate() {
    let mut broker = Broker::listening("0.0.0.0:0");
    assert!(broker.admin.starts_with("https://"), "{}", broker.admin);
    assert_refused(&mistyped(&broker.admin, 1), &["certificate is not the one in the link"]);
    assert_refused(broker.admin.rsplit_once('.').unwrap().0, &["not trusted", "end of the link"]);

    broker.crash_and_restart();
    for secret in ["secret", "tls-key.der"] {
        let mode = fs::metadata(broker.data.path().join(secret)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{secret}");
    }
    let workers = vec![Worker::start(&broker.invite, "desktop", Device::Gpu)];
    Pool { workers, tabs: Vec::new(), broker }.runs_a_job();
}

#[test]
fn a_second_broker_on_one_folder_or_one_port_assert_refused() {
    let (broker, other) = (Broker::start(), tempfile::tempdir().unwrap());
    let mut same_folder = pitchin("serve --listen 127.0.0.1:0 --data");
    Process::start(same_folder.arg(broker.data.path())).finish().fails(1, &["another broker"]);
    let address = broker.address.to_string();
    let mut same_port = pitchin(&format!("serve --listen {address} --data"));
    Process::start(same_port.arg(other.path())).finish().fails(1, &[&address, "in use"]);
}

#[test]
fn a_broker_that_is_not_there_is_an_error_and_not_a_wait() {
    let (mut broker, job) = (Broker::start(), Job::collatz(10));
    broker.process.kill();
    job.finish(job.start(&broker.admin)).fails(1, &["cannot reach", &broker.address.to_string()]);
}

#[test]
fn terminal_escapes_stay_text() {
    const ESCAPES: &str = "\x1b[2J\x1b]0;title\x07\u{9b}2J\r";
    let is_text = |text: &str| !text.contains(|each: char| each.is_control() && each != '\n');
    let broker = Broker::start();
    let _worker = Worker::start(&broker.invite, &format!("mallory{ESCAPES}"), Device::Gpu);
    for words in ["run", "run --json"] {
        let job = Job::collatz(10);
        let run = Process::start(job.command(words).args(["--broker", &broker.admin]));
        let said = job.finish(run).succeeds().to_string();
        assert!(said.contains("mallory") && is_text(&said), "{said:?}");
    }
    let job = Job::new(kernel(POINTS, &format!("points[i] = absent; /* mallory{ESCAPES} */")));
    let said = job.finish(job.start(&broker.admin)).to_string();
    assert!(said.contains("mallory") && is_text(&said), "{said:?}");
}
