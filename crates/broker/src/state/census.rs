//! The pool as a whole: who is in it, what they are doing, and how much gets done.

use std::{collections::VecDeque, time::Instant};

use pitchin_core::{
    census::{Activity, Census, Member, Totals},
    wire::{ToSubmitter, ToWorker},
};

use super::{Broker, PeerId, inquiries::LINES, job::Stage, pool::Device};

/// The seconds whose throughput is remembered.
const HISTORY: u64 = 300;

/// What a monitor reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gauges {
    /// What has happened since the broker started.
    pub totals: Totals,
    /// How many devices are in each state.
    pub devices: [(&'static str, u64); 5],
    /// How many jobs are in each.
    pub jobs: [(&'static str, u64); 3],
}

/// The items that were accepted in each recent second.
#[derive(Debug)]
pub(super) struct Throughput {
    start: Instant,
    /// The seconds since then in which any were, oldest first.
    seconds: VecDeque<(u64, u64)>,
}

impl Throughput {
    pub(super) fn new(start: Instant) -> Self {
        Self { start, seconds: VecDeque::new() }
    }

    pub(super) fn add(&mut self, items: u64, now: Instant) {
        let second = (now - self.start).as_secs();
        match self.seconds.back_mut() {
            Some((last, count)) if *last == second => *count = count.saturating_add(items),
            _ => self.seconds.push_back((second, items)),
        }
        self.seconds.pop_front_if(|(first, _)| *first + HISTORY < second);
    }

    fn history(&self, now: Instant) -> Vec<u64> {
        let (mut history, current) = (vec![0; HISTORY as usize], (now - self.start).as_secs());
        for &(second, items) in
            self.seconds.iter().filter(|(it, _)| *it < current && it + HISTORY >= current)
        {
            history[(second + HISTORY - current) as usize] = items;
        }
        history
    }
}

impl Broker {
    /// The figures that a monitor wants.
    pub fn gauges(&self) -> Gauges {
        let mut devices =
            [("working", 0), ("stalled", 0), ("resting", 0), ("benched", 0), ("idle", 0)];
        for device in self.pool.devices.values() {
            let position = match self.activity(device) {
                Activity::Working(..) => 0,
                Activity::Stalled => 1,
                Activity::Resting(_) => 2,
                Activity::Benched(_) => 3,
                Activity::Idle => 4,
            };
            devices[position].1 += 1;
        }
        let uploading =
            self.jobs.values().filter(|job| matches!(job.stage, Stage::Uploading(_))).count();
        let jobs = [
            ("uploading", uploading),
            ("running", self.jobs.len() - uploading),
            ("ended", self.ended.len()),
        ];
        Gauges {
            totals: self.totals,
            devices,
            jobs: jobs.map(|(state, count)| (state, count as u64)),
        }
    }

    pub(super) fn handle_census(&mut self, peer: PeerId, now: Instant) {
        let devices = self.pool.devices.iter().take(LINES).map(|(&(own, _), device)| Member {
            connection: own.0,
            name: device.worker_name.clone(),
            profile: device.profile.clone(),
            activity: self.activity(device),
            items: device.items,
            connected: now - device.joined,
        });
        let (devices, throughput) = (devices.collect(), self.throughput.history(now));
        self.tell_submitter(
            peer,
            ToSubmitter::Census(Census { devices, throughput, totals: self.totals }),
        );
    }

    fn activity(&self, device: &Device) -> Activity {
        match (device.rest(), device.leases.first().map(|first| &self.jobs[&first.lease.plan.job]))
        {
            (Some(reason), _) => Activity::Resting(reason.into()),
            _ if device.stalled => Activity::Stalled,
            (None, Some(job)) => Activity::Working(job.id(), job.brief.name.clone()),
            (None, None) => device.conduct.bench.clone().map_or(Activity::Idle, Activity::Benched),
        }
    }

    /// Tells each worker that has nothing to do why, if that is not for want of jobs.
    pub(super) fn explain_idleness(&mut self) {
        let oldest = self.ready.values().map(|id| &self.jobs[id]).find(|job| job.has_work());
        let is_running = self.jobs.values().any(|job| job.stage == Stage::Running);
        let mut reasons = std::collections::BTreeMap::new();
        let devices = self.pool.devices.iter();
        for (&(peer, index), device) in
            devices.filter(|(_, it)| is_running || it.conduct.bench.is_some())
        {
            let objection = oldest.and_then(|job| Some((job, job.objection(device, index)?)));
            let reason = match objection {
                _ if !device.leases.is_empty()
                    || device.resting.is_some()
                    || device.settling > 0 =>
                {
                    None
                }
                _ if let Some(bench) = &device.conduct.bench => {
                    Some(format!("{} is {bench}", device.profile.name))
                }
                Some((job, why)) => {
                    Some(format!("{} cannot run {}: {why}", device.profile.name, job.brief.name))
                }
                None => {
                    oldest.is_none().then(|| "other devices have all the work that is left".into())
                }
            };
            reasons
                .entry(peer)
                .and_modify(|own: &mut Option<_>| _ = own.take_if(|_| reason.is_none()))
                .or_insert(reason);
        }
        let reasons =
            reasons.into_iter().filter_map(|(peer, reason)| Some((peer, reason?))).collect();
        let told = std::mem::replace(&mut self.idle, reasons);
        let over =
            told.keys().filter(|peer| !self.idle.contains_key(peer)).map(|&peer| (peer, None));
        let new = self.idle.iter().filter(|&(peer, reason)| told.get(peer) != Some(reason));
        let news: Vec<_> =
            over.chain(new.map(|(&peer, reason)| (peer, Some(reason.clone())))).collect();
        news.into_iter().for_each(|(peer, reason)| self.tell_worker(peer, ToWorker::Idle(reason)));
    }
}
