//! What must hold for any type, any bytes and any way of cutting them.

use pitchin_client::data::Encoder;
use pitchin_core::layout::{Scalar, Type};
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::Config};

use crate::support::*;

fn named(types: Vec<Type>) -> Type {
    structure(types.into_iter().enumerate().map(|(index, ty)| (format!("m{index}"), ty)))
}

fn fixed_type() -> impl Strategy<Value = Type> {
    let scalar = select(&[Scalar::U32, Scalar::I32, Scalar::F32, Scalar::F16]);
    let leaf =
        (scalar, 0..4, 2..5u32, 2..5u32).prop_map(|(scalar, kind, columns, rows)| match kind {
            0 => Type::Matrix { scalar, columns, rows },
            1 => Type::Vector { scalar, len: rows },
            _ => Type::Scalar(scalar),
        });
    leaf.prop_recursive(3, 12, 3, |inner| {
        let arrays = (inner.clone(), 1..4u32).prop_map(|(element, len)| array(element, len));
        prop_oneof![arrays, vec(inner, 1..4).prop_map(named)]
    })
}

/// A type and the shape of its runtime-sized array.
fn binding() -> impl Strategy<Value = (Type, Vec<u64>)> {
    let header = option::of(vec(fixed_type(), 0..3));
    let runtime =
        (header, fixed_type(), vec(0..4u64, 1..4)).prop_map(|(header, element, shape)| {
            let tail = array(element, None);
            (header.map_or(tail.clone(), |header| named([header, vec![tail]].concat())), shape)
        });
    prop_oneof![1 => fixed_type().prop_map(|ty| (ty, vec![])), 3 => runtime]
}

/// Writes arbitrary numbers other than NaN, and leaves the padding as it is.
fn fill(ty: &Type, runtime_len: u64, bytes: &mut [u8], seed: &mut u64) {
    let mut each = |ty: &Type, len: u64, stride: u64| {
        (0..len).for_each(|index| fill(ty, 0, &mut bytes[(index * stride) as usize..], seed));
    };
    match *ty {
        Type::Vector { scalar, len } => {
            each(&Type::Scalar(scalar), len.into(), scalar.size().into())
        }
        Type::Matrix { scalar, columns, rows } => {
            each(
                &Type::Vector { scalar, len: rows },
                columns.into(),
                ty.size(0) / u64::from(columns),
            );
        }
        Type::Array { ref element, len, stride } => {
            each(element, len.map_or(runtime_len, u64::from), stride.into());
        }
        Type::Struct { ref members, .. } => {
            for member in members {
                fill(&member.ty, runtime_len, &mut bytes[member.offset as usize..], seed);
            }
        }
        Type::Scalar(scalar) => {
            *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            let word = ((*seed >> 32) as u32 & !0x0400_0400).to_le_bytes();
            let size = scalar.size() as usize;
            bytes[..size].copy_from_slice(&word[..size]);
        }
    }
}

proptest! {
    #![proptest_config(Config { failure_persistence: None, ..Config::with_cases(1024) })]

    #[test]
    fn what_is_written_reads_back(
        (ty, shape) in binding(),
        file in select(&["a.npy", "a.json", "a.safetensors", "a.bin"]),
        seed: u64,
        write_len in 1..200usize,
        read_len in 1..200u64,
    ) {
        let len = shape.iter().product();
        let size = ty.size(len);
        let [clean, dirty] = [0, 0xee].map(|padding| {
            let mut bytes = vec![padding; size as usize];
            fill(&ty, len, &mut bytes, &mut { seed });
            bytes
        });
        let mut encoder = match Encoder::new(Vec::new(), file, "xs", &ty, &shape) {
            Ok(encoder) => encoder,
            Err(error) => {
                prop_assert!(error.problem.to_string().starts_with("a tensor has"), "{error}");
                return Ok(());
            }
        };
        dirty.chunks(write_len).for_each(|bytes| encoder.write(bytes).unwrap());
        let mut input = load(file, encoder.finish().unwrap(), &ty).unwrap();

        let flat = !shape.is_empty() && (file == "a.bin" || file == "a.json" && len == 0);
        prop_assert_eq!(input.shape().unwrap_or_default(), if flat { vec![len] } else { shape });
        let expected = if file == "a.bin" { dirty } else { clean };
        for start in (0..size.div_ceil(read_len)).rev().map(|index| index * read_len) {
            let end = size.min(start + read_len);
            let expected = &expected[start as usize..end as usize];
            prop_assert_eq!(input.read(start..end).unwrap(), expected);
        }
        prop_assert!(input.read(0..size + 1).is_err());
    }

    #[test]
    fn a_damaged_file_gives_an_error_or_the_promised_size(
        file in select(&["table.npy", "list.npy", "fortran.npy", "points.safetensors", "rgba.png"]),
        ty in select(vec![particles(), list(), array(U32, None)]),
        edits in vec((0..260usize, select(&b"0129,()[]' <>VUf\x00\xff"[..])), 1..3),
    ) {
        let mut bytes = fixture_bytes(file);
        let len = bytes.len();
        edits.into_iter().for_each(|(at, byte)| bytes[at % len] = byte);
        let read = load(file, bytes, &ty)
            .and_then(|mut input| Ok((input.read(0..input.size())?, input.shape().unwrap())));
        match read {
            Ok((bytes, shape)) => {
                prop_assert_eq!(bytes.len() as u64, ty.size(shape.iter().product()));
            }
            Err(error) => prop_assert!(error.to_string().contains(file)),
        }
    }
}

#[test]
fn rows_cross_the_edges_of_batches() {
    let (ty, bytes) = (array(VEC3, None), points(30_000));
    let file = encode("a.npy", &ty, &[30_000], &bytes).unwrap();
    assert!(contents(load("a.npy", file, &ty)).1 == bytes);
}

#[test]
fn a_lone_row_of_records_with_the_name_of_its_array_reads_back() {
    let ty = named(vec![array(array(named(vec![U32]), 1), None)]);
    let file = encode("a.npy", &ty, &[1], &[7, 0, 0, 0]).unwrap();
    assert_eq!(contents(load("a.npy", file, &ty)), (vec![1], vec![7, 0, 0, 0]));
}
