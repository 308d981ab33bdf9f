//! How long to wait before trying again.

use std::time::Duration;

/// Delays that double up to a ceiling, with jitter so that a pool does not retry in step.
#[derive(Debug)]
pub struct Backoff {
    bound: Duration,
    rng: fastrand::Rng,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(100);
    const CEILING: Duration = Duration::from_secs(10);

    /// Starts at the shortest delay.
    pub fn new(seed: u64) -> Self {
        Self { bound: Self::FIRST, rng: fastrand::Rng::with_seed(seed) }
    }

    /// The next delay: between half of the current bound and all of it.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.bound.mul_f64(0.5 + self.rng.f64() / 2.0);
        self.bound = (self.bound * 2).min(Self::CEILING);
        delay
    }

    /// Goes back to the shortest delay, after a success.
    pub fn reset(&mut self) {
        self.bound = Self::FIRST;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_ceiling_and_differ_between_peers() {
        let delays = |seed| {
            let mut backoff = Backoff::new(seed);
            (0..12).map(|_| backoff.next_delay()).collect::<Vec<_>>()
        };
        let first = delays(1);
        assert!(first[0] <= Backoff::FIRST);
        assert!((Backoff::CEILING / 2..=Backoff::CEILING).contains(&first[11]));
        assert_ne!(first, delays(2));
    }
}
