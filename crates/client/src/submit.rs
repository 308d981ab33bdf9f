//! Sees a job through a broker: upload, wait, download. Each stage goes on from where it was after
//! a lost connection, and so after a restart of the broker.

use std::collections::VecDeque;

use bytes::Bytes;
use pitchin_core::{
    JobSpec, Plan,
    blob::{self, Blob, Slice},
    id::JobId,
    job::{Ending, Phase, Status, Summary},
    limits::BLOB_BYTES,
    link::Link,
    wire::{FromSubmitter, Purpose, ToSubmitter},
};
use pitchin_net::Dialer;

use crate::data::DataError;

type Connection = pitchin_net::Connection<FromSubmitter, ToSubmitter>;

/// The blobs that may be on their way at once, in either direction.
const WINDOW: u64 = 6;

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

/// Where a job's inputs come from and its outputs go.
pub trait Tensors {
    /// Some bytes of an input. The same ones may be asked for again.
    fn read(&mut self, slice: &Slice) -> Result<Bytes, DataError>;
    /// Takes some bytes of an output. Each buffer's come once, and in order.
    fn write(&mut self, slice: &Slice, bytes: &[u8]) -> Result<(), DataError>;
}

/// How a run is going.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variants' own comments say what their fields are")]
pub enum Event<'a> {
    /// This many of the inputs' bytes are durable. When all are, the job outlives its submitter.
    Uploading { bytes: u64, total: u64 },
    /// The broker's word on the job.
    Status(&'a Status),
    /// This many of the outputs' bytes have been written.
    Downloading { bytes: u64, total: u64 },
    /// The broker cannot be reached, for this reason. The run keeps trying.
    Reconnecting(&'a str),
}

/// Why a run has no result.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants are")]
pub enum Error {
    #[error(transparent)]
    Broker(#[from] pitchin_net::Error),
    #[error(transparent)]
    Data(#[from] DataError),
    #[error("the job failed: {0}")]
    Failed(String),
    #[error("the job was cancelled")]
    Cancelled,
}

/// A submitter's connection to a broker, which comes back by itself if it is lost.
pub struct Client {
    dialer: Dialer,
    /// `None` after a run that failed or was dropped, whose answers may still be on their way.
    connection: Option<Connection>,
}

impl Client {
    /// Connects to the broker at `link`. This first connection has to succeed at once.
    pub async fn connect(link: Link) -> Result<Self, pitchin_net::Error> {
        let mut dialer = Dialer::new(link, Purpose::Submit);
        Ok(Self { connection: Some(dialer.dial().await?), dialer })
    }

    async fn take_connection(&mut self) -> Result<Connection, pitchin_net::Error> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => self.dialer.dial().await,
        }
    }

    /// Runs `job` to its end.
    pub async fn run(
        &mut self,
        job: &Job,
        tensors: &mut impl Tensors,
        observe: impl FnMut(Event<'_>),
    ) -> Result<(Status, Summary), Error> {
        let outputs = job.plan.buffers.iter().enumerate().filter(|(_, buffer)| buffer.output);
        let downloads = outputs.flat_map(|(index, buffer)| blob::slices(index, 0..buffer.bytes));
        let mut run = Run { job, tensors, observe, uploaded: 0, downloads: downloads.collect() };
        loop {
            let attempt = async {
                let mut connection = self.take_connection().await?;
                let ended = run.attempt(&mut connection).await?;
                self.connection = Some(connection);
                Ok(ended)
            };
            match attempt.await {
                Err(Error::Broker(error)) if error.is_transient() => {
                    (run.observe)(Event::Reconnecting(&error.to_string()));
                }
                outcome => return outcome,
            }
        }
    }

    /// Ends a job, and says how it ended: it may have done so already.
    pub async fn cancel(&mut self, job: JobId) -> Result<Ending, pitchin_net::Error> {
        let mut connection = self.take_connection().await?;
        let ending = cancel(&mut connection, job).await?;
        self.connection = Some(connection);
        Ok(ending)
    }
}

async fn cancel(connection: &mut Connection, id: JobId) -> Result<Ending, pitchin_net::Error> {
    connection.send(&FromSubmitter::Cancel(id));
    loop {
        if let ToSubmitter::Status(Status { job, phase: Phase::Ended(ending), .. }) =
            receive(connection).await?
            && job == id
        {
            return Ok(ending);
        }
    }
}

async fn receive(connection: &mut Connection) -> Result<ToSubmitter, pitchin_net::Error> {
    match connection.receive().await? {
        ToSubmitter::Refused(refusal) => Err(refusal.into()),
        message => Ok(message),
    }
}

struct Run<'a, T, O> {
    job: &'a Job,
    tensors: &'a mut T,
    observe: O,
    /// The bytes of input that the broker has acknowledged.
    uploaded: u64,
    /// The output that has not been written yet.
    downloads: VecDeque<Slice>,
}

impl<T: Tensors, O: FnMut(Event<'_>)> Run<'_, T, O> {
    async fn attempt(&mut self, connection: &mut Connection) -> Result<(Status, Summary), Error> {
        let status = self.submit(connection).await?;
        match status.phase.clone() {
            Phase::Ended(Ending::Done(summary)) => {
                self.download(connection).await?;
                Ok((status, summary))
            }
            Phase::Ended(Ending::Failed(reason)) => Err(Error::Failed(reason)),
            _ => Err(Error::Cancelled),
        }
    }

    /// Uploads what the broker lacks, and follows the job to its end.
    async fn submit(&mut self, connection: &mut Connection) -> Result<Status, Error> {
        let Job { id, spec, plan } = self.job;
        connection.send(&FromSubmitter::Submit(*id, Box::new(spec.clone())));
        let (mut sent, mut uploads) = (self.uploaded, plan.uploads(self.uploaded));
        loop {
            while sent < self.uploaded + WINDOW * BLOB_BYTES
                && let Some(slice) = uploads.next()
            {
                let blob = match self.tensors.read(&slice) {
                    Ok(bytes) => Blob::new(bytes),
                    Err(error) => {
                        // The broker would otherwise wait for the rest of the input.
                        _ = cancel(connection, *id).await;
                        return Err(error.into());
                    }
                };
                connection.send(&FromSubmitter::Upload(*id, sent, blob));
                sent += slice.size();
            }
            match receive(connection).await? {
                ToSubmitter::Uploaded(job, bytes) if job == *id => {
                    self.uploaded = bytes;
                    (self.observe)(Event::Uploading { bytes, total: plan.upload_bytes() });
                }
                ToSubmitter::Output(job, slice, bytes) if job == *id => {
                    let was_due = self.downloads.pop_front_if(|due| *due == slice).is_some();
                    if was_due {
                        self.tensors.write(&slice, &bytes)?;
                    }
                }
                ToSubmitter::Status(status) if status.job == *id => {
                    (self.observe)(Event::Status(&status));
                    if matches!(status.phase, Phase::Ended(_)) {
                        return Ok(status);
                    }
                }
                _ => {}
            }
        }
    }

    async fn download(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let outputs = self.job.plan.buffers.iter().filter(|buffer| buffer.output);
        let total = outputs.map(|buffer| buffer.bytes).sum();
        let mut written = total - self.downloads.iter().map(Slice::size).sum::<u64>();
        let mut asked = 0;
        while let Some(due) = self.downloads.front() {
            for slice in self.downloads.iter().take(WINDOW as usize).skip(asked) {
                connection.send(&FromSubmitter::Download(self.job.id, slice.clone()));
                asked += 1;
            }
            if let ToSubmitter::Data(bytes) = receive(connection).await? {
                self.tensors.write(due, &bytes)?;
                (written, asked) = (written + due.size(), asked - 1);
                self.downloads.pop_front();
                (self.observe)(Event::Downloading { bytes: written, total });
            }
        }
        Ok(())
    }
}
