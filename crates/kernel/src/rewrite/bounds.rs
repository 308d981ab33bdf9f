//! Bounds an index from above, so that one which cannot be out of range needs no check.

use naga::{BinaryOperator, Expression, Handle, MathFunction, Scalar, TypeInner};

use crate::{chain::Typed, counted::Counts};

/// How many operators deep the search goes. Expressions share operands, so depth costs dearly.
const DEPTH: u32 = 6;

/// A value that `index`, taken as a `u32`, never exceeds.
pub(super) fn upper(scope: Typed<'_>, counts: &Counts, index: Handle<Expression>) -> u32 {
    search(scope, counts, index, DEPTH).unwrap_or(u32::MAX)
}

fn search(scope: Typed<'_>, counts: &Counts, value: Handle<Expression>, depth: u32) -> Option<u32> {
    if let Some(known) = scope.constant(value) {
        return Some(known);
    }
    let depth = depth.checked_sub(1)?;
    let bound = |operand| search(scope, counts, operand, depth).unwrap_or(u32::MAX);
    let unsigned = *scope.type_of(value) == TypeInner::Scalar(Scalar::U32);
    match scope.function.expressions[value] {
        Expression::Binary { op: BinaryOperator::And, left, right } => {
            Some(bound(left).min(bound(right)))
        }
        Expression::Load { .. } => bound(counts.get(&value)?.limit).checked_sub(1),
        _ if !unsigned => None,
        Expression::Math { fun: MathFunction::Min, arg, arg1, .. } => {
            Some(bound(arg).min(bound(arg1?)))
        }
        Expression::Binary { op, left, right } => match op {
            BinaryOperator::Add => bound(left).checked_add(bound(right)),
            BinaryOperator::Multiply => bound(left).checked_mul(bound(right)),
            BinaryOperator::Modulo => scope.constant(right)?.checked_sub(1),
            BinaryOperator::Divide => bound(left).checked_div(scope.constant(right)?),
            BinaryOperator::ShiftRight => bound(left).checked_shr(scope.constant(right)?),
            _ => None,
        },
        _ => None,
    }
}
