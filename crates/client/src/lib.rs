//! The submitter: packs data, submits a job and collects its results.

pub mod data;
