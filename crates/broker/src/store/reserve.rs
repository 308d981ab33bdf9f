//! Room on the disk that is set aside, because even deleting a job takes some.

use std::{fs, path::PathBuf};

use super::Durability;

const BYTES: usize = 2 << 20;

/// A file that is given up when a removal finds the disk full. A scratch store needs none.
pub(super) struct Reserve(Option<PathBuf>);

impl Reserve {
    pub(super) fn new(path: PathBuf, durability: Durability) -> Self {
        let reserve = Self((durability == Durability::Synced).then_some(path));
        reserve.fill();
        reserve
    }

    /// Takes as much of the room as there is.
    pub(super) fn fill(&self) {
        let is_short =
            |path: &&PathBuf| !fs::metadata(path).is_ok_and(|it| it.len() == BYTES as u64);
        if let Some(path) = self.0.as_ref().filter(is_short) {
            // A file system that compresses would keep nothing for zeroes.
            let mut noise = vec![0; BYTES];
            blake3::Hasher::new().finalize_xof().fill(&mut noise);
            _ = fs::write(path, noise);
        }
    }

    pub(super) fn spend(&self) {
        self.0.iter().for_each(|path| _ = fs::remove_file(path));
    }
}
