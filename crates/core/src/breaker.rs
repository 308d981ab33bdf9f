//! Stops using something that keeps failing, and tries it again later.

use std::{ops::Add, time::Duration};

/// The failures in a row that open a breaker.
pub const FAILURES: u32 = 3;
/// How long it then stays open.
pub const REST: Duration = Duration::from_secs(60);

/// A circuit breaker, on a clock whose instants are `T`.
///
/// Once its rest is over it allows a probe. One success closes it, and one failure begins another rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breaker<T> {
    failures: u32,
    until: Option<T>,
}

impl<T> Default for Breaker<T> {
    fn default() -> Self {
        Self { failures: 0, until: None }
    }
}

impl<T: Copy + Ord + Add<Duration, Output = T>> Breaker<T> {
    /// Notes a failure, and says whether the breaker is now open.
    pub fn fail(&mut self, now: T) -> bool {
        self.failures = self.failures.saturating_add(1);
        self.until = (self.failures >= FAILURES).then(|| now + REST);
        self.until.is_some()
    }

    /// Notes a success.
    pub fn succeed(&mut self) {
        *self = Self::default();
    }

    /// The failures since the last success. While there are any, make one attempt at a time.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// When the next attempt may be made, if not now.
    pub fn open_until(&self, now: T) -> Option<T> {
        self.until.filter(|&until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: Duration = Duration::from_secs(12 * 3600);

    #[test]
    fn only_failures_in_a_row_open_it() {
        let mut breaker = Breaker::default();
        assert_eq!([(); 2].map(|()| breaker.fail(NOON)), [false; 2]);
        breaker.succeed();
        assert_eq!([(); 3].map(|()| breaker.fail(NOON)), [false, false, true]);
        assert_eq!(breaker.open_until(NOON + REST / 2), Some(NOON + REST));
    }

    #[test]
    fn a_probe_that_fails_begins_another_rest_and_one_that_succeeds_closes_it() {
        let mut breaker = Breaker::default();
        while !breaker.fail(NOON) {}
        assert_eq!(breaker.open_until(NOON + REST), None);
        assert!(breaker.fail(NOON + REST));
        assert_eq!(breaker.open_until(NOON + REST), Some(NOON + 2 * REST));
        breaker.succeed();
        assert_eq!((breaker.open_until(NOON + REST), breaker.fail(NOON + REST)), (None, false));
    }
}
