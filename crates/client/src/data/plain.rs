//! A binding as arrays of one kind of number each, with no padding: what a typed array can hold.

use std::{borrow::Cow, ops::Range};

use pitchin_core::layout::{Scalar, Type};

use super::{
    DataError, Problem,
    convert::Conversion,
    form::{Form, Unit},
    product,
    rows::Rows,
};

/// A binding's rows, or one of the members in front of them.
pub struct Plain {
    /// The binding, or `BINDING.MEMBER`.
    pub name: String,
    /// Its type in the kernel.
    pub ty: Type,
    /// A number that holds each of its own exactly.
    pub scalar: Scalar,
    /// The axes of its numbers, those of one element last.
    pub shape: Vec<u64>,
    /// Which of an element's numbers belong to each member, if the element is a struct.
    pub members: Vec<(String, Range<u64>)>,
    /// Where it lies in the binding.
    bytes: Range<u64>,
    /// From the device's rows to plain ones, and back.
    unpacking: Conversion,
    packing: Conversion,
    /// Where a row has whole numbers of 64 bits that become floats, and whether each is signed.
    wide: Vec<(usize, bool)>,
    /// The bytes of the binding that have come.
    came: u64,
    /// The start of a row whose end has not.
    pending: Vec<u8>,
}

/// `form` without its padding, and with every number a `scalar`.
fn uniform(form: &Form, scalar: Scalar) -> Form {
    match form {
        Form::Array { element, len, .. } => uniform(element, scalar).repeated(&[*len]),
        Form::Record { fields, .. } => {
            Form::record(fields.iter().map(|it| (it.name.clone(), uniform(&it.form, scalar))))
        }
        _ => Form::Scalar(scalar),
    }
}

impl Plain {
    /// The arrays of a binding, its rows first. `shape` is that of its runtime-sized array.
    pub fn all(name: &str, ty: &Type, shape: &[u64]) -> Vec<Self> {
        let mut all = vec![Self::new(name.into(), ty, 0, shape)];
        if let (Type::Struct { members, .. }, Some(_)) = (ty, Rows::of(ty).after_header()) {
            for member in &members[..members.len() - 1] {
                let name = format!("{name}.{}", member.name);
                all.push(Self::new(name, &member.ty, member.offset.into(), &[]));
            }
        }
        all
    }

    fn new(name: String, ty: &Type, offset: u64, shape: &[u64]) -> Self {
        let rows = Rows::of(ty);
        let (shape, start) = (rows.fixed.as_deref().unwrap_or(shape), offset + rows.offset());
        let (mut common, mut wide) = (None, Vec::new());
        rows.ty.for_each_scalar(0, &mut |offset, scalar| {
            // Few hosts have arrays of `f16`.
            let scalar = if scalar == Scalar::F16 { Scalar::F32 } else { scalar };
            common = Some(if common.is_none_or(|it| it == scalar) { scalar } else { Scalar::F64 });
            if matches!(scalar, Scalar::U64 | Scalar::I64) {
                wide.push((offset as usize, scalar == Scalar::I64));
            }
        });
        let scalar = common.unwrap_or(Scalar::F64);
        wide.retain(|_| scalar == Scalar::F64);

        let mut first = 0;
        let members = rows.element.split().1.fields().iter().map(|field| {
            let end = first + field.form.count(Unit::Numbers);
            (field.name.clone(), std::mem::replace(&mut first, end)..end)
        });
        let (plain, axes) = (uniform(&rows.element, scalar), rows.element.axes(Unit::Numbers));
        let (device, plain) = ((&rows.element, rows.stride), (&plain, plain.size()));
        Self {
            name,
            ty: ty.clone(),
            scalar,
            shape: Some([shape, &axes].concat()).filter(|it| !it.is_empty()).unwrap_or(vec![1]),
            members: members.collect(),
            bytes: start..product(shape).saturating_mul(rows.stride).saturating_add(start),
            unpacking: Conversion::new(device, plain),
            packing: Conversion::new(plain, device),
            wide,
            came: 0,
            pending: Vec::new(),
        }
    }

    /// Takes the binding's next bytes, cut anywhere, and gives the numbers that they complete.
    pub fn push<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, DataError> {
        let (start, end) = (self.came, self.came + bytes.len() as u64);
        let within = |at: u64| (at.clamp(start, end) - start) as usize;
        let own = &bytes[within(self.bytes.start)..within(self.bytes.end)];
        self.came = end;
        if self.unpacking.is_verbatim() {
            return Ok(own.into());
        }
        self.pending.extend(own);
        let strides = self.unpacking.strides;
        let rows = self.pending.len() / strides.from;
        self.pending.chunks_exact(strides.from).try_for_each(|row| self.check_wide(row))?;
        let mut numbers = vec![0; rows * strides.to];
        self.unpacking.run(rows, &self.pending, &mut numbers).expect("the scalar holds them all");
        self.pending.drain(..rows * strides.from);
        Ok(numbers.into())
    }

    fn check_wide(&self, row: &[u8]) -> Result<(), DataError> {
        let is_exact = |&(at, signed): &(usize, bool)| {
            let bits = u64::from_le_bytes(*row[at..].first_chunk().expect("it is in the row"));
            (if signed { bits.cast_signed().unsigned_abs() } else { bits }) <= 1 << 53
        };
        let why = "a sum has passed 53 bits, and shares a struct with other kinds of number; \
                   give it a buffer of its own";
        let inexact =
            || DataError::new(format!("read `{}`", self.name), Problem::Unsupported(why.into()));
        self.wide.iter().all(is_exact).then_some(()).ok_or_else(inexact)
    }

    /// Puts all of its `numbers` back in their place in the `binding`.
    pub fn pack(&self, numbers: &[u8], binding: &mut [u8]) -> Result<(), DataError> {
        let failed = |problem| DataError::new(format!("write `{}`", self.name), problem);
        let (strides, Range { start, end }) = (self.packing.strides, self.bytes.clone());
        let rows = (end - start) as usize / strides.to;
        let (size, came) = ((rows * strides.from) as u64, numbers.len() as u64);
        if size != came {
            return Err(failed(Problem::WrongAmount { size, came }));
        }
        self.packing.run(rows, numbers, &mut binding[start as usize..]).map_err(|misfit| {
            failed(Problem::Value { value: misfit.value, at: String::new(), scalar: misfit.target })
        })
    }
}
