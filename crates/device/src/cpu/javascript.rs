//! Cores as Web Workers or worker threads, which the JavaScript around this module starts.

use std::cell::RefCell;

use bytes::Bytes;
pub(crate) use js_sys::WebAssembly::{Module, Module as Executable};
use js_sys::{Function, Promise, Uint8Array, WebAssembly};
use pitchin_core::{command::Invocation, wire};
use serde::{Deserialize, Serialize};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use super::{
    Ran, Setting, Stop,
    order::{Order, Outputs, Stage},
};
use crate::DeviceError;

/// The most bytes in one buffer. They pass through this module's own memory on their way.
pub(super) const BUFFER_BYTES: u64 = 1 << 30;

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = r#"
/** What a core needs before the first order of a job: fresh instances on one memory, with these bytes in it. */
export interface Stage { modules: WebAssembly.Module[]; writes: [address: number, bytes: Uint8Array<ArrayBuffer>][] }
/** Work for one core, done in the order of these fields. The calls are of the export `run`, up to one that is halted. */
export interface Order {
  memoryBytes: number;
  clears: { start: number; end: number }[];
  writes: [address: number, bytes: Uint8Array<ArrayBuffer>][];
  calls: [module: number, slots: number, x: number, y: number, z: number][];
  reads: { start: number; end: number }[];
  /** The milliseconds that one workgroup may take. */
  timeout: number;
}
/** What a core needs before a job's first run of a WASI program: our own module, and a `Shell`'s arguments. */
export interface Setting { host: WebAssembly.Module; program: WebAssembly.Module; terms: Uint8Array<ArrayBuffer> }
/** An order's reads, the answer of a `Shell` as the only read, or why there are none. The core is still good after any of these. */
export type Outcome = { done: [reads: Uint8Array<ArrayBuffer>[], halted: boolean] } | "out-of-memory" | { refused: string };
/** One thread. It has one order at a time, and may keep the buffers that it is given. */
export interface Core {
  /** Rejects if the thread has died. */
  run(stage: Stage | undefined, order: Order): Promise<Outcome>;
  runProgram(setting: Setting | undefined, run: Uint8Array<ArrayBuffer>): Promise<Outcome>;
  /** Frees the instances. */
  clear(): void;
  /** Ends the thread, whatever it is doing. */
  close(): void;
}
"#;

#[wasm_bindgen]
extern "C" {
    #[derive(Clone)]
    type Thread;
    #[wasm_bindgen(method)]
    fn run(this: &Thread, stage: JsValue, order: JsValue) -> Promise;
    #[wasm_bindgen(method, js_name = runProgram)]
    fn run_program(this: &Thread, setting: JsValue, run: Uint8Array) -> Promise;
    #[wasm_bindgen(method)]
    fn clear(this: &Thread);
    #[wasm_bindgen(method)]
    fn close(this: &Thread);
}

/// What compiles WebAssembly and starts threads. Dropping it ends them, even in an endless loop.
pub struct Host {
    spawn_core: Function,
    threads: RefCell<Vec<Thread>>,
}

fn message(error: &JsValue) -> String {
    error
        .dyn_ref::<js_sys::Error>()
        .map_or_else(|| format!("{error:?}"), |error| error.message().into())
}

impl Host {
    /// `spawn_core` is called with no arguments, and returns a `Core`.
    pub fn new(spawn_core: Function) -> Self {
        Self { spawn_core, threads: RefCell::default() }
    }

    pub(super) async fn compile(&self, bytes: &[u8]) -> Result<Module, DeviceError> {
        let compiled = JsFuture::from(WebAssembly::compile(&Uint8Array::from(bytes))).await;
        compiled.map(JsCast::unchecked_into).map_err(|error| DeviceError::Refused(message(&error)))
    }

    pub(super) async fn compile_program(&self, bytes: &[u8]) -> Result<Executable, DeviceError> {
        self.compile(bytes).await
    }

    pub(super) fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        serve: impl FnOnce(Core) -> F,
    ) -> Result<(), DeviceError> {
        let thread = self.spawn_core.call0(&JsValue::UNDEFINED);
        let thread: Thread =
            thread.map_err(|error| DeviceError::Lost(message(&error)))?.unchecked_into();
        self.threads.borrow_mut().push(thread.clone());
        wasm_bindgen_futures::spawn_local(serve(Core { thread, program: None }));
        Ok(())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.threads.borrow().iter().for_each(Thread::close);
    }
}

pub(super) struct Core {
    thread: Thread,
    /// The serial number of the job whose program the thread has.
    program: Option<u64>,
}

/// A value that goes to JavaScript as it is.
#[derive(Serialize)]
#[serde(transparent)]
struct Handle(#[serde(with = "serde_wasm_bindgen::preserve")] JsValue);

#[derive(Serialize)]
struct StageMessage<'a> {
    modules: Vec<Handle>,
    writes: &'a [(u32, Bytes)],
}

#[derive(Serialize)]
struct SettingMessage {
    host: Handle,
    program: Handle,
    terms: Bytes,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Done(Outputs, bool),
    OutOfMemory,
    Refused(String),
}

fn to_javascript(value: &impl Serialize) -> Result<JsValue, DeviceError> {
    serde_wasm_bindgen::to_value(value).map_err(|error| DeviceError::Refused(error.to_string()))
}

impl Core {
    pub(super) fn clear(&mut self) {
        self.program = None;
        self.thread.clear();
    }

    /// Carries out an order, in fresh instances if there is a `stage`, and says if it was halted.
    pub(super) async fn run(
        &mut self,
        stage: Option<&Stage>,
        order: &Order,
    ) -> Result<(Outputs, bool), DeviceError> {
        let stage = stage.map(|Stage { modules, writes, .. }| StageMessage {
            modules: modules.iter().map(|module| Handle(module.into())).collect(),
            writes,
        });
        reads(self.thread.run(to_javascript(&stage)?, to_javascript(order)?)).await
    }

    /// A busy thread hears nothing, so the run cannot be stopped.
    pub(super) async fn run_program(
        &mut self,
        setting: &Setting,
        item: u64,
        invocation: Invocation,
        _: &Stop,
    ) -> Result<Ran, DeviceError> {
        let message = (self.program.take() != Some(setting.serial)).then(|| SettingMessage {
            host: Handle(wasm_bindgen::module()),
            program: Handle(setting.executable.clone().into()),
            terms: wire::encode(&setting.terms),
        });
        let run = Uint8Array::from(&wire::encode(&(item, invocation))[..]);
        let (answer, _) = reads(self.thread.run_program(to_javascript(&message)?, run)).await?;
        self.program = Some(setting.serial);
        let answer = wire::decode::<Result<_, _>>(answer.first().map_or(&[], |only| only));
        answer.map_err(|error| DeviceError::Lost(error.to_string()))?.map_err(DeviceError::Refused)
    }
}

async fn reads(answer: Promise) -> Result<(Outputs, bool), DeviceError> {
    let outcome =
        JsFuture::from(answer).await.map_err(|error| DeviceError::Lost(message(&error)))?;
    match serde_wasm_bindgen::from_value(outcome) {
        Ok(Outcome::Done(reads, is_halted)) => Ok((reads, is_halted)),
        Ok(Outcome::OutOfMemory) => Err(DeviceError::OutOfMemory),
        Ok(Outcome::Refused(reason)) => Err(DeviceError::Refused(reason)),
        Err(error) => Err(DeviceError::Lost(error.to_string())),
    }
}
