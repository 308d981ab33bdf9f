//! Bounds an index from above, so that one which cannot be out of range needs no check.

use naga::{BinaryOperator, Expression, Handle, Literal, MathFunction, Scalar, TypeInner};

use crate::chain::Typed;

/// How many operators deep the search goes. Expressions share operands, so depth costs dearly.
const DEPTH: u32 = 6;

/// A value that `index`, taken as a `u32`, never exceeds.
pub(super) fn upper(scope: Typed<'_>, index: Handle<Expression>) -> u32 {
    search(scope, index, DEPTH).unwrap_or(u32::MAX)
}

fn search(scope: Typed<'_>, value: Handle<Expression>, depth: u32) -> Option<u32> {
    if let Some(known) = constant(scope, value) {
        return Some(known);
    }
    let depth = depth.checked_sub(1)?;
    let bound = |operand| search(scope, operand, depth).unwrap_or(u32::MAX);
    let unsigned = *scope.type_of(value) == TypeInner::Scalar(Scalar::U32);
    match scope.function.expressions[value] {
        Expression::Binary { op: BinaryOperator::And, left, right } => {
            Some(bound(left).min(bound(right)))
        }
        _ if !unsigned => None,
        Expression::Math { fun: MathFunction::Min, arg, arg1, .. } => {
            Some(bound(arg).min(bound(arg1?)))
        }
        Expression::Binary { op, left, right } => match op {
            BinaryOperator::Add => bound(left).checked_add(bound(right)),
            BinaryOperator::Multiply => bound(left).checked_mul(bound(right)),
            BinaryOperator::Modulo => constant(scope, right)?.checked_sub(1),
            BinaryOperator::Divide => bound(left).checked_div(constant(scope, right)?),
            BinaryOperator::ShiftRight => bound(left).checked_shr(constant(scope, right)?),
            _ => None,
        },
        _ => None,
    }
}

fn constant(scope: Typed<'_>, value: Handle<Expression>) -> Option<u32> {
    let expression = match scope.function.expressions[value] {
        Expression::Constant(named) => {
            &scope.module.global_expressions[scope.module.constants[named].init]
        }
        ref other => other,
    };
    match *expression {
        Expression::Literal(Literal::U32(value)) => Some(value),
        Expression::Literal(Literal::I32(value)) => Some(value.cast_unsigned()),
        _ => None,
    }
}
