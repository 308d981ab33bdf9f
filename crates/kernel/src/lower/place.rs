//! Pointers, and the loads and stores through them.
//!
//! A buffer has WGSL's layout. Everywhere else a value is just its scalars in order, a word each.

use std::rc::Rc;

use naga::{ArraySize, Module, Scalar, TypeInner};

use super::{
    HELD, Lowering, STORED,
    ir::{Access, Binary, Kind, Part, Space, Statement, Unary, Value},
    kind_of,
};

/// The longest array that is kept in variables, where an unknown index means trying each element.
const SHORT_ARRAY: u32 = 4;
/// The most scalars that such an array may have.
const SMALL_ARRAY: u32 = 16;

#[derive(Clone, Debug)]
pub(super) enum Place {
    /// It begins at one of several variables: the one whose condition holds.
    Variables(Vec<(Value, usize)>),
    Memory {
        space: Space,
        address: Value,
        offset: u32,
    },
}

pub(super) fn scalar_count(module: &Module, ty: &TypeInner) -> u32 {
    match *ty {
        TypeInner::Vector { size, .. } => size.into(),
        TypeInner::Matrix { columns, rows, .. } => u32::from(columns) * u32::from(rows),
        TypeInner::Array { base, size: ArraySize::Constant(len), .. } => {
            len.get() * scalar_count(module, &module.types[base].inner)
        }
        TypeInner::Struct { ref members, .. } => {
            members.iter().map(|member| scalar_count(module, &module.types[member.ty].inner)).sum()
        }
        _ => 1,
    }
}

/// The scalars of a type, each with its offset in a buffer.
pub(super) fn scalars(module: &Module, ty: &TypeInner) -> Vec<(u32, Scalar)> {
    fn walk(module: &Module, ty: &TypeInner, start: u32, found: &mut Vec<(u32, Scalar)>) {
        match (ty, ty.components()) {
            (&(TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar)), _) => {
                found.push((start, scalar))
            }
            (_, count) => (0..count.expect("the type has a fixed size")).for_each(|index| {
                let part = ty.component_type(index as usize).expect("the index is within the type");
                walk(
                    module,
                    part.inner_with(&module.types),
                    start + buffer_offset(ty, index),
                    found,
                );
            }),
        }
    }
    let mut found = Vec::new();
    walk(module, ty, 0, &mut found);
    found
}

/// Where a component begins in a buffer.
fn buffer_offset(ty: &TypeInner, index: u32) -> u32 {
    match *ty {
        TypeInner::Struct { ref members, .. } => members[index as usize].offset,
        TypeInner::Array { stride, .. } => index * stride,
        TypeInner::Matrix { rows, scalar, .. } => {
            index * u32::from(rows).next_power_of_two() * u32::from(scalar.width)
        }
        _ => index * u32::from(super::scalar_of(ty).width),
    }
}

/// How many scalars come before a component.
pub(super) fn scalar_offset(module: &Module, ty: &TypeInner, index: u32) -> u32 {
    let count = |ty| scalar_count(module, &module.types[ty].inner);
    match *ty {
        TypeInner::Struct { ref members, .. } => {
            members[..index as usize].iter().map(|member| count(member.ty)).sum()
        }
        TypeInner::Array { base, .. } => index * count(base),
        TypeInner::Matrix { rows, .. } => index * u32::from(rows),
        _ => index,
    }
}

fn needs_memory(module: &Module, ty: &TypeInner) -> bool {
    match ty {
        TypeInner::Array { .. } => {
            ty.components() > Some(SHORT_ARRAY) || scalar_count(module, ty) > SMALL_ARRAY
        }
        TypeInner::Struct { members, .. } => {
            members.iter().any(|member| needs_memory(module, &module.types[member.ty].inner))
        }
        _ => false,
    }
}

impl Lowering<'_> {
    pub(super) fn start_of(&mut self, space: Space, offset: u32) -> Place {
        Place::Memory { space, address: self.build.int(0), offset }
    }

    pub(super) fn zero(&mut self, module: &Module, ty: &TypeInner) -> Rc<[Value]> {
        self.spend(scalar_count(module, ty) as usize, 4 * HELD);
        scalars(module, ty)
            .into_iter()
            .map(|(_, scalar)| self.build.constant(kind_of(scalar), 0))
            .collect()
    }

    /// Makes a variable of one invocation, which starts as `initial` or as zero.
    pub(super) fn declare(
        &mut self,
        module: &Module,
        ty: &TypeInner,
        initial: Option<Rc<[Value]>>,
    ) -> Place {
        if !needs_memory(module, ty) {
            let (start, initial) =
                (self.variables.len(), initial.unwrap_or_else(|| self.zero(module, ty)));
            self.variables.extend(initial.iter());
            return Place::Variables(vec![(self.build.constant(Kind::Bool, 1), start)]);
        }
        let (start, count) = (self.private_top, scalar_count(module, ty));
        self.private_top += 4 * count;
        self.private_bytes = self.private_bytes.max(self.private_top);
        let place = self.start_of(Space::Private, start);
        match initial.or_else(|| (count <= 2 * SMALL_ARRAY).then(|| self.zero(module, ty))) {
            Some(initial) => self.store(module, &place, ty, &initial),
            None => self.build.push(Statement::Clear(start..self.private_top)),
        }
        place
    }

    /// The place of a component of what is at `place`, whose type is `ty`.
    pub(super) fn component(
        &mut self,
        module: &Module,
        place: &Place,
        ty: &TypeInner,
        index: Value,
    ) -> Place {
        match *place {
            Place::Variables(ref starts) => {
                let mut candidates = Vec::new();
                let positions = match self.build.known(index) {
                    Some(known) if Some(known) < ty.components() => known..known + 1,
                    _ => 0..ty.components().expect("a variable has a fixed size"),
                };
                for position in positions {
                    let is_meant = self.build.with(Binary::Equal, index, position);
                    for &(condition, start) in starts {
                        let start = start + scalar_offset(module, ty, position) as usize;
                        candidates
                            .push((self.build.binary(Binary::And, condition, is_meant), start));
                    }
                }
                Place::Variables(candidates)
            }
            Place::Memory { space, address, offset } => {
                let offset_of = |index| match space {
                    Space::Slot(_) => buffer_offset(ty, index),
                    _ => 4 * scalar_offset(module, ty, index),
                };
                // A constant that is out of range stays in the address, where its check covers it.
                if let Some(known) =
                    self.build.known(index).filter(|&known| Some(known) < ty.components())
                {
                    return Place::Memory { space, address, offset: offset + offset_of(known) };
                }
                let distance = self.build.with(Binary::Multiply, index, offset_of(1));
                Place::Memory {
                    space,
                    address: self.build.binary(Binary::Add, address, distance),
                    offset,
                }
            }
        }
    }

    /// A component, at an index that is not known, of a value whose type is `ty`.
    pub(super) fn element(
        &mut self,
        module: &Module,
        value: Rc<[Value]>,
        ty: &TypeInner,
        index: Value,
    ) -> Rc<[Value]> {
        let known: Option<Vec<_>> = value.iter().map(|&scalar| self.build.known(scalar)).collect();
        let (in_scope, private_top) = (self.variables.len(), self.private_top);
        let place = match known.filter(|_| needs_memory(module, ty)) {
            Some(words) => {
                let start = *self.tables.entry(value).or_insert_with(|| {
                    self.constants.extend(&words);
                    4 * (self.constants.len() - words.len()) as u32
                });
                self.start_of(Space::Constant, start)
            }
            None => self.declare(module, ty, Some(value)),
        };
        let place = self.component(module, &place, ty, index);
        let element = ty.component_type(0).expect("the type has components");
        let element = self.load(module, &place, element.inner_with(&module.types));
        self.variables.truncate(in_scope);
        self.private_top = private_top;
        element
    }

    pub(super) fn load(&mut self, module: &Module, place: &Place, ty: &TypeInner) -> Rc<[Value]> {
        if let Place::Variables(starts) = place {
            let positions = 0..scalar_count(module, ty) as usize;
            let pick = positions.map(|position| {
                let first = self.variables[starts[0].1 + position];
                let others = starts[1..]
                    .iter()
                    .map(|&(condition, start)| (condition, self.variables[start + position]));
                others.fold(first, |otherwise, (condition, value)| {
                    self.build.select(condition, value, otherwise)
                })
            });
            return pick.collect();
        }
        let scalars = scalars(module, ty);
        let words: Vec<_> = scalars.iter().map(|_| self.build.result(Kind::Int)).collect();
        let access = access(place, &scalars, &words);
        let halves: Vec<_> = access.parts.iter().map(|part| part.half).collect();
        self.build.push(Statement::Load(access));
        let loaded = words.into_iter().zip(scalars).zip(halves);
        let decoded = loaded.map(|((word, (_, scalar)), half)| match kind_of(scalar) {
            Kind::Float if half => self.library("f16_from_bits", &[word]),
            Kind::Float => self.build.unary(Unary::FromBits, word),
            Kind::Bool => self.build.with(Binary::Equal, word, 1),
            Kind::Int => word,
        });
        decoded.collect()
    }

    pub(super) fn store(
        &mut self,
        module: &Module,
        place: &Place,
        ty: &TypeInner,
        value: &[Value],
    ) {
        if let Place::Variables(starts) = place {
            for &(condition, start) in starts {
                for (variable, &scalar) in self.variables[start..].iter_mut().zip(value) {
                    *variable = self.build.select(condition, scalar, *variable);
                }
            }
            return;
        }
        self.spend(value.len(), STORED);
        let mut access = access(place, &scalars(module, ty), value);
        for Part { half, value, .. } in &mut access.parts {
            *value = match self.build.kind(*value) {
                Kind::Float if *half => self.library("f16_to_bits", &[*value]),
                Kind::Float => self.build.bits(*value),
                Kind::Bool => {
                    let (one, zero) = (self.build.int(1), self.build.int(0));
                    self.build.select(*value, one, zero)
                }
                Kind::Int => *value,
            };
        }
        self.build.push(Statement::Store(access));
    }
}

/// The access to a place in memory that pairs each of `scalars` with one of `values`.
pub(super) fn access(place: &Place, scalars: &[(u32, Scalar)], values: &[Value]) -> Access {
    let &Place::Memory { space, address, offset } = place else {
        unreachable!("the place is in memory")
    };
    let parts =
        scalars.iter().zip(values).zip(0..).map(|((&(in_buffer, scalar), &value), position)| {
            match space {
                Space::Slot(_) => {
                    Part { offset: offset + in_buffer, half: scalar == Scalar::F16, value }
                }
                _ => Part { offset: offset + 4 * position, half: false, value },
            }
        });
    Access { space, address, when: None, parts: parts.collect() }
}
