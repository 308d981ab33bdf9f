//! When a worker takes no work, and what it tells its volunteer that it is doing.
//!
//! Nothing can interrupt a kernel but the end of its engine. So a pause ends the engines, which also
//! gives the machine its memory back, and fresh ones are opened when it is over.

use std::time::Duration;

use pitchin_core::{text, wire::FromWorker};
use pitchin_net::Instant;

use super::{Action, Event, IdleCause, Worker, lane::Health};
use crate::{Control, Hours, OnBattery, Power};

/// The longest that a worker which is stopping waits for the broker to take its last results.
const FAREWELL: Duration = Duration::from_secs(5);

/// Why a worker takes no work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Respite {
    Stopping,
    Paused,
    Battery,
    Outside(Hours),
}

/// What a worker has been told, apart from its manners.
#[derive(Debug, Default)]
pub(super) struct Circumstances {
    paused: bool,
    /// When it ends at the latest, once it is stopping.
    leaving: Option<Instant>,
    power: Power,
    /// What the local clock showed, and when.
    clock: Option<(Duration, Instant)>,
    /// When its hours next begin or end.
    turn: Option<Instant>,
}

impl Circumstances {
    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.leaving.or(self.turn)
    }
}

impl Respite {
    fn explain(self) -> (IdleCause, String) {
        match self {
            Self::Stopping => (IdleCause::Paused, "stopping".into()),
            Self::Paused => (IdleCause::Paused, "paused".into()),
            Self::Battery => (IdleCause::Battery, "paused on battery power".into()),
            Self::Outside(hours) => (IdleCause::Hours, format!("paused outside the hours {hours}")),
        }
    }
}

impl Worker {
    /// The volunteer or its machine has spoken.
    pub fn handle_control(&mut self, control: Control, now: Instant) {
        let Circumstances { paused, leaving, power, clock, .. } = &mut self.circumstances;
        match control {
            Control::Pause | Control::Resume => *paused = control == Control::Pause,
            Control::Stop => _ = leaving.get_or_insert(now + FAREWELL),
            Control::Manners(manners) => self.config.manners = manners,
            Control::Power(source) => *power = source,
            Control::TimeOfDay(time) => *clock = Some((time, now)),
        }
        self.reconsider(now);
        self.advance(now);
    }

    /// Whether it was told to stop, and has nothing left to wait for.
    pub fn has_stopped(&self, now: Instant) -> bool {
        let is_settled = self.leases.is_empty() || !self.connected;
        self.circumstances.leaving.is_some_and(|deadline| is_settled || deadline <= now)
    }

    /// Begins or ends a respite, if the circumstances call for that.
    pub(super) fn reconsider(&mut self, now: Instant) {
        let Circumstances { paused, leaving, power, clock, turn } = &mut self.circumstances;
        let manners = self.config.manners;
        let time = clock.map(|(shown, then)| shown + now.saturating_duration_since(then));
        let hours = manners.hours.zip(time).map(|(hours, time)| (hours, hours.at(time)));
        *turn = hours.map(|(_, (_, lasts))| now + lasts);
        let is_draining = (*power, manners.on_battery) == (Power::Battery, OnBattery::Pause);
        let respite = match hours {
            _ if leaving.is_some() => Some(Respite::Stopping),
            _ if *paused => Some(Respite::Paused),
            Some((hours, (false, _))) => Some(Respite::Outside(hours)),
            _ => is_draining.then_some(Respite::Battery),
        };
        if std::mem::replace(&mut self.respite, respite) == respite {
            return;
        }
        for device in 0..self.lanes.len() {
            match (self.lanes[device].health, respite) {
                (Health::Ready | Health::Reopening, Some(_)) => self.switch_off(device),
                (Health::Withdrawn(_), Some(_)) => self.actions.push_back(Action::Stop(device)),
                (Health::Off, None) => {
                    self.lanes[device].health = Health::Reopening;
                    self.actions.push_back(Action::Restart(device));
                }
                _ => {}
            }
        }
        self.send_respite();
    }

    pub(super) fn send_respite(&mut self) {
        self.send(FromWorker::Rest(self.respite.map(|respite| respite.explain().1)));
    }

    /// Ends an engine, and forgets its unanswered leases, which the broker takes back.
    fn switch_off(&mut self, device: usize) {
        self.actions.push_back(Action::Stop(device));
        self.fetches.cancel(|want| want.device == device);
        let lane = &mut self.lanes[device];
        lane.health = Health::Off;
        lane.loaded.clear();
        let running = lane.running.drain(..).map(|running| running.lease);
        running.chain(lane.waiting.drain(..)).for_each(|lease| drop(self.leases.remove(&lease)));
    }

    /// Tells the volunteer what the worker is doing, if that has changed.
    pub(super) fn announce(&mut self) {
        // A plan stays announced between its leases, until the broker says to forget it.
        let newest = self.leases.values().next_back().map(|held| held.lease.plan);
        self.current = newest.or(self.current).filter(|_| self.respite.is_none());
        let brief = self.current.and_then(|plan| self.briefs.get(&plan));
        let is_computing = self.lanes.iter().any(|lane| !lane.running.is_empty());
        let idle = |(cause, reason)| Event::Idle { cause, reason };
        let activity = match (self.respite, &self.outage, &self.objection, brief) {
            (Some(respite), ..) => idle(respite.explain()),
            (_, Some(reason), ..) if !is_computing => {
                idle((IdleCause::Reconnecting, format!("{reason}; trying again")))
            }
            _ if self.lanes.iter().all(|lane| lane.next_attempt().is_some()) => {
                idle((IdleCause::Unsuited, "no device can be opened; trying again".into()))
            }
            (_, _, Some(reason), _) if newest.is_none() => {
                idle((IdleCause::Unsuited, reason.clone()))
            }
            (.., Some(brief)) => Event::Working { job: text::one_line(&brief.name) },
            _ if self.connected => idle((IdleCause::NoWork, "waiting for a job".into())),
            _ => return,
        };
        if self.announced.as_ref() != Some(&activity) {
            self.announced = Some(activity.clone());
            self.tell(activity);
        }
    }
}
