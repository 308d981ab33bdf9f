//! Runs a WASI preview 1 command, with the same bytes on every host.
//!
//! [`admit`] rewrites a module so that it carries its own limits and needs a single import. That
//! import leads to one implementation of the calls, under wasmtime or a JavaScript engine.

mod abi;
mod admit;
#[cfg_attr(target_arch = "wasm32", path = "host/javascript.rs")]
#[cfg_attr(not(target_arch = "wasm32"), path = "host/wasmtime.rs")]
mod host;
mod names;
mod process;
mod rewrite;

use bytes::Bytes;

pub use crate::{admit::admit, host::Compiled, names::Names, process::Inputs};

/// What one run of a program is given.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// The command line, starting with the program's name.
    pub arguments: Vec<Bytes>,
    /// All of standard input.
    pub stdin: Bytes,
    /// The files under `/in` that many runs share.
    pub files: Inputs,
    /// This run's own file under `/in`. It wins over one of the same path in `files`.
    pub file: Option<(String, Bytes)>,
    /// The job's seed. With `item`, it decides the random bytes.
    pub seed: u64,
    /// Which of the job's runs this is.
    pub item: u64,
    /// The bound on standard output, standard error and `/out` together. A file or folder counts
    /// for its content, its path and 64 bytes more.
    pub output_bytes: u64,
}

/// What a run left behind, however it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How it ended.
    pub exit: Exit,
    /// Standard output.
    pub stdout: Bytes,
    /// Standard error.
    pub stderr: Bytes,
    /// The files under `/out`, sorted. Paths are relative and joined by `/`; no part of one is
    /// empty, `.` or `..`, or holds a NUL.
    pub files: Vec<(String, Bytes)>,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The program exited with this status.
    Code(u32),
    /// The program crashed or passed a limit. The words are the same on every host.
    Trap(String),
    /// The caller's time ran out, in a loop of the function at this index if one is to blame.
    Stopped(Option<u32>),
}

/// Why a module cannot run on any host, as a sentence for the submitter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AdmitError(String);

/// Why this host could not do what another might. It says nothing about the program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    /// The host lacks memory that the program is entitled to.
    #[error("this device has too little memory for the program")]
    OutOfMemory,
    /// The host's stack ran out before the program reached its limit.
    #[error("this device has too little stack for the program")]
    OutOfStack,
    /// The engine refused or failed, in its own words.
    #[error("this device cannot run the program: {0}")]
    Engine(String),
}
