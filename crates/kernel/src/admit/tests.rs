//! Runs the cases in `tests/verdicts`, and those that are too large or too odd to keep in a file.

use naga::{TypeInner, front::wgsl::parse_str};
use pitchin_core::{Program, limits::SOURCE_BYTES, profile::Features, reflection::Line};

use super::{Admitted, KernelError, admit, bounds::*, validate};
use crate::wgsl::{self, Dialect};

const OUT: &str = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;";

/// Runs `work` with the stack that a tab has, which is less than a native worker's.
fn deep<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let thread = std::thread::Builder::new().stack_size(16 << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, work).unwrap().join().unwrap())
}

fn judge(source: &str) -> Result<Admitted, KernelError> {
    deep(|| admit(&Program { source: source.into(), ..Program::default() }))
}

/// The kernel as native wgpu gets it.
fn written(admitted: Admitted) -> naga::Module {
    deep(|| {
        let text = wgsl::write(admitted.module, admitted.features, Dialect::Naga).unwrap();
        let module =
            parse_str(&text).unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
        validate(&module).unwrap_or_else(|error| panic!("{error:?} in\n{text}"));
        module
    })
}

/// A kernel with `declarations` on line 1 and `body` on line 3.
fn kernel(declarations: &str, body: &str) -> String {
    let entry = "@compute @workgroup_size(1) fn main(@builtin(local_invocation_index) i: u32)";
    format!("{declarations}\n{entry} {{\n{body}\n}}\n{OUT}")
}

fn check_cases(file: &str) {
    let cases: Vec<_> = file.split("\n//= ").skip(1).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let source = format!("// {case}\n{OUT}");
        let field = |key: &'static str| case.lines().filter_map(move |line| line.strip_prefix(key));
        let line_of =
            |mark| source.lines().position(|line| line.ends_with(mark)).map(|at| at as Line + 1);
        let overrides = field("// set: ").filter_map(|pair| pair.split_once('='));
        let program = Program {
            source: source.clone(),
            entry: field("// entry: ").next().map(Into::into),
            overrides: overrides
                .map(|(name, value)| (name.into(), value.parse().unwrap()))
                .collect(),
            ..Program::default()
        };
        match (admit(&program), field("// refused: ").next()) {
            (Ok(admitted), None) => _ = written(admitted),
            (Ok(_), Some(_)) => panic!("admitted: {case}"),
            (Err(error), expected) => {
                let lines: Vec<_> = error.labels.iter().map(|label| label.line).collect();
                let right = expected.is_some_and(|expected| error.to_string().contains(expected))
                    && lines.first().copied() == line_of("// here")
                    && line_of("// because").is_none_or(|line| lines.get(1) == Some(&line));
                assert!(right, "{case}\n{error}");
            }
        }
    }
}

#[test]
fn the_verdicts_on_uniformity() {
    check_cases(include_str!("../../../../tests/verdicts/uniformity.wgsl"));
}

#[test]
fn the_verdicts_on_the_language() {
    check_cases(include_str!("../../../../tests/verdicts/language.wgsl"));
}

#[test]
fn the_verdicts_on_sizes() {
    check_cases(include_str!("../../../../tests/verdicts/sizes.wgsl"));
}

#[test]
fn what_is_hard_to_write_is_written() {
    check_cases(include_str!("../../../../tests/verdicts/writing.wgsl"));
}

fn join(count: usize, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect()
}

/// Makes a kernel with so many of something.
type Grow = fn(usize) -> String;

#[test]
fn each_bound_admits_up_to_itself_and_refuses_far_past_it_with_a_place() {
    let cases: [(&str, usize, usize, Grow); 15] = [
        ("brackets", BRACKETS - 1, 1000, |n| {
            kernel("", &format!("out[0] = {}i{};", "(".repeat(n), ")".repeat(n)))
        }),
        ("brackets", BRACKETS - 1, 100_000, |n| kernel("", &("{".repeat(n) + &"}".repeat(n)))),
        ("nested more", TYPE_NESTING, 1000, |n| {
            kernel("", &format!("var a: {}u32{};", "array<".repeat(n), ", 1>".repeat(n)))
        }),
        ("operators", 511, 100_000, |n| {
            kernel("", &format!("out[0] = i * i{};", " + i * i".repeat(n)))
        }),
        ("operators", OPERATORS - 2, 100_000, |n| {
            kernel("", &format!("_ = true{};", " && true".repeat(n)))
        }),
        ("operators", OPERATORS - 4, 100_000, |n| {
            kernel("", &format!("_ = vec2(i){};", ".yx".repeat(n)))
        }),
        ("unary", BRACKETS, 500, |n| kernel("", &format!("out[0] = {}i;", "~".repeat(n)))),
        ("else if", STATEMENT_NESTING / 2, 10_000, |n| {
            kernel("", &("if i == 0 {} else ".repeat(n) + "{}"))
        }),
        ("nests structs", TYPE_NESTING, 36, |n| {
            let structs = join(n, |k| format!("struct S{} {{ a: S{k} }} ", k + 1));
            kernel(&format!("alias S0 = u32; {structs}"), &format!("var a: S{n};"))
        }),
        ("times in all", 12, 28, |n| {
            kernel(
                "",
                &format!(
                    "const c0 = 1; {}",
                    join(n, |k| format!("const c{} = array(c{k}, c{k}); ", k + 1))
                ),
            )
        }),
        ("declarations", DECLARATIONS - 3, 30_000, |n| {
            let chain = join(n, |k| format!("const c{k} = c{} + 1; ", k + 1));
            kernel(&format!("{chain} const c{n} = 0;"), "out[0] = c0;")
        }),
        ("calls are nested", CALL_NESTING - 1, 4000, |n| {
            kernel(
                &(join(n, |k| format!("fn f{k}() {{ f{}(); }} ", k + 1))
                    + &format!("fn f{n}() {{}}")),
                "f0();",
            )
        }),
        ("inlined", 16, 60, |n| {
            let chain = join(n, |k| format!("fn f{k}() {{ f{0}(); f{0}(); }} ", k + 1));
            kernel(&format!("{chain} fn f{n}() {{}}"), "f0();")
        }),
        ("parameters", PARAMETERS, 300, |n| {
            kernel(
                &format!("fn f({}) {{}}", join(n, |k| format!("p{k}: u32,"))),
                &format!("f({});", "i,".repeat(n)),
            )
        }),
        ("buffers", pitchin_core::limits::BINDINGS - 1, 100, |n| {
            kernel(&join(n, |k| format!("@group(1) @binding({k}) var<storage> b{k}: u32; ")), "")
        }),
    ];
    for (words, within, past, grow) in cases {
        written(judge(&grow(within)).unwrap_or_else(|error| panic!("{words}: {error}")));
        let error = judge(&grow(past)).err().expect(words);
        assert!(error.to_string().contains(words) && !error.labels.is_empty(), "{words}: {error}");
    }
}

#[test]
fn a_source_past_the_limit_is_refused() {
    let error = judge(&" ".repeat(SOURCE_BYTES as usize + 1)).err().unwrap();
    assert_eq!(error.message, "the kernel has 1.1 MiB of source; the limit is 1 MiB");
}

#[test]
fn a_byte_order_mark_and_crlf_move_no_place() {
    let source = |body| {
        format!("\u{feff}{}", kernel("enable subgroups; /* ( /* é */ */", body))
            .replace('\n', "\r\n")
    };
    assert!(judge(&source("out[0] = 1;")).is_ok());
    let label = judge(&source("\tout[0] = nothing;")).err().unwrap().labels.remove(0);
    assert_eq!((label.line, label.column, label.excerpt.as_str()), (3, 11, " out[0] = nothing;"));
}

#[test]
fn no_prefix_of_a_kernel_panics_or_points_into_what_admission_adds() {
    let source =
        kernel("enable subgroups; struct A { @align(8) é: u32 }", "_ = subgroupElect(); /* */");
    for (end, _) in source.char_indices() {
        let Err(error) = judge(&source[..end]) else { continue };
        assert!(!error.to_string().contains("pitchin"), "{error}");
    }
}

#[test]
fn features_are_those_that_the_entry_point_uses() {
    for directive in
        ["enable f16, subgroups;", "enable subgroups, f16,;", "enable subgroups; enable f16;"]
    {
        for (body, f16, subgroups) in [
            ("out[0] = 1;", false, false),
            ("out[0] = u32(f16(i));", true, false),
            ("let most = 65504h; let least = 6e-8h; out[0] = u32(most * least);", true, false),
            ("out[0] = subgroupAdd(i);", false, true),
        ] {
            let admitted =
                judge(&kernel(&format!("{directive} const unused = 1h;"), body)).unwrap();
            assert_eq!(admitted.features, Features { f16, subgroups, wasi: false }, "{body}");
            written(admitted);
        }
    }
}

#[test]
fn only_a_browser_is_told_of_subgroups() {
    let Admitted { module, features, .. } = judge(&kernel("", "out[0] = subgroupAdd(i);")).unwrap();
    let text = wgsl::write(module, features, Dialect::Browser).unwrap();
    assert!(text.starts_with("enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n"));
}

#[test]
fn workgroup_memory_is_counted_as_webgpu_does() {
    let declarations =
        "var<workgroup> a: u32; var<workgroup> b: array<bool, 5>; var<workgroup> c: u32;";
    assert_eq!(judge(&kernel(declarations, "b[i] = a > 0;")).unwrap().workgroup_bytes, 16 + 32);
}

#[test]
fn a_value_for_a_binding_is_passed_over() {
    let overrides = [("out".into(), 1.5)].into();
    assert!(admit(&Program { source: kernel("", ""), overrides, ..Program::default() }).is_ok());
}

#[test]
fn layouts_are_the_specifications_and_survive_writing() {
    let declarations = "const WIDE = 32;
        struct Inner { @align(WIDE) a: u32, @size(12) b: u32 }
        alias Pair = array<Inner, 2>;
        struct Outer { a: u32, inner: Inner, @size(8) b: u32, pair: Pair, c: u32 }
        struct All { count: u32, rows: array<Outer> }
        @group(0) @binding(1) var<storage> all: All;";
    let layouts = |module: &naga::Module| -> Vec<Vec<u32>> {
        let layouts = module.types.iter().filter_map(|(_, ty)| match &ty.inner {
            TypeInner::Struct { members, .. } => {
                Some(members.iter().map(|member| member.offset).collect())
            }
            TypeInner::Array { stride, .. } if *stride > 4 => Some(vec![*stride]),
            _ => None,
        });
        layouts.collect()
    };
    let expected = [&[0, 4][..], &[32], &[0, 32, 64, 96, 160], &[192], &[0, 32]];
    let admitted = judge(&kernel(declarations, "out[0] = all.rows[i].c;")).unwrap();
    assert_eq!(layouts(&admitted.declared), expected);
    assert_eq!(layouts(&written(admitted)), expected);
}
