//! `pitchin serve`

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use pitchin_broker::{Asset, Durability, Exposure, Options, Server};
use serde_json::json;

use crate::{args, child::admit::Admitter, console, failure::Failure};

const PORT: u16 = 7878;
const ASSETS: &[Asset] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

pub(crate) async fn serve(args: args::Serve, json: bool) -> Result<(), Failure> {
    let args::Serve { listen, data, share, behind_proxy } = args;
    if let Some(Some(url)) = &behind_proxy
        && !(url.starts_with("https://") || url.starts_with("http://"))
    {
        return Err(Failure::input("the URL of --behind-proxy starts with https:// or http://"));
    }
    let listen = listen.unwrap_or(address(share, PORT));
    let options = options(listen, super::data_folder(data, "broker")?, Admitter::default());
    let exposure = behind_proxy.map_or(Exposure::Direct, Exposure::BehindProxy);
    let server = Server::bind(Options { exposure, ..options }).await.map_err(Failure::job)?;

    let (invite, admin) = (server.invite(), server.admin());
    if share {
        console::invite(&invite);
    }
    if json {
        console::print_json(
            &json!({ "url": invite.url, "invite": invite.to_string(), "admin": admin.to_string() }),
        );
    } else {
        console::print(format_args!(
            "The broker is at {}\n\nTo lend a device, open the invite link in a browser, or run:\n  \
             pitchin work {invite}\n\nTo run a job, use the admin link, and keep it to yourself:\n  \
             pitchin run KERNEL.wgsl --broker {admin}",
            invite.url
        ));
    }
    let Err(error) = server.run().await;
    Err(Failure::job(error))
}

/// Loopback, unless the broker is to be shared.
pub(super) fn address(share: bool, port: u16) -> SocketAddr {
    (if share { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }, port).into()
}

/// A durable broker with nothing in front of it.
pub(super) fn options(listen: SocketAddr, data: PathBuf, admitter: Admitter) -> Options {
    let admit = Box::new(move |program| {
        let admitter = admitter.clone();
        Box::pin(async move { admitter.admit(&program).await }) as _
    });
    Options {
        listen,
        exposure: Exposure::Direct,
        data,
        durability: Durability::Synced,
        assets: ASSETS,
        admit,
    }
}
