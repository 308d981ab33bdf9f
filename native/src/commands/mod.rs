//! One module for each command, and what several of them need.

mod check;
mod devices;
mod job;
mod load;
mod local;
mod pipe;
mod progress;
mod run;
mod serve;
mod work;

use std::path::PathBuf;

pub(crate) use self::{
    check::check, devices::devices, job::job, run::run, serve::serve, work::work,
};
use crate::failure::Failure;

/// The folder that `--data` names, or the user's own for this `purpose`.
fn data_folder(stated: Option<PathBuf>, purpose: &str) -> Result<PathBuf, Failure> {
    let default = || Some(dirs::data_local_dir()?.join("pitchin").join(purpose));
    stated
        .or_else(default)
        .ok_or_else(|| Failure::input("this user has no data folder; name one with --data"))
}
