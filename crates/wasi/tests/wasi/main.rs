//! Real programs and hand-made modules, through `admit` and the native host.

mod admission;
mod calls;
mod programs;
mod rewrite;

use std::{fs, path::Path, process::Command};

use pitchin_wasi::{Compiled, Exit, Outcome, Run, admit};

const MEMORY_BYTES: u64 = 32 << 20;
const OUTPUT_BYTES: u64 = 100_000;

fn compile(module: &[u8]) -> Compiled {
    Compiled::new(&admit(module, MEMORY_BYTES).unwrap()).unwrap()
}

/// Builds the crate in `folder`, and returns its module.
fn build(folder: &str, name: &str) -> Vec<u8> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--release", "--locked", "--target", "wasm32-wasip1"]);
    cargo.env("CARGO_TARGET_DIR", root.join("target/wasi")).current_dir(root.join(folder));
    assert!(cargo.status().unwrap().success(), "{folder} did not build; try `cargo xtask setup`");
    fs::read(root.join(format!("target/wasi/wasm32-wasip1/release/{name}.wasm"))).unwrap()
}

fn command(line: &str) -> Run {
    let arguments = line.split(' ').map(|word| word.to_owned().into()).collect();
    Run { arguments, output_bytes: OUTPUT_BYTES, ..Run::default() }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn trap(words: &str) -> Exit {
    Exit::Trap(words.into())
}

/// A command with `imports`, then `fields`, whose `_start` is `start` and which then prints its
/// memory's first 64 bytes.
fn module(imports: &str, fields: &str, start: &str) -> Vec<u8> {
    let source = format!(
        r#"(module {imports}
            (import "wasi_snapshot_preview1" "fd_write"
                (func $print (param i32 i32 i32 i32) (result i32)))
            (memory (export "memory") 1)
            (data (i32.const 1024) "\00\00\00\00\40\00\00\00")
            {fields}
            (func (export "_start") {start}
                (drop (call $print (i32.const 1) (i32.const 1024) (i32.const 1) (i32.const 1032)))))"#
    );
    wat::parse_str(source).unwrap()
}

/// The eight words that a [`module`] printed.
fn words(outcome: &Outcome) -> Vec<u64> {
    assert_eq!(outcome.exit, Exit::Code(0));
    outcome.stdout.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
