//! Where each number of a value lies, on the device or in a file. With one description for both
//! sides, packing and unpacking are the same walk.

use pitchin_core::{
    layout::{Member, Scalar, Type},
    text,
};

use super::{Problem, number::Number, product, tuple};

#[derive(Clone, Debug)]
pub(super) enum Form {
    /// A number as the device holds it.
    Scalar(Scalar),
    /// A number as an input file holds it.
    Number(Number),
    /// Something else in an input file, such as a string.
    Opaque {
        dtype: String,
        size: u64,
    },
    Array {
        element: Box<Form>,
        len: u64,
        stride: u64,
    },
    Record {
        fields: Vec<Field>,
        size: u64,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) offset: u64,
    pub(super) form: Form,
}

/// What the axes of an input's shape count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Numbers,
    Records,
}

impl Form {
    /// The device's form of a type of fixed size.
    pub(super) fn of(ty: &Type) -> Self {
        let vector = |scalar, len: u32| Self::Scalar(scalar).repeated(&[len.into()]);
        match *ty {
            Type::Scalar(scalar) => Self::Scalar(scalar),
            Type::Vector { scalar, len } => vector(scalar, len),
            Type::Matrix { scalar, columns, rows } => Self::Array {
                element: Box::new(vector(scalar, rows)),
                len: columns.into(),
                stride: ty.size(0) / u64::from(columns),
            },
            Type::Array { ref element, len, stride } => Self::Array {
                element: Box::new(Self::of(element)),
                len: len.unwrap_or(0).into(),
                stride: stride.into(),
            },
            Type::Struct { ref members, .. } => Self::of_members(members, ty.size(0)),
        }
    }

    pub(super) fn of_members(members: &[Member], size: u64) -> Self {
        let field = |Member { name, offset, ty }: &Member| Field {
            name: name.clone(),
            offset: (*offset).into(),
            form: Self::of(ty),
        };
        Self::Record { fields: members.iter().map(field).collect(), size }
    }

    /// A record with no gaps.
    pub(super) fn record(named: impl IntoIterator<Item = (String, Self)>) -> Self {
        let (mut fields, mut size) = (Vec::new(), 0u64);
        for (name, form) in named {
            let offset = size;
            size = size.saturating_add(form.size());
            fields.push(Field { name, offset, form });
        }
        Self::Record { fields, size }
    }

    /// An array of this form in C order, with no gaps.
    pub(super) fn repeated(self, shape: &[u64]) -> Self {
        let wrap =
            |form: Self, &len| Self::Array { stride: form.size(), element: form.into(), len };
        shape.iter().rfold(self, wrap)
    }

    /// This form without its padding.
    pub(super) fn packed(&self) -> Self {
        match self {
            Self::Array { element, len, .. } => element.packed().repeated(&[*len]),
            Self::Record { fields, .. } => {
                Self::record(fields.iter().map(|field| (field.name.clone(), field.form.packed())))
            }
            leaf => leaf.clone(),
        }
    }

    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Scalar(scalar) => scalar.size().into(),
            Self::Number(number) => number.size(),
            Self::Array { len, stride, .. } => len.saturating_mul(*stride),
            Self::Opaque { size, .. } | Self::Record { size, .. } => *size,
        }
    }

    /// The fields, if this is a record.
    pub(super) fn fields(&self) -> &[Field] {
        if let Self::Record { fields, .. } = self { fields } else { &[] }
    }

    pub(super) fn field(&self, name: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.name == name)
    }

    /// The names of the fields, for a message. NumPy's padding has no name.
    pub(super) fn field_names(&self) -> String {
        text::names(self.fields().iter().map(|field| &field.name).filter(|name| !name.is_empty()))
    }

    /// The lengths of the nested arrays, and what the innermost one holds.
    pub(super) fn split(&self) -> (Vec<u64>, &Self) {
        let (mut shape, mut item) = (Vec::new(), self);
        while let Self::Array { element, len, .. } = item {
            shape.push(*len);
            item = element;
        }
        (shape, item)
    }

    pub(super) fn unit(&self) -> Unit {
        if matches!(self, Self::Record { .. }) { Unit::Records } else { Unit::Numbers }
    }

    pub(super) fn count(&self, unit: Unit) -> u64 {
        match self {
            Self::Array { element, len, .. } => len * element.count(unit),
            Self::Record { fields, .. } if unit == Unit::Numbers => {
                fields.iter().map(|field| field.form.count(unit)).sum()
            }
            _ => 1,
        }
    }

    /// The shape of this form. The numbers of a struct's several members make one axis.
    pub(super) fn axes(&self, unit: Unit) -> Vec<u64> {
        let (mut axes, item) = self.split();
        match (unit, item.fields()) {
            (Unit::Records, _) | (_, []) => {}
            (_, [only]) => axes.extend(only.form.axes(unit)),
            _ => axes.push(item.count(unit)),
        }
        axes
    }

    /// The offset and the form of the unit at `index`, which is less than the count.
    pub(super) fn nth(&self, unit: Unit, mut index: u64) -> (u64, &Self) {
        if let Self::Array { element, stride, .. } = self {
            let each = element.count(unit);
            let (offset, form) = element.nth(unit, index % each);
            return (index / each * stride + offset, form);
        }
        for field in self.fields().iter().filter(|_| unit == Unit::Numbers) {
            match index.checked_sub(field.form.count(unit)) {
                Some(rest) => index = rest,
                None => {
                    let (offset, form) = field.form.nth(unit, index);
                    return (field.offset + offset, form);
                }
            }
        }
        (0, self)
    }

    /// How a program would reach the byte at `offset`, as in `[3].position[1]`.
    pub(super) fn path_to(&self, offset: u64) -> String {
        if let Self::Array { element, stride, .. } = self {
            return format!("[{}]{}", offset / stride, element.path_to(offset % stride));
        }
        let field = self.fields().iter().rfind(|field| field.offset <= offset);
        let path = |f: &Field| format!(".{}{}", f.name, f.form.path_to(offset - f.offset));
        field.map(path).unwrap_or_default()
    }

    /// Reads `shape` as an array of this form, and gives that array's shape. Its trailing axes
    /// must be this form's or their product, unless it is flat. If there is a `fixed` shape, the
    /// array must have as many elements.
    pub(super) fn elements_in(
        &self,
        shape: &[u64],
        unit: Unit,
        fixed: Option<&[u64]>,
    ) -> Result<Vec<u64>, Problem> {
        let (axes, each) = (self.axes(unit), self.count(unit));
        let elements = match (shape.strip_suffix(&axes[..]).or(shape.strip_suffix(&[each])), shape)
        {
            (Some([]), []) => fixed.map(|_| vec![1]),
            (Some([]), _) => Some(vec![1]),
            (Some(leading), _) => Some(leading.to_vec()),
            (None, &[flat]) if flat % each == 0 => Some(vec![flat / each]),
            (None, _) => None,
        };
        let fits = |found: &Vec<u64>| fixed.is_none_or(|fixed| product(fixed) == product(found));
        elements.filter(fits).ok_or_else(|| {
            let (mut nested, flat) = match fixed {
                Some(fixed) => (
                    fixed.iter().map(u64::to_string).collect(),
                    (product(fixed) * each).to_string(),
                ),
                None => (vec!["N".to_owned()], format!("{each}N")),
            };
            nested.extend(axes.iter().map(u64::to_string));
            let flat = if nested.len() > 1 { format!(" or a flat ({flat},)") } else { "".into() };
            Problem::Shape { expected: tuple(&nested) + &flat, found: tuple(shape) }
        })
    }
}

/// Whether a member may be left out, to stay zero: kernels name their padding so.
pub(super) fn is_optional(member: &str) -> bool {
    member.starts_with('_')
}
