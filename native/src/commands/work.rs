//! `pitchin work`

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::Path,
};

use pitchin_core::id::WorkerId;
use pitchin_worker::{Config, Event, WorkError};

use crate::{args, console, failure::Failure, hardware};

pub(crate) async fn work(args: args::Work, json: bool) -> Result<(), Failure> {
    let args::Work { link, hardware: choice, intensity, name, data } = args;
    let path = super::data_folder(data, "worker")?;
    let (id, _lock) =
        identity(&path).map_err(|error| Failure::job(format!("{}: {error}", path.display())))?;
    let config = Config {
        id,
        name: name.unwrap_or_else(hardware::host_name),
        manners: pitchin_worker::Manners { intensity, ..pitchin_worker::Manners::FLAT_OUT },
    };
    let devices = hardware::open(choice, hardware::memory_bytes() / 4).await?;
    for device in &devices {
        console::say(format_args!("lending {} at {intensity}% intensity", device.profile().name));
    }

    let (url, mut items, mut trouble) = (link.url.clone(), 0, None);
    let outcome =
        pitchin_worker::work(link, config, devices, None, futures::stream::pending(), |event| {
            match event {
                _ if json => console::print_json(&event),
                Event::Connected => {
                    trouble = None;
                    console::say(format_args!("connected to {url}, and waiting for work"));
                }
                Event::Disconnected { reason } => {
                    if trouble.replace(reason.clone()).as_ref() != Some(&reason) {
                        console::say(format_args!("{reason}; trying again"));
                    }
                }
                Event::Working { job } => console::say(format_args!("computing {job}")),
                Event::Computed { .. } => {}
                Event::Accepted { items: more } => items += more,
                Event::Idle { .. } => console::say(format_args!(
                    "waiting for work, after {} in all",
                    console::counted(items, "item")
                )),
                Event::DeviceFailed { name, reason } => {
                    console::notice(format_args!("{name} failed: {reason}"))
                }
            }
        })
        .await;
    Ok(outcome?)
}

impl From<WorkError> for Failure {
    fn from(error: WorkError) -> Self {
        match error {
            WorkError::Broker(error) => error.into(),
            WorkError::NoDevice => Self::job(error),
        }
    }
}

/// This worker's identity, and the locked file that holds it. Workers that run at the same time
/// each take a file of their own.
fn identity(folder: &Path) -> io::Result<(WorkerId, File)> {
    fs::create_dir_all(folder)?;
    for number in 1.. {
        let path = folder.join(format!("identity-{number}"));
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => continue,
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let mut text = io::read_to_string(&file)?;
        if text.is_empty() {
            text = format!("{:016x}\n", pitchin_net::random());
            file.write_all(text.as_bytes())?;
        }
        let id = u64::from_str_radix(text.trim(), 16).map_err(io::Error::other)?;
        return Ok((WorkerId(id), file));
    }
    unreachable!("no machine runs that many workers")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_keeps_its_identity_and_never_shares_it() {
        let folder = tempfile::tempdir().unwrap();
        let (first, lock) = identity(folder.path()).unwrap();
        assert_ne!(identity(folder.path()).unwrap().0, first);
        drop(lock);
        assert_eq!(identity(folder.path()).unwrap().0, first);
    }
}
