//! The runner's half of the device contract, against the CPU executor with faults put around it.

use std::{cell::Cell, rc::Rc, sync::Arc};

use futures::{FutureExt, executor::block_on};
use pitchin_core::{JobSpec, Plan, Profile, Program, limits::MIB, spec::BufferSpec};
use pitchin_kernel::{Kernel, Rewritten, Target};

use crate::{
    Completion, Device, DeviceError, Dispatch, Fence, NotSubmitted, Region, RunError, Runner,
    SelfTestError, Submission,
    cpu::{Cpu, Host},
};

const BUDGET: u64 = 64 * MIB;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    SecondAllocation,
    NotSubmitted,
    Failed,
    Indeterminate {
        drains: bool,
    },
    Panic,
    /// It skips the dispatches, and reports success.
    Idle,
    /// It computes, and flips a bit in each result.
    Miscomputes,
}

#[derive(Default)]
struct Dials {
    fault: Cell<Option<Fault>>,
    allocations: Cell<u32>,
    compilations: Cell<u32>,
}

struct Faulty(Cpu, Rc<Dials>);

impl Device for Faulty {
    type Program = <Cpu as Device>::Program;
    type Buffer = <Cpu as Device>::Buffer;

    const TARGET: Target = Cpu::TARGET;

    fn profile(&self) -> Profile {
        self.0.profile()
    }

    fn cores(&self) -> usize {
        self.0.cores()
    }

    async fn compile(&mut self, kernel: &Rewritten) -> Result<Self::Program, DeviceError> {
        self.1.compilations.update(|count| count + 1);
        self.0.compile(kernel).await
    }

    async fn allocate(&mut self, bytes: u64) -> Result<Self::Buffer, DeviceError> {
        self.1.allocations.update(|count| count + 1);
        if self.1.fault.get() == Some(Fault::SecondAllocation) && self.1.allocations.get() == 2 {
            return Err(DeviceError::OutOfMemory);
        }
        self.0.allocate(bytes).await
    }

    fn submit(&mut self, work: &Submission<'_, Self>) -> Result<Fence, NotSubmitted> {
        fn region<'a>(own: &Region<'a, Faulty>) -> Region<'a, Cpu> {
            Region { buffer: own.buffer, bytes: own.bytes.clone() }
        }
        let (fault, error) = (self.1.fault.get(), DeviceError::Refused("on purpose".into()));
        assert_ne!(fault, Some(Fault::Panic), "on purpose");
        if fault == Some(Fault::NotSubmitted) {
            return Err(NotSubmitted(error));
        }
        let dispatches =
            work.dispatches.iter().map(|&Dispatch { program, ref bindings, workgroups }| {
                Dispatch { program, bindings: bindings.iter().map(region).collect(), workgroups }
            });
        let fence = self.0.submit(&Submission {
            job: work.job,
            cores: work.cores,
            writes: work.writes.iter().map(|(own, bytes)| (region(own), bytes.clone())).collect(),
            clears: work.clears.iter().map(region).collect(),
            shared: work.shared.iter().map(region).collect(),
            dispatches: dispatches.collect(),
            sequence: if fault == Some(Fault::Idle) { &[] } else { work.sequence },
            cuts: if fault == Some(Fault::Idle) { &[] } else { work.cuts },
            reads: work.reads.iter().map(region).collect(),
            timeout: work.timeout,
            stop: work.stop.clone(),
        })?;
        let fence = fence.map(move |completion| match (fault, completion) {
            (Some(Fault::Failed), _) => Completion::Failed(error),
            (Some(Fault::Indeterminate { .. }), _) => Completion::Indeterminate(error),
            (Some(Fault::Miscomputes), Completion::Succeeded(mut reads)) if !reads.is_empty() => {
                reads[0] = reads[0].iter().map(|byte| byte ^ 1).collect();
                Completion::Succeeded(reads)
            }
            (_, completion) => completion,
        });
        Ok(fence.boxed_local())
    }

    async fn drain(&mut self) -> Result<(), DeviceError> {
        match self.1.fault.get() {
            Some(Fault::Indeterminate { drains: false }) => {
                Err(DeviceError::Lost("it hangs".into()))
            }
            _ => self.0.drain().await,
        }
    }
}

fn runner() -> (Runner<Faulty>, Rc<Dials>) {
    let (cpu, dials) = (Cpu::new(Host::new().unwrap(), 2).unwrap(), Rc::<Dials>::default());
    (Runner::new(Faulty(cpu, dials.clone()), BUDGET), dials)
}

/// Runs a job that squares its ids as one task, and checks the result if there is one.
fn squares(runner: &mut Runner<Faulty>, count: u32) -> Result<(), RunError> {
    let source = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size(64)
        fn main(@builtin(global_invocation_id) id: vec3u) { out[id.x] = id.x * id.x; }";
    let program = Program { source: source.into(), ..Program::default() };
    let kernel = Kernel::admit(&program).unwrap();
    let buffers = [("out".into(), BufferSpec { output: true, ..BufferSpec::default() })].into();
    let grid = Some(vec![count.into()]);
    let spec = JobSpec::dispatch(program, grid, buffers);
    let plan = Arc::new(Plan::new(&spec, &[kernel.reflection().clone()]).unwrap());
    let results = block_on(async {
        let job = runner.load(spec.kernels(), plan.clone(), spec.timeout).await?;
        let batch = runner.batch(&job, std::slice::from_ref(&(0..plan.items)));
        runner.run(&job, batch).await
    })?;
    let expected = (0..count).flat_map(|id| id.wrapping_mul(id).to_le_bytes());
    assert!(results[0].outputs[0].iter().copied().eq(expected));
    Ok(())
}

#[test]
fn after_a_fault_that_leaves_the_device_quiet_the_books_balance_and_it_works_again() {
    let faults = [
        Fault::SecondAllocation,
        Fault::NotSubmitted,
        Fault::Failed,
        Fault::Indeterminate { drains: true },
        Fault::Panic,
        Fault::Idle,
    ];
    for fault in faults {
        let (mut runner, dials) = runner();
        dials.fault.set(Some(fault));
        let error = squares(&mut runner, 1000).unwrap_err();
        assert_eq!(error == RunError::Unfinished, fault == Fault::Idle, "{fault:?}: {error}");
        assert_eq!(runner.free_bytes(), BUDGET, "{fault:?}");
        dials.fault.set(None);
        assert_eq!(squares(&mut runner, 1000), Ok(()), "{fault:?}");
    }
}

#[test]
fn a_device_that_cannot_be_drained_keeps_its_memory_and_takes_no_more_work() {
    let (mut runner, dials) = runner();
    dials.fault.set(Some(Fault::Indeterminate { drains: false }));
    for _ in 0..2 {
        let error = squares(&mut runner, 1000).unwrap_err();
        assert!(matches!(error, RunError::Device(DeviceError::Lost(_))), "{error}");
        assert!(runner.free_bytes() < BUDGET - 4000);
        dials.fault.set(None);
    }
}

#[test]
fn a_task_past_the_budget_allocates_nothing() {
    let (mut runner, dials) = runner();
    let error = squares(&mut runner, BUDGET as u32 / 4).unwrap_err();
    assert!(matches!(error, RunError::OverBudget(_)), "{error}");
    assert_eq!((dials.allocations.get(), runner.free_bytes()), (0, BUDGET));
}

#[test]
fn a_second_job_with_a_kernel_does_not_compile_it_again_whatever_its_size() {
    let (mut runner, dials) = runner();
    for count in [1000, 70_001, 129] {
        squares(&mut runner, count).unwrap();
    }
    assert_eq!(dials.compilations.get(), 1);
}

#[test]
fn only_a_device_that_computes_right_passes_the_self_test() {
    let (mut runner, dials) = runner();
    block_on(runner.self_test()).unwrap();
    assert!(runner.profile().ops_per_second > 0.0);
    dials.fault.set(Some(Fault::Miscomputes));
    assert!(matches!(block_on(runner.self_test()), Err(SelfTestError::WrongResult)));
}
