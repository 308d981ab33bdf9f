//! A job with its files, in a folder of its own.

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use super::{Device, Outcome, Process, assert_words, npy, pitchin, program, to_bytes, to_words};

/// A kernel in workgroups of 64, whose body has `id`, `i`, `lane` and `group`. Each of the
/// `declarations` that begins a line with a buffer gets the next binding.
pub(crate) fn kernel(declarations: &str, body: &str) -> String {
    let mut bindings = 0..;
    let declarations = declarations.lines().map(str::trim).map(|line| {
        match line.starts_with("var<storage") || line.starts_with("var<uniform") {
            true => format!("@group(0) @binding({}) {line}\n", bindings.next().unwrap()),
            false => format!("{line}\n"),
        }
    });
    format!(
        "{}@compute @workgroup_size(64)\n\
         fn main(@builtin(global_invocation_id) id: vec3u, @builtin(workgroup_id) group: vec3u, \
         @builtin(local_invocation_index) lane: u32) {{\nlet i = id.x;\n{body}\n}}\n",
        declarations.collect::<String>()
    )
}

/// Commands run in its folder. Outputs go to `out` there, and scratch files to `tmp`.
pub(crate) struct Job {
    folder: TempDir,
    /// The file that is run.
    target: String,
    source: String,
    arguments: Vec<String>,
}

impl Job {
    pub(crate) fn new(source: impl Into<String>) -> Self {
        let (folder, source) = (TempDir::new().unwrap(), source.into());
        let (target, arguments) = ("kernel.wgsl".into(), Vec::new());
        let job = Self { folder, target, source: source.clone(), arguments };
        ["out", "tmp"].into_iter().for_each(|name| fs::create_dir(job.path(name)).unwrap());
        job.file("kernel.wgsl", source)
    }

    /// Runs this file in the place of `kernel.wgsl`.
    pub(crate) fn running(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        Self { target: name.into(), ..self.file(name, bytes) }
    }

    /// Runs the program in `tests/programs`.
    pub(crate) fn probe() -> Self {
        Self::new("").running("probe.wasm", program("tests/programs", "probe"))
    }

    /// The example that the README shows, on the numbers from 1 to `count`.
    pub(crate) fn collatz(count: u32) -> Self {
        let numbers: Vec<_> = (1..=count).collect();
        Self::new(include_str!("../../../examples/collatz.wgsl"))
            .file("n.npy", npy::encode("<u4", &[numbers.len()], &to_bytes(&numbers)))
            .args("--in values=n.npy --out values=out/steps.npy")
    }

    #[track_caller]
    pub(crate) fn assert_collatz(&self) {
        let (shape, numbers) = self.read_npy("n.npy");
        let (found_shape, found) = self.read_npy("out/steps.npy");
        assert_eq!(found_shape, shape);
        // A path soon falls below its start, and the steps from there are known.
        let mut steps = vec![0, 0];
        for start in 2..=numbers.len() as u32 {
            let (mut n, mut count) = (start, 0u32);
            while n >= start && (n % 2 == 0 || n < 0x5555_5555) {
                (n, count) = (if n % 2 == 0 { n / 2 } else { 3 * n + 1 }, count + 1);
            }
            steps.push(if n < start { count.saturating_add(steps[n as usize]) } else { u32::MAX });
        }
        assert_words(&found, steps.into_iter().skip(1));
    }

    pub(crate) fn args(mut self, words: &str) -> Self {
        self.arguments.extend(words.split_whitespace().map(Into::into));
        self
    }

    pub(crate) fn file(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    /// Fills a binding with these very words.
    pub(crate) fn input(self, name: &str, words: impl IntoIterator<Item = u32>) -> Self {
        let bytes = to_bytes(&Vec::from_iter(words));
        self.file(&format!("{name}.bin"), bytes).args(&format!("--in {name}={name}.bin"))
    }

    /// Asks for a binding, which [`Self::words`] then reads.
    pub(crate) fn output(self, name: &str) -> Self {
        self.args(&format!("--out {name}=out/{name}.bin"))
    }

    #[track_caller]
    pub(crate) fn words(&self, name: &str) -> Vec<u32> {
        to_words(&fs::read(self.path(&format!("out/{name}.bin"))).unwrap())
    }

    #[track_caller]
    pub(crate) fn read_npy(&self, file: &str) -> (Vec<usize>, Vec<u32>) {
        npy::decode(&fs::read(self.path(file)).unwrap())
    }

    #[track_caller]
    pub(crate) fn text(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
    }

    #[track_caller]
    pub(crate) fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.text(file)).unwrap()
    }

    /// Every file under a folder, hidden ones included, by its path from there.
    pub(crate) fn tree(&self, folder: &str) -> Vec<String> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.path(folder)).into_iter().flatten().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            if entry.file_type().unwrap().is_dir() {
                files.extend(
                    self.tree(&format!("{folder}/{name}")).iter().map(|it| format!("{name}/{it}")),
                );
            } else {
                files.push(name);
            }
        }
        files.sort();
        files
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// How a message begins that is about the line which ends in `// here`.
    pub(crate) fn place(&self) -> String {
        let line = self.source.lines().position(|line| line.ends_with("// here"));
        format!("kernel.wgsl:{}:", line.expect("a line is marked") + 1)
    }

    /// `pitchin WORDS kernel.wgsl`, with the job's arguments.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = self.pitchin(words);
        command.arg(&self.target).args(&self.arguments);
        command
    }

    /// `pitchin job WORDS`, about this job or another on the broker at `link`.
    #[track_caller]
    pub(crate) fn manage(&self, link: &str, words: &str) -> Outcome {
        Process::start(self.pitchin(&format!("job {words} --broker {link}")).arg("--json")).finish()
    }

    fn pitchin(&self, words: &str) -> Command {
        let mut command = pitchin(words);
        command.current_dir(&self.folder).env("TMPDIR", self.path("tmp"));
        command
    }

    pub(crate) fn start(&self, link: &str) -> Process {
        Process::start(&mut self.command(&format!("run --json --broker {link}")))
    }

    /// Leaves the job with a broker, and returns its id.
    #[track_caller]
    pub(crate) fn detach(&self, link: &str) -> String {
        let run =
            Process::start(&mut self.command(&format!("run --json --detach --broker {link}")));
        self.finish(run).succeeds().id()
    }

    /// Starts the job with no broker.
    pub(crate) fn start_here(&self, device: Device) -> Process {
        Process::start(&mut self.command(&format!("run --json {}", device.flags().join(" "))))
    }

    #[track_caller]
    pub(crate) fn run_here(&self, device: Device) -> Outcome {
        self.finish(self.start_here(device))
    }

    /// Waits for a run, which may leave nothing in `out` and `tmp` but, if it succeeds, its outputs.
    #[track_caller]
    pub(crate) fn finish(&self, mut run: Process) -> Outcome {
        let outcome = run.finish();
        let files =
            ["out", "tmp"].into_iter().flat_map(|name| fs::read_dir(self.path(name)).unwrap());
        for file in files.map(|entry| entry.unwrap().path()) {
            let name = file.strip_prefix(&self.folder).unwrap().display().to_string();
            let asked_for = self.arguments.iter().any(|argument| argument.ends_with(&name));
            assert!(asked_for && outcome.status == Some(0), "{name} is left behind:\n{outcome}");
        }
        outcome
    }
}
