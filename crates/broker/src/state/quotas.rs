//! How much of the store each submitter's link takes, and how it gets room back.
//!
//! A job counts for its inputs and for the outputs that its plan foresees, from the moment that it
//! is submitted. Lists, a program's files and copies that wait to be folded count as they arrive.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use pitchin_core::{
    JobSpec, Plan,
    access::{Grant, InviteId},
    id::JobId,
    job::{Ending, State},
    plan::Role,
    text::Size,
    wire::{self, Cause, Refusal, ToSubmitter},
};

use super::{Broker, Caller, PeerId, RETENTION, Then, ending::Kept, submitters::unknown};
use crate::record::{Ended, Write};

/// What the store's rows about one chunk or one task count for.
const ROW_BYTES: u64 = 128;
/// How long a visitor has to download its results, before they may make room for another's.
const VISITOR_GRACE: Duration = Duration::from_secs(60);

/// The books of the links that have a quota.
#[derive(Debug, Default)]
pub(super) struct Quotas {
    accounts: BTreeMap<InviteId, Account>,
    charges: BTreeMap<JobId, Charge>,
    /// The jobs whose results have taken their link past its quota.
    overdrawn: Vec<JobId>,
}

#[derive(Debug, Default)]
struct Account {
    /// Unknown for a link that ended before the broker started.
    quota: Option<u64>,
    is_public: bool,
    used: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Charge {
    owner: Option<InviteId>,
    /// Its description, its inputs and its snapshots, or all that it keeps once it has ended.
    fixed: u64,
    foreseen: u64,
    delivered: u64,
    /// The tasks that it had at its last snapshot.
    folded_at: u64,
}

impl Charge {
    pub(super) fn unfinished(
        owner: Option<InviteId>,
        (spec, plan): (&JobSpec, &Plan),
        delivered: u64,
    ) -> Self {
        let outputs = plan.buffers.iter().filter(|buffer| buffer.output.is_some());
        let foreseen = outputs.clone().map(|buffer| match buffer.role {
            Role::Own { reduce: None, .. } => buffer.bytes.saturating_mul(plan.items),
            Role::Append { .. } | Role::Outcomes | Role::Failures => 0,
            _ => buffer.bytes,
        });
        let described = (wire::encoded_size(spec) + wire::encoded_size(plan)) as u64;
        // Tasks that the broker sizes are too few to matter.
        let tasks = spec.task_size.map_or(0, |size| plan.items.div_ceil(size.max(1)));
        let rows = tasks.saturating_mul(ROW_BYTES * (1 + outputs.count() as u64));
        let fixed = plan.upload_bytes().saturating_add(rows);
        Self {
            owner,
            fixed: fixed.saturating_add(Ended::LEAST_BYTES + described),
            foreseen: foreseen.fold(0, u64::saturating_add),
            delivered,
            folded_at: 0,
        }
    }

    pub(super) fn ended(record: &Ended) -> Self {
        Self { owner: record.owner, fixed: record.stored_bytes, ..Self::default() }
    }

    fn bytes(&self) -> u64 {
        self.fixed.saturating_add(self.foreseen.max(self.delivered))
    }
}

impl Quotas {
    /// Sets what a job counts for.
    pub(super) fn charge(&mut self, job: JobId, charge: Charge) {
        self.release(job);
        if let Some(owner) = charge.owner {
            let account = self.accounts.entry(owner).or_default();
            account.used = account.used.saturating_add(charge.bytes());
            self.charges.insert(job, charge);
        }
    }

    pub(super) fn release(&mut self, job: JobId) {
        if let Some(charge @ Charge { owner: Some(owner), .. }) = self.charges.remove(&job) {
            let account = self.accounts.entry(owner).or_default();
            account.used = account.used.saturating_sub(charge.bytes());
        }
    }

    pub(super) fn bytes(&self, job: JobId) -> u64 {
        self.charges.get(&job).map_or(0, Charge::bytes)
    }

    /// Whether a job of this `owner`'s is a visitor's.
    pub(super) fn is_public(&self, owner: Option<InviteId>) -> bool {
        owner.and_then(|owner| self.accounts.get(&owner)).is_some_and(|it| it.is_public)
    }

    /// Counts the results in a write.
    pub(super) fn note(&mut self, job: JobId, write: &Write) {
        let Some(mut charge) = self.charges.get(&job).copied() else { return };
        match write {
            Write::Results { chunks, .. } => {
                charge.delivered += chunks.iter().map(|it| it.slice.size()).sum::<u64>();
                self.overdrawn.extend((charge.delivered > charge.foreseen).then_some(job));
            }
            Write::Revise { restart: true, .. } => charge.delivered = 0,
            _ => return,
        }
        self.charge(job, charge);
    }
}

impl Broker {
    /// Says what an invite grants, and how many `bytes` its jobs may keep in the store.
    pub fn set_terms(&mut self, invite: InviteId, grant: &Grant, bytes: Option<u64>) {
        let account = self.quotas.accounts.entry(invite).or_default();
        (account.quota, account.is_public) = (bytes, matches!(grant, Grant::Visitor(_)));
    }

    /// What the jobs of each invite count for.
    pub fn usage(&self) -> BTreeMap<InviteId, u64> {
        self.quotas.accounts.iter().map(|(&id, account)| (id, account.used)).collect()
    }

    /// Checks that a new job fits its link's quota.
    pub(super) fn afford(
        &mut self,
        caller: &Caller,
        charge: Charge,
        now: Instant,
    ) -> Result<(), Refusal> {
        let Some(invite) = caller.invite else { return Ok(()) };
        self.set_terms(invite, &caller.grant, caller.quota);
        let Err((used, quota)) = self.make_room(invite, charge.bytes(), now) else { return Ok(()) };
        let (needed, used, most) = (Size(charge.bytes()), Size(used), Size(quota));
        Err(if charge.bytes() > quota {
            Cause::Input.because(format!(
                "the job needs {needed} of the broker's storage, and this link's quota is {most}"
            ))
        } else {
            let (cause, remedy) = match caller.narrowing() {
                Some(_) => (Cause::Rate, "try again soon"),
                None => (Cause::Storage, "`pitchin job delete` makes room"),
            };
            cause.because(format!(
                "the job needs {needed} of the broker's storage, and this link's jobs take {used} \
                 of its quota of {most}; {remedy}"
            ))
        })
    }

    /// Counts the folded buffers of a snapshot, which are kept for as long as their job is.
    pub(super) fn afford_snapshot(&mut self, id: JobId, now: Instant) -> Result<(), Refusal> {
        let (Some(job), Some(&(mut charge))) = (self.jobs.get(&id), self.quotas.charges.get(&id))
        else {
            return Ok(());
        };
        if let Some(owner) = charge.owner.filter(|_| charge.folded_at != job.tasks) {
            let folded = job.plan().buffers.iter().filter(|buffer| buffer.is_folded());
            let bytes = folded.map(|buffer| buffer.bytes + ROW_BYTES).sum();
            (charge.fixed, charge.folded_at) = (charge.fixed + bytes, job.tasks);
            self.make_room(owner, bytes, now).map_err(|(_, quota)| {
                let quota = Size(quota);
                Cause::Rate
                    .because(format!("this link's quota of {quota} has no room for a snapshot"))
            })?;
            self.quotas.charge(id, charge);
        }
        Ok(())
    }

    /// Fails the jobs whose results have outgrown their link's quota. They keep what is in order.
    pub(super) fn enforce_quotas(&mut self, now: Instant) {
        for id in std::mem::take(&mut self.quotas.overdrawn) {
            if let Some(Some(owner)) = self.owner(id)
                && let Err((_, quota)) = self.make_room(owner, 0, now)
            {
                let why = format!("its results have filled this link's quota of {}", Size(quota));
                self.end(id, Ending::Failed(why), now);
            }
        }
    }

    /// Removes the oldest jobs that nobody waits for, if that makes room for `bytes` more. The
    /// error has the bytes that are used, and the quota.
    fn make_room(&mut self, invite: InviteId, bytes: u64, now: Instant) -> Result<(), (u64, u64)> {
        let Some(&Account { quota: Some(quota), is_public, used }) =
            self.quotas.accounts.get(&invite)
        else {
            return Ok(());
        };
        let mut lacking = used.saturating_add(bytes).saturating_sub(quota);
        if lacking == 0 {
            return Ok(());
        }
        let is_spare = |Kept { record, expiry, .. }: &Kept| match is_public {
            true => *expiry + VISITOR_GRACE <= now + RETENTION,
            false => record.status.phase.state() == State::Done && record.fingerprint.is_none(),
        };
        let own = self.ended.iter().filter(|(_, kept)| kept.record.owner == Some(invite));
        let mut spare: Vec<_> =
            own.filter(|(_, kept)| is_spare(kept)).map(|(&id, kept)| (kept.turn, id)).collect();
        spare.sort_unstable();
        spare.retain(|&(_, id)| {
            let freed = self.quotas.bytes(id).min(lacking);
            lacking -= freed;
            freed > 0
        });
        if lacking > 0 {
            return Err((used, quota));
        }
        for (_, id) in spare {
            self.quotas.release(id);
            self.write(id, Write::Remove, Then::Removed(None));
        }
        Ok(())
    }

    /// Removes a job that has ended, with its results.
    pub(super) fn handle_delete(&mut self, peer: PeerId, id: JobId) -> Result<(), Refusal> {
        if self.jobs.contains_key(&id) {
            return Err(Cause::Input.because(format!("job {id} has not ended; cancel it first")));
        }
        self.ended.get(&id).ok_or_else(|| unknown(id))?;
        self.write(id, Write::Remove, Then::Removed(Some(peer)));
        Ok(())
    }

    /// A job's removal is durable, or has failed. Only now can its id be used again: no receipt of
    /// the old job is left that could be taken for the new one's.
    pub(super) fn removed(&mut self, id: JobId, peer: Option<PeerId>, outcome: Result<(), String>) {
        match (&outcome, self.ended.get(&id)) {
            (Ok(()), Some(Kept { record, .. })) => {
                record.fingerprint.inspect(|it| _ = self.resumable.remove(&(it.spec, id)));
                self.ended.remove(&id);
                self.quotas.release(id);
            }
            (Err(_), Some(kept)) => self.quotas.charge(id, Charge::ended(&kept.record)),
            (_, None) => {}
        }
        let refused = |why| Cause::Storage.because(format!("job {id} cannot be deleted: {why}"));
        let answer = outcome
            .map_or_else(|why| ToSubmitter::Refused(refused(why)), |()| ToSubmitter::Deleted(id));
        peer.into_iter().for_each(|peer| self.tell_submitter(peer, answer.clone()));
    }
}
