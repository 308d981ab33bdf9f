//! Tells a device that fails on a job from a job that fails on devices.

use std::collections::{BTreeMap, BTreeSet};

use pitchin_core::plan::Items;

use super::items::ItemSet;
use crate::record::Contributor;

/// A device that fails this many leases in a row, or one item this often, gets no more of the job.
const STRIKES: usize = 2;
/// An item that fails on the devices of this many workers fails its job.
const WITNESSES: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Blame {
    /// Each device's strikes, with the last one's reason.
    strikes: BTreeMap<Contributor, (usize, String)>,
    /// Who failed on which items that still have no result, oldest first.
    failures: Vec<(Items, Contributor)>,
}

impl Blame {
    /// Why a device gets no more of the job, if it does not.
    pub(super) fn benched(&self, device: Contributor) -> Option<&str> {
        let (strikes, reason) = self.strikes.get(&device)?;
        (*strikes >= STRIKES).then_some(reason)
    }

    /// Notes a failure, on these items if any lack a result, and says whether the job is to blame.
    pub(super) fn fail(&mut self, items: Option<Items>, device: Contributor, reason: &str) -> bool {
        let (strikes, last) = self.strikes.entry(device).or_default();
        (*strikes, *last) = (*strikes + 1, reason.into());
        let Some(items) = items else { return false };
        self.failures.push((items.clone(), device));
        let workers: BTreeSet<_> = self.failed_on(items.start).map(|(worker, _)| worker).collect();
        workers.len() >= WITNESSES
    }

    /// A success ends a device's run of failures, but does not excuse those on an item that still
    /// has no result: else an item that kills the device would be tried between every two others.
    pub(super) fn succeed(&mut self, device: Contributor) {
        let Some((_, reason)) = self.strikes.remove(&device) else { return };
        if let Some((last, _)) = self.failures.iter().rfind(|(_, by)| *by == device) {
            let strikes = self.failed_on(last.start).filter(|by| *by == device).count();
            self.strikes.insert(device, (strikes, reason));
        }
    }

    /// Forgets the failures on items that have a result by now.
    pub(super) fn excuse(&mut self, done: &ItemSet) {
        self.failures.retain(|(failed, _)| done.count(failed) < failed.end - failed.start);
    }

    fn failed_on(&self, item: u64) -> impl Iterator<Item = Contributor> {
        self.failures.iter().filter(move |(failed, _)| failed.contains(&item)).map(|(_, by)| *by)
    }
}
