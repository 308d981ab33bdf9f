//! Each jobs on kernels: every item runs all the passes, on buffers of its own, with its own value.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Buffer, Plan, PlanError, Role, Rows, Wiring};
use crate::{
    id::BufferIndex,
    layout::{Scalar, Type},
    limits,
    spec::{Each, Pipeline},
    text,
};

/// The part of a buffer that differs from one item to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// That part, as `NAME[.FIELD]`.
    pub target: String,
    /// The buffer.
    pub buffer: BufferIndex,
    /// Where the part begins in it.
    pub offset: u32,
    /// The part's type.
    pub ty: Type,
    /// The first value, if they are consecutive whole numbers. Otherwise they are in the buffer
    /// with the role [`Role::Values`].
    pub first: Option<i64>,
}

impl Sweep {
    /// An item's value as its type lays it out, if the values are consecutive whole numbers.
    pub fn number(&self, item: u64) -> Option<[u8; 4]> {
        let value = self.first?.wrapping_add_unsigned(item);
        let is_float = self.ty == Type::Scalar(Scalar::F32);
        Some(if is_float { (value as f32).to_le_bytes() } else { (value as u32).to_le_bytes() })
    }

    /// Makes an each job of a plan for one run.
    pub(super) fn add(
        plan: &mut Plan,
        Each { target, count, first, label_bytes }: &Each,
        pipeline: &Pipeline,
        wiring: &Wiring<'_>,
    ) -> Result<(), PlanError> {
        if pipeline.items.is_some() || pipeline.buffers.values().any(|it| it.role.is_some()) {
            return Err(PlanError::CutOfEach);
        }
        if *count > limits::EACH_VALUES {
            return Err(PlanError::TooManyValues);
        }
        let (name, field) = text::name_and_field(target);
        let index = wiring.first_called(name)?;
        let varied = &plan.buffers[index];
        let (offset, ty) =
            varied.ty.member(field).ok_or_else(|| PlanError::UnknownMember(target.clone()))?;
        match varied.role {
            Role::Unused => return Err(PlanError::UnusedTarget(name.into())),
            _ if plan.list.as_ref().is_some_and(|it| index == it.buffer || index == it.counter) => {
                return Err(PlanError::Append(name.into(), "is given a value"));
            }
            _ => {}
        }
        let sweep =
            Self { target: target.clone(), buffer: index, offset, ty: ty.clone(), first: *first };
        let stride = ty.size(varied.rows.len);
        if let Some(first) = *first {
            sweep.check_range(first, *count)?;
        }

        for (position, buffer) in plan.buffers.iter_mut().enumerate() {
            let stated = buffer.output.as_ref().and_then(|name| pipeline.buffers.get(name));
            let reduce = stated.and_then(|stated| stated.reduce);
            match buffer.role {
                Role::Whole => buffer.role = Role::Own { written: true, reduce },
                Role::Shared if position == index => {
                    buffer.role = Role::Own { written: false, reduce };
                }
                _ => {}
            }
            check_output(buffer, *count, reduce.is_some())?;
        }
        let reduced = pipeline.buffers.iter().find(|(_, it)| it.reduce.is_some() && !it.output);
        if let Some((name, _)) = reduced {
            return Err(PlanError::Reduce(name.clone(), "is not an output".into()));
        }
        if first.is_none() {
            let bytes =
                Some(stride.saturating_mul(*count)).filter(|&it| it <= limits::BUFFER_BYTES);
            let bytes = bytes.ok_or_else(|| PlanError::BufferTooLarge(target.clone()))?;
            let rows = Rows { offset: 0, stride, len: *count };
            plan.buffers.push(Buffer { rows, ..Buffer::added("values", bytes, Role::Values) });
        }
        plan.buffers.push(Buffer::added("labels", *label_bytes, Role::Labels));
        (plan.items, plan.sweep) = (*count, Some(sweep));
        Ok(())
    }

    fn check_range(&self, first: i64, count: u64) -> Result<(), PlanError> {
        let (target, ty) = (self.target.clone(), self.ty.to_string());
        let exact: RangeInclusive<i64> = match self.ty {
            Type::Scalar(Scalar::U32) => 0..=u32::MAX.into(),
            Type::Scalar(Scalar::I32) => i32::MIN.into()..=i32::MAX.into(),
            Type::Scalar(Scalar::F32) => -1 << f32::MANTISSA_DIGITS..=1 << f32::MANTISSA_DIGITS,
            _ => return Err(PlanError::RangeOfOther { target, ty }),
        };
        let last = first.saturating_add_unsigned(count.saturating_sub(1));
        match [first, last].into_iter().find(|value| !exact.contains(value)) {
            Some(value) => Err(PlanError::ValueTooLarge { target, ty, value }),
            None => Ok(()),
        }
    }
}

fn check_output(buffer: &Buffer, items: u64, is_reduced: bool) -> Result<(), PlanError> {
    let Some(name) = buffer.output.clone() else { return Ok(()) };
    let why = match buffer.total() {
        _ if !buffer.is_returned() => return Err(PlanError::SameInEach(name)),
        None if is_reduced => "is the list".into(),
        None if matches!(buffer.role, Role::Own { .. })
            && buffer.bytes.saturating_mul(items) > limits::BUFFER_BYTES =>
        {
            return Err(PlanError::BufferTooLarge(name));
        }
        Some(_) if buffer.bytes > limits::REDUCE_BYTES => {
            format!("is larger than {}", text::Size(limits::REDUCE_BYTES))
        }
        Some(total) if !total.is_defined() => format!("holds floats, which have no `{}`", total.op),
        _ => return Ok(()),
    };
    Err(PlanError::Reduce(name, why))
}
