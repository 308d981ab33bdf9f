//! What the fuzzers in `fuzz/` and the seeded property tests feed their bytes to.
//!
//! Each module has a `check`, which panics if some bytes break a promise, and the `seeds` that
//! mutations start from.

pub mod job_file;
pub mod kernel;
pub mod wire;

/// Runs `work` with the stack that the kernel compiler asks for.
fn with_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(pitchin_kernel::STACK_BYTES);
        let outcome = thread.spawn_scoped(scope, work).expect("a thread can be started").join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
