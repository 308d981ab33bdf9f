//! Loops that run for long or for ever: each is ended and named, or gets its right result.

use crate::harness::{
    Broker, Device, Job, Outcome, Pool, Process, Worker, assert_words, each, kernel,
    on_every_device,
};

on_every_device!(
    an_endless_loop_is_named_and_the_next_job_runs,
    an_endless_item_fails_alone_if_the_job_keeps_going,
    a_task_that_runs_out_of_fuel_starts_again_from_its_inputs,
    loops_around_barriers_are_right_when_they_need_more_fuel,
    a_loop_does_not_pay_for_one_that_it_skips,
);

const BUFFERS: &str = "var<storage, read_write> ys: array<u32>;
    var<uniform> n: u32;
    var<workgroup> tile: array<u32, 64>;
    fn step(x: u32) -> u32 { return x * 1664525u + 1013904223u; }";

/// What that `step` makes of `x`, this many times over.
fn stepped(x: u32, mut times: u32) -> u32 {
    let (mut x, mut times_by, mut plus) = (x, 1_664_525u32, 1_013_904_223u32);
    while times > 0 {
        if times % 2 == 1 {
            x = x.wrapping_mul(times_by).wrapping_add(plus);
        }
        (plus, times) = (plus.wrapping_mul(times_by).wrapping_add(plus), times / 2);
        times_by = times_by.wrapping_mul(times_by);
    }
    x
}

fn job(functions: &str, body: &str, flags: &str) -> Job {
    let body = format!("var x = i + n - n;\n{body}\nys[i] = x;");
    Job::new(kernel(&format!("{BUFFERS}\n{functions}"), &body)).args(flags).output("ys")
}

/// How the line that ends in `// here` is named.
fn place(job: &Job) -> String {
    format!("the loop at {} ", job.place().trim_end_matches(':'))
}

/// A function whose loop decides both whether a barrier is reached, and what each invocation does.
const ROUNDS: &str = "fn rounds(to: u32) -> u32 {
    var count = 0u;
    for (var k = 0u; k != to; k += 2u) { count++; } // here
    return count;
}";

fn an_endless_loop_is_named_and_the_next_job_runs(pool: &Pool) {
    let wait = "fn wait(to: u32) { for (var k = 0u; k < to; k++) { workgroupBarrier(); } }";
    let others: String = (0..7).map(|at| format!("var<storage> b{at}: u32;\n")).collect();
    let settings: String = (0..7).map(|at| format!(" --set b{at}=0")).collect();
    let cases = [
        (
            "with no exit",
            "",
            "if i == 700u {\nloop { x = step(x); ys[i] = x; if n == 0u { break; } } // here\n}",
        ),
        (
            "around another",
            "",
            "while n > 0u { // here\nfor (var k = 0u; k < n; k++) { x = step(x); }\n}",
        ),
        (
            "inside another",
            "",
            "for (var k = 0u; k < n; k++) {\nwhile n > 0u { x = step(x); } // here\n}",
        ),
        ("after another", "", "while x < n { x++; }\nwhile x >= n { x = step(x) | 128u; } // here"),
        (
            "with a barrier",
            "",
            "while n > 0u { // here\ntile[lane] = x; workgroupBarrier(); x += tile[63u - lane];\n}",
        ),
        ("around a call with barriers", wait, "while n > 0u { // here\nwait(n); x++;\n}"),
        (
            "that steers a barrier",
            ROUNDS,
            "x += rounds(2u * lane);\nif rounds(n) > 1u { workgroupBarrier(); }",
        ),
        (
            "that steers a barrier, inside a counted one",
            ROUNDS,
            "for (var k = 0u; k < 100u * n; k++) { x += rounds(lane & 1u); }
            if rounds(n + 1u) > 1u { workgroupBarrier(); }",
        ),
        (
            "around a small one",
            "",
            "while n > 0u { // here\nfor (var k = 0u; k < 1000u; k++) { x = step(x); }\n}",
        ),
        (
            "counted",
            "",
            "for (var a = 0u; a < ~n; a++) {\nfor (var b = 0u; b < ~n; b++) { x = step(x) ^ b; } // here\n}",
        ),
        (
            "with all bindings taken",
            &others,
            "while n + b0 + b1 + b2 + b3 + b4 + b5 + b6 > 0u { x = step(x); } // here",
        ),
    ];
    each(cases.map(|(name, functions, body)| (name, (functions, body))), |(functions, body)| {
        let settings = if functions == others { &settings } else { "" };
        let job =
            job(functions, body, &format!("--grid 1000 --set n=5 --timeout 400ms {settings}"));
        pool.run(&job).fails(1, &[&place(&job), "--timeout of 400ms"]);
    });
    pool.runs_a_job();
}

fn sweep() -> Job {
    let body = "while n == 12u { x = step(x); } // here\nx += n;";
    let source = kernel(BUFFERS, &format!("var x = i;\n{body}\nys[i] = x;"));
    Job::new(source)
        .args("--grid 1 --each n=10..14 --timeout 1500ms --keep-going --out ys=ys/{}.json")
}

#[track_caller]
fn assert_swept(job: &Job, outcome: Outcome) {
    let line = format!("item 2 (12) did not get out of {}within the --timeout of 1.5s", place(job));
    assert!(outcome.stderr.contains(&line), "{outcome}");
    outcome.fails(1, &["1 of 5 items failed"]);
    assert_eq!(job.tree("ys"), ["10.json", "11.json", "13.json", "14.json"]);
    assert_eq!(job.json("ys/13.json")[0], 13);
}

fn an_endless_item_fails_alone_if_the_job_keeps_going(pool: &Pool) {
    let job = sweep();
    assert_swept(&job, pool.run(&job));
}

fn a_task_that_runs_out_of_fuel_starts_again_from_its_inputs(pool: &Pool) {
    let declarations = format!("{BUFFERS}\nvar<storage, read_write> calls: atomic<u32>;");
    // An invocation whose loop was cut short would index outside its task's rows.
    let body = "atomicAdd(&calls, 1u);
        var k = 0u;
        let rounds = select(3u, n, i == 90000u);
        while k != rounds { ys[i] = step(ys[i]); k++; }
        ys[select(0u, i, k == rounds)] += 1u;";
    for flags in ["", "--task-size 2000", "--task-size 7"] {
        let job = Job::new(kernel(&declarations, body)).input("ys", 0..100_000).args(flags);
        let job = job.args("--set n=1000000").output("ys").output("calls");
        let outcome = pool.run(&job).succeeds();
        assert!(!outcome.stderr.contains("one task"), "{outcome}");
        let rounds = |i| if i == 90_000 { 1_000_000 } else { 3 };
        assert_words(&job.words("ys"), (0..100_000).map(|i| stepped(i, rounds(i)).wrapping_add(1)));
        assert_words(&job.words("calls"), [100_000]);
    }
}

fn loops_around_barriers_are_right_when_they_need_more_fuel(pool: &Pool) {
    let pass = "fn pass_on(x: u32, lane: u32, times: u32) -> u32 {
        var y = x;
        for (var k = 0u; k < times; k++) {
            tile[lane] = y; workgroupBarrier(); y = tile[lane ^ 1u]; workgroupBarrier();
        }
        if lane > 99u { return 0u; }
        return y;
    }";
    let body = "for (var k = 0u; k < n; k++) {
        x = pass_on(x, lane, n / 50u);
        for (var j = 0u; j < n * 20u; j++) { x = step(x); }
    }";
    let nested = job(pass, body, "--grid 128 --set n=100");
    pool.run(&nested).succeeds();
    assert_words(&nested.words("ys"), (0..128).map(|i| stepped(i, 200_000)));

    let body = "for (var k = rounds(2u * lane); k > 0u; k--) { x += rounds(n); }
        for (var k = 0u; k < rounds(n) / 1000u; k++) { workgroupBarrier(); x++; }";
    let steered = job(ROUNDS, body, "--grid 64 --set n=6000");
    pool.run(&steered).succeeds();
    assert_words(&steered.words("ys"), (0..64).map(|i| i + 3000 * i + 3));
}

fn a_loop_does_not_pay_for_one_that_it_skips(pool: &Pool) {
    let body = "for (var k = 0u; k < select(1u, n, i == 0u); k++) {
        if k == 0u { for (var j = 0u; j < 1000u; j++) { ys[i] = step(ys[i]); } }
        x = step(x);
    }
    x += ys[i];";
    let job = job("", body, "--grid 64 --set n=1000000 --timeout 20s");
    pool.run(&job).succeeds();
    let own = |i| stepped(i, if i == 0 { 1_000_000 } else { 1 });
    assert_words(&job.words("ys"), (0..64).map(|i| own(i).wrapping_add(stepped(0, 1000))));
}

/// A loop that takes any GPU well over a second.
fn long(timeout: &str) -> Job {
    let body = "for (var k = 0u; k < select(3u, n, group.x == 5u); k++) { x = step(x); } // here";
    job("", body, &format!("--grid 1000 --set n=400000000 --task-size 1 --timeout {timeout}"))
}

#[test]
fn a_loop_that_a_display_cannot_afford_waits_for_a_cpu() {
    let (broker, job) = (Broker::start(), long("10m"));
    let _display = Worker::with_watchdog(&broker.invite);
    let mut run = job.start(&broker.admin);
    assert!(run.await_line("longer than it allows").contains(&place(&job)));
    let _cpu = Worker::start(&broker.invite, "cpu", Device::Cpu);
    let summary = job.finish(run).succeeds().json();
    let items = |name: &str| {
        let mut workers = summary["workers"].as_array().unwrap().iter();
        workers.find(|worker| worker["name"] == name).unwrap()["items"].clone()
    };
    assert_eq!([items("display"), items("cpu")], [15, 1]);
    let rounds = |i| if i / 64 == 5 { 400_000_000 } else { 3 };
    assert_words(&job.words("ys"), (0..1000).map(|i| stepped(i, rounds(i))));
}

#[test]
fn a_pool_of_displays_fails_such_a_loop_at_the_timeout() {
    let (broker, job) = (Broker::start(), long("3s"));
    let pool =
        Pool { workers: vec![Worker::with_watchdog(&broker.invite)], tabs: Vec::new(), broker };
    pool.run(&job).fails(1, &[&place(&job), "--timeout of 3s", "needs a CPU"]);
    an_endless_item_fails_alone_if_the_job_keeps_going(&pool);
    pool.runs_a_job();
}

#[test]
fn a_gpu_with_no_watchdog_runs_a_loop_of_seconds() {
    let job =
        job("", "for (var k = 0u; k < n; k++) { x = step(x); }", "--grid 64 --set n=40000000");
    job.finish(Process::start(&mut job.command("run --device gpu --watchdog no"))).succeeds();
    assert_words(&job.words("ys"), (0..64).map(|i| stepped(i, 40_000_000)));
}

#[test]
fn a_task_of_many_rounds_is_right_although_its_gpu_rests_between_them() {
    let body = "x = ys[i];\nfor (var k = 0u; k < n; k++) { x = step(x); }";
    let job = job("", body, "--grid 64 --set n=20000 --repeat 1000");
    let broker = Broker::start();
    let _worker = Worker::at_half_intensity(&broker.invite);
    job.finish(job.start(&broker.admin)).succeeds();
    assert_words(&job.words("ys"), [stepped(0, 20_000_000); 64]);
}

#[test]
fn with_no_broker_an_endless_item_is_named_too() {
    let job = sweep();
    assert_swept(&job, job.run_here(Device::Cpu));
}
