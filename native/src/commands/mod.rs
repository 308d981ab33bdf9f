//! One module for each command, and what several of them need.

mod check;
mod devices;
mod invite;
mod job;
mod load;
mod local;
mod pipe;
mod progress;
mod run;
mod serve;
mod work;
mod worker;

use std::path::PathBuf;

use pitchin_client::Client;

pub(crate) use self::{
    check::check, devices::devices, invite::invite, job::job, run::run, serve::serve, work::work,
    worker::worker,
};
use crate::{args, failure::Failure};

async fn connect(broker: args::Broker) -> Result<Client, Failure> {
    let unnamed = || format!("name the broker with --broker LINK or {}", args::BROKER_VARIABLE);
    Ok(Client::connect(broker.link.ok_or_else(|| Failure::Input(unnamed()))?).await?)
}

/// The folder that `--data` names, or the user's own for this `purpose`.
fn data_folder(stated: Option<PathBuf>, purpose: &str) -> Result<PathBuf, Failure> {
    let default = || Some(dirs::data_local_dir()?.join("pitchin").join(purpose));
    stated
        .or_else(default)
        .ok_or_else(|| Failure::input("this user has no data folder; name one with --data"))
}
