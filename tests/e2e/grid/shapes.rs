//! The grids, shapes and roles that nobody states.

use super::{OUT, XS_AND_OUT};
use crate::harness::{Device, Job, Pool, assert_words, kernel, npy};

#[test]
fn a_grid_that_cannot_be_inferred_is_asked_for() {
    let two = format!("var<storage> others: array<u32>;\n{XS_AND_OUT}");
    let square = kernel(XS_AND_OUT, "out[i] = xs[i];").replace("size(64)", "size(8, 8)");
    for (job, why) in [
        (Job::new(kernel(OUT, "out[i] = i;")), "no runtime-sized input"),
        (
            Job::new(kernel(XS_AND_OUT, "out[i] = xs[id.y];")).input("xs", 0..9),
            "more than one axis",
        ),
        (Job::new(square).input("xs", 0..9), "more than one axis"),
        (
            Job::new(kernel(&two, "out[i] = xs[i] + others[i];"))
                .input("xs", 0..9)
                .input("others", 0..8),
            "`others` has 8 elements and `xs` has 9",
        ),
    ] {
        job.output("out").run_here(Device::Gpu).fails(2, &[why, "--grid"]);
    }
}

#[test]
fn a_runtime_sized_reduce_buffer_needs_a_shape() {
    let source =
        kernel("var<storage, read_write> bins: array<atomic<u32>>;", "atomicAdd(&bins[0], 1);");
    let job = Job::new(source).args("--grid 100").output("bins");
    job.run_here(Device::Gpu).fails(2, &["`bins`", "--shape bins="]);
}

pub(super) fn a_guessed_output_has_the_shape_of_the_grid_reversed(pool: &Pool) {
    let source = kernel(OUT, "let at = (id.z * 3 + id.y) * 70 + id.x; out[at] = at;");
    let job = Job::new(source).args("--grid 70,3,2 --out out=out/out.npy");
    pool.run(&job).succeeds();
    assert_eq!(job.read_npy("out/out.npy"), (vec![2, 3, 70], (0..420).collect()));

    // An inferred grid has one axis, and a buffer that is also an input keeps its own shape.
    let source = kernel(
        &XS_AND_OUT.replace("<storage>", "<storage, read_write>"),
        "xs[i] += 1; out[i] = 2;",
    );
    let job = Job::new(source).file("xs.npy", npy::encode("|u1", &[20, 5], &[0; 100]));
    let job = job.args("--in xs=xs.npy --out xs=out/xs.npy --out out=out/out.npy");
    pool.run(&job).succeeds();
    assert_eq!(job.read_npy("out/xs.npy"), (vec![20, 5], vec![1; 100]));
    assert_eq!(job.read_npy("out/out.npy"), (vec![100], vec![2; 100]));
}

pub(super) fn an_index_past_a_guessed_shape_fails_the_job(pool: &Pool) {
    let source = kernel(OUT, "out[2 * i] = i; out[2 * i + 1] = i; // here");
    let job = Job::new(source).args("--grid 200").output("out");
    pool.run(&job).fails(1, &[&job.place(), "`out`", "--shape out="]);
    let job = job.args("--shape out=200,2 --task-size 1");
    assert_eq!(pool.run(&job).succeeds().count("tasks"), 4);
    assert_words(&job.words("out"), (0..400).map(|at| at / 2));
}

pub(super) fn rows_that_fit_invocations_and_workgroups_are_split_by_either(pool: &Pool) {
    // 100 invocations in 2 workgroups: the first task holds either 64 of the 100 rows or 50.
    for body in [
        "out[i] = i;",
        "if lane == 0 { for (var k = 50 * group.x; k < 50 * group.x + 50; k++) { out[k] = k; } }",
    ] {
        let job = Job::new(kernel(OUT, body)).args("--grid 100 --shape out=100 --task-size 1");
        let job = job.output("out");
        let ran = pool.run(&job).succeeds();
        assert_eq!((ran.count("tasks"), ran.notices()), (2, vec![]));
        assert_words(&job.words("out"), 0..100);
    }
}

pub(super) fn an_empty_input_gives_an_empty_output(pool: &Pool) {
    let declarations = format!("{XS_AND_OUT}\nvar<storage, read_write> least: atomic<u32>;");
    let source =
        kernel(&declarations, "out[i] = xs[i] + arrayLength(&xs) + 1; atomicMin(&least, i);");
    let job = Job::new(source).input("xs", []).input("least", [7]).output("out").output("least");
    assert_eq!(pool.run(&job).succeeds().count("items"), 0);
    assert_eq!((job.words("out"), job.words("least")), (vec![], vec![7]));

    let job = job.args("--grid 100");
    pool.run(&job).succeeds();
    assert_eq!((job.words("out"), job.words("least")), (vec![1; 100], vec![0]));
}

pub(super) fn a_buffer_that_is_not_asked_for_is_still_checked(pool: &Pool) {
    let declarations = format!("var<storage, read_write> scratch: array<u32>;\n{OUT}");
    for (index, tasks) in [("i", 4), ("199 - i", 1)] {
        let body = format!("scratch[{index}] = i; // here\nout[i] = scratch[{index}];");
        let job =
            Job::new(kernel(&declarations, &body)).args("--grid 200 --task-size 1").output("out");
        let ran = pool.run(&job).succeeds();
        assert_words(&job.words("out"), 0..200);
        assert_eq!(ran.count("tasks"), tasks);
        assert_eq!(ran.stderr.contains(&format!("{} `scratch`", job.place())), tasks == 1, "{ran}");
    }
}
