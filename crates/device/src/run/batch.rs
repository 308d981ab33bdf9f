//! Lays out the tasks of one submission: each buffer gets one allocation, with a cell for each
//! *piece*. A piece is a task, a part of one for a device with several cores, or one item of an
//! each job.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use bytes::BytesMut;
use pitchin_core::{
    Plan, fold,
    id::BufferIndex,
    plan::{self, ALIGNMENT, Buffer, Items, Role},
};
use pitchin_kernel::abi::{self, Status};

use super::round::EXTRA_PARAMETERS;

/// Tasks of one plan that go to a device together, and the input gathered for them.
pub struct Batch {
    pub(super) plan: Arc<Plan>,
    pub(super) pieces: Vec<Items>,
    /// The positions of each task's pieces.
    pub(super) tasks: Vec<Range<usize>>,
    pub(super) columns: BTreeMap<Holds, Column>,
    /// Its dispatches, whole. Several launches may share one.
    pub(super) dispatches: Vec<abi::Dispatch>,
    pub(super) launches: Vec<Launch>,
    /// The positions of the launches, in the order in which they run and as often as they do.
    pub(super) sequence: Vec<usize>,
    /// The pieces in a slice, unless a throttle decides on those.
    pub(super) slice_pieces: usize,
    /// The uploaded values of an each job's items.
    values: Vec<u8>,
}

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holds {
    Buffer(BufferIndex),
    /// The status of the passes that have a binding to spare for it.
    Status,
    Parameters,
}

/// One allocation of a batch.
#[derive(Default)]
pub(super) struct Column {
    cells: u64,
    /// The bytes from one cell to the next.
    pub(super) pitch: u64,
    /// The bytes of status in front of each cell's buffer.
    pub(super) prefix: u64,
    pub(super) read_back: bool,
    /// What the allocation starts as. Empty for zeroes.
    pub(super) image: BytesMut,
}

/// One dispatch of a batch.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub(super) piece: usize,
    pub(super) pass: usize,
    pub(super) workgroups: [u32; 3],
    /// The position of its parameters: among a batch's dispatches, or a round's cells.
    pub(super) parameters: usize,
}

/// The bytes to bind for `bytes` of a buffer. WebGPU wants at least one row, even of no rows.
pub(super) fn bound_bytes(plan: &Plan, index: BufferIndex, bytes: u64) -> u64 {
    let views = plan.passes.iter().flat_map(|pass| pass.bound());
    let rows = views.filter(|(_, view)| view.buffer == index).map(|(_, view)| view.rows);
    let stride = plan.buffers[index].device_stride();
    let least = rows.map(|rows| rows.offset.saturating_add(rows.stride.max(stride)));
    least.fold(bytes.max(1), u64::max).checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX)
}

impl Column {
    pub(super) fn bytes(&self) -> u64 {
        self.pitch.saturating_mul(self.cells)
    }

    pub(super) fn cell(&self, position: usize) -> Range<u64> {
        let start = position as u64 * self.pitch;
        start..start + self.pitch
    }

    /// Where the buffer of the piece at `position` begins.
    pub(super) fn start(&self, position: usize) -> usize {
        (self.cell(position).start + self.prefix) as usize
    }

    fn piece_image(&mut self, position: usize) -> &mut [u8] {
        if self.image.is_empty() {
            self.image = BytesMut::zeroed(self.bytes() as usize);
        }
        let start = self.start(position);
        &mut self.image[start..]
    }
}

impl Batch {
    /// Lays out `tasks`, none of which is larger than the first, in at least `wanted` pieces if
    /// they have that many items, and in at most as many slices.
    pub(super) fn new(plan: Arc<Plan>, items: &[Items], wanted: usize) -> Self {
        let piece_size = match plan.is_each() {
            true => 1,
            false => (items[0].end - items[0].start).div_ceil(wanted.div_ceil(items.len()) as u64),
        };
        let (mut pieces, mut tasks) = (Vec::new(), Vec::new());
        for task in items {
            let first = pieces.len();
            pieces.extend(plan::chunks(task.clone(), piece_size));
            tasks.push(first..pieces.len());
        }
        let (columns, dispatches, launches, sequence, values) = Default::default();
        let slice_pieces = pieces.len().div_ceil(wanted);
        let mut batch = Self {
            plan,
            pieces,
            tasks,
            columns,
            dispatches,
            launches,
            sequence,
            slice_pieces,
            values,
        };
        batch.add_buffers();
        batch.add_launches();
        batch
    }

    /// How many items it has.
    pub(super) fn items(&self) -> u64 {
        self.pieces[self.pieces.len() - 1].end - self.pieces[0].start
    }

    fn add_buffers(&mut self) {
        let Self { plan, pieces, columns, .. } = self;
        let cells = pieces.len() as u64;
        for pass in &plan.passes {
            for (binding, view) in pass.bound() {
                let (index, buffer) = (view.buffer, &plan.buffers[view.buffer]);
                if buffer.role == Role::Shared {
                    continue;
                }
                let column = columns.entry(Holds::Buffer(index)).or_insert_with(|| Column {
                    cells,
                    pitch: bound_bytes(plan, index, buffer.cell_bytes(&pieces[0])),
                    read_back: buffer.is_returned()
                        || plan.list.as_ref().is_some_and(|list| list.counter == index),
                    ..Column::default()
                });
                if pass.status_host == Some(binding) && column.prefix == 0 {
                    column.pitch = column.pitch.saturating_add(Status::BYTES);
                    (column.prefix, column.read_back) = (Status::BYTES, true);
                }
            }
            if pass.status_host.is_none() {
                let (pitch, read_back) = (Status::BYTES, true);
                columns
                    .insert(Holds::Status, Column { cells, pitch, read_back, ..Column::default() });
            }
        }
        for (index, Buffer { role, bytes, .. }) in plan.buffers.iter().enumerate() {
            if let (Role::Reduce(folds), Some(column)) =
                (role, columns.get_mut(&Holds::Buffer(index)))
            {
                for position in 0..pieces.len() {
                    fold::make_neutral(folds, &mut column.piece_image(position)[..*bytes as usize]);
                }
            }
        }
    }

    fn add_launches(&mut self) {
        let Self { plan, pieces, dispatches, launches, sequence, .. } = self;
        // The launches of each pass of the latest piece.
        let mut passes = vec![0..0; plan.passes.len()];
        for (piece, items) in pieces.iter().enumerate() {
            for (pass, own) in passes.iter_mut().enumerate() {
                let first = launches.len();
                if piece > 0 && plan.is_each() {
                    // The items of an each job differ only in their buffers.
                    launches.extend_from_within(own.clone());
                    launches[first..].iter_mut().for_each(|launch| launch.piece = piece);
                } else {
                    for dispatch in abi::dispatches(plan, pass, items) {
                        let (workgroups, parameters) = (dispatch.workgroups, dispatches.len());
                        launches.push(Launch { piece, pass, workgroups, parameters });
                        dispatches.push(dispatch);
                    }
                }
                *own = first..launches.len();
            }
            sequence.extend(plan.sequence().flat_map(|pass| passes[pass].clone()));
        }
        let longest = dispatches.iter().map(|it| it.parameters.len()).max().unwrap_or(1) as u64;
        let cells = dispatches.len() as u64 + EXTRA_PARAMETERS;
        let pitch = longest.next_multiple_of(ALIGNMENT);
        self.columns.insert(Holds::Parameters, Column { cells, pitch, ..Column::default() });
    }

    /// Gives each piece what it holds of `bytes`, which begin at `offset` in the whole job's buffer.
    pub fn fill(&mut self, index: BufferIndex, offset: u64, bytes: &[u8]) {
        let buffer = &self.plan.buffers[index];
        if buffer.role == Role::Values {
            // A lease's input comes in order.
            return self.values.extend(bytes);
        }
        let Some(column) = self.columns.get_mut(&Holds::Buffer(index)) else { return };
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

    /// Makes the first piece count its marks from this number.
    pub(super) fn preset_marks(&mut self, marks: u32) {
        let mut columns = self.columns.iter_mut().rev();
        if let Some((_, column)) =
            columns.find(|(holds, it)| **holds == Holds::Status || it.prefix > 0)
        {
            column.piece_image(0);
            Status::preset(&mut column.image, marks);
        }
    }

    /// Gives each item of an each job its value, over whatever it has been [filled](Self::fill) with.
    pub(super) fn place_values(&mut self) {
        let Some(sweep) = &self.plan.sweep else { return };
        let Some(column) = self.columns.get_mut(&Holds::Buffer(sweep.buffer)) else { return };
        let size = self.values.len() / self.pieces.len();
        for (position, items) in self.pieces.iter().enumerate() {
            let number = sweep.number(items.start);
            let value = number.as_ref().map_or(&self.values[position * size..][..size], |it| it);
            column.piece_image(position)[sweep.offset as usize..][..value.len()]
                .copy_from_slice(value);
        }
    }
}
