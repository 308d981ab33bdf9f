//! Virtual time, which moves only when it is read or waited for.

use super::{Answer, CALL_WORK, Memory, Process};
use crate::abi::Errno;

/// 2000-01-01 00:00 UTC. The real-time clock starts here, and every file bears this time.
pub(super) const EPOCH_NANOS: u64 = 946_684_800_000_000_000;
const TICK_NANOS: u64 = 1000;

const SUBSCRIPTION_BYTES: u64 = 48;
const EVENT_BYTES: u64 = 32;
const ABSOLUTE: u64 = 1;

#[derive(Default)]
pub(super) struct Clock {
    elapsed_nanos: u64,
}

impl Clock {
    /// Where the clock `id` starts. After real time come monotonic, process and thread time.
    fn origin(id: u64) -> Answer<u64> {
        match id {
            0 => Ok(EPOCH_NANOS),
            1..=3 => Ok(0),
            _ => Err(Errno::Invalid.into()),
        }
    }

    pub(super) fn resolution(id: u64) -> Answer<u64> {
        Self::origin(id).and(Ok(TICK_NANOS))
    }

    pub(super) fn read(&mut self, id: u64) -> Answer<u64> {
        self.elapsed_nanos = self.elapsed_nanos.saturating_add(TICK_NANOS);
        Ok(Self::origin(id)?.saturating_add(self.elapsed_nanos))
    }
}

impl Process {
    /// Jumps to the first moment at which something is ready. Descriptors always are.
    pub(super) fn poll(
        &mut self,
        memory: &mut dyn Memory,
        subscriptions: u64,
        events: u64,
        count: u64,
        answer: u64,
    ) -> Answer {
        if !(1..=4096).contains(&count) {
            return Err(Errno::Invalid.into());
        }
        self.spend(count * CALL_WORK / 16)?;
        let now = self.clock.elapsed_nanos;
        let mut waits = Vec::new();
        for index in 0..count {
            let [tag, kind, subject, timeout, _, flags] =
                memory.read_words(subscriptions + index * SUBSCRIPTION_BYTES)?;
            let (kind, subject) = (kind & 0xff, subject & u64::from(u32::MAX));
            let (due, errno) = match kind {
                0 if flags & ABSOLUTE == 0 => (now.saturating_add(timeout), 0),
                0 => (timeout.saturating_sub(Clock::origin(subject)?).max(now), 0),
                1 | 2 if self.descriptors.get(subject).is_ok() => (now, 0),
                1 | 2 => (now, Errno::BadDescriptor as u64),
                _ => return Err(Errno::Invalid.into()),
            };
            waits.push((due, [tag, errno | kind << 16, u64::from(kind != 0), 0]));
        }
        let first = waits.iter().map(|&(due, _)| due).min().unwrap_or(now);
        self.clock.elapsed_nanos = first;
        waits.retain(|&(due, _)| due == first);
        for (index, &(_, event)) in (0..).zip(&waits) {
            memory.write_words(events + index * EVENT_BYTES, event)?;
        }
        memory.write_u32(answer, waits.len() as u64)
    }
}
