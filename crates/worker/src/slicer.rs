//! Decides in how many slices a lease goes to its device.
//!
//! A GPU finishes what it has been given even if its engine has ended, and so does a browser's
//! thread. Giving them a little at a time is what lets a pause take effect.

use std::time::Duration;

use pitchin_core::{Plan, id::PlanId, wire::Lease};
use pitchin_net::Instant;

/// How long a slice should take. A GPU has two at a time.
const SLICE: Duration = Duration::from_millis(60);
const MOST_SLICES: f64 = 16.0;
/// The work that one invocation of a kernel is taken to be until it has been timed.
const UNKNOWN_OPS: f64 = 1e5;
/// A slice has an invocation for this many of the device's operations a second. With fewer, most of
/// a large GPU would stand idle, and each slice would take as long as the whole lease.
const OPS_PER_INVOCATION: f64 = 2e7;

pub(crate) struct Slicer {
    ops_per_second: f64,
    /// When the device began its oldest lease.
    since: Instant,
    /// The plan of the latest lease, and the seconds that each of its items took.
    pace: Option<(PlanId, f64)>,
}

fn items(lease: &Lease) -> f64 {
    (lease.items.end - lease.items.start) as f64
}

impl Slicer {
    pub(crate) fn new(ops_per_second: f64, now: Instant) -> Self {
        Self { ops_per_second, since: now, pace: None }
    }

    /// The device, which was idle, has been given a lease.
    pub(crate) fn began(&mut self, now: Instant) {
        self.since = now;
    }

    pub(crate) fn ended(&mut self, lease: &Lease, now: Instant) {
        let busy = now - std::mem::replace(&mut self.since, now);
        self.pace = Some((lease.plan, busy.as_secs_f64() / items(lease)));
    }

    pub(crate) fn slices(&self, lease: &Lease, plan: &Plan) -> usize {
        let pace = match self.pace {
            Some((id, pace)) if id == lease.plan => pace,
            _ => plan.item_invocations() * UNKNOWN_OPS / self.ops_per_second,
        };
        let short = (pace * items(lease) / SLICE.as_secs_f64()).ceil();
        let width = items(lease) * plan.item_invocations() / plan.launches().max(1) as f64;
        let full = width * OPS_PER_INVOCATION / self.ops_per_second;
        short.min(full).clamp(1.0, MOST_SLICES) as usize
    }
}

#[cfg(test)]
mod tests {
    use pitchin_core::id::{JobId, LeaseId};

    use super::*;

    #[test]
    fn a_long_lease_is_sliced_unless_that_would_leave_the_device_half_empty() {
        let (start, plan) = (Instant::now(), Plan::default());
        let lease = |job, items| Lease {
            id: LeaseId(1),
            plan: PlanId { job: JobId(job), revision: 0 },
            device: 0,
            items: 0..items,
            task_size: items,
            seal: [0; 16],
        };
        let slices = |ops_per_second, next: Lease| {
            let mut slicer = Slicer::new(ops_per_second, start);
            slicer.ended(&lease(1, 1000), start + Duration::from_millis(50));
            slicer.slices(&next, &plan)
        };
        assert_eq!(slices(1e9, lease(1, 1000)), 1);
        assert_eq!(slices(1e9, lease(1, 5000)), 5);
        assert_eq!(slices(1e9, lease(1, 5_000_000)), 16);
        assert_eq!(slices(1e9, lease(2, 500)), 1);
        assert_eq!(slices(1e9, lease(2, 5000)), 9);
        assert_eq!(slices(1e13, lease(1, 5000)), 1);
    }
}
