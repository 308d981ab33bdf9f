//! What must survive a crash: a SQLite database in WAL mode, and a folder of blobs beside it.
//!
//! One thread writes. It takes all the writes that have queued up during its last commit and
//! commits them together, so that a sync is shared by as many results as arrive while it runs.

mod blobs;
mod finish;
mod invites;
mod load;
mod ready;
mod reserve;
mod tensors;
#[cfg(test)]
mod tests;
mod write;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use pitchin_core::{
    Plan,
    blob::{Damaged, Slice},
    id::JobId,
    total::NotSubtotal,
};
use rusqlite::{Connection, ErrorCode};

pub(crate) use self::invites::{InviteRecord, Invites};
pub use self::write::{Outcome, Writer};
use self::{blobs::Blobs, reserve::Reserve};
use crate::record::{Chunk, Stored, Tensor};

/// The version of the store's format, kept in SQLite's `user_version`.
const FORMAT: u32 = 2;

/// Whether a commit waits for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// What is acknowledged survives a power cut.
    Synced,
    /// The store is thrown away with the process, so nothing waits.
    Scratch,
}

/// Why the store cannot do something.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants are")]
pub enum StoreError {
    #[error("{}: {error}", path.display())]
    File { path: PathBuf, error: io::Error },
    #[error("the database: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("the database holds a job that cannot be read: {0}")]
    Record(#[from] serde_json::Error),
    #[error("the store has format {0}, and this Pitchin reads format {FORMAT}")]
    Format(u32),
    #[error(transparent)]
    Total(#[from] NotSubtotal),
    #[error(transparent)]
    Damaged(#[from] Damaged),
    #[error("part of a tensor is missing")]
    Missing,
}

impl StoreError {
    /// Names the file that an I/O error is about.
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::File { path: path.into(), error }
    }

    /// Whether the data is gone for good, and not just out of reach, as when descriptors run out.
    pub(crate) fn is_final(&self) -> bool {
        match self {
            Self::File { error, .. } => error.kind() == io::ErrorKind::NotFound,
            Self::Database(error) => error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt),
            _ => true,
        }
    }
}

/// Reads tensors and plans, from any thread.
pub struct Reader {
    database: Mutex<Connection>,
    blobs: Arc<Blobs>,
}

impl Reader {
    /// Finds the chunks that hold `slice`, which is quick if it is small.
    pub(crate) fn find(
        &self,
        job: JobId,
        tensor: Tensor,
        slice: &Slice,
    ) -> Result<Vec<Chunk>, StoreError> {
        let database = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        tensors::chunks(&database, job, tensor, slice)
    }

    /// The bytes of `slice`, which is quick if its chunks are all inline.
    pub(crate) fn join(&self, chunks: Vec<Chunk>, slice: &Slice) -> Result<Bytes, StoreError> {
        tensors::join(&self.blobs, chunks, slice)
    }

    /// The last plan that a job had.
    pub(crate) fn plan(&self, job: JobId) -> Result<Plan, StoreError> {
        let database = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let select = "SELECT plan FROM jobs WHERE id = ?";
        let plan: String = database.query_one(select, [key(job)], |row| row.get(0))?;
        Ok(serde_json::from_str(&plan)?)
    }

    /// The bytes of `slice`.
    pub fn read(&self, job: JobId, tensor: Tensor, slice: &Slice) -> Result<Bytes, StoreError> {
        self.join(self.find(job, tensor, slice)?, slice)
    }
}

/// Opens the store in `folder`, creating it if need be, and returns the jobs that it holds.
pub fn open(
    folder: &Path,
    durability: Durability,
) -> Result<(Writer, Reader, Vec<Stored>), StoreError> {
    let mut database = connect(folder, durability)?;
    match database.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => {
            let transaction = database.transaction()?;
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.pragma_update(None, "user_version", FORMAT)?;
            transaction.commit()?;
        }
        FORMAT => {}
        other => return Err(StoreError::Format(other)),
    }
    let blobs = Arc::new(Blobs::open(folder.join("blobs"), durability)?);
    blobs.retain(|hash| write::is_held(&database, hash))?;
    let jobs = load::jobs(&database)?;
    let reader =
        Reader { database: Mutex::new(connect(folder, durability)?), blobs: blobs.clone() };
    let reserve = Reserve::new(folder.join("reserve"), durability);
    Ok((Writer::new(database, blobs, reserve), reader, jobs))
}

fn connect(folder: &Path, durability: Durability) -> Result<Connection, StoreError> {
    let database = Connection::open(folder.join("pitchin.db"))?;
    database.pragma_update(None, "journal_mode", "WAL")?;
    let synced = durability == Durability::Synced;
    database.pragma_update(None, "synchronous", if synced { "FULL" } else { "OFF" })?;
    database.pragma_update(None, "fullfsync", synced)?;
    database.busy_timeout(std::time::Duration::from_secs(60))?;
    Ok(database)
}

/// A job's id as the database holds it.
fn key(job: JobId) -> i64 {
    job.0.cast_signed()
}

fn unix_seconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
