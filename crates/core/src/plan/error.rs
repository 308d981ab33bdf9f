//! Why a job has no plan.

use crate::{limits, text::Size};

/// Why a job has no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants and fields are")]
pub enum PlanError {
    #[error("the kernel has no binding named `{name}`; its bindings are {known}")]
    UnknownBinding { name: String, known: String },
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
    #[error("--task-size must be at least 1")]
    EmptyTasks,
    #[error("--timeout must be longer than zero")]
    NoTime,
    #[error("the value of `{0}` is not a finite number")]
    NotFinite(String),
    #[error("the kernel's name is longer than {max} bytes", max = limits::TEXT_BYTES)]
    NameTooLong,
}
