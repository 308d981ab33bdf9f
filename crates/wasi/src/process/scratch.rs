//! The bytes that a run writes, and the one bound on all of them.

use std::{cell::Cell, rc::Rc};

use bytes::Bytes;

use super::{Answer, Memory};
use crate::{HostError, abi::Errno};

/// How many more bytes the run may hold. Clones share the count.
#[derive(Clone)]
pub(super) struct Room(Rc<Cell<u64>>);

impl Room {
    pub(super) fn new(bytes: u64) -> Self {
        Self(Rc::new(Cell::new(bytes)))
    }

    pub(super) fn left(&self) -> u64 {
        self.0.get()
    }

    /// Gives `old` bytes back and takes `new` ones, or does neither.
    pub(super) fn exchange(&self, old: u64, new: u64) -> Answer {
        self.0.set((self.left() + old).checked_sub(new).ok_or(Errno::NoSpace)?);
        Ok(())
    }

    pub(super) fn release(&self, bytes: u64) {
        self.0.set(self.left() + bytes);
    }
}

/// Bytes that take up room until they are dropped, so a removed file counts while it is open.
pub(super) struct Buffer {
    bytes: Vec<u8>,
    room: Room,
}

impl Buffer {
    pub(super) fn new(room: &Room) -> Self {
        Self { bytes: Vec::new(), room: room.clone() }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub(super) fn resize(&mut self, size: u64) -> Answer {
        self.room.exchange(self.size(), size)?;
        let size = usize::try_from(size).map_err(|_| HostError::OutOfMemory)?;
        self.bytes
            .try_reserve(size.saturating_sub(self.bytes.len()))
            .map_err(|_| HostError::OutOfMemory)?;
        self.bytes.resize(size, 0);
        // Room that was given back must not stay allocated.
        self.bytes.shrink_to(size.saturating_mul(2).max(8));
        Ok(())
    }

    /// Copies `buffers` to `offset`, whole or not at all, and returns their length.
    pub(super) fn write(
        &mut self,
        offset: u64,
        memory: &dyn Memory,
        buffers: &[(u64, u64)],
    ) -> Answer<u64> {
        let total = buffers.iter().map(|&(_, length)| length).sum();
        if total > 0 {
            self.resize(self.size().max(offset.checked_add(total).ok_or(Errno::NoSpace)?))?;
            let mut at = offset as usize;
            for &(address, length) in buffers {
                memory.read(address, &mut self.bytes[at..][..length as usize])?;
                at += length as usize;
            }
        }
        Ok(total)
    }

    pub(super) fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes).into()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.room.release(self.size());
    }
}
