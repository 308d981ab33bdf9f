//! Lowers subgroup operations to shuffles and ballots.

use naga::{
    CollectiveOperation, Direction, GatherMode, Scalar, Statement as Naga, SubgroupOperation,
};

use super::{
    Lowering,
    flow::Frame,
    ir::{Binary, Id, Kind, Statement, Unary, Value},
    kind_of, scalar_of, sign_of,
};

impl Lowering<'_> {
    pub(super) fn subgroup(&mut self, frame: &mut Frame<'_>, statement: &Naga) {
        let (index, always) = (self.build.id(Id::LocalIndex), self.build.constant(Kind::Bool, 1));
        let own = self.build.with(Binary::And, index, self.subgroup_size - 1);
        match *statement {
            Naga::SubgroupBallot { result, predicate } => {
                let predicate = predicate.map_or(always, |predicate| self.scalar(frame, predicate));
                let (bits, none) = (self.ballot(predicate), self.build.int(0));
                frame.define(result, [bits, none, none, none]);
            }
            Naga::SubgroupGather { mode, argument, result } => {
                let lane = self.source_lane(frame, mode, own);
                let values = self.scalars(frame, argument);
                frame.define(
                    result,
                    values.iter().map(|&value| self.shuffle(value, lane)).collect::<Vec<_>>(),
                );
            }
            Naga::SubgroupCollectiveOperation { op, collective_op, argument, result } => {
                let (mut counted, one) = (self.ballot(always), self.build.int(1));
                if collective_op != CollectiveOperation::Reduce {
                    let own_bit = self.build.binary(Binary::ShiftLeft, one, own);
                    let mut earlier = self.build.binary(Binary::Subtract, own_bit, one);
                    if collective_op == CollectiveOperation::InclusiveScan {
                        earlier = self.build.binary(Binary::Or, earlier, own_bit);
                    }
                    counted = self.build.binary(Binary::And, counted, earlier);
                }
                let (scalar, values) =
                    (scalar_of(frame.scope.type_of(argument)), self.scalars(frame, argument));
                frame.define(
                    result,
                    values
                        .iter()
                        .map(|&value| self.combine(op, scalar, value, counted))
                        .collect::<Vec<_>>(),
                );
            }
            ref other => unreachable!("admission refuses {other:?}"),
        }
    }

    fn source_lane(&mut self, frame: &Frame<'_>, mode: GatherMode, own: Value) -> Value {
        let (op, operand) = match mode {
            GatherMode::BroadcastFirst => {
                let always = self.build.constant(Kind::Bool, 1);
                let present = self.ballot(always);
                return self.library("trailing_zeros", &[present]);
            }
            GatherMode::Broadcast(lane) | GatherMode::Shuffle(lane) => {
                return self.scalar(frame, lane);
            }
            GatherMode::QuadBroadcast(lane) => {
                let (quad, lane) =
                    (self.build.with(Binary::And, own, !3), self.scalar(frame, lane));
                return self.build.binary(Binary::Add, quad, lane);
            }
            GatherMode::ShuffleDown(delta) => (Binary::Add, self.scalar(frame, delta)),
            GatherMode::ShuffleUp(delta) => (Binary::Subtract, self.scalar(frame, delta)),
            GatherMode::ShuffleXor(mask) => (Binary::Xor, self.scalar(frame, mask)),
            GatherMode::QuadSwap(Direction::X) => (Binary::Xor, self.build.int(1)),
            GatherMode::QuadSwap(Direction::Y) => (Binary::Xor, self.build.int(2)),
            GatherMode::QuadSwap(Direction::Diagonal) => (Binary::Xor, self.build.int(3)),
        };
        self.build.binary(op, own, operand)
    }

    fn ballot(&mut self, value: Value) -> Value {
        let result = self.build.result(Kind::Int);
        self.build.push(Statement::Ballot { value, result });
        result
    }

    fn shuffle(&mut self, value: Value, lane: Value) -> Value {
        if self.build.kind(value) == Kind::Float {
            let bits = self.build.bits(value);
            let shuffled = self.shuffle(bits, lane);
            return self.build.unary(Unary::FromBits, shuffled);
        }
        let (lane, result) = (
            self.build.with(Binary::And, lane, self.subgroup_size - 1),
            self.build.result(Kind::Int),
        );
        self.build.push(Statement::Shuffle { value, lane, result });
        result
    }

    /// Combines the values of the lanes whose bits are `counted`, from the lowest up.
    fn combine(
        &mut self,
        op: SubgroupOperation,
        scalar: Scalar,
        value: Value,
        counted: Value,
    ) -> Value {
        let (sign, kind) = (sign_of(scalar), kind_of(scalar));
        let (least, greatest) = match scalar {
            Scalar::U32 => (0, u32::MAX),
            Scalar::I32 => (i32::MIN.cast_unsigned(), i32::MAX.cast_unsigned()),
            _ => (f32::NEG_INFINITY.to_bits(), f32::INFINITY.to_bits()),
        };
        let (op, identity) = match op {
            SubgroupOperation::All => {
                let agreed = self.ballot(value);
                return self.build.binary(Binary::Equal, agreed, counted);
            }
            SubgroupOperation::Any => {
                let (none, agreed) = (self.build.int(0), self.ballot(value));
                return self.build.binary(Binary::Less(super::Sign::Unsigned), none, agreed);
            }
            SubgroupOperation::Add => (Binary::Add, 0),
            SubgroupOperation::Mul => {
                (Binary::Multiply, if kind == Kind::Float { 1f32.to_bits() } else { 1 })
            }
            SubgroupOperation::Min => (Binary::Min(sign), greatest),
            SubgroupOperation::Max => (Binary::Max(sign), least),
            SubgroupOperation::And => (Binary::And, u32::MAX),
            SubgroupOperation::Or => (Binary::Or, 0),
            SubgroupOperation::Xor => (Binary::Xor, 0),
        };
        let mut total = self.build.constant(kind, identity);
        for lane in 0..self.subgroup_size {
            let (bit, lane) =
                (self.build.with(Binary::And, counted, 1 << lane), self.build.int(lane));
            let (is_absent, theirs) =
                (self.build.with(Binary::Equal, bit, 0), self.shuffle(value, lane));
            let next = self.build.binary(op, total, theirs);
            total = self.build.select(is_absent, total, next);
        }
        self.round(total, scalar)
    }
}
