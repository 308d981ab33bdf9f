//! Lowers a rewritten kernel from naga's IR to [`ir`], for back ends that are not WGSL compilers.
//!
//! All of WGSL's meaning is settled here, once: layouts, wrapping, division by zero, conversions,
//! `f16`, the built-in functions. A back end has only to map scalars and loops to its processor.
//!
//! - [`flow`] inlines calls, and turns variables and statements into values and regions.
//! - [`expression`], [`builtin`] and [`subgroup`] take values apart into scalars.
//! - [`place`] follows pointers, to variables or to memory.
//! - [`tidy`] drops what nothing uses.

mod build;
mod builtin;
mod expression;
mod flow;
pub(crate) mod ir;
mod merge;
mod place;
mod subgroup;
mod tidy;

use std::{collections::HashMap, rc::Rc};

use naga::{
    AddressSpace, Binding, BuiltIn, GlobalVariable, Handle, Module, TypeInner, valid::ModuleInfo,
};
use pitchin_core::reflection::KernelError;

use self::{
    build::Builder,
    ir::{Binary, Id, Program, Region, Sign, Space, Value},
    place::Place,
};
use crate::{Rewritten, admit, chain::Typed, rewrite::Signals};

/// The values of a kernel once every call is inlined and every composite taken apart.
const VALUES: usize = 1 << 19;
/// Its barriers then, and its regions inside one another. Back ends take time by the square of each.
const BARRIERS: u32 = 2048;
const NESTING: u32 = 512;
/// The scalars that lowering may handle. Every branch copies every variable, so few values do not
/// mean little work.
const EFFORT: u64 = 1 << 28;
/// What a scalar counts for if it is kept: in an exit until its block is closed, or in a store.
const HELD: u64 = 8;
const STORED: u64 = EFFORT / VALUES as u64;

/// What an expression comes to.
#[derive(Clone, Debug)]
enum Lowered {
    /// The scalars of a value, in the order of its type.
    Scalars(Rc<[Value]>),
    Pointer(Place),
}

struct Lowering<'a> {
    module: &'a Module,
    info: &'a ModuleInfo,
    signals: Option<Signals>,
    subgroup_size: u32,
    build: Builder,
    /// What each scalar of each variable in scope holds now, except those that are in memory.
    variables: Vec<Value>,
    globals: HashMap<Handle<GlobalVariable>, Place>,
    /// Whether the innermost open region follows a failed check.
    is_rare: bool,
    labels: u32,
    barriers: u32,
    constants: Vec<u32>,
    /// Where each table of constants begins.
    tables: HashMap<Rc<[Value]>, u32>,
    /// The private memory of the calls that are running, and the most that it has been.
    private_top: u32,
    private_bytes: u32,
    /// The regions that are open, and the most that have been.
    depth: u32,
    deepest: u32,
    effort: u64,
}

/// Lowers `kernel` for a processor whose subgroups have `subgroup_size` invocations, at most 32.
pub(crate) fn lower(kernel: &Rewritten, subgroup_size: u32) -> Result<Program, KernelError> {
    let module = &kernel.module;
    let info = &admit::validate(module).map_err(|error| {
        KernelError::new(format!("the rewritten kernel is not valid: {error:?}"))
    })?;
    let (build, variables, globals, constants, tables) = Default::default();
    let signals = kernel.signals;
    let mut lowering = Lowering {
        module,
        info,
        signals,
        subgroup_size,
        build,
        variables,
        globals,
        is_rare: false,
        labels: 0,
        barriers: 0,
        constants,
        tables,
        private_top: 0,
        private_bytes: 0,
        depth: 0,
        deepest: 0,
        effort: 0,
    };

    let mut workgroup_bytes = 0;
    for (handle, global) in module.global_variables.iter() {
        let ty = &module.types[global.ty].inner;
        let place = match (global.space, &global.binding) {
            (_, Some(binding)) => {
                let slot = kernel
                    .slots()
                    .iter()
                    .position(|slot| slot.content.binding() == binding.binding);
                lowering.start_of(Space::Slot(slot.expect("every binding has a slot")), 0)
            }
            (AddressSpace::WorkGroup, _) => {
                let start = workgroup_bytes;
                workgroup_bytes += 4 * place::scalar_count(module, ty);
                lowering.start_of(Space::Workgroup, start)
            }
            _ => {
                let initial = global
                    .init
                    .map(|init| lowering.constant(module, &module.global_expressions, init));
                lowering.declare(module, ty, initial)
            }
        };
        lowering.globals.insert(handle, place);
    }

    let entry = &module.entry_points[0];
    let arguments = entry.function.arguments.iter().map(|argument| match argument.binding {
        Some(Binding::BuiltIn(built_in)) => {
            Lowered::Scalars(lowering.built_in(built_in, entry.workgroup_size).into())
        }
        _ => unreachable!("the rewritten entry point takes built-in values one by one"),
    });
    let arguments = arguments.collect();
    lowering.inline(
        Typed { module, function: &entry.function, info: info.get_entry_point(0) },
        arguments,
    );
    if let Some(excess) = lowering.excess() {
        return Err(KernelError::new(format!("with its calls inlined, the kernel has {excess}")));
    }

    let Lowering {
        build: Builder { values, statements, .. },
        barriers,
        constants,
        private_bytes,
        ..
    } = lowering;
    let body = Region { statements, yields: Some(Vec::new()), is_rare: false };
    let mut program = Program {
        values,
        body,
        workgroup_size: entry.workgroup_size,
        barriers,
        constants,
        workgroup_bytes,
        private_bytes,
    };
    tidy::tidy(&mut program);
    Ok(program)
}

impl Lowering<'_> {
    /// What the kernel has too much of, if anything.
    fn excess(&self) -> Option<String> {
        Some(if self.build.values.len() > VALUES {
            format!("more than {VALUES} operations")
        } else if self.barriers > BARRIERS {
            format!("more than {BARRIERS} barriers")
        } else if self.deepest > NESTING {
            format!("statements nested more than {NESTING} deep")
        } else if self.effort > EFFORT {
            "too many copies of large values, or branches among many variables".into()
        } else {
            return None;
        })
    }

    fn spend(&mut self, scalars: usize, each: u64) {
        self.effort += scalars as u64 * each;
    }

    fn built_in(&mut self, built_in: BuiltIn, size: [u32; 3]) -> Vec<Value> {
        let (build, subgroup) = (&mut self.build, self.subgroup_size);
        let index = build.id(Id::LocalIndex);
        match built_in {
            BuiltIn::LocalInvocationId => (0..3)
                .map(|axis| if size[axis] == 1 { build.int(0) } else { build.id(Id::Local(axis)) })
                .collect(),
            BuiltIn::WorkGroupId => (0..3).map(|axis| build.id(Id::Workgroup(axis))).collect(),
            BuiltIn::NumWorkGroups => (0..3).map(|axis| build.id(Id::Workgroups(axis))).collect(),
            BuiltIn::LocalInvocationIndex => vec![index],
            BuiltIn::SubgroupSize => vec![build.int(subgroup)],
            BuiltIn::NumSubgroups => {
                vec![build.int(size.iter().product::<u32>().div_ceil(subgroup))]
            }
            BuiltIn::SubgroupInvocationId => vec![build.with(Binary::And, index, subgroup - 1)],
            BuiltIn::SubgroupId => {
                vec![build.with(Binary::ShiftRight(Sign::Unsigned), index, subgroup.ilog2())]
            }
            other => unreachable!("the rewritten entry point does not take {other:?}"),
        }
    }
}

/// The scalar that a scalar, vector, matrix or atomic is made of.
fn scalar_of(ty: &TypeInner) -> naga::Scalar {
    match *ty {
        TypeInner::Atomic(scalar) => scalar,
        _ => ty.scalar().expect("the type is made of one scalar"),
    }
}

fn kind_of(scalar: naga::Scalar) -> ir::Kind {
    match scalar.kind {
        naga::ScalarKind::Bool => ir::Kind::Bool,
        naga::ScalarKind::Float => ir::Kind::Float,
        _ => ir::Kind::Int,
    }
}

fn sign_of(scalar: naga::Scalar) -> Sign {
    if scalar.kind == naga::ScalarKind::Uint { Sign::Unsigned } else { Sign::Signed }
}
