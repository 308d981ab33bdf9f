//! Shows what a worker does: as logs, and as a few live lines on a terminal.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use indicatif::{HumanCount, HumanDuration};
use pitchin_core::{Profile, text::Size};
use pitchin_worker::{Event, Manners};

use crate::console;

/// The time over which a rate is taken. It has to span a few rests.
const WINDOW: Duration = Duration::from_secs(6);

pub(super) struct Status {
    url: String,
    name: String,
    manners: Manners,
    devices: Vec<Profile>,
    activity: String,
    /// Why the broker could last not be reached. Each reason is logged once.
    outage: Option<String>,
    started: Instant,
    /// When it began its job.
    began: Instant,
    /// When, on which device, and how many items.
    computed: VecDeque<(Instant, usize, u64)>,
    accepted: u64,
}

impl Status {
    pub(super) fn new(url: String, name: String, manners: Manners, devices: Vec<Profile>) -> Self {
        for Profile { name, backend, memory_bytes, .. } in &devices {
            let intensity = manners.intensity;
            tracing::info!(device = name, backend, memory_bytes, intensity, "lending");
        }
        let (activity, now) = ("connecting".into(), Instant::now());
        let (outage, computed, accepted) = Default::default();
        Self {
            url,
            name,
            manners,
            devices,
            activity,
            outage,
            started: now,
            began: now,
            computed,
            accepted,
        }
    }

    pub(super) fn accepted(&self) -> u64 {
        self.accepted
    }

    pub(super) fn set_manners(&mut self, manners: Manners) {
        if std::mem::replace(&mut self.manners, manners) != manners {
            let Manners { intensity, hours, on_battery } = manners;
            let hours = hours.map(tracing::field::display);
            tracing::info!(intensity, hours, ?on_battery, "manners changed");
        }
    }

    pub(super) fn observe(&mut self, event: Event, now: Instant) {
        match event {
            Event::Connected => {
                self.outage = None;
                tracing::info!(url = self.url, "connected");
            }
            Event::Disconnected { reason } if self.outage.as_ref() == Some(&reason) => {}
            Event::Disconnected { reason } => {
                tracing::warn!(reason, "disconnected");
                self.outage = Some(reason);
            }
            Event::Working { job } => {
                tracing::info!(job, "working");
                // Items of different jobs do not add up to a rate.
                (self.began, self.computed) = (now, VecDeque::new());
                self.activity = format!("computing {job}");
            }
            Event::Idle { reason, .. } => {
                tracing::info!(reason, accepted = self.accepted, "idle");
                self.computed.clear();
                self.activity = reason;
            }
            Event::Computed { device, items } => {
                while self.computed.pop_front_if(|(at, ..)| now - *at > WINDOW).is_some() {}
                self.computed.push_back((now, device, items));
            }
            Event::Accepted { items } => self.accepted = self.accepted.saturating_add(items),
            Event::DeviceFailed { name, reason } => {
                tracing::warn!(device = name, reason, "device failed");
            }
        }
    }

    /// The lines for a terminal.
    pub(super) fn lines(&self, now: Instant) -> String {
        let Self { url, name, activity, manners: Manners { intensity, hours, .. }, .. } = self;
        let seconds = (now - self.began).clamp(Duration::from_secs(1), WINDOW).as_secs_f64();
        let devices = self.devices.iter().enumerate().map(|(index, profile)| {
            let own = self.computed.iter().filter(|it| it.1 == index && now - it.0 <= WINDOW);
            let rate = match own.map(|it| it.2 as f64).sum::<f64>() / seconds {
                0.0 => String::new(),
                rate @ ..10.0 => format!("{rate:.1} items a second"),
                rate => format!("{} items a second", HumanCount(rate as u64)),
            };
            [format!("  {}", profile.name), format!("up to {}", Size(profile.memory_bytes)), rate]
        });
        format!(
            "Lending {name} to {url} at {intensity}% intensity{}\n{}\nNow     {activity}\n\
             So far  {} in {}. Ctrl-C hands back the work and stops.",
            hours.map(|hours| format!(", {hours}")).unwrap_or_default(),
            console::table(devices),
            console::counted(self.accepted, "item"),
            HumanDuration(now - self.started),
        )
    }
}

#[cfg(test)]
mod tests {
    use pitchin_device::cpu::Cpu;
    use pitchin_worker::IdleCause;

    use super::*;

    #[test]
    fn it_shows_each_devices_recent_rate_and_then_why_it_is_idle() {
        let devices = vec![Cpu::describe(1), Cpu::describe(2)];
        let mut status = Status::new("http://a/".into(), "ada".into(), Manners::FLAT_OUT, devices);
        let start = status.started;
        let at = |seconds| start + Duration::from_secs(seconds);
        status.observe(Event::Working { job: "k.wgsl".into() }, at(0));
        status.observe(Event::Computed { device: 0, items: 5 }, at(1));
        status.observe(Event::Computed { device: 1, items: 12_000 }, at(9));
        status.observe(Event::Accepted { items: 12_005 }, at(9));
        assert_eq!(
            status.lines(at(10)).lines().collect::<Vec<_>>(),
            [
                "Lending ada to http://a/ at 100% intensity",
                "  CPU, 1 core   up to 3.5 GiB",
                "  CPU, 2 cores  up to 3.5 GiB  2,000 items a second",
                "Now     computing k.wgsl",
                "So far  12,005 items in 10 seconds. Ctrl-C hands back the work and stops.",
            ]
        );
        status.observe(Event::Idle { cause: IdleCause::Paused, reason: "paused".into() }, at(10));
        assert!(status.lines(at(10)).contains("3.5 GiB\nNow     paused\n"));
    }
}
