//! Why a job has no plan.

use crate::{limits, text::Size};

/// Why a job has no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants and fields are")]
pub enum PlanError {
    #[error("the kernel has no binding named `{name}`; its bindings are {known}")]
    UnknownBinding { name: String, known: String },
    #[error("the job has no buffer named `{name}`; its buffers are {known}")]
    UnknownBuffer { name: String, known: String },
    #[error("`{0}` is not a member of its buffer")]
    UnknownMember(String),
    #[error("pass {number} ({kernel}): {error}")]
    InPass { number: usize, kernel: String, error: Box<PlanError> },
    #[error("the kernel reads `{0}`, which has no value; give it with --in {0}=FILE or --set")]
    MissingInput(String),
    #[error("`{0}` is asked for, but the kernel never writes it and it has no input")]
    NeverWritten(String),
    #[error("the kernel writes no buffer, so the job would have no result")]
    NoEffect,
    #[error("the job needs a grid, because {0}; give the invocations with --grid X[,Y[,Z]]")]
    GridNeeded(String),
    #[error("a grid has 1 to 3 axes, and this one has {0}")]
    GridAxes(usize),
    #[error(
        "an axis of {0} invocations is past the limit of {max}; \
         run the job in parts, one for each value of a parameter (--each)",
        max = limits::AXIS_INVOCATIONS
    )]
    AxisTooLong(u64),
    #[error(
        "`{0}` would have more than {max} elements; \
         run the job in parts, one for each value of a parameter (--each)",
        max = limits::BUFFER_ELEMENTS
    )]
    BufferTooLong(String),
    #[error("`{0}` would take more than {max}", max = Size(limits::BUFFER_BYTES))]
    BufferTooLarge(String),
    #[error("the shape of `{0}` has more than {max} axes", max = limits::SHAPE_AXES)]
    ShapeAxes(String),
    #[error("`{0}` gathers atomics from the whole job, so it needs a size: --shape {0}=N")]
    ShapeNeeded(String),
    #[error("`{name}` is a {ty}, whose size is fixed, so it takes no --shape")]
    ShapeOfFixed { name: String, ty: String },
    #[error("`{binding}` takes {needed} bytes, and its buffer `{buffer}` has {bytes}")]
    BufferTooSmall { binding: String, needed: u64, buffer: String, bytes: u64 },
    #[error("`{0}` and `{1}` are bound to one buffer, which needs both to be declared `read`")]
    Aliased(String, String),
    #[error("`{0}` cannot have the role that is stated for it: it {1}")]
    StatedRole(String, String),
    #[error("the job has no pass to run")]
    NoPass,
    #[error("--repeat must be at least 1")]
    NoRound,
    #[error("an item would run more than {max} dispatches", max = limits::LAUNCHES)]
    TooManyRounds,
    #[error(
        "the job has more than {} passes or {} buffers, counting each round that has `{{i}}`",
        limits::PASSES,
        limits::BUFFERS
    )]
    TooManyPasses,
    #[error("--swap names `{0}` twice")]
    SwappedTwice(String),
    #[error("{0} and {1} differ in size, so they cannot be swapped")]
    UnequalSwap(String, String),
    #[error("a list and its counter start empty and are appended to, but `{0}` {1}")]
    Append(String, &'static str),
    #[error("`{0}` cannot be a list: it is not an array, or the last member of a struct")]
    NotList(String),
    #[error(
        "`{0}` cannot be a counter: name an atomic, as NAME or NAME.FIELD, that does not follow the list"
    )]
    NotCounter(String),
    #[error(
        "`{name}` has room for {len} entries, and {wanted} are wanted: --shape {name}={wanted}"
    )]
    ListTooShort { name: String, len: u64, wanted: u64 },
    #[error(
        "with --stop-after some items never run, so `{0}` has no result; ask only for the list"
    )]
    OutputWithStop(String),
    #[error("{0} is for jobs that have --each")]
    NeedsEach(&'static str),
    #[error("an item of an each job is one whole run, so it takes no `items` and no `roles`")]
    CutOfEach,
    #[error("--each has more than {max} values", max = limits::EACH_VALUES)]
    TooManyValues,
    #[error("a task of an each job has at most {max} items", max = limits::LEASE_RUNS)]
    TaskTooLarge,
    #[error("--each varies `{0}`, which the kernel never uses")]
    UnusedTarget(String),
    #[error(
        "a range fills a u32, an i32 or an f32, and `{target}` is {ty}; list its values in a file"
    )]
    RangeOfOther { target: String, ty: String },
    #[error("the range reaches {value}, which `{target}` ({ty}) cannot hold exactly")]
    ValueTooLarge { target: String, ty: String, value: i64 },
    #[error("`{0}` is asked for, but no item writes it")]
    SameInEach(String),
    #[error("--reduce names `{0}`, which {1}")]
    Reduce(String, String),
    #[error("--memory must be from 1 MiB to {max}", max = Size(limits::PROGRAM_MEMORY))]
    ProgramMemory,
    #[error("a WASI program may have up to {max}", max = Size(limits::MODULE_BYTES))]
    ModuleSize,
    #[error("the job's description does not hold together")]
    Malformed,
    #[error(
        "the job's kernels, passes and arguments take more than {max} to describe",
        max = Size(limits::DESCRIPTION_BYTES)
    )]
    DescriptionTooLarge,
    #[error("{0} must be at least 1")]
    Zero(&'static str),
    #[error("--timeout must be longer than zero")]
    NoTime,
    #[error("the value of `{0}` is not a finite number")]
    NotFinite(String),
    #[error("the name of the job or of a kernel is longer than {max} bytes", max = limits::TEXT_BYTES)]
    NameTooLong,
}
