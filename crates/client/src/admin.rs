//! What only an admin link may ask of a broker.

use std::time::Duration;

use pitchin_core::{
    access::{Invite, InviteId, InviteRequest},
    census::Census,
    wire::{FromSubmitter, ToSubmitter},
};
use pitchin_net::Error;

use crate::Client;

impl Client {
    /// The pool as it is now.
    pub async fn census(&mut self) -> Result<Census, Error> {
        let answer =
            |message| if let ToSubmitter::Census(all) = message { Some(all) } else { None };
        self.ask(FromSubmitter::Census, answer).await
    }

    /// Creates, lists or revokes invites.
    pub async fn invites(&mut self, request: InviteRequest) -> Result<Vec<Invite>, Error> {
        let answer =
            |message| if let ToSubmitter::Invites(all) = message { Some(all) } else { None };
        self.ask(FromSubmitter::Invite(request), answer).await
    }

    /// A join code for a volunteers' invite, or for the broker's own, and how long it lasts.
    pub async fn join_code(
        &mut self,
        invite: Option<InviteId>,
    ) -> Result<(String, Duration), Error> {
        self.ask(FromSubmitter::Invite(InviteRequest::Code(invite)), |message| match message {
            ToSubmitter::Code(code, lifetime) => Some((code, lifetime)),
            _ => None,
        })
        .await
    }
}
