//! Decides whether a kernel may run, with one verdict for every device.
//!
//! Devices compile only what [`wgsl`](crate::wgsl) writes, so a kernel is admitted if naga and
//! browsers both take that text. Where a browser is stricter than naga about what the text still
//! shows, such as barriers, aliasing and sizes, its rule is applied here.

mod aliasing;
mod bounds;
mod explain;
mod flow;
pub(crate) mod ir;
mod layout;
mod overrides;
mod parse;
mod respell;
mod scan;
mod size;
mod source;
mod subgroups;
#[cfg(test)]
mod tests;
mod tokens;
mod uniformity;

use std::collections::HashSet;

use naga::{
    AddressSpace, Expression, Module, Scalar, ShaderStage, Span, StorageAccess, TypeInner,
    WithSpan,
    compact::{KeepUnused, compact},
    valid::{Capabilities, ModuleInfo, ValidationError, ValidationFlags, Validator},
};
use pitchin_core::{Program, profile::Features, reflection::KernelError, text::names};

pub(crate) use self::source::Lines;
use self::source::Refusal;

/// Standard WGSL. Most of these matter only to the other stages that a source may hold.
const CAPABILITIES: Capabilities = Capabilities::SHADER_FLOAT16
    .union(Capabilities::SUBGROUP)
    .union(Capabilities::CLIP_DISTANCES)
    .union(Capabilities::CUBE_ARRAY_TEXTURES)
    .union(Capabilities::DUAL_SOURCE_BLENDING)
    .union(Capabilities::LINEAR_INTERPOLATION)
    .union(Capabilities::MULTISAMPLED_SHADING)
    .union(Capabilities::PRIMITIVE_INDEX)
    .union(Capabilities::STORAGE_TEXTURE_16BIT_NORM_FORMATS)
    .union(Capabilities::TEXTURE_EXTERNAL);

/// A kernel that every device can compile.
pub(crate) struct Admitted {
    /// As parsed and validated, with every binding and override.
    pub(crate) declared: Module,
    /// The chosen entry point alone, with what it uses and with its overrides resolved.
    pub(crate) module: Module,
    /// The validator's findings on `module`.
    pub(crate) info: ModuleInfo,
    /// The optional features that `module` uses.
    pub(crate) features: Features,
    /// The workgroup memory that `module` uses, as WebGPU counts it.
    pub(crate) workgroup_bytes: u64,
}

pub(crate) fn admit(program: &Program) -> Result<Admitted, KernelError> {
    let source = &program.source;
    let verdict = parse::parse(source).and_then(|declared| {
        size::check_declared(&declared)?;
        judge(program, &declared).or_else(|refusal| match respell::respell(source, &declared) {
            Some(text) => judge(program, &parse::parse(&text)?),
            None => Err(refusal),
        })
    });
    verdict.map_err(|refusal| refusal.locate(source))
}

pub(crate) fn validate(module: &Module) -> Result<ModuleInfo, Box<WithSpan<ValidationError>>> {
    Validator::new(ValidationFlags::all(), CAPABILITIES).validate(module)
}

/// Whether a browser would take the barriers of a valid module.
pub(crate) fn barriers_are_uniform(module: &Module) -> bool {
    uniformity::check(module).is_ok()
}

fn judge(program: &Program, declared: &Module) -> Result<Admitted, Refusal> {
    // naga keeps no span for an entry point.
    let tokens = tokens::tokens(&program.source);
    let place = |name: &str| {
        let found = tokens.array_windows().find(|[a, b]| (a.text, b.text) == ("fn", name));
        found.map_or(Span::UNDEFINED, |[_, name]| name.span())
    };
    let valid =
        |module: &Module| validate(module).map_err(|error| explain::invalid(&error, module, place));
    valid(declared)?;
    overrides::check(declared, &program.overrides)?;

    let mut module = declared.clone();
    choose_entry(&mut module, program.entry.as_deref(), place)?;
    prune(&mut module);
    check_bindings(&module)?;
    overrides::resolve(&mut module, &program.overrides)?;
    prune(&mut module);
    let info = valid(&module)?;

    let workgroup_bytes = size::check(&module, &info, place(&module.entry_points[0].name))?;
    flow::check(&module)?;
    aliasing::check(&module)?;
    uniformity::check(&module)?;
    let (f16, subgroups) = (uses_f16(&module), subgroups::are_used(&module));
    let features = Features { f16, subgroups, wasi: false };
    Ok(Admitted { declared: declared.clone(), module, info, features, workgroup_bytes })
}

fn choose_entry(
    module: &mut Module,
    wanted: Option<&str>,
    place: impl Fn(&str) -> Span,
) -> Result<(), Refusal> {
    let all = std::mem::take(&mut module.entry_points);
    let (mut compute, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|entry| entry.stage == ShaderStage::Compute);
    let choices =
        || format!("choose one with `--entry`: {}", names(compute.iter().map(|entry| &entry.name)));
    let position = match (wanted, &compute[..]) {
        (_, []) => {
            return Err(Refusal::new("the kernel has no compute entry point")
                .note("mark a function with `@compute @workgroup_size(64)`"));
        }
        (None, [_]) => 0,
        (None, _) => {
            let message = format!("the kernel has {} compute entry points", compute.len());
            return Err(Refusal::new(message).note(choices()));
        }
        (Some(name), _) => {
            compute.iter().position(|entry| entry.name == name).ok_or_else(|| {
                let stage = if others.iter().any(|entry| entry.name == name) {
                    "this is for another stage"
                } else {
                    "this is not marked `@compute`"
                };
                Refusal::new(format!("the kernel has no compute entry point `{name}`"))
                    .at(place(name), stage)
                    .note(choices())
            })?
        }
    };
    module.entry_points.push(compute.swap_remove(position));
    Ok(())
}

/// Drops what the entry point does not use. Compaction alone would keep every constant with a name.
fn prune(module: &mut Module) {
    compact(module, KeepUnused::No);
    let expressions = ir::functions(module).flat_map(|function| function.expressions.iter());
    let used = expressions.filter_map(|(_, expression)| match *expression {
        Expression::Constant(constant) => Some(constant),
        _ => None,
    });
    let used: HashSet<_> = used.collect();
    for (_, constant) in module.constants.iter_mut().filter(|(handle, _)| !used.contains(handle)) {
        constant.name = None;
    }
    compact(module, KeepUnused::No);
}

/// Refuses textures and samplers, and the read-only atomics that only naga allows.
fn check_bindings(module: &Module) -> Result<(), Refusal> {
    for (handle, global) in module.global_variables.iter() {
        let name = global.name.as_deref().unwrap_or_default();
        let refusal = match global.space {
            AddressSpace::Handle => {
                let is_sampler = matches!(module.types[global.ty].inner, TypeInner::Sampler { .. });
                let kind = if is_sampler { "sampler" } else { "texture" };
                Refusal::new(format!("`{name}` is a {kind}, and kernels work only on buffers"))
                    .note("a `.png` can fill an `array<u32>` or an `array<vec4f>`")
            }
            AddressSpace::Storage { access: StorageAccess::LOAD }
                if ir::holds(module, global.ty, |inner| matches!(inner, TypeInner::Atomic(_))) =>
            {
                Refusal::new(format!("`{name}` holds atomics, so it must be `read_write`"))
            }
            _ => continue,
        };
        return Err(refusal.at(module.global_variables.get_span(handle), ""));
    }
    Ok(())
}

/// An `f16` may appear in a literal or a conversion alone, with no type in the arena.
fn uses_f16(module: &Module) -> bool {
    let local = ir::functions(module).flat_map(|function| function.expressions.iter());
    module.types.iter().any(|(_, ty)| ty.inner.scalar() == Some(Scalar::F16))
        || local.chain(module.global_expressions.iter()).any(|(_, expression)| match *expression {
            Expression::Literal(literal) => literal.scalar() == Scalar::F16,
            Expression::As { target, .. } => target == Scalar::F16,
            _ => false,
        })
}
