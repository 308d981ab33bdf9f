//! The volunteer: takes leases from a broker and runs them on devices.
//!
//! A [`Worker`] is a state machine that decides and does no I/O. Each device sits behind an
//! [`engine`], which it speaks to in messages, so that natively the engine can live in a process
//! that may hang or crash. [`work`] connects the two to each other and to the broker.

mod cache;
mod drive;
pub mod engine;
mod manners;
mod state;
mod supervisor;

pub use crate::{
    cache::{Cache, Shelf},
    drive::work,
    manners::{Control, Hours, HoursError, Manners, OnBattery, Power},
    state::{Action, Config, Event, IdleCause, Worker},
    supervisor::{Launch, Supervisor, in_process},
};
