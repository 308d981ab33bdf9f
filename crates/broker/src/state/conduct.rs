//! How a device has fared lately, over all jobs and connections, and whether it is benched for it.

use std::time::{Duration, Instant};

use pitchin_core::{
    breaker::{self, Breaker},
    id::JobId,
};

/// How long the conduct of a device that has left is remembered.
pub(super) const MEMORY: Duration = Duration::from_secs(3600);
/// The steps in which the time on the bench is told, in seconds. Each is a message to the worker.
const STEP: u64 = 10;

#[derive(Clone, Debug, Default)]
pub(super) struct Conduct {
    breaker: Breaker<Instant>,
    /// It has finished a lease, and nothing since suggests that it fails whatever it is given.
    /// Only such a device's failures count against items.
    pub(super) is_trusted: bool,
    /// The job of its last lease and the reason, if that failed.
    pub(super) failure: Option<(JobId, String)>,
    /// While it is benched, words that say why and for how long.
    pub(super) bench: Option<String>,
}

impl Conduct {
    pub(super) fn succeed(&mut self) {
        *self = Self { is_trusted: true, ..Self::default() };
    }

    /// Notes a failure. If it was on items that were `suspect` already, it says nothing new about
    /// a trusted device.
    pub(super) fn fail(&mut self, job: JobId, reason: &str, suspect: bool, now: Instant) {
        let is_second = self.failure.replace((job, reason.into())).is_some();
        if !(suspect && self.is_trusted) {
            self.breaker.fail(now);
            self.is_trusted &= !is_second;
            self.refresh(now);
        }
    }

    /// Its failures were an item's doing. Unless that is `certain`, it must earn its trust anew.
    pub(super) fn pardon(&mut self, certain: bool) {
        *self = Self { is_trusted: certain, ..Self::default() };
    }

    /// The job of its last failure, if it has been benched and has finished nothing since.
    pub(super) fn benched_on(&self) -> Option<JobId> {
        let (job, _) = self.failure.as_ref()?;
        (self.breaker.failures() >= breaker::FAILURES).then_some(*job)
    }

    /// Counts down the time on the bench, and says whether that has just ended.
    pub(super) fn refresh(&mut self, now: Instant) -> bool {
        let rest = self.breaker.open_until(now).zip(self.failure.as_ref());
        let bench = rest.map(|(until, (_, reason))| {
            let seconds = ((until - now).as_secs_f64().ceil() as u64).next_multiple_of(STEP);
            let failures = self.breaker.failures();
            format!("benched for {seconds} s more, after {failures} failures in a row: {reason}")
        });
        std::mem::replace(&mut self.bench, bench).is_some() && self.bench.is_none()
    }
}
