//! A broker and a worker of this process's own, for a run that has no pool.

use futures::{future, stream};
use pitchin_broker::{Durability, Options, Server};
use pitchin_client::Client;
use pitchin_core::id::WorkerId;
use pitchin_worker::{Config, Manners};
use tokio::sync::mpsc;

use super::{progress::Display, serve};
use crate::{args::Hardware, child::admit::Admitter, console, failure::Failure, hardware};

/// Gives `submit` a pool that lasts as long as it does.
pub(super) async fn with_pool<T>(
    choice: Hardware,
    share: bool,
    admitter: Admitter,
    submit: impl AsyncFnOnce(Client, Display) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let folder = tempfile::tempdir()
        .map_err(|error| Failure::job(format!("cannot make a scratch folder: {error}")))?;
    let options = serve::options(serve::address(share, 0), folder.path().into(), admitter);
    let server = Server::bind(Options { durability: Durability::Scratch, ..options })
        .await
        .map_err(Failure::job)?;
    let link = server.local_admin();
    let passed_over =
        |name: &str, why: &str| console::notice(format_args!("{name} is not used: {why}"));
    let devices = match hardware::open(choice, hardware::memory_bytes() / 2, passed_over).await {
        Err(Failure::Job(reason)) if share => {
            console::notice(reason);
            Vec::new()
        }
        devices => devices?,
    };
    if share {
        console::invite(&server.invite(), server.join_code());
    }

    let work = async {
        if devices.is_empty() {
            return future::pending().await;
        }
        let config = Config {
            id: WorkerId(pitchin_net::random()),
            name: hardware::host_name(),
            manners: Manners::FLAT_OUT,
        };
        pitchin_worker::work(link.clone(), config, devices, None, stream::pending(), drop).await
    };
    // With nobody else to wait for, a job that no device here can take is over.
    let (give_up, mut hopeless) = mpsc::unbounded_channel();
    let display = Display::new((!share).then_some(give_up));
    let submit = async { submit(Client::connect(link.clone()).await?, display).await };
    tokio::select! {
        outcome = submit => outcome,
        Some(reasons) = hopeless.recv() => Err(Failure::Job(format!("no device here can run the job:\n  {reasons}"))),
        Err(error) = work => Err(error.into()),
        Err(error) = server.run() => Err(Failure::job(error)),
    }
}
