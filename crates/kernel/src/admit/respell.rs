//! Respells valid WGSL that naga's validator refuses. Each word keeps its length, so spans are
//! still offsets into the source as it was given.

use naga::{
    BinaryOperator::{Divide, Modulo, ShiftLeft, ShiftRight},
    Expression, Function, MathFunction, Module, Scalar,
    front::Typifier,
    proc::ResolveContext,
};

use super::{
    ir::{self, Value},
    tokens::{Token, tokens},
};

/// The source of `module` in other words, if it has any that naga may have stumbled on.
pub(super) fn respell(source: &str, module: &Module) -> Option<String> {
    let (tokens, mut text) = (tokens(source), source.to_owned());
    for function in ir::functions(module) {
        for keyword in false_constants(function, &tokens) {
            text.replace_range(keyword.at..keyword.at + "let".len(), "var");
        }
        replace_half_frexp(module, function, &mut text);
    }
    (text != source).then_some(text)
}

/// The `let` of each divisor, shift count and index that naga takes for a constant, and so checks.
/// To WGSL these are values like any other, as they are to naga once they are in a `var`.
fn false_constants<'t>(function: &Function, tokens: &[Token<'t>]) -> Vec<Token<'t>> {
    let checked = function.expressions.iter().filter_map(|(_, expression)| match *expression {
        Expression::Binary { op: Divide | Modulo | ShiftLeft | ShiftRight, right, .. } => {
            Some(right)
        }
        Expression::Access { index, .. } => Some(index),
        _ => None,
    });
    let mut pending: Vec<_> = checked.collect();
    let (mut seen, mut found) = (vec![false; function.expressions.len()], Vec::new());
    while let Some(value) = pending.pop() {
        if std::mem::replace(&mut seen[value.index()], true) {
            continue;
        }
        match function.expressions[value] {
            ref parts @ (Expression::Compose { .. } | Expression::Splat { .. }) => {
                pending.extend(ir::operands(parts));
            }
            Expression::Literal(_)
            | Expression::ZeroValue(_)
            | Expression::Constant(_)
            | Expression::Override(_) => {}
            _ => continue,
        }
        found.extend(keyword(function, value, tokens));
    }
    found
}

/// The first `let` that names `value`.
fn keyword<'t>(function: &Function, value: Value, tokens: &[Token<'t>]) -> Option<Token<'t>> {
    let name = function.named_expressions.get(&value)?;
    let start = function.expressions.get_span(value).to_range()?.start;
    let (before, after) = tokens.split_at(tokens.partition_point(|token| token.at < start));
    match before.iter().rfind(|token| matches!(token.text, "let" | "const" | ";"))? {
        own @ Token { text: "let", .. } => Some(*own),
        // The value was written in a `const` of the function, which the `let` names.
        _ => after.array_windows().find(|[a, b]| (a.text, b.text) == ("let", name)).map(|at| at[0]),
    }
}

/// naga gives `frexp` of an `f16` a 16-bit exponent, which no device need have. Each such call goes
/// instead to a function that is added at the end.
fn replace_half_frexp(module: &Module, function: &Function, text: &mut String) {
    let context =
        ResolveContext::with_locals(module, &function.local_variables, &function.arguments);
    let mut types = Typifier::new();
    for (value, expression) in function.expressions.iter() {
        if let Expression::Math { fun: MathFunction::Frexp, arg, .. } = *expression
            && types.grow(arg, &function.expressions, &context).is_ok()
            && let Some((size, Scalar::F16)) =
                types.get(arg, &module.types).vector_size_and_scalar()
            && let Some(call) = function.expressions.get_span(value).to_range()
        {
            let len = size.map_or(1, u32::from);
            let [half, single, exponent] = ["f16", "f32", "i32"]
                .map(|ty| if len == 1 { ty.into() } else { format!("vec{len}<{ty}>") });
            let name = format!("fx16{}", ["s", "b", "t", "q"][len as usize - 1]);
            let definition = format!(
                "\nstruct {name}_parts {{ fract: {half}, exp: {exponent} }}
                fn {name}(x: {half}) -> {name}_parts {{
                    let parts = frexp({single}(x));
                    return {name}_parts({half}(parts.fract), parts.exp);
                }}"
            );
            text.replace_range(call.start..call.start + "frexp".len(), &name);
            if !text.contains(&definition) {
                *text += &definition;
            }
        }
    }
}
