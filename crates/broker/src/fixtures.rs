//! One described kernel, jobs on it and a device for it, for the tests of the state and the store.

use pitchin_core::{
    JobSpec, Plan, Profile, Program, Reflection,
    fold::{Fold, FoldOp},
    id::{BufferIndex, JobId},
    layout::{Scalar, Type},
    profile::{Kind, Limits},
    reflection::{Appending, Binding, Usage},
    spec::{Append, BufferSpec, Each, Pipeline, Work},
    total::Reduction,
};

use crate::record::Unfinished;

/// An input with a row for each item.
pub(crate) const XS: BufferIndex = 0;
/// An output with a row for each item.
pub(crate) const YS: BufferIndex = 1;
/// One word that every task reads.
pub(crate) const SCALE: BufferIndex = 2;
/// One word that every task adds to.
pub(crate) const TOTAL: BufferIndex = 3;

/// A kernel with one invocation to a workgroup, and rows of `stride` bytes.
pub(crate) fn kernel(stride: u32) -> Reflection {
    let word = Type::Scalar(Scalar::U32);
    let rows = Type::Array { element: Box::new(word.clone()), len: None, stride };
    let sum = Fold { offset: 0, arrays: Vec::new(), op: FoldOp::Add, signed: false };
    let binding = |name: &str, ty: &Type, written, folds| Binding {
        name: name.into(),
        uniform: false,
        writable: true,
        ty: ty.clone(),
        usage: Usage { used: true, written, folds, ..Usage::default() },
    };
    Reflection {
        entry: "main".into(),
        workgroup_size: [1; 3],
        one_dimensional: true,
        features: Default::default(),
        workgroup_bytes: 0,
        bindings: vec![
            binding("xs", &rows, None, None),
            binding("ys", &rows, Some(7), None),
            binding("scale", &word, None, None),
            binding("total", &word, Some(8), Some(vec![sum])),
        ],
        overrides: Vec::new(),
        appends: Vec::new(),
    }
}

/// A job of `items` items that asks for `ys` alone.
pub(crate) fn spec(items: u64) -> JobSpec {
    let input = |shape| BufferSpec { shape, input: true, ..BufferSpec::default() };
    let output = BufferSpec { output: true, ..BufferSpec::default() };
    let buffers = [("xs", input(Some(vec![items]))), ("ys", output), ("scale", input(None))];
    let program = Program { name: "k.wgsl".into(), ..Program::default() };
    JobSpec::dispatch(program, None, buffers.map(|(name, buffer)| (name.into(), buffer)).into())
}

pub(crate) fn pipeline(spec: &mut JobSpec) -> &mut Pipeline {
    let Work::Kernels(pipeline) = &mut spec.work else { panic!("the job is a command") };
    pipeline
}

/// A job that also gives `total` a starting value, and asks for it.
pub(crate) fn spec_with_total(items: u64) -> JobSpec {
    let mut spec = spec(items);
    let total = BufferSpec { input: true, output: true, ..BufferSpec::default() };
    pipeline(&mut spec).buffers.insert("total".into(), total);
    spec
}

/// A job that runs the kernel on one row for each `scale` from 1 to `count`, and asks for `ys`
/// stacked and `total` summed.
pub(crate) fn sweep(count: u64) -> JobSpec {
    let mut spec = spec(1);
    let pipeline = pipeline(&mut spec);
    pipeline.each = Some(Each { target: "scale".into(), count, first: Some(1), label_bytes: 0 });
    let total = BufferSpec { output: true, reduce: Some(Reduction::Sum), ..BufferSpec::default() };
    pipeline.buffers.insert("total".into(), total);
    spec
}

/// A job, and its kernel, that appends to `ys`, which has room for 4, and counts in `total`.
pub(crate) fn search(items: u64, stop_after: Option<u64>) -> (JobSpec, Reflection) {
    let (mut spec, mut kernel) = (spec(items), kernel(4));
    let folds = kernel.bindings[TOTAL].usage.folds.take().unwrap();
    kernel.appends.push(Appending { list: YS, counter: TOTAL, offset: 0, limit: None, folds });
    let pipeline = pipeline(&mut spec);
    pipeline.append = Some(Append { list: "ys".into(), counter: "total".into(), stop_after });
    pipeline.buffers.get_mut("ys").unwrap().shape = Some(vec![4]);
    (spec, kernel)
}

/// A job whose inputs are all in the store, and which has no result yet.
pub(crate) fn uploaded(id: JobId, spec: JobSpec, kernel: &Reflection) -> Unfinished {
    let plan = Plan::new(&spec, std::slice::from_ref(kernel)).unwrap();
    Unfinished { uploaded: plan.upload_bytes(), ..Unfinished::new(id, spec, plan) }
}

/// A device whose first lease has ten items, if the job is large enough.
pub(crate) fn profile() -> Profile {
    Profile {
        name: "gpu".into(),
        kind: Kind::Gpu,
        vendor: "acme".into(),
        backend: "vulkan".into(),
        features: Default::default(),
        operations: None,
        limits: Limits {
            storage_buffers: 8,
            uniform_buffers: 12,
            storage_bytes: 128 << 20,
            uniform_bytes: 64 << 10,
            workgroup_bytes: 16 << 10,
            workgroup_invocations: 256,
            workgroup_size: [256, 256, 64],
        },
        endurance: pitchin_core::profile::Endurance::Watchdog,
        memory_bytes: 1 << 30,
        cores: 1,
        ops_per_second: 4e6,
    }
}
