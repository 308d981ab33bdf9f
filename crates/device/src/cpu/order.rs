//! Turns a submission into plain instructions for cores: copy these bytes in, call `run`, copy
//! those out. Both hosts carry them out as they stand.

use std::ops::Range;

use bytes::Bytes;
use pitchin_kernel::{abi::Flow, simd::MARGIN};
use serde::Serialize;

use super::{Cpu, host, rope::Rope};
use crate::{DeviceError, Dispatch, PIECES_PER_CORE, Region, Submission};

/// What a core needs before the first order of a job.
pub(super) struct Stage {
    /// The job, and the version of each of its shared buffers.
    pub(super) key: (u64, Vec<u64>),
    pub(super) module: host::Module,
    /// The shared buffers, each piece with its address.
    pub(super) writes: Vec<(u32, Bytes)>,
}

/// Work for one core, done in the order of these fields.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Order {
    /// The size that the memory must have.
    pub(super) memory_bytes: u32,
    /// Addresses to fill with zeroes.
    pub(super) clears: Vec<Range<u32>>,
    /// Addresses to copy bytes to.
    pub(super) writes: Vec<(u32, Bytes)>,
    /// The arguments of each call of `run`.
    pub(super) calls: Vec<[u32; 4]>,
    /// Addresses to copy out.
    pub(super) reads: Vec<Range<u32>>,
}

/// An order's reads.
pub(super) type Outputs = Vec<Bytes>;

/// Puts the outputs of orders together into the reads of their submission.
pub(super) struct Gather {
    /// Each read, and its buffer as it was before any kernel ran.
    reads: Vec<(Range<u64>, Rope)>,
    /// For each output of each order, the read that it is part of and its offset in the buffer.
    places: Vec<(usize, u64)>,
}

impl Gather {
    pub(super) fn reads(mut self, outputs: Vec<Outputs>) -> Vec<Bytes> {
        for ((read, offset), bytes) in self.places.into_iter().zip(outputs.into_iter().flatten()) {
            self.reads[read].1.write(offset, bytes);
        }
        self.reads.iter().map(|(range, rope)| rope.read(range)).collect()
    }
}

pub(super) struct Cut {
    /// `None` if nothing is dispatched.
    pub(super) stage: Option<Stage>,
    pub(super) orders: Vec<Order>,
    pub(super) gather: Gather,
}

/// Hands out a core's memory from the bottom up.
#[derive(Clone, Copy)]
struct Arena(u32);

impl Arena {
    fn take(&mut self, bytes: u64) -> Result<u32, DeviceError> {
        // Buffers that are a multiple of the page size apart would compete for the same cache sets.
        let end = (u64::from(self.0) + bytes + u64::from(MARGIN) + 320).next_multiple_of(64);
        Ok(std::mem::replace(
            &mut self.0,
            u32::try_from(end).map_err(|_| DeviceError::OutOfMemory)?,
        ))
    }

    /// Makes room for a region, and adds what it holds to `writes`.
    fn place(
        &mut self,
        region: &Region<'_, Cpu>,
        writes: &mut Vec<(u32, Bytes)>,
    ) -> Result<u32, DeviceError> {
        let (address, rope) = (self.take(region.len())?, region.buffer.0.borrow());
        let pieces = rope.within(&region.bytes);
        writes.extend(
            pieces.map(|(offset, bytes)| (address + (offset - region.bytes.start) as u32, bytes)),
        );
        Ok(address)
    }
}

pub(super) fn cut(work: &Submission<'_, Cpu>) -> Result<Cut, DeviceError> {
    let reads = work.reads.iter().map(|read| (read.bytes.clone(), read.buffer.0.borrow().clone()));
    let mut cut = Cut {
        stage: None,
        orders: Vec::new(),
        gather: Gather { reads: reads.collect(), places: Vec::new() },
    };
    let Some(Dispatch { program, bindings, .. }) = work.dispatches.first() else { return Ok(cut) };

    let mut arena = Arena(program.free_memory);
    let mut stage =
        Stage { key: (work.job, Vec::new()), module: program.module.clone(), writes: Vec::new() };
    let mut shared = Vec::new();
    for (slot, region) in program.slots.iter().zip(bindings) {
        let is_shared = slot.flow == Flow::Shared;
        stage.key.1.extend(is_shared.then(|| region.buffer.0.borrow().version));
        shared.push(is_shared.then(|| arena.place(region, &mut stage.writes)).transpose()?);
    }
    cut.stage = Some(stage);

    let strands = work.dispatches.last().map_or(0, |last| last.strand) + 1;
    let per_order = strands.div_ceil(work.cores * PIECES_PER_CORE);
    for dispatches in
        work.dispatches.chunk_by(|one, next| one.strand / per_order == next.strand / per_order)
    {
        cut.orders.push(order(dispatches, &shared, arena, &work.reads, &mut cut.gather.places)?);
    }
    Ok(cut)
}

/// The order for some neighbouring strands. `shared` has the address of each shared slot.
fn order(
    dispatches: &[Dispatch<'_, Cpu>],
    shared: &[Option<u32>],
    mut arena: Arena,
    reads: &[Region<'_, Cpu>],
    places: &mut Vec<(usize, u64)>,
) -> Result<Order, DeviceError> {
    let (first, last) = (&dispatches[0], &dispatches[dispatches.len() - 1]);
    let mut order = Order::default();
    // For each slot, an address and the offset in its buffer that lies there.
    let mut anchors = Vec::new();
    for (position, slot) in first.program.slots.iter().enumerate() {
        let Region { buffer, ref bytes } = first.bindings[position];
        if let Some(address) = shared[position] {
            anchors.push((address, bytes.start));
            continue;
        }
        let hull = Region::<Cpu> { buffer, bytes: bytes.start..last.bindings[position].bytes.end };
        let before = order.writes.len();
        let address = arena.place(&hull, &mut order.writes)?;
        let addresses = address..address + hull.len() as u32;
        if order.writes[before..].iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
            < addresses.len()
        {
            order.clears.push(addresses.clone());
        }
        if let Some(read) = reads
            .iter()
            .position(|read| std::ptr::eq(read.buffer, buffer))
            .filter(|_| slot.flow == Flow::Written)
        {
            order.reads.push(addresses);
            places.push((read, bytes.start));
        }
        anchors.push((address, bytes.start));
    }

    let mut tables = Vec::new();
    let start = arena.take(4 * (dispatches.len() * anchors.len()) as u64)?;
    for Dispatch { bindings, workgroups: [x, y, z], .. } in dispatches {
        order.calls.push([start + tables.len() as u32, *x, *y, *z]);
        let addresses = bindings
            .iter()
            .zip(&anchors)
            .map(|(region, (address, offset))| address + (region.bytes.start - offset) as u32);
        tables.extend(addresses.flat_map(u32::to_le_bytes));
    }
    order.writes.push((start, tables.into()));
    order.memory_bytes = arena.0;
    Ok(order)
}
