//! Race-free kernels of every role, and ones that defeat each guess. Each suits any grid: `i` is
//! the invocation's position among the `N` of the grid, and `inside` is false in the padding.

use self::{
    Expect::{Cut, OnePiece},
    Start::{Chain, Random, Shaped, Zero},
};

pub(super) struct Kernel {
    pub(super) name: &'static str,
    pub(super) declarations: &'static str,
    /// `GUARD` is a bounds guard that the job may leave out, and the plain dispatch never does.
    pub(super) body: &'static str,
    pub(super) buffers: &'static [(&'static str, Start, Words)],
    pub(super) expect: Expect,
}

/// The words in a buffer, for so many invocations and workgroups.
type Words = fn(u32, u32) -> u32;

#[derive(Clone, Copy)]
pub(super) enum Start {
    Random,
    /// Each word is a later position.
    Chain,
    /// Zeroes, with no word about their number.
    Zero,
    /// Zeroes, with `--shape`.
    Shaped,
}

pub(super) enum Expect {
    Cut,
    /// Because of this buffer, on the line that ends in `// here`.
    OnePiece(&'static str),
}

const XS_AND_YS: &str = "var<storage> xs: array<u32>;\nvar<storage, read_write> ys: array<u32>;";
const ONE_EACH: &[(&str, Start, Words)] = &[("xs", Random, |n, _| n), ("ys", Zero, |n, _| n)];

pub(super) const KERNELS: &[Kernel] = &[
    Kernel {
        name: "split input and output",
        declarations: XS_AND_YS,
        body: "GUARD ys[i] = hash(xs[i]) + arrayLength(&xs) + hash(flat(group, GROUPS)) + lane;",
        buffers: ONE_EACH,
        expect: Cut,
    },
    Kernel {
        name: "in place, several words each, in a helper",
        declarations: "var<storage, read_write> xs: array<u32>;
            fn stir(at: u32) { xs[at] = hash(xs[at]); }",
        body: "GUARD for (var k = 0u; k < 3; k++) { if k != i % 5 { stir(3 * i + k); } }",
        buffers: &[("xs", Random, |n, _| 3 * n)],
        expect: Cut,
    },
    Kernel {
        name: "fixed-size arrays",
        declarations: "var<storage> xs: array<vec2u, N>;
            var<storage, read_write> ys: array<array<i32, 3>, N>;",
        body: "GUARD ys[i][xs[i].x % 3] = i32(xs[i][i % 2]);",
        buffers: &[("xs", Random, |n, _| 2 * n), ("ys", Zero, |n, _| 3 * n)],
        expect: Cut,
    },
    Kernel {
        name: "a header before the rows",
        declarations: "struct List { bias: u32, table: array<u32, 4>, rows: array<u32> }
            struct Fixed { scale: vec2u, rows: array<vec2u, N> }
            var<storage, read_write> list: List;
            var<storage, read_write> fixed: Fixed;",
        body: "GUARD list.rows[i] += list.bias + list.table[i % 4] + arrayLength(&list.rows);
            fixed.rows[i] *= fixed.scale;",
        buffers: &[("list", Random, |n, _| 5 + n), ("fixed", Random, |n, _| 2 + 2 * n)],
        expect: Cut,
    },
    Kernel {
        name: "a member after the array",
        declarations: "struct Framed { head: u32, rows: array<u32, N>, tail: u32 }
            var<storage> xs: Framed;
            var<storage, read_write> ys: array<u32>;",
        body: "GUARD ys[i] = xs.head ^ xs.rows[i] ^ hash(xs.tail);",
        buffers: &[("xs", Random, |n, _| n + 2), ("ys", Zero, |n, _| n)],
        expect: Cut,
    },
    Kernel {
        name: "arrays of structs",
        declarations: "struct Body { at: vec3u, mass: u32, spin: array<vec2i, 2> }
            var<storage> before: array<Body>;
            var<storage, read_write> after: array<Body>;",
        body: "GUARD var body = before[i]; body.at += id; after[i] = body;
            let spin = &after[i].spin[i % 2]; (*spin).y -= i32(body.mass);",
        buffers: &[("before", Random, |n, _| 8 * n), ("after", Zero, |n, _| 8 * n)],
        expect: Cut,
    },
    Kernel {
        name: "a sum for each workgroup",
        declarations: "var<storage> xs: array<u32>;
            var<storage, read_write> sums: array<u32>;
            var<workgroup> tile: array<u32, LANES>;",
        body: "tile[lane] = 1; if inside { tile[lane] = xs[i]; }
            for (var step = 1u; step < LANES; step *= 2) {
                workgroupBarrier();
                if lane % (2 * step) == 0 && lane + step < LANES { tile[lane] += tile[lane + step]; }
            }
            if lane == 0 { sums[flat(group, GROUPS)] = tile[0]; }",
        buffers: &[("xs", Random, |n, _| n), ("sums", Shaped, |_, groups| groups)],
        expect: Cut,
    },
    Kernel {
        name: "a histogram for each workgroup",
        declarations: "var<storage, read_write> counts: array<u32>;
            var<workgroup> bins: array<atomic<u32>, 12>;",
        body: "atomicAdd(&bins[hash(i) % 12], 1u); workgroupBarrier();
            for (var k = lane; k < 12; k += LANES) {
                counts[12 * flat(group, GROUPS) + k] = atomicLoad(&bins[k]);
            }",
        buffers: &[("counts", Shaped, |_, groups| 12 * groups)],
        expect: Cut,
    },
    Kernel {
        name: "a shared table and uniforms",
        declarations: "struct Parameters { scale: vec3u, bias: u32 }
            var<uniform> parameters: Parameters;
            var<storage, read_write> table: array<u32>;
            var<storage, read_write> ys: array<u32>;",
        body: "GUARD ys[i] = table[hash(i) % arrayLength(&table)] * parameters.scale[i % 3];
            ys[i] += parameters.bias;",
        buffers: &[("parameters", Random, |_, _| 4), ("table", Random, |_, _| 37), ("ys", Zero, |n, _| n)],
        expect: Cut,
    },
    Kernel {
        name: "a histogram",
        declarations: "var<storage> xs: array<u32>;
            var<storage, read_write> bins: array<atomic<u32>>;",
        body: "GUARD atomicAdd(&bins[xs[i] % arrayLength(&bins)], 1u);",
        buffers: &[("xs", Random, |n, _| n), ("bins", Shaped, |_, _| 23)],
        expect: Cut,
    },
    Kernel {
        name: "every unsigned fold, onto a starting value",
        declarations: "struct Folds {
                add: atomic<u32>, sub: atomic<u32>, both: atomic<u32>, least: atomic<u32>,
                most: atomic<u32>, and: atomic<u32>, or: atomic<u32>, xor: atomic<u32>, kept: u32,
            }
            var<storage, read_write> folds: array<Folds>;",
        body: "GUARD let x = hash(i); let f = &folds[x % 29]; let bit = 1u << (x >> 27);
            atomicAdd(&f.add, x); atomicSub(&f.sub, x); atomicAdd(&f.both, i); atomicSub(&f.both, x);
            atomicMin(&f.least, x); atomicMax(&f.most, x);
            atomicAnd(&f.and, ~bit); atomicOr(&f.or, bit); atomicXor(&f.xor, x);",
        buffers: &[("folds", Random, |_, _| 9 * 29)],
        expect: Cut,
    },
    Kernel {
        name: "every signed fold, in nested arrays",
        declarations: "struct Range { least: array<atomic<i32>, 5>, most: atomic<i32> }
            struct Folds { add: atomic<i32>, ranges: array<Range, 7>, bits: array<atomic<i32>, 9> }
            var<storage, read_write> folds: Folds;
            var<storage, read_write> lowest: atomic<i32>;
            var<storage, read_write> masks: array<atomic<i32>, 4>;",
        body: "GUARD let x = i32(hash(i)); let range = &folds.ranges[i % 7];
            atomicAdd(&folds.add, x); atomicMin(&range.least[i % 5], x); atomicMax(&range.most, -abs(x));
            atomicAnd(&folds.bits[i % 9], ~(1i << (i % 31))); atomicMin(&lowest, x);
            atomicXor(&masks[i % 4], x);",
        buffers: &[("folds", Random, |_, _| 52), ("lowest", Zero, |_, _| 1), ("masks", Zero, |_, _| 4)],
        expect: Cut,
    },
    Kernel {
        name: "atomics on an invocation's own row",
        declarations: "var<storage, read_write> xs: array<atomic<u32>>;
            var<storage, read_write> ys: array<u32>;",
        body: "GUARD ys[i] = atomicAdd(&xs[i], i); ys[i] ^= atomicExchange(&xs[i], atomicLoad(&xs[i]) / 3);",
        buffers: &[("xs", Random, |n, _| n), ("ys", Zero, |n, _| n)],
        expect: Cut,
    },
    Kernel {
        name: "a stencil",
        declarations: XS_AND_YS,
        body: "GUARD ys[i] = xs[max(i, 1) - 1] + 2 * xs[i] + xs[min(i + 1, N - 1)];",
        buffers: ONE_EACH,
        expect: Cut,
    },
    Kernel {
        name: "a gather that strays only at the end, beside a sum",
        declarations: "var<storage> xs: array<u32>;
            var<storage> others: array<u32>;
            var<storage, read_write> sum: atomic<u32>;",
        body: "GUARD atomicAdd(&sum, xs[select(i, 0, i == N - 1)] ^ others[select(i, N - 1, i == N / 3)]);",
        buffers: &[("xs", Random, |n, _| n), ("others", Random, |n, _| n), ("sum", Random, |_, _| 1)],
        expect: Cut,
    },
    Kernel {
        name: "a gather whose stray zero would be an index",
        declarations: XS_AND_YS,
        body: "GUARD ys[select(N, i, xs[hash(i) % N] != 0)] = xs[N - 1 - i];",
        buffers: ONE_EACH,
        expect: Cut,
    },
    Kernel {
        name: "a pointer chase that a stray zero would keep going",
        declarations: "var<storage> next: array<u32>;
            var<storage, read_write> ys: array<u32>;
            fn follow(at: u32) -> u32 { return next[at]; }",
        body: "GUARD var at = i; while at < N { at = follow(at); ys[i] += at; }",
        buffers: &[("next", Chain, |n, _| n), ("ys", Zero, |n, _| n)],
        expect: Cut,
    },
    Kernel {
        name: "pointer chases that look like counting",
        declarations: "var<storage> next: array<u32>;
            var<storage, read_write> ys: array<u32>;",
        body: "GUARD var at = i;
            for (var k = i; k < N; k = next[k]) { ys[i] += k; }
            for (var k = 0u; k < 0xffffffff; k++) { if at >= N { break; } at = next[at]; }
            for (var k = 0u; k < arrayLength(&next); k += 1 + N / 4) { ys[i] += next[k]; }
            for (var k = 0u; k < 3; k++) { ys[i] += next[hash(i + k) % N]; }",
        buffers: &[("next", Chain, |n, _| n), ("ys", Zero, |n, _| n)],
        expect: Cut,
    },
    Kernel {
        name: "a pointer chase by a whole workgroup, with barriers",
        declarations: "var<storage> next: array<u32>;
            var<storage, read_write> ys: array<u32>;",
        body: "var at = flat(group * SIZE, GRID); var sum = lane;
            while at < N { at = next[at]; sum += at; workgroupBarrier(); }
            if inside { ys[i] = sum; }",
        buffers: &[("next", Chain, |n, _| n), ("ys", Zero, |n, _| n)],
        expect: Cut,
    },
    Kernel {
        name: "a pointer chase that returns from its loop, before a barrier",
        declarations: "var<storage> next: array<u32>;
            var<storage, read_write> ys: array<u32>;
            fn last(first: u32) -> u32 {
                var at = first; loop { if next[at] >= N { return at; } at = next[at]; }
                return 0;
            }",
        body: "let end = last(flat(group * SIZE, GRID)); if end % 2 == 0 { workgroupBarrier(); }
            if inside { ys[i] = end; }",
        buffers: &[("next", Chain, |n, _| n), ("ys", Zero, |n, _| n)],
        expect: Cut,
    },
    Kernel {
        name: "a pointer chase by each invocation, after one by its workgroup",
        declarations: "var<storage> next: array<u32>;
            var<storage, read_write> ys: array<u32>;
            var<workgroup> cursor: u32;",
        body: "var skips = 0u; while 1u << skips < LANES { skips++; }
            if lane == 0 { cursor = i; }
            for (var k = 0u; k <= skips; k++) {
                while workgroupUniformLoad(&cursor) < N { if lane == 0 { cursor = next[cursor]; } }
            }
            var at = i; while at < N { at = next[at]; }
            if inside { ys[i] = hash(at) + cursor; }",
        buffers: &[("next", Chain, |n, _| n), ("ys", Zero, |n, _| n)],
        expect: Cut,
    },
    Kernel {
        name: "a load of a whole input",
        declarations: "var<storage> xs: array<u32, 40>;\nvar<storage, read_write> ys: array<u32>;",
        body: "GUARD var copy = xs; copy[i % 7] = i; ys[i] = copy[hash(i) % 40];",
        buffers: &[("xs", Random, |_, _| 40), ("ys", Zero, |n, _| n)],
        expect: Cut,
    },
    Kernel {
        name: "a reversed scatter",
        declarations: XS_AND_YS,
        body: "GUARD ys[N - 1 - i] = xs[i]; // here",
        buffers: ONE_EACH,
        expect: OnePiece("ys"),
    },
    Kernel {
        name: "a written buffer that is read outside its rows, late",
        declarations: "var<storage, read_write> pairs: array<vec2u>;
            var<storage, read_write> sum: atomic<u32>;",
        body: "GUARD atomicAdd(&sum, 1u);
            let other = pairs[select(i, 0, i == N - 1)].x; // here
            pairs[i].y += other;",
        buffers: &[("pairs", Random, |n, _| 2 * n), ("sum", Random, |_, _| 1)],
        expect: OnePiece("pairs"),
    },
    Kernel {
        name: "an atomic whose result is used",
        declarations: "var<storage, read_write> next: atomic<u32>;
            var<storage, read_write> ys: array<u32>;",
        body: "GUARD let slot = atomicAdd(&next, 1u); // here
            ys[slot] = hash(slot);",
        buffers: &[("next", Zero, |_, _| 1), ("ys", Zero, |n, _| n)],
        expect: OnePiece("next"),
    },
    Kernel {
        name: "mixed atomics",
        declarations: "var<storage, read_write> bits: atomic<u32>;",
        body: "GUARD atomicAdd(&bits, 256u); // here
            atomicOr(&bits, 1u << (i % 8));",
        buffers: &[("bits", Random, |_, _| 1)],
        expect: OnePiece("bits"),
    },
    Kernel {
        name: "a written header",
        declarations: "struct List { last: u32, rows: array<u32> }
            var<storage, read_write> list: List;",
        body: "GUARD list.rows[i] += i;
            if i == N - 1 { list.last = list.rows[i]; } // here",
        buffers: &[("list", Random, |n, _| n + 1)],
        expect: OnePiece("list"),
    },
    Kernel {
        name: "a load of a whole written array",
        declarations: "var<storage, read_write> xs: array<u32, 40>;",
        body: "if all(id == GRID - 1) { let copy = xs; // here
            for (var k = 0; k < 40; k++) { xs[k] = copy[39 - k]; } }",
        buffers: &[("xs", Random, |_, _| 40)],
        expect: OnePiece("xs"),
    },
];
