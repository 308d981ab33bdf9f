//! wasmtime as the host.

use std::sync::LazyLock;

use wasmtime::{Caller, Config, Engine, InstancePre, Linker, Module, Store, Trap};

use crate::{
    HostError, Outcome, Run,
    abi::{HASTY_ENTRY, IMPORT, MEMORY},
    process::{self, Crash, Memory, Process},
};

/// Far more than the rewrite lets a program use, and well within a core's thread.
const STACK_BYTES: usize = 4 << 20;

struct State {
    process: Process,
    memory: Option<wasmtime::Memory>,
}

static LINKER: LazyLock<Result<Linker<State>, HostError>> = LazyLock::new(|| {
    let mut config = Config::new();
    config.max_wasm_stack(STACK_BYTES).async_stack_size(2 * STACK_BYTES).wasm_branch_hinting(true);
    config.generate_address_map(false).wasm_backtrace_max_frames(None);
    let mut linker = Linker::new(&Engine::new(&config).map_err(failed)?);
    let call = |mut caller: Caller<State>, call, a, b, c, d, e, f, g| {
        let memory = caller.data().memory.expect("it is set before anything runs");
        let (mut bytes, state) = memory.data_and_store_mut(&mut caller);
        state.process.call(&mut bytes, call, [a, b, c, d, e, f, g])
    };
    linker.func_wrap(IMPORT.0, IMPORT.1, call).map_err(failed)?;
    Ok(linker)
});

fn failed(error: wasmtime::Error) -> HostError {
    HostError::Engine(format!("{error:#}"))
}

/// A rewritten module, compiled and linked. Cheap to clone.
#[derive(Clone)]
pub struct Compiled(InstancePre<State>);

impl Compiled {
    /// Compiles what [`admit`](crate::admit) returned.
    pub fn new(rewritten: &[u8]) -> Result<Self, HostError> {
        let linker = LINKER.as_ref().map_err(Clone::clone)?;
        let module = Module::new(linker.engine(), rewritten).map_err(failed)?;
        linker.instantiate_pre(&module).map(Self).map_err(failed)
    }

    /// One run in a fresh instance, on this thread, which needs 8 MiB of stack or more.
    ///
    /// `expired` is asked every few milliseconds, and ends the run by answering yes.
    pub fn run(
        &self,
        run: Run,
        expired: impl FnMut() -> bool + 'static,
    ) -> Result<Outcome, HostError> {
        let hasty = self.0.module().get_export(HASTY_ENTRY).is_some();
        process::run(&run, Box::new(expired), hasty, |process, entry| self.attempt(process, entry))
    }

    fn attempt(
        &self,
        process: Process,
        entry: &str,
    ) -> Result<(Process, Option<Crash>), HostError> {
        let mut store = Store::new(self.0.module().engine(), State { process, memory: None });
        let instance = self.0.instantiate(&mut store).map_err(failed)?;
        store.data_mut().memory = instance.get_memory(&mut store, MEMORY);
        let entry = instance.get_typed_func::<(), ()>(&mut store, entry).map_err(failed)?;
        let crash = entry.call(&mut store, ()).err().map(crash).transpose()?;
        Ok((store.into_data().process, crash))
    }
}

fn crash(error: wasmtime::Error) -> Result<Crash, HostError> {
    use Trap::*;
    match error.downcast_ref() {
        Some(UnreachableCodeReached) => Ok(Crash::Abort),
        Some(IntegerOverflow | IntegerDivisionByZero | BadConversionToInteger) => {
            Ok(Crash::Arithmetic)
        }
        Some(MemoryOutOfBounds | TableOutOfBounds | IndirectCallToNull | BadSignature) => {
            Ok(Crash::Pointer)
        }
        Some(StackOverflow) => Err(HostError::OutOfStack),
        _ => Err(failed(error)),
    }
}

impl Memory for &mut [u8] {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn copy_out(&self, address: u32, into: &mut [u8]) {
        into.copy_from_slice(&self[address as usize..][..into.len()]);
    }

    fn copy_in(&mut self, address: u32, bytes: &[u8]) {
        self[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }
}
