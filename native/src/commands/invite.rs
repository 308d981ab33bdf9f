//! `pitchin invite`

use pitchin_client::Inputs;
use pitchin_core::{
    access::{Grant, Invite, InviteRequest, Narrowing},
    blob::Blob,
    text::Size,
};
use serde_json::{Value, json};

use super::load;
use crate::{
    args::{self, Create, InviteCommand, Invites},
    child::admit::Admitter,
    console,
    failure::Failure,
};

pub(crate) async fn invite(
    Invites { command, broker }: Invites,
    json: bool,
) -> Result<(), Failure> {
    let mut client = super::connect(broker).await?;
    let request = match &command {
        InviteCommand::Create(create) => InviteRequest::Create {
            label: create.label.clone(),
            lifetime: create.expires.map(Into::into),
            quota: create.quota,
            grant: match create.job() {
                Some(job) => Grant::Visitor(Box::new(narrowing(job, create).await?)),
                None if create.submitter => Grant::Submitter,
                None if create.admin => Grant::Admin,
                None => Grant::Volunteer,
            },
        },
        InviteCommand::List => InviteRequest::List,
        &InviteCommand::Revoke { id } => InviteRequest::Revoke(id),
        &InviteCommand::Code { id } => {
            let (code, lifetime) = client.join_code(id).await?;
            if json {
                console::print_json(&json!({ "code": code, "seconds": lifetime.as_secs() }));
            } else {
                console::say(format_args!(
                    "For {} minutes, the broker's page takes:",
                    lifetime.as_secs() / 60
                ));
                console::print(code);
            }
            return Ok(());
        }
    };
    match (command, &client.invites(request).await?[..]) {
        (InviteCommand::List, all) if json => {
            console::print_json(&Vec::from_iter(all.iter().map(described)))
        }
        (InviteCommand::List, []) => {
            console::say("there is no invite, but for the broker's own two links")
        }
        (InviteCommand::List, all) => {
            let rows = all.iter().map(|it| {
                let stored =
                    it.quota.map(|quota| format!("{} of {}", Size(it.stored), Size(quota)));
                let stored = stored.unwrap_or_default();
                [
                    it.id.to_string(),
                    it.label.clone(),
                    lifetime(it),
                    stored,
                    it.link.clone(),
                    terms(it),
                ]
            });
            let head = ["ID", "LABEL", "EXPIRES", "STORED", "LINK", "GRANTS"].map(String::from);
            console::print(console::table([head].into_iter().chain(rows)));
        }
        (_, [only]) if json => console::print_json(&described(only)),
        (InviteCommand::Create(_), [new]) => {
            console::say(format_args!(
                "invite {}: {}; expires {}",
                new.id,
                terms(new),
                lifetime(new)
            ));
            console::print(&new.link);
        }
        (_, all) => {
            all.iter().for_each(|it| console::print(format_args!("invite {}: revoked", it.id)))
        }
    }
    Ok(())
}

async fn narrowing(job: args::Job, create: &Create) -> Result<Narrowing, Failure> {
    let mut prepared = load::prepare(&load::read(job)?.request, &Admitter::default()).await?;
    let (spec, plan) = (prepared.job.spec, prepared.job.plan);
    let narrowing = Narrowing::new(spec, &plan, create.free.clone(), create.size);
    let mut narrowing = narrowing.map_err(Failure::input)?;
    narrowing.per_minute = create.rate.unwrap_or(narrowing.per_minute);
    narrowing.origins.clone_from(&create.origin);
    for slice in plan.uploads(0) {
        narrowing.fix(&slice, &Blob::new(prepared.inputs.read(&slice).map_err(Failure::input)?));
    }
    Ok(narrowing)
}

fn described(Invite { id, label, grant, terms, left, quota, stored, link }: &Invite) -> Value {
    let seconds = left.map(|left| left.as_secs());
    json!({
        "id": id.to_string(), "label": label, "grant": grant, "terms": terms, "seconds": seconds,
        "quota": quota, "stored": stored, "link": link,
    })
}

fn terms(invite: &Invite) -> String {
    invite
        .terms
        .as_ref()
        .map_or(invite.grant.clone(), |terms| format!("{} ({terms})", invite.grant))
}

fn lifetime(invite: &Invite) -> String {
    invite.left.map_or("never".into(), |left| format!("in {}", indicatif::HumanDuration(left)))
}
