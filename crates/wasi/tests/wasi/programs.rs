//! Programs as rustc builds them.

#[path = "../../../../tests/programs/src/workloads.rs"]
mod workloads;

use std::sync::LazyLock;

use bytes::Bytes;
use pitchin_wasi::{Compiled, Exit, Inputs, Outcome, Run};

use crate::{OUTPUT_BYTES, build, command, compile, text, trap};

static PROBE: LazyLock<Compiled> = LazyLock::new(|| compile(&build("tests/programs", "probe")));

fn probe_with(mode: &str, rest: Run) -> Outcome {
    let Run { arguments, output_bytes, .. } = command(&format!("probe {mode}"));
    PROBE.run(Run { arguments, output_bytes, ..rest }, || false).unwrap()
}

fn probe(mode: &str) -> Outcome {
    probe_with(mode, Run::default())
}

#[track_caller]
fn printed(outcome: Outcome) -> String {
    assert_eq!((&outcome.exit, text(&outcome.stderr)), (&Exit::Code(0), ""));
    text(&outcome.stdout).into()
}

#[track_caller]
fn failed(outcome: &Outcome, cause: &str) {
    assert_eq!(outcome.exit, Exit::Code(1));
    assert!(text(&outcome.stderr).contains(cause), "{outcome:?}");
}

fn files(list: &[(&str, &'static str)]) -> Vec<(String, Bytes)> {
    list.iter().map(|&(path, content)| (path.into(), content.into())).collect()
}

#[test]
fn arguments_and_input_arrive_and_no_environment_does() {
    assert_eq!(printed(probe("echo één  two")), "één  two\n");
    assert_eq!(printed(probe("env")), "[]\n");
    let stdin: Bytes = (0..50_000).map(|n| n as u8).collect();
    assert_eq!(probe_with("cat", Run { stdin: stdin.clone(), ..Run::default() }).stdout, stdin);
}

#[test]
fn each_ending_is_told_apart() {
    let Outcome { exit, stderr, .. } = probe("exit 42");
    assert_eq!((exit, text(&stderr)), (Exit::Code(42), "exiting with 42\n"));
    let Outcome { exit, stderr, .. } = probe("panic");
    assert_eq!((exit, text(&stderr).contains("as asked")), (trap("aborted"), true));
    assert!(matches!(
        PROBE.run(command("probe spin"), || true).unwrap().exit,
        Exit::Stopped(Some(_))
    ));
    assert_eq!(printed(probe("recurse 2000")), "2000\n");
    assert_eq!(probe("recurse 50000").exit, trap("stack overflow"));
    assert!((26..32).contains(&printed(probe("allocate")).trim().parse().unwrap()));
}

#[test]
fn time_randomness_and_nans_are_the_same_each_time() {
    assert_eq!(printed(probe("clocks")), "946684800.000001s 1µs 3600.000002s\n");
    assert_eq!(printed(probe("nan")), "7fc00000 7ff8000000000000 fff8000000001234\n");
    let random = |seed, item| printed(probe_with("random", Run { seed, item, ..Run::default() }));
    assert_eq!(random(1, 2), random(1, 2));
    assert!([random(1, 3), random(2, 2), random(2, 1)].iter().all(|other| *other != random(1, 2)));
}

#[test]
fn inputs_are_one_read_only_tree() {
    let shared = files(&[("b/deep/x", "1"), ("b.txt", "22"), ("b/own", "shared"), ("a", "")]);
    let shared: Inputs = shared.into_iter().collect();
    let with = |mode, own: &str| {
        let file = Some((own.into(), "own".into()));
        probe_with(mode, Run { files: shared.clone(), file, ..Run::default() })
    };
    let listing = "/in/a 0\n/in/b/\n/in/b/deep/\n/in/b/deep/x 1\n/in/b/own 3\n/in/b.txt 2\n";
    assert_eq!(printed(with("list /in", "b/own")), listing);
    assert_eq!(printed(with("list /in", "c/d")), listing.replace('3', "6") + "/in/c/\n/in/c/d 3\n");
    assert_eq!(printed(with("read /in/b/deep/../own", "b/own")), "own");
    failed(&with("read /in/c", "own"), "No such file");
    failed(&with("read /in/a/b", "own"), "Not a directory");
    failed(&with("read /in/b", "own"), "Is a directory");
    for mode in ["write /in/a text", "write /in/new text", "write /in/new/folder text"] {
        failed(&with(mode, "own"), "Read-only");
    }
}

#[test]
fn a_long_listing_is_whole() {
    let names: Vec<_> = (0..2000).map(|n| format!("{n:04}{}", "x".repeat(n % 40))).collect();
    let files = names.iter().map(|name| (name.clone(), Bytes::new())).collect();
    let listing: String = names.iter().map(|name| format!("/in/{name} 0\n")).collect();
    assert_eq!(printed(probe_with("list /in", Run { files, ..Run::default() })), listing);
}

#[test]
fn out_is_an_ordinary_folder_with_no_way_out() {
    let (outcome, log) = (probe("tree"), "one\ntwo\n");
    assert_eq!(printed(outcome.clone()), "");
    let expected = [("a/deep/log.txt", log), ("copy.txt", log), ("edit.txt", "01ab45")];
    assert_eq!(outcome.files, files(&expected));

    let outcome = probe("escape");
    assert_eq!(outcome.files, files(&[("a/kept", "")]));
    assert_eq!(printed(outcome), "");
    failed(&probe("read /etc/passwd"), "No such file");
    failed(&probe(&format!("write /out/{}f text", "d/".repeat(32))), "too long");
}

#[test]
fn output_is_bounded() {
    let outcome = probe("flood-out");
    failed(&outcome, "No space");
    assert!((90_000..OUTPUT_BYTES).contains(&text(&outcome.stdout).trim().parse().unwrap()));
    assert_eq!(probe("flood-stdout").exit, trap("output passed the limit of 100000 bytes"));

    // A folder of 64 + 1 bytes, and a file of 64 + 3 + 4.
    let exit = |output_bytes| {
        PROBE
            .run(Run { output_bytes, ..command("probe write /out/d/f text") }, || false)
            .unwrap()
            .exit
    };
    assert_eq!(exit(136), Exit::Code(0));
    assert_ne!(exit(135), Exit::Code(0));
}

#[test]
fn workloads_give_what_they_give_natively() {
    let sizes = [("collatz", 9999), ("sieve", 1), ("sort", 9999), ("fibonacci", 30)];
    for (name, size) in
        sizes.into_iter().chain([("mandelbrot", 99), ("bodies", 3000), ("matmul", 131)])
    {
        let expected = format!("{}\n", workloads::run(name, size));
        assert_eq!(printed(probe(&format!("compute {name} {size}"))), expected, "{name}");
    }
}

#[test]
fn a_tool_that_knows_nothing_of_us_works() {
    let tool = compile(&build("examples/wordstats", "wordstats"));
    let file = Some(("a.txt".into(), "Déjà vu, déjà lu.".into()));
    let run = Run { file, ..command("wordstats /in/a.txt --report /out/a.tsv") };
    let outcome = tool.run(run, || false).unwrap();
    assert_eq!(outcome.files, files(&[("a.tsv", "déjà\t2\nlu\t1\nvu\t1\n")]));
    assert_eq!(printed(outcome), "4 words, 3 distinct, 17 characters\n");
    let run = Run { stdin: Bytes::from_static(b"\xff"), ..command("wordstats") };
    failed(&tool.run(run, || false).unwrap(), "UTF-8");
}
