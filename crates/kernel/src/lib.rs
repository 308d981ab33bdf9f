//! The kernel compiler.

mod admit;
mod wgsl;
