//! Reads a job's file, and admits what it runs, for `run` and `check` alike.

use std::{path::Path, rc::Rc};

use pitchin_client::{
    files::{Disk, JobFile, Wanted},
    request::{Kernel, Named, Passes, Prepared, Request, Tool},
};
use pitchin_core::Reflection;

use crate::{args, child::admit::Admitter, failure::Failure};

/// What the flags and the job file, if there is one, state together.
pub(super) fn read(args: args::Job) -> Result<JobFile, Failure> {
    let file = args.file.clone();
    let (flags, mut job) = (Request::from(args), JobFile::default());
    let extension = Path::new(&file).extension().unwrap_or_default().to_ascii_lowercase();
    job.request.name = flags.name.clone();
    match extension.to_str() {
        Some("toml") => job = JobFile::read(&file)?,
        Some("wasm") => job.request.program = Some(Named::new("program", file)),
        _ => job.request.kernel = Some(Named::new("kernel", file)),
    }
    let mut passes = job.request.groups.iter().flat_map(|group| &group.passes).peekable();
    if passes.peek().is_some() {
        let idle =
            |flag| Failure::Input(format!("{flag} would change nothing: each pass has its own"));
        if flags.grid.is_some() && passes.clone().all(|pass| pass.grid.is_some()) {
            return Err(idle("--grid"));
        }
        if flags.entry.is_some() && passes.all(|it| it.entry.is_some() || it.kernel.is_some()) {
            return Err(idle("--entry"));
        }
    }
    job.request = job.request.overlay(flags);
    Ok(job)
}

pub(super) async fn kernels(
    request: &Request,
    admitter: &Admitter,
) -> Result<(Passes, Vec<Reflection>), Failure> {
    let (passes, mut reflections) = (request.passes(&Disk)?, Vec::new());
    for Kernel { path, program } in &passes.kernels {
        let admitted = admitter.admit(program).await;
        reflections.push(admitted.map_err(|error| Failure::Input(error.render(path)))?);
    }
    Ok((passes, reflections))
}

/// The request's WASI program, if it has one.
pub(super) fn tool(request: &Request) -> Result<Option<Tool<'_>>, Failure> {
    let Some(program) = &request.program else { return Ok(None) };
    let tool = request.tool(program, Rc::new(Disk))?;
    // Workers rewrite the module for themselves, so only the verdict counts here.
    pitchin_wasi::admit(&tool.module, tool.memory_bytes)
        .map_err(|error| Failure::Input(format!("{}: {error}", program.value)))?;
    Ok(Some(tool))
}

/// The job of a request that is whole in itself, with no lines of standard input to wait for.
pub(super) async fn prepare(request: &Request, admitter: &Admitter) -> Result<Prepared, Failure> {
    match (tool(request)?, &request.each) {
        (Some(tool), Some(each)) => Ok(tool.each(each)?),
        (Some(_), None) => Err(Failure::input("the program needs --each")),
        (None, _) => {
            let (passes, kernels) = kernels(request, admitter).await?;
            Ok(request.plan(&passes, &kernels, Rc::new(Disk))?)
        }
    }
}

/// What a request wants of its job.
pub(super) fn wanted<'a>(request: &'a Request, prepared: &'a Prepared) -> Wanted<'a> {
    let (plan, failures) = (&prepared.job.plan, request.failures.as_deref());
    Wanted { plan, outputs: &prepared.outputs, failures, partial: None }
}
