//! Ways through the part of naga's IR that a standard compute kernel can reach.

use naga::{
    AtomicFunction, Binding, Block, BuiltIn, Expression, Function, FunctionArgument, GatherMode,
    Handle, Literal, Module, Span, Statement, Type, TypeInner, proc::any_statement,
};

pub(crate) type Value = Handle<Expression>;

/// Every function, each after those that it calls.
pub(super) fn functions(module: &Module) -> impl Iterator<Item = &Function> {
    let called = module.functions.iter().map(|(_, function)| function);
    called.chain(module.entry_points.iter().map(|entry| &entry.function))
}

/// The blocks directly inside `statement`.
pub(crate) fn blocks(statement: &Statement) -> Vec<&Block> {
    match statement {
        Statement::Block(block) => vec![block],
        Statement::If { accept, reject, .. } => vec![accept, reject],
        Statement::Loop { body, continuing, .. } => vec![body, continuing],
        Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn blocks_mut(statement: &mut Statement) -> Vec<&mut Block> {
    match statement {
        Statement::Block(block) => vec![block],
        Statement::If { accept, reject, .. } => vec![accept, reject],
        Statement::Loop { body, continuing, .. } => vec![body, continuing],
        Statement::Switch { cases, .. } => cases.iter_mut().map(|case| &mut case.body).collect(),
        _ => Vec::new(),
    }
}

/// The built-in values in a parameter of an entry point.
pub(super) fn built_ins(module: &Module, argument: &FunctionArgument) -> Vec<BuiltIn> {
    let bindings = match &module.types[argument.ty].inner {
        TypeInner::Struct { members, .. } => members.iter().map(|member| &member.binding).collect(),
        _ => vec![&argument.binding],
    };
    bindings.into_iter().flatten().filter_map(Binding::to_built_in).collect()
}

/// Every statement in `blocks`, however deeply nested, in order.
pub(crate) fn statements<'a>(blocks: &[&'a Block]) -> Vec<(&'a Statement, Span)> {
    fn walk<'a>(block: &'a Block, all: &mut Vec<(&'a Statement, Span)>) {
        for (statement, span) in block.span_iter() {
            all.push((statement, *span));
            self::blocks(statement).into_iter().for_each(|inner| walk(inner, all));
        }
    }
    let mut all = Vec::new();
    blocks.iter().for_each(|block| walk(block, &mut all));
    all
}

/// Whether `statement` is or holds one that passes `test`.
pub(crate) fn any(statement: &Statement, mut test: impl FnMut(&Statement) -> bool) -> bool {
    test(statement) || blocks(statement).into_iter().any(|block| any_statement(block, &mut test))
}

/// Whether `statement` is or holds a `continue` of the loop around it.
pub(crate) fn continues(statement: &Statement) -> bool {
    match statement {
        Statement::Continue => true,
        Statement::Loop { .. } => false,
        _ => blocks(statement).into_iter().any(|block| block.iter().any(continues)),
    }
}

pub(super) fn operands_mut(expression: &mut Expression) -> Vec<&mut Value> {
    use Expression as E;
    match expression {
        E::Compose { components, .. } => components.iter_mut().collect(),
        E::AccessIndex { base: only, .. }
        | E::Splat { value: only, .. }
        | E::Swizzle { vector: only, .. }
        | E::Load { pointer: only }
        | E::Unary { expr: only, .. }
        | E::Relational { argument: only, .. }
        | E::As { expr: only, .. }
        | E::Bitcast { expr: only, .. }
        | E::ArrayLength(only) => vec![only],
        E::Access { base: left, index: right } | E::Binary { left, right, .. } => vec![left, right],
        E::Select { condition, accept, reject } => vec![reject, accept, condition],
        E::Math { arg, arg1, arg2, arg3, .. } => {
            [arg].into_iter().chain([arg1, arg2, arg3].into_iter().flatten()).collect()
        }
        _ => Vec::new(),
    }
}

/// What `expression` is computed from, in the order in which WGSL writes it.
pub(crate) fn operands(expression: &Expression) -> Vec<Value> {
    operands_mut(&mut expression.clone()).into_iter().map(|operand| *operand).collect()
}

/// The values that `statement` itself uses, in the order in which WGSL writes them.
pub(crate) fn inputs(statement: &Statement) -> Vec<Value> {
    use {GatherMode as G, Statement as S};
    match *statement {
        S::Call { ref arguments, .. } => arguments.clone(),
        S::Atomic {
            pointer, fun: AtomicFunction::Exchange { compare: Some(old) }, value, ..
        } => {
            vec![pointer, old, value]
        }
        S::Store { pointer, value } | S::Atomic { pointer, value, .. } => vec![pointer, value],
        S::SubgroupGather { argument, mode, .. } => match mode {
            G::BroadcastFirst | G::QuadSwap(_) => vec![argument],
            G::Broadcast(lane)
            | G::QuadBroadcast(lane)
            | G::Shuffle(lane)
            | G::ShuffleDown(lane)
            | G::ShuffleUp(lane)
            | G::ShuffleXor(lane) => vec![argument, lane],
        },
        S::If { condition: only, .. }
        | S::Switch { selector: only, .. }
        | S::Loop { break_if: Some(only), .. }
        | S::Return { value: Some(only) }
        | S::WorkGroupUniformLoad { pointer: only, .. }
        | S::SubgroupBallot { predicate: Some(only), .. }
        | S::SubgroupCollectiveOperation { argument: only, .. } => vec![only],
        _ => Vec::new(),
    }
}

/// The value that `statement` produces.
pub(crate) fn result(statement: &Statement) -> Option<Value> {
    match *statement {
        Statement::Call { result, .. } | Statement::Atomic { result, .. } => result,
        Statement::WorkGroupUniformLoad { result, .. }
        | Statement::SubgroupBallot { result, .. }
        | Statement::SubgroupGather { result, .. }
        | Statement::SubgroupCollectiveOperation { result, .. } => Some(result),
        _ => None,
    }
}

/// The variable or parameter into which `pointer` points.
pub(super) fn root(function: &Function, mut pointer: Value) -> &Expression {
    while let Expression::Access { base, .. } | Expression::AccessIndex { base, .. } =
        function.expressions[pointer]
    {
        pointer = base;
    }
    &function.expressions[pointer]
}

/// The types directly inside `ty`.
pub(super) fn parts(ty: &Type) -> Vec<Handle<Type>> {
    match &ty.inner {
        TypeInner::Array { base, .. } => vec![*base],
        TypeInner::Struct { members, .. } => members.iter().map(|member| member.ty).collect(),
        _ => Vec::new(),
    }
}

/// Whether `ty`, or any type inside it, passes `test`.
pub(super) fn holds(module: &Module, ty: Handle<Type>, test: fn(&TypeInner) -> bool) -> bool {
    let ty = &module.types[ty];
    test(&ty.inner) || parts(ty).into_iter().any(|part| holds(module, part, test))
}

/// The value of an integer constant.
pub(crate) fn integer(module: &Module, expression: &Expression) -> Option<i64> {
    match *expression {
        Expression::Literal(Literal::U32(value)) => Some(value.into()),
        Expression::Literal(Literal::I32(value)) => Some(value.into()),
        Expression::ZeroValue(_) => Some(0),
        Expression::Constant(constant) => {
            integer(module, &module.global_expressions[module.constants[constant].init])
        }
        _ => None,
    }
}
