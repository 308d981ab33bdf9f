//! Holds a device's engine, and replaces it with a fresh one when asked.

use std::task::{Context, Poll};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{self, UnboundedReceiver, UnboundedSender},
    stream::{self, LocalBoxStream},
};
use pitchin_core::Profile;
use pitchin_device::{Device, DeviceError};

use crate::engine::{self, Command, Report};

/// Starts an engine that obeys these commands. Dropping its reports stops it.
pub type Launch = Box<dyn Fn(UnboundedReceiver<Command>) -> LocalBoxStream<'static, Report>>;

/// Engines in this process, on devices that `open` gives. Each runs while its reports are polled,
/// so nothing can end one that blocks.
pub fn in_process<D: Device, F>(open: impl Fn() -> F + 'static, memory_bytes: u64) -> Launch
where
    F: Future<Output = Result<D, DeviceError>> + 'static,
{
    Box::new(move |commands| {
        let ((sender, reports), device) = (mpsc::unbounded(), open());
        let engine = async move {
            let report = |report| _ = sender.unbounded_send(report);
            engine::run(device.await, memory_bytes, commands, report).await;
        };
        stream::select(reports, engine.into_stream().filter_map(async |()| None)).boxed_local()
    })
}

/// A device that has passed its self-test, and the means to open it again.
pub struct Supervisor {
    profile: Profile,
    launch: Launch,
    commands: UnboundedSender<Command>,
    reports: LocalBoxStream<'static, Report>,
}

impl Supervisor {
    /// Starts an engine, and waits for its self-test. The error says why the device is unusable.
    pub async fn start(launch: Launch) -> Result<Self, String> {
        let (commands, receiver) = mpsc::unbounded();
        let mut reports = launch(receiver);
        match reports.next().await {
            Some(Report::Ready(profile)) => Ok(Self { profile, launch, commands, reports }),
            Some(Report::Stopped(reason)) => Err(reason),
            _ => Err("it stopped before its self-test".into()),
        }
    }

    /// What the device can do.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Stops the engine, and what it was told is lost with it.
    pub fn stop(&mut self) {
        self.reports = stream::pending().boxed_local();
    }

    /// Replaces the engine with a fresh one, which reports its self-test first.
    pub fn restart(&mut self) {
        self.stop();
        let (commands, receiver) = mpsc::unbounded();
        (self.commands, self.reports) = (commands, (self.launch)(receiver));
    }

    /// Tells the engine something.
    pub fn send(&self, command: Command) {
        // An engine that no longer listens says so in its last report.
        _ = self.commands.unbounded_send(command);
    }

    /// The engine's next report. One in this process runs only while this is polled.
    pub fn poll_report(&mut self, cx: &mut Context<'_>) -> Poll<Report> {
        match self.reports.poll_next_unpin(cx) {
            Poll::Ready(Some(report)) => Poll::Ready(report),
            Poll::Ready(None) => {
                self.reports = stream::pending().boxed_local();
                Poll::Pending
            }
            Poll::Pending => Poll::Pending,
        }
    }
}
