//! Scalars that nearly always say all there is to say about a varying value.
//!
//! An index check comes out the same in every lane, and a clamped or wrapped index still steps
//! evenly, everywhere but at an edge. A few scalar operations tell which it is, so the usual case
//! takes one branch. The host's compiler then moves the vector operations to the unusual one, and
//! drops the guesses that nothing uses.

use wasm_encoder::ValType;

use super::{
    LONGEST_STRIDE,
    emit::{Emitter, Local},
    ops,
};
use crate::lower::ir::{Binary, Kind, Op, Sign, Unary, Value};

#[derive(Clone, Copy)]
pub(super) enum Guess {
    /// For a `Bool`: what is true only if no lane is true, and only if all are.
    Truth([Option<Local>; 2]),
    /// For an `Int`: if `holds` is true, lane `n` has `base + n * stride`.
    Line { holds: Local, base: Local, stride: u32 },
}

impl Guess {
    pub(super) fn locals(self) -> [Option<Local>; 2] {
        match self {
            Self::Truth(hints) => hints,
            Self::Line { holds, base, .. } => [Some(holds), Some(base)],
        }
    }
}

impl Emitter<'_> {
    /// Makes what guess can be made about a varying value. `operands` is the kind of its first.
    pub(super) fn guess(&mut self, value: Value, op: Op, operands: Kind) {
        let guess = match (self.program.kind(value), op) {
            (Kind::Bool, _) => Some(Guess::Truth([false, true].map(|truth| {
                self.push_truth(op, operands, truth).then(|| self.keep(ValType::I32))
            }))),
            (Kind::Int, Op::Binary(op, left, right)) => self.line(op, left, right),
            _ => None,
        };
        self.guesses.extend(guess.map(|guess| (value, guess)));
    }

    /// Pushes a scalar that is true only if every lane of `condition` is `truth`, if there is one.
    pub(super) fn hint(&mut self, condition: Value, truth: bool) -> bool {
        if !self.is_varying(condition) {
            self.scalar(condition);
            if !truth {
                self.code().i32_eqz();
            }
            return true;
        }
        let Some(&Guess::Truth(hints)) = self.guesses.get(&condition) else { return false };
        hints[usize::from(truth)].map(|hint| _ = self.code().local_get(hint)).is_some()
    }

    /// The short stride that a value has, or is guessed to have.
    pub(super) fn likely_stride(&self, value: Value) -> Option<u32> {
        let stride = match self.guesses.get(&value) {
            Some(&Guess::Line { stride, .. }) => Some(stride),
            _ => self.shapes.shape(value).stride(),
        };
        stride.filter(|&stride| stride <= LONGEST_STRIDE)
    }

    /// Pushes the first lane of a value that has a likely stride.
    pub(super) fn likely_base(&mut self, value: Value) {
        match self.guesses.get(&value) {
            Some(&Guess::Line { base, .. }) => _ = self.code().local_get(base),
            _ => self.scalar(value),
        }
    }

    /// Makes the truth on the stack depend on the guesses about `values` too.
    pub(super) fn and_guesses_hold(&mut self, values: &[Value]) {
        for value in values {
            if let Some(&Guess::Line { holds, .. }) = self.guesses.get(value) {
                self.code().local_get(holds).i32_and();
            }
        }
    }

    fn push_truth(&mut self, op: Op, operands: Kind, truth: bool) -> bool {
        let (sign, low, high, or_equal) = match op {
            Op::Unary(Unary::Not, inner) => return self.hint(inner, !truth),
            Op::Binary(op @ (Binary::And | Binary::Or), left, right) if operands == Kind::Bool => {
                let both = (op == Binary::And) == truth;
                let known = [left, right].map(|side| self.hint(side, truth));
                match known {
                    [true, true] if both => _ = self.code().i32_and(),
                    [true, true] => _ = self.code().i32_or(),
                    [true, false] | [false, true] if both => _ = self.code().drop(),
                    _ => {}
                }
                return if both { known == [true; 2] } else { known != [false; 2] };
            }
            _ if operands != Kind::Int => return false,
            Op::Binary(Binary::Less(sign), left, right) if truth => (sign, left, right, false),
            Op::Binary(Binary::Less(sign), left, right) => (sign, right, left, true),
            Op::Binary(Binary::LessEqual(sign), left, right) if truth => (sign, left, right, true),
            Op::Binary(Binary::LessEqual(sign), left, right) => (sign, right, left, false),
            Op::Binary(Binary::Equal, left, right) if !truth => {
                (Sign::Unsigned, right, left, false)
            }
            _ => return false,
        };
        let known = self.likely_stride(low).and(self.likely_stride(high)).is_some();
        if known {
            self.all_below(sign, low, high, or_equal);
            self.and_guesses_hold(&[low, high]);
        }
        known
    }

    /// How far the last lane of a value with a likely stride is from the first.
    fn span(&self, value: Value) -> u32 {
        self.likely_stride(value).unwrap_or(0) * (self.layout.width - 1)
    }

    fn wide_base(&mut self, sign: Sign, value: Value) {
        self.likely_base(value);
        let mut code = self.code();
        _ = if sign == Sign::Signed { code.i64_extend_i32_s() } else { code.i64_extend_i32_u() };
    }

    /// Makes the truth on the stack depend on no lane of `value` having wrapped around.
    fn and_ascends(&mut self, sign: Sign, value: Value) {
        let span = i64::from(self.span(value));
        if span > 0 {
            let largest = if sign == Sign::Signed { i32::MAX.into() } else { i64::from(u32::MAX) };
            self.wide_base(sign, value);
            self.code().i64_const(largest - span).i64_le_s().i32_and();
        }
    }

    /// Pushes whether every lane of `low` is below every lane of `high`.
    fn all_below(&mut self, sign: Sign, low: Value, high: Value, or_equal: bool) {
        let margin = i64::from(self.span(low)) - i64::from(or_equal);
        self.wide_base(sign, low);
        self.code().i64_const(margin).i64_add();
        self.wide_base(sign, high);
        self.code().i64_lt_s();
        self.and_ascends(sign, high);
    }

    /// The guess about an operation on two values with likely strides. Its base is always that
    /// operation on their bases, which is right for the first lane.
    fn line(&mut self, op: Binary, left: Value, right: Value) -> Option<Guess> {
        let (steps, other) = (self.likely_stride(left)?, self.likely_stride(right)?);
        let known = if let Op::Constant(bits) = self.program.op(right) { Some(bits) } else { None };
        let span = self.span(left);
        // What is certain comes first, then what needs a check of its own.
        let certain = match (op, known) {
            _ if steps | other == 0 => Some(0),
            (Binary::Add, _) => Some(steps + other),
            (Binary::Subtract, _) => Some(steps.checked_sub(other)?),
            (Binary::Multiply, Some(factor)) => Some(steps.checked_mul(factor)?),
            (Binary::ShiftLeft, Some(count)) => Some(steps.checked_mul(1 << (count % 32))?),
            (Binary::Min(_) | Binary::Max(_), _) if steps == 0 || other == 0 => None,
            (Binary::And, Some(mask)) if mask > span && mask & mask.wrapping_add(1) == 0 => None,
            (Binary::ShiftRight(_), Some(count)) if 1 << (count % 32) > span => None,
            (Binary::Divide | Binary::Xor, _)
                if other == 0 && known.is_none_or(|known| known > span) =>
            {
                None
            }
            _ => return None,
        };
        let [first, second] = [left, right].map(|operand| {
            self.likely_base(operand);
            self.keep(ValType::I32)
        });
        ops::scalar_binary(&mut self.code(), op, Kind::Int, first, second);
        let base = self.keep(ValType::I32);

        let (stepping, level) = if other == 0 { (left, right) } else { (right, left) };
        match op {
            _ if certain.is_some() => _ = self.code().i32_const(1),
            Binary::Min(sign) => self.all_below(sign, stepping, level, true),
            Binary::Max(sign) => self.all_below(sign, level, stepping, true),
            Binary::Xor => _ = self.code().local_get(second).i32_eqz(),
            Binary::And => {
                _ = self
                    .code()
                    .local_get(base)
                    .local_get(second)
                    .i32_const(span.cast_signed())
                    .i32_sub()
                    .i32_le_u()
            }
            // These never fall as their operand rises, so they are level if both ends agree.
            _ => {
                self.code()
                    .local_get(first)
                    .i32_const(span.cast_signed())
                    .i32_add()
                    .local_set(first);
                ops::scalar_binary(&mut self.code(), op, Kind::Int, first, second);
                self.code().local_get(base).i32_eq();
                self.and_ascends(
                    if let Binary::ShiftRight(sign) = op { sign } else { Sign::Unsigned },
                    left,
                );
            }
        }
        self.and_guesses_hold(&[left, right]);
        self.free([first, second]);
        let is_level = matches!(op, Binary::Divide | Binary::ShiftRight(_));
        let stride = certain.unwrap_or(if is_level { 0 } else { steps | other });
        Some(Guess::Line { holds: self.keep(ValType::I32), base, stride })
    }
}
