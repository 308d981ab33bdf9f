//! The calls that take a path or list a folder.

use super::{
    Answer, CALL_WORK, Memory, Process,
    descriptors::{Object, Open, WRITE},
    tree::MAX_PATH_BYTES,
};
use crate::abi::Errno;

const CREATE: u64 = 1;
const FOLDER: u64 = 2;
const EXCLUSIVE: u64 = 4;
const TRUNCATE: u64 = 8;

/// An open folder's descriptor, and the address and length of a path from there.
type Path = [u64; 3];

impl Process {
    /// The absolute path. Its parent is a folder, and it is never above the folder it started from.
    pub(super) fn resolve(&self, memory: &dyn Memory, path: Path) -> Answer<String> {
        let text = read_path(memory, path)?;
        let base = self.descriptors.folder(path[0])?;
        let mut resolved = base.to_owned();
        let mut names = text.split('/').peekable();
        while let Some(name) = names.next() {
            // `mkdir` may be given a final slash.
            let trailing = name.is_empty() && names.peek().is_none_or(|next| next.is_empty());
            match self.tree.get(&resolved) {
                Some(Object::Folder(_)) => {}
                Some(_) => return Err(Errno::NotFolder.into()),
                None if trailing => continue,
                None => return Err(Errno::NotFound.into()),
            }
            match name {
                "" | "." => {}
                ".." if resolved == base => return Err(Errno::NotCapable.into()),
                ".." => resolved.truncate(resolved.rfind('/').unwrap_or(0)),
                _ => resolved.extend(["/", name]),
            }
        }
        Ok(resolved)
    }

    pub(super) fn find(&self, memory: &dyn Memory, path: Path) -> Answer<Object> {
        Ok(self.tree.get(&self.resolve(memory, path)?).ok_or(Errno::NotFound)?)
    }

    pub(super) fn open(
        &mut self,
        memory: &mut dyn Memory,
        path: Path,
        [how, rights, flags]: [u64; 3],
        answer: u64,
    ) -> Answer {
        memory.check(answer, 4)?;
        let (resolved, number) = (self.resolve(memory, path)?, self.descriptors.vacancy()?);
        let object = match self.tree.get(&resolved) {
            Some(_) if how & CREATE != 0 && how & EXCLUSIVE != 0 => Err(Errno::Exists),
            Some(object) => Ok(object),
            None if how & CREATE == 0 => Err(Errno::NotFound),
            None if how & FOLDER != 0 || read_path(memory, path)?.ends_with('/') => {
                Err(Errno::IsFolder)
            }
            None => Ok(self.tree.create_file(resolved)?),
        }?;
        let writes = rights & WRITE != 0 || how & TRUNCATE != 0;
        match &object {
            Object::Folder(_) if writes && how & FOLDER == 0 => return Err(Errno::IsFolder.into()),
            Object::Folder(_) => {}
            _ if how & FOLDER != 0 => return Err(Errno::NotFolder.into()),
            Object::Input { .. } if writes => return Err(Errno::ReadOnly.into()),
            Object::Scratch(file) if how & TRUNCATE != 0 => file.content.borrow_mut().resize(0)?,
            _ => {}
        }
        self.descriptors.insert(number, Open::new(object, rights, flags as u16));
        memory.write_u32(answer, number)
    }

    /// Fills a buffer with the entries from the `cookie`th on: `.`, `..`, and then by name.
    ///
    /// A listing that goes on from its last whole entry does so by that entry's name, so a program
    /// that removes files as it lists them misses none.
    pub(super) fn list(
        &mut self,
        memory: &mut dyn Memory,
        descriptor: u64,
        (buffer, length): (u64, u64),
        cookie: u64,
        answer: u64,
    ) -> Answer {
        memory.check(buffer, length)?;
        let folder = self.descriptors.folder(descriptor)?.to_owned();
        let open = self.descriptors.get(descriptor)?;
        if cookie < open.position {
            (open.position, open.listed) = (0, String::new());
        }
        let (mut used, mut visited) = (0, 0);
        while used < length {
            let (name, path) = match open.position {
                0 => (".", folder.clone()),
                1 => ("..", folder[..folder.rfind('/').unwrap_or(0)].to_owned()),
                _ => match self.tree.next_in(&folder, &open.listed) {
                    Some(name) => (name, format!("{folder}/{name}")),
                    None => break,
                },
            };
            visited += 1;
            if open.position >= cookie {
                let object = self.tree.get(&path).unwrap_or(Object::Folder(path));
                let kind = name.len() as u64 | u64::from(object.file_type()) << 32;
                let header = [open.position + 1, object.inode(), kind].map(u64::to_le_bytes);
                let entry = [header.as_flattened(), name.as_bytes()].concat();
                let fitting = (entry.len() as u64).min(length - used);
                memory.write(buffer + used, &entry[..fitting as usize])?;
                used += fitting;
                if fitting < entry.len() as u64 {
                    break;
                }
            }
            if open.position >= 2 {
                name.clone_into(&mut open.listed);
            }
            open.position += 1;
        }
        self.spend(visited * CALL_WORK)?;
        memory.write_u32(answer, used)
    }
}

fn read_path(memory: &dyn Memory, [_, address, length]: Path) -> Answer<String> {
    if length > MAX_PATH_BYTES as u64 {
        return Err(Errno::NameTooLong.into());
    }
    let mut bytes = vec![0; length as usize];
    memory.read(address, &mut bytes)?;
    Err(match String::from_utf8(bytes) {
        Err(_) => Errno::IllegalBytes,
        Ok(text) if text.is_empty() => Errno::NotFound,
        Ok(text) if text.contains('\0') => Errno::Invalid,
        Ok(text) if text.starts_with('/') => Errno::NotCapable,
        Ok(text) => return Ok(text),
    }
    .into())
}
