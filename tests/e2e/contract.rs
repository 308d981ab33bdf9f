//! The contract suite around each executor, and what else a runner owes to jobs and volunteers.

use std::{rc::Rc, sync::Arc, time::Duration};

use fir_dsp::Dsp;
use futures::executor::block_on;
use pitchin_contract::{Books, Fault, Faulty, Mishap, Moment, check};
use pitchin_core::{Program, limits::MIB};
use pitchin_device::{
    Device as Executor, DeviceError, RunError, Runner, Sample, SelfTestError,
    cpu::{Cpu, Host},
    gpu::Adapter,
};
use pitchin_kernel::Kernel;

use crate::harness::{Job, Pool, adapter, assert_words, kernel, on_every_device, with_driver};

const BUDGET: u64 = 32 * MIB;

fn cpu() -> Result<Cpu, DeviceError> {
    Cpu::new(Host::new()?, 2)
}

#[test]
fn the_cpu_keeps_the_contract() {
    check(async || cpu());
}

#[test]
fn the_gpu_keeps_the_contract() {
    with_driver(|| {
        check(async || {
            let mut all = Adapter::all().await.into_iter();
            let found = all.find(|each| adapter()["name"] == each.profile().name);
            found.expect("wgpu finds the adapter that `pitchin devices` found").open().await
        });
    });
}

#[test]
fn the_example_executor_keeps_the_contract() {
    check(async || Ok(Dsp));
}

fn runner<D: Executor>(device: D) -> (Runner<Faulty<D>>, Rc<Books>) {
    let books = Rc::<Books>::default();
    (Runner::new(Faulty::new(device, books.clone()), BUDGET), books)
}

fn squares(count: u32) -> Sample {
    let source = kernel("var<storage, read_write> out: array<u32>;", "out[i] = i * i;");
    let squares = (0..count).flat_map(|id| id.wrapping_mul(id).to_le_bytes());
    Sample {
        kernel: Program { source, ..Program::default() },
        grid: vec![count.into()],
        inputs: Vec::new(),
        output: ("out", squares.collect()),
    }
}

#[test]
fn a_task_past_the_budget_allocates_nothing() {
    let (mut runner, books) = runner(cpu().unwrap());
    let output = ("out", vec![0; BUDGET as usize].into());
    let error = block_on(runner.passes(&Sample { grid: vec![BUDGET / 4], output, ..squares(1) }))
        .unwrap_err();
    assert!(matches!(error, RunError::OverBudget(_)), "{error}");
    assert_eq!((books.allocated.get(), runner.free_bytes()), (0, BUDGET));
}

#[test]
fn a_second_job_with_a_kernel_does_not_compile_it_again_whatever_its_size() {
    let (mut runner, books) = runner(cpu().unwrap());
    for count in [1000, 70_001, 129] {
        assert_eq!(block_on(runner.passes(&squares(count))), Ok(true));
    }
    assert_eq!(books.compiled.get(), 1);
}

#[test]
fn a_batch_reuses_the_buffers_of_the_last_and_is_not_fooled_by_the_marks_in_them() {
    let ((mut runner, books), sample) = (runner(cpu().unwrap()), squares(128));
    let plan = sample.plan(Kernel::admit(&sample.kernel).unwrap().reflection()).unwrap();
    let job = block_on(runner.load(&[sample.kernel], Arc::new(plan), Duration::MAX)).unwrap();
    let mut run = |items| {
        let batch = runner.batch(&job, &[items]);
        block_on(runner.run(&job, batch)).map(drop)
    };
    assert_eq!(run(0..1), Ok(()));
    let allocated = books.allocated.get();
    books.fault.set(Some(Fault::At(Moment::FirstRound, Mishap::FalseSuccess)));
    assert_eq!((run(1..2), books.allocated.get()), (Err(RunError::Unfinished), allocated));
}

fn fails_the_self_test_if_it_miscomputes(device: impl Executor) {
    let (mut runner, books) = runner(device);
    block_on(runner.self_test()).unwrap();
    assert!(runner.profile().ops_per_second > 0.0);
    books.fault.set(Some(Fault::At(Moment::FirstRound, Mishap::Miscomputes)));
    assert!(matches!(block_on(runner.self_test()), Err(SelfTestError::WrongResult)));
}

#[test]
fn only_a_device_that_computes_right_passes_the_self_test() {
    fails_the_self_test_if_it_miscomputes(cpu().unwrap());
    fails_the_self_test_if_it_miscomputes(Dsp);
}

#[test]
fn an_executor_with_named_operations_is_not_shown_another_kernel_whatever_a_broker_says() {
    let (mut runner, books) = runner(Dsp);
    let error = block_on(runner.passes(&squares(64))).unwrap_err();
    assert!(matches!(error, RunError::Unfit(_)) && books.compiled.get() == 0, "{error}");
}

/// The second job has the first one's kernel and sizes, so whatever is reused would fit it.
fn a_job_sees_nothing_of_the_one_before(pool: &Pool) {
    const WORDS: u32 = 4096;
    let source = kernel(
        "var<storage, read> secret: array<u32>;
         var<storage, read_write> scratch: array<u32>;
         var<storage, read_write> seen: array<u32>;
         var<workgroup> near: array<u32, 64>;
         var<private> own: array<u32, 8>;",
        "let length = arrayLength(&secret);
         var found = seen[i] | scratch[i] | near[lane] | own[i % 8u];
         for (var k = 0u; k < 64u; k++) { found |= secret[length + 64u * k + lane]; }
         workgroupBarrier();
         let word = secret[i % length];
         scratch[i] = word; near[lane] = word; own[i % 8u] = word;
         seen[i] = found | word;",
    );
    let run = |secret: u32, words: usize| {
        let job = Job::new(&source).input("secret", vec![secret; words]).output("seen");
        let job = job.args(&format!("--grid {WORDS} --shape seen={WORDS} --shape scratch={WORDS}"));
        pool.run(&job).succeeds();
        assert_words(&job.words("seen"), vec![secret; WORDS as usize]);
    };
    for words in [WORDS as usize, 3] {
        run(0x5ec2_e700, WORDS as usize);
        run(1, words);
    }
}

on_every_device!(a_job_sees_nothing_of_the_one_before);
