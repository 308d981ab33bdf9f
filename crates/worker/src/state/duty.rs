//! The rests between a device's stretches of work, which keep it to its intensity.

use std::time::Duration;

use pitchin_net::Instant;

/// The most of a late timer that later rests make up for. A browser may fire one only every second.
const MOST_CREDIT: Duration = Duration::from_secs(1);
/// A broker calls a device stalled that holds a lease for five seconds with nothing to show.
const LONG_REST: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Duty {
    /// The work that has yet to be rested from: when it ended, and how long it took. The rest is
    /// worked out afresh each time, so that it follows a change of intensity.
    worked: Option<(Instant, Duration)>,
    /// How much longer than it had to the device has rested.
    credit: Duration,
}

fn rest_after(busy: Duration, intensity: u8) -> Duration {
    let intensity = u32::from(intensity.clamp(1, 100));
    busy * (100 - intensity) / intensity
}

impl Duty {
    pub(super) fn record(&mut self, busy: Duration, now: Instant) {
        self.worked = Some((now, busy));
    }

    /// Whether the device has rested enough.
    pub(super) fn is_rested(&mut self, intensity: u8, now: Instant) -> bool {
        if let Some((ended, busy)) = self.worked {
            let rested = self.credit + now.saturating_duration_since(ended);
            if let Some(surplus) = rested.checked_sub(rest_after(busy, intensity)) {
                (self.worked, self.credit) = (None, surplus.min(MOST_CREDIT));
            }
        }
        self.worked.is_none()
    }

    /// When the rest ends.
    pub(super) fn until(&self, intensity: u8) -> Option<Instant> {
        let (ended, busy) = self.worked?;
        Some(ended + rest_after(busy, intensity).saturating_sub(self.credit))
    }

    /// Whether so much of the rest is left that others had better have the device's leases.
    pub(super) fn rests_long(&self, intensity: u8, now: Instant) -> bool {
        self.until(intensity).is_some_and(|until| until > now + LONG_REST)
    }
}
