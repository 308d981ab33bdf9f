//! A GPU's queue, which takes work at once or a slice at a time, and says when it is done.

use std::{
    collections::VecDeque,
    rc::Rc,
    sync::{Arc, OnceLock},
};

use futures::{FutureExt, future::LocalBoxFuture, lock::Mutex};
use wgpu::CommandBuffer;

use super::platform::Poller;
use crate::DeviceError;

/// With one slice behind the one that runs, the GPU never waits for the host.
const SLICES_AT_ONCE: usize = 2;

/// Resolves once the queue has finished all that it held at some moment.
type Idle = LocalBoxFuture<'static, Result<(), DeviceError>>;

#[derive(Clone)]
pub(super) struct Queue {
    pub(super) raw: wgpu::Queue,
    poller: Poller,
    /// Why the device is lost, once it is. An error that no scope caught counts as a loss.
    pub(super) lost: Arc<OnceLock<String>>,
    /// The latest slices. Whoever holds the lock has more to submit.
    slices: Rc<Mutex<VecDeque<Idle>>>,
}

impl Queue {
    pub(super) fn new(device: &wgpu::Device, raw: wgpu::Queue) -> Self {
        let lost = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (lost.clone(), lost.clone());
        device.set_device_lost_callback(move |_, message| drop(on_loss.set(message)));
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(error.to_string()))));
        Self { raw, poller: Poller::new(device), lost, slices: Rc::default() }
    }

    pub(super) fn submit(&self, commands: impl IntoIterator<Item = CommandBuffer>) -> Idle {
        let finished = self.poller.wait(&self.raw, self.raw.submit(commands));
        let lost = self.lost.clone();
        async move {
            let outcome = finished.await;
            lost.get().cloned().map_or(outcome, Err).map_err(DeviceError::Lost)
        }
        .boxed_local()
    }

    /// Submits each slice when the GPU is about to need it, and waits for the last.
    pub(super) async fn trickle(&self, slices: Vec<Vec<CommandBuffer>>) -> Result<(), DeviceError> {
        let mut latest = self.slices.lock().await;
        for slice in slices {
            if latest.len() == SLICES_AT_ONCE
                && let Some(oldest) = latest.pop_front()
            {
                oldest.await?;
            }
            slice.into_iter().for_each(|commands| _ = self.raw.submit([commands]));
            latest.push_back(self.submit([]));
        }
        drop(latest);
        self.submit([]).await
    }
}
