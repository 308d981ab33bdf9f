//! Random kernels must give the same bytes on the CPU executor as on wgpu. They are free of races
//! and exact, and made of what the CPU's compiler finds hard.
//!
//! `PITCHIN_SEED=N` draws other kernels, and `PITCHIN_ROUNDS=N` draws more. A failure prints its
//! kernel.

mod expression;
mod statement;

use std::env;

use fastrand::Rng;

use self::{
    expression::{Level, Variable},
    statement::Helper,
};
use crate::harness::{Device, Job, Pool, assert_words, each};

/// The kernels that one seed draws.
const DRAWS: u64 = 36;
/// The buffers that kernels write, with the words of each that an invocation owns.
const OWNED: [(&str, u32); 4] = [("line", 1), ("rows", 3), ("vectors", 4), ("records", 12)];

const SIZES: &[[u32; 3]] = &[
    [1, 1, 1],
    [3, 1, 1],
    [4, 1, 1],
    [8, 1, 1],
    [13, 1, 1],
    [16, 1, 1],
    [32, 1, 1],
    [64, 1, 1],
    [100, 1, 1],
    [256, 1, 1],
    [1, 9, 1],
    [4, 5, 1],
    [6, 3, 1],
    [8, 8, 1],
    [16, 2, 1],
    [24, 3, 1],
    [5, 3, 2],
    [4, 2, 3],
];

#[test]
fn the_cpu_agrees_with_wgpu() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, rounds): (u64, u64) = (setting("PITCHIN_SEED", 0), setting("PITCHIN_ROUNDS", 1));
    let pools = [Device::Cpu, Device::Gpu].map(Pool::native);
    let cases = (first..first + rounds).flat_map(|seed| {
        (0..DRAWS).map(move |draw| (format!("PITCHIN_SEED={seed}, draw {draw}"), seed << 8 | draw))
    });
    each(cases, |seed| {
        let jobs = [seed; 2].map(|seed| Generator::new(seed).job());
        let _shown = ShownOnFailure(&jobs[0]);
        let runs = [0, 1].map(|at| jobs[at].start(&pools[at].broker.admin));
        jobs.iter().zip(runs).for_each(|(job, run)| _ = job.finish(run).succeeds());
        for name in OWNED.map(|(name, _)| name).into_iter().chain(["sums"]) {
            let [cpu, gpu] = jobs.each_ref().map(|job| job.words(name));
            if cpu != gpu {
                println!("`{name}` differs; the CPU's is on the left");
            }
            assert_words(&cpu, gpu);
        }
    });
}

struct ShownOnFailure<'j>(&'j Job);

impl Drop for ShownOnFailure<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let source = std::fs::read_to_string(self.0.path("kernel.wgsl")).unwrap();
            println!("{:?}\n{source}", self.0.command("run"));
        }
    }
}

struct Generator {
    rng: Rng,
    /// The function so far.
    text: String,
    scope: Vec<Variable>,
    helpers: Vec<Helper>,
    names: u32,
    /// The statements that the function may still have.
    budget: u32,
    /// Whether the kernel may have barriers.
    waits: bool,
    /// Whether it is short and mostly linear, like the kernels that get the widest gangs.
    is_lean: bool,
    /// Whether this is between two barriers, where workgroup memory is written and not read.
    exchanging: bool,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (waits, is_lean) = (rng.bool(), rng.u8(..3) > 0);
        let (text, scope, helpers) = Default::default();
        Self { rng, text, scope, helpers, names: 0, budget: 0, waits, is_lean, exchanging: false }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    fn job(mut self) -> Job {
        let is_wide = self.is_lean && self.rng.bool();
        let sizes = SIZES.iter().filter(|size| !is_wide || size[0] >= 16);
        let size = *self.pick(&sizes.collect::<Vec<_>>());
        let groups = size.map(|len| if len > 1 { self.rng.u32(1..=3) } else { 1 });
        let groups = [groups[0].max(4 / size[0]), groups[1], groups[2]];
        let grid = [0, 1, 2].map(|axis| size[axis] * groups[axis] - self.rng.u32(..size[axis]));
        let total: u32 = size.iter().chain(&groups).product();
        let source = self.kernel(size, groups);

        let [x, y, z] = grid;
        let mut job = Job::new(source).args(&format!("--timeout 60s --grid {x},{y},{z}"));
        let read = [("parameters", 4), ("numbers", total + 5), ("table", 12 * 9), ("sums", 8)];
        for (name, len) in read.into_iter().chain(OWNED.map(|(name, each)| (name, each * total))) {
            let word = |_| self.rng.u32(..) >> self.pick(&[0, 0, 24, 28, 30]);
            job = job.input(name, (0..len).map(word));
        }
        OWNED.iter().fold(job.output("sums"), |job, (name, _)| job.output(name))
    }

    fn kernel(&mut self, size: [u32; 3], groups: [u32; 3]) -> String {
        // Each maps invocations one to one onto indices, some of which are out of range.
        let maps = [
            "I",
            "I",
            "I",
            "I + 5",
            "I - 3",
            "2 * I",
            "LEN - I",
            "I * 7919 % LEN",
            "(I + 21) % LEN",
            "(I - 6) & 0xffff",
            "min(I, LEN + 1)",
            "I ^ (parameters.y & 2)",
        ];
        let [own, own_lane] = [("i", "TOTAL"), ("lane", "LANES")]
            .map(|(index, len)| self.pick(&maps).replace('I', index).replace("LEN", len));
        let helpers = self.rng.u32(..if self.is_lean { 2 } else { 4 });
        let helpers: String = (0..helpers).map(|_| self.helper()).collect();
        let body = self.main();
        let [size, groups] = [size, groups].map(|[x, y, z]| format!("{x}, {y}, {z}"));
        format!(
            "const SIZE = vec3u({size}); const ALL = SIZE * vec3u({groups});
const LANES = SIZE.x * SIZE.y * SIZE.z; const TOTAL = ALL.x * ALL.y * ALL.z;
const PRIMES = array(2u, 3, 5, 7, 11, 13, 17, 19, 23);
struct Record {{ first: u32, pair: vec2u, list: array<u32, 3>, triple: vec3u, last: u32 }}
@group(0) @binding(0) var<uniform> parameters: vec4u;
@group(0) @binding(1) var<storage> numbers: array<u32>;
@group(0) @binding(2) var<storage> table: array<Record, 9>;
@group(0) @binding(3) var<storage, read_write> sums: array<atomic<u32>, 8>;
@group(0) @binding(4) var<storage, read_write> line: array<u32>;
@group(0) @binding(5) var<storage, read_write> rows: array<u32>;
@group(0) @binding(6) var<storage, read_write> vectors: array<vec4u>;
@group(0) @binding(7) var<storage, read_write> records: array<Record>;
var<workgroup> tile: array<u32, LANES>;
var<workgroup> quads: array<vec4u, LANES>;
var<workgroup> word: u32;
var<workgroup> tally: array<atomic<u32>, 3>;
var<private> i: u32; var<private> lane: u32; var<private> own: u32; var<private> own_lane: u32;
var<private> digest = 1u; var<private> notes: array<u32, 6>;
fn note(x: u32) {{ digest = (digest ^ (digest >> 15)) * 0x9e3779b9 + x; }}
{helpers}@compute @workgroup_size({size})
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) local: vec3u,
    @builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {{
i = (id.z * ALL.y + id.y) * ALL.x + id.x; lane = index; own = {own}; own_lane = {own_lane};
{body}}}
"
        )
    }

    /// Begins a function in which `given` can be read.
    fn begin(&mut self, given: &[(&str, Level)], budget: std::ops::Range<u32>) {
        let everywhere =
            [("i", Level::Linear), ("lane", Level::Linear), ("parameters.x", Level::Proven)];
        let given = everywhere.iter().chain(given);
        self.scope = given.map(|&(name, level)| Variable::fixed(name, level)).collect();
        self.scope.push(Variable::array("notes", 6));
        self.budget = self.rng.u32(budget) / if self.is_lean { 3 } else { 1 };
    }
}
