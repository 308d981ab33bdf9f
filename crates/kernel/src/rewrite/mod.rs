//! Rewrites a kernel so that a task holds only its own rows while the kernel still sees the ids
//! and lengths of the whole job.
//!
//! - [`globals`] declares the buffers as a task holds them, and the parameters and the status.
//! - [`copy`] copies each function, leaving memory to [`access`] and its indices to [`guard`].
//! - [`bounds`] finds the checks that cannot fail.
//! - [`loops`] puts fuel in the loops that [`cost`] does not find small.
//! - [`entry`] wraps the old entry point in one that supplies the whole job's ids.

mod access;
mod bounds;
mod builder;
mod copy;
mod cost;
mod entry;
mod faults;
mod globals;
mod guard;
mod loops;
mod variant;

use std::collections::HashMap;

use naga::{Function, FunctionArgument, Handle, Module, Span};
use pitchin_core::{
    profile::Features,
    reflection::{Fault, KernelError},
};

pub use self::variant::Variant;
use self::{cost::Costs, faults::Faults, globals::Globals, loops::Tank};
use crate::{
    Dialect, Kernel,
    abi::{Content, Slot, Status},
    lower, simd, wgsl,
};

/// What will compile a rewritten kernel. The checks are the same for both, in the form that costs
/// each the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A GPU's driver, from [`Rewritten::wgsl`]. Checks do not branch, and a dispatch runs on after
    /// an invocation has strayed from its task's rows. Loops end when their fuel does.
    Wgsl,
    /// One of our own back ends, such as [`Rewritten::simd`]. Checks are branches that are seldom
    /// taken, and straying ends the dispatch at once, without its mark. Loops end when the host says.
    Lowered,
}

/// A kernel that runs one pass of any task. [`abi`](crate::abi) says how.
#[derive(Debug)]
pub struct Rewritten {
    pub(crate) module: Module,
    pub(crate) signals: Option<Signals>,
    features: Features,
    slots: Vec<Slot>,
    /// The slot that begins with the status.
    status: Content,
    faults: Faults,
    fixed_cost: u32,
    burns_fuel: bool,
    /// How deeply the loops that have a tank [apart](Tank::Apart) nest.
    apart: u32,
}

/// In a kernel for [`Target::Lowered`], empty functions whose calls say what WGSL cannot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signals {
    /// A check has failed, which is rare.
    pub(crate) failed: Handle<Function>,
    /// End the dispatch.
    pub(crate) halt: Handle<Function>,
    /// A round of a loop begins. Its arguments are constants: its toll, and the loop's line.
    pub(crate) round: Handle<Function>,
}

impl Rewritten {
    /// The kernel's bindings.
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The position of the slot with this content.
    fn position(&self, content: Content) -> usize {
        let content = if content == Content::Status { self.status } else { content };
        self.slots.iter().position(|slot| slot.content == content).expect("the kernel has it")
    }

    /// The fuel that an invocation's work is worth, apart from what its loops burn.
    pub fn fixed_cost(&self) -> u32 {
        self.fixed_cost
    }

    /// Whether it has a loop that is not provably small.
    pub fn burns_fuel(&self) -> bool {
        self.burns_fuel
    }

    /// The kernel as WGSL.
    pub fn wgsl(&self, dialect: Dialect) -> Result<String, KernelError> {
        wgsl::write(self.module.clone(), self.features, dialect)
    }

    /// The kernel as WebAssembly with 128-bit SIMD.
    pub fn simd(&self) -> Result<simd::Module, KernelError> {
        let slots = [Content::Status, Content::Parameters].map(|content| self.position(content));
        simd::compile(&lower::lower(self, simd::SUBGROUP_SIZE)?, slots)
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
    costs: &'a Costs,
    /// The tank of the loop at each position of those.
    tanks: &'a dyn Fn(usize) -> Tank,
    /// The loops whose copy has begun.
    loops: usize,
}

/// What a function does, with all that it calls.
#[derive(Clone, Copy, Default)]
struct Effects {
    /// It waits for the rest of its workgroup.
    synchronises: bool,
    /// Its last parameter is the [common](Tank::Common) tank.
    takes_tank: bool,
    /// How deeply its loops that have a tank [apart](Tank::Apart) nest.
    apart: u32,
}

pub(crate) fn rewrite(
    kernel: &Kernel,
    variant: &Variant,
    target: Target,
) -> Result<Rewritten, KernelError> {
    if !variant.suits(kernel.reflection()) {
        return Err(KernelError::new("the plan was made for another kernel"));
    }
    let costs = Costs::of(kernel, target);
    Ok(match target {
        Target::Wgsl => loops::with_fuel(kernel, variant, &costs),
        Target::Lowered => build(kernel, variant, target, &costs, &|_| Tank::Own),
    })
}

fn build(
    kernel: &Kernel,
    variant: &Variant,
    target: Target,
    costs: &Costs,
    tanks: &dyn Fn(usize) -> Tank,
) -> Rewritten {
    let admitted = &kernel.admitted;
    let mut module = admitted.module.clone();
    module.functions.clear();
    let globals = Globals::declare(&mut module, kernel.reflection(), variant);
    let signals = (target == Target::Lowered).then(|| {
        let word = FunctionArgument { name: None, ty: globals::word(&mut module), binding: None };
        let [failed, halt, round] = [0, 0, 2].map(|arguments| {
            let function =
                Function { arguments: vec![word.clone(); arguments], ..Function::default() };
            module.functions.append(function, Span::UNDEFINED)
        });
        Signals { failed, halt, round }
    });
    let (faults, functions, loops) = Default::default();
    let mut rewriter = Rewriter {
        kernel,
        variant,
        module,
        globals,
        faults,
        functions,
        signals,
        costs,
        tanks,
        loops,
    };

    for (old, _) in admitted.module.functions.iter() {
        let (function, effects) = copy::function(&mut rewriter, admitted.function(old));
        let new = rewriter.module.functions.append(function, Span::UNDEFINED);
        rewriter.functions.insert(old, (new, effects));
    }
    let (body, effects) = copy::function(&mut rewriter, admitted.entry());
    entry::wrap(&mut rewriter, body, effects);

    let Rewriter { module, globals: Globals { slots, .. }, faults, .. } = rewriter;
    Rewritten {
        module,
        signals,
        features: admitted.features,
        slots,
        status: variant.status_host.map_or(Content::Status, Content::Buffer),
        faults,
        fixed_cost: costs.fixed,
        burns_fuel: costs.burns_fuel(),
        apart: effects.apart,
    }
}
