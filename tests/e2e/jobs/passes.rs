//! Several dispatches mean what they would in order on one GPU.

use crate::harness::{Job, Pool, assert_words, kernel, on_every_device};

on_every_device!(
    passes_that_keep_to_their_items_are_cut,
    passes_that_stray_start_again_in_one_piece,
    rounds_bind_buffers_by_number_and_swap,
    a_buffer_may_have_another_type_in_each_pass,
    passes_with_no_binding_to_spare_report_their_own_faults,
    every_item_of_a_sweep_runs_all_the_passes,
);

const MAP: &str = "var<storage> xs: array<u32>;
    var<storage, read_write> ys: array<u32>;";

/// Squares 1,280 numbers into `squares`, and then runs `second.wgsl` on that.
fn two_passes(second: &str, keys: &str) -> Job {
    let toml = format!(
        r#"{keys}
        [[pass]]
        kernel = "kernel.wgsl"
        bind = {{ ys = "squares" }}
        [[pass]]
        kernel = "second.wgsl"
        bind = {{ xs = "squares" }}"#
    );
    Job::new(kernel(MAP, "ys[i] = xs[i] * xs[i];"))
        .file("second.wgsl", second)
        .running("job.toml", toml)
        .input("xs", 0..1280)
        .output("ys")
}

fn passes_that_keep_to_their_items_are_cut(pool: &Pool) {
    let declarations = format!("{MAP}\nvar<storage, read_write> total: atomic<u32>;");
    let second =
        kernel(&declarations, "ys[i] = xs[i ^ 127] + arrayLength(&xs); atomicAdd(&total, xs[i]);");
    let job = two_passes(&second, "items = 10\ntask-size = 3").output("total");
    let outcome = pool.run(&job).succeeds();
    assert_eq!(
        (outcome.count("items"), outcome.count("tasks"), outcome.notices()),
        (10, 4, Vec::new())
    );
    assert_words(&job.words("ys"), (0..1280u32).map(|i| (i ^ 127).pow(2) + 1280));
    assert_eq!(job.words("total"), [(0..1280u32).map(|i| i * i).sum::<u32>()]);
}

fn passes_that_stray_start_again_in_one_piece(pool: &Pool) {
    let job = two_passes(&kernel(MAP, "ys[i] = xs[1279 - i];"), "items = 10");
    let outcome = pool.run(&job).succeeds();
    assert!(
        matches!(outcome.notices()[..], [only] if only.starts_with("second.wgsl:6: `squares`")),
        "{outcome}"
    );
    assert_words(&job.words("ys"), (0..1280u32).rev().map(|i| i * i));
}

fn rounds_bind_buffers_by_number_and_swap(pool: &Pool) {
    let declarations =
        format!("{MAP}\nvar<uniform> weight: u32;\nvar<uniform> round: u32;\noverride bias = 0u;");
    let toml = r#"
        kernel = "kernel.wgsl"
        items = 5
        in = { "w{i}" = "weights/{i}.json" }
        set = { round = 0 }
        [[pass]]
        repeat = 3
        swap = { xs = "ys" }
          [[pass.pass]]
          bind = { weight = "w{i}", ys = "hidden" }
          set = { round = "{i}" }
          [[pass.pass]]
          bind = { weight = "w{i}", xs = "hidden" }
          set = { bias = 100 }"#;
    let job = Job::new(kernel(&declarations, "ys[i] = xs[i] * weight + round + bias;"));
    let job = [2, 3, 5].iter().zip(0..).fold(job, |job, (weight, round)| {
        job.file(&format!("weights/{round}.json"), weight.to_string())
    });
    let job = job.running("job.toml", toml).input("xs", 0..640).output("ys");
    assert_eq!(pool.run(&job).succeeds().count("items"), 5);
    let rounds = |x| [2, 3, 5].iter().zip(0..).fold(x, |x, (w, round)| (x * w + round) * w + 100);
    assert_words(&job.words("ys"), (0..640).map(rounds));
}

fn a_buffer_may_have_another_type_in_each_pass(pool: &Pool) {
    let vectors = "var<storage> xs: array<vec4u>;\nvar<storage, read_write> ys: array<u32>;";
    let job = two_passes(&kernel(vectors, "ys[i] = xs[i].w - xs[i].x;"), "items = 5");
    let outcome = pool.run(&job).succeeds();
    assert_eq!((outcome.count("items"), outcome.notices()), (5, Vec::new()));
    assert_words(&job.words("ys"), (0..320u32).map(|i| (4 * i + 3).pow(2) - (4 * i).pow(2)));

    let uniform = "var<uniform> xs: vec4u;\nvar<storage, read_write> ys: array<u32>;";
    let job = two_passes(&kernel(uniform, "ys[i] = xs.w + i;"), "grid = 1280");
    pool.run(&job).succeeds();
    assert_words(&job.words("ys"), 9..1289);
}

fn passes_with_no_binding_to_spare_report_their_own_faults(pool: &Pool) {
    let names = ["a", "b", "c", "d", "e", "f"];
    let declarations: String = names.map(|name| format!("var<storage> {name}: u32;\n")).concat();
    let body = "ys[i] = xs[i] + a + b + c + d + e + f;\nys[i + 5000] = 1;";
    let job = two_passes(
        &kernel(&format!("{declarations}{MAP}"), body),
        "items = 10\nshape = { ys = 1280 }",
    );
    let job = names.iter().fold(job, |job, name| job.args(&format!("--set {name}=1")));
    let outcome = pool.run(&job).succeeds();
    assert_eq!(outcome.notices(), ["second.wgsl:13: a write past the end of `ys` was dropped"]);
    assert_words(&job.words("ys"), (0..1280).map(|i| i * i + 6));
}

fn every_item_of_a_sweep_runs_all_the_passes(pool: &Pool) {
    let declarations = format!("{MAP}\nvar<uniform> step: u32;");
    let job = Job::new(kernel(&declarations, "ys[i] = xs[(i + step) % 100] + 1;"))
        .args("--each step=0..29 --repeat 4 --swap xs=ys")
        .input("xs", 0..100)
        .output("ys");
    assert_eq!(pool.run(&job).succeeds().notices(), Vec::<&str>::new());
    let run = |step: u32| (0..100).map(move |i| (i + 4 * step) % 100 + 4);
    assert_words(&job.words("ys"), (0..30).flat_map(run));
}

#[test]
fn a_pass_cannot_set_what_it_writes() {
    let declarations =
        "struct State { step: u32, sum: u32 }\nvar<storage, read_write> state: State;";
    let job = Job::new(kernel(declarations, "state.sum += state.step;")).running(
        "job.toml",
        "kernel = 'kernel.wgsl'\ngrid = 1\n[[pass]]\nrepeat = 4\nset.state.step = '{i}'",
    );
    job.run_here(crate::harness::Device::Cpu).fails(2, &["job.toml:5", "`state`"]);
}
