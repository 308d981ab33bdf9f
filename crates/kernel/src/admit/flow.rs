//! The rules of WGSL on control flow that naga does not apply, or applies too strictly.

use std::{collections::HashSet, ops::BitOr};

use naga::{Block, Expression, Function, Module, Span, Statement};

use super::{Refusal, bounds::STATEMENT_NESTING, ir};

pub(super) const ELSE_IF: &str = "each `else if` counts as one more level; a `switch` has just one";

/// The ways in which control can leave a statement: WGSL's "behaviors".
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Exits(u8);

impl Exits {
    pub(super) const NONE: Self = Self(0);
    pub(super) const NEXT: Self = Self(1);
    pub(super) const BREAK: Self = Self(2);
    pub(super) const CONTINUE: Self = Self(4);
    pub(super) const RETURN: Self = Self(8);
    /// The `return` with no value that naga adds at the end of every function.
    const END: Self = Self(16);

    pub(super) fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    /// The exits of this statement followed by another.
    pub(super) fn then(self, next: Self) -> Self {
        if self.has(Self::NEXT) { self.without(Self::NEXT) | next } else { self }
    }

    /// The exits of a `switch` whose cases have these.
    pub(super) fn of_switch(self) -> Self {
        if self.has(Self::BREAK) { self.without(Self::BREAK) | Self::NEXT } else { self }
    }

    /// The exits of a loop whose parts have these.
    pub(super) fn of_loop(self) -> Self {
        self.without(Self::NEXT | Self::CONTINUE).of_switch()
    }

    fn without(self, these: Self) -> Self {
        Self(self.0 & !these.0)
    }
}

impl BitOr for Exits {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Checks that every function can end, and with a value if it has a type. naga takes the end of a
/// function for reachable even after a loop that only returns, so that end gets a value.
pub(super) fn settle_returns(module: &mut Module) -> Result<(), Refusal> {
    let called = module.functions.iter_mut_span().map(|(_, function, span)| (function, *span));
    let entries =
        module.entry_points.iter_mut().map(|entry| (&mut entry.function, Span::UNDEFINED));
    for (function, span) in called.chain(entries) {
        let exits = exits(&function.body)?;
        let Some(result) = &function.result else { continue };
        if exits.has(Exits::NEXT | Exits::END) {
            let name = function.name.as_deref().unwrap_or_default();
            let message = format!("`{name}` can reach its end without returning a value");
            return Err(Refusal::new(message).at(span, ""));
        }
        let (zero, expressions) = (Expression::ZeroValue(result.ty), &mut function.expressions);
        fill_ends(&mut function.body, &mut || expressions.append(zero.clone(), Span::UNDEFINED));
    }
    Ok(())
}

fn fill_ends(block: &mut Block, value: &mut impl FnMut() -> ir::Value) {
    match block.span_iter_mut().last() {
        Some((Statement::Return { value: end @ None }, Some(span))) if !span.is_defined() => {
            *end = Some(value());
        }
        Some((last, _)) => {
            ir::blocks_mut(last).into_iter().for_each(|inner| fill_ends(inner, value))
        }
        None => {}
    }
}

fn exits(block: &Block) -> Result<Exits, Refusal> {
    block.span_iter().try_fold(Exits::NEXT, |before, (statement, span)| {
        Ok(before.then(match statement {
            Statement::Break => Exits::BREAK,
            Statement::Continue => Exits::CONTINUE,
            Statement::Return { .. } if span.is_defined() => Exits::RETURN,
            Statement::Return { .. } => Exits::END,
            Statement::Block(inner) => exits(inner)?,
            Statement::If { accept, reject, .. } => exits(accept)? | exits(reject)?,
            Statement::Switch { cases, .. } => {
                let mut bodies = cases.iter().filter(|case| !case.fall_through);
                bodies.try_fold(Exits::NONE, |all, case| Ok(all | exits(&case.body)?))?.of_switch()
            }
            Statement::Loop { body, continuing, break_if } => {
                let (mut all, later) = (exits(body)?, exits(continuing)?);
                if all.has(Exits::NEXT | Exits::CONTINUE) {
                    all = all | later | break_if.map_or(Exits::NONE, |_| Exits::BREAK);
                }
                if all.of_loop() == Exits::NONE {
                    let message = "this loop has no `break` or `return`, so it never ends";
                    return Err(Refusal::new(message).at(*span, ""));
                }
                all.of_loop()
            }
            _ => Exits::NEXT,
        }))
    })
}

/// Checks how deeply statements nest, and that no `continue` skips a value that is needed.
pub(super) fn check(module: &Module) -> Result<(), Refusal> {
    ir::functions(module).try_for_each(|function| check_block(function, &function.body, 0))
}

fn check_block(function: &Function, block: &Block, depth: usize) -> Result<(), Refusal> {
    for (statement, span) in block.span_iter() {
        for (position, inner) in ir::blocks(statement).into_iter().enumerate() {
            let depth = depth
                + match statement {
                    Statement::Block(_) => 0,
                    Statement::Switch { .. } => 3,
                    Statement::Loop { .. } => 2 + position,
                    _ => 2,
                };
            if depth > STATEMENT_NESTING {
                let message =
                    format!("statements are nested more than {} deep", STATEMENT_NESTING / 2);
                return Err(Refusal::new(message).at(*span, "").note(ELSE_IF));
            }
            check_block(function, inner, depth)?;
        }
        if let Statement::Loop { body, continuing, break_if } = statement {
            check_continue(function, body, continuing, *break_if)?;
        }
    }
    Ok(())
}

fn check_continue(
    function: &Function,
    body: &Block,
    continuing: &Block,
    break_if: Option<ir::Value>,
) -> Result<(), Refusal> {
    fn first_continue((statement, span): (&Statement, &Span)) -> Option<Span> {
        match statement {
            Statement::Continue => Some(*span),
            Statement::Loop { .. } => None,
            _ => ir::blocks(statement)
                .into_iter()
                .flat_map(Block::span_iter)
                .find_map(first_continue),
        }
    }
    let mut rest = body.span_iter();
    let Some(skip) = rest.find_map(first_continue) else { return Ok(()) };
    let mut skipped = HashSet::new();
    for (statement, _) in rest {
        match statement {
            Statement::Emit(range) => skipped.extend(range.clone()),
            _ => skipped.extend(ir::result(statement)),
        }
    }
    let used =
        ir::statements(&[continuing]).into_iter().flat_map(|(statement, _)| match statement {
            Statement::Emit(range) => {
                range.clone().flat_map(|value| ir::operands(&function.expressions[value])).collect()
            }
            _ => ir::inputs(statement),
        });
    match used.chain(break_if).find(|value| skipped.contains(value)) {
        Some(value) => Err(Refusal::new("a `continue` skips a value that `continuing` uses")
            .at(skip, "")
            .at(function.expressions.get_span(value), "this is the value")),
        None => Ok(()),
    }
}
