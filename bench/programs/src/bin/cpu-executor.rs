//! Runs a kernel on the CPU executor with no broker, and prints the seconds that a second run took.
//!
//! The inputs fill the bindings in order, and the output is the next. The clock covers what it does
//! for `bare-wgpu warm`: getting the inputs in, the kernel with all of its checks, and the result out.

use std::{
    collections::VecDeque,
    env, fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use pitchin_core::{
    JobSpec, Plan, Program,
    fold::Folder,
    limits::MIB,
    plan::{self, Revision, Role},
    reflection::Fault,
    spec::BufferSpec,
};
use pitchin_device::{
    Progress, Runner,
    cpu::{Cpu, Host, Stop},
};
use pitchin_kernel::Kernel;

/// The bytes of one task, as in the largest lease that a broker gives.
const TASK_BYTES: u64 = 8 * MIB;

fn main() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    let [kernel, x, y, output, bytes, inputs @ ..] = &args[..] else {
        bail!("usage: cpu-executor KERNEL GRID_X GRID_Y OUTPUT BYTES INPUT...");
    };
    let inputs: Vec<Bytes> =
        inputs.iter().map(|path| Ok(fs::read(path)?.into())).collect::<Result<_>>()?;
    let program = Program { source: fs::read_to_string(kernel)?, ..Program::default() };
    let kernel = Kernel::admit(&program)?;
    let sizes = inputs.iter().map(|input| input.len() as u64).chain([bytes.parse()?]);
    let buffers = kernel.reflection().bindings.iter().zip(sizes).enumerate().map(
        |(index, (binding, bytes))| {
            let shape = binding.ty.runtime_array().map(|rows| vec![bytes / u64::from(rows.stride)]);
            let input = index < inputs.len();
            (
                binding.name.clone(),
                BufferSpec { shape, input, output: !input, ..BufferSpec::default() },
            )
        },
    );
    let (grid, buffers) = (Some(vec![x.parse()?, y.parse()?]), buffers.collect());
    let spec = JobSpec::dispatch(program, grid, buffers);
    let mut plan = Plan::new(&spec, &[kernel.reflection().clone()])?;

    let cores = std::thread::available_parallelism()?.get();
    let mut runner = Runner::new(Cpu::new(Host::new()?, cores)?, 4096 * MIB);
    let mut run =
        |plan: &Plan| futures::executor::block_on(run(&mut runner, spec.kernels(), plan, &inputs));
    while let Err(fault) = run(&plan)? {
        ensure!(
            plan.revise(spec.kernels(), fault) == Revision::Continue,
            "the job cannot be cut: {fault:?}"
        );
    }
    let start = Instant::now();
    let Ok(parts) = run(&plan)? else { bail!("the second run met a fault that the first did not") };
    println!("{}", start.elapsed().as_secs_f64());
    Ok(fs::write(output, parts.concat())?)
}

/// The output in parts, or the fault that calls for another plan.
async fn run(
    runner: &mut Runner<Cpu>,
    kernels: &[Program],
    plan: &Plan,
    inputs: &[Bytes],
) -> Result<Result<Vec<Bytes>, Fault>> {
    let job = runner.load(kernels, Arc::new(plan.clone()), Duration::MAX).await?;
    for (index, input) in inputs.iter().enumerate() {
        runner.share(&job, index, 0, input.clone()).await;
    }
    let size = TASK_BYTES / (plan.task_bytes(&(0..1)) - plan.task_bytes(&(0..0))).max(1);
    let (mut tasks, mut running, mut parts) =
        (plan::chunks(0..plan.items, size), VecDeque::new(), Vec::new());
    loop {
        // Like a worker, it has a second task queued behind the first.
        for task in tasks.by_ref().take(2 - running.len()) {
            let mut batch = runner.batch(&job, &[task]);
            inputs.iter().enumerate().for_each(|(index, input)| batch.fill(index, 0, input));
            let started = runner.start(&job, batch, Stop::default()).await;
            running.push_back(started.map_err(|(error, _)| error)?.fence);
        }
        let Some(oldest) = running.pop_front() else { break };
        let Progress::Done(mut results) = runner.finish(oldest.await).await? else {
            bail!("a CPU runs a batch in one round");
        };
        let result = results.remove(0);
        if let Some(fault) = result.fault {
            return Ok(Err(fault));
        }
        parts.extend(result.outputs);
    }
    if let Role::Reduce(folds) = &plan.buffers[inputs.len()].role {
        let mut folder = Folder::new(folds, vec![0; parts[0].len()]);
        parts.iter().for_each(|copy| folder.add(copy));
        parts = vec![folder.finish().0.into()];
    }
    Ok(Ok(parts))
}
