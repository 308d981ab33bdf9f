//! A process whose output can be waited on, and which is killed when it is dropped.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, Signal, System};

use super::REMEDY;

/// The longest that a test waits for anything. Only a test that fails comes near it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy)]
enum Stream {
    Out,
    Error,
}

pub(crate) struct Process {
    child: Child,
    lines: Receiver<(Stream, String)>,
    so_far: Outcome,
}

/// What a process printed, and its exit status unless a signal ended it.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

fn forward(pipe: impl Read + Send + 'static, stream: Stream, lines: Sender<(Stream, String)>) {
    thread::spawn(move || {
        for line in BufReader::new(pipe).lines().map_while(Result::ok) {
            _ = lines.send((stream, line));
        }
    });
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot start {}: {error}; {REMEDY}", command.get_program().display())
        });
        let (sender, lines) = mpsc::channel();
        forward(child.stdout.take().unwrap(), Stream::Out, sender.clone());
        forward(child.stderr.take().unwrap(), Stream::Error, sender);
        Self { child, lines, so_far: Outcome::default() }
    }

    pub(crate) fn id(&self) -> Pid {
        Pid::from_u32(self.child.id())
    }

    /// Its child processes.
    pub(crate) fn children(&self) -> Vec<Pid> {
        let system = processes(ProcessesToUpdate::All);
        let children = system.processes().values().filter(|each| each.parent() == Some(self.id()));
        children.map(sysinfo::Process::pid).collect()
    }

    /// Waits for the next line, on either stream, that has `text` in it.
    #[track_caller]
    pub(crate) fn await_line(&mut self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        while let Some(line) = self.next_line(deadline) {
            if line.contains(text) {
                return line;
            }
        }
        panic!("the process ended without saying `{text}`:\n{}", self.so_far)
    }

    /// Ends its standard input, and waits until it has ended.
    #[track_caller]
    pub(crate) fn finish(&mut self) -> Outcome {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + PATIENCE;
        while self.next_line(deadline).is_some() {}
        Outcome { status: self.child.wait().unwrap().code(), ..std::mem::take(&mut self.so_far) }
    }

    /// `kill -9`
    pub(crate) fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    pub(crate) fn input(&mut self) -> &mut impl std::io::Write {
        self.child.stdin.as_mut().expect("the process has not finished")
    }

    #[track_caller]
    fn next_line(&mut self, deadline: Instant) -> Option<String> {
        let (stream, line) = match self.lines.recv_timeout(deadline - Instant::now()) {
            Ok(next) => next,
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => panic!("the process is stuck:\n{}", self.so_far),
        };
        let text = match stream {
            Stream::Out => &mut self.so_far.stdout,
            Stream::Error => &mut self.so_far.stderr,
        };
        text.extend([&line, "\n"]);
        Some(line)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            self.lines.try_iter().for_each(|(_, line)| self.so_far.stdout.extend([&line, "\n"]));
            let text = self.so_far.to_string();
            let last: Vec<_> = text.lines().rev().take(12).collect();
            last.iter().rev().for_each(|line| println!("process {}: {line}", self.id()));
        }
    }
}

fn processes(which: ProcessesToUpdate<'_>) -> System {
    let mut system = System::new().expect("this system lists its processes");
    system.refresh_processes_specifics(which, true, ProcessRefreshKind::nothing().without_tasks());
    system
}

/// Signals a process that the test started, or a child of one.
pub(crate) fn signal(id: Pid, signal: Signal) {
    let system = processes(ProcessesToUpdate::Some(&[id]));
    assert_eq!(system.process(id).expect("the process is running").kill_with(signal), Some(true));
}

/// Asks until there is an answer.
#[track_caller]
pub(crate) fn until<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(Instant::now() < deadline, "what the test waits for has not happened");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Waits until none of these processes runs.
#[track_caller]
pub(crate) fn await_gone(ids: &[Pid]) {
    assert!(!ids.is_empty(), "there is no process to wait for");
    // An orphan stays a zombie in a container whose first process reaps nothing.
    let runs = |each: &sysinfo::Process| each.status() != ProcessStatus::Zombie;
    until(|| {
        (!processes(ProcessesToUpdate::Some(ids)).processes().values().any(runs)).then_some(())
    });
}

impl Outcome {
    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{self}");
        self
    }

    /// Asserts the exit status, and an error that has all of `words` in it.
    #[track_caller]
    pub(crate) fn fails(&self, status: i32, words: &[&str]) {
        let error = self.stderr.split_once("error: ").map_or("", |(_, error)| error);
        println!("error: {}", error.trim_end());
        assert_eq!(self.status, Some(status), "{self}");
        for word in words {
            assert!(error.contains(word), "the error lacks `{word}`:\n{self}");
        }
    }

    /// The last line of standard output.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let line = self.stdout.lines().last().unwrap_or_default();
        serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}:\n{self}"))
    }

    /// The job that the summary of `run --json` is about.
    #[track_caller]
    pub(crate) fn id(&self) -> String {
        self.json()["job"].as_str().expect("the summary names the job").into()
    }

    /// A number in the summary of `run --json`.
    #[track_caller]
    pub(crate) fn count(&self, what: &str) -> u64 {
        self.json()[what].as_u64().expect("the summary has the number")
    }

    /// The names of those who computed the job, whose parts must add up to it.
    #[track_caller]
    pub(crate) fn workers(&self) -> Vec<String> {
        let summary = self.json();
        let parts = summary["workers"].as_array().unwrap();
        let items = parts.iter().map(|part| part["items"].as_u64().unwrap());
        assert_eq!(items.sum::<u64>(), self.count("items"), "{self}");
        let mut names: Vec<_> =
            parts.iter().map(|part| part["name"].as_str().unwrap().to_owned()).collect();
        names.sort();
        names
    }

    /// The notices about the kernel. Those about the pool depend on timing.
    pub(crate) fn notices(&self) -> Vec<&str> {
        let notices = self.stderr.lines().filter_map(|line| line.strip_prefix("notice: "));
        notices.filter(|notice| notice.contains(".wgsl:") || notice.contains('`')).collect()
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.stdout, self.stderr)
    }
}
