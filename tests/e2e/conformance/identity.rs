//! The CPU executor gives the same bytes on every host, even where WGSL allows others: NaNs, the
//! last bits of functions, and whatever shows the order in which invocations run.
//!
//! A change to the compiler may change these bytes. Then results from before and after it cannot be
//! compared, and the hashes here must be renewed.

use crate::harness::{Device, Job, Pool, each, kernel};

const COUNT: u32 = 4096;

/// Zeroes, ones, extremes, infinities, and quiet and signalling NaNs with payloads, of both widths.
const SPECIAL: [u32; 16] = [
    0,
    0x8000_0000,
    1,
    0x3f80_0000,
    0xbf80_0000,
    0x7f7f_ffff,
    0x7f80_0000,
    0xff80_0000,
    0x7fc0_0000,
    0xffc0_0000,
    0x7fc1_2345,
    0xffd4_3210,
    0x7f80_0001,
    0xffa5_5555,
    0x7c01_fe55,
    0xfc00_7d23,
];

/// Expressions of `a` and `b`, with a comma and a space between them.
const FLOATS: &str = "a + b, a - b, a * b, a / b, a % b, -a, -(a + b), abs(a * b), a * 1, a + 0, \
    a / a, a - a, sqrt(a), sqrt(-a), inverseSqrt(a), floor(a), ceil(a), round(a), trunc(a), \
    fract(a), sign(a), saturate(a), min(a,b), max(a,b), min(a + b,b), max(a,a * b), min(a,1), \
    clamp(a,b,b + 1), select(a,b,a < b), select(a,a / b,i % 3 == 0), step(a,b), fma(a,b,a), \
    mix(a,b,a), smoothstep(a,b,1), sin(a), cos(a), tan(a), asin(a), acos(a), atan(a), atan2(a,b), \
    atan2(a - a,b - b), sinh(a), cosh(a), tanh(a), asinh(a), acosh(a), atanh(a), exp(a), exp2(a), \
    log(a), log2(a), pow(a,b), pow(a / b,3), ldexp(a,i32(i % 64) - 32), frexp(a * b).fract, \
    modf(a).fract, length(vec2(a,b)), normalize(vec2(a,b)).x, determinant(mat2x2(a,b,b,a)), \
    F(i32(a)), F(u32(a - b)), F(quantizeToF16(f32(a * b))), subgroupAdd(a), subgroupMin(a), \
    subgroupShuffleXor(a - b,1), F(f16(a)), F(f32(a) / f32(b))";
const WORDS: &str = "pack2x16float(vec2(a,a / b)), pack4x8snorm(vec4(a,b,a - b,a * b)), \
    pack2x16unorm(vec2(a,a / b)), bitcast<u32>(unpack2x16float(xs[i].x).y), \
    bitcast<u32>(sqrt(a)) >> 22, bitcast<u32>(-(a - b)) >> 31";

/// A job that puts each of `expressions` in a row, for each invocation and then for each workgroup.
fn table(float: &str, stored: &str, expressions: &str) -> Job {
    let (count, load) = (
        expressions.split(", ").count(),
        match float {
            "f32" => "bitcast<vec2f>(xs[at])",
            _ => "bitcast<vec4<f16>>(xs[at]).yw",
        },
    );
    let stores = expressions.split(", ").enumerate();
    let stores: String =
        stores.map(|(at, code)| format!("out[i][half][{at}] = {code};\n")).collect();
    let declarations = format!(
        "enable f16; enable subgroups; alias F = {float};
        var<storage> xs: array<vec2u>;
        var<storage, read_write> out: array<array<array<{stored}, {count}>, 2>>;
        fn fill(i: u32, half: u32, at: u32) {{ let a = {load}.x; let b = {load}.y;\n{stores}}}"
    );
    let source = kernel(&declarations, "fill(i, 0, i); fill(i, 1, group.x);");
    let pairs = (0..COUNT).flat_map(|i| match i as usize {
        at @ 0..256 => [SPECIAL[at / 16], SPECIAL[at % 16]],
        _ => [0x9e37_79b9, 0x85eb_ca6b]
            .map(|factor| i.wrapping_mul(factor) & 0xc3ff_ffff | 0x3c00_0000 >> (i % 2 * 8)),
    });
    Job::new(source.replace("size(64)", "size(8)")).input("xs", pairs)
}

fn ordered(declarations: &str, body: &str) -> Job {
    let declarations = format!("{declarations}\nvar<storage, read_write> out: array<u32>;");
    Job::new(kernel(&declarations, body))
}

/// Each job with the hash of its output.
fn jobs() -> impl Iterator<Item = (&'static str, (Job, u64))> {
    let jobs = [
        ("f32", table("f32", "f32", FLOATS), 0x9907_7530_9a57_49ac),
        ("f16", table("f16", "f16", FLOATS), 0xfd69_c57a_0398_d629),
        ("bits", table("f32", "u32", WORDS), 0xb856_ddc1_a4a6_f948),
        (
            "tickets",
            ordered(
                "var<storage, read_write> next: atomic<u32>;",
                "for (var round = 0u; round <= i % 3; round++) { out[i] = atomicAdd(&next, 1u); }",
            ),
            0x49b5_39ba_d4c7_7c0f,
        ),
        (
            "tickets in a workgroup",
            ordered(
                "var<workgroup> last: atomic<u32>;",
                "if i % 3 == 0 { out[i] = atomicExchange(&last, i); } else { out[i] = atomicAdd(&last, 1u); }",
            ),
            0xc610_a2f7_ad2f_7921,
        ),
        (
            "subgroups",
            ordered(
                "enable subgroups;",
                "out[i] = bitcast<u32>(subgroupAdd(1 / f32(i + 1))) + subgroupShuffleDown(i, 3);",
            ),
            0x7bf1_303b_f351_6d6d,
        ),
        (
            "racing writes",
            ordered("", "out[i * i % 1000] = i; out[i / 3 + 1000] += i;"),
            0xa219_94c3_7ede_9ac6,
        ),
        (
            "races in a workgroup",
            ordered(
                "var<workgroup> words: array<u32, 5>;",
                "words[i % 5] += i; out[i] = words[i % 4]; workgroupBarrier(); out[i] += words[0];",
            ),
            0x2d42_b327_5801_bc18,
        ),
    ];
    let sized = format!("--grid {COUNT} --shape out={COUNT}");
    jobs.into_iter().map(move |(name, job, hash)| (name, (job.args(&sized).output("out"), hash)))
}

#[track_caller]
fn assert_hash(job: &Job, expected: u64) {
    let mix =
        |hash: u64, word| (hash.rotate_left(23) ^ u64::from(word)).wrapping_mul(0x100_0000_01b3);
    let found = job.words("out").into_iter().fold(1, mix);
    assert!(found == expected, "the hash is {found:#018x}, not {expected:#018x}");
}

fn check(pool: &Pool) {
    each(jobs(), |(job, hash)| {
        pool.run(&job).succeeds();
        assert_hash(&job, hash);
    });
}

#[test]
fn in_wasmtime_on_any_number_of_cores() {
    for settings in ["--cores 1", "--cores 3 --task-size 7"] {
        each(jobs(), |(job, hash)| {
            let job = job.args(settings);
            job.run_here(Device::Cpu).succeeds();
            assert_hash(&job, hash);
        });
    }
}

#[test]
fn in_a_tab() {
    check(&Pool::tab(Device::Cpu));
}

#[test]
fn in_node() {
    check(&Pool::node());
}
