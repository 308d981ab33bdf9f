//! Makes a job's outputs of its tasks' results, which come in order.

use std::{ops::Range, sync::Arc};

use pitchin_client::{Inputs, Outputs, data::DataError, data::Problem, results::Frames};
use pitchin_core::{
    blob,
    fold::{self, Fold, Folder},
    id::BufferIndex,
    job::{Contribution, Ending, Phase, Ready, Status, Summary},
    plan::{Buffer, Revision, Role},
    records,
    reflection::Fault,
    task::{Failure, Tally, TaskResult, Verdict},
    total::NotSubtotal,
    wire::Brief,
};

/// A job, and what has come of its first items.
pub(crate) struct Gather<'a> {
    pub(crate) brief: Arc<Brief>,
    pub(crate) inputs: &'a mut dyn Inputs,
    outputs: &'a mut dyn Outputs,
    pub(crate) ready: Ready,
    /// The bytes of each output that are written.
    written: Vec<u64>,
    /// What has come of each buffer that is folded.
    folds: Vec<Folding>,
    /// The last failure, which is the first if it ends the job.
    failure: Option<Failure>,
    notices: Vec<String>,
    summary: Summary,
}

#[derive(Default)]
enum Folding {
    #[default]
    Nothing,
    Subtotal(Vec<u8>),
    Copies(Folder),
}

fn malformed(error: NotSubtotal) -> DataError {
    DataError::new("fold the job's results", Problem::Unsupported(error.to_string()))
}

impl<'a> Gather<'a> {
    pub(crate) fn new(
        brief: Arc<Brief>,
        inputs: &'a mut dyn Inputs,
        outputs: &'a mut dyn Outputs,
    ) -> Self {
        let (ready, written, folds, failure, notices) = Default::default();
        let summary = Summary { tasks: 0, workers: Vec::new() };
        let mut this =
            Self { brief, inputs, outputs, ready, written, folds, failure, notices, summary };
        this.clear();
        this
    }

    fn clear(&mut self) {
        let buffers = &self.brief.plan.buffers;
        self.written = vec![0; buffers.len()];
        self.folds = buffers.iter().map(|_| Folding::Nothing).collect();
        (self.ready, self.summary.tasks, self.summary.workers) = Default::default();
    }

    pub(crate) fn status(&self, phase: Phase) -> Status {
        let Brief { id, plan, .. } = &*self.brief;
        Status {
            job: id.job,
            items: plan.items,
            done: self.ready.items,
            revision: id.revision,
            ready: self.ready.clone(),
            notices: [&plan.notices[..], &self.notices].concat(),
            phase,
        }
    }

    /// Whether more results would change nothing.
    pub(crate) fn is_over(&self) -> bool {
        let (plan, ready) = (&self.brief.plan, &self.ready);
        ready.items == plan.items || plan.has_enough(ready) || plan.has_failed(ready)
    }

    /// Takes in a fault that a task has met.
    pub(crate) fn revise(&mut self, fault: Fault) -> Revision {
        let Brief { id, kernels, plan, .. } = Arc::make_mut(&mut self.brief);
        let revision = plan.revise(kernels, fault);
        id.revision += u32::from(revision != Revision::Unchanged);
        if revision == Revision::Restart {
            self.clear();
            self.outputs.restart();
        }
        revision
    }

    /// Takes the result of the next task, which has `items` unless its tally says otherwise.
    pub(crate) fn take(
        &mut self,
        device: &str,
        items: u64,
        TaskResult { tally, outputs, .. }: TaskResult,
    ) -> Result<(), DataError> {
        let (brief, Tally { items, entries, failures }) =
            (self.brief.clone(), tally.unwrap_or(Tally { items, ..Tally::default() }));
        let (plan, ready) = (&brief.plan, &mut self.ready);
        ready.items += items;
        ready.entries += entries;
        ready.failures += failures;
        plan.measure(ready);
        let has_enough = plan.has_enough(ready);
        self.credit(device, items);

        let mut returned: Vec<_> = plan.returned().zip(outputs).collect();
        // Whether the items after the last entry that is wanted have run depends on the cut.
        let mut last_item = u64::MAX;
        for ((index, list), bytes) in &mut returned {
            if has_enough && matches!(list.role, Role::Append { .. }) {
                bytes.truncate((self.ready.bytes[*index] - self.written[*index]) as usize);
                let item = bytes[bytes.len() - list.entry_bytes() as usize..].first_chunk();
                last_item = item.filter(|_| plan.is_each()).map_or(0, |it| u64::from_le_bytes(*it));
            }
        }
        for (index, bytes) in returned.iter().filter_map(|((index, buffer), bytes)| {
            (buffer.role == Role::Failures).then_some((*index, bytes))
        }) {
            let mut failed = Frames::<Failure>::default().push(bytes)?;
            failed.retain(|failure| failure.item < last_item);
            self.write(index, &records::framed(&failed))?;
            self.failure = failed.pop();
        }
        for ((index, buffer), bytes) in returned {
            match (&buffer.role, buffer.total()) {
                (Role::Failures, _) => {}
                (Role::Append { .. }, _) if plan.overflowed(&self.ready).is_some() => {}
                (Role::Append { .. } | Role::Outcomes | Role::Own { .. }, None) => {
                    self.write(index, &bytes)?;
                }
                (_, Some(total)) => {
                    let merged = total.merge(&self.subtotal(index), &bytes).map_err(malformed)?;
                    self.folds[index] = Folding::Subtotal(merged);
                }
                _ if has_enough => {}
                (Role::Reduce(folds), _) => {
                    let mut folder = self.folder(index, buffer, folds)?;
                    folder.add(&bytes);
                    self.folds[index] = Folding::Copies(folder);
                }
                _ => {
                    self.keep(index, buffer, buffer.returned(plan.items).start)?;
                    self.write(index, &bytes)?;
                }
            }
        }
        Ok(())
    }

    /// Ends a job that [is over](Self::is_over), with the outputs that no task returns as such.
    pub(crate) fn finish(&mut self) -> Result<Ending, DataError> {
        let (brief, ready) = (self.brief.clone(), self.ready.clone());
        let plan = &brief.plan;
        if let Some(failure) = self.failure.take().filter(|_| plan.has_failed(&ready)) {
            return Ok(Ending::ItemFailed(failure));
        }
        if let Some(list) = plan.overflowed(&ready) {
            let overflow = Verdict::Overflow { list: list.name.clone(), needed: ready.entries };
            return Ok(Ending::Failed(format!("the kernel {overflow}")));
        }
        for (index, buffer) in plan.buffers.iter().enumerate() {
            let Some(name) = &buffer.output else { continue };
            let result = match (&buffer.role, buffer.total()) {
                (_, Some(total)) => total.finish(&self.subtotal(index)).map_err(malformed)?,
                // With entries to stop at, the only such output is their counter.
                (Role::Reduce(_) | Role::Whole, _) if plan.has_enough(&ready) => {
                    (ready.entries as u32).to_le_bytes().into()
                }
                (Role::Reduce(folds), _) => {
                    let (result, wrapped) = self.folder(index, buffer, folds)?.finish();
                    self.notices.extend(wrapped.then(|| fold::wrap_notice(name)));
                    result
                }
                (Role::Append { .. } | Role::Own { .. } | Role::Outcomes | Role::Failures, _) => {
                    continue;
                }
                _ => {
                    self.keep(index, buffer, buffer.bytes)?;
                    continue;
                }
            };
            self.write(index, &result)?;
        }
        Ok(Ending::Done(self.summary.clone()))
    }

    fn credit(&mut self, device: &str, items: u64) {
        let Summary { tasks, workers } = &mut self.summary;
        *tasks += 1;
        match workers.last_mut().filter(|last| last.device == device) {
            Some(last) => last.items += items,
            None => {
                workers.push(Contribution { name: "local".into(), device: device.into(), items })
            }
        }
    }

    fn subtotal(&mut self, index: BufferIndex) -> Vec<u8> {
        match std::mem::take(&mut self.folds[index]) {
            Folding::Subtotal(subtotal) => subtotal,
            _ => Vec::new(),
        }
    }

    fn folder(
        &mut self,
        index: BufferIndex,
        buffer: &Buffer,
        folds: &[Fold],
    ) -> Result<Folder, DataError> {
        match std::mem::take(&mut self.folds[index]) {
            Folding::Copies(folder) => Ok(folder),
            _ => Ok(Folder::new(folds, self.starting_value(index, buffer, 0..buffer.bytes)?)),
        }
    }

    fn starting_value(
        &mut self,
        index: BufferIndex,
        buffer: &Buffer,
        bytes: Range<u64>,
    ) -> Result<Vec<u8>, DataError> {
        match buffer.input {
            true => self.inputs.read(&blob::Slice { buffer: index, bytes }).map(Vec::from),
            false => Ok(vec![0; (bytes.end - bytes.start) as usize]),
        }
    }

    /// Writes an output as it started, from where it stands up to `end`.
    fn keep(&mut self, index: BufferIndex, buffer: &Buffer, end: u64) -> Result<(), DataError> {
        blob::pieces(self.written[index]..end).try_for_each(|bytes| {
            let bytes = self.starting_value(index, buffer, bytes)?;
            self.write(index, &bytes)
        })
    }

    fn write(&mut self, index: BufferIndex, bytes: &[u8]) -> Result<(), DataError> {
        self.written[index] += bytes.len() as u64;
        if self.outputs.wants(index) { self.outputs.write(index, bytes) } else { Ok(()) }
    }
}
