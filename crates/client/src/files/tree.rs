//! Writes files whose names come from items and from workers. None lands outside its output's
//! folder or on another of the same run, and each appears whole or not at all.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use pitchin_core::{command::VALUE, text};
use tempfile::TempPath;

use crate::{
    Labels,
    data::{DataError, Draft, Problem, check_regular},
    request::RequestError,
    results::stays_inside,
};

/// A path that may hold `{}`, cut where that first decides anything.
#[derive(Clone, Debug)]
pub(super) struct Template {
    /// The folder that the user named. Links in it are followed.
    root: PathBuf,
    /// What follows, with its parts joined by `/`.
    rest: String,
}

impl Template {
    pub(super) fn new(path: &Path) -> Self {
        let is_fixed = |root: &&Path| !root.to_string_lossy().contains(VALUE);
        let root = path.ancestors().find(is_fixed).unwrap_or("".as_ref());
        let rest = path.strip_prefix(root).unwrap_or(path).iter().map(|it| it.to_string_lossy());
        Self { root: root.into(), rest: rest.collect::<Vec<_>>().join("/") }
    }

    /// A path without `{}` that may become a file or a folder.
    pub(super) fn exact(path: &Path) -> Self {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let rest = path.file_name().unwrap_or_default().to_string_lossy().into();
        Self { root: path.parent().unwrap_or(&path).into(), rest }
    }

    /// Checks that every item has a name that stays inside and, if `alone`, is its own.
    pub(super) fn check(&self, labels: &Labels, alone: bool) -> Result<(), RequestError> {
        // Numbers differ from one another, and one is as harmless as the next.
        let count =
            labels.count().min(if let Labels::Range { .. } = labels { 1 } else { u64::MAX });
        let mut owners = HashMap::new();
        for item in (0..count).take_while(|_| self.rest.contains(VALUE)) {
            let name = self.fill(labels, item, "");
            let file = |name: &str| self.root.join(text::one_line(name)).display().to_string();
            if !stays_inside(&name) {
                return Err(RequestError::Escape {
                    item: labels.brief(item),
                    file: file(&self.rest),
                });
            }
            if let Some(one) = owners.insert(name.clone(), item).filter(|_| alone) {
                let (one, other) = (labels.brief(one), labels.brief(item));
                return Err(RequestError::SameName { one, other, file: file(&name) });
            }
        }
        Ok(())
    }

    /// An item's path below the root, and then `name` unless that is empty.
    fn fill(&self, labels: &Labels, item: u64, name: &str) -> String {
        match (self.rest.is_empty(), name.is_empty()) {
            (true, _) => name.into(),
            (false, true) => self.rest.replace(VALUE, &labels.file_name(item)),
            (false, false) => format!("{}/{name}", self.fill(labels, item, "")),
        }
    }
}

/// The files of one run.
#[derive(Default)]
pub(super) struct Tree {
    /// What is written, or will be.
    claimed: HashSet<PathBuf>,
    /// The files that are in place, and not yet durable.
    placed: Vec<PathBuf>,
    /// The folders below a root that are known to be no links.
    folders: HashSet<PathBuf>,
    roots: HashSet<PathBuf>,
}

/// A file beside its target. Dropping it leaves nothing behind.
pub(super) struct Leaf {
    temporary: TempPath,
    target: PathBuf,
}

fn failed(path: &Path, problem: impl Into<Problem>) -> DataError {
    DataError::new(format!("write {}", text::one_line(&path.to_string_lossy())), problem)
}

impl Tree {
    /// More files than this are made durable all at once, where the system can do that.
    #[cfg(target_os = "linux")]
    const FEW: usize = 64;

    /// Reserves a path that an output has all to itself.
    pub(super) fn claim(&mut self, path: &Path) -> Result<(), RequestError> {
        let taken = || RequestError::SameFile(path.display().to_string());
        self.claimed.insert(path.into()).then_some(()).ok_or_else(taken)
    }

    /// The paths that are reserved.
    pub(super) fn claims(&self) -> impl Iterator<Item = &PathBuf> {
        self.claimed.iter()
    }

    /// Makes a template's root, and finds out now whether it can be written. If its items are each
    /// `alone` in their files, no other output may have the same template.
    pub(super) fn plant(
        &mut self,
        template: &mut Template,
        alone: bool,
    ) -> Result<(), RequestError> {
        let root = Path::new(".").join(&template.root);
        let made = fs::create_dir_all(&root).and_then(|()| fs::canonicalize(&root));
        let made = made.and_then(|root| Draft::temporary(&root.join("probe")).map(|_| root));
        template.root = made.map_err(|error| failed(&template.root.join(&template.rest), error))?;
        self.roots.insert(template.root.clone());
        match alone && template.rest.contains(VALUE) {
            true => self.claim(&template.root.join(&template.rest)),
            false => Ok(()),
        }
    }

    /// Starts an item's file, or the one called `name` in its folder.
    pub(super) fn stage(
        &mut self,
        template: &Template,
        (labels, item): (&Labels, u64),
        name: &str,
    ) -> Result<(File, Leaf), DataError> {
        let rest = template.fill(labels, item, name);
        let target = template.root.join(&rest);
        let cleared =
            if stays_inside(&rest) { self.clear(template, &target) } else { Err(Problem::Escape) };
        let staged = cleared.and_then(|()| Ok(Draft::temporary(&target)?));
        let (file, temporary) = staged.map_err(|problem| failed(&target, problem))?.into_parts();
        Ok((file, Leaf { temporary, target }))
    }

    /// Makes the folders on the way to `target`, and checks that it may be replaced.
    fn clear(&mut self, template: &Template, target: &Path) -> Result<(), Problem> {
        let existing = |path: &Path| match fs::symlink_metadata(path) {
            Ok(metadata) if metadata.is_symlink() => Err(Problem::Link(path.display().to_string())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => Ok(Some(other?)),
        };
        let is_new = |folder: &&Path| *folder != template.root && !self.folders.contains(*folder);
        let folders: Vec<_> = target.ancestors().skip(1).take_while(is_new).collect();
        for folder in folders.into_iter().rev() {
            if existing(folder)?.is_none_or(|metadata| !metadata.is_dir()) {
                fs::create_dir(folder)?;
            }
            self.folders.insert(folder.into());
        }
        if !self.claimed.insert(target.into()) {
            return Err(Problem::Clash);
        }
        existing(target)?.map_or(Ok(()), |metadata| check_regular(&metadata))
    }

    /// Puts a whole file in its place.
    pub(super) fn place(&mut self, Leaf { temporary, target }: Leaf) -> Result<(), DataError> {
        temporary.persist(&target).map_err(|failure| failed(&target, failure.error))?;
        self.placed.push(target);
        Ok(())
    }

    /// [Stages](Self::stage) a file and puts it in its place.
    pub(super) fn write(
        &mut self,
        template: &Template,
        item: (&Labels, u64),
        name: &str,
        bytes: &[u8],
    ) -> Result<(), DataError> {
        let (mut file, leaf) = self.stage(template, item, name)?;
        file.write_all(bytes).map_err(|error| failed(&leaf.target, error))?;
        drop(file);
        self.place(leaf)
    }

    /// Makes the files durable.
    pub(super) fn sync(&self) -> Result<(), DataError> {
        #[cfg(target_os = "linux")]
        if self.placed.len() > Self::FEW {
            return self.roots.iter().try_for_each(|root| {
                let synced = File::open(root).and_then(|root| Ok(rustix::fs::syncfs(root)?));
                synced.map_err(|error| failed(root, error))
            });
        }
        for path in &self.placed {
            match File::options().write(true).open(path).and_then(|file| file.sync_all()) {
                // Whoever waits for the files may have taken this one already.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(failed(path, error));
                }
                _ => {}
            }
        }
        // Some systems cannot sync a folder, and the files are whole either way.
        for folder in self.roots.iter().chain(&self.folders) {
            _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }
}
