//! Any text is refused, or else becomes WGSL that naga takes and WebAssembly that validates.

use std::{fs, path::Path};

use naga::valid::{Capabilities, ValidationFlags, Validator};
use pitchin_core::{
    JobSpec, Plan, Program, Reflection,
    plan::Revision,
    reflection::{Fault, FaultKind},
    spec::BufferSpec,
};
use pitchin_kernel::{Dialect, Kernel, Target, Variant};

/// Admits `bytes` as a kernel, and compiles it for each way in which its job may be cut.
pub fn check(bytes: &[u8]) {
    let source = String::from_utf8_lossy(bytes).into();
    let program = Program { name: "k.wgsl".into(), source, ..Program::default() };
    crate::with_stack(|| match Kernel::admit(&program) {
        Err(error) => assert!(error.render("k.wgsl").contains("k.wgsl")),
        Ok(kernel) => {
            variants(&program, kernel.reflection()).iter().for_each(|it| compile(&kernel, it));
        }
    });
}

/// Those of the first plan, and of the one that follows when an access strays.
fn variants(program: &Program, kernel: &Reflection) -> Vec<Variant> {
    let buffers = kernel.bindings.iter().filter(|binding| binding.usage.used).map(|binding| {
        let shape = binding.ty.runtime_array().map(|_| vec![4096]);
        let output = binding.usage.written.is_some();
        (binding.name.clone(), BufferSpec { shape, input: true, output, ..BufferSpec::default() })
    });
    let spec = JobSpec::dispatch(program.clone(), Some(vec![4096]), buffers.collect());
    let Ok(mut plan) = Plan::new(&spec, std::slice::from_ref(kernel)) else { return Vec::new() };
    let mut variants = vec![Variant::of(&plan, &plan.passes[0])];
    let binding = kernel.bindings.iter().position(|binding| binding.usage.written.is_some());
    let fault = Fault { kind: FaultKind::StrayWritten, pass: 0, binding, line: 1 };
    if plan.revise(spec.kernels(), fault) == Revision::Restart {
        variants.push(Variant::of(&plan, &plan.passes[0]));
    }
    variants.dedup();
    variants
}

fn compile(kernel: &Kernel, variant: &Variant) {
    let rewrite = |target| kernel.rewrite(variant, target).expect("the plan is this kernel's");
    let text = rewrite(Target::Wgsl).wgsl(Dialect::Naga).expect("what is admitted can be written");
    let module = naga::front::wgsl::parse_str(&text)
        .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&text)));
    if let Err(error) =
        Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)
    {
        panic!("{}", error.emit_to_string(&text));
    }
    match rewrite(Target::Lowered).simd() {
        Ok(module) => drop(wasmparser::validate(&module.bytes).expect("the module is valid")),
        Err(error) => assert!(error.to_string().contains("CPU"), "{error}"),
    }
}

/// The examples, the benchmarks' kernels, and the cases in `tests/verdicts` that are small.
pub fn seeds() -> Vec<Vec<u8>> {
    const OUT: &str = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;";
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let sources = |folder| {
        let files = fs::read_dir(root.join(folder)).expect("this runs in the repository");
        let mut paths: Vec<_> = files.flatten().map(|file| file.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "wgsl"));
        paths.sort();
        paths.into_iter().map(|path| fs::read_to_string(path).expect("a kernel is text"))
    };
    let mut seeds: Vec<_> = sources("examples").chain(sources("bench/kernels")).collect();
    for cases in sources("tests/verdicts") {
        seeds.extend(cases.split("\n//= ").skip(1).map(|case| format!("// {case}\n{OUT}\n")));
    }
    let code = |seed: String| {
        let lines = seed.lines().map(|line| line.split("//").next().unwrap_or_default().trim());
        lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n").into_bytes()
    };
    seeds.into_iter().map(code).filter(|seed| seed.len() <= 4096).collect()
}
