//! Writes a compute module as WGSL that naga and browsers both take, and read alike.
//!
//! naga's own writer cannot be used for that. It drops `@size` and `@align`, names result structs
//! that WGSL gives no name, rounds the largest `f32` out of range, and inlines a `let` of a literal
//! into a constant expression that a browser then refuses.
//!
//! Every name is made of a kind and an index, so none can hide a built-in or another name.

mod function;

use std::fmt::{self, Write};

use naga::{
    AddressSpace, Arena, Binding, Expression, Handle, Literal, Module, Override, StructMember,
    Type, TypeInner,
    common::wgsl::{TryToWgsl, TypeContext, address_space_str},
    valid::{ModuleInfo, TypeFlags},
};
use pitchin_core::{profile::Features, reflection::KernelError};

use crate::{
    abi::ENTRY,
    admit::{self, ir::Value},
};

/// The compiler that will read the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// naga, as in native wgpu. It refuses `enable subgroups;`.
    Naga,
    /// A browser's, which requires that directive.
    Browser,
}

/// Validates and writes a module of one compute entry point, and calls that [`ENTRY`].
pub(crate) fn write(
    module: Module,
    features: Features,
    dialect: Dialect,
) -> Result<String, KernelError> {
    let failed = |cause| KernelError::new(format!("the kernel could not be written out: {cause}"));
    let info =
        admit::validate(&module).map_err(|error| failed(format!("{:?}", error.as_inner())))?;
    let mut out = String::new();
    if features.f16 {
        out += "enable f16;\n";
    }
    if features.subgroups && dialect == Dialect::Browser {
        out += "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n";
    }
    let types = module.types.iter().map(|(handle, ty)| name("type", handle.index(), &ty.name));
    let writer = Writer { module: &module, info: &info, types: types.collect() };
    writer.module(&mut out).map_err(|fmt::Error| failed("it is not standard WGSL".into()))?;
    Ok(out)
}

/// A name that is unique by `kind` and `index`, and ends in what it can keep of the author's.
fn name(kind: &str, index: usize, given: &Option<String>) -> String {
    let kept = given
        .iter()
        .flat_map(|name| name.chars())
        .filter(|&c| c.is_ascii_alphanumeric() || c == '_');
    format!("{kind}{index}_{}", kept.take(32).collect::<String>())
}

/// Its methods fail on what a standard compute kernel cannot hold.
struct Writer<'a> {
    module: &'a Module,
    info: &'a ModuleInfo,
    types: Vec<String>,
}

impl Writer<'_> {
    fn module(&self, out: &mut String) -> fmt::Result {
        let Module {
            types,
            constants,
            global_variables,
            global_expressions,
            functions,
            entry_points,
            ..
        } = self.module;
        for (handle, ty) in types.iter() {
            if let TypeInner::Struct { members, span } = &ty.inner {
                self.structure(out, handle, members, *span)?;
            }
        }
        for (handle, constant) in constants.iter() {
            let name = name("constant", handle.index(), &constant.name);
            writeln!(out, "const {name} = {};", self.constant(global_expressions, constant.init)?)?;
        }
        for (handle, global) in global_variables.iter() {
            if let Some(place) = global.binding {
                write!(out, "@group({}) @binding({}) ", place.group, place.binding)?;
            }
            let (Some(space), access) = address_space_str(global.space) else {
                return Err(fmt::Error);
            };
            let access = access.map(|access| format!(", {access}")).unwrap_or_default();
            let name = name("global", handle.index(), &global.name);
            write!(out, "var<{space}{access}> {name}: {}", self.type_to_string(global.ty))?;
            if let Some(init) = global.init {
                write!(out, " = {}", self.constant(global_expressions, init)?)?;
            }
            out.push_str(";\n");
        }
        for (handle, function) in functions.iter() {
            write!(out, "\nfn {}", name("function", handle.index(), &function.name))?;
            function::write(self, out, function, &self.info[handle], "")?;
        }

        // An automatic layout holds only the bindings that the entry point names.
        let bound = global_variables.iter().filter(|(_, global)| {
            matches!(global.space, AddressSpace::Uniform | AddressSpace::Storage { .. })
        });
        let mentions = bound.map(|(handle, global)| {
            format!("\t_ = &{};\n", name("global", handle.index(), &global.name))
        });
        let [entry] = &entry_points[..] else { return Err(fmt::Error) };
        let [x, y, z] = entry.workgroup_size;
        write!(out, "\n@compute @workgroup_size({x}, {y}, {z})\nfn {ENTRY}")?;
        function::write(
            self,
            out,
            &entry.function,
            self.info.get_entry_point(0),
            &mentions.collect::<String>(),
        )
    }

    /// Every offset is a multiple of its member's own alignment, so `@size` alone can restore it.
    fn structure(
        &self,
        out: &mut String,
        handle: Handle<Type>,
        members: &[StructMember],
        span: u32,
    ) -> fmt::Result {
        // Nobody sees the layout of a struct with a `bool`, and naga's is not a device's.
        let laid_out = self.info[handle].contains(TypeFlags::HOST_SHAREABLE);
        let mut parameters =
            self.module.entry_points.iter().flat_map(|entry| &entry.function.arguments);
        let is_input = parameters.any(|parameter| parameter.ty == handle);
        writeln!(out, "struct {} {{", self.type_name(handle))?;
        for (index, member) in members.iter().enumerate() {
            out.push('\t');
            if is_input {
                built_in(out, &member.binding)?;
            }
            let room = members.get(index + 1).map_or(span, |next| next.offset) - member.offset;
            let size = self.module.types[member.ty].inner.size(self.module.to_ctx());
            if laid_out && room > size && self.info[member.ty].contains(TypeFlags::SIZED) {
                write!(out, "@size({room}) ")?;
            }
            writeln!(
                out,
                "{}: {},",
                name("member", index, &member.name),
                self.type_to_string(member.ty)
            )?;
        }
        writeln!(out, "}}")
    }

    /// An evaluated constant expression.
    fn constant(&self, arena: &Arena<Expression>, value: Value) -> Result<String, fmt::Error> {
        Ok(match arena[value] {
            Expression::Literal(value) => literal(value)?,
            Expression::Constant(handle) => {
                name("constant", handle.index(), &self.module.constants[handle].name)
            }
            Expression::ZeroValue(ty) => format!("{}()", self.type_to_string(ty)),
            Expression::Splat { size, value } => {
                format!("vec{}({})", size as u8, self.constant(arena, value)?)
            }
            Expression::Compose { ty, ref components } => {
                let parts: Result<Vec<_>, _> =
                    components.iter().map(|&part| self.constant(arena, part)).collect();
                format!("{}({})", self.type_to_string(ty), parts?.join(", "))
            }
            _ => return Err(fmt::Error),
        })
    }
}

fn built_in(out: &mut String, binding: &Option<Binding>) -> fmt::Result {
    match binding {
        Some(Binding::BuiltIn(value)) => {
            write!(out, "@builtin({}) ", value.try_to_wgsl().ok_or(fmt::Error)?)
        }
        _ => Ok(()),
    }
}

fn literal(literal: Literal) -> Result<String, fmt::Error> {
    Ok(match literal {
        Literal::Bool(value) => value.to_string(),
        Literal::U32(value) => format!("{value}u"),
        // A minus sign is an operator, and its operand would be out of range.
        Literal::I32(i32::MIN) => format!("i32({})", i32::MIN),
        Literal::I32(value) => format!("{value}i"),
        // A browser reads a float as an `f64` first, so these are the digits of that.
        Literal::F32(value) => format!("{:e}f", f64::from(value)),
        Literal::F16(value) => format!("{:e}h", f64::from(value)),
        _ => return Err(fmt::Error),
    })
}

impl TypeContext for Writer<'_> {
    fn lookup_type(&self, handle: Handle<Type>) -> &Type {
        &self.module.types[handle]
    }

    fn type_name(&self, handle: Handle<Type>) -> &str {
        &self.types[handle.index()]
    }

    fn write_override<W: Write>(&self, handle: Handle<Override>, out: &mut W) -> fmt::Result {
        self.module.to_ctx().write_override(handle, out)
    }

    fn write_unnamed_struct<W: Write>(&self, inner: &TypeInner, out: &mut W) -> fmt::Result {
        self.module.to_ctx().write_unnamed_struct(inner, out)
    }
}
