//! The submitter: packs data, submits a job and collects its results.
//!
//! A [`request`] makes a job of what a user states, and a [`Client`] sees it through a broker.
//! [`data`] turns files into the bytes of buffers and back, [`Labels`] name the items, and
//! [`results`] takes outputs apart. They end up in [`arrays`] or in `files`, which alone touches the
//! file system.

mod admin;
pub mod arrays;
mod client;
pub mod data;
#[cfg(not(target_arch = "wasm32"))]
pub mod files;
mod labels;
pub mod request;
pub mod results;
mod transfer;

pub use crate::{
    client::{Client, Error, Event, Job},
    labels::{Label, Labels},
    transfer::{Inputs, Outputs},
};
