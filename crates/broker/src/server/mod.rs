//! The broker's edge: a listener that serves the pages and the socket on one origin.

mod gate;
mod http;
mod hub;
mod identity;
mod memory;
mod pages;
mod peer;
mod strangers;

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use pitchin_core::{Program, Reflection, link::Link, reflection::KernelError};
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_rustls::TlsAcceptor;

use self::{
    gate::Gate,
    hub::{Hub, HubHandle},
    identity::Folder,
    memory::Memory,
    pages::Served,
    strangers::Strangers,
};
use crate::{
    Durability, StoreError,
    state::Broker,
    store::{self, Invites, Reader},
};

/// The large messages that are decoded at a time.
const DECODERS: usize = 4;

/// A file of the volunteer page: its path without the leading slash, its type and its bytes.
pub type Asset = (&'static str, &'static str, &'static [u8]);

/// Admits a kernel somewhere that a crash cannot reach the broker from.
pub type Admit =
    Box<dyn Fn(Program) -> BoxFuture<'static, Result<Reflection, KernelError>> + Send + Sync>;

/// What stands between the listener and its peers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// Nothing, so any listener but one on loopback uses TLS, with a certificate of its own making.
    Direct,
    /// Nothing, and it uses TLS with this certificate.
    Certified(Certificate),
    /// A proxy that does the TLS.
    BehindProxy,
}

/// The PEM files of a certificate that browsers trust.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// The certificate, and those that vouch for it.
    pub chain: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

/// How to run a broker.
pub struct Options {
    /// Where to listen.
    pub listen: SocketAddr,
    /// What stands in front of that address.
    pub exposure: Exposure,
    /// The URL at which peers reach it, if that is not the listener's address.
    pub url: Option<String>,
    /// Whose pool it is, for volunteers to read.
    pub name: String,
    /// What the pool is used for.
    pub about: String,
    /// The folder for its secrets and its store.
    pub data: PathBuf,
    /// Whether the store waits for the disk.
    pub durability: Durability,
    /// The memory that all connections may hold together, an admin's apart.
    pub peer_memory_bytes: u64,
    /// The volunteer page.
    pub assets: &'static [Asset],
    /// How to admit kernels.
    pub admit: Admit,
}

/// Why a broker cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants are")]
pub enum ServerError {
    #[error("cannot listen on {address}: {error}")]
    Listen { address: SocketAddr, error: io::Error },
    #[error("another broker is using {}", .0.display())]
    InUse(PathBuf),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the broker's certificate: {0}")]
    Tls(#[from] rustls::Error),
    #[error("{}: {error}", path.display())]
    Pem { path: PathBuf, error: rustls::pki_types::pem::Error },
    #[error("the thread that writes the store has stopped")]
    WriterStopped,
}

/// What every connection needs.
struct Shared {
    gate: Gate,
    name: String,
    about: String,
    /// Whether only this machine reaches the listener, with no proxy for others to come through.
    is_private: bool,
    assets: Vec<Served>,
    admit: Admit,
    memory: Memory,
    decoders: Semaphore,
    reader: Reader,
    hub: HubHandle,
}

/// A broker that is listening, and will answer once it [runs](Self::run).
pub struct Server {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    local_url: String,
    shared: Arc<Shared>,
    hub: Hub,
    _folder: Folder,
}

impl Server {
    /// Opens the store and binds the listener.
    pub async fn bind(options: Options) -> Result<Self, ServerError> {
        let Options {
            listen,
            exposure,
            url,
            name,
            about,
            data,
            durability,
            peer_memory_bytes,
            assets,
            admit,
        } = options;
        let folder = Folder::lock(&data)?;
        let refused = |error| ServerError::Listen { address: listen, error };
        let listener = TcpListener::bind(listen).await.map_err(refused)?;
        let bound = listener.local_addr().map_err(refused)?;
        let (tls, fingerprint) = match &exposure {
            Exposure::Direct if !bound.ip().is_loopback() => {
                folder.tls().map(|(config, pinned)| (Some(config), Some(pinned)))?
            }
            Exposure::Certified(certificate) => (Some(identity::vouched(certificate)?), None),
            Exposure::Direct | Exposure::BehindProxy => (None, None),
        };
        let secure = tls.is_some();

        let url_at = |anywhere: fn() -> IpAddr| {
            let ip = if bound.ip().is_unspecified() { anywhere() } else { bound.ip() };
            format!(
                "http{}://{}/",
                if secure { "s" } else { "" },
                SocketAddr::new(ip, bound.port())
            )
        };
        let url = url.map_or_else(
            || url_at(network_address),
            |url| format!("{}/", url.trim_end_matches('/')),
        );

        let keys = folder.keys()?;
        let (writer, reader, jobs) = store::open(&data, durability)?;
        let seed = getrandom::u64().expect("the operating system has a source of randomness");
        let mut broker = Broker::new(keys.leases, seed, jobs, Instant::now());
        let invites = Invites::open(&data, durability)?;
        for (id, record) in invites.all()? {
            broker.set_terms(id, &record.grant, record.quota);
        }
        let (hub, handle) = Hub::new(broker, writer);
        let link = Link { url, token: keys.invite, fingerprint };
        let gate = Gate::new(keys, link, invites)?;
        let is_private = bound.ip().is_loopback() && exposure != Exposure::BehindProxy;
        let assets = assets.iter().map(Served::from).collect();
        Ok(Self {
            listener,
            tls: tls.map(TlsAcceptor::from),
            local_url: url_at(|| Ipv4Addr::LOCALHOST.into()),
            shared: Arc::new(Shared {
                gate,
                name,
                about,
                is_private,
                assets,
                admit,
                memory: Memory::new(peer_memory_bytes),
                decoders: Semaphore::new(DECODERS),
                reader,
                hub: handle,
            }),
            hub,
            _folder: folder,
        })
    }

    /// The link that lets a device contribute, and nothing else.
    pub fn invite(&self) -> Link {
        self.shared.gate.link(None)
    }

    /// A code that stands for that link on the broker's page, and how long it does.
    pub fn join_code(&self) -> (String, Duration) {
        (self.shared.gate.new_code(None), gate::CODE_LIFETIME)
    }

    /// The link that grants everything.
    pub fn admin(&self) -> Link {
        self.shared.gate.admin_link()
    }

    /// The admin link for use on this machine, which does not depend on its network.
    pub fn local_admin(&self) -> Link {
        Link { url: self.local_url.clone(), ..self.admin() }
    }

    /// Serves until the future is dropped.
    pub async fn run(mut self) -> Result<Infallible, ServerError> {
        let (strangers, mut serial) = (Strangers::default(), 0);
        let accept = async {
            loop {
                let Ok((stream, from)) = self.listener.accept().await else {
                    // Most likely no file descriptor is free.
                    let pause = if strangers.evict() { 1 } else { 100 };
                    tokio::time::sleep(Duration::from_millis(pause)).await;
                    continue;
                };
                serial += 1;
                let (stranger, evicted) = strangers.enter(serial);
                let (peer, tls) = ((stream, from.ip().to_canonical()), self.tls.clone());
                let shared = self.shared.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        () = http::serve(peer, tls, stranger, shared) => {}
                        Ok(()) = evicted => {}
                    }
                });
            }
        };
        tokio::select! {
            never = accept => never,
            error = self.hub.run() => Err(error),
        }
    }
}

/// The address at which others on the local network most likely reach this machine.
fn network_address() -> IpAddr {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let usable = interfaces
        .iter()
        .filter(|each| each.ip().is_ipv4() && !each.is_loopback() && !each.is_link_local());
    // Container bridges and tunnels have addresses too, but nobody else's laptop is on them.
    let virtual_names = ["docker", "br-", "veth", "virbr", "vmnet", "tun", "utun", "vEthernet"];
    let best =
        usable.min_by_key(|each| virtual_names.iter().any(|name| each.name.starts_with(name)));
    best.map_or(Ipv4Addr::LOCALHOST.into(), if_addrs::Interface::ip)
}
