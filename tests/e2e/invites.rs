//! Each link grants what it is for and no more, and the broker's plain HTTP says how it is doing.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use pitchin_core::link::Link;
use serde_json::{Value, json};

use crate::harness::{
    Broker, Device, Job, Outcome, Pool, Process, Worker, assert_words, each, kernel, pitchin,
};

/// `pitchin NOUN --json WORDS`, as the holder of `link`.
fn ask(link: &str, noun: &str, words: &str) -> Outcome {
    Process::start(&mut pitchin(&format!("{noun} --json --broker {link} {words}"))).finish()
}

/// Makes an invite, and returns its link and its id.
pub(crate) fn invite(broker: &Broker, flags: &str) -> [String; 2] {
    let invite = ask(&broker.admin, "invite", &format!("create {flags}")).succeeds().json();
    ["link", "id"].map(|key| invite[key].as_str().unwrap().into())
}

/// The status and the body of the answer to a request.
fn http(broker: &Broker, line: &str, header: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(broker.address).unwrap(), String::new());
    let host = if header.starts_with("host") { "" } else { "host: localhost:1\r\n" };
    write!(stream, "{line} HTTP/1.1\r\n{host}connection: close\r\n{header}\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

fn bearer(link: &str) -> String {
    format!("authorization: Bearer {}", link.split_once('#').unwrap().1)
}

#[test]
fn a_volunteers_invite_survives_a_crash_and_its_end_disconnects_its_workers() {
    let mut broker = Broker::start();
    let [link, id] = invite(&broker, "--label class");
    broker.crash_and_restart();
    let mut worker = Worker::start(&link, "pupil", Device::Cpu);
    let listed = ask(&broker.admin, "invite", "list").succeeds().json();
    assert_eq!(
        [&listed[0]["label"], &listed[0]["grant"], &listed[0]["link"]],
        ["class", "volunteer", &link]
    );
    let job = Job::collatz(100);
    job.finish(job.start(&link)).fails(2, &["only lets a device contribute"]);
    job.finish(job.start(&broker.admin)).succeeds();
    let workers = ask(&broker.admin, "worker", "list").succeeds().json();
    assert_eq!((&workers[0]["name"], &workers[0]["items"]), (&json!("pupil"), &json!(2)));

    ask(&broker.admin, "invite", &format!("revoke {id}")).succeeds();
    worker.process.finish().fails(2, &["revoked"]);
    broker.crash_and_restart();
    Worker::launch(&link, "pupil", Device::Cpu).process.finish().fails(2, &["revoked"]);
    ask(&broker.admin, "invite", &format!("revoke {id}")).fails(2, &["no invite"]);

    let [brief, _] = invite(&broker, "--expires 3s");
    Worker::launch(&brief, "guest", Device::Cpu).process.finish().fails(2, &["expired"]);
    assert_eq!(ask(&broker.admin, "invite", "list").succeeds().json(), json!([]));
}

#[test]
fn a_submitter_has_its_own_jobs_and_nothing_else() {
    let (mut broker, job) = (Broker::start(), Job::collatz(100));
    let [[ada, _], [bob, _], [deputy, _]] =
        ["--submitter", "--submitter", "--admin"].map(|it| invite(&broker, it));
    let id = job.detach(&ada);
    broker.crash_and_restart();
    let jobs = |link| job.manage(link, "list").succeeds().json().as_array().unwrap().len();
    assert_eq!([&ada, &bob, &deputy].map(|link| jobs(link)), [1, 0, 1]);
    for verb in ["show", "cancel", "wait", "explain", "results", "delete"] {
        job.manage(&bob, &format!("{verb} {id}")).fails(2, &["no job"]);
    }
    assert!(job.detach(&bob) != id && job.detach(&ada) == id);
    ask(&ada, "invite", "create --admin").fails(2, &["an admin's link"]);
    ask(&ada, "worker", "list").fails(2, &["an admin's link"]);
    Worker::launch(&ada, "spy", Device::Cpu).process.finish().fails(2, &["only runs jobs"]);
}

/// What an invite's jobs count for, and its quota.
fn storage(broker: &Broker) -> [u64; 2] {
    let listed = ask(&broker.admin, "invite", "list").succeeds().json();
    ["stored", "quota"].map(|key| listed[0][key].as_u64().unwrap())
}

#[test]
fn a_quota_counts_inputs_and_outputs_and_deleting_a_job_makes_room() {
    let mut broker = Broker::start();
    let [link, _] = invite(&broker, "--submitter --quota 1MiB");
    let run = |job: &Job| job.finish(job.start(&link));
    run(&Job::collatz(200_000)).fails(2, &["needs 1.6 MiB", "quota is 1 MiB"]);
    let (first, second) = (Job::collatz(100_000), Job::collatz(100_001));
    let id = first.detach(&link);
    let reserved = storage(&broker);
    assert!((800_000..850_000).contains(&reserved[0]) && reserved[1] == 1 << 20, "{reserved:?}");
    broker.crash_and_restart();
    assert_eq!(storage(&broker), reserved);
    run(&second).fails(1, &["quota of 1 MiB", "job delete"]);
    first.manage(&link, &format!("delete {id}")).fails(2, &["cancel it first"]);

    let _worker = Worker::start(&broker.invite, "desktop", Device::Cpu);
    first.manage(&link, &format!("wait {id}")).succeeds();
    broker.crash_and_restart();
    assert!((400_000..450_000).contains(&storage(&broker)[0]));
    run(&second).fails(1, &["quota of 1 MiB"]);
    first.manage(&link, &format!("delete {id}")).succeeds();
    assert_eq!(storage(&broker)[0], 0);
    assert_eq!(fs::read_dir(broker.data.path().join("blobs")).unwrap().count(), 0);

    // Results that have been collected make way by themselves.
    run(&second).succeeds();
    run(&first).succeeds();
    first.assert_collatz();
    assert_eq!(first.manage(&link, "list").succeeds().json().as_array().unwrap().len(), 1);
}

#[test]
fn a_job_keeps_its_room_until_all_its_outputs_are_collected() {
    let pool = Pool::native(Device::Cpu);
    let [link, _] = invite(&pool.broker, "--submitter --quota 1MiB");
    let buffers = "var<storage, read_write> a: array<u32>;
        var<storage, read_write> b: array<u32>;";
    let both = Job::new(kernel(buffers, "a[i] = i; b[i] = i;")).args("--grid 100000");
    let (both, next) = (both.output("a").output("b"), Job::collatz(100_000));
    let id = both.detach(&link);
    both.manage(&link, &format!("wait {id}")).succeeds();
    both.manage(&link, &format!("results {id} --out a=a.npy")).succeeds();
    next.finish(next.start(&link)).fails(1, &["quota of 1 MiB"]);
    both.manage(&link, &format!("results {id} --out a=a.npy --out b=b.npy")).succeeds();
    next.finish(next.start(&link)).succeeds();
}

#[test]
fn results_that_no_plan_foresees_count_as_they_come() {
    let pool = Pool::native(Device::Cpu);
    let [link, _] = invite(&pool.broker, "--submitter --quota 1MiB");
    let buffers = "var<uniform> n: u32;
        var<storage, read_write> hits: array<u32, 4096>;
        var<storage, read_write> count: atomic<u32>;";
    let job = Job::new(kernel(buffers, "hits[atomicAdd(&count, 1)] = i + n;"))
        .args("--grid 4096 --each n=1..1000000 --append hits=count --out hits=out/hits.npy");
    job.finish(job.start(&link)).fails(1, &["filled this link's quota of 1 MiB"]);
    pool.runs_a_job();
}

#[test]
fn no_token_is_stored_logged_or_shown() {
    let mut broker = Broker::start();
    let [[ada, _], [pupil, id]] = ["--submitter", ""].map(|flags| invite(&broker, flags));
    let mut worker = Worker::start(&pupil, "pupil", Device::Cpu);
    let job = Job::collatz(100_000);
    let mut seen = vec![job.finish(job.start(&ada)).succeeds().to_string()];
    ask(&broker.admin, "invite", &format!("revoke {id}")).succeeds();
    seen.push(worker.process.finish().to_string());
    for link in [&pupil, &broker.invite, &ada, &ada[..ada.len() - 1]] {
        seen.extend([
            ask(link, "worker", "list").to_string(),
            http(&broker, "GET /about", &bearer(link)).1,
        ]);
    }
    seen.push(http(&broker, "GET /metrics", &bearer(&broker.admin)).1);
    broker.process.kill();
    seen.push(broker.process.finish().stderr);
    assert!(seen[seen.len() - 1].contains("peer refused"));

    let mut seen: Vec<_> = seen.into_iter().map(String::into_bytes).collect();
    for folder in ["", "blobs"] {
        let files = fs::read_dir(broker.data.path().join(folder)).unwrap();
        seen.extend(files.filter_map(|file| fs::read(file.unwrap().path()).ok()));
    }
    for link in [&ada, &pupil, &broker.invite, &broker.admin] {
        // An invite's token begins with its id, which is no secret.
        let (raw, text) = (link.parse::<Link>().unwrap().token.0, &link[link.len() - 24..]);
        for secret in [&raw[4..], &text.as_bytes()[..16]] {
            let found = seen.iter().find(|bytes| bytes.windows(16).any(|each| each == secret));
            assert_eq!(found.map(|bytes| String::from_utf8_lossy(bytes)), None);
        }
    }
    let secret = fs::metadata(broker.data.path().join("secret")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&secret) & 0o77, 0);
}

#[test]
fn another_sites_page_gains_nothing_from_the_browser_that_it_runs_in() {
    let broker = Broker::start();
    let token = broker.admin.split_once('#').unwrap().1;
    assert_eq!(http(&broker, "GET /about", &format!("cookie: token={token}")).0, 403);
    assert_eq!(http(&broker, &format!("GET /about?token={token}"), "a: b").0, 403);
    assert_eq!(http(&broker, "GET /metrics", "host: rebound.example").0, 403);
    assert_eq!(http(&broker, "GET /metrics", "host: [::1]:7878").0, 200);
    (0..20).for_each(|_| assert_eq!(http(&broker, "POST /join", "a: b").0, 405));
    assert_eq!(http(&broker, "POST /join", "pitchin-code: AAAA").0, 403);
}

fn line(body: &str, flags: &str) -> Job {
    let declarations = "struct Line { slope: u32, base: u32 }
        var<uniform> line: Line;
        var<storage> xs: array<u32>;
        var<storage, read_write> ys: array<u32>;
        override power = 1u;";
    Job::new(kernel(declarations, body)).args(flags).output("ys")
}

const LINE: &str = "ys[i] = power * line.slope * xs[i] + line.base;";

/// A public link for [`line`].
fn narrowed(broker: &Broker, flags: &str) -> String {
    let template = line(LINE, "--set line.slope=1 --set line.base=5").input("xs", 0..100);
    let words = format!("invite create --json --broker {} --submitter {flags} --", broker.admin);
    let created = Process::start(&mut template.command(&words)).finish();
    created.succeeds().json()["link"].as_str().unwrap().into()
}

#[test]
fn a_public_link_runs_its_one_job_with_only_the_free_fields_changed() {
    let mut pool = Pool::native(Device::Cpu);
    let link = narrowed(&pool.broker, "--free line.slope,xs --size 2KiB");
    pool.broker.crash_and_restart();
    let run = |job: &Job| job.finish(job.start(&link));
    let good = line(LINE, "--set line.slope=3 --set line.base=5").input("xs", 0..200);
    assert_eq!(run(&good).succeeds().json()["workers"], json!([]));
    assert_words(&good.words("ys"), (0..200).map(|x| 3 * x + 5));
    assert_eq!(good.manage(&link, "list").succeeds().json(), json!([]));

    let fixed = "--set line.slope=3 --set line.base=5";
    let cases = [
        ("`line`", line(LINE, "--set line.slope=3 --set line.base=6").input("xs", 0..9)),
        (
            "source",
            line("ys[i] = power * line.slope * xs[i] - line.base;", fixed).input("xs", 0..9),
        ),
        ("`power`", line(LINE, fixed).args("--set power=2").input("xs", 0..9)),
        ("grid", line(LINE, fixed).args("--grid 4").input("xs", 0..9)),
        ("passes", line(LINE, fixed).args("--repeat 9").input("xs", 0..9)),
        ("up to 2 KiB", line(LINE, fixed).input("xs", 0..300)),
    ];
    each(cases.map(|(words, job)| (words, (words, job))), |(words, job)| {
        run(&job).fails(2, &[words])
    });
}

#[test]
fn a_public_link_has_a_rate_and_an_origin() {
    let broker = Broker::start();
    let job = line(LINE, "--set line.slope=1 --set line.base=5").input("xs", 0..100);
    let slow = narrowed(&broker, "--rate 2");
    assert_ne!(job.detach(&slow), job.detach(&slow), "one visitor has found another's job");
    job.finish(job.start(&slow)).fails(1, &["2 jobs a minute"]);
    job.finish(job.start(&narrowed(&broker, "--origin HTTPS://Example.org:443/")))
        .fails(2, &["from https://example.org"]);
}

#[test]
fn http_tells_health_figures_and_what_a_link_or_a_code_is_for() {
    let mut pool = Pool::native(Device::Cpu);
    pool.runs_a_job();
    let broker = &pool.broker;
    assert_eq!(http(broker, "GET /healthz", "a: b"), (200, "ok\n".into()));
    let (_, metrics) = http(broker, "GET /pool/metrics", "a: b");
    for sample in ["pitchin_items_total 16", "pitchin_jobs_ended_total{ending=\"done\"} 1"] {
        assert!(metrics.lines().any(|line| line == sample), "{metrics}");
    }
    let grant = |link| {
        http(broker, "GET /about", &bearer(link)).1.parse::<Value>().unwrap()["grant"].clone()
    };
    assert_eq!([grant(&broker.invite), grant(&broker.admin)], ["volunteer", "admin"]);
    assert_eq!(http(broker, "GET /about", "a: b").0, 403);

    let [link, id] = invite(broker, "");
    let code = ask(&broker.admin, "invite", &format!("code {id}")).succeeds().json();
    let (status, fragment) =
        http(broker, "POST /join", &format!("pitchin-code: {}", code["code"].as_str().unwrap()));
    assert!(status == 200 && link.ends_with(&format!("#{fragment}")), "{fragment}");
    let wrong: Vec<_> =
        (0..11).map(|_| http(broker, "POST /join", "pitchin-code: AAAA").0).collect();
    assert_eq!(wrong[9..], [403, 429]);
    let [_, admin] = invite(broker, "--admin");
    ask(&broker.admin, "invite", &format!("code {admin}")).fails(2, &["volunteers' invite"]);
    assert!(pool.broker.process.await_line("job ended").contains("state=done"));
}

#[test]
fn behind_a_proxy_the_figures_need_an_admin_and_the_log_can_be_json() {
    let broker = Broker::with_flags("127.0.0.1:0", "--behind-proxy --log json");
    let status = |header: &str| http(&broker, "GET /metrics", header).0;
    assert_eq!(
        [status("a: b"), status(&bearer(&broker.invite)), status(&bearer(&broker.admin))],
        [403, 403, 200]
    );
    let (_worker, mut broker) = (Worker::start(&broker.invite, "a\"\x1b[2Jb", Device::Cpu), broker);
    let event: Value = broker.process.await_line("worker joined").parse().unwrap();
    assert_eq!([&event["level"], &event["worker"]], ["INFO", "a\" [2Jb"]);
}

#[test]
fn a_certificate_from_an_authority_needs_no_fingerprint() {
    let job = Job::collatz(100);
    let authority = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let job = job
        .file("chain.pem", authority.cert.pem())
        .file("key.pem", authority.signing_key.serialize_pem());
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let serve = |key| {
        let mut serve = pitchin(&format!(
            "serve --json --listen 127.0.0.1:{port} --url https://localhost:{port}"
        ));
        serve.args(["--data", "data", "--tls-cert", "chain.pem", "--tls-key", key]);
        Process::start(serve.current_dir(job.path("")))
    };
    serve("chain.pem").finish().fails(2, &["chain.pem"]);
    let mut broker = serve("key.pem");
    let links: Value = broker.await_line("\"admin\"").parse().unwrap();
    let admin = links["admin"].as_str().unwrap();
    assert!(admin.starts_with("https://localhost:") && !admin.contains('.'), "{admin}");
    let list = || pitchin(&format!("job list --json --broker {admin}"));
    assert_eq!(
        Process::start(list().env("SSL_CERT_FILE", job.path("chain.pem")))
            .finish()
            .succeeds()
            .json(),
        json!([])
    );
    Process::start(&mut list()).finish().fails(2, &["certificate"]);
}

#[test]
fn completions_know_the_commands() {
    let script = Process::start(&mut pitchin("completions bash")).finish().succeeds().stdout;
    assert!(script.contains("--stop-after") && script.contains("revoke"));
}
