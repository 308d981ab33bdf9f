//! Makes values. What is known already is folded, and what has been computed is not computed again.

use std::collections::HashMap;

use super::ir::{Binary, Definition, Id, Kind, Op, Sign, Statement, Unary, Value};

#[derive(Default)]
pub(super) struct Builder {
    pub(super) values: Vec<Definition>,
    /// The statements of the innermost open region.
    pub(super) statements: Vec<Statement>,
    /// The values that are visible here, by their definitions.
    visible: HashMap<Definition, Value>,
    /// Those of them that belong to a region, oldest first.
    scoped: Vec<Definition>,
}

/// What [`Builder::close`] needs to go back to the region around a new one.
pub(super) struct Outer(Vec<Statement>, usize);

impl Builder {
    pub(super) fn open(&mut self) -> Outer {
        Outer(std::mem::take(&mut self.statements), self.scoped.len())
    }

    pub(super) fn close(&mut self, Outer(statements, scoped): Outer) -> Vec<Statement> {
        for definition in self.scoped.drain(scoped..) {
            self.visible.remove(&definition);
        }
        std::mem::replace(&mut self.statements, statements)
    }

    pub(super) fn push(&mut self, statement: Statement) {
        self.statements.push(statement);
    }

    pub(super) fn op(&self, value: Value) -> Op {
        self.values[value.index()].op
    }

    pub(super) fn kind(&self, value: Value) -> Kind {
        self.values[value.index()].kind
    }

    /// The value that will be made next. All that come later are greater.
    pub(super) fn next(&self) -> Value {
        Value(self.values.len() as u32)
    }

    /// A value that the caller's statement will define.
    pub(super) fn result(&mut self, kind: Kind) -> Value {
        self.values.push(Definition { kind, op: Op::Result });
        Value(self.next().0 - 1)
    }

    fn define(&mut self, kind: Kind, op: Op) -> Value {
        let (definition, value) = (Definition { kind, op }, self.next());
        *self.visible.entry(definition).or_insert_with(|| {
            self.values.push(definition);
            if !matches!(op, Op::Constant(_) | Op::Id(_)) {
                self.statements.push(Statement::Let(value));
                self.scoped.push(definition);
            }
            value
        })
    }

    pub(super) fn constant(&mut self, kind: Kind, bits: u32) -> Value {
        self.define(kind, Op::Constant(bits))
    }

    pub(super) fn int(&mut self, value: u32) -> Value {
        self.constant(Kind::Int, value)
    }

    pub(super) fn float(&mut self, value: f32) -> Value {
        self.constant(Kind::Float, value.to_bits())
    }

    pub(super) fn id(&mut self, id: Id) -> Value {
        self.define(Kind::Int, Op::Id(id))
    }

    pub(super) fn known(&self, value: Value) -> Option<u32> {
        if let Op::Constant(bits) = self.op(value) { Some(bits) } else { None }
    }

    /// A number that an `Int`, taken as unsigned, never exceeds.
    pub(super) fn upper_bound(&self, value: Value) -> u32 {
        match self.op(value) {
            Op::Constant(bits) => bits,
            Op::Id(Id::Local(_) | Id::LocalIndex) => u16::MAX.into(),
            Op::Binary(op, _, right) => match (op, self.known(right)) {
                (Binary::And | Binary::Min(Sign::Unsigned), Some(bits)) => bits,
                (Binary::ShiftRight(Sign::Unsigned), Some(count)) => u32::MAX >> (count % 32),
                _ => u32::MAX,
            },
            _ => u32::MAX,
        }
    }

    pub(super) fn unary(&mut self, op: Unary, operand: Value) -> Value {
        let kind = match op {
            Unary::Not => Kind::Bool,
            Unary::CountOnes | Unary::Bits | Unary::ToInt(_) => Kind::Int,
            _ => Kind::Float,
        };
        match (op, self.op(operand)) {
            (Unary::Not, Op::Constant(truth)) => self.constant(kind, truth ^ 1),
            (Unary::Bits | Unary::FromBits | Unary::Canonical, Op::Constant(bits)) => {
                self.constant(kind, bits)
            }
            (Unary::Not, Op::Unary(Unary::Not, inner))
            | (Unary::Bits, Op::Unary(Unary::FromBits, inner))
            | (Unary::FromBits, Op::Unary(Unary::Bits, inner)) => inner,
            (Unary::Canonical, Op::Unary(Unary::FromBits | Unary::FromInt(_), _)) => operand,
            // Processors convert signed integers in one step, and unsigned ones in several.
            (Unary::FromInt(Sign::Unsigned), _) if self.upper_bound(operand) < 1 << 31 => {
                self.unary(Unary::FromInt(Sign::Signed), operand)
            }
            _ => self.define(kind, Op::Unary(op, operand)),
        }
    }

    pub(super) fn binary(&mut self, op: Binary, left: Value, right: Value) -> Value {
        use Binary::{
            Add, And, Equal, Less, LessEqual, Multiply, Or, ShiftLeft, ShiftRight, Subtract, Xor,
        };
        let operands = self.kind(left);
        let kind = if matches!(op, Equal | Less(_) | LessEqual(_)) { Kind::Bool } else { operands };
        let ones = if operands == Kind::Bool { 1 } else { u32::MAX };
        match (op, self.known(left), self.known(right)) {
            // Floats are left alone: hosts disagree on the NaNs that folding would make.
            _ if operands == Kind::Float => self.define(kind, Op::Binary(op, left, right)),
            (_, Some(left), Some(right)) => self.constant(kind, fold(op, left, right)),
            (Add | Multiply | And | Or | Xor | Equal, Some(_), _) => self.binary(op, right, left),
            (Add | Subtract | Or | Xor | ShiftLeft | ShiftRight(_), _, Some(0)) => left,
            (Multiply | And, _, Some(0)) => right,
            (And, _, Some(bits)) if bits == ones => left,
            (Or, _, Some(bits)) if bits == ones => right,
            (And | Or, ..) if left == right => left,
            (Multiply, _, Some(factor)) if factor.is_power_of_two() => {
                self.with(ShiftLeft, left, factor.trailing_zeros())
            }
            (Less(Sign::Unsigned), _, Some(bound)) if self.upper_bound(left) < bound => {
                self.constant(kind, 1)
            }
            _ => self.define(kind, Op::Binary(op, left, right)),
        }
    }

    /// An operation whose right side is a constant `Int`.
    pub(super) fn with(&mut self, op: Binary, left: Value, right: u32) -> Value {
        let right = self.int(right);
        self.binary(op, left, right)
    }

    pub(super) fn select(&mut self, condition: Value, accept: Value, reject: Value) -> Value {
        let kind = self.kind(accept);
        match (self.op(condition), self.known(accept), self.known(reject)) {
            _ if accept == reject => accept,
            (Op::Constant(truth), ..) => {
                if truth == 1 {
                    accept
                } else {
                    reject
                }
            }
            (Op::Unary(Unary::Not, inner), ..) => self.select(inner, reject, accept),
            (_, _, Some(0)) if kind == Kind::Bool => self.binary(Binary::And, condition, accept),
            (_, Some(1), _) if kind == Kind::Bool => self.binary(Binary::Or, condition, reject),
            _ => self.define(kind, Op::Select(condition, accept, reject)),
        }
    }

    /// A float's bits as they may be seen. Which NaN an operation gives differs between hosts.
    pub(super) fn bits(&mut self, float: Value) -> Value {
        let canonical = self.unary(Unary::Canonical, float);
        self.unary(Unary::Bits, canonical)
    }

    /// WGSL's integer division, in which a divisor of zero gives the dividend.
    pub(super) fn quotient(&mut self, sign: Sign, dividend: Value, divisor: Value) -> Value {
        if sign == Sign::Signed {
            let signs =
                [dividend, divisor].map(|each| self.with(Binary::ShiftRight(sign), each, 31));
            let (dividend, divisor) =
                (self.negate_by(dividend, signs[0]), self.negate_by(divisor, signs[1]));
            let magnitude = self.quotient(Sign::Unsigned, dividend, divisor);
            let negative = self.binary(Binary::Xor, signs[0], signs[1]);
            return self.negate_by(magnitude, negative);
        }
        let shift = Binary::ShiftRight(Sign::Unsigned);
        let divisor = self.with(Binary::Max(Sign::Unsigned), divisor, 1);
        match self.known(divisor) {
            Some(divisor) if divisor.is_power_of_two() => {
                self.with(shift, dividend, divisor.ilog2())
            }
            _ => self.binary(Binary::Divide, dividend, divisor),
        }
    }

    /// WGSL's integer remainder, in which a divisor of zero gives zero.
    pub(super) fn remainder(&mut self, sign: Sign, dividend: Value, divisor: Value) -> Value {
        let divisor = match (sign, self.known(divisor)) {
            (Sign::Unsigned, Some(known)) if known.is_power_of_two() => {
                return self.with(Binary::And, dividend, known - 1);
            }
            _ => {
                let (is_zero, one) = (self.with(Binary::Equal, divisor, 0), self.int(1));
                self.select(is_zero, one, divisor)
            }
        };
        let quotient = self.quotient(sign, dividend, divisor);
        let whole = self.binary(Binary::Multiply, quotient, divisor);
        self.binary(Binary::Subtract, dividend, whole)
    }

    /// Negates `value` if `mask` is all ones, and leaves it if it is zero.
    pub(super) fn negate_by(&mut self, value: Value, mask: Value) -> Value {
        let flipped = self.binary(Binary::Xor, value, mask);
        self.binary(Binary::Subtract, flipped, mask)
    }
}

fn fold(op: Binary, left: u32, right: u32) -> u32 {
    let widen = |sign, bits: u32| match sign {
        Sign::Signed => i64::from(bits.cast_signed()),
        Sign::Unsigned => i64::from(bits),
    };
    match op {
        Binary::Add => left.wrapping_add(right),
        Binary::Subtract => left.wrapping_sub(right),
        Binary::Multiply => left.wrapping_mul(right),
        Binary::Divide => left / right,
        Binary::And => left & right,
        Binary::Or => left | right,
        Binary::Xor => left ^ right,
        Binary::ShiftLeft => left.wrapping_shl(right),
        Binary::ShiftRight(sign) => (widen(sign, left) >> (right % 32)) as u32,
        Binary::Min(sign) => widen(sign, left).min(widen(sign, right)) as u32,
        Binary::Max(sign) => widen(sign, left).max(widen(sign, right)) as u32,
        Binary::Equal => (left == right).into(),
        Binary::Less(sign) => (widen(sign, left) < widen(sign, right)).into(),
        Binary::LessEqual(sign) => (widen(sign, left) <= widen(sign, right)).into(),
    }
}
