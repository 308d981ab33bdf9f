//! Fits the array in a file to a binding's rows, and reads those rows on demand.

use std::ops::Range;

use super::{
    BATCH_BYTES, Problem,
    convert::Conversion,
    form::{Field, Form, is_optional},
    product,
    rows::Rows,
    source::Source,
};

/// An array in a file.
pub(super) struct Array {
    /// Its items, in C order.
    pub(super) data: Box<dyn Source>,
    pub(super) shape: Vec<u64>,
    /// A number or a record.
    pub(super) item: Form,
}

/// A binding's rows, backed by a file.
pub(super) struct Table {
    data: Box<dyn Source>,
    /// The form of all of `data`, to say where a bad value is.
    form: Form,
    /// Where the rows start in `data`.
    start: u64,
    conversion: Conversion,
}

/// What an array gives a binding.
pub(super) struct Fitted {
    pub(super) table: Table,
    pub(super) shape: Vec<u64>,
    /// The packed header, if the file has that too.
    pub(super) header: Option<Vec<u8>>,
}

impl Array {
    pub(super) fn fit(self, rows: &Rows) -> Result<Fitted, Problem> {
        let Self { data, shape, item } = self;
        let form = item.clone().repeated(&shape);
        let fit_rows = |shape: &[u64], item: &Form| {
            let row = arrange(item, &rows.element)?;
            let shape = rows.element.elements_in(shape, item.unit(), rows.fixed.as_deref())?;
            Ok((shape, Conversion::new((&row, row.size()), (&rows.element, rows.stride))))
        };
        // A lone record with a field for the rows is the whole struct, unless it is a row that
        // happens to have a member of the same name.
        let whole = rows.member.as_ref().and_then(|member| item.field(member)).filter(|field| {
            let (_, innermost) = rows.element.split();
            let is_row = innermost.field(&field.name).is_some() && fit_rows(&shape, &item).is_ok();
            product(&shape) == 1 && !is_row
        });
        let Some(field) = whole else {
            let (shape, conversion) = fit_rows(&shape, &item)?;
            return Ok(Fitted {
                table: Table { data, form, start: 0, conversion },
                shape,
                header: None,
            });
        };
        let (field_shape, field_item) = field.form.split();
        let (shape, conversion) =
            fit_rows(&field_shape, field_item).map_err(within(&field.name))?;
        let header = arrange(&item, &rows.header)?;
        let ends = header.fields().iter().map(|field| field.offset + field.form.size());
        let header = (&header, ends.max().unwrap_or(0));
        let of_header = Conversion::new(header, (&rows.header, rows.offset()));
        let mut table = Table { data, form, start: 0, conversion: of_header };
        let mut header = vec![0; rows.offset() as usize];
        table.convert(0..1, &mut header)?;
        let table = Table { start: field.offset, conversion, ..table };
        Ok(Fitted { table, shape, header: Some(header) })
    }
}

/// The form that a value of the device's form `wanted` has, when it is made of a file's `item`s.
fn arrange(item: &Form, wanted: &Form) -> Result<Form, Problem> {
    match (item, wanted) {
        (Form::Opaque { dtype, .. }, _) => Err(Problem::Dtype(dtype.clone())),
        (_, Form::Array { element, len, .. }) => Ok(arrange(item, element)?.repeated(&[*len])),
        (Form::Record { size, .. }, Form::Record { fields, .. }) => {
            let field = |wanted: &Field| {
                let (name, found) = (wanted.name.clone(), item.field(&wanted.name));
                let missing = || Problem::MissingField { name, found: item.field_names() };
                arrange_field(found.ok_or_else(missing)?, &wanted.form)
            };
            let given =
                fields.iter().filter(|f| !is_optional(&f.name) || item.field(&f.name).is_some());
            Ok(Form::Record { fields: given.map(field).collect::<Result<_, _>>()?, size: *size })
        }
        (Form::Record { .. }, _) => Err(Problem::Fields(item.field_names())),
        (_, Form::Record { fields, .. }) => {
            let field = |field: &Field| Ok((field.name.clone(), arrange(item, &field.form)?));
            fields.iter().map(field).collect::<Result<Vec<_>, _>>().map(Form::record)
        }
        _ => Ok(item.clone()),
    }
}

fn arrange_field(found: &Field, wanted: &Form) -> Result<Field, Problem> {
    let (shape, item) = found.form.split();
    let form = arrange(item, wanted).map_err(within(&found.name))?;
    wanted.elements_in(&shape, item.unit(), Some(&[])).map_err(within(&found.name))?;
    Ok(Field { form, name: found.name.clone(), offset: found.offset })
}

fn within(field: &str) -> impl Fn(Problem) -> Problem {
    move |problem| Problem::InField { name: field.into(), problem: problem.into() }
}

impl Table {
    /// Fills `bytes`, which are zero, with the packed rows from the byte `offset` on.
    pub(super) fn read_at(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Problem> {
        if self.conversion.is_verbatim() {
            return Ok(self.data.read_at(self.start + offset, bytes)?);
        }
        let stride = self.conversion.strides.to as u64;
        let rows = offset / stride..(offset + bytes.len() as u64).div_ceil(stride);
        let len = ((rows.end - rows.start) * stride) as usize;
        if len == bytes.len() {
            return self.convert(rows, bytes);
        }
        let mut whole_rows = vec![0; len];
        self.convert(rows, &mut whole_rows)?;
        bytes.copy_from_slice(&whole_rows[(offset % stride) as usize..][..bytes.len()]);
        Ok(())
    }

    fn convert(&mut self, rows: Range<u64>, packed: &mut [u8]) -> Result<(), Problem> {
        let strides = self.conversion.strides;
        let step = (BATCH_BYTES as usize / strides.from.max(strides.to).max(1)).max(1);
        let mut batch = Vec::new();
        for first in rows.clone().step_by(step) {
            let count = step.min((rows.end - first) as usize);
            let start = self.start + first * strides.from as u64;
            batch.resize(count * strides.from, 0);
            self.data.read_at(start, &mut batch)?;
            let to = &mut packed[(first - rows.start) as usize * strides.to..];
            self.conversion.run(count, &batch, to).map_err(|misfit| {
                let path = self.form.path_to(start + misfit.offset as u64).replace("][", ", ");
                let at = if path.is_empty() { path } else { format!(" at {path}") };
                Problem::Value { value: misfit.value, at, scalar: misfit.target }
            })?;
        }
        Ok(())
    }
}
