//! Decides how many workgroups a GPU gets at a time, and how much fuel each invocation.
//!
//! A running shader cannot be stopped, so work goes out in *slices*. A slice is sized to be short by
//! what earlier ones took, and its fuel keeps it bearable even if every invocation burns all of it.
//! Sizes are in *waves*: the invocations that the device runs side by side. Times are in seconds.

use pitchin_core::profile::Endurance;
use pitchin_kernel::abi::MOST_FUEL;

use crate::self_test::WORKGROUP;

/// The longest that one loop may keep a GPU which drives a display. Windows resets it after two.
const DISPLAY: f64 = 1.0;
/// The most fuel on such a GPU, in the time that the self-test's would take to burn it. A loop that
/// has been quick so far may be slow on other data.
const DISPLAY_FUEL: f64 = 8.0 * DISPLAY;
/// The fuel of an unknown kernel, in the time that the self-test's would take to burn it.
const FIRST_FUEL: f64 = 0.05;
const LEAST_FUEL: f64 = FIRST_FUEL / 256.0;
/// How much more fuel each attempt gets, while the last one's time is no safe guide.
const GROWTH: f64 = 4.0;
/// An attempt that takes this long has been timed well.
const WELL_TIMED: f64 = 0.1;
/// How much cheaper than expected one measurement can show a kernel to be.
const SURPRISE: f64 = 16.0;
/// The same if the device had other rounds too, to which some of the time may have been put down.
const SURPRISE_IN_COMPANY: f64 = 1.5;
/// A wave of up to this many workgroups is taken to be one for each core, whatever their size.
const CORES: f64 = 16.0;
/// The time that is submitted before the host looks at what came of it.
const ROUND: f64 = 0.2;

/// What the self-test found of a GPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gauge {
    pub(crate) endurance: Endurance,
    /// The invocations in a wave, and the fuel that each of them burns in a second.
    pub(crate) wave: f64,
    pub(crate) speed: f64,
    /// The time that the least submission takes to come back.
    pub(crate) latency: f64,
}

/// What is known of one job on one GPU.
#[derive(Debug)]
pub(super) struct Throttle {
    gauge: Gauge,
    timeout: f64,
    passes: Vec<Pass>,
}

#[derive(Debug)]
struct Pass {
    /// The workgroups in a wave, and the fuel that each of their invocations burns in a second.
    width: u64,
    speed: f64,
    /// What an invocation costs apart from its loops, and the least that those must get.
    fixed: f64,
    least: f64,
    /// The time of a wave.
    expected: f64,
}

/// How one pass is dispatched for now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ration {
    pub(super) width: u64,
    /// The part of a slice that one wave takes, and the part of a round.
    pub(super) of_slice: f64,
    pub(super) of_round: f64,
    pub(super) fuel: u32,
}

/// A round in which an invocation ran out of fuel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shortage {
    pub(super) pass: usize,
    pub(super) fuel: u32,
    /// From the round's submission to its end.
    pub(super) seconds: f64,
    /// Whether that was the time of one wave and nothing else.
    pub(super) is_exact: bool,
}

/// What to do about a shortage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    /// Start again, with more fuel.
    More,
    /// Start again, and time the waves of that round one by one.
    Measure,
    /// The loop has had the job's whole timeout.
    TimedOut,
    /// The loop has had all that this device can give.
    Beyond,
}

impl Gauge {
    /// The time that a slice should take, and the most that its fuel may allow.
    fn slice(&self) -> (f64, f64) {
        if self.endurance == Endurance::Watchdog { (0.05, DISPLAY / 4.0) } else { (0.25, 1.0) }
    }

    fn most_fuel(&self) -> u32 {
        let most = (self.speed * DISPLAY_FUEL).clamp(16.0, MOST_FUEL.into()) as u32;
        if self.endurance == Endurance::Watchdog { most } else { MOST_FUEL }
    }
}

impl Throttle {
    /// Each pass is given by its workgroup's invocations, the fixed cost of one, and whether they
    /// burn fuel.
    pub(super) fn new(
        gauge: Gauge,
        timeout: f64,
        passes: impl Iterator<Item = (u32, u32, bool)>,
    ) -> Self {
        let passes = passes.map(|(invocations, fixed, burns)| {
            let cores = (gauge.wave / WORKGROUP as f64).min(CORES);
            let width = (gauge.wave / f64::from(invocations)).max(cores).ceil();
            let speed = gauge.speed * gauge.wave / (width * f64::from(invocations));
            let (fixed, fuel) = (f64::from(fixed), if burns { speed } else { 0.0 });
            let (least, expected) = (fuel * LEAST_FUEL, (fixed + fuel * FIRST_FUEL) / speed);
            Pass { width: width as u64, speed, fixed, least, expected }
        });
        Self { gauge, timeout, passes: passes.collect() }
    }

    pub(super) fn rations(&self) -> Vec<Ration> {
        let (latency, (target, worst)) = (self.gauge.latency, self.gauge.slice());
        let ration = |&Pass { width, speed, fixed, least, expected }| {
            let of_slice = (expected / target).max((fixed + least) / (speed * worst)).min(1.0);
            let fuel = (of_slice * speed * worst - fixed).min(speed * FIRST_FUEL).max(least);
            let fuel = fuel.clamp(16.0, self.gauge.most_fuel().into()) as u32;
            Ration { width, of_slice, of_round: expected / ROUND.max(8.0 * latency), fuel }
        };
        self.passes.iter().map(ration).collect()
    }

    /// Takes in that these `waves` of each pass kept the device for `seconds`.
    pub(super) fn observe(&mut self, waves: &[f64], seconds: f64, was_alone: bool) {
        let expected: f64 = self.passes.iter().zip(waves).map(|(it, n)| it.expected * n).sum();
        let seconds = (seconds - self.gauge.latency).max(seconds / 8.0);
        let surprise = if was_alone { SURPRISE } else { SURPRISE_IN_COMPANY };
        let ratio = (seconds / expected).max(1.0 / surprise);
        for (pass, _) in self.passes.iter_mut().zip(waves).filter(|(_, waves)| **waves > 0.0) {
            pass.expected = (pass.expected * ratio).max(1e-9);
        }
    }

    pub(super) fn remedy(&mut self, shortage: Shortage) -> Remedy {
        let Shortage { pass, fuel, seconds, is_exact } = shortage;
        let (is_watched, pass) =
            (self.gauge.endurance == Endurance::Watchdog, &mut self.passes[pass]);
        let ending = match () {
            () if is_exact && seconds >= self.timeout => Some(Remedy::TimedOut),
            () if is_exact && is_watched && seconds >= 0.75 * DISPLAY => Some(Remedy::Beyond),
            () => (fuel == self.gauge.most_fuel()).then_some(Remedy::Beyond),
        };
        if let Some(ending) = ending {
            // The job's other items need not go a wave at a time because of this one.
            pass.least = pass.speed * LEAST_FUEL;
            return ending;
        }

        let allowed = (1.125 * self.timeout).min(if is_watched { DISPLAY } else { f64::MAX });
        let (fuel, room) = (f64::from(fuel), allowed / seconds);
        let is_modest = GROWTH * fuel <= pass.speed * self.gauge.slice().1.min(allowed);
        let (growth, remedy) = match is_exact {
            // The last attempt but one is long enough to size the last by, and wastes little.
            true if !is_watched && seconds >= WELL_TIMED && room > 64.0 => {
                (room / 32.0, Remedy::More)
            }
            true if !is_watched && seconds >= WELL_TIMED => (room, Remedy::More),
            true => (room.min(GROWTH), Remedy::More),
            false if room >= GROWTH || is_modest => (GROWTH, Remedy::More),
            false => (1.0, Remedy::Measure),
        };
        pass.least = pass.least.max(fuel * growth);
        pass.expected *= growth;
        remedy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A GPU of 10,000 lanes, and a kernel that burns fuel `slowness` times as slowly as expected.
    struct Model {
        throttle: Throttle,
        slowness: f64,
        /// The time of each slice so far.
        slices: Vec<f64>,
    }

    const SPEED: f64 = 1e7;

    impl Model {
        fn new(endurance: Endurance, timeout: f64, slowness: f64) -> Self {
            let gauge = Gauge { endurance, wave: 1e4, speed: SPEED, latency: 0.0 };
            let throttle = Throttle::new(gauge, timeout, [(100, 10, true)].into_iter());
            Self { throttle, slowness, slices: Vec::new() }
        }

        /// Runs a slice whose invocations each need this much fuel.
        fn slice(&mut self, needed: f64, is_careful: bool) -> Option<Remedy> {
            let Ration { of_slice, fuel, .. } = self.throttle.rations()[0];
            let waves = if is_careful { 1.0 } else { (1.0 / of_slice).floor() };
            let seconds = waves * needed.min(fuel.into()) * self.slowness / SPEED;
            self.slices.push(seconds);
            self.throttle.observe(&[waves], seconds, true);
            let shortage = Shortage { pass: 0, fuel, seconds, is_exact: waves == 1.0 };
            (needed > fuel.into()).then(|| self.throttle.remedy(shortage))
        }

        /// Runs one until it ends, or is given up.
        fn attempts(&mut self, needed: f64) -> Option<Remedy> {
            let mut is_careful = false;
            loop {
                match self.slice(needed, is_careful) {
                    Some(Remedy::More) => {}
                    Some(Remedy::Measure) => is_careful = true,
                    ending => return ending,
                }
            }
        }

        fn longest(&self) -> f64 {
            self.slices.iter().copied().fold(0.0, f64::max)
        }
    }

    #[test]
    fn slices_start_as_one_wave_and_settle_at_a_twentieth_of_a_second() {
        for (needed, slowness) in [(2e3, 1.0), (1e4, 0.5), (5e3, 4.0), (1e5, 1.0)] {
            let mut model = Model::new(Endurance::Watchdog, 600.0, slowness);
            assert_eq!(model.throttle.rations()[0].of_slice, 1.0);
            (0..20).for_each(|_| assert_eq!(model.attempts(needed), None));
            assert!(model.longest() <= 0.0501, "{:?}", model.slices);
            assert!(model.slices.last() > Some(&0.02), "{:?}", model.slices);
        }
    }

    #[test]
    fn no_slice_keeps_a_display_for_over_a_second_wherever_an_endless_loop_begins() {
        for (cheap_slices, slowness) in [(0, 0.01), (0, 1.0), (0, 15.0), (9, 0.01), (9, 3.0)] {
            let mut model = Model::new(Endurance::Watchdog, 600.0, slowness);
            (0..cheap_slices).for_each(|_| assert_eq!(model.attempts(50.0), None));
            assert_eq!(model.attempts(f64::MAX), Some(Remedy::Beyond));
            assert!(
                (0.75..=1.001).contains(&model.longest()) || slowness < 1.0,
                "{:?}",
                model.slices
            );
            assert!(model.longest() <= 1.001, "{:?}", model.slices);
        }
    }

    #[test]
    fn a_loop_that_is_far_cheaper_than_it_looks_does_not_earn_fuel_without_end() {
        let mut model = Model::new(Endurance::Watchdog, 600.0, 0.001);
        assert_eq!(model.attempts(7.0 * SPEED), None);
        assert_eq!(model.attempts(9.0 * SPEED), Some(Remedy::Beyond));
    }

    #[test]
    fn large_workgroups_keep_every_core_of_a_software_driver_busy() {
        let gauge =
            Gauge { endurance: Endurance::Watchdog, wave: 256.0, speed: SPEED, latency: 0.0 };
        let throttle = Throttle::new(gauge, 600.0, [(256, 10, true), (16, 10, true)].into_iter());
        assert_eq!(Vec::from_iter(throttle.rations().iter().map(|it| it.width)), [4, 16]);
    }

    #[test]
    fn a_round_that_ends_along_with_another_does_not_make_the_kernel_look_cheap() {
        let mut model = Model::new(Endurance::Watchdog, 600.0, 1.0);
        (0..20).for_each(|_| assert_eq!(model.attempts(1e5), None));
        model.throttle.observe(&[20.0], 0.001, false);
        assert_eq!(model.slice(1e5, false), None);
        assert!(model.longest() < 0.08, "{:?}", model.slices);
    }

    #[test]
    fn a_loop_of_half_a_second_ends_on_a_display() {
        assert_eq!(Model::new(Endurance::Watchdog, 600.0, 1.0).attempts(0.5 * SPEED), None);
    }

    #[test]
    fn with_no_watchdog_a_loop_has_the_timeout_and_little_more_is_spent() {
        assert_eq!(Model::new(Endurance::NoWatchdog, 60.0, 2.0).attempts(29.0 * SPEED), None);
        let mut model = Model::new(Endurance::NoWatchdog, 60.0, 2.0);
        assert_eq!(model.attempts(f64::MAX), Some(Remedy::TimedOut));
        assert!(model.slices.iter().sum::<f64>() < 72.0, "{:?}", model.slices);
    }
}
