//! Lowers statements, inlining every call.

use std::{collections::BTreeSet, rc::Rc};

use naga::{
    AtomicFunction, Expression, Handle, Statement as Naga, SwitchCase, SwitchValue,
    proc::any_statement,
};

use super::{
    HELD, Lowered, Lowering,
    ir::{Binary, Kind, Label, Statement, Value},
    merge::Reached,
    place::{self, Place},
    scalar_of, sign_of,
};
use crate::{admit::ir, chain::Typed};

/// One inlined call.
pub(super) struct Frame<'f> {
    pub(super) scope: Typed<'f>,
    pub(super) arguments: Vec<Lowered>,
    pub(super) locals: Vec<Place>,
    pub(super) expressions: Vec<Option<Lowered>>,
    /// The variables that hold the result.
    result: std::ops::Range<usize>,
    returns: Option<Label>,
    breaks: Option<Label>,
    continues: Option<Label>,
}

impl Frame<'_> {
    pub(super) fn define(
        &mut self,
        expression: Handle<Expression>,
        scalars: impl Into<Rc<[Value]>>,
    ) {
        self.expressions[expression.index()] = Some(Lowered::Scalars(scalars.into()));
    }
}

impl Lowering<'_> {
    /// Lowers a call in place, and gives its result. There is none if it never returns.
    pub(super) fn inline(
        &mut self,
        scope: Typed<'_>,
        arguments: Vec<Lowered>,
    ) -> Option<Rc<[Value]>> {
        let (module, function, in_scope) = (scope.module, scope.function, self.variables.len());
        let private_top = self.private_top;
        if let Some(result) = &function.result {
            let zero = self.zero(module, &module.types[result.ty].inner);
            self.variables.extend(zero.iter());
        }
        let result = in_scope..self.variables.len();
        let locals = function.local_variables.iter().map(|(_, local)| {
            let initial = local.init.map(|init| self.constant(module, &function.expressions, init));
            self.declare(module, &module.types[local.ty].inner, initial)
        });
        let (locals, expressions) = (locals.collect(), vec![None; function.expressions.len()]);
        let (returns, breaks, continues) = Default::default();
        let mut frame =
            Frame { scope, arguments, locals, expressions, result, returns, breaks, continues };

        let is_return = |statement: &Naga| matches!(statement, Naga::Return { .. });
        let body = function.body.split_inclusive(is_return).next().unwrap_or_default();
        let early = body.iter().position(|each| !is_return(each) && ir::any(each, is_return));
        let (plain, rest) = body.split_at(early.unwrap_or(body.len()));
        let reached = self.statements(&mut frame, plain)
            && (rest.is_empty()
                || self.block(|this, label| {
                    frame.returns = Some(label);
                    this.statements(&mut frame, rest)
                }));
        let result = self.variables[frame.result].into();
        self.variables.truncate(in_scope);
        self.private_top = private_top;
        reached.then_some(result)
    }

    fn statements(&mut self, frame: &mut Frame<'_>, statements: &[Naga]) -> Reached {
        statements.iter().all(|each| self.excess().is_none() && self.statement(frame, each))
    }

    fn statement(&mut self, frame: &mut Frame<'_>, statement: &Naga) -> Reached {
        let scope = frame.scope;
        match *statement {
            Naga::Emit(ref range) => {
                for handle in range.clone() {
                    let lowered = self.expression(frame, handle);
                    if let Lowered::Scalars(scalars) = &lowered {
                        self.spend(scalars.len(), HELD);
                    }
                    frame.expressions[handle.index()] = Some(lowered);
                }
            }
            Naga::Block(ref block) => return self.statements(frame, block),
            Naga::If { condition, ref accept, ref reject } => {
                let condition = self.scalar(frame, condition);
                return self.branch(condition, |this, taken| {
                    this.statements(frame, if taken { accept } else { reject })
                });
            }
            Naga::Switch { selector, ref cases } => return self.switch(frame, selector, cases),
            Naga::Loop { ref body, ref continuing, break_if } => {
                return self.repeat(frame, body, continuing, break_if);
            }
            Naga::Break => {
                return self.exit(frame.breaks.expect("`break` is in a loop or a switch"));
            }
            Naga::Continue => return self.exit(frame.continues.expect("`continue` is in a loop")),
            Naga::Return { value } => {
                if let Some(value) = value {
                    let value = self.scalars(frame, value);
                    self.variables[frame.result.clone()].copy_from_slice(&value);
                }
                return frame.returns.is_none_or(|label| self.exit(label));
            }
            Naga::ControlBarrier(_) => self.barrier(),
            Naga::Store { pointer, value } => {
                let (place, scalars) = (self.place(frame, pointer), self.scalars(frame, value));
                self.store(scope.module, &place, scope.type_of(value), &scalars);
            }
            Naga::Atomic { pointer, fun, value, result } => {
                self.atomic(frame, pointer, fun, value, result)
            }
            Naga::WorkGroupUniformLoad { pointer, result } => {
                let place = self.place(frame, pointer);
                self.barrier();
                frame.define(result, self.load(scope.module, &place, scope.type_of(result)));
                self.barrier();
            }
            Naga::Call { function, ref arguments, result } => {
                let (module, info) = if std::ptr::eq(scope.module, self.module) {
                    (self.module, self.info)
                } else {
                    super::builtin::library()
                };
                match self.signals.filter(|_| std::ptr::eq(module, self.module)) {
                    Some(signals) if function == signals.failed => self.is_rare = true,
                    Some(signals) if function == signals.halt => self.build.push(Statement::Halt),
                    Some(signals) if function == signals.round => {
                        let constant =
                            |at: usize| scope.constant(arguments[at]).unwrap_or_default();
                        self.build.push(Statement::Round { toll: constant(0), line: constant(1) });
                    }
                    _ => {}
                }
                let arguments =
                    arguments.iter().map(|&argument| self.operand(frame, argument)).collect();
                let callee =
                    Typed { module, function: &module.functions[function], info: &info[function] };
                let Some(value) = self.inline(callee, arguments) else { return false };
                result.into_iter().for_each(|result| frame.define(result, value.clone()));
            }
            _ => self.subgroup(frame, statement),
        }
        true
    }

    fn barrier(&mut self) {
        self.build.push(Statement::Barrier(self.barriers));
        self.barriers += 1;
    }

    fn atomic(
        &mut self,
        frame: &mut Frame<'_>,
        pointer: Handle<Expression>,
        function: AtomicFunction,
        value: Handle<Expression>,
        old_result: Option<Handle<Expression>>,
    ) {
        let scalar = scalar_of(frame.scope.type_of(value));
        let access =
            place::access(&self.place(frame, pointer), &[(0, scalar)], &self.scalars(frame, value));
        let (op, compare) = match function {
            AtomicFunction::Add => (Some(Binary::Add), None),
            AtomicFunction::Subtract => (Some(Binary::Subtract), None),
            AtomicFunction::And => (Some(Binary::And), None),
            AtomicFunction::InclusiveOr => (Some(Binary::Or), None),
            AtomicFunction::ExclusiveOr => (Some(Binary::Xor), None),
            AtomicFunction::Min => (Some(Binary::Min(sign_of(scalar))), None),
            AtomicFunction::Max => (Some(Binary::Max(sign_of(scalar))), None),
            AtomicFunction::Exchange { compare } => {
                (None, compare.map(|compare| self.scalar(frame, compare)))
            }
        };
        let result = self.build.result(Kind::Int);
        self.build.push(Statement::Atomic { access, op, compare, result });
        let exchanged = compare.map(|compare| self.build.binary(Binary::Equal, result, compare));
        if let Some(old) = old_result {
            frame.define(old, [result].into_iter().chain(exchanged).collect::<Vec<_>>());
        }
    }

    /// Tries the cases in turn, and the one with `default` last.
    fn switch(
        &mut self,
        frame: &mut Frame<'_>,
        selector: Handle<Expression>,
        cases: &[SwitchCase],
    ) -> Reached {
        let (selector, outer) = (self.scalar(frame, selector), frame.breaks);
        let mut groups: Vec<_> = cases.split_inclusive(|case| !case.fall_through).collect();
        groups.sort_by_key(|group| group.iter().any(|case| case.value == SwitchValue::Default));
        let reached = self.block(|this, label| {
            frame.breaks = Some(label);
            groups.iter().all(|group| {
                let mut chosen = this.build.constant(Kind::Bool, 0);
                for case in *group {
                    let matches = match case.value {
                        SwitchValue::I32(value) => {
                            this.build.with(Binary::Equal, selector, value.cast_unsigned())
                        }
                        SwitchValue::U32(value) => this.build.with(Binary::Equal, selector, value),
                        SwitchValue::Default => this.build.constant(Kind::Bool, 1),
                    };
                    chosen = this.build.binary(Binary::Or, chosen, matches);
                }
                let body = &group[group.len() - 1].body;
                this.branch(chosen, |this, taken| {
                    !taken || (this.statements(frame, body) && this.exit(label))
                })
            })
        });
        frame.breaks = outer;
        reached
    }

    fn repeat(
        &mut self,
        frame: &mut Frame<'_>,
        body: &naga::Block,
        continuing: &naga::Block,
        break_if: Option<Handle<Expression>>,
    ) -> Reached {
        let mut assigned = BTreeSet::new();
        [body, continuing]
            .into_iter()
            .for_each(|block| self.find_assigned(frame, block, &mut assigned));
        // What `continuing` uses is evaluated before any `continue`, and must stay visible.
        let skips = body.iter().position(ir::continues);
        let (plain, rest) = body.split_at(skips.unwrap_or(body.len()));
        let outer = (frame.breaks, frame.continues);
        let reached = self.block(|this, done| {
            frame.breaks = Some(done);
            this.forever(&assigned, |this| {
                let ends_round = this.statements(frame, plain)
                    && (rest.is_empty()
                        || this.block(|this, next| {
                            frame.continues = Some(next);
                            this.statements(frame, rest)
                        }));
                ends_round
                    && this.statements(frame, continuing)
                    && break_if.is_none_or(|condition| {
                        let condition = this.scalar(frame, condition);
                        this.branch(condition, |this, taken| !taken || this.exit(done))
                    })
            })
        });
        (frame.breaks, frame.continues) = outer;
        reached
    }

    /// Collects the variables that `block` may change.
    fn find_assigned(
        &mut self,
        frame: &Frame<'_>,
        block: &naga::Block,
        assigned: &mut BTreeSet<usize>,
    ) {
        let (scope, mut roots, mut globals) = (frame.scope, Vec::new(), Vec::new());
        any_statement(block, &mut |statement| {
            match *statement {
                Naga::Store { pointer, .. } => roots.push(scope.chain(pointer).root),
                Naga::Call { function, ref arguments, .. } => {
                    let pointers = arguments.iter().filter(|&&argument| scope.is_pointer(argument));
                    roots.extend(pointers.map(|&pointer| scope.chain(pointer).root));
                    let (uses, declared) =
                        (&self.info[function], self.module.global_variables.iter());
                    globals.extend(declared.filter(|&(global, _)| {
                        uses[global].contains(naga::valid::GlobalUse::WRITE)
                    }));
                }
                _ => {}
            }
            false
        });
        let count = |ty: &naga::TypeInner| place::scalar_count(scope.module, ty) as usize;
        let mut places: Vec<_> = globals
            .iter()
            .map(|(handle, global)| {
                (self.globals[handle].clone(), count(&scope.module.types[global.ty].inner))
            })
            .collect();
        for root in roots {
            if let place @ Place::Variables(_) = self.place(frame, root) {
                let pointee = scope.type_of(root).pointer_base_type().expect("a root is a pointer");
                places.push((place, count(pointee.inner_with(&scope.module.types))));
            }
        }
        for (place, count) in places {
            if let Place::Variables(starts) = place {
                assigned.extend(starts.iter().flat_map(|&(_, start)| start..start + count));
            }
        }
    }
}
