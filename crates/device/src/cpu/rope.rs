//! A buffer as the pieces that were written to it, which are shared and not copied. The rest of it
//! is zeroes.

use std::ops::Range;

use bytes::Bytes;

#[derive(Clone, Debug, Default)]
pub(super) struct Rope {
    /// Each with its offset, in order and apart.
    pieces: Vec<(u64, Bytes)>,
    /// Counts the changes.
    pub(super) version: u64,
}

impl Rope {
    /// What has been written within `range`.
    pub(super) fn within(&self, range: &Range<u64>) -> impl Iterator<Item = (u64, Bytes)> {
        self.pieces.iter().filter_map(|(offset, bytes)| {
            let (start, end) =
                (range.start.max(*offset), range.end.min(offset + bytes.len() as u64));
            (start < end)
                .then(|| (start, bytes.slice((start - offset) as usize..(end - offset) as usize)))
        })
    }

    pub(super) fn clear(&mut self, range: &Range<u64>) {
        self.pieces =
            self.within(&(0..range.start)).chain(self.within(&(range.end..u64::MAX))).collect();
        self.version += 1;
    }

    pub(super) fn write(&mut self, offset: u64, bytes: Bytes) {
        self.clear(&(offset..offset + bytes.len() as u64));
        let position = self.pieces.partition_point(|(start, _)| *start < offset);
        self.pieces.insert(position, (offset, bytes));
    }

    pub(super) fn read(&self, range: &Range<u64>) -> Bytes {
        let len = (range.end - range.start) as usize;
        let mut joined = Vec::new();
        for (offset, bytes) in self.within(range) {
            if bytes.len() == len {
                return bytes;
            }
            joined.reserve_exact(len - joined.len());
            joined.resize((offset - range.start) as usize, 0);
            joined.extend_from_slice(&bytes);
        }
        joined.resize(len, 0);
        joined.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_writes_cover_earlier_ones_and_gaps_are_zero() {
        let mut rope = Rope::default();
        rope.write(2, "abcdef".into());
        rope.write(4, "XY".into());
        rope.clear(&(7..8));
        assert_eq!(rope.read(&(1..9)), b"\0abXYe\0\0"[..]);
        assert_eq!(rope.read(&(4..6)), "XY");
    }
}
