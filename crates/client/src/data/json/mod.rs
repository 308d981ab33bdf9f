//! JSON, for files and for `--set`: nested arrays, with objects for structs.

mod read;
mod write;

pub(super) use read::{parse, text};
pub(super) use write::{Writer, to_string};

/// JSON has no numbers for these, so they are strings, which JavaScript's `Number` and Python's
/// `float` both read.
const NON_FINITE: [(&str, f64); 3] =
    [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];
