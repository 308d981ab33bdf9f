//! The examples, at a small size, against plain references.

use std::io::Write;

use serde_json::{Value, json};

use crate::harness::{
    Broker, Device, Job, Pool, Process, Relay, Toward, Worker, assert_words, on_every_device,
    program, until,
};

on_every_device!(
    a_histogram_over_seeds_passes_32_bits_and_outlives_its_submitter,
    a_search_stops_at_its_first_three_hits,
    an_animation_becomes_numbered_pictures,
    life_runs_for_a_thousand_steps,
    a_prefix_sum_says_that_it_cannot_be_cut,
);

fn scramble(value: u32) -> u32 {
    let mixed = (value ^ value >> 16).wrapping_mul(0x45d_9f3b);
    mixed ^ mixed >> 15
}

fn a_histogram_over_seeds_passes_32_bits_and_outlives_its_submitter(pool: &Pool) {
    let job = Job::new(include_str!("../../examples/photons.wgsl"))
        .args("--grid 16384 --each seed=1..40 --reduce absorbed=sum --out absorbed=out/sums.json");
    // An older job keeps the pool busy, so that the submitter is killed before its own has run.
    let (older, admin) = (search().args("--set zeros=33"), &pool.broker.admin);
    let older = older.detach(admin);
    let mut run = job.start(admin);
    let id = until(|| {
        let jobs = job.manage(admin, "list").succeeds().json();
        let own =
            jobs.as_array()?.iter().find(|job| job["items"] == 40 && job["state"] != "uploading");
        Some(own?["job"].as_str()?.to_owned())
    });
    run.kill();
    job.manage(admin, &format!("cancel {older}")).succeeds();
    assert_eq!(job.manage(admin, &format!("wait {id}")).succeeds().count("items"), 40);
    job.manage(admin, &format!("results {id} --out absorbed=later.json")).succeeds();

    let mut expected = [0u64; 32];
    for (seed, packet) in (1..=40).flat_map(|seed| (0..16384).map(move |packet| (seed, packet))) {
        let (mut random, mut photons) = (scramble(scramble(seed).wrapping_add(packet)), 65536);
        let mut layer = 0usize;
        while photons >= 8 && layer < expected.len() {
            expected[layer] += photons / 8;
            (photons, random) = (photons - photons / 8, scramble(random.wrapping_add(0x9e37_79b9)));
            layer = layer.wrapping_add_signed(if random >> 30 == 0 { -1 } else { 1 });
        }
    }
    assert!(expected[0] > 1 << 32);
    assert_eq!(job.json("later.json"), json!(expected));
}

fn search() -> Job {
    Job::new(include_str!("../../examples/search.wgsl"))
        .args("--grid 1048576 --each block=0..1048575 --append hits=count --stop-after 3")
}

fn a_search_stops_at_its_first_three_hits(pool: &Pool) {
    let job = search().args("--set zeros=21 --out hits=out/hits.json");
    assert_eq!(pool.run(&job).succeeds().count("items"), 1 << 20);
    let keys = (0..).flat_map(|block| (0..1u32 << 20).map(move |key| (block, key)));
    let hits = keys.filter_map(|(block, key)| {
        let hash = scramble(scramble(scramble(key + 1).wrapping_add(block)) ^ key);
        (hash.leading_zeros() >= 21).then(|| json!({ "block": block, "key": key, "hash": hash }))
    });
    assert_eq!(job.json("out/hits.json"), hits.take(3).collect::<Value>());
}

fn ripples() -> Job {
    Job::new(include_str!("../../examples/ripples.wgsl"))
        .args("--grid 96,54 --set film.size=[96,54] --set film.frames=12")
        .args("--each film.frame=0..11 --out image=frames/{}.png")
}

fn frame_names() -> Vec<String> {
    (0..12).map(|frame| format!("{frame:02}.png")).collect()
}

#[track_caller]
fn assert_frame(job: &Job, frame: u8) {
    let file = std::fs::read(job.path(&format!("frames/{frame:02}.png"))).unwrap();
    let mut reader = png::Decoder::new(std::io::Cursor::new(file)).read_info().unwrap();
    let mut pixels = vec![0; 96 * 54 * 4];
    let info = reader.next_frame(&mut pixels).unwrap();
    assert_eq!((info.width, info.height), (96, 54));
    let turn = std::f64::consts::TAU * f64::from(frame) / 12.0;
    for (at, pixel) in pixels.chunks(4).enumerate() {
        let [x, y] =
            [(at % 96, 96.0), (at / 96, 54.0)].map(|(at, len)| (2.0 * at as f64 - len) / 54.0);
        let wave = |side: f64| {
            let distance = (x - side * turn.cos()).hypot(y - side * turn.sin());
            (28.0 * distance - 6.0 * turn).cos() / (1.0 + distance)
        };
        let height = 0.5 + 0.4 * (wave(0.45) + wave(-0.45));
        let red = 255.0 * (0.02 + 0.73 * height * height).min(1.0);
        assert!((f64::from(pixel[0]) - red).abs() < 4.0, "frame {frame}, pixel {at}: {pixel:?}");
    }
}

fn an_animation_becomes_numbered_pictures(pool: &Pool) {
    let job = ripples();
    pool.run(&job).succeeds();
    assert_eq!(job.tree("frames"), frame_names());
    (0..12).for_each(|frame| assert_frame(&job, frame));
}

#[test]
fn each_frame_appears_as_it_is_finished() {
    let (broker, job) = (Broker::start(), ripples().args("--task-size 1"));
    let relay = Relay::holding(&broker, Toward::Broker, 100_000);
    let _worker = Worker::start(&relay.invite, "desktop", Device::Cpu);
    let run = job.start(&broker.admin);
    relay.await_held();
    until(|| job.path("frames/00.png").exists().then_some(()));
    assert_frame(&job, 0);
    assert!(!job.path("frames/11.png").exists());
    relay.release();
    job.finish(run).succeeds();
    assert_eq!(job.tree("frames"), frame_names());
}

fn life_runs_for_a_thousand_steps(pool: &Pool) {
    const WIDTH: usize = 44;
    const HEIGHT: usize = 27;
    let start: Vec<_> = (0..WIDTH * HEIGHT).map(|at| scramble(scramble(at as u32)) >> 31).collect();
    let job = Job::new(include_str!("../../examples/life.wgsl"))
        .args("--grid 44,27 --set size=[44,27] --repeat 1000 --swap cells=next")
        .input("cells", start.clone())
        .output("cells")
        .output("next");
    pool.run(&job).succeeds();

    let step = |cells: &Vec<u32>| {
        let next = (0..cells.len()).map(|at| {
            let near = |i: usize| {
                let (x, y) = (at % WIDTH + WIDTH + i % 3 - 1, at / WIDTH + HEIGHT + i / 3 - 1);
                cells[y % HEIGHT * WIDTH + x % WIDTH]
            };
            let neighbours = (0..9).map(near).sum::<u32>() - cells[at];
            u32::from(neighbours == 3 || (neighbours == 2 && cells[at] == 1))
        });
        Some(next.collect())
    };
    let last: Vec<_> = std::iter::successors(Some(start), step).skip(999).take(2).collect();
    assert_ne!(last[0], last[1], "the board has settled, so a miscount of rounds would not show");
    assert_words(&job.words("cells"), last[0].clone());
    assert_words(&job.words("next"), last[1].clone());
}

fn a_prefix_sum_says_that_it_cannot_be_cut(pool: &Pool) {
    let values = (0..70_001).map(|at| scramble(at) % 1000);
    let job = Job::new("")
        .file("sum/scan.wgsl", include_str!("../../examples/prefix-sum/scan.wgsl"))
        .running("sum/job.toml", include_str!("../../examples/prefix-sum/job.toml"))
        .input("values", values.clone())
        .output("values");
    let outcome = pool.run(&job).succeeds();
    assert!(
        matches!(outcome.notices()[..], [only] if only.ends_with("runs in one piece")),
        "{outcome}"
    );
    assert_eq!(outcome.count("items"), 1);
    let sums = values.scan(0, |sum, value| {
        *sum += value;
        Some(*sum)
    });
    assert_words(&job.words("values"), sums);
}

mod wordstats {
    use super::*;
    use crate::harness::on_every_cpu;

    on_every_cpu!(a_folder_in_which_some_files_fail, a_pipe_streams_in_order);

    const MODULE: &str = "target/wasm32-wasip1/release/wordstats.wasm";

    fn a_folder_in_which_some_files_fail(pool: &Pool) {
        let job = || {
            Job::new("")
                .file(MODULE, program("examples/wordstats", "wordstats"))
                .running("job.toml", include_str!("../../examples/wordstats/job.toml"))
                .file("texts/a.txt", "The cat and the hat.")
                .file("texts/b.txt", b"caf\xe9")
                .file("texts/deep/c d.md", "Ça va? Ça va.")
                .file("texts/e.bin", [0xff; 9])
        };
        let first = job().args("--each file=texts");
        let outcome = pool.run(&first);
        outcome.fails(1, &["2 of 4"]);
        let lines = "5 words, 4 distinct, 20 characters\n4 words, 2 distinct, 13 characters\n";
        assert!(outcome.stdout.starts_with(lines), "{outcome}");
        assert_eq!(first.tree("reports"), ["a.tsv", "deep/c d.tsv"]);
        assert_eq!(first.text("reports/a.tsv"), "and\t1\ncat\t1\nhat\t1\nthe\t2\n");

        let listed = first.text("failures.jsonl");
        let failures: Vec<Value> = listed.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(
            Vec::from_iter(failures.iter().map(|it| &it["value"])),
            ["texts/b.txt", "texts/e.bin"]
        );
        assert_eq!(failures[0]["status"], 1);
        assert!(failures[0]["stderr"].as_str().unwrap().contains("valid UTF-8"), "{listed}");

        let mended = job().file("texts/b.txt", "café").file("texts/e.bin", "");
        let mended = mended.file("failures.jsonl", listed).args("--each file=@failures.jsonl");
        pool.run(&mended).succeeds();
        assert_eq!(mended.tree("reports"), ["b.tsv", "e.tsv"]);
        assert_eq!(mended.text("failures.jsonl"), "");
    }

    fn a_pipe_streams_in_order(pool: &Pool) {
        let job = Job::new("").running("tool.wasm", program("examples/wordstats", "wordstats"));
        let mut run =
            Process::start(&mut job.command(&format!("run --broker {}", pool.broker.admin)));
        writeln!(run.input(), "one two").unwrap();
        run.await_line("2 words");
        (1..=300).for_each(|count| writeln!(run.input(), "{}", "w ".repeat(count)).unwrap());
        let outcome = job.finish(run).succeeds();
        let counts =
            outcome.stdout.lines().map(|line| line.split(' ').next().unwrap().parse().unwrap());
        assert_words(&Vec::from_iter(counts), [2].into_iter().chain(1..=300));
    }
}
