//! A plan whose kernels are on a device, and the submissions that run its batches.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use bytes::Bytes;
use pitchin_core::{Plan, id::BufferIndex, plan::ALIGNMENT};
use pitchin_kernel::abi::Content;

use super::{
    Batch, RunError,
    batch::{Holds, Launch},
    cache::Compiled,
};
use crate::{
    Device, Dispatch, Region, Submission,
    memory::{Allocation, Charge},
};

/// A plan that is compiled for a device, with its shared buffers there.
pub struct Job<D: Device> {
    pub(super) serial: u64,
    pub(super) plan: Arc<Plan>,
    /// The kernel of each pass.
    pub(super) passes: Vec<Rc<Compiled<D>>>,
    pub(super) shared: BTreeMap<BufferIndex, Allocation<D>>,
    /// The cores that may have a copy of those, and the charge for all copies but the first.
    pub(super) cores: usize,
    pub(super) _copies: Charge,
    /// What every item of an each job starts its own buffers from, each part with its offset.
    pub(super) templates: RefCell<Vec<(BufferIndex, u64, Bytes)>>,
    /// Set if writing a shared buffer failed, after which no result can be trusted.
    pub(super) spoiled: RefCell<Option<RunError>>,
}

impl<D: Device> Job<D> {
    /// What it runs.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// A submission that does nothing.
    pub(super) fn submission(&self) -> Submission<'_, D> {
        let shared = self.shared.values().map(Allocation::whole).collect();
        let (writes, clears, dispatches, sequence, reads) = Default::default();
        let (job, cores) = (self.serial, self.cores);
        Submission { job, cores, slices: 1, shared, writes, clears, dispatches, sequence, reads }
    }

    /// The submission that runs `batch`. Its columns have these `allocations`, and start as `images`.
    pub(super) fn submission_of<'a>(
        &'a self,
        batch: &'a Batch,
        images: &[Bytes],
        allocations: &'a [Allocation<D>],
    ) -> Submission<'a, D> {
        let mut work =
            Submission { sequence: &batch.sequence, slices: batch.slices, ..self.submission() };
        let mut columns = BTreeMap::new();
        for (((&holds, column), allocation), image) in
            batch.columns.iter().zip(allocations).zip(images)
        {
            let all = || Region { buffer: &allocation.buffer, bytes: 0..column.bytes() };
            if image.is_empty() {
                work.clears.push(all());
            } else {
                work.writes.push((all(), image.clone()));
            }
            work.reads.extend(column.read_back.then(all));
            columns.insert(holds, (column, &allocation.buffer));
        }
        for &Launch { piece, pass, workgroups, parameters } in &batch.launches {
            let cell = |holds, position, with_prefix: bool| {
                let (column, buffer) = columns[&holds];
                let (cell, skipped) =
                    (column.cell(position), if with_prefix { 0 } else { column.prefix });
                Region { buffer, bytes: cell.start + skipped..cell.end }
            };
            let (planned, compiled) = (&self.plan.passes[pass], &self.passes[pass]);
            let bindings = compiled.kernel.slots().iter().map(|slot| match slot.content {
                Content::Parameters => cell(Holds::Parameters, parameters, false),
                Content::Status => cell(Holds::Status, piece, false),
                Content::Buffer(binding) => {
                    let view =
                        planned.views[binding].expect("the kernel was rewritten for this pass");
                    let is_host = planned.status_host == Some(binding);
                    let mut region = match self.shared.get(&view.buffer) {
                        Some(shared) => shared.whole(),
                        None => cell(Holds::Buffer(view.buffer), piece, is_host),
                    };
                    // The buffer may be larger than a device allows a uniform to be.
                    if view.uniform {
                        region.bytes.end =
                            region.bytes.start + view.bytes.next_multiple_of(ALIGNMENT);
                    }
                    region
                }
            });
            let (program, bindings) = (&compiled.program, bindings.collect());
            work.dispatches.push(Dispatch { program, bindings, workgroups, strand: piece });
        }
        work
    }
}
