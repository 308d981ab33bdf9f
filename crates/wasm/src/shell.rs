//! What a core's own thread calls to run a WASI program. It has an instance of this module to itself.

use js_sys::WebAssembly::Module;
use pitchin_core::wire;
use pitchin_device::cpu;
use wasm_bindgen::prelude::*;

/// A program that is ready to be run for any item. The bytes are the CPU executor's own messages.
#[wasm_bindgen]
pub(crate) struct Shell(cpu::Shell);

#[wasm_bindgen]
#[expect(unreachable_pub, reason = "wasm-bindgen exports only what is `pub`")]
impl Shell {
    /// Takes the parts of a `Setting`.
    #[wasm_bindgen(constructor)]
    pub fn new(program: Module, terms: &[u8]) -> Result<Self, JsError> {
        Ok(Self(cpu::Shell::new(program.into(), wire::decode(terms)?)))
    }

    /// Runs one item.
    #[wasm_bindgen(unchecked_return_type = "Uint8Array<ArrayBuffer>")]
    pub fn run(&self, run: &[u8]) -> Result<Vec<u8>, JsError> {
        let (item, invocation) = wire::decode(run)?;
        Ok(wire::encode(&self.0.run(item, invocation, || false)).into())
    }
}
