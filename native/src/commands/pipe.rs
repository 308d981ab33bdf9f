//! Reads standard input as batches of lines, each of which holds what has come so far.

use std::io::{self, IsTerminal, Read};

use bytes::{Bytes, BytesMut};
use tokio::sync::mpsc;

use crate::{console, failure::Failure};

/// The lines in one batch.
const LINES: usize = 1 << 16;
/// The bytes of a batch, past which only a line that has begun is read on.
const BYTES: usize = 8 << 20;
/// The bytes of one read.
const CHUNK_BYTES: usize = 64 << 10;

pub(super) struct Pipe {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    pending: BytesMut,
    /// The bytes of `pending` that are whole lines.
    whole: usize,
}

impl Pipe {
    pub(super) fn open() -> Self {
        if io::stdin().is_terminal() {
            console::notice("with no --each, the program runs once for each line that you type");
        }
        let (sender, chunks) = mpsc::channel(BYTES / CHUNK_BYTES);
        // A read cannot be cancelled, and a thread of the runtime's would hold up the exit.
        std::thread::spawn(move || {
            let mut chunk = vec![0; CHUNK_BYTES];
            loop {
                let read = match io::stdin().read(&mut chunk) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|len| chunk[..len].to_vec()),
                };
                if sender.blocking_send(read).is_err() {
                    return;
                }
            }
        });
        Self { chunks, pending: BytesMut::new(), whole: 0 }
    }

    /// The next lines, without their ends. Only at the end of the input are there none.
    pub(super) async fn batch(&mut self) -> Result<Vec<Bytes>, Failure> {
        while self.whole == 0 {
            match self.chunks.recv().await {
                Some(chunk) => self.take(chunk)?,
                None if self.pending.is_empty() => break,
                None => self.take(Ok(b"\n".into()))?,
            }
        }
        while self.pending.len() < BYTES
            && let Ok(chunk) = self.chunks.try_recv()
        {
            self.take(chunk)?;
        }
        let lines = std::iter::from_fn(|| {
            let len = self.pending[..self.whole].iter().position(|&byte| byte == b'\n')?;
            self.whole -= len + 1;
            let line = self.pending.split_to(len + 1).freeze();
            Some(line.slice(..len - usize::from(line.ends_with(b"\r\n"))))
        });
        Ok(lines.take(LINES).collect())
    }

    /// All the lines that are left.
    pub(super) async fn rest(mut self) -> Result<Vec<Bytes>, Failure> {
        let mut lines = Vec::new();
        loop {
            match self.batch().await? {
                batch if batch.is_empty() => return Ok(lines),
                batch => lines.extend(batch),
            }
        }
    }

    fn take(&mut self, chunk: io::Result<Vec<u8>>) -> Result<(), Failure> {
        let chunk = chunk
            .map_err(|error| Failure::input(format!("cannot read standard input: {error}")))?;
        if let Some(end) = chunk.iter().rposition(|&byte| byte == b'\n') {
            self.whole = self.pending.len() + end + 1;
        }
        self.pending.extend_from_slice(&chunk);
        Ok(())
    }
}
