//! What a submitter asks for.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{blob::Digest, command::Command, limits::DEFAULT_TIMEOUT, total::Reduction, wire};

/// What stands for the round, counted from zero, in the names of a [`Pass`]'s buffers.
pub const ROUND: &str = "{i}";

/// What to run, a description of its data, and its policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    /// What people call the job: usually its file's name.
    pub name: String,
    /// What to run.
    pub work: Work,
    /// The items in each task. Without it, tasks are sized to each device.
    pub task_size: Option<u64>,
    /// The longest that one item may run.
    pub timeout: Duration,
    /// Whether an item that fails leaves the others running.
    pub keep_going: bool,
}

/// What a job runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// WGSL kernels.
    Kernels(Pipeline),
    /// A WASI program.
    Command(Command),
}

/// A kernel as its author wrote it, with the choices that it leaves open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// What messages call the kernel: usually its file's name.
    pub name: String,
    /// The WGSL source.
    pub source: String,
    /// The entry point, if the kernel has several.
    pub entry: Option<String>,
    /// Values for overrides, by name. A name that belongs to a binding is passed over.
    pub overrides: BTreeMap<String, f64>,
}

/// Dispatches in order, and the buffers that they share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    /// The kernels that the passes run.
    pub kernels: Vec<Program>,
    /// The passes.
    pub groups: Vec<Group>,
    /// What the submitter says about buffers, by name.
    pub buffers: BTreeMap<String, BufferSpec>,
    /// The items that every pass and every split buffer is cut into. One dispatch needs none.
    pub items: Option<u64>,
    /// What varies, if all the passes run once for each of some values.
    pub each: Option<Each>,
    /// The list that the kernel appends to.
    pub append: Option<Append>,
}

/// Passes that run in order, once or for several rounds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// The passes of one round.
    pub passes: Vec<Pass>,
    /// The number of rounds.
    pub repeat: u64,
    /// The buffers that trade names between one round and the next.
    pub swap: Vec<[String; 2]>,
}

/// One dispatch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    /// Its position among the pipeline's kernels.
    pub kernel: usize,
    /// The invocations on each of one to three axes. Without it, the inputs decide.
    pub grid: Option<Vec<u64>>,
    /// The buffer of each binding that does not have the buffer of its own name.
    pub bind: BTreeMap<String, String>,
}

/// What the submitter says about one name. Where buffers are swapped, `output` and `reduce` are
/// about the one that has the name at the end, and the rest about the one that has it at the start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BufferSpec {
    /// The shape of the buffer's runtime-sized array, counted in its elements.
    pub shape: Option<Vec<u64>>,
    /// Whether the submitter uploads a starting value. Otherwise the buffer starts as zeroes.
    pub input: bool,
    /// Whether the submitter wants the buffer back.
    pub output: bool,
    /// The role that it should have, which is checked like one that was inferred.
    pub role: Option<StatedRole>,
    /// How the outputs of an each job's items are folded into one.
    pub reduce: Option<Reduction>,
}

/// The roles that a submitter can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "`plan::Role` describes them")]
pub enum StatedRole {
    Split,
    Shared,
    Reduce,
}

/// The part of a buffer that differs from one item to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Each {
    /// The buffer or its member, as `NAME[.FIELD]`.
    pub target: String,
    /// The number of values, and so of items.
    pub count: u64,
    /// The first value, if they are consecutive whole numbers. Otherwise they are uploaded.
    pub first: Option<i64>,
    /// The bytes of the [labels](crate::plan::Role::Labels).
    pub label_bytes: u64,
}

/// A list, and the counter that hands out its places.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Append {
    /// The buffer whose rows are the list, as `NAME[.FIELD]`.
    pub list: String,
    /// The counter, as `NAME[.FIELD]`.
    pub counter: String,
    /// The number of entries after which the job is done.
    pub stop_after: Option<u64>,
}

impl JobSpec {
    /// A job with the default policy.
    pub fn new(name: impl Into<String>, work: Work) -> Self {
        let (name, timeout) = (name.into(), DEFAULT_TIMEOUT);
        Self { name, work, task_size: None, timeout, keep_going: false }
    }

    /// A job of one dispatch, with the default policy.
    pub fn dispatch(
        program: Program,
        grid: Option<Vec<u64>>,
        buffers: BTreeMap<String, BufferSpec>,
    ) -> Self {
        let passes = vec![Pass { grid, ..Pass::default() }];
        let (name, groups) =
            (program.name.clone(), vec![Group { passes, repeat: 1, swap: Vec::new() }]);
        let pipeline = Pipeline { kernels: vec![program], groups, buffers, ..Pipeline::default() };
        Self::new(name, Work::Kernels(pipeline))
    }

    /// The kernels that the job runs, if any.
    pub fn kernels(&self) -> &[Program] {
        match &self.work {
            Work::Kernels(pipeline) => &pipeline.kernels,
            Work::Command(_) => &[],
        }
    }

    /// Two jobs that have the same one of these, and the same inputs, have the same result.
    pub fn digest(&self) -> Digest {
        Digest(blake3::hash(&wire::encode(self)).into())
    }
}
