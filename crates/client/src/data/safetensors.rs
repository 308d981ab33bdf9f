//! The header of a `.safetensors` file.

use std::io::{Read, Seek};

use pitchin_core::{layout::Scalar, text};
use safetensors::tensor::{Dtype, Metadata};

use super::{
    Problem,
    form::{Form, Unit},
    number::{Kind, Number},
    product,
    rows::Rows,
    source::Section,
    table::Array,
};

/// The format's own limit.
const HEADER_BYTES: u64 = 100_000_000;
/// The keys that a message lists.
const LISTED_KEYS: usize = 20;

fn malformed(why: impl ToString) -> Problem {
    Problem::malformed(".safetensors", why)
}

/// The tensors in a file of `len` bytes, and where their data starts.
fn header(mut reader: impl Read, len: u64) -> Result<(Metadata, u64), Problem> {
    let mut text_len = [0; 8];
    if len < 8 {
        return Err(malformed(format_args!("it has only {len} bytes")));
    }
    reader.read_exact(&mut text_len)?;
    let text_len = u64::from_le_bytes(text_len);
    if text_len > HEADER_BYTES {
        return Err(malformed("it does not start as one"));
    }
    let start = 8 + text_len;
    if len < start {
        return Err(Problem::Truncated { found: len, expected: start });
    }
    let mut text = vec![0; text_len as usize];
    reader.read_exact(&mut text)?;
    let metadata: Metadata = serde_json::from_slice(&text).map_err(malformed)?;
    Problem::check_length(len, start.saturating_add(metadata.data_len() as u64))?;
    Ok((metadata, start))
}

fn list(mut keys: Vec<String>) -> String {
    keys.sort();
    let listed = text::names(keys.iter().take(LISTED_KEYS).map(|key| text::one_line(key)));
    match keys.len().saturating_sub(LISTED_KEYS) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// The tensor called `key`. With no key, it is the only one or the one called `name`.
pub(super) fn open(
    mut reader: impl Read + Seek + Send + 'static,
    len: u64,
    key: Option<&str>,
    name: &str,
) -> Result<Array, Problem> {
    let (metadata, start) = header(&mut reader, len)?;
    let keys = metadata.offset_keys();
    let only = if let [only] = &keys[..] { only } else { name };
    let info = metadata.info(key.unwrap_or(only)).ok_or_else(|| match key {
        Some(key) => Problem::UnknownKey { key: key.into(), found: list(keys.clone()) },
        None => Problem::KeyNeeded(list(keys.clone())),
    })?;
    let kind = match info.dtype {
        Dtype::BOOL => Kind::Bool,
        Dtype::U8 => Kind::U8,
        Dtype::U16 => Kind::U16,
        Dtype::U32 => Kind::U32,
        Dtype::U64 => Kind::U64,
        Dtype::I8 => Kind::I8,
        Dtype::I16 => Kind::I16,
        Dtype::I32 => Kind::I32,
        Dtype::I64 => Kind::I64,
        Dtype::F16 => Kind::F16,
        Dtype::BF16 => Kind::Bf16,
        Dtype::F32 => Kind::F32,
        Dtype::F64 => Kind::F64,
        other => return Err(Problem::Dtype(other.to_string())),
    };
    if info.shape.len() > super::npy::AXES {
        return Err(malformed(format_args!("the tensor has {} axes", info.shape.len())));
    }
    Ok(Array {
        data: Box::new(Section { reader, start: start + info.data_offsets.0 as u64 }),
        shape: info.shape.iter().map(|&len| len as u64).collect(),
        item: Form::Number(Number { kind, big_endian: false }),
    })
}

/// Checks that a file which is about to be replaced holds no tensor but `key`: whoever writes to
/// `FILE#KEY` expects the others to stay.
#[cfg(not(target_arch = "wasm32"))]
pub(super) fn check_alone(reader: impl Read, len: u64, key: &str) -> Result<(), Problem> {
    let mut others = header(reader, len).map(|(file, _)| file.offset_keys()).unwrap_or_default();
    others.retain(|other| other != key);
    if others.is_empty() { Ok(()) } else { Err(Problem::OtherTensors(list(others))) }
}

/// What comes before the data, when a binding is written without its padding as the tensor `key`.
pub(super) fn preamble(key: &str, rows: &Rows, shape: &[u64]) -> Result<Vec<u8>, Problem> {
    let refuse = |why| Problem::Unsupported(format!("{why}; write a .npy, .json or .bin"));
    if key == "__metadata__" {
        return Err(Problem::Unsupported(format!("the format reserves the key `{key}`")));
    }
    if let Some(member) = rows.after_header() {
        return Err(refuse(format!("a tensor has no room for the members before `{member}`")));
    }
    let dtype = match only_scalar(&rows.element) {
        Some(Scalar::U32) => Dtype::U32,
        Some(Scalar::I32) => Dtype::I32,
        Some(Scalar::F32) => Dtype::F32,
        Some(Scalar::F16) => Dtype::F16,
        Some(Scalar::U64) => Dtype::U64,
        Some(Scalar::I64) => Dtype::I64,
        Some(Scalar::F64) => Dtype::F64,
        None => {
            return Err(refuse(format!(
                "a tensor has one type of number, and {} has more",
                rows.ty
            )));
        }
    };
    let bytes = product(shape).saturating_mul(rows.element.packed().size());
    let shape = [shape, &rows.element.axes(Unit::Numbers)].concat();
    let header =
        serde_json::json!({ key: { "dtype": dtype, "shape": shape, "data_offsets": [0, bytes] } });
    let mut text = header.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    Ok([&(text.len() as u64).to_le_bytes(), &text[..]].concat())
}

/// The type of all of a form's numbers, if they have one.
fn only_scalar(form: &Form) -> Option<Scalar> {
    match form.split().1 {
        Form::Scalar(scalar) => Some(*scalar),
        record => {
            let scalars = record.fields().iter().map(|field| only_scalar(&field.form));
            scalars.reduce(|a, b| a.filter(|_| a == b))?
        }
    }
}
