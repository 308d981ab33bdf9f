//! Tensors as rows of chunks.

use bytes::Bytes;
use pitchin_core::{
    blob::{Blob, BlobHash, Slice},
    id::JobId,
};
use rusqlite::{Connection, params};

use super::{StoreError, blobs::Blobs, key};
use crate::record::{Chunk, Tensor};

/// A tensor as the database names it.
pub(super) fn code(tensor: Tensor) -> i64 {
    match tensor {
        Tensor::Input => -2,
        Tensor::Output => -1,
        Tensor::Copy(first_item) => first_item.cast_signed(),
        Tensor::Snapshot(items) => -3 - items.cast_signed(),
    }
}

pub(super) fn insert(
    database: &Connection,
    job: JobId,
    chunks: &[Chunk],
) -> Result<(), StoreError> {
    let mut insert = database.prepare_cached("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    for Chunk { tensor, slice, hash, inline } in chunks {
        let (start, bytes) = (slice.bytes.start, inline.as_deref());
        insert.execute(params![
            key(job),
            slice.buffer,
            code(*tensor),
            start,
            slice.size(),
            hash.0,
            bytes
        ])?;
    }
    Ok(())
}

/// The chunks that overlap `slice`, in order.
pub(super) fn chunks(
    database: &Connection,
    job: JobId,
    tensor: Tensor,
    slice: &Slice,
) -> Result<Vec<Chunk>, StoreError> {
    let mut select = database.prepare_cached(
        "SELECT start, size, hash, bytes FROM chunks
         WHERE job = ?1 AND buffer = ?2 AND tensor = ?3 AND start < ?5 AND start >= (
             SELECT max(start) FROM chunks
             WHERE job = ?1 AND buffer = ?2 AND tensor = ?3 AND start <= ?4)
         ORDER BY start",
    )?;
    let Slice { buffer, bytes } = slice;
    let rows = select.query_map(
        params![key(job), buffer, code(tensor), bytes.start, bytes.end],
        |row| {
            let (start, size, hash, inline): (u64, u64, _, Option<Vec<u8>>) = row.try_into()?;
            let slice = Slice { buffer: *buffer, bytes: start..start + size };
            Ok(Chunk { tensor, slice, hash: BlobHash(hash), inline: inline.map(Bytes::from) })
        },
    )?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// The bytes of `slice`, from the chunks that overlap it. They must leave no gap.
pub(super) fn join(blobs: &Blobs, chunks: Vec<Chunk>, slice: &Slice) -> Result<Bytes, StoreError> {
    let (mut parts, mut position) = (Vec::new(), slice.bytes.start);
    for Chunk { slice: Slice { bytes: held, .. }, hash, inline, .. } in chunks {
        let bytes = match inline {
            Some(bytes) => Blob::try_from((hash, bytes))?.bytes().clone(),
            None => blobs.get(hash)?,
        };
        if !held.contains(&position) || bytes.len() as u64 != held.end - held.start {
            return Err(StoreError::Missing);
        }
        let end = held.end.min(slice.bytes.end);
        parts.push(bytes.slice((position - held.start) as usize..(end - held.start) as usize));
        position = end;
    }
    match &parts[..] {
        _ if position != slice.bytes.end => Err(StoreError::Missing),
        [whole] => Ok(whole.clone()),
        parts => Ok(parts.concat().into()),
    }
}
