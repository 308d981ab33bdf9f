//! A folder with a job file in it, and a stand-in for the broker's part.

use std::{cell::RefCell, fs, io, rc::Rc};

use futures::future::LocalBoxFuture;
use pitchin_client::{
    Inputs, Outputs,
    files::{Collector, Disk, JobFile, Screen, Wanted},
    request::{Prepared, Request, RequestError},
};
use pitchin_core::{
    Plan, blob,
    id::BufferIndex,
    plan::Role,
    records,
    task::{Failure, Verdict},
};
use pitchin_kernel::Kernel;
use tempfile::TempDir;

/// Reads `params` and `xs`, and writes `ys`.
pub(crate) const SCALE: &str = "
    struct Params { seed: i32, scale: f32 }
    override bias = 0.0;
    @group(0) @binding(0) var<uniform> params: Params;
    @group(0) @binding(1) var<storage> xs: array<f32>;
    @group(0) @binding(2) var<storage, read_write> ys: array<f32>;
    @compute @workgroup_size(2) fn main(@builtin(global_invocation_id) id: vec3u) {
        ys[id.x] = xs[id.x] * params.scale + f32(params.seed) + bias;
    }";

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap()).with("scale.wgsl", SCALE).with("tool.wasm", "\0asm")
    }

    pub(crate) fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap().trim_end().replace('\n', " ")
    }

    /// Every file in one of its folders, hidden or not.
    pub(crate) fn files(&self, folder: &str) -> Vec<String> {
        let found = pitchin_client::request::Files::find(&Disk, &self.path(folder), ".");
        found.unwrap().into_iter().map(|file| file.name).collect()
    }

    /// A message, with this folder's name taken out of it.
    pub(crate) fn plain(&self, message: impl ToString) -> String {
        message.to_string().replace(&self.path(""), "")
    }

    pub(crate) fn request(&self, toml: &str) -> Result<Request, RequestError> {
        fs::write(self.path("job.toml"), toml).unwrap();
        Ok(JobFile::read(&self.path("job.toml"))?.request)
    }

    #[track_caller]
    pub(crate) fn job(&self, toml: &str) -> Prepared {
        self.request(toml).and_then(|request| prepare(&request)).unwrap()
    }

    /// Why a job file makes no job, or none whose outputs could be written.
    #[track_caller]
    pub(crate) fn refusal(&self, toml: &str) -> String {
        let prepared = self.request(toml).and_then(|request| prepare(&request));
        self.plain(prepared.and_then(|job| wanted(&job).check(&job.labels)).unwrap_err())
    }
}

pub(crate) fn prepare(request: &Request) -> Result<Prepared, RequestError> {
    if let Some(program) = &request.program {
        return request.tool(program, Rc::new(Disk))?.each(request.each.as_ref().unwrap());
    }
    let passes = request.passes(&Disk)?;
    let admit = |kernel: &pitchin_client::request::Kernel| {
        Kernel::admit(&kernel.program).unwrap().reflection().clone()
    };
    request.plan(&passes, &passes.kernels.iter().map(admit).collect::<Vec<_>>(), Rc::new(Disk))
}

pub(crate) fn wanted(job: &Prepared) -> Wanted<'_> {
    Wanted { plan: &job.job.plan, outputs: &job.outputs, failures: None, partial: None }
}

pub(crate) fn index(plan: &Plan, name: &str) -> BufferIndex {
    plan.buffers.iter().position(|buffer| buffer.name == name).expect(name)
}

/// All of an input, read a few bytes at a time.
pub(crate) fn upload(job: &mut Prepared, name: &str) -> Vec<u8> {
    let buffer = index(&job.job.plan, name);
    let size = job.job.plan.buffers[buffer].bytes;
    let slices = pitchin_core::plan::chunks(0..size, 7).map(|bytes| blob::Slice { buffer, bytes });
    slices.flat_map(|slice| job.inputs.read(&slice).unwrap()).collect()
}

pub(crate) fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// What a terminal would show, with all but standard output in brackets.
#[derive(Clone, Default)]
pub(crate) struct Shown(pub(crate) Rc<RefCell<String>>);

impl Screen for Shown {
    fn stdout(&mut self, bytes: &[u8]) {
        self.0.borrow_mut().push_str(&String::from_utf8_lossy(bytes));
    }

    fn flush(&mut self) -> LocalBoxFuture<'_, io::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn stderr(&mut self, bytes: &[u8]) {
        self.report(&String::from_utf8_lossy(bytes));
    }

    fn report(&mut self, line: &str) {
        self.0.borrow_mut().extend(["[", line, "]"]);
    }
}

/// Hands a job's outputs to its collector.
pub(crate) struct Download {
    pub(crate) collector: Collector<Shown>,
    pub(crate) shown: Shown,
    plan: Plan,
}

impl Download {
    pub(crate) fn new(wanted: Wanted<'_>, job: &Prepared) -> Self {
        let shown = Shown::default();
        let collector = Collector::new(wanted, job.labels.clone(), shown.clone()).unwrap();
        Self { collector, shown, plan: wanted.plan.clone() }
    }

    pub(crate) fn of(job: &Prepared) -> Self {
        Self::new(wanted(job), job)
    }

    /// Writes a few bytes at a time.
    pub(crate) fn write(&mut self, name: &str, bytes: &[u8]) -> Result<(), String> {
        let buffer = index(&self.plan, name);
        let written = bytes.chunks(5).try_for_each(|bytes| self.collector.write(buffer, bytes));
        written.map_err(|error| error.to_string())
    }

    pub(crate) fn fail(&mut self, item: u64) {
        let failure = records::framed([Failure::new(item, Verdict::Exit(3), b"no\ngood\n")]);
        self.collector.write(self.plan.buffer_with(&Role::Failures).unwrap(), &failure).unwrap();
    }
}
