//! `pitchin serve`

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use pitchin_broker::{Certificate, Durability, Exposure, Options, Server, ServerError};
use serde_json::json;

use crate::{args, child::admit::Admitter, console, failure::Failure, hardware};

const PORT: u16 = 7878;

pub(crate) async fn serve(args: args::Serve, json: bool) -> Result<(), Failure> {
    let args::Serve {
        listen, data, share, name, about, url, tls_cert, tls_key, behind_proxy, ..
    } = args;
    console::start_logs(args.log, args.log_level);
    let exposure = match (tls_cert.zip(tls_key), &behind_proxy) {
        (Some((chain, key)), _) => Exposure::Certified(Certificate { chain, key }),
        (None, Some(_)) => Exposure::BehindProxy,
        (None, None) => Exposure::Direct,
    };
    let listen =
        listen.unwrap_or(address(share || matches!(exposure, Exposure::Certified(_)), PORT));
    let options = options(listen, super::data_folder(data, "broker")?, Admitter::default());
    let (name, about) = (name.unwrap_or(options.name), about.unwrap_or_default());
    let options = Options { exposure, url: url.or(behind_proxy.flatten()), name, about, ..options };
    let peer_memory_bytes = args.peer_memory.unwrap_or(options.peer_memory_bytes);
    let server =
        Server::bind(Options { peer_memory_bytes, ..options }).await.map_err(
            |error| match error {
                ServerError::Pem { .. } => Failure::input(error),
                _ => Failure::job(error),
            },
        )?;

    let (invite, admin) = (server.invite(), server.admin());
    if share {
        console::invite(&invite, server.join_code());
    }
    if json {
        console::print_json(
            &json!({ "url": invite.url, "invite": invite.to_string(), "admin": admin.to_string() }),
        );
    } else {
        console::print(format_args!(
            "The broker is at {}\n\nTo lend a device, open the invite link in a browser, or run:\n  \
             pitchin work {invite}\n\nThe admin link opens the dashboard and runs jobs. Keep it to yourself:\n  \
             pitchin run KERNEL.wgsl --broker {admin}",
            invite.url
        ));
    }
    let Err(error) = server.run().await;
    Err(Failure::job(error))
}

/// Each connection takes a file descriptor, and the usual soft limit is 1,024 or less.
fn allow_many_files() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // Some systems name no hard limit, and yet have one.
        let current = maximum.or(Some(10_240));
        _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}

/// Loopback, unless the broker is to be shared.
pub(super) fn address(share: bool, port: u16) -> SocketAddr {
    (if share { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }, port).into()
}

/// A durable broker with nothing in front of it.
pub(super) fn options(listen: SocketAddr, data: PathBuf, admitter: Admitter) -> Options {
    allow_many_files();
    let admit = Box::new(move |program| {
        let admitter = admitter.clone();
        Box::pin(async move { admitter.admit(&program).await }) as _
    });
    Options {
        listen,
        exposure: Exposure::Direct,
        url: None,
        name: hardware::host_name(),
        about: String::new(),
        data,
        durability: Durability::Synced,
        peer_memory_bytes: hardware::memory_bytes() / 2,
        assets: pitchin_bundle::ASSETS,
        admit,
    }
}
