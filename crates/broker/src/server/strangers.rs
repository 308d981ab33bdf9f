//! The connections that have shown no token. When there are too many, the oldest makes way: a peer
//! needs only a moment to show one, so connections that are merely held open cannot keep it out.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::oneshot;

const STRANGERS: usize = 2048;

#[derive(Clone, Default)]
pub(super) struct Strangers(Arc<Mutex<BTreeMap<u64, oneshot::Sender<()>>>>);

/// One's place among them, which it gives up by dropping this.
pub(super) struct Stranger(Strangers, u64);

impl Strangers {
    fn all(&self) -> MutexGuard<'_, BTreeMap<u64, oneshot::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A place for the connection with this number, and what tells it to make way.
    pub(super) fn enter(&self, serial: u64) -> (Stranger, oneshot::Receiver<()>) {
        if self.all().len() >= STRANGERS {
            self.evict();
        }
        let (evict, evicted) = oneshot::channel();
        self.all().insert(serial, evict);
        (Stranger(self.clone(), serial), evicted)
    }

    /// Closes the oldest, unless there is none.
    pub(super) fn evict(&self) -> bool {
        self.all().pop_first().is_some_and(|(_, evict)| evict.send(()).is_ok())
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        self.0.all().remove(&self.1);
    }
}
