//! Runs a plan's tasks on a device, and keeps the caller's half of the device contract.

mod batch;
mod cache;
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
    id::BufferIndex,
    plan::{Buffer, Items, Role},
    reflection::{Fault, KernelError},
};
use pitchin_kernel::abi::Content;

pub use self::batch::Batch;
use self::cache::{Cache, Compiled};
use crate::{
    Completion, Device, DeviceError, Dispatch, NotSubmitted, PIECES_PER_CORE, Region, Submission,
    memory::{self, Allocation, Budget, Charge, OverBudget, Request},
};

/// A device with a budget.
pub struct Runner<D: Device> {
    device: D,
    pub(crate) profile: Profile,
    budget: Budget,
    cache: Cache<D>,
    /// Allocations that finished batches gave back, all of one job: no job sees another's bytes.
    pool: Vec<Allocation<D>>,
    pool_owner: u64,
    jobs_loaded: u64,
    /// Work that the device may still be running, and could not be drained of.
    quarantine: Vec<InFlight<D>>,
}

/// A plan that is compiled for a device, with its shared buffers there.
pub struct Job<D: Device> {
    serial: u64,
    plan: Arc<Plan>,
    compiled: Rc<Compiled<D>>,
    shared: Vec<(BufferIndex, Allocation<D>)>,
    /// The cores that may have a copy of those, and the charge for all copies but the first.
    cores: usize,
    _copies: Charge,
    /// Set if writing a shared buffer failed, after which no result can be trusted.
    spoiled: RefCell<Option<RunError>>,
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

/// What one task came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskResult {
    /// The gravest fault that it met.
    pub fault: Option<Fault>,
    /// The body of each returned buffer, in order.
    pub outputs: Vec<Bytes>,
}

/// Why work did not run to its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RunError {
    /// The kernel cannot be rewritten for the plan.
    #[error(transparent)]
    Kernel(#[from] KernelError),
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
        let (pool, quarantine, budget, cache) =
            (Vec::new(), Vec::new(), Budget::new(memory_bytes), Cache::new());
        Self { device, profile, budget, cache, pool, pool_owner: 0, jobs_loaded: 0, quarantine }
    }

    /// What the device can do. Its speed is known after [`Self::self_test`].
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The bytes of the budget that are free, or would be if they were needed.
    #[cfg(test)]
    fn free_bytes(&self) -> u64 {
        self.budget.free() + self.pool.iter().map(|pooled| pooled.request.bytes).sum::<u64>()
    }

    /// Compiles `program` for `plan`, unless it did lately, and makes room for the shared buffers.
    pub async fn load(
        &mut self,
        program: &Program,
        plan: Arc<Plan>,
    ) -> Result<Rc<Job<D>>, RunError> {
        let compiled = self.cache.compile(&mut self.device, program, &plan).await?;
        let is_shared = |(_, buffer): &(_, &Buffer)| buffer.role == Role::Shared;
        let shared = plan.buffers.iter().enumerate().filter(is_shared).map(|(index, buffer)| {
            let bytes = batch::bound_bytes(buffer, buffer.bytes);
            (index, Request { kind: batch::kind(buffer), bytes })
        });
        let (indices, requests): (Vec<_>, Vec<_>) = shared.unzip();
        self.pool.clear();
        // Further copies may take half of what one copy and the smallest task leave.
        let (bytes, spare) = (
            memory::total(&requests),
            self.budget.free().saturating_sub(plan.needs(1).memory_bytes),
        );
        let cores = (1 + spare / 2 / bytes.max(1)).min(self.device.cores() as u64);
        let mut charge = self.budget.reserve(bytes * cores)?;
        let allocations = charge.commit(&mut self.device, &requests).await?;
        let shared = indices.into_iter().zip(allocations).collect();
        self.jobs_loaded += 1;
        let (serial, spoiled) = (self.jobs_loaded, RefCell::default());
        Ok(Rc::new(Job {
            serial,
            plan,
            compiled,
            shared,
            cores: cores as usize,
            _copies: charge,
            spoiled,
        }))
    }

    /// Writes `bytes` at `offset`, a multiple of four, in a shared buffer. If that fails, so do the
    /// job's batches.
    pub async fn share(
        &mut self,
        job: &Rc<Job<D>>,
        index: BufferIndex,
        offset: u64,
        mut bytes: Bytes,
    ) {
        let Some(Allocation { buffer, .. }) = job.shared(index) else { return };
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
        // Each piece has a copy of its own of every reduce buffer.
        let affordable = (self.profile.memory_bytes / 16 / job.plan.task_bytes(0)).max(1);
        let pieces = if job.cores > 1 { job.cores * PIECES_PER_CORE } else { 1 };
        Batch::new(job.plan.clone(), tasks, affordable.min(pieces as u64) as usize)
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
        let images: Vec<_> = batch
            .columns
            .iter_mut()
            .map(|column| std::mem::take(&mut column.image).freeze())
            .collect();
        match self.submit(&submission(&batch, &images, &memory)) {
            Ok(fence) => {
                Ok(fence.map(|completion| Finished { batch, memory, completion }).boxed_local())
            }
            Err(NotSubmitted(error)) => {
                batch
                    .columns
                    .iter_mut()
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
        batch.results(&job.compiled.kernel, &reads)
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
        for column in &batch.columns {
            let request = column.request();
            let suits = |spare: &Allocation<D>| {
                spare.request.kind == request.kind
                    && (request.bytes..=request.bytes.saturating_mul(2))
                        .contains(&spare.request.bytes)
            };
            let spare = self.pool.iter().position(suits).map(|at| self.pool.swap_remove(at));
            missing.extend(spare.is_none().then_some(request));
            pooled.push(spare);
            read_bytes =
                read_bytes.saturating_add(if column.read_back { request.bytes } else { 0 });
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

impl<D: Device> Job<D> {
    fn submission(&self) -> Submission<'_, D> {
        let (writes, clears, dispatches, reads) = Default::default();
        Submission { job: self.serial, cores: self.cores, writes, clears, dispatches, reads }
    }

    fn shared(&self, index: BufferIndex) -> Option<&Allocation<D>> {
        self.shared.iter().find(|(own, _)| *own == index).map(|(_, allocation)| allocation)
    }
}

fn submission<'a, D: Device>(
    batch: &Batch,
    images: &[Bytes],
    memory: &'a InFlight<D>,
) -> Submission<'a, D> {
    let InFlight { job, allocations, .. } = memory;
    let columns = || batch.columns.iter().zip(allocations);
    let mut work = job.submission();
    for ((column, Allocation { buffer, .. }), image) in columns().zip(images) {
        let all = || Region { buffer, bytes: 0..column.request().bytes };
        if image.is_empty() {
            work.clears.push(all());
        } else {
            work.writes.push((all(), image.clone()));
        }
        work.reads.extend(column.read_back.then(all));
    }
    for (position, launch) in batch.launches.iter().enumerate() {
        let bindings = job.compiled.kernel.slots().iter().map(|slot| {
            let cell = if slot.content == Content::Parameters { position } else { launch.piece };
            match (columns().find(|(column, _)| column.content == slot.content), slot.content) {
                (Some((column, own)), _) => {
                    Region { buffer: &own.buffer, bytes: column.cell(cell) }
                }
                (None, Content::Buffer(index)) if let Some(shared) = job.shared(index) => {
                    Region { buffer: &shared.buffer, bytes: 0..shared.request.bytes }
                }
                (None, content) => unreachable!("{content:?} is neither shared nor a task's own"),
            }
        });
        let (program, bindings) = (&job.compiled.program, bindings.collect());
        work.dispatches.push(Dispatch {
            program,
            bindings,
            workgroups: launch.workgroups,
            strand: launch.piece,
        });
    }
    work
}
