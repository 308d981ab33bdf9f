//! One whole run of a kernel for each value.

use serde_json::json;

use crate::harness::{Device, Job, Pool, assert_words, kernel, npy, on_every_device};

on_every_device!(
    outputs_are_stacked_and_every_item_starts_afresh,
    listed_values_and_files_fill_their_target,
    a_float_sum_is_the_same_for_every_cut,
);

fn outputs_are_stacked_and_every_item_starts_afresh(pool: &Pool) {
    let declarations = "struct Params { scale: u32, shift: i32 }
        var<uniform> params: Params;
        var<storage, read_write> xs: array<u32>;
        var<storage, read_write> top: atomic<i32>;";
    let body =
        "xs[i] = xs[i] * params.scale + u32(params.shift + 9); atomicMin(&top, params.shift);";
    let job = Job::new(kernel(declarations, body))
        .args("--set params.scale=3 --each params.shift=-2..997 --out xs=out/xs.npy")
        .args("--reduce top=min --out top=out/top.json")
        .input("xs", 0..70);
    assert_eq!(pool.run(&job).succeeds().count("items"), 1000);
    let (shape, words) = job.read_npy("out/xs.npy");
    assert_eq!((shape, job.json("out/top.json")), (vec![1000, 70], json!(-2)));
    assert_words(&words, (7..1007).flat_map(|shift| (0..70).map(move |x| 3 * x + shift)));
}

fn listed_values_and_files_fill_their_target(pool: &Pool) {
    let job = |flags| {
        let declarations = "var<uniform> line: vec2u;
            var<storage> xs: array<u32>;
            var<storage, read_write> ys: array<u32>;";
        Job::new(kernel(declarations, "ys[i] = line.x * xs[i] + line.y;")).args(flags)
    };
    let listed = job("--each line=@lines.txt --set xs=[1,2] --out ys=out/ys.json")
        .file("lines.txt", "\u{feff}[1, 0]\r\n\r\n[10, 5]\r\n");
    pool.run(&listed).succeeds();
    assert_eq!(listed.json("out/ys.json"), json!([[1, 2], [15, 25]]));

    let array = |first: u8| npy::encode("|u1", &[3], &[first, 2, 3]);
    let files = job("--each xs=data/**/*.npy --set line=[2,0] --out ys=ys/{}.json")
        .file("data/one.npy", array(1))
        .file("data/more/two.v2.npy", array(7));
    pool.run(&files).succeeds();
    assert_eq!(files.tree("ys"), ["more/two.v2.json", "one.json"]);
    assert_eq!(files.json("ys/more/two.v2.json"), json!([14, 4, 6]));
}

fn a_float_sum_is_the_same_for_every_cut(pool: &Pool) {
    // Powers of two, which every device makes exactly, and of which no f64 holds the partial sums.
    let body = "let size = ldexp(1.0, (abs(n) * 7 + i32(i)) % 200 - 100);
        sums[i] = select(size * f32(sign(n)), 0.25, n == 0);";
    for flags in ["", "--task-size 1", "--task-size 37"] {
        let job = Job::new(kernel(
            "var<uniform> n: i32;\nvar<storage, read_write> sums: array<f32>;",
            body,
        ))
        .args("--grid 3 --each n=-300..300 --reduce sums=sum --out sums=out/sums.json")
        .args(flags);
        pool.run(&job).succeeds();
        assert_eq!(job.json("out/sums.json"), json!([0.25, 0.25, 0.25]));
    }
}

#[test]
fn an_item_that_never_ends_is_named_and_with_keep_going_fails_alone() {
    let job = |flags| {
        let declarations = "var<uniform> n: u32;\nvar<storage, read_write> ys: array<u32>;";
        Job::new(kernel(
            declarations,
            "var y = n; while y % 2 == 0 && n == 12 { y += 2; } ys[i] = y;",
        ))
        .args("--grid 1 --each n=10..14 --timeout 2s --task-size 1 --out ys=ys/{}.json")
        .args(flags)
    };
    let failed = job("");
    failed.run_here(Device::Cpu).fails(1, &["12", "--timeout of 2s"]);
    assert_eq!(failed.tree("ys"), ["10.json", "11.json"]);

    let going = job("--keep-going --failures failed.jsonl");
    assert_eq!(going.run_here(Device::Cpu).status, Some(1));
    assert_eq!(going.tree("ys"), ["10.json", "11.json", "13.json", "14.json"]);
    assert_eq!(
        (&going.json("failed.jsonl")["value"], going.json("ys/14.json")),
        (&json!(12), json!([14]))
    );
}
