//! Refuses a call that gives a function two ways to one variable, if it writes through either.
//! WGSL forbids that because some drivers pass a copy; naga does not check it.

use std::collections::BTreeMap;

use naga::{AddressSpace, Expression, Function, Module, Statement, TypeInner};

use super::{Refusal, ir};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Root {
    Private(usize),
    Parameter(usize),
    Local(usize),
}

/// What a function reaches, with all that it calls, and whether it writes there.
type Accesses = BTreeMap<Root, bool>;

pub(super) fn check(module: &Module) -> Result<(), Refusal> {
    let mut summaries = Vec::new();
    for function in ir::functions(module) {
        summaries.push(accesses(module, function, &summaries)?);
    }
    Ok(())
}

fn accesses(
    module: &Module,
    function: &Function,
    callees: &[Accesses],
) -> Result<Accesses, Refusal> {
    let root = |pointer| match *ir::root(function, pointer) {
        Expression::LocalVariable(local) => Some(Root::Local(local.index())),
        Expression::GlobalVariable(global) => {
            let private = module.global_variables[global].space == AddressSpace::Private;
            private.then_some(Root::Private(global.index()))
        }
        Expression::FunctionArgument(position) => {
            let ty = &module.types[function.arguments[position as usize].ty].inner;
            matches!(ty, TypeInner::Pointer { .. }).then_some(Root::Parameter(position as usize))
        }
        _ => None,
    };
    let mut all = Accesses::new();
    for (_, expression) in function.expressions.iter() {
        if let Expression::Load { pointer } = *expression {
            all.extend(root(pointer).map(|root| (root, false)));
        }
    }
    for (statement, span) in ir::statements(&[&function.body]) {
        match statement {
            Statement::Store { pointer, .. } => all.extend(root(*pointer).map(|root| (root, true))),
            Statement::Call { function: callee, arguments, .. } => {
                let mut call = Accesses::new();
                for (&theirs, &writes) in &callees[callee.index()] {
                    let ours = match theirs {
                        Root::Parameter(position) => root(arguments[position]),
                        other => Some(other),
                    };
                    let Some(ours) = ours else { continue };
                    if call.insert(ours, writes).is_some_and(|wrote| wrote || writes) {
                        let name = module.functions[*callee].name.as_deref().unwrap_or_default();
                        let message =
                            format!("`{name}` gets two ways to one variable, and writes to it");
                        return Err(Refusal::new(message)
                            .at(span, "")
                            .note("WGSL forbids such aliased pointers; pass a pointer to a copy"));
                    }
                    *all.entry(ours).or_default() |= writes;
                }
            }
            _ => {}
        }
    }
    all.retain(|root, _| !matches!(root, Root::Local(_)));
    Ok(all)
}
