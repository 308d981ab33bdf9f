//! Bytes that can be read at any offset.

use std::io::{self, Read, Seek, SeekFrom};

pub(super) trait Source: Send {
    /// Fills all of `bytes`.
    fn read_at(&mut self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
}

/// The part of a file from `start` on.
pub(super) struct Section<R> {
    pub(super) reader: R,
    pub(super) start: u64,
}

impl<R: Read + Seek + Send> Source for Section<R> {
    fn read_at(&mut self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.reader.seek(SeekFrom::Start(self.start + offset))?;
        self.reader.read_exact(bytes).map_err(|error| match error.kind() {
            // The length was checked when the file was opened.
            io::ErrorKind::UnexpectedEof => io::Error::other("the file shrank while it was read"),
            _ => error,
        })
    }
}
