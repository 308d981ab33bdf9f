//! `pitchin work`

mod config;
mod controls;
mod identity;
mod status;

use std::{
    cell::RefCell,
    convert::Infallible,
    io::{self, IsTerminal},
    pin::pin,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, stream};
use pitchin_worker::{Cache, Config, Control, Shelf};
use tracing::level_filters::LevelFilter;

use self::status::Status;
use crate::{
    args::{self, Hardware, LogFormat},
    console,
    failure::Failure,
    hardware,
};

const CACHE_BYTES: u64 = 2 << 30;
const REDRAW: Duration = Duration::from_millis(250);

/// Works until Ctrl-C, and then ends in good order, unless Ctrl-C comes again.
pub(crate) async fn work(flags: args::Work, json: bool) -> Result<(), Failure> {
    let stop = crate::stop_signal().map(drop).shared();
    let impatience = stop.clone().then(|()| crate::stop_signal());
    tokio::select! {
        biased;
        _ = impatience => {}
        outcome = lend(flags, json, stop) => outcome?,
    }
    Err(Failure::Stopped)
}

async fn lend(
    flags: args::Work,
    json: bool,
    stop: impl Future<Output = ()> + Clone,
) -> Result<(), Failure> {
    let signals = controls::signals().map_err(Failure::job)?;
    let settings = config::complete(&flags).map_err(Failure::Input)?;
    let manners = config::manners(&settings);
    let args::Work {
        link, name, data, log, log_level, device, cores, watchdog, memory, cache, ..
    } = settings;
    let link = link.ok_or_else(|| {
        let file = config::path(&flags).unwrap_or("a config file".into());
        let file = file.display();
        Failure::Input(format!("name the invite link: `pitchin work LINK`, or `link` in {file}"))
    })?;
    let log = log.unwrap_or_default();
    let is_live = !json && matches!(log, LogFormat::Text) && io::stderr().is_terminal();
    let quiet = if is_live { LevelFilter::WARN } else { LevelFilter::INFO };
    console::start_logs(log, log_level.unwrap_or(quiet));

    let folder = super::data_folder(data, "worker")?;
    let (id, _lock) = identity::claim(&folder)
        .map_err(|error| Failure::job(format!("{}: {error}", folder.display())))?;
    let shelf = Shelf::new(folder.join("cache"));
    let cache = Cache::open(shelf, cache.unwrap_or(CACHE_BYTES), &link).await;
    let choice = Hardware { device: device.unwrap_or_default(), cores, watchdog };
    let memory = memory.unwrap_or_else(|| hardware::memory_bytes() / 4);
    let passed_over = |what: &str, reason: &str| tracing::warn!(device = what, reason, "not used");
    let devices = tokio::select! {
        () = stop.clone() => return Ok(()),
        devices = hardware::open(choice, memory, passed_over) => devices?,
    };

    let name = name.unwrap_or_else(hardware::host_name);
    let profiles = devices.iter().map(|device| device.profile().clone()).collect();
    let status = RefCell::new(Status::new(link.url.clone(), name.clone(), manners, profiles));
    let mut glances = pin!(
        controls::glances(flags)
            .inspect(|control| {
                if let Control::Manners(manners) = control {
                    status.borrow_mut().set_manners(*manners);
                }
            })
            .peekable()
    );
    // The power and the time must be known before the first lease can come.
    glances.as_mut().peek().await;
    let stop = stop.map(|()| Control::Stop).into_stream();
    let controls = pin!(stream::select(glances, stream::select(signals, stop)));
    let config = Config { id, name, manners };
    let work = pitchin_worker::work(link, config, devices, cache, controls, |event| {
        if json {
            console::print_json(&event);
        }
        status.borrow_mut().observe(event, Instant::now());
    });
    tokio::select! {
        outcome = work => outcome?,
        never = show(&status), if is_live => match never {},
    }
    let accepted = status.borrow().accepted();
    tracing::info!(accepted, "stopped");
    if is_live {
        console::say(format_args!(
            "Stopped after {}. Thank you.",
            console::counted(accepted, "item")
        ));
    }
    Ok(())
}

async fn show(status: &RefCell<Status>) -> Infallible {
    let panel = console::Panel::new();
    loop {
        panel.show(status.borrow().lines(Instant::now()));
        tokio::time::sleep(REDRAW).await;
    }
}
