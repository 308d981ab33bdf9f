//! Lets the host end a workgroup that runs for too long, and finds the loop that is to blame.
//!
//! Loops count down one number, and call [`tick`] when it runs out, about once a millisecond. That
//! asks the host. Once the workgroup is overdue it goes on for a moment, with a tick in every round:
//! the outermost loop that still comes round is the one that does not end.

use std::collections::BTreeSet;

use wasm_encoder::{
    BlockType, ConstExpr, Function, GlobalSection, GlobalType, InstructionSink, ValType,
};

use super::{
    HALTED,
    emit::{Emitter, Local, PARAMETERS, at},
};
use crate::abi::{Parameter, Status};

/// The fuel between two ticks, and that for which an overdue workgroup goes on.
const INTERVAL: i32 = 1 << 17;
const GRACE: i32 = 1 << 24;

/// The most locals that wait in memory during a tick. A loop with more has them there anyway.
const SHELVED: usize = 96;

/// The function that the host supplies, and the one that loops call.
const OVERDUE: u32 = 0;
pub(super) const TICK: u32 = 1;

/// The global with the fuel that is left until the next tick.
pub(super) const FUEL: u32 = 0;
/// The global with the state of the workgroup: one of these two, or else the grace that is left.
const STATE: u32 = 1;
const UNSEEN: i32 = -1;
const SEEN: i32 = 0;
/// The global with the greatest [`suspicion`] since it became overdue.
const CULPRIT: u32 = 2;

pub(super) fn globals() -> GlobalSection {
    let mut globals = GlobalSection::new();
    let ty = GlobalType { val_type: ValType::I32, mutable: true, shared: false };
    for value in [INTERVAL, UNSEEN, 0] {
        globals.global(ty, &ConstExpr::i32_const(value));
    }
    globals
}

/// A loop's line, under a number that is greater the less deeply the loop is nested.
pub(super) fn suspicion(depth: usize, line: u32) -> i32 {
    ((u16::MAX >> 2) as i32 - depth as i32) << Status::PASS_SHIFT | line as i32
}

/// `tick(toll, suspicion)` returns the fuel until the next tick, or less than none to halt.
pub(super) fn tick() -> Function {
    let (toll, suspicion) = (0, 1);
    let mut function = Function::new([]);
    let mut code = function.instructions();
    code.global_get(STATE).i32_const(SEEN).i32_le_s().if_(BlockType::Empty);
    code.global_get(STATE).i32_const(UNSEEN).i32_eq().call(OVERDUE).i32_eqz().if_(BlockType::Empty);
    code.i32_const(SEEN).global_set(STATE).i32_const(INTERVAL).return_().end();
    code.i32_const(GRACE).global_set(STATE).end();

    code.local_get(suspicion).global_get(CULPRIT).i32_gt_s().if_(BlockType::Empty);
    code.local_get(suspicion).global_set(CULPRIT).end();
    code.global_get(STATE).local_get(toll).i32_sub().global_set(STATE);
    code.i32_const(0).global_get(STATE).i32_const(0).i32_le_s().i32_sub().end();
    function
}

impl Emitter<'_> {
    /// Takes a round's `toll` from the local `fuel`, and ticks if that has run out.
    ///
    /// Cranelift keeps a value that outlives a call in memory, however seldom the call is made. So
    /// the locals that the loop is `busy` with wait in the margin meanwhile, and come back as new.
    pub(super) fn count_round(
        &mut self,
        fuel: Local,
        toll: i32,
        suspicion: i32,
        busy: BTreeSet<Local>,
    ) {
        let mut shelved = Vec::new();
        for local in busy {
            let ty = self.locals[(local - PARAMETERS) as usize];
            let parts = if ty == ValType::V128 { self.vectors() } else { 0..1 };
            shelved.extend(parts.map(|part| (local + part, ty)));
        }
        shelved.truncate(if shelved.len() <= SHELVED { SHELVED } else { 0 });
        let places = || shelved.iter().zip((0..).step_by(16).map(at));

        self.code()
            .local_get(fuel)
            .i32_const(toll)
            .i32_sub()
            .local_tee(fuel)
            .i32_const(0)
            .i32_lt_s();
        let mut code = self.expect(false);
        code.if_(BlockType::Empty);
        for (&(local, ty), place) in places() {
            code.i32_const(0).local_get(local);
            match ty {
                ValType::V128 => code.v128_store(place),
                ValType::F32 => code.f32_store(place),
                _ => code.i32_store(place),
            };
        }
        code.i32_const(toll).i32_const(suspicion).call(TICK).local_set(fuel);
        for (&(local, ty), place) in places() {
            code.i32_const(0);
            match ty {
                ValType::V128 => code.v128_load(place),
                ValType::F32 => code.f32_load(place),
                _ => code.i32_load(place),
            }
            .local_set(local);
        }
        code.local_get(fuel).i32_const(0).i32_lt_s();
        code.if_(BlockType::Empty).i32_const(HALTED).return_().end().end();
    }
}

/// Forgets the last workgroup.
pub(super) fn begin_workgroup(code: &mut InstructionSink<'_>) {
    code.i32_const(UNSEEN).global_set(STATE).i32_const(0).global_set(CULPRIT);
}

/// After a halt, puts the culprit in the status, if there is one. The local `slots` has the address
/// of the slots' addresses, and the other two are positions there.
pub(super) fn report(code: &mut InstructionSink<'_>, slots: u32, status: usize, parameters: usize) {
    let [status, parameters] = [status, parameters].map(|slot| at(4 * slot as u32));
    code.global_get(CULPRIT).if_(BlockType::Empty).local_get(slots).i32_load(status);
    code.local_get(slots).i32_load(parameters);
    code.i32_load(at(16 * Parameter::Origin.position() + 4 * Parameter::TAG));
    code.global_get(CULPRIT).i32_const(Status::LINE_MASK as i32).i32_and().i32_or();
    code.i32_const(Status::CERTAIN as i32).i32_or().i32_store(at(4 * Status::OVERRUN_WORD)).end();
}
