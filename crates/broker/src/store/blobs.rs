//! Blobs that are too large for the database: one file each, named by its hash.

use std::{
    collections::VecDeque,
    fs,
    io::{self, Write},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use pitchin_core::blob::{Blob, BlobHash};

use super::{Durability, StoreError};

/// The blobs kept in memory. Neighbouring leases read the same one, and each read checks it whole.
const CACHED: usize = 8;

pub(super) struct Blobs {
    folder: PathBuf,
    durability: Durability,
    recent: Mutex<VecDeque<Blob>>,
}

impl Blobs {
    pub(super) fn open(folder: PathBuf, durability: Durability) -> Result<Self, StoreError> {
        fs::create_dir_all(&folder).map_err(StoreError::at(&folder))?;
        Ok(Self { folder, durability, recent: Mutex::default() })
    }

    fn path(&self, hash: BlobHash) -> PathBuf {
        self.folder.join(hash.to_string())
    }

    fn recent(&self) -> MutexGuard<'_, VecDeque<Blob>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes a blob. Its name is durable only after [`Self::sync_names`].
    pub(super) fn put(&self, blob: &Blob) -> Result<(), StoreError> {
        let path = self.path(blob.hash());
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.as_file_mut().write_all(blob.bytes())?;
            if self.durability == Durability::Synced {
                file.as_file().sync_data()?;
            }
            file.persist(&path).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(StoreError::at(&path))
    }

    pub(super) fn sync_names(&self) -> Result<(), StoreError> {
        // Windows cannot open a folder, and journals its renames.
        if cfg!(unix) && self.durability == Durability::Synced {
            let synced = fs::File::open(&self.folder).and_then(|folder| folder.sync_all());
            synced.map_err(StoreError::at(&self.folder))?;
        }
        Ok(())
    }

    /// A blob's bytes, checked against its hash.
    pub(super) fn get(&self, hash: BlobHash) -> Result<Bytes, StoreError> {
        if let Some(blob) = self.recent().iter().find(|blob| blob.hash() == hash) {
            return Ok(blob.bytes().clone());
        }
        let path = self.path(hash);
        let bytes = Bytes::from(fs::read(&path).map_err(StoreError::at(&path))?);
        let blob = Blob::try_from((hash, bytes.clone()))?;
        let mut recent = self.recent();
        recent.truncate(CACHED - 1);
        recent.push_front(blob);
        Ok(bytes)
    }

    /// A file that cannot be removed now is removed at the next start.
    pub(super) fn remove(&self, hash: BlobHash) {
        _ = fs::remove_file(self.path(hash));
    }

    /// Removes what a crash left behind: files that were being written, or that no job holds.
    pub(super) fn retain(
        &self,
        is_held: impl Fn(BlobHash) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        for entry in fs::read_dir(&self.folder).map_err(StoreError::at(&self.folder))? {
            let entry = entry.map_err(StoreError::at(&self.folder))?;
            let name = entry.file_name();
            let keep = match blake3::Hash::from_hex(name.as_encoded_bytes()) {
                Ok(hash) => is_held(BlobHash(hash.into()))?,
                Err(_) => !name.as_encoded_bytes().starts_with(b".tmp"),
            };
            if !keep {
                _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}
