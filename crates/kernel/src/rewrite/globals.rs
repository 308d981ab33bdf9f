//! Declares the buffers as a task holds them, and the variables that the rewrite adds.

use std::{collections::HashMap, num::NonZeroU32};

use naga::{
    AddressSpace, ArraySize, GlobalVariable, Handle, MemoryDecorations, Module, ResourceBinding,
    Scalar, Span, StorageAccess, StructMember, Type, TypeInner, VectorSize,
};
use pitchin_core::{Reflection, id::BindingIndex, plan::List};

use super::Variant;
use crate::abi::{Access, Content, Parameter, Slot, Status};

pub(super) struct Globals {
    pub(super) buffers: HashMap<Handle<GlobalVariable>, BindingIndex>,
    pub(super) parameters: Handle<GlobalVariable>,
    /// The invocation's gravest fault so far. Only the entry point writes it to the status.
    pub(super) fault: Handle<GlobalVariable>,
    /// The invocation's fuel, and the [overrun](Status::overrun) that it has to report.
    pub(super) tank: Handle<GlobalVariable>,
    pub(super) overrun: Handle<GlobalVariable>,
    /// The invocation's [key](List::KEY_BYTES), if the kernel has a list that takes keys.
    pub(super) key: Option<Handle<GlobalVariable>>,
    /// A struct whose first member is the status.
    pub(super) status: Handle<GlobalVariable>,
    /// How that struct holds a buffer, if it is the status host.
    pub(super) hosting: Option<Hosting>,
    pub(super) slots: Vec<Slot>,
}

/// Where a buffer stands in the struct that begins with the status.
#[derive(Clone, Copy)]
pub(super) enum Hosting {
    /// It is the second member.
    Nested,
    /// Its members follow the status, because a runtime-sized struct cannot be a member.
    Flattened,
}

impl Globals {
    pub(super) fn declare(module: &mut Module, reflection: &Reflection, variant: &Variant) -> Self {
        let (mut buffers, mut slots, mut host) = (HashMap::new(), Vec::new(), None);
        for (index, binding) in reflection.bindings.iter().enumerate() {
            let named = |global: &GlobalVariable| global.name.as_ref() == Some(&binding.name);
            let Some(global) = module.global_variables.fetch_if(named) else { continue };
            let mut ty = module.global_variables[global].ty;
            let held = variant.buffers[index];
            if held.split || held.keyed {
                ty = runtime_sized(module, ty, held.keyed);
            }
            if variant.status_host == Some(index) {
                let (with_status, hosting) = behind_status(module, Some(ty));
                ty = with_status;
                host = Some((global, hosting));
            }
            module.global_variables[global].ty = ty;
            slots.push(bind(module, global, Content::Buffer(index)));
            buffers.insert(global, index);
        }

        let (status, hosting) = host.unwrap_or_else(|| {
            let (ty, _) = behind_status(module, None);
            let space =
                AddressSpace::Storage { access: StorageAccess::LOAD | StorageAccess::STORE };
            let status = variable(module, "pitchin_status", space, ty);
            slots.push(bind(module, status, Content::Status));
            (status, None)
        });

        let vector = unnamed(module, Scalar::U32.to_inner_vector(VectorSize::Quad));
        let ty = array(module, vector, Parameter::Buffer(variant.buffers.len()).position(), 16);
        let parameters = variable(module, "pitchin_parameters", AddressSpace::Uniform, ty);
        slots.push(bind(module, parameters, Content::Parameters));

        let ty = word(module);
        let [fault, tank, overrun] = ["pitchin_fault", "pitchin_tank", "pitchin_overrun"]
            .map(|name| variable(module, name, AddressSpace::Private, ty));
        let key = variant.buffers.iter().any(|held| held.keyed).then(|| {
            let ty = key_type(module);
            variable(module, "pitchin_key", AddressSpace::Private, ty)
        });
        Self { buffers, parameters, fault, tank, overrun, key, status, hosting, slots }
    }
}

pub(super) fn unnamed(module: &mut Module, inner: TypeInner) -> Handle<Type> {
    module.types.insert(Type { name: None, inner }, Span::UNDEFINED)
}

/// The type `u32`.
pub(super) fn word(module: &mut Module) -> Handle<Type> {
    unnamed(module, TypeInner::Scalar(Scalar::U32))
}

pub(super) fn variable(
    module: &mut Module,
    name: &str,
    space: AddressSpace,
    ty: Handle<Type>,
) -> Handle<GlobalVariable> {
    let (name, memory_decorations) = (Some(name.into()), MemoryDecorations::empty());
    let global = GlobalVariable { name, space, binding: None, ty, init: None, memory_decorations };
    module.global_variables.append(global, Span::UNDEFINED)
}

fn array(module: &mut Module, base: Handle<Type>, len: u32, stride: u32) -> Handle<Type> {
    let size = NonZeroU32::new(len).map_or(ArraySize::Dynamic, ArraySize::Constant);
    unnamed(module, TypeInner::Array { base, size, stride })
}

fn bind(module: &mut Module, global: Handle<GlobalVariable>, content: Content) -> Slot {
    let global = &mut module.global_variables[global];
    global.binding = Some(ResourceBinding { group: 0, binding: content.binding() });
    let access = match global.space {
        AddressSpace::Storage { access } if access.contains(StorageAccess::STORE) => {
            Access::ReadWrite
        }
        AddressSpace::Storage { .. } => Access::Read,
        _ => Access::Uniform,
    };
    Slot { content, access }
}

/// An array, unlike a vector, asks for no more alignment than an entry has.
fn key_type(module: &mut Module) -> Handle<Type> {
    let word = word(module);
    array(module, word, List::KEY_BYTES as u32 / 4, 4)
}

fn member(name: &str, ty: Handle<Type>, offset: u32) -> StructMember {
    StructMember { name: Some(name.into()), ty, binding: None, offset }
}

/// The type of a buffer that holds any number of the rows of `ty`. If they are `keyed`, each is the
/// first member of a struct whose second is its key.
fn runtime_sized(module: &mut Module, ty: Handle<Type>, keyed: bool) -> Handle<Type> {
    let Type { name, inner } = module.types[ty].clone();
    match inner {
        TypeInner::Array { base, stride, .. } if keyed => {
            let span = List::keyed_stride(stride.into()) as u32;
            let key = member("key", key_type(module), span - List::KEY_BYTES as u32);
            let inner = TypeInner::Struct { members: vec![member("entry", base, 0), key], span };
            let keyed = Type { name: Some("PitchinEntry".into()), inner };
            let keyed = module.types.insert(keyed, Span::UNDEFINED);
            array(module, keyed, 0, span)
        }
        TypeInner::Array { base, stride, .. } => array(module, base, 0, stride),
        TypeInner::Struct { mut members, .. } => {
            let last = members.last_mut().expect("a struct has a member");
            let rows = runtime_sized(module, last.ty, keyed);
            if rows == std::mem::replace(&mut last.ty, rows) {
                return ty;
            }
            let span = last.offset + module.types[rows].inner.size(module.to_ctx());
            let inner = TypeInner::Struct { members, span: span.next_multiple_of(16) };
            module.types.insert(Type { name, inner }, Span::UNDEFINED)
        }
        _ => ty,
    }
}

/// A struct that begins with the status, and goes on with `buffer` if there is one.
fn behind_status(
    module: &mut Module,
    buffer: Option<Handle<Type>>,
) -> (Handle<Type>, Option<Hosting>) {
    const SHIFT: u32 = Status::BYTES as u32;
    let word = unnamed(module, TypeInner::Atomic(Scalar::U32));
    let mut members = vec![member("pitchin_status", array(module, word, SHIFT / 4, 4), 0)];
    let mut span = SHIFT;
    let hosting = buffer.map(|ty| {
        let inner = &module.types[ty].inner;
        span += inner.size(module.to_ctx()).next_multiple_of(16);
        match inner {
            TypeInner::Struct { members: own, .. } if inner.is_dynamically_sized(&module.types) => {
                let shifted =
                    |own: &StructMember| StructMember { offset: own.offset + SHIFT, ..own.clone() };
                members.extend(own.iter().map(shifted));
                Hosting::Flattened
            }
            _ => {
                members.push(member("buffer", ty, SHIFT));
                Hosting::Nested
            }
        }
    });
    let ty =
        Type { name: Some("PitchinStatus".into()), inner: TypeInner::Struct { members, span } };
    (module.types.insert(ty, Span::UNDEFINED), hosting)
}
