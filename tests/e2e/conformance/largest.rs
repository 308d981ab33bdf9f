//! The largest kernels that admission allows either run on the CPU executor or are refused by name,
//! without taking all of its time or memory.

use crate::harness::{Device, Job, assert_words, each, kernel};

const LANES: u32 = 1024;

/// A kernel that runs `step` on `x` 2^`doublings` times, in one workgroup of the largest size.
fn doubled(declarations: &str, step: &str, doublings: u32) -> Job {
    let twice = |at| format!("fn f{}(x: u32) -> u32 {{ return f{at}(f{at}(x)); }}\n", at + 1);
    calls(declarations, step, (0..doublings).map(twice).collect())
}

/// `callers` are `f1`, `f2` and so on, each of which calls the one before.
fn calls(declarations: &str, step: &str, callers: Vec<String>) -> Job {
    let declarations = format!(
        "var<storage, read_write> out: array<u32>;
        {declarations}
        fn f0(given: u32) -> u32 {{ var x = given; {step} return x; }}
        {}",
        callers.concat()
    );
    let source = kernel(&declarations, &format!("out[i] = f{}(i);", callers.len()));
    Job::new(source.replace("size(64)", &format!("size({LANES})")))
        .args(&format!("--grid {LANES}"))
        .output("out")
}

/// A kernel that adds 1 inside `functions` times 50 branches.
fn nested(functions: u32) -> Job {
    let opening: String = (0..50).map(|at| format!("if x != {} {{ ", LANES + at)).collect();
    let closing = "}".repeat(50);
    let caller = |at| {
        format!(
            "fn f{}(x: u32) -> u32 {{ var y = 0u; {opening} y = f{at}(x); {closing} return y; }}\n",
            at + 1
        )
    };
    calls("", "x++;", (0..functions).map(caller).collect())
}

#[test]
fn these_run() {
    let private = "var list: array<u32, 16000>; list[x] = 1; workgroupBarrier(); x += list[x];";
    let shared = "var<workgroup> all: array<u32, 16384>;";
    let cases = [
        ("operations", (doubled("", "x = x * 2 + 1 - x;", 12), 4096)),
        ("barriers", (doubled("", "x++; workgroupBarrier();", 10), 1024)),
        ("function memory, in many calls", (doubled("", private, 4), 16)),
        ("workgroup memory", (doubled(shared, "all[16 * x] = 1; x += all[16 * x];", 0), 1)),
        ("nesting", (nested(8), 1)),
    ];
    each(cases, |(job, added)| {
        job.run_here(Device::Cpu).succeeds();
        assert_words(&job.words("out"), added..added + LANES);
    });
}

#[test]
fn these_are_refused() {
    let members: String = (0..250).map(|at| format!("m{at}: mat4x4f, ")).collect();
    let variables = format!("struct Many {{ {members} }} var<private> many: Many;");
    let branch = "if x == 7 { return 1; } x += u32(many.m0[0].x);";
    let list = "var<private> list: array<u32, 4000>;";
    let cases = [
        ("operations", (doubled("", "x = u32(pow(f32(x), 1.1));", 16), "operations")),
        ("barriers", (doubled("", "workgroupBarrier();", 17), "barriers")),
        ("copies", (doubled(list, "list = array<u32, 4000>();", 17), "copies of large values")),
        ("variables", (doubled(&variables, branch, 14), "many variables")),
        ("nesting", (nested(62), "nested")),
        ("code", (doubled("", "loop { if x > 0 { break; } }", 15), "too large for a CPU")),
    ];
    each(cases, |(job, cause)| job.run_here(Device::Cpu).fails(1, &[cause]));
}
