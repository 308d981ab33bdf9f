//! Finds out whether a kernel looks at more than the `x` of its ids.

use std::collections::HashSet;

use naga::{
    Binding, BuiltIn, Expression, Function, Handle, Statement, SwizzleComponent, TypeInner,
};

use crate::{admit::Admitted, chain::Typed};

/// Whether every use of an id that spans the grid, also in the functions that it is passed to,
/// takes its `x`. Any use that cannot be followed counts against it.
pub(super) fn uses_only_x(admitted: &Admitted) -> bool {
    let entry = admitted.entry();
    let mut search = Search { admitted, followed: HashSet::new() };
    entry.function.arguments.iter().zip(0..).all(|(argument, position)| {
        let is_struct = matches!(entry.module.types[argument.ty].inner, TypeInner::Struct { .. });
        !(is_struct || spans_grid(&argument.binding)) || search.argument(entry, position)
    })
}

fn spans_grid(binding: &Option<Binding>) -> bool {
    use BuiltIn::{GlobalInvocationId, NumWorkGroups, WorkGroupId};
    matches!(binding, Some(Binding::BuiltIn(GlobalInvocationId | WorkGroupId | NumWorkGroups)))
}

struct Search<'a> {
    admitted: &'a Admitted,
    followed: HashSet<(Handle<Function>, u32)>,
}

impl Search<'_> {
    fn argument(&mut self, scope: Typed<'_>, position: u32) -> bool {
        let mut expressions = scope.function.expressions.iter();
        expressions.all(|(id, expression)| {
            *expression != Expression::FunctionArgument(position) || self.value(scope, id)
        })
    }

    /// Follows `id`, which is an id or a struct of built-in values.
    fn value(&mut self, scope: Typed<'_>, id: Handle<Expression>) -> bool {
        let mut harmless = 0;
        for (user, expression) in scope.function.expressions.iter() {
            harmless += usize::from(match (expression, scope.type_of(id)) {
                (&Expression::AccessIndex { base, index }, TypeInner::Struct { members, .. }) => {
                    base == id
                        && (!spans_grid(&members[index as usize].binding)
                            || self.value(scope, user))
                }
                (&Expression::AccessIndex { base, index }, _) => base == id && index == 0,
                (&Expression::Swizzle { vector, size, pattern }, _) => {
                    let taken = &pattern[..size as usize];
                    vector == id && taken.iter().all(|&part| part == SwizzleComponent::X)
                }
                _ => false,
            });
        }
        scope.for_each_statement(|statement, _| {
            let Statement::Call { function, arguments, .. } = statement else { return };
            for (_, position) in arguments.iter().zip(0..).filter(|&(&passed, _)| passed == id) {
                // One bad use decides the whole search, so a parameter is followed only once.
                let seen = !self.followed.insert((*function, position));
                let callee = self.admitted.function(*function);
                harmless += usize::from(seen || self.argument(callee, position));
            }
        });
        harmless >= scope.info[id].ref_count
    }
}
