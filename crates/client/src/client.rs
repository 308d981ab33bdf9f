//! Sees a job through a broker: upload, wait, download. Each stage goes on from where it was after
//! a lost connection, and so after a restart of the broker.

use std::{future::poll_fn, pin::pin, task::Poll};

use futures::future::{self, Either};
use pitchin_core::{
    JobSpec, Plan, Reflection,
    blob::{Blob, Digest},
    id::JobId,
    job::{Listing, Phase, Ready, Standing, Status},
    link::Link,
    plan::{PlanError, Role},
    wire::{Cause, FromSubmitter, Purpose, ToSubmitter},
};
use pitchin_net::Dialer;

use crate::{
    Inputs, Labels, Outputs,
    data::DataError,
    transfer::{Connection, Download, Upload},
};

/// A job that is ready to submit.
#[derive(Clone, Debug)]
pub struct Job {
    /// Its name.
    pub id: JobId,
    /// What is asked for.
    pub spec: JobSpec,
    /// Its first plan, which fixes the size of every buffer.
    pub plan: Plan,
}

impl Job {
    /// Plans a job with a fresh name. `kernels` describe those of the spec.
    pub fn new(spec: JobSpec, kernels: &[Reflection]) -> Result<Self, PlanError> {
        Ok(Self { id: JobId(pitchin_net::random()), plan: Plan::new(&spec, kernels)?, spec })
    }
}

/// How a run is going.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variants' own comments say what their fields are")]
pub enum Event<'a> {
    /// This many of the inputs' bytes are durable. When all are, the job outlives its submitter.
    Uploading { bytes: u64, total: u64 },
    /// The broker's word on the job.
    Status(&'a Status),
    /// Nothing is left but to download, and this many of the outputs' bytes have been written.
    Downloading { bytes: u64, total: u64 },
    /// The broker cannot be reached, for this reason. The run keeps trying.
    Reconnecting(&'a str),
}

/// Why a submitter cannot go on. How a job ended is not among these.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The broker is out of reach, or said no.
    #[error(transparent)]
    Broker(#[from] pitchin_net::Error),
    /// An input cannot be read.
    #[error(transparent)]
    Input(DataError),
    /// An output cannot be written.
    #[error(transparent)]
    Output(DataError),
}

/// A submitter's connection to a broker, which comes back by itself if it is lost.
pub struct Client {
    dialer: Dialer,
    /// `None` after a request that failed or was dropped, whose answers may still be on their way.
    connection: Option<Connection>,
}

impl Client {
    /// A client of the broker at `link`, which connects when it is first used.
    pub fn new(link: Link) -> Self {
        Self { dialer: Dialer::new(link, Purpose::Submit), connection: None }
    }

    /// Connects to the broker at `link`. This first connection has to succeed at once.
    pub async fn connect(link: Link) -> Result<Self, pitchin_net::Error> {
        let mut dialer = Dialer::new(link, Purpose::Submit);
        Ok(Self { connection: Some(dialer.dial().await?), dialer })
    }

    /// Runs `job` to its end, and gives its last status. The outputs of an each job are written as
    /// its items finish, and all others once the job is done.
    pub async fn run(
        &mut self,
        job: &Job,
        inputs: &mut impl Inputs,
        outputs: &mut impl Outputs,
        observe: impl FnMut(Event<'_>),
    ) -> Result<Status, Error> {
        let mut upload = Upload::new(job, inputs);
        let mut download = Download::new(job.id, &job.plan, outputs);
        self.persevere(observe, async |connection, observe| {
            watch(connection, job.id, Some(&mut upload), &mut download, observe).await
        })
        .await
    }

    /// Like [`Self::run`], for a job that the broker already has.
    pub async fn follow(
        &mut self,
        job: JobId,
        plan: &Plan,
        outputs: &mut impl Outputs,
        observe: impl FnMut(Event<'_>),
    ) -> Result<Status, Error> {
        let mut download = Download::new(job, plan, outputs);
        self.persevere(observe, async |connection, observe| {
            watch(connection, job, None, &mut download, observe).await
        })
        .await
    }

    /// Submits `job`, and returns once its inputs are durable.
    pub async fn submit(
        &mut self,
        job: &Job,
        inputs: &mut impl Inputs,
        observe: impl FnMut(Event<'_>),
    ) -> Result<(), Error> {
        let (mut upload, total) = (Upload::new(job, inputs), job.plan.upload_bytes());
        self.persevere(observe, async |connection, observe| {
            upload.open(connection);
            loop {
                pump(connection, &mut upload).await?;
                match receive(connection).await? {
                    ToSubmitter::Uploaded(id, bytes) if id == job.id && bytes < total => {
                        upload.acknowledge(bytes);
                        observe(Event::Uploading { bytes, total });
                    }
                    ToSubmitter::Uploaded(id, _) if id == job.id => return Ok(()),
                    message if last_status(job.id, &message).is_some() => return Ok(()),
                    _ => {}
                }
            }
        })
        .await
    }

    /// The unfinished or uncollected job, if there is one, with the same spec and inputs as `job`.
    /// The inputs are read only if the spec is known.
    pub async fn find(
        &mut self,
        job: &Job,
        inputs: &mut impl Inputs,
        observe: impl FnMut(Event<'_>),
    ) -> Result<Option<JobId>, Error> {
        let question = FromSubmitter::Find(job.spec.digest());
        let answer = |message| if let ToSubmitter::Found(all) = message { Some(all) } else { None };
        let found = self.persevere(observe, async |connection, _| {
            Ok(ask(connection, &question, answer).await?)
        });
        let (found, mut digest) = (found.await?, Digest::default());
        for slice in job.plan.uploads(0).take_while(|_| !found.is_empty()) {
            digest = digest.then(Blob::new(inputs.read(&slice).map_err(Error::Input)?).hash());
        }
        Ok(found.into_iter().find(|(_, theirs)| *theirs == digest).map(|(id, _)| id))
    }

    /// Downloads what is `ready`, which is a [snapshot](Self::snapshot)'s if `is_snapshot`.
    pub async fn download(
        &mut self,
        job: JobId,
        plan: &Plan,
        (ready, is_snapshot): (&Ready, bool),
        outputs: &mut impl Outputs,
        observe: impl FnMut(Event<'_>),
    ) -> Result<(), Error> {
        let mut download = Download::new(job, plan, outputs);
        download.snapshot = is_snapshot.then_some(ready.items);
        download.want_ready(ready, true);
        self.fetch(download, observe).await
    }

    /// The labels of a job whose inputs have all arrived.
    pub async fn labels(
        &mut self,
        job: JobId,
        plan: &Plan,
        observe: impl FnMut(Event<'_>),
    ) -> Result<Labels, Error> {
        let mut bytes = Vec::new();
        let mut download = Download::new(job, plan, &mut bytes);
        if let Some(buffer) = plan.buffer_with(&Role::Labels) {
            download.want(buffer, plan.buffers[buffer].bytes);
        }
        self.fetch(download, observe).await?;
        Ok(Labels::decode(plan, &bytes))
    }

    /// What a job has so far, and whether that is a snapshot rather than what it ended with. Only
    /// with `fold` does a snapshot have the folded buffers.
    pub async fn snapshot(
        &mut self,
        job: JobId,
        fold: bool,
    ) -> Result<(Ready, bool), pitchin_net::Error> {
        self.ask(FromSubmitter::Snapshot(job, fold), |message| match message {
            ToSubmitter::Snapshot(id, ready) if id == job => Some((ready, true)),
            other => last_status(job, &other).map(|status| (status.ready.clone(), false)),
        })
        .await
    }

    /// Says that a job's results are safe, so that the same job is run anew and not resumed.
    pub async fn collected(&mut self, job: JobId) -> Result<(), pitchin_net::Error> {
        let answer = |message| (message == ToSubmitter::Collected(job)).then_some(());
        self.ask(FromSubmitter::Collected(job), answer).await
    }

    /// Ends a job, and gives its last status: it may have ended already.
    pub async fn cancel(&mut self, job: JobId) -> Result<Status, pitchin_net::Error> {
        self.ask(FromSubmitter::Cancel(job), |message| last_status(job, &message).cloned()).await
    }

    /// Removes a job that has ended, with its results.
    pub async fn delete(&mut self, job: JobId) -> Result<(), pitchin_net::Error> {
        let answer = |message| (message == ToSubmitter::Deleted(job)).then_some(());
        self.ask(FromSubmitter::Delete(job), answer).await
    }

    /// How a job is doing now.
    pub async fn status(&mut self, job: JobId) -> Result<Status, pitchin_net::Error> {
        self.ask(FromSubmitter::Follow(job), |message| match message {
            ToSubmitter::Status(status) if status.job == job => Some(status),
            _ => None,
        })
        .await
    }

    /// A job's name and its plan.
    pub async fn describe(&mut self, job: JobId) -> Result<(String, Plan), pitchin_net::Error> {
        self.ask(FromSubmitter::Describe(job), |message| match message {
            ToSubmitter::Plan(name, plan) => Some((name, *plan)),
            _ => None,
        })
        .await
    }

    /// Where each connected device stands with a job.
    pub async fn explain(&mut self, job: JobId) -> Result<Vec<Standing>, pitchin_net::Error> {
        self.ask(FromSubmitter::Explain(job), |message| match message {
            ToSubmitter::Standings(standings) => Some(standings),
            _ => None,
        })
        .await
    }

    /// The newest jobs, newest first.
    pub async fn list(&mut self) -> Result<Vec<Listing>, pitchin_net::Error> {
        let answer = |message| if let ToSubmitter::Jobs(all) = message { Some(all) } else { None };
        self.ask(FromSubmitter::List, answer).await
    }

    async fn fetch(
        &mut self,
        mut download: Download<'_>,
        observe: impl FnMut(Event<'_>),
    ) -> Result<(), Error> {
        self.persevere(observe, async |connection, observe| {
            download.open(connection);
            drain(connection, &mut download, observe).await
        })
        .await
    }

    /// Asks once: a question is not worth waiting for a broker that is down.
    pub(crate) async fn ask<T>(
        &mut self,
        question: FromSubmitter,
        answer: impl Fn(ToSubmitter) -> Option<T>,
    ) -> Result<T, pitchin_net::Error> {
        let mut connection = self.take_connection().await?;
        let answer = ask(&mut connection, &question, answer).await?;
        self.connection = Some(connection);
        Ok(answer)
    }

    /// Has `talk` go on over one connection after another, until it ends for a reason of its own.
    async fn persevere<T, O: FnMut(Event<'_>)>(
        &mut self,
        mut observe: O,
        mut talk: impl AsyncFnMut(&mut Connection, &mut O) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            let attempt = async {
                let mut connection = self.take_connection().await?;
                let outcome = talk(&mut connection, &mut observe).await?;
                self.connection = Some(connection);
                Ok(outcome)
            };
            match attempt.await {
                Err(Error::Broker(error)) if error.is_transient() => {
                    observe(Event::Reconnecting(&error.to_string()));
                }
                outcome => return outcome,
            }
        }
    }

    async fn take_connection(&mut self) -> Result<Connection, pitchin_net::Error> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => self.dialer.dial().await,
        }
    }
}

/// The status in `message`, if it says that `job` has ended.
fn last_status(job: JobId, message: &ToSubmitter) -> Option<&Status> {
    let ToSubmitter::Status(status) = message else { return None };
    (status.job == job && matches!(status.phase, Phase::Ended(_))).then_some(status)
}

async fn receive(connection: &mut Connection) -> Result<ToSubmitter, pitchin_net::Error> {
    match connection.receive().await? {
        ToSubmitter::Refused(refusal) => Err(refusal.into()),
        message => Ok(message),
    }
}

async fn ask<T>(
    connection: &mut Connection,
    question: &FromSubmitter,
    answer: impl Fn(ToSubmitter) -> Option<T>,
) -> Result<T, pitchin_net::Error> {
    connection.send(question);
    loop {
        if let Some(answer) = answer(receive(connection).await?) {
            return Ok(answer);
        }
    }
}

async fn pump(connection: &mut Connection, upload: &mut Upload<'_>) -> Result<(), Error> {
    let Err(error) = upload.pump(connection) else { return Ok(()) };
    // The broker would otherwise wait for the rest of the input.
    let job = upload.job.id;
    _ = ask(connection, &FromSubmitter::Cancel(job), |it| last_status(job, &it).map(drop)).await;
    Err(Error::Input(error))
}

/// Uploads what the broker lacks, and follows the job to its end and its last byte of output.
async fn watch(
    connection: &mut Connection,
    job: JobId,
    mut upload: Option<&mut Upload<'_>>,
    download: &mut Download<'_>,
    observe: &mut impl FnMut(Event<'_>),
) -> Result<Status, Error> {
    match &mut upload {
        Some(upload) => upload.open(connection),
        None => connection.send(&FromSubmitter::Follow(job)),
    }
    download.open(connection);
    let mut is_cancelled = false;
    loop {
        if let Some(upload) = &mut upload {
            pump(connection, upload).await?;
        }
        download.pump(connection).await.map_err(Error::Output)?;
        let Some(message) = next(connection, download, is_cancelled).await? else {
            // On another connection, this could overtake the job itself.
            connection.send(&FromSubmitter::Cancel(job));
            is_cancelled = true;
            continue;
        };
        match (message, &mut upload) {
            (ToSubmitter::Uploaded(id, bytes), Some(upload)) if id == job => {
                upload.acknowledge(bytes);
                observe(Event::Uploading { bytes, total: upload.job.plan.upload_bytes() });
            }
            (ToSubmitter::Output(id, slice, bytes), _) if id == job => {
                download.offer(&slice, bytes)
            }
            (ToSubmitter::Data(bytes), _) => download.take(&bytes).await.map_err(Error::Output)?,
            (ToSubmitter::Snapshot(id, ready), _) if id == job => download.want_early(&ready),
            (ToSubmitter::Status(status), _) if status.job == job => {
                observe(Event::Status(&status));
                download.follow(&status, connection);
                if matches!(status.phase, Phase::Ended(_)) {
                    return drain(connection, download, observe).await.map(|()| status);
                }
            }
            _ => {}
        }
    }
}

/// The next message, or `None` if a job that is not cancelled yet should be.
async fn next(
    connection: &mut Connection,
    download: &mut Download<'_>,
    is_cancelled: bool,
) -> Result<Option<ToSubmitter>, pitchin_net::Error> {
    let is_early = download.is_early();
    let unwanted = poll_fn(|cx| match is_cancelled {
        true => Poll::Pending,
        false => download.outputs.poll_unwanted(cx),
    });
    match future::select(unwanted, pin!(receive(connection))).await {
        Either::Left(_) => Ok(None),
        Either::Right((message, _)) => message.map(Some).map_err(|error| recover(error, is_early)),
    }
}

/// A broker refuses rows that a new plan, or a failure, has made void. The next status tells which.
fn recover(error: pitchin_net::Error, is_early: bool) -> pitchin_net::Error {
    match error {
        pitchin_net::Error::Refused(refusal)
            if is_early && matches!(refusal.cause, Cause::Input | Cause::Storage) =>
        {
            pitchin_net::Error::Lost(refusal.message)
        }
        other => other,
    }
}

async fn drain(
    connection: &mut Connection,
    download: &mut Download<'_>,
    observe: &mut impl FnMut(Event<'_>),
) -> Result<(), Error> {
    while !download.pump(connection).await.map_err(Error::Output)? {
        let message = receive(connection).await.map_err(|it| recover(it, download.is_early()));
        if let ToSubmitter::Data(bytes) = message? {
            download.take(&bytes).await.map_err(Error::Output)?;
            let (bytes, total) = download.progress();
            observe(Event::Downloading { bytes, total });
        }
    }
    Ok(())
}
