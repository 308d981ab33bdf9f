//! Refuses by size what no device offers, or what a driver would take minutes to compile.

use naga::{
    AddressSpace, ArraySize, Function, Handle, Module, Span, Statement, Type, TypeInner,
    valid::ModuleInfo,
};
use pitchin_core::{
    limits::{BINDINGS, INVOCATION_BYTES, WORKGROUP_BYTES, WORKGROUP_INVOCATIONS},
    text::Size,
};

use super::{
    Refusal,
    bounds::{CALL_NESTING, ELEMENTS, INLINED_OPERATIONS, MEMBERS, PARAMETERS, TYPE_NESTING},
    ir, layout,
};

pub(super) fn is_buffer(space: AddressSpace) -> bool {
    matches!(space, AddressSpace::Uniform | AddressSpace::Storage { .. })
}

/// Checks what a source declares, used or not.
pub(super) fn check_declared(module: &Module) -> Result<(), Refusal> {
    let globals = &module.global_variables;
    if let Some((global, _)) = globals.iter().filter(|(_, g)| is_buffer(g.space)).nth(BINDINGS) {
        let message = format!("the kernel declares more than {BINDINGS} buffers");
        return Err(Refusal::new(message).at(globals.get_span(global), ""));
    }
    let mut depths = Vec::new();
    for (handle, ty) in module.types.iter() {
        let parts = ir::parts(ty);
        let depth = parts.iter().map(|part| depths[part.index()] + 1).max().unwrap_or(0);
        let message = if depth > TYPE_NESTING {
            format!("structs and arrays are nested more than {TYPE_NESTING} deep")
        } else if parts.len() > MEMBERS {
            format!("a struct has more than {MEMBERS} members")
        } else {
            depths.push(depth);
            continue;
        };
        return Err(Refusal::new(message).at(declaration(module, handle), ""));
    }
    Ok(())
}

/// Where `ty` is declared. Only a struct has a span, so others get that of what holds them.
pub(super) fn declaration(module: &Module, ty: Handle<Type>) -> Span {
    let mut holders = vec![ty];
    for (handle, other) in module.types.iter().skip(ty.index()) {
        if ir::parts(other).iter().any(|part| holders.contains(part)) {
            holders.push(handle);
        }
    }
    let globals = &module.global_variables;
    let globals = globals.iter().map(|(handle, global)| (global.ty, globals.get_span(handle)));
    let locals = ir::functions(module).map(|function| &function.local_variables);
    let locals =
        locals.flat_map(|all| all.iter().map(|(handle, local)| (local.ty, all.get_span(handle))));
    let structs = holders.iter().map(|&holder| (holder, module.types.get_span(holder)));
    let mut places = structs.chain(globals).chain(locals);
    places
        .find(|(ty, span)| span.is_defined() && holders.contains(ty))
        .map_or(Span::UNDEFINED, |place| place.1)
}

/// Checks a module of one entry point, declared at `entry`, and returns its workgroup memory.
pub(super) fn check(module: &Module, info: &ModuleInfo, entry: Span) -> Result<u64, Refusal> {
    let [x, y, z] = module.entry_points[0].workgroup_size.map(u64::from);
    if x * y * z > WORKGROUP_INVOCATIONS {
        let invocations = x * y * z;
        let message = format!(
            "a workgroup has {invocations} invocations; the limit is {WORKGROUP_INVOCATIONS}"
        );
        return Err(Refusal::new(message).at(entry, ""));
    }

    let sizes = layout::sizes(module);
    let globals = |space| {
        let globals =
            module.global_variables.iter().filter(move |(_, global)| global.space == space);
        globals.map(|(handle, global)| {
            (sizes[global.ty.index()], module.global_variables.get_span(handle))
        })
    };
    let shared =
        globals(AddressSpace::WorkGroup).map(|(size, span)| (size.next_multiple_of(16), span));
    let workgroup_bytes = total(shared.collect(), "workgroup memory", WORKGROUP_BYTES)?;

    // Functions that are not running at the same time can share their memory.
    let mut costs: Vec<Cost> = Vec::new();
    for function in ir::functions(module) {
        costs.push(Cost::of(function, &costs, &sizes)?);
    }
    let mut variables = costs.pop().map(|cost| cost.variables).unwrap_or_default();
    variables.extend(globals(AddressSpace::Private));
    total(variables, "private and function variables in one invocation", INVOCATION_BYTES)?;

    let infos = module.functions.iter().map(|(handle, _)| &info[handle]);
    for (function, info) in ir::functions(module).zip(infos.chain([info.get_entry_point(0)])) {
        for (value, _) in function.expressions.iter() {
            let size = info[value].ty.handle().map_or(0, |ty| sizes[ty.index()]);
            if size > INVOCATION_BYTES {
                let (size, limit) = (Size(size), Size(INVOCATION_BYTES));
                return Err(Refusal::new(format!("a value takes {size}; the limit is {limit}"))
                    .at(function.expressions.get_span(value), "")
                    .note("keep it in a storage buffer, and use one element at a time"));
            }
        }
    }

    // The bounds above keep all other arrays short.
    let is_long = |inner: &TypeInner| match inner {
        TypeInner::Array { size: ArraySize::Constant(len), .. } => len.get() > ELEMENTS,
        _ => false,
    };
    for (handle, global) in module.global_variables.iter() {
        if global.space == AddressSpace::Uniform && ir::holds(module, global.ty, is_long) {
            let message = format!("an array in a uniform buffer has more than {ELEMENTS} elements");
            let span = module.global_variables.get_span(handle);
            return Err(Refusal::new(message).at(span, "").note("declare it `var<storage>`"));
        }
    }
    Ok(workgroup_bytes)
}

/// The bytes of `variables`, or a refusal that points at the largest.
fn total(variables: Vec<(u64, Span)>, what: &str, limit: u64) -> Result<u64, Refusal> {
    let total = variables.iter().map(|variable| variable.0).sum();
    match variables.into_iter().max_by_key(|variable| variable.0) {
        Some((size, span)) if total > limit => {
            let (total, limit) = (Size(total), Size(limit));
            Err(Refusal::new(format!("the kernel has {total} of {what}; the limit is {limit}"))
                .at(span, format!("this takes {}", Size(size))))
        }
        _ => Ok(total),
    }
}

/// What a function costs, with all that it calls.
struct Cost {
    operations: u64,
    depth: usize,
    /// The variables along the chain of calls that holds the most bytes, and those bytes.
    variables: Vec<(u64, Span)>,
    bytes: u64,
}

impl Cost {
    fn of(function: &Function, callees: &[Self], sizes: &[u64]) -> Result<Self, Refusal> {
        if function.arguments.len() > PARAMETERS {
            let name = function.name.as_deref().unwrap_or_default();
            let first = function.expressions.iter().next();
            let span =
                first.map_or(Span::UNDEFINED, |(value, _)| function.expressions.get_span(value));
            return Err(Refusal::new(format!("`{name}` has more than {PARAMETERS} parameters"))
                .at(span, ""));
        }
        let statements = ir::statements(&[&function.body]);
        let mut operations = (function.expressions.len() + statements.len()) as u64;
        let (mut depth, mut heaviest) = (0, None::<&Self>);
        for (statement, span) in statements {
            let mut cases = 0;
            match statement {
                Statement::Switch { cases: all, .. } => cases = all.len(),
                Statement::Call { function, .. } => {
                    let callee = &callees[function.index()];
                    operations += callee.operations;
                    depth = depth.max(callee.depth + 1);
                    heaviest =
                        heaviest.filter(|so_far| so_far.bytes >= callee.bytes).or(Some(callee));
                }
                _ => continue,
            }
            let message = if cases > MEMBERS {
                format!("a `switch` has more than {MEMBERS} cases")
            } else if depth > CALL_NESTING {
                format!("calls are nested more than {CALL_NESTING} deep")
            } else if operations > INLINED_OPERATIONS {
                format!(
                    "with its calls inlined, the kernel has over {INLINED_OPERATIONS} operations"
                )
            } else {
                continue;
            };
            return Err(Refusal::new(message).at(span, ""));
        }
        // naga adds a nameless variable for each `&&` and `||`.
        let locals = &function.local_variables;
        let named = locals.iter().filter(|(_, local)| local.name.is_some());
        let mut variables: Vec<_> = named
            .map(|(handle, local)| (sizes[local.ty.index()], locals.get_span(handle)))
            .collect();
        variables.extend(heaviest.iter().flat_map(|callee| &callee.variables));
        let bytes = variables.iter().map(|variable| variable.0).sum();
        Ok(Self { operations, depth, variables, bytes })
    }
}
