//! The submitter: packs data, submits a job and collects its results.
//!
//! [`data`] turns files into the bytes of buffers and back, [`files`] makes a job of a kernel and
//! the names of its files, and a [`Client`] sees a job through a broker.

pub mod data;
#[cfg(not(target_arch = "wasm32"))]
pub mod files;
mod submit;

pub use crate::submit::{Client, Error, Event, Job, Tensors};
