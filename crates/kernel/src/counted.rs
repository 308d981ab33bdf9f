//! Recognises `for (..; i < limit; ..)` and its like. Its counter needs no check against that limit,
//! and its rounds may be known before the first.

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

/// What each variable may be replaced with, where that is known.
pub(crate) type Writes = HashMap<Handle<LocalVariable>, Vec<Option<Handle<Expression>>>>;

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
    pub(crate) first: Handle<Expression>,
    pub(crate) counter: Handle<LocalVariable>,
    /// `first`, compared by `test` with `limit`.
    pub(crate) condition: Handle<Expression>,
    test: BinaryOperator,
    pub(crate) limit: Handle<Expression>,
    /// The counter's value in the next round.
    next: Handle<Expression>,
    /// What comes before the test, and what follows it.
    opening: &'a [Statement],
    body: &'a [Statement],
}

pub(crate) fn writes(scope: Typed<'_>) -> Writes {
    let mut writes = Writes::new();
    scope.for_each_statement(|statement, _| {
        for (variable, value) in written(scope, statement) {
            writes.entry(variable).or_default().push(value);
        }
    });
    writes
}

pub(crate) fn counts(scope: Typed<'_>) -> Counts {
    let writes = writes(scope);
    let mut counts = Counts::new();
    scope.for_each_statement(|statement, _| {
        let Statement::Loop { body, continuing, .. } = statement else { return };
        let counted = Counted::of(scope, body, continuing);
        let Some(counted) = counted.filter(|it| it.test == BinaryOperator::Less) else { return };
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
        let (opening, rest) = body.split_at(body.iter().position(is_work)?);
        let [Statement::If { condition, accept, reject }, body @ ..] = rest else { return None };
        let ([], [Statement::Break]) = (&accept[..], &reject[..]) else { return None };
        let Expression::Binary { op: test, left: first, right: limit } = expressions[*condition]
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
        let condition = *condition;
        let counted = Self { scope, first, counter, condition, test, limit, next, opening, body };
        let fits = counted.opening().next() == Some(first)
            && variable(scope, pointer) == Some(counter)
            && !body.iter().any(|statement| ir::any(statement, moves));
        fits.then_some(counted)
    }

    /// The expressions that each round evaluates before its test.
    pub(crate) fn opening(&self) -> impl Iterator<Item = Handle<Expression>> + use<'a> {
        let ranges = self.opening.iter().filter_map(|statement| match statement {
            Statement::Emit(range) => Some(range.clone()),
            _ => None,
        });
        ranges.flatten()
    }

    /// Whether it counts up by one to a limit that stays as it is, and is never left by returning.
    pub(crate) fn is_steady(&self) -> bool {
        let returns = |inner: &Statement| matches!(inner, Statement::Return { .. });
        (self.test, self.step()) == (BinaryOperator::Less, Some((BinaryOperator::Add, 1)))
            && self.stays(self.limit, DEPTH)
            && !self.body.iter().any(|statement| ir::any(statement, returns))
    }

    /// The most times that its test is made, if constants settle that and it is at most `most`.
    pub(crate) fn rounds(&self, writes: &Writes, most: u32) -> Option<u32> {
        use BinaryOperator as Op;
        let (scope, (op, step)) = (self.scope, self.step()?);
        let (limit, is_signed) = (scope.constant(self.limit)?, self.is_signed());
        let value = |bits: u32| if is_signed { i64::from(bits.cast_signed()) } else { bits.into() };
        let rounds_from = |mut counter: u32| {
            for round in 1..=most {
                let order = value(counter).cmp(&value(limit));
                let goes_on = match self.test {
                    Op::Less => order.is_lt(),
                    Op::LessEqual => order.is_le(),
                    Op::Greater => order.is_gt(),
                    Op::GreaterEqual => order.is_ge(),
                    Op::NotEqual => order.is_ne(),
                    _ => return None,
                };
                counter = match op {
                    _ if !goes_on => return Some(round),
                    Op::Add => counter.wrapping_add(step),
                    Op::Subtract => counter.wrapping_sub(step),
                    Op::Multiply => counter.wrapping_mul(step),
                    Op::Divide => value(counter).checked_div(value(step))? as u32,
                    Op::ShiftLeft => counter.checked_shl(step)?,
                    Op::ShiftRight if step < 32 => (value(counter) >> step) as u32,
                    _ => return None,
                };
            }
            None
        };
        // Whatever the loop itself leaves in the counter is on the way from one of these.
        let mut starts = writes[&self.counter].iter().filter(|&&write| write != Some(self.next));
        let initial = scope.function.local_variables[self.counter].init;
        let start = match (starts.next(), starts.next()) {
            (None, _) => None,
            (Some(&only), None) => Some(rounds_from(scope.constant(only?)?)?),
            _ => return None,
        };
        start.max(Some(rounds_from(initial.map_or(Some(0), |init| scope.constant(init))?)?))
    }

    /// How the counter changes, if that is by a constant.
    fn step(&self) -> Option<(BinaryOperator, u32)> {
        let Expression::Binary { op, left, right } = self.scope.function.expressions[self.next]
        else {
            return None;
        };
        (self.is_counter(left) && left >= self.first).then_some((op, self.scope.constant(right)?))
    }

    fn is_signed(&self) -> bool {
        *self.scope.type_of(self.first) == TypeInner::Scalar(Scalar::I32)
    }

    /// Whether `value` depends on nothing that the loop does.
    fn stays(&self, value: Handle<Expression>, depth: u32) -> bool {
        let steady = |operand| depth > 0 && self.stays(operand, depth - 1);
        match self.scope.function.expressions[value] {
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
        let Self { scope, counter, next, .. } = *self;
        let is_natural = |value| scope.constant(value).is_some_and(|bits| bits < 1 << 31);
        self.step() == Some((BinaryOperator::Add, 1))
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
