//! The contract suite. [`check`] puts each [`Fault`] around an executor: once with a runner alone,
//! and once in a pool with a real broker, worker and submitter.
//!
//! A fault must strike and be noticed. Afterwards no buffer has been freed that the device might
//! still use, every other has, the budget is whole, and the job ends with the right output.

mod faulty;
mod pool;

use std::rc::Rc;

use pitchin_core::{
    Profile, Program,
    limits::MIB,
    profile::{Endurance, Kind},
};
use pitchin_device::{Device, DeviceError, RunError, Runner, Sample};

pub use crate::faulty::{Books, Counted, Fault, Faulty, Mishap, Moment};

const BUDGET: u64 = 256 * MIB;

/// Runs the suite on the executor that `open` gives afresh each time, and panics at what is wrong.
///
/// One with named operations is given the first of them, which must have a buffer that all tasks share.
pub fn check<D: Device>(open: impl AsyncFn() -> Result<D, DeviceError> + 'static) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("a runtime can be made").block_on(async {
        let device = open().await.expect("the device opens");
        let (profile, operations) = (device.profile(), device.operations());
        let has_rounds = operations.is_none() && profile.endurance < Endurance::Unbounded;
        let sample = operations.map_or_else(|| any_kernel(&profile), |mut all| all.swap_remove(0));
        drop(device);
        alone(&open, &sample, &faults(has_rounds)).await;
        pool::check(open, &sample, &faults(has_rounds)).await;
    });
}

/// A panic in `compile` is first, while the kernel is new to the device.
fn faults(has_rounds: bool) -> Vec<Fault> {
    use Fault::*;
    use Mishap::*;
    let mishaps = [
        OutOfMemory,
        Failed,
        Indeterminate,
        FalseSuccess,
        SubmitPanics,
        FencePanics,
        Lost,
        DrainFails,
        DrainPanics,
    ];
    let moments = [Moment::Sharing, Moment::FirstRound].into_iter();
    let moments = moments.chain(has_rounds.then_some(Moment::LaterRound));
    let submissions = moments.flat_map(|moment| mishaps.map(|mishap| At(moment, mishap)));
    let others = [CompilePanics, FirstCommitFails, CommitFailsHalfway, AllocatePanics];
    others.into_iter().chain(submissions).collect()
}

impl Fault {
    fn defies_draining(self) -> bool {
        matches!(self, Self::At(_, Mishap::DrainFails | Mishap::DrainPanics))
    }

    /// Whether the device must be opened afresh after it.
    fn is_fatal(self) -> bool {
        use Mishap::{FencePanics, Lost, SubmitPanics};
        matches!(self, Self::CompilePanics | Self::AllocatePanics)
            || matches!(self, Self::At(_, Lost | SubmitPanics | FencePanics))
            || self.defies_draining()
    }
}

impl Books {
    /// Arms a fault. One in `compile` cannot strike if the self-test has compiled the kernel already.
    fn arm(&self, fault: Fault, profile: &Profile) -> bool {
        let applies = fault != Fault::CompilePanics || profile.operations.is_none();
        self.fault.set(applies.then_some(fault));
        applies
    }

    #[track_caller]
    fn audit(&self, fault: Fault) {
        assert_eq!(self.fault.get(), None, "{fault:?} never struck");
        assert_eq!(self.freed_in_doubt.get(), 0, "after {fault:?}, memory in doubt was freed");
    }
}

async fn alone<D: Device>(
    open: &impl AsyncFn() -> Result<D, DeviceError>,
    sample: &Sample,
    faults: &[Fault],
) {
    let books = Rc::<Books>::default();
    let fresh = async || {
        let device = Faulty::new(open().await.expect("the device opens"), books.clone());
        let mut runner = Runner::new(device, BUDGET);
        runner.self_test().await.expect("the device passes its self-test");
        runner
    };
    let mut runner = fresh().await;
    for &fault in faults {
        if !books.arm(fault, runner.profile()) {
            continue;
        }
        let outcome = runner.passes(sample).await;
        books.audit(fault);
        let Err(error) = outcome else { panic!("{fault:?} went unnoticed") };
        let is_lost = matches!(error, RunError::Device(DeviceError::Lost(_)));
        assert_eq!(is_lost, fault.is_fatal(), "after {fault:?}: {error}");
        runner.trim();
        let is_whole = runner.free_bytes() == BUDGET;
        assert_eq!(is_whole, !fault.defies_draining(), "the budget after {fault:?}");
        match is_lost {
            true => runner = fresh().await,
            false => assert_eq!(runner.passes(sample).await, Ok(true), "after {fault:?}"),
        }
        runner.trim();
        books.audit(fault);
        assert_eq!(books.outstanding(), 0, "buffers are left after {fault:?}");
    }
}

/// A job with a shared buffer, and with a loop that makes a GPU take it in several rounds.
fn any_kernel(profile: &Profile) -> Sample {
    let source = "
        @group(0) @binding(0) var<uniform> rounds: u32;
        @group(0) @binding(1) var<storage, read_write> xs: array<u32>;
        @compute @workgroup_size(64)
        fn main(@builtin(global_invocation_id) id: vec3u) {
            for (var round = 0u; round < rounds; round++) { xs[id.x] = 3u * xs[id.x] + 1u; }
        }";
    let xs = 0..if profile.kind == Kind::Cpu { 20_001u32 } else { 4_000_001 };
    Sample {
        kernel: Program { name: "sample.wgsl".into(), source: source.into(), ..Program::default() },
        grid: vec![xs.end.into()],
        inputs: vec![
            ("rounds", 2u32.to_le_bytes().to_vec().into()),
            ("xs", xs.clone().flat_map(u32::to_le_bytes).collect()),
        ],
        output: ("xs", xs.flat_map(|x| (9 * x + 4).to_le_bytes()).collect()),
    }
}
