//! Cores as threads, each with a wasmtime store.

use bytes::Bytes;
pub(super) use wasmtime::Module;
use wasmtime::{Config, Engine, Instance, Memory, Store, TypedFunc};

use super::order::{Order, Outputs, Stage};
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

    pub(super) fn spawn<F: Future<Output = ()>>(
        &self,
        serve: impl FnOnce(Core) -> F + Send + 'static,
    ) -> Result<(), DeviceError> {
        let thread =
            std::thread::Builder::new().name("core".into()).stack_size(2 * WASM_STACK_BYTES);
        let spawned = thread.spawn(|| futures::executor::block_on(serve(Core(None))));
        spawned.map(drop).map_err(|error| DeviceError::Lost(error.to_string()))
    }
}

pub(super) struct Core(Option<Loaded>);

struct Loaded {
    module: Module,
    /// Whether it has had an order, and so may hold a job's bytes.
    used: bool,
    store: Store<()>,
    memory: Memory,
    run: TypedFunc<(u32, u32, u32, u32), ()>,
}

impl Loaded {
    fn new(module: &Module) -> wasmtime::Result<Self> {
        let mut store = Store::new(module.engine(), ());
        let instance = Instance::new(&mut store, module, &[])?;
        let memory = instance.get_memory(&mut store, "memory").expect("every kernel exports it");
        Ok(Self {
            module: module.clone(),
            used: false,
            memory,
            run: instance.get_typed_func(&mut store, "run")?,
            store,
        })
    }
}

impl Core {
    /// The next job is likely to have the same kernel, and finds a fresh instance waiting.
    pub(super) fn clear(&mut self) {
        let module = self.0.take().map(|loaded| loaded.module);
        self.0 = module.and_then(|module| Loaded::new(&module).ok());
    }

    /// Carries out an order, in a fresh instance if there is a `stage`.
    pub(super) async fn run(
        &mut self,
        stage: Option<&Stage>,
        order: &Order,
    ) -> Result<Outputs, DeviceError> {
        if let Some(Stage { module, .. }) = stage {
            self.0.take_if(|loaded| loaded.used || !Module::same(&loaded.module, module));
            if self.0.is_none() {
                self.0 = Some(Loaded::new(module).map_err(refused)?);
            }
        }
        let Loaded { store, memory, run, used, .. } =
            self.0.as_mut().expect("a job's first order has a stage");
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
        order
            .calls
            .iter()
            .try_for_each(|&call| run.call(&mut *store, call.into()))
            .map_err(refused)?;
        let data = memory.data(&*store);
        Ok(order
            .reads
            .iter()
            .map(|read| Bytes::copy_from_slice(&data[read.start as usize..read.end as usize]))
            .collect())
    }
}
