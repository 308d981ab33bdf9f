//! Folds the outputs of an each job's items, number by number.
//!
//! A task folds its items into a *subtotal*, and subtotals are merged. Nothing is rounded before
//! the very end, so neither the order nor the cut can show in the result.

use std::{fmt, str::FromStr};

use bytes::Buf;
use half::f16;
use serde::{Deserialize, Serialize};

use crate::layout::{Scalar, Type};

/// How the numbers at one place in every item's output combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the variants are the operations' own names")]
pub enum Reduction {
    Sum,
    Min,
    Max,
    And,
    Or,
    Xor,
}

/// One buffer, and how its copies are folded.
#[derive(Clone, Copy, Debug)]
pub struct Total<'a> {
    /// The operation.
    pub op: Reduction,
    /// The buffer's type.
    pub ty: &'a Type,
    /// The length of its runtime-sized array.
    pub len: u64,
}

/// Bytes that are not a subtotal of their buffer.
#[derive(Debug, thiserror::Error)]
#[error("a task's part of a total is malformed")]
pub struct NotSubtotal;

impl From<bytes::TryGetError> for NotSubtotal {
    fn from(_: bytes::TryGetError) -> Self {
        Self
    }
}

impl Total<'_> {
    /// The most bytes that a subtotal takes for each byte of its buffer.
    pub const GROWTH: u64 = 1 + 2 * Exact::LIMBS as u64;

    /// The type of the result. Sums have 64 bits.
    pub fn result_type(&self) -> Type {
        if self.op == Reduction::Sum { self.ty.widened() } else { self.ty.clone() }
    }

    /// Whether the operation is defined on all of the buffer's numbers.
    pub fn is_defined(&self) -> bool {
        let mut has_floats = false;
        self.ty.for_each_scalar(1, &mut |_, scalar| has_floats |= scalar.is_float());
        !has_floats || matches!(self.op, Reduction::Sum | Reduction::Min | Reduction::Max)
    }

    /// The subtotal of some items' outputs. That of none is empty.
    pub fn subtotal(&self, outputs: &[&[u8]]) -> Vec<u8> {
        let mut subtotal = Vec::new();
        let Some((first, rest)) = outputs.split_first() else { return subtotal };
        self.ty.for_each_scalar(self.len, &mut |offset, scalar| {
            let read = |output: &&[u8]| Number::read(scalar, &output[offset as usize..]);
            let mut part = Part::of(self.op, read(first));
            rest.iter().for_each(|output| part.take(self.op, read(output)));
            part.encode(&mut subtotal);
        });
        subtotal
    }

    /// The subtotal of the items of two others.
    pub fn merge(&self, mut one: &[u8], mut other: &[u8]) -> Result<Vec<u8>, NotSubtotal> {
        if one.is_empty() || other.is_empty() {
            return Ok([one, other].concat());
        }
        let mut merged = Vec::with_capacity(one.len());
        self.try_for_each(self.ty, |_, scalar| {
            let mut part = Part::decode(self.op, scalar, &mut one)?;
            part.merge(self.op, Part::decode(self.op, scalar, &mut other)?);
            part.encode(&mut merged);
            Ok(())
        })?;
        if one.is_empty() && other.is_empty() { Ok(merged) } else { Err(NotSubtotal) }
    }

    /// The result, in [its type](Self::result_type). That of no items is zeroes.
    pub fn finish(&self, mut subtotal: &[u8]) -> Result<Vec<u8>, NotSubtotal> {
        let ty = self.result_type();
        let mut result = vec![0; ty.size(self.len) as usize];
        if !subtotal.is_empty() {
            self.try_for_each(&ty, |offset, scalar| {
                let number = Part::decode(self.op, scalar, &mut subtotal)?.into_number();
                number.write(scalar, &mut result[offset as usize..]);
                Ok(())
            })?;
        }
        Ok(result)
    }

    fn try_for_each(
        &self,
        ty: &Type,
        mut visit: impl FnMut(u64, Scalar) -> Result<(), NotSubtotal>,
    ) -> Result<(), NotSubtotal> {
        let mut verdict = Ok(());
        ty.for_each_scalar(self.len, &mut |offset, scalar| {
            if verdict.is_ok() {
                verdict = visit(offset, scalar);
            }
        });
        verdict
    }
}

#[derive(Clone, Copy)]
enum Number {
    /// A sum of unsigned numbers may use the sign bit.
    Integer(i64),
    Float(f64),
}

impl Number {
    fn read(scalar: Scalar, mut bytes: &[u8]) -> Self {
        match scalar {
            Scalar::U32 => Self::Integer(bytes.get_u32_le().into()),
            Scalar::I32 => Self::Integer(bytes.get_i32_le().into()),
            Scalar::U64 | Scalar::I64 => Self::Integer(bytes.get_i64_le()),
            Scalar::F16 => Self::Float(f16::from_bits(bytes.get_u16_le()).into()),
            Scalar::F32 => Self::Float(bytes.get_f32_le().into()),
            Scalar::F64 => Self::Float(bytes.get_f64_le()),
        }
    }

    fn write(self, scalar: Scalar, bytes: &mut [u8]) {
        let bits = match (self, scalar) {
            (Self::Integer(value), _) => value.cast_unsigned(),
            (Self::Float(value), Scalar::F16) => f16::from_f64(value).to_bits().into(),
            (Self::Float(value), Scalar::F32) => (value as f32).to_bits().into(),
            (Self::Float(value), _) => value.to_bits(),
        };
        let size = scalar.size() as usize;
        bytes[..size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }
}

/// What is known so far of one number of the result.
enum Part {
    Plain(Number),
    FloatSum(Exact),
}

impl Part {
    fn of(op: Reduction, number: Number) -> Self {
        let mut part = match (op, number) {
            (Reduction::Sum, Number::Float(_)) => Self::FloatSum(Exact::default()),
            (_, Number::Float(_)) => Self::Plain(number),
            (_, Number::Integer(_)) => return Self::Plain(number),
        };
        part.take(op, number);
        part
    }

    fn take(&mut self, op: Reduction, number: Number) {
        match (self, number) {
            (Self::FloatSum(sum), Number::Float(value)) => sum.add(value as f32),
            (Self::Plain(Number::Integer(known)), Number::Integer(value)) => {
                *known = match op {
                    Reduction::Sum => known.wrapping_add(value),
                    Reduction::Min => value.min(*known),
                    Reduction::Max => value.max(*known),
                    Reduction::And => *known & value,
                    Reduction::Or => *known | value,
                    Reduction::Xor => *known ^ value,
                }
            }
            (Self::Plain(Number::Float(known)), Number::Float(value)) => {
                if known.is_nan() || value.is_nan() {
                    *known = f64::NAN;
                } else if value.total_cmp(known).is_lt() == (op == Reduction::Min) {
                    *known = value;
                }
            }
            _ => unreachable!("the numbers at one place have one type"),
        }
    }

    fn merge(&mut self, op: Reduction, other: Self) {
        match (self, other) {
            (Self::FloatSum(sum), Self::FloatSum(other)) => sum.merge(&other),
            (this, other) => this.take(op, other.into_number()),
        }
    }

    fn into_number(self) -> Number {
        match self {
            Self::Plain(number) => number,
            Self::FloatSum(sum) => Number::Float(sum.round()),
        }
    }

    fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Plain(Number::Integer(value)) => out.extend(value.to_le_bytes()),
            Self::Plain(Number::Float(value)) => out.extend(value.to_le_bytes()),
            Self::FloatSum(sum) => sum.encode(out),
        }
    }

    fn decode(op: Reduction, scalar: Scalar, bytes: &mut &[u8]) -> Result<Self, NotSubtotal> {
        Ok(match (scalar.is_float(), op) {
            (true, Reduction::Sum) => Self::FloatSum(Exact::decode(bytes)?),
            (true, _) => Self::Plain(Number::Float(bytes.try_get_f64_le()?)),
            (false, _) => Self::Plain(Number::Integer(bytes.try_get_i64_le()?)),
        })
    }
}

/// A sum of up to 2^32 `f32`s with no rounding: a whole number of the smallest one, 2^-149.
#[derive(Default)]
struct Exact {
    /// Digits of 32 bits, least first. They have a sign, and room to put off carrying.
    limbs: [i64; Self::LIMBS],
    /// Which infinities have been added. A NaN counts as both.
    infinities: u16,
}

impl Exact {
    const LIMBS: usize = 10;
    const POSITIVE: u16 = 1 << 14;
    const NEGATIVE: u16 = 1 << 15;
    const BOTH: u16 = Self::POSITIVE | Self::NEGATIVE;

    fn add(&mut self, value: f32) {
        let (exponent, fraction) = (value.to_bits() >> 23 & 0xff, value.to_bits() & 0x7f_ffff);
        if !value.is_finite() {
            let own = if value > 0.0 { Self::POSITIVE } else { Self::NEGATIVE };
            self.infinities |= if value.is_nan() { Self::BOTH } else { own };
            return;
        }
        let shift = exponent.saturating_sub(1);
        let size = i64::from(fraction | u32::from(exponent > 0) << 23) << (shift % 32);
        let (limb, sign) = (shift as usize / 32, if value < 0.0 { -1 } else { 1 });
        self.limbs[limb] += sign * (size & 0xffff_ffff);
        self.limbs[limb + 1] += sign * (size >> 32);
    }

    fn merge(&mut self, other: &Self) {
        self.limbs.iter_mut().zip(other.limbs).for_each(|(own, other)| *own += other);
        self.infinities |= other.infinities;
    }

    /// A mask of the digits that are not zero, and then those. Each sum has one such form.
    fn encode(self, out: &mut Vec<u8>) {
        let mut carry = 0;
        let digits = self.limbs.map(|limb| {
            let digit = (limb + carry) as i32;
            carry = (limb + carry - i64::from(digit)) >> 32;
            digit
        });
        let mask = digits.iter().rfold(0, |mask, &digit| mask << 1 | u16::from(digit != 0));
        out.extend((mask | self.infinities).to_le_bytes());
        out.extend(digits.into_iter().filter(|&digit| digit != 0).flat_map(i32::to_le_bytes));
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self, NotSubtotal> {
        let mask = bytes.try_get_u16_le()?;
        let mut sum = Self { infinities: mask & Self::BOTH, ..Self::default() };
        for (_, limb) in sum.limbs.iter_mut().enumerate().filter(|(at, _)| mask >> at & 1 == 1) {
            *limb = bytes.try_get_i32_le()?.into();
        }
        Ok(sum)
    }

    fn round(&self) -> f64 {
        let weight = |limb: usize| f64::from_bits((1023 - 149 + 32 * limb as u64) << 52);
        match self.infinities {
            0 => (0..Self::LIMBS).fold(0.0, |sum, at| sum + self.limbs[at] as f64 * weight(at)),
            Self::POSITIVE => f64::INFINITY,
            Self::NEGATIVE => f64::NEG_INFINITY,
            _ => f64::NAN,
        }
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_lowercase())
    }
}

impl FromStr for Reduction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "sum" | "add" => Self::Sum,
            "min" => Self::Min,
            "max" => Self::Max,
            "and" => Self::And,
            "or" => Self::Or,
            "xor" => Self::Xor,
            _ => return Err(format!("`{text}` is not sum, min, max, and, or or xor")),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Folds one word from each item, in tasks of `size` that are merged backwards.
    fn fold(op: Reduction, scalar: Scalar, words: &[u32], size: usize) -> Vec<u8> {
        let total = Total { op, ty: &Type::Scalar(scalar), len: 0 };
        let outputs: Vec<_> = words.iter().map(|word| word.to_le_bytes()).collect();
        let outputs: Vec<_> = outputs.iter().map(|output| &output[..]).collect();
        let subtotals = outputs.chunks(size).map(|task| total.subtotal(task));
        let merged = subtotals.rfold(Vec::new(), |all, one| total.merge(&all, &one).unwrap());
        total.finish(&merged).unwrap()
    }

    fn sum(values: &[f32]) -> f64 {
        let words: Vec<_> = values.iter().map(|value| value.to_bits()).collect();
        f64::from_le_bytes(fold(Reduction::Sum, Scalar::F32, &words, 2).try_into().unwrap())
    }

    #[test]
    fn integer_sums_pass_32_bits_and_the_other_operations_keep_their_type() {
        let ones = [u32::MAX; 3];
        assert_eq!(fold(Reduction::Sum, Scalar::U32, &ones, 2), 0x2_ffff_fffd_u64.to_le_bytes());
        assert_eq!(fold(Reduction::Sum, Scalar::I32, &ones, 2), (-3i64).to_le_bytes());
        assert_eq!(fold(Reduction::Min, Scalar::I32, &[4, u32::MAX], 1), [0xff; 4]);
        assert_eq!(fold(Reduction::Min, Scalar::U32, &[4, u32::MAX], 1), [4, 0, 0, 0]);
        assert_eq!(fold(Reduction::Xor, Scalar::U32, &[6, 3, 8], 2), [13, 0, 0, 0]);
        let floats = [1.5f32, -2.0, 7.0].map(f32::to_bits);
        assert_eq!(fold(Reduction::Max, Scalar::F32, &floats, 2), 7f32.to_le_bytes());
    }

    #[test]
    fn a_float_sum_loses_nothing_on_the_way() {
        let least = f32::from_bits(1);
        assert_eq!(sum(&[f32::MAX, least, f32::MAX, -f32::MAX, -f32::MAX]), least.into());
        assert_eq!(sum(&[f32::MAX; 4]), 4.0 * f64::from(f32::MAX));
        assert_eq!(sum(&[-0.25, 1e8, -1.0, -1e8]), -1.25);
        assert_eq!(sum(&[1.0, f32::NEG_INFINITY]), f64::NEG_INFINITY);
        assert!(sum(&[f32::INFINITY, 1.0, f32::NEG_INFINITY]).is_nan());
    }

    #[test]
    fn a_subtotal_of_the_wrong_length_is_refused() {
        let total = Total { op: Reduction::Sum, ty: &Type::Scalar(Scalar::U32), len: 0 };
        assert!(total.merge(&[0; 8], &[0; 7]).is_err() && total.merge(&[0; 8], &[0; 9]).is_err());
    }

    proptest! {
        #[test]
        fn neither_order_nor_cut_shows(
            words in prop::collection::vec(any::<u32>(), 1..40),
            size in 1..9usize,
            op in prop::sample::select(&[Reduction::Sum, Reduction::Min, Reduction::Max][..]),
        ) {
            prop_assert_eq!(fold(op, Scalar::F32, &words, size), fold(op, Scalar::F32, &words, 40));
        }

        #[test]
        fn a_float_sum_is_that_of_the_numbers(values in prop::collection::vec(-9999..9999, 1..40)) {
            let eighths: Vec<_> = values.iter().map(|&value| value as f32 / 8.0).collect();
            prop_assert_eq!(sum(&eighths), f64::from(values.iter().sum::<i32>()) / 8.0);
        }
    }
}
