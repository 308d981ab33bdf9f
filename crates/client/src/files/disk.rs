//! Finds and reads a request's files.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};
use pitchin_core::layout::Type;
use walkdir::WalkDir;

use crate::{
    Label,
    data::{DataError, Input},
    request::{Files, file_name},
};

/// As in a shell, a wildcard matches neither a `/` nor the dot that hides a file.
const SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// The file system.
#[derive(Clone, Copy, Debug)]
pub struct Disk;

/// The parts of a relative path, joined by `/` on every platform.
fn joined(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

impl Files for Disk {
    fn input(
        &self,
        file: &str,
        name: &str,
        ty: &Type,
        shape: Option<&[u64]>,
    ) -> Result<Input, DataError> {
        Input::open(file, name, ty, shape)
    }

    fn load(&self, path: &str, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn size(&self, path: &str) -> io::Result<Option<u64>> {
        match fs::metadata(path)? {
            metadata if metadata.is_file() => Ok(Some(metadata.len())),
            metadata if metadata.is_dir() => Ok(None),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    fn read(&self, path: &str, size: u64, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut file = File::open(path)?;
        if file.metadata()?.len() != size {
            return Err(io::Error::other("its size changed while it was being sent"));
        }
        if offset > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        file.read_exact(bytes)
    }

    fn find(&self, folder: &str, pattern: &str) -> io::Result<Vec<Label>> {
        let (folder, whole) = (Path::new(folder), Path::new(pattern));
        if folder.join(whole).is_file() {
            return Ok(vec![Label { value: pattern.into(), name: file_name(pattern) }]);
        }
        // A name that exists is meant as it stands, whatever signs it has.
        let is_plain = |root: &&Path| {
            folder.join(root).is_dir() || !root.to_string_lossy().contains(['*', '?', '['])
        };
        let root = whole.ancestors().find(is_plain).unwrap_or("".as_ref());
        let wild = joined(whole.strip_prefix(root).unwrap_or(whole));
        let glob = (!wild.is_empty()).then(|| Pattern::new(&wild)).transpose();
        let glob =
            glob.map_err(|error| io::Error::other(format!("it is no glob: {}", error.msg)))?;
        let is_deep = glob.is_none() || wild.contains("**");
        let start: PathBuf = [".".as_ref(), folder, root].into_iter().collect();
        if !start.is_dir() {
            return Ok(Vec::new());
        }

        let depth = if is_deep { usize::MAX } else { wild.split('/').count() };
        let mut found = Vec::new();
        for entry in WalkDir::new(&start).follow_links(true).max_depth(depth) {
            let path = entry.as_ref().map_or_else(walkdir::Error::path, |entry| Some(entry.path()));
            let rest = path.and_then(|path| path.strip_prefix(&start).ok()).unwrap_or("".as_ref());
            let (name, is_text) = (joined(rest), rest.to_str().is_some());
            let is_match = glob.as_ref().is_none_or(|glob| glob.matches_with(&name, SHELL));
            match entry {
                Ok(entry) if !is_match || !entry.file_type().is_file() => {}
                Ok(_) if !is_text => {
                    return Err(io::Error::other(format!("the name of {name} is not UTF-8")));
                }
                Ok(_) => {
                    found.push(Label { value: root.join(&name).to_string_lossy().into(), name })
                }
                // A link to nothing hides no file, unless it is one of those that are meant.
                Err(error) if !is_match && error.path().is_some_and(|path| !path.exists()) => {}
                Err(error) => return Err(io::Error::other(error.to_string())),
            }
        }
        found.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(found)
    }
}
