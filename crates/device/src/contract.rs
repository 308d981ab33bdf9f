//! What every executor promises. The types make a caller say, for each failure, whether the device
//! may still be using memory.

use std::{any::Any, ops::Range, time::Duration};

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use pitchin_core::{Profile, operation::Operation};
use pitchin_kernel::{Rewritten, Target};

use crate::{
    Sample,
    cpu::{Cpu, Stop},
};

/// A processor that runs rewritten kernels. Dropping a buffer or a program frees it, and dropping
/// the device ends its use of them. One that panics is opened afresh.
pub trait Device: 'static {
    /// A compiled kernel.
    type Program;
    /// Memory on the device.
    type Buffer;

    /// What its kernels are rewritten for.
    const TARGET: Target;

    /// What the device can do. The runner lowers its memory to the budget, and fills in its speed
    /// and its operations.
    fn profile(&self) -> Profile;

    /// The only kernels that it runs, unless it runs any. Their samples are its self-test.
    fn operations(&self) -> Option<Vec<Sample>> {
        None
    }

    /// The [slices](Submission::slices) that it runs at once, each on a copy of the shared buffers. A GPU is one core.
    fn cores(&self) -> usize {
        1
    }

    /// Compiles a kernel. A device that has [operations](Self::operations) is told which it is.
    fn compile(
        &mut self,
        kernel: &Rewritten,
        operation: Option<&Operation>,
    ) -> impl Future<Output = Result<Self::Program, DeviceError>>;

    /// Allocates a buffer of zeroes, which can be bound both as storage and as a uniform.
    fn allocate(&mut self, bytes: u64) -> impl Future<Output = Result<Self::Buffer, DeviceError>>;

    /// Queues work. Submissions that are pending together share no buffer that a kernel writes.
    /// A panic counts as possibly submitted.
    fn submit(&mut self, work: &Submission<'_, Self>) -> Result<Fence, NotSubmitted>;

    /// Waits until the device runs nothing. If this fails, its memory can never be used again.
    fn drain(&mut self) -> impl Future<Output = Result<(), DeviceError>>;

    /// Frees whatever it keeps of earlier submissions to make later ones quicker.
    fn trim(&mut self) {}

    /// The cores on which it runs WASI programs, if its profile says that it does.
    fn as_cpu(&mut self) -> Option<&mut Cpu> {
        None
    }
}

/// Bytes of a buffer. Both ends are multiples of four.
pub struct Region<'a, D: Device + ?Sized> {
    /// The buffer.
    pub buffer: &'a D::Buffer,
    /// The bytes.
    pub bytes: Range<u64>,
}

impl<D: Device> Region<'_, D> {
    pub(crate) fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

/// One launch of a kernel.
pub struct Dispatch<'a, D: Device + ?Sized> {
    /// The kernel.
    pub program: &'a D::Program,
    /// What is bound to each of its slots, in order.
    pub bindings: Vec<Region<'a, D>>,
    /// The workgroups on each axis.
    pub workgroups: [u32; 3],
}

/// Work for a device, done in the order of these fields.
pub struct Submission<'a, D: Device + ?Sized> {
    /// Tells jobs apart. One must never see what another left in memory.
    pub job: u64,
    /// The cores that the budget allows it.
    pub cores: usize,
    /// The regions that no kernel writes, and that the job's later submissions will bind again.
    pub shared: Vec<Region<'a, D>>,
    /// Regions to fill with these bytes.
    pub writes: Vec<(Region<'a, D>, Bytes)>,
    /// Other regions to fill with zeroes.
    pub clears: Vec<Region<'a, D>>,
    /// Kernels that may be run.
    pub dispatches: Vec<Dispatch<'a, D>>,
    /// The positions of those to run, in order. One may come many times.
    pub sequence: &'a [usize],
    /// The positions in that list at which each [slice](Self::slices) but the first begins.
    pub cuts: &'a [usize],
    /// Regions to read back. A device of [unbounded](pitchin_core::profile::Endurance) endurance gets each batch
    /// in one submission, so it need not otherwise keep what kernels wrote.
    pub reads: Vec<Region<'a, D>>,
    /// How long such a device lets one workgroup run.
    pub timeout: Duration,
    /// Pulled once nobody wants the result. The device may then fail the submission early.
    pub stop: Stop,
}

impl<D: Device> Submission<'_, D> {
    /// The parts of the sequence that are each short, and between which the device should let other
    /// programs have a turn. For a device with several cores they may run side by side: each then has
    /// neighbouring dispatches, and its own part of every buffer that kernels write.
    pub fn slices(&self) -> impl Iterator<Item = &[usize]> {
        let cuts = || self.cuts.iter().copied();
        let bounds = [0].into_iter().chain(cuts()).zip(cuts().chain([self.sequence.len()]));
        bounds.map(|(start, end)| &self.sequence[start..end]).filter(|slice| !slice.is_empty())
    }
}

/// Pending while a submission may still be running. Work may go on only while it is polled.
pub type Fence = LocalBoxFuture<'static, Completion>;

/// How a submission ended.
#[derive(Debug)]
pub enum Completion {
    /// It ran, and these are its reads.
    Succeeded(Vec<Bytes>),
    /// It failed, and the device is no longer using its memory.
    Failed(DeviceError),
    /// Nobody knows. Nothing that it uses may be freed before the device is drained.
    Indeterminate(DeviceError),
}

/// The device has certainly not seen the submission, which may be retried or freed at once.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct NotSubmitted(pub DeviceError);

/// What went wrong on a device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    /// It has no room for an allocation.
    #[error("the device is out of memory")]
    OutOfMemory,
    /// It refused a kernel or a command, and is otherwise sound.
    #[error("the device refused the work: {0}")]
    Refused(String),
    /// It is gone, and must be opened afresh.
    #[error("the device was lost: {0}")]
    Lost(String),
}

impl DeviceError {
    /// What a panic with this payload comes to.
    pub fn panicked(payload: &(dyn Any + Send)) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref().copied()).unwrap_or("no reason given");
        Self::Lost(format!("its executor panicked: {message}"))
    }
}
