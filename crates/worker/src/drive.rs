//! Does what a worker decides: its socket, its engines, its cache and its timer.

use std::{
    collections::VecDeque,
    future::poll_fn,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, future::LocalBoxFuture, stream::Fuse};
use pitchin_core::{
    blob::BlobHash,
    link::Link,
    wire::{FromWorker, Purpose, ToWorker},
};
use pitchin_net::{Dialer, Instant};

use crate::{Action, Cache, Config, Control, Event, Supervisor, Worker};

type Connection = pitchin_net::Connection<FromWorker, ToWorker>;

/// Lends `devices` to the broker at `link` until `controls` say to stop, reconnecting as needed.
/// It fails if the broker will not have it, or is not the one that the link names.
pub async fn work(
    link: Link,
    config: Config,
    devices: Vec<Supervisor>,
    cache: Option<Cache>,
    controls: impl Stream<Item = Control> + Unpin,
    mut observe: impl FnMut(Event),
) -> Result<(), pitchin_net::Error> {
    let profiles = devices.iter().map(|device| device.profile().clone()).collect();
    let cache_bytes = cache.as_ref().map_or(0, Cache::most_bytes);
    let worker = Worker::new(config, profiles, cache_bytes, Instant::now());
    let mut dialer = Dialer::new(link, Purpose::Work);
    let broker = Broker::Dialing(dialer.dial());
    let (controls, errands) = (controls.fuse(), VecDeque::new());
    let mut driver =
        Driver { worker, devices, controls, cache, errands, dialer, broker, timer: None };
    while !driver.worker.has_stopped(Instant::now()) {
        poll_fn(|cx| driver.poll_input(cx)).await?;
        driver.act(&mut observe);
    }
    for errand in driver.errands {
        errand.await;
    }
    Ok(())
}

enum Broker {
    Dialing(LocalBoxFuture<'static, Result<Connection, pitchin_net::Error>>),
    Connected(Box<Connection>),
}

/// Something that the cache does, and its answer if it was asked for a blob.
type Errand = LocalBoxFuture<'static, Option<(BlobHash, Option<Bytes>)>>;

struct Driver<C> {
    worker: Worker,
    devices: Vec<Supervisor>,
    controls: Fuse<C>,
    cache: Option<Cache>,
    /// Done one by one. A blob is looked for before it is fetched, so few can wait to be written.
    errands: VecDeque<Errand>,
    dialer: Dialer,
    broker: Broker,
    timer: Option<(Instant, LocalBoxFuture<'static, ()>)>,
}

impl<C: Stream<Item = Control> + Unpin> Driver<C> {
    /// Hands the worker one thing that has happened.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), pitchin_net::Error>> {
        if let Poll::Ready(Some(control)) = self.controls.poll_next_unpin(cx) {
            self.worker.handle_control(control, Instant::now());
            return Poll::Ready(Ok(()));
        }
        while let Some(Poll::Ready(answer)) = self.errands.front_mut().map(|it| it.poll_unpin(cx)) {
            self.errands.pop_front();
            if let Some((hash, bytes)) = answer {
                self.worker.handle_recalled(hash, bytes, Instant::now());
                return Poll::Ready(Ok(()));
            }
        }
        for (index, device) in self.devices.iter_mut().enumerate() {
            if let Poll::Ready(report) = device.poll_report(cx) {
                self.worker.handle_report(index, report, Instant::now());
                return Poll::Ready(Ok(()));
            }
        }
        if self.timer.take_if(|(_, timer)| timer.poll_unpin(cx).is_ready()).is_some() {
            self.worker.handle_timeout(Instant::now());
            return Poll::Ready(Ok(()));
        }
        self.poll_broker(cx).map(|outcome| match outcome {
            Err(error) if error.is_transient() => {
                self.worker.handle_disconnected(error.to_string());
                self.broker = Broker::Dialing(self.dialer.dial());
                Ok(())
            }
            other => other,
        })
    }

    fn poll_broker(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), pitchin_net::Error>> {
        match &mut self.broker {
            Broker::Dialing(dialing) => {
                self.broker = Broker::Connected(Box::new(futures::ready!(dialing.poll_unpin(cx))?));
                self.worker.handle_connected();
            }
            Broker::Connected(connection) => {
                let message = futures::ready!(connection.poll_receive(cx))?;
                self.worker.handle_message(message, Instant::now())?;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn with_cache<F>(&mut self, errand: impl FnOnce(Cache) -> F)
    where
        F: Future<Output = Option<(BlobHash, Option<Bytes>)>> + 'static,
    {
        self.errands.extend(self.cache.clone().map(|cache| errand(cache).boxed_local()));
    }

    fn act(&mut self, observe: &mut impl FnMut(Event)) {
        while let Some(action) = self.worker.poll_action() {
            match (action, &mut self.broker) {
                (Action::Send(message), Broker::Connected(connection)) => connection.send(&message),
                (Action::Send(_), Broker::Dialing(_)) => {}
                (Action::Command(device, command), _) => self.devices[device].send(command),
                (Action::Restart(device), _) => self.devices[device].restart(),
                (Action::Stop(device), _) => self.devices[device].stop(),
                (Action::Recall(hash, size), _) => {
                    self.with_cache(async move |cache| {
                        Some((hash, cache.recall(hash, size).await))
                    });
                }
                (Action::Keep(bytes), _) => self.with_cache(async |cache| {
                    cache.keep(bytes).await;
                    None
                }),
                (Action::Tell(event), _) => observe(event),
            }
        }
        // A timer that fires early does no harm, so one is replaced only by a sooner one.
        if let Some(due) = self.worker.poll_timeout()
            && self.timer.as_ref().is_none_or(|(armed, _)| due < *armed)
        {
            let wait = due.saturating_duration_since(Instant::now());
            self.timer = Some((due, pitchin_net::sleep(wait).boxed_local()));
        }
    }
}
