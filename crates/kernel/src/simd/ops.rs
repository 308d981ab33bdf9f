//! Each operation as WebAssembly instructions, on scalars and on vectors. The operands are locals,
//! which may be overwritten, and `kind` is that of the first.

use wasm_encoder::{Ieee32, InstructionSink};

use super::emit::{Local, lanes};
use crate::lower::ir::{
    Binary, Kind, Op,
    Sign::{Signed, Unsigned},
    Unary,
};

const QUIET_NAN: u32 = 0x7fc0_0000;

pub(super) fn scalar(code: &mut InstructionSink<'_>, op: Op, kind: Kind, operands: &[Local]) {
    match (op, operands) {
        (Op::Unary(op, _), &[operand]) => scalar_unary(code, op, operand),
        (Op::Binary(op, ..), &[left, right]) => scalar_binary(code, op, kind, left, right),
        (Op::Select(..), &[condition, accept, reject]) => {
            _ = code.local_get(accept).local_get(reject).local_get(condition).select()
        }
        _ => unreachable!("{op:?} is not computed"),
    }
}

pub(super) fn vector(code: &mut InstructionSink<'_>, op: Op, kind: Kind, operands: &[Local]) {
    match (op, operands) {
        (Op::Unary(op, _), &[operand]) => vector_unary(code, op, operand),
        (Op::Binary(op, ..), &[left, right]) => vector_binary(code, op, kind, left, right),
        (Op::Select(..), &[condition, accept, reject]) => {
            _ = code.local_get(accept).local_get(reject).local_get(condition).v128_bitselect()
        }
        _ => unreachable!("{op:?} is not computed"),
    }
}

fn scalar_unary(code: &mut InstructionSink<'_>, op: Unary, operand: Local) {
    code.local_get(operand);
    match op {
        Unary::Not => code.i32_eqz(),
        Unary::CountOnes => code.i32_popcnt(),
        Unary::Negate => code.f32_neg(),
        Unary::Abs => code.f32_abs(),
        Unary::Sqrt => code.f32_sqrt(),
        Unary::Floor => code.f32_floor(),
        Unary::Ceil => code.f32_ceil(),
        Unary::Trunc => code.f32_trunc(),
        Unary::Round => code.f32_nearest(),
        Unary::Bits => code.i32_reinterpret_f32(),
        Unary::FromBits => code.f32_reinterpret_i32(),
        Unary::Canonical => code
            .f32_const(Ieee32::new(QUIET_NAN))
            .local_get(operand)
            .local_get(operand)
            .f32_eq()
            .select(),
        Unary::FromInt(Signed) => code.f32_convert_i32_s(),
        Unary::FromInt(Unsigned) => code.f32_convert_i32_u(),
        Unary::ToInt(Signed) => code.i32_trunc_sat_f32_s(),
        Unary::ToInt(Unsigned) => code.i32_trunc_sat_f32_u(),
    };
}

fn vector_unary(code: &mut InstructionSink<'_>, op: Unary, operand: Local) {
    code.local_get(operand);
    match op {
        Unary::Not => code.v128_not(),
        Unary::CountOnes => {
            code.i8x16_popcnt().i16x8_extadd_pairwise_i8x16_u().i32x4_extadd_pairwise_i16x8_u()
        }
        Unary::Negate => code.f32x4_neg(),
        Unary::Abs => code.f32x4_abs(),
        Unary::Sqrt => code.f32x4_sqrt(),
        Unary::Floor => code.f32x4_floor(),
        Unary::Ceil => code.f32x4_ceil(),
        Unary::Trunc => code.f32x4_trunc(),
        Unary::Round => code.f32x4_nearest(),
        Unary::Bits | Unary::FromBits => code,
        Unary::Canonical => code
            .v128_const(lanes(|_| QUIET_NAN))
            .local_get(operand)
            .local_get(operand)
            .f32x4_eq()
            .v128_bitselect(),
        Unary::FromInt(Signed) => code.f32x4_convert_i32x4_s(),
        Unary::FromInt(Unsigned) => code.f32x4_convert_i32x4_u(),
        Unary::ToInt(Signed) => code.i32x4_trunc_sat_f32x4_s(),
        Unary::ToInt(Unsigned) => code.i32x4_trunc_sat_f32x4_u(),
    };
}

pub(super) fn scalar_binary(
    code: &mut InstructionSink<'_>,
    op: Binary,
    kind: Kind,
    left: Local,
    right: Local,
) {
    if let Binary::Min(sign) | Binary::Max(sign) = op {
        let (low, high) = if op == Binary::Min(sign) { (right, left) } else { (left, right) };
        scalar_binary(code.local_get(right).local_get(left), Binary::Less(sign), kind, low, high);
        code.select();
        return;
    }
    code.local_get(left).local_get(right);
    match (op, kind) {
        (Binary::Add, Kind::Float) => code.f32_add(),
        (Binary::Subtract, Kind::Float) => code.f32_sub(),
        (Binary::Multiply, Kind::Float) => code.f32_mul(),
        (Binary::Divide, Kind::Float) => code.f32_div(),
        (Binary::Equal, Kind::Float) => code.f32_eq(),
        (Binary::Less(_), Kind::Float) => code.f32_lt(),
        (Binary::LessEqual(_), Kind::Float) => code.f32_le(),
        (Binary::Add, _) => code.i32_add(),
        (Binary::Subtract, _) => code.i32_sub(),
        (Binary::Multiply, _) => code.i32_mul(),
        (Binary::Divide, _) => code.i32_div_u(),
        (Binary::And, _) => code.i32_and(),
        (Binary::Or, _) => code.i32_or(),
        (Binary::Xor, _) => code.i32_xor(),
        (Binary::ShiftLeft, _) => code.i32_shl(),
        (Binary::ShiftRight(Signed), _) => code.i32_shr_s(),
        (Binary::ShiftRight(Unsigned), _) => code.i32_shr_u(),
        (Binary::Equal, _) => code.i32_eq(),
        (Binary::Less(Signed), _) => code.i32_lt_s(),
        (Binary::Less(Unsigned), _) => code.i32_lt_u(),
        (Binary::LessEqual(Signed), _) => code.i32_le_s(),
        (Binary::LessEqual(Unsigned), _) => code.i32_le_u(),
        (Binary::Min(_) | Binary::Max(_), _) => {
            unreachable!("they are done above")
        }
    };
}

/// Shifts the vector on the stack by the scalar on top of it.
pub(super) fn shift(code: &mut InstructionSink<'_>, op: Binary) {
    match op {
        Binary::ShiftRight(Signed) => code.i32x4_shr_s(),
        Binary::ShiftRight(Unsigned) => code.i32x4_shr_u(),
        _ => code.i32x4_shl(),
    };
}

/// The shuffle that takes these words, where those of the second vector are 4 to 7.
pub(super) fn words(picked: [u8; 4]) -> [u8; 16] {
    std::array::from_fn(|byte| 4 * picked[byte / 4] + byte as u8 % 4)
}

fn vector_binary(
    code: &mut InstructionSink<'_>,
    op: Binary,
    kind: Kind,
    left: Local,
    right: Local,
) {
    match (op, kind) {
        (Binary::Divide, Kind::Int) => return divide(code, left, right),
        (Binary::ShiftLeft | Binary::ShiftRight(_), _) => return shift_each(code, op, left, right),
        _ => code.local_get(left).local_get(right),
    };
    match (op, kind) {
        (Binary::Add, Kind::Float) => code.f32x4_add(),
        (Binary::Subtract, Kind::Float) => code.f32x4_sub(),
        (Binary::Multiply, Kind::Float) => code.f32x4_mul(),
        (Binary::Divide, _) => code.f32x4_div(),
        (Binary::Min(_), Kind::Float) => code.f32x4_pmin(),
        (Binary::Max(_), Kind::Float) => code.f32x4_pmax(),
        (Binary::Equal, Kind::Float) => code.f32x4_eq(),
        (Binary::Less(_), Kind::Float) => code.f32x4_lt(),
        (Binary::LessEqual(_), Kind::Float) => code.f32x4_le(),
        (Binary::Add, _) => code.i32x4_add(),
        (Binary::Subtract, _) => code.i32x4_sub(),
        (Binary::Multiply, _) => code.i32x4_mul(),
        (Binary::And, _) => code.v128_and(),
        (Binary::Or, _) => code.v128_or(),
        (Binary::Xor, _) => code.v128_xor(),
        (Binary::Min(Signed), _) => code.i32x4_min_s(),
        (Binary::Min(Unsigned), _) => code.i32x4_min_u(),
        (Binary::Max(Signed), _) => code.i32x4_max_s(),
        (Binary::Max(Unsigned), _) => code.i32x4_max_u(),
        (Binary::Equal, _) => code.i32x4_eq(),
        (Binary::Less(Signed), _) => code.i32x4_lt_s(),
        (Binary::Less(Unsigned), _) => code.i32x4_lt_u(),
        (Binary::LessEqual(Signed), _) => code.i32x4_le_s(),
        (Binary::LessEqual(Unsigned), _) => code.i32x4_le_u(),
        (Binary::ShiftLeft | Binary::ShiftRight(_), _) => {
            unreachable!("they are done above")
        }
    };
}

/// The 32 bits of each unsigned 64-bit product from bit `from` up.
fn multiply_wide(code: &mut InstructionSink<'_>, left: Local, right: Local, from: i32) {
    code.local_get(left).local_get(right).i64x2_extmul_low_i32x4_u().i32_const(from).i64x2_shr_u();
    code.local_get(left).local_get(right).i64x2_extmul_high_i32x4_u().i32_const(from).i64x2_shr_u();
    code.i8x16_shuffle(words([0, 2, 4, 6]));
}

/// Divides by a constant that is no power of two, by multiplying with its reciprocal rounded up to
/// 33 bits, whose top bit is added apart.
pub(super) fn divide_by(
    code: &mut InstructionSink<'_>,
    [dividend, spare]: [Local; 2],
    divisor: u32,
) {
    let bits = divisor.ilog2() + 1;
    let reciprocal = (1u128 << (32 + bits)).div_ceil(divisor.into()) as u32;
    multiply_wide(code.v128_const(lanes(|_| reciprocal)).local_set(spare), dividend, spare, 32);
    code.local_set(spare)
        .local_get(dividend)
        .local_get(spare)
        .i32x4_sub()
        .i32_const(1)
        .i32x4_shr_u();
    code.local_get(spare).i32x4_add().i32_const(bits.cast_signed() - 1).i32x4_shr_u();
}

/// Divides in doubles, whose quotient of two 32-bit integers never rounds up to the next integer.
fn divide(code: &mut InstructionSink<'_>, dividend: Local, divisor: Local) {
    // The low word of a double just above 2^52 is its distance from 2^52.
    let offset = lanes(|word| if word % 2 == 1 { 0x4330_0000 } else { 0 });
    for pair in [[0, 5, 1, 5], [2, 5, 3, 5]] {
        for operand in [dividend, divisor] {
            code.local_get(operand)
                .v128_const(offset)
                .i8x16_shuffle(words(pair))
                .v128_const(offset)
                .f64x2_sub();
        }
        code.f64x2_div().f64x2_floor().v128_const(offset).f64x2_add();
    }
    code.i8x16_shuffle(words([0, 2, 4, 6]));
}

/// Shifts each lane by its own count, which WebAssembly lacks, by multiplying with a power of two.
fn shift_each(code: &mut InstructionSink<'_>, op: Binary, shifted: Local, count: Local) {
    if op == Binary::ShiftRight(Signed) {
        code.local_get(shifted).i32_const(31).i32x4_shr_s();
        code.local_get(shifted)
            .local_get(shifted)
            .i32_const(31)
            .i32x4_shr_s()
            .v128_xor()
            .local_set(shifted);
        shift_each(code, Binary::ShiftRight(Unsigned), shifted, count);
        code.v128_xor();
        return;
    }
    // Each byte of the power is looked up by how far the count is past that byte's first bit.
    let powers = lanes(|word| [0x0804_0201, 0x8040_2010, 0, 0][word as usize]);
    code.v128_const(powers).local_get(count);
    if op != Binary::ShiftLeft {
        code.v128_not();
    }
    code.v128_const(lanes(|_| 31)).v128_and().local_tee(count).local_get(count);
    code.i8x16_shuffle(std::array::from_fn(|byte| byte as u8 & !3));
    code.v128_const(lanes(|_| 0x1810_0800)).i8x16_sub().i8x16_swizzle().local_set(count);
    if op == Binary::ShiftLeft {
        code.local_get(shifted).local_get(count).i32x4_mul();
    } else {
        multiply_wide(code, shifted, count, 31);
    }
}
