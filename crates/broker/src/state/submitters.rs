//! Submitters' requests, and what they are told of their jobs.

use std::time::Instant;

use pitchin_core::{
    JobSpec, Plan, Reflection,
    blob::{Blob, Slice},
    id::JobId,
    job::{Ending, Phase},
    limits::AXIS_INVOCATIONS,
    plan::Role,
    wire::{Cause, FromSubmitter, Refusal, ToSubmitter},
};

use super::{
    Broker, Caller, Effect, Outgoing, PeerId, Then, UNFINISHED_JOBS, UNFINISHED_OF_A_LINK,
    job::{Job, Stage},
    quotas::Charge,
};
use crate::record::{Chunk, Tensor, Unfinished, Write};

/// The devices whose objections a waiting job lists.
const REASONS: usize = 8;

pub(super) fn unknown(id: JobId) -> Refusal {
    Cause::Input.because(format!("there is no job {id}"))
}

impl Broker {
    /// A message has come from a submitter, and these are the `kernels` that it submits, admitted.
    /// After an error, the connection must be closed.
    pub fn handle_submitter(
        &mut self,
        (peer, caller): (PeerId, &Caller),
        message: FromSubmitter,
        kernels: &[Reflection],
        now: Instant,
    ) -> Result<(), Refusal> {
        self.authorise(caller, &message)?;
        match message {
            FromSubmitter::Submit(id, spec) => {
                self.handle_submit((peer, caller), id, spec, kernels, now)?
            }
            FromSubmitter::Upload(id, at, blob) => {
                self.handle_upload((peer, caller), id, at, blob, now)?
            }
            FromSubmitter::Download(id, slice, snapshot) => {
                self.handle_download(peer, id, slice, snapshot)?
            }
            FromSubmitter::Cancel(id) => self.handle_cancel(peer, id, now)?,
            FromSubmitter::Follow(id) => self.handle_follow(peer, id)?,
            FromSubmitter::Describe(id) => self.handle_describe(peer, id)?,
            FromSubmitter::Snapshot(id, fold) => {
                // Somebody else's look at a job costs its owner nothing.
                if fold && caller.quota.is_some() {
                    self.afford_snapshot(id, now)?;
                }
                self.handle_snapshot(peer, id, fold)?
            }
            FromSubmitter::Explain(id) => self.handle_explain((peer, caller), id)?,
            FromSubmitter::List => self.handle_list(peer, caller, now),
            FromSubmitter::Find(spec) => self.handle_find(peer, caller, spec),
            FromSubmitter::Collected(id) => self.handle_collected(peer, id),
            FromSubmitter::Delete(id) => self.handle_delete(peer, id)?,
            FromSubmitter::Census => self.handle_census(peer, now),
            // The server answers an admin, since it holds the secret.
            FromSubmitter::Invite(_) => {}
        }
        Ok(())
    }

    /// Creates a job whose kernels have been admitted, unless it exists, and has `peer` follow it.
    pub(super) fn handle_submit(
        &mut self,
        (peer, caller): (PeerId, &Caller),
        id: JobId,
        spec: Box<JobSpec>,
        kernels: &[Reflection],
        now: Instant,
    ) -> Result<(), Refusal> {
        if self.follow(peer, id).is_ok() {
            if let Some(job) = self.jobs.get(&id) {
                self.write(id, Write::Barrier, Then::Uploaded(peer, job.received));
            }
            return Ok(());
        }
        if self.jobs.len() >= UNFINISHED_JOBS {
            return Err(Cause::Busy.because(format!("it holds {UNFINISHED_JOBS} unfinished jobs")));
        }
        let own = self.jobs.values().filter(|job| job.owner == caller.invite);
        if caller.quota.is_some() && own.count() >= UNFINISHED_OF_A_LINK {
            let why = format!("this link has {UNFINISHED_OF_A_LINK} unfinished jobs");
            return Err(Cause::Rate.because(why));
        }
        let plan = Plan::new(&spec, kernels).map_err(|error| Cause::Input.because(error))?;
        if let Some(narrowing) = caller.narrowing() {
            narrowing.check_size(&plan).map_err(|error| Cause::Input.because(error))?;
        }
        self.admit_visitor(caller, now)?;
        let owner = caller.invite;
        if owner.is_some() {
            self.afford(caller, Charge::unfinished(owner, (&spec, &plan), 0), now)?;
        }
        self.totals.jobs_submitted += 1;
        let job =
            self.enrol(Unfinished { owner, ..Unfinished::new(id, (*spec).clone(), plan) }, now);
        let brief = job.brief.clone();
        tracing::info!(job = %id, name = brief.name, items = brief.plan.items, "job submitted");
        self.write(id, Write::Create(brief, spec, owner), Then::Uploaded(peer, 0));
        self.follow(peer, id)?;
        self.start_if_uploaded(id, 0, now);
        Ok(())
    }

    /// Takes the blob of a job's inputs that begins at `position`.
    pub(super) fn handle_upload(
        &mut self,
        (peer, caller): (PeerId, &Caller),
        id: JobId,
        position: u64,
        blob: Blob,
        now: Instant,
    ) -> Result<(), Refusal> {
        let Some(job) = self.jobs.get_mut(&id).filter(|job| job.stage != Stage::Ending) else {
            return self.follow(peer, id);
        };
        if position < job.received {
            let then = Then::Uploaded(peer, job.received);
            self.write(id, Write::Barrier, then);
            return Ok(());
        }
        let slice = job.plan().uploads(job.received).next();
        let slice = slice.filter(|slice| position == job.received && slice.size() == blob.size());
        let slice =
            slice.ok_or_else(|| Cause::Protocol.because("an upload is not the one that is due"))?;
        if let Some(Err(breach)) =
            caller.narrowing().map(|it| it.check_blob(job.plan(), &slice, &blob))
        {
            self.end(id, Ending::Failed(breach.to_string()), now);
            return Err(Cause::Input.because(breach));
        }
        self.totals.bytes_uploaded += blob.size();
        (job.received, job.stage) = (position + blob.size(), Stage::Uploading(now));
        job.fingerprint.inputs = job.fingerprint.inputs.then(blob.hash());
        let is_labels = job.plan().buffers[slice.buffer].role == Role::Labels;
        if job.is_small() {
            job.small_inputs.insert(slice.buffer, blob.bytes().clone());
        }
        let in_memory = job.small_inputs.values().map(|bytes| bytes.len() as u64).sum();
        let (then, (chunk, apart)) =
            (Then::Uploaded(peer, job.received), Chunk::new(Tensor::Input, slice, blob));
        if let Some(blob) = apart {
            self.write(id, Write::Blob(blob), Then::Nothing);
        }
        if is_labels {
            self.write(
                id,
                Write::Input(Chunk { tensor: Tensor::Output, ..chunk.clone() }),
                Then::Nothing,
            );
        }
        self.write(id, Write::Input(chunk), then);
        self.start_if_uploaded(id, in_memory, now);
        Ok(())
    }

    /// Sends some of a job's output, or of the `snapshot` of so many items.
    pub(super) fn handle_download(
        &mut self,
        peer: PeerId,
        id: JobId,
        slice: Slice,
        snapshot: Option<u64>,
    ) -> Result<(), Refusal> {
        let ended = self.ended.get(&id).map(|kept| &kept.record.status.ready.bytes);
        let bytes = match self.jobs.get(&id) {
            Some(job) => job.downloadable(slice.buffer),
            None => ended.and_then(|bytes| bytes.get(slice.buffer)).copied(),
        };
        let is_known = snapshot.is_none_or(|items| items <= AXIS_INVOCATIONS);
        if !(is_known && bytes.is_some_and(|bytes| slice.lies_within(&(0..bytes)))) {
            return Err(Cause::Input.because(format!("job {id} has no such output")));
        }
        let tensor = snapshot.map_or(Tensor::Output, Tensor::Snapshot);
        self.effects.push_back(Effect::Send(peer, Outgoing::Data(id, tensor, slice)));
        Ok(())
    }

    /// Ends a job, unless it has ended, and has `peer` follow it.
    pub(super) fn handle_cancel(
        &mut self,
        peer: PeerId,
        id: JobId,
        now: Instant,
    ) -> Result<(), Refusal> {
        self.follow(peer, id)?;
        self.end(id, Ending::Cancelled, now);
        Ok(())
    }

    pub(super) fn follow(&mut self, peer: PeerId, id: JobId) -> Result<(), Refusal> {
        if let Some(job) = self.jobs.get_mut(&id) {
            if job.followers.insert(peer) {
                job.told = None;
                self.ties.insert((peer, id));
            }
        } else {
            let kept = self.ended.get(&id).ok_or_else(|| unknown(id))?;
            self.tell_submitter(peer, ToSubmitter::Status(kept.record.status.clone()));
        }
        Ok(())
    }

    /// Tells followers what has changed.
    pub(super) fn report_progress(&mut self) {
        let followed = self
            .jobs
            .values()
            .filter(|job| job.stage == Stage::Running && !job.followers.is_empty());
        let statuses: Vec<_> = followed.map(|job| job.status(self.phase(job))).collect();
        for status in statuses {
            let job = self.jobs.get_mut(&status.job).expect("it was just listed");
            if job.told.replace(status.clone()).as_ref() != Some(&status) {
                for peer in job.followers.clone() {
                    self.tell_submitter(peer, ToSubmitter::Status(status.clone()));
                }
            }
        }
    }

    pub(super) fn phase(&self, job: &Job) -> Phase {
        if let Stage::Uploading(_) = job.stage {
            return Phase::Uploading;
        }
        let holds = |key| {
            self.pool.devices[key].leases.iter().any(|active| active.lease.plan == job.brief.id)
        };
        let devices = job.paces.devices().filter(|key| holds(key)).count();
        let mut reasons = Vec::new();
        for (&(_, index), device) in &self.pool.devices {
            match job.objection(device, index) {
                Some(_) if reasons.len() == REASONS => {}
                Some(why) if devices == 0 => {
                    reasons
                        .push(format!("{} ({}): {why}", device.worker_name, device.profile.name));
                }
                _ => return Phase::Running { devices },
            }
        }
        Phase::Waiting { reasons }
    }
}
