//! `pitchin work`

use std::{fs, io, path::Path};

use pitchin_core::id::WorkerId;
use pitchin_worker::{Config, Event, WorkError};

use crate::{args, console, failure::Failure, hardware};

pub(crate) async fn work(args: args::Work, json: bool) -> Result<(), Failure> {
    let args::Work { link, hardware: choice, intensity, name, data } = args;
    let path = super::data_folder(data, "worker")?.join("identity");
    let id =
        identity(&path).map_err(|error| Failure::job(format!("{}: {error}", path.display())))?;
    let config = Config { id, name: name.unwrap_or_else(hardware::host_name), intensity };
    let devices = hardware::open(choice, hardware::memory_bytes() / 4).await?;
    for device in &devices {
        console::say(format_args!("lending {} at {intensity}% intensity", device.profile().name));
    }

    let (url, mut items, mut trouble) = (link.url.clone(), 0, None);
    let Err(error) = pitchin_worker::work(link, config, devices, |event| match event {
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
        Event::Working { kernel } => console::say(format_args!("computing {kernel}")),
        Event::Computed { items: more } => items += more,
        Event::Idle => console::say(format_args!(
            "waiting for work, after {} in all",
            console::counted(items, "item")
        )),
        Event::DeviceFailed { name, reason } => {
            console::notice(format_args!("{name} failed: {reason}"))
        }
    })
    .await;
    Err(error.into())
}

impl From<WorkError> for Failure {
    fn from(error: WorkError) -> Self {
        match error {
            WorkError::Broker(error) => error.into(),
            WorkError::NoDevice => Self::job(error),
        }
    }
}

/// The identity in the file at `path`, which is drawn the first time.
fn identity(path: &Path) -> io::Result<WorkerId> {
    match fs::read_to_string(path) {
        Ok(text) => u64::from_str_radix(text.trim(), 16).map(WorkerId).map_err(io::Error::other),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let (id, folder) =
                (pitchin_net::random(), path.parent().expect("it is in the data folder"));
            fs::create_dir_all(folder)?;
            let file = tempfile::NamedTempFile::new_in(folder)?;
            fs::write(&file, format!("{id:016x}\n"))?;
            file.persist(path)?;
            Ok(WorkerId(id))
        }
        Err(error) => Err(error),
    }
}
