//! The rewrite keeps a module's meaning, and adds the limits.

use std::{cell::Cell, rc::Rc};

use pitchin_wasi::{Exit, Names, Outcome};

use crate::{MEMORY_BYTES, command, compile, module, trap, words};

const NAN_64: u64 = 0x7ff8_0000_0000_0000;
const NANS_32: u64 = 0x7fc0_0000_7fc0_0000;
/// Arithmetic passes these bits on where nothing stops it.
const ODD: u64 = 0xfff8_0000_0000_1234;
const ODD_GLOBALS: &str = "
    (global $wide (mut f64) (f64.const -nan:0x8000000001234))
    (global $narrow (mut f32) (f32.const -nan:0x401234))";

fn run(fields: &str, start: &str) -> Outcome {
    compile(&module("", fields, start)).run(command("test"), || false).unwrap()
}

/// Fills the eight words with the numbers 1 to 8, each in another way.
pub(crate) fn many_features() -> Vec<u8> {
    let fields = r#"
        (type $pair (func (param i64) (result i64 i64)))
        (table 4 funcref)
        (global $chosen funcref (ref.func $split))
        (elem (i32.const 0) $split)
        (elem $later funcref (ref.func $split) (ref.null func))
        (data $passive "\07")
        (start $first)
        (func $first (i64.store (i32.const 0) (i64.const 1)))
        (func $split (type $pair) (local $next i64)
            (local.set $next (i64.add (local.get 0) (i64.const 1)))
            (br_if 0 (local.get 0) (local.get $next) (i64.eq (local.get 0) (i64.const 2)))
            (return))
        (func $exported (export "other") (type $pair) (call $split (local.get 0)))
        (func $store (param $a i64) (param $b i64) (param $at i32)
            (i64.store (local.get $at) (local.get $a))
            (i64.store offset=8 (local.get $at) (local.get $b)))
        (func $count (result f64) (local $n f64)
            (block (loop
                (local.set $n (f64.add (local.get $n) (f64.const 1)))
                (if (f64.lt (local.get $n) (f64.const 3)) (then (br 1)))
                (br_if 1 (f64.eq (local.get $n) (f64.const 5)))
                (br 0)))
            (loop (br_if 0 (f64.lt (local.tee $n (f64.add (local.get $n) (f64.const 0.5))) (f64.const 6))))
            (local.get $n))"#;
    let start = "
        (table.init $later (i32.const 1) (i32.const 0) (i32.const 2))
        (table.set (i32.const 2) (ref.func $exported))
        (table.set (i32.const 3) (global.get $chosen))
        (call $store (call_indirect (type $pair) (i64.const 2) (i32.const 1)) (i32.const 8))
        (call $store (call_indirect (type $pair) (i64.const 4) (i32.const 2)) (i32.const 24))
        (i64.store (i32.const 40) (i64.trunc_f64_s (call $count)))
        (memory.init $passive (i32.const 48) (i32.const 0) (memory.size))
        (memory.fill (i32.const 56) (i32.const 8) (memory.grow (i32.const 1)))";
    module("", fields, start)
}

#[test]
fn a_module_keeps_its_meaning() {
    let outcome = compile(&many_features()).run(command("test"), || false).unwrap();
    assert_eq!(words(&outcome), [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn computed_nans_are_canonical_wherever_they_show() {
    let sum = "(f64.add (global.get $wide) (f64.const 1))";
    let wide = "(f64x2.sqrt (f64x2.splat (global.get $wide)))";
    let narrow = "(f32x4.sqrt (f32x4.splat (global.get $narrow)))";
    let scalar = |value: &str| format!("(f64.store (i32.const 0) {value})");
    let vector = |value: &str| format!("(v128.store64_lane 0 (i32.const 0) {value})");
    let fields = format!("{ODD_GLOBALS} (func $sum (result f64) {sum})");
    for (code, expected) in [
        (scalar(sum), NAN_64),
        (scalar(&format!("(f64.neg {sum})")), NAN_64 | 1 << 63),
        (scalar(&format!("(f64.copysign (f64.const 2) {sum})")), 2f64.to_bits()),
        (scalar(&format!("(select {sum} (f64.const 0) (memory.size))")), NAN_64),
        (scalar(&format!("(block (result f64) (br 0 {sum}))")), NAN_64),
        (scalar("(call $sum)"), NAN_64),
        (scalar("(f64.promote_f32 (global.get $narrow))"), NAN_64),
        (format!("(i64.store (i32.const 0) (i64.reinterpret_f64 {sum}))"), NAN_64),
        (
            format!(
                "(block (local.set $x {sum}) (br_if 0 (memory.size)) (local.set $x (f64.const 0))) {}",
                scalar("(local.get $x)")
            ),
            NAN_64,
        ),
        ("(f32.store (i32.const 0) (f32.demote_f64 (global.get $wide)))".into(), NANS_32 >> 32),
        (vector(wide), NAN_64),
        (vector(narrow), NANS_32),
        (scalar(&format!("(f64x2.extract_lane 1 {wide})")), NAN_64),
        // Two narrow NaNs side by side are a wide number, which arithmetic can see.
        (vector(&format!("(f64x2.floor {narrow})")), NANS_32),
        // What is only moved keeps its bits, even in a local that also holds results.
        (
            format!(
                "(local.set $x {sum}) (if (memory.size) (then (local.set $x (global.get $wide)))) {}",
                scalar("(local.get $x)")
            ),
            ODD,
        ),
        (vector(&format!("(v128.const i64x2 {ODD} 0)")), ODD),
    ] {
        // In a loop, the code also has a hasty copy, which must give way.
        for start in [format!("(local $x f64) {code}"), format!("(local $x f64) (loop {code})")] {
            assert_eq!(words(&run(&fields, &start))[0], expected, "{start}");
        }
    }
}

#[test]
fn a_nan_in_hasty_code_decides_nothing() {
    let store = "(f64.store (i32.const 0) (f64.sqrt (global.get $wide)))";
    let odd = "(i32.load (i32.const 0))";
    for start in [
        format!("(loop {store} (br_if 0 {odd}))"),
        format!("(loop {store}) (if {odd} (then unreachable))"),
        format!("(loop {store}) (drop (i32.load offset=65000 {odd}))"),
        format!("(block (loop {store} (br_if 1 (memory.size)) (call $nothing)))"),
        format!("(if (memory.size) (then (loop {store})) (else (call $nothing)))"),
    ] {
        let outcome = run(&format!("{ODD_GLOBALS} (func $nothing)"), &start);
        assert_eq!(words(&outcome)[0], NAN_64, "{start}");
    }
}

#[test]
fn anything_endless_can_be_stopped() {
    let branching = "(func $f (param i32) (if (local.get 0) (then
        (call $f (i32.sub (local.get 0) (i32.const 1)))
        (call $f (i32.sub (local.get 0) (i32.const 1))))))";
    let nested = "(func $brief (local $n i32)
            (loop (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 9999)))))
        (func $outer (loop (call $brief) (br 0)))
        (func $inner (call $brief) (loop (br 0)))";
    // At a few instructions a round, one tank of fuel would last for hours.
    let fills = "(func $fill (drop (memory.grow (i32.const 400)))
        (loop (memory.fill (i32.const 0) (i32.const 0) (i32.const 26000000)) (br 0)))";
    for (fields, start, culprit) in [
        ("(func $table (loop (br_table 0 0 (memory.size))))", "(call $table)", Some("table")),
        ("(start $spin) (func $spin (loop (br 0)))", "", Some("spin")),
        (nested, "(call $outer)", Some("outer")),
        (nested, "(loop (call $inner) (br 0))", Some("inner")),
        (branching, "(call $f (i32.const 100))", None),
        (fills, "(call $fill)", Some("fill")),
    ] {
        let (asked, module) = (Rc::new(Cell::new(0)), module("", fields, start));
        let count = Rc::clone(&asked);
        let expired = move || count.replace(count.get() + 1) == 2;
        let outcome = compile(&module).run(command("test"), expired).unwrap();
        let (Exit::Stopped(function), names) = (outcome.exit, Names::of(&module)) else {
            panic!("{start}")
        };
        assert_eq!(
            (function.and_then(|it| names.function(it)), asked.get()),
            (culprit, 3),
            "{start}"
        );
    }
}

#[test]
fn the_stack_has_an_exact_limit() {
    let fields = "(func $down (param i32)
        (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1))))))";
    let exit = |depth| {
        run(fields, &format!("(call $down (i32.const {depth})) (call $down (i32.const {depth}))"))
            .exit
    };
    // Of 448 KiB, `_start` and each call take 96 bytes.
    assert_eq!(exit(4776), Exit::Code(0));
    assert_eq!(exit(4777), trap("stack overflow"));
    let huge = format!("(func $huge (local {}))", "v128 ".repeat(40_000));
    assert_eq!(run(&huge, "(call $huge)").exit, trap("stack overflow"));
}

#[test]
fn memory_grows_to_the_limit_and_tables_not_at_all() {
    let pages = MEMORY_BYTES >> 16;
    let growths = [
        format!("(memory.grow (i32.const {pages}))"),
        "(memory.grow (i32.const -1))".into(),
        format!("(memory.grow (i32.const {}))", pages - 1),
        "(memory.size)".into(),
        "(table.grow (ref.null func) (i32.const 1))".into(),
    ];
    let stores = (0..)
        .step_by(8)
        .zip(growths)
        .map(|(at, growth)| format!("(i32.store (i32.const {at}) {growth})"));
    let refused = u32::MAX.into();
    let outcome = run("(table 1 funcref)", &stores.collect::<String>());
    assert_eq!(words(&outcome)[..5], [refused, refused, 1, pages, refused]);
}

#[test]
fn traps_have_three_names() {
    let (arithmetic, pointer) =
        ("integer division by zero or overflow", "invalid memory access or call");
    for (start, words) in [
        ("unreachable", "aborted"),
        ("(drop (i32.rem_u (i32.const 1) (i32.const 0)))", arithmetic),
        ("(drop (i32.div_s (i32.const 0x80000000) (i32.const -1)))", arithmetic),
        ("(drop (i32.trunc_f32_s (f32.const nan)))", arithmetic),
        ("(drop (i32.load (i32.const 65533)))", pointer),
        ("(call_indirect (i32.const 0))", pointer),
        ("(call_indirect (i32.const 1))", pointer),
        ("(call_indirect (i32.const 2))", pointer),
    ] {
        assert_eq!(run("(table 2 funcref) (elem (i32.const 0) $print)", start).exit, trap(words));
    }
}
