//! Cores as threads, each with a wasmtime store.

use std::time::Instant;

use bytes::Bytes;
use pitchin_core::command::Invocation;
pub(crate) use pitchin_wasi::Compiled as Executable;
pub(super) use wasmtime::Module;
use wasmtime::{Caller, Config, Engine, Func, Instance, Memory, MemoryType, Store, TypedFunc};

use super::{
    Ran, Setting, Shell, Stop,
    order::{Order, Outputs, Stage},
};
use crate::DeviceError;

/// The most bytes in one buffer.
pub(super) const BUFFER_BYTES: u64 = 3 << 30;
/// A kernel has no recursion, but a large one has large frames.
const WASM_STACK_BYTES: usize = 8 << 20;

/// What compiles and runs WebAssembly.
pub struct Host(Engine);

fn refused(error: wasmtime::Error) -> DeviceError {
    DeviceError::Refused(format!("{error:#}"))
}

impl Host {
    /// Sets wasmtime up for this machine's processor.
    pub fn new() -> Result<Self, DeviceError> {
        let mut config = Config::new();
        config.max_wasm_stack(WASM_STACK_BYTES).async_stack_size(2 * WASM_STACK_BYTES);
        // Kernels are small and never unwound, and each of these would slow their start.
        config.generate_address_map(false).memory_init_cow(false).wasm_branch_hinting(true);
        Engine::new(&config).map(Self).map_err(refused)
    }

    pub(super) async fn compile(&self, bytes: &[u8]) -> Result<Module, DeviceError> {
        Module::new(&self.0, bytes).map_err(refused)
    }

    pub(super) async fn compile_program(&self, bytes: &[u8]) -> Result<Executable, DeviceError> {
        Executable::new(bytes).map_err(|error| DeviceError::Refused(error.to_string()))
    }

    pub(super) fn spawn<F: Future<Output = ()>>(
        &self,
        serve: impl FnOnce(Core) -> F + Send + 'static,
    ) -> Result<(), DeviceError> {
        let thread =
            std::thread::Builder::new().name("core".into()).stack_size(2 * WASM_STACK_BYTES);
        let spawned = thread.spawn(|| futures::executor::block_on(serve(Core::default())));
        spawned.map(drop).map_err(|error| DeviceError::Lost(error.to_string()))
    }
}

#[derive(Default)]
pub(super) struct Core {
    kernels: Option<Loaded>,
    /// With the serial number of its job.
    shell: Option<(u64, Shell)>,
}

type Run = TypedFunc<(u32, u32, u32, u32), u32>;

/// Answers a kernel that asks whether its workgroup is overdue.
struct Watch {
    began: Instant,
    /// In milliseconds.
    timeout: f64,
    stop: Stop,
}

fn overdue(mut caller: Caller<'_, Watch>, first: u32) -> wasmtime::Result<u32> {
    let watch = caller.data_mut();
    wasmtime::ensure!(!watch.stop.is_pulled(), "the task was recalled");
    if first != 0 {
        watch.began = Instant::now();
    }
    Ok((watch.began.elapsed().as_secs_f64() * 1e3 > watch.timeout).into())
}

struct Loaded {
    modules: Vec<Module>,
    /// Whether it has had an order, and so may hold a job's bytes.
    used: bool,
    store: Store<Watch>,
    memory: Memory,
    runs: Vec<Run>,
}

impl Loaded {
    fn new(modules: &[Module]) -> wasmtime::Result<Self> {
        let watch = Watch { began: Instant::now(), timeout: 0.0, stop: Stop::default() };
        let mut store = Store::new(modules[0].engine(), watch);
        let memory = Memory::new(&mut store, MemoryType::new(0, None))?;
        let imports = [memory.into(), Func::wrap(&mut store, overdue).into()];
        let runs = modules.iter().map(|module| {
            Instance::new(&mut store, module, &imports)?.get_typed_func(&mut store, "run")
        });
        let runs = runs.collect::<Result<_, _>>()?;
        Ok(Self { modules: modules.into(), used: false, store, memory, runs })
    }

    fn is_fresh(&self, modules: &[Module]) -> bool {
        let mut pairs = self.modules.iter().zip(modules);
        !self.used && self.modules.len() == modules.len() && pairs.all(|(a, b)| Module::same(a, b))
    }
}

impl Core {
    /// The next job is likely to have the same kernels, and finds fresh instances waiting.
    pub(super) fn clear(&mut self) {
        self.shell = None;
        if let Some(modules) = self.kernels.take_if(|it| it.used).map(|loaded| loaded.modules) {
            self.kernels = Loaded::new(&modules).ok();
        }
    }

    pub(super) async fn run_program(
        &mut self,
        Setting { serial, executable, terms, .. }: &Setting,
        item: u64,
        invocation: Invocation,
        stop: &Stop,
    ) -> Result<Ran, DeviceError> {
        self.shell.take_if(|(own, _)| own != serial);
        let fresh = || (*serial, Shell::new(executable.clone(), terms.clone()));
        let ((_, shell), stop) = (self.shell.get_or_insert_with(fresh), stop.clone());
        shell.run(item, invocation, move || stop.is_pulled()).map_err(DeviceError::Refused)
    }

    /// Carries out an order, in a fresh instance if there is a `stage`, and says if it was halted.
    pub(super) async fn run(
        &mut self,
        stage: Option<&Stage>,
        order: &Order,
    ) -> Result<(Outputs, bool), DeviceError> {
        if let Some(Stage { modules, .. }) = stage {
            self.kernels.take_if(|loaded| !loaded.is_fresh(modules));
            if self.kernels.is_none() {
                self.kernels = Some(Loaded::new(modules).map_err(refused)?);
            }
        }
        let Loaded { store, memory, runs, used, .. } =
            self.kernels.as_mut().expect("a job's first order has a stage");
        *used = true;
        let pages = u64::from(order.memory_bytes).div_ceil(memory.page_size(&*store));
        let missing = pages.saturating_sub(memory.size(&*store));
        memory.grow(&mut *store, missing).map_err(|_| DeviceError::OutOfMemory)?;

        let data = memory.data_mut(&mut *store);
        order
            .clears
            .iter()
            .for_each(|clear| data[clear.start as usize..clear.end as usize].fill(0));
        for (address, bytes) in stage.iter().flat_map(|stage| &stage.writes).chain(&order.writes) {
            data[*address as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        (store.data_mut().timeout, store.data_mut().stop) = (order.timeout, order.stop.clone());
        let mut calls = order.calls.iter().map(|&[module, slots, x, y, z]| {
            runs[module as usize].call(&mut *store, (slots, x, y, z)).map_err(refused)
        });
        let is_halted = calls.find(|outcome| *outcome != Ok(0)).transpose()?.is_some();
        let data = memory.data(&*store);
        let reads = order.reads.iter().map(|read| &data[read.start as usize..read.end as usize]);
        Ok((reads.map(Bytes::copy_from_slice).collect(), is_halted))
    }
}
