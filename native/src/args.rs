//! The command line.

use std::{ffi::OsStr, net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum, builder::TypedValueParser, error::ErrorKind};
use pitchin_core::{id::JobId, limits::DEFAULT_TIMEOUT, link::Link};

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
    /// Run a WGSL kernel, on this machine or on a pool
    Run(Run),
    /// Run a broker, and print its links
    Serve(Serve),
    /// Lend this machine's devices to a broker
    Work(Work),
    /// Check a kernel, and show how a job with it would be cut
    Check(Job),
    /// Test this machine's devices
    Devices,
    /// Manage the jobs on a broker
    #[command(subcommand)]
    Job(JobCommand),
    /// The parts that run in processes of their own
    #[command(subcommand, hide = true)]
    Child(child::Role),
}

#[derive(Debug, Subcommand)]
pub(crate) enum JobCommand {
    /// End a job, and free its data
    Cancel {
        /// The job, as `run` printed it
        id: JobId,
        /// The broker's admin link
        #[arg(long, value_name = "LINK", env = BROKER_VARIABLE, hide_env_values = true, value_parser = LinkParser)]
        broker: Link,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Job {
    /// A WGSL file with a compute entry point
    pub(crate) kernel: PathBuf,
    /// Fill a binding from a .npy, .safetensors, .json, .png or .bin file
    #[arg(long = "in", value_name = "NAME=FILE", value_parser = named)]
    pub(crate) inputs: Vec<(String, String)>,
    /// Write a binding to a file when the job is done
    #[arg(long = "out", value_name = "NAME=FILE", value_parser = named)]
    pub(crate) outputs: Vec<(String, String)>,
    /// Set a binding, one of its members, or an override
    #[arg(long = "set", value_name = "NAME[.FIELD]=JSON", value_parser = named)]
    pub(crate) values: Vec<(String, String)>,
    /// The invocations on each axis [default: one for each element of the inputs]
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = numbers)]
    pub(crate) grid: Option<std::vec::Vec<u64>>,
    /// The shape of a runtime-sized binding [default: its file's, or the grid reversed]
    #[arg(long = "shape", value_name = "NAME=D0[,D1..]", value_parser = shape)]
    pub(crate) shapes: Vec<(String, Vec<u64>)>,
    /// The entry point, if the kernel has several
    #[arg(long, value_name = "NAME")]
    pub(crate) entry: Option<String>,
    /// The items in each task [default: sized to each device]
    #[arg(long, value_name = "ITEMS")]
    pub(crate) task_size: Option<u64>,
    /// The longest that one item may run
    #[arg(long, value_name = "DURATION", default_value_t = DEFAULT_TIMEOUT.into())]
    timeout: humantime::Duration,
}

impl Job {
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.into()
    }
}

#[derive(Debug, Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) job: Job,
    /// Run on the pool of the broker with this admin link [default: on this machine]
    #[arg(long, value_name = "LINK", env = BROKER_VARIABLE, hide_env_values = true, value_parser = LinkParser)]
    pub(crate) broker: Option<Link>,
    /// Print a link with which others on the network can help
    #[arg(long, conflicts_with = "broker")]
    pub(crate) share: bool,
    #[command(flatten)]
    pub(crate) hardware: Hardware,
}

#[derive(Debug, Args)]
pub(crate) struct Serve {
    /// The address to listen on. Any but loopback uses TLS [default: 127.0.0.1:7878]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub(crate) listen: Option<SocketAddr>,
    /// The folder for the broker's secrets and jobs [default: in the user's data folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// Listen on the network too, and show the invite link as a QR code
    #[arg(long)]
    pub(crate) share: bool,
    /// Leave TLS to a reverse proxy, and put its URL in the links
    #[arg(long, value_name = "URL")]
    pub(crate) behind_proxy: Option<Option<String>>,
}

#[derive(Debug, Args)]
pub(crate) struct Work {
    /// The broker's invite link
    #[arg(env = BROKER_VARIABLE, hide_env_values = true, value_parser = LinkParser)]
    pub(crate) link: Link,
    #[command(flatten)]
    pub(crate) hardware: Hardware,
    /// The share of the time that a device may be busy
    #[arg(long, value_name = "PERCENT", default_value_t = 50, value_parser = percent)]
    pub(crate) intensity: u8,
    /// What the pool calls this machine [default: its host name]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// The folder for this worker's identity [default: in the user's data folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub(crate) struct Hardware {
    /// Which of this machine's devices compute
    #[arg(long, value_enum, default_value_t)]
    pub(crate) device: Devices,
    /// How many of the CPU's cores compute [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(crate) cores: Option<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Devices {
    /// Every real GPU, and the CPU
    #[default]
    Auto,
    /// Every real GPU, or a software GPU driver if none works
    Gpu,
    /// The CPU
    Cpu,
}

fn named(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(name, value)| !name.is_empty() && !value.is_empty());
    let (name, value) = parts.ok_or("it takes a name from the kernel, then =, then a value")?;
    Ok((name.trim().into(), value.into()))
}

fn numbers(text: &str) -> Result<Vec<u64>, String> {
    let number = |part: &str| {
        part.trim()
            .parse()
            .map_err(|_| format!("`{part}` is not a whole number; separate axes with commas"))
    };
    text.split(',').map(number).collect()
}

fn shape(text: &str) -> Result<(String, Vec<u64>), String> {
    let (name, axes) = named(text)?;
    Ok((name, numbers(&axes)?))
}

fn percent(text: &str) -> Result<u8, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (1..=100).contains(percent))
        .ok_or("it takes a whole number from 1 to 100")
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let mut addresses = std::net::ToSocketAddrs::to_socket_addrs(text)
        .map_err(|error| format!("{error}; it takes HOST:PORT"))?;
    addresses.next().ok_or_else(|| "the host has no address".into())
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
