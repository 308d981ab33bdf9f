//! One module for each command, and what several of them need.

mod check;
mod devices;
mod run;
mod serve;
mod work;

use std::{fs::File, io::Read, path::PathBuf};

use pitchin_client::{Client, files::Request};
use pitchin_core::{
    Program, Reflection, id::JobId, job::Ending, limits::SOURCE_BYTES, link::Link, text::Size,
};
use serde_json::json;

pub(crate) use self::{check::check, devices::devices, run::run, serve::serve, work::work};
use crate::{args, child::admit::Admitter, console, failure::Failure};

pub(crate) async fn cancel(id: JobId, broker: Link, json: bool) -> Result<(), Failure> {
    let state = match Client::connect(broker).await?.cancel(id).await? {
        Ending::Cancelled => "cancelled",
        Ending::Done(_) => "done",
        Ending::Failed(_) => "failed",
    };
    if json {
        console::print_json(&json!({ "job": id.to_string(), "state": state }));
    } else {
        console::print(format_args!("job {id}: {state}"));
    }
    Ok(())
}

/// Reads and admits a job's kernel.
async fn admit(
    job: args::Job,
    admitter: &Admitter,
) -> Result<(Request, Program, Reflection), Failure> {
    let timeout = job.timeout();
    let args::Job { kernel, inputs, outputs, values, grid, shapes, entry, task_size, .. } = job;
    let request = Request { inputs, outputs, values, shapes, grid, task_size, timeout };

    let unreadable =
        |reason: &dyn std::fmt::Display| Failure::input(format!("{}: {reason}", kernel.display()));
    let mut bytes = Vec::new();
    let read =
        File::open(&kernel).and_then(|file| file.take(SOURCE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unreadable(&error))? as u64 > SOURCE_BYTES {
        return Err(unreadable(&format!(
            "a kernel may have at most {} of source",
            Size(SOURCE_BYTES)
        )));
    }
    let source = String::from_utf8(bytes)
        .map_err(|_| unreadable(&"a kernel is WGSL text in UTF-8, and this is not"))?;
    // Volunteers see the name, and need not learn how the submitter's folders are called.
    let name = kernel.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let program = Program { name, source, entry, overrides: request.overrides() };
    let reflection = admitter.admit(&program).await;
    let reflection =
        reflection.map_err(|error| Failure::Input(error.render(&kernel.display().to_string())))?;
    Ok((request, program, reflection))
}

/// The folder that `--data` names, or the user's own for this `purpose`.
fn data_folder(stated: Option<PathBuf>, purpose: &str) -> Result<PathBuf, Failure> {
    let default = || Some(dirs::data_local_dir()?.join("pitchin").join(purpose));
    stated
        .or_else(default)
        .ok_or_else(|| Failure::input("this user has no data folder; name one with --data"))
}
