//! One run of a WASI program, on the thread of the core that it was given to.

use std::time::Duration;

use bytes::Bytes;
use pitchin_core::{
    command::{Invocation, Outcome},
    records::Record,
    task::{Failure, Verdict},
    text,
};
use pitchin_wasi::{Compiled, Exit, Inputs, Names, Run};
use serde::{Deserialize, Serialize};
use web_time::Instant;

/// What is the same for all of a job's runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    /// A record for each file under `/in`.
    pub(crate) files: Bytes,
    pub(crate) seed: u64,
    pub(crate) output_bytes: u64,
    pub(crate) timeout: Duration,
}

/// What one run came to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ran {
    pub(crate) outcome: Outcome,
    pub(crate) failure: Option<Failure>,
    /// The function in whose loop it ran out of time.
    stuck_in: Option<u32>,
}

/// A program that is ready to be run for any item.
pub struct Shell {
    program: Compiled,
    files: Inputs,
    terms: Terms,
}

impl Shell {
    /// `program` is a compiled module that [`pitchin_wasi::admit`] has rewritten.
    pub fn new(program: Compiled, terms: Terms) -> Self {
        let files = Record::all(terms.files.clone()).map(|Record { name, bytes }| (name, bytes));
        Self { program, files: files.collect(), terms }
    }

    /// Runs one item, unless it becomes `unwanted`. An error is the device's, not the program's.
    pub fn run(
        &self,
        item: u64,
        Invocation { arguments, stdin, file, key }: Invocation,
        unwanted: impl Fn() -> bool + 'static,
    ) -> Result<Ran, String> {
        let (Terms { seed, output_bytes, timeout, .. }, started) =
            (self.terms.clone(), Instant::now());
        let (files, file) = (self.files.clone(), file.map(|Record { name, bytes }| (name, bytes)));
        let run = Run { arguments, stdin, files, file, seed, item: key, output_bytes };
        let expired = move || started.elapsed() > timeout || unwanted();
        let pitchin_wasi::Outcome { exit, stdout, stderr, files } =
            self.program.run(run, expired).map_err(|error| error.to_string())?;
        let stuck_in = if let Exit::Stopped(function) = exit { function } else { None };
        let verdict = match exit {
            Exit::Code(0) => {
                return Ok(Ran {
                    outcome: Outcome { stdout, stderr, files },
                    failure: None,
                    stuck_in: None,
                });
            }
            Exit::Code(status) => Verdict::Exit(status),
            Exit::Trap(reason) => Verdict::Trap(reason),
            Exit::Stopped(_) if started.elapsed() > timeout => Verdict::TimedOut(timeout),
            Exit::Stopped(_) => return Err("the run was recalled".into()),
        };
        let failure = Some(Failure::new(item, verdict, &stderr));
        Ok(Ran { outcome: Outcome::default(), failure, stuck_in })
    }
}

impl Ran {
    /// Names the function in whose loop it ran out of time, if it did.
    pub(crate) fn name_loop(&mut self, names: &Names) {
        if let (Some(index), Some(Failure { verdict, .. })) = (self.stuck_in, &mut self.failure)
            && let Verdict::TimedOut(timeout) = *verdict
        {
            let name = names.function(index).map(|name| format!("`{}`", text::one_line(name)));
            let place = format!("in function {}", name.unwrap_or_else(|| index.to_string()));
            *verdict = Verdict::Endless { place, timeout };
        }
    }

    /// About the bytes that it takes.
    pub(super) fn size(&self) -> usize {
        let Outcome { stdout, stderr, files } = &self.outcome;
        let files: usize = files.iter().map(|(name, bytes)| name.len() + bytes.len()).sum();
        stdout.len() + stderr.len() + files + self.failure.as_ref().map_or(0, |it| it.stderr.len())
    }
}
