//! Forms pointers whose every doubtful index is checked. An index into a split buffer is also moved
//! into the task's rows. Failed checks that the host must hear of raise the invocation's fault.

use naga::{
    BinaryOperator, Block, Expression, Handle, MathFunction, Scalar, ScalarKind, Span, Statement,
};
use pitchin_core::{
    id::BindingIndex,
    reflection::{Fault, FaultKind},
};

use super::{
    Rewriter, bounds,
    builder::{Builder, Value},
    copy::Copier,
    globals::Hosting,
};
use crate::{
    abi::{Extent, Parameter, Status},
    chain::{Index, Reach, Step},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    /// The access happens even if its check fails, so its indices are made safe.
    Read,
    /// These two happen only if their check passes.
    ReadIfValid,
    Write,
}

/// A pointer, and the condition under which it points where the author meant.
pub(super) struct Checked {
    pub(super) pointer: Value,
    pub(super) valid: Option<Value>,
}

impl Copier<'_, '_> {
    /// Forms the pointer that an old one stands for.
    pub(super) fn check(&mut self, old: Handle<Expression>, intent: Intent, span: Span) -> Checked {
        let mut chain = self.old.chain(old);
        let globals = &self.rewriter.globals;
        let buffer = chain.global.and_then(|global| globals.buffers.get(&global).copied());
        let hosting = globals.hosting.filter(|_| chain.global == Some(globals.status));
        let reach = buffer.map(|at| chain.reach(&self.rewriter.kernel.reflection.bindings[at].ty));
        let line = self.rewriter.kernel.lines.line(span);
        let fault = |kind| Fault { kind, pass: 0, binding: buffer, line };

        let mut pointer = self.operand(chain.root);
        match (hosting, chain.steps.first_mut()) {
            (Some(Hosting::Flattened), Some(Step::Member(member))) => *member += 1,
            (Some(_), _) => {
                pointer = self.new.place(Expression::AccessIndex { base: pointer, index: 1 });
            }
            (None, _) => {}
        }
        let mut valid = None;
        let mut droppable = None;
        for (position, &step) in chain.steps.iter().enumerate() {
            let row = buffer.filter(|_| reach == Some(Reach::Row(position)));
            let (access, in_range) = match (row, step) {
                (Some(buffer), Step::Element { index: Index::Dynamic(index), .. })
                    if self.counts_rows_of(buffer, index) =>
                {
                    (Expression::Access { base: pointer, index: self.operand(index) }, None)
                }
                (Some(buffer), Step::Element { index, len }) if self.is_measured(buffer, len) => {
                    let (index, held) = self.row(buffer, index, intent, fault);
                    (Expression::Access { base: pointer, index }, Some(held))
                }
                _ => {
                    let (access, in_range) = self.step(pointer, step, intent);
                    droppable = self.both(droppable, in_range);
                    (access, in_range)
                }
            };
            pointer = self.new.place(access);
            valid = self.both(valid, in_range);
            if row.is_some_and(|buffer| self.rewriter.variant.buffers[buffer].keyed) {
                pointer = self.keyed(pointer, valid.expect("a list's rows are measured"));
            }
        }
        if let Some(in_range) = droppable.filter(|_| intent == Intent::Write) {
            self.raise_unless(in_range, Some(fault(FaultKind::DroppedWrite)), None);
        }
        Checked { pointer, valid }
    }

    /// Notes who is about to write one of a list's rows, if it `exists`, and points to its entry.
    fn keyed(&mut self, row: Value, exists: Value) -> Value {
        let key = self.rewriter.globals.key.expect("it is declared with the list");
        self.new.when(exists, |new| {
            let (own, pointer) = (new.global(key), Expression::AccessIndex { base: row, index: 1 });
            let (own, pointer) = (new.load(own), new.place(pointer));
            new.store(pointer, own);
        });
        self.new.place(Expression::AccessIndex { base: row, index: 0 })
    }

    /// Whether a buffer's rows are counted by the parameters, not by its type.
    fn is_measured(&self, buffer: BindingIndex, declared_len: Option<u32>) -> bool {
        let held = self.rewriter.variant.buffers[buffer];
        declared_len.is_none() || held.split || held.keyed
    }

    /// Whether `index` is a loop's counter over the rows of a buffer that every task has whole.
    fn counts_rows_of(&self, buffer: BindingIndex, index: Handle<Expression>) -> bool {
        let limit =
            self.counts.get(&index).map(|count| &self.old.function.expressions[count.limit]);
        let Some(&Expression::ArrayLength(rows)) = limit else { return false };
        self.buffer_of(rows) == buffer && !self.rewriter.variant.buffers[buffer].split
    }

    /// The buffer that a runtime-sized array is in.
    pub(super) fn buffer_of(&self, rows: Handle<Expression>) -> BindingIndex {
        let global = self.old.chain(rows).global.expect("only buffers are runtime-sized");
        self.rewriter.globals.buffers[&global]
    }

    /// The index of a row among those that the task holds, and whether it is one of them.
    fn row(
        &mut self,
        buffer: BindingIndex,
        index: Index,
        intent: Intent,
        fault: impl Fn(FaultKind) -> Fault,
    ) -> (Value, Value) {
        let planned = self.rewriter.variant.buffers[buffer];
        let past_end = match intent {
            // The counter tells of a list that overflows.
            _ if planned.keyed => None,
            _ if planned.guessed => Some(FaultKind::PastGuess),
            Intent::Write => Some(FaultKind::DroppedWrite),
            Intent::Read | Intent::ReadIfValid => None,
        };
        let stray = if planned.written { FaultKind::StrayWritten } else { FaultKind::StrayRead };
        let stray = planned.split.then_some(stray);
        let index = self.unsigned(index, planned.vast);
        let total = self.extent(buffer, Extent::Total);
        let exists = self.new.binary(index, BinaryOperator::Less, total);
        let (mut row, mut held) = (index, exists);
        if stray.is_some() {
            let (first, rows) =
                (self.extent(buffer, Extent::First), self.extent(buffer, Extent::Held));
            row = self.new.binary(index, BinaryOperator::Subtract, first);
            held = self.new.binary(row, BinaryOperator::Less, rows);
        }
        self.raise_unless(held, past_end.map(&fault), stray.map(|kind| (exists, fault(kind))));
        (self.safe(row, held, intent), held)
    }

    /// One step into something whose size its type gives, and whether the step stays inside.
    pub(super) fn step(
        &mut self,
        base: Value,
        step: Step,
        intent: Intent,
    ) -> (Expression, Option<Value>) {
        match step {
            Step::Member(index) | Step::Element { index: Index::Constant(index), .. } => {
                (Expression::AccessIndex { base, index }, None)
            }
            Step::Element { index: Index::Dynamic(index), .. } if self.is_certain(step) => {
                (Expression::Access { base, index: self.operand(index) }, None)
            }
            Step::Element { index, len } => {
                let len = len.expect("a runtime-sized array is a buffer's rows");
                let (index, len) = (self.unsigned(index, false), self.new.u32(len));
                let in_range = self.new.binary(index, BinaryOperator::Less, len);
                let index = self.safe(index, in_range, intent);
                (Expression::Access { base, index }, Some(in_range))
            }
        }
    }

    /// Whether a step cannot leave what it steps into.
    pub(super) fn is_certain(&self, step: Step) -> bool {
        match step {
            Step::Element { len: None, .. } => false,
            Step::Member(_) | Step::Element { index: Index::Constant(_), .. } => true,
            Step::Element { index: Index::Dynamic(index), len: Some(len) } => {
                bounds::upper(self.old, &self.counts, index) < len
            }
        }
    }

    /// An index as a `u32`, with negative ones past the end even of a `vast` array.
    fn unsigned(&mut self, index: Index, vast: bool) -> Value {
        let old = match index {
            Index::Constant(index) => return self.new.u32(index),
            Index::Dynamic(old) => old,
        };
        let index = self.operand(old);
        if self.old.type_of(old).scalar_kind() != Some(ScalarKind::Sint) {
            return index;
        }
        let wrapped = self.new.value(Expression::As { expr: index, target: Scalar::U32 });
        if !vast {
            return wrapped;
        }
        let (first_negative, past_end) = (self.new.u32(1 << 31), self.new.u32(u32::MAX));
        let natural = self.new.binary(wrapped, BinaryOperator::Less, first_negative);
        self.new.select(natural, wrapped, past_end)
    }

    fn safe(&mut self, index: Value, in_range: Value, intent: Intent) -> Value {
        if intent != Intent::Read {
            return index;
        }
        let first = self.new.u32(0);
        self.new.select(in_range, index, first)
    }

    pub(super) fn extent(&mut self, buffer: BindingIndex, extent: Extent) -> Value {
        self.new.parameter(Parameter::Buffer(buffer), Some(extent as u32))
    }

    fn both(&mut self, first: Option<Value>, second: Option<Value>) -> Option<Value> {
        match (first, second) {
            (Some(first), Some(second)) => {
                Some(self.new.binary(first, BinaryOperator::And, second))
            }
            (first, second) => first.or(second),
        }
    }

    /// Unless `fine`, raises the invocation's fault: to `stray` if its condition holds, and else to
    /// `past_end`.
    fn raise_unless(
        &mut self,
        fine: Value,
        past_end: Option<Fault>,
        stray: Option<(Value, Fault)>,
    ) {
        if past_end.is_none() && stray.is_none() {
            return;
        }
        let (Rewriter { faults, globals, signals, .. }, new) = (&mut *self.rewriter, &mut self.new);
        let past_end = past_end.map(|fault| new.u32(faults.code(fault)));
        let stray = stray.map(|(exists, fault)| (exists, new.u32(faults.code(fault))));
        let raise = |new: &mut Builder, code| {
            let fault = new.global(globals.fault);
            let known = new.load(fault);
            let gravest = new.math(MathFunction::Max, known, code);
            new.store(fault, gravest);
        };
        let Some(signals) = *signals else {
            let none = new.u32(0);
            let past_end = past_end.unwrap_or(none);
            let code =
                stray.map_or(past_end, |(exists, stray)| new.select(exists, stray, past_end));
            let code = new.select(fine, none, code);
            return raise(new, code);
        };
        let call = |function| Statement::Call { function, arguments: Vec::new(), result: None };
        let reject = new.nested(|new| {
            new.push(call(signals.failed));
            if let Some((exists, code)) = stray {
                new.when(exists, |new| {
                    let code = new.tagged(code);
                    let word = new.status_word(globals.status, Status::FAULT_WORD);
                    new.store(word, code);
                    new.push(call(signals.halt));
                });
            }
            past_end.into_iter().for_each(|code| raise(new, code));
        });
        new.push(Statement::If { condition: fine, accept: Block::new(), reject });
    }
}
