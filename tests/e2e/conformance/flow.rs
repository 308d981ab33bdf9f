//! Branches, loops and calls, in which neighbouring invocations part ways.

use super::{
    Executor,
    program::{Invocation, Program, check},
};

pub(super) fn control_flow(executor: &Executor) {
    check(executor, PROGRAMS);
}

const PROGRAMS: &[Program] = &[
    Program {
        name: "nested_branches",
        declarations: "",
        body: "var a = 1u; var b = group;
            if (x & 1) == 0 {
                if lane < 2 { a = 2; } else if (x & 2) == 0 { b += 5; put(b); } else { a = x; }
                b *= 3;
            } else if group == 1 { a = b + lane; }
            put(a); put(b);",
        twin: |Invocation { x, lane, group, .. }| match (x & 1, lane < 2, x & 2) {
            (0, true, _) => vec![2, 3 * group],
            (0, false, 0) => vec![group + 5, 1, 3 * (group + 5)],
            (0, ..) => vec![x, 3 * group],
            _ => vec![if group == 1 { 1 + lane } else { 1 }, group],
        },
    },
    Program {
        name: "switches",
        declarations: "",
        body: "var sum = 0u;
            for (var round = 0u; round < 4; round++) {
                switch i32((x >> (3 * round)) & 7) - 2 {
                    case -2: { continue; }
                    case 0, default, 5 { sum += 1; }
                    case -1, 1 { if lane % 2 == 0 { break; } sum += 10; }
                    case 2 { switch group { case 1 { sum += 100; } default { continue; } } }
                    case 3 { put(sum); return; }
                }
                sum += 1000;
            }
            put(sum);",
        twin: |Invocation { x, lane, group, .. }| {
            let cases = (0..4).map(|round| (x >> (3 * round)) & 7).take_while(|&case| case != 5);
            let added = cases.map(|case| match case {
                0 => 0,
                1 | 3 => 1000 + 10 * (lane % 2),
                4 => 1100 * u32::from(group == 1),
                _ => 1001,
            });
            vec![added.sum()]
        },
    },
    Program {
        name: "continuing_blocks",
        declarations: "",
        body: "var round = 0u; var sum = 0u;
            loop {
                let bit = (x >> round) & 1;
                if bit == 0 { continue; }
                sum += round;
                continuing { round += 1 + bit; break if round > lane % 9; }
            }
            put(round); put(sum);",
        twin: |Invocation { x, lane, .. }| {
            let (mut round, mut sum) = (0, 0);
            while round <= lane % 9 {
                let bit = (x >> round) & 1;
                (round, sum) = (round + 1 + bit, sum + bit * round);
            }
            vec![round, sum]
        },
    },
    Program {
        name: "loops_that_end_apart",
        declarations: "",
        body: "var n = x % 200 + 1; var steps = 0u; var a = 0u; var b = 1u; var half = 0.0;
            while n != 1 {
                n = select(3 * n + 1, n / 2, n % 2 == 0);
                steps++; half += 0.5;
                let old = a; a = b; b = old;
            }
            put(steps); put(a); put(u32(2 * half));",
        twin: |Invocation { x, .. }| {
            let next = |&n: &u32| (n != 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
            let steps = std::iter::successors(Some(x % 200 + 1), next).count() as u32 - 1;
            vec![steps, steps % 2, steps]
        },
    },
    Program {
        name: "returns_from_nested_loops",
        declarations: "fn factors(n: u32) -> vec2u {
                for (var a = 2u; a < 9; a++) {
                    if a == 4 { continue; }
                    for (var b = 2u; ; b++) {
                        if a * b > n { break; }
                        if a * b == n { return vec2(a, b); }
                    }
                }
                return vec2(1, n);
            }",
        body: "let found = factors(x % 97); put(found.x); put(found.y); put(factors(group + 8).y);",
        twin: |Invocation { x, group, .. }| {
            let first = |n| (2..9).find(|a| n % a == 0 && n / a > 1).unwrap_or(1);
            vec![first(x % 97), x % 97 / first(x % 97), (group + 8) / first(group + 8)]
        },
    },
    Program {
        name: "short_circuits",
        declarations: "fn noted(mark: u32, truth: bool) -> bool { put(mark); return truth; }",
        body: "put(u32((noted(1, x % 2 == 0) && noted(2, x % 3 == 0)) || noted(3, lane > 1)));",
        twin: |Invocation { x, lane, .. }| match (x % 2, x % 3) {
            (0, 0) => vec![1, 2, 1],
            (0, _) => vec![1, 2, 3, (lane > 1).into()],
            _ => vec![1, 3, (lane > 1).into()],
        },
    },
    Program {
        name: "order_of_evaluation",
        declarations: "var<private> ticks: u32; fn tick() -> u32 { ticks++; return ticks; }",
        body: "var list: array<u32, 6>;
            put(ticks + 10 * tick() + 100 * ticks);
            list[tick()] += tick();
            if x % 2 == 0 { tick(); }
            put(list[2]); put(ticks);",
        twin: |Invocation { x, .. }| vec![110, 3, 4 - x % 2],
    },
    Program {
        name: "fresh_variables",
        declarations: "fn counted(at: u32) -> u32 {
                var many: array<u32, 50>; many[at] += 1; return many[at] + many[(at + 1) % 50];
            }",
        body: "var total = 0u;
            for (var round = 0u; round < 1 + x % 3; round++) {
                var one: u32; var few: array<u32, 3>; var some: array<u32, 9>;
                one += 1; few[x % 3] += 1; some[x % 9] += 1;
                total += one + few[x % 3] + some[x % 9] + counted((x - round) % 50);
            }
            put(total);",
        twin: |Invocation { x, .. }| vec![4 * (1 + x % 3)],
    },
    Program {
        name: "a_long_loop",
        declarations: "",
        body: "var sum = 0u;
            for (var round = 0u; round < select(3u, 70000u, lane == 2); round++) { sum ^= x + round; }
            put(sum);",
        twin: |Invocation { x, lane, .. }| {
            let rounds = 0..if lane == 2 { 70000 } else { 3 };
            vec![rounds.fold(0, |sum, round| sum ^ x.wrapping_add(round))]
        },
    },
];
