//! All of a plan that its rewritten kernel depends on. Sizes reach the kernel through its
//! parameters, so jobs of one variant can share a compiled kernel.

use pitchin_core::{Plan, Reflection, id::BufferIndex, plan::Role};

/// What the rewrite needs to know of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variant {
    pub(super) workgroup_size: [u32; 3],
    pub(super) status_host: Option<BufferIndex>,
    pub(super) buffers: Vec<Held>,
}

/// How a task holds a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Held {
    used: bool,
    pub(super) written: bool,
    /// Whether the task has only its own rows.
    pub(super) split: bool,
    /// Whether the buffer's size was a guess.
    pub(super) guessed: bool,
    /// Whether it has so many rows that a negative index, taken as unsigned, may be one of them.
    pub(super) vast: bool,
}

impl Variant {
    /// The variant that `plan` is of.
    pub fn of(plan: &Plan) -> Self {
        let buffers = plan.buffers.iter().map(|buffer| Held {
            used: buffer.role != Role::Unused,
            written: buffer.role.is_written(),
            split: matches!(buffer.role, Role::Split { .. }),
            guessed: buffer.guessed,
            vast: buffer.rows.len > 1 << 31,
        });
        Self {
            workgroup_size: plan.workgroup_size,
            status_host: plan.status_host(),
            buffers: buffers.collect(),
        }
    }

    /// Plans come from a broker, which a worker does not trust to have planned for this kernel.
    pub(super) fn suits(&self, kernel: &Reflection) -> bool {
        kernel.bindings.len() == self.buffers.len()
            && kernel.workgroup_size == self.workgroup_size
            && kernel.bindings.iter().zip(&self.buffers).all(|(binding, held)| {
                (binding.usage.used, binding.usage.written.is_some()) == (held.used, held.written)
                    && !(held.split && (binding.uniform || binding.usage.beyond_rows.is_some()))
            })
    }
}
