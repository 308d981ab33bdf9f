//! The invites. They change seldom, and apart from any job, so they have a connection of their own.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use pitchin_core::access::{Grant, InviteId};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{Durability, StoreError};

/// What is kept of an invite. Its token follows from its id and the broker's secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct InviteRecord {
    pub(crate) label: String,
    pub(crate) grant: Arc<Grant>,
    pub(crate) created: SystemTime,
    pub(crate) expiry: Option<SystemTime>,
    pub(crate) quota: Option<u64>,
}

impl InviteRecord {
    /// The time until it expires, which is zero once it has.
    pub(crate) fn left(&self) -> Option<Duration> {
        self.expiry.map(|expiry| expiry.duration_since(SystemTime::now()).unwrap_or_default())
    }
}

pub(crate) struct Invites(Connection);

impl Invites {
    /// The store in `folder` must have been [opened](super::open).
    pub(crate) fn open(folder: &Path, durability: Durability) -> Result<Self, StoreError> {
        super::connect(folder, durability).map(Self)
    }

    /// Those that have not been removed.
    pub(crate) fn all(&self) -> Result<Vec<(InviteId, InviteRecord)>, StoreError> {
        let mut select =
            self.0.prepare("SELECT id, record FROM invites WHERE record IS NOT NULL")?;
        let invites = select.query_and_then([], |row| {
            Ok((InviteId(row.get(0)?), serde_json::from_str(&row.get::<_, String>(1)?)?))
        })?;
        invites.collect()
    }

    /// Adds one, under the first id from `draw` that no invite has ever had.
    pub(crate) fn add(
        &self,
        record: &InviteRecord,
        draw: impl Fn() -> InviteId,
    ) -> Result<InviteId, StoreError> {
        let record = serde_json::to_string(record)?;
        loop {
            let id = draw();
            if self
                .0
                .execute("INSERT OR IGNORE INTO invites VALUES (?, ?)", params![id.0, record])?
                > 0
            {
                return Ok(id);
            }
        }
    }

    pub(crate) fn remove(&self, id: InviteId) -> Result<(), StoreError> {
        self.0.execute("UPDATE invites SET record = NULL WHERE id = ?", [id.0])?;
        Ok(())
    }
}
