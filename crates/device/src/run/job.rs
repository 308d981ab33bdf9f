//! A plan whose kernels are on a device, and the submissions that run its batches.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use pitchin_core::{Plan, id::BufferIndex, plan::ALIGNMENT};
use pitchin_kernel::abi::Content;

use super::{
    Batch, RunError,
    batch::{Holds, Launch},
    cache::Compiled,
    round::Round,
    throttle::{Ration, Throttle},
};
use crate::{
    Device, Dispatch, Region, Submission,
    memory::{Allocation, Charge},
};

/// A plan that is compiled for a device, with its shared buffers there.
pub struct Job<D: Device> {
    pub(super) serial: u64,
    pub(super) plan: Arc<Plan>,
    pub(super) timeout: Duration,
    /// On a GPU, once that has been measured.
    pub(super) throttle: RefCell<Option<Throttle>>,
    /// The seconds that each item of the last batch took, or at first a guess.
    pub(super) pace: Cell<f64>,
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
    /// How each pass is dispatched for now.
    pub(super) fn rations(&self) -> Vec<Ration> {
        let unlimited = || vec![Ration::UNLIMITED; self.passes.len()];
        self.throttle.borrow().as_ref().map_or_else(unlimited, Throttle::rations)
    }

    /// A submission that does nothing.
    pub(super) fn submission(&self) -> Submission<'_, D> {
        let shared = self.shared.values().map(Allocation::whole).collect();
        let (writes, clears, dispatches, sequence, cuts, reads, stop) = Default::default();
        let (job, cores, timeout) = (self.serial, self.cores, self.timeout);
        Submission {
            job,
            cores,
            shared,
            writes,
            clears,
            dispatches,
            sequence,
            cuts,
            reads,
            timeout,
            stop,
        }
    }

    /// The submission for a `round` of `batch`, whose columns have these `allocations`. They are
    /// first set to their `images`, if there are any.
    pub(super) fn submission_of<'a>(
        &'a self,
        batch: &Batch,
        round: &'a Round,
        images: &[Bytes],
        allocations: &'a [Allocation<D>],
    ) -> Submission<'a, D> {
        let mut work =
            Submission { sequence: &round.sequence, cuts: &round.cuts, ..self.submission() };
        let columns = batch.columns.iter().zip(allocations);
        let columns: BTreeMap<_, _> =
            columns.map(|((&holds, column), held)| (holds, (column, &held.buffer))).collect();
        let region = |holds, bytes| Region { buffer: columns[&holds].1, bytes };
        for ((&holds, (column, _)), image) in columns.iter().zip(images) {
            if !image.is_empty() {
                work.writes.push((region(holds, 0..column.bytes()), image.clone()));
            } else if holds != Holds::Parameters {
                work.clears.push(region(holds, 0..column.bytes()));
            }
        }
        let parameters = region(Holds::Parameters, 0..round.parameters.len() as u64);
        work.writes.push((parameters, round.parameters.clone()));
        work.reads
            .extend(round.reads(batch).into_iter().map(|(holds, bytes)| region(holds, bytes)));
        for &Launch { piece, pass, workgroups, parameters } in &round.launches {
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
            work.dispatches.push(Dispatch { program, bindings, workgroups });
        }
        work
    }
}
