//! What a submitter's link lets it see and do.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use pitchin_core::{
    access::{Grant, InviteId, Narrowing},
    id::JobId,
    wire::{Cause, FromSubmitter, Refusal},
};

use super::{Broker, submitters::unknown};

const MINUTE: Duration = Duration::from_secs(60);

/// The link that a peer has shown.
#[derive(Clone, Debug)]
pub struct Caller {
    /// Its invite, unless it is one of the broker's own two.
    pub invite: Option<InviteId>,
    /// What it grants.
    pub grant: Arc<Grant>,
    /// The bytes that its jobs may keep in the store.
    pub quota: Option<u64>,
}

impl Caller {
    /// The terms of a public link.
    pub fn narrowing(&self) -> Option<&Narrowing> {
        if let Grant::Visitor(narrowing) = &*self.grant { Some(narrowing) } else { None }
    }

    /// Whether it may ask about a job of `owner`'s whose id it knows.
    fn may_name(&self, owner: Option<InviteId>) -> bool {
        *self.grant == Grant::Admin || (owner.is_some() && owner == self.invite)
    }

    /// Whether it may learn the id. Visitors share a link, and ids are all that keeps them apart.
    pub(super) fn may_discover(&self, owner: Option<InviteId>) -> bool {
        self.may_name(owner) && self.narrowing().is_none()
    }
}

impl Broker {
    /// Whose job it is, if there is such a job.
    pub(super) fn owner(&self, id: JobId) -> Option<Option<InviteId>> {
        let ended = || self.ended.get(&id).map(|kept| kept.record.owner);
        self.jobs.get(&id).map(|job| job.owner).or_else(ended)
    }

    pub(super) fn authorise(
        &self,
        caller: &Caller,
        message: &FromSubmitter,
    ) -> Result<(), Refusal> {
        use FromSubmitter::*;
        let denied = |whose| Err(Cause::Token.because(format!("that needs {whose} link")));
        match *message {
            Census | Invite(_) if *caller.grant != Grant::Admin => denied("an admin's"),
            Explain(_) if caller.narrowing().is_some() => denied("a submitter's own"),
            Submit(id, _)
            | Upload(id, ..)
            | Download(id, ..)
            | Cancel(id)
            | Follow(id)
            | Describe(id)
            | Snapshot(id, _)
            | Explain(id)
            | Delete(id)
            | Collected(id) => match self.owner(id) {
                Some(owner) if !caller.may_name(owner) => Err(unknown(id)),
                _ => Ok(()),
            },
            List | Find(_) | Census | Invite(_) => Ok(()),
        }
    }

    /// Counts one more job against a public link's rate, unless it is past that.
    pub(super) fn admit_visitor(&mut self, caller: &Caller, now: Instant) -> Result<(), Refusal> {
        let (Some(invite), Some(&Narrowing { per_minute, .. })) =
            (caller.invite, caller.narrowing())
        else {
            return Ok(());
        };
        let recent: &mut VecDeque<_> = self.visits.entry(invite).or_default();
        recent.retain(|&then| now < then + MINUTE);
        let unfinished = self.jobs.values().filter(|job| job.owner == Some(invite));
        if recent.len().max(unfinished.count()) >= per_minute as usize {
            let why = format!(
                "this link runs {per_minute} jobs a minute, and as many at once; try again soon"
            );
            return Err(Cause::Rate.because(why));
        }
        recent.push_back(now);
        Ok(())
    }
}
