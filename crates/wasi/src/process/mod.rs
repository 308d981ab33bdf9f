//! One run as the program sees it: the calls of preview 1, and all the state behind them.

mod clock;
mod deadline;
mod descriptors;
mod memory;
mod paths;
mod scratch;
mod tree;

use bytes::Bytes;

pub(crate) use self::memory::Memory;
pub use self::tree::Inputs;
use self::{
    clock::Clock,
    deadline::{Deadline, PATIENCE},
    descriptors::Descriptors,
    scratch::{Buffer, Room},
    tree::Tree,
};
use crate::{
    Exit, HostError, Outcome, Run,
    abi::{Arguments, Call, ENTRY, Errno, HALT, HASTY_ENTRY},
};

/// The work that a call counts for, on top of the bytes that it copies.
const CALL_WORK: u64 = 4 << 10;

/// The kinds of trap that every engine can tell apart.
#[derive(Clone, Copy)]
pub(crate) enum Crash {
    Abort,
    Arithmetic,
    Pointer,
}

/// Why a call did not succeed.
enum Failure {
    /// The program is told, and goes on.
    Errno(Errno),
    /// The run is over.
    End(End),
}

enum End {
    Exit(Exit),
    Failed(HostError),
    /// Hasty code has met a NaN.
    StartAgain,
}

impl From<Exit> for Failure {
    fn from(exit: Exit) -> Self {
        Self::End(End::Exit(exit))
    }
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        Self::End(End::Failed(error))
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

type Answer<T = ()> = Result<T, Failure>;

/// Runs a program, by way of its hasty entry if it has one, and once more if that did not do.
///
/// `attempt` calls the named export of a fresh instance, and says how it trapped, if it did.
pub(crate) fn run(
    run: &Run,
    mut expired: Box<dyn FnMut() -> bool>,
    mut hasty: bool,
    attempt: impl Fn(Process, &str) -> Result<(Process, Option<Crash>), HostError>,
) -> Result<Outcome, HostError> {
    loop {
        let entry = if hasty { HASTY_ENTRY } else { ENTRY };
        let (mut process, crash) = attempt(Process::new(run.clone(), expired), entry)?;
        if let Some(outcome) = process.finish(crash, hasty)? {
            return Ok(outcome);
        }
        (expired, hasty) = (process.deadline.expired, false);
    }
}

pub(crate) struct Process {
    arguments: Vec<Bytes>,
    stdin: Bytes,
    /// Standard output and standard error.
    streams: [Buffer; 2],
    output_bytes: u64,
    room: Room,
    tree: Tree,
    descriptors: Descriptors,
    clock: Clock,
    random: blake3::OutputReader,
    deadline: Deadline,
    end: Option<End>,
}

impl Process {
    fn new(run: Run, expired: Box<dyn FnMut() -> bool>) -> Self {
        let room = Room::new(run.output_bytes);
        let mut random = blake3::Hasher::new();
        random.update(&run.seed.to_le_bytes()).update(&run.item.to_le_bytes());
        Self {
            arguments: run.arguments,
            stdin: run.stdin,
            streams: [Buffer::new(&room), Buffer::new(&room)],
            output_bytes: run.output_bytes,
            tree: Tree::new(run.files, run.file, room.clone()),
            room,
            descriptors: Descriptors::new(),
            clock: Clock::default(),
            random: random.finalize_xof(),
            deadline: Deadline::new(expired),
            end: None,
        }
    }

    /// The module's one import.
    pub(crate) fn call(&mut self, memory: &mut dyn Memory, call: u32, with: Arguments) -> i32 {
        let call = Call::numbered(call).expect("the rewrite wrote this number");
        match self.spend(CALL_WORK).and_then(|()| self.dispatch(memory, call, with)) {
            Ok(()) => 0,
            Err(Failure::Errno(errno)) => errno as i32,
            Err(Failure::End(end)) => {
                self.end = Some(end);
                HALT
            }
        }
    }

    /// The outcome, unless it is a hasty attempt's and cannot be trusted.
    fn finish(&mut self, crash: Option<Crash>, hasty: bool) -> Result<Option<Outcome>, HostError> {
        let exit = match (self.end.take(), crash) {
            // The trap that followed was our own.
            (Some(End::Exit(exit)), _) => exit,
            (Some(End::Failed(error)), _) => return Err(error),
            (Some(End::StartAgain), _) => return Ok(None),
            (None, None) => Exit::Code(0),
            (None, Some(Crash::Abort)) => Exit::Trap("aborted".into()),
            // These can strike between a NaN and the audit that would have found it.
            (None, Some(_)) if hasty => return Ok(None),
            (None, Some(Crash::Arithmetic)) => {
                Exit::Trap("integer division by zero or overflow".into())
            }
            (None, Some(Crash::Pointer)) => Exit::Trap("invalid memory access or call".into()),
        };
        let [stdout, stderr] = self.streams.each_mut().map(Buffer::take);
        Ok(Some(Outcome { exit, stdout, stderr, files: self.tree.take_files() }))
    }

    fn spend(&mut self, work: u64) -> Answer {
        Ok(self.deadline.spend(work)?)
    }

    fn dispatch(&mut self, memory: &mut dyn Memory, call: Call, with: Arguments) -> Answer {
        use Call::*;
        let [a, b, c, d, e, f, g] = with;
        match call {
            args_get => self.write_arguments(memory, a, b),
            args_sizes_get => {
                let bytes = self.arguments.iter().map(|argument| argument.len() as u64 + 1).sum();
                memory.write_u32(a, self.arguments.len() as u64)?;
                memory.write_u32(b, bytes)
            }
            environ_get | sched_yield => Ok(()),
            environ_sizes_get => memory.write_u32(a, 0).and(memory.write_u32(b, 0)),
            clock_res_get => memory.write_words(b, [Clock::resolution(a)?]),
            clock_time_get => memory.write_words(b, [self.clock.read(a)?]),
            poll_oneoff => self.poll(memory, a, b, c, d),
            random_get => self.write_random(memory, a, b),
            proc_exit => Err(Exit::Code(a as u32).into()),

            fd_read => self.read(memory, a, (b, c), None, d),
            fd_pread => self.read(memory, a, (b, c), Some(d), e),
            fd_write => self.write(memory, a, (b, c), None, d),
            fd_pwrite => self.write(memory, a, (b, c), Some(d), e),
            fd_seek => memory.write_words(d, [self.descriptors.get(a)?.seek(b as i64, c)?]),
            fd_tell => memory.write_words(b, [self.descriptors.get(a)?.seek(0, 1)?]),
            fd_close => self.descriptors.remove(a).map(drop),
            fd_renumber => self.descriptors.renumber(a, b),
            fd_advise | fd_datasync | fd_sync | fd_filestat_set_times => {
                self.descriptors.get(a).map(drop)
            }
            fd_fdstat_get => memory.write_words(b, self.descriptors.get(a)?.status()),
            fd_fdstat_set_flags => self.descriptors.get(a).map(|open| open.flags = b as u16),
            fd_filestat_get => memory.write_words(b, self.descriptors.get(a)?.object.stat()),
            fd_filestat_set_size => self.resize(a, |_| b),
            fd_allocate => self.resize(a, |size| size.max(b.saturating_add(c))),
            fd_prestat_get => {
                memory.write_words(b, [(self.descriptors.preopen(a)?.len() as u64) << 32])
            }
            fd_prestat_dir_name => match self.descriptors.preopen(a)? {
                name if name.len() as u64 <= c => memory.write(b, name.as_bytes()),
                _ => Err(Errno::NameTooLong.into()),
            },
            fd_readdir => self.list(memory, a, (b, c), d, e),

            path_open => self.open(memory, [a, b, c], [d, e, f], g),
            path_filestat_get => memory.write_words(d, self.find(memory, [a, b, c])?.stat()),
            path_filestat_set_times => self.find(memory, [a, b, c]).map(drop),
            path_readlink => self.find(memory, [a, b, c]).and(Err(Errno::Invalid.into())),
            path_create_directory => self.tree.create_folder(self.resolve(memory, [a, b, c])?),
            path_remove_directory => self.tree.remove(&self.resolve(memory, [a, b, c])?, true),
            path_unlink_file => self.tree.remove(&self.resolve(memory, [a, b, c])?, false),
            path_rename => {
                let (from, to) =
                    (self.resolve(memory, [a, b, c])?, self.resolve(memory, [d, e, f])?);
                // A folder takes all that is in it along, which may be a lot.
                self.spend(PATIENCE)?;
                self.tree.rename(&from, &to)
            }

            fd_fdstat_set_rights | path_link | path_symlink | proc_raise | sock_accept
            | sock_recv | sock_send | sock_shutdown => Err(Errno::Unsupported.into()),

            OutOfFuel => match self.deadline.refuel(a, (b as u32).checked_sub(1))? {
                true => Ok(()),
                false => Err(Errno::Unsupported.into()),
            },
            StackLimit => Err(Exit::Trap("stack overflow".into()).into()),
            GrowthRefused => Err(HostError::OutOfMemory.into()),
            StartAgain => Err(Failure::End(End::StartAgain)),
        }
    }

    fn write_arguments(&mut self, memory: &mut dyn Memory, list: u64, text: u64) -> Answer {
        let mut end = text;
        for (index, argument) in (0..).zip(&self.arguments) {
            memory.write_u32(list + 4 * index, end)?;
            memory.write(end, argument)?;
            memory.write(end + argument.len() as u64, &[0])?;
            end += argument.len() as u64 + 1;
        }
        self.spend(end - text)
    }

    fn write_random(&mut self, memory: &mut dyn Memory, address: u64, length: u64) -> Answer {
        memory.check(address, length)?;
        let mut chunk = [0; 1024];
        for done in (0..length).step_by(chunk.len()) {
            let chunk = &mut chunk[..(length - done).min(1024) as usize];
            self.random.fill(chunk);
            memory.write(address + done, chunk)?;
            self.spend(chunk.len() as u64)?;
        }
        Ok(())
    }
}
