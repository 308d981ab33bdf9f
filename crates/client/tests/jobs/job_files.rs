//! The keys of a job file, and its passes.

use std::time::Duration;

use pitchin_client::request::{Named, Request};

use crate::support::*;

const HEAD: &str = "kernel = 'scale.wgsl'\nset.xs = [1, 2]\nset.params = { seed = 1, scale = 2 }\n";

fn params(seed: i32, scale: f32) -> Vec<u8> {
    [seed.to_le_bytes(), scale.to_le_bytes()].concat()
}

#[test]
fn a_mistake_is_an_error_at_its_line() {
    let folder = Folder::new();
    for (tail, message) in [
        ("gird = 4", "job.toml:4: `gird` is no key here; the keys are `kernel`, `program`"),
        (
            "\ngrid = '4'",
            "job.toml:5: `grid` takes a whole number or an array of them, and this is a string",
        ),
        ("grid = [4,\n-1]", "job.toml:5: `grid` cannot be -1"),
        ("timeout = 5", "job.toml:4: `timeout` takes a string, and this is an integer"),
        ("[in]\n\nxs = 'none.npy'", "job.toml:6: cannot fill `xs` (array<f32>) from none.npy: "),
        ("out.zs = 'z.npy'", "job.toml:4: the kernel has no binding named `zs`"),
        ("out.ys = 'y.csv'", "job.toml:4: cannot write `ys` (array<f32>) to y.csv: the extension"),
        ("set.speed = 1", "job.toml:4: the job has no override or buffer `speed`"),
        ("set.bias = 'x'", "job.toml:4: the override `bias` takes a number"),
        ("[[pass]]\nkernel = 'none.wgsl'", "job.toml:5: none.wgsl: "),
        ("[[pass]]\n[[pass.pass]]\nrepeat = 2", "job.toml:6: `repeat` is no key here"),
        ("[[pass]]\n\nbind.zs = 'a'", "job.toml:6: the kernel has no binding named `zs`"),
        ("[pass]", "job.toml:4: `pass` takes tables that begin with [[pass]]"),
        ("grid = ", "job.toml:4: it is not valid TOML: "),
        (
            "each = { a = '1..2', b = '1..2' }",
            "job.toml:4: a job has one `each`, and `b` is a second",
        ),
        ("swap.xs = 'ys'", "job.toml:4: --swap needs --repeat"),
        ("seed = 1", "--seed is for WASI programs, and this job runs a WGSL kernel"),
        ("stop-after = 1", "--stop-after needs --append"),
    ] {
        let refusal = folder.refusal(&format!("{HEAD}{tail}"));
        assert!(refusal.starts_with(message), "{tail}: {refusal}");
    }
}

#[test]
fn a_job_is_the_same_however_its_file_is_saved_and_wherever_its_outputs_go() {
    let (one, other) = (Folder::new(), Folder::new());
    let job = one.job(&format!("{HEAD}timeout = '90s'\nout.ys = 'a.npy'"));
    let dotted = "kernel = 'scale.wgsl'\ntimeout = '1m 30s'\nout = { ys = 'b.json' }
        [set]\nxs = [1.0, 0x2]\nparams.seed = 1\n'params.scale' = 2e0";
    let mut same = other.job(&format!("\u{feff}{}", dotted.replace('\n', "\r\n")));
    assert_eq!(job.job.spec.digest(), same.job.spec.digest());
    assert_eq!(same.job.spec.timeout, Duration::from_secs(90));
    assert_eq!(upload(&mut same, "params"), params(1, 2.0));
    assert_eq!(same.outputs[0].value, other.path("b.json"));
}

#[test]
fn flags_add_to_a_file_and_replace_its_keys() {
    let folder = Folder::new().with("xs.json", "[5, 6, 7]");
    let flags = Request {
        inputs: vec![Named::new("xs", folder.path("xs.json"))],
        values: vec![Named::new("params.seed", "9".into()), Named::new("bias", "1".into())],
        ..Request::default()
    };
    let mut job = prepare(&folder.request(HEAD).unwrap().overlay(flags)).unwrap();
    assert_eq!(upload(&mut job, "xs"), floats(&[5., 6., 7.]));
    assert_eq!(upload(&mut job, "params"), params(9, 2.0));
    assert_eq!(job.job.spec.kernels()[0].overrides["bias"], 1.0);
}

#[test]
fn a_pass_has_its_own_values_and_each_round_its_own_files() {
    let folder = Folder::new().with("w0.json", "[1, 2]").with("w1.json", "[3, 4]");
    let mut job = folder.job(
        "kernel = 'scale.wgsl'
        set.params = { seed = 7, scale = 2 }
        in.'w{i}' = 'w{i}.json'
        out.'y{i}' = 'y{i}.npy'
        [[pass]]
        repeat = 2
        set.params.seed = '{i}'
        bind = { xs = 'w{i}', ys = 'y{i}' }
        [[pass]]
        set = { params.scale = 0.5 }
        bind.xs = 'y0'
        [[pass]]
        set.bias = 1
        bind.xs = 'y1'",
    );
    assert_eq!(upload(&mut job, "params#1#1"), params(1, 2.0));
    assert_eq!(upload(&mut job, "params#2"), params(7, 0.5));
    assert_eq!(upload(&mut job, "params"), params(7, 2.0));
    assert_eq!(upload(&mut job, "w1"), floats(&[3., 4.]));
    let files: Vec<_> = job.outputs.iter().map(|output| folder.plain(&output.value)).collect();
    assert_eq!(files, ["y0.npy", "y1.npy"]);
    let kernels: Vec<_> = job.job.plan.passes.iter().map(|pass| pass.kernel).collect();
    assert_eq!(kernels, [0, 0, 0, 1]);
}

#[test]
fn a_pass_cannot_copy_a_buffer_that_changes() {
    let toml = "kernel = 'scale.wgsl'\nset.xs = [1]\neach.params.seed = '1..3'
        [[pass]]\nset.params.scale = 2";
    let refusal = Folder::new().refusal(toml);
    assert!(
        refusal.starts_with("job.toml:5:") && refusal.contains("values of --each"),
        "{refusal}"
    );
}

#[test]
fn the_job_repeats_all_passes_unless_some_have_rounds_of_their_own() {
    let folder = Folder::new();
    let job = folder.job(&format!("{HEAD}repeat = 3\nswap.xs = 'ys'\n[[pass]]\n[[pass]]"));
    assert_eq!((job.job.plan.launches(), job.job.plan.cycles.len()), (6, 1));
    let refusal = folder.refusal(&format!("{HEAD}repeat = 3\n[[pass]]\nrepeat = 2"));
    assert!(refusal.contains("repeat in groups"), "{refusal}");
}

#[test]
fn a_detached_job_keeps_what_it_writes() {
    let job = Folder::new().job(&format!("{HEAD}detach = true"));
    let kept: Vec<_> = job.job.plan.buffers.iter().flat_map(|buffer| &buffer.output).collect();
    assert_eq!(kept, ["ys"]);
}
