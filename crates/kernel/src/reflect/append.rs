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
        let draws = touches.filter(|(_, touch, _)| matches!(touch, Touch::Draw(..)));
        Vec::from_iter(draws.filter_map(|(pointer, ..)| buffers.counter(&scope.chain(pointer))))
    });
    let counters: BTreeSet<_> = counters.collect();
    counters.into_iter().filter_map(|counter| buffers.appending(admitted, counter)).collect()
}

struct Buffers<'a> {
    bindings: &'a [Binding],
    positions: HashMap<Handle<GlobalVariable>, BindingIndex>,
}

/// How far from the start of what one draw reserves a place is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// At the start, and the draw is of this many.
    First(Value),
    Within,
    /// Just past the end.
    End,
    /// Anywhere, so that comparing it could tell one start from another.
    Unknown,
}

type Places = HashMap<Value, Place>;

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
                            if touch == Touch::Store && places.contains_key(&index) =>
                        {
                            continue;
                        }
                        _ => return None,
                    },
                    (_, Touch::Draw(..)) if self.counter(&chain) == Some(counter) => FoldOp::Add,
                    (_, Touch::Fold(op))
                        if self.counter(&chain).is_some_and(|it| it != counter) =>
                    {
                        op
                    }
                    (_, Touch::Fold(op)) if usage::fold(ty, &chain, op).offset > counter.1 => op,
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
    fn places(&self, scope: Typed<'_>, counter: Counter, uses: &mut Uses) -> Option<Places> {
        let draws =
            usage::touches(scope).into_iter().filter_map(|(pointer, touch, _)| match touch {
                Touch::Draw(place, amount)
                    if self.counter(&scope.chain(pointer)) == Some(counter) =>
                {
                    Some((place, Place::First(amount)))
                }
                _ => None,
            });
        let (mut places, once) = (draws.collect::<Places>(), stored_once(scope));
        let local = |pointer: Value| match scope.function.expressions[pointer] {
            Expression::LocalVariable(variable) => once.get(&variable),
            _ => None,
        };
        for (handle, expression) in scope.function.expressions.iter() {
            let place = match *expression {
                Expression::Load { pointer } => {
                    local(pointer).and_then(|it| places.get(it)).copied()
                }
                _ if !ir::operands(expression).iter().any(|it| places.contains_key(it)) => None,
                _ => self.follow(scope, handle, &places, uses)?,
            };
            places.extend(place.map(|place| (handle, place)));
        }
        let mut escapes = false;
        scope.for_each_statement(|statement, _| match *statement {
            Statement::Store { pointer, .. } if local(pointer).is_some() => {}
            _ => escapes |= ir::inputs(statement).iter().any(|input| places.contains_key(input)),
        });
        // In a loop, a variable can be loaded above the line that stores to it.
        escapes |= scope.function.expressions.iter().any(|(handle, expression)| {
            matches!(*expression, Expression::Load { pointer } if !places.contains_key(&handle)
                && local(pointer).is_some_and(|stored| places.contains_key(stored)))
        });
        (!escapes).then_some(places)
    }

    /// The place that an expression on a place is, if any, or `None` if it lets one escape.
    fn follow(
        &self,
        scope: Typed<'_>,
        user: Value,
        places: &Places,
        uses: &mut Uses,
    ) -> Option<Option<Place>> {
        let is_integer = || {
            matches!(scope.type_of(user).scalar_kind(), Some(ScalarKind::Uint | ScalarKind::Sint))
        };
        match scope.function.expressions[user] {
            Expression::As { expr, .. } | Expression::Bitcast { expr, .. } => {
                is_integer().then(|| Some(places[&expr]))
            }
            Expression::Access { .. } => {
                let chain = scope.chain(user);
                let (list, ty) = self.of(&chain)?;
                uses.lists.insert(list);
                (chain.reach(ty) == Reach::Row(chain.steps.len() - 1)).then_some(None)
            }
            Expression::Binary { left, right, .. }
                if places.contains_key(&left) && places.contains_key(&right) =>
            {
                None
            }
            Expression::Binary { op: Op::Add, left, right } => {
                let (base, step) =
                    if places.contains_key(&left) { (left, right) } else { (right, left) };
                let Place::First(amount) = places[&base] else { return Some(Some(Place::Unknown)) };
                Some(Some(match scope.constant(step).zip(scope.constant(amount)) {
                    Some((step, amount)) if step < amount => Place::Within,
                    Some((step, amount)) if step == amount => Place::End,
                    _ if step == amount => Place::End,
                    _ => Place::Unknown,
                }))
            }
            Expression::Binary { op, left, right } => {
                let is_first = places.contains_key(&left);
                // `place <= 9` is `place < 10`.
                let inclusive = match op {
                    Op::Less | Op::GreaterEqual => !is_first,
                    Op::LessEqual | Op::Greater => is_first,
                    _ => return None,
                };
                let (place, mut bound) = if is_first { (left, right) } else { (right, left) };
                // `end <= 10` is `last < 10`.
                let inclusive = match places[&place] {
                    Place::First(_) | Place::Within => inclusive,
                    Place::End if inclusive => false,
                    Place::End | Place::Unknown => return None,
                };
                if let Some(limit) = scope.constant(bound) {
                    let limit = limit.saturating_add(inclusive.into());
                    uses.limit = Some(uses.limit.map_or(limit, |known| known.min(limit)));
                    return Some(None);
                }
                if let Expression::As { expr, .. } = scope.function.expressions[bound] {
                    bound = expr;
                }
                let Expression::ArrayLength(rows) = scope.function.expressions[bound] else {
                    return None;
                };
                uses.lists.insert(self.of(&scope.chain(rows))?.0);
                Some(None)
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
