//! The numbers that files hold, and the checked step from each to a WGSL scalar.
//!
//! Every conversion passes through `f64`, which holds each WGSL scalar's values exactly.

use half::{bf16, f16};
use pitchin_core::layout::Scalar;

/// A type of number in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Number {
    pub(super) kind: Kind,
    pub(super) big_endian: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

impl From<Scalar> for Number {
    fn from(scalar: Scalar) -> Self {
        let kind = match scalar {
            Scalar::U32 => Kind::U32,
            Scalar::I32 => Kind::I32,
            Scalar::F32 => Kind::F32,
            Scalar::F16 => Kind::F16,
            Scalar::U64 => Kind::U64,
            Scalar::I64 => Kind::I64,
            Scalar::F64 => Kind::F64,
        };
        Self { kind, big_endian: false }
    }
}

impl Number {
    pub(super) fn size(self) -> u64 {
        match self.kind {
            Kind::Bool | Kind::U8 | Kind::I8 => 1,
            Kind::U16 | Kind::I16 | Kind::F16 | Kind::Bf16 => 2,
            Kind::U32 | Kind::I32 | Kind::F32 => 4,
            Kind::U64 | Kind::I64 | Kind::F64 => 8,
        }
    }

    /// Fills `values` from the numbers that start every `stride` bytes.
    pub(super) fn load(self, bytes: &[u8], stride: usize, values: &mut [f64]) {
        macro_rules! each {
            ($ty:ty, $widen:expr) => {
                for (index, value) in values.iter_mut().enumerate() {
                    *value = $widen(<$ty>::from_le_bytes(self.take(&bytes[index * stride..])));
                }
            };
        }
        match self.kind {
            Kind::Bool => each!(u8, |byte| f64::from(byte != 0)),
            Kind::U8 => each!(u8, f64::from),
            Kind::U16 => each!(u16, f64::from),
            Kind::U32 => each!(u32, f64::from),
            Kind::U64 => each!(u64, |wide| wide as f64),
            Kind::I8 => each!(i8, f64::from),
            Kind::I16 => each!(i16, f64::from),
            Kind::I32 => each!(i32, f64::from),
            Kind::I64 => each!(i64, |wide| wide as f64),
            Kind::F16 => each!(f16, f64::from),
            Kind::Bf16 => each!(bf16, f64::from),
            Kind::F32 => each!(f32, f64::from),
            Kind::F64 => each!(f64, f64::from),
        }
    }

    /// The number at the start of `bytes`.
    pub(super) fn get(self, bytes: &[u8]) -> f64 {
        let mut value = [0.0];
        self.load(bytes, 0, &mut value);
        value[0]
    }

    /// The number at the start of `bytes`, with the digits that its owner would see.
    pub(super) fn show(self, bytes: &[u8]) -> String {
        match self.kind {
            Kind::U64 => u64::from_le_bytes(self.take(bytes)).to_string(),
            Kind::I64 => i64::from_le_bytes(self.take(bytes)).to_string(),
            Kind::F64 => format!("{:?}", self.get(bytes)),
            Kind::F16 | Kind::Bf16 | Kind::F32 => format!("{:?}", self.get(bytes) as f32),
            _ => self.get(bytes).to_string(),
        }
    }

    /// The first `N` bytes, least significant first.
    fn take<const N: usize>(self, bytes: &[u8]) -> [u8; N] {
        let mut taken = [0; N];
        taken.copy_from_slice(&bytes[..N]);
        if self.big_endian {
            taken.reverse();
        }
        taken
    }
}

/// Writes `values` every `stride` bytes, or gives the index of the first that does not fit. An
/// integer must be exact. A float is rounded, but never up to infinity.
pub(super) fn store(
    scalar: Scalar,
    values: &[f64],
    bytes: &mut [u8],
    stride: usize,
) -> Result<(), usize> {
    macro_rules! each {
        ($narrow:expr, $fits:expr) => {
            for (index, &value) in values.iter().enumerate() {
                let narrow = $narrow(value);
                if !$fits(value, narrow) {
                    return Err(index);
                }
                let narrow = narrow.to_le_bytes();
                bytes[index * stride..][..narrow.len()].copy_from_slice(&narrow);
            }
        };
    }
    match scalar {
        Scalar::U32 => each!(|v| v as u32, |v, n| f64::from(n) == v),
        Scalar::I32 => each!(|v| v as i32, |v, n| f64::from(n) == v),
        Scalar::F32 => each!(|v| v as f32, |v: f64, n: f32| n.is_finite() || !v.is_finite()),
        Scalar::F16 => each!(nearest_f16, |v: f64, n: f16| n.is_finite() || !v.is_finite()),
        Scalar::U64 => each!(|v| v as u64, |v, n| n as f64 == v),
        Scalar::I64 => each!(|v| v as i64, |v, n| n as f64 == v),
        Scalar::F64 => each!(|v: f64| v, |_, _| true),
    }
    Ok(())
}

/// `f16::from_f64` rounds twice on some processors. Rounding to an odd `f32` first keeps the
/// second rounding exact, so every host packs the same bytes.
fn nearest_f16(value: f64) -> f16 {
    let single = value as f32;
    if f64::from(single) == value || value.is_nan() {
        return f16::from_f32(single);
    }
    let truncated = single.to_bits() - u32::from(f64::from(single).abs() > value.abs());
    f16::from_f32(f32::from_bits(truncated | 1))
}
