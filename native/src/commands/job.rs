//! `pitchin job`

use std::time::Duration;

use pitchin_client::{
    Client, Event, Labels, Outputs,
    data::DataError,
    files::{Collector, Wanted},
    results,
};
use pitchin_core::{
    Plan,
    id::{BufferIndex, JobId},
    job::{Ending, Listing, Phase, Standing, State, Status},
    text,
};
use serde_json::json;

use super::progress::{self, Display, Report};
use crate::{
    args::{self, JobCommand, Selector, Which},
    console::{self, Terminal, counted},
    failure::Failure,
};

struct Jobs {
    client: Client,
    json: bool,
}

/// Leaves a job's outputs with the broker.
struct Unwanted;

impl Outputs for Unwanted {
    fn wants(&self, _: BufferIndex) -> bool {
        false
    }

    fn write(&mut self, _: BufferIndex, _: &[u8]) -> Result<(), DataError> {
        Ok(())
    }
}

pub(crate) async fn job(args: args::Jobs, json: bool) -> Result<(), Failure> {
    let mut jobs = Jobs { client: super::connect(args.broker).await?, json };
    match args.command {
        JobCommand::List => jobs.list().await,
        JobCommand::Show(which) => jobs.show(which).await,
        JobCommand::Wait(which) => jobs.wait(which).await,
        JobCommand::Cancel(which) => jobs.cancel(which).await,
        JobCommand::Delete(which) => jobs.delete(which).await,
        JobCommand::Explain(which) => jobs.explain(which).await,
        JobCommand::Results(results) => jobs.results(results).await,
    }
}

fn fraction(done: u64, items: u64) -> String {
    format!("{} of {}", indicatif::HumanCount(done), counted(items, "item"))
}

fn ago(elapsed: Duration) -> String {
    format!("{} ago", indicatif::HumanDuration(elapsed))
}

impl Jobs {
    async fn select(&mut self, Which { id }: Which) -> Result<JobId, Failure> {
        let Selector::Id(id) = id else {
            let newest = self.client.list().await?.first().map(|listing| listing.job);
            return newest.ok_or_else(|| Failure::input("the broker has no jobs"));
        };
        Ok(id)
    }

    async fn list(&mut self) -> Result<(), Failure> {
        let jobs = self.client.list().await?;
        if self.json {
            let row = |Listing { job, name, state, items, done, failures, ended }: &Listing| {
                json!({
                    "job": job.to_string(), "name": name, "state": state, "items": items,
                    "done": done, "failures": failures,
                    "ended_seconds_ago": ended.map(|elapsed| elapsed.as_secs()),
                })
            };
            console::print_json(&jobs.iter().map(row).collect::<Vec<_>>());
        } else if jobs.is_empty() {
            console::say("the broker has no jobs");
        } else {
            let row = |Listing { job, name, state, items, done, failures, ended }: &Listing| {
                let failed = if *failures > 0 { format!(", {failures} failed") } else { "".into() };
                let (done, ended) = (fraction(*done, *items) + &failed, ended.map(ago));
                [
                    job.to_string(),
                    text::one_line(name),
                    state.to_string(),
                    done,
                    ended.unwrap_or_default(),
                ]
            };
            let head = ["JOB", "NAME", "STATE", "DONE", "ENDED"].map(String::from);
            console::print(console::table([head].into_iter().chain(jobs.iter().map(row))));
        }
        Ok(())
    }

    /// The job's labels, if its status needs them to name the item that failed.
    async fn labels_for(&mut self, plan: &Plan, status: &Status) -> Result<Labels, Failure> {
        match status.phase {
            Phase::Ended(Ending::ItemFailed(_)) => {
                Ok(self.client.labels(status.job, plan, |_| ()).await?)
            }
            _ => Ok(Labels::numbers(plan)),
        }
    }

    async fn show(&mut self, which: Which) -> Result<(), Failure> {
        let id = self.select(which).await?;
        let (name, plan) = self.client.describe(id).await?;
        let status = self.client.status(id).await?;
        let labels = self.labels_for(&plan, &status).await?;
        let Status { items, done, ready, notices, phase, .. } = &status;
        let (mut workers, mut tasks) = (&[][..], None);
        let reason = match phase {
            Phase::Waiting { reasons } => Some(progress::waiting(reasons)),
            Phase::Ended(Ending::Failed(reason)) => Some(reason.clone()),
            Phase::Ended(Ending::ItemFailed(failure)) => {
                Some(progress::item_failure(&labels.describe(failure.item, 0), failure))
            }
            Phase::Ended(Ending::Done(summary)) => {
                (workers, tasks) = (&summary.workers, Some(summary.tasks));
                None
            }
            _ => None,
        };
        let outputs: Vec<_> = Wanted::kept(&plan).map(|(_, name)| name).collect();
        let entries =
            plan.list.as_ref().map(|list| ready.entries.min(list.stop_after.unwrap_or(u64::MAX)));
        if self.json {
            console::print_json(&json!({
                "job": id.to_string(), "name": name, "state": phase.state(), "reason": reason,
                "items": items, "done": done, "failures": ready.failures, "entries": entries,
                "outputs": outputs, "notices": notices, "tasks": tasks, "workers": workers,
            }));
            return Ok(());
        }
        let facts = [
            ("job", Some(id.to_string())),
            ("name", Some(text::one_line(&name))),
            ("state", Some(phase.state().to_string())),
            ("done", Some(fraction(*done, *items))),
            ("failed", (ready.failures > 0).then(|| counted(ready.failures, "item"))),
            ("entries", entries.map(|entries| entries.to_string())),
            ("outputs", plan.command.is_none().then(|| text::names(outputs))),
        ];
        let facts = facts.into_iter().filter_map(|(key, fact)| Some([key.into(), fact?]));
        let parts = workers.iter().map(|part| {
            [
                "worker".into(),
                format!("{} ({}): {}", part.name, part.device, counted(part.items, "item")),
            ]
        });
        let notices = notices.iter().map(|notice| ["notice".into(), notice.clone()]);
        let reason = reason.map(|reason| ["reason".into(), reason]);
        console::print(console::table(facts.chain(parts).chain(notices).chain(reason)));
        Ok(())
    }

    async fn wait(&mut self, which: Which) -> Result<(), Failure> {
        let (mut report, id) = (Report::start(), self.select(which).await?);
        let ((_, plan), mut display) = (self.client.describe(id).await?, Display::new(None));
        let status =
            self.client.follow(id, &plan, &mut Unwanted, |event| display.show(event)).await?;
        drop(display);
        let labels = self.labels_for(&plan, &status).await?;
        report.add(&plan, &status, |item| labels.describe(item, 0))?;
        report.conclude(self.json)
    }

    async fn cancel(&mut self, which: Which) -> Result<(), Failure> {
        let id = self.select(which).await?;
        let was_over = matches!(self.client.status(id).await?.phase, Phase::Ended(_));
        let state = match self.client.cancel(id).await?.phase {
            // Its end may be what could not be stored.
            Phase::Ended(Ending::Failed(reason)) if !was_over => {
                return Err(Failure::Job(format!("job {id} has failed: {reason}")));
            }
            phase => phase.state(),
        };
        if self.json {
            console::print_json(&json!({ "job": id.to_string(), "state": state }));
        } else {
            console::print(format_args!("job {id}: {state}"));
        }
        Ok(())
    }

    async fn delete(&mut self, which: Which) -> Result<(), Failure> {
        let id = self.select(which).await?;
        self.client.delete(id).await?;
        if self.json {
            console::print_json(&json!({ "job": id.to_string(), "state": "deleted" }));
        } else {
            console::print(format_args!("job {id}: deleted"));
        }
        Ok(())
    }

    async fn explain(&mut self, which: Which) -> Result<(), Failure> {
        let id = self.select(which).await?;
        let state = self.client.status(id).await?.phase.state();
        let devices = self.client.explain(id).await?;
        if self.json {
            console::print_json(
                &json!({ "job": id.to_string(), "state": state, "devices": devices }),
            );
            return Ok(());
        }
        console::print(format_args!("job {id}: {state}"));
        let row = |Standing { name, device, items, reason }: &Standing| {
            let holds = || format!("holds {}", counted(*items, "item"));
            [format!("  {name}"), device.clone(), reason.clone().unwrap_or_else(holds)]
        };
        match state {
            _ if !devices.is_empty() => console::print(console::table(devices.iter().map(row))),
            State::Uploading | State::Waiting | State::Running => {
                console::print("  no worker is connected")
            }
            _ => {}
        }
        Ok(())
    }

    async fn results(&mut self, args: args::Results) -> Result<(), Failure> {
        let id = self.select(args.which).await?;
        let (_, plan) = self.client.describe(id).await?;
        if args.outputs.is_empty() && args.failures.is_none() && plan.command.is_none() {
            let kept = text::names(Wanted::kept(&plan).map(|(_, name)| name));
            return Err(Failure::Input(format!(
                "say what to write with --out NAME=FILE; the job kept {kept}"
            )));
        }
        let status = self.client.status(id).await?;
        let state = status.phase.state();
        let (ready, is_snapshot) = match state {
            State::Done => (status.ready, false),
            State::Uploading => {
                return Err(Failure::Job(format!("the inputs of job {id} have not all arrived")));
            }
            _ if args.partial => self.client.snapshot(id, true).await?,
            _ => {
                let (is, or) = match state {
                    State::Failed => ("has failed", ""),
                    State::Cancelled => ("was cancelled", ""),
                    _ => ("is not done", "wait for it with `pitchin job wait`, or "),
                };
                let done = fraction(status.done, status.items);
                return Err(Failure::Job(format!(
                    "job {id} {is}, with {done} finished; {or}take what it has with --partial"
                )));
            }
        };
        let (ready, mut display) = (results::before_failure(&plan, ready), Display::new(None));
        let labels = self.client.labels(id, &plan, |event| display.show(event)).await?;
        let partial = (state != State::Done).then_some(ready.items);
        let wanted = Wanted {
            plan: &plan,
            outputs: &args.outputs,
            failures: args.failures.as_deref(),
            partial,
        };
        let mut collector = Collector::new(wanted, labels, Terminal::default())?;
        let observe = |event: Event<'_>| display.show(event);
        self.client.download(id, &plan, (&ready, is_snapshot), &mut collector, observe).await?;
        drop(display);
        let has_taken_all = collector.has_taken_all(&plan);
        let missing = collector.finish().map_err(Failure::job)?;

        status.notices.iter().for_each(console::notice);
        if partial.is_some() {
            let rest = if plan.is_each() || plan.list.is_some() {
                ""
            } else {
                ", and the rows of the others are zeroes"
            };
            let first = fraction(ready.items, status.items);
            console::notice(format_args!("these results cover the first {first}{rest}"));
        } else if has_taken_all && missing == 0 {
            // The results are safe either way. At worst, `run` fetches them again.
            _ = self.client.collected(id).await;
        }
        if self.json {
            console::print_json(&json!({
                "job": id.to_string(), "state": state, "items": status.items,
                "covered": ready.items, "failures": ready.failures,
            }));
        }
        progress::verdict(
            ready.items,
            if plan.keep_going { ready.failures } else { 0 },
            missing,
            None,
        )
    }
}
