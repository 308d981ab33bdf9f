//! Results that are put in order as they come, and what a job keeps when it does not finish.

use pitchin_core::{
    command::{Command, Feed, Way},
    records::{self, Marks},
    spec::Work,
    task::{Failure, Verdict},
};

use super::*;
use crate::fixtures::{search, sweep};

impl Disk {
    /// Keeps a task that appended these entries.
    fn append(&mut self, job: &mut Unfinished, task: Items, entries: &[u8]) {
        let tally =
            Tally { items: task.end - task.start, entries: entries.len() as u64, failures: 0 };
        let list = entries.iter().flat_map(|&entry| [entry; 4]).collect();
        self.keep(job, task, TaskResult { fault: None, tally: Some(tally), outputs: vec![list] });
    }

    /// Keeps one item of a sweep, whose row and total are its number, or which has failed.
    fn item(&mut self, job: &mut Unfinished, item: u8, verdict: Option<Verdict>) {
        let tally = Some(Tally { items: 1, ..Tally::default() });
        let outputs = vec![vec![item; 4].into(), u64::from(item).to_le_bytes().to_vec().into()];
        let failure = verdict.map(|verdict| Failure::new(item.into(), verdict, b"why"));
        let result = failure.map(|failure| TaskResult::failed(&job.plan, &failure));
        let task = item.into()..u64::from(item) + 1;
        self.keep(job, task, result.unwrap_or(TaskResult { fault: None, tally, outputs }));
    }

    fn advance(&mut self, job: &mut Unfinished) -> Option<Failure> {
        let written = self.commit(job, &[Write::Advance(brief(job))]);
        let Written::Ready(ready, failure) = written else { panic!("{written:?}") };
        job.ready = ready;
        failure
    }
}

fn created(disk: &mut Disk, id: u64, (spec, kernel): (JobSpec, Reflection)) -> Unfinished {
    let mut job = job(id, spec, &kernel);
    let inputs: Vec<_> =
        job.plan.uploads(0).map(|it| (it.buffer, vec![0; it.size() as usize])).collect();
    disk.create(
        &mut job,
        &Vec::from_iter(inputs.iter().map(|(index, bytes)| (*index, &bytes[..]))),
    );
    job
}

/// Leaves a job of each kind that streams.
pub(super) fn history(disk: &mut Disk) -> Vec<Stored> {
    let mut searching = created(disk, 11, search(9, Some(3)));
    disk.append(&mut searching, 0..2, &[1]);
    disk.append(&mut searching, 5..9, &[2, 3]);
    disk.advance(&mut searching);

    let mut failed = created(disk, 12, (sweep(3), kernel(4)));
    disk.item(&mut failed, 0, Some(Verdict::TimedOut(Duration::from_secs(1))));
    let failure = disk.advance(&mut failed).unwrap();
    let failed = disk.end(&failed, Ending::ItemFailed(failure));

    let feed = Feed::Records(Way::Line { before: 7 }, Marks::new([20, 30].into_iter()));
    let (arguments, memory_bytes) = (vec!["tool".into()], 1 << 20);
    let command = Command {
        arguments,
        feed,
        seed: 5,
        memory_bytes,
        module_bytes: 8,
        files_bytes: 0,
        label_bytes: 3,
    };
    let program = created(disk, 13, (JobSpec::new("tool.wasm", Work::Command(command)), kernel(4)));
    let sweeping = created(disk, 14, (sweep(3), kernel(4)));

    let [searching, program, sweeping] =
        [searching, program, sweeping].map(|it| Stored::Unfinished(it.into()));
    vec![searching, Stored::Ended(failed.into(), Duration::ZERO), program, sweeping]
}

#[test]
fn entries_join_in_the_order_of_their_items_across_a_restart_and_stop_at_those_wanted() {
    let mut disk = Disk::new();
    let mut job = created(&mut disk, 1, search(9, Some(3)));
    disk.append(&mut job, 4..6, &[3, 4]);
    disk.append(&mut job, 0..1, &[1]);
    disk.advance(&mut job);
    assert_eq!((job.ready.items, job.ready.bytes[YS]), (1, 4));

    let mut disk = disk.reopen();
    disk.append(&mut job, 6..9, &[5]);
    disk.append(&mut job, 1..4, &[2]);
    disk.advance(&mut job);
    assert_eq!((job.ready.items, job.ready.entries, job.ready.bytes[YS]), (6, 3, 12));
    assert_eq!(disk.finish(&job).status.ready, job.ready);
    assert_eq!(disk.output(job.id, YS, 0..12), [[1; 4], [2; 4], [3; 4]].concat());
}

#[test]
fn the_first_item_to_fail_is_the_one_named_whichever_came_first() {
    for keep_going in [false, true] {
        let mut disk = Disk::new();
        let mut job = created(&mut disk, 1, (JobSpec { keep_going, ..sweep(5) }, kernel(4)));
        for item in [3, 4, 2, 1] {
            disk.item(&mut job, item, (item % 2 == 1).then_some(Verdict::Exit(item.into())));
            assert_eq!((disk.advance(&mut job), job.ready.items), (None, 0));
        }
        disk.item(&mut job, 0, None);
        let failures = [1, 3].map(|item| Failure::new(item.into(), Verdict::Exit(item), b"why"));
        let named = disk.advance(&mut job);
        if keep_going {
            assert_eq!((named, job.ready.items, job.ready.failures), (None, 5, 2));
            let index = job.plan.buffers.len() - 1;
            assert_eq!(
                disk.output(job.id, index, 0..job.ready.bytes[index]),
                records::framed(failures)
            );
            disk.finish(&job);
            assert_eq!(disk.output(job.id, TOTAL, 0..8), 6u64.to_le_bytes()[..]);
        } else {
            assert_eq!((named.as_ref(), job.ready.items), (Some(&failures[0]), 2));
        }
    }
}

#[test]
fn a_snapshot_and_a_cancelled_job_hold_just_the_first_items() {
    let mut disk = Disk::new();
    let mut job = created(&mut disk, 1, (sweep(9), kernel(4)));
    [0, 1, 2, 4].into_iter().for_each(|item| disk.item(&mut job, item, None));
    for _ in 0..2 {
        let written = disk.commit(&job, &[Write::Snapshot(brief(&job), true)]);
        assert!(matches!(written, Written::Ready(ready, _) if ready.bytes[..4] == [0, 12, 0, 8]));
    }
    [3, 7].into_iter().for_each(|item| disk.item(&mut job, item, None));
    let ready = disk.end(&job, Ending::Cancelled).status.ready;
    assert_eq!((ready.items, ready.bytes[YS]), (5, 20));

    let read =
        |tensor, buffer, bytes| disk.reader.read(job.id, tensor, &Slice { buffer, bytes }).ok();
    assert_eq!(read(Tensor::Snapshot(3), TOTAL, 0..8).unwrap(), 3u64.to_le_bytes()[..]);
    assert_eq!(read(Tensor::Output, TOTAL, 0..8).unwrap(), 10u64.to_le_bytes()[..]);
    assert_eq!((read(Tensor::Output, YS, 28..32), read(Tensor::Input, XS, 0..4)), (None, None));
}
