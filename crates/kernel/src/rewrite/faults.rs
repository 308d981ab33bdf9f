//! Numbers the faults that a kernel can meet, so that the one to report has the largest code.

use std::collections::HashMap;

use pitchin_core::reflection::{Fault, FaultKind};

/// A code is a fault's kind, over its position in this list counted downwards: of two faults of a
/// kind, the one that was rewritten first wins. Zero is no fault.
#[derive(Debug, Default)]
pub(super) struct Faults {
    list: Vec<Fault>,
    codes: HashMap<Fault, u32>,
}

const POSITION_BITS: u32 = 24;
const POSITION_MASK: u32 = (1 << POSITION_BITS) - 1;

/// The least code of `kind`.
const fn first_code(kind: FaultKind) -> u32 {
    (kind as u32 + 1) << POSITION_BITS
}

/// From this code up, the invocation has reached outside its task's rows and the task is void.
pub(super) const STRAYED: u32 = first_code(FaultKind::StrayWritten);

impl Faults {
    pub(super) fn code(&mut self, fault: Fault) -> u32 {
        *self.codes.entry(fault).or_insert_with(|| {
            self.list.push(fault);
            first_code(fault.kind) | (!(self.list.len() as u32 - 1) & POSITION_MASK)
        })
    }

    pub(super) fn get(&self, code: u32) -> Option<Fault> {
        self.list.get((!code & POSITION_MASK) as usize).copied()
    }
}
