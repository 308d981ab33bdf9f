//! Finds the lists that a kernel only appends to.
//!
//! A task's counter starts at zero, so the *places* that it hands out are not those that one GPU
//! would. That cannot show as long as a place only picks the row to write, or is compared with the
//! list's length. Any use that is not followed here counts against the list.

use std::collections::{BTreeSet, HashMap, HashSet};

use naga::{
    BinaryOperator as Op, Expression, GlobalVariable, Handle, LocalVariable, ScalarKind, Statement,
};
use pitchin_core::{
    fold::FoldOp,
    id::BindingIndex,
    layout::Type,
    reflection::{Appending, Binding},
};

use super::usage::{self, Touch};
use crate::{
    admit::{
        Admitted,
        ir::{self, Value},
    },
    chain::{Chain, Index, Reach, Step, Typed},
};

/// A buffer, and the offset of an atomic in it.
type Counter = (BindingIndex, u32);

pub(super) fn all(admitted: &Admitted, bindings: &[Binding]) -> Vec<Appending> {
    let globals = admitted.module.global_variables.iter().filter_map(|(handle, global)| {
        let named = |binding: &Binding| global.name.as_ref() == Some(&binding.name);
        Some((handle, bindings.iter().position(named)?))
    });
    let buffers = Buffers { bindings, positions: globals.collect() };
    let counters = admitted.functions().flat_map(|scope| {
        let touches = usage::touches(scope).into_iter();
        let draws = touches.filter(|(_, touch, _)| matches!(touch, Touch::Draw(_)));
        Vec::from_iter(draws.filter_map(|(pointer, ..)| buffers.counter(&scope.chain(pointer))))
    });
    let counters: BTreeSet<_> = counters.collect();
    counters.into_iter().filter_map(|counter| buffers.appending(admitted, counter)).collect()
}

struct Buffers<'a> {
    bindings: &'a [Binding],
    positions: HashMap<Handle<GlobalVariable>, BindingIndex>,
}

/// What the places of one counter are used for, in all functions.
#[derive(Default)]
struct Uses {
    /// The buffers that they index, or whose length they are compared with.
    lists: BTreeSet<BindingIndex>,
    limit: Option<u32>,
}

impl Buffers<'_> {
    fn of(&self, chain: &Chain) -> Option<(BindingIndex, &Type)> {
        let position = *self.positions.get(&chain.global?)?;
        Some((position, &self.bindings[position].ty))
    }

    /// The atomic that `chain` leads to, if it is the same one in every invocation.
    fn counter(&self, chain: &Chain) -> Option<Counter> {
        let (position, ty) = self.of(chain)?;
        let member = usage::fold(ty, chain, FoldOp::Add);
        let indices = chain.steps.iter().filter_map(|step| match step {
            Step::Element { index, .. } => Some(index),
            Step::Member(_) => None,
        });
        let offset = indices.zip(&member.arrays).try_fold(member.offset, |sum, step| match step {
            (Index::Constant(index), array) => sum.checked_add(index.checked_mul(array.stride)?),
            (Index::Dynamic(_), _) => None,
        });
        Some((position, offset?))
    }

    fn appending(&self, admitted: &Admitted, counter: Counter) -> Option<Appending> {
        let mut uses = Uses::default();
        let places = admitted.functions().map(|scope| self.places(scope, counter, &mut uses));
        let places: Vec<_> = places.collect::<Option<_>>()?;
        let list = uses.lists.pop_first().filter(|_| uses.lists.is_empty())?;

        let mut folds = Vec::new();
        for (scope, places) in admitted.functions().zip(places) {
            for (pointer, touch, _) in usage::touches(scope) {
                let chain = scope.chain(pointer);
                let Some((buffer, ty)) = self.of(&chain) else { continue };
                let op = match (chain.reach(ty), touch) {
                    _ if buffer != list && buffer != counter.0 => continue,
                    (Reach::Row(row), _) if buffer == list => match chain.steps[row] {
                        Step::Element { index: Index::Dynamic(index), .. }
                            if touch == Touch::Store && places.contains(&index) =>
                        {
                            continue;
                        }
                        _ => return None,
                    },
                    (_, Touch::Draw(_)) if self.counter(&chain) == Some(counter) => FoldOp::Add,
                    (_, Touch::Fold(op)) => op,
                    _ => return None,
                };
                if buffer == counter.0 {
                    folds = usage::with(folds, usage::fold(ty, &chain, op))?;
                }
            }
        }
        Some(Appending { list, counter: counter.0, offset: counter.1, limit: uses.limit, folds })
    }

    /// The expressions of one function that are places, unless one of them escapes.
    fn places(
        &self,
        scope: Typed<'_>,
        counter: Counter,
        uses: &mut Uses,
    ) -> Option<HashSet<Value>> {
        let draws =
            usage::touches(scope).into_iter().filter_map(|(pointer, touch, _)| match touch {
                Touch::Draw(place) if self.counter(&scope.chain(pointer)) == Some(counter) => {
                    Some(place)
                }
                _ => None,
            });
        let (mut places, once) = (draws.collect::<HashSet<_>>(), stored_once(scope));
        let local = |pointer: Value| match scope.function.expressions[pointer] {
            Expression::LocalVariable(variable) => once.get(&variable),
            _ => None,
        };
        for (handle, expression) in scope.function.expressions.iter() {
            let is_place = match *expression {
                Expression::Load { pointer } => {
                    local(pointer).is_some_and(|it| places.contains(it))
                }
                _ if !ir::operands(expression).iter().any(|it| places.contains(it)) => false,
                _ => self.follow(scope, handle, &places, uses)?,
            };
            places.extend(is_place.then_some(handle));
        }
        let mut escapes = false;
        scope.for_each_statement(|statement, _| match *statement {
            Statement::Store { pointer, .. } if local(pointer).is_some() => {}
            _ => escapes |= ir::inputs(statement).iter().any(|input| places.contains(input)),
        });
        // In a loop, a variable can be loaded above the line that stores to it.
        escapes |= scope.function.expressions.iter().any(|(handle, expression)| {
            matches!(*expression, Expression::Load { pointer } if !places.contains(&handle)
                && local(pointer).is_some_and(|stored| places.contains(stored)))
        });
        (!escapes).then_some(places)
    }

    /// Whether an expression on a place is a place too, or `None` if it lets one escape.
    fn follow(
        &self,
        scope: Typed<'_>,
        user: Value,
        places: &HashSet<Value>,
        uses: &mut Uses,
    ) -> Option<bool> {
        let is_integer = || {
            matches!(scope.type_of(user).scalar_kind(), Some(ScalarKind::Uint | ScalarKind::Sint))
        };
        match scope.function.expressions[user] {
            Expression::As { .. } | Expression::Bitcast { .. } => is_integer().then_some(true),
            Expression::Access { .. } => {
                let chain = scope.chain(user);
                let (list, ty) = self.of(&chain)?;
                uses.lists.insert(list);
                (chain.reach(ty) == Reach::Row(chain.steps.len() - 1)).then_some(false)
            }
            Expression::Binary { left, right, .. }
                if places.contains(&left) && places.contains(&right) =>
            {
                None
            }
            Expression::Binary { op: Op::Add, .. } => Some(true),
            Expression::Binary { op, left, right } => {
                let is_first = places.contains(&left);
                // `place <= 9` is `place < 10`.
                let inclusive = match op {
                    Op::Less | Op::GreaterEqual => !is_first,
                    Op::LessEqual | Op::Greater => is_first,
                    _ => return None,
                };
                let mut bound = if is_first { right } else { left };
                if let Some(limit) = scope.constant(bound) {
                    let limit = limit.saturating_add(inclusive.into());
                    uses.limit = Some(uses.limit.map_or(limit, |known| known.min(limit)));
                    return Some(false);
                }
                if let Expression::As { expr, .. } = scope.function.expressions[bound] {
                    bound = expr;
                }
                let Expression::ArrayLength(rows) = scope.function.expressions[bound] else {
                    return None;
                };
                uses.lists.insert(self.of(&scope.chain(rows))?.0);
                Some(false)
            }
            _ => None,
        }
    }
}

/// The variables that are as good as a `let`, each with the one value that is stored in it.
fn stored_once(scope: Typed<'_>) -> HashMap<Handle<LocalVariable>, Value> {
    let expressions = &scope.function.expressions;
    let variable = |pointer: Value| match expressions[pointer] {
        Expression::LocalVariable(variable) => Some(variable),
        _ => None,
    };
    let (mut stored, mut spoiled) = (HashMap::new(), HashSet::new());
    scope.for_each_statement(|statement, _| match *statement {
        Statement::Store { pointer, value } => {
            spoiled.extend(variable(pointer).filter(|&own| stored.insert(own, value).is_some()));
        }
        _ => spoiled.extend(ir::inputs(statement).into_iter().filter_map(variable)),
    });
    stored.retain(|own, _| {
        !spoiled.contains(own) && scope.function.local_variables[*own].init.is_none()
    });
    stored
}
