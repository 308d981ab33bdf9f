//! Rewrites a kernel so that a task holds only its own rows while the kernel still sees the ids
//! and lengths of the whole job.
//!
//! - [`globals`] declares the buffers as a task holds them, and the parameters and the status.
//! - [`copy`] copies each function, leaving memory to [`access`] and its indices to [`guard`].
//! - [`bounds`] finds the checks that cannot fail.
//! - [`loops`] gives an invocation that has left its task's rows a way out of its loops.
//! - [`entry`] wraps the old entry point in one that supplies the whole job's ids.

mod access;
mod bounds;
mod builder;
mod copy;
mod entry;
mod faults;
mod globals;
mod guard;
mod loops;
mod variant;

use std::collections::HashMap;

use naga::{Function, GlobalVariable, Handle, Module, Span};
use pitchin_core::{
    profile::Features,
    reflection::{Fault, KernelError},
};

pub use self::variant::Variant;
use self::{
    faults::Faults,
    globals::Globals,
    loops::{Exit, Exits},
};
use crate::{
    Dialect, Kernel,
    abi::{Slot, Status},
    lower, simd, wgsl,
};

/// What will compile a rewritten kernel. The checks are the same for both, in the form that costs
/// each the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A GPU's driver, from [`Rewritten::wgsl`]. Checks do not branch, and a dispatch runs on after
    /// an invocation has strayed from its task's rows.
    Wgsl,
    /// One of our own back ends, such as [`Rewritten::simd`]. Checks are branches that are seldom
    /// taken, and straying ends the dispatch at once, without its mark.
    Lowered,
}

/// A kernel that runs one pass of any task. [`abi`](crate::abi) says how.
#[derive(Debug)]
pub struct Rewritten {
    pub(crate) module: Module,
    pub(crate) signals: Option<Signals>,
    features: Features,
    slots: Vec<Slot>,
    faults: Faults,
}

/// In a kernel for [`Target::Lowered`], empty functions whose calls say what WGSL cannot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signals {
    /// A check has failed, which is rare.
    pub(crate) failed: Handle<Function>,
    /// End the dispatch.
    pub(crate) halt: Handle<Function>,
}

impl Rewritten {
    /// The kernel's bindings.
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The kernel as WGSL.
    pub fn wgsl(&self, dialect: Dialect) -> Result<String, KernelError> {
        wgsl::write(self.module.clone(), self.features, dialect)
    }

    /// The kernel as WebAssembly with 128-bit SIMD.
    pub fn simd(&self) -> Result<simd::Module, KernelError> {
        simd::compile(&lower::lower(self, simd::SUBGROUP_SIZE)?)
    }

    /// The fault that `status` reports, if this is the kernel of [its pass](Status::pass).
    pub fn fault(&self, status: Status) -> Option<Fault> {
        self.faults.get(status)
    }
}

/// What the copies of all functions share.
struct Rewriter<'a> {
    kernel: &'a Kernel,
    variant: &'a Variant,
    /// The new module. It starts as a clone, so types and globals keep their handles.
    module: Module,
    globals: Globals,
    faults: Faults,
    /// The copy of each old function.
    functions: HashMap<Handle<Function>, (Handle<Function>, Effects)>,
    signals: Option<Signals>,
    exits: Exits<'a>,
    /// The loops that have been copied.
    loops: usize,
    /// The workgroup variable that says whether any invocation has strayed, once a loop asks.
    strayed: Option<Handle<GlobalVariable>>,
}

/// What a piece of code does, with all that it calls.
#[derive(Clone, Copy, Default)]
struct Effects {
    /// It may reach outside the task's rows.
    strays: bool,
    /// It waits for the rest of its workgroup.
    synchronises: bool,
}

impl std::ops::BitOrAssign for Effects {
    fn bitor_assign(&mut self, other: Self) {
        self.strays |= other.strays;
        self.synchronises |= other.synchronises;
    }
}

pub(crate) fn rewrite(
    kernel: &Kernel,
    variant: &Variant,
    target: Target,
) -> Result<Rewritten, KernelError> {
    if !variant.suits(kernel.reflection()) {
        return Err(KernelError::new("the plan was made for another kernel"));
    }
    Ok(match target {
        Target::Wgsl => loops::with_exits(kernel, variant),
        Target::Lowered => build(kernel, variant, target, &|_, _| Exit::Never),
    })
}

fn build(kernel: &Kernel, variant: &Variant, target: Target, exits: Exits<'_>) -> Rewritten {
    let admitted = &kernel.admitted;
    let mut module = admitted.module.clone();
    module.functions.clear();
    let globals = Globals::declare(&mut module, kernel.reflection(), variant);
    let signals = (target == Target::Lowered).then(|| {
        let [failed, halt] =
            [(); 2].map(|()| module.functions.append(Function::default(), Span::UNDEFINED));
        Signals { failed, halt }
    });
    let (faults, functions, loops, strayed) = Default::default();
    let mut rewriter = Rewriter {
        kernel,
        variant,
        module,
        globals,
        faults,
        functions,
        signals,
        exits,
        loops,
        strayed,
    };

    for (old, _) in admitted.module.functions.iter() {
        let (function, effects) = copy::function(&mut rewriter, admitted.function(old));
        let new = rewriter.module.functions.append(function, Span::UNDEFINED);
        rewriter.functions.insert(old, (new, effects));
    }
    let (body, effects) = copy::function(&mut rewriter, admitted.entry());
    entry::wrap(&mut rewriter, body, effects);

    let Rewriter { module, globals: Globals { slots, .. }, faults, .. } = rewriter;
    Rewritten { module, signals, features: admitted.features, slots, faults }
}
