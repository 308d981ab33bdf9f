//! Makes each task's result of what was read back of its pieces.

use std::{collections::BTreeMap, ops::Range, rc::Rc};

use bytes::{Buf, Bytes};
use pitchin_core::{
    fold::Folder,
    id::BufferIndex,
    plan::{Buffer, List, Role},
    records,
    reflection::{Fault, FaultKind},
    task::{Failure, Tally, TaskResult, Verdict},
};
use pitchin_kernel::abi::Status;

use super::{
    Batch, RunError,
    batch::{Column, Holds},
    cache::Compiled,
};
use crate::Device;

/// A batch that has run.
pub(super) struct Harvest<'a, D: Device> {
    batch: &'a Batch,
    /// The kernel of each pass.
    passes: &'a [Rc<Compiled<D>>],
    reads: BTreeMap<Holds, (&'a Column, Bytes)>,
    /// How many dispatches each piece had.
    launched: Vec<u32>,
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
    /// `reads` has one for each column that is read back.
    pub(super) fn new(batch: &'a Batch, passes: &'a [Rc<Compiled<D>>], reads: Vec<Bytes>) -> Self {
        let columns = batch.columns.iter().filter(|(_, column)| column.read_back);
        let reads = columns.zip(reads).map(|((&holds, column), read)| (holds, (column, read)));
        let mut launched = vec![0; batch.pieces.len()];
        batch.sequence.iter().for_each(|&launch| launched[batch.launches[launch].piece] += 1);
        Self { batch, passes, reads: reads.collect(), launched }
    }

    pub(super) fn results(&self) -> Result<Vec<TaskResult>, RunError> {
        self.batch.tasks.iter().map(|pieces| self.result(pieces.clone())).collect()
    }

    fn result(&self, mut pieces: Range<usize>) -> Result<TaskResult, RunError> {
        let plan = &self.batch.plan;
        let fault = self.fault(pieces.clone())?;
        if fault.is_some_and(Fault::voids_task) {
            return Ok(TaskResult { fault, ..TaskResult::default() });
        }
        let mut appended = Appended::default();
        if let Some(list) = &plan.list
            && let Some(gaps) = self.append(list, &mut pieces, &mut appended)?
        {
            return Ok(TaskResult { fault: Some(gaps), ..TaskResult::default() });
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

    /// The gravest fault of some pieces, once their marks show that they have run to their end.
    fn fault(&self, pieces: Range<usize>) -> Result<Option<Fault>, RunError> {
        let (mut gravest, mut marked) = (Status::default(), true);
        for piece in pieces {
            let hosts = self
                .reads
                .iter()
                .filter(|(holds, (column, _))| **holds == Holds::Status || column.prefix > 0);
            let statuses = hosts.map(|(_, (column, read))| {
                Status::read(&read[column.cell(piece).start as usize..])
            });
            let status = statuses.fold(Status::default(), Status::and);
            (gravest, marked) =
                (gravest.and(status), marked && status.marks == self.launched[piece]);
        }
        let fault = gravest.pass().and_then(|pass| self.passes.get(pass)?.kernel.fault(gravest));
        if marked || fault.is_some_and(Fault::voids_task) {
            Ok(fault)
        } else {
            Err(RunError::Unfinished)
        }
    }

    /// Where a piece's part of a buffer is in the read of its column, header aside.
    fn body(&self, index: BufferIndex, piece: usize) -> Range<usize> {
        let (buffer, items) = (&self.batch.plan.buffers[index], &self.batch.pieces[piece]);
        let start = self.reads[&Holds::Buffer(index)].0.start(piece);
        start + buffer.header().end as usize..start + buffer.cell_bytes(items) as usize
    }

    fn read(&self, index: BufferIndex, piece: usize) -> &[u8] {
        &self.reads[&Holds::Buffer(index)].1[self.body(index, piece)]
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
                let all = &self.reads[&Holds::Buffer(index)].1;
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
