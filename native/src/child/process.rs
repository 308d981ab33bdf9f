//! A child process as its parent sees it. Dropping it kills it.

use std::{path::PathBuf, process::Stdio};

use pitchin_core::{limits::MESSAGE_BYTES, wire};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::oneshot,
    task::JoinHandle,
    time::timeout,
};

use super::PULSE;
use crate::args::BROKER_VARIABLE;

/// A child that misses this many pulses is frozen. They are counted singly, since the parent may
/// have been asleep too.
const MISSED_PULSES: u32 = 10;

pub(super) struct Process {
    pub(super) input: Input,
    pub(super) output: Output,
}

pub(super) struct Input(ChildStdin);

pub(super) struct Output {
    messages: BufReader<ChildStdout>,
    child: Child,
    last_words: JoinHandle<String>,
    frozen: oneshot::Receiver<()>,
}

/// A message with its length in front.
pub(super) fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut frame = wire::encode_after(vec![0; 4], message);
    let len = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    frame
}

/// This binary. On Linux that is the running one, even if an upgrade has replaced its file.
fn own_binary() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

impl Process {
    /// Starts `pitchin child ARGUMENTS`, with `configure`'s changes to its environment.
    pub(super) fn spawn(
        arguments: &[&str],
        configure: impl FnOnce(&mut Command),
    ) -> Result<Self, String> {
        let failed = |error| format!("cannot start a process: {error}");
        let mut command = Command::new(own_binary().map_err(failed)?);
        command.arg("child").args(arguments).env_remove(BROKER_VARIABLE).env("RUST_BACKTRACE", "0");
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        // Ctrl-C is for the parent, which would otherwise report its children as crashed.
        #[cfg(unix)]
        command.process_group(0).arg0("pitchin");
        #[cfg(windows)]
        {
            const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
            command.creation_flags(CREATE_NEW_PROCESS_GROUP);
        }
        configure(&mut command);
        let mut child = command.spawn().map_err(failed)?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(input), Some(output), Some(errors)) = pipes else {
            unreachable!("all three are piped")
        };
        let (freeze, frozen) = oneshot::channel();
        let last_words = tokio::spawn(async {
            let (mut lines, mut last) = (BufReader::new(errors).split(b'\n'), String::new());
            let mut missed = 0;
            while missed < MISSED_PULSES {
                let Ok(line) = timeout(PULSE, lines.next_segment()).await else {
                    missed += 1;
                    continue;
                };
                let Ok(Some(line)) = line else { return last };
                missed = 0;
                let line = String::from_utf8_lossy(&line);
                if !line.trim().is_empty() && !line.starts_with("note: run with") {
                    last = line.into_owned();
                }
            }
            _ = freeze.send(());
            "after it had frozen".into()
        });
        Ok(Self {
            input: Input(input),
            output: Output { messages: BufReader::new(output), child, last_words, frozen },
        })
    }
}

impl Input {
    /// A child that no longer reads has ended, which [`Output::receive`] reports.
    pub(super) async fn send(&mut self, message: &impl Serialize) {
        _ = self.0.write_all(&frame(message)).await;
    }
}

impl Output {
    /// The next message, or how the child ended. After that there is no use in asking again.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        let message = async {
            let len = self
                .messages
                .read_u32_le()
                .await
                .ok()
                .filter(|&len| u64::from(len) <= MESSAGE_BYTES)?;
            let mut bytes = vec![0; len as usize];
            self.messages.read_exact(&mut bytes).await.ok()?;
            wire::decode(&bytes).ok()
        };
        tokio::select! {
            biased;
            message = message => if let Some(message) = message {
                return Ok(message);
            },
            Ok(()) = &mut self.frozen, if !self.frozen.is_terminated() => {}
        }
        _ = self.child.start_kill();
        let status = self
            .child
            .wait()
            .await
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        let last_words = (&mut self.last_words).await.unwrap_or_default();
        Err(format!("its process ended ({status}) {last_words}").trim_end().into())
    }
}
