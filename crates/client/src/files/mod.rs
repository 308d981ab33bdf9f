//! The file system's side of a job: its job file, its inputs, and its outputs.

mod collect;
mod disk;
mod job_file;
mod outcomes;
mod tensors;
mod tree;

pub use self::{
    collect::{Collector, Screen, Wanted},
    disk::Disk,
    job_file::{JobFile, Placement},
};
