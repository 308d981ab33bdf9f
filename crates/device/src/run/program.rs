//! Runs the tasks of a WASI program. Each run has an instance of its own, which shares nothing with
//! the host or with another, so none of this goes through a submission.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures::{FutureExt, future::LocalBoxFuture};
use pitchin_core::{
    Plan,
    blob::Blob,
    command::Command,
    id::BufferIndex,
    plan::{Items, Role},
    records::{self, Record},
    task::{Tally, TaskResult},
};
use pitchin_wasi::Names;

use super::{RunError, Runner};
use crate::{
    Device,
    cpu::{Ran, Setting, Stop, Terms},
    memory::Charge,
};

/// A WASI program's plan, with the inputs that all of its runs share.
pub struct ProgramJob {
    plan: Arc<Plan>,
    command: Command,
    timeout: Duration,
    module: RefCell<BytesMut>,
    files: RefCell<BytesMut>,
    /// What is kept of the module once it is compiled.
    names: RefCell<Names>,
    /// Made of those, once they have arrived.
    setting: RefCell<Option<Arc<Setting>>>,
    /// The instances that its running leases have between them, and their memory.
    instances: RefCell<Weak<(usize, Charge)>>,
    _inputs: Charge,
}

/// Tasks of a program that run together, and the records gathered for them.
pub struct Runs {
    tasks: Vec<Items>,
    records: BytesMut,
}

impl ProgramJob {
    /// Takes the next bytes of an input that all runs share.
    pub fn share(&self, index: BufferIndex, bytes: &[u8]) {
        let input = if index == Command::MODULE { &self.module } else { &self.files };
        input.borrow_mut().extend_from_slice(bytes);
    }
}

impl Runs {
    /// `tasks` are neighbours, in order.
    pub fn new(tasks: Vec<Items>) -> Self {
        Self { tasks, records: BytesMut::new() }
    }

    /// Takes the next bytes of their records.
    pub fn fill(&mut self, bytes: &[u8]) {
        self.records.extend_from_slice(bytes);
    }
}

impl<D: Device> Runner<D> {
    /// Makes room for the program of `plan` and its files. One run may take `timeout`.
    pub fn load_program(
        &mut self,
        plan: Arc<Plan>,
        timeout: Duration,
    ) -> Result<Rc<ProgramJob>, RunError> {
        let command = plan.command.clone().ok_or(RunError::Unsound)?;
        self.pool.clear();
        let _inputs = self.budget.reserve(plan.shared_bytes() - plan.fixed_needs.memory_bytes)?;
        let (module, files, names, setting, instances) = Default::default();
        Ok(Rc::new(ProgramJob {
            plan,
            command,
            timeout,
            module,
            files,
            names,
            setting,
            instances,
            _inputs,
        }))
    }

    /// Starts `runs`. Their results may end early, in the middle of a task: after a failure, after
    /// a while, or once they are large. On an error nothing has started, and `runs` is as it was.
    pub async fn start_program(
        &mut self,
        job: &Rc<ProgramJob>,
        runs: &mut Runs,
        stop: Stop,
    ) -> Result<LocalBoxFuture<'static, Result<Vec<TaskResult>, RunError>>, RunError> {
        let setting = self.setting(job).await?;
        let instances = self.instances(job)?;
        let (tasks, records) = (std::mem::take(&mut runs.tasks), runs.records.split().freeze());
        let items = tasks[0].start..tasks[tasks.len() - 1].end;
        let first = match job.plan.buffers.get(Command::RECORDS).map(|buffer| &buffer.role) {
            Some(Role::Records(marks)) => marks.around(&items).1,
            _ => return Err(RunError::Unsound),
        };
        let mut records = Record::all(records).skip(items.start.saturating_sub(first) as usize);
        let invocations =
            items.map(|item| Some((item, job.command.invocation(item, records.next())?)));
        let invocations = invocations.collect::<Option<_>>().ok_or(RunError::Unsound)?;
        let cpu = self.device.as_cpu().ok_or(RunError::Unsound)?;
        let running = cpu.run_programs(setting, invocations, instances.0, stop);
        let job = job.clone();
        Ok(async move {
            let mut ran = running.await?;
            ran.iter_mut().for_each(|ran| ran.name_loop(&job.names.borrow()));
            drop((job, instances));
            Ok(results(&tasks, &ran))
        }
        .boxed_local())
    }

    /// Compiles the program, unless it did lately.
    async fn setting(&mut self, job: &ProgramJob) -> Result<Arc<Setting>, RunError> {
        if let Some(setting) = job.setting.borrow().clone() {
            return Ok(setting);
        }
        let cpu = self.device.as_cpu().ok_or(RunError::Unsound)?;
        let module = Blob::new(Bytes::copy_from_slice(&job.module.borrow()));
        let Command { memory_bytes, seed, .. } = job.command;
        let compiled = self.programs.get_or((module.hash(), memory_bytes), async |_| {
            Ok(cpu.compile_program(&pitchin_wasi::admit(module.bytes(), memory_bytes)?).await?)
        });
        let executable = compiled.await?;
        let terms = Terms {
            files: job.files.take().freeze(),
            seed,
            output_bytes: job.command.output_bytes(),
            timeout: job.timeout,
        };
        self.jobs_loaded += 1;
        let (serial, keep_going) = (self.jobs_loaded, job.plan.keep_going);
        let setting = Arc::new(Setting { serial, executable, terms, keep_going });
        job.names.replace(Names::of(&job.module.take()));
        Ok(job.setting.borrow_mut().insert(setting).clone())
    }

    /// An instance for each core, as far as the budget goes.
    fn instances(&mut self, job: &ProgramJob) -> Result<Rc<(usize, Charge)>, RunError> {
        if let Some(instances) = job.instances.borrow().upgrade() {
            return Ok(instances);
        }
        self.pool.clear();
        // The plan's own figure is a broker's word.
        let each = job.command.memory_bytes.saturating_add(job.command.output_bytes()).max(1);
        let count = (self.budget.free() / each).clamp(1, self.device.cores() as u64);
        let instances = Rc::new((count as usize, self.budget.reserve(count * each)?));
        job.instances.replace(Rc::downgrade(&instances));
        Ok(instances)
    }
}

/// The results of as many of `tasks` as were begun.
fn results(tasks: &[Items], mut ran: &[Ran]) -> Vec<TaskResult> {
    let results = tasks.iter().map_while(|task| {
        let own = ran.split_off(..ran.len().min((task.end - task.start) as usize))?;
        let failures = || own.iter().filter_map(|ran| ran.failure.as_ref());
        let outputs =
            [records::framed(own.iter().map(|ran| &ran.outcome)), records::framed(failures())];
        let tally =
            Tally { items: own.len() as u64, entries: 0, failures: failures().count() as u64 };
        let outputs = outputs.map(Bytes::from).into();
        (!own.is_empty()).then_some(TaskResult { fault: None, tally: Some(tally), outputs })
    });
    results.collect()
}
