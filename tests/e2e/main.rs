//! Runs the `pitchin` binary and real browser tabs as a user would. Nothing here asserts on time:
//! a test waits for an event, or holds a connection at a known point with a relay.

#![cfg(unix)]

mod bad_input;
mod bad_peers;
mod compilers;
mod conformance;
mod contract;
mod crashes;
mod differential;
mod equivalence;
mod examples;
mod executors;
mod full_disk;
mod grid;
mod harness;
mod invites;
mod jobs;
mod main_job;
mod runaway;
mod sizes;
mod verdicts;
mod volunteer;
