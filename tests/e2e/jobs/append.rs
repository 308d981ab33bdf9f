//! A list comes out in the order of its invocations, however the job was cut.

use serde_json::json;

use crate::harness::{Job, Pool, assert_words, each, kernel, on_every_device};

on_every_device!(
    every_way_of_appending_is_cut_and_in_order,
    a_kernel_that_could_tell_the_cut_runs_in_one_piece,
    an_overflow_gives_the_size_that_is_needed,
    the_first_entries_are_the_same_however_dense,
    entries_of_two_axes_with_padding_are_in_workgroup_order,
    an_item_that_overflows_fails_alone,
    rounds_append_in_their_order,
);

const LIST: &str = "var<storage, read_write> hits: array<u32>;
    var<storage, read_write> count: atomic<u32>;";

fn multiples(declarations: &str, body: &str) -> Job {
    Job::new(kernel(declarations, &format!("if i % 7 == 0 {{ {body} }}")))
        .args("--grid 7000")
        .output("hits")
}

fn every_way_of_appending_is_cut_and_in_order(pool: &Pool) {
    const APART: &str = "--append hits=count --shape hits=1000";
    let others = |count| {
        let name = |at| format!("var<storage, read_write> b{at}: atomic<u32>;\n");
        let touch = |at| format!("atomicAdd(&b{at}, 1u);");
        [(0..count).map(name).collect::<String>(), (0..count).map(touch).collect()]
    };
    let [crowd, touches] = others(6);
    let cases = [
        ("plain", LIST.into(), "hits[atomicAdd(&count, 1u)] = i;".into(), APART),
        (
            "guarded by the length",
            LIST.into(),
            "var slot = atomicAdd(&count, 1u); if slot < arrayLength(&hits) { hits[slot] = i; }"
                .into(),
            APART,
        ),
        (
            "of a fixed size, with a signed counter among other sums",
            "struct Sums { tried: atomic<u32>, found: atomic<i32> }
             var<storage, read_write> hits: array<u32, 1000>;
             var<storage, read_write> sums: Sums;"
                .into(),
            "atomicAdd(&sums.tried, 7u); let slot = atomicAdd(&sums.found, 1);
             if slot <= 999 { hits[u32(slot)] = i; }"
                .into(),
            "--append hits=sums.found",
        ),
        (
            "with its counter in front, from a function",
            "struct Hits { count: atomic<u32>, keys: array<u32> }
             var<storage, read_write> hits: Hits;
             fn push(key: u32) { hits.keys[atomicAdd(&hits.count, 1u)] = key; }"
                .into(),
            "push(i);".into(),
            "--append hits.keys=hits.count --shape hits=1000",
        ),
        (
            "with no binding to spare",
            format!("{LIST}\n{crowd}"),
            format!("{touches} hits[atomicAdd(&count, 1u)] = i;"),
            APART,
        ),
    ];
    each(
        cases.map(|(name, a, b, flags): (_, String, String, _)| (name, (a, b, flags))),
        |(a, b, flags)| {
            let job = multiples(&a, &b).args(flags).args("--task-size 9");
            let outcome = pool.run(&job).succeeds();
            assert_eq!((outcome.count("tasks"), outcome.notices()), (13, Vec::new()));
            assert_words(&job.words("hits"), (0..7000).step_by(7));
        },
    );

    let body = "let at = atomicAdd(&count, 2u); if at + 2 <= arrayLength(&hits) { hits[at + 1] = i + 1; hits[at] = i; }";
    let pairs = multiples(LIST, body).args("--append hits=count --shape hits=5000").output("count");
    assert_eq!(pool.run(&pairs).succeeds().count("items"), 110);
    assert_words(&pairs.words("hits"), (0..7000).step_by(7).flat_map(|key| [key, key + 1]));
    assert_eq!(pairs.words("count"), [2000]);
}

fn a_kernel_that_could_tell_the_cut_runs_in_one_piece(pool: &Pool) {
    let run = |body: &str| {
        let job = multiples(LIST, &format!("let slot = atomicAdd(&count, 1u); {body} // here\n"));
        let job = job.args("--append hits=count --shape hits=1000");
        let outcome = pool.run(&job).succeeds();
        assert!(
            matches!(outcome.notices()[..], [only] if only.starts_with(&job.place())),
            "{outcome}"
        );
        assert_eq!(outcome.count("items"), 1);
        job.words("hits")
    };
    assert_words(&run("hits[slot] = slot;"), 0..1000);
    assert_words(&run("if slot < 10 { hits[slot] = 1; }"), (0..1000).map(|at| u32::from(at < 10)));
    assert_words(&run("hits[slot] += 2;"), [2; 1000]);
    let short = run("if slot + 8 < arrayLength(&hits) { hits[slot] = 1; }");
    assert_words(&short, (0..1000).map(|at| u32::from(at < 992)));
    assert_words(
        &run("if slot < 1000 { hits[slot] = 1; } else { atomicSub(&count, 1u); }"),
        [1; 1000],
    );
    // Only running it shows that this one leaves gaps.
    assert_eq!(run("if i % 2 == 0 { hits[slot] = 1; }").iter().sum::<u32>(), 500);
}

fn an_overflow_gives_the_size_that_is_needed(pool: &Pool) {
    for (room, task_size) in [(5, 1), (999, 9)] {
        let job = multiples(LIST, "hits[atomicAdd(&count, 1u)] = i;")
            .args(&format!("--append hits=count --shape hits={room} --task-size {task_size}"));
        pool.run(&job).fails(1, &["1000 entries", "--shape hits=1000"]);
        job.manage(&pool.broker.admin, "results last --partial --out hits=some.json").succeeds();
        assert_eq!(job.json("some.json"), json!([]), "a list with holes is no result");
    }
}

fn the_first_entries_are_the_same_however_dense(pool: &Pool) {
    for flags in ["", "--task-size 1", "--task-size 50000"] {
        let job = Job::new(kernel(
            LIST,
            "if i > 999999 && i % 7 == 0 { hits[atomicAdd(&count, 1u)] = i; }",
        ))
        .args("--grid 4294967296 --append hits=count --shape hits=16 --stop-after 12")
        .args(flags)
        .output("hits")
        .output("count");
        pool.run(&job).succeeds();
        assert_words(&job.words("hits"), (1_000_006..).step_by(7).take(12));
        assert_eq!(job.words("count"), [12]);
    }
    let few = multiples(LIST, "hits[atomicAdd(&count, 1u)] = i;")
        .args("--append hits=count --shape hits=2000 --stop-after 2000");
    pool.run(&few).succeeds();
    assert_eq!(few.words("hits").len(), 1000);
}

fn entries_of_two_axes_with_padding_are_in_workgroup_order(pool: &Pool) {
    let declarations = "var<storage, read_write> hits: array<vec3u>;
        var<storage, read_write> count: array<atomic<u32>, 1>;";
    let body = "if i % 50 == 0 { let at = atomicAdd(&count[0], 1u); hits[at].z = 9; hits[at].x = i; hits[at].y = id.y; }";
    let job = Job::new(kernel(declarations, body))
        .args("--grid 101,3 --append hits=count --shape hits=9 --out hits=out/hits.json");
    assert_eq!(pool.run(&job).succeeds().count("items"), 3);
    let expected: Vec<_> = (0..3).flat_map(|y| [0, 50, 100].map(|x| [x, y, 9])).collect();
    assert_eq!(job.json("out/hits.json"), json!(expected));
}

fn an_item_that_overflows_fails_alone(pool: &Pool) {
    let job = |flags| {
        let body = "if i < n % 5 { hits[atomicAdd(&count, 1u)] = i; }";
        Job::new(kernel(&format!("{LIST}\nvar<uniform> n: u32;"), body))
            .args("--grid 64 --each n=2..6 --append hits=count --shape hits=3 --out hits=hits.json")
            .args(flags)
    };
    pool.run(&job("")).fails(1, &["4", "--shape hits=4"]);
    let stopped = job("--stop-after 4");
    pool.run(&stopped).succeeds();
    let entries = |pairs: &[(u32, u32)]| {
        json!(Vec::from_iter(pairs.iter().map(|(n, hits)| json!({ "n": n, "hits": hits }))))
    };
    assert_eq!(stopped.json("hits.json"), entries(&[(2, 0), (2, 1), (3, 0), (3, 1)]));

    for flags in ["--task-size 1", "--task-size 5"] {
        pool.run(&job("--stop-after 4 --keep-going").args(flags)).succeeds();
    }

    let going = job("--keep-going");
    assert_eq!(pool.run(&going).status, Some(1));
    assert_eq!(going.json("hits.json"), entries(&[(2, 0), (2, 1), (3, 0), (3, 1), (3, 2), (6, 0)]));
}

fn rounds_append_in_their_order(pool: &Pool) {
    let declarations = format!("{LIST}\nvar<storage, read_write> rounds: array<u32>;");
    let job =
        Job::new(kernel(&declarations, "rounds[i]++; hits[atomicAdd(&count, 1u)] = rounds[i];"))
            .args("--grid 256 --repeat 3 --items 4 --append hits=count --shape hits=768")
            .output("hits");
    pool.run(&job).succeeds();
    assert_words(&job.words("hits"), (1..=3).flat_map(|round| [round; 256]));
}
