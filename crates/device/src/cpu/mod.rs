//! The executor for CPUs: kernels compiled to WebAssembly with SIMD, run by wasmtime on threads
//! natively and by a pool of workers in JavaScript.
//!
//! Each core has an instance and a memory of its own, so nothing needs shared memory, which a
//! browser grants only to isolated pages. A submission is cut into [orders](order), and whichever
//! core is free takes the next. The runs of a WASI program are shared out in [shifts](shift).

#[cfg_attr(target_arch = "wasm32", path = "javascript.rs")]
#[cfg_attr(not(target_arch = "wasm32"), path = "wasmtime.rs")]
mod host;
mod order;
mod rope;
mod shell;
mod shift;

use std::{
    cell::RefCell,
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use futures::{
    FutureExt, StreamExt,
    channel::{mpsc, oneshot},
    future,
};
use pitchin_core::{
    Profile, limits,
    operation::Operation,
    profile::{Endurance, Features, Kind, Limits},
};
use pitchin_kernel::{Rewritten, Target};

pub(crate) use self::{host::Executable, shift::Setting};
pub use self::{
    host::Host,
    shell::{Ran, Shell, Terms},
    shift::Stop,
};
use self::{
    order::{Order, Outputs, Stage},
    rope::Rope,
    shift::Shift,
};
use crate::{Completion, Device, DeviceError, Fence, NotSubmitted, Submission};

/// Some of this machine's cores.
pub struct Cpu {
    host: Host,
    cores: Vec<mpsc::UnboundedSender<Message>>,
}

/// A compiled kernel.
pub struct Program {
    module: host::Module,
    free_memory: u32,
}

/// Memory for a CPU. Cores get copies of the parts that they need.
pub struct Buffer(RefCell<Rope>);

type Reply = oneshot::Sender<Result<Outputs, DeviceError>>;

enum Message {
    /// Take orders from this list until it is empty.
    Work(Arc<Stage>, Arc<Mutex<VecDeque<(Order, Reply)>>>),
    /// Take runs from this shift until it ends.
    Shift(Arc<Shift>),
    /// Free the instance.
    Trim,
    /// Answer, which shows that all before is done.
    Drain(oneshot::Sender<()>),
}

impl Cpu {
    /// Starts `cores` cores, at least one.
    pub fn new(host: Host, cores: usize) -> Result<Self, DeviceError> {
        let cores = (0..cores.max(1)).map(|_| {
            let (sender, messages) = mpsc::unbounded();
            host.spawn(move |core| serve(core, messages)).map(|()| sender)
        });
        Ok(Self { cores: cores.collect::<Result<_, _>>()?, host })
    }

    /// What a CPU with this many cores can do.
    pub fn describe(cores: usize) -> Profile {
        let invocations = limits::WORKGROUP_INVOCATIONS;
        Profile {
            name: format!("CPU, {cores} core{}", if cores == 1 { "" } else { "s" }),
            kind: Kind::Cpu,
            vendor: "unknown".into(),
            backend: "wasm".into(),
            features: Features { f16: true, subgroups: true, wasi: true },
            operations: None,
            limits: Limits {
                storage_buffers: limits::BINDINGS as u64,
                uniform_buffers: limits::BINDINGS as u64 + 1,
                storage_bytes: host::BUFFER_BYTES,
                uniform_bytes: host::BUFFER_BYTES,
                workgroup_bytes: limits::WORKGROUP_BYTES,
                workgroup_invocations: invocations,
                workgroup_size: [invocations; 3],
            },
            endurance: Endurance::Unbounded,
            // A task lies in one memory of 4 GiB, with the kernel's own data.
            memory_bytes: 3584 * limits::MIB,
            cores: cores as u32,
            ops_per_second: 0.0,
        }
    }
}

fn gone() -> DeviceError {
    DeviceError::Lost("one of its cores has stopped".into())
}

/// A core's life. It keeps the instance of its last job, with that job's shared buffers.
async fn serve(mut core: host::Core, mut messages: mpsc::UnboundedReceiver<Message>) {
    let mut loaded = None;
    while let Some(message) = messages.next().await {
        match message {
            Message::Work(stage, orders) => {
                while let Some((order, reply)) =
                    orders.lock().ok().and_then(|mut orders| orders.pop_front())
                {
                    let is_new = loaded.replace(stage.key.clone()).as_ref() != Some(&stage.key);
                    let outcome = core.run(is_new.then_some(&*stage), &order).await;
                    loaded.take_if(|_| outcome.is_err());
                    // A halt voids all that comes after, which might take as long again.
                    if let (Ok((_, true)) | Err(_), Ok(mut rest)) = (&outcome, orders.lock()) {
                        rest.iter_mut().for_each(|(order, _)| order.calls.clear());
                    }
                    _ = reply.send(outcome.map(|(outputs, _)| outputs));
                }
            }
            Message::Shift(shift) => shift.work(&mut core).await,
            Message::Trim => {
                loaded = None;
                core.clear();
            }
            Message::Drain(reply) => _ = reply.send(()),
        }
    }
}

impl Device for Cpu {
    type Program = Program;
    type Buffer = Buffer;

    const TARGET: Target = Target::Lowered;

    fn profile(&self) -> Profile {
        Self::describe(self.cores.len())
    }

    fn cores(&self) -> usize {
        self.cores.len()
    }

    async fn compile(
        &mut self,
        kernel: &Rewritten,
        _: Option<&Operation>,
    ) -> Result<Program, DeviceError> {
        let simd = kernel.simd().map_err(|error| DeviceError::Refused(error.to_string()))?;
        let module = self.host.compile(&simd.bytes).await?;
        Ok(Program { module, free_memory: simd.free_memory })
    }

    async fn allocate(&mut self, _: u64) -> Result<Buffer, DeviceError> {
        Ok(Buffer(RefCell::default()))
    }

    fn submit(&mut self, work: &Submission<'_, Self>) -> Result<Fence, NotSubmitted> {
        for (region, bytes) in &work.writes {
            region.buffer.0.borrow_mut().write(region.bytes.start, bytes.clone());
        }
        for region in &work.clears {
            region.buffer.0.borrow_mut().clear(&region.bytes);
        }
        let order::Cut { stage, orders, gather } = order::cut(work).map_err(NotSubmitted)?;
        let (orders, replies): (Vec<_>, Vec<_>) = orders
            .into_iter()
            .map(|order| {
                let (sender, reply) = oneshot::channel();
                ((order, sender), reply)
            })
            .unzip();
        // One order goes to the first core, which is the likeliest to have the job loaded.
        let wanted = self.cores.iter().take(work.cores.min(orders.len()));
        if let Some(stage) = stage.map(Arc::new) {
            let orders = Arc::new(Mutex::new(VecDeque::from(orders)));
            // Were every core gone, the orders would be dropped, which the fence reports.
            wanted.for_each(|core| {
                _ = core.unbounded_send(Message::Work(stage.clone(), orders.clone()))
            });
        }
        let fence = future::join_all(replies).map(|replies| {
            let outputs: Result<Vec<_>, _> =
                replies.into_iter().map(|reply| reply.unwrap_or_else(|_| Err(gone()))).collect();
            outputs.map_or_else(Completion::Failed, |outputs| {
                Completion::Succeeded(gather.reads(outputs))
            })
        });
        Ok(fence.boxed_local())
    }

    async fn drain(&mut self) -> Result<(), DeviceError> {
        for core in &self.cores {
            let (sender, drained) = oneshot::channel();
            core.unbounded_send(Message::Drain(sender)).map_err(|_| gone())?;
            drained.await.map_err(|_| gone())?;
        }
        Ok(())
    }

    fn trim(&mut self) {
        self.cores.iter().for_each(|core| _ = core.unbounded_send(Message::Trim));
    }

    fn as_cpu(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}
