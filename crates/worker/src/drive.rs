//! Does what a worker decides: its socket, its engines and its timer.

use std::{
    convert::Infallible,
    future::poll_fn,
    task::{Context, Poll},
};

use futures::{FutureExt, future::LocalBoxFuture};
use pitchin_core::{
    link::Link,
    wire::{FromWorker, Purpose, ToWorker},
};
use pitchin_net::{Dialer, Instant};

use crate::{Action, Config, Event, Supervisor, Worker};

type Connection = pitchin_net::Connection<FromWorker, ToWorker>;

/// Why a worker has stopped.
#[derive(Debug, thiserror::Error)]
pub enum WorkError {
    /// The broker will not have it, or is not the one that the link names.
    #[error(transparent)]
    Broker(#[from] pitchin_net::Error),
    /// Its last device was lost and could not be opened again.
    #[error("no device is left to work with")]
    NoDevice,
}

/// Lends `devices` to the broker at `link` until the future is dropped, reconnecting as needed.
pub async fn work(
    link: Link,
    config: Config,
    devices: Vec<Supervisor>,
    mut observe: impl FnMut(Event),
) -> Result<Infallible, WorkError> {
    let profiles = devices.iter().map(|device| device.profile().clone()).collect();
    let worker = Worker::new(config, profiles, Instant::now());
    let mut dialer = Dialer::new(link, Purpose::Work);
    let broker = Broker::Dialing(dialer.dial());
    let mut driver = Driver { worker, devices, dialer, broker, timer: None };
    loop {
        poll_fn(|cx| driver.poll_input(cx)).await?;
        driver.act(&mut observe);
        if !driver.worker.has_device() {
            return Err(WorkError::NoDevice);
        }
    }
}

enum Broker {
    Dialing(LocalBoxFuture<'static, Result<Connection, pitchin_net::Error>>),
    Connected(Box<Connection>),
}

struct Driver {
    worker: Worker,
    devices: Vec<Supervisor>,
    dialer: Dialer,
    broker: Broker,
    timer: Option<(Instant, LocalBoxFuture<'static, ()>)>,
}

impl Driver {
    /// Hands the worker one thing that has happened.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), pitchin_net::Error>> {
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

    fn act(&mut self, observe: &mut impl FnMut(Event)) {
        while let Some(action) = self.worker.poll_action() {
            match (action, &mut self.broker) {
                (Action::Send(message), Broker::Connected(connection)) => connection.send(&message),
                (Action::Send(_), Broker::Dialing(_)) => {}
                (Action::Command(device, command), _) => self.devices[device].send(command),
                (Action::Restart(device), _) => self.devices[device].restart(),
                (Action::Stop(device), _) => self.devices[device].stop(),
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
