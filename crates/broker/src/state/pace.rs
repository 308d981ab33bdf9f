//! Sizes a device's leases on one job from how fast its earlier ones came back.

use std::{collections::BTreeMap, time::Duration};

use super::pool::DeviceKey;

/// How long a lease should keep its device busy: long enough that the messages around it cost
/// nothing, and short enough that little is lost with a tab.
const TARGET: Duration = Duration::from_millis(250);
/// The shortest lease worth its messages, towards the end of a job.
const SHORTEST: Duration = Duration::from_millis(25);
/// The work that one invocation of an unknown kernel is taken to be.
const UNKNOWN_OPS: f64 = 100_000.0;
/// How much larger than any before a lease may be. Items differ in cost along a job.
const GROWTH: u64 = 4;
/// No device is called stalled sooner than this.
const PATIENCE: Duration = Duration::from_secs(5);
/// Nor later than this: a tab that once froze for an hour looks very slow.
const MOST_PATIENCE: Duration = Duration::from_secs(60);

/// The devices that have had a lease on one job.
#[derive(Debug, Default)]
pub(super) struct Paces {
    each: BTreeMap<DeviceKey, Pace>,
    /// The sum of their rates.
    rate: f64,
}

impl Paces {
    pub(super) fn of(&self, device: DeviceKey) -> Pace {
        self.each.get(&device).copied().unwrap_or_default()
    }

    pub(super) fn devices(&self) -> impl Iterator<Item = &DeviceKey> {
        self.each.keys()
    }

    /// The part of the job's rate that a device has, once that is measured.
    pub(super) fn share(&self, device: DeviceKey) -> Option<f64> {
        self.of(device).rate().map(|rate| rate / self.rate.max(rate))
    }

    pub(super) fn add(&mut self, device: DeviceKey) {
        self.each.entry(device).or_default();
    }

    pub(super) fn remove(&mut self, device: DeviceKey) {
        self.rate -= self.each.remove(&device).and_then(|pace| pace.rate()).unwrap_or(0.0);
    }

    /// Takes in a lease that had the device for `busy`, and was out for `out`.
    pub(super) fn record(&mut self, device: DeviceKey, items: u64, busy: Duration, out: Duration) {
        let pace = self.each.entry(device).or_default();
        self.rate -= pace.rate().unwrap_or(0.0);
        pace.record(items, busy, out);
        self.rate += pace.rate().unwrap_or(0.0);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace {
    /// Sums in which each lease weighs twice as much as the one before.
    items: f64,
    seconds: f64,
    largest: u64,
    /// The least time from giving a lease to having its results. It is the link's latency, or the
    /// time of one wave of workgroups on a GPU that a small lease leaves mostly idle.
    turnaround: Option<Duration>,
    /// Whether the only lease so far was slow, and might have been quicker had it been smaller.
    overshot: bool,
}

impl Pace {
    /// Items a second, once a lease has come back.
    pub(super) fn rate(&self) -> Option<f64> {
        self.turnaround.map(|_| self.items / self.seconds.max(1e-6))
    }

    /// Whether the next lease's size is a guess, so that nothing should queue behind it.
    pub(super) fn is_guessing(&self) -> bool {
        self.turnaround.is_none() || self.overshot
    }

    fn record(&mut self, items: u64, busy: Duration, turnaround: Duration) {
        self.overshot = self.turnaround.is_none() && items > 1 && busy > 2 * TARGET;
        self.items = self.items / 2.0 + items as f64;
        self.seconds = self.seconds / 2.0 + busy.as_secs_f64();
        self.largest = self.largest.max(items);
        self.turnaround = Some(self.turnaround.map_or(turnaround, |least| least.min(turnaround)));
    }

    /// The items of the next lease. `fair` is the device's share of those that are left, and
    /// `relative_speed` is its measured operations a second over the invocations in an item.
    pub(super) fn size(&self, fair: f64, relative_speed: f64) -> u64 {
        // Leases shrink towards the end, so that all devices finish at about the same time.
        let tail = fair / 4.0;
        let items = match self.rate().zip(self.turnaround) {
            None => (relative_speed / UNKNOWN_OPS * TARGET.as_secs_f64()).min(tail),
            Some((rate, _)) if self.overshot => (rate * SHORTEST.as_secs_f64()).min(tail),
            Some((rate, turnaround)) => {
                let longest = rate * TARGET.max(3 * turnaround).as_secs_f64();
                let shortest = rate * SHORTEST.max(turnaround).as_secs_f64();
                longest.min(tail.max(shortest)).min((self.largest * GROWTH) as f64)
            }
        };
        (items.round() as u64).max(1)
    }

    /// How long a lease of `items` may show no progress before others may take it too.
    pub(super) fn patience(&self, items: u64) -> Duration {
        let expected = self.rate().map_or(0.0, |rate| items as f64 / rate);
        Duration::from_secs_f64(MOST_PATIENCE.as_secs_f64().min(4.0 * expected)).max(PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size that leases settle at on a device that takes `time` for a number of items.
    fn settled(time: impl Fn(u64) -> f64) -> u64 {
        settled_from(0.0, time)
    }

    fn settled_from(relative_speed: f64, time: impl Fn(u64) -> f64) -> u64 {
        let mut pace = Pace::default();
        for _ in 0..40 {
            let items = pace.size(1e12, relative_speed);
            let time = Duration::from_secs_f64(time(items));
            pace.record(items, time, time);
        }
        pace.size(1e12, 0.0)
    }

    #[test]
    fn a_device_a_hundred_times_as_fast_gets_leases_a_hundred_times_as_large() {
        assert_eq!(settled(|items| items as f64 / 1e3), 250);
        assert_eq!(settled(|items| items as f64 / 1e5), 25_000);
    }

    #[test]
    fn a_wide_gpu_is_filled_even_if_one_item_takes_longer_than_the_target() {
        assert!(settled(|items| items.div_ceil(2000) as f64) >= 2000);
    }

    #[test]
    fn a_first_lease_that_is_far_too_large_does_not_set_the_size() {
        let eager = 40_000.0 * UNKNOWN_OPS;
        assert_eq!(settled_from(eager, |items| items as f64 / 1e3), 250);
        assert!(settled_from(eager, |items| items.div_ceil(20_000) as f64) >= 20_000);
    }

    #[test]
    fn a_slow_link_gets_leases_that_outlast_its_latency() {
        assert!(settled(|items| 0.4 + items as f64 / 1e3) >= 700);
    }
}
