//! Gives many copies of a buffer one type, so that any format can write them as one array.

use pitchin_core::layout::{Member, Type};

use super::{Problem, product, rows::Rows};

/// The type and the shape of `copies` values, end to end, each of which has `ty` and `shape`.
pub fn stacked(ty: &Type, shape: &[u64], copies: u64) -> Result<(Type, Vec<u64>), Problem> {
    let rows = Rows::of(ty);
    let shape = rows.fixed.as_deref().unwrap_or(shape);
    let size = ty.size(product(shape));
    let narrow = |number: u64| {
        let why = "one item's value must be under 4 GiB to be stacked; put {} in the file's name";
        u32::try_from(number).map_err(|_| Problem::Unsupported(why.into()))
    };
    let array = |element, len, stride| Type::Array { element: Box::new(element), len, stride };
    if product(shape).saturating_mul(rows.stride) == size {
        return Ok((array(rows.ty, None, narrow(rows.stride)?), [&[copies], shape].concat()));
    }
    // With a header or padding around its rows, each copy is one record.
    let (mut record, stride) = (ty.clone(), narrow(size)?);
    if let Type::Struct { members, size, .. } = &mut record
        && let Some(Member { ty: tail, .. }) = members.last_mut()
    {
        let (mut nested, mut bytes) = (rows.ty, rows.stride);
        for &len in shape.iter().rev() {
            nested = array(nested, Some(narrow(len)?), narrow(bytes)?);
            bytes = bytes.saturating_mul(len);
        }
        (*tail, *size) = (nested, stride);
    }
    Ok((array(record, None, stride), vec![copies]))
}
