//! Puts results in order. A task's entries, outcomes and failures have no place in their output
//! until all the tasks before it are in.

use bytes::Buf;
use pitchin_core::{
    Plan,
    blob::{self, Slice},
    id::BufferIndex,
    job::Ready,
    plan::Role,
    records,
    task::Failure,
};
use rusqlite::params;

use super::{StoreError, key, tensors, write::Change};
use crate::record::Tensor;

impl Change<'_> {
    /// Makes ready all the results that can be, up to those that settle the job.
    pub(super) fn advance(&mut self, plan: &Plan) -> Result<Ready, StoreError> {
        let job = key(self.job);
        let mut select = self.database.prepare_cached("SELECT ready FROM jobs WHERE id = ?")?;
        let mut ready = super::load::ready(select.query_one([job], |row| row.get(0))?)?;
        ready.bytes.resize(plan.buffers.len(), 0);

        let mut select = self.database.prepare_cached(
            "SELECT first, past, entries, failures FROM tasks
             WHERE job = ? AND first >= ? ORDER BY first",
        )?;
        for task in select.query_map(params![job, ready.items], |row| row.try_into())? {
            let (first, past, entries, failures): (u64, u64, u64, u64) = task?;
            if first != ready.items || plan.has_enough(&ready) || plan.has_failed(&ready) {
                break;
            }
            for (index, buffer) in plan.returned() {
                match buffer.role {
                    Role::Append { .. } if entries > 0 => {}
                    Role::Failures if failures > 0 => {}
                    Role::Outcomes => {}
                    _ => continue,
                }
                ready.bytes[index] += self.link(index, first, ready.bytes[index])?;
            }
            (ready.items, ready.entries) = (past, ready.entries + entries);
            ready.failures += failures;
        }
        plan.measure(&mut ready);
        if plan.has_enough(&ready) && ready.failures > 0 {
            self.drop_late_failures(plan, &mut ready)?;
        }
        let text = serde_json::to_string(&ready)?;
        self.run("UPDATE jobs SET ready = ? WHERE id = ?", params![text, job])?;
        Ok(ready)
    }

    /// Moves what the task at `first` returned of a buffer to `offset` in its output.
    fn link(&self, buffer: BufferIndex, first: u64, offset: u64) -> Result<u64, StoreError> {
        let mut update = self.database.prepare_cached(
            "UPDATE chunks SET tensor = ?, start = start + ?
             WHERE job = ? AND buffer = ? AND tensor = ? RETURNING size",
        )?;
        let [output, copy] = [Tensor::Output, Tensor::Copy(first)].map(tensors::code);
        let sizes = update
            .query_map(params![output, offset, key(self.job), buffer, copy], |row| {
                row.get::<_, u64>(0)
            })?;
        Ok(sizes.sum::<Result<_, _>>()?)
    }

    /// Leaves out the failures of items after the one with the last entry that is wanted. Whether
    /// those ran at all depends on the cut.
    fn drop_late_failures(&self, plan: &Plan, ready: &mut Ready) -> Result<(), StoreError> {
        let indices =
            plan.list.as_ref().map(|list| list.buffer).zip(plan.buffer_with(&Role::Failures));
        let (list, failures) = indices.ok_or(StoreError::Missing)?;
        let start = ready.bytes[list] - plan.buffers[list].entry_bytes();
        let last = self
            .read(Tensor::Output, &Slice { buffer: list, bytes: start..start + 8 })?
            .get_u64_le();
        let (mut reader, all) =
            (records::Reader::default(), std::mem::take(&mut ready.bytes[failures]));
        ready.failures = 0;
        for slice in blob::slices(failures, 0..all) {
            reader.push(&self.read(Tensor::Output, &slice)?);
            while let Some(failure) = reader.pop::<Failure>().map_err(|_| StoreError::Missing)? {
                if failure.item < last {
                    ready.failures += 1;
                    ready.bytes[failures] += records::framed([failure]).len() as u64;
                }
            }
        }
        Ok(())
    }

    /// The first failure among the items that are `ready`.
    pub(super) fn first_failure(&self, plan: &Plan, ready: &Ready) -> Result<Failure, StoreError> {
        let index = plan.buffer_with(&Role::Failures).ok_or(StoreError::Missing)?;
        let slice = blob::slices(index, 0..ready.bytes[index]).next().ok_or(StoreError::Missing)?;
        let mut reader = records::Reader::default();
        reader.push(&self.read(Tensor::Output, &slice)?);
        reader.pop().ok().flatten().ok_or(StoreError::Missing)
    }
}
