//! The flags that say how this machine computes.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use pitchin_client::request::parse_size;
use pitchin_core::{limits::MIB, link::Link};
use pitchin_worker::{Hours, OnBattery};
use tracing::level_filters::LevelFilter;

use super::{BROKER_VARIABLE, LinkParser, LogFormat};

const MANNERS: &str = "Manners";

/// Each is `None` unless it was stated, so that the config file can have its say.
#[derive(Clone, Debug, Args)]
pub(crate) struct Work {
    /// The broker's invite link [default: `link` in the config file]
    #[arg(env = BROKER_VARIABLE, hide_env_values = true, value_parser = LinkParser)]
    pub(crate) link: Option<Link>,
    /// A TOML file with the link or any of these flags [default: pitchin/work.toml in the user's
    /// config folder]
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// What the pool calls this machine [default: its host name]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// The folder for this worker's identity and cache [default: in the user's data folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// How events are logged on standard error [default: text]
    #[arg(long, value_name = "FORMAT", value_enum)]
    pub(crate) log: Option<LogFormat>,
    /// The least grave that are: off, error, warn or info [default: warn under a live status,
    /// otherwise info]
    #[arg(long, value_name = "LEVEL")]
    pub(crate) log_level: Option<LevelFilter>,

    /// Which of this machine's devices compute [default: auto]
    #[arg(long, value_enum, help_heading = MANNERS)]
    pub(crate) device: Option<Devices>,
    /// The share of the time that a device may be busy [default: 50]
    #[arg(long, value_name = "PERCENT", value_parser = percent, help_heading = MANNERS)]
    pub(crate) intensity: Option<u8>,
    /// How many of the CPU's cores compute [default: all]
    #[arg(long, value_name = "N", value_parser = cores, help_heading = MANNERS)]
    pub(crate) cores: Option<u16>,
    /// Whether the GPUs drive a display, or are reset if they hang, so that no loop may keep one for
    /// over a second [default: yes]
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no, help_heading = MANNERS)]
    pub(crate) watchdog: Option<bool>,
    /// The memory that jobs may take, over all devices [default: a quarter of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = memory, help_heading = MANNERS)]
    pub(crate) memory: Option<u64>,
    /// The local hours to work in, such as 22:00-07:30 [default: all day]
    #[arg(long, value_name = "FROM-TO", help_heading = MANNERS)]
    pub(crate) hours: Option<Hours>,
    /// What to do on battery power [default: pause]
    #[arg(long, value_name = "pause|work", value_parser = on_battery, help_heading = MANNERS)]
    pub(crate) on_battery: Option<OnBattery>,
    /// The disk space for inputs that may be needed again, or 0 for none [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = MANNERS)]
    pub(crate) cache: Option<u64>,
}

/// The keys of a config file.
const KEYS: &str = "link, name, data, log, log-level, device, intensity, cores, watchdog, memory, hours, on-battery and cache";

impl Work {
    /// Takes a line of a config file, which is checked even if a flag overrules it.
    pub(crate) fn fall_back(&mut self, key: &str, text: &str) -> Result<(), String> {
        fn keep<T>(flag: &mut Option<T>, value: Result<T, impl ToString>) -> Result<(), String> {
            flag.get_or_insert(value.map_err(|error| error.to_string())?);
            Ok(())
        }
        match key {
            "link" => keep(&mut self.link, text.parse()),
            "name" => keep(&mut self.name, text.parse()),
            "data" => keep(&mut self.data, text.parse()),
            "log" => keep(&mut self.log, choice(text)),
            "log-level" => {
                let level = text.parse().map_err(|_| "it takes off, error, warn or info");
                keep(&mut self.log_level, level)
            }
            "device" => keep(&mut self.device, choice(text)),
            "intensity" => keep(&mut self.intensity, percent(text)),
            "cores" => keep(&mut self.cores, cores(text)),
            "watchdog" => keep(&mut self.watchdog, yes_or_no(text)),
            "memory" => keep(&mut self.memory, memory(text)),
            "hours" => keep(&mut self.hours, text.parse()),
            "on-battery" => keep(&mut self.on_battery, on_battery(text)),
            "cache" => keep(&mut self.cache, parse_size(text)),
            _ => Err(format!("there is no such key; the keys are {KEYS}")),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hardware {
    pub(crate) device: Devices,
    pub(crate) cores: Option<u16>,
    pub(crate) watchdog: Option<bool>,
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

pub(crate) fn yes_or_no(text: &str) -> Result<bool, &'static str> {
    match text {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err("it takes yes or no"),
    }
}

fn percent(text: &str) -> Result<u8, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (1..=100).contains(percent))
        .ok_or("it takes a whole number from 1 to 100")
}

fn memory(text: &str) -> Result<u64, String> {
    let bytes = Some(parse_size(text)?).filter(|&bytes| bytes >= 64 * MIB);
    bytes.ok_or_else(|| "it takes a size of at least 64MiB, such as 4GiB".into())
}

fn on_battery(text: &str) -> Result<OnBattery, &'static str> {
    match text {
        "pause" => Ok(OnBattery::Pause),
        "work" => Ok(OnBattery::Work),
        _ => Err("it takes pause or work"),
    }
}

fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text, false).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        format!("it takes {}", names.join(" or "))
    })
}
