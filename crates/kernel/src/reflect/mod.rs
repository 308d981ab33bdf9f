//! Describes an admitted kernel in terms that need no compiler to understand.

mod append;
mod axes;
mod usage;

use naga::{AddressSpace, ArraySize, Handle, Module, ScalarKind, StorageAccess, TypeInner};
use pitchin_core::{
    Reflection,
    layout::{Member, Scalar, Type},
    reflection::Binding,
};

use crate::{
    admit::{Admitted, Lines},
    counted,
};

pub(crate) fn reflect(admitted: &Admitted, lines: &Lines) -> Reflection {
    let Admitted { declared, module, .. } = admitted;
    let functions: Vec<_> =
        admitted.functions().map(|scope| (scope, counted::counts(scope))).collect();
    let bindings = declared.global_variables.iter().filter_map(|(_, global)| {
        let (uniform, writable) = match global.space {
            AddressSpace::Uniform => (true, false),
            AddressSpace::Storage { access } => (false, access.contains(StorageAccess::STORE)),
            _ => return None,
        };
        let ty = layout(declared, global.ty)?;
        let used = module.global_variables.fetch_if(|kept| kept.name == global.name);
        let usage = used.map(|used| usage::of(&functions, lines, used, &ty)).unwrap_or_default();
        Some(Binding { name: global.name.clone()?, uniform, writable, ty, usage })
    });
    let bindings: Vec<_> = bindings.collect();
    let entry = &module.entry_points[0];
    Reflection {
        entry: entry.name.clone(),
        workgroup_size: entry.workgroup_size,
        one_dimensional: entry.workgroup_size[1..] == [1, 1] && axes::uses_only_x(admitted),
        features: admitted.features,
        workgroup_bytes: admitted.workgroup_bytes,
        appends: append::all(admitted, &bindings),
        bindings,
        overrides: declared.overrides.iter().filter_map(|(_, each)| each.name.clone()).collect(),
    }
}

/// The layout of a type that a buffer can hold.
fn layout(module: &Module, ty: Handle<naga::Type>) -> Option<Type> {
    let number = |scalar: naga::Scalar| match (scalar.kind, scalar.width) {
        (ScalarKind::Uint, 4) => Some(Scalar::U32),
        (ScalarKind::Sint, 4) => Some(Scalar::I32),
        (ScalarKind::Float, 4) => Some(Scalar::F32),
        (ScalarKind::Float, 2) => Some(Scalar::F16),
        _ => None,
    };
    let naga::Type { name, inner } = &module.types[ty];
    Some(match *inner {
        TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => Type::Scalar(number(scalar)?),
        TypeInner::Vector { size, scalar } => {
            Type::Vector { scalar: number(scalar)?, len: size.into() }
        }
        TypeInner::Matrix { columns, rows, scalar } => {
            Type::Matrix { scalar: number(scalar)?, columns: columns.into(), rows: rows.into() }
        }
        TypeInner::Array { base, size, stride } => {
            let len = match size {
                ArraySize::Constant(len) => Some(len.get()),
                ArraySize::Dynamic => None,
                ArraySize::Pending(_) => return None,
            };
            Type::Array { element: Box::new(layout(module, base)?), len, stride }
        }
        TypeInner::Struct { ref members, span } => {
            let members = members.iter().map(|member| {
                let (name, ty) = (member.name.clone()?, layout(module, member.ty)?);
                Some(Member { name, offset: member.offset, ty })
            });
            Type::Struct {
                name: name.clone()?,
                members: members.collect::<Option<_>>()?,
                size: span,
            }
        }
        _ => return None,
    })
}
