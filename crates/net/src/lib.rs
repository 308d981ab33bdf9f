//! A connection to a broker, the clock and randomness: all that workers and submitters need of the
//! platform, the same natively and in a browser.

#[cfg_attr(target_arch = "wasm32", path = "browser.rs")]
#[cfg_attr(not(target_arch = "wasm32"), path = "native.rs")]
mod platform;
#[cfg(not(target_arch = "wasm32"))]
mod tls;

use std::{
    future::poll_fn,
    marker::PhantomData,
    pin::pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{self, Either, LocalBoxFuture},
};
use pitchin_core::{
    backoff::Backoff,
    link::Link,
    wire::{self, Cause, Greeting, HEARTBEAT, Hello, Purpose, Refusal},
};
use serde::{Serialize, de::DeserializeOwned};
pub use web_time::Instant;

use crate::platform::Socket;
pub use crate::platform::sleep;

/// The longest that reaching a broker and being greeted may take.
const HANDSHAKE: Duration = Duration::from_secs(15);
/// A connection that brings nothing for this long is dead. A full blob fits in it at 70 KiB/s.
const SILENCE: Duration = HEARTBEAT.saturating_mul(6);

/// Why there is no connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The broker cannot be reached, or no longer.
    #[error("{0}")]
    Lost(String),
    /// What answers is not the broker that the link names.
    #[error("{0}")]
    Untrusted(String),
    /// The broker said no.
    #[error("the broker refused: {0}")]
    Refused(#[from] Refusal),
}

impl Error {
    /// Whether trying again can help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Refused(Refusal { cause: Cause::Busy, .. }))
    }

    fn lost(reason: impl ToString) -> Self {
        Self::Lost(reason.to_string())
    }
}

/// A random number from the operating system or the browser.
pub fn random() -> u64 {
    getrandom::u64().expect("every supported platform has a source of randomness")
}

/// Opens connections to one broker, ever more slowly while they keep failing.
pub struct Dialer {
    link: Link,
    purpose: Purpose,
    backoff: Backoff,
    last_attempt: Option<Instant>,
}

impl Dialer {
    /// A connection that lasted this long shows that the trouble before it is over.
    const STABLE: Duration = Duration::from_secs(20);

    /// Does not connect yet.
    pub fn new(link: Link, purpose: Purpose) -> Self {
        Self { link, purpose, backoff: Backoff::new(random()), last_attempt: None }
    }

    /// Makes one attempt. Every attempt but the first begins with a wait.
    pub fn dial<Out, In>(&mut self) -> LocalBoxFuture<'static, Result<Connection<Out, In>, Error>>
    where
        Out: 'static,
        In: 'static,
    {
        let delay = self.last_attempt.map(|attempt| {
            if attempt.elapsed() > Self::STABLE {
                self.backoff.reset();
            }
            self.backoff.next_delay()
        });
        self.last_attempt = Some(Instant::now() + delay.unwrap_or_default());
        let (link, purpose) = (self.link.clone(), self.purpose);
        Box::pin(async move {
            if let Some(delay) = delay {
                sleep(delay).await;
            }
            match future::select(pin!(greet(&link, purpose)), pin!(sleep(HANDSHAKE))).await {
                Either::Left((socket, _)) => Ok(Connection::new(socket?)),
                Either::Right(_) => Err(Error::Lost(format!("{} does not answer", link.url))),
            }
        })
    }
}

async fn greet(link: &Link, purpose: Purpose) -> Result<Socket, Error> {
    let mut socket = Socket::open(link).await.map_err(|error| match error {
        Error::Lost(reason) => Error::Lost(format!("cannot reach {}: {reason}", link.url)),
        other => other,
    })?;
    socket.send(wire::encode(&Hello { version: wire::VERSION, token: link.token, purpose }));
    let greeting = poll_fn(|cx| socket.poll_receive(cx)).await?;
    wire::decode::<Greeting>(&greeting).map_err(Error::lost)??;
    Ok(socket)
}

/// A greeted connection that sends `Out` and receives `In`.
pub struct Connection<Out, In> {
    socket: Socket,
    silence: LocalBoxFuture<'static, ()>,
    heard: bool,
    messages: PhantomData<fn(Out) -> In>,
}

impl<Out, In> Connection<Out, In> {
    fn new(socket: Socket) -> Self {
        Self { socket, silence: sleep(SILENCE).boxed_local(), heard: false, messages: PhantomData }
    }
}

impl<Out: Serialize, In: DeserializeOwned> Connection<Out, In> {
    /// Queues a message, which goes out while the caller receives. The protocol's windows are what
    /// bounds the queue.
    pub fn send(&mut self, message: &Out) {
        self.socket.send(wire::encode(message));
    }

    /// Polls for the next message.
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<In, Error>> {
        if let Poll::Ready(bytes) = self.socket.poll_receive(cx) {
            self.heard = true;
            return Poll::Ready(wire::decode(&bytes?).map_err(Error::lost));
        }
        loop {
            ready!(self.silence.poll_unpin(cx));
            self.silence = sleep(SILENCE).boxed_local();
            if !std::mem::take(&mut self.heard) {
                return Poll::Ready(Err(Error::lost("the broker has gone silent")));
            }
        }
    }

    /// The next message. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<In, Error> {
        poll_fn(|cx| self.poll_receive(cx)).await
    }
}
