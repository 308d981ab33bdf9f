//! Lays out the tasks of one submission: each buffer gets one allocation, with a cell for each
//! *piece*. A piece is a task, or a part of one for a device with several cores.

use std::{ops::Range, sync::Arc};

use bytes::{Bytes, BytesMut};
use pitchin_core::{
    Plan,
    fold::{self, Folder},
    id::BufferIndex,
    plan::{self, ALIGNMENT, Buffer, Items, Role},
    reflection::Fault,
};
use pitchin_kernel::{
    Rewritten,
    abi::{self, Content, Status},
};

use crate::{BufferKind, RunError, TaskResult, memory::Request};

/// Tasks of one plan that go to a device together, and the input gathered for them.
pub struct Batch {
    plan: Arc<Plan>,
    pieces: Vec<Items>,
    /// The positions of each task's pieces.
    tasks: Vec<Range<usize>>,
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
    pub(super) image: BytesMut,
}

/// One dispatch of a batch. Its parameters are in the cell that has its own position.
pub(super) struct Launch {
    pub(super) piece: usize,
    pub(super) workgroups: [u32; 3],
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

    /// Where the buffer of the piece at `position` begins.
    fn start(&self, position: usize) -> usize {
        (self.cell(position).start + self.prefix) as usize
    }

    fn piece_image(&mut self, position: usize) -> &mut [u8] {
        if self.image.is_empty() {
            self.image = BytesMut::zeroed(self.request().bytes as usize);
        }
        let start = self.start(position);
        &mut self.image[start..]
    }
}

impl Batch {
    /// Lays out `tasks`, none of which is larger than the first, in at least `wanted` pieces if
    /// they have that many items.
    pub(super) fn new(plan: Arc<Plan>, items: &[Items], wanted: usize) -> Self {
        let piece_size =
            (items[0].end - items[0].start).div_ceil(wanted.div_ceil(items.len()) as u64);
        let (mut pieces, mut tasks) = (Vec::new(), Vec::new());
        for task in items {
            let first = pieces.len();
            pieces.extend(plan::chunks(task.clone(), piece_size));
            tasks.push(first..pieces.len());
        }
        let (cells, host) = (pieces.len() as u64, plan.status_host());
        let column = |content, kind, cells, pitch| Column {
            content,
            kind,
            cells,
            pitch,
            prefix: 0,
            read_back: false,
            image: BytesMut::new(),
        };
        let mut columns = Vec::new();
        for (index, buffer) in plan.buffers.iter().enumerate() {
            if matches!(buffer.role, Role::Unused | Role::Shared) {
                continue;
            }
            let prefix = if host == Some(index) { Status::BYTES } else { 0 };
            let pitch = prefix + bound_bytes(buffer, buffer.task_bytes(&pieces[0]));
            let mut own = column(Content::Buffer(index), kind(buffer), cells, pitch);
            (own.prefix, own.read_back) = (prefix, prefix > 0 || buffer.is_returned());
            if let Role::Reduce(folds) = &buffer.role {
                for position in 0..pieces.len() {
                    let copy = &mut own.piece_image(position)[..buffer.bytes as usize];
                    fold::make_neutral(folds, copy);
                }
            }
            columns.push(own);
        }
        if host.is_none() {
            let status = column(Content::Status, BufferKind::Storage, cells, Status::BYTES);
            columns.push(Column { read_back: true, ..status });
        }

        let (mut launches, mut image) = (Vec::new(), BytesMut::new());
        for (piece, items) in pieces.iter().enumerate() {
            for abi::Dispatch { workgroups, parameters } in abi::dispatches(&plan, items) {
                launches.push(Launch { piece, workgroups });
                image.extend_from_slice(&parameters);
                image.resize(image.len().next_multiple_of(ALIGNMENT as usize), 0);
            }
        }
        let (cells, pitch) = (launches.len() as u64, (image.len() / launches.len()) as u64);
        columns.push(Column {
            image,
            ..column(Content::Parameters, BufferKind::Uniform, cells, pitch)
        });
        Self { plan, pieces, tasks, columns, launches }
    }

    /// Gives each piece what it holds of `bytes`, which begin at `offset` in the whole job's buffer.
    pub fn fill(&mut self, index: BufferIndex, offset: u64, bytes: &[u8]) {
        let is_own = |column: &&mut Column| column.content == Content::Buffer(index);
        let Some(column) = self.columns.iter_mut().find(is_own) else { return };
        let buffer = &self.plan.buffers[index];
        for (position, items) in self.pieces.iter().enumerate() {
            let header = buffer.header();
            for (at, held) in [(0, header.clone()), (header.end, buffer.body(items))] {
                let (start, end) =
                    (held.start.max(offset), held.end.min(offset + bytes.len() as u64));
                if start < end {
                    let part = &bytes[(start - offset) as usize..(end - offset) as usize];
                    let at = (at + start - held.start) as usize;
                    column.piece_image(position)[at..at + part.len()].copy_from_slice(part);
                }
            }
        }
    }

    /// The result of each task. `reads` has one for each column that is read back.
    pub(super) fn results(
        &self,
        kernel: &Rewritten,
        reads: &[Bytes],
    ) -> Result<Vec<TaskResult>, RunError> {
        let columns = || self.columns.iter().filter(|column| column.read_back).zip(reads);
        let has_status =
            |(column, _): &(&Column, _)| column.content == Content::Status || column.prefix > 0;
        let (statuses, status_bytes) =
            columns().find(has_status).expect("every kernel has a status");
        let mut dispatches =
            self.launches.chunk_by(|one, next| one.piece == next.piece).map(<[_]>::len);

        let results = self.tasks.iter().map(|pieces| {
            let (mut code, mut marked) = (0, true);
            for (piece, dispatches) in pieces.clone().zip(&mut dispatches) {
                let status = Status::read(&status_bytes[statuses.cell(piece).start as usize..]);
                (code, marked) =
                    (code.max(status.fault), marked && status.marks as usize == dispatches);
            }
            let fault = kernel.fault(code);
            if !marked && !fault.is_some_and(Fault::voids_task) {
                return Err(RunError::Unfinished);
            }
            let outputs = columns().filter_map(|(column, read)| {
                let Content::Buffer(index) = column.content else { return None };
                let buffer =
                    Some(&self.plan.buffers[index]).filter(|buffer| buffer.is_returned())?;
                Some(self.output(buffer, column, read, pieces.clone()))
            });
            Ok(TaskResult { fault, outputs: outputs.collect() })
        });
        results.collect()
    }

    /// What a task returns of a buffer, from those of its `pieces`.
    fn output(
        &self,
        buffer: &Buffer,
        column: &Column,
        read: &Bytes,
        pieces: Range<usize>,
    ) -> Bytes {
        let body = |piece: usize| {
            let start = column.start(piece);
            start + buffer.header().end as usize
                ..start + buffer.task_bytes(&self.pieces[piece]) as usize
        };
        let (first, last) = (body(pieces.start), body(pieces.end - 1));
        match &buffer.role {
            Role::Reduce(folds) if pieces.len() > 1 => {
                let mut folder = Folder::new(folds, read[first].into());
                pieces.skip(1).for_each(|piece| folder.add(&read[body(piece)]));
                folder.finish().0.into()
            }
            _ if pieces.clone().skip(1).all(|piece| body(piece - 1).end == body(piece).start) => {
                read.slice(first.start..last.end)
            }
            _ => pieces.map(|piece| &read[body(piece)]).collect::<Vec<_>>().concat().into(),
        }
    }
}
