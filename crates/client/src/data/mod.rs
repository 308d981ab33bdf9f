//! Packs files and `--set` values into the bytes that a binding's type asks for, and unpacks
//! results into files. `docs/data.md` gives the rules.
//!
//! A binding is a header, which most types lack, and then rows of one element type. Rows move in
//! batches, so the size of an array does not decide how much memory it takes. Only `files` touches
//! the file system.

mod convert;
mod encoder;
mod error;
#[cfg(not(target_arch = "wasm32"))]
mod files;
mod form;
mod fortran;
mod input;
mod json;
mod npy;
mod number;
mod plain;
mod png;
mod rows;
mod safetensors;
mod source;
mod stack;
mod table;

use std::path::Path;

pub use encoder::Encoder;
pub use error::{DataError, Problem};
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use files::check_regular;
#[cfg(not(target_arch = "wasm32"))]
pub use files::{Draft, Finished, Output};
pub use input::Input;
pub use plain::Plain;
pub use stack::stacked;

/// The bytes that are converted at a time: few enough to stay in the processor's cache.
const BATCH_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Npy,
    Safetensors,
    Json,
    Png,
    Bin,
}

/// A `PATH` or `PATH#KEY`, taken apart.
#[derive(Debug, PartialEq, Eq)]
struct Location<'a> {
    path: &'a Path,
    format: Format,
    key: Option<&'a str>,
}

impl<'a> Location<'a> {
    fn parse(file: &'a str) -> Result<Self, Problem> {
        // Only this `#` starts a key, so paths and keys may both hold others.
        const KEYED: &str = ".safetensors#";
        let lower = file.to_ascii_lowercase();
        if let Some(key_at) = lower.find(KEYED).map(|at| at + KEYED.len()) {
            let (path, key) = (Path::new(&file[..key_at - 1]), Some(&file[key_at..]));
            return Ok(Self { path, format: Format::Safetensors, key });
        }
        let format = match lower.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "npy" => Format::Npy,
            "safetensors" => Format::Safetensors,
            "json" => Format::Json,
            "png" => Format::Png,
            "bin" => Format::Bin,
            other if other.split('#').next() == Some("npz") => return Err(Problem::Archive),
            _ => return Err(Problem::Extension),
        };
        Ok(Self { path: Path::new(file), format, key: None })
    }
}

/// The path in a `PATH` or a `PATH#KEY`, if its extension names a format.
pub fn path_of(file: &str) -> Option<&Path> {
    Location::parse(file).ok().map(|location| location.path)
}

/// The number of items in a shape.
fn product(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product, &len| product.saturating_mul(len))
}

/// A shape as Python writes it.
fn tuple<T: ToString>(axes: &[T]) -> String {
    let axes: Vec<_> = axes.iter().map(T::to_string).collect();
    format!("({}{})", axes.join(", "), if axes.len() == 1 { "," } else { "" })
}
