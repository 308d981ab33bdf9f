//! Ends a child process that outgrows its memory, as a compiler may on a stranger's kernel.
//!
//! It watches what is resident. A limit on address space would not do: wasmtime and GPU drivers
//! reserve gigabytes that they never touch, and only Linux enforces one.

use std::{env, thread, time::Duration};

use pitchin_client::request::parse_size;
use pitchin_core::{limits::MIB, text::Size};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::failure::Failure;

/// What a compiler may take, unless this variable says otherwise.
const VARIABLE: &str = "PITCHIN_COMPILER_MEMORY";
const COMPILER_BYTES: u64 = 2048 * MIB;
/// About the fastest that a process can touch new memory, in bytes a second.
const GROWTH: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// Bounds this process to what a compiler may take, beside the `lent_bytes` of a device's buffers.
pub(super) fn confine(lent_bytes: u64) -> Result<(), Failure> {
    let stated = env::var(VARIABLE).map_or(Ok(COMPILER_BYTES), |size| parse_size(&size));
    let compiler_bytes = stated.map_err(|why| Failure::Input(format!("{VARIABLE}: {why}")))?;
    // Rows are also on their way in and out, and an allocator does not return all at once.
    let most = lent_bytes.saturating_add(lent_bytes / 4).saturating_add(compiler_bytes);
    // If the machine runs out first, this process is the one to go.
    #[cfg(target_os = "linux")]
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");

    let Ok(mut system) = System::new() else { return Ok(()) };
    let own = [Pid::from_u32(std::process::id())];
    let mut resident = move || {
        let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&own), false, memory);
        system.process(own[0]).map_or(0, sysinfo::Process::memory)
    };
    let watch = move || {
        while let Some(room) = most.checked_sub(resident()) {
            thread::sleep(Duration::from_secs_f64(room as f64 / GROWTH).max(SHORTEST_PAUSE));
        }
        eprintln!("it took more than {} of memory", Size(most));
        std::process::exit(1)
    };
    thread::Builder::new().spawn(watch).map(drop).map_err(Failure::job)
}
