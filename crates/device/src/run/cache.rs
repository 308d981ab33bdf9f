//! The kernels that were compiled last, so that the next job with one of them starts at once.

use std::{collections::VecDeque, rc::Rc};

use pitchin_core::{Plan, Program};
use pitchin_kernel::{Kernel, Rewritten, Variant};

use crate::{Device, RunError};

const KEPT: usize = 16;

/// A kernel that is ready to run.
pub(super) struct Compiled<D: Device> {
    pub(super) kernel: Rewritten,
    pub(super) program: D::Program,
}

/// The most recently used first.
pub(super) struct Cache<D: Device>(VecDeque<(Program, Variant, Rc<Compiled<D>>)>);

impl<D: Device> Cache<D> {
    pub(super) fn new() -> Self {
        Self(VecDeque::new())
    }

    pub(super) async fn compile(
        &mut self,
        device: &mut D,
        program: &Program,
        plan: &Plan,
    ) -> Result<Rc<Compiled<D>>, RunError> {
        // A kernel's name appears only in messages.
        let (program, variant) =
            (Program { name: String::new(), ..program.clone() }, Variant::of(plan));
        let known = self.0.iter().position(|(own, shape, _)| (own, shape) == (&program, &variant));
        let compiled = match known.and_then(|position| self.0.remove(position)) {
            Some((.., compiled)) => compiled,
            None => {
                let kernel = Kernel::admit(&program)?.rewrite(&variant, D::TARGET)?;
                Rc::new(Compiled { program: device.compile(&kernel).await?, kernel })
            }
        };
        self.0.truncate(KEPT - 1);
        self.0.push_front((program, variant, compiled.clone()));
        Ok(compiled)
    }
}
