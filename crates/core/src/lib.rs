//! Pitchin's vocabulary, and the arithmetic that every party must agree on. Nothing here does I/O.
//!
//! A [`JobSpec`] says what the submitter wants. Admitting its kernel gives a [`Reflection`], and
//! the two give a [`Plan`]: the job's items and the role of each buffer. The broker leases ranges
//! of items to devices whose [`Profile`] meets the plan's needs, in the messages of [`wire`].

pub mod backoff;
pub mod blob;
pub mod fold;
pub mod id;
pub mod job;
pub mod layout;
pub mod limits;
pub mod link;
pub mod plan;
pub mod profile;
pub mod reflection;
pub mod text;
pub mod wire;

pub use job::{JobSpec, Program};
pub use plan::Plan;
pub use profile::Profile;
pub use reflection::Reflection;
