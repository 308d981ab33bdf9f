//! Makes a job of what a user states, in flags or in a job file. Whatever holds the files is behind
//! [`Files`], so nothing here needs a file system.

mod buffers;
mod command;
mod error;
mod passes;
mod sources;
mod sweep;
mod values;

use std::{collections::BTreeSet, io, path::Path, time::Duration};

use pitchin_core::{
    JobSpec,
    layout::Type,
    limits::DEFAULT_TIMEOUT,
    spec::{StatedRole, Work},
    total::Reduction,
};
use serde::Deserialize;

pub use self::{
    command::Tool,
    error::RequestError,
    passes::{Kernel, Passes},
    sources::Sources,
};
use crate::{
    Job, Label, Labels,
    data::{DataError, Input},
};

/// Where the files that a request names come from.
pub trait Files {
    /// A binding's value, as [`Input::from_reader`] makes it.
    fn input(
        &self,
        file: &str,
        name: &str,
        ty: &Type,
        shape: Option<&[u64]>,
    ) -> Result<Input, DataError>;
    /// A file's contents, or the first `limit` bytes of them.
    fn load(&self, path: &str, limit: u64) -> io::Result<Vec<u8>>;
    /// A file's size, or `None` for a folder.
    fn size(&self, path: &str) -> io::Result<Option<u64>>;
    /// Fills `bytes` from `offset` on, if the file still has `size` bytes.
    fn read(&self, path: &str, size: u64, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
    /// The files that a glob matches, or that a folder holds, by ascending name. Both the pattern
    /// and the paths are relative to `folder`.
    fn find(&self, folder: &str, pattern: &str) -> io::Result<Vec<Label>>;
}

/// Where something was stated: `FILE:LINE`, or nothing for a flag.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place(pub Option<String>);

impl Place {
    /// Puts this place in front of an error that has none.
    pub fn blame(&self, error: impl Into<RequestError>) -> RequestError {
        match (&self.0, error.into()) {
            (_, error @ RequestError::At { .. }) | (None, error) => error,
            (Some(place), error) => RequestError::At { place: place.clone(), error: error.into() },
        }
    }
}

/// A name, and what it is given.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Named<T> {
    /// The name.
    pub name: String,
    /// What it is given.
    pub value: T,
    /// Where.
    #[serde(skip)]
    pub place: Place,
}

impl<T> Named<T> {
    /// What a flag states.
    pub fn new(name: impl Into<String>, value: T) -> Self {
        Self { name: name.into(), value, place: Place::default() }
    }
}

/// The values of `--each`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Each {
    /// The values themselves, or how to find them.
    pub values: Values,
    /// What their paths are relative to.
    pub folder: String,
}

/// How the values of `--each` are stated.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Values {
    /// As `A..B`, `@LIST`, a glob or a folder.
    Pattern(String),
    /// One by one.
    Listed(Vec<String>),
}

/// One dispatch. What it leaves out is the job's.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Pass {
    /// The kernel's file.
    pub kernel: Option<Named<String>>,
    /// The entry point.
    pub entry: Option<String>,
    /// The invocations on each axis.
    pub grid: Option<Vec<u64>>,
    /// JSON for overrides, bindings and their members, in this pass alone.
    pub values: Vec<Named<String>>,
    /// The buffers of some bindings.
    pub bind: Vec<Named<String>>,
    /// Where the pass begins.
    #[serde(skip)]
    pub place: Place,
}

/// Passes that run in order, perhaps for several rounds.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Group {
    /// The passes of one round.
    pub passes: Vec<Pass>,
    /// The number of rounds.
    pub repeat: Option<u64>,
    /// The buffers that trade names between rounds.
    pub swaps: Vec<Named<String>>,
}

/// A job as a user states it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are the flags of `pitchin run`")]
pub struct Request {
    /// What people call the job.
    pub name: String,
    /// The file of the kernel, for every pass that names none.
    pub kernel: Option<Named<String>>,
    /// The file of the WASI program.
    pub program: Option<Named<String>>,
    /// The passes. With none, the job is one dispatch of the kernel.
    pub groups: Vec<Group>,
    pub inputs: Vec<Named<String>>,
    pub outputs: Vec<Named<String>>,
    /// JSON for overrides, bindings and their members.
    pub values: Vec<Named<String>>,
    pub shapes: Vec<Named<Vec<u64>>>,
    pub roles: Vec<Named<StatedRole>>,
    pub reductions: Vec<Named<Reduction>>,
    pub swaps: Vec<Named<String>>,
    pub each: Option<Named<Each>>,
    pub append: Option<Named<String>>,
    pub grid: Option<Vec<u64>>,
    pub entry: Option<String>,
    pub repeat: Option<u64>,
    pub items: Option<u64>,
    pub stop_after: Option<u64>,
    pub keep_going: bool,
    pub failures: Option<String>,
    pub seed: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub arguments: Vec<String>,
    pub task_size: Option<u64>,
    pub timeout: Option<Duration>,
    pub detach: bool,
}

/// A job, and what it takes to upload it and to collect it.
pub struct Prepared {
    /// The job.
    pub job: Job,
    /// Its inputs.
    pub inputs: Sources,
    /// What its items are called.
    pub labels: Labels,
    /// The file of each output, with every `{i}` filled in.
    pub outputs: Vec<Named<String>>,
}

/// `path` as seen from outside `folder`.
pub fn within(folder: &str, path: &str) -> String {
    Path::new(folder).join(path).to_string_lossy().into_owned()
}

/// The name of a file. Volunteers see it, and need not learn how the submitter's folders are called.
pub fn file_name(path: &str) -> String {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Reads a size such as `512MiB`, `2G` or `100 MB`. A letter alone is the binary unit.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale: Option<u64> = match unit.trim().to_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        _ => None,
    };
    let number = number.trim().parse().ok().filter(|number: &f64| *number >= 0.0);
    let bytes = number.zip(scale).map(|(number, scale)| (number * scale as f64) as u64);
    bytes.ok_or_else(|| format!("`{text}` is not a size such as 512MiB or 1GiB"))
}

/// Whether two of `NAME[.FIELD]` are the same, or the first is a part of the second.
fn is_within(part: &str, whole: &str) -> bool {
    part.strip_prefix(whole).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(crate) fn distinct<T>(flag: &'static str, list: &[Named<T>]) -> Result<(), RequestError> {
    let mut seen = BTreeSet::new();
    match list.iter().find(|named| !seen.insert(&named.name)) {
        Some(Named { name, place, .. }) => {
            Err(place.blame(RequestError::Twice { flag, name: name.clone() }))
        }
        None => Ok(()),
    }
}

impl Request {
    /// Lets `flags` add to what a job file states, or replace it.
    pub fn overlay(mut self, flags: Self) -> Self {
        fn merged<T>(mut old: Vec<Named<T>>, new: Vec<Named<T>>) -> Vec<Named<T>> {
            old.retain(|old| new.iter().all(|new| new.name != old.name));
            old.into_iter().chain(new).collect()
        }
        // A value has one source, so a flag also replaces what the file gives it in another way.
        let given = flags.inputs.iter().chain(&flags.values).map(|named| &named.name);
        let given = given.chain(flags.each.iter().map(|each| &each.name));
        self.each.take_if(|each| given.clone().any(|name| *name == each.name));
        self.inputs.retain(|input| given.clone().all(|name| *name != input.name));
        self.values.retain(|value| given.clone().all(|name| *name != value.name));
        Self {
            inputs: merged(self.inputs, flags.inputs),
            outputs: merged(self.outputs, flags.outputs),
            values: merged(self.values, flags.values),
            shapes: merged(self.shapes, flags.shapes),
            roles: merged(self.roles, flags.roles),
            reductions: merged(self.reductions, flags.reductions),
            swaps: merged(self.swaps, flags.swaps),
            each: flags.each.or(self.each),
            append: flags.append.or(self.append),
            grid: flags.grid.or(self.grid),
            entry: flags.entry.or(self.entry),
            repeat: flags.repeat.or(self.repeat),
            items: flags.items.or(self.items),
            stop_after: flags.stop_after.or(self.stop_after),
            keep_going: flags.keep_going || self.keep_going,
            failures: flags.failures.or(self.failures),
            seed: flags.seed.or(self.seed),
            memory_bytes: flags.memory_bytes.or(self.memory_bytes),
            arguments: if flags.arguments.is_empty() { self.arguments } else { flags.arguments },
            task_size: flags.task_size.or(self.task_size),
            timeout: flags.timeout.or(self.timeout),
            detach: flags.detach || self.detach,
            ..self
        }
    }

    /// Refuses flags that make no sense together, or for this kind of job.
    fn check_flags(&self) -> Result<(), RequestError> {
        distinct("--in", &self.inputs)?;
        distinct("--out", &self.outputs)?;
        distinct("--set", &self.values)?;
        distinct("--shape", &self.shapes)?;
        distinct("--reduce", &self.reductions)?;
        let first = |flags: &[(&'static str, bool)]| flags.iter().find(|it| it.1).map(|it| it.0);
        let for_kernels = first(&[
            ("`kernel`", self.kernel.is_some()),
            ("`[[pass]]`", !self.groups.is_empty()),
            ("`roles`", !self.roles.is_empty()),
            ("--set", !self.values.is_empty()),
            ("--shape", !self.shapes.is_empty()),
            ("--grid", self.grid.is_some()),
            ("--entry", self.entry.is_some()),
            ("--repeat", self.repeat.is_some()),
            ("--swap", !self.swaps.is_empty()),
            ("--items", self.items.is_some()),
            ("--reduce", !self.reductions.is_empty()),
            ("--append", self.append.is_some()),
            ("--stop-after", self.stop_after.is_some()),
        ]);
        let for_programs = first(&[
            ("--seed", self.seed.is_some()),
            ("--memory", self.memory_bytes.is_some()),
            ("an argument after --", !self.arguments.is_empty()),
        ]);
        match (&self.program, for_kernels, for_programs) {
            (Some(_), Some(flag), _) => Err(RequestError::ForKernels(flag)),
            (None, _, Some(flag)) => Err(RequestError::ForPrograms(flag)),
            _ if self.stop_after.is_some() && self.append.is_none() => {
                Err(RequestError::Needs("--stop-after", "--append LIST=COUNTER"))
            }
            _ if self.failures.is_some() && !self.keep_going => {
                Err(RequestError::Needs("--failures", "--keep-going"))
            }
            _ => Ok(()),
        }
    }

    fn spec(&self, work: Work) -> JobSpec {
        let (name, timeout) = (self.name.clone(), self.timeout.unwrap_or(DEFAULT_TIMEOUT));
        JobSpec { name, work, task_size: self.task_size, timeout, keep_going: self.keep_going }
    }
}
