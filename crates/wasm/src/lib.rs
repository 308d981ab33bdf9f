//! The worker as JavaScript sees it. It is meant to run in a Web Worker or a worker thread.

#![cfg(target_arch = "wasm32")]

mod link;
mod shell;
mod volunteer;
