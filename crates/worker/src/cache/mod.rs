//! Keeps the inputs that many tasks share, so that a later job or a later visit need not fetch them.
//!
//! The storage itself is the only record of what it holds, so that several workers can share it.
//! Nothing that is read is believed before it is hashed, and any failure is only a miss.

#[cfg_attr(target_arch = "wasm32", path = "browser.rs")]
#[cfg_attr(not(target_arch = "wasm32"), path = "files.rs")]
mod shelf;

use bytes::Bytes;
use pitchin_core::{
    blob::{Blob, BlobHash, Digest},
    link::Link,
};

pub use self::shelf::Shelf;

/// One broker's blobs on a [`Shelf`], from which the least recently used go first.
#[derive(Clone)]
pub struct Cache {
    shelf: Shelf,
    most_bytes: u64,
    /// Part of every name. Otherwise a broker that knew a hash could read another broker's input.
    scope: Digest,
}

/// The size of the blob that has this name, if it is one of ours.
fn size_of(name: &str) -> Option<u64> {
    let (key, size) = name.split_once('-')?;
    let is_key = key.len() == 64 && key.bytes().all(|digit| digit.is_ascii_hexdigit());
    size.parse::<u32>().ok().filter(|_| is_key).map(u64::from)
}

impl Cache {
    /// A cache for the broker at `link`, unless `most_bytes` allows none. It first makes the shelf
    /// hold no more than that, for all brokers together.
    pub async fn open(shelf: Shelf, most_bytes: u64, link: &Link) -> Option<Self> {
        let scope = Digest(Blob::new(link.url.clone().into()).hash().0);
        let cache = Self { shelf, most_bytes, scope };
        cache.shrink_to(most_bytes).await;
        (most_bytes > 0).then_some(cache)
    }

    pub(crate) fn most_bytes(&self) -> u64 {
        self.most_bytes
    }

    fn name(&self, hash: BlobHash, size: u64) -> String {
        format!("{}-{size}", BlobHash(self.scope.then(hash).0))
    }

    pub(crate) async fn recall(&self, hash: BlobHash, size: u64) -> Option<Bytes> {
        let bytes = self.shelf.read(self.name(hash, size)).await?;
        Blob::try_from((hash, bytes.clone())).ok().map(|_| bytes)
    }

    pub(crate) async fn keep(&self, bytes: Bytes) {
        let blob = Blob::new(bytes.clone());
        if let Some(others) = self.most_bytes.checked_sub(blob.size()) {
            self.shrink_to(others).await;
            self.shelf.write(self.name(blob.hash(), blob.size()), bytes).await;
        }
    }

    async fn shrink_to(&self, most_bytes: u64) {
        let mut bytes = 0;
        for name in self.shelf.newest_first().await.unwrap_or_default() {
            let Some(size) = size_of(&name) else { continue };
            bytes += size;
            if bytes > most_bytes {
                self.shelf.remove(name).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path, time::Duration};

    use pitchin_core::link::Token;

    use super::*;

    async fn open(folder: &Path, most_bytes: u64, url: &str) -> Option<Cache> {
        let link = Link { url: url.into(), token: Token([0; 20]), fingerprint: None };
        Cache::open(Shelf::new(folder.into()), most_bytes, &link).await
    }

    fn blob(byte: u8) -> Blob {
        Blob::new(vec![byte; 100].into())
    }

    async fn keep(cache: &Cache, byte: u8) {
        cache.keep(blob(byte).bytes().clone()).await;
        // A file's time moves in steps.
        pitchin_net::sleep(Duration::from_millis(20)).await;
    }

    async fn has(cache: &Cache, byte: u8) -> bool {
        cache.recall(blob(byte).hash(), 100).await.as_ref() == Some(blob(byte).bytes())
    }

    #[tokio::test]
    async fn the_least_recently_used_goes_first_also_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let cache = open(folder.path(), 250, "http://a/").await.unwrap();
        keep(&cache, 1).await;
        keep(&cache, 2).await;
        assert!(has(&cache, 1).await);
        let cache = open(folder.path(), 250, "http://a/").await.unwrap();
        keep(&cache, 3).await;
        assert_eq!([has(&cache, 1).await, has(&cache, 2).await], [true, false]);
        assert!(has(&cache, 3).await);
    }

    #[tokio::test]
    async fn a_broker_cannot_name_another_brokers_blob() {
        let folder = tempfile::tempdir().unwrap();
        keep(&open(folder.path(), 250, "http://a/").await.unwrap(), 1).await;
        assert!(!has(&open(folder.path(), 250, "http://b/").await.unwrap(), 1).await);
    }

    #[tokio::test]
    async fn turning_it_off_removes_its_own_files_and_no_others() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("notes-100"), "mine").unwrap();
        keep(&open(folder.path(), 250, "http://a/").await.unwrap(), 1).await;
        assert!(open(folder.path(), 0, "http://a/").await.is_none());
        let left = fs::read_dir(folder.path()).unwrap().map(|it| it.unwrap().file_name());
        assert_eq!(left.collect::<Vec<_>>(), ["notes-100"]);
    }
}
