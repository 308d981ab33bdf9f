//! `pitchin devices`

use pitchin_core::{Profile, text::Size};
use serde::Serialize;

use crate::{
    console,
    failure::Failure,
    hardware::{self, Tested},
};

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    profile: &'a Profile,
    usable: bool,
    /// Whether it takes `--device gpu` to use it.
    software: bool,
    reason: Option<&'a String>,
    driver: Option<String>,
}

pub(crate) async fn devices(json: bool) -> Result<(), Failure> {
    let tested = hardware::survey(hardware::memory_bytes() / 4).await;
    let rows = tested.iter().map(|Tested { adapter, outcome }| Row {
        profile: outcome.as_ref().map_or(&adapter.profile, |device| device.profile()),
        usable: outcome.is_ok(),
        software: adapter.is_software(),
        reason: outcome.as_ref().err(),
        driver: adapter.driver.as_ref().map(|path| path.display().to_string()),
    });
    let rows: Vec<_> = rows.collect();
    if json {
        console::print_json(&rows);
    } else {
        rows.iter().for_each(|row| console::print(describe(row)));
    }
    if rows.iter().any(|row| row.usable) { Ok(()) } else { Err(Failure::job(hardware::NO_DEVICE)) }
}

fn describe(Row { profile, reason, software, .. }: &Row<'_>) -> String {
    let Profile {
        name, kind, vendor, backend, features, limits, memory_bytes, ops_per_second, ..
    } = profile;
    let what = if *software { "software GPU".into() } else { kind.to_string() };
    let when = if *software { "; only for --device gpu" } else { "" };
    let maker = if vendor == "unknown" { String::new() } else { format!(" by {vendor}") };
    let mut facts = vec![["  device".into(), format!("{what}{maker}, through {backend}{when}")]];
    facts.extend(match reason {
        Some(reason) => vec![["  not used".into(), reason.to_string()]],
        None => vec![
            [
                "  self-test".into(),
                format!("passed, at {:.1} billion operations a second", ops_per_second / 1e9),
            ],
            ["  features".into(), features.to_string()],
            [
                "  memory".into(),
                format!(
                    "{} to lend, {} in one buffer",
                    Size(*memory_bytes),
                    Size(limits.storage_bytes)
                ),
            ],
            [
                "  workgroup".into(),
                format!(
                    "{} invocations, {}",
                    limits.workgroup_invocations,
                    Size(limits.workgroup_bytes)
                ),
            ],
        ],
    });
    format!("{name}\n{}", console::table(facts))
}
