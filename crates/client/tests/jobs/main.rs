//! From a job file to a job, and from a job's outputs to files. No broker takes part.

mod each;
mod job_files;
mod programs;
mod support;
mod tensors;
