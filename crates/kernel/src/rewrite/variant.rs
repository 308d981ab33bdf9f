//! All of a pass that its rewritten kernel depends on. Sizes reach the kernel through its
//! parameters, so jobs of one variant can share a compiled kernel.

use pitchin_core::{
    Plan, Reflection,
    id::BindingIndex,
    plan::{Pass, Role},
};

/// What the rewrite needs to know of a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variant {
    pub(super) workgroup_size: [u32; 3],
    pub(super) status_host: Option<BindingIndex>,
    pub(super) buffers: Vec<Held>,
}

/// How a task holds the buffer behind a binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Held {
    used: bool,
    pub(super) written: bool,
    /// Whether the task has only its own rows.
    pub(super) split: bool,
    /// Whether it is a list whose entries each have a key.
    pub(super) keyed: bool,
    /// Whether the buffer's size was a guess.
    pub(super) guessed: bool,
    /// Whether it has so many rows that a negative index, taken as unsigned, may be one of them.
    pub(super) vast: bool,
}

impl Variant {
    /// The variant that one of a plan's passes is of.
    pub fn of(plan: &Plan, pass: &Pass) -> Self {
        let buffers = pass.views.iter().map(|view| {
            let Some(view) = view else { return Held::default() };
            let buffer = &plan.buffers[view.buffer];
            Held {
                used: true,
                written: view.written,
                split: matches!(buffer.role, Role::Split { .. }),
                keyed: matches!(buffer.role, Role::Append { keyed: true, .. }),
                guessed: buffer.guessed,
                vast: view.rows.len > 1 << 31,
            }
        });
        Self {
            workgroup_size: pass.workgroup_size,
            status_host: pass.status_host,
            buffers: buffers.collect(),
        }
    }

    /// Plans come from a broker, which a worker does not trust to have planned for this kernel.
    pub(super) fn suits(&self, kernel: &Reflection) -> bool {
        kernel.bindings.len() == self.buffers.len()
            && kernel.workgroup_size == self.workgroup_size
            && (0..).zip(&kernel.bindings).zip(&self.buffers).all(|((index, binding), held)| {
                (binding.usage.used, binding.usage.written.is_some()) == (held.used, held.written)
                    && !(held.split && (binding.uniform || binding.usage.beyond_rows.is_some()))
                    && (!held.keyed || kernel.appends.iter().any(|it| it.list == index))
            })
    }
}
