//! The flags for running a broker, and for looking after it.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use pitchin_client::request;
use pitchin_core::access::InviteId;
use tracing::level_filters::LevelFilter;

use super::{Broker, Job};

#[derive(Debug, Args)]
pub(crate) struct Serve {
    /// The address to listen on. Any but loopback uses TLS [default: 127.0.0.1:7878]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub(crate) listen: Option<SocketAddr>,
    /// The folder for the broker's secrets and jobs [default: in the user's data folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) data: Option<PathBuf>,
    /// Listen on the network too, and show the invite link as a QR code and a join code
    #[arg(long)]
    pub(crate) share: bool,
    /// Whose pool this is, for volunteers to read [default: this machine's name]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// What the pool is used for, in a sentence or two
    #[arg(long, value_name = "TEXT")]
    pub(crate) about: Option<String>,
    /// The URL to put in the links [default: the address]
    #[arg(long, value_parser = url)]
    pub(crate) url: Option<String>,
    /// Use this certificate and those that vouch for it, instead of one that the broker makes
    #[arg(long, value_name = "PEM", requires_all = ["tls_key", "url"], conflicts_with = "behind_proxy")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
    /// Leave TLS to a reverse proxy, and put its URL in the links
    #[arg(long, value_name = "URL", value_parser = url)]
    pub(crate) behind_proxy: Option<Option<String>>,
    /// The memory that all connections may hold together [default: half of this machine's]
    #[arg(long, value_name = "SIZE", value_parser = request::parse_size)]
    pub(crate) peer_memory: Option<u64>,
    /// How events are logged on standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub(crate) log: LogFormat,
    /// The least grave that are: off, error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: LevelFilter,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub(crate) enum LogFormat {
    /// A line with `key=value` pairs
    #[default]
    Text,
    /// A JSON object a line
    Json,
}

#[derive(Debug, Args)]
pub(crate) struct Workers {
    #[command(subcommand)]
    pub(crate) command: WorkerCommand,
    #[command(flatten)]
    pub(crate) broker: Broker,
}

#[derive(Debug, Subcommand)]
pub(crate) enum WorkerCommand {
    /// List the connected devices, and what each is doing
    List,
}

#[derive(Debug, Args)]
pub(crate) struct Invites {
    #[command(subcommand)]
    pub(crate) command: InviteCommand,
    #[command(flatten)]
    pub(crate) broker: Broker,
}

#[derive(Debug, Subcommand)]
pub(crate) enum InviteCommand {
    /// Make a link, which is for volunteers unless a flag says otherwise
    Create(Create),
    /// List the invites that are in force, with their links
    List,
    /// End an invite, and disconnect whoever uses it
    Revoke { id: InviteId },
    /// Make a short code that volunteers can type on the broker's page
    Code {
        /// A volunteers' invite [default: the broker's own]
        id: Option<InviteId>,
    },
}

const PUBLIC: &str = "A submitter's link for a public page";

#[derive(Debug, Args)]
pub(crate) struct Create {
    /// The link runs jobs, and sees only its own
    #[arg(long, conflicts_with = "admin")]
    pub(crate) submitter: bool,
    /// The link does all that the admin link does
    #[arg(long)]
    pub(crate) admin: bool,
    /// Who or what it is for
    #[arg(long, default_value = "", hide_default_value = true)]
    pub(crate) label: String,
    /// How long it lasts, such as 90m or 7d [default: until it is revoked]
    #[arg(long, value_name = "DURATION")]
    pub(crate) expires: Option<humantime::Duration>,
    /// The most that its jobs may keep on the broker [default: 10GiB, or 1GiB for a public page]
    #[arg(long, value_name = "SIZE", value_parser = request::parse_size, requires = "submitter")]
    pub(crate) quota: Option<u64>,

    /// What visitors may choose: an input, its member, an override, `grid`, `each` or `seed`
    #[arg(long, value_name = "NAME[.FIELD]", value_delimiter = ',', requires = "job", help_heading = PUBLIC)]
    pub(crate) free: Vec<String>,
    /// The most input and output of one job, with work in proportion [default: that of JOB]
    #[arg(long, value_parser = request::parse_size, requires = "job", help_heading = PUBLIC)]
    pub(crate) size: Option<u64>,
    /// The most jobs in a minute, and at once, from all visitors [default: 60]
    #[arg(long, value_name = "JOBS", value_parser = clap::value_parser!(u32).range(1..=1000), requires = "job", help_heading = PUBLIC)]
    pub(crate) rate: Option<u32>,
    /// A site whose pages may use the link, such as https://example.org [default: any]
    #[arg(long, value_parser = origin, requires = "job", help_heading = PUBLIC)]
    pub(crate) origin: Vec<String>,
    /// The one job that the link runs: what would follow `pitchin run`
    #[arg(last = true, requires = "submitter", help_heading = PUBLIC)]
    pub(crate) job: Vec<String>,
}

impl Create {
    /// The one job that the link runs, if it is narrowed.
    pub(crate) fn job(&self) -> Option<Job> {
        #[derive(Parser)]
        #[command(no_binary_name = true, bin_name = "pitchin invite create --submitter --")]
        struct Words {
            #[command(flatten)]
            job: Job,
        }
        (!self.job.is_empty()).then(|| Words::parse_from(&self.job).job)
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let mut addresses = std::net::ToSocketAddrs::to_socket_addrs(text)
        .map_err(|error| format!("{error}; it takes HOST:PORT"))?;
    addresses.next().ok_or_else(|| "the host has no address".into())
}

fn url(text: &str) -> Result<String, &'static str> {
    let is_web = text.starts_with("https://") || text.starts_with("http://");
    is_web.then(|| text.into()).ok_or("it starts with https:// or http://")
}

/// An origin as a browser sends it.
fn origin(text: &str) -> Result<String, &'static str> {
    let origin = url(&text.trim().trim_end_matches('/').to_lowercase())?;
    let default_port = if origin.starts_with("https") { ":443" } else { ":80" };
    match origin.matches('/').count() {
        2 => Ok(origin.strip_suffix(default_port).unwrap_or(&origin).into()),
        _ => Err("an origin has no path: browsers do not say which page of a site connects"),
    }
}
