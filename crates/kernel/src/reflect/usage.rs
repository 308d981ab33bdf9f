//! Finds out what a kernel does with a buffer, and so which roles the buffer can have.

use std::collections::BTreeSet;

use naga::{AtomicFunction, Expression, GlobalVariable, Handle, Span, Statement};
use pitchin_core::{
    fold::{Fold, FoldOp, Repeat},
    layout::{Scalar, Type},
    reflection::{Line, Usage},
};

use crate::{
    admit::Lines,
    chain::{Chain, Index, Reach, Step, Typed},
    counted::Counts,
};

/// What an access does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Touch {
    Load,
    Store,
    /// An atomic whose order does not show.
    Fold(FoldOp),
    /// An atomic addition whose result is used: that result, and the amount.
    Draw(Handle<Expression>, Handle<Expression>),
    /// Any other atomic.
    Update,
}

/// Every access that a function makes through a pointer.
pub(super) fn touches(scope: Typed<'_>) -> Vec<(Handle<Expression>, Touch, Span)> {
    let mut touches = Vec::new();
    for (handle, expression) in scope.function.expressions.iter() {
        if let Expression::Load { pointer } = *expression {
            touches.push((pointer, Touch::Load, scope.function.expressions.get_span(handle)));
        }
    }
    scope.for_each_statement(|statement, span| match *statement {
        Statement::Store { pointer, .. } => touches.push((pointer, Touch::Store, span)),
        Statement::Atomic { pointer, fun, value, result } => {
            let touch = match result.filter(|&result| scope.info[result].ref_count > 0) {
                Some(result) if fun == AtomicFunction::Add => Touch::Draw(result, value),
                Some(_) => Touch::Update,
                None => fold_op(fun).map_or(Touch::Update, Touch::Fold),
            };
            touches.push((pointer, touch, span));
        }
        _ => {}
    });
    touches
}

/// The usage of the buffer `global`, whose type is `ty`.
pub(super) fn of(
    functions: &[(Typed<'_>, Counts)],
    lines: &Lines,
    global: Handle<GlobalVariable>,
    ty: &Type,
) -> Usage {
    let mut usage = Usage { used: true, folds: Some(Vec::new()), ..Usage::default() };
    let (mut read, mut written) = (BTreeSet::new(), BTreeSet::new());
    let mut swept = None;
    for (scope, counts) in functions {
        for (pointer, touch, span) in touches(*scope) {
            let chain = scope.chain(pointer);
            if chain.global == Some(global) {
                record(&mut usage, ty, &chain, touch, lines.line(span));
                if sweeps(ty, &chain, counts) {
                    swept.get_or_insert(lines.line(span));
                }
                if touch == Touch::Load { &mut read } else { &mut written }
                    .extend(members(ty, &chain));
            }
        }
    }
    if usage.written.is_none() {
        usage.beyond_rows = usage.beyond_rows.or(swept);
    }
    usage.members_read = read.difference(&written).map(|&(_, name)| name.clone()).collect();
    usage.folds.take_if(|folds| folds.is_empty());
    usage
}

/// Whether `chain` is in a loop over the same rows in every invocation.
fn sweeps(ty: &Type, chain: &Chain, counts: &Counts) -> bool {
    let Reach::Row(position) = chain.reach(ty) else { return false };
    matches!(chain.steps[position], Step::Element { index: Index::Dynamic(index), .. }
        if counts.get(&index).is_some_and(|count| count.is_common))
}

/// The members that `chain` reaches, if `ty` is a struct, each with its position.
fn members<'a>(ty: &'a Type, chain: &Chain) -> Vec<(u32, &'a String)> {
    let Type::Struct { members, .. } = ty else { return Vec::new() };
    let is_reached = |&(position, _): &(u32, _)| match chain.steps.first() {
        Some(&Step::Member(member)) => member == position,
        _ => true,
    };
    (0..).zip(members.iter().map(|member| &member.name)).filter(is_reached).collect()
}

fn fold_op(function: AtomicFunction) -> Option<FoldOp> {
    Some(match function {
        AtomicFunction::Add => FoldOp::Add,
        AtomicFunction::Subtract => FoldOp::AddOrSubtract,
        AtomicFunction::Min => FoldOp::Min,
        AtomicFunction::Max => FoldOp::Max,
        AtomicFunction::And => FoldOp::And,
        AtomicFunction::InclusiveOr => FoldOp::Or,
        AtomicFunction::ExclusiveOr => FoldOp::Xor,
        AtomicFunction::Exchange { .. } => return None,
    })
}

fn record(usage: &mut Usage, ty: &Type, chain: &Chain, touch: Touch, line: Line) {
    let earliest = |known: &mut Option<Line>| *known = Some(known.map_or(line, |at| at.min(line)));
    if touch != Touch::Load {
        earliest(&mut usage.written);
    }
    match chain.reach(ty) {
        Reach::Row(_) => {}
        Reach::Header if touch == Touch::Load => {}
        Reach::Header | Reach::Everything => earliest(&mut usage.beyond_rows),
    }
    usage.folds = match touch {
        Touch::Fold(op) => usage.folds.take().and_then(|folds| with(folds, fold(ty, chain, op))),
        _ => None,
    };
}

/// The member that `chain` leads to, in every element of the arrays that it goes through.
pub(super) fn fold(mut ty: &Type, chain: &Chain, op: FoldOp) -> Fold {
    let (mut offset, mut arrays) = (0, Vec::new());
    for step in &chain.steps {
        match (ty, step) {
            (Type::Struct { members, .. }, &Step::Member(member)) => {
                offset += members[member as usize].offset;
                ty = &members[member as usize].ty;
            }
            (&Type::Array { ref element, len, stride }, _) => {
                arrays.push(Repeat { len, stride });
                ty = element;
            }
            _ => unreachable!("only structs and arrays hold atomics"),
        }
    }
    Fold { offset, arrays, op, signed: *ty == Type::Scalar(Scalar::I32) }
}

/// Adds a fold, unless its member already meets an operation that it does not commute with.
pub(super) fn with(mut folds: Vec<Fold>, new: Fold) -> Option<Vec<Fold>> {
    use FoldOp::{Add, AddOrSubtract};
    match folds.iter_mut().find(|known| known.offset == new.offset) {
        None => folds.push(new),
        Some(known) => match (known.op, new.op) {
            (first, second) if first == second => {}
            (Add | AddOrSubtract, Add | AddOrSubtract) => known.op = AddOrSubtract,
            _ => return None,
        },
    }
    Some(folds)
}
