//! The meter: the fuel and the stack that are left, in one i64.
//!
//! Every function takes it as its last parameter and gives it back as its last result. So it stays
//! in a register, and never has to be saved around a call.
//!
//! The stack is in the low bits, under one bit that is set only once too much has been taken. The
//! fuel is above, where running out makes the meter negative.

use wasm_encoder::{BlockType, Function, ValType};

use super::{ask, trap_if_halted};
use crate::abi::{Call, FUEL_SHIFT, STACK_MASK};

/// The sum of the frames that may be open at once. Chromium gives a worker 500 KiB of stack.
const STACK_BYTES: i64 = 448 << 10;
const STACK_OVERDRAWN: i64 = STACK_MASK as i64 + 1;
/// About as many instructions run between two looks at the time.
const TANK: i64 = 1 << 24;

pub(super) const FULL: i64 = TANK << FUEL_SHIFT | STACK_BYTES;
/// The bits that are set once the fuel or the stack has run out.
pub(super) const SPENT: i64 = i64::MIN | STACK_OVERDRAWN;

/// What the meter loses to this much fuel.
pub(super) fn fuel(instructions: u32) -> i64 {
    i64::from(instructions) << FUEL_SHIFT
}

/// What the meter loses while a function with this many 8-byte slots runs. It is meant to be no
/// less than any engine's frame, so that ours is the limit that a program meets.
pub(super) fn frame(slots: u32) -> i64 {
    (64 + 8 * i64::from(slots)).min(STACK_OVERDRAWN)
}

/// The function that takes the [parameters](Call::parameters) of a call for fuel, and returns the
/// meter unless the run ends. The tank is then full, or empty if the host gave an error.
pub(super) fn refuel() -> Function {
    let mut function = Function::new([(1, ValType::I32)]);
    let code = &mut function.instructions();
    code.local_get(0).i32_wrap_i64().i32_const(STACK_OVERDRAWN as i32).i32_and();
    ask(code.if_(BlockType::Empty), Call::StackLimit);
    ask(code.unreachable().end(), Call::OutOfFuel);
    trap_if_halted(code.local_tee(2));
    code.local_get(0).i64_const(STACK_OVERDRAWN - 1).i64_and();
    code.i64_const(0).i64_const(TANK << FUEL_SHIFT).local_get(2).select().i64_or().end();
    function
}
