//! Copies the operations that go through a pointer or an index. A read that fails its check gives
//! zero and a write does nothing, where WGSL would let each device pick its own outcome.

use naga::{
    AddressSpace, AtomicFunction, Expression, Function, Handle, Literal, Span, Statement, Type,
    TypeInner, proc::TypeResolution,
};

use super::{
    builder::{Builder, Value},
    copy::Copier,
    globals,
    guard::{Checked, Intent},
};
use crate::abi::Extent;

impl Copier<'_, '_> {
    pub(super) fn load(
        &mut self,
        pointer: Handle<Expression>,
        ty: &TypeResolution,
        span: Span,
    ) -> Value {
        let intent =
            if self.rewriter.signals.is_some() { Intent::ReadIfValid } else { Intent::Read };
        match (self.check(pointer, intent, span), intent) {
            (Checked { pointer, valid: Some(valid) }, Intent::ReadIfValid) => {
                let ty = self.handle_of(ty);
                let zero = self.new.leaf(Expression::ZeroValue(ty));
                self.either(valid, ty, zero, |new| new.load(pointer))
            }
            (Checked { pointer, valid }, _) => {
                let value = self.new.load(pointer);
                self.or_zero(value, valid, ty)
            }
        }
    }

    pub(super) fn store(&mut self, pointer: Handle<Expression>, value: Value, span: Span) {
        match self.check(pointer, Intent::Write, span) {
            Checked { pointer, valid: None } => self.new.store(pointer, value),
            Checked { pointer, valid: Some(valid) } => {
                self.new.when(valid, |new| new.store(pointer, value));
            }
        }
    }

    pub(super) fn atomic(
        &mut self,
        pointer: Handle<Expression>,
        fun: AtomicFunction,
        value: Value,
        old_result: Option<Handle<Expression>>,
        span: Span,
    ) {
        let Checked { pointer, valid } = self.check(pointer, Intent::Write, span);
        let result = old_result.map(|old| self.result(old));
        let atomic = Statement::Atomic { pointer, fun, value, result };
        let Some(valid) = valid else { return self.new.push(atomic) };
        let Some((old, result)) = old_result.zip(result).filter(|&(old, _)| self.is_used(old))
        else {
            return self.new.when(valid, |new| new.push(atomic));
        };
        let ty = self.handle_of(&self.old.info[old].ty);
        let mut missed = self.new.leaf(Expression::ZeroValue(ty));
        if let TypeInner::Struct { members, .. } = &self.rewriter.module.types[ty].inner {
            // The dropped exchange claims to have happened, or a retry loop would never end.
            let found = self.new.leaf(Expression::ZeroValue(members[0].ty));
            let exchanged = self.new.leaf(Expression::Literal(Literal::Bool(true)));
            missed = self.new.value(Expression::Compose { ty, components: vec![found, exchanged] });
        }
        let value = self.either(valid, ty, missed, |new| {
            new.push(atomic);
            result
        });
        self.replace(old, value);
    }

    pub(super) fn uniform_load(
        &mut self,
        pointer: Handle<Expression>,
        old: Handle<Expression>,
        span: Span,
    ) {
        let Checked { pointer, valid } = self.check(pointer, Intent::Read, span);
        let result = self.result(old);
        self.new.push(Statement::WorkGroupUniformLoad { pointer, result });
        let value = self.or_zero(result, valid, &self.old.info[old].ty);
        self.replace(old, value);
    }

    /// A pointer argument with a doubtful index is replaced by one to a copy, which is written back
    /// afterwards. WGSL forbids the aliasing that could tell the difference. For a driver, so is
    /// any pointer to a part of a variable, which naga cannot pass in SPIR-V.
    pub(super) fn call(
        &mut self,
        old_function: Handle<Function>,
        old_arguments: &[Handle<Expression>],
        result: Option<Handle<Expression>>,
        span: Span,
    ) {
        let mut copies = Vec::new();
        let mut arguments = Vec::new();
        for &old in old_arguments {
            let pointer = self.old.type_of(old);
            let Some((pointee, space)) = pointer.pointer_base_type().zip(pointer.pointer_space())
            else {
                arguments.push(self.operand(old));
                continue;
            };
            let is_lowered = self.rewriter.signals.is_some();
            if self.old.chain(old).steps.iter().all(|&step| is_lowered && self.is_certain(step)) {
                arguments.push(self.check(old, Intent::Read, span).pointer);
                continue;
            }
            let ty = self.handle_of(&pointee);
            let copy = if space == AddressSpace::Private {
                let copy = globals::variable(&mut self.rewriter.module, "checked", space, ty);
                self.new.global(copy)
            } else {
                self.new.local(ty)
            };
            let value = self.load(old, &pointee, span);
            self.new.store(copy, value);
            arguments.push(copy);
            copies.push((old, copy));
        }
        let (function, effects) = self.rewriter.functions[&old_function];
        arguments.extend(effects.takes_tank.then(|| self.common_tank()));
        self.effects.synchronises |= effects.synchronises;
        self.effects.apart = self.effects.apart.max(effects.apart);
        let result = result.map(|old| self.result(old));
        self.new.push(Statement::Call { function, arguments, result });
        for (old, copy) in copies {
            let Checked { pointer, valid } = self.check(old, Intent::Read, span);
            let value = self.new.load(copy);
            match valid {
                Some(valid) => self.new.when(valid, |new| new.store(pointer, value)),
                None => self.new.store(pointer, value),
            }
        }
    }

    /// The whole job's length of a runtime-sized array.
    pub(super) fn array_length(&mut self, pointer: Handle<Expression>) -> Value {
        self.extent(self.buffer_of(pointer), Extent::Total)
    }

    /// An element of a value that is not in memory.
    pub(super) fn element(&mut self, access: Handle<Expression>) -> Value {
        let (base, step) = self.old.step(access).expect("the expression is an access");
        let base = self.operand(base);
        let (access_expression, valid) = self.step(base, step, Intent::Read);
        let value = self.new.value(access_expression);
        self.or_zero(value, valid, &self.old.info[access].ty)
    }

    fn or_zero(&mut self, value: Value, valid: Option<Value>, ty: &TypeResolution) -> Value {
        let Some(valid) = valid else { return value };
        let ty = self.handle_of(ty);
        let zero = self.new.leaf(Expression::ZeroValue(ty));
        match self.rewriter.module.types[ty].inner {
            TypeInner::Scalar(_) | TypeInner::Vector { .. } => self.new.select(valid, value, zero),
            _ => self.either(valid, ty, zero, |_| value),
        }
    }

    /// What `accept` computes if `condition` holds, and `otherwise` if not.
    fn either(
        &mut self,
        condition: Value,
        ty: Handle<Type>,
        otherwise: Value,
        accept: impl FnOnce(&mut Builder) -> Value,
    ) -> Value {
        let variable = self.new.local(ty);
        let accept = self.new.nested(|new| {
            let value = accept(new);
            new.store(variable, value);
        });
        let reject = self.new.nested(|new| new.store(variable, otherwise));
        self.new.push(Statement::If { condition, accept, reject });
        self.new.load(variable)
    }

    fn is_used(&self, old: Handle<Expression>) -> bool {
        self.old.info[old].ref_count > 0 || self.old.function.named_expressions.contains_key(&old)
    }

    fn handle_of(&mut self, ty: &TypeResolution) -> Handle<Type> {
        match ty {
            TypeResolution::Handle(handle) => *handle,
            TypeResolution::Value(inner) => {
                globals::unnamed(&mut self.rewriter.module, inner.clone())
            }
        }
    }
}
