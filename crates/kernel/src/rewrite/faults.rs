//! Numbers the faults that a kernel can meet, so that the one to report has the largest code.

use std::collections::HashMap;

use pitchin_core::{
    id::BindingIndex,
    reflection::{Fault, FaultKind},
};

use super::Rewritten;
use crate::abi::{Content, Status};

/// A code is a fault's kind, over its position in this list counted downwards: of two faults of a
/// kind, the one that was rewritten first wins. Zero is no fault.
#[derive(Debug, Default)]
pub(super) struct Faults {
    list: Vec<Fault>,
    codes: HashMap<Fault, u32>,
}

const POSITION_MASK: u32 = (1 << Status::PASS_SHIFT) - 1;
/// The last positions are kept for faults without their line, of which there are only so many.
const WITH_LINES: usize = POSITION_MASK as usize - 1024;

/// The least code of `kind`.
const fn first_code(kind: FaultKind) -> u32 {
    (kind as u32 + 1) << Status::KIND_SHIFT
}

/// From this code up, the invocation has reached outside its task's rows and the task is void.
pub(super) const STRAYED: u32 = first_code(FaultKind::StrayWritten);

impl Faults {
    pub(super) fn code(&mut self, mut fault: Fault) -> u32 {
        if self.list.len() >= WITH_LINES {
            fault.line = 0;
        }
        *self.codes.entry(fault).or_insert_with(|| {
            self.list.push(fault);
            first_code(fault.kind) | (!(self.list.len() as u32 - 1) & POSITION_MASK)
        })
    }

    pub(super) fn get(&self, status: Status) -> Option<Fault> {
        let fault = self.list.get((!status.fault & POSITION_MASK) as usize)?;
        Some(Fault { pass: status.pass()?, ..*fault })
    }
}

impl Rewritten {
    /// The slot that begins with the status, and the codes of stray accesses with their bindings.
    pub(crate) fn status_and_strays(&self) -> (usize, Vec<(BindingIndex, u32)>) {
        let Faults { list, codes } = &self.faults;
        let strays = list.iter().filter_map(|fault| Some((fault.binding?, codes[fault])));
        (self.position(Content::Status), strays.filter(|&(_, code)| code >= STRAYED).collect())
    }
}
