//! Completes a finished job's outputs with what no task returned as such: the fold of each reduce
//! buffer, and whatever the kernel left as it started.

use std::ops::Range;

use bytes::Bytes;
use pitchin_core::{
    Plan,
    blob::{self, Blob, Slice},
    fold::{Fold, Folder},
    id::BufferIndex,
    limits::SMALL_BYTES,
    plan::{Buffer, Role},
};
use rusqlite::params;

use super::{StoreError, key, tensors, write::Change};
use crate::record::{Chunk, Ended, Tensor};

/// The bytes of a buffer that its tasks return.
fn returned(plan: &Plan, buffer: &Buffer) -> Range<u64> {
    let ran = buffer.role.is_written() && plan.items() > 0;
    if ran { buffer.body(&(0..plan.items())) } else { 0..0 }
}

/// Whether the tasks return the outputs just as they are kept.
pub(super) fn is_whole(plan: &Plan) -> bool {
    plan.buffers.iter().filter(|buffer| buffer.output).all(|buffer| {
        !matches!(buffer.role, Role::Reduce(_)) && returned(plan, buffer) == (0..buffer.bytes)
    })
}

pub(super) fn outputs(
    change: &mut Change<'_>,
    plan: &Plan,
    ended: &mut Ended,
) -> Result<(), StoreError> {
    for (index, buffer) in plan.buffers.iter().enumerate() {
        ended.outputs.push(if buffer.output { buffer.bytes } else { 0 });
        match &buffer.role {
            _ if !buffer.output => {}
            Role::Reduce(folds) => {
                if fold(change, index, buffer, folds)? {
                    ended.status.notices.push(format!(
                        "a sum in `{}` passed 32 bits and wrapped around, as on one GPU",
                        buffer.name
                    ));
                }
            }
            _ => {
                let returned = returned(plan, buffer);
                let kept = [0..returned.start, returned.end..buffer.bytes];
                for slice in kept.into_iter().flat_map(|bytes| blob::slices(index, bytes)) {
                    let bytes = starting_value(change, buffer, &slice)?;
                    put(change, slice, bytes)?;
                }
            }
        }
    }
    if ended.outputs.iter().sum::<u64>() <= SMALL_BYTES {
        for slice in ended
            .outputs
            .iter()
            .enumerate()
            .flat_map(|(index, &bytes)| blob::slices(index, 0..bytes))
        {
            let bytes = read(change, Tensor::Output, &slice)?;
            ended.small_outputs.push((slice, bytes));
        }
    }
    Ok(())
}

/// Folds the tasks' copies into the output, and says whether a sum wrapped.
fn fold(
    change: &mut Change<'_>,
    index: BufferIndex,
    buffer: &Buffer,
    folds: &[Fold],
) -> Result<bool, StoreError> {
    let slices = blob::slices(index, 0..buffer.bytes);
    let start = slices.clone().map(|slice| starting_value(change, buffer, &slice));
    let mut folder = Folder::new(folds, start.collect::<Result<Vec<_>, _>>()?.concat());
    let mut tasks = change.database.prepare_cached("SELECT first FROM tasks WHERE job = ?")?;
    for first_item in tasks.query_map(params![key(change.job)], |row| row.get(0))? {
        let copy = Tensor::Copy(first_item?);
        let parts = slices.clone().map(|slice| read(change, copy, &slice));
        folder.add(&parts.collect::<Result<Vec<_>, _>>()?.concat());
    }
    let (folded, wrapped) = folder.finish();
    let folded = Bytes::from(folded);
    for slice in slices {
        let Range { start, end } = slice.bytes;
        put(change, slice, folded.slice(start as usize..end as usize))?;
    }
    Ok(wrapped)
}

fn starting_value(
    change: &Change<'_>,
    buffer: &Buffer,
    slice: &Slice,
) -> Result<Bytes, StoreError> {
    if buffer.input {
        read(change, Tensor::Input, slice)
    } else {
        Ok(vec![0; slice.size() as usize].into())
    }
}

fn read(change: &Change<'_>, tensor: Tensor, slice: &Slice) -> Result<Bytes, StoreError> {
    tensors::join(change.blobs, tensors::chunks(change.database, change.job, tensor, slice)?, slice)
}

fn put(change: &mut Change<'_>, slice: Slice, bytes: Bytes) -> Result<(), StoreError> {
    let (chunk, apart) = Chunk::new(Tensor::Output, slice, Blob::new(bytes));
    apart.map_or(Ok(()), |blob| change.hold(&blob))?;
    tensors::insert(change.database, change.job, &[chunk])
}
