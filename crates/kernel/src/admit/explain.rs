//! Puts naga's errors in a kernel author's words.

use std::error::Error;

use naga::{
    AddressSpace, Expression, Function, GlobalVariable, Handle, Module, Span, TypeInner, WithSpan,
    back::binary_operation_str,
    common::wgsl::{TypeContext, address_space_str},
    front::wgsl::ParseError,
    proc::{ResolveError, TypeResolution},
    valid::{
        CallError, Disalignment, EntryPointError, ExpressionError, FunctionError,
        GlobalVariableError, TypeError, ValidationError, VaryingError,
    },
};

use super::{Refusal, ir};

const NOT_STANDARD: &str =
    "this is an extension of wgpu's; kernels must be standard WGSL, which browsers run too";
const HALF_FREXP: &str = "if this is the exponent from `frexp` of an `f16`, put it in `i32(...)`";

pub(super) fn unparsed(error: &ParseError) -> Refusal {
    if error.notes().any(|note| note.contains("recursion limit")) {
        return Refusal::new("an expression or a type is nested too deeply to parse");
    }
    if error.message().contains("`wgpu_") {
        return error
            .labels()
            .fold(Refusal::new(NOT_STANDARD), |refusal, (span, _)| refusal.at(span, ""));
    }
    let refusal =
        error.labels().fold(Refusal::new(sentence(error.message())), |refusal, (span, what)| {
            refusal.at(span, if what == error.message() { "" } else { what })
        });
    let refusal = error.notes().fold(refusal, |refusal, note| refusal.note(sentence(note)));
    if error.message().contains("i16") { refusal.note(HALF_FREXP) } else { refusal }
}

/// Explains why `module` is invalid. `entry` finds an entry point in the source by its name.
pub(super) fn invalid(
    error: &WithSpan<ValidationError>,
    module: &Module,
    entry: impl Fn(&str) -> Span,
) -> Refusal {
    let mut fallback = Span::UNDEFINED;
    let known = match error.as_inner() {
        ValidationError::Function { handle, source, .. } => {
            in_function(source, module, &module.functions[*handle])
        }
        ValidationError::EntryPoint { name, source, .. } => {
            fallback = entry(name);
            let function = module.entry_points.iter().find(|entry| entry.name == *name);
            function.and_then(|entry| in_entry(source, module, &entry.function))
        }
        ValidationError::GlobalVariable { name, source, .. } => in_global(source, name),
        ValidationError::Type { handle, source, .. } => {
            fallback = super::size::declaration(module, *handle);
            in_type(source, module)
        }
        ValidationError::Layouter(error) => {
            fallback = super::size::declaration(module, error.ty);
            Some(Refusal::new("a type takes more than 2 GiB"))
        }
        _ => None,
    };
    let refusal = known.unwrap_or_else(|| {
        // The outer links of the chain only say what contains the fault, and the place shows that.
        let chain =
            std::iter::successors(Some(error.as_inner() as &dyn Error), |&error| error.source());
        let cause = chain.last().map(ToString::to_string).unwrap_or_default();
        let needs_capability = cause.to_ascii_lowercase().contains("capabilit");
        Refusal::new(if needs_capability { NOT_STANDARD.into() } else { sentence(&cause) })
    });
    let spans = error.spans().map(|(span, _)| *span).filter(Span::is_defined);
    let narrowest = spans.min_by_key(|span| span.to_range().map(|range| range.len()));
    if refusal.places.is_empty() { refusal.at(narrowest.unwrap_or(fallback), "") } else { refusal }
}

fn in_function(error: &FunctionError, module: &Module, function: &Function) -> Option<Refusal> {
    let ty = |ty| module.to_ctx().type_to_string(ty);
    let at =
        |value, message: String| Refusal::new(message).at(function.expressions.get_span(value), "");
    Some(match *error {
        FunctionError::InvalidArgumentPointerSpace { index, ref name, space } => {
            let space = address_space_str(space).0?;
            let position = Expression::FunctionArgument(index as u32);
            let value = function.expressions.fetch_if(|expression| *expression == position)?;
            let what = format!("`{name}` is a pointer parameter into {space} memory");
            at(value, format!("{what}, which native devices cannot compile"))
                .note("name the variable itself inside the function, and pass an index or a value")
                .note("pointer parameters into `function` and `private` memory work everywhere")
        }
        FunctionError::Expression { handle, ref source } => {
            at(handle, in_expression(source, module, &function.expressions[handle])?)
        }
        FunctionError::InvalidStoreTypes { value, .. } => {
            at(value, "this value does not have the type of what it is assigned to".into())
        }
        FunctionError::InvalidStorePointer(pointer) => {
            let Expression::GlobalVariable(global) = *ir::root(function, pointer) else {
                return None;
            };
            let name = module.global_variables[global].name.as_deref()?;
            at(pointer, format!("`{name}` cannot be written here"))
                .note("a buffer that is written must be declared `var<storage, read_write>`")
        }
        FunctionError::InvalidCall {
            function,
            error: CallError::ArgumentType { index, required, seen_expression },
        } => {
            let name = module.functions[function].name.as_deref()?;
            at(
                seen_expression,
                format!("argument {} of `{name}` must be `{}`", index + 1, ty(required)),
            )
        }
        FunctionError::InvalidReturnType { expected_ty, .. } => Refusal::new(match expected_ty {
            Some(expected) => format!("this function must return `{}`", ty(expected)),
            None => "this function has no return type, so it cannot return a value".into(),
        }),
        _ => return None,
    })
}

fn in_expression(error: &ExpressionError, module: &Module, what: &Expression) -> Option<String> {
    use ExpressionError as E;
    let ty = |inner: &TypeInner| {
        module.to_ctx().type_resolution_to_string(&TypeResolution::Value(inner.clone()))
    };
    Some(match error {
        E::InvalidBinaryOperandTypes { op, lhs_type, rhs_type, .. } => {
            let (op, left, right) = (binary_operation_str(*op), ty(lhs_type), ty(rhs_type));
            format!("`{op}` cannot combine `{left}` with `{right}`")
        }
        E::ShiftAmountTooLarge { lhs_type, .. } => {
            format!("this shifts by all the bits of `{}`, or more", ty(lhs_type))
        }
        E::SelectConditionNotABool { actual } => {
            format!("the condition of `select` is `{}`, not `bool`", ty(actual))
        }
        E::IndexOutOfBounds(_, index) | E::Type(ResolveError::OutOfBoundsIndex { index, .. }) => {
            format!("index {index} is out of bounds")
        }
        E::InvalidCastArgument => match what {
            Expression::As { target, .. } if target.width == 8 => NOT_STANDARD.into(),
            _ => "this value cannot be converted to that type".into(),
        },
        E::NegativeIndex(_) => "an index cannot be negative".into(),
        E::InvalidIndexType(_) => "an index must be `i32` or `u32`".into(),
        E::InvalidArrayType(_) => "`arrayLength` takes a pointer to a runtime-sized array".into(),
        E::InvalidPointerType(_) => "this cannot be read as a whole; is a `&` missing?".into(),
        _ => return None,
    })
}

fn in_entry(error: &EntryPointError, module: &Module, function: &Function) -> Option<Refusal> {
    let name = |global: Handle<GlobalVariable>| module.global_variables[global].name.as_deref();
    Some(Refusal::new(match *error {
        EntryPointError::Function(ref error) => return in_function(error, module, function),
        EntryPointError::BindingCollision(global) => {
            format!("`{}` has the same `@group` and `@binding` as another buffer", name(global)?)
        }
        EntryPointError::InvalidGlobalUsage(global, _) => {
            format!("`{}` is written, so it must be `var<storage, read_write>`", name(global)?)
        }
        EntryPointError::ForbiddenStageOperations => {
            "this uses an operation of another stage, such as `discard` or `dpdx`".into()
        }
        EntryPointError::Argument(_, VaryingError::InvalidMultiDimensionalSubgroupBuiltIn) => {
            let built_ins = "`subgroup_id` and `subgroup_invocation_id`";
            format!("native devices give {built_ins} only to one-dimensional workgroups")
        }
        EntryPointError::Argument(index, VaryingError::InvalidBuiltInType(..)) => {
            let name = function.arguments.get(index as usize)?.name.as_deref()?;
            format!("`{name}` does not have the type of its built-in value")
        }
        _ => return None,
    }))
}

fn in_global(error: &GlobalVariableError, name: &str) -> Option<Refusal> {
    Some(match error {
        GlobalVariableError::Alignment(_, _, Disalignment::NonHostShareable) => {
            Refusal::new(format!("`{name}` holds a `bool`, which a buffer cannot; use `u32`"))
        }
        GlobalVariableError::Alignment(AddressSpace::Uniform, _, cause) => {
            let cause = sentence(&cause.to_string());
            Refusal::new(format!("`{name}` does not have the layout of a uniform buffer: {cause}"))
                .note("there, nested structs and the elements of arrays must be 16 bytes apart")
                .note("`var<storage>` has no such rule")
        }
        GlobalVariableError::MissingTypeFlags { .. } => {
            Refusal::new(format!("the address space of `{name}` cannot hold its type"))
                .note("a runtime-sized array needs `var<storage>`, and no buffer can hold a `bool`")
                .note("an atomic needs `var<storage, read_write>` or `var<workgroup>`")
        }
        GlobalVariableError::InvalidBinding => Refusal::new(format!(
            "`{name}` must have `@group` and `@binding` if it is a buffer, and not otherwise"
        )),
        _ => return None,
    })
}

fn in_type(error: &TypeError, module: &Module) -> Option<Refusal> {
    let ty = |ty| module.to_ctx().type_to_string(ty);
    Some(Refusal::new(match *error {
        TypeError::InvalidArrayBaseType(base) => format!("an array cannot hold `{}`", ty(base)),
        TypeError::InvalidData(member) => format!("a struct cannot hold `{}`", ty(member)),
        TypeError::InvalidDynamicArray(ref name, _) => {
            format!("`{name}` is runtime-sized, which only an array that is the last member can be")
        }
        _ => return None,
    }))
}

/// One of naga's messages in lower case, and without handles such as `[12]`.
pub(super) fn sentence(text: &str) -> String {
    let is_handle = |word: &&str| {
        let number = word
            .trim_end_matches(['.', ','])
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let words: Vec<_> = text.split_whitespace().filter(|word| !is_handle(word)).collect();
    let mut text = words.join(" ").trim_end_matches('.').to_owned();
    if text.chars().nth(1).is_none_or(|second| !second.is_uppercase())
        && let Some(first) = text.get_mut(..1)
    {
        first.make_ascii_lowercase();
    }
    text
}
