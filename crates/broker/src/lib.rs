//! The broker: it holds jobs, leases their items to devices, and keeps the results.
//!
//! - [`state`] makes every decision, as a state machine with no I/O.
//! - [`store`] keeps what must survive a crash, in SQLite and in blob files.
//! - [`Server`] puts sockets in front of the two.

#[cfg(test)]
mod fixtures;
pub mod record;
mod server;
pub mod state;
pub mod store;

pub use crate::{
    server::{Admit, Asset, Certificate, Exposure, Options, Server, ServerError},
    store::{Durability, StoreError},
};
