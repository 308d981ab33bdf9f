//! The input that a worker still needs, got a window at a time from its cache or its broker.
//!
//! Engines take each input in order, so what arrives early waits for what was wanted before it.

use std::collections::VecDeque;

use bytes::Bytes;
use pitchin_core::{
    blob::{BlobHash, Slice},
    id::{DeviceIndex, PlanId},
    limits::BLOB_BYTES,
    wire::FromWorker,
};

use super::Action;
use crate::engine::Owner;

/// The bytes that may be on their way at once.
const WINDOW_BYTES: u64 = 3 * BLOB_BYTES;
/// How far ahead blobs are identified, so that only the first waits for a round trip.
const LOOKAHEAD: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Want {
    pub(super) device: DeviceIndex,
    pub(super) plan: PlanId,
    pub(super) owner: Owner,
    pub(super) slice: Slice,
}

#[derive(Debug, PartialEq)]
enum Stage {
    Unidentified,
    Identifying,
    Identified(BlobHash),
    Recalling(BlobHash),
    /// With whether the cache should get the bytes.
    Unasked(bool),
    Asked(bool),
    Arrived(Option<Bytes>),
}

#[derive(Debug)]
struct Entry {
    serial: u64,
    want: Want,
    stage: Stage,
}

#[derive(Debug, Default)]
pub(super) struct Fetches {
    entries: VecDeque<Entry>,
    added: u64,
    /// The broker's answers to come, in order: the serial number and the size of each.
    asked: VecDeque<(u64, u64)>,
}

impl Fetches {
    pub(super) fn add(&mut self, want: Want, is_cached: bool) {
        self.added += 1;
        let stage = if is_cached { Stage::Unidentified } else { Stage::Unasked(false) };
        self.entries.push_back(Entry { serial: self.added, want, stage });
    }

    /// Asks for as much as the window has room for.
    pub(super) fn ask(&mut self, actions: &mut VecDeque<Action>) {
        // Answers that are no longer wanted still come.
        let is_wanted = |serial| self.entries.binary_search_by_key(serial, |it| it.serial).is_ok();
        let unwanted = self.asked.iter().filter(|(serial, _)| !is_wanted(serial));
        let mut ahead: u64 = unwanted.map(|(_, size)| size).sum();
        for (position, Entry { serial, want, stage }) in self.entries.iter_mut().enumerate() {
            let Want { plan, slice, .. } = want;
            match *stage {
                _ if ahead >= WINDOW_BYTES && position >= LOOKAHEAD => break,
                Stage::Unidentified => {
                    *stage = Stage::Identifying;
                    self.asked.push_back((*serial, 0));
                    actions.push_back(Action::Send(FromWorker::Identify(*plan, slice.clone())));
                }
                Stage::Identified(hash) if ahead < WINDOW_BYTES => {
                    *stage = Stage::Recalling(hash);
                    actions.push_back(Action::Recall(hash, slice.size()));
                }
                Stage::Unasked(keep) if ahead < WINDOW_BYTES => {
                    *stage = Stage::Asked(keep);
                    self.asked.push_back((*serial, slice.size()));
                    actions.push_back(Action::Send(FromWorker::Fetch(*plan, slice.clone())));
                }
                _ => {}
            }
            ahead += slice.size();
        }
    }

    /// Takes out the newest want of these bytes, which have come unasked.
    pub(super) fn forestall(&mut self, plan: PlanId, slice: &Slice) -> Option<Want> {
        let position = self.entries.iter().rposition(|Entry { want, stage, .. }| {
            *stage == Stage::Unasked(false) && (want.plan, &want.slice) == (plan, slice)
        });
        self.entries.remove(position?).map(|entry| entry.want)
    }

    /// The stage of what the broker has just answered, if that is still wanted.
    fn answered(&mut self) -> Option<&mut Stage> {
        let (serial, _) = self.asked.pop_front()?;
        let position = self.entries.binary_search_by_key(&serial, |entry| entry.serial).ok()?;
        Some(&mut self.entries[position].stage)
    }

    pub(super) fn identified(&mut self, hash: Option<BlobHash>) {
        if let Some(stage) = self.answered() {
            *stage = hash.map_or(Stage::Unasked(false), Stage::Identified);
        }
    }

    /// Returns the bytes if the cache should get them.
    pub(super) fn fetched(&mut self, bytes: Option<Bytes>) -> Option<Bytes> {
        let before = std::mem::replace(self.answered()?, Stage::Arrived(bytes.clone()));
        bytes.filter(|_| before == Stage::Asked(true))
    }

    pub(super) fn recalled(&mut self, hash: BlobHash, bytes: Option<Bytes>) {
        for entry in self.entries.iter_mut().filter(|it| it.stage == Stage::Recalling(hash)) {
            let found = bytes.clone().map(|bytes| Stage::Arrived(Some(bytes)));
            entry.stage = found.unwrap_or(Stage::Unasked(true));
        }
    }

    /// The oldest want, if it has its answer.
    pub(super) fn next_arrived(&mut self) -> Option<(Want, Option<Bytes>)> {
        let Stage::Arrived(bytes) = &mut self.entries.front_mut()?.stage else { return None };
        let bytes = bytes.take();
        self.entries.pop_front().map(|entry| (entry.want, bytes))
    }

    /// Whether `owner` still lacks input on `device`.
    pub(super) fn lacks(&self, device: DeviceIndex, owner: Owner) -> bool {
        self.entries.iter().any(|Entry { want, .. }| (want.device, want.owner) == (device, owner))
    }

    pub(super) fn cancel(&mut self, is_cancelled: impl Fn(&Want) -> bool) {
        self.entries.retain(|entry| !is_cancelled(&entry.want));
    }

    /// The connection is gone, and its answers with it.
    pub(super) fn ask_again(&mut self) {
        self.asked.clear();
        for Entry { stage, .. } in &mut self.entries {
            match *stage {
                Stage::Identifying => *stage = Stage::Unidentified,
                Stage::Asked(keep) => *stage = Stage::Unasked(keep),
                _ => {}
            }
        }
    }
}
