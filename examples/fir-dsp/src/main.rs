//! Lends the processor to a pool: `fir-dsp LINK`.

use std::{env, future};

use anyhow::{Context, Error, Result};
use fir_dsp::Dsp;
use futures::stream;
use pitchin_core::{id::WorkerId, limits::MIB};
use pitchin_worker::{Config, Manners, Supervisor, in_process, work};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let link = env::args().nth(1).context("usage: fir-dsp LINK")?.parse()?;
    let launch = in_process(|| future::ready(Ok(Dsp)), 256 * MIB);
    let device = Supervisor::start(launch).await.map_err(Error::msg)?;
    let id = WorkerId(pitchin_net::random());
    let config = Config { id, name: "fir-dsp".into(), manners: Manners::FLAT_OUT };
    work(link, config, vec![device], None, stream::pending(), |event| println!("{event:?}"))
        .await?;
    Ok(())
}
