//! Runs a plan's tasks on a device, and keeps the caller's half of the device contract.

mod batch;
mod cache;
mod job;
mod program;
mod results;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{self, LocalBoxFuture},
};
use pitchin_core::{
    Plan, Profile, Program,
    blob::BlobHash,
    id::BufferIndex,
    plan::{Buffer, Items, Role},
    reflection::KernelError,
    task::TaskResult,
};
use pitchin_kernel::Variant;

pub use self::{
    batch::Batch,
    job::Job,
    program::{ProgramJob, Runs},
};
use self::{
    cache::{Kernels, Recent},
    results::Harvest,
};
use crate::{
    Completion, Device, DeviceError, NotSubmitted, PIECES_PER_CORE, Region, Submission,
    cpu::Executable,
    memory::{self, Allocation, Budget, Charge, OverBudget},
};

/// A device with a budget.
pub struct Runner<D: Device> {
    device: D,
    pub(crate) profile: Profile,
    budget: Budget,
    kernels: Kernels<D>,
    /// By the hash of their module, and the memory that they were rewritten for.
    programs: Recent<(BlobHash, u64), Executable, 4>,
    /// Allocations that finished batches gave back, all of one job: no job sees another's bytes.
    pool: Vec<Allocation<D>>,
    pool_owner: u64,
    jobs_loaded: u64,
    /// Work that the device may still be running, and could not be drained of.
    quarantine: Vec<InFlight<D>>,
}

/// All that a submission uses.
struct InFlight<D: Device> {
    job: Rc<Job<D>>,
    allocations: Vec<Allocation<D>>,
    _read_back: Option<Charge>,
}

/// A batch whose fence is no longer pending. [`Runner::finish`] opens it.
pub struct Finished<D: Device> {
    batch: Batch,
    memory: InFlight<D>,
    completion: Completion,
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
}

impl<D: Device> Runner<D> {
    /// Takes charge of `device`, on which it will never hold more than `memory_bytes`.
    pub fn new(device: D, memory_bytes: u64) -> Self {
        // Plans do not count the padding and the parameters of a batch, so a margin is kept back.
        let mut profile = device.profile();
        profile.memory_bytes = profile.memory_bytes.min(memory_bytes - memory_bytes / 16);
        Self {
            device,
            profile,
            budget: Budget::new(memory_bytes),
            kernels: Recent::new(),
            programs: Recent::new(),
            pool: Vec::new(),
            pool_owner: 0,
            jobs_loaded: 0,
            quarantine: Vec::new(),
        }
    }

    /// What the device can do. Its speed is known after [`Self::self_test`].
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The bytes of the budget that are free, or would be if they were needed.
    #[cfg(test)]
    fn free_bytes(&self) -> u64 {
        self.budget.free() + self.pool.iter().map(Allocation::bytes).sum::<u64>()
    }

    /// Compiles the `kernels` of `plan`, unless it did lately, and makes room for its shared buffers.
    pub async fn load(
        &mut self,
        kernels: &[Program],
        plan: Arc<Plan>,
    ) -> Result<Rc<Job<D>>, RunError> {
        let mut passes = Vec::new();
        for pass in &plan.passes {
            let program = kernels.get(pass.kernel).ok_or(RunError::Unsound)?;
            let variant = Variant::of(&plan, pass);
            passes.push(self.kernels.compile(&mut self.device, program, variant).await?);
        }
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
        self.jobs_loaded += 1;
        Ok(Rc::new(Job {
            serial: self.jobs_loaded,
            plan,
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
        let mut work = job.submission();
        work.writes.push((Region { buffer, bytes: offset..offset + bytes.len() as u64 }, bytes));
        let memory = InFlight { job: job.clone(), allocations: Vec::new(), _read_back: None };
        let outcome = match self.submit(&work) {
            Ok(fence) => self.settle(fence.await, memory).await.map(drop),
            Err(NotSubmitted(error)) => Err(error),
        };
        if let Err(error) = outcome {
            job.spoiled.replace(Some(error.into()));
        }
    }

    /// Lays out `tasks`, none of which is larger than the first, to keep the job's cores busy.
    pub fn batch(&self, job: &Job<D>, tasks: &[Items]) -> Batch {
        self.sliced_batch(job, tasks, 1)
    }

    /// A [batch](Self::batch) that the device takes in up to this many [slices](Submission::slices).
    pub fn sliced_batch(&self, job: &Job<D>, tasks: &[Items], slices: usize) -> Batch {
        // Padding the pieces to one size must not take a buffer past what the device allows.
        let all = job.plan.task_bytes(&(tasks[0].start..tasks[tasks.len() - 1].end));
        let most = self.profile.limits.storage_bytes.min(self.profile.memory_bytes / 2);
        let room = most.saturating_sub(all.saturating_mul(2)) / job.plan.task_bytes(&(0..0)).max(1);
        let slices = room.clamp(1, slices.max(1) as u64) as usize;
        // Each piece has a copy of its own of every reduce buffer.
        let affordable =
            (self.profile.memory_bytes / 16 / job.plan.task_bytes(&(0..0)).max(1)).max(1);
        let pieces = if job.cores > 1 { job.cores * PIECES_PER_CORE.max(slices) } else { slices };
        Batch::new(job.plan.clone(), tasks, affordable.min(pieces as u64) as usize, slices)
    }

    /// Submits `batch`. On an error nothing was submitted, and the batch comes back.
    pub async fn start(
        &mut self,
        job: &Rc<Job<D>>,
        mut batch: Batch,
    ) -> Result<LocalBoxFuture<'static, Finished<D>>, (RunError, Batch)> {
        let spoiled = job.spoiled.borrow().clone();
        let memory = match spoiled {
            Some(error) => Err(error),
            None => self.take_memory(job, &batch).await,
        };
        let memory = match memory {
            Ok(memory) => memory,
            Err(error) => return Err((error, batch)),
        };
        for (index, offset, bytes) in job.templates.borrow().iter() {
            batch.fill(*index, *offset, bytes);
        }
        batch.place_values();
        let images = batch.columns.values_mut().map(|it| std::mem::take(&mut it.image).freeze());
        let images: Vec<_> = images.collect();
        let submitted = self.submit(&job.submission_of(&batch, &images, &memory.allocations));
        match submitted {
            Ok(fence) => {
                Ok(fence.map(|completion| Finished { batch, memory, completion }).boxed_local())
            }
            Err(NotSubmitted(error)) => {
                batch
                    .columns
                    .values_mut()
                    .zip(images)
                    .for_each(|(column, image)| column.image = image.into());
                Err((error.into(), batch))
            }
        }
    }

    /// The result of each task of a batch.
    pub async fn finish(&mut self, finished: Finished<D>) -> Result<Vec<TaskResult>, RunError> {
        let Finished { batch, memory, completion } = finished;
        let job = memory.job.clone();
        let reads = self.settle(completion, memory).await?;
        Harvest::new(&batch, &job.passes, reads).results()
    }

    /// Starts a batch and waits for it.
    pub async fn run(
        &mut self,
        job: &Rc<Job<D>>,
        batch: Batch,
    ) -> Result<Vec<TaskResult>, RunError> {
        let running = self.start(job, batch).await.map_err(|(error, _)| error)?;
        self.finish(running.await).await
    }

    /// Frees the memory that is kept for the next batch.
    pub fn trim(&mut self) {
        self.pool.clear();
        self.device.trim();
    }

    fn submit(&mut self, work: &Submission<'_, D>) -> Result<crate::Fence, NotSubmitted> {
        if !self.quarantine.is_empty() {
            return Err(NotSubmitted(DeviceError::Lost("it could not be drained".into())));
        }
        catch_unwind(AssertUnwindSafe(|| self.device.submit(work))).unwrap_or_else(|_| {
            let error = DeviceError::Refused("its executor panicked".into());
            Ok(future::ready(Completion::Indeterminate(error)).boxed_local())
        })
    }

    /// Lets go of a submission's memory, as far as its completion allows.
    async fn settle(
        &mut self,
        completion: Completion,
        memory: InFlight<D>,
    ) -> Result<Vec<Bytes>, DeviceError> {
        match completion {
            Completion::Succeeded(reads) => {
                if memory.job.serial == self.pool_owner {
                    self.pool.extend(memory.allocations);
                }
                Ok(reads)
            }
            Completion::Failed(error) => Err(error),
            Completion::Indeterminate(error) if self.device.drain().await.is_ok() => Err(error),
            Completion::Indeterminate(error) => {
                self.quarantine.push(memory);
                Err(DeviceError::Lost(format!("it could not be drained after this: {error}")))
            }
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
