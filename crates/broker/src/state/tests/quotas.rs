//! How a link gets its room back, and what it learns of other links' jobs.

use pitchin_core::{
    Plan,
    access::{Grant, Narrowing},
    wire::FromSubmitter,
};

use super::*;

const INVITE: InviteId = InviteId(9);
/// A job of this many items counts for about 100 kB.
const ITEMS: u64 = 10_000;

fn holder(grant: Grant) -> Caller {
    Caller { invite: Some(INVITE), grant: grant.into(), quota: Some(250_000) }
}

impl Rig {
    fn request(&mut self, caller: &Caller, message: FromSubmitter) -> Result<(), Cause> {
        let peer = (SUBMITTER, caller);
        let verdict =
            self.act(|broker, now| broker.handle_submitter(peer, message, &[kernel(4)], now));
        self.commit();
        verdict.map_err(|refusal| refusal.cause)
    }

    /// Submits a job, and cancels it.
    fn leave_job(&mut self, caller: &Caller, id: u64) -> Result<(), Cause> {
        self.request(caller, FromSubmitter::Submit(JobId(id), spec(ITEMS).into()))?;
        self.request(caller, FromSubmitter::Cancel(JobId(id)))
    }
}

#[test]
fn a_submitters_jobs_count_until_they_expire() {
    let (mut rig, caller) = (Rig::with_jobs([]), holder(Grant::Submitter));
    assert_eq!(
        [1, 2, 3].map(|id| rig.leave_job(&caller, id)),
        [Ok(()), Ok(()), Err(Cause::Storage)]
    );
    rig.wait(RETENTION / 2);
    assert_eq!(rig.leave_job(&caller, 3), Err(Cause::Storage));
    rig.wait(RETENTION / 2);
    assert_eq!(rig.broker.usage()[&INVITE], 0);
    assert_eq!(rig.leave_job(&caller, 3), Ok(()));
}

fn public() -> Grant {
    let plan = Plan::new(&spec(ITEMS), &[kernel(4)]).unwrap();
    Grant::Visitor(Narrowing::new(spec(ITEMS), &plan, Vec::new(), None).unwrap().into())
}

/// A broker that has just started, with this job of a visitor's in its store.
fn restarted(job: Unfinished) -> Rig {
    let mut rig = Rig::with_jobs([Unfinished { owner: Some(INVITE), ..job }]);
    rig.broker.set_terms(INVITE, &public(), Some(250_000));
    rig
}

#[test]
fn a_visitors_upload_is_given_up_after_a_minute_also_after_a_restart() {
    let job = fixtures::uploaded(JOB, spec(ITEMS), &kernel(4));
    let mut rig = restarted(Unfinished { uploaded: 0, ..job });
    rig.wait(VISITOR_PATIENCE - SECOND);
    assert!(matches!(rig.broker.jobs[&JOB].stage, Stage::Uploading(_)));
    rig.wait(SECOND);
    assert_eq!(rig.failure(), "its inputs stopped arriving");
}

#[test]
fn a_visitor_is_not_told_what_a_driver_said() {
    let job = JobSpec { timeout: SECOND, ..spec(ITEMS) };
    let mut rig = restarted(fixtures::uploaded(JOB, job, &kernel(4)));
    rig.join(A);
    for _ in 0..3 {
        let (lease, why) =
            (rig.leases().remove(0).1, Abandonment::Failed("Acme 9000 is lost".into()));
        rig.send(A, FromWorker::Deliver(lease.id, vec![Delivery::Abandoned(why)]));
        rig.commit();
        rig.wait(SECOND);
    }
    assert!(rig.failure().ends_with("because a device failed"));
}

#[test]
fn a_visitors_results_make_way_for_the_next_after_a_minute() {
    let (mut rig, caller) = (Rig::with_jobs([]), holder(public()));
    assert_eq!([1, 2, 3].map(|id| rig.leave_job(&caller, id)), [Ok(()), Ok(()), Err(Cause::Rate)]);
    rig.wait(60 * SECOND);
    assert_eq!(rig.leave_job(&caller, 3), Ok(()));
    let known = [1, 2, 3].map(|id| rig.request(&caller, FromSubmitter::Follow(JobId(id))).is_ok());
    assert_eq!(known, [false, true, true]);
}

/// With a public link, whoever knows a job's id has its results.
#[test]
fn an_explanation_gives_away_no_other_jobs_id() {
    let (mut rig, caller) = (Rig::running(spec(ITEMS)), holder(Grant::Submitter));
    rig.enlist(A);
    let own = fixtures::uploaded(JobId(2), spec(1), &kernel(4));
    rig.act(|broker, now| {
        broker.enrol(Unfinished { owner: Some(INVITE), ..own }, now).stage = Stage::Running;
    });
    for (caller, is_told) in [(caller, false), (admin(), true)] {
        rig.request(&caller, FromSubmitter::Explain(JobId(2))).unwrap();
        let told = format!("{:?}", rig.to_submitter.pop_back());
        assert!(told.contains("busy") && told.contains(&JOB.to_string()) == is_told, "{told}");
    }
}
