//! A binding seen as a header and then rows, which is how its data streams.

use pitchin_core::layout::Type;

use super::form::Form;

pub(super) struct Rows {
    /// The members before the rows, as a record. Its size is the first row's offset.
    pub(super) header: Form,
    /// The struct member that the rows are, if they are one.
    pub(super) member: Option<String>,
    /// The type of a row.
    pub(super) ty: Type,
    /// The form of a row.
    pub(super) element: Form,
    pub(super) stride: u64,
    /// The shape, if the type decides it. What is not an array is one row, of the shape `[]`.
    pub(super) fixed: Option<Vec<u64>>,
}

impl Rows {
    /// A struct stands for its last member if that is a runtime-sized array, or its only member
    /// and an array.
    pub(super) fn of(ty: &Type) -> Self {
        if let Type::Struct { members, .. } = ty
            && let Some((last, header)) = members.split_last()
            && let Type::Array { len, .. } = last.ty
            && (len.is_none() || header.is_empty())
        {
            let header = Form::of_members(header, last.offset.into());
            return Self { header, member: Some(last.name.clone()), ..Self::plain(&last.ty) };
        }
        Self::plain(ty)
    }

    /// Like [`Self::of`], but a struct stays a struct.
    pub(super) fn plain(ty: &Type) -> Self {
        let (ty, stride, fixed) = match ty {
            Type::Array { element, len, stride } => {
                (&**element, (*stride).into(), len.map(|len| vec![len.into()]))
            }
            other => (other, other.size(0), Some(Vec::new())),
        };
        let (header, element) = (Form::record([]), Form::of(ty));
        Self { header, member: None, ty: ty.clone(), element, stride, fixed }
    }

    pub(super) fn offset(&self) -> u64 {
        self.header.size()
    }

    /// The rows' member, if there are members before it.
    pub(super) fn after_header(&self) -> Option<&str> {
        self.member.as_deref().filter(|_| !self.header.fields().is_empty())
    }
}
