//! The worker and the submitter as JavaScript sees them, in a Web Worker or a worker thread.

#![cfg(target_arch = "wasm32")]

mod link;
mod shell;
mod submit;
mod volunteer;
