//! Takes a job's outputs as they come, and hands them on as plain numbers, runs and failures.

use std::task::{Context, Poll};

use futures::{
    FutureExt,
    future::{self, LocalBoxFuture, MaybeDone},
};
use pitchin_core::{
    Plan,
    command::Outcome,
    id::BufferIndex,
    layout::Type,
    plan::{Buffer, Role},
    task::Failure,
    text,
};
use serde::{Deserialize, Serialize};

use crate::{
    Labels, Outputs,
    data::{self, DataError, Encoder, Plain},
    request::RequestError,
    results::{Entries, Frames},
};

/// What one of a job's outputs is, once it is stacked, summed or made a list of.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    name: String,
    ty: Type,
    /// That of its runtime-sized array. A list may stay shorter.
    shape: Vec<u64>,
    /// Whether it is a list.
    pub is_list: bool,
}

impl Layout {
    /// The formats that can hold it.
    pub fn formats(&self) -> impl Iterator<Item = &'static str> {
        let all = ["npy", "safetensors", "json", "png", "bin"];
        all.into_iter().filter(|format| self.encoder(format).is_ok())
    }

    /// The file that holds the numbers of its [arrays](Plain::all), the first of which has `rows`.
    pub fn file(mut self, format: &str, rows: u64, all: &[Vec<u8>]) -> Result<Vec<u8>, DataError> {
        if self.is_list {
            self.shape = vec![rows];
        }
        let mut encoder = self.encoder(format)?;
        let mut binding = vec![0; self.ty.size(self.shape.iter().product()) as usize];
        for (array, numbers) in self.arrays().iter().zip(all) {
            array.pack(numbers, &mut binding)?;
        }
        encoder.write(&binding)?;
        encoder.finish()
    }

    fn encoder(&self, format: &str) -> Result<Encoder<Vec<u8>>, DataError> {
        let Self { name, ty, shape, .. } = self;
        Encoder::new(Vec::new(), &format!("{name}.{format}"), name, ty, shape)
    }

    fn arrays(&self) -> Vec<Plain> {
        Plain::all(&self.name, &self.ty, &self.shape)
    }
}

/// One output on its way.
pub struct Output {
    /// What it is.
    pub layout: Layout,
    /// What it becomes.
    pub arrays: Vec<Plain>,
    buffer: BufferIndex,
    entries: Option<Entries>,
    came: u64,
}

impl Output {
    fn new(
        plan: &Plan,
        index: BufferIndex,
        name: &str,
        labels: &Labels,
    ) -> Result<Self, DataError> {
        let buffer @ Buffer { ty, shape, role, rows, .. } = &plan.buffers[index];
        let entries =
            matches!(role, Role::Append { .. }).then(|| Entries::new(plan, buffer, labels));
        let (ty, shape) = match (&entries, role) {
            (Some(entries), _) => {
                let room = rows.len.saturating_mul(if plan.is_each() { plan.items } else { 1 });
                let wanted = plan.list.as_ref().and_then(|list| list.stop_after);
                (entries.ty.clone(), vec![wanted.unwrap_or(room)])
            }
            (_, Role::Own { reduce: None, .. }) => data::stacked(ty, shape, plan.items)
                .map_err(|problem| DataError::new(format!("stack `{name}`"), problem))?,
            _ => (buffer.total().map_or(ty.clone(), |total| total.result_type()), shape.clone()),
        };
        let layout = Layout { name: name.into(), ty, shape, is_list: entries.is_some() };
        Ok(Self { arrays: layout.arrays(), layout, buffer: index, entries, came: 0 })
    }
}

/// The next part of a job's results.
pub enum Piece<'a> {
    /// The next bytes of the array of this name.
    Numbers(&'a str, &'a [u8]),
    /// What the run for this item has written.
    Run(u64, Outcome),
    /// An item has failed, in a job that keeps going.
    Failure(&'a Failure),
    /// All pieces so far are void.
    Restart,
}

/// Hands on a job's results.
pub struct Arrays<'a> {
    /// The outputs that are wanted.
    pub outputs: Vec<Output>,
    /// Whether the job holds nothing else.
    pub takes_all: bool,
    plan: &'a Plan,
    labels: &'a Labels,
    take: &'a dyn Fn(Piece<'_>),
    unwanted: MaybeDone<LocalBoxFuture<'static, ()>>,
    wants_runs: bool,
    outcomes: Frames<Outcome>,
    /// The item whose outcome is next.
    item: u64,
    failures: Frames<Failure>,
    /// In ascending order.
    failed: Vec<u64>,
}

impl<'a> Arrays<'a> {
    /// Gives `take` the outputs that have these `names`, or all. `unwanted` cancels the job.
    pub fn new(
        (plan, labels): (&'a Plan, &'a Labels),
        names: Option<&[String]>,
        take: &'a dyn Fn(Piece<'_>),
        unwanted: LocalBoxFuture<'static, ()>,
    ) -> Result<Self, RequestError> {
        let (mut outputs, mut kept) = (Vec::new(), Vec::new());
        for (index, buffer) in plan.buffers.iter().enumerate() {
            let name = match (&buffer.role, &buffer.output) {
                (Role::Outcomes, _) => "stdout",
                (Role::Failures, _) | (_, None) => continue,
                (_, Some(name)) => name,
            };
            kept.push(name);
            if plan.command.is_none() && names.is_none_or(|all| all.iter().any(|it| it == name)) {
                outputs.push(Output::new(plan, index, name, labels)?);
            }
        }
        if let Some(name) = names.into_iter().flatten().find(|name| !kept.contains(&name.as_str()))
        {
            return Err(RequestError::NotKept { name: name.clone(), kept: text::names(kept) });
        }
        let (unwanted, wants_runs) = (future::maybe_done(unwanted), names != Some(&[]));
        let takes_all =
            if plan.command.is_some() { wants_runs } else { outputs.len() == kept.len() };
        let (outcomes, item, failures, failed) = Default::default();
        Ok(Self {
            outputs,
            takes_all,
            plan,
            labels,
            take,
            unwanted,
            wants_runs,
            outcomes,
            item,
            failures,
            failed,
        })
    }

    fn write_output(&mut self, buffer: BufferIndex, bytes: &[u8]) -> Result<(), DataError> {
        let Some(output) = self.outputs.iter_mut().find(|it| it.buffer == buffer) else {
            return Ok(());
        };
        // The rows of an item that ends its job are zeroes, and no result.
        let (stacked, last) = (&self.plan.buffers[buffer], self.failed.first());
        let last = last.filter(|_| !self.plan.keep_going && output.entries.is_none());
        let left = last.map_or(u64::MAX, |item| (item * stacked.bytes).saturating_sub(output.came));
        let bytes = &bytes[..left.min(bytes.len() as u64) as usize];
        output.came += bytes.len() as u64;

        let entries = output.entries.as_mut().map(|entries| entries.push(bytes));
        for array in &mut output.arrays {
            let numbers = array.push(entries.as_deref().unwrap_or(bytes))?;
            if !numbers.is_empty() {
                (self.take)(Piece::Numbers(&array.name, &numbers));
            }
        }
        Ok(())
    }
}

impl Outputs for Arrays<'_> {
    fn wants(&self, buffer: BufferIndex) -> bool {
        match self.plan.buffers[buffer].role {
            Role::Failures => true,
            Role::Outcomes => self.wants_runs,
            _ => self.outputs.iter().any(|output| output.buffer == buffer),
        }
    }

    fn write(&mut self, buffer: BufferIndex, bytes: &[u8]) -> Result<(), DataError> {
        match self.plan.buffers[buffer].role {
            Role::Failures => {
                for failure in self.failures.push(bytes)? {
                    self.failed.push(failure.item);
                    if self.plan.keep_going {
                        (self.take)(Piece::Failure(&failure));
                    }
                }
            }
            Role::Outcomes => {
                for outcome in self.outcomes.push(bytes)? {
                    if self.failed.binary_search(&self.item).is_err() {
                        (self.take)(Piece::Run(self.item, outcome));
                    }
                    self.item += 1;
                }
            }
            _ => self.write_output(buffer, bytes)?,
        }
        Ok(())
    }

    fn is_eager(&self) -> bool {
        self.outputs.iter().any(|output| !self.plan.buffers[output.buffer].is_folded())
    }

    fn restart(&mut self) {
        for output in &mut self.outputs {
            let again = Output::new(self.plan, output.buffer, &output.layout.name, self.labels);
            *output = again.expect("it was made so before");
        }
        (self.failures, self.failed) = Default::default();
        (self.take)(Piece::Restart);
    }

    fn poll_unwanted(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.unwanted.poll_unpin(cx)
    }
}
