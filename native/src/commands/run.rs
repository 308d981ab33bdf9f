//! `pitchin run`

use std::time::{Duration, Instant};

use futures::future;
use pitchin_broker::{Durability, Options, Server};
use pitchin_client::{Client, Event, Job, files::Files};
use pitchin_core::{
    id::{JobId, WorkerId},
    job::{Phase, Status, Summary},
    link::Link,
};
use pitchin_worker::Config;
use serde_json::json;
use tokio::sync::mpsc;

use super::serve;
use crate::{
    args::{self, Hardware},
    child::admit::Admitter,
    console::{self, Progress, Unit},
    failure::Failure,
    hardware,
};

pub(crate) async fn run(args: args::Run, json: bool) -> Result<(), Failure> {
    let (started, admitter) = (Instant::now(), Admitter::default());
    let (request, program, kernel) = super::admit(args.job, &admitter).await?;
    let (job, mut files) = request.prepare(program, &kernel).map_err(Failure::input)?;
    if request.outputs.is_empty() {
        console::notice("no --out is given, so the job's results will not be kept");
    }
    let (status, summary) = match args.broker {
        Some(link) => {
            drop(admitter);
            run_on_pool(link, &job, &mut files).await?
        }
        None => run_here(args.hardware, args.share, admitter, &job, &mut files).await?,
    };
    files.persist().map_err(Failure::job)?;
    conclude(&status, &summary, started.elapsed(), json);
    Ok(())
}

async fn run_on_pool(
    link: Link,
    job: &Job,
    files: &mut Files,
) -> Result<(Status, Summary), Failure> {
    let mut client = Client::connect(link).await?;
    // A job may be running before the broker has acknowledged it.
    let (mut farewell, mut display) = (Farewell(Some(job.id)), Display::new());
    let outcome = client
        .run(job, files, |event| {
            if matches!(event, Event::Downloading { .. }) {
                farewell.0 = None;
            }
            display.show(event);
        })
        .await;
    farewell.0 = None;
    Ok(outcome?)
}

/// Says how to cancel a job, if the run is dropped while the pool has it.
struct Farewell(Option<JobId>);

impl Drop for Farewell {
    fn drop(&mut self) {
        if let Some(job) = self.0 {
            console::say(format_args!(
                "\nThe pool keeps the job. To end it: pitchin job cancel {job} --broker LINK"
            ));
        }
    }
}

/// Runs a job with a broker and a worker of its own, which last as long as it does.
async fn run_here(
    choice: Hardware,
    share: bool,
    admitter: Admitter,
    job: &Job,
    files: &mut Files,
) -> Result<(Status, Summary), Failure> {
    let folder = tempfile::tempdir()
        .map_err(|error| Failure::job(format!("cannot make a scratch folder: {error}")))?;
    let options = serve::options(serve::address(share, 0), folder.path().into(), admitter);
    let server = Server::bind(Options { durability: Durability::Scratch, ..options })
        .await
        .map_err(Failure::job)?;
    let link = server.local_admin();
    let devices = match hardware::open(choice, hardware::memory_bytes() / 2).await {
        Err(Failure::Job(reason)) if share => {
            console::notice(reason);
            Vec::new()
        }
        devices => devices?,
    };
    if share {
        console::invite(&server.invite());
    }

    let work = async {
        if devices.is_empty() {
            return future::pending().await;
        }
        let config = Config {
            id: WorkerId(pitchin_net::random()),
            name: hardware::host_name(),
            intensity: 100,
        };
        pitchin_worker::work(link.clone(), config, devices, drop).await
    };
    // With nobody else to wait for, a job that no device here can take is over.
    let (give_up, mut hopeless) = mpsc::unbounded_channel();
    let mut display = Display::new();
    let observe = |event: Event<'_>| match event {
        Event::Status(Status { phase: Phase::Waiting { reasons }, notices, .. }) if !share => {
            display.notices(notices);
            if !reasons.is_empty() {
                _ = give_up.send(reasons.join("\n  "));
            }
        }
        event => display.show(event),
    };
    let submit = async { Client::connect(link.clone()).await?.run(job, files, observe).await };
    tokio::select! {
        outcome = submit => Ok(outcome?),
        Some(reasons) = hopeless.recv() => Err(Failure::Job(format!("no device here can run the job:\n  {reasons}"))),
        Err(error) = work => Err(error.into()),
        Err(error) = server.run() => Err(Failure::job(error)),
    }
}

/// The progress bar, and each notice once.
struct Display {
    progress: Progress,
    notices: usize,
    hindrance: String,
}

impl Display {
    fn new() -> Self {
        Self { progress: Progress::new(), notices: 0, hindrance: String::new() }
    }

    fn show(&mut self, event: Event<'_>) {
        match event {
            Event::Uploading { bytes, total } => {
                self.progress.show("uploading", Unit::Bytes, bytes, total, "")
            }
            Event::Downloading { bytes, total } => {
                self.progress.show("downloading", Unit::Bytes, bytes, total, "")
            }
            Event::Reconnecting(reason) => self.hindered(format!("{reason}; trying again")),
            Event::Status(Status { items, done, notices, phase, .. }) => {
                self.notices(notices);
                let (devices, hindrance) = match phase {
                    Phase::Waiting { reasons } if reasons.is_empty() => {
                        (0, "waiting for a worker to connect".into())
                    }
                    Phase::Waiting { reasons } => (
                        0,
                        format!(
                            "waiting for a device that can run the job:\n  {}",
                            reasons.join("\n  ")
                        ),
                    ),
                    Phase::Running { devices } => (*devices, String::new()),
                    Phase::Ended(_) => return,
                };
                self.hindered(hindrance);
                let remark = format!("on {}", console::counted(devices as u64, "device"));
                self.progress.show("computing", Unit::Items, *done, *items, &remark);
            }
        }
    }

    fn notices(&mut self, notices: &[String]) {
        notices.iter().skip(self.notices).for_each(console::notice);
        self.notices = self.notices.max(notices.len());
    }

    fn hindered(&mut self, hindrance: String) {
        if hindrance != self.hindrance && !hindrance.is_empty() {
            console::notice(&hindrance);
        }
        self.hindrance = hindrance;
    }
}

fn conclude(
    Status { job, items, .. }: &Status,
    Summary { tasks, workers }: &Summary,
    elapsed: Duration,
    json: bool,
) {
    let seconds = elapsed.as_secs_f64();
    if json {
        let job = job.to_string();
        console::print_json(
            &json!({ "job": job, "items": items, "tasks": tasks, "seconds": seconds, "workers": workers }),
        );
        return;
    }
    let (items, tasks) = (console::counted(*items, "item"), console::counted(*tasks, "task"));
    console::say(format_args!("done in {seconds:.1} s: {items} in {tasks}"));
    let parts = workers.iter().map(|part| {
        [format!("  {}", part.name), part.device.clone(), console::counted(part.items, "item")]
    });
    console::table(parts).lines().for_each(console::say);
}
