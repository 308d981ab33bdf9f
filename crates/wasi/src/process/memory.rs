//! The program's memory, behind checks on every pointer that it hands us.

use super::Answer;
use crate::abi::Errno;

/// As in POSIX's `IOV_MAX`.
const MAX_BUFFERS: u64 = 1024;
/// What one call reads or writes in all. It fits the count that the call returns.
const MAX_TRANSFER_BYTES: u64 = i32::MAX as u64;

/// What a host provides. It is only asked for ranges within `size`, and never for empty ones.
pub(crate) trait Memory {
    fn size(&self) -> u64;
    fn copy_out(&self, address: u32, into: &mut [u8]);
    fn copy_in(&mut self, address: u32, bytes: &[u8]);
}

impl dyn Memory + '_ {
    pub(super) fn check(&self, address: u64, length: u64) -> Answer {
        if address + length <= self.size() { Ok(()) } else { Err(Errno::Fault.into()) }
    }

    pub(super) fn read(&self, address: u64, into: &mut [u8]) -> Answer {
        self.check(address, into.len() as u64)?;
        if !into.is_empty() {
            self.copy_out(address as u32, into);
        }
        Ok(())
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) -> Answer {
        self.check(address, bytes.len() as u64)?;
        if !bytes.is_empty() {
            self.copy_in(address as u32, bytes);
        }
        Ok(())
    }

    pub(super) fn write_u32(&mut self, address: u64, value: u64) -> Answer {
        self.write(address, &(value as u32).to_le_bytes())
    }

    /// Preview 1 pads most fields of its records to 8 bytes, so these serve for them too.
    pub(super) fn write_words<const N: usize>(&mut self, address: u64, words: [u64; N]) -> Answer {
        self.write(address, words.map(u64::to_le_bytes).as_flattened())
    }

    pub(super) fn read_words<const N: usize>(&self, address: u64) -> Answer<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_le_bytes))
    }

    /// The address and length of each buffer in a list of `iovec`s.
    pub(super) fn buffers(&self, list: u64, count: u64) -> Answer<Vec<(u64, u64)>> {
        if count > MAX_BUFFERS {
            return Err(Errno::Invalid.into());
        }
        let mut left = MAX_TRANSFER_BYTES;
        let buffer = |index| {
            let [word] = self.read_words(list + 8 * index)?;
            let (address, length) = (word & u64::from(u32::MAX), word >> 32);
            self.check(address, length)?;
            let length = length.min(left);
            left -= length;
            Ok((address, length))
        };
        (0..count).map(buffer).collect()
    }
}
