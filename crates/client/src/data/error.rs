//! Why data could not be read or written.

use std::io;

use pitchin_core::layout::{Scalar, Type};

/// A [`Problem`], and the binding and the file that it concerns.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {problem}")]
pub struct DataError {
    action: String,
    /// What went wrong.
    pub problem: Problem,
}

impl DataError {
    /// `action` is what was being done, as it reads after "cannot".
    pub fn new(action: impl Into<String>, problem: impl Into<Problem>) -> Self {
        Self { action: action.into(), problem: problem.into() }
    }
}

/// What was being done, as it reads after "cannot".
#[derive(Clone, Debug)]
pub(super) struct Action(pub(super) String);

impl Action {
    pub(super) fn fill(name: &str, ty: &Type, file: &str) -> Self {
        Self(format!("fill `{name}` ({ty}) from {file}"))
    }

    pub(super) fn write(name: &str, ty: &Type, file: &str) -> Self {
        Self(format!("write `{name}` ({ty}) to {file}"))
    }

    pub(super) fn failed(&self, problem: impl Into<Problem>) -> DataError {
        DataError::new(&self.0, problem)
    }
}

/// What is wrong with a file, a value, or their fit with a binding.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the extension must be .npy, .safetensors (which may take #KEY), .json, .png or .bin")]
    Extension,
    #[error(
        "an .npz is a zip archive of .npy files, and the extension must be .npy, .safetensors, \
         .json, .png or .bin"
    )]
    Archive,
    #[error("it is a folder")]
    Folder,
    #[error("it is not a regular file")]
    Irregular,
    #[error("the folder {0} does not exist")]
    NoFolder(String),
    #[error("it would not stay inside the output's folder")]
    Escape,
    #[error("{0} is a symbolic link, which is not followed inside an output's folder")]
    Link(String),
    #[error("an earlier item has already written that file")]
    Clash,
    #[error("it is not a valid {format} file: {why}")]
    Malformed { format: &'static str, why: String },
    #[error("the file is cut short: it has {found} bytes, and its header calls for {expected}")]
    Truncated { found: u64, expected: u64 },
    #[error("the file is too long: it has {found} bytes, and its header calls for {expected}")]
    Overlong { found: u64, expected: u64 },
    #[error("the file has {found} bytes, and the type takes {expected}")]
    RawLength { found: u64, expected: String },
    #[error("it holds pickled Python objects; save numbers, as in array.astype(numpy.float32)")]
    Objects,
    #[error("the dtype is {0}, and only booleans, integers and floats of 16 to 64 bits are read")]
    Dtype(String),
    #[error("expected the shape {expected}, and found {found}")]
    Shape { expected: String, found: String },
    #[error("expected plain numbers, and found the fields {0}")]
    Fields(String),
    #[error("no field is named `{name}`; the file has {found}")]
    MissingField { name: String, found: String },
    #[error("in the field `{name}`, {problem}")]
    InField { name: String, problem: Box<Problem> },
    #[error("the value {value}{at} does not fit in {scalar}")]
    Value { value: String, at: String, scalar: Scalar },
    #[error("--shape gives {stated} elements, and the data has {found}")]
    Reshape { stated: u64, found: u64 },
    #[error("its size is fixed, so it takes no --shape")]
    ShapeOfFixed,
    #[error("no tensor is named `{key}`; the file has {found}")]
    UnknownKey { key: String, found: String },
    #[error("add #KEY to the file's name to pick a tensor; it has {0}")]
    KeyNeeded(String),
    #[error("that would replace the whole file, which also holds {0}")]
    OtherTensors(String),
    #[error(transparent)]
    Json(serde_json::Error),
    #[error("it is not valid JSON: {0}")]
    Syntax(String),
    #[error("`{parent}` has no member `{name}`; its members are {known}")]
    UnknownMember { parent: String, name: String, known: String },
    #[error("the kernel reads {members}, which nothing sets; add {fix}")]
    Unset { members: String, fix: String },
    #[error("its array has no length; give it one with --shape {0}=N, --in or --set")]
    NoLength(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("a read ends at byte {reached}, and it has {size}")]
    PastEnd { size: u64, reached: u64 },
    #[error("{came} bytes came, and it has {size}")]
    WrongAmount { size: u64, came: u64 },
}

impl Problem {
    pub(super) fn malformed(format: &'static str, why: impl ToString) -> Self {
        Self::Malformed { format, why: why.to_string() }
    }

    /// Checks a file's length against the one that its header implies.
    pub(super) fn check_length(found: u64, expected: u64) -> Result<(), Self> {
        match found.cmp(&expected) {
            std::cmp::Ordering::Less => Err(Self::Truncated { found, expected }),
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(Self::Overlong { found, expected }),
        }
    }
}
