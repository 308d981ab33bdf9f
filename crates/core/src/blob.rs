//! Immutable bytes of bounded size, named by their hash. A tensor is an ordered list of them.

use std::{fmt, ops::Range};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{id::BufferIndex, limits::BLOB_BYTES};

/// The BLAKE3 hash of a blob. Knowing it grants no access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlobHash(pub [u8; 32]);

impl fmt::Display for BlobHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

/// Stands for a job's spec, or for all the blobs of its inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The digest of these blobs and then one more. The default is that of none.
    pub fn then(self, blob: BlobHash) -> Self {
        Self(blake3::keyed_hash(&self.0, &blob.0).into())
    }
}

/// Bytes with their hash. Decoding checks one against the other, so holding a `Blob` proves both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(BlobHash, Bytes)")]
pub struct Blob {
    hash: BlobHash,
    bytes: Bytes,
}

/// The bytes do not have the hash that names them.
#[derive(Debug, thiserror::Error)]
#[error("blob {0} is damaged: its bytes do not match its hash")]
pub struct Damaged(pub BlobHash);

impl Blob {
    /// Hashes `bytes`, which should be at most [`BLOB_BYTES`] long.
    pub fn new(bytes: Bytes) -> Self {
        Self { hash: BlobHash(blake3::hash(&bytes).into()), bytes }
    }

    /// The blob's name.
    pub fn hash(&self) -> BlobHash {
        self.hash
    }

    /// The blob's contents.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The number of bytes.
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }
}

impl TryFrom<(BlobHash, Bytes)> for Blob {
    type Error = Damaged;

    fn try_from((hash, bytes): (BlobHash, Bytes)) -> Result<Self, Damaged> {
        Some(Self::new(bytes)).filter(|blob| blob.hash == hash).ok_or(Damaged(hash))
    }
}

/// Some bytes of a buffer, at most one blob's worth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// The buffer.
    pub buffer: BufferIndex,
    /// The bytes, counted in the whole job's buffer.
    pub bytes: Range<u64>,
}

impl Slice {
    /// The number of bytes.
    pub fn size(&self) -> u64 {
        self.bytes.end.saturating_sub(self.bytes.start)
    }

    /// Whether it is a blob's worth of bytes or less, all of them within `bounds`.
    pub fn lies_within(&self, bounds: &Range<u64>) -> bool {
        (1..=BLOB_BYTES).contains(&self.size())
            && bounds.start <= self.bytes.start
            && self.bytes.end <= bounds.end
    }
}

/// Cuts some bytes of a buffer into [`pieces`].
pub fn slices(buffer: BufferIndex, bytes: Range<u64>) -> impl Iterator<Item = Slice> + Clone {
    pieces(bytes).map(move |bytes| Slice { buffer, bytes })
}

/// Cuts a range of bytes at every multiple of [`BLOB_BYTES`], where an input's blobs begin.
pub fn pieces(bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> + Clone {
    let mut start = bytes.start;
    std::iter::from_fn(move || {
        let end = (start / BLOB_BYTES + 1).saturating_mul(BLOB_BYTES).min(bytes.end);
        (start < end).then(|| std::mem::replace(&mut start, end)..end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_end_where_blobs_do() {
        let cut: Vec<_> = pieces(5..2 * BLOB_BYTES + 1).collect();
        let [one, two] = [BLOB_BYTES, 2 * BLOB_BYTES];
        assert_eq!(cut, [5..one, one..two, two..two + 1]);
        assert_eq!(pieces(7..7).count(), 0);
    }

    #[test]
    fn a_flipped_bit_does_not_decode() {
        let mut encoded = postcard::to_stdvec(&Blob::new("rows".into())).unwrap();
        assert!(postcard::from_bytes::<Blob>(&encoded).is_ok());
        *encoded.last_mut().unwrap() ^= 1;
        assert!(postcard::from_bytes::<Blob>(&encoded).is_err());
    }
}
