//! Makes a job of a kernel and the files that its bindings are named with.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use pitchin_core::{
    JobSpec, Plan, Program, Reflection,
    blob::Slice,
    id::{BufferIndex, JobId},
    job::BufferSpec,
    plan::PlanError,
    reflection::Binding,
};

use crate::{
    Job, Tensors,
    data::{DataError, Input, Output},
};

/// A job as a user states it. Each list pairs a name with what it is given.
#[derive(Clone, Debug)]
pub struct Request {
    /// The files that bindings start from.
    pub inputs: Vec<(String, String)>,
    /// The files that bindings are written to.
    pub outputs: Vec<(String, String)>,
    /// JSON for overrides, bindings and their members.
    pub values: Vec<(String, String)>,
    /// The shapes of runtime-sized bindings.
    pub shapes: Vec<(String, Vec<u64>)>,
    /// The invocations on each axis.
    pub grid: Option<Vec<u64>>,
    /// The items in each task.
    pub task_size: Option<u64>,
    /// The longest that one item may run.
    pub timeout: Duration,
}

/// Why a request makes no job.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants and fields are")]
pub enum RequestError {
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Data(#[from] DataError),
    #[error("{flag} names `{name}` twice")]
    Twice { flag: &'static str, name: String },
    #[error("two outputs would be written to {0}")]
    SameFile(String),
    #[error("the override `{name}` takes a number, true or false, and was given {given}")]
    Override { name: String, given: String },
}

/// A job's open files.
pub struct Files {
    inputs: BTreeMap<BufferIndex, Input>,
    outputs: BTreeMap<BufferIndex, Output>,
}

fn scalar(json: &str) -> Option<f64> {
    match serde_json::from_str(json).ok()? {
        serde_json::Value::Bool(truth) => Some(u8::from(truth).into()),
        other => other.as_f64(),
    }
}

fn given<'a, T>(list: &'a [(String, T)], name: &str) -> Option<&'a T> {
    list.iter().find(|(own, _)| own == name).map(|(_, value)| value)
}

fn distinct<T>(flag: &'static str, list: &[(String, T)]) -> Result<(), RequestError> {
    let mut seen = BTreeSet::new();
    let repeated = list.iter().find(|(name, _)| !seen.insert(name));
    repeated.map_or(Ok(()), |(name, _)| Err(RequestError::Twice { flag, name: name.clone() }))
}

impl Request {
    /// The values that may be meant for overrides. Only admission can tell which are.
    pub fn overrides(&self) -> BTreeMap<String, f64> {
        let whole = self.values.iter().filter(|(name, _)| !name.contains('.'));
        whole.filter_map(|(name, json)| Some((name.clone(), scalar(json)?))).collect()
    }

    /// Opens the inputs, and plans the job for `program`, which `kernel` describes.
    pub fn plan(
        &self,
        program: Program,
        kernel: &Reflection,
    ) -> Result<(Job, Files), RequestError> {
        self.check_names(kernel)?;
        let (mut buffers, mut inputs) = (BTreeMap::new(), BTreeMap::new());
        for (index, binding) in kernel.bindings.iter().enumerate() {
            let (name, input) = (&binding.name, self.input(binding)?);
            let shape = input.as_ref().map_or(given(&self.shapes, name).cloned(), Input::shape);
            let output = given(&self.outputs, name).is_some();
            buffers.insert(name.clone(), BufferSpec { shape, input: input.is_some(), output });
            inputs.extend(input.map(|input| (index, input)));
        }
        let (grid, task_size, timeout) = (self.grid.clone(), self.task_size, self.timeout);
        let spec = JobSpec { program, grid, buffers, task_size, timeout };
        let job = Job { id: JobId(pitchin_net::random()), plan: Plan::new(&spec, kernel)?, spec };
        Ok((job, Files { inputs, outputs: BTreeMap::new() }))
    }

    /// Like [`Self::plan`], and makes sure before the job runs that its outputs can be written.
    pub fn prepare(
        &self,
        program: Program,
        kernel: &Reflection,
    ) -> Result<(Job, Files), RequestError> {
        let (job, mut files) = self.plan(program, kernel)?;
        let mut paths = BTreeSet::new();
        for (index, Binding { name, ty, .. }) in kernel.bindings.iter().enumerate() {
            let Some(file) = given(&self.outputs, name) else { continue };
            let output = Output::create(file, name, ty, &job.plan.buffers[index].shape)?;
            if !paths.insert(output.path().to_owned()) {
                return Err(RequestError::SameFile(output.path().display().to_string()));
            }
            files.outputs.insert(index, output);
        }
        Ok((job, files))
    }

    fn check_names(&self, kernel: &Reflection) -> Result<(), RequestError> {
        distinct("--in", &self.inputs)?;
        distinct("--out", &self.outputs)?;
        distinct("--set", &self.values)?;
        distinct("--shape", &self.shapes)?;
        let files = self.inputs.iter().chain(&self.outputs).map(|(name, _)| name);
        for name in files.chain(self.shapes.iter().map(|(name, _)| name)) {
            kernel.binding(name)?;
        }
        for (name, json) in &self.values {
            if !kernel.overrides.contains(name) {
                kernel.binding(name.split('.').next().unwrap_or_default())?;
            } else if scalar(json).is_none() {
                return Err(RequestError::Override { name: name.clone(), given: json.clone() });
            }
        }
        Ok(())
    }

    /// A binding's starting value, if it is given one.
    fn input(&self, Binding { name, ty, usage, .. }: &Binding) -> Result<Option<Input>, DataError> {
        let shape = given(&self.shapes, name).map(Vec::as_slice);
        let mut input =
            given(&self.inputs, name).map(|file| Input::open(file, name, ty, shape)).transpose()?;
        for (target, json) in &self.values {
            let (binding, member) = target.split_once('.').unwrap_or((target, ""));
            if binding == name {
                input.get_or_insert_with(|| Input::blank(name, ty, shape)).set(member, json)?;
            }
        }
        input.iter().try_for_each(|input| input.require(&usage.members_read))?;
        Ok(input)
    }
}

impl Files {
    /// Puts the outputs in place. None appears unless all are whole.
    pub fn persist(self) -> Result<(), DataError> {
        drop(self.inputs);
        let finished: Result<Vec<_>, _> = self.outputs.into_values().map(Output::finish).collect();
        finished?.into_iter().try_for_each(|finished| finished.persist())
    }
}

impl Tensors for Files {
    fn read(&mut self, slice: &Slice) -> Result<Bytes, DataError> {
        let input = self.inputs.get_mut(&slice.buffer).expect("the plan uploads only inputs");
        input.read(slice.bytes.clone())
    }

    fn write(&mut self, slice: &Slice, bytes: &[u8]) -> Result<(), DataError> {
        self.outputs.get_mut(&slice.buffer).expect("the job was prepared").write(bytes)
    }
}
