//! The store on a real disk.

mod invites;
mod streams;

use std::{fs, ops::Range, time::Duration};

use pitchin_core::{
    JobSpec, Reflection,
    access::InviteId,
    blob::{Blob, Digest},
    fold::{Fold, FoldOp, Repeat},
    id::{BufferIndex, PlanId, WorkerId},
    job::{Contribution, Ending, Phase, Ready, Status, Summary},
    layout::{Member, Scalar, Type},
    plan::{Items, Return},
    reflection::{Fault, FaultKind, Usage},
    task::{Tally, TaskResult},
    wire::Brief,
};
use tempfile::TempDir;

use super::*;
use crate::{
    fixtures::{self, SCALE, TOTAL, XS, YS, kernel, spec, spec_with_total},
    record::{Chunk, Ended, Fingerprint, Unfinished, Write, Written},
};

/// A row of this many bytes is kept in a file.
const LARGE: usize = 256 << 10;

struct Disk {
    writer: Writer,
    reader: Reader,
    /// What the store held when it was opened.
    jobs: Vec<Stored>,
    folder: TempDir,
}

impl Disk {
    fn new() -> Self {
        Self::open(tempfile::tempdir().unwrap())
    }

    fn open(folder: TempDir) -> Self {
        let (writer, reader, mut jobs) = open(folder.path(), Durability::Synced).unwrap();
        for job in &mut jobs {
            if let Stored::Ended(_, age) = job {
                *age = Duration::ZERO;
            }
        }
        Self { writer, reader, jobs, folder }
    }

    fn close(self) -> TempDir {
        self.folder
    }

    fn reopen(self) -> Self {
        Self::open(self.close())
    }

    /// Commits writes that must succeed, and returns what the last one stored.
    fn commit(&mut self, job: &Unfinished, writes: &[Write]) -> Written {
        let writes: Vec<_> = writes.iter().map(|write| (job.id, write)).collect();
        let outcomes: Result<Vec<_>, _> = self.writer.commit(&writes).into_iter().collect();
        outcomes.unwrap().pop().unwrap()
    }

    /// Creates a job with these inputs.
    fn create(&mut self, job: &mut Unfinished, inputs: &[(BufferIndex, &[u8])]) {
        let mut writes = vec![Write::Create(brief(job), job.spec.clone().into(), job.owner)];
        for (buffer, bytes) in inputs {
            let chunk = chunk(&mut writes, Tensor::Input, *buffer, 0, bytes);
            job.inputs = job.inputs.then(chunk.hash);
            writes.push(Write::Input(chunk));
        }
        self.commit(job, &writes);
    }

    /// Keeps the result of a task: the body of each returned buffer.
    fn deliver(&mut self, job: &mut Unfinished, task: Items, bodies: &[&[u8]]) {
        let outputs = bodies.iter().map(|body| Bytes::copy_from_slice(body)).collect();
        self.keep(job, task, TaskResult { outputs, ..TaskResult::default() });
    }

    fn keep(&mut self, job: &mut Unfinished, task: Items, result: TaskResult) {
        let (mut writes, mut chunks) = (Vec::new(), Vec::new());
        let returned = job.plan.returned().zip(&result.outputs);
        for ((index, buffer), bytes) in returned.filter(|(_, bytes)| !bytes.is_empty()) {
            let (tensor, start) = match buffer.returns(&task) {
                Return::Rows(rows) => (Tensor::Output, rows.start),
                _ => (Tensor::Copy(task.start), 0),
            };
            chunks.push(chunk(&mut writes, tensor, index, start, bytes));
        }
        job.done.insert(task.clone());
        job.tasks += 1;
        job.delivered += chunks.iter().map(|chunk| chunk.slice.size()).sum::<u64>();
        let (by, items) = ((WorkerId(u64::MAX), 1), job.done.iter().cloned().flatten().count());
        let contribution =
            Contribution { name: "ada".into(), device: "gpu".into(), items: items as u64 };
        job.contributions.insert(by, contribution.clone());
        let (tasks, tallies) = (vec![task], Vec::from_iter(result.tally));
        writes.push(Write::Results { by, contribution, tasks, tallies, chunks });
        self.commit(job, &writes);
    }

    fn stray(&mut self, job: &mut Unfinished, kind: FaultKind, buffer: BufferIndex) {
        job.plan
            .revise(job.spec.kernels(), Fault { kind, pass: 0, binding: Some(buffer), line: 9 });
        job.revision += 1;
        let restart = kind == FaultKind::StrayWritten;
        if restart {
            (job.done, job.delivered, job.tasks, job.contributions) = Default::default();
        }
        self.commit(job, &[Write::Revise { brief: brief(job), restart }]);
    }

    fn end(&mut self, job: &Unfinished, ending: Ending) -> Ended {
        let (items, phase, ready) = (job.plan.items, Phase::Ended(ending), Ready::default());
        let status = Status {
            job: job.id,
            items,
            done: items,
            revision: job.revision,
            ready,
            notices: Vec::new(),
            phase,
        };
        let fingerprint = Some(Fingerprint { spec: Digest([1; 32]), inputs: job.inputs });
        let record = Ended { fingerprint, ..Ended::new(job.spec.name.clone(), status) };
        let written = self.commit(job, &[Write::End(brief(job), record.into())]);
        let Written::Ended(mut ended) = written else { panic!("{written:?}") };
        for (slice, bytes) in ended.small_outputs.drain(..) {
            assert_eq!(bytes, self.reader.read(job.id, Tensor::Output, &slice).unwrap());
        }
        *ended
    }

    fn finish(&mut self, job: &Unfinished) -> Ended {
        let workers = job.contributions.values().cloned().collect();
        self.end(job, Ending::Done(Summary { tasks: job.tasks, workers }))
    }

    fn input(&self, job: &Unfinished, bytes: Range<u64>) -> Result<Bytes, StoreError> {
        self.reader.read(job.id, Tensor::Input, &Slice { buffer: XS, bytes })
    }

    fn output(&self, job: JobId, buffer: BufferIndex, bytes: Range<u64>) -> Bytes {
        self.reader.read(job, Tensor::Output, &Slice { buffer, bytes }).unwrap()
    }

    fn file(&self, bytes: &[u8]) -> PathBuf {
        self.folder.path().join("blobs").join(blake3::hash(bytes).to_string())
    }

    /// Asserts that the blob files are those of these bytes, and no others.
    #[track_caller]
    fn has_files(&self, blobs: &[&[u8]]) {
        assert_eq!(fs::read_dir(self.folder.path().join("blobs")).unwrap().count(), blobs.len());
        assert!(blobs.iter().all(|bytes| self.file(bytes).exists()));
    }
}

fn database(folder: &TempDir) -> Connection {
    Connection::open(folder.path().join("pitchin.db")).unwrap()
}

fn job(id: u64, spec: JobSpec, kernel: &Reflection) -> Unfinished {
    fixtures::uploaded(JobId(id), spec, kernel)
}

fn brief(job: &Unfinished) -> Arc<Brief> {
    let (id, spec) = (PlanId { job: job.id, revision: job.revision }, &job.spec);
    let (name, kernels) = (spec.name.clone(), spec.kernels().into());
    Arc::new(Brief { id, name, kernels, plan: job.plan.clone(), timeout: spec.timeout })
}

/// The chunk for `bytes`, with the write of its file added to `writes` if it needs one.
fn chunk(writes: &mut Vec<Write>, tensor: Tensor, buffer: usize, at: u64, bytes: &[u8]) -> Chunk {
    let slice = Slice { buffer, bytes: at..at + bytes.len() as u64 };
    let (chunk, apart) = Chunk::new(tensor, slice, Blob::new(Bytes::copy_from_slice(bytes)));
    writes.extend(apart.map(Write::Blob));
    chunk
}

/// A job of two large rows.
fn large_job(id: u64) -> Unfinished {
    job(id, spec(2), &kernel(LARGE as u32))
}

/// Leaves jobs in every state, with every role and every fold, and returns them oldest first.
fn history(disk: &mut Disk) -> Vec<Stored> {
    let mut wide = kernel(4);
    let ops =
        [FoldOp::AddOrSubtract, FoldOp::Min, FoldOp::Max, FoldOp::And, FoldOp::Or, FoldOp::Xor];
    let arrays = || vec![Repeat { len: Some(1), stride: 4 }];
    let folds = ops.map(|op| Fold { offset: 0, arrays: arrays(), op, signed: true });
    wide.bindings[TOTAL].usage.folds = Some(folds.into());
    wide.bindings[SCALE].usage = Usage::default();
    let mut stated = JobSpec { task_size: Some(2), ..spec(4) };
    let pipeline = fixtures::pipeline(&mut stated);
    pipeline.groups[0].passes[0].grid = Some(vec![4]);
    let program = &mut pipeline.kernels[0];
    (program.entry, program.overrides) = (Some("main".into()), [("k".into(), 0.1)].into());
    let mut uploading =
        Unfinished { uploaded: 0, owner: Some(InviteId(u32::MAX)), ..job(u64::MAX, stated, &wide) };
    disk.create(&mut uploading, &[]);

    let mut jobs = [6, 5, 4, 3, 2].map(|id| job(id, spec_with_total(4), &kernel(4)));
    for job in &mut jobs {
        disk.create(job, &[(XS, &[1; 16]), (SCALE, &[2; 4]), (TOTAL, &[1, 0, 0, 0])]);
        disk.deliver(job, 2..4, &[&[4; 8], &[2, 0, 0, 0]]);
    }
    let [mut running, mut joined, mut done, failed, cancelled] = jobs;
    disk.stray(&mut running, FaultKind::StrayRead, XS);
    disk.stray(&mut joined, FaultKind::StrayWritten, YS);
    disk.deliver(&mut done, 0..2, &[&[3; 8], &[4, 0, 0, 0]]);
    let ended = [
        disk.finish(&done),
        disk.end(&failed, Ending::Failed("it broke".into())),
        disk.end(&cancelled, Ending::Cancelled),
    ];
    let unfinished = [uploading, running, joined].map(|job| Stored::Unfinished(job.into()));
    let ended = ended.map(|ended| Stored::Ended(ended.into(), Duration::ZERO));
    unfinished.into_iter().chain(ended).chain(streams::history(disk)).collect()
}

#[test]
fn reopening_gives_back_every_job_as_it_was_left() {
    let mut disk = Disk::new();
    let jobs = history(&mut disk);
    let disk = disk.reopen();
    assert_eq!(disk.jobs, jobs);
    assert_eq!(disk.output(JobId(4), YS, 6..10), [3, 3, 4, 4][..]);
}

/// `format2.sql` is a dump of the histories, and is never edited. If this fails, stores in use
/// would no longer open: give a new field a default, or raise [`FORMAT`] and migrate.
#[test]
fn a_store_of_format_2_opens_and_its_jobs_go_on() {
    let folder = tempfile::tempdir().unwrap();
    database(&folder).execute_batch(include_str!("format2.sql")).unwrap();
    let (mut old, mut new) = (Disk::open(folder), Disk::new());
    assert_eq!(old.jobs, history(&mut new));
    assert_eq!(old.invites().all().unwrap(), invites::history(&new));

    let schema = |disk: &Disk| {
        let select = "SELECT group_concat(sql, char(10) ORDER BY name) FROM sqlite_schema";
        let sql: String = database(&disk.folder).query_one(select, [], |row| row.get(0)).unwrap();
        let code = sql.lines().map(|line| line.split_once("--").map_or(line, |(code, _)| code));
        code.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(schema(&old), schema(&new));

    let Stored::Unfinished(mut running) = old.jobs.remove(1) else { panic!("it has ended") };
    old.deliver(&mut running, 0..2, &[&[3; 8], &[4, 0, 0, 0]]);
    old.finish(&running);
    for job in [running.id, JobId(4)] {
        assert_eq!(old.output(job, YS, 0..16), [[3; 8], [4; 8]].concat());
        assert_eq!(old.output(job, TOTAL, 0..4), [7, 0, 0, 0][..]);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let folder = Disk::new().close();
    database(&folder).pragma_update(None, "user_version", 3).unwrap();
    assert_eq!(
        open(folder.path(), Durability::Synced).err().unwrap().to_string(),
        "the store has format 3, and this Pitchin reads format 2"
    );
}

#[test]
fn an_ended_job_ages_while_the_broker_is_down() {
    let (mut disk, mut job) = (Disk::new(), large_job(1));
    disk.create(&mut job, &[]);
    disk.end(&job, Ending::Cancelled);
    let folder = disk.close();
    database(&folder).execute("UPDATE jobs SET ended_at = ended_at - 1000", []).unwrap();
    let (_, _, jobs) = open(folder.path(), Durability::Synced).unwrap();
    assert!(matches!(jobs[..], [Stored::Ended(_, age)] if (1000..2000).contains(&age.as_secs())));
}

#[test]
fn copies_fold_onto_the_starting_value_and_a_wrap_is_noticed() {
    let (mut disk, mut job) = (Disk::new(), job(1, spec_with_total(2), &kernel(4)));
    disk.create(&mut job, &[(TOTAL, &u32::MAX.to_le_bytes())]);
    disk.deliver(&mut job, 1..2, &[&[0; 4], &[5, 0, 0, 0]]);
    disk.deliver(&mut job, 0..1, &[&[0; 4], &[3, 0, 0, 0]]);
    let Ended { status, .. } = disk.finish(&job);
    assert_eq!(disk.output(job.id, TOTAL, 0..4), [7, 0, 0, 0][..]);
    assert_eq!(status.ready.bytes, [0, 8, 0, 4]);
    assert_eq!(
        status.notices,
        ["a sum in `total` passed 32 bits and wrapped around, as on one GPU"]
    );
}

#[test]
fn bytes_that_no_task_returns_are_carried_over_from_the_start() {
    let mut kernel = kernel(4);
    let members = vec![
        Member { name: "count".into(), offset: 0, ty: Type::Scalar(Scalar::U32) },
        Member { name: "rows".into(), offset: 4, ty: kernel.bindings[YS].ty.clone() },
    ];
    kernel.bindings[YS].ty = Type::Struct { name: "List".into(), members, size: 8 };
    let mut spec = spec(2);
    fixtures::pipeline(&mut spec).buffers.get_mut("xs").unwrap().output = true;
    let mut disk = Disk::new();
    for (id, header) in [(1, 0), (2, 9)] {
        fixtures::pipeline(&mut spec).buffers.get_mut("ys").unwrap().input = header > 0;
        let mut job = job(id, spec.clone(), &kernel);
        disk.create(&mut job, &[(XS, &[1; 8][..]), (YS, &[9; 12])][..id as usize]);
        disk.deliver(&mut job, 0..2, &[&[2; 8]]);
        disk.finish(&job);
        assert_eq!(disk.output(job.id, XS, 0..8), [1; 8][..]);
        assert_eq!(disk.output(job.id, YS, 0..12), [[header; 4], [2; 4], [2; 4]].concat());
    }
}

#[test]
fn a_file_stays_exactly_as_long_as_some_job_holds_it() {
    let (xs, rows, void) = (&vec![1; 2 * LARGE][..], &vec![2; 2 * LARGE][..], &vec![3; LARGE][..]);
    let (mut disk, mut first, mut second) = (Disk::new(), large_job(1), large_job(2));
    disk.create(&mut first, &[(XS, xs)]);
    disk.create(&mut second, &[(XS, xs)]);
    disk.deliver(&mut first, 0..1, &[void]);
    disk.has_files(&[xs, void]);
    disk.stray(&mut first, FaultKind::StrayWritten, YS);
    disk.has_files(&[xs]);

    // The part of a task that never finished.
    disk.commit(&first, &[Write::Blob(Blob::new(void.to_vec().into()))]);
    disk.deliver(&mut first, 0..1, &[rows]);
    disk.finish(&first);
    disk.has_files(&[xs, rows]);
    disk.end(&second, Ending::Cancelled);
    disk.has_files(&[rows]);
    assert_eq!(disk.output(first.id, YS, 0..rows.len() as u64), rows);
    disk.commit(&first, &[Write::Remove]);
    disk.has_files(&[]);
    assert_eq!(disk.reopen().jobs.len(), 1);
}

#[test]
fn a_file_that_one_job_drops_and_another_takes_up_in_one_commit_stays() {
    let (mut disk, xs) = (Disk::new(), vec![1; 2 * LARGE]);
    disk.create(&mut large_job(1), &[(XS, &xs)]);
    let blob = Write::Blob(Blob::new(xs.clone().into()));
    disk.writer.commit(&[(JobId(1), &Write::Remove), (JobId(2), &blob)]);
    disk.has_files(&[&xs]);
}

#[test]
fn what_a_crash_left_behind_is_removed_at_the_start_and_nothing_else() {
    let (mut disk, xs) = (Disk::new(), vec![1; 2 * LARGE]);
    disk.create(&mut large_job(1), &[(XS, &xs)]);
    let orphan = disk.file(b"orphan");
    let files = [orphan.with_file_name(".tmpAb12Cd"), orphan.with_file_name("notes.txt"), orphan];
    files.iter().for_each(|path| fs::write(path, "orphan").unwrap());
    let disk = disk.reopen();
    assert_eq!(files.map(|path| path.exists()), [false, true, false]);
    assert!(disk.file(&xs).exists());
}

#[test]
fn damaged_or_missing_bytes_are_an_error_and_never_an_answer() {
    let (mut disk, xs) = (Disk::new(), vec![1; 2 * LARGE]);
    let (mut large, mut small) = (large_job(1), job(2, spec(2), &kernel(4)));
    disk.create(&mut large, &[(XS, &xs)]);
    disk.create(&mut small, &[(XS, &[1; 8])]);
    assert!(matches!(disk.input(&small, 4..12), Err(StoreError::Missing)));

    let flip = "UPDATE chunks SET bytes = x'0101010101010100' WHERE job = 2";
    database(&disk.folder).execute(flip, []).unwrap();
    assert!(matches!(disk.input(&small, 0..4), Err(StoreError::Damaged(_))));
    fs::write(disk.file(&xs), &xs[1..]).unwrap();
    assert!(matches!(disk.input(&large, 0..4), Err(StoreError::Damaged(_))));
    fs::remove_file(disk.file(&xs)).unwrap();
    assert!(matches!(disk.input(&large, 0..4), Err(StoreError::File { .. })));
}

#[test]
fn a_gap_between_results_is_not_read_across() {
    let (mut disk, mut job) = (Disk::new(), job(1, spec(3), &kernel(4)));
    disk.create(&mut job, &[]);
    disk.deliver(&mut job, 0..1, &[&[1; 4]]);
    disk.deliver(&mut job, 2..3, &[&[3; 4]]);
    for bytes in [0..12, 4..8, 4..12] {
        let read = disk.reader.read(job.id, Tensor::Output, &Slice { buffer: YS, bytes });
        assert!(matches!(read, Err(StoreError::Missing)));
    }
}

#[test]
fn a_failed_write_spoils_its_own_job_and_no_other() {
    let (mut disk, [mut bad, mut good]) = (Disk::new(), [1, 2].map(large_job));
    disk.create(&mut bad, &[]);
    disk.create(&mut good, &[]);
    let [undone, blocked, kept] = [1, 2, 3].map(|byte| vec![byte; LARGE]);
    fs::create_dir(disk.file(&blocked)).unwrap();
    let blobs = [&undone, &kept, &blocked].map(|it| Write::Blob(Blob::new(it.clone().into())));
    let writes: Vec<_> = [bad.id, good.id, bad.id].into_iter().zip(&blobs).collect();
    let outcomes = disk.writer.commit(&writes);
    assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), [false, true, false]);
    fs::remove_dir(disk.file(&blocked)).unwrap();
    disk.has_files(&[&kept]);

    // A later write may depend on the lost ones, so it must not be acknowledged.
    let later = disk.writer.commit(&[(bad.id, &Write::Barrier), (good.id, &Write::Barrier)]);
    assert_eq!(later, outcomes[..2]);
    disk.commit(&bad, &[Write::Remove]);
    assert_eq!(disk.reopen().jobs.len(), 1);
}
