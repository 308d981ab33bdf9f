//! Runs a plan's tasks on a device, and keeps the caller's half of the device contract.

mod batch;
mod cache;
mod flight;
mod guard;
mod job;
mod program;
mod results;
mod round;
mod samples;
mod throttle;

use std::{
    cell::{Cell, RefCell},
    ops::RangeInclusive,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, future};
use pitchin_core::{
    Plan, Profile, Program,
    blob::BlobHash,
    id::BufferIndex,
    operation::Operation,
    plan::{Buffer, Items, Role},
    profile::Mismatch,
    reflection::{KernelError, Overrun},
};
use pitchin_kernel::Variant;
use web_time::Instant;

pub use self::{
    batch::Batch,
    flight::{Finished, Progress, Running},
    job::Job,
    program::{ProgramJob, Runs},
};
use self::{
    cache::{Kernels, Recent},
    guard::{Lent, Quarantine},
    throttle::Throttle,
};
pub(crate) use self::{guard::guarded, throttle::Gauge};
use crate::{
    Completion, Device, DeviceError, NotSubmitted, Region, Sample, Submission,
    cpu::Executable,
    memory::{self, Allocation, Budget, Charge, OverBudget},
};

/// The slices that each of several cores gets of a batch, so that none waits long for another.
const SLICES_PER_CORE: RangeInclusive<f64> = 4.0..=16.0;
/// The seconds that one should take. A browser's thread finishes its slice even if it is told to end.
const SLICE: f64 = 0.06;
/// The work that one invocation of a kernel is taken to be until it has been timed.
const UNKNOWN_OPS: f64 = 1e5;

/// A device with a budget.
pub struct Runner<D: Device> {
    device: D,
    pub(crate) profile: Profile,
    /// For a GPU that has been tested.
    pub(crate) gauge: Option<Gauge>,
    /// When the device last finished a submission.
    last_end: Rc<Cell<Instant>>,
    /// When it last finished compiling. Fences wait meanwhile, so their rounds seem longer.
    last_compiled: Instant,
    budget: Budget,
    kernels: Kernels<D>,
    /// By the hash of their module, and the memory that they were rewritten for.
    programs: Recent<(BlobHash, u64), Executable, 4>,
    /// Allocations that finished batches gave back, all of one job: no job sees another's bytes.
    pool: Vec<Allocation<D>>,
    pool_owner: u64,
    jobs_loaded: u64,
    /// What the latest batch counted its marks from.
    first_mark: u32,
    /// Declared after the device, so that it is dropped after it.
    quarantine: Rc<Quarantine<D>>,
}

/// All that a submission uses.
struct InFlight<D: Device> {
    job: Rc<Job<D>>,
    allocations: Vec<Allocation<D>>,
    _read_back: Option<Charge>,
}

/// Why work did not run to its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RunError {
    /// The kernel cannot be rewritten for the plan.
    #[error(transparent)]
    Kernel(#[from] KernelError),
    /// The WASI program is not one that can run.
    #[error(transparent)]
    Program(#[from] pitchin_wasi::AdmitError),
    /// The kernel is not among the device's operations.
    #[error(transparent)]
    Unfit(#[from] Mismatch),
    /// The plan contradicts itself, its input or the device's profile.
    #[error("the plan does not hold together")]
    Unsound,
    /// A task's list overflowed, which that of a smaller task may not.
    #[error("the list has no room for all that the task appends")]
    Crowded,
    /// The budget has no room, until other work gives some back.
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    /// The device failed. After [`DeviceError::Lost`] the runner is of no more use.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// A task's completion marks are missing.
    #[error("the device reported success for work that it did not finish")]
    Unfinished,
    /// A loop in these items has run for the job's whole timeout.
    #[error("a loop did not end in time")]
    Endless(Items, Overrun),
    /// A loop in these items has had all the fuel that this device can afford.
    #[error("a loop runs for longer than the device allows")]
    TooLong(Items, Overrun),
    /// Its stop was pulled.
    #[error("the task was recalled")]
    Recalled,
}

impl<D: Device> Runner<D> {
    /// Takes charge of `device`, on which it will never hold more than `memory_bytes`.
    pub fn new(device: D, memory_bytes: u64) -> Self {
        // Plans do not count the padding and the parameters of a batch, so a margin is kept back.
        let mut profile = device.profile();
        profile.memory_bytes = profile.memory_bytes.min(memory_bytes - memory_bytes / 16);
        let named = |sample: &Sample| Operation::new(&sample.kernel.name, &sample.kernel);
        profile.operations = device.operations().map(|all| all.iter().map(named).collect());
        Self {
            device,
            profile,
            gauge: None,
            last_end: Rc::new(Instant::now().into()),
            last_compiled: Instant::now(),
            budget: Budget::new(memory_bytes),
            kernels: Recent::new(),
            programs: Recent::new(),
            pool: Vec::new(),
            pool_owner: 0,
            jobs_loaded: 0,
            first_mark: 0,
            quarantine: Quarantine::new(),
        }
    }

    /// What the device can do. Its speed is known after [`Self::self_test`].
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The bytes of the budget that are free, or would be if they were needed.
    pub fn free_bytes(&self) -> u64 {
        self.budget.free() + self.pool.iter().map(Allocation::bytes).sum::<u64>()
    }

    /// Compiles the `kernels` of `plan`, unless it did lately, and makes room for its shared buffers.
    /// One loop may run for `timeout`.
    pub async fn load(
        &mut self,
        kernels: &[Program],
        plan: Arc<Plan>,
        timeout: Duration,
    ) -> Result<Rc<Job<D>>, RunError> {
        let mut passes = Vec::new();
        for pass in &plan.passes {
            let program = kernels.get(pass.kernel).ok_or(RunError::Unsound)?;
            let variant = Variant::of(&plan, pass);
            let mut operation = None;
            if let Some(operations) = &self.profile.operations {
                let digest = program.digest();
                self.profile.runs(&[digest])?;
                operation = operations.iter().find(|it| it.digest == digest);
            }
            passes.push(self.kernels.compile(&mut self.device, program, variant, operation).await?);
        }
        self.last_compiled = Instant::now();
        let is_shared = |(_, buffer): &(_, &Buffer)| buffer.role == Role::Shared;
        let shared = plan.buffers.iter().enumerate().filter(is_shared);
        let shared =
            shared.map(|(index, buffer)| (index, batch::bound_bytes(&plan, index, buffer.bytes)));
        let (indices, sizes): (Vec<_>, Vec<_>) = shared.unzip();
        self.pool.clear();
        // Further copies may take half of what one copy and the smallest task leave.
        let spare = self.budget.free().saturating_sub(plan.needs(&(0..1)).memory_bytes);
        let bytes = memory::total(&sizes);
        let cores = (1 + spare / 2 / bytes.max(1)).min(self.device.cores() as u64);
        let mut charge = self.budget.reserve(bytes * cores)?;
        let allocations = charge.commit(&mut self.device, &sizes).await?;
        let costs = plan.passes.iter().zip(&passes).map(|(pass, compiled)| {
            let invocations = pass.workgroup_size.iter().product();
            (invocations, compiled.kernel.fixed_cost(), compiled.kernel.burns_fuel())
        });
        let throttle = self.gauge.map(|gauge| Throttle::new(gauge, timeout.as_secs_f64(), costs));
        self.jobs_loaded += 1;
        Ok(Rc::new(Job {
            serial: self.jobs_loaded,
            pace: (plan.item_invocations() * UNKNOWN_OPS / self.profile.ops_per_second).into(),
            plan,
            timeout,
            throttle: throttle.into(),
            passes,
            shared: indices.into_iter().zip(allocations).collect(),
            cores: cores as usize,
            _copies: charge,
            templates: RefCell::default(),
            spoiled: RefCell::default(),
        }))
    }

    /// Takes `bytes` at `offset`, a multiple of four, of a buffer that is common to all tasks. If
    /// the device fails to, so do the job's batches.
    pub async fn share(
        &mut self,
        job: &Rc<Job<D>>,
        index: BufferIndex,
        offset: u64,
        mut bytes: Bytes,
    ) {
        let Some(Allocation { buffer, .. }) = job.shared.get(&index) else {
            let is_template = job.plan.buffers[index].is_common();
            return job
                .templates
                .borrow_mut()
                .extend(is_template.then_some((index, offset, bytes)));
        };
        if !bytes.len().is_multiple_of(4) {
            bytes = [&bytes, &[0; 3][..bytes.len().wrapping_neg() % 4]].concat().into();
        }
        if job.spoiled.borrow().is_some() {
            return;
        }
        let mut work = job.submission();
        // A write leaves no mark, so a word of it is read back: one that a fresh buffer lacks.
        let witness = bytes.iter().rposition(|&byte| byte != 0).map(|at| at / 4 * 4);
        let expected = Vec::from_iter(witness.map(|at| bytes.slice(at..at + 4)));
        let start = witness.map(|at| offset + at as u64);
        work.reads.extend(start.map(|start| Region { buffer, bytes: start..start + 4 }));
        work.writes.push((Region { buffer, bytes: offset..offset + bytes.len() as u64 }, bytes));
        let memory = InFlight { job: job.clone(), allocations: Vec::new(), _read_back: None };
        let outcome = match self.submit(&work) {
            Ok(fence) => {
                let memory = self.quarantine.lend(memory);
                self.settle(fence.await, memory).await
            }
            Err(NotSubmitted(error)) => Err(error),
        };
        let error = match outcome {
            Ok((reads, _)) if reads == expected => return,
            Ok(_) => RunError::Unfinished,
            Err(error) => error.into(),
        };
        job.spoiled.replace(Some(error));
    }

    /// Lays out `tasks`, none of which is larger than the first, to keep the job's cores busy.
    pub fn batch(&self, job: &Job<D>, tasks: &[Items]) -> Batch {
        let (plan, items) = (&job.plan, tasks[0].start..tasks[tasks.len() - 1].end);
        let fixed_bytes = plan.task_bytes(&(0..0)).max(1);
        // Padding the pieces to one size must not take a buffer past what the device allows.
        let most = self.profile.limits.storage_bytes.min(self.profile.memory_bytes / 2);
        let room = most.saturating_sub(plan.task_bytes(&items).saturating_mul(2)) / fixed_bytes;
        let brief = (job.pace.get() * (items.end - items.start) as f64 / SLICE).ceil();
        let least = if job.cores > 1 { *SLICES_PER_CORE.start() } else { 1.0 };
        let each = brief.min(room as f64).min(*SLICES_PER_CORE.end()).max(least) as u64;
        // Each piece has a copy of its own of every reduce buffer.
        let affordable = (self.profile.memory_bytes / 16 / fixed_bytes).max(1);
        let pieces = if self.gauge.is_some() { 1 } else { affordable.min(job.cores as u64 * each) };
        Batch::new(plan.clone(), tasks, pieces as usize)
    }

    /// Frees the memory that is kept for the next batch.
    pub fn trim(&mut self) {
        self.pool.clear();
        self.device.trim();
    }

    fn submit(&mut self, work: &Submission<'_, D>) -> Result<crate::Fence, NotSubmitted> {
        if self.quarantine.is_for_good.get() {
            return Err(NotSubmitted(DeviceError::Lost("it could not be drained".into())));
        }
        let in_doubt = |panic: Box<_>| Completion::Indeterminate(DeviceError::panicked(&*panic));
        let fence = match catch_unwind(AssertUnwindSafe(|| self.device.submit(work))) {
            Ok(fence) => AssertUnwindSafe(fence?).catch_unwind().left_future(),
            Err(panic) => future::ready(Err(panic)).right_future(),
        };
        Ok(fence.map(move |outcome| outcome.unwrap_or_else(in_doubt)).boxed_local())
    }

    /// Gives back a submission's memory with its reads, or lets go of it as far as its failure allows.
    async fn settle(
        &mut self,
        completion: Completion,
        memory: Lent<D>,
    ) -> Result<(Vec<Bytes>, InFlight<D>), DeviceError> {
        if let Completion::Indeterminate(error) = &completion
            && guarded(async { self.device.drain().await }).await.is_err()
        {
            self.quarantine.is_for_good.set(true);
            return Err(DeviceError::Lost(format!("it could not be drained after this: {error}")));
        }
        let memory = memory.reclaim();
        match completion {
            Completion::Succeeded(reads) => Ok((reads, memory)),
            Completion::Failed(error) | Completion::Indeterminate(error) => Err(error),
        }
    }

    /// Keeps a finished batch's memory for the next, if that is of the same job.
    fn recycle(&mut self, memory: InFlight<D>) {
        if memory.job.serial == self.pool_owner {
            self.pool.extend(memory.allocations);
        }
    }

    /// One allocation for each column of `batch`, from the pool if all of them are there.
    async fn take_memory(
        &mut self,
        job: &Rc<Job<D>>,
        batch: &Batch,
    ) -> Result<InFlight<D>, RunError> {
        if std::mem::replace(&mut self.pool_owner, job.serial) != job.serial {
            self.pool.clear();
        }
        let (mut pooled, mut missing, mut read_bytes) = (Vec::new(), Vec::new(), 0u64);
        for column in batch.columns.values() {
            let bytes = column.bytes();
            let suits =
                |spare: &Allocation<D>| (bytes..=bytes.saturating_mul(2)).contains(&spare.bytes());
            let spare = self.pool.iter().position(suits).map(|at| self.pool.swap_remove(at));
            missing.extend(spare.is_none().then_some(bytes));
            pooled.push(spare);
            read_bytes = read_bytes.saturating_add(if column.read_back { bytes } else { 0 });
        }
        if !missing.is_empty() {
            self.pool.clear();
        }
        let mut charge = self.budget.reserve(memory::total(&missing).saturating_add(read_bytes))?;
        let mut fresh = charge.commit(&mut self.device, &missing).await?.into_iter();
        let allocations = pooled.into_iter().filter_map(|spare| spare.or_else(|| fresh.next()));
        Ok(InFlight {
            job: job.clone(),
            allocations: allocations.collect(),
            _read_back: Some(charge),
        })
    }
}
