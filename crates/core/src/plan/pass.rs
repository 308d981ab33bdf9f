//! One dispatch of a job, and the part of it that a task runs.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Buffer, Items, Role, Rows};
use crate::id::{BindingIndex, BufferIndex};

/// One dispatch, with the buffer behind each of its bindings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pass {
    /// Its kernel's position among the job's.
    pub kernel: usize,
    /// The invocations on each axis.
    pub grid: [u64; 3],
    /// The invocations in a workgroup on each axis.
    pub workgroup_size: [u32; 3],
    /// The axis along which it is cut, or `None` if an item runs all of it.
    pub axis: Option<usize>,
    /// One for each binding of the kernel, or `None` if its entry point never names that.
    pub views: Vec<Option<View>>,
    /// The binding at whose front the kernel's status stands, if that can have none of its own.
    pub status_host: Option<BindingIndex>,
}

/// A buffer as one binding sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// The buffer.
    pub buffer: BufferIndex,
    /// The bytes of it that the binding's type covers.
    pub bytes: u64,
    /// Its rows, in the binding's type.
    pub rows: Rows,
    /// Whether it is `var<uniform>` rather than `var<storage>`.
    pub uniform: bool,
    /// Whether this pass writes it.
    pub written: bool,
}

/// Some passes that run round and round.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cycle {
    /// Their positions in the plan.
    pub passes: Range<usize>,
    /// How many run in all.
    pub len: u64,
}

impl Pass {
    /// The bindings that the kernel uses.
    pub fn bound(&self) -> impl Iterator<Item = (BindingIndex, &View)> {
        self.views.iter().enumerate().filter_map(|(binding, view)| Some((binding, view.as_ref()?)))
    }

    /// The workgroups on each axis.
    pub fn workgroups(&self) -> [u64; 3] {
        [0, 1, 2].map(|axis| self.grid[axis].div_ceil(self.workgroup_size[axis].max(1).into()))
    }

    /// The workgroups on each axis of the task for `items`, in a job that has `all` items.
    pub fn workgroups_of(&self, items: &Items, all: u64) -> [Range<u64>; 3] {
        let workgroups = self.workgroups();
        [0, 1, 2].map(|at| {
            let layer = |item: u64| item.saturating_mul(workgroups[at] / all.max(1));
            if self.axis == Some(at) {
                layer(items.start)..layer(items.end)
            } else {
                0..workgroups[at]
            }
        })
    }

    pub(super) fn item_invocations(&self, all: u64) -> f64 {
        let axes = self.workgroups_of(&(0..1), all).into_iter().zip(self.workgroup_size);
        axes.map(|(workgroups, size)| workgroups.end as f64 * f64::from(size)).product()
    }
}

impl View {
    /// The rows that the task for `items` holds of `buffer`, in the binding's type.
    pub fn rows_of(&self, buffer: &Buffer, items: &Items) -> Range<u64> {
        if !matches!(buffer.role, Role::Split { .. }) {
            return 0..self.rows.len;
        }
        let row = |own: u64| own.saturating_mul(buffer.rows.stride) / self.rows.stride.max(1);
        let rows = buffer.rows_of(items);
        row(rows.start)..row(rows.end)
    }
}
