//! What is refused, and in which words.

use pitchin_wasi::admit;

use crate::{MEMORY_BYTES, module};

fn refusal(module: &[u8]) -> String {
    admit(module, MEMORY_BYTES).unwrap_err().to_string()
}

#[track_caller]
fn refused(module: &[u8], cause: &str) {
    let refusal = refusal(module);
    assert!(refusal.contains(cause), "{refusal}");
}

#[test]
fn what_is_not_a_command_is_told_how_to_become_one() {
    let wat = |source| wat::parse_str(source).unwrap();
    for (module, cause) in [
        (b"\x7fELF".to_vec(), "not a WebAssembly module"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "is a component"),
        (wat(r#"(module (func (export "_start")))"#), "its `memory`"),
        (wat(r#"(module (memory (export "memory") 1))"#), "no `_start`"),
        (
            wat(r#"(module (memory (export "memory") 1) (func (export "_start") (param i32)))"#),
            "no `_start`",
        ),
        (module(r#"(import "env" "fd_close" (func))"#, "", ""), "`env.fd_close`"),
        (module(r#"(import "wasi_snapshot_preview1" "fork" (func))"#, "", ""), ".fork`"),
        (
            module(r#"(import "wasi_snapshot_preview1" "fd_close" (func))"#, "", ""),
            "`fd_close` as (func), but it is (func (param i32) (result i32))",
        ),
    ] {
        refused(&module, cause);
        refused(&module, "--target wasm32-wasip1");
    }
}

#[test]
fn features_that_differ_between_hosts_are_named() {
    for (fields, name) in [
        ("(memory 1 1 shared)", "threads"),
        ("(memory 1) (func (drop (i32.atomic.load (i32.const 0))))", "threads"),
        ("(memory i64 1)", "memory64"),
        ("(memory 1) (memory 1)", "multiple memories"),
        (
            "(memory 1) (func (param v128) (drop (i32x4.relaxed_trunc_f32x4_s (local.get 0))))",
            "relaxed SIMD",
        ),
        ("(memory 1) (func (return_call 0))", "tail calls"),
        ("(memory 1) (tag)", "exceptions"),
        ("(memory 1) (func (param externref))", "managed references"),
    ] {
        let source =
            format!(r#"(module {fields} (export "memory" (memory 0)) (func (export "_start")))"#);
        refused(&wat::parse_str(source).unwrap(), name);
    }
}

#[test]
fn what_cannot_start_is_refused() {
    let error = admit(&module("", "", ""), 65_535).unwrap_err().to_string();
    assert_eq!(error, "the program needs 65536 bytes of memory to start, and the limit is 65535");
    refused(&module("", "(table 9000000 funcref)", ""), "9000000 table entries");
    refused(&module("", r#"(data (i32.const 65535) "ab")"#, ""), "outside its memory");
    refused(&module("", "(table 1 funcref) (elem (i32.const 1) 0)", ""), "outside its table");
    refused(&module("", "", "(i32.const 1)"), "not valid WebAssembly");
    refused(&module("", "", &format!("(local {})", "i32 ".repeat(50_000))), "50001 locals");
}

#[test]
fn a_damaged_module_is_refused_or_comes_out_valid() {
    let whole = crate::rewrite::many_features();
    let mut admitted = 0;
    for at in 0..whole.len() {
        for flip in [1, 2, 0x10, 0x80] {
            let mut damaged = whole.clone();
            damaged[at] ^= flip;
            if let Ok(rewritten) = admit(&damaged, MEMORY_BYTES) {
                wasmparser::validate(&rewritten).map(drop).unwrap();
                admitted += 1;
            }
        }
    }
    assert!(admitted > 100);
}
