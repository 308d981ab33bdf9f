//! How a job comes to its end, and how long it is kept.

use std::time::Instant;

use pitchin_core::{
    id::{JobId, PlanId},
    job::{Ending, Phase, Ready, State, Status, Summary},
    task::{Failure, Verdict},
    wire::{ToSubmitter, ToWorker},
};

use super::{
    Broker, RETENTION, Then, UPLOAD_PATIENCE, VISITOR_PATIENCE,
    job::{Job, Stage},
    quotas::Charge,
};
use crate::record::{Ended, Write};

/// A job that has ended.
#[derive(Debug)]
pub(super) struct Kept {
    pub(super) record: Ended,
    /// Its place among all jobs, by when it was submitted.
    pub(super) turn: u64,
    /// When it is removed.
    pub(super) expiry: Instant,
}

impl Broker {
    /// Ends a job that has all its results. One that streams has them put in order first.
    pub(super) fn conclude(&mut self, id: JobId, now: Instant) {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.stage == Stage::Running) else {
            return;
        };
        if !job.plan().streams() {
            if job.is_complete() {
                self.succeed(id, now);
            }
        } else if job.has_advanced() {
            let brief = job.brief.clone();
            self.write(id, Write::Advance(brief.clone()), Then::Advanced(brief.id));
        }
    }

    /// These results are in order and durable, and if the first `failure` ends the job, this is it.
    pub(super) fn advanced(
        &mut self,
        id: PlanId,
        ready: Ready,
        failure: Option<Failure>,
        now: Instant,
    ) {
        let Some(job) = Self::running(&mut self.jobs, id) else { return };
        let plan = job.plan();
        let is_over = plan.has_enough(&ready) || ready.items == plan.items;
        let overflow = plan
            .overflowed(&ready)
            .map(|list| Verdict::Overflow { list: list.name.clone(), needed: ready.entries });
        job.ready = ready;
        match (failure, overflow) {
            (Some(failure), _) => self.end(id.job, Ending::ItemFailed(failure), now),
            _ if !is_over => {}
            (None, Some(overflow)) => {
                self.end(id.job, Ending::Failed(format!("the kernel {overflow}")), now)
            }
            (None, None) => self.succeed(id.job, now),
        }
    }

    fn succeed(&mut self, id: JobId, now: Instant) {
        let job = &self.jobs[&id];
        let workers = job.contributions.values().cloned().collect();
        self.end(id, Ending::Done(Summary { tasks: job.tasks, workers }), now);
    }

    /// Stops a job's work. Its followers hear of it once that is durable.
    pub(super) fn end(&mut self, id: JobId, ending: Ending, now: Instant) {
        if self.jobs.get(&id).is_some_and(|job| job.stage != Stage::Ending) {
            let record = self.stop(id, ending, now);
            self.write(id, Write::End(self.jobs[&id].brief.clone(), Box::new(record)), Then::End);
        }
    }

    /// Fails a job that the store cannot write. What is durable of it is left alone, and goes on
    /// after a restart.
    pub(super) fn fail_unwritten(&mut self, id: JobId, reason: &str, now: Instant) {
        if self.jobs.contains_key(&id) {
            tracing::error!(job = %id, reason, "a job cannot be stored");
            let ending = Ending::Failed(format!("the broker cannot store it: {reason}"));
            let record = self.stop(id, ending, now);
            self.retire(record, now);
        }
    }

    fn stop(&mut self, id: JobId, ending: Ending, now: Instant) -> Ended {
        let job = self.jobs.get_mut(&id).expect("the job is unfinished");
        job.stage = Stage::Ending;
        let (plan, status) = (job.brief.id, job.status(Phase::Ended(ending)));
        let fingerprint = Some(job.fingerprint).filter(|_| status.phase.state() == State::Done);
        if fingerprint.is_none() {
            self.resumable.remove(&(job.fingerprint.spec, id));
        }
        let (owner, stored_bytes) = (job.owner, self.quotas.bytes(id));
        let record = Ended {
            fingerprint,
            owner,
            stored_bytes,
            ..Ended::new(job.brief.name.clone(), status)
        };
        self.recall(plan, now);
        record
    }

    pub(super) fn retire(&mut self, mut record: Ended, now: Instant) {
        let (id, outputs) = (record.status.job, std::mem::take(&mut record.small_outputs));
        let Some(job) = self.jobs.remove(&id) else { return };
        self.ready.remove(&job.turn);
        let Status { phase, items, done, .. } = &record.status;
        tracing::info!(job = %id, name = record.name, state = %phase.state(), items, done, "job ended");
        *match phase.state() {
            State::Done => &mut self.totals.jobs_done,
            State::Cancelled => &mut self.totals.jobs_cancelled,
            _ => &mut self.totals.jobs_failed,
        } += 1;
        for peer in job.followers {
            self.ties.remove(&(peer, id));
            for (slice, bytes) in outputs.clone() {
                self.tell_submitter(peer, ToSubmitter::Output(id, slice, bytes));
            }
            self.tell_submitter(peer, ToSubmitter::Status(record.status.clone()));
        }
        self.quotas.charge(id, Charge::ended(&record));
        self.ended.insert(id, Kept { record, turn: job.turn, expiry: now + RETENTION });
    }

    /// Takes back every lease on a plan that is over, and finds its devices other work.
    pub(super) fn recall(&mut self, plan: PlanId, now: Instant) {
        let mut freed = Vec::new();
        let briefed = self.jobs.get_mut(&plan.job).map(|job| std::mem::take(&mut job.briefed));
        for peer in briefed.unwrap_or_default() {
            for (key, device) in self.pool.of(peer) {
                device.leases.retain(|active| active.lease.plan != plan);
                device.stalled &= !device.leases.is_empty();
                freed.push(key);
            }
            self.ties.remove(&(peer, plan.job));
            self.tell_worker(peer, ToWorker::Forget(plan));
        }
        self.fill(&freed, now);
    }

    /// Removes the jobs that are past their retention.
    pub(super) fn sweep(&mut self, now: Instant) {
        let expired: Vec<_> = self.ended.extract_if(.., |_, kept| kept.expiry <= now).collect();
        for (id, Kept { record, .. }) in expired {
            record
                .fingerprint
                .inspect(|fingerprint| _ = self.resumable.remove(&(fingerprint.spec, id)));
            self.quotas.release(id);
            self.write(id, Write::Remove, Then::Nothing);
        }
    }

    /// Ends the jobs whose upload has stopped.
    pub(super) fn watch_uploads(&mut self, now: Instant) {
        let is_abandoned = |job: &&Job| match job.stage {
            Stage::Uploading(heard) if self.quotas.is_public(job.owner) => {
                heard + VISITOR_PATIENCE <= now
            }
            Stage::Uploading(heard) => heard + UPLOAD_PATIENCE <= now,
            _ => false,
        };
        for id in self.jobs.values().filter(is_abandoned).map(Job::id).collect::<Vec<_>>() {
            self.end(id, Ending::Failed("its inputs stopped arriving".into()), now);
        }
    }
}
