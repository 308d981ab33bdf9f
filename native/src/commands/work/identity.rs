//! Keeps a worker's identity from one start to the next.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::Path,
};

use pitchin_core::id::WorkerId;

/// This worker's identity, and the locked file that holds it. Workers that run at the same time
/// each take a file of their own.
pub(super) fn claim(folder: &Path) -> io::Result<(WorkerId, File)> {
    fs::create_dir_all(folder)?;
    for number in 1.. {
        let path = folder.join(format!("identity-{number}"));
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => continue,
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let mut text = io::read_to_string(&file)?;
        if text.is_empty() {
            text = format!("{:016x}\n", pitchin_net::random());
            file.write_all(text.as_bytes())?;
        }
        let id = u64::from_str_radix(text.trim(), 16).map_err(io::Error::other)?;
        return Ok((WorkerId(id), file));
    }
    unreachable!("no machine runs that many workers")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_keeps_its_identity_and_never_shares_it() {
        let folder = tempfile::tempdir().unwrap();
        let (first, lock) = claim(folder.path()).unwrap();
        assert_ne!(claim(folder.path()).unwrap().0, first);
        drop(lock);
        assert_eq!(claim(folder.path()).unwrap().0, first);
    }
}
