//! Variables, pointers, workgroup memory, barriers and atomics.

use super::{
    Executor,
    program::{Invocation, Program, check},
};
use crate::harness::{Job, assert_words, kernel};

pub(super) fn variables(executor: &Executor) {
    check(executor, VARIABLES);
}

pub(super) fn workgroup_memory(executor: &Executor) {
    check(executor, SHARED);
}

fn sum(words: impl IntoIterator<Item = u32>) -> u32 {
    words.into_iter().fold(0, u32::wrapping_add)
}

const VARIABLES: &[Program] = &[
    Program {
        name: "pointers",
        declarations: "struct Pair { left: u32, right: vec2u }
            var<private> kept = Pair(7, vec2(8, 9));
            fn swap(a: ptr<function, u32>, b: ptr<function, u32>) { let old = *a; *a = *b; *b = old; }
            fn raise(p: ptr<function, Pair>, by: u32) { if by % 2 == 0 { return; } p.right[by % 4 / 2] += by; }
            fn double(p: ptr<private, Pair>) { (*p).left *= 2; }",
        body: "var a = x; var b = lane; var pairs: array<Pair, 2>; var many: array<Pair, 6>;
            if x % 3 == 0 { swap(&a, &b); double(&kept); }
            let chosen = &pairs[lane % 2];
            raise(chosen, x); raise(&many[x % 6], 3); swap(&chosen.left, &a);
            put(a); put(b); put(kept.left + kept.right.y); put(pairs[0].left);
            put(pairs[1].right.x); put(pairs[1].right.y); put(many[2].right.y);",
        twin: |Invocation { x, lane, .. }| {
            let (a, b, kept) = if x % 3 == 0 { (lane, x, 23) } else { (x, lane, 16) };
            let right = |rest| x * u32::from(lane % 2 == 1 && x % 4 == rest);
            vec![0, b, kept, a * (1 - lane % 2), right(1), right(3), 3 * u32::from(x % 6 == 2)]
        },
    },
    Program {
        name: "sorting",
        declarations: "var<private> digits: array<u32, 8>;",
        body: "for (var at = 0u; at < 8; at++) {
                let digit = (x >> (4 * at)) & 15;
                var to = at;
                for (; to > 0 && digits[to - 1] > digit; to--) { digits[to] = digits[to - 1]; }
                digits[to] = digit;
            }
            let copy = digits; digits[group] = 99;
            for (var at = 0; at < 8; at++) { put(copy[at]); }",
        twin: |Invocation { x, .. }| {
            let mut digits: Vec<_> = (0..8).map(|at| (x >> (4 * at)) & 15).collect();
            digits.sort_unstable();
            digits
        },
    },
    Program {
        name: "counters",
        declarations: "fn skip(at: ptr<function, u32>) { *at += 4; }",
        body: "var cells = array(1u, 2, 3, 4, 5, 6, 7, 8); var sums: array<u32, 7>;
            for (var at = 0; at < 8; at++) { sums[0] += cells[at]; }
            for (var at = 0u; at < 8; at++) { sums[1] += cells[at + 1]; }
            for (var at = -i32(x % 3); at < 8; at++) { sums[2] += cells[at]; }
            for (var at = 2; at < 8; at--) { sums[3] += cells[at]; if at < -3 { break; } }
            for (var at = 0u; at < 8; at++) { at += 5; sums[4] += cells[at]; }
            for (var at = 0u; at < 8; at++) { skip(&at); sums[5] += cells[at]; }
            for (var at = x % 4; at < 9; at += 4) { sums[6] += cells[at]; }
            for (var at = 0; at < 7; at++) { put(sums[at]); }",
        twin: |Invocation { x, .. }| vec![36, 35, 36, 6, 6, 5, 2 * (x % 4) + 6],
    },
    Program {
        name: "tables",
        declarations: "const SQUARES = array(0u, 1, 4, 9, 16, 25, 36);
            const GRID = array(array(1, 2, 3), array(4, 5, 6), array(7, 8, 9));
            const STEPS = array(vec2(0.5, 1), vec2(2, 4), vec2(8, 16), vec2(32, 64), vec2(128, 256));
            const ODD = array(false, true, false, true, false, true);
            const SQUARE = mat2x2f(1, 2, 3, 4);
            var<private> changed = array(5u, 6, 7, 8, 9);",
        body: "changed[x % 5] += 10;
            put(SQUARES[x % 7]); put(SQUARES[group]); put(u32(GRID[x % 3][lane % 3]));
            put(u32(2 * STEPS[x % 5][lane % 2])); put(u32(ODD[x % 6])); put(changed[lane % 5]);
            put(u32(SQUARE[x % 2][lane % 2])); put(array(x, lane, 1, 2, group)[lane % 5]);",
        twin: |Invocation { x, lane, group, .. }| {
            let changed = 5 + lane % 5 + 10 * u32::from(x % 5 == lane % 5);
            let (grid, step) = (1 + 3 * (x % 3) + lane % 3, 1 << (2 * (x % 5) + lane % 2));
            let built = [x, lane, 1, 2, group][lane as usize % 5];
            let square = 1 + 2 * (x % 2) + lane % 2;
            vec![(x % 7).pow(2), group * group, grid, step, x % 2, changed, square, built]
        },
    },
    Program {
        name: "composites",
        declarations: "struct Body { on: bool, turn: mat3x2f, marks: array<vec3i, 5> }
            fn marked(body: Body, at: u32) -> Body {
                var next = body; next.marks[at][at % 3] -= 4; next.on = !body.on; return next;
            }",
        body: "var body: Body; var flags = vec3(false); var turn = mat3x2f();
            turn[x % 3][lane % 2] = 3; flags[x % 3] = true; body.turn = turn;
            let before = body;
            if x % 2 == 0 { body = marked(body, x % 5); }
            put(u32(body.on) + 2 * u32(before.on) + 4 * u32(flags.y));
            put(u32(body.turn[1].y)); put(u32(body.marks[4].y)); put(u32(before.marks[x % 5].x));",
        twin: |Invocation { x, lane, .. }| {
            let (on, middle) = (1 - x % 2, u32::from(x % 3 == 1));
            let mark = (4 * on * u32::from(x % 5 == 4)).wrapping_neg();
            vec![on + 4 * middle, 3 * middle * (lane % 2), mark, 0]
        },
    },
    Program {
        name: "indices_out_of_range",
        declarations: "const FIVE = array(1u, 2, 3, 4, 5);",
        body: "var few = array(1u, 2, 3); var many = FIVE; var parts = vec2(1u, 2);
            let at = i32(x % 8) - 1; let past = 5; let below = -1;
            few[at] += 10; many[at] += 10; parts[at] += 10; many[past] = 99; few[below] = 99;
            put(few[at]); put(many[at]); put(parts[at]); put(FIVE[at]);
            put(few[past] + many[below] + FIVE[past] + parts[past] + (parts + 1)[below]);
            put(few[0] + few[2] + many[0] + many[4] + parts.x + parts.y);",
        twin: |Invocation { x, .. }| {
            let read = |len, added| if (1..=len).contains(&(x % 8)) { x % 8 + added } else { 0 };
            let raised = [0, 30, 10, 10, 0, 10, 0, 0][x as usize % 8];
            vec![read(3, 10), read(5, 10), read(2, 10), read(5, 0), 0, 13 + raised]
        },
    },
];

const SHARED: &[Program] = &[
    Program {
        name: "starts_as_zero",
        declarations: "struct Cell { on: bool, place: vec3f, turn: mat2x2f, count: atomic<i32> }
            var<workgroup> cells: array<Cell, LANES>;",
        body: "let own = &cells[lane]; let next = &cells[(lane + 1) % LANES];
            put(u32(next.on) + u32(next.place.z + next.turn[1].y) + u32(atomicLoad(&next.count)));
            workgroupBarrier();
            own.on = true; own.place = vec3(f32(lane)); own.turn[1] = vec2(2); atomicStore(&own.count, 4);
            workgroupBarrier();
            put(u32(next.on) + u32(next.place.z + next.turn[1].y) + u32(atomicLoad(&next.count)));",
        twin: |Invocation { lane, all, .. }| vec![0, 7 + (lane + 1) % all.len() as u32],
    },
    Program {
        name: "scan",
        declarations: "var<workgroup> sums: array<u32, LANES>;",
        body: "var total = x; let is_odd = x % 2 == 1; let half = f32(x % 64) / 2;
            for (var step = 1u; step < LANES; step *= 2) {
                sums[lane] = total;
                workgroupBarrier();
                if lane >= step { total += sums[lane - step]; }
                workgroupBarrier();
            }
            put(total); put(u32(is_odd)); put(u32(2 * half));",
        twin: |Invocation { x, lane, all, .. }| {
            vec![sum(all[..=lane as usize].iter().copied()), x % 2, x % 64]
        },
    },
    Program {
        name: "barriers_in_calls_and_branches",
        declarations: "var<workgroup> ring: array<u32, LANES>;
            fn passed(word: u32, lane: u32, by: u32) -> u32 {
                if by == 0 { return word; }
                ring[lane] = word; workgroupBarrier();
                let next = ring[(lane + by) % LANES]; workgroupBarrier();
                return next;
            }",
        body: "var word = x; var own: array<u32, 7>; own[x % 7] = 1;
            for (var outer = 0u; outer < 4; outer++) {
                if outer == group { continue; }
                var inner = 0u;
                loop {
                    switch inner {
                        case 1 { word = passed(word, lane, outer); }
                        default { if group == 2 { word = passed(word, lane, 1); } else { own[x % 7]++; } }
                    }
                    continuing { inner++; storageBarrier(); break if inner > outer; }
                }
            }
            put(word); put(own[x % 7]);",
        twin: |Invocation { lane, group, all, .. }| {
            let (by, count) = [(6, 7), (5, 7), (9, 1)][group as usize];
            vec![all[(lane + by) as usize % all.len()], count]
        },
    },
    Program {
        name: "uniform_loads",
        declarations: "var<workgroup> rounds: u32; var<workgroup> ends: array<vec2u, 2>;
            var<workgroup> visits: atomic<u32>;",
        body: "if lane == LANES / 2 { rounds = x % 4 + 1; ends[1] = vec2(x, 5); }
            var count = 0u;
            while workgroupUniformLoad(&rounds) > 0 {
                if lane == 0 { rounds--; }
                atomicAdd(&visits, 1); count++;
            }
            put(count); put(workgroupUniformLoad(&ends)[1].x); put(atomicLoad(&visits));",
        twin: |Invocation { all, .. }| {
            let middle = all[all.len() / 2];
            vec![middle % 4 + 1, middle, (middle % 4 + 1) * all.len() as u32]
        },
    },
    Program {
        name: "contended_atomics",
        declarations: "var<workgroup> words: array<atomic<u32>, 8>;
            var<workgroup> signed: array<atomic<i32>, 2>;
            var<workgroup> tickets: array<u32, LANES>;",
        body: "if lane == 0 { atomicStore(&words[2], ~0u); atomicStore(&words[3], ~0u); }
            workgroupBarrier();
            if x % 2 == 0 { atomicAdd(&words[0], x); } else { atomicSub(&words[0], x); }
            atomicMax(&words[1], x); atomicMin(&words[2], x); atomicAnd(&words[3], ~(1u << (x % 64)));
            atomicOr(&words[4], 1u << (x % 64)); atomicXor(&words[5], x);
            atomicMin(&signed[0], i32(x)); atomicMax(&signed[1], i32(x));
            loop {
                let old = atomicLoad(&words[6]);
                if atomicCompareExchangeWeak(&words[6], old, old + x).exchanged { break; }
            }
            tickets[atomicAdd(&words[7], 1)] += 1;
            workgroupBarrier();
            for (var at = 0; at < 7; at++) { put(atomicLoad(&words[at])); }
            put(u32(atomicLoad(&signed[0]))); put(u32(atomicLoad(&signed[1]))); put(tickets[lane]);",
        twin: |Invocation { all, .. }| {
            let (xs, signed) = (|| all.iter().copied(), all.iter().map(|x| x.cast_signed()));
            let bits = xs().fold(0, |bits, x| bits | 1 << (x % 32));
            vec![
                sum(xs().map(|x| if x % 2 == 0 { x } else { x.wrapping_neg() })),
                xs().max().unwrap(),
                xs().min().unwrap(),
                !bits,
                bits,
                xs().fold(0, |all, x| all ^ x),
                sum(xs()),
                signed.clone().fold(0, i32::min).cast_unsigned(),
                signed.fold(0, i32::max).cast_unsigned(),
                1,
            ]
        },
    },
    Program {
        name: "storage_barriers",
        declarations: "",
        body: "put(x); storageBarrier();
            put(results[row - lane + (lane + 1) % LANES][count]);",
        twin: |Invocation { x, lane, all, .. }| vec![x, all[(lane as usize + 1) % all.len()]],
    },
];

/// What each atomic function returns and leaves, where an invocation has the atomics to itself.
pub(super) fn storage_atomics(executor: &Executor) {
    const COUNT: u32 = 300;
    type Function = (&'static str, fn(i64, i64) -> i64);
    let functions: [Function; 8] = [
        ("Add", |old, x| old + x),
        ("Sub", |old, x| old - x),
        ("Min", i64::min),
        ("Max", i64::max),
        ("And", |old, x| old & x),
        ("Or", |old, x| old | x),
        ("Xor", |old, x| old ^ x),
        ("Exchange", |_, x| x),
    ];
    for ty in ["u32", "i32"] {
        let declarations = format!(
            "var<storage, read_write> cells: array<array<atomic<{ty}>, 9>>;
            var<storage, read_write> olds: array<array<{ty}, 9>>;"
        );
        let calls = functions.iter().enumerate().map(|(at, (name, _))| {
            format!("olds[i][{at}] = atomic{name}(&cells[i][{at}], olds[i][{at}]);\n")
        });
        let body = format!(
            "if i % 5 == 3 {{ return; }}
            {}
            let expected = atomicLoad(&cells[i][8]) + {ty}(i % 2);
            loop {{
                let result = atomicCompareExchangeWeak(&cells[i][8], expected, olds[i][8]);
                if result.exchanged || result.old_value != expected {{ olds[i][8] = result.old_value; break; }}
            }}",
            calls.collect::<String>()
        );
        let mut rng = fastrand::Rng::with_seed(0);
        let [mut cells, mut olds] =
            [(); 2].map(|()| Vec::from_iter((0..9 * COUNT).map(|_| rng.u32(..))));
        let job = Job::new(kernel(&declarations, &body))
            .args(&format!("--grid {COUNT}"))
            .input("cells", cells.clone())
            .input("olds", olds.clone())
            .output("cells")
            .output("olds");
        assert!(executor.runs(&job));

        let wide = |word: u32| if ty == "i32" { word.cast_signed().into() } else { word.into() };
        for at in (0..cells.len()).filter(|at| at / 9 % 5 != 3) {
            let (old, x) = (cells[at], olds[at]);
            olds[at] = old;
            cells[at] = match functions.get(at % 9) {
                Some((_, f)) => f(wide(old), wide(x)) as u32,
                None => [x, old][at / 9 % 2],
            };
        }
        assert_words(&job.words("cells"), cells);
        assert_words(&job.words("olds"), olds);
    }
}
