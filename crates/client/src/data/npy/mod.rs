//! The header of NumPy's `.npy` format, versions 1 to 3.

mod literal;

use std::io::{Read, Seek};

use pitchin_core::{layout::Scalar, limits::MIB};
use serde_json::Value;

use super::{
    Problem,
    form::Form,
    fortran::Fortran,
    number::{Kind, Number},
    product,
    rows::Rows,
    source::{Section, Source},
    table::Array,
    tuple,
};

const MAGIC: &[u8] = b"\x93NUMPY";
const HEADER_BYTES: u64 = MIB;
/// NumPy's own limits.
pub(super) const AXES: usize = 64;
const ITEM_BYTES: u64 = i32::MAX as u64;

fn malformed(why: &str) -> Problem {
    Problem::malformed(".npy", why)
}

/// The array in a file of `len` bytes.
pub(super) fn open(
    mut reader: impl Read + Seek + Send + 'static,
    len: u64,
) -> Result<Array, Problem> {
    let mut lead = [0; 12];
    reader.read_exact(&mut lead[..len.min(12) as usize])?;
    let (text_start, text_len, utf8) = match lead.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, ..]) => (10, u32::from_le_bytes([a, b, 0, 0]), false),
        Some(&[version @ (2 | 3), _, a, b, c, d]) => {
            (12, u32::from_le_bytes([a, b, c, d]), version == 3)
        }
        Some(_) => return Err(malformed("its version is not 1, 2 or 3")),
        None if len == 0 => return Err(malformed("it is empty")),
        None if lead.starts_with(b"PK") => {
            return Err(malformed("it is a zip archive, like an .npz"));
        }
        None => return Err(malformed("it does not start as one")),
    };
    let start = text_start + u64::from(text_len);
    if len < start {
        return Err(Problem::Truncated { found: len, expected: start });
    }
    if start > HEADER_BYTES {
        return Err(malformed("its header is larger than 1 MiB"));
    }
    let (mut file, mut text) = (Section { reader, start: 0 }, vec![0; text_len as usize]);
    file.read_at(text_start, &mut text)?;
    let text = match utf8 {
        true => String::from_utf8_lossy(&text),
        false => text.iter().copied().map(char::from).collect(),
    };

    let header = literal::parse(&text).ok_or_else(damaged)?;
    let (item, shape) = (dtype(&header["descr"])?, axes(&header["shape"])?);
    let fortran_order = header["fortran_order"].as_bool().ok_or_else(damaged)?;
    Problem::check_length(len, product(&shape).saturating_mul(item.size()).saturating_add(start))?;
    let file = Section { start, ..file };
    let data: Box<dyn Source> = match fortran_order && shape.len() > 1 {
        true => Box::new(Fortran::new(file, shape.clone(), item.size())),
        false => Box::new(file),
    };
    Ok(Array { data, shape, item })
}

fn damaged() -> Problem {
    malformed("its header is damaged")
}

fn axes(shape: &Value) -> Result<Vec<u64>, Problem> {
    let axes = shape.as_array().filter(|axes| axes.len() <= AXES);
    axes.and_then(|axes| axes.iter().map(Value::as_u64).collect()).ok_or_else(damaged)
}

fn dtype(descr: &Value) -> Result<Form, Problem> {
    let field = |field: &Value| {
        // A field with a title is named by a pair.
        let name = field[0].as_str().or(field[0][1].as_str()).ok_or_else(damaged)?;
        let shape = field.get(2).map(axes).transpose()?.unwrap_or_default();
        Ok((name.to_owned(), dtype(&field[1])?.repeated(&shape)))
    };
    match descr {
        Value::String(code) => plain_dtype(code),
        Value::Array(fields) => {
            fields.iter().map(field).collect::<Result<Vec<_>, _>>().map(Form::record)
        }
        _ => Err(damaged()),
    }
}

pub(super) fn plain_dtype(code: &str) -> Result<Form, Problem> {
    let bare = code.trim_start_matches(['<', '>', '|', '=']);
    let kind = match bare {
        "b1" => Kind::Bool,
        "u1" => Kind::U8,
        "u2" => Kind::U16,
        "u4" => Kind::U32,
        "u8" => Kind::U64,
        "i1" => Kind::I8,
        "i2" => Kind::I16,
        "i4" => Kind::I32,
        "i8" => Kind::I64,
        "f2" => Kind::F16,
        "f4" => Kind::F32,
        "f8" => Kind::F64,
        _ if bare.starts_with('O') => return Err(Problem::Objects),
        // Its size is enough to step over it, as padding or as a field that no member wants.
        _ => {
            let count = bare.get(1..).and_then(|rest| rest.split('[').next()?.parse::<u32>().ok());
            let count = count.ok_or_else(|| Problem::Dtype(code.into()))?;
            let size = u64::from(count) * if bare.starts_with('U') { 4 } else { 1 };
            return Ok(Form::Opaque { dtype: code.into(), size });
        }
    };
    Ok(Form::Number(Number { kind, big_endian: code.starts_with('>') }))
}

/// What comes before the data, when a binding is written without its padding. A struct with a
/// header is one record, whose last field is the array.
pub(super) fn preamble(rows: &Rows, shape: &[u64]) -> Result<Vec<u8>, Problem> {
    let mut form = rows.element.packed().repeated(shape);
    if let Some(member) = rows.after_header() {
        let header = rows.header.fields().iter().map(|f| (f.name.clone(), f.form.packed()));
        form = Form::record(header.chain([(member.into(), form)]));
    }
    let (shape, item) = form.split();
    if item.size() > ITEM_BYTES {
        let why = "a struct is one NumPy record, which must be under 2 GiB; write a .bin";
        return Err(Problem::Unsupported(why.into()));
    }
    let (descr, shape) = (descr(item), tuple(&shape));
    let text = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}");
    let (version, len_bytes) = if text.is_ascii() && text.len() < 65_000 { (1, 2) } else { (3, 4) };
    let text_start = MAGIC.len() + 2 + len_bytes;
    let end = (text_start + text.len() + 1).next_multiple_of(64);
    let text_len = (end - text_start).to_le_bytes();
    let mut bytes = [MAGIC, &[version, 0], &text_len[..len_bytes], text.as_bytes()].concat();
    bytes.resize(end - 1, b' ');
    bytes.push(b'\n');
    Ok(bytes)
}

fn descr(item: &Form) -> String {
    match item {
        Form::Scalar(Scalar::U32) => "'<u4'".into(),
        Form::Scalar(Scalar::I32) => "'<i4'".into(),
        Form::Scalar(Scalar::F32) => "'<f4'".into(),
        Form::Scalar(Scalar::F16) => "'<f2'".into(),
        Form::Scalar(Scalar::U64) => "'<u8'".into(),
        Form::Scalar(Scalar::I64) => "'<i8'".into(),
        Form::Scalar(Scalar::F64) => "'<f8'".into(),
        record => {
            let fields = record.fields().iter().map(|field| match field.form.split() {
                (shape, item) if shape.is_empty() => format!("('{}', {})", field.name, descr(item)),
                (shape, item) => format!("('{}', {}, {})", field.name, descr(item), tuple(&shape)),
            });
            format!("[{}]", fields.collect::<Vec<_>>().join(", "))
        }
    }
}
