//! Gives a kernel's overrides their values, and leaves no trace of them in the module.
//!
//! naga's own pass evaluates every function again, and then takes a `let` for a constant: it fails
//! on `let bits = 0x7f800000u; bitcast<f32>(bits)`. This one evaluates only what must be constant.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
};

use naga::{
    Arena, ArraySize, Constant, Expression, Function, Handle, Literal, Module, Override, Scalar,
    ScalarKind, Span, Type, TypeInner,
    proc::{ConstantEvaluator, ExpressionKindTracker, Layouter},
};
use pitchin_core::text::names;

use super::{
    Refusal, explain,
    ir::{self, Value},
    size::is_buffer,
};

/// Checks that each of `values` names an override of `declared` and fits it, or names a binding.
pub(super) fn check(declared: &Module, values: &BTreeMap<String, f64>) -> Result<(), Refusal> {
    let overrides = || declared.overrides.iter().filter_map(|(h, o)| Some((h, o.name.as_ref()?)));
    let bindings = || {
        let globals = declared.global_variables.iter().map(|(_, global)| global);
        globals.filter(|global| is_buffer(global.space)).filter_map(|global| global.name.as_ref())
    };
    for (name, &value) in values {
        let Some((handle, _)) = overrides().find(|(_, known)| *known == name) else {
            if bindings().any(|known| known == name) {
                continue;
            }
            return Err(Refusal::new(format!("the kernel has no override or binding `{name}`"))
                .note(format!("its overrides: {}", names(overrides().map(|(_, name)| name))))
                .note(format!("its bindings: {}", names(bindings()))));
        };
        let scalar = declared.types[declared.overrides[handle].ty].inner.scalar();
        let whole = |min: f64, max: f64| value.fract() == 0.0 && (min..=max).contains(&value);
        let (fits, takes) = match scalar {
            Some(Scalar { kind: ScalarKind::Bool, .. }) => (whole(0.0, 1.0), "true or false"),
            Some(Scalar::U32) => {
                (whole(0.0, u32::MAX.into()), "a u32, a whole number from 0 to 4294967295")
            }
            Some(Scalar::I32) => (
                whole(i32::MIN.into(), i32::MAX.into()),
                "an i32, a whole number from -2147483648 to 2147483647",
            ),
            Some(Scalar::F16) => (value.abs() <= 65504.0, "an f16, from -65504 to 65504"),
            _ => ((value as f32).is_finite(), "an f32, from -3.4e38 to 3.4e38"),
        };
        if !fits {
            let value = if value.abs() < 1e16 { format!("{value}") } else { format!("{value:e}") };
            return Err(Refusal::new(format!("{value} does not fit the override `{name}`"))
                .at(declared.overrides.get_span(handle), format!("this takes {takes}")));
        }
    }
    Ok(())
}

/// Resolves the overrides of a valid, compacted module. What is left of them is unused.
pub(super) fn resolve(module: &mut Module, values: &BTreeMap<String, f64>) -> Result<(), Refusal> {
    if module.overrides.is_empty() {
        return Ok(());
    }
    let (mut functions, mut entries) =
        (module.functions.take(), std::mem::take(&mut module.entry_points));
    let (written, overrides) = (module.global_expressions.clone(), module.overrides.clone());
    let kinds = ExpressionKindTracker::from_arena(&written);
    let mut resolver =
        Resolver { module, kinds, layouter: Layouter::default(), constants: Vec::new() };
    let mut done = HashMap::new();

    for (handle, Override { name, ty, init, .. }) in overrides.iter() {
        let span = overrides.get_span(handle);
        let given = name.as_ref().and_then(|name| values.get(name));
        let init = match (given, init, resolver.module.types[*ty].inner.scalar()) {
            (Some(&value), _, Some(target)) => {
                let expr =
                    resolver.append(Expression::Literal(Literal::AbstractFloat(value)), span)?;
                resolver.append(Expression::As { expr, target }, span)?
            }
            (_, Some(init), _) => resolver.evaluate(&written, *init, &mut done)?,
            _ => {
                let name = name.as_deref().unwrap_or_default();
                return Err(Refusal::new(format!("the override `{name}` has no value"))
                    .at(span, "")
                    .note(format!("give it one with `--set {name}=...`")));
            }
        };
        let constant = Constant { name: name.clone(), ty: *ty, init };
        resolver.constants.push(resolver.module.constants.append(constant, span));
    }

    for global in
        resolver.module.global_variables.iter().map(|(handle, _)| handle).collect::<Vec<_>>()
    {
        if let Some(init) = resolver.module.global_variables[global].init {
            resolver.module.global_variables[global].init =
                Some(resolver.evaluate(&written, init, &mut done)?);
        }
    }
    for entry in &mut entries {
        let sizes = entry.workgroup_size_overrides.take().unwrap_or_default();
        for (len, size) in entry.workgroup_size.iter_mut().zip(sizes) {
            let Some(size) = size else { continue };
            let value = resolver.evaluate(&written, size, &mut done)?;
            *len = resolver.positive(value, "a workgroup size", written.get_span(size))?.get();
        }
        resolver.function(&mut entry.function)?;
    }
    functions.iter_mut().try_for_each(|(_, function)| resolver.function(function))?;
    resolver.arrays()?;
    (module.functions, module.entry_points) = (functions, entries);
    Ok(())
}

struct Resolver<'a> {
    module: &'a mut Module,
    kinds: ExpressionKindTracker,
    layouter: Layouter,
    /// What stands for each override so far, by index.
    constants: Vec<Handle<Constant>>,
}

impl Resolver<'_> {
    fn append(&mut self, expression: Expression, span: Span) -> Result<Value, Refusal> {
        ConstantEvaluator::for_wgsl_module(self.module, &mut self.kinds, &mut self.layouter, false)
            .try_eval_and_append(expression, span)
            .map_err(|error| {
                let cause = explain::sentence(&error.to_string());
                Refusal::new(format!("with these overrides, an expression has no value: {cause}"))
                    .at(span, "")
            })
    }

    /// Evaluates an expression of `arena` to a global one.
    fn evaluate(
        &mut self,
        arena: &Arena<Expression>,
        value: Value,
        done: &mut HashMap<Value, Value>,
    ) -> Result<Value, Refusal> {
        if let Some(&known) = done.get(&value) {
            return Ok(known);
        }
        let mut expression = arena[value].clone();
        if let Expression::Override(handle) = expression {
            expression = Expression::Constant(self.constants[handle.index()]);
        }
        for operand in ir::operands_mut(&mut expression) {
            *operand = self.evaluate(arena, *operand, done)?;
        }
        let evaluated = self.append(expression, arena.get_span(value))?;
        done.insert(value, evaluated);
        Ok(evaluated)
    }

    fn positive(&self, value: Value, what: &str, span: Span) -> Result<NonZeroU32, Refusal> {
        let value = ir::integer(self.module, &self.module.global_expressions[value]).unwrap_or(0);
        u32::try_from(value).ok().and_then(NonZeroU32::new).ok_or_else(|| {
            Refusal::new(format!("with these overrides, {what} is {value}; it must be positive"))
                .at(span, "")
        })
    }

    fn function(&mut self, function: &mut Function) -> Result<(), Refusal> {
        let kinds = ExpressionKindTracker::from_arena(&function.expressions);
        let mut done = HashMap::new();
        for (_, local) in function.local_variables.iter_mut() {
            let Some(init) = local.init.filter(|&init| !kinds.is_const(init)) else { continue };
            let span = function.expressions.get_span(init);
            let init = self.evaluate(&function.expressions, init, &mut done)?;
            let constant =
                self.module.constants.append(Constant { name: None, ty: local.ty, init }, span);
            local.init = Some(function.expressions.append(Expression::Constant(constant), span));
        }
        for (_, expression) in function.expressions.iter_mut() {
            if let Expression::Override(handle) = *expression {
                *expression = Expression::Constant(self.constants[handle.index()]);
            }
        }
        Ok(())
    }

    fn arrays(&mut self) -> Result<(), Refusal> {
        for handle in self.module.types.iter().map(|(handle, _)| handle).collect::<Vec<_>>() {
            let TypeInner::Array { base, size: ArraySize::Pending(size), stride } =
                self.module.types[handle].inner
            else {
                continue;
            };
            let value = self.module.constants[self.constants[size.index()]].init;
            let span = self.module.overrides.get_span(size);
            let size = ArraySize::Constant(self.positive(value, "an array's size", span)?);
            // The arena holds no type twice, and the name keeps this one apart from any like it.
            let name = Some(format!("resolved {}", handle.index()));
            self.module
                .types
                .replace(handle, Type { name, inner: TypeInner::Array { base, size, stride } });
        }
        Ok(())
    }
}
