//! Recognises `for (..; i < limit; ..)`. Its counter needs no check against that limit, and what
//! it reads cannot make it run for longer.

use std::collections::HashMap;

use naga::{
    AddressSpace, BinaryOperator, Block, Expression, Handle, LocalVariable, Scalar, Statement,
    TypeInner,
};

use crate::{admit::ir, chain::Typed};

/// How many operators deep a limit or a step is looked into.
const DEPTH: u32 = 6;

/// The loads of integer counters in their loops' bodies.
pub(crate) type Counts = HashMap<Handle<Expression>, Count>;

/// What is known of a counter. It is never negative.
#[derive(Clone, Copy)]
pub(crate) struct Count {
    /// What it is below.
    pub(crate) limit: Handle<Expression>,
    /// Whether it goes up by one from a constant, and so is the same for every invocation.
    pub(crate) is_common: bool,
}

/// A loop that begins by testing a variable, and changes it only at the end of each round.
pub(crate) struct Counted<'a> {
    scope: Typed<'a>,
    /// The counter's load in the test, which is the first expression of the loop.
    first: Handle<Expression>,
    counter: Handle<LocalVariable>,
    limit: Handle<Expression>,
    /// The counter's value in the next round.
    next: Handle<Expression>,
    /// What follows the test.
    body: &'a [Statement],
}

pub(crate) fn counts(scope: Typed<'_>) -> Counts {
    let mut writes = HashMap::<_, Vec<_>>::new();
    scope.for_each_statement(|statement, _| {
        for (variable, value) in written(scope, statement) {
            writes.entry(variable).or_default().push(value);
        }
    });
    let mut counts = Counts::new();
    scope.for_each_statement(|statement, _| {
        let Statement::Loop { body, continuing, .. } = statement else { return };
        let Some(counted) = Counted::of(scope, body, continuing) else { return };
        let is_common = counted.is_common(&writes[&counted.counter]);
        // One more than an `i32` that is below another does not overflow.
        if is_common || *scope.type_of(counted.first) == TypeInner::Scalar(Scalar::U32) {
            let count = Count { limit: counted.limit, is_common };
            let nested: Vec<_> = counted.body.iter().flat_map(ir::blocks).collect();
            let nested = ir::statements(&nested).into_iter().map(|(inner, _)| inner);
            for inner in counted.body.iter().chain(nested) {
                if let Statement::Emit(range) = inner {
                    let loads = range.clone().filter(|&each| counted.is_counter(each));
                    counts.extend(loads.map(|load| (load, count)));
                }
            }
        }
    });
    counts
}

impl<'a> Counted<'a> {
    pub(crate) fn of(scope: Typed<'a>, body: &'a Block, continuing: &Block) -> Option<Self> {
        let expressions = &scope.function.expressions;
        let is_work = |statement: &Statement| !matches!(statement, Statement::Emit(_));
        let Statement::Emit(opening) = body.first()? else { return None };
        let [Statement::If { condition, accept, reject }, body @ ..] =
            &body[body.iter().position(is_work)?..]
        else {
            return None;
        };
        let ([], [Statement::Break]) = (&accept[..], &reject[..]) else { return None };
        let Expression::Binary { op: BinaryOperator::Less, left: first, right: limit } =
            expressions[*condition]
        else {
            return None;
        };
        let counter = loaded(scope, first)?;
        let &[Statement::Store { pointer, value: next }] =
            &continuing[continuing.iter().position(is_work)?..]
        else {
            return None;
        };
        let moves = |inner: &Statement| written(scope, inner).any(|(each, _)| each == counter);
        let fits = opening.clone().next() == Some(first)
            && variable(scope, pointer) == Some(counter)
            && !body.iter().any(|statement| ir::any(statement, moves));
        fits.then_some(Self { scope, first, counter, limit, next, body })
    }

    /// Whether the number of rounds is settled before the first.
    pub(crate) fn is_settled(&self) -> bool {
        let returns = |inner: &Statement| matches!(inner, Statement::Return { .. });
        !self.body.iter().any(|statement| ir::any(statement, returns))
            && !breaks(self.body)
            && [self.limit, self.next].iter().all(|&value| self.is_steady(value, DEPTH))
    }

    /// Whether `value` depends on nothing that the loop does, except its counting.
    fn is_steady(&self, value: Handle<Expression>, depth: u32) -> bool {
        let steady = |operand| depth > 0 && self.is_steady(operand, depth - 1);
        match self.scope.function.expressions[value] {
            _ if self.is_counter(value) => true,
            _ if self.scope.is_pointer(value) => match self.scope.function.expressions[value] {
                Expression::AccessIndex { base, .. } => steady(base),
                Expression::GlobalVariable(global) => {
                    self.scope.module.global_variables[global].space == AddressSpace::Uniform
                }
                _ => false,
            },
            _ if value < self.first => true,
            Expression::Literal(_) | Expression::Constant(_) | Expression::ArrayLength(_) => true,
            Expression::Load { pointer: operand }
            | Expression::AccessIndex { base: operand, .. }
            | Expression::As { expr: operand, .. } => steady(operand),
            Expression::Binary { left, right, .. } => steady(left) && steady(right),
            _ => false,
        }
    }

    /// Whether the counter only ever goes up by one, or is set to a constant that is not negative.
    fn is_common(&self, writes: &[Option<Handle<Expression>>]) -> bool {
        let Self { scope, first, counter, next, .. } = *self;
        let is_natural = |value| scope.constant(value).is_some_and(|bits| bits < 1 << 31);
        let Expression::Binary { op: BinaryOperator::Add, left, right } =
            scope.function.expressions[next]
        else {
            return false;
        };
        let steps_by_one =
            self.is_counter(left) && left > first && scope.constant(right) == Some(1);
        steps_by_one
            && scope.function.local_variables[counter].init.is_none_or(is_natural)
            && writes.iter().all(|&write| write == Some(next) || write.is_some_and(is_natural))
    }

    fn is_counter(&self, value: Handle<Expression>) -> bool {
        loaded(self.scope, value) == Some(self.counter)
    }
}

fn variable(scope: Typed<'_>, pointer: Handle<Expression>) -> Option<Handle<LocalVariable>> {
    let Expression::LocalVariable(own) = scope.function.expressions[pointer] else { return None };
    Some(own)
}

fn loaded(scope: Typed<'_>, value: Handle<Expression>) -> Option<Handle<LocalVariable>> {
    let Expression::Load { pointer } = scope.function.expressions[value] else { return None };
    variable(scope, pointer)
}

/// The variables that a statement may replace, each with its new value if that is known.
fn written(
    scope: Typed<'_>,
    statement: &Statement,
) -> impl Iterator<Item = (Handle<LocalVariable>, Option<Handle<Expression>>)> {
    let (pointers, value) = match statement {
        Statement::Store { pointer, value } => (std::slice::from_ref(pointer), Some(*value)),
        Statement::Call { arguments, .. } => (&arguments[..], None),
        _ => (&[][..], None),
    };
    pointers.iter().filter_map(move |&pointer| Some((variable(scope, pointer)?, value)))
}

/// Whether `statements` may break out of the loop that they are in.
fn breaks(statements: &[Statement]) -> bool {
    statements.iter().any(|statement| match statement {
        Statement::Break => true,
        Statement::Loop { .. } | Statement::Switch { .. } => false,
        _ => ir::blocks(statement).into_iter().any(|inner| breaks(inner)),
    })
}
