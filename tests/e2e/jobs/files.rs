//! Job files, and the plan that `check` shows.

use serde_json::json;

use crate::harness::{Device, Job, Process, each, kernel};

fn doubling(toml: &str) -> Job {
    let declarations = "var<uniform> factor: u32;
        var<storage> xs: array<u32>;
        var<storage, read_write> ys: array<u32>;";
    Job::new("")
        .file("jobs/double.wgsl", kernel(declarations, "ys[i] = xs[i] * factor;"))
        .file("jobs/data/xs.json", "[1, 2, 3]")
        .running("jobs/job.toml", toml)
}

const JOB: &str = r#"kernel = "double.wgsl"
set.factor = 2

[in]
xs = "data/xs.json"

[out]
ys = "ys.json"
"#;

#[test]
fn paths_are_relative_to_the_file_and_flags_go_over_its_keys() {
    let windows = format!("\u{feff}{}", JOB.replace('\n', "\r\n"));
    for (toml, flags, expected) in [(JOB, "", [2, 4, 6]), (&windows, "--set factor=3", [3, 6, 9])] {
        let job = doubling(toml).args(flags);
        job.run_here(Device::Cpu).succeeds();
        assert_eq!(job.json("jobs/ys.json"), json!(expected));
    }
}

#[test]
fn a_mistake_is_shown_at_its_line() {
    let cases = [
        (JOB.replace("set.factor", "sett.factor"), ["job.toml:2", "sett"]),
        (JOB.replace("data/", "date/"), ["job.toml:5", "date/xs.json"]),
        (JOB.replace("double", "triple"), ["job.toml:1", "triple.wgsl"]),
        (JOB.replace("\"ys.json", "\"nowhere/ys.json"), ["job.toml:8", "nowhere"]),
        (JOB.replace("xs =", "zs ="), ["job.toml:5", "`zs`"]),
        (format!("grid = true\n{JOB}"), ["job.toml:1", "grid"]),
        (format!("{JOB}[[pass]]\ngird = 3"), ["job.toml:10", "gird"]),
        (format!("{JOB}[in"), ["job.toml:9", "TOML"]),
    ];
    each(cases.iter().map(|(toml, words)| (words, (toml, words))), |(toml, words)| {
        doubling(toml).run_here(Device::Cpu).fails(2, words);
    });
}

#[test]
fn check_shows_the_plan_of_each_kind_of_job_and_runs_nothing() {
    let check = |job: &Job, words| job.finish(Process::start(&mut job.command(words))).succeeds();
    let sweep = doubling(&JOB.replace("set.factor = 2", "each.factor = \"1..500\""));
    let shown = check(&sweep, "check").stdout;
    assert!(
        ["500 items", "xs", "shared", "own", "memory"].iter().all(|it| shown.contains(it)),
        "{shown}"
    );
    assert_eq!(check(&sweep, "check --json").count("items"), 500);
    assert!(!sweep.path("jobs/ys.json").exists());

    let program = check(&Job::probe().args("--each arg=1..9"), "check --json").json();
    assert_eq!(
        (&program["items"], &program["needs"]["features"]["wasi"]),
        (&json!(9), &json!(true))
    );
}
