//! Pitchin's vocabulary, and the arithmetic that every party must agree on. Nothing here does I/O.
//!
//! A [`JobSpec`] says what the submitter wants. Admitting each of its kernels gives a
//! [`Reflection`], and together they give a [`Plan`]: the job's items and the role of each buffer.
//! The broker leases ranges of items to devices whose [`Profile`] meets the plan's needs, in the
//! messages of [`wire`].

pub mod access;
pub mod answer;
pub mod backoff;
pub mod blob;
pub mod breaker;
pub mod census;
pub mod command;
pub mod fold;
pub mod id;
pub mod job;
pub mod layout;
pub mod limits;
pub mod link;
mod metered;
pub mod operation;
pub mod plan;
pub mod profile;
pub mod records;
pub mod reflection;
pub mod spec;
pub mod task;
pub mod text;
pub mod total;
pub mod wire;

pub use plan::Plan;
pub use profile::Profile;
pub use reflection::Reflection;
pub use spec::{JobSpec, Program};
