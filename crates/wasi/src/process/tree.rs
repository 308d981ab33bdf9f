//! The files under `/in` and `/out`, by their absolute paths. There are no links, so each has one.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ops::Bound::{Excluded, Included, Unbounded},
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;

use super::{
    Answer,
    descriptors::Object,
    scratch::{Buffer, Room},
};
use crate::abi::Errno;

pub(super) const IN: &str = "/in";
pub(super) const OUT: &str = "/out";
pub(super) const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 32;
/// What a file or folder in `/out` costs, beside its content and its path.
const ENTRY_BYTES: u64 = 64;

/// Files and, as `None`, folders. Each entry's parent is an entry too, or a root.
type Entries<T> = BTreeMap<String, Option<T>>;

/// The read-only tree under `/in`. It is made of relative paths, joined by `/`, and their contents.
/// Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Inputs(Arc<Entries<Bytes>>);

impl FromIterator<(String, Bytes)> for Inputs {
    fn from_iter<I: IntoIterator<Item = (String, Bytes)>>(files: I) -> Self {
        let mut entries = Entries::new();
        for (relative, bytes) in files {
            let mut path = IN.to_owned();
            for name in relative.split('/').filter(|name| !matches!(*name, "" | "." | "..")) {
                path.extend(["/", name]);
                entries.insert(path.clone(), None);
            }
            entries.entry(path).and_modify(|entry| *entry = Some(bytes));
        }
        Self(Arc::new(entries))
    }
}

/// A file in `/out`. It outlives its name while it is open.
pub(super) struct Scratch {
    pub(super) inode: u64,
    pub(super) content: RefCell<Buffer>,
}

pub(super) struct Tree {
    /// The run's own file, and then the shared ones.
    inputs: [Inputs; 2],
    outputs: Entries<Rc<Scratch>>,
    room: Room,
    files_created: u64,
}

impl Tree {
    pub(super) fn new(shared: Inputs, own: Option<(String, Bytes)>, room: Room) -> Self {
        let inputs = [own.into_iter().collect(), shared];
        Self { inputs, outputs: Entries::new(), room, files_created: 0 }
    }

    pub(super) fn get(&self, path: &str) -> Option<Object> {
        let file = if path == IN || path == OUT {
            None
        } else if path.starts_with(OUT) {
            self.outputs.get(path)?.clone().map(Object::Scratch)
        } else {
            let entry = self.inputs.iter().find_map(|inputs| inputs.0.get(path))?;
            entry.clone().map(|bytes| Object::Input { path: path.into(), bytes })
        };
        file.or_else(|| Some(Object::Folder(path.into())))
    }

    /// The first name in `folder` that sorts after `after`.
    pub(super) fn next_in(&self, folder: &str, after: &str) -> Option<&str> {
        if folder.starts_with(OUT) {
            return next_in(&self.outputs, folder, after);
        }
        self.inputs.iter().filter_map(|inputs| next_in(&inputs.0, folder, after)).min()
    }

    pub(super) fn create_folder(&mut self, path: String) -> Answer {
        self.insert(path, None)
    }

    pub(super) fn create_file(&mut self, path: String) -> Answer<Object> {
        self.files_created += 1;
        let content = RefCell::new(Buffer::new(&self.room));
        let file = Rc::new(Scratch { inode: self.files_created, content });
        self.insert(path, Some(Rc::clone(&file)))?;
        Ok(Object::Scratch(file))
    }

    fn insert(&mut self, path: String, entry: Option<Rc<Scratch>>) -> Answer {
        if self.get(&path).is_some() {
            return Err(Errno::Exists.into());
        }
        changeable(&path)?;
        self.room.exchange(0, cost(&path))?;
        self.outputs.insert(path, entry);
        Ok(())
    }

    /// Whether `path` holds a file or, if `folder`, an empty folder.
    fn removable(&self, path: &str, folder: bool) -> Answer {
        changeable(path)?;
        Err(match (self.outputs.get(path).ok_or(Errno::NotFound)?, folder) {
            (None, false) => Errno::IsFolder,
            (Some(_), true) => Errno::NotFolder,
            (None, true) if self.next_in(path, "").is_some() => Errno::NotEmpty,
            _ => return Ok(()),
        }
        .into())
    }

    pub(super) fn remove(&mut self, path: &str, folder: bool) -> Answer {
        self.removable(path, folder)?;
        self.outputs.remove(path);
        self.room.release(cost(path));
        Ok(())
    }

    pub(super) fn rename(&mut self, from: &str, to: &str) -> Answer {
        changeable(from).and(changeable(to))?;
        let folder = self.outputs.get(from).ok_or(Errno::NotFound)?.is_none();
        let inside = format!("{from}/");
        if from == to {
            return Ok(());
        } else if to.starts_with(&inside) {
            return Err(Errno::Invalid.into());
        }
        let (mut old, mut new) = (0, 0);
        if self.outputs.contains_key(to) {
            self.removable(to, folder)?;
            old = cost(to);
        }
        let below = self.outputs.range(inside.clone()..).map(|(path, _)| path.as_str());
        let mut moves = Vec::new();
        for source in below.take_while(|path| path.starts_with(&inside)).chain([from]) {
            let target = [to, &source[from.len()..]].concat();
            changeable(&target)?;
            (old, new) = (old + cost(source), new + cost(&target));
            moves.push((source.to_owned(), target));
        }
        self.room.exchange(old, new)?;
        for (source, target) in moves {
            let entry = self.outputs.remove(&source).flatten();
            self.outputs.insert(target, entry);
        }
        Ok(())
    }

    pub(super) fn take_files(&mut self) -> Vec<(String, Bytes)> {
        let file = |(path, file): (String, Option<Rc<Scratch>>)| {
            Some((path[OUT.len() + 1..].to_owned(), file?.content.borrow_mut().take()))
        };
        std::mem::take(&mut self.outputs).into_iter().filter_map(file).collect()
    }
}

/// Whether the program may make or remove something at `path`.
fn changeable(path: &str) -> Answer {
    let relative = path.strip_prefix(OUT).ok_or(Errno::ReadOnly)?;
    let relative = relative.strip_prefix('/').ok_or(Errno::Busy)?;
    let fits = relative.len() <= MAX_PATH_BYTES
        && relative.split('/').count() <= MAX_DEPTH
        && relative.split('/').all(|name| name.len() <= MAX_NAME_BYTES);
    if fits { Ok(()) } else { Err(Errno::NameTooLong.into()) }
}

fn cost(path: &str) -> u64 {
    ENTRY_BYTES + (path.len() - OUT.len() - 1) as u64
}

fn next_in<'a, T>(entries: &'a Entries<T>, folder: &str, after: &str) -> Option<&'a str> {
    let mut from = Excluded(format!("{folder}/{after}"));
    loop {
        let (path, _) = entries.range((from, Unbounded)).next()?;
        let rest = path.strip_prefix(folder)?.strip_prefix('/')?;
        let Some((child, _)) = rest.split_once('/') else { return Some(rest) };
        // `0` follows `/`, so this skips all that is inside the child.
        from = Included(format!("{folder}/{child}0"));
    }
}
