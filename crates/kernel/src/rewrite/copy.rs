//! Copies a function into the rewritten module.
//!
//! Values are copied where they are evaluated. Pointers are not copied at all: each use of one
//! forms it anew, with its checks.

use std::collections::HashMap;

use naga::{
    AtomicFunction, Block, Expression, Function, GatherMode, Handle, LocalVariable, Span,
    Statement, SwitchCase, TypeInner,
};

use super::{
    Effects, Rewriter,
    builder::{Builder, Value},
};
use crate::{
    chain::Typed,
    counted::{self, Counts},
};

pub(super) struct Copier<'a, 'k> {
    pub(super) rewriter: &'a mut Rewriter<'k>,
    pub(super) old: Typed<'k>,
    pub(super) new: Builder,
    /// What the function has done so far.
    pub(super) effects: Effects,
    pub(super) counts: Counts,
    /// For the test of a loop that is cut short by its fuel, what stands for its limit.
    pub(super) limits: HashMap<Handle<Expression>, Value>,
    /// The copy of each old expression that has been evaluated.
    copies: Vec<Option<Value>>,
}

pub(super) fn function<'k>(rewriter: &mut Rewriter<'k>, old: Typed<'k>) -> (Function, Effects) {
    let Function { name, arguments, result, .. } = old.function;
    let (name, arguments, result) = (name.clone(), arguments.clone(), result.clone());
    let signature = Function { name, arguments, result, ..Function::default() };
    let new = Builder::new(signature, rewriter.globals.parameters);
    let copies = vec![None; old.function.expressions.len()];
    let (effects, counts, limits) = (Effects::default(), counted::counts(old), HashMap::new());
    let mut copier = Copier { rewriter, old, new, effects, counts, limits, copies };

    for (_, variable) in old.function.local_variables.iter() {
        let init = variable.init.map(|init| copier.constant(init));
        let variable = LocalVariable { init, ..variable.clone() };
        copier.new.function.local_variables.append(variable, Span::UNDEFINED);
    }
    copier.statements(&old.function.body);
    // A loop that the author left only by returning can now be left for want of fuel too.
    if let Some(result) = &old.function.result
        && !matches!(old.function.body.last(), Some(Statement::Return { .. }))
    {
        let value = Some(copier.new.leaf(Expression::ZeroValue(result.ty)));
        copier.new.push(Statement::Return { value });
    }
    (copier.new.finish(), copier.effects)
}

impl Copier<'_, '_> {
    /// The copy of an old expression.
    pub(super) fn operand(&mut self, old: Handle<Expression>) -> Value {
        if let Some(copy) = self.copies[old.index()] {
            return copy;
        }
        let leaf = self.constant(old);
        // The author's `let zero = 0u` must not come out as a constant divisor.
        match *self.old.type_of(old) {
            TypeInner::Scalar(target) | TypeInner::Vector { scalar: target, .. }
                if self.old.function.named_expressions.contains_key(&old)
                    && !matches!(
                        self.new.function.expressions[leaf],
                        Expression::FunctionArgument(_)
                    ) =>
            {
                self.new.value(Expression::As { expr: leaf, target })
            }
            _ => leaf,
        }
    }

    /// Copies a leaf, or a constant made of leaves, which need not be evaluated anywhere.
    fn constant(&mut self, old: Handle<Expression>) -> Value {
        let mut expression = self.old.function.expressions[old].clone();
        for_each_operand(&mut expression, |operand| *operand = self.constant(*operand));
        self.new.leaf(expression)
    }

    pub(super) fn evaluate(&mut self, old: Handle<Expression>) {
        let span = self.old.function.expressions.get_span(old);
        self.copies[old.index()] = Some(match self.old.function.expressions[old] {
            _ if self.old.is_pointer(old) => return,
            Expression::Load { pointer } => self.load(pointer, &self.old.info[old].ty, span),
            Expression::ArrayLength(pointer) => self.array_length(pointer),
            Expression::Access { .. } => self.element(old),
            Expression::Binary { op, left, .. } if let Some(&limit) = self.limits.get(&old) => {
                let counter = self.operand(left);
                self.new.binary(counter, op, limit)
            }
            ref other => {
                let mut expression = other.clone();
                for_each_operand(&mut expression, |operand| *operand = self.operand(*operand));
                self.new.value(expression)
            }
        });
    }

    /// Copies the expression that stands for a statement's result.
    pub(super) fn result(&mut self, old: Handle<Expression>) -> Value {
        let copy = self.new.leaf(match self.old.function.expressions[old] {
            Expression::CallResult(function) => {
                Expression::CallResult(self.rewriter.functions[&function].0)
            }
            ref other => other.clone(),
        });
        *self.copies[old.index()].insert(copy)
    }

    /// Lets `value` stand for an old expression from here on.
    pub(super) fn replace(&mut self, old: Handle<Expression>, value: Value) {
        self.copies[old.index()] = Some(value);
    }

    pub(super) fn block(&mut self, old: &Block) -> Block {
        let outer = self.new.swap_block(Block::new());
        self.statements(old);
        self.new.swap_block(outer)
    }

    pub(super) fn statements(&mut self, old: &Block) {
        for (statement, &span) in old.span_iter() {
            match *statement {
                Statement::Emit(ref range) => range.clone().for_each(|old| self.evaluate(old)),
                Statement::Loop { ref body, ref continuing, break_if } => {
                    self.repeat(body, continuing, break_if, span);
                }
                Statement::Store { pointer, value } => {
                    let value = self.operand(value);
                    self.store(pointer, value, span);
                }
                Statement::Atomic { pointer, mut fun, value, result } => {
                    if let AtomicFunction::Exchange { compare: Some(compare) } = &mut fun {
                        *compare = self.operand(*compare);
                    }
                    let value = self.operand(value);
                    self.atomic(pointer, fun, value, result, span);
                }
                Statement::WorkGroupUniformLoad { pointer, result } => {
                    self.effects.synchronises = true;
                    self.uniform_load(pointer, result, span);
                }
                Statement::Call { function, ref arguments, result } => {
                    self.call(function, arguments, result, span);
                }
                ref other => {
                    let statement = self.without_memory(other);
                    self.new.push(statement);
                }
            }
        }
    }

    /// Copies a statement that has no pointer of its own.
    fn without_memory(&mut self, old: &Statement) -> Statement {
        match *old {
            Statement::Block(ref block) => Statement::Block(self.block(block)),
            Statement::If { condition, ref accept, ref reject } => Statement::If {
                condition: self.operand(condition),
                accept: self.block(accept),
                reject: self.block(reject),
            },
            Statement::Switch { selector, ref cases } => {
                let selector = self.operand(selector);
                let cases = cases.iter().map(|&SwitchCase { value, ref body, fall_through }| {
                    SwitchCase { value, body: self.block(body), fall_through }
                });
                Statement::Switch { selector, cases: cases.collect() }
            }
            Statement::Return { value } => {
                Statement::Return { value: value.map(|value| self.operand(value)) }
            }
            Statement::ControlBarrier(_) | Statement::MemoryBarrier(_) => {
                self.effects.synchronises = true;
                old.clone()
            }
            Statement::SubgroupBallot { result, predicate } => Statement::SubgroupBallot {
                predicate: predicate.map(|predicate| self.operand(predicate)),
                result: self.result(result),
            },
            Statement::SubgroupGather { mut mode, argument, result } => {
                match &mut mode {
                    GatherMode::BroadcastFirst | GatherMode::QuadSwap(_) => {}
                    GatherMode::Broadcast(lane) | GatherMode::QuadBroadcast(lane) => {
                        *lane = self.constant(*lane);
                    }
                    GatherMode::Shuffle(lane)
                    | GatherMode::ShuffleDown(lane)
                    | GatherMode::ShuffleUp(lane)
                    | GatherMode::ShuffleXor(lane) => *lane = self.operand(*lane),
                }
                let argument = self.operand(argument);
                Statement::SubgroupGather { mode, argument, result: self.result(result) }
            }
            Statement::SubgroupCollectiveOperation { op, collective_op, argument, result } => {
                let (argument, result) = (self.operand(argument), self.result(result));
                Statement::SubgroupCollectiveOperation { op, collective_op, argument, result }
            }
            Statement::Break | Statement::Continue => old.clone(),
            _ => unreachable!("admission refuses {old:?}"),
        }
    }
}

fn for_each_operand(expression: &mut Expression, visit: impl FnMut(&mut Handle<Expression>)) {
    let operands = match expression {
        Expression::Compose { components, .. } => components.iter_mut().collect(),
        Expression::AccessIndex { base: only, .. }
        | Expression::Splat { value: only, .. }
        | Expression::Swizzle { vector: only, .. }
        | Expression::Unary { expr: only, .. }
        | Expression::Relational { argument: only, .. }
        | Expression::As { expr: only, .. }
        | Expression::Bitcast { expr: only, .. } => vec![only],
        Expression::Binary { left, right, .. } => vec![left, right],
        Expression::Select { condition, accept, reject } => vec![condition, accept, reject],
        Expression::Math { arg, arg1, arg2, arg3, .. } => {
            [arg].into_iter().chain(arg1).chain(arg2).chain(arg3).collect()
        }
        leaf if leaf.needs_pre_emit() => Vec::new(),
        other => unreachable!("admission refuses {other:?}"),
    };
    operands.into_iter().for_each(visit);
}
