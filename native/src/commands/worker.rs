//! `pitchin worker`

use pitchin_core::{
    census::{Activity, Member},
    text::Size,
};
use serde_json::json;

use crate::{
    args::{WorkerCommand, Workers},
    console,
    failure::Failure,
};

pub(crate) async fn worker(
    Workers { command, broker }: Workers,
    json: bool,
) -> Result<(), Failure> {
    let WorkerCommand::List = command;
    let devices = super::connect(broker).await?.census().await?.devices;
    if json {
        let rows =
            devices.iter().map(|Member { name, profile, activity, items, connected, .. }| {
                let (state, job, reason) = match activity {
                    Activity::Working(job, _) => ("working", Some(job.to_string()), None),
                    Activity::Stalled => ("stalled", None, None),
                    Activity::Resting(reason) => ("resting", None, Some(reason)),
                    Activity::Benched(reason) => ("benched", None, Some(reason)),
                    Activity::Idle => ("idle", None, None),
                };
                json!({
                    "name": name, "state": state, "job": job, "reason": reason, "items": items,
                    "seconds": connected.as_secs(), "profile": profile,
                })
            });
        console::print_json(&Vec::from_iter(rows));
    } else if devices.is_empty() {
        console::say("no worker is connected");
    } else {
        let rows = devices.into_iter().map(
            |Member { name, profile, activity, items, connected, .. }| {
                let doing = match activity {
                    Activity::Working(job, name) => format!("computing {name} ({job})"),
                    Activity::Stalled => "not answering".into(),
                    Activity::Resting(reason) => format!("resting: {reason}"),
                    Activity::Benched(reason) => reason,
                    Activity::Idle => "idle".into(),
                };
                let (speed, memory) = (profile.ops_per_second / 1e9, Size(profile.memory_bytes));
                let (items, connected) =
                    (indicatif::HumanCount(items), indicatif::HumanDuration(connected));
                [
                    name,
                    profile.name,
                    format!("{speed:.1}"),
                    memory.to_string(),
                    items.to_string(),
                    connected.to_string(),
                    doing,
                ]
            },
        );
        let head = ["WORKER", "DEVICE", "GOP/S", "MEMORY", "ITEMS", "CONNECTED", "STATE"]
            .map(String::from);
        console::print(console::table([head].into_iter().chain(rows)));
    }
    Ok(())
}
