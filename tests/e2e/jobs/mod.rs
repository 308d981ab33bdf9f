//! Jobs that are more than one dispatch, and what can be done with a job once it is on a broker.

mod append;
mod each;
mod files;
mod later;
mod passes;
mod programs;
