//! Rewrites a kernel so that a task holds only its own rows while the kernel still sees the ids
//! and lengths of the whole job.
//!
//! - [`globals`] declares the buffers as a task holds them, and the parameters and the status.
//! - [`copy`] copies each function, leaving memory to [`access`] and its indices to [`guard`].
//! - [`loops`] gives an invocation that has left its task's rows a way out of its loops.
//! - [`entry`] wraps the old entry point in one that supplies the whole job's ids.
//!
//! Sizes reach the kernel through its parameters, so the result depends on a plan's roles alone.

mod access;
mod bounds;
mod builder;
mod copy;
mod entry;
mod faults;
mod globals;
mod guard;
mod loops;

use std::collections::HashMap;

use naga::{Function, GlobalVariable, Handle, Module};
use pitchin_core::{
    Plan,
    plan::Role,
    profile::Features,
    reflection::{Fault, KernelError},
};

use self::{faults::Faults, globals::Globals, loops::Exits};
use crate::{Dialect, Kernel, abi::Slot, wgsl};

/// A kernel that runs any task of one plan. [`abi`](crate::abi) says how.
#[derive(Debug)]
pub struct Rewritten {
    module: Module,
    features: Features,
    slots: Vec<Slot>,
    faults: Faults,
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

    /// The fault that a [status](crate::abi::Status) reports, if any.
    pub fn fault(&self, code: u32) -> Option<Fault> {
        self.faults.get(code)
    }
}

/// What the copies of all functions share.
struct Rewriter<'a> {
    kernel: &'a Kernel,
    plan: &'a Plan,
    /// The new module. It starts as a clone, so types, globals and functions keep their handles.
    module: Module,
    globals: Globals,
    faults: Faults,
    effects: HashMap<Handle<Function>, Effects>,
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

pub(crate) fn rewrite(kernel: &Kernel, plan: &Plan) -> Result<Rewritten, KernelError> {
    check(kernel, plan)?;
    Ok(loops::with_exits(kernel, plan))
}

/// Plans come from a broker, which a worker does not trust to have planned for this kernel.
fn check(kernel: &Kernel, plan: &Plan) -> Result<(), KernelError> {
    let reflection = kernel.reflection();
    let mut pairs = reflection.bindings.iter().zip(&plan.buffers);
    let fits = reflection.bindings.len() == plan.buffers.len()
        && reflection.workgroup_size == plan.workgroup_size
        && pairs.all(|(binding, buffer)| {
            let split = matches!(buffer.role, Role::Split { .. });
            binding.usage.used != (buffer.role == Role::Unused)
                && binding.usage.written.is_some() == buffer.role.is_written()
                && !(split && (binding.uniform || binding.usage.beyond_rows.is_some()))
        });
    if fits { Ok(()) } else { Err(KernelError::new("the plan was made for another kernel")) }
}

fn build(kernel: &Kernel, plan: &Plan, exits: Exits<'_>) -> Rewritten {
    let admitted = &kernel.admitted;
    let mut module = admitted.module.clone();
    let globals = Globals::declare(&mut module, kernel.reflection(), plan);
    let (faults, effects, loops, strayed) = Default::default();
    let mut rewriter =
        Rewriter { kernel, plan, module, globals, faults, effects, exits, loops, strayed };

    for (handle, _) in admitted.module.functions.iter() {
        let (function, effects) = copy::function(&mut rewriter, admitted.function(handle));
        rewriter.module.functions[handle] = function;
        rewriter.effects.insert(handle, effects);
    }
    let (body, effects) = copy::function(&mut rewriter, admitted.entry());
    entry::wrap(&mut rewriter, body, effects);

    let Rewriter { module, globals, faults, .. } = rewriter;
    Rewritten { module, features: admitted.features, slots: globals.slots, faults }
}
