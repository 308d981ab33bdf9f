//! Inputs and outputs on the file system. An output appears whole or not at all.

use std::{
    fs::{self, File},
    io::{self, BufWriter},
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
        let (temporary, target) = prepare(file).map_err(|problem| action.failed(problem))?;
        let (out, temporary) = temporary.into_parts();
        let encoder = Encoder::new(BufWriter::new(out), file, name, ty, shape)?;
        Ok(Self { encoder, file: Finished { action, temporary, target } })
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

/// Makes a temporary file in the target's folder, and gives the target's real path.
fn prepare(file: &str) -> Result<(NamedTempFile, PathBuf), Problem> {
    let Location { path, key, .. } = Location::parse(file)?;
    let target = match fs::metadata(path) {
        Ok(metadata) => {
            check_regular(&metadata)?;
            if let Some(key) = key {
                safetensors::check_alone(File::open(path)?, metadata.len(), key)?;
            }
            fs::canonicalize(path)?
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
            let missing = |_| Problem::NoFolder(folder.display().to_string());
            fs::canonicalize(folder).map_err(missing)?.join(path.file_name().unwrap_or_default())
        }
        Err(error) => return Err(error.into()),
    };
    // A file made this way gets the usual permissions, not a temporary file's private ones.
    let temporary = tempfile::Builder::new()
        .prefix(".pitchin-")
        .make_in(target.parent().unwrap_or(&target), |path| File::create_new(path))?;
    Ok((temporary, target))
}

fn check_regular(metadata: &fs::Metadata) -> Result<(), Problem> {
    match metadata {
        _ if metadata.is_file() => Ok(()),
        _ if metadata.is_dir() => Err(Problem::Folder),
        _ => Err(Problem::Irregular),
    }
}
