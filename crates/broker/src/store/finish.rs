//! Completes the outputs of the items that are ready with what no task returned as such: the fold
//! of each reduce buffer and each total, and whatever the kernels left as it started.

use std::ops::Range;

use bytes::Bytes;
use pitchin_core::{
    Plan,
    blob::{self, Blob, Slice},
    fold::{self, Folder},
    id::BufferIndex,
    job::{Ready, State},
    limits::SMALL_BYTES,
    plan::{Buffer, Role},
};
use rusqlite::params;

use super::{StoreError, key, tensors, write::Change};
use crate::record::{Chunk, Ended, Tensor};

/// Whether the tasks return the outputs just as they are kept.
pub(super) fn is_whole(plan: &Plan) -> bool {
    let mut outputs = plan.buffers.iter().filter(|buffer| buffer.output.is_some());
    !plan.streams() && outputs.all(|it| !it.is_folded() && it.returned(plan.items) == (0..it.bytes))
}

impl Change<'_> {
    /// Makes ready what a job has so far.
    pub(super) fn snapshot(&mut self, plan: &Plan, fold: bool) -> Result<Ready, StoreError> {
        let mut ready = self.advance(plan)?;
        if plan.overflowed(&ready).is_some() {
            return Ok(Ready::default());
        }
        // An item that fails its job is no part of what a submitter asks for.
        let good = ready.items - u64::from(plan.has_failed(&ready));
        if ready.items > 0 {
            self.complete(plan, fold.then_some(Tensor::Snapshot(good)), &mut ready)?;
        }
        Ok(ready)
    }

    /// Settles what a job that is over keeps, and notes that in its status.
    pub(super) fn finish(&mut self, plan: &Plan, ended: &mut Ended) -> Result<(), StoreError> {
        let status = &mut ended.status;
        let is_done = status.phase.state() == State::Done;
        let mut gather = || {
            let mut ready = match is_done && !plan.streams() {
                true => Ready { items: plan.items, ..Ready::default() },
                false => self.advance(plan)?,
            };
            if !is_done && (ready.items == 0 || plan.overflowed(&ready).is_some()) {
                return Ok(Default::default());
            }
            plan.measure(&mut ready);
            let notices = self.complete(plan, Some(Tensor::Output), &mut ready)?;
            Ok::<_, StoreError>((ready, notices))
        };
        // What is wrong with a job must not keep it from ending.
        let (ready, notices) = if is_done { gather()? } else { gather().unwrap_or_default() };
        status.notices.extend(notices);
        status.ready = ready;

        let sizes = status.ready.bytes.iter().copied().enumerate();
        let outputs = sizes.filter(|&(index, _)| plan.buffers[index].output.is_some());
        if is_done && outputs.clone().map(|(_, bytes)| bytes).sum::<u64>() <= SMALL_BYTES {
            for slice in outputs.flat_map(|(index, bytes)| blob::slices(index, 0..bytes)) {
                let bytes = self.read(Tensor::Output, &slice)?;
                ended.small_outputs.push((slice, bytes));
            }
        }
        Ok(())
    }

    /// Puts what is folded in the tensor `folded`, if any, and returns the notices that come of it.
    fn complete(
        &mut self,
        plan: &Plan,
        folded: Option<Tensor>,
        ready: &mut Ready,
    ) -> Result<Vec<String>, StoreError> {
        let mut notices = Vec::new();
        for (index, buffer) in plan.buffers.iter().enumerate() {
            let Some(name) = &buffer.output else { continue };
            let Some(folded) = folded.or((!buffer.is_folded()).then_some(Tensor::Output)) else {
                continue;
            };
            let result = match (&buffer.role, buffer.total()) {
                (_, Some(total)) => {
                    let mut subtotal = Vec::new();
                    self.for_each_copy(index, ready.items, |copy| {
                        subtotal = total.merge(&subtotal, copy)?;
                        Ok(())
                    })?;
                    total.finish(&subtotal)?
                }
                // With entries to stop at, the only such output is their counter.
                (Role::Reduce(_) | Role::Whole, _) if plan.has_enough(ready) => {
                    self.run(
                        "DELETE FROM chunks WHERE job = ? AND buffer = ? AND tensor = ?",
                        params![key(self.job), index, tensors::code(folded)],
                    )?;
                    (ready.entries as u32).to_le_bytes().into()
                }
                (Role::Reduce(folds), _) => {
                    let start = blob::slices(index, 0..buffer.bytes);
                    let start = start.map(|slice| self.starting_value(buffer, &slice));
                    let mut folder =
                        Folder::new(folds, start.collect::<Result<Vec<_>, _>>()?.concat());
                    self.for_each_copy(index, ready.items, |copy| {
                        let is_whole = copy.len() as u64 == buffer.bytes;
                        is_whole.then(|| folder.add(copy)).ok_or(StoreError::Missing)
                    })?;
                    let (result, wrapped) = folder.finish();
                    notices.extend(wrapped.then(|| fold::wrap_notice(name)));
                    result
                }
                (Role::Append { .. } | Role::Own { .. } | Role::Outcomes | Role::Failures, _) => {
                    continue;
                }
                _ => {
                    let returned = buffer.returned(ready.items);
                    let is_partial = buffer.role.is_written() && ready.items < plan.items;
                    ready.bytes[index] = if is_partial { returned.end } else { buffer.bytes };
                    let kept = [0..returned.start, returned.end..ready.bytes[index]];
                    for slice in kept.into_iter().flat_map(|bytes| blob::slices(index, bytes)) {
                        let bytes = self.starting_value(buffer, &slice)?;
                        self.put(Tensor::Output, slice, bytes)?;
                    }
                    continue;
                }
            };
            let result = Bytes::from(result);
            ready.bytes[index] = result.len() as u64;
            for slice in blob::slices(index, 0..result.len() as u64) {
                let Range { start, end } = slice.bytes;
                self.put(folded, slice, result.slice(start as usize..end as usize))?;
            }
        }
        Ok(notices)
    }

    /// Visits what each task among the first `items` returned of a folded buffer, if anything.
    fn for_each_copy(
        &self,
        buffer: BufferIndex,
        items: u64,
        mut visit: impl FnMut(&[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut select = self.database.prepare_cached(
            "SELECT tensor, sum(size) FROM chunks
             WHERE job = ? AND buffer = ? AND tensor >= 0 AND tensor < ? GROUP BY tensor",
        )?;
        for copy in select.query_map(params![key(self.job), buffer, items], |row| row.try_into())? {
            let (first_item, bytes) = copy?;
            let parts = blob::slices(buffer, 0..bytes)
                .map(|part| self.read(Tensor::Copy(first_item), &part));
            visit(&parts.collect::<Result<Vec<_>, _>>()?.concat())?;
        }
        Ok(())
    }

    fn starting_value(&self, buffer: &Buffer, slice: &Slice) -> Result<Bytes, StoreError> {
        if buffer.input {
            self.read(Tensor::Input, slice)
        } else {
            Ok(vec![0; slice.size() as usize].into())
        }
    }

    pub(super) fn read(&self, tensor: Tensor, slice: &Slice) -> Result<Bytes, StoreError> {
        tensors::join(self.blobs, tensors::chunks(self.database, self.job, tensor, slice)?, slice)
    }

    /// Adds a chunk, unless a snapshot has added the same one.
    fn put(&mut self, tensor: Tensor, slice: Slice, bytes: Bytes) -> Result<(), StoreError> {
        let (chunk, apart) = Chunk::new(tensor, slice, Blob::new(bytes));
        let known = tensors::chunks(self.database, self.job, tensor, &chunk.slice)?;
        if known.iter().any(|known| (&known.slice, known.hash) == (&chunk.slice, chunk.hash)) {
            return Ok(());
        }
        apart.map_or(Ok(()), |blob| self.hold(&blob))?;
        tensors::insert(self.database, self.job, &[chunk])
    }
}
