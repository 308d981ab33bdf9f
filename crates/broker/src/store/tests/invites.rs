//! Invites on the disk.

use std::{cell::Cell, time::UNIX_EPOCH};

use pitchin_core::access::{Grant, Narrowing};

use super::*;

impl Disk {
    pub(super) fn invites(&self) -> Invites {
        Invites::open(self.folder.path(), Durability::Synced).unwrap()
    }
}

fn record(grant: Grant) -> InviteRecord {
    let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
    let expiry = (grant == Grant::Volunteer).then(|| at(2_000_000_000));
    let (label, created, quota) = ("class".into(), at(1_800_000_000), grant.quota(None));
    InviteRecord { label, grant: grant.into(), created, expiry, quota }
}

/// Leaves an invite with each grant, and one that was revoked. It returns those in force.
pub(super) fn history(disk: &Disk) -> Vec<(InviteId, InviteRecord)> {
    let Unfinished { spec, plan, .. } = job(1, spec(4), &kernel(4));
    let mut terms = Narrowing::new(spec, &plan, vec!["xs".into()], Some(4096)).unwrap();
    terms.fix(&Slice { buffer: SCALE, bytes: 0..4 }, &Blob::new(vec![2; 4].into()));
    terms.origins.push("https://example.org".into());
    let grants = [Grant::Volunteer, Grant::Submitter, Grant::Visitor(terms.into()), Grant::Admin];

    let invites = disk.invites();
    invites.remove(invites.add(&record(Grant::Admin), || InviteId(0)).unwrap()).unwrap();
    let add = |(id, record)| (invites.add(&record, || InviteId(id)).unwrap(), record);
    (1..).zip(grants.map(record)).map(add).collect()
}

/// A token follows from its invite's id, so a revoked link would work again.
#[test]
fn no_id_is_used_twice() {
    let disk = Disk::new();
    let invites = history(&disk);
    let disk = disk.reopen();
    assert_eq!(disk.invites().all().unwrap(), invites);
    let next = Cell::new(0);
    let draw = || InviteId(next.replace(next.get() + 1));
    assert_eq!(disk.invites().add(&record(Grant::Admin), draw).unwrap(), InviteId(5));
}
