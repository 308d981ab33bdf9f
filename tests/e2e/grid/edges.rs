//! The padding of a grid, the ends of arrays, and the ends of arithmetic.

use super::{OUT, XS_AND_OUT};
use crate::harness::{Job, Pool, assert_words, kernel};

const COUNT: &str = "var<storage, read_write> count: atomic<u32>;";

fn with_num_workgroups(source: String) -> String {
    source.replace("fn main(", "fn main(@builtin(num_workgroups) groups: vec3u, ")
}

fn count(pool: &Pool, source: String, grid: &str) -> u32 {
    let job = Job::new(source).args("--task-size 1 --grid").args(grid).output("count");
    assert_eq!(pool.run(&job).succeeds().notices(), [""; 0]);
    job.words("count")[0]
}

pub(super) fn padding_does_nothing(pool: &Pool) {
    let source = kernel(COUNT, "atomicAdd(&count, 1u);");
    assert_eq!(count(pool, source.clone(), "130"), 130);
    assert_eq!(count(pool, source.replace("size(64)", "size(4, 4, 4)"), "5,6,7"), 210);
}

pub(super) fn padding_runs_if_its_workgroup_could_notice(pool: &Pool) {
    let waiting = kernel(
        &format!("{COUNT}\nfn wait() {{ workgroupBarrier(); }}"),
        "wait(); atomicAdd(&count, 1u);",
    );
    assert_eq!(count(pool, waiting, "130"), 192);
    let striding =
        kernel(COUNT, "for (var k = i; k < 1000; k += 64 * groups.x) { atomicAdd(&count, 1u); }");
    assert_eq!(count(pool, with_num_workgroups(striding), "130"), 1000);
    let voting = kernel(COUNT, "atomicAdd(&count, subgroupMax(1u));");
    assert_eq!(count(pool, voting, "130"), 192);

    // What it does past the end of a buffer, even of one whose size is a guess, goes unremarked.
    let unguarded = kernel(XS_AND_OUT, "let x = xs[i]; workgroupBarrier(); out[i] = x + 1;");
    let job = Job::new(unguarded).input("xs", 0..130).args("--task-size 1").output("out");
    let ran = pool.run(&job).succeeds();
    assert_eq!((ran.count("tasks"), ran.notices()), (3, vec![]));
    assert_words(&job.words("out"), 1..131);
}

pub(super) fn lengths_and_counts_are_the_whole_jobs(pool: &Pool) {
    let source = kernel(
        "var<storage> xs: array<u32>;\nvar<storage, read_write> out: array<vec4u>;",
        "out[i] = vec4(arrayLength(&xs), arrayLength(&out), groups.x, group.x);",
    );
    let job = Job::new(with_num_workgroups(source)).input("xs", 0..900);
    let job = job.args("--grid 300 --task-size 2").output("out");
    assert_eq!(pool.run(&job).succeeds().count("tasks"), 3);
    assert_words(&job.words("out"), (0..300).flat_map(|i| [900, 300, 5, i / 64]));
}

pub(super) fn reads_past_the_end_of_a_buffer_give_zero(pool: &Pool) {
    let source = kernel(
        "struct Row { cells: array<u32, 2>, next: u32 }
        var<storage> xs: array<u32>;
        var<storage> table: array<Row>;
        var<uniform> fixed: array<vec4u, 2>;
        var<storage, read_write> out: array<array<u32, 7>>;",
        "let row = table[i];
        out[i] = array(xs[i + 130], xs[-1 - i32(i)], xs[0xffffffff - i], xs[(1 << 30) + i],
            row.next, table[0].cells[i], fixed[i].y);",
    );
    let job = Job::new(source).input("xs", 1..131).input("table", 1..7).input("fixed", 1..9);
    let job = job.args("--grid 130 --task-size 1").output("out");
    let ran = pool.run(&job).succeeds();
    assert_eq!((ran.count("tasks"), ran.notices()), (3, vec![]));
    let inside = [0, 0, 0, 0, 3, 1, 2, 0, 0, 0, 0, 6, 2, 6];
    assert_words(&job.words("out"), inside.into_iter().chain([0; 128 * 7]));
}

pub(super) fn indices_past_the_end_of_a_variable_read_zero_and_write_nothing(pool: &Pool) {
    let source = kernel(
        "var<storage, read_write> out: array<array<u32, 9>>;
        const TABLE = array(1u, 2, 3);
        var<private> own: array<u32, 3> = TABLE;
        var<workgroup> tile: array<array<u32, 3>, 64>;
        fn bump(cell: ptr<function, u32>) -> u32 { *cell += 10; return *cell - 10; }
        fn bump_own(cell: ptr<private, u32>) { *cell += 10; }
        fn at(cells: ptr<function, array<u32, 3>>, k: i32) -> u32 { return (*cells)[k]; }
        fn sum(cells: array<u32, 3>) -> u32 { return cells[0] + cells[1] + cells[2]; }",
        "let k = i32(i) - 2;
        var local = TABLE; var vector = vec3(1u, 2, 3); tile[lane] = TABLE;
        let matrix = mat3x2f(1, 1, 2, 2, 3, 3);
        out[i] = array(TABLE[k], vector[k], tile[lane][k], u32(matrix[k].y), at(&local, k), 0, 0, 0, 0);
        out[i][5] = bump(&local[k]); bump_own(&own[k]); vector[k] += 10; tile[lane][k] += 10;
        out[i][6] = sum(local) * 100 + sum(own);
        out[i][7] = vector.x + vector.y + vector.z;
        out[i][8] = sum(tile[lane]);",
    );
    let job = Job::new(source).args("--grid 8").output("out");
    pool.run(&job).succeeds();
    let rows = [0, 0, 1, 2, 3, 0, 0, 0].map(|read| {
        let sum = if read == 0 { 6 } else { 16 };
        [read, read, read, read, read, read, 101 * sum, sum, sum]
    });
    assert_words(&job.words("out"), rows.into_iter().flatten());
}

pub(super) fn atomics_past_the_end_find_zero_and_do_nothing(pool: &Pool) {
    let source = kernel(
        &format!("var<storage, read_write> cells: array<atomic<u32>>;\n{OUT}"),
        "out[i] = atomicAdd(&cells[i], 1u);
        loop {
            let seen = atomicLoad(&cells[i]);
            if atomicCompareExchangeWeak(&cells[i], seen, 2 * seen + 1).exchanged { break; }
        }",
    );
    let job =
        Job::new(source).input("cells", [5, 7]).args("--grid 4").output("cells").output("out");
    pool.run(&job).succeeds();
    assert_eq!((job.words("out"), job.words("cells")), (vec![5, 7, 0, 0], vec![13, 17]));
}

pub(super) fn a_dropped_write_gets_a_notice_with_its_line(pool: &Pool) {
    let source = kernel(OUT, "out[i] = i;\nif i == 70 { out[200] = 1; } // here");
    let job = Job::new(source).args("--grid 200 --shape out=200 --task-size 1").output("out");
    let ran = pool.run(&job).succeeds();
    let notice = format!("{} a write past the end of `out` was dropped", job.place());
    assert_eq!((ran.count("tasks"), ran.notices()), (4, vec![&notice[..]]));
    assert_words(&job.words("out"), 0..200);

    let source =
        kernel(OUT, "var cells = array(1u, 2);\ncells[i] = 0; // here\nout[i] = cells[1];");
    let job = Job::new(source).args("--grid 3").output("out");
    let notice = format!("{} a write past the end of an array was dropped", job.place());
    assert_eq!(pool.run(&job).succeeds().notices(), [notice]);
    assert_eq!(job.words("out"), [2, 0, 2]);
}

pub(super) fn a_sum_that_wraps_gets_a_notice(pool: &Pool) {
    for (start, wraps) in [(u32::MAX - 200, false), (u32::MAX - 199, true)] {
        let job = Job::new(kernel(COUNT, "atomicAdd(&count, 1u);")).input("count", [start]);
        let job = job.args("--grid 200 --task-size 1").output("count");
        let ran = pool.run(&job).succeeds();
        assert_eq!(job.words("count"), [start.wrapping_add(200)]);
        let told =
            ran.notices().iter().any(|text| text.contains("`count`") && text.contains("wrap"));
        assert_eq!(told, wraps, "{ran}");
    }
}

pub(super) fn division_by_zero_and_long_shifts_are_defined(pool: &Pool) {
    let body = "let zero = id.y; var zeroes = vec2(0i); let wide = 33 + zero;
        out[i] = i / zero + i % zero + u32((vec2(7i) / zeroes).x) + (1u << wide);";
    let job = Job::new(kernel(OUT, body)).args("--grid 100").output("out");
    pool.run(&job).succeeds();
    assert_words(&job.words("out"), 9..109);
}

pub(super) fn subgroups_work(pool: &Pool) {
    let source = kernel(
        &format!("enable subgroups;\nvar<storage> xs: array<u32>;\n{COUNT}"),
        "let sum = subgroupAdd(xs[i]); if subgroupElect() { atomicAdd(&count, sum); }",
    );
    let job = Job::new(source).input("xs", 1..1001).args("--task-size 3").output("count");
    assert_eq!(pool.run(&job).succeeds().count("tasks"), 6);
    assert_eq!(job.words("count"), [500_500]);
}
