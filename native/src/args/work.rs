//! The flags that say how this machine computes.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use pitchin_core::link::Link;

use super::{BROKER_VARIABLE, LinkParser};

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
    #[arg(long, value_name = "N", value_parser = cores)]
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

pub(crate) fn cores(text: &str) -> Result<u16, &'static str> {
    let cores = text.parse().ok().filter(|cores| (1..=1024).contains(cores));
    cores.ok_or("it takes a whole number from 1 to 1024")
}

fn percent(text: &str) -> Result<u8, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (1..=100).contains(percent))
        .ok_or("it takes a whole number from 1 to 100")
}
