//! What a desktop worker is told while it runs: the power, the time, its config file and signals.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use jiff::{ZonedDateTime, civil::Time};
use pitchin_worker::{Control, Power};
use starship_battery::{Manager, State};

use super::config;
use crate::args::Work;

/// How often the machine and the config file are looked at.
const GLANCE: Duration = Duration::from_secs(2);

/// Looks at the machine and the config file, at once and then now and again.
pub(super) fn glances(flags: Work) -> impl Stream<Item = Control> {
    let glances = stream::unfold((Duration::ZERO, None), move |(wait, complaint)| {
        let flags = flags.clone();
        async move {
            tokio::time::sleep(wait).await;
            // Asking a battery can take a good part of a second.
            let glance = tokio::task::spawn_blocking(move || (power(), config::reread(&flags)));
            let (power, manners) = glance.await.ok()?;
            let mut controls = vec![Control::Power(power), Control::TimeOfDay(time_of_day())];
            match &manners {
                Ok(manners) => controls.extend(manners.map(Control::Manners)),
                Err(error) if complaint.as_ref() == Some(error) => {}
                Err(error) => tracing::warn!(error, "the config file is ignored"),
            }
            Some((stream::iter(controls), (GLANCE, manners.err())))
        }
    });
    glances.flatten()
}

fn time_of_day() -> Duration {
    ZonedDateTime::now().time().duration_since(Time::midnight()).unsigned_abs()
}

fn power() -> Power {
    let batteries = Manager::new().and_then(|manager| manager.batteries());
    power_of(batteries.into_iter().flatten().flatten().map(|battery| battery.state()))
}

/// A laptop with two batteries drains one at a time.
fn power_of(states: impl Iterator<Item = State>) -> Power {
    states.fold(Power::Unknown, |power, state| match (power, state) {
        (Power::Battery, _) | (_, State::Discharging) => Power::Battery,
        (_, State::Charging | State::Full | State::Paused) => Power::Mains,
        (_, State::Empty | State::Unknown) => power,
    })
}

/// `SIGUSR1` pauses, and `SIGUSR2` resumes.
#[cfg(unix)]
pub(super) fn signals() -> std::io::Result<impl Stream<Item = Control>> {
    use tokio::signal::unix::{SignalKind, signal};
    let on = |kind, control| {
        signal(kind).map(|mut signal| {
            stream::poll_fn(move |cx| signal.poll_recv(cx)).map(move |()| control)
        })
    };
    let pauses = on(SignalKind::user_defined1(), Control::Pause)?;
    Ok(stream::select(pauses, on(SignalKind::user_defined2(), Control::Resume)?))
}

#[cfg(not(unix))]
pub(super) fn signals() -> std::io::Result<impl Stream<Item = Control>> {
    Ok(stream::empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_battery_that_drains_counts_and_none_is_unknown() {
        let of = |states: &[State]| power_of(states.iter().copied());
        assert_eq!(of(&[]), Power::Unknown);
        assert_eq!(of(&[State::Unknown]), Power::Unknown);
        assert_eq!(of(&[State::Paused, State::Empty]), Power::Mains);
        assert_eq!(of(&[State::Discharging, State::Full]), Power::Battery);
    }
}
