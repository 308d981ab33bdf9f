//! Ends a run whose time is up, and finds the function whose loop is to blame.
//!
//! The run goes on for a moment, with every round of every loop calling the host. The loop that
//! still comes round in the outermost call is the one that does not end.

use crate::{
    Exit,
    abi::{FUEL_SHIFT, STACK_MASK},
};

/// The work between two looks at the time, in bytes copied.
pub(super) const PATIENCE: u64 = 4 << 20;
/// The work for which an overdue run goes on.
const GRACE: u64 = 256 << 20;

pub(super) struct Deadline {
    pub(super) expired: Box<dyn FnMut() -> bool>,
    /// Since the last look.
    work: u64,
    is_past: bool,
    /// The stack that was left in the suspect's call, and the suspect.
    suspect: Option<(u64, u32)>,
}

impl Deadline {
    pub(super) fn new(expired: Box<dyn FnMut() -> bool>) -> Self {
        Self { expired, work: 0, is_past: false, suspect: None }
    }

    pub(super) fn spend(&mut self, work: u64) -> Result<(), Exit> {
        self.work += work;
        if self.is_past && self.work >= GRACE {
            return Err(Exit::Stopped(self.suspect.map(|(_, function)| function)));
        } else if !self.is_past && self.work >= PATIENCE {
            (self.work, self.is_past) = (0, (self.expired)());
        }
        Ok(())
    }

    /// The `meter` is spent, in a loop of `function` if that is given. Returns whether the run gets
    /// more fuel than it takes to reach the next check.
    pub(super) fn refuel(&mut self, meter: u64, function: Option<u32>) -> Result<bool, Exit> {
        let (stack, overdraft) = (meter & STACK_MASK, (meter as i64 >> FUEL_SHIFT).unsigned_abs());
        if self.is_past {
            self.suspect = self.suspect.max(function.map(|function| (stack, function)));
        }
        self.spend(if self.is_past { overdraft } else { PATIENCE })?;
        Ok(!self.is_past)
    }
}
