//! Stands between the runner and an executor: catches its panics, and keeps alive whatever it may
//! still be using.

use std::{
    cell::{Cell, RefCell},
    panic::AssertUnwindSafe,
    rc::Rc,
};

use futures::FutureExt;

use super::InFlight;
use crate::{Device, DeviceError};

/// Calls an executor. One that has panicked is in no state to go on.
pub(crate) async fn guarded<T>(
    call: impl Future<Output = Result<T, DeviceError>>,
) -> Result<T, DeviceError> {
    let outcome = AssertUnwindSafe(call).catch_unwind().await;
    outcome.unwrap_or_else(|panic| Err(DeviceError::panicked(&*panic)))
}

/// The memory of submissions whose end nobody has seen. It outlives the device, and if that could
/// not be drained, it is never freed.
pub(super) struct Quarantine<D: Device> {
    held: RefCell<Vec<InFlight<D>>>,
    pub(super) is_for_good: Cell<bool>,
}

/// Memory that a device may be using. Dropping it puts it in quarantine.
pub(super) struct Lent<D: Device> {
    memory: Option<InFlight<D>>,
    quarantine: Rc<Quarantine<D>>,
}

impl<D: Device> Quarantine<D> {
    pub(super) fn new() -> Rc<Self> {
        Rc::new(Self { held: RefCell::default(), is_for_good: false.into() })
    }

    pub(super) fn lend(self: &Rc<Self>, memory: InFlight<D>) -> Lent<D> {
        Lent { memory: Some(memory), quarantine: self.clone() }
    }
}

impl<D: Device> Lent<D> {
    /// The device is known to be done with it.
    pub(super) fn reclaim(mut self) -> InFlight<D> {
        self.memory.take().expect("only this and the drop take it")
    }
}

impl<D: Device> Drop for Lent<D> {
    fn drop(&mut self) {
        self.quarantine.held.borrow_mut().extend(self.memory.take());
    }
}

impl<D: Device> Drop for Quarantine<D> {
    fn drop(&mut self) {
        if self.is_for_good.get() {
            std::mem::forget(self.held.take());
        }
    }
}
