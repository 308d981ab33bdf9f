//! Checks pieces of code, side by side in one kernel, in workgroups of many sizes.

use std::fmt::Write;

use fastrand::Rng;

use super::Executor;
use crate::harness::{Job, each, kernel};

pub(super) const SIZES: [[u32; 3]; 7] =
    [[1, 1, 1], [3, 1, 1], [8, 8, 1], [5, 3, 2], [64, 1, 1], [100, 1, 1], [256, 1, 1]];
const WORKGROUPS: u32 = 3;

/// A function's body, and a twin of it in Rust.
///
/// The body has a random word `x`, its `lane` among the `LANES` of its workgroup, and the uniform
/// `group`. It hands over its results with `put`.
pub(super) struct Program {
    pub(super) name: &'static str,
    pub(super) declarations: &'static str,
    pub(super) body: &'static str,
    pub(super) twin: fn(Invocation<'_>) -> Vec<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Invocation<'x> {
    pub(super) x: u32,
    pub(super) lane: u32,
    pub(super) group: u32,
    /// The `x` of each lane.
    pub(super) all: &'x [u32],
}

/// What one workgroup was given, and what each of its invocations put.
pub(super) struct Workgroup {
    pub(super) xs: Vec<u32>,
    pub(super) results: Vec<Vec<u32>>,
}

/// Runs a kernel whose invocations `put` fewer than `most` words. Gives no workgroups if the device
/// lacks a feature.
pub(super) fn run(
    executor: &Executor,
    [x, y, z]: [u32; 3],
    source: impl Fn(&str, &str) -> String,
    most: usize,
) -> Vec<Workgroup> {
    let (lanes, mut rng) = ((x * y * z) as usize, Rng::with_seed(x.into()));
    let declarations = format!(
        "const LANES = {lanes}u;
        var<storage> xs: array<u32>;
        var<storage, read_write> results: array<array<u32, {most}>>;
        var<private> row: u32;
        var<private> count: u32;
        fn put(word: u32) {{ count++; results[row][count] = word; results[row][0] = count; }}"
    );
    let start =
        "let number = group.x + group.y + group.z; row = number * LANES + lane; let x = xs[row];";
    let source = source(&declarations, start).replace("size(64)", &format!("size({x}, {y}, {z})"));
    let mut grid = [x, y, z];
    grid[grid.iter().rposition(|&len| len > 1).unwrap_or(0)] *= WORKGROUPS;
    let ([x, y, z], rows) = (grid, lanes * WORKGROUPS as usize);
    let xs: Vec<_> = (0..rows).map(|_| rng.u32(..)).collect();
    let job = Job::new(source)
        .args(&format!("--timeout 60s --grid {x},{y},{z} --shape results={rows}"))
        .input("xs", xs.iter().copied())
        .output("results");
    if !executor.runs(&job) {
        return Vec::new();
    }
    let words = job.words("results");
    assert_eq!(words.len(), rows * most);
    let workgroups = xs.chunks(lanes).zip(words.chunks(lanes * most)).map(|(xs, words)| {
        let results = words.chunks(most).map(|row| row[1..=row[0] as usize].to_vec());
        Workgroup { xs: xs.to_vec(), results: results.collect() }
    });
    workgroups.collect()
}

pub(super) fn check(executor: &Executor, programs: &[Program]) {
    let (mut functions, mut calls) = (String::new(), String::new());
    for Program { name, declarations, body, .. } in programs {
        let parameters = "x: u32, lane: u32, group: u32";
        writeln!(functions, "{declarations}\nfn {name}({parameters}) {{\n{body}\n}}").unwrap();
        writeln!(calls, "{name}(x, lane, number);").unwrap();
    }
    let source = |declarations: &str, start: &str| {
        kernel(&format!("{declarations}\n{functions}"), &format!("{start}\n{calls}"))
    };
    each(SIZES.map(|size| (size, size)), |size| {
        for (Workgroup { xs, results }, group) in run(executor, size, source, 96).iter().zip(0..) {
            for ((&x, results), lane) in xs.iter().zip(results).zip(0..) {
                let mut rest = &results[..];
                for Program { name, twin, .. } in programs {
                    let expected = twin(Invocation { x, lane, group, all: xs });
                    let found = rest.split_off(..expected.len().min(rest.len())).unwrap();
                    assert_eq!(found, expected, "{name}, in lane {lane} of {group} with {x:#x}");
                }
                assert!(rest.is_empty(), "lane {lane} of {group} also put {rest:?}");
            }
        }
    });
}
