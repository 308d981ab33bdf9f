//! Tells how a job is going, and how it went.

use std::time::Instant;

use pitchin_client::Event;
use pitchin_core::{
    Plan,
    id::JobId,
    job::{Contribution, Ending, Phase, Status},
    task, text,
};
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    console::{self, Progress, Unit, counted},
    failure::Failure,
};

/// The progress bar, and each notice once.
pub(super) struct Display {
    progress: Progress,
    notices: Vec<String>,
    hindrance: String,
    /// Gets the reasons why no device can run the job, if no other device will come.
    give_up: Option<UnboundedSender<String>>,
}

impl Display {
    pub(super) fn new(give_up: Option<UnboundedSender<String>>) -> Self {
        Self { progress: Progress::new(), notices: Vec::new(), hindrance: String::new(), give_up }
    }

    pub(super) fn show(&mut self, event: Event<'_>) {
        match event {
            Event::Uploading { bytes, total } => {
                self.progress.show("uploading", Unit::Bytes, bytes, total, "")
            }
            Event::Downloading { bytes, total } => {
                self.progress.show("downloading", Unit::Bytes, bytes, total, "")
            }
            Event::Reconnecting(reason) => self.hindered(format!("{reason}; trying again")),
            Event::Status(status) => self.status(status),
        }
    }

    fn status(&mut self, Status { items, done, notices, phase, .. }: &Status) {
        for notice in notices {
            if !self.notices.contains(notice) {
                console::notice(notice);
                self.notices.push(notice.clone());
            }
        }
        let (devices, hindrance) = match (phase, &self.give_up) {
            (Phase::Uploading | Phase::Ended(_), _) => return,
            (Phase::Waiting { reasons }, Some(give_up)) => {
                if !reasons.is_empty() {
                    _ = give_up.send(reasons.join("\n  "));
                }
                return;
            }
            (Phase::Waiting { reasons }, None) => (0, waiting(reasons)),
            (Phase::Running { devices }, _) => (*devices, String::new()),
        };
        self.hindered(hindrance);
        let remark = format!("on {}", counted(devices as u64, "device"));
        self.progress.show("computing", Unit::Items, *done, *items, &remark);
    }

    fn hindered(&mut self, hindrance: String) {
        if hindrance != self.hindrance && !hindrance.is_empty() {
            console::notice(&hindrance);
        }
        self.hindrance = hindrance;
    }
}

pub(super) fn waiting(reasons: &[String]) -> String {
    match reasons {
        [] => "waiting for a worker to connect".into(),
        _ => format!("waiting for a device that can run the job:\n  {}", reasons.join("\n  ")),
    }
}

/// How an item failed, in full. `item` is what it is called.
pub(super) fn item_failure(
    item: &str,
    task::Failure { verdict, stderr, .. }: &task::Failure,
) -> String {
    let (verdict, stderr) = (text::one_line(&verdict.to_string()), console::readable(stderr));
    match stderr.trim_end() {
        "" => format!("{item} {verdict}"),
        stderr => format!("{item} {verdict}; its standard error:\n{stderr}"),
    }
}

/// What came of a job, or of the successive jobs of a pipe.
pub(super) struct Report {
    started: Instant,
    job: Option<JobId>,
    items: u64,
    tasks: u64,
    workers: Vec<Contribution>,
    /// The items that failed, if the job keeps going.
    failures: Option<u64>,
    /// The items that it took to fill a list, if the job stops there.
    searched: Option<u64>,
    /// How often a run did not write a file that was wanted.
    pub(super) missing: u64,
    /// The flag that tries the failed items again.
    pub(super) retry: Option<String>,
}

impl Report {
    pub(super) fn start() -> Self {
        let (job, items, tasks, workers, failures, searched, missing, retry) = Default::default();
        Self {
            started: Instant::now(),
            job,
            items,
            tasks,
            workers,
            failures,
            searched,
            missing,
            retry,
        }
    }

    /// Takes in a job's last status, unless the job is not done. `describe` names an item.
    pub(super) fn add(
        &mut self,
        plan: &Plan,
        status: &Status,
        describe: impl Fn(u64) -> String,
    ) -> Result<(), Failure> {
        let summary = match &status.phase {
            Phase::Ended(Ending::Done(summary)) => summary,
            Phase::Ended(Ending::Failed(reason)) => {
                return Err(Failure::Job(format!("the job failed: {reason}")));
            }
            Phase::Ended(Ending::ItemFailed(failure)) => {
                let why = item_failure(&describe(failure.item), failure);
                return Err(Failure::Job(format!("the job failed: {why}")));
            }
            _ => return Err(Failure::job("the job was cancelled")),
        };
        self.job = Some(status.job);
        (self.items, self.tasks) = (self.items + status.items, self.tasks + summary.tasks);
        self.failures = plan.keep_going.then(|| self.failures.unwrap_or(0) + status.ready.failures);
        self.searched =
            plan.list.as_ref().and_then(|list| list.stop_after).map(|_| status.ready.items);
        let earlier = self.workers.len();
        for part in &summary.workers {
            let is_same =
                |own: &&mut Contribution| own.name == part.name && own.device == part.device;
            match self.workers[..earlier].iter_mut().find(is_same) {
                Some(own) => own.items += part.items,
                None => self.workers.push(part.clone()),
            }
        }
        Ok(())
    }

    /// Prints the summary, and fails if some items did.
    pub(super) fn conclude(self, json: bool) -> Result<(), Failure> {
        let Self { started, job, items, tasks, workers, failures, searched, missing, retry } = self;
        let seconds = started.elapsed().as_secs_f64();
        if json {
            let job = job.map(|job| job.to_string());
            let mut summary = json!({ "job": job, "items": items, "tasks": tasks, "seconds": seconds, "workers": workers });
            for (key, count) in [("failures", failures), ("searched", searched)] {
                count.into_iter().for_each(|count| summary[key] = count.into());
            }
            console::print_json(&summary);
        } else {
            let first = searched.filter(|&searched| searched < items);
            let first =
                first.map(|first| format!("the first {} of ", indicatif::HumanCount(first)));
            let (first, items) = (first.unwrap_or_default(), counted(items, "item"));
            console::say(format_args!(
                "done in {seconds:.1} s: {first}{items} in {}",
                counted(tasks, "task")
            ));
            let parts = workers.iter().map(|part| {
                [format!("  {}", part.name), part.device.clone(), counted(part.items, "item")]
            });
            console::table(parts).lines().for_each(console::say);
        }
        verdict(items, failures.unwrap_or(0), missing, retry)
    }
}

/// Whether results that have been written are all that was asked for.
pub(super) fn verdict(
    items: u64,
    failures: u64,
    missing: u64,
    retry: Option<String>,
) -> Result<(), Failure> {
    let items = counted(items, "item");
    let retry = retry.map(|flag| format!("; to try those again: {flag}")).unwrap_or_default();
    match (failures, missing) {
        (0, 0) => Ok(()),
        (0, _) => Err(Failure::Job(format!(
            "--out asks for {} that no run wrote, or that two did",
            counted(missing, "file")
        ))),
        _ => Err(Failure::Job(format!(
            "{} of {items} failed{retry}",
            indicatif::HumanCount(failures)
        ))),
    }
}
