//! What the program has open, and the calls that read and write it.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use bytes::Bytes;

use super::{
    Answer, Memory, Process,
    clock::EPOCH_NANOS,
    scratch::Buffer,
    tree::{IN, OUT, Scratch},
};
use crate::{Exit, abi::Errno};

const MAX_OPEN: u64 = 1024;

pub(super) const READ: u64 = 1 << 1;
pub(super) const WRITE: u64 = 1 << 6;
const SEEK_AND_TELL: u64 = 1 << 2 | 1 << 5;
const ALL_RIGHTS: u64 = (1 << 28) - 1;
const APPEND: u16 = 1;

pub(super) enum Object {
    Stdin,
    /// An index into the process's `streams`.
    Stream(usize),
    Folder(String),
    Input {
        path: String,
        bytes: Bytes,
    },
    Scratch(Rc<Scratch>),
}

impl Object {
    /// The standard streams are of unknown type, as pipes are, so none passes for a terminal.
    pub(super) fn file_type(&self) -> u8 {
        match self {
            Self::Stdin | Self::Stream(_) => 0,
            Self::Folder(_) => 3,
            Self::Input { .. } | Self::Scratch(_) => 4,
        }
    }

    /// Tools compare these to tell whether two files are one.
    pub(super) fn inode(&self) -> u64 {
        match self {
            Self::Stdin => 1,
            Self::Stream(index) => 2 + *index as u64,
            Self::Scratch(file) => 3 + file.inode,
            Self::Folder(path) | Self::Input { path, .. } => {
                let hash = blake3::hash(path.as_bytes());
                hash.as_bytes()[..7].iter().fold(1, |inode, &byte| inode << 8 | u64::from(byte))
            }
        }
    }

    fn size(&self) -> Option<u64> {
        match self {
            Self::Input { bytes, .. } => Some(bytes.len() as u64),
            Self::Scratch(file) => Some(file.content.borrow().size()),
            _ => None,
        }
    }

    /// A `filestat` record.
    pub(super) fn stat(&self) -> [u64; 8] {
        let (device, links, size, time) = (1, 1, self.size().unwrap_or(0), EPOCH_NANOS);
        [device, self.inode(), self.file_type().into(), links, size, time, time, time]
    }
}

pub(super) struct Open {
    pub(super) object: Object,
    /// Of preview 1's rights, only `READ` and `WRITE` are kept.
    rights: u64,
    pub(super) flags: u16,
    /// In a file, the offset. In a folder, how many entries have been listed.
    pub(super) position: u64,
    /// In a folder, the last of those entries.
    pub(super) listed: String,
    preopen: Option<&'static str>,
}

impl Open {
    pub(super) fn new(object: Object, rights: u64, flags: u16) -> Self {
        let rights = rights & (READ | WRITE);
        Self { object, rights, flags, position: 0, listed: String::new(), preopen: None }
    }

    /// An `fdstat` record.
    pub(super) fn status(&self) -> [u64; 3] {
        let mut rights = ALL_RIGHTS & !(READ | WRITE) | self.rights;
        if self.object.size().is_none() {
            rights &= !SEEK_AND_TELL;
        }
        [u64::from(self.object.file_type()) | u64::from(self.flags) << 16, rights, ALL_RIGHTS]
    }

    pub(super) fn seek(&mut self, offset: i64, whence: u64) -> Answer<u64> {
        let size = self.object.size().ok_or(Errno::NotSeekable)?;
        let base = *[0, self.position, size].get(whence as usize).ok_or(Errno::Invalid)?;
        let position = (base as i64).checked_add(offset).filter(|position| *position >= 0);
        self.position = position.ok_or(Errno::Invalid)? as u64;
        Ok(self.position)
    }

    fn writable(&self) -> Answer<&RefCell<Buffer>> {
        match &self.object {
            Object::Scratch(file) if self.rights & WRITE != 0 => Ok(&file.content),
            _ => Err(Errno::BadDescriptor.into()),
        }
    }
}

pub(super) struct Descriptors(BTreeMap<u64, Open>);

impl Descriptors {
    pub(super) fn new() -> Self {
        let stream = |index| Open::new(Object::Stream(index), WRITE, 0);
        let root = |path: &'static str| Open {
            preopen: Some(path),
            ..Open::new(Object::Folder(path.into()), 0, 0)
        };
        let all = [Open::new(Object::Stdin, READ, 0), stream(0), stream(1), root(IN), root(OUT)];
        Self((0..).zip(all).collect())
    }

    pub(super) fn get(&mut self, number: u64) -> Answer<&mut Open> {
        Ok(self.0.get_mut(&number).ok_or(Errno::BadDescriptor)?)
    }

    pub(super) fn folder(&self, number: u64) -> Answer<&str> {
        match &self.0.get(&number).ok_or(Errno::BadDescriptor)?.object {
            Object::Folder(path) => Ok(path),
            _ => Err(Errno::NotFolder.into()),
        }
    }

    pub(super) fn preopen(&mut self, number: u64) -> Answer<&'static str> {
        Ok(self.get(number)?.preopen.ok_or(Errno::BadDescriptor)?)
    }

    /// The lowest number that is not in use.
    pub(super) fn vacancy(&self) -> Answer<u64> {
        let taken = (0..).zip(self.0.keys()).take_while(|(index, number)| index == *number).count();
        Ok(Some(taken as u64).filter(|&number| number < MAX_OPEN).ok_or(Errno::TooManyOpen)?)
    }

    pub(super) fn insert(&mut self, number: u64, open: Open) {
        self.0.insert(number, open);
    }

    pub(super) fn remove(&mut self, number: u64) -> Answer<Open> {
        Ok(self.0.remove(&number).ok_or(Errno::BadDescriptor)?)
    }

    pub(super) fn renumber(&mut self, from: u64, to: u64) -> Answer {
        self.get(to)?;
        self.remove(from).map(|open| self.insert(to, open))
    }
}

impl Process {
    /// Reads at `offset`, or else at the descriptor's position, which then moves.
    pub(super) fn read(
        &mut self,
        memory: &mut dyn Memory,
        descriptor: u64,
        (list, count): (u64, u64),
        offset: Option<u64>,
        answer: u64,
    ) -> Answer {
        let open = self.descriptors.get(descriptor)?;
        let start = offset.unwrap_or(open.position);
        let mut scatter = |bytes: &[u8]| -> Answer<u64> {
            let bytes = &bytes[start.min(bytes.len() as u64) as usize..];
            let mut done = 0;
            for (address, length) in memory.buffers(list, count)? {
                let length = (bytes.len() - done).min(length as usize);
                memory.write(address, &bytes[done..][..length])?;
                done += length;
            }
            Ok(done as u64)
        };
        let done = match &open.object {
            Object::Folder(_) => Err(Errno::IsFolder.into()),
            Object::Stdin if offset.is_some() => Err(Errno::NotSeekable.into()),
            Object::Stdin => scatter(&self.stdin),
            Object::Input { bytes, .. } if open.rights & READ != 0 => scatter(bytes),
            Object::Scratch(file) if open.rights & READ != 0 => {
                scatter(file.content.borrow().bytes())
            }
            _ => Err(Errno::BadDescriptor.into()),
        }?;
        if offset.is_none() {
            open.position += done;
        }
        self.spend(done)?;
        memory.write_u32(answer, done)
    }

    /// Writes at `offset`, or else at the descriptor's position, which then moves.
    pub(super) fn write(
        &mut self,
        memory: &mut dyn Memory,
        descriptor: u64,
        (list, count): (u64, u64),
        offset: Option<u64>,
        answer: u64,
    ) -> Answer {
        let buffers = memory.buffers(list, count)?;
        let open = self.descriptors.get(descriptor)?;
        let (done, gap) = match open.object {
            Object::Stream(_) if offset.is_some() => return Err(Errno::NotSeekable.into()),
            Object::Stream(index) => {
                let stream = &mut self.streams[index];
                // Few programs check what printing returns, so an error number would go unseen.
                if buffers.iter().map(|buffer| buffer.1).sum::<u64>() > self.room.left() {
                    let words = format!("output passed the limit of {} bytes", self.output_bytes);
                    return Err(Exit::Trap(words).into());
                }
                (stream.write(stream.size(), memory, &buffers)?, 0)
            }
            _ => {
                let mut file = open.writable()?.borrow_mut();
                let size = file.size();
                let start =
                    offset.unwrap_or(if open.flags & APPEND != 0 { size } else { open.position });
                let done = file.write(start, memory, &buffers)?;
                let gap = file.size() - size;
                drop(file);
                if offset.is_none() {
                    open.position = start + done;
                }
                (done, gap)
            }
        };
        self.spend(done.max(gap))?;
        memory.write_u32(answer, done)
    }

    pub(super) fn resize(&mut self, descriptor: u64, size: impl FnOnce(u64) -> u64) -> Answer {
        let mut file = self.descriptors.get(descriptor)?.writable()?.borrow_mut();
        let (old, new) = (file.size(), size(file.size()));
        file.resize(new)?;
        drop(file);
        self.spend(new.saturating_sub(old))
    }
}
