//! Decides who comes in: the broker's own two links, the invites, and the join codes.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use pitchin_core::{
    access::{Grant, Invite, InviteId, InviteRequest},
    link::{Link, Token},
    text,
    wire::{Cause, Purpose, Refusal, ToSubmitter},
};
use tokio::sync::watch;

use super::identity::Keys;
use crate::{
    StoreError,
    state::Caller,
    store::{InviteRecord, Invites},
};

/// How long a join code lasts.
pub(super) const CODE_LIFETIME: Duration = Duration::from_secs(30 * 60);
/// No vowels, so that a code spells no word, and no two letters that look alike.
const CODE_LETTERS: &[u8] = b"BCDFGHJKLMNPQRSTVWXZ";
const CODE_LEN: usize = 8;
/// The wrong codes that may be tried in a minute, from one address and from all. A guess then has
/// about one chance in a million of finding a code within its life.
const GUESSES: (u32, u32) = (10, 600);
const MINUTE: Duration = Duration::from_secs(60);
const INVITES: usize = 1000;

pub(super) struct Gate {
    keys: Keys,
    /// The broker's own invite link, of which the others differ only in their token.
    link: Link,
    store: Mutex<Invites>,
    state: Mutex<State>,
}

struct State {
    /// Dropping the sender ends the connections that an invite has let in.
    invites: BTreeMap<InviteId, (Arc<InviteRecord>, watch::Sender<()>)>,
    codes: HashMap<String, (Option<InviteId>, Instant)>,
    /// The wrong codes since that time, by where they came from.
    guesses: (Instant, HashMap<IpAddr, u32>),
}

/// What a token has been found to grant.
pub(super) struct Pass {
    pub(super) caller: Caller,
    expiry: Option<SystemTime>,
    revoked: Option<watch::Receiver<()>>,
}

impl Pass {
    /// Resolves when the link is no longer good.
    pub(super) async fn ended(&self) -> Refusal {
        let revoked = async {
            let Some(mut revoked) = self.revoked.clone() else {
                return std::future::pending().await;
            };
            _ = revoked.changed().await;
        };
        let expired = async {
            // A timer stands still while the machine sleeps, and the calendar does not.
            while let Ok(left) =
                self.expiry.map_or(Ok(MINUTE), |at| at.duration_since(SystemTime::now()))
            {
                tokio::time::sleep(left.min(MINUTE)).await;
            }
        };
        tokio::select! {
            () = revoked => Cause::Token.because("the link has been revoked"),
            () = expired => expired_link(),
        }
    }

    /// Whether it is good for `purpose`, from a page of `origin`.
    pub(super) fn allows(&self, purpose: Purpose, origin: Option<&str>) -> Result<(), Refusal> {
        let why: String = match (&*self.caller.grant, purpose) {
            (Grant::Volunteer, Purpose::Submit) => {
                "an invite link only lets a device contribute; jobs need the admin link, or a submitter's".into()
            }
            (Grant::Submitter | Grant::Visitor(_), Purpose::Work) => {
                "a submitter's link only runs jobs; lending a device needs an invite link".into()
            }
            (Grant::Visitor(terms), _)
                if !(terms.origins.is_empty() || terms.origins.iter().any(|own| Some(&own[..]) == origin)) =>
            {
                format!("this link works only in pages from {}", terms.origins.join(" or "))
            }
            _ => return Ok(()),
        };
        Err(Cause::Token.because(why))
    }
}

fn expired_link() -> Refusal {
    Cause::Token.because("the link has expired; ask for a new one")
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    bytes
}

impl Gate {
    pub(super) fn new(keys: Keys, link: Link, store: Invites) -> Result<Self, StoreError> {
        let invites = store
            .all()?
            .into_iter()
            .map(|(id, record)| (id, (Arc::new(record), watch::Sender::new(()))));
        let guesses = (Instant::now(), HashMap::new());
        let state =
            Mutex::new(State { invites: invites.collect(), codes: HashMap::new(), guesses });
        Ok(Self { keys, link, store: Mutex::new(store), state })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The link of an invite, or the broker's own invite link.
    pub(super) fn link(&self, invite: Option<InviteId>) -> Link {
        Link {
            token: invite.map_or(self.keys.invite, |id| self.keys.token(id)),
            ..self.link.clone()
        }
    }

    pub(super) fn admin_link(&self) -> Link {
        Link { token: self.keys.admin, ..self.link.clone() }
    }

    pub(super) fn check(&self, token: &Token) -> Result<Pass, Refusal> {
        // Comparing hashes takes the same time wherever they differ.
        let is = |own: Token| blake3::hash(&own.0) == blake3::hash(&token.0);
        let own = |grant| Pass {
            caller: Caller { invite: None, grant: Arc::new(grant), quota: None },
            expiry: None,
            revoked: None,
        };
        let id = Keys::invite_of(token);
        match self.state().invites.get(&id) {
            _ if is(self.keys.admin) => Ok(own(Grant::Admin)),
            _ if is(self.keys.invite) => Ok(own(Grant::Volunteer)),
            _ if !is(self.keys.token(id)) => {
                Err(Cause::Token.because("the link's token is wrong; ask for the link again"))
            }
            Some((record, _)) if record.left() == Some(Duration::ZERO) => Err(expired_link()),
            Some((record, revoked)) => Ok(Pass {
                caller: Caller {
                    invite: Some(id),
                    grant: record.grant.clone(),
                    quota: record.quota,
                },
                expiry: record.expiry,
                revoked: Some(revoked.subscribe()),
            }),
            None => Err(Cause::Token
                .because("the link has been revoked, or has expired; ask for a new one")),
        }
    }

    /// Does what an admin asks, given what each invite uses of its quota. It may wait for the disk.
    pub(super) fn answer(
        &self,
        request: InviteRequest,
        usage: &BTreeMap<InviteId, u64>,
    ) -> Result<ToSubmitter, Refusal> {
        // Holding the store keeps two changes from reaching it in another order than the state.
        let store = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let unstored =
            |error| Cause::Storage.because(format!("the broker cannot store that: {error}"));
        let records = self
            .state()
            .invites
            .iter()
            .map(|(&id, (record, _))| (id, record.clone()))
            .collect::<Vec<_>>();
        let (expired, mut records): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|(_, record)| record.left() == Some(Duration::ZERO));
        for (id, _) in expired {
            // On a full disk it stays, and is refused for its age all the same.
            if store.remove(id).is_ok() {
                self.state().invites.remove(&id);
            }
        }
        let find = |id: InviteId| {
            let found = records.iter().find(|(own, _)| *own == id).cloned();
            found.ok_or_else(|| Cause::Input.because(format!("there is no invite {id}")))
        };
        match request {
            InviteRequest::List => records.sort_by_key(|(_, record)| record.created),
            InviteRequest::Create { .. } if records.len() >= INVITES => {
                return Err(Cause::Input.because(format!("a broker has at most {INVITES} invites")));
            }
            InviteRequest::Create { label, grant, lifetime, quota } => {
                let (label, grant, created) =
                    (text::one_line(&label), Arc::new(grant), SystemTime::now());
                let expiry = lifetime.and_then(|lifetime| created.checked_add(lifetime));
                let quota = grant.quota(quota);
                let record = Arc::new(InviteRecord { label, grant, created, expiry, quota });
                let id = store.add(&record, || InviteId(u32::from_le_bytes(random())));
                let id = id.map_err(unstored)?;
                tracing::info!(invite = %id, grant = record.grant.name(), "invite created");
                self.state().invites.insert(id, (record.clone(), watch::Sender::new(())));
                records = vec![(id, record)];
            }
            InviteRequest::Revoke(id) => {
                let revoked = find(id)?;
                store.remove(id).map_err(unstored)?;
                tracing::info!(invite = %id, "invite revoked");
                self.state().invites.remove(&id);
                records = vec![revoked];
            }
            InviteRequest::Code(id) => {
                if id.map(find).transpose()?.is_some_and(|(_, it)| *it.grant != Grant::Volunteer) {
                    return Err(
                        Cause::Input.because("a join code stands only for a volunteers' invite")
                    );
                }
                return Ok(ToSubmitter::Code(self.new_code(id), CODE_LIFETIME));
            }
        }
        let invites = records.into_iter().map(|(id, record)| Invite {
            id,
            label: record.label.clone(),
            grant: record.grant.name().into(),
            terms: if let Grant::Visitor(terms) = &*record.grant {
                Some(text::one_line(&terms.to_string()))
            } else {
                None
            },
            left: record.left(),
            quota: record.quota,
            stored: usage.get(&id).copied().unwrap_or_default(),
            link: self.link(Some(id)).to_string(),
        });
        Ok(ToSubmitter::Invites(invites.collect()))
    }

    /// A code that stands for an invite link for a while, as `BCDF-GHJK`.
    pub(super) fn new_code(&self, invite: Option<InviteId>) -> String {
        let letter =
            |_| CODE_LETTERS[u32::from_le_bytes(random()) as usize % CODE_LETTERS.len()] as char;
        let (code, now): (String, _) = ((0..CODE_LEN).map(letter).collect(), Instant::now());
        let codes = &mut self.state().codes;
        codes.retain(|_, (_, expiry)| *expiry > now);
        codes.insert(code.clone(), (invite, now + CODE_LIFETIME));
        format!("{}-{}", &code[..CODE_LEN / 2], &code[CODE_LEN / 2..])
    }

    /// The link that a code stands for, however it was typed.
    pub(super) fn redeem(&self, typed: &str, from: IpAddr, now: Instant) -> Result<Link, Refusal> {
        let State { codes, guesses: (since, guesses), .. } = &mut *self.state();
        if now >= *since + MINUTE {
            (*since, *guesses) = (now, HashMap::new());
        }
        if guesses.get(&from).is_some_and(|&own| own >= GUESSES.0)
            || guesses.values().sum::<u32>() >= GUESSES.1
        {
            return Err(Cause::Rate.because("too many wrong codes have been tried; wait a minute"));
        }
        let code =
            typed.replace(|each: char| !each.is_ascii_alphanumeric(), "").to_ascii_uppercase();
        match codes.get(&code).filter(|(_, expiry)| *expiry > now) {
            Some(&(invite, _)) => Ok(self.link(invite)),
            None => {
                *guesses.entry(from).or_default() += 1;
                Err(Cause::Token.because("the code is wrong, or has expired"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Durability, server::identity::Folder, store};

    #[test]
    fn a_code_works_for_a_while_and_guessing_is_slow() {
        let path = tempfile::tempdir().unwrap();
        let keys = Folder::lock(path.path()).unwrap().keys().unwrap();
        store::open(path.path(), Durability::Scratch).unwrap();
        let link = Link { url: "http://pool/".into(), token: keys.invite, fingerprint: None };
        let gate =
            Gate::new(keys, link.clone(), Invites::open(path.path(), Durability::Scratch).unwrap())
                .unwrap();
        let (code, now) = (gate.new_code(None), Instant::now());
        let redeem = |code: &str, from: u8, after| {
            gate.redeem(code, [10, 0, 0, from].into(), now + after).map_err(|it| it.cause)
        };

        assert_eq!(
            redeem(&format!(" {}", code.to_lowercase().replace('-', " ")), 1, Duration::ZERO),
            Ok(link.clone())
        );
        (0..GUESSES.0)
            .for_each(|_| assert_eq!(redeem("AAAA-AAAA", 1, Duration::ZERO), Err(Cause::Token)));
        assert_eq!(redeem(&code, 1, Duration::ZERO), Err(Cause::Rate));
        assert_eq!(redeem(&code, 2, Duration::ZERO), Ok(link.clone()));
        (0..GUESSES.1)
            .for_each(|guess| drop(redeem("AAAA-AAAA", 3 + (guess / 5) as u8, Duration::ZERO)));
        assert_eq!(redeem(&code, 2, Duration::ZERO), Err(Cause::Rate));
        assert_eq!(redeem(&code, 1, MINUTE), Ok(link));
        assert_eq!(redeem(&code, 1, CODE_LIFETIME), Err(Cause::Token));

        let (code, mut rng) = (gate.new_code(None), fastrand::Rng::with_seed(1));
        for round in 0..2000 {
            let (mut typed, sign) = (Vec::from_iter(code.chars()), rng.char('\0'..'\u{200}'));
            typed.insert(rng.usize(..=typed.len()), sign);
            let redeemed = redeem(&String::from_iter(typed), round as u8, 2 * MINUTE);
            assert_eq!(redeemed.is_ok(), !sign.is_ascii_alphanumeric(), "{sign:?}");
        }
    }
}
