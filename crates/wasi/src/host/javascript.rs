//! A browser or Node as the host.

use std::{cell::RefCell, rc::Rc};

use js_sys::{Error, Function, Object, RangeError, Reflect, Uint8Array, WebAssembly};
use wasm_bindgen::prelude::*;

use crate::{
    HostError, Outcome, Run,
    abi::{HALT, HASTY_ENTRY, IMPORT, MEMORY},
    process::{self, Crash, Memory, Process},
};

/// Words that V8, SpiderMonkey and JavaScriptCore use for traps. The first match counts.
const TRAPS: [(&[&str], Crash); 3] = [
    (&["unreachable"], Crash::Abort),
    (&["by zero", "integer", "unrepresentable", "trunc"], Crash::Arithmetic),
    (&["bounds", "null", "signature"], Crash::Pointer),
];

type Import = dyn FnMut(u32, u64, u64, u64, u64, u64, u64, u64) -> i32;

/// A rewritten module, compiled. Cheap to clone.
#[derive(Clone)]
pub struct Compiled {
    module: WebAssembly::Module,
    hasty: bool,
}

impl From<WebAssembly::Module> for Compiled {
    /// `module` is compiled from what [`admit`](crate::admit) returned.
    fn from(module: WebAssembly::Module) -> Self {
        let name = |export| Reflect::get(&export, &"name".into());
        let mut names = WebAssembly::Module::exports(&module).into_iter().flat_map(name);
        Self { hasty: names.any(|name| name == HASTY_ENTRY), module }
    }
}

impl Compiled {
    /// One run in a fresh instance, on this thread, which should be a worker's.
    ///
    /// `expired` is asked every few milliseconds, and ends the run by answering yes.
    pub fn run(
        &self,
        run: Run,
        expired: impl FnMut() -> bool + 'static,
    ) -> Result<Outcome, HostError> {
        process::run(&run, Box::new(expired), self.hasty, |process, entry| {
            self.attempt(process, entry)
        })
    }

    fn attempt(
        &self,
        process: Process,
        entry: &str,
    ) -> Result<(Process, Option<Crash>), HostError> {
        let state = Rc::new(RefCell::new(None::<(Process, WebAssembly::Memory)>));
        let shared = Rc::clone(&state);
        let call = Closure::<Import>::new(move |call, a, b, c, d, e, f, g| {
            shared.borrow_mut().as_mut().map_or(HALT, |(process, memory)| {
                // Growing the memory detaches its buffer, so no view outlives a call.
                process.call(&mut Uint8Array::new(&memory.buffer()), call, [a, b, c, d, e, f, g])
            })
        });
        let (entry, memory) = self.instantiate(call.as_ref(), entry).map_err(|error| {
            if error.is_instance_of::<RangeError>() {
                HostError::OutOfMemory
            } else {
                failed(&error)
            }
        })?;
        state.replace(Some((process, memory)));
        let crash = entry.call0(&JsValue::UNDEFINED).err().map(crash).transpose()?;
        // It is still borrowed only if our own code aborted in a call, as it does out of memory.
        let state = state.try_borrow_mut().ok().and_then(|mut state| state.take());
        state.map(|(process, _)| (process, crash)).ok_or(HostError::OutOfMemory)
    }

    fn instantiate(
        &self,
        call: &JsValue,
        entry: &str,
    ) -> Result<(Function, WebAssembly::Memory), JsValue> {
        let (imports, module) = (Object::new(), Object::new());
        Reflect::set(&module, &IMPORT.1.into(), call)?;
        Reflect::set(&imports, &IMPORT.0.into(), &module)?;
        let exports = WebAssembly::Instance::new(&self.module, &imports)?.exports();
        let export = |name: &str| Reflect::get(&exports, &name.into());
        Ok((export(entry)?.dyn_into()?, export(MEMORY)?.dyn_into()?))
    }
}

fn failed(error: &JsValue) -> HostError {
    let text = error.dyn_ref::<Error>().map(|error| error.message().into());
    HostError::Engine(text.unwrap_or_else(|| format!("{error:?}")))
}

fn crash(thrown: JsValue) -> Result<Crash, HostError> {
    let error = thrown.dyn_ref::<Error>().ok_or_else(|| failed(&thrown))?;
    let message = String::from(error.message().to_lower_case());
    // JavaScriptCore goes on to quote the caller's source.
    let message = message.split('(').next().unwrap_or_default();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    match TRAPS.into_iter().find(|(words, _)| says(words)) {
        Some((_, crash)) if thrown.is_instance_of::<WebAssembly::RuntimeError>() => Ok(crash),
        _ if says(&["call stack", "recursion"]) => Err(HostError::OutOfStack),
        _ => Err(failed(&thrown)),
    }
}

impl Memory for Uint8Array {
    fn size(&self) -> u64 {
        // `length()` is a u32, which a memory of 4 GiB would wrap.
        self.unchecked_ref::<View>().byte_length() as u64
    }

    fn copy_out(&self, address: u32, into: &mut [u8]) {
        Self::new_with_byte_offset_and_length(&self.buffer(), address, into.len() as u32)
            .copy_to(into);
    }

    fn copy_in(&mut self, address: u32, bytes: &[u8]) {
        Self::new_with_byte_offset_and_length(&self.buffer(), address, bytes.len() as u32)
            .copy_from(bytes);
    }
}

#[wasm_bindgen]
extern "C" {
    type View;
    #[wasm_bindgen(method, getter, js_name = byteLength)]
    fn byte_length(this: &View) -> f64;
}
