//! The bounds on what a job or a peer may ask for. `docs/limits.md` lists them for users.

use std::time::Duration;

/// One mebibyte.
pub const MIB: u64 = 1 << 20;

/// The bytes in one blob, and so in one read or write of a tensor.
pub const BLOB_BYTES: u64 = 4 * MIB;
/// The bytes in one WebSocket message: a full blob, with room for what surrounds it.
pub const MESSAGE_BYTES: u64 = BLOB_BYTES + MIB;
/// The memory that the lists and maps of one message may take once it is decoded.
pub const DECODED_BYTES: u64 = 32 * MIB;
/// The bytes of a job's inputs, or of its outputs, that take a short cut past the broker's store.
pub const SMALL_BYTES: u64 = 16 << 10;
/// The bytes of a kernel's source.
pub const SOURCE_BYTES: u64 = MIB;
/// The invocations along one axis of a grid.
pub const AXIS_INVOCATIONS: u64 = 1 << 32;
/// The elements in one buffer: what `arrayLength` can return.
pub const BUFFER_ELEMENTS: u64 = u32::MAX as u64;
/// The bytes in one buffer.
pub const BUFFER_BYTES: u64 = 1 << 40;
/// The axes of a shape.
pub const SHAPE_AXES: usize = 32;
/// The bytes of a buffer with the reduce role, of which every task returns a whole copy.
pub const REDUCE_BYTES: u64 = 64 * MIB;
/// The bytes of a job's spec, and of its plan, as they are sent. A worker's brief holds both.
pub const DESCRIPTION_BYTES: u64 = 2 * MIB;
/// The buffers of a job.
pub const BUFFERS: usize = 4096;
/// The passes of a job, where each round that binds other buffers counts anew.
pub const PASSES: usize = 4096;
/// The passes that one item runs, with every round counted.
pub const LAUNCHES: u64 = 1 << 20;
/// The items of an each job, few enough that no sum of 32-bit numbers passes 64 bits.
pub const EACH_VALUES: u64 = 1 << 32;
/// The bytes of a WASI program.
pub const MODULE_BYTES: u64 = 64 * MIB;
/// The memory of one run of a WASI program, unless the job says otherwise.
pub const DEFAULT_PROGRAM_MEMORY: u64 = 256 * MIB;
/// The most that a job may ask for.
pub const PROGRAM_MEMORY: u64 = 2048 * MIB;
/// The bytes that are kept of a failed item's standard error.
pub const STDERR_BYTES: usize = 8 << 10;
/// The buffers that a kernel declares.
pub const BINDINGS: usize = 64;
/// The bytes of workgroup memory that a kernel uses. No device offers more.
pub const WORKGROUP_BYTES: u64 = 64 << 10;
/// The invocations in one workgroup. No device offers more.
pub const WORKGROUP_INVOCATIONS: u64 = 1024;
/// The bytes of the private and function variables of one invocation.
pub const INVOCATION_BYTES: u64 = 64 << 10;
/// The devices of one worker.
pub const WORKER_DEVICES: usize = 64;
/// The named operations of one device.
pub const DEVICE_OPERATIONS: usize = 64;
/// The leases that one device holds at a time.
pub const DEVICE_LEASES: usize = 3;
/// The leases of one device that are not settled, those that it has finished included.
pub const UNSETTLED_LEASES: usize = 64;
/// The tasks in one lease.
pub const LEASE_TASKS: u64 = 1024;
/// The items in one lease of an each job.
pub const LEASE_RUNS: u64 = 1 << 16;
/// The bytes of a name or a reason that a peer sends.
pub const TEXT_BYTES: usize = 1024;
/// The running time of one item, unless the job says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
