//! What submitters ask about jobs that they may not have submitted: finding, listing and explaining.

use std::time::Instant;

use pitchin_core::{
    blob::Digest,
    id::JobId,
    job::{Listing, Ready, Standing},
    wire::{Refusal, ToSubmitter},
};

use super::{
    Broker, Caller, Effect, Outgoing, PeerId, RETENTION, Then, job::Stage, submitters::unknown,
};
use crate::record::Write;

/// The jobs in a list, and the devices in an explanation.
pub(super) const LINES: usize = 1000;

impl Broker {
    /// Has `peer` follow a job, and tells it the job's status at once.
    pub(super) fn handle_follow(&mut self, peer: PeerId, id: JobId) -> Result<(), Refusal> {
        self.follow(peer, id)?;
        if let Some(job) = self.jobs.get(&id).filter(|job| job.stage != Stage::Ending) {
            self.tell_submitter(peer, ToSubmitter::Status(job.status(self.phase(job))));
        }
        Ok(())
    }

    /// Sends a job's plan.
    pub(super) fn handle_describe(&mut self, peer: PeerId, id: JobId) -> Result<(), Refusal> {
        let answer = match self.jobs.get(&id) {
            Some(job) => Outgoing::Submitter(ToSubmitter::Plan(
                job.brief.name.clone(),
                job.plan().clone().into(),
            )),
            None => Outgoing::Plan(
                id,
                self.ended.get(&id).ok_or_else(|| unknown(id))?.record.name.clone(),
            ),
        };
        self.effects.push_back(Effect::Send(peer, answer));
        Ok(())
    }

    /// Makes ready what a job has so far.
    pub(super) fn handle_snapshot(
        &mut self,
        peer: PeerId,
        id: JobId,
        fold: bool,
    ) -> Result<(), Refusal> {
        match self.jobs.get(&id).map(|job| (job.stage, job.brief.clone())) {
            Some((Stage::Uploading(_), _)) => {
                self.tell_submitter(peer, ToSubmitter::Snapshot(id, Ready::default()));
            }
            Some((Stage::Running | Stage::Revising, brief)) => {
                // If the write fails, so does the job, and only its followers hear of that.
                self.follow(peer, id)?;
                self.write(id, Write::Snapshot(brief, fold), Then::Snapshot(peer));
            }
            Some((Stage::Ending, _)) | None => self.follow(peer, id)?,
        }
        Ok(())
    }

    /// Says of each device what it holds of a job, or why it holds nothing.
    pub(super) fn handle_explain(
        &mut self,
        (peer, caller): (PeerId, &Caller),
        id: JobId,
    ) -> Result<(), Refusal> {
        let job = self.jobs.get(&id);
        if job.is_none() && !self.ended.contains_key(&id) {
            return Err(unknown(id));
        }
        let standings = self.pool.devices.iter().take(LINES).map(|(&(_, index), device)| {
            let own = device.leases.iter().filter(|active| active.lease.plan.job == id);
            let items = own.map(|active| active.rest.end - active.rest.start).sum();
            let reason = match job.map(|job| (job, job.objection(device, index))) {
                _ if device.stalled => Some("it has stopped answering".into()),
                _ if items > 0 => None,
                None => Some("the job has ended".into()),
                Some((_, Some(objection))) => Some(objection.to_string()),
                Some((job, None)) => Some(match device.leases.first() {
                    _ if matches!(job.stage, Stage::Uploading(_)) => {
                        "the job's inputs are still arriving".into()
                    }
                    _ if !job.has_work() => "no item is left to give it".into(),
                    Some(other) => match other.lease.plan.job {
                        other if self.owner(other).is_some_and(|it| caller.may_discover(it)) => {
                            format!("it is busy with job {other}")
                        }
                        _ => "it is busy with somebody else's job".into(),
                    },
                    None => "it is about to get some".into(),
                }),
            };
            Standing {
                name: device.worker_name.clone(),
                device: device.profile.name.clone(),
                items,
                reason,
            }
        });
        self.tell_submitter(peer, ToSubmitter::Standings(standings.collect()));
        Ok(())
    }

    /// Lists the newest jobs.
    pub(super) fn handle_list(&mut self, peer: PeerId, caller: &Caller, now: Instant) {
        let unfinished = self.jobs.iter().map(|(&id, job)| (job.turn, id));
        let mut turns: Vec<_> =
            unfinished.chain(self.ended.iter().map(|(&id, kept)| (kept.turn, id))).collect();
        turns.retain(|&(_, id)| self.owner(id).is_some_and(|owner| caller.may_discover(owner)));
        turns.sort_unstable();
        let listings = turns.into_iter().rev().take(LINES).map(|(_, id)| {
            let (name, status, ended) = match self.jobs.get(&id) {
                Some(job) => (&job.brief.name, &job.status(self.phase(job)), None),
                None => {
                    let kept = &self.ended[&id];
                    let left = kept.expiry.saturating_duration_since(now);
                    (&kept.record.name, &kept.record.status, Some(RETENTION.saturating_sub(left)))
                }
            };
            let (state, items, done) = (status.phase.state(), status.items, status.done);
            Listing {
                job: id,
                name: name.clone(),
                state,
                items,
                done,
                failures: status.ready.failures,
                ended,
            }
        });
        self.tell_submitter(peer, ToSubmitter::Jobs(listings.collect()));
    }

    /// Names the jobs with this spec that a submitter could take up instead of making a new one.
    pub(super) fn handle_find(&mut self, peer: PeerId, caller: &Caller, spec: Digest) {
        let found = self.resumable.range((spec, JobId(0))..=(spec, JobId(u64::MAX)));
        let is_own = |id| self.owner(id) == Some(caller.invite) && caller.narrowing().is_none();
        let found = found
            .filter(|&(&(_, id), _)| is_own(id))
            .take(LINES)
            .map(|(&(_, id), &inputs)| (id, inputs));
        self.tell_submitter(peer, ToSubmitter::Found(found.collect()));
    }

    /// Notes that a job's results are with its submitter. Were that lost, they would be sent again.
    pub(super) fn handle_collected(&mut self, peer: PeerId, id: JobId) {
        if let Some(kept) = self.ended.get_mut(&id)
            && let Some(fingerprint) = kept.record.fingerprint.take()
        {
            let record = Box::new(kept.record.clone());
            self.resumable.remove(&(fingerprint.spec, id));
            self.write(id, Write::Amend(record), Then::Nothing);
        }
        self.tell_submitter(peer, ToSubmitter::Collected(id));
    }
}
