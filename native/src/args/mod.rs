//! The command line.

mod pool;
mod work;

use std::{ffi::OsStr, str::FromStr};

use clap::{Args, Parser, Subcommand, builder::TypedValueParser, error::ErrorKind};
use pitchin_client::request::{self, Each, Named, Request, Values};
use pitchin_core::{id::JobId, link::Link, total::Reduction};

pub(crate) use self::{
    pool::{Create, InviteCommand, Invites, LogFormat, Serve, WorkerCommand, Workers},
    work::{Devices, Hardware, Work, cores, yes_or_no},
};
use crate::child;

/// The variable that stands in for `--broker`.
pub(crate) const BROKER_VARIABLE: &str = "PITCHIN_BROKER";

/// Send a link, get a GPU cluster
#[derive(Debug, Parser)]
#[command(name = "pitchin", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print JSON on standard output
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run a WGSL kernel, a WASI program or a job file, on this machine or on a pool
    Run(Box<Run>),
    /// Run a broker, and print its links
    Serve(Serve),
    /// Lend this machine's devices to a broker
    Work(Box<Work>),
    /// Check a job, and show how it would be cut
    Check(Box<Job>),
    /// Test this machine's devices
    Devices,
    /// Manage the jobs on a broker
    Job(Jobs),
    /// Show the devices that a broker has
    Worker(Workers),
    /// Manage the links to a broker
    Invite(Box<Invites>),
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
    /// The parts that run in processes of their own
    #[command(subcommand, hide = true)]
    Child(child::Role),
}

#[derive(Debug, Args)]
pub(crate) struct Jobs {
    #[command(subcommand)]
    pub(crate) command: JobCommand,
    #[command(flatten)]
    pub(crate) broker: Broker,
}

/// The broker that a command with subcommands is about.
#[derive(Debug, Args)]
pub(crate) struct Broker {
    /// The broker's admin link, or for jobs, a submitter's
    #[arg(id = "broker", long, global = true, value_name = "LINK", env = BROKER_VARIABLE, hide_env_values = true, value_parser = LinkParser)]
    pub(crate) link: Option<Link>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum JobCommand {
    /// List the newest jobs
    List,
    /// Show how a job is doing
    Show(Which),
    /// Follow a job to its end
    Wait(Which),
    /// End a job. What it has finished stays, for `results --partial`
    Cancel(Which),
    /// Remove a job that has ended, with its results
    Delete(Which),
    /// Say what each device does for a job, or why it does nothing
    Explain(Which),
    /// Collect a job's results
    Results(Results),
}

#[derive(Clone, Copy, Debug, Args)]
pub(crate) struct Which {
    /// The job, as `run` printed it, or `last` for the newest
    pub(crate) id: Selector,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Selector {
    Id(JobId),
    Last,
}

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(id) => Ok(Self::Id(id)),
            Err(_) if text == "last" => Ok(Self::Last),
            Err(_) => Err("a job is named by up to 16 hexadecimal digits, or `last`"),
        }
    }
}

#[derive(Debug, Args)]
pub(crate) struct Results {
    #[command(flatten)]
    pub(crate) which: Which,
    /// Write an output to a file, as with `run`
    #[arg(long = "out", value_name = "NAME=FILE", value_parser = named)]
    pub(crate) outputs: Vec<Named<String>>,
    /// Take the first items of a job that is not done, as far as they have all finished
    #[arg(long)]
    pub(crate) partial: bool,
    /// List the failed items as JSON lines
    #[arg(long, value_name = "FILE")]
    pub(crate) failures: Option<String>,
}

const KERNELS: &str = "Kernels";
const EACH: &str = "One run for each value";
const PROGRAMS: &str = "WASI programs";

#[derive(Debug, Args)]
pub(crate) struct Job {
    /// KERNEL.wgsl, PROGRAM.wasm or JOB.toml
    pub(crate) file: String,
    /// Fill a binding from a .npy, .safetensors, .json, .png or .bin file, or give a program
    /// a file or a folder at /in/NAME
    #[arg(long = "in", value_name = "NAME=FILE", value_parser = named)]
    inputs: Vec<Named<String>>,
    /// Write a binding, a program's /out/NAME or its `stdout`. With {}, each item has its own file
    #[arg(long = "out", value_name = "NAME=FILE", value_parser = named)]
    outputs: Vec<Named<String>>,
    /// The items in each task [default: sized to each device]
    #[arg(long, value_name = "ITEMS")]
    task_size: Option<u64>,
    /// The longest that one item may run [default: 10m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<humantime::Duration>,
    /// Leave the job with the broker, and print its id
    #[arg(long)]
    detach: bool,

    /// Set a binding, one of its members, or an override
    #[arg(long = "set", value_name = "NAME[.FIELD]=JSON", value_parser = named, help_heading = KERNELS)]
    values: Vec<Named<String>>,
    /// The invocations on each axis [default: one for each element of the inputs]
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = numbers, help_heading = KERNELS)]
    grid: Option<std::vec::Vec<u64>>,
    /// The shape of a runtime-sized binding [default: its file's, or the grid reversed]
    #[arg(long = "shape", value_name = "NAME=D0[,D1..]", value_parser = shape, help_heading = KERNELS)]
    shapes: Vec<Named<Vec<u64>>>,
    /// The entry point, if the kernel has several
    #[arg(long, value_name = "NAME", help_heading = KERNELS)]
    entry: Option<String>,
    /// Run the passes for this many rounds
    #[arg(long, value_name = "N", help_heading = KERNELS)]
    repeat: Option<u64>,
    /// Have two buffers trade names between rounds
    #[arg(long = "swap", value_name = "A=B", value_parser = named, help_heading = KERNELS)]
    swaps: Vec<Named<String>>,
    /// Cut every pass and every split buffer into this many independent parts
    #[arg(long, value_name = "N", help_heading = KERNELS)]
    items: Option<u64>,
    /// Join the entries that the kernel appends to a list at the places that a counter hands out
    #[arg(long, value_name = "LIST=COUNTER", value_parser = named, help_heading = KERNELS)]
    append: Option<Named<String>>,
    /// End the job once the list has its first N entries
    #[arg(long, value_name = "N", help_heading = KERNELS)]
    stop_after: Option<u64>,

    /// Vary a binding or its member, or a program's `arg`, `stdin`, `file` or `line`, over A..B,
    /// @LIST, a glob or a folder [default for a program: the lines of standard input]
    #[arg(long, value_name = "NAME=VALUES", value_parser = named, help_heading = EACH)]
    each: Option<Named<String>>,
    /// Fold the items' outputs with sum, min, max, and, or or xor
    #[arg(long = "reduce", value_name = "NAME=OP", value_parser = reduction, help_heading = EACH)]
    reductions: Vec<Named<Reduction>>,
    /// Run the other items when one fails
    #[arg(long, help_heading = EACH)]
    keep_going: bool,
    /// List the failed items as JSON lines, which --each NAME=@FILE tries again
    #[arg(long, value_name = "FILE", help_heading = EACH)]
    failures: Option<String>,

    /// Seeds the program's randomness [default: 0]
    #[arg(long, value_name = "N", help_heading = PROGRAMS)]
    seed: Option<u64>,
    /// The memory of one run, a quarter of which it may write [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = request::parse_size, help_heading = PROGRAMS)]
    memory: Option<u64>,
    /// The program's arguments, with {} for the item's value and {path} for its file
    #[arg(last = true, value_name = "ARGS", help_heading = PROGRAMS)]
    arguments: Vec<String>,
}

impl From<Job> for Request {
    fn from(job: Job) -> Self {
        let each = |Named { name, value, .. }| {
            Named::new(name, Each { values: Values::Pattern(value), folder: String::new() })
        };
        Self {
            name: request::file_name(&job.file),
            inputs: job.inputs,
            outputs: job.outputs,
            values: job.values,
            shapes: job.shapes,
            reductions: job.reductions,
            swaps: job.swaps,
            each: job.each.map(each),
            append: job.append,
            grid: job.grid,
            entry: job.entry,
            repeat: job.repeat,
            items: job.items,
            stop_after: job.stop_after,
            keep_going: job.keep_going,
            failures: job.failures,
            seed: job.seed,
            memory_bytes: job.memory,
            arguments: job.arguments,
            task_size: job.task_size,
            timeout: job.timeout.map(Into::into),
            detach: job.detach,
            ..Self::default()
        }
    }
}

#[derive(Debug, Args)]
pub(crate) struct Run {
    /// Run on the pool of the broker with this admin's or submitter's link [default: on this machine]
    #[arg(long, value_name = "LINK", env = BROKER_VARIABLE, hide_env_values = true, value_parser = LinkParser)]
    pub(crate) broker: Option<Link>,
    /// Print a link with which others on the network can help
    #[arg(long, conflicts_with = "broker")]
    pub(crate) share: bool,
    /// Which of this machine's devices compute [default: auto]
    #[arg(long, value_enum)]
    pub(crate) device: Option<Devices>,
    /// How many of the CPU's cores compute [default: all]
    #[arg(long, value_name = "N", value_parser = cores)]
    pub(crate) cores: Option<u16>,
    /// Whether the GPUs drive a display, or are reset if they hang, so that no loop may keep one for
    /// over a second [default: yes]
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no)]
    pub(crate) watchdog: Option<bool>,
    #[command(flatten)]
    pub(crate) job: Job,
}

fn named(text: &str) -> Result<Named<String>, String> {
    let parts = text.split_once('=').filter(|(name, value)| !name.is_empty() && !value.is_empty());
    let (name, value) = parts.ok_or("it takes a name, then =, then a value")?;
    Ok(Named::new(name.trim(), value.into()))
}

fn reduction(text: &str) -> Result<Named<Reduction>, String> {
    let Named { name, value, .. } = named(text)?;
    Ok(Named::new(name, value.parse()?))
}

fn numbers(text: &str) -> Result<Vec<u64>, String> {
    let number = |part: &str| {
        part.trim()
            .parse()
            .map_err(|_| format!("`{part}` is not a whole number; separate axes with commas"))
    };
    text.split(',').map(number).collect()
}

fn shape(text: &str) -> Result<Named<Vec<u64>>, String> {
    let Named { name, value, .. } = named(text)?;
    Ok(Named::new(name, numbers(&value)?))
}

/// Parses a link. Unlike other arguments, a bad one is not echoed: most of a token may be in it.
#[derive(Clone)]
struct LinkParser;

impl TypedValueParser for LinkParser {
    type Value = Link;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Link, clap::Error> {
        let link = text.to_string_lossy().parse();
        link.map_err(|error| clap::Error::raw(ErrorKind::ValueValidation, format!("{error}\n")))
    }
}
