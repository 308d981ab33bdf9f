//! The input that a worker still needs, asked for a window at a time.

use std::collections::VecDeque;

use pitchin_core::{
    blob::Slice,
    id::{DeviceIndex, PlanId},
    limits::BLOB_BYTES,
};

use crate::engine::Owner;

/// The bytes that may be on their way at once.
const WINDOW_BYTES: u64 = 3 * BLOB_BYTES;

#[derive(Clone, Debug)]
pub(super) struct Want {
    pub(super) device: DeviceIndex,
    pub(super) plan: PlanId,
    pub(super) owner: Owner,
    pub(super) slice: Slice,
}

#[derive(Debug, Default)]
pub(super) struct Fetches {
    unasked: VecDeque<Want>,
    /// In the order of the answers to come, each with its size. `None` is no longer wanted.
    asked: VecDeque<(u64, Option<Want>)>,
}

impl Fetches {
    pub(super) fn add(&mut self, want: Want) {
        self.unasked.push_back(want);
    }

    /// The next thing to ask for, if the window has room.
    pub(super) fn ask(&mut self) -> Option<(PlanId, Slice)> {
        if self.asked.iter().map(|(size, _)| size).sum::<u64>() >= WINDOW_BYTES {
            return None;
        }
        let want = self.unasked.pop_front()?;
        let (plan, slice) = (want.plan, want.slice.clone());
        self.asked.push_back((slice.size(), Some(want)));
        Some((plan, slice))
    }

    /// Takes out the newest want of these bytes, which have come unasked.
    pub(super) fn forestall(&mut self, plan: PlanId, slice: &Slice) -> Option<Want> {
        let position =
            self.unasked.iter().rposition(|want| (want.plan, &want.slice) == (plan, slice));
        self.unasked.remove(position?)
    }

    /// What the answer that has just come is for, if that is still wanted.
    pub(super) fn answered(&mut self) -> Option<Want> {
        self.asked.pop_front()?.1
    }

    /// Whether `owner` still lacks input on `device`.
    pub(super) fn lacks(&self, device: DeviceIndex, owner: Owner) -> bool {
        let mut wants = self.asked.iter().flat_map(|(_, want)| want).chain(&self.unasked);
        wants.any(|want| (want.device, want.owner) == (device, owner))
    }

    pub(super) fn cancel(&mut self, device: DeviceIndex, owner: Owner) {
        let cancelled = |want: &Want| (want.device, want.owner) == (device, owner);
        self.unasked.retain(|want| !cancelled(want));
        for (_, want) in &mut self.asked {
            want.take_if(|want| cancelled(want));
        }
    }

    /// The connection is gone, and its answers with it.
    pub(super) fn ask_again(&mut self) {
        for want in self.asked.drain(..).rev().filter_map(|(_, want)| want) {
            self.unasked.push_front(want);
        }
    }
}
