//! A cache's storage as a folder, where a file's time of change is when it was last used.

use std::{
    cmp::Reverse,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use bytes::Bytes;
use pitchin_core::limits::BLOB_BYTES;

/// Where a cache keeps its blobs.
#[derive(Clone)]
pub struct Shelf(PathBuf);

impl Shelf {
    /// The folder is made when it is first needed.
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let folder = self.0.clone();
        tokio::task::spawn_blocking(move || work(&folder)).await.ok()?.ok()
    }

    pub(super) async fn newest_first(&self) -> Option<Vec<String>> {
        self.aside(|folder| {
            let files = fs::read_dir(folder)?.flatten().filter_map(|file| {
                let used = file.metadata().and_then(|metadata| metadata.modified()).ok()?;
                Some((Reverse(used), file.file_name().into_string().ok()?))
            });
            let mut files: Vec<_> = files.collect();
            files.sort();
            Ok(files.into_iter().map(|(_, name)| name).collect())
        })
        .await
    }

    pub(super) async fn read(&self, name: String) -> Option<Bytes> {
        self.aside(|folder| {
            let file = File::options().read(true).write(true).open(folder.join(name))?;
            let mut bytes = Vec::with_capacity(file.metadata()?.len().min(BLOB_BYTES) as usize);
            (&file).take(BLOB_BYTES).read_to_end(&mut bytes)?;
            _ = file.set_modified(SystemTime::now());
            Ok(bytes.into())
        })
        .await
    }

    /// A file that is cut short fails its hash, so it needs neither a rename nor a sync.
    pub(super) async fn write(&self, name: String, bytes: Bytes) -> Option<()> {
        self.aside(|folder| {
            let mut folders = fs::DirBuilder::new();
            // A pool's inputs are not for the other users of this machine.
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
            folders.recursive(true).create(folder)?;
            fs::write(folder.join(name), bytes)
        })
        .await
    }

    pub(super) async fn remove(&self, name: String) -> Option<()> {
        self.aside(|folder| fs::remove_file(folder.join(name))).await
    }
}
