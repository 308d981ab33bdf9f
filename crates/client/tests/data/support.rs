//! Types laid out by WGSL's rules, and short ways to move bytes through inputs and outputs.

use std::io::Cursor;

use pitchin_client::data::{DataError, Encoder, Input};
use pitchin_core::layout::{Member, Scalar, Type};

pub(crate) const U32: Type = Type::Scalar(Scalar::U32);
pub(crate) const I32: Type = Type::Scalar(Scalar::I32);
pub(crate) const F32: Type = Type::Scalar(Scalar::F32);
pub(crate) const F16: Type = Type::Scalar(Scalar::F16);
pub(crate) const VEC3: Type = Type::Vector { scalar: Scalar::F32, len: 3 };
pub(crate) const VEC4: Type = Type::Vector { scalar: Scalar::F32, len: 4 };

fn align(ty: &Type) -> u32 {
    match ty {
        Type::Scalar(scalar) => scalar.size(),
        Type::Vector { scalar, len } | Type::Matrix { scalar, rows: len, .. } => {
            scalar.size() * len.next_power_of_two()
        }
        Type::Array { element, .. } => align(element),
        Type::Struct { members, .. } => members.iter().map(|m| align(&m.ty)).max().unwrap(),
    }
}

pub(crate) fn array(element: Type, len: impl Into<Option<u32>>) -> Type {
    let stride = (element.size(0) as u32).next_multiple_of(align(&element));
    Type::Array { element: element.into(), len: len.into(), stride }
}

pub(crate) fn structure(members: impl IntoIterator<Item = (impl Into<String>, Type)>) -> Type {
    let (mut end, mut alignment) = (0u32, 1);
    let members = members.into_iter().map(|(name, ty)| {
        let offset = end.next_multiple_of(align(&ty));
        (end, alignment) = (offset + ty.size(0) as u32, alignment.max(align(&ty)));
        Member { name: name.into(), offset, ty }
    });
    let members = members.collect();
    Type::Struct { name: "S".into(), members, size: end.next_multiple_of(alignment) }
}

/// Twenty bytes of numbers at a stride of 32.
pub(crate) fn particles() -> Type {
    let body = structure([("mass", F32), ("id", U32)]);
    array(structure([("pos", VEC3), ("body", body)]), None)
}

pub(crate) fn particle_bytes() -> Vec<u8> {
    let (a, b) = (floats(&[1., 2., 3., 0.5]), floats(&[4., 5., 6., 1.5]));
    [a, words(&[7, 0, 0, 0]), b, words(&[8, 0, 0, 0])].concat()
}

/// A header, and then a runtime-sized array.
pub(crate) fn list() -> Type {
    structure([("count", U32), ("items", array(VEC3, None))])
}

pub(crate) fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub(crate) fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// `len` vectors of three floats, which count up from zero.
pub(crate) fn points(len: u32) -> Vec<u8> {
    let point = |index| [0., 1., 2.].map(|part| part + 3. * index as f32);
    (0..len).flat_map(|index| [floats(&point(index)), vec![0; 4]].concat()).collect()
}

pub(crate) fn fixture_path(file: &str) -> String {
    format!("{}/tests/fixtures/{file}", env!("CARGO_MANIFEST_DIR"))
}

pub(crate) fn fixture_bytes(file: &str) -> Vec<u8> {
    std::fs::read(fixture_path(file)).unwrap()
}

pub(crate) fn fixture(file: &str, ty: &Type) -> Result<Input, DataError> {
    Input::open(&fixture_path(file), "xs", ty, None)
}

pub(crate) fn load(file: &str, bytes: impl Into<Vec<u8>>, ty: &Type) -> Result<Input, DataError> {
    Input::from_reader(Cursor::new(bytes.into()), file, "xs", ty, None)
}

/// An input's shape, which is empty for a fixed size, and all of its bytes.
#[track_caller]
pub(crate) fn contents(input: Result<Input, DataError>) -> (Vec<u64>, Vec<u8>) {
    let mut input = input.unwrap();
    (input.shape().unwrap_or_default(), input.read(0..input.size()).unwrap().into())
}

/// Why an input cannot be opened or read.
#[track_caller]
pub(crate) fn refusal(input: Result<Input, DataError>) -> String {
    input.and_then(|mut input| input.read(0..input.size())).unwrap_err().problem.to_string()
}

pub(crate) fn encode(
    file: &str,
    ty: &Type,
    shape: &[u64],
    bytes: &[u8],
) -> Result<Vec<u8>, String> {
    let encode = || {
        let mut encoder = Encoder::new(Vec::new(), file, "points", ty, shape)?;
        encoder.write(bytes)?;
        encoder.finish()
    };
    encode().map_err(|error| error.problem.to_string())
}

/// A `.npy` file in C order.
pub(crate) fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}
