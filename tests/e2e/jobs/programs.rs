//! WASI programs do the same on every host, and reach nothing but what they are given.

use std::io::Write;

use crate::harness::{Device, Job, Outcome, Pool, Process, on_every_cpu};

on_every_cpu!(
    every_host_gives_the_same_bytes,
    the_first_failure_ends_the_job_after_the_output_before_it,
    a_crash_or_a_timeout_is_named_and_the_pool_goes_on,
    files_go_in_and_come_out,
    large_inputs_and_outputs_pass_through,
);

/// What the programs printed, without the summary.
fn printed(outcome: &Outcome) -> Vec<&str> {
    outcome.stdout.lines().filter(|line| !line.starts_with("{\"job\"")).collect()
}

fn every_host_gives_the_same_bytes(pool: &Pool) {
    let modes = "env\nclocks\nrandom\nnan\nallocate\nescape\ntree";
    let job =
        Job::probe().file("modes.txt", modes).args("--each arg=@modes.txt --seed 7 --memory 32MiB");
    let (there, here) = (pool.run(&job).succeeds(), job.run_here(Device::Cpu).succeeds());
    assert_eq!(printed(&there), printed(&here));
    let [env, _, _, nan, mebibytes, ..] = printed(&there)[..] else { panic!("{there}") };
    assert_eq!((env, nan.split(' ').next()), ("[]", Some("7fc00000")));
    assert!((16..32).contains(&mebibytes.parse().unwrap()));

    let random = |flags| {
        let job =
            Job::probe().file("modes.txt", "random").args("--each arg=@modes.txt").args(flags);
        printed(&pool.run(&job).succeeds()).concat()
    };
    assert_eq!(random("--seed 7"), printed(&there)[2], "an item that is retried alone differs");
    assert_ne!(random("--seed 8"), printed(&there)[2]);
}

fn the_first_failure_ends_the_job_after_the_output_before_it(pool: &Pool) {
    let outcome = pool.run(&Job::probe().args("--each arg=1..1000000000 -- reject 150"));
    outcome.fails(1, &["150", "status 3", "exiting with 3"]);
    assert!(
        printed(&outcome).into_iter().eq((1..150).map(|number| number.to_string())),
        "{outcome}"
    );

    let job =
        Job::probe().args("--each arg=1..500 --keep-going --failures failed.jsonl -- reject 150");
    let outcome = pool.run(&job);
    assert_eq!((outcome.status, printed(&outcome).len()), (Some(1), 497));
    assert_eq!(job.text("failed.jsonl").lines().count(), 3);
}

fn a_crash_or_a_timeout_is_named_and_the_pool_goes_on(pool: &Pool) {
    let run = |words| {
        pool.run(&Job::probe().args("--each arg=1..1 --timeout 1s --memory 16MiB --").args(words))
    };
    let mode = |mode| {
        let job = Job::probe().file("mode.txt", mode);
        pool.run(&job.args("--each arg=@mode.txt --timeout 2s --memory 16MiB"))
    };
    mode("panic").fails(1, &["trapped", "as asked"]);
    mode("spin").fails(1, &["spin", "the loop in function ", "--timeout of 2s"]);
    mode("flood-stdout").fails(1, &["trapped", "output"]);
    run("recurse 99999999{}").fails(1, &["trapped", "stack"]);
    assert_eq!(printed(&run("recurse {}000").succeeds()), ["1000"]);
}

fn files_go_in_and_come_out(pool: &Pool) {
    let job = |flags: &str| {
        Job::probe().file("data/a.txt", "one").file("data/b/c.txt", "three").args(flags)
    };
    let sizes = pool.run(&job("--each file=data/**/*.txt -- size")).succeeds();
    assert_eq!(printed(&sizes), ["3", "5"]);

    let copies = job("--each stdin=data --out stdout=copies/{}.out -- cat");
    pool.run(&copies).succeeds();
    assert_eq!(
        (copies.tree("copies"), copies.text("copies/b/c.out")),
        (vec!["a.out".into(), "b/c.out".into()], "three".into())
    );

    let common = job("--in words=data --each arg=@names.txt -- size /in/words/{}")
        .file("names.txt", "a.txt\nb/c.txt");
    assert_eq!(printed(&pool.run(&common).succeeds()), ["3", "5"]);

    let written = job("--each arg=8..10 --out .=results -- write /out/n/{}.txt <{}>");
    pool.run(&written).succeeds();
    assert_eq!(written.tree("results"), ["n/10.txt", "n/8.txt", "n/9.txt"]);
    assert_eq!(written.text("results/n/9.txt"), "<9>");

    for path in
        ["/out/../escaped", "/out/../../escaped", "/in/words/a.txt", "/escaped", "../escaped"]
    {
        let escaping = job(&format!(
            "--in words=data --each arg=1..1 --out .=results/deep -- write {path} {{}}"
        ));
        pool.run(&escaping).fails(1, &["probe: "]);
        assert!(escaping.tree(".").iter().all(|file| !file.contains("escaped")));
        assert_eq!(escaping.text("data/a.txt"), "one");
    }
}

fn large_inputs_and_outputs_pass_through(pool: &Pool) {
    let contents =
        |number: usize| format!("{number}").repeat([10, 9_000_000, 0, 5_000_000][number % 4]);
    let job = (0..8)
        .fold(Job::probe(), |job, number| job.file(&format!("data/{number}"), contents(number)));
    let job = job.args("--each stdin=data --out stdout=copies/{} -- cat");
    pool.run(&job).succeeds();
    assert!((0..8).all(|number| job.text(&format!("copies/{number}")) == contents(number)));
}

#[test]
fn a_cancelled_program_gives_up_its_cores() {
    let mut pool = Pool::native(Device::Cpu);
    let job = Job::probe().file("modes.txt", "spin\nspin").args("--each arg=@modes.txt");
    let run = job.start(&pool.broker.admin);
    pool.workers[0].await_event("working");
    job.manage(&pool.broker.admin, "cancel last").succeeds();
    job.finish(run).fails(1, &["cancelled"]);
    pool.runs_a_job();
    pool.workers[0].process.kill();
    assert!(!pool.workers[0].process.finish().stdout.contains("device-failed"));
}

#[test]
fn a_line_reaches_its_program_and_nothing_that_a_program_says_is_an_escape() {
    let job = Job::probe().args("-- exit {}");
    let mut run = Process::start(&mut job.command("run --device cpu"));
    run.input().write_all(b"0\r\n\x1b[2J\n0\n").unwrap();
    let outcome = job.finish(run);
    outcome.fails(1, &["a number"]);
    assert!(
        outcome.stderr.contains("exiting with 0") && !outcome.stderr.contains('\x1b'),
        "{outcome:?}"
    );
}

#[test]
fn what_is_no_wasi_command_is_refused_before_it_is_submitted() {
    let run = |bytes: &[u8]| {
        Job::new("").running("p.wasm", bytes).args("--each arg=1..2").run_here(Device::Cpu)
    };
    run(b"not a module").fails(2, &["p.wasm"]);
    run(b"\0asm\x01\0\0\0").fails(2, &["p.wasm", "wasm32-wasip1"]);
    Job::probe().args("--each arg=1..2").run_here(Device::Gpu).fails(1, &["only on a CPU"]);
}

#[test]
fn no_result_is_lost_to_a_clash_or_to_a_retry() {
    let clashing =
        Job::probe().args("--each arg=1..3 --out .=same --out stdout=all.txt -- write /out/x");
    clashing.run_here(Device::Cpu).fails(1, &["2 files"]);
    assert_eq!((clashing.text("same/x"), clashing.path("all.txt").exists()), ("1".into(), true));

    let job = |values| {
        Job::probe()
            .args(&format!("--each arg={values} --keep-going --failures f.jsonl"))
            .args("--out stdout=all.txt -- reject 2")
    };
    let first = job("1..4");
    assert_eq!(first.run_here(Device::Cpu).status, Some(1));
    let again = job("@f.jsonl")
        .file("f.jsonl", first.text("f.jsonl"))
        .file("all.txt", first.text("all.txt"));
    again.run_here(Device::Cpu).fails(2, &["all.txt", "name another file"]);
    assert_eq!(again.text("all.txt"), "1\n3\n");
}
