//! Looks at what was read back of a batch's pieces, and makes each task's result of that.

use std::{collections::BTreeMap, ops::Range, rc::Rc};

use bytes::{Buf, Bytes};
use pitchin_core::{
    fold::Folder,
    id::BufferIndex,
    plan::{Buffer, List, Role},
    records,
    reflection::{Fault, FaultKind, Overrun},
    task::{Failure, Tally, TaskResult, Verdict},
};
use pitchin_kernel::abi::Status;

use super::{Batch, RunError, batch::Holds, cache::Compiled};
use crate::Device;

/// What a round of a batch has read back.
pub(super) struct Harvest<'a, D: Device> {
    batch: &'a Batch,
    /// The kernel of each pass.
    passes: &'a [Rc<Compiled<D>>],
    /// By their column, and their offset there.
    reads: BTreeMap<(Holds, u64), Bytes>,
    /// The columns whose cells begin with a status.
    hosts: Vec<Holds>,
}

/// What the pieces of one task appended.
#[derive(Default)]
struct Appended {
    entries: Vec<u8>,
    /// With those that the list had no room for.
    count: u64,
    failures: Vec<Failure>,
}

impl<'a, D: Device> Harvest<'a, D> {
    /// `reads` are what a device gave for the regions that were `asked` for.
    pub(super) fn new(
        batch: &'a Batch,
        passes: &'a [Rc<Compiled<D>>],
        asked: Vec<(Holds, Range<u64>)>,
        reads: Vec<Bytes>,
    ) -> Result<Self, RunError> {
        let sizes = asked.iter().map(|(_, bytes)| bytes.end - bytes.start);
        if !sizes.eq(reads.iter().map(|read| read.len() as u64)) {
            return Err(RunError::Unfinished);
        }
        let reads = asked.into_iter().map(|(holds, bytes)| (holds, bytes.start)).zip(reads);
        let hosts =
            batch.columns.iter().filter(|(holds, it)| **holds == Holds::Status || it.prefix > 0);
        Ok(Self {
            batch,
            passes,
            reads: reads.collect(),
            hosts: hosts.map(|(&it, _)| it).collect(),
        })
    }

    fn status(&self, piece: usize) -> Status {
        let statuses = self.hosts.iter().filter_map(|&holds| {
            let start = self.batch.columns[&holds].cell(piece).start;
            let ((_, offset), read) = self.reads.range((holds, 0)..=(holds, start)).next_back()?;
            Some(Status::read(&read[(start - offset) as usize..]))
        });
        statuses.fold(Status::default(), Status::and)
    }

    fn fault(&self, status: Status) -> Option<Fault> {
        self.passes.get(status.pass()?)?.kernel.fault(status)
    }

    /// The first of these pieces to have no result, with its overrun and the fault that voids it.
    pub(super) fn trouble(
        &self,
        mut pieces: Range<usize>,
    ) -> Option<(usize, Option<Overrun>, Option<Fault>)> {
        pieces.find_map(|piece| {
            let status = self.status(piece);
            let (overrun, fault) =
                (status.overrun(), self.fault(status).filter(|it| it.voids_task()));
            (overrun.is_some() || fault.is_some()).then_some((piece, overrun, fault))
        })
    }

    /// The result of each task, after the last round. Each piece must have left a mark for each
    /// dispatch that was `launched` on it.
    pub(super) fn results(&self, launched: &[u32]) -> Result<Vec<TaskResult>, RunError> {
        if launched.iter().enumerate().any(|(piece, &count)| self.status(piece).marks != count) {
            return Err(RunError::Unfinished);
        }
        self.batch.tasks.iter().map(|pieces| self.result(pieces.clone())).collect()
    }

    fn result(&self, mut pieces: Range<usize>) -> Result<TaskResult, RunError> {
        let plan = &self.batch.plan;
        let statuses = pieces.clone().map(|piece| self.status(piece));
        let fault = self.fault(statuses.fold(Status::default(), Status::and));
        let mut appended = Appended::default();
        if let Some(list) = &plan.list
            && let Some(gaps) = self.append(list, &mut pieces, &mut appended)?
        {
            return Ok(TaskResult::void(Some(gaps)));
        }
        let Appended { entries, count, failures } = appended;
        let (first, last) = (&self.batch.pieces[pieces.start], &self.batch.pieces[pieces.end - 1]);
        let tally = Tally {
            items: last.end - first.start,
            entries: count,
            failures: failures.len() as u64,
        };
        let entries = Bytes::from(entries);
        let outputs = plan.returned().map(|(index, buffer)| match buffer.role {
            Role::Append { .. } => entries.clone(),
            Role::Failures => records::framed(&failures).into(),
            _ => self.output(index, buffer, pieces.clone(), &failures),
        });
        Ok(TaskResult { fault, tally: plan.streams().then_some(tally), outputs: outputs.collect() })
    }

    /// Where a piece's part of a buffer is in the read of its column, header aside.
    fn body(&self, index: BufferIndex, piece: usize) -> Range<usize> {
        let (buffer, items) = (&self.batch.plan.buffers[index], &self.batch.pieces[piece]);
        let start = self.batch.columns[&Holds::Buffer(index)].start(piece);
        start + buffer.header().end as usize..start + buffer.cell_bytes(items) as usize
    }

    fn read(&self, index: BufferIndex, piece: usize) -> &[u8] {
        &self.reads[&(Holds::Buffer(index), 0)][self.body(index, piece)]
    }

    /// Gathers the entries of some pieces, which end with the first that fails its job. Returns a
    /// fault if the list shows that it cannot be cut.
    fn append(
        &self,
        list: &List,
        pieces: &mut Range<usize>,
        appended: &mut Appended,
    ) -> Result<Option<Fault>, RunError> {
        let (plan, all) = (&self.batch.plan, &self.batch.pieces[pieces.clone()]);
        let buffer = &plan.buffers[list.buffer];
        let Role::Append { keyed, numbered } = buffer.role else { return Err(RunError::Unsound) };
        for (piece, items) in pieces.clone().zip(all) {
            let count =
                (&self.read(list.counter, piece)[list.offset as usize..]).get_u32_le().into();
            let overflows = count > buffer.rows.len;
            if overflows && (plan.is_each() || list.stop_after.is_some()) {
                if !plan.is_each() && (all.len() > 1 || items.end - items.start > 1) {
                    return Err(RunError::Crowded);
                }
                let verdict = Verdict::Overflow { list: buffer.name.clone(), needed: count };
                appended.failures.push(Failure::new(items.start, verdict, &[]));
                if plan.keep_going {
                    continue;
                }
                pieces.end = piece + 1;
                break;
            }
            let rows = &self.read(list.buffer, piece)[buffer.rows.offset as usize..];
            let mut rows = rows.chunks_exact(buffer.device_stride() as usize);
            let mut entries: Vec<_> =
                rows.by_ref().take(count.min(buffer.rows.len) as usize).collect();
            if keyed && !overflows {
                let is_written = |row: &[u8]| key(row) != [0; 4];
                if entries.iter().all(|row| is_written(row)) && !rows.any(is_written) {
                    // The entries of one invocation have one key, and are in order already.
                    entries.sort_by_key(|row| key(row));
                } else if plan.is_cut() {
                    return Ok(self.gaps(list));
                }
            }
            for entry in entries {
                appended
                    .entries
                    .extend(numbered.then(|| items.start.to_le_bytes()).iter().flatten());
                appended.entries.extend(&entry[..buffer.rows.stride as usize]);
            }
            appended.count += count;
        }
        Ok(None)
    }

    fn gaps(&self, list: &List) -> Option<Fault> {
        self.batch.plan.passes.iter().enumerate().find_map(|(pass, planned)| {
            let (binding, _) = planned.bound().find(|(_, view)| view.buffer == list.buffer)?;
            let line = self.passes[pass].reflection.bindings[binding].usage.written?;
            Some(Fault { kind: FaultKind::Gaps, pass, binding: Some(binding), line })
        })
    }

    /// What a task returns of a buffer, from those of its `pieces`.
    fn output(
        &self,
        index: BufferIndex,
        buffer: &Buffer,
        pieces: Range<usize>,
        failures: &[Failure],
    ) -> Bytes {
        let (body, read) = (|piece| self.body(index, piece), |piece| self.read(index, piece));
        let has_failed = |piece: &usize| {
            let item = self.batch.pieces[*piece].start;
            failures.binary_search_by_key(&item, |failure| failure.item).is_ok()
        };
        if let Some(total) = buffer.total() {
            let good: Vec<_> = pieces.filter(|piece| !has_failed(piece)).map(read).collect();
            return total.subtotal(&good).into();
        }
        let is_joined = |piece: usize| body(piece - 1).end == body(piece).start;
        match &buffer.role {
            Role::Reduce(folds) if pieces.len() > 1 => {
                let mut folder = Folder::new(folds, read(pieces.start).into());
                pieces.skip(1).for_each(|piece| folder.add(read(piece)));
                folder.finish().0.into()
            }
            _ if failures.is_empty() && pieces.clone().skip(1).all(is_joined) => {
                let all = &self.reads[&(Holds::Buffer(index), 0)];
                all.slice(body(pieces.start).start..body(pieces.end - 1).end)
            }
            _ => {
                let mut joined = Vec::with_capacity(body(pieces.start).len() * pieces.len());
                for piece in pieces {
                    match has_failed(&piece) {
                        true => joined.resize(joined.len() + body(piece).len(), 0),
                        false => joined.extend(read(piece)),
                    }
                }
                joined.into()
            }
        }
    }
}

/// Who wrote a row of a keyed list. All zero if nobody did.
fn key(row: &[u8]) -> [u32; 4] {
    let mut key = &row[row.len() - List::KEY_BYTES as usize..];
    [(); 4].map(|()| key.get_u32_le())
}
