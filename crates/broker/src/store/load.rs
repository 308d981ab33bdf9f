//! Reads the jobs back when the broker starts.

use std::time::Duration;

use pitchin_core::{
    access::InviteId,
    blob::BlobHash,
    id::{JobId, WorkerId},
    job::{Contribution, Ready},
};
use rusqlite::{Connection, Row, params};

use super::{StoreError, key, tensors, unix_seconds};
use crate::record::{Stored, Tensor, Unfinished};

/// Every job, oldest first.
pub(super) fn jobs(database: &Connection) -> Result<Vec<Stored>, StoreError> {
    let mut select = database.prepare("SELECT * FROM jobs ORDER BY seq")?;
    let jobs = select.query_and_then([], |row| match row.get::<_, Option<String>>("ended")? {
        Some(ended) => {
            let age = Duration::from_secs(unix_seconds().saturating_sub(row.get("ended_at")?));
            Ok(Stored::Ended(serde_json::from_str(&ended)?, age))
        }
        None => Ok(Stored::Unfinished(Box::new(unfinished(database, row)?))),
    })?;
    jobs.collect()
}

fn unfinished(database: &Connection, row: &Row<'_>) -> Result<Unfinished, StoreError> {
    let id = JobId(row.get::<_, i64>("id")?.cast_unsigned());
    let spec = serde_json::from_str(&row.get::<_, String>("spec")?)?;
    let plan = serde_json::from_str(&row.get::<_, String>("plan")?)?;
    let (revision, ready) = (row.get("revision")?, ready(row.get("ready")?)?);
    let owner = row.get::<_, Option<u32>>("owner")?.map(InviteId);
    let mut job = Unfinished { owner, revision, ready, ..Unfinished::new(id, spec, plan) };
    let mut inputs = database.prepare_cached(
        "SELECT size, hash FROM chunks WHERE job = ? AND tensor = ? ORDER BY buffer, start",
    )?;
    for blob in
        inputs.query_map(params![key(id), tensors::code(Tensor::Input)], |row| row.try_into())?
    {
        let (size, hash): (u64, _) = blob?;
        (job.uploaded, job.inputs) = (job.uploaded + size, job.inputs.then(BlobHash(hash)));
    }
    let select = "SELECT coalesce(sum(size), 0) FROM chunks WHERE job = ? AND tensor != ?";
    let mut delivered = database.prepare_cached(select)?;
    job.delivered =
        delivered.query_one(params![key(id), tensors::code(Tensor::Input)], |row| row.get(0))?;
    let mut tasks = database.prepare_cached("SELECT first, past FROM tasks WHERE job = ?")?;
    for task in tasks.query_map([key(id)], |row| Ok(row.get(0)?..row.get(1)?))? {
        job.done.insert(task?);
        job.tasks += 1;
    }
    let mut contributions = database.prepare_cached(
        "SELECT worker, device, worker_name, device_name, items FROM contributions WHERE job = ?",
    )?;
    for row in contributions.query_map([key(id)], |row| row.try_into())? {
        let (worker, index, name, device, items): (i64, _, _, _, _) = row?;
        let contributor = (WorkerId(worker.cast_unsigned()), index);
        job.contributions.insert(contributor, Contribution { name, device, items });
    }
    Ok(job)
}

/// A job's column `ready`.
pub(super) fn ready(text: Option<String>) -> Result<Ready, StoreError> {
    Ok(text.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
}
