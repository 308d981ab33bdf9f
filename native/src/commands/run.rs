//! `pitchin run`

use std::rc::Rc;

use clap::ValueEnum;
use pitchin_client::{
    Client, Error, Event,
    files::{Collector, Disk, JobFile, Placement},
    request::{Named, Prepared, RequestError, Tool},
};
use pitchin_core::{id::JobId, link::Link};
use serde_json::json;

use super::{
    load, local,
    pipe::Pipe,
    progress::{Display, Report},
};
use crate::{
    args::{self, Devices, Hardware},
    child::admit::Admitter,
    console::{self, Terminal},
    failure::Failure,
};

/// Where a job runs.
enum Venue {
    Pool(Link),
    Here { hardware: Hardware, share: bool },
}

/// A connection to a broker, and the progress bar for what goes over it.
struct Session {
    client: Client,
    display: Display,
    /// Whether the broker outlives this process.
    is_pool: bool,
}

pub(crate) async fn run(args: args::Run, json: bool) -> Result<(), Failure> {
    let (mut report, admitter) = (Report::start(), Admitter::default());
    let args::Run { job, broker, share, device, cores, watchdog } = args;
    let JobFile { request, placement } = load::read(job)?;
    let json = json || placement.json;
    let venue = match venue(broker, share, (device, cores, watchdog), placement)? {
        Venue::Here { .. } if request.detach => {
            return Err(RequestError::Needs(
                "--detach",
                "a broker to leave the job with: --broker LINK",
            )
            .into());
        }
        venue => venue,
    };
    let (tool, mut pipe) = (load::tool(&request)?, None);
    let prepared = match (&tool, &request.each) {
        (Some(tool), Some(each)) => tool.each(each)?,
        (Some(tool), None) if request.detach => tool.lines(&Pipe::open().rest().await?, 0)?,
        // The job of no lines never runs. It shows what is wrong before any input is waited for.
        (Some(tool), None) => tool.lines(&[], 0).inspect(|_| pipe = Some((tool, Pipe::open())))?,
        (None, _) => {
            let (passes, kernels) = load::kernels(&request, &admitter).await?;
            request.plan(&passes, &kernels, Rc::new(Disk))?
        }
    };
    let wanted = load::wanted(&request, &prepared);
    if let (Venue::Pool(link), true) = (&venue, request.detach) {
        wanted.check(&prepared.labels)?;
        return Session::open(link.clone()).await?.detach(prepared, json).await;
    }
    let mut collector = Collector::new(wanted, prepared.labels.clone(), Terminal::default())?;
    if request.each.as_ref().is_some_and(|each| each.value.is_retry(&Disk)) {
        collector.check_fresh()?;
    }
    if request.outputs.is_empty() && tool.is_none() {
        console::notice("no --out is given, so the job's results will not be kept");
    }

    let submit = async |mut session: Session| {
        let job = match pipe {
            Some((tool, pipe)) => {
                session.stream(tool, pipe, &mut collector, &mut report).await.map(|()| None)
            }
            None => session.run(prepared, true, &mut collector, &mut report).await.map(Some),
        };
        let job = job?;
        report.missing = collector.finish().map_err(Failure::job)?;
        // A run that asked for the wrong file can be put right without computing again.
        if let Some(job) = job.filter(|_| report.missing == 0) {
            session.collected(job).await;
        }
        Ok(())
    };
    match venue {
        Venue::Pool(link) => {
            drop(admitter);
            submit(Session::open(link).await?).await?;
        }
        Venue::Here { hardware, share } => {
            let here =
                async |client, display| submit(Session { client, display, is_pool: false }).await;
            local::with_pool(hardware, share, admitter, here).await?;
        }
    }
    let name = request.each.as_ref().map_or("line", |each| &each.name);
    report.retry = request.failures.as_ref().map(|file| format!("--each {name}=@{file}"));
    report.conclude(json)
}

/// Where the flags say to run or, as far as they do not, the job file.
fn venue(
    broker: Option<Link>,
    share: bool,
    (device, cores, watchdog): (Option<Devices>, Option<u16>, Option<bool>),
    file: Placement,
) -> Result<Venue, Failure> {
    fn parsed<T: ToString, U>(
        key: Option<Named<T>>,
        parse: impl Fn(&str) -> Result<U, &'static str>,
    ) -> Result<Option<U>, RequestError> {
        let parse = |Named { name, value, place }: Named<T>| {
            let invalid = |why| RequestError::Key(format!("`{name}` is not valid: {why}"));
            parse(&value.to_string()).map_err(|why| place.blame(invalid(why)))
        };
        key.map(parse).transpose()
    }
    let devices = |text: &str| Devices::from_str(text, true).or(Err("it takes auto, gpu or cpu"));
    let device = device.or(parsed(file.device, devices)?).unwrap_or_default();
    let cores = cores.or(parsed(file.cores, args::cores)?);
    let watchdog = watchdog.or(parsed(file.watchdog, args::yes_or_no)?);
    let hardware = Hardware { device, cores, watchdog };
    match (broker, file.broker) {
        (None, Some(_)) if file.share => {
            Err(Failure::input("a job has a `broker` or `share`, and not both"))
        }
        (Some(link), _) => Ok(Venue::Pool(link)),
        (None, Some(link)) if !share => Ok(Venue::Pool(link)),
        _ => Ok(Venue::Here { hardware, share: share || file.share }),
    }
}

impl Session {
    async fn open(link: Link) -> Result<Self, Failure> {
        Ok(Self {
            client: Client::connect(link).await?,
            display: Display::new(None),
            is_pool: true,
        })
    }

    /// Takes the id of the same job, if the pool has that, and says whether it does.
    async fn resume(
        &mut self,
        Prepared { job, inputs, .. }: &mut Prepared,
    ) -> Result<bool, Failure> {
        let found = self.client.find(job, inputs, |event| self.display.show(event)).await?;
        if let Some(id) = found {
            console::notice(format_args!(
                "resuming job {id}, which has the same program, inputs and settings"
            ));
            job.id = id;
        }
        Ok(found.is_some())
    }

    async fn detach(mut self, mut prepared: Prepared, json: bool) -> Result<(), Failure> {
        if !self.resume(&mut prepared).await? {
            let Prepared { job, inputs, .. } = &mut prepared;
            self.client.submit(job, inputs, |event| self.display.show(event)).await?;
        }
        drop(self);
        let job = prepared.job.id.to_string();
        prepared.job.plan.notices.iter().for_each(console::notice);
        if json {
            console::print_json(&json!({ "job": job }));
        } else {
            console::print(&job);
            let outputs =
                prepared.outputs.iter().map(|it| format!(" --out '{}={}'", it.name, it.value));
            let outputs = match outputs.collect::<String>() {
                none if none.is_empty() && prepared.job.plan.command.is_none() => {
                    " --out NAME=FILE".into()
                }
                stated => stated,
            };
            console::say(format_args!(
                "No file is written yet. To collect it: pitchin job results {job}{outputs} --broker LINK"
            ));
        }
        Ok(())
    }

    /// Sees one job to its end.
    async fn run(
        &mut self,
        mut prepared: Prepared,
        may_resume: bool,
        collector: &mut Collector<Terminal>,
        report: &mut Report,
    ) -> Result<JobId, Failure> {
        let may_resume = may_resume && self.is_pool;
        let is_resumed = may_resume && self.resume(&mut prepared).await?;
        let Prepared { job, mut inputs, .. } = prepared;
        // A job may be running before the broker has acknowledged it.
        let mut farewell = Farewell { job: self.is_pool.then_some(job.id), may_resume };
        let observe = |event: Event<'_>| self.display.show(event);
        let ended = match is_resumed {
            true => self.client.follow(job.id, &job.plan, collector, observe).await,
            false => self.client.run(&job, &mut inputs, collector, observe).await,
        };
        // Only where an output could not be written is the job worth coming back to.
        farewell.job.take_if(|_| !matches!(ended, Err(Error::Output(_))));
        let ended = ended.map_err(Failure::from);
        // Nothing could ever take up some lines of a pipe again.
        if let Some(job) =
            farewell.job.take_if(|_| !may_resume && matches!(ended, Err(Failure::Unheard)))
        {
            self.client.cancel(job).await?;
        }
        report.add(&job.plan, &ended?, |item| collector.describe(item))?;
        Ok(job.id)
    }

    /// Runs the lines that have come, again and again, so that output need not wait for the last.
    async fn stream(
        &mut self,
        tool: &Tool<'_>,
        mut pipe: Pipe,
        collector: &mut Collector<Terminal>,
        report: &mut Report,
    ) -> Result<(), Failure> {
        // The end is not known, so there is no progress to show.
        console::hide_bars();
        let mut before = 0;
        loop {
            let lines = pipe.batch().await?;
            if lines.is_empty() {
                if before == 0 {
                    console::notice(
                        "standard input had no lines, so the program never ran; see --each",
                    );
                }
                return Ok(());
            }
            let prepared = tool.lines(&lines, before)?;
            collector.advance(prepared.labels.clone());
            let job = self.run(prepared, false, collector, report).await?;
            self.collected(job).await;
            before += lines.len() as u64;
        }
    }

    async fn collected(&mut self, job: JobId) {
        // The results are safe either way. At worst, the same command fetches them again.
        if self.is_pool {
            _ = self.client.collected(job).await;
        }
    }
}

/// Says what becomes of a job, if the run is dropped while the pool has it.
struct Farewell {
    job: Option<JobId>,
    may_resume: bool,
}

impl Drop for Farewell {
    fn drop(&mut self) {
        if let Some(job) = self.job {
            let resume = if self.may_resume { ", and the same command resumes it" } else { "" };
            console::say(format_args!(
                "\nThe pool keeps the job{resume}. To end it: pitchin job cancel {job} --broker LINK"
            ));
        }
    }
}
