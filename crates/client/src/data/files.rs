//! Inputs and outputs on the file system. An output appears whole or not at all.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use pitchin_core::layout::Type;
use tempfile::{NamedTempFile, TempPath};

use super::{DataError, Encoder, Input, Location, Problem, error::Action, safetensors};

impl Input {
    /// The value in `file`, a `PATH` or a `PATH#KEY`. `shape` is the user's `--shape`.
    pub fn open(
        file: &str,
        name: &str,
        ty: &Type,
        shape: Option<&[u64]>,
    ) -> Result<Self, DataError> {
        let open = || {
            let path = Location::parse(file)?.path;
            // Opening a pipe would wait for its writer.
            check_regular(&fs::metadata(path)?)?;
            Ok::<_, Problem>(File::open(path)?)
        };
        let reader = open().map_err(|problem| Action::fill(name, ty, file).failed(problem))?;
        Self::from_reader(reader, file, name, ty, shape)
    }
}

/// A result on its way to a file. Dropping it leaves nothing behind.
pub struct Output {
    encoder: Encoder<BufWriter<File>>,
    file: Finished,
}

/// Plain bytes on their way to a file. Dropping it leaves nothing behind.
pub struct Draft {
    out: BufWriter<File>,
    file: Finished,
}

/// A whole result, on disk beside its target. Dropping it leaves nothing behind.
pub struct Finished {
    action: Action,
    temporary: TempPath,
    target: PathBuf,
}

impl Output {
    /// Prepares `file`, a `PATH` or a `PATH#KEY`, and refuses now whatever can be refused. `shape`
    /// is that of the runtime-sized array, if the type has one.
    pub fn create(file: &str, name: &str, ty: &Type, shape: &[u64]) -> Result<Self, DataError> {
        let action = Action::write(name, ty, file);
        let Location { path, key, .. } = Location::parse(file).map_err(|p| action.failed(p))?;
        let Draft { out, file: finished } = Draft::beside(path, key, action)?;
        Ok(Self { encoder: Encoder::new(out, file, name, ty, shape)?, file: finished })
    }

    /// The file that will be written, with links resolved. Of two outputs with one path, only the
    /// later would remain.
    pub fn path(&self) -> &Path {
        &self.file.target
    }

    /// Takes the next packed bytes, cut anywhere.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), DataError> {
        self.encoder.write(bytes)
    }

    /// Checks that all bytes came, and makes them durable.
    pub fn finish(self) -> Result<Finished, DataError> {
        let synced = self.encoder.finish()?.get_ref().sync_all();
        synced.map_err(|error| self.file.action.failed(error))?;
        Ok(self.file)
    }
}

impl Draft {
    /// Prepares the file at `path`.
    pub fn create(path: &str) -> Result<Self, DataError> {
        Self::beside(path.as_ref(), None, Action(format!("write {path}")))
    }

    fn beside(path: &Path, key: Option<&str>, action: Action) -> Result<Self, DataError> {
        let target = resolve(path, key).map_err(|problem| action.failed(problem))?;
        let temporary = Self::temporary(&target).map_err(|error| action.failed(error))?;
        let (out, temporary) = temporary.into_parts();
        Ok(Self { out: BufWriter::new(out), file: Finished { action, temporary, target } })
    }

    /// A file in `target`'s folder, with the usual permissions and not a temporary file's own.
    pub(crate) fn temporary(target: &Path) -> io::Result<NamedTempFile> {
        let folder = target.parent().unwrap_or(target);
        tempfile::Builder::new().prefix(".pitchin-").make_in(folder, |path| File::create_new(path))
    }

    /// The file that will be written, with links resolved.
    pub fn path(&self) -> &Path {
        &self.file.target
    }

    /// Takes the next bytes.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), DataError> {
        self.out.write_all(bytes).map_err(|error| self.file.action.failed(error))
    }

    /// Makes the bytes durable.
    pub fn finish(mut self) -> Result<Finished, DataError> {
        let synced = self.out.flush().and_then(|()| self.out.get_ref().sync_all());
        synced.map_err(|error| self.file.action.failed(error))?;
        Ok(self.file)
    }
}

impl Finished {
    /// Puts the file in its place, in one step.
    pub fn persist(self) -> Result<(), DataError> {
        self.temporary
            .persist(&self.target)
            .map_err(|failure| self.action.failed(failure.error))?;
        // Some systems cannot sync a folder, and the file is whole either way.
        let _ = self.target.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

/// The real path of a file that may be written.
fn resolve(path: &Path, key: Option<&str>) -> Result<PathBuf, Problem> {
    // These lead to wherever a stream is redirected, and that file must not be replaced.
    if ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it)) {
        return Err(Problem::Irregular);
    }
    match fs::metadata(path) {
        Ok(metadata) => {
            check_regular(&metadata)?;
            if let Some(key) = key {
                safetensors::check_alone(File::open(path)?, metadata.len(), key)?;
            }
            Ok(fs::canonicalize(path)?)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
            let missing = |_| Problem::NoFolder(folder.display().to_string());
            let folder = fs::canonicalize(folder).map_err(missing)?;
            Ok(folder.join(path.file_name().unwrap_or_default()))
        }
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn check_regular(metadata: &fs::Metadata) -> Result<(), Problem> {
    match metadata {
        _ if metadata.is_file() => Ok(()),
        _ if metadata.is_dir() => Err(Problem::Folder),
        _ => Err(Problem::Irregular),
    }
}
