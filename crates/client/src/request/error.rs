//! Why a request makes no job.

use std::io;

use pitchin_core::{limits::SOURCE_BYTES, plan::PlanError, text::Size};

use crate::data::DataError;

/// Why a request makes no job.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants and fields are")]
pub enum RequestError {
    #[error("{place}: {error}")]
    At { place: String, error: Box<RequestError> },
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Data(#[from] DataError),
    #[error("{0}: {1}")]
    Unreadable(String, io::Error),
    #[error("{0}: it is not UTF-8 text; save it in that encoding")]
    Encoding(String),
    #[error("{0}: a kernel may have at most {max} of source", max = Size(SOURCE_BYTES))]
    LongSource(String),
    /// What is wrong with a job file's syntax, or with one of its keys.
    #[error("{0}")]
    Key(String),

    #[error("{flag} names `{name}` twice")]
    Twice { flag: &'static str, name: String },
    #[error("{0} is for WGSL kernels, and this job runs a WASI program")]
    ForKernels(&'static str),
    #[error("{0} is for WASI programs, and this job runs a WGSL kernel")]
    ForPrograms(&'static str),
    #[error("{0} needs {1}")]
    Needs(&'static str, &'static str),

    #[error("there is nothing to run; name a `kernel` or a `program`")]
    NoKernel,
    #[error("the job's passes repeat in groups, so `repeat` and `swap` belong in those")]
    RepeatOfGroups,
    #[error("the override `{name}` takes a number, true or false, and was given {given}")]
    Override { name: String, given: String },
    #[error(
        "the job has no override or buffer `{name}`; its overrides are {overrides}, and its buffers are {buffers}"
    )]
    UnknownValue { name: String, overrides: String, buffers: String },
    #[error(
        "a pass's `set` gives it a copy of `{0}`, which would not see {1}; put that member in a binding of its own"
    )]
    Private(String, &'static str),

    #[error(
        "`{0}` is an override, which is fixed when the kernel is compiled; to vary it with --each, put it in a uniform"
    )]
    SweptOverride(String),
    #[error("--each varies `{0}`, so {1} cannot give it a value too")]
    SweptAndGiven(String, &'static str),
    #[error("the range {0}..{1} is empty; it runs upwards and includes both ends")]
    EmptyRange(i64, i64),
    #[error("{0} has no values")]
    NoValues(String),
    #[error(
        "no file matches `{0}`; --each takes A..B with whole numbers, @LIST, a glob or a folder"
    )]
    NoMatch(String),
    #[error("--each {0}= takes {1}")]
    Takes(String, &'static str),
    #[error("a WASI program takes --each arg=, stdin=, file= or line=, and not `{0}`")]
    UnknownWay(String),
    #[error("every item needs the same shape, but {} has {:?} and {} has {:?}", .0.0, .0.1, .1.0, .1.1)]
    Shapes((String, Vec<u64>), (String, Vec<u64>)),
    #[error("`{0}` is not a relative path that stays inside {1}")]
    Outside(String, &'static str),

    #[error("line {0} holds a NUL, so it cannot be an argument")]
    Nul(u64),
    #[error("both --in and --each put a file at /in/{0}")]
    Hidden(String),
    #[error(
        "{0} holds the results of the items that did not fail, and would be replaced by those that are tried again; name another file"
    )]
    Retry(String),
    #[error("two outputs would be written to {0}")]
    SameFile(String),
    #[error("the items {one} and {other} would both be written to {file}")]
    SameName { one: String, other: String, file: String },
    #[error("the item {item} would be written outside the folder of {file}")]
    Escape { item: String, file: String },
    #[error("`{name}` is one value for the whole job, so {file} has no use for {{}}")]
    OneValue { name: String, file: String },
    #[error(
        "every item would write `{name}` to {file}; put {{}} in that name, or end it with / for a folder"
    )]
    ManyValues { name: String, file: String },
    #[error("the job did not keep `{name}`; it kept {kept}")]
    NotKept { name: String, kept: String },
}
