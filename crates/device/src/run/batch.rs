//! Lays out the tasks of one submission: each buffer gets one allocation, with a cell for each task.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use pitchin_core::{
    Plan, fold,
    id::BufferIndex,
    plan::{ALIGNMENT, Buffer, Items, Role},
};
use pitchin_kernel::abi::{self, Content, Status};

use crate::{BufferKind, memory::Request};

/// Tasks of one plan that go to a device together, and the input gathered for them.
pub struct Batch {
    plan: Arc<Plan>,
    tasks: Vec<Items>,
    pub(super) columns: Vec<Column>,
    pub(super) launches: Vec<Launch>,
}

/// One allocation of a batch.
pub(super) struct Column {
    pub(super) content: Content,
    kind: BufferKind,
    cells: u64,
    /// The bytes from one cell to the next.
    pitch: u64,
    /// The bytes of status in front of each cell's buffer.
    prefix: u64,
    pub(super) read_back: bool,
    /// What the allocation starts as. Empty for zeroes.
    pub(super) image: Vec<u8>,
}

/// One dispatch of a batch. Its parameters are in the cell that has its own position.
pub(super) struct Launch {
    pub(super) task: usize,
    pub(super) workgroups: [u32; 3],
}

/// What one task read back.
pub(super) struct Readout {
    pub(super) status: Status,
    pub(super) outputs: Vec<Bytes>,
}

/// The bytes to bind for `bytes` of a buffer. WebGPU wants at least one row, even of no rows.
pub(super) fn bound_bytes(buffer: &Buffer, bytes: u64) -> u64 {
    let bytes = bytes.max(buffer.rows.offset.saturating_add(buffer.rows.stride));
    bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX)
}

pub(super) fn kind(buffer: &Buffer) -> BufferKind {
    if buffer.uniform { BufferKind::Uniform } else { BufferKind::Storage }
}

impl Column {
    pub(super) fn request(&self) -> Request {
        Request { kind: self.kind, bytes: self.pitch.saturating_mul(self.cells) }
    }

    pub(super) fn cell(&self, position: usize) -> Range<u64> {
        let start = position as u64 * self.pitch;
        start..start + self.pitch
    }

    /// Where the buffer of the task at `position` begins.
    fn start(&self, position: usize) -> usize {
        (self.cell(position).start + self.prefix) as usize
    }

    fn task_image(&mut self, position: usize) -> &mut [u8] {
        if self.image.is_empty() {
            self.image = vec![0; self.request().bytes as usize];
        }
        let start = self.start(position);
        &mut self.image[start..]
    }
}

impl Batch {
    /// Lays out `tasks`, none of which is larger than the first.
    pub fn new(plan: Arc<Plan>, tasks: Vec<Items>) -> Self {
        let (cells, host) = (tasks.len() as u64, plan.status_host());
        let column = |content, kind, cells, pitch| Column {
            content,
            kind,
            cells,
            pitch,
            prefix: 0,
            read_back: false,
            image: Vec::new(),
        };
        let mut columns = Vec::new();
        for (index, buffer) in plan.buffers.iter().enumerate() {
            if matches!(buffer.role, Role::Unused | Role::Shared) {
                continue;
            }
            let prefix = if host == Some(index) { Status::BYTES } else { 0 };
            let pitch = prefix + bound_bytes(buffer, buffer.task_bytes(&tasks[0]));
            let mut own = column(Content::Buffer(index), kind(buffer), cells, pitch);
            (own.prefix, own.read_back) = (prefix, prefix > 0 || buffer.is_returned());
            if let Role::Reduce(folds) = &buffer.role {
                for position in 0..tasks.len() {
                    let copy = &mut own.task_image(position)[..buffer.bytes as usize];
                    fold::make_neutral(folds, copy);
                }
            }
            columns.push(own);
        }
        if host.is_none() {
            let status = column(Content::Status, BufferKind::Storage, cells, Status::BYTES);
            columns.push(Column { read_back: true, ..status });
        }

        let (mut launches, mut image) = (Vec::new(), Vec::new());
        for (task, items) in tasks.iter().enumerate() {
            for abi::Dispatch { workgroups, parameters } in abi::dispatches(&plan, items) {
                launches.push(Launch { task, workgroups });
                image.extend(parameters);
                image.resize(image.len().next_multiple_of(ALIGNMENT as usize), 0);
            }
        }
        let (cells, pitch) = (launches.len() as u64, (image.len() / launches.len()) as u64);
        columns.push(Column {
            image,
            ..column(Content::Parameters, BufferKind::Uniform, cells, pitch)
        });
        Self { plan, tasks, columns, launches }
    }

    /// Gives each task what it holds of `bytes`, which begin at `offset` in the whole job's buffer.
    pub fn fill(&mut self, index: BufferIndex, offset: u64, bytes: &[u8]) {
        let is_own = |column: &&mut Column| column.content == Content::Buffer(index);
        let Some(column) = self.columns.iter_mut().find(is_own) else { return };
        let buffer = &self.plan.buffers[index];
        for (position, items) in self.tasks.iter().enumerate() {
            let header = buffer.header();
            for (at, held) in [(0, header.clone()), (header.end, buffer.body(items))] {
                let (start, end) =
                    (held.start.max(offset), held.end.min(offset + bytes.len() as u64));
                if start < end {
                    let part = &bytes[(start - offset) as usize..(end - offset) as usize];
                    let at = (at + start - held.start) as usize;
                    column.task_image(position)[at..at + part.len()].copy_from_slice(part);
                }
            }
        }
    }

    /// The number of dispatches of each task.
    pub(super) fn dispatch_counts(&self) -> impl Iterator<Item = usize> {
        self.launches.chunk_by(|first, second| first.task == second.task).map(<[_]>::len)
    }

    /// Takes the task at `position` out of `reads`, which has one for each column that is read back.
    pub(super) fn readout(&self, reads: &[Bytes], position: usize) -> Readout {
        let mut readout = Readout { status: Status::default(), outputs: Vec::new() };
        for (column, read) in self.columns.iter().filter(|column| column.read_back).zip(reads) {
            if column.content == Content::Status || column.prefix > 0 {
                readout.status = Status::read(&read[column.cell(position).start as usize..]);
            }
            if let Content::Buffer(index) = column.content
                && let buffer = &self.plan.buffers[index]
                && buffer.is_returned()
            {
                let start = column.start(position);
                let end = start + buffer.task_bytes(&self.tasks[position]) as usize;
                readout.outputs.push(read.slice(start + buffer.header().end as usize..end));
            }
        }
        readout
    }
}
