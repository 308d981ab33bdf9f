//! The kernel compiler.
//!
//! [`Kernel::admit`] gives one verdict on a WGSL source for every device, and reflects on it.
//! [`Kernel::rewrite`] then makes a kernel that runs any task of a plan while holding only that
//! task's rows. Devices compile the rewritten kernel and never see the author's text.
//!
//! The source is a stranger's, and the parser recurses: natively, call this crate on a thread with
//! [`STACK_BYTES`] of stack, in a process that may die.

pub mod abi;
mod admit;
pub mod by_hand;
mod chain;
mod counted;
mod lower;
mod reflect;
mod rewrite;
pub mod simd;
mod wgsl;

use pitchin_core::{Program, Reflection, reflection::KernelError};

use crate::admit::{Admitted, Lines};
pub use crate::{
    rewrite::{Rewritten, Target, Variant},
    wgsl::Dialect,
};

/// A stack that is deep enough for every kernel within the limits.
pub const STACK_BYTES: usize = 64 << 20;

/// A kernel that has been admitted.
pub struct Kernel {
    admitted: Admitted,
    lines: Lines,
    reflection: Reflection,
}

impl Kernel {
    /// Parses and checks a kernel, picks its entry point and resolves its overrides.
    pub fn admit(program: &Program) -> Result<Self, KernelError> {
        let admitted = admit::admit(program)?;
        let lines = Lines::new(&program.source);
        let reflection = reflect::reflect(&admitted, &lines);
        Ok(Self { admitted, lines, reflection })
    }

    /// The kernel's interface, and how it uses its buffers.
    pub fn reflection(&self) -> &Reflection {
        &self.reflection
    }

    /// Rewrites the kernel for any pass of one variant.
    pub fn rewrite(&self, variant: &Variant, target: Target) -> Result<Rewritten, KernelError> {
        rewrite::rewrite(self, variant, target)
    }
}
