//! Takes pointers apart into a variable and the steps that lead into it.
//!
//! Admission refuses pointer parameters into buffers, so a buffer's pointer never leaves the
//! function that forms it.

use naga::{
    ArraySize, Expression, Function, GlobalVariable, Handle, Module, Span, Statement, TypeInner,
    valid::FunctionInfo,
};
use pitchin_core::layout::Type;

use crate::admit::{Admitted, ir};

/// A function with what validation found out about it.
#[derive(Clone, Copy)]
pub(crate) struct Typed<'a> {
    pub(crate) module: &'a Module,
    pub(crate) function: &'a Function,
    pub(crate) info: &'a FunctionInfo,
}

/// The way from a variable, or a pointer parameter, to a part of it.
pub(crate) struct Chain {
    pub(crate) root: Handle<Expression>,
    /// The root, if it is declared outside any function.
    pub(crate) global: Option<Handle<GlobalVariable>>,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Member(u32),
    /// Into an array, a matrix or a vector. Only a runtime-sized array has no `len`.
    Element {
        index: Index,
        len: Option<u32>,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Index {
    Constant(u32),
    Dynamic(Handle<Expression>),
}

impl Admitted {
    pub(crate) fn entry(&self) -> Typed<'_> {
        let function = &self.module.entry_points[0].function;
        Typed { module: &self.module, function, info: self.info.get_entry_point(0) }
    }

    pub(crate) fn function(&self, handle: Handle<Function>) -> Typed<'_> {
        let function = &self.module.functions[handle];
        Typed { module: &self.module, function, info: &self.info[handle] }
    }

    /// Every function, each after those that it calls, and so the entry point last.
    pub(crate) fn functions(&self) -> impl Iterator<Item = Typed<'_>> {
        let called = self.module.functions.iter().map(|(handle, _)| self.function(handle));
        called.chain([self.entry()])
    }
}

impl<'a> Typed<'a> {
    pub(crate) fn type_of(self, expression: Handle<Expression>) -> &'a TypeInner {
        self.info[expression].ty.inner_with(&self.module.types)
    }

    pub(crate) fn is_pointer(self, expression: Handle<Expression>) -> bool {
        self.type_of(expression).pointer_space().is_some()
    }

    /// The bits of an integer that is known before the kernel runs.
    pub(crate) fn constant(self, value: Handle<Expression>) -> Option<u32> {
        ir::integer(self.module, &self.function.expressions[value]).map(|value| value as u32)
    }

    /// The step that `expression` takes, and from where, if it is an access.
    pub(crate) fn step(self, expression: Handle<Expression>) -> Option<(Handle<Expression>, Step)> {
        let (base, index) = match self.function.expressions[expression] {
            Expression::Access { base, index } => (base, Index::Dynamic(index)),
            Expression::AccessIndex { base, index } => (base, Index::Constant(index)),
            _ => return None,
        };
        let container = match self.type_of(base) {
            TypeInner::Pointer { base, .. } => &self.module.types[*base].inner,
            value => value,
        };
        let len = match (container, index) {
            (TypeInner::Struct { .. }, Index::Constant(member)) => {
                return Some((base, Step::Member(member)));
            }
            (TypeInner::Array { size: ArraySize::Constant(len), .. }, _) => Some(len.get()),
            (
                TypeInner::Vector { size, .. }
                | TypeInner::ValuePointer { size: Some(size), .. }
                | TypeInner::Matrix { columns: size, .. },
                _,
            ) => Some(u32::from(*size)),
            _ => None,
        };
        Some((base, Step::Element { index, len }))
    }

    pub(crate) fn chain(self, pointer: Handle<Expression>) -> Chain {
        let (mut root, mut steps) = (pointer, Vec::new());
        while let Some((base, step)) = self.step(root) {
            steps.push(step);
            root = base;
        }
        steps.reverse();
        let global = match self.function.expressions[root] {
            Expression::GlobalVariable(global) => Some(global),
            _ => None,
        };
        Chain { root, global, steps }
    }

    /// Calls `visit` with every statement, however deeply nested.
    pub(crate) fn for_each_statement(self, mut visit: impl FnMut(&'a Statement, Span)) {
        for (statement, span) in ir::statements(&[&self.function.body]) {
            visit(statement, span);
        }
    }
}

/// What part of a buffer a chain reaches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// One row, or a part of one. The step at this position picks the row.
    Row(usize),
    /// Something in front of the rows.
    Header,
    /// All of the rows at once, or a buffer that has none.
    Everything,
}

impl Chain {
    /// What part it reaches of its buffer, whose type is `ty`.
    pub(crate) fn reach(&self, ty: &Type) -> Reach {
        match (ty, &self.steps[..]) {
            _ if ty.spine().is_none() => Reach::Everything,
            (Type::Array { .. }, [_, ..]) => Reach::Row(0),
            (Type::Struct { members, .. }, [Step::Member(member), rest @ ..]) => match rest {
                _ if *member as usize + 1 < members.len() => Reach::Header,
                [] => Reach::Everything,
                [_, ..] => Reach::Row(1),
            },
            _ => Reach::Everything,
        }
    }
}
