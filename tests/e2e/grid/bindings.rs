//! Overrides, and bindings that are many, unused or oddly numbered.

use super::OUT;
use crate::harness::{Job, Pool, assert_words, kernel};

pub(super) fn overrides_are_set_and_size_the_workgroup(pool: &Pool) {
    let declarations = format!(
        "{OUT}
        override width: u32 = 64; override scale: f32; override flip = false; @id(7) override bias = 1;
        var<workgroup> tile: array<u32, width * 2>;"
    );
    let body = "tile[2 * lane + 1] = i; workgroupBarrier();
        out[i] = u32(f32(tile[2 * select(lane, width - 1 - lane, flip) + 1]) * scale) + u32(bias + 2);";
    let job = Job::new(kernel(&declarations, body).replace("size(64)", "size(width)"));
    let job = job.args("--grid 100 --set width=10 --set flip=true --set bias=-2").output("out");
    pool.run(&job).fails(2, &["`scale`", "--set"]);
    let job = job.args("--set scale=2.0");
    assert_eq!(pool.run(&job).succeeds().count("items"), 10);
    assert_words(&job.words("out"), (0..100).map(|i| 2 * (i / 10 * 10 + 9 - i % 10)));
}

pub(super) fn all_eight_storage_bindings_can_be_used(pool: &Pool) {
    let names = ["a", "b", "c", "d", "e", "f", "g"];
    let inputs = names.map(|name| format!("var<storage> {name}: array<u32>;\n")).concat();
    let sum = names.map(|name| format!("{name}[i]")).join(" + ");
    let rows = || (0..200).map(|i| 7 * i + 1);
    let header = |rows: &mut dyn Iterator<Item = u32>| [1, 1].into_iter().chain(rows).collect();
    let cases: [(&str, &str, Vec<u32>, u64); 6] = [
        ("alias Out = array<u32>;", "out[i] += sum;", rows().collect(), 4),
        ("alias Out = array<u32>;", "out[199 - i] += sum;", rows().rev().collect(), 1),
        (
            "struct Out { head: vec2u, rows: array<u32> }",
            "out.rows[i] = sum + out.head.y;",
            header(&mut rows()),
            4,
        ),
        (
            "struct Out { head: vec2u, rows: array<u32, 200> }",
            "out.rows[i] += sum;",
            header(&mut rows()),
            4,
        ),
        (
            "struct Out { sum: atomic<u32>, most: atomic<u32> }",
            "atomicAdd(&out.sum, sum); atomicMax(&out.most, sum);",
            vec![139_301, 1393],
            4,
        ),
        (
            "struct Out { x: u32, y: u32 }",
            "if i == 150 { out = Out(sum, out.x); }",
            vec![1050, 1],
            1,
        ),
    ];
    for (ty, write, expected, tasks) in cases {
        let declarations = format!("{ty}\n{inputs}var<storage, read_write> out: Out;");
        let job = Job::new(kernel(&declarations, &format!("let sum = {sum}; {write}")));
        let job = names.iter().fold(job, |job, name| job.input(name, 0..200));
        let job = job.input("out", expected.iter().map(|_| 1)).args("--task-size 1").output("out");
        assert_eq!(pool.run(&job).succeeds().count("tasks"), tasks, "{ty} {write}");
        assert_words(&job.words("out"), expected);
    }
}

pub(super) fn unused_bindings_and_groups_are_no_obstacle(pool: &Pool) {
    let source = kernel(
        &format!(
            "@group(1) @binding(9) var<storage> xs: array<u32>;
            @group(1) @binding(0) var<uniform> never_given: vec4f;
            @group(1) @binding(1) var<storage, read_write> given: array<u32>;
            @group(1) @binding(900) {OUT}"
        ),
        "out[i] = xs[i] + 1;",
    );
    let job =
        Job::new(source).input("xs", 0..200).input("given", 5..8).output("given").output("out");
    assert_eq!(pool.run(&job).succeeds().count("items"), 4);
    assert_words(&job.words("out"), 1..201);
    assert_words(&job.words("given"), 5..8);
}
