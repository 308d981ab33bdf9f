//! Applies the state machine's writes, a group to a transaction.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use pitchin_core::{
    blob::{Blob, BlobHash},
    id::JobId,
    job::State,
    task::Tally,
};
use rusqlite::{Connection, TransactionBehavior, params};

use super::{StoreError, blobs::Blobs, finish, key, reserve::Reserve, tensors, unix_seconds};
use crate::record::{Ended, Tensor, Write, Written};

/// What became of a write, or why it failed.
pub type Outcome = Result<Written, String>;

/// Changes the store.
pub struct Writer {
    database: Connection,
    blobs: Arc<Blobs>,
    reserve: Reserve,
    /// Jobs of which a write has failed. Later ones may depend on it, so they fail too.
    failed: HashMap<JobId, String>,
}

/// One job's view of an open transaction.
pub(super) struct Change<'a> {
    pub(super) database: &'a Connection,
    pub(super) blobs: &'a Blobs,
    pub(super) job: JobId,
    /// Whether the job is done in this transaction, which would drop all else unread.
    only_outputs: bool,
    files: &'a mut Files,
}

/// What a transaction means for the folder of blobs.
#[derive(Default)]
struct Files {
    written: Vec<BlobHash>,
    released: Vec<BlobHash>,
}

pub(super) fn is_held(database: &Connection, hash: BlobHash) -> Result<bool, StoreError> {
    Ok(database.prepare_cached("SELECT 1 FROM holds WHERE hash = ?")?.exists([hash.0])?)
}

impl Writer {
    pub(super) fn new(database: Connection, blobs: Arc<Blobs>, reserve: Reserve) -> Self {
        database.set_prepared_statement_cache_capacity(64);
        Self { database, blobs, reserve, failed: HashMap::new() }
    }

    /// Makes `writes` durable together. A failure spoils only the jobs that it concerns.
    pub fn commit(&mut self, writes: &[(JobId, &Write)]) -> Vec<Outcome> {
        let mut outcomes = self.commit_once(writes);
        let removals =
            writes.iter().zip(&mut outcomes).filter(|((_, it), _)| **it == Write::Remove);
        let failed: Vec<_> = removals.filter(|(_, outcome)| outcome.is_err()).collect();
        // Removals are how a full disk gets room again, so they get a try with room of their own.
        for (write, outcome) in failed {
            self.reserve.spend();
            *outcome = self.commit_once(&[*write]).remove(0);
            // The log would otherwise keep the room that it has just taken.
            _ = self.database.pragma_update(None, "wal_checkpoint", "TRUNCATE");
        }
        if writes.iter().any(|(_, write)| matches!(write, Write::Remove)) {
            self.reserve.fill();
        }
        outcomes
    }

    fn commit_once(&mut self, writes: &[(JobId, &Write)]) -> Vec<Outcome> {
        // A removal depends on no earlier write.
        for (job, _) in writes.iter().filter(|(_, write)| matches!(write, Write::Remove)) {
            self.failed.remove(job);
        }
        loop {
            let mut files = Files::default();
            let attempt = self.attempt(writes, &mut files);
            let unsure = if attempt.is_ok() { files.released } else { files.written };
            for hash in unsure {
                if is_held(&self.database, hash).is_ok_and(|held| !held) {
                    self.blobs.remove(hash);
                }
            }
            match attempt {
                Ok(outcomes) => return outcomes,
                Err((Some(culprit), error)) => drop(self.failed.insert(culprit, error.to_string())),
                Err((None, error)) => {
                    self.failed.extend(writes.iter().map(|&(job, _)| (job, error.to_string())));
                    return writes.iter().map(|_| Err(error.to_string())).collect();
                }
            }
        }
    }

    fn attempt(
        &mut self,
        writes: &[(JobId, &Write)],
        files: &mut Files,
    ) -> Result<Vec<Outcome>, (Option<JobId>, StoreError)> {
        // Were it deferred, a change to the invites between its first read and write would fail it.
        let transaction = self.database.transaction_with_behavior(TransactionBehavior::Immediate);
        let transaction = transaction.map_err(|error| (None, error.into()))?;
        let ending = writes.iter().filter(|(_, write)| {
            let Write::End(brief, ended) = write else { return false };
            ended.status.phase.state() == State::Done && finish::is_whole(&brief.plan)
        });
        let (mut ending, mut outcomes): (HashSet<_>, _) =
            (ending.map(|&(job, _)| job).collect(), Vec::new());
        for (job, _) in writes.iter().filter(|(_, write)| matches!(write, Write::Snapshot(..))) {
            ending.remove(job);
        }
        for &(job, write) in writes {
            let only_outputs = ending.contains(&job);
            let mut change =
                Change { database: &transaction, blobs: &self.blobs, job, only_outputs, files };
            outcomes.push(match self.failed.get(&job) {
                Some(reason) => Err(reason.clone()),
                None => Ok(change.apply(write).map_err(|error| (Some(job), error))?),
            });
        }
        if !files.written.is_empty() {
            self.blobs.sync_names().map_err(|error| (None, error))?;
        }
        transaction.commit().map_err(|error| (None, error.into()))?;
        Ok(outcomes)
    }
}

impl Change<'_> {
    fn apply(&mut self, write: &Write) -> Result<Written, StoreError> {
        let job = key(self.job);
        match write {
            Write::Barrier => {}
            Write::Create(brief, spec, owner) => {
                let (spec, plan) =
                    (serde_json::to_string(spec)?, serde_json::to_string(&brief.plan)?);
                self.run(
                    "INSERT INTO jobs (id, owner, spec, plan, revision) VALUES (?, ?, ?, ?, 0)",
                    params![job, owner.map(|invite| invite.0), spec, plan],
                )?;
            }
            Write::Blob(blob) => self.hold(blob)?,
            Write::Input(_) if self.only_outputs => {}
            Write::Results { chunks, .. } if self.only_outputs => {
                tensors::insert(self.database, self.job, chunks)?
            }
            Write::Input(chunk) => {
                tensors::insert(self.database, self.job, std::slice::from_ref(chunk))?
            }
            Write::Results { by: (worker, device), contribution, tasks, tallies, chunks } => {
                let worker = worker.0.cast_signed();
                let mut insert =
                    self.database.prepare_cached("INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?)")?;
                for (position, task) in tasks.iter().enumerate() {
                    let Tally { entries, failures, .. } =
                        tallies.get(position).copied().unwrap_or_default();
                    insert
                        .execute(params![job, task.start, task.end, worker, entries, failures])?;
                }
                tensors::insert(self.database, self.job, chunks)?;
                self.run(
                    "INSERT OR REPLACE INTO contributions VALUES (?, ?, ?, ?, ?, ?)",
                    params![
                        job,
                        worker,
                        device,
                        contribution.name,
                        contribution.device,
                        contribution.items
                    ],
                )?;
            }
            Write::Revise { brief, restart } => {
                let plan = serde_json::to_string(&brief.plan)?;
                self.run(
                    "UPDATE jobs SET plan = ?, revision = ? WHERE id = ?",
                    params![plan, brief.id.revision, job],
                )?;
                if *restart {
                    self.run("UPDATE jobs SET ready = NULL WHERE id = ?", [job])?;
                    let input = tensors::code(Tensor::Input);
                    self.run("DELETE FROM chunks WHERE job = ? AND tensor != ?", [job, input])?;
                    self.release()?;
                }
            }
            Write::Advance(brief) => {
                let ready = self.advance(&brief.plan)?;
                let failure =
                    brief.plan.has_failed(&ready).then(|| self.first_failure(&brief.plan, &ready));
                return Ok(Written::Ready(ready, failure.transpose()?));
            }
            Write::Snapshot(brief, fold) => {
                return Ok(Written::Ready(self.snapshot(&brief.plan, *fold)?, None));
            }
            Write::End(brief, ended) => {
                let mut ended = ended.clone();
                self.finish(&brief.plan, &mut ended)?;
                self.drop_unready(&ended)?;
                if ended.owner.is_some() {
                    ended.stored_bytes = Ended::LEAST_BYTES + self.stored_bytes()?;
                }
                let record = serde_json::to_string(&ended)?;
                self.run(
                    "UPDATE jobs SET ended = ?, ended_at = ? WHERE id = ?",
                    params![record, unix_seconds(), job],
                )?;
                return Ok(Written::Ended(ended));
            }
            Write::Amend(ended) => {
                let record = serde_json::to_string(ended)?;
                self.run("UPDATE jobs SET ended = ? WHERE id = ?", params![record, job])?;
            }
            Write::Remove => {
                self.run("DELETE FROM chunks WHERE job = ?", [job])?;
                self.release()?;
                self.run("DELETE FROM jobs WHERE id = ?", [job])?;
            }
        }
        Ok(Written::Done)
    }

    pub(super) fn run(
        &self,
        sql: &str,
        parameters: impl rusqlite::Params,
    ) -> Result<usize, StoreError> {
        Ok(self.database.prepare_cached(sql)?.execute(parameters)?)
    }

    fn stored_bytes(&self) -> Result<u64, StoreError> {
        let mut select = self.database.prepare_cached(
            "SELECT length(spec) + length(plan)
                 + (SELECT coalesce(sum(size), 0) FROM chunks WHERE job = ?1)
             FROM jobs WHERE id = ?1",
        )?;
        Ok(select.query_one([key(self.job)], |row| row.get(0))?)
    }

    /// Writes a blob's file, unless the job holds it already.
    pub(super) fn hold(&mut self, blob: &Blob) -> Result<(), StoreError> {
        if self.run(
            "INSERT OR IGNORE INTO holds VALUES (?, ?)",
            params![key(self.job), blob.hash().0],
        )? > 0
        {
            self.files.written.push(blob.hash());
            self.blobs.put(blob)?;
        }
        Ok(())
    }

    /// Drops all of a job that is over but what can be downloaded. Somebody may still be reading
    /// one of its snapshots.
    fn drop_unready(&mut self, Ended { status, .. }: &Ended) -> Result<(), StoreError> {
        let (job, ready) = (key(self.job), &status.ready);
        let [input, output] = [Tensor::Input, Tensor::Output].map(tensors::code);
        self.run(
            "DELETE FROM chunks WHERE job = ? AND (tensor = ? OR tensor >= 0 OR ?)",
            params![job, input, ready.bytes.is_empty()],
        )?;
        for (buffer, bytes) in ready.bytes.iter().enumerate().filter(|_| ready.items < status.items)
        {
            self.run(
                "DELETE FROM chunks WHERE job = ? AND buffer = ? AND tensor = ? AND start >= ?",
                params![job, buffer, output, bytes],
            )?;
        }
        self.release()
    }

    /// Drops the job's record of tasks, and the blobs that none of its chunks names any more.
    fn release(&mut self) -> Result<(), StoreError> {
        let job = key(self.job);
        self.run("DELETE FROM tasks WHERE job = ?", [job])?;
        self.run("DELETE FROM contributions WHERE job = ?", [job])?;
        // The next statement builds tables of its own, which is most of what a small job's end costs.
        if !self.database.prepare_cached("SELECT 1 FROM holds WHERE job = ?")?.exists([job])? {
            return Ok(());
        }
        let mut release = self.database.prepare_cached(
            "DELETE FROM holds WHERE job = ?1
             AND hash NOT IN (SELECT hash FROM chunks WHERE job = ?1 AND bytes IS NULL)
             RETURNING hash",
        )?;
        for hash in release.query_map([job], |row| row.get(0))? {
            self.files.released.push(BlobHash(hash?));
        }
        Ok(())
    }
}
