//! The memory that connections hold, counted against their link's share and the whole broker's.
//!
//! A connection that would pass either is closed, and its peer dials again. Making it wait instead
//! would let peers that are each halfway through a message block one another for good.

use std::{
    collections::HashMap,
    io,
    pin::Pin,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use pitchin_core::{
    access::{Grant, InviteId},
    limits::MESSAGE_BYTES,
    text::Size,
    wire::{Cause, Refusal},
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::state::Caller;

/// The most that one connection may hold.
const CONNECTION_BYTES: u64 = 64 << 20;

/// The memory for all connections.
pub(super) struct Memory {
    all: Arc<Budget>,
    links: Mutex<HashMap<Option<InviteId>, Arc<Budget>>>,
}

/// A number of bytes that may be held at once, as part of a larger one.
pub(super) struct Budget {
    whose: &'static str,
    most: u64,
    held: AtomicU64,
    within: Option<Arc<Budget>>,
}

/// Bytes of a budget, which go back when it is dropped.
pub(super) struct Hold {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Memory {
    pub(super) fn new(bytes: u64) -> Self {
        Self { all: Budget::new("all connections", bytes, None), links: Mutex::default() }
    }

    /// The budget of a new connection. An admin's is part of no other, so that an admin always gets
    /// in to revoke a link.
    pub(super) fn budget(&self, caller: &Caller) -> Arc<Budget> {
        let parts = match *caller.grant {
            Grant::Admin => None,
            Grant::Volunteer => Some(2),
            Grant::Submitter | Grant::Visitor(_) => Some(8),
        };
        let mut links = self.links.lock().unwrap_or_else(PoisonError::into_inner);
        links.retain(|_, budget| Arc::strong_count(budget) > 1);
        let link = parts.map(|parts| {
            let (most, all) = (self.all.most / parts, Some(self.all.clone()));
            let new = || Budget::new("this link's connections", most, all);
            links.entry(caller.invite).or_insert_with(new).clone()
        });
        Budget::new("one connection", CONNECTION_BYTES, link)
    }
}

impl Budget {
    fn new(whose: &'static str, most: u64, within: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { whose, most, held: AtomicU64::new(0), within })
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |budget| budget.within.as_deref())
    }

    pub(super) fn hold(self: &Arc<Self>, bytes: u64) -> Result<Hold, Refusal> {
        let mut hold = Hold { budget: self.clone(), bytes: 0 };
        hold.reach(bytes).map(|()| hold)
    }
}

impl Hold {
    /// Grows to `bytes`, unless it has as many. A socket's buffers never shrink.
    pub(super) fn reach(&mut self, bytes: u64) -> Result<(), Refusal> {
        let more = bytes.saturating_sub(self.bytes);
        let mut full = None;
        for budget in self.budget.chain().filter(|_| more > 0) {
            if budget.held.fetch_add(more, Relaxed) + more > budget.most {
                full = full.or(Some(budget));
            }
        }
        self.bytes += more;
        full.map_or(Ok(()), |Budget { whose, most, .. }| {
            Err(Cause::Busy
                .because(format!("the broker has {} of memory for {whose}", Size(*most))))
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.budget.chain().for_each(|budget| _ = budget.held.fetch_sub(self.bytes, Relaxed));
    }
}

/// A stream whose reader holds what it has read of a message. Reading fails with a [`Refusal`] once
/// there is no memory for that.
pub(super) struct Intake<S> {
    stream: S,
    /// The bytes since the last whole message, which the reader sets back.
    pending: Arc<AtomicU64>,
    hold: Hold,
    is_counted: bool,
}

impl<S> Intake<S> {
    pub(super) fn new(stream: S, budget: &Arc<Budget>, pending: Arc<AtomicU64>) -> Self {
        Self { stream, pending, hold: Hold { budget: budget.clone(), bytes: 0 }, is_counted: true }
    }

    /// What is read from now on is thrown away.
    pub(super) fn stop_counting(&mut self) {
        self.is_counted = false;
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Intake<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if !self.is_counted {
            return Poll::Ready(Ok(()));
        }
        let read = (buffer.filled().len() - before) as u64;
        // A message in pieces and its largest piece are all that is kept, however many pings pass.
        let pending = (self.pending.fetch_add(read, Relaxed) + read).min(2 * MESSAGE_BYTES);
        Poll::Ready(self.hold.reach(pending).map_err(io::Error::other))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Intake<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
