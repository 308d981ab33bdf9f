//! A lease that has not been answered in full, and what is due of it next.

use std::time::Instant;

use pitchin_core::{
    Plan,
    blob::{self, Slice},
    plan::{Items, Return, Role},
    task::Tally,
    wire::Lease,
};

use crate::record::{Chunk, Tensor};

#[derive(Debug)]
pub(super) struct Active {
    pub(super) lease: Lease,
    /// `None` if it is from an earlier connection, and so says nothing about the device's pace.
    pub(super) given: Option<Instant>,
    /// The fetches that its input takes. More show no progress, or they could hold it for ever.
    pub(super) fetches: usize,
    /// The items from the current task on.
    pub(super) rest: Items,
    /// What the current task has announced, with the size of each buffer that it returns.
    pub(super) manifest: Option<(Tally, Vec<u64>)>,
    /// The current task's output so far.
    pub(super) parts: Vec<Chunk>,
}

impl Active {
    pub(super) fn new(lease: Lease, plan: &Plan, given: Option<Instant>) -> Self {
        let fetches = plan.inputs_of(&lease.items).count();
        Self { rest: lease.items.clone(), lease, given, fetches, manifest: None, parts: Vec::new() }
    }

    pub(super) fn current_task(&self) -> Items {
        self.rest.start..self.rest.end.min(self.rest.start + self.lease.task_size)
    }

    /// Takes the current task's manifest, unless no such task can have it, and returns the items
    /// that the lease gives up by it.
    pub(super) fn announce(&mut self, plan: &Plan, tally: Tally, sizes: Vec<u64>) -> Option<Items> {
        let task = self.current_task();
        let is_short = tally.items < task.end - task.start;
        let run = task.start..task.start.checked_add(tally.items).filter(|&end| end <= task.end)?;
        let may_lose_entries = !plan.is_each() && plan.list.as_ref()?.stop_after.is_none();
        let fits = plan.returned().zip(&sizes).all(|((_, buffer), &size)| {
            let is_told = match buffer.role {
                Role::Append { .. } => {
                    let all = tally.entries.saturating_mul(buffer.entry_bytes());
                    let is_part =
                        size % buffer.entry_bytes() == 0 && tally.entries > buffer.rows.len;
                    size == all || (may_lose_entries && is_part && size < all)
                }
                Role::Failures => (size > 0) == (tally.failures > 0),
                _ => true,
            };
            is_told
                && match buffer.returns(&run) {
                    Return::Rows(rows) => size == rows.end - rows.start,
                    Return::Copy => size == buffer.bytes,
                    Return::AtMost(most) => size <= most,
                }
        });
        let is_sound = (run.is_empty() || (fits && sizes.len() == plan.returned().count()))
            && tally.failures <= tally.items
            && tally.entries <= tally.items.saturating_mul(u32::MAX.into()).min(1 << 48)
            && (plan.is_each() || !is_short);
        if !is_sound || self.manifest.replace((tally, sizes)).is_some() {
            return None;
        }
        let end = if is_short { run.end } else { self.rest.end };
        self.lease.items.end = end;
        Some(end..std::mem::replace(&mut self.rest.end, end))
    }

    /// Where the current task's next part belongs, unless it has them all.
    pub(super) fn next_part(&self, plan: &Plan) -> Option<(Tensor, Slice)> {
        let task = self.current_task();
        let mut parts = plan.returned().enumerate().flat_map(|(position, (index, buffer))| {
            let announced = || self.manifest.as_ref().map_or(0, |(_, sizes)| sizes[position]);
            let (tensor, bytes) = match buffer.returns(&task) {
                Return::Rows(rows) => (Tensor::Output, rows),
                Return::Copy => (Tensor::Copy(task.start), 0..buffer.bytes),
                Return::AtMost(_) => (Tensor::Copy(task.start), 0..announced()),
            };
            blob::pieces(0..bytes.end - bytes.start).map(move |piece| {
                let bytes = bytes.start + piece.start..bytes.start + piece.end;
                (tensor, Slice { buffer: index, bytes })
            })
        });
        parts.nth(self.parts.len())
    }
}
