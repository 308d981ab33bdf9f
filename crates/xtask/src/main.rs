//! The repository's commands, each of which installs what it needs first.

mod release;
mod setup;
mod shell;

use std::{
    env, fs,
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};

use crate::shell::{Run, cargo, node, npx, program};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  demo                       render mandelbrot.png on this machine
  test                       run every test, in Rust, Chromium and Node
  lint                       check formatting, lints and types
  bench [--quick] [ROW...]   measure Pitchin beside its peers
  package                    build the npm package's files, in dist/
  dist                       make the release archive and the npm tarball, in target/dist/
  release-check              install from cold in each of the four ways, and run a job
  setup                      only install what the others need";

const WASM: &str = "wasm32-unknown-unknown";
/// The crates that also run in a browser.
const PORTABLE: [&str; 9] =
    ["core", "kernel", "wasi", "device", "net", "worker", "client", "local", "wasm"];
/// The crates that are built as WASI programs, each a workspace of its own.
const GUESTS: [&str; 2] = ["examples/wordstats", "tests/programs"];

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let outcome = shell::enter_repository().and_then(|()| match args[..] {
        ["demo"] => demo(),
        ["test"] => test(),
        ["lint"] => lint(),
        ["bench", ref options @ ..] => bench(options),
        ["package"] => release::package(),
        ["dist"] => release::dist(),
        ["release-check"] => release::check(),
        ["setup"] => setup::everything(),
        _ => {
            eprintln!("{USAGE}");
            std::process::exit(2)
        }
    });
    if let Err(error) = &outcome {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

fn demo() -> Result<()> {
    setup::wasm_target()?;
    cargo("build --package pitchin").run()?;
    Command::new(program("debug", "pitchin"))
        .args(["run", "examples/mandelbrot.wgsl", "--grid", "1280,720"])
        .args(["--set", "view.size=[1280,720]", "--set", "view.center=[-0.7463,0.1147]"])
        .args(["--set", "view.width=0.006", "--out", "image=mandelbrot.png"])
        .run()?;
    eprintln!("The picture is {}", std::path::absolute("mandelbrot.png")?.display());
    Ok(())
}

fn test() -> Result<()> {
    setup::everything()?;
    // The end-to-end tests in Rust drive their tabs through the compiled TypeScript.
    npx("tsc").run()?;
    // With `--tests`, dependencies get the features that `cargo test` wants, and are built once.
    cargo("build --workspace --bins --tests").run()?;
    let pitchin = program("debug", "pitchin");
    cargo("test --workspace --no-fail-fast").env("PITCHIN_BIN", &pitchin).run()?;

    setup::node_packages("tests/projects")?;
    let mut tests = node_tests(&["tests/browser", "tests/install"])?;
    tests.env("PITCHIN_BIN", &pitchin).envs(release::for_tests(&pitchin)?).run()
}

/// Going by the sources keeps the stale output of a deleted test from running.
fn node_tests(folders: &[&str]) -> Result<Command> {
    let mut tests = node("--test --test-concurrency=1 --test-reporter=spec");
    for folder in folders {
        for entry in fs::read_dir(folder).with_context(|| format!("cannot list {folder}"))? {
            let source = entry?.path();
            if source.to_string_lossy().ends_with(".test.ts") {
                tests.arg(Path::new("target/js").join(source).with_extension("js"));
            }
        }
    }
    Ok(tests)
}

fn lint() -> Result<()> {
    setup::rust()?;
    setup::node_packages(".")?;
    cargo("fmt --all --check").run()?;
    // This also runs crates/bundle/build.rs, which writes the types that `web` is checked against.
    cargo("clippy --workspace --all-targets -- --deny warnings").run()?;
    // In that script's folder and profile, the procedural macros are already built.
    cargo("clippy --target-dir target/web --profile wasm-dev")
        .args(PORTABLE.map(|name| format!("--package=pitchin-{name}")))
        .args(["--target", WASM, "--", "--deny", "warnings"])
        .run()?;
    for guest in GUESTS {
        cargo("fmt --check").current_dir(guest).run()?;
        let mut clippy =
            cargo("clippy --locked --target wasm32-wasip1 --target-dir ../../target/wasi");
        clippy.args(["--", "--deny", "warnings"]).current_dir(guest).run()?;
    }
    npx("tsc --noEmit").run()?;
    npx("tsc --project web").run()?;
    npx("oxlint --type-aware --deny-warnings bench tests web").run()
}

fn bench(options: &[&str]) -> Result<()> {
    setup::everything()?;
    npx("tsc").run()?;
    let quick = options.contains(&"--quick");
    let (profile, folder) = if quick { ("dev", "debug") } else { ("release", "release") };
    cargo("build --package pitchin --package pitchin-bench --profile").arg(profile).run()?;
    node("target/js/bench/main.js")
        .args(options)
        .env("PITCHIN_BIN", program(folder, "pitchin"))
        .env("BENCH_PROGRAMS", program(folder, "pitchin").with_file_name(""))
        .run()
}
