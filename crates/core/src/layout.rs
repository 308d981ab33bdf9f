//! How a buffer's WGSL type lies in memory. Reflection fills these in, so that nobody computes
//! padding by hand.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A number that a buffer can hold. An `atomic<T>` is laid out as its `T`. No kernel has those of
/// 64 bits, which are for sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are WGSL's own names")]
pub enum Scalar {
    U32,
    I32,
    F32,
    F16,
    U64,
    I64,
    F64,
}

impl Scalar {
    /// The size in bytes.
    pub fn size(self) -> u32 {
        match self {
            Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point number.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    fn widened(self) -> Self {
        match self {
            Self::U32 | Self::U64 => Self::U64,
            Self::I32 | Self::I64 => Self::I64,
            Self::F16 | Self::F32 | Self::F64 => Self::F64,
        }
    }
}

/// A host-shareable WGSL type. All numbers are little-endian.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    /// One number.
    Scalar(Scalar),
    /// Two to four numbers with no gaps.
    Vector {
        /// The type of each component.
        scalar: Scalar,
        /// The number of components.
        len: u32,
    },
    /// Column vectors, one after another. A column of three rows is padded to four.
    Matrix {
        /// The type of each component.
        scalar: Scalar,
        /// The number of columns.
        columns: u32,
        /// The number of components in a column.
        rows: u32,
    },
    /// Elements of one type.
    Array {
        /// The type of each element.
        element: Box<Type>,
        /// The number of elements, or `None` if the buffer's size decides it.
        len: Option<u32>,
        /// The bytes from one element to the next.
        stride: u32,
    },
    /// Named members. Only the last one can be a runtime-sized array.
    Struct {
        /// The struct's name in the kernel.
        name: String,
        /// The members, by ascending offset.
        members: Vec<Member>,
        /// The size in bytes, padding included. Meaningless if the struct is runtime-sized.
        size: u32,
    },
}

/// One member of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The member's name in the kernel.
    pub name: String,
    /// The bytes from the start of the struct.
    pub offset: u32,
    /// The member's type.
    pub ty: Type,
}

/// The array along which a buffer can be cut: the buffer itself, or its last member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spine<'a> {
    /// The bytes before the first element.
    pub offset: u32,
    /// The type of each element.
    pub element: &'a Type,
    /// The number of elements, or `None` if the buffer's size decides it.
    pub len: Option<u32>,
    /// The bytes from one element to the next.
    pub stride: u32,
}

impl Type {
    /// The array along which a buffer of this type can be cut, if there is one.
    pub fn spine(&self) -> Option<Spine<'_>> {
        let (offset, array) = match self {
            Self::Struct { members, .. } => members.last().map(|last| (last.offset, &last.ty))?,
            other => (0, other),
        };
        match array {
            Self::Array { element, len, stride } => {
                Some(Spine { offset, element, len: *len, stride: *stride })
            }
            _ => None,
        }
    }

    /// The runtime-sized array in which this type ends, if it does.
    pub fn runtime_array(&self) -> Option<Spine<'_>> {
        self.spine().filter(|spine| spine.len.is_none())
    }

    /// The size in bytes when the runtime-sized array, if any, has `runtime_len` elements.
    pub fn size(&self, runtime_len: u64) -> u64 {
        match self {
            Self::Scalar(scalar) => scalar.size().into(),
            Self::Vector { scalar, len } => u64::from(scalar.size() * len),
            Self::Matrix { scalar, columns, rows } => {
                u64::from(scalar.size() * rows.next_power_of_two() * columns)
            }
            Self::Array { len, stride, .. } => {
                len.map_or(runtime_len, u64::from).saturating_mul((*stride).into())
            }
            Self::Struct { size, .. } => match self.runtime_array() {
                Some(tail) => runtime_len
                    .saturating_mul(tail.stride.into())
                    .saturating_add(tail.offset.into()),
                None => (*size).into(),
            },
        }
    }

    /// The offset and the type of the member at `path`, such as `a.b`. The empty path is the whole.
    pub fn member(&self, path: &str) -> Option<(u32, &Self)> {
        path.split_terminator('.').try_fold((0, self), |(offset, ty), name| {
            let Self::Struct { members, .. } = ty else { return None };
            let member = members.iter().find(|member| member.name == name)?;
            Some((offset + member.offset, &member.ty))
        })
    }

    /// Calls `visit` with the offset and the type of each number, in order.
    pub fn for_each_scalar(&self, runtime_len: u64, visit: &mut impl FnMut(u64, Scalar)) {
        self.scalars_at(0, runtime_len, visit);
    }

    fn scalars_at(&self, start: u64, runtime_len: u64, visit: &mut impl FnMut(u64, Scalar)) {
        let mut vector = |scalar: Scalar, first: u32, len: u32| {
            (first..first + len)
                .for_each(|at| visit(start + u64::from(at * scalar.size()), scalar));
        };
        match *self {
            Self::Scalar(scalar) => vector(scalar, 0, 1),
            Self::Vector { scalar, len } => vector(scalar, 0, len),
            Self::Matrix { scalar, columns, rows } => {
                (0..columns).for_each(|at| vector(scalar, at * rows.next_power_of_two(), rows));
            }
            Self::Array { ref element, len, stride } => {
                for at in 0..len.map_or(runtime_len, u64::from) {
                    element.scalars_at(start + at * u64::from(stride), runtime_len, visit);
                }
            }
            Self::Struct { ref members, .. } => {
                for Member { offset, ty, .. } in members {
                    ty.scalars_at(start + u64::from(*offset), runtime_len, visit);
                }
            }
        }
    }

    /// The same structure with 64 bits in every number.
    pub fn widened(&self) -> Self {
        match *self {
            Self::Scalar(scalar) => Self::Scalar(scalar.widened()),
            Self::Vector { scalar, len } => Self::Vector { scalar: scalar.widened(), len },
            Self::Matrix { scalar, columns, rows } => {
                Self::Matrix { scalar: scalar.widened(), columns, rows }
            }
            Self::Array { ref element, len, .. } => {
                let element = Box::new(element.widened());
                Self::Array { stride: element.size(0) as u32, element, len }
            }
            Self::Struct { ref name, ref members, .. } => {
                let mut size = 0;
                let members = members.iter().map(|member| {
                    let (offset, ty) = (size, member.ty.widened());
                    size += ty.size(0) as u32;
                    Member { name: member.name.clone(), offset, ty }
                });
                Self::Struct { name: name.clone(), members: members.collect(), size }
            }
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_lowercase())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::Vector { scalar, len } => write!(f, "vec{len}<{scalar}>"),
            Self::Matrix { scalar, columns, rows } => write!(f, "mat{columns}x{rows}<{scalar}>"),
            Self::Array { element, len: Some(len), .. } => write!(f, "array<{element}, {len}>"),
            Self::Array { element, len: None, .. } => write!(f, "array<{element}>"),
            Self::Struct { name, .. } => f.write_str(name),
        }
    }
}
