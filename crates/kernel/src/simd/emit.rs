//! Writes one phase: keeps track of where each value is, and computes values.

use std::collections::{BTreeSet, HashMap};

use wasm_encoder::{BranchHint, Function, Ieee32, InstructionSink, MemArg, ValType};

use super::{
    Layout, SUBGROUP_SIZE,
    guess::Guess,
    ops,
    shape::{Shape, Shapes},
};
use crate::lower::ir::{Binary, Id, Kind, Op, Program, Region, Space, Statement, Value};

/// A phase's parameters: the address of the slots' addresses, then the dispatch's workgroups on
/// each axis, then this workgroup's id.
pub(super) const PARAMETERS: u32 = 7;
const SLOTS: u32 = 0;
const WORKGROUPS: u32 = 1;
const WORKGROUP: u32 = 4;

/// The index of a local. For vectors it is the first of as many as a gang has.
pub(super) type Local = u32;

pub(super) struct Emitter<'p> {
    pub(super) program: &'p Program,
    pub(super) shapes: &'p Shapes,
    pub(super) layout: &'p Layout,
    /// What runs once, before the first gang.
    pub(super) prologue: Vec<u8>,
    pub(super) body: Vec<u8>,
    pub(super) locals: Vec<ValType>,
    /// The branches in `body` whose condition is nearly always the same: where, and what it is.
    pub(super) expectations: Vec<(usize, bool)>,
    spare: HashMap<ValType, Vec<Local>>,
    /// The values that are in locals. Any other is a constant, an id, or in the frame.
    homes: HashMap<Value, Local>,
    pub(super) guesses: HashMap<Value, Guess>,
    slots: HashMap<usize, Local>,
    /// The local index of the gang's first invocation, and the address of its frame.
    pub(super) index: Local,
    pub(super) frame: Local,
    /// The lanes that run. Code is never reached with none of them.
    pub(super) mask: Local,
    /// Whether that is known to be all of them.
    pub(super) full: bool,
}

pub(super) fn at(offset: u32) -> MemArg {
    MemArg { offset: offset.into(), align: 0, memory_index: 0 }
}

pub(super) fn lanes(each: impl Fn(u32) -> u32) -> i128 {
    (0..SUBGROUP_SIZE).fold(0, |all, lane| all | (i128::from(each(lane)) << (32 * lane)))
}

impl<'p> Emitter<'p> {
    pub(super) fn new(program: &'p Program, shapes: &'p Shapes, layout: &'p Layout) -> Self {
        let (prologue, body, locals, spare, homes, guesses, slots) = Default::default();
        let (index, frame, mask, full) = (0, 0, 0, layout.invocations.is_multiple_of(layout.width));
        let mut this = Self {
            program,
            shapes,
            layout,
            prologue,
            body,
            locals,
            expectations: Vec::new(),
            spare,
            homes,
            guesses,
            slots,
            index,
            frame,
            mask,
            full,
        };
        [this.index, this.frame, this.mask] =
            [ValType::I32, ValType::I32, ValType::V128].map(|ty| this.local(ty));
        this
    }

    pub(super) fn code(&mut self) -> InstructionSink<'_> {
        InstructionSink::new(&mut self.body)
    }

    /// Like [`Self::code`], for a branch whose condition is nearly always `truth`.
    pub(super) fn expect(&mut self, truth: bool) -> InstructionSink<'_> {
        self.expectations.push((self.body.len(), truth));
        self.code()
    }

    /// The function, with the hints that keep its seldom-run code out of the way.
    pub(super) fn finish(self) -> (Function, Vec<BranchHint>) {
        let mut function = Function::new_with_locals_types(self.locals);
        let start = function.raw(self.prologue).byte_len();
        function.raw(self.body);
        let hints = self.expectations.into_iter().map(|(offset, truth)| BranchHint {
            branch_func_offset: (start + offset) as u32,
            branch_hint_value: truth.into(),
        });
        (function, hints.collect())
    }

    /// The vectors of a gang.
    pub(super) fn vectors(&self) -> std::ops::Range<u32> {
        0..self.layout.width / SUBGROUP_SIZE
    }

    pub(super) fn local(&mut self, ty: ValType) -> Local {
        self.spare.get_mut(&ty).and_then(Vec::pop).unwrap_or_else(|| self.fresh(ty))
    }

    fn fresh(&mut self, ty: ValType) -> Local {
        let (first, count) =
            (self.locals.len(), if ty == ValType::V128 { self.vectors().len() } else { 1 });
        self.locals.resize(first + count, ty);
        PARAMETERS + first as u32
    }

    pub(super) fn free(&mut self, locals: impl IntoIterator<Item = Local>) {
        for local in locals {
            self.spare.entry(self.locals[(local - PARAMETERS) as usize]).or_default().push(local);
        }
    }

    /// Sets a local for each vector to what `push` pushes for it.
    pub(super) fn set_vectors(&mut self, local: Local, mut push: impl FnMut(&mut Self, u32)) {
        for vector in self.vectors() {
            push(self, vector);
            self.code().local_set(local + vector);
        }
    }

    pub(super) fn new_vectors(&mut self, push: impl FnMut(&mut Self, u32)) -> Local {
        let local = self.local(ValType::V128);
        self.set_vectors(local, push);
        local
    }

    /// Takes what is on the stack into a new local.
    pub(super) fn keep(&mut self, ty: ValType) -> Local {
        let local = self.local(ty);
        self.code().local_set(local);
        local
    }

    /// Pushes a number that is zero if no lane of `mask` is on.
    pub(super) fn any(&mut self, mask: Local) {
        self.code().local_get(mask);
        self.vectors()
            .skip(1)
            .for_each(|vector| _ = self.code().local_get(mask + vector).v128_or());
        self.code().i32x4_bitmask();
    }

    /// The local that holds the address of a slot's buffer.
    pub(super) fn slot(&mut self, position: usize) -> Local {
        if !self.slots.contains_key(&position) {
            let local = self.fresh(ValType::I32);
            InstructionSink::new(&mut self.prologue)
                .local_get(SLOTS)
                .i32_load(at(4 * position as u32))
                .local_set(local);
            self.slots.insert(position, local);
        }
        self.slots[&position]
    }

    pub(super) fn is_varying(&self, value: Value) -> bool {
        self.shapes.shape(value) == Shape::Varying
    }

    fn scalar_type(&self, value: Value) -> ValType {
        if self.program.kind(value) == Kind::Float { ValType::F32 } else { ValType::I32 }
    }

    /// Gives a value that is about to be defined its local.
    pub(super) fn home(&mut self, value: Value) -> Local {
        if !self.homes.contains_key(&value) {
            let local = self.local(if self.is_varying(value) {
                ValType::V128
            } else {
                self.scalar_type(value)
            });
            self.homes.insert(value, local);
        }
        self.homes[&value]
    }

    /// The locals that `region` works on, of those that hold something now, and those of `more`.
    pub(super) fn locals_in(&mut self, region: &Region, more: &[Value]) -> BTreeSet<Local> {
        let (mut values, mut slots) = (more.to_vec(), Vec::new());
        values.extend(region.yields.iter().flatten());
        region.any(&mut |statement| {
            statement.for_each_input(&self.program.values, &mut |value| values.push(value));
            if let Statement::Load(access)
            | Statement::Store(access)
            | Statement::Atomic { access, .. } = statement
                && let Space::Slot(position) = access.space
            {
                slots.push(position);
            }
            false
        });
        let mut locals: BTreeSet<_> =
            slots.into_iter().map(|position| self.slot(position)).collect();
        for value in values {
            locals.extend(self.homes.get(&value));
            locals
                .extend(self.guesses.get(&value).into_iter().flat_map(|it| it.locals()).flatten());
        }
        locals.insert(self.mask);
        locals
    }

    /// Frees the locals of a value that is not used again.
    pub(super) fn forget(&mut self, value: Value) {
        let guess = self.guesses.remove(&value).map(Guess::locals).unwrap_or_default();
        let home = self.homes.remove(&value);
        self.free(guess.into_iter().chain([home]).flatten());
    }

    /// Copies a value that has just been defined to the frame, if a later phase needs it.
    pub(super) fn save(&mut self, value: Value) {
        let Some(&offset) = self.shapes.saved.get(&value) else { return };
        let (frame, home) = (self.frame, self.home(value));
        match (self.is_varying(value), self.program.kind(value)) {
            (true, _) => self.vectors().for_each(|vector| {
                self.code()
                    .local_get(frame)
                    .local_get(home + vector)
                    .v128_store(at(offset + 16 * vector));
            }),
            (false, Kind::Float) => {
                _ = self.code().local_get(frame).local_get(home).f32_store(at(offset))
            }
            (false, _) => _ = self.code().local_get(frame).local_get(home).i32_store(at(offset)),
        }
    }

    /// Copies a value from the frame to a local, if it is saved there.
    pub(super) fn restore(&mut self, value: Value) {
        if !self.shapes.saved.contains_key(&value) {
            return;
        }
        let local = if self.is_varying(value) {
            self.new_vectors(|this, vector| this.vector(value, vector))
        } else {
            self.scalar(value);
            self.keep(self.scalar_type(value))
        };
        self.homes.insert(value, local);
    }

    /// Pushes the address that a value which is in memory has its offset from.
    fn stored(&mut self, value: Value) -> u32 {
        let (index, frame) = (self.index, self.frame);
        if let Op::Id(Id::Local(axis)) = self.program.op(value) {
            self.code().local_get(index).i32_const(2).i32_shl();
            return self.layout.local_ids[axis];
        }
        self.code().local_get(frame);
        self.shapes.saved[&value]
    }

    /// Pushes what the first lane has of a linear value.
    pub(super) fn scalar(&mut self, value: Value) {
        let (index, float) = (self.index, self.program.kind(value) == Kind::Float);
        match (self.homes.get(&value).copied(), self.program.op(value)) {
            (Some(home), _) => _ = self.code().local_get(home),
            (_, Op::Constant(bits)) if float => _ = self.code().f32_const(Ieee32::new(bits)),
            (_, Op::Constant(bits)) => _ = self.code().i32_const(bits.cast_signed()),
            (_, Op::Id(Id::LocalIndex)) => _ = self.code().local_get(index),
            (_, Op::Id(Id::Local(0))) if self.program.workgroup_size[1..] == [1, 1] => {
                _ = self.code().local_get(index)
            }
            (_, Op::Id(Id::Workgroup(axis))) => _ = self.code().local_get(WORKGROUP + axis as u32),
            (_, Op::Id(Id::Workgroups(axis))) => {
                _ = self.code().local_get(WORKGROUPS + axis as u32)
            }
            _ => match at(self.stored(value)) {
                place if float => _ = self.code().f32_load(place),
                place => _ = self.code().i32_load(place),
            },
        }
    }

    /// Pushes one of the vectors of any value. A true lane is all ones.
    pub(super) fn vector(&mut self, value: Value, vector: u32) {
        let (kind, home) = (self.program.kind(value), self.homes.get(&value).copied());
        match (self.shapes.shape(value).stride(), self.program.op(value), home) {
            (None, _, Some(home)) => _ = self.code().local_get(home + vector),
            (None, ..) => {
                let offset = self.stored(value);
                self.code().v128_load(at(offset + 16 * vector));
            }
            (_, Op::Constant(bits), _) => {
                _ = self.code().v128_const(lanes(|_| {
                    if kind == Kind::Bool { bits.wrapping_neg() } else { bits }
                }))
            }
            (Some(stride), ..) => {
                self.scalar(value);
                match kind {
                    Kind::Float => self.code().f32x4_splat(),
                    Kind::Bool => self.code().i32x4_splat().i32x4_neg(),
                    Kind::Int => self.code().i32x4_splat(),
                };
                if stride != 0 {
                    self.code()
                        .v128_const(lanes(|lane| {
                            (SUBGROUP_SIZE * vector + lane).wrapping_mul(stride)
                        }))
                        .i32x4_add();
                }
            }
        }
    }

    /// Pushes what one lane has of an `Int`.
    pub(super) fn lane(&mut self, value: Value, lane: u32) {
        if let Some(stride) = self.shapes.shape(value).stride() {
            self.scalar(value);
            self.code().i32_const(lane.wrapping_mul(stride).cast_signed()).i32_add();
        } else {
            self.vector(value, lane / SUBGROUP_SIZE);
            self.code().i32x4_extract_lane((lane % SUBGROUP_SIZE) as u8);
        }
    }

    pub(super) fn compute(&mut self, value: Value) {
        let (op, home) = (self.program.op(value), self.home(value));
        let kind = self.program.kind(op.operands().next().expect("only operations are computed"));
        if self.is_varying(value) {
            self.set_vectors(home, |this, vector| this.compute_vector(op, kind, vector));
            return self.guess(value, op, kind);
        }
        let operands = op.operands().map(|operand| {
            self.scalar(operand);
            self.keep(self.scalar_type(operand))
        });
        let operands: Vec<_> = operands.collect();
        ops::scalar(&mut self.code(), op, kind, &operands);
        self.code().local_set(home);
        self.free(operands);
    }

    fn compute_vector(&mut self, op: Op, kind: Kind, vector: u32) {
        let is_uniform = |value| self.shapes.shape(value).is_uniform();
        match op {
            Op::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRight(_)), shifted, count)
                if is_uniform(count) =>
            {
                self.vector(shifted, vector);
                self.scalar(count);
                ops::shift(&mut self.code(), op);
            }
            Op::Binary(Binary::Divide, dividend, divisor)
                if let (Kind::Int, Op::Constant(divisor)) = (kind, self.program.op(divisor)) =>
            {
                self.vector(dividend, vector);
                let locals = [self.keep(ValType::V128), self.local(ValType::V128)];
                ops::divide_by(&mut self.code(), locals, divisor);
                self.free(locals);
            }
            _ => {
                let operands = op.operands().map(|operand| {
                    self.vector(operand, vector);
                    self.keep(ValType::V128)
                });
                let operands: Vec<_> = operands.collect();
                ops::vector(&mut self.code(), op, kind, &operands);
                self.free(operands);
            }
        }
    }
}
