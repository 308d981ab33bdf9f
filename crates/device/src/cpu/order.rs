//! Turns a submission into plain instructions for cores: copy these bytes in, call `run`, copy
//! those out. Both hosts carry them out as they stand.

use std::{collections::BTreeMap, ops::Range, ptr};

use bytes::Bytes;
use pitchin_kernel::simd::MARGIN;
use serde::Serialize;

use super::{Buffer, Cpu, Program, Stop, host, rope::Rope};
use crate::{DeviceError, Dispatch, Region, Submission};

/// What a core needs before the first order of a job.
pub(super) struct Stage {
    /// The job, and the version of each of its shared buffers.
    pub(super) key: (u64, Vec<u64>),
    /// The job's kernels, which share one memory.
    pub(super) modules: Vec<host::Module>,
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
    /// For each call of `run`, the position of its module and then its arguments. One that is
    /// halted is the last to be made.
    pub(super) calls: Vec<[u32; 5]>,
    /// Addresses to copy out.
    pub(super) reads: Vec<Range<u32>>,
    /// The milliseconds that one workgroup may take.
    pub(super) timeout: f64,
    #[serde(skip)]
    #[cfg_attr(target_arch = "wasm32", expect(dead_code, reason = "a busy thread hears nothing"))]
    pub(super) stop: Stop,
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

/// For each buffer that a core holds, an address and the offset in the buffer that lies there.
type Anchors = BTreeMap<*const Buffer, (u32, u64)>;

pub(super) fn cut(work: &Submission<'_, Cpu>) -> Result<Cut, DeviceError> {
    let reads = work.reads.iter().map(|read| (read.bytes.clone(), read.buffer.0.borrow().clone()));
    let mut gather = Gather { reads: reads.collect(), places: Vec::new() };
    let mut programs = Vec::<&Program>::new();
    for Dispatch { program, .. } in &work.dispatches {
        if !programs.iter().any(|known| ptr::eq(*known, *program)) {
            programs.push(program);
        }
    }
    let Some(free_memory) = programs.iter().map(|program| program.free_memory).max() else {
        return Ok(Cut { stage: None, orders: Vec::new(), gather });
    };

    let versions = work.shared.iter().map(|region| region.buffer.0.borrow().version).collect();
    let modules = programs.iter().map(|program| program.module.clone()).collect();
    let mut stage = Stage { key: (work.job, versions), modules, writes: Vec::new() };
    let mut ground = Ground { work, programs, arena: Arena(free_memory), shared: Anchors::new() };
    for region in &work.shared {
        let address = ground.arena.place(region, &mut stage.writes)?;
        ground.shared.insert(region.buffer, (address, region.bytes.start));
    }

    let orders = work.slices().map(|slice| ground.order(slice, &mut gather.places));
    Ok(Cut { stage: Some(stage), orders: orders.collect::<Result<_, _>>()?, gather })
}

/// What all orders of a submission build on.
struct Ground<'a> {
    work: &'a Submission<'a, Cpu>,
    programs: Vec<&'a Program>,
    /// The memory above the shared buffers.
    arena: Arena,
    shared: Anchors,
}

impl Ground<'_> {
    /// The order for one slice.
    fn order(
        &self,
        sequence: &[usize],
        places: &mut Vec<(usize, u64)>,
    ) -> Result<Order, DeviceError> {
        let (first, last) =
            sequence.iter().fold((usize::MAX, 0), |(a, b), &at| (a.min(at), b.max(at)));
        let dispatches = &self.work.dispatches[first..=last];
        let regions = || dispatches.iter().flat_map(|dispatch| &dispatch.bindings);
        let mut hulls = BTreeMap::<*const Buffer, Region<'_, Cpu>>::new();
        for &Region { buffer, ref bytes } in regions() {
            if !self.shared.contains_key(&ptr::from_ref(buffer)) {
                let hull = hulls.entry(buffer).or_insert(Region { buffer, bytes: bytes.clone() });
                hull.bytes = hull.bytes.start.min(bytes.start)..hull.bytes.end.max(bytes.end);
            }
        }

        let (timeout, stop) = (self.work.timeout.as_secs_f64() * 1e3, self.work.stop.clone());
        let mut order = Order { timeout, stop, ..Order::default() };
        let (mut arena, mut anchors) = (self.arena, self.shared.clone());
        for (buffer, hull) in hulls {
            let before = order.writes.len();
            let address = arena.place(&hull, &mut order.writes)?;
            let addresses = address..address + hull.len() as u32;
            let written: usize = order.writes[before..].iter().map(|(_, bytes)| bytes.len()).sum();
            order.clears.extend((written < addresses.len()).then(|| addresses.clone()));
            if let Some(read) = self.work.reads.iter().position(|read| ptr::eq(read.buffer, buffer))
            {
                order.reads.push(addresses);
                places.push((read, hull.bytes.start));
            }
            anchors.insert(buffer, (address, hull.bytes.start));
        }

        let (start, mut tables, mut calls) =
            (arena.take(4 * regions().count() as u64)?, Vec::new(), Vec::new());
        for &Dispatch { program, ref bindings, workgroups: [x, y, z], .. } in dispatches {
            let module =
                self.programs.iter().take_while(|known| !ptr::eq(**known, program)).count();
            calls.push([module as u32, start + tables.len() as u32, x, y, z]);
            for Region { buffer, bytes } in bindings {
                let (address, offset) = anchors[&ptr::from_ref(*buffer)];
                tables.extend((address + (bytes.start - offset) as u32).to_le_bytes());
            }
        }
        order.calls = sequence.iter().map(|position| calls[position - first]).collect();
        order.writes.push((start, tables.into()));
        order.memory_bytes = arena.0;
        Ok(order)
    }
}
