//! What was compiled last, so that the next job with the same code starts at once.

use std::{collections::VecDeque, rc::Rc};

use pitchin_core::{Program, Reflection, operation::Operation};
use pitchin_kernel::{Kernel, Rewritten, Variant};

use super::guarded;
use crate::{Device, RunError};

/// A kernel that is ready to run.
pub(super) struct Compiled<D: Device> {
    pub(super) reflection: Reflection,
    pub(super) kernel: Rewritten,
    pub(super) program: D::Program,
}

/// The `KEPT` values that were used last, the most recent first.
pub(super) struct Recent<K, V, const KEPT: usize>(VecDeque<(K, V)>);

pub(super) type Kernels<D> = Recent<(Program, Variant), Rc<Compiled<D>>, 32>;

impl<K: PartialEq, V: Clone, const KEPT: usize> Recent<K, V, KEPT> {
    pub(super) fn new() -> Self {
        Self(VecDeque::new())
    }

    pub(super) async fn get_or(
        &mut self,
        key: K,
        make: impl AsyncFnOnce(&K) -> Result<V, RunError>,
    ) -> Result<V, RunError> {
        let known = self.0.iter().position(|(own, _)| *own == key);
        let value = match known.and_then(|position| self.0.remove(position)) {
            Some((_, value)) => value,
            None => make(&key).await?,
        };
        self.0.truncate(KEPT - 1);
        self.0.push_front((key, value.clone()));
        Ok(value)
    }
}

impl<D: Device> Kernels<D> {
    pub(super) async fn compile(
        &mut self,
        device: &mut D,
        program: &Program,
        variant: Variant,
        operation: Option<&Operation>,
    ) -> Result<Rc<Compiled<D>>, RunError> {
        // A kernel's name appears only in messages.
        let program = Program { name: String::new(), ..program.clone() };
        self.get_or((program, variant), async |(program, variant)| {
            let admitted = Kernel::admit(program)?;
            let (kernel, reflection) =
                (admitted.rewrite(variant, D::TARGET)?, admitted.reflection().clone());
            let program = guarded(async { device.compile(&kernel, operation).await }).await?;
            Ok(Rc::new(Compiled { program, kernel, reflection }))
        })
        .await
    }
}
