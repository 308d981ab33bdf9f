//! Builds a naga function one statement at a time.

use std::collections::HashMap;

use naga::{
    BinaryOperator, Block, Expression, Function, GlobalVariable, Handle, Literal, LocalVariable,
    MathFunction, Range, Span, Statement, Type, VectorSize,
};

use crate::abi::Parameter;

/// An expression of the function being built.
pub(super) type Value = Handle<Expression>;

pub(super) struct Builder {
    pub(super) function: Function,
    block: Block,
    /// Loads each parameter once, at the top. A private variable would be cheaper still, but WGSL
    /// counts those as non-uniform, and `arrayLength` may guard a barrier.
    prologue: Block,
    parameters: Handle<GlobalVariable>,
    loaded: HashMap<(Parameter, Option<u32>), Value>,
}

impl Builder {
    pub(super) fn new(function: Function, parameters: Handle<GlobalVariable>) -> Self {
        let (block, prologue, loaded) = Default::default();
        Self { function, block, prologue, parameters, loaded }
    }

    pub(super) fn finish(mut self) -> Function {
        self.prologue.extend_block(self.block);
        Function { body: self.prologue, ..self.function }
    }

    pub(super) fn push(&mut self, statement: Statement) {
        self.block.push(statement, Span::UNDEFINED);
    }

    /// Directs statements to `block`, and returns the one that they went to before.
    pub(super) fn swap_block(&mut self, block: Block) -> Block {
        std::mem::replace(&mut self.block, block)
    }

    /// Collects what `build` pushes in a block of its own.
    pub(super) fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Block {
        let outer = self.swap_block(Block::new());
        build(self);
        self.swap_block(outer)
    }

    /// `if condition { build }`
    pub(super) fn when(&mut self, condition: Value, build: impl FnOnce(&mut Self)) {
        let accept = self.nested(build);
        self.push(Statement::If { condition, accept, reject: Block::new() });
    }

    /// Adds an expression that no `Emit` covers: a leaf, or the result of a statement.
    pub(super) fn leaf(&mut self, expression: Expression) -> Value {
        self.function.expressions.append(expression, Span::UNDEFINED)
    }

    /// Evaluates an expression here, without naming it, as suits a pointer.
    pub(super) fn place(&mut self, expression: Expression) -> Value {
        let handle = self.leaf(expression);
        self.push(Statement::Emit(Range::new_from_bounds(handle, handle)));
        handle
    }

    /// Evaluates an expression here, in a `let` of its own. The written WGSL then nests no deeper
    /// than one operator, and no compiler takes for a constant what the author left to run time.
    pub(super) fn value(&mut self, expression: Expression) -> Value {
        let handle = self.place(expression);
        self.function.named_expressions.insert(handle, "v".into());
        handle
    }

    pub(super) fn u32(&mut self, value: u32) -> Value {
        self.leaf(Expression::Literal(Literal::U32(value)))
    }

    pub(super) fn binary(&mut self, left: Value, op: BinaryOperator, right: Value) -> Value {
        self.value(Expression::Binary { op, left, right })
    }

    pub(super) fn math(&mut self, fun: MathFunction, arg: Value, other: Value) -> Value {
        self.value(Expression::Math { fun, arg, arg1: Some(other), arg2: None, arg3: None })
    }

    pub(super) fn select(&mut self, condition: Value, accept: Value, reject: Value) -> Value {
        self.value(Expression::Select { condition, accept, reject })
    }

    pub(super) fn global(&mut self, global: Handle<GlobalVariable>) -> Value {
        self.leaf(Expression::GlobalVariable(global))
    }

    /// The pointer to one word of the status, which is the first member of `status`.
    pub(super) fn status_word(&mut self, status: Handle<GlobalVariable>, index: u32) -> Value {
        let base = self.global(status);
        let base = self.place(Expression::AccessIndex { base, index: 0 });
        self.place(Expression::AccessIndex { base, index })
    }

    /// A fault's code with the bits that say which pass this is.
    pub(super) fn tagged(&mut self, code: Value) -> Value {
        let tag = self.parameter(Parameter::Origin, Some(Parameter::TAG));
        self.binary(code, BinaryOperator::InclusiveOr, tag)
    }

    /// Declares a variable, and returns the pointer to it.
    pub(super) fn local(&mut self, ty: Handle<Type>) -> Value {
        let variable = LocalVariable { name: Some("checked".into()), ty, init: None };
        let variable = self.function.local_variables.append(variable, Span::UNDEFINED);
        self.leaf(Expression::LocalVariable(variable))
    }

    pub(super) fn load(&mut self, pointer: Value) -> Value {
        self.value(Expression::Load { pointer })
    }

    pub(super) fn store(&mut self, pointer: Value, value: Value) {
        self.push(Statement::Store { pointer, value });
    }

    /// One component of a parameter, or with `None` its first three as a vector.
    pub(super) fn parameter(&mut self, parameter: Parameter, component: Option<u32>) -> Value {
        if let Some(&value) = self.loaded.get(&(parameter, component)) {
            return value;
        }
        std::mem::swap(&mut self.block, &mut self.prologue);
        let base = self.global(self.parameters);
        let base = self.place(Expression::AccessIndex { base, index: parameter.position() });
        let value = match component {
            Some(index) => {
                let pointer = self.place(Expression::AccessIndex { base, index });
                self.load(pointer)
            }
            None => {
                let (vector, pattern) = (self.load(base), naga::SwizzleComponent::XYZW);
                self.value(Expression::Swizzle { size: VectorSize::Tri, vector, pattern })
            }
        };
        std::mem::swap(&mut self.block, &mut self.prologue);
        self.loaded.insert((parameter, component), value);
        value
    }
}
