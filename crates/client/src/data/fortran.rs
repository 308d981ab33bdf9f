//! Reads an array that is stored in Fortran order as if it were in C order.
//!
//! A stretch of C order is scattered over the whole file. So one tile of it is gathered at a time,
//! in the file's own order, and kept for the reads that follow.

use std::io;

use super::{product, source::Source};

const TILE_BYTES: u64 = 32 << 20;
/// The most that one read of the file takes.
const WINDOW_BYTES: u64 = 256 << 10;
/// Reading through a gap of this size costs about as much as another system call.
const GAP_BYTES: u64 = 4 << 10;

pub(super) struct Fortran<S> {
    file: S,
    shape: Vec<u64>,
    item_bytes: u64,
    tile_bytes: u64,
    /// The bytes from `tile_start` on, in C order.
    tile: Vec<u8>,
    tile_start: u64,
}

/// One axis of a tile, with its strides in bytes.
struct Axis {
    len: u64,
    in_file: u64,
    in_tile: u64,
}

/// The part of the file that was read last.
struct Window {
    bytes: Vec<u8>,
    start: u64,
    /// How much to read at a time, and where to stop.
    step: u64,
    limit: u64,
}

impl<S: Source> Fortran<S> {
    /// `shape` has at least one axis.
    pub(super) fn new(file: S, shape: Vec<u64>, item_bytes: u64) -> Self {
        let tile_bytes = TILE_BYTES.max(item_bytes);
        Self { file, shape, item_bytes, tile_bytes, tile: Vec::new(), tile_start: 0 }
    }

    /// Gathers the tile that holds `offset`. A tile has one index on the leading axes, a range on
    /// the next, and all of the rest.
    fn gather(&mut self, offset: u64) -> io::Result<()> {
        let (mut axes, mut tile_start, mut file_start) = (Vec::new(), 0, 0);
        let (mut in_file, mut in_tile) = (self.item_bytes, self.item_bytes * product(&self.shape));
        let mut whole = false;
        for &full in &self.shape {
            in_tile /= full;
            let step = if whole { full } else { (self.tile_bytes / in_tile).max(1) };
            whole = in_tile <= self.tile_bytes;
            let first = offset / in_tile % full / step * step;
            tile_start += first * in_tile;
            file_start += first * in_file;
            axes.push(Axis { len: step.min(full - first), in_file, in_tile });
            in_file *= full;
        }
        axes.retain(|axis| axis.len > 1);

        let mut span = self.item_bytes;
        for axis in &axes {
            if axis.in_file > span + GAP_BYTES {
                break;
            }
            span += (axis.len - 1) * axis.in_file;
        }
        let step = span.min(WINDOW_BYTES).max(self.item_bytes);
        let mut window = Window { bytes: Vec::new(), start: 0, step, limit: in_file };

        // The tile stays empty if a read fails.
        let mut tile = std::mem::take(&mut self.tile);
        let bytes = axes.iter().fold(self.item_bytes, |bytes, axis| bytes * axis.len);
        tile.resize(bytes as usize, 0);
        self.scatter(&axes, file_start, &mut window, &mut tile)?;
        (self.tile, self.tile_start) = (tile, tile_start);
        Ok(())
    }

    fn scatter(
        &mut self,
        axes: &[Axis],
        start: u64,
        window: &mut Window,
        tile: &mut [u8],
    ) -> io::Result<()> {
        let (axis, inner) =
            axes.split_last().unwrap_or((&Axis { len: 1, in_file: 0, in_tile: 0 }, &[]));
        for index in 0..axis.len {
            let at = start + index * axis.in_file;
            let to = &mut tile[(index * axis.in_tile) as usize..];
            if !inner.is_empty() {
                self.scatter(inner, at, window, to)?;
                continue;
            }
            if at + self.item_bytes > window.start + window.bytes.len() as u64 {
                window.start = at;
                window.bytes.resize(window.step.min(window.limit - at) as usize, 0);
                self.file.read_at(at, &mut window.bytes)?;
            }
            let from = &window.bytes[(at - window.start) as usize..];
            // The common sizes compile to one move.
            match self.item_bytes as usize {
                4 => to[..4].copy_from_slice(&from[..4]),
                8 => to[..8].copy_from_slice(&from[..8]),
                len => to[..len].copy_from_slice(&from[..len]),
            }
        }
        Ok(())
    }
}

impl<S: Source> Source for Fortran<S> {
    fn read_at(&mut self, mut offset: u64, mut bytes: &mut [u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if !(self.tile_start..self.tile_start + self.tile.len() as u64).contains(&offset) {
                self.gather(offset)?;
            }
            let ready = &self.tile[(offset - self.tile_start) as usize..];
            offset += io::Write::write(&mut bytes, ready)? as u64;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::data::source::Section;

    proptest! {
        #[test]
        fn any_tile_size_gives_c_order(
            shape in vec(1..6u64, 1..5),
            item_bytes in prop_oneof![1..10u64, Just(1500)],
            tile_items in 1..200u64,
            ranges in vec(any::<[u32; 2]>(), 4),
        ) {
            let len = (product(&shape) * item_bytes) as usize;
            let file: Vec<_> = (0..len).map(|at| (at % 251) as u8).collect();
            let mut expected = Vec::<u8>::new();
            for index in 0..product(&shape) {
                let digit = |axis: usize| index / product(&shape[axis + 1..]) % shape[axis];
                let stored: u64 = (0..shape.len()).map(|a| digit(a) * product(&shape[..a])).sum();
                expected.extend(&file[(stored * item_bytes) as usize..][..item_bytes as usize]);
            }
            let file = Section { reader: io::Cursor::new(file), start: 0 };
            let tile_bytes = tile_items * item_bytes;
            let mut array = Fortran { tile_bytes, ..Fortran::new(file, shape, item_bytes) };
            for ends in ranges {
                let [a, b] = ends.map(|end| end as usize % (len + 1));
                let mut bytes = vec![0; a.abs_diff(b)];
                array.read_at(a.min(b) as u64, &mut bytes).unwrap();
                prop_assert_eq!(&bytes[..], &expected[a.min(b)..a.max(b)]);
                prop_assert!(array.tile.len() as u64 <= tile_bytes);
            }
        }
    }
}
