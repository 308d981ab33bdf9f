//! Takes device memory in transactions against the volunteer's budget.
//!
//! A [`Charge`] is refunded when it is dropped, so a commit that fails halfway rolls itself back.

use std::{cell::Cell, rc::Rc};

use pitchin_core::text::Size;

use crate::{Device, DeviceError, Region, run::guarded};

/// The bytes that are not yet charged.
#[derive(Debug)]
pub(crate) struct Budget(Rc<Cell<u64>>);

/// Bytes taken from a budget.
#[derive(Debug)]
pub(crate) struct Charge {
    budget: Rc<Cell<u64>>,
    bytes: u64,
}

/// The budget has too little left.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the work needs {} of memory, and {} of what is lent is free", Size(*needed), Size(*free))]
pub struct OverBudget {
    needed: u64,
    free: u64,
}

/// A buffer that is charged to a budget for as long as it lives.
pub(crate) struct Allocation<D: Device> {
    pub(crate) buffer: D::Buffer,
    charge: Charge,
}

impl<D: Device> Allocation<D> {
    pub(crate) fn bytes(&self) -> u64 {
        self.charge.bytes
    }

    pub(crate) fn whole(&self) -> Region<'_, D> {
        Region { buffer: &self.buffer, bytes: 0..self.bytes() }
    }
}

impl Budget {
    pub(crate) fn new(bytes: u64) -> Self {
        Self(Rc::new(Cell::new(bytes)))
    }

    pub(crate) fn free(&self) -> u64 {
        self.0.get()
    }

    pub(crate) fn reserve(&self, bytes: u64) -> Result<Charge, OverBudget> {
        let free = self.free();
        self.0.set(free.checked_sub(bytes).ok_or(OverBudget { needed: bytes, free })?);
        Ok(Charge { budget: self.0.clone(), bytes })
    }
}

impl Charge {
    /// Allocates buffers of all these `sizes` or none, and moves their bytes from this charge to them.
    pub(crate) async fn commit<D: Device>(
        &mut self,
        device: &mut D,
        sizes: &[u64],
    ) -> Result<Vec<Allocation<D>>, DeviceError> {
        let mut allocations = Vec::new();
        for &bytes in sizes {
            let buffer = guarded(async { device.allocate(bytes).await }).await?;
            self.bytes -= bytes;
            allocations
                .push(Allocation { buffer, charge: Self { budget: self.budget.clone(), bytes } });
        }
        Ok(allocations)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.set(self.budget.get() + self.bytes);
    }
}

/// The sum of `sizes`, or more than any budget.
pub(crate) fn total(sizes: &[u64]) -> u64 {
    sizes.iter().copied().fold(0, u64::saturating_add)
}
