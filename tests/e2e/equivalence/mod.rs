//! The property that everything else rests on: however a job is cut and whoever computes it, it
//! gives the bytes of one plain dispatch of its source.
//!
//! `PITCHIN_SEED=N` draws other cases, and `PITCHIN_ROUNDS=N` draws more.

mod kernels;

use std::{collections::BTreeSet, env};

use fastrand::Rng;

use self::kernels::{Expect, KERNELS, Kernel, Start};
use crate::harness::{
    Device, Job, Pool, Reference, Tab, Worker, assert_words, each, kernel, with_reference,
};

#[test]
fn among_three_workers() {
    with_reference(|reference| {
        let mut pool = Pool::native(Device::Gpu);
        let more =
            ["second", "third"].map(|name| Worker::start(&pool.broker.invite, name, Device::Gpu));
        pool.workers.extend(more);
        let workers = check_all(reference, &pool, 0..3);
        assert_eq!(Vec::from_iter(workers), ["desktop", "second", "third"]);
    });
}

#[test]
fn between_a_worker_and_a_tab() {
    with_reference(|reference| {
        let mut pool = Pool::native(Device::Gpu);
        pool.tabs.push(Tab::open(&pool.broker.invite, "tab", Device::Gpu));
        assert_eq!(Vec::from_iter(check_all(reference, &pool, 3..4)), ["desktop", "tab"]);
    });
}

#[test]
fn among_cpus_and_a_gpu() {
    with_reference(|reference| {
        let mut pool = Pool::native(Device::Cpu);
        let link = &pool.broker.invite;
        pool.workers.push(Worker::start(link, "second", Device::Cpu));
        pool.workers.push(Worker::start(link, "gpu", Device::Gpu));
        pool.tabs.push(Tab::open(link, "tab", Device::Cpu));
        let workers = check_all(reference, &pool, 4..7);
        assert_eq!(Vec::from_iter(workers), ["desktop", "gpu", "second", "tab"]);
    });
}

/// Checks each kernel once for each of `draws`, and returns who computed.
fn check_all(reference: &Reference, pool: &Pool, draws: std::ops::Range<u64>) -> BTreeSet<String> {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, rounds): (u64, u64) = (setting("PITCHIN_SEED", 0), setting("PITCHIN_ROUNDS", 1));
    let draws =
        (first..first + rounds).flat_map(|seed| draws.clone().map(move |draw| (seed, draw)));
    let cases = draws.flat_map(|(seed, draw)| {
        KERNELS.iter().zip(0..).map(move |(kernel, position)| {
            let (rng, axes) =
                (Rng::with_seed(seed << 16 | draw << 8 | position), (draw + position) % 3 + 1);
            (
                format!("{}, {axes}-D, PITCHIN_SEED={seed}", kernel.name),
                (kernel, axes as usize, rng),
            )
        })
    });
    let mut workers = BTreeSet::new();
    each(cases, |(kernel, axes, rng)| workers.extend(check(reference, pool, kernel, axes, rng)));
    workers
}

#[derive(Debug)]
struct Grid {
    invocations: [u32; 3],
    workgroup_size: [u32; 3],
    workgroups: [u32; 3],
}

impl Grid {
    /// A grid with two or more workgroups along its last axis, most often with padding on each.
    fn draw(axes: usize, rng: &mut Rng) -> Self {
        let (sizes, most_workgroups): (&[u32], _) = match axes {
            1 => (&[1, 3, 8, 32, 64, 100], 40),
            2 => (&[1, 2, 3, 8, 11], 9),
            _ => (&[1, 2, 3, 4], 5),
        };
        let mut grid = Self { invocations: [1; 3], workgroup_size: [1; 3], workgroups: [1; 3] };
        for axis in 0..axes {
            let size = *rng.choice(sizes).unwrap();
            let count = rng.u32(if axis + 1 == axes { 2 } else { 1 }..=most_workgroups);
            (grid.workgroup_size[axis], grid.workgroups[axis]) = (size, count);
            grid.invocations[axis] = size * count - rng.u32(..size);
        }
        grid
    }

    /// A kernel's source for this grid, with `guard` in the place of its `GUARD`.
    fn source(&self, own: &Kernel, guard: &str) -> String {
        let [grid, size, groups] = [self.invocations, self.workgroup_size, self.workgroups]
            .map(|[x, y, z]| format!("{x}, {y}, {z}"));
        let declarations = format!(
            "{}
            const GRID = vec3u({grid}); const N = GRID.x * GRID.y * GRID.z;
            const SIZE = vec3u({size}); const LANES = SIZE.x * SIZE.y * SIZE.z;
            const GROUPS = vec3u({groups});
            fn flat(at: vec3u, all: vec3u) -> u32 {{ return (at.z * all.y + at.y) * all.x + at.x; }}
            fn hash(x: u32) -> u32 {{ let y = (x + 1) * 0x9e3779b9; return (y ^ (y >> 15)) * 0x85ebca6b; }}",
            own.declarations
        );
        kernel(&declarations, &own.body.replace("GUARD", guard))
            .replace("@workgroup_size(64)", &format!("@workgroup_size({size})"))
            .replace("let i = id.x;", "let i = flat(id, GRID); let inside = all(id < GRID);")
    }
}

fn check(
    reference: &Reference,
    pool: &Pool,
    own: &Kernel,
    axes: usize,
    mut rng: Rng,
) -> Vec<String> {
    let grid = Grid::draw(axes, &mut rng);
    let items = u64::from(grid.workgroups[axes - 1]);
    let task_size = (rng.u8(..4) > 0).then(|| rng.u64(1..items));
    let guarded = grid.source(own, "if !inside { return; }");
    let has_guard = rng.bool();
    println!("{grid:?}, task size {task_size:?}, with a guard: {has_guard}");

    let axes: Vec<_> = grid.invocations[..axes].iter().map(u32::to_string).collect();
    let mut job = Job::new(if has_guard { guarded.clone() } else { grid.source(own, "") })
        .args(&format!("--timeout 60s --grid {}", axes.join(",")))
        .args(&task_size.map(|size| format!("--task-size {size}")).unwrap_or_default());
    let (n, groups) = (grid.invocations.iter().product(), grid.workgroups.iter().product());
    let mut buffers = Vec::new();
    for &(name, start, len) in own.buffers {
        let positions = 0..len(n, groups);
        let words: Vec<_> = match start {
            Start::Random => positions.map(|_| rng.u32(..)).collect(),
            Start::Chain => positions.map(|at| at + rng.u32(1..=n.div_ceil(8))).collect(),
            Start::Zero | Start::Shaped => positions.map(|_| 0).collect(),
        };
        job = match start {
            Start::Random | Start::Chain => job.input(name, words.iter().copied()),
            Start::Shaped => job.args(&format!("--shape {name}={}", words.len())),
            Start::Zero => job,
        };
        job = job.output(name);
        buffers.push(words);
    }

    let ran = pool.run(&job).succeeds();
    let expected = reference.dispatch(&guarded, &buffers, grid.workgroups);
    for (&(name, ..), expected) in own.buffers.iter().zip(expected) {
        println!("comparing `{name}`");
        assert_words(&job.words(name), expected);
    }
    let notices: Vec<_> =
        ran.notices().into_iter().filter(|text| !text.contains("wrapped")).collect();
    match own.expect {
        Expect::Cut => {
            assert_eq!((ran.count("items"), notices), (items, vec![]));
            match task_size {
                Some(size) => assert_eq!(ran.count("tasks"), items.div_ceil(size)),
                None => assert!(ran.count("tasks") > 1),
            }
        }
        Expect::OnePiece(buffer) => {
            assert_eq!((ran.count("tasks"), notices.len()), (1, 1), "{ran}");
            let begins = notices[0].starts_with(&format!("{} `{buffer}`", job.place()));
            assert!(begins && notices[0].ends_with("runs in one piece"), "{ran}");
        }
    }
    ran.workers()
}
