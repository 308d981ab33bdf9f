//! A job's life as its submitter sees it: upload, end, download and expiry.

use super::*;
use crate::fixtures::{SCALE, XS, YS};

impl Rig {
    fn submit(&mut self, id: JobId, spec: JobSpec) -> Result<(), Refusal> {
        self.act(|broker, now| {
            broker.handle_submit((SUBMITTER, &admin()), id, spec.into(), &[kernel(4)], now)
        })
    }

    fn upload(&mut self, position: u64, bytes: usize) -> Result<(), Refusal> {
        let blob = Blob::new(vec![0; bytes].into());
        self.act(|broker, now| {
            broker.handle_upload((SUBMITTER, &admin()), JOB, position, blob, now)
        })
    }

    fn download(&mut self, buffer: usize, bytes: std::ops::Range<u64>) -> Result<(), Refusal> {
        self.act(|broker, _| broker.handle_download(SUBMITTER, JOB, Slice { buffer, bytes }, None))
    }

    #[track_caller]
    fn told_uploaded(&mut self, bytes: u64) {
        let uploaded = Outgoing::Submitter(ToSubmitter::Uploaded(JOB, bytes));
        assert_eq!(self.to_submitter.pop_front(), Some(uploaded));
    }

    #[track_caller]
    fn told_phase(&mut self) -> Phase {
        match self.to_submitter.pop_front() {
            Some(Outgoing::Submitter(ToSubmitter::Status(status))) => status.phase,
            other => panic!("expected a status, found {other:?}"),
        }
    }
}

/// A job of one lease, which `A` holds and the submitter follows.
fn followed() -> (Rig, Lease) {
    let mut rig = Rig::running(pinned(10, 10));
    rig.submit(JOB, pinned(10, 10)).unwrap();
    rig.commit();
    rig.told_uploaded(44);
    let lease = rig.enlist(A);
    (rig, lease)
}

#[test]
fn a_large_job_is_neither_acknowledged_nor_leased_before_it_is_durable() {
    let mut rig = Rig::with_jobs([]);
    rig.join(A);
    rig.submit(JOB, spec(10_000)).unwrap();
    rig.upload(0, 40_000).unwrap();
    rig.quiet();
    assert!(rig.writes.iter().all(|(_, receipt)| !receipt.can_wait));
    assert!(matches!(rig.commit()[..], [Write::Create(..), Write::Input(_)]));
    [0, 40_000].into_iter().for_each(|bytes| rig.told_uploaded(bytes));

    rig.upload(40_000, 4).unwrap();
    // A submitter that has reconnected says everything again.
    rig.submit(JOB, spec(10_000)).unwrap();
    rig.upload(40_000, 4).unwrap();
    rig.wait(SECOND);
    rig.quiet();
    assert!(matches!(rig.commit()[..], [Write::Input(_), Write::Barrier, Write::Barrier]));
    [40_004; 3].into_iter().for_each(|bytes| rig.told_uploaded(bytes));
    rig.first_lease(A);
    rig.quiet();
}

#[test]
fn a_small_job_runs_at_once_on_its_own_rows_and_is_still_acknowledged_only_when_durable() {
    let mut rig = Rig::with_jobs([]);
    rig.join(A);
    rig.submit(JOB, pinned(10, 2)).unwrap();
    rig.upload(0, 40).unwrap();
    rig.quiet();
    rig.upload(40, 4).unwrap();
    rig.brief(A);
    let ToWorker::SmallLease(lease, inputs) = rig.next(A) else { panic!("it brings no inputs") };
    let sent: Vec<_> = inputs.iter().map(|(slice, bytes)| (slice.buffer, bytes.len())).collect();
    assert_eq!((lease.items, sent), (0..2, vec![(XS, 8), (SCALE, 4)]));
    rig.quiet();
    assert!(rig.writes.iter().all(|(_, receipt)| receipt.can_wait));
    rig.commit();
    [0, 40, 44].into_iter().for_each(|bytes| rig.told_uploaded(bytes));
    rig.quiet();
}

#[test]
fn a_request_that_makes_no_sense_is_refused_and_writes_nothing() {
    let mut rig = Rig::with_jobs([]);
    assert_eq!(rig.upload(0, 40), Err(Cause::Input.because("there is no job 0000000000000001")));
    assert_eq!(rig.submit(JOB, pinned(10, 0)).unwrap_err().cause, Cause::Input);
    rig.submit(JOB, spec(10)).unwrap();
    for (position, bytes) in [(0, 39), (0, 44), (0, 0), (40, 4), (u64::MAX, 40)] {
        assert_eq!(rig.upload(position, bytes).unwrap_err().cause, Cause::Protocol);
    }
    assert_eq!(rig.commit().len(), 1);
}

#[test]
fn a_full_broker_is_busy_for_new_jobs_alone() {
    let job = |id| fixtures::uploaded(JobId(id as u64), spec(1), &kernel(4));
    let mut rig = Rig::with_jobs((1..=UNFINISHED_JOBS).map(job));
    assert_eq!(rig.submit(JobId(0), spec(1)).unwrap_err().cause, Cause::Busy);
    assert_eq!(rig.submit(JOB, spec(1)), Ok(()));
}

#[test]
fn a_job_with_no_items_is_done_without_a_device() {
    let done = Ending::Done(Summary { tasks: 0, workers: Vec::new() });
    assert_eq!(Rig::running(spec(0)).status().phase, Phase::Ended(done));
}

#[test]
fn progress_is_told_when_it_changes() {
    let (mut rig, _) = followed();
    rig.wait(TICK);
    assert_eq!(rig.told_phase(), Phase::Running { devices: 1 });
    rig.wait(TICK);
    rig.quiet();
    rig.leave(A);
    rig.wait(TICK);
    assert_eq!(rig.told_phase(), Phase::Waiting { reasons: Vec::new() });
    rig.quiet();
}

#[test]
fn the_end_is_told_and_the_output_served_only_once_they_are_durable() {
    let (mut rig, lease) = followed();
    rig.finish(A, &lease);
    assert_eq!(rig.next(A), ToWorker::Forget(PLAN));
    rig.wait(TICK);
    assert!(rig.download(YS, 0..40).is_err());
    rig.quiet();

    rig.commit();
    assert_eq!(rig.next(A), ToWorker::Settled(lease.id));
    assert!(matches!(rig.told_phase(), Phase::Ended(Ending::Done(_))));
    for (buffer, bytes) in [(XS, 0..4), (YS, 0..44), (YS, 4..4), (99, 0..4)] {
        assert_eq!(rig.download(buffer, bytes).unwrap_err().cause, Cause::Input);
    }
    rig.download(YS, 8..40).unwrap();
    let data = Outgoing::Data(JOB, Tensor::Output, Slice { buffer: YS, bytes: 8..40 });
    assert_eq!(rig.to_submitter.pop_front(), Some(data));
    rig.quiet();
}

#[test]
fn cancelling_recalls_the_leases_and_a_result_that_crosses_it_is_dropped() {
    let (mut rig, lease) = followed();
    rig.act(|broker, now| broker.handle_cancel(SUBMITTER, JOB, now)).unwrap();
    assert_eq!(rig.next(A), ToWorker::Forget(PLAN));
    rig.finish(A, &lease);
    rig.quiet();
    assert!(matches!(rig.commit()[..], [Write::End(..)]));
    assert_eq!(rig.told_phase(), Phase::Ended(Ending::Cancelled));
    rig.quiet();
}

#[test]
fn losing_the_submitter_does_not_cancel() {
    let (mut rig, lease) = followed();
    rig.leave(SUBMITTER);
    rig.finish(A, &lease);
    assert!(matches!(rig.status().phase, Phase::Ended(Ending::Done(_))));
}

#[test]
fn a_failed_write_fails_its_job_and_acknowledges_nothing() {
    let (mut rig, lease) = followed();
    rig.finish(A, &lease);
    for (_, receipt) in std::mem::take(&mut rig.writes) {
        rig.act(|broker, now| broker.handle_written(receipt, Err("the disk is full".into()), now));
    }
    assert_eq!(rig.next(A), ToWorker::Forget(PLAN));
    let failed = Ending::Failed("the broker cannot store it: the disk is full".into());
    assert_eq!(rig.told_phase(), Phase::Ended(failed));
    assert!(rig.download(YS, 0..40).is_err());
    rig.quiet();
}

#[test]
fn an_input_that_cannot_be_read_fails_a_job_that_still_needs_it() {
    let (mut rig, _) = followed();
    rig.act(|broker, now| broker.handle_unreadable(JOB, "it is damaged", now));
    assert_eq!(rig.failure(), "the broker cannot read its input: it is damaged");

    let (mut rig, lease) = followed();
    rig.finish(A, &lease);
    rig.act(|broker, now| broker.handle_unreadable(JOB, "it is gone", now));
    assert!(matches!(rig.status().phase, Phase::Ended(Ending::Done(_))));
}

#[test]
fn results_are_kept_for_a_week_which_a_restart_does_not_begin_again() {
    let mut first = Rig::running(spec(0));
    let ended = Box::new(Ended::new("k.wgsl".into(), first.status()));
    let later = Rig::start(1, vec![Stored::Ended(ended, RETENTION / 2)]);
    for (mut rig, left) in [(first, RETENTION), (later, RETENTION / 2)] {
        rig.wait(left - SWEEP);
        assert_eq!(rig.commit(), []);
        rig.wait(SWEEP);
        assert_eq!(rig.commit(), [Write::Remove]);
        assert_eq!(rig.upload(0, 4).unwrap_err().cause, Cause::Input);
    }
}

#[test]
fn a_job_whose_upload_stops_for_a_day_fails() {
    let mut rig = Rig::with_jobs([]);
    rig.submit(JOB, spec(10)).unwrap();
    rig.wait(UPLOAD_PATIENCE - SWEEP);
    rig.upload(0, 40).unwrap();
    rig.wait(UPLOAD_PATIENCE - SWEEP);
    assert_eq!(rig.commit().len(), 2);
    rig.wait(SWEEP);
    assert_eq!(rig.failure(), "its inputs stopped arriving");
}
