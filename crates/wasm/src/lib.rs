//! The worker as JavaScript sees it. It is meant to run in a Web Worker.

#![cfg(target_arch = "wasm32")]

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{self, UnboundedReceiver},
    stream::{self, LocalBoxStream},
};
use js_sys::Function;
use pitchin_core::{id::WorkerId, link::Link};
use pitchin_device::{DeviceError, gpu::Adapter};
use pitchin_worker::{
    Config, Supervisor,
    engine::{self, Command, Report},
};
use serde::{Deserialize, Serialize};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = r#"
export interface Options { name: string; intensity: number; memoryBytes: number }
export type WorkerEvent =
  | { type: "device"; name: string; vendor: string; backend: string; opsPerSecond: number }
  | { type: "device-failed"; name: string; reason: string }
  | { type: "connected" }
  | { type: "disconnected"; reason: string }
  | { type: "working"; kernel: string }
  | { type: "idle" }
  | { type: "computed"; items: number };
"#;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    name: String,
    intensity: u8,
    memory_bytes: u64,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "device", rename_all = "camelCase")]
struct DeviceFound<'a> {
    name: &'a str,
    vendor: &'a str,
    backend: &'a str,
    ops_per_second: f64,
}

/// The most that is lent whatever the options say: input is staged in this module's own 4 GiB.
const MEMORY_BYTES: u64 = 1 << 30;

/// Lends this browser's GPU to the broker at `link`. The promise only ever rejects, with an error
/// whose message is meant for the volunteer.
#[wasm_bindgen]
pub async fn contribute(
    link: String,
    #[wasm_bindgen(unchecked_param_type = "Options")] options: JsValue,
    #[wasm_bindgen(js_name = onEvent, unchecked_param_type = "(event: WorkerEvent) => void")]
    on_event: Function,
) -> Result<(), JsError> {
    let link: Link = link.parse()?;
    let Options { name, intensity, memory_bytes } = serde_wasm_bindgen::from_value(options)?;
    let launch = move |commands| launch(commands, memory_bytes.min(MEMORY_BYTES));
    let device = Supervisor::start(Box::new(launch))
        .await
        .map_err(|reason| JsError::new(&format!("this browser's GPU cannot be used: {reason}")))?;
    let pitchin_core::Profile { name: found, vendor, backend, ops_per_second, .. } =
        device.profile();
    emit(&on_event, &DeviceFound { name: found, vendor, backend, ops_per_second: *ops_per_second });

    let config = Config { id: WorkerId(pitchin_net::random()), name, intensity };
    let Err(error) =
        pitchin_worker::work(link, config, vec![device], |event| emit(&on_event, &event)).await;
    Err(error.into())
}

fn emit(listener: &Function, event: &impl Serialize) {
    // A listener that throws is the page's business, and no reason to stop working.
    if let Ok(event) = serde_wasm_bindgen::to_value(event) {
        _ = listener.call1(&JsValue::UNDEFINED, &event);
    }
}

/// An engine that runs while its reports are polled. The browser has the GPU in another process.
fn launch(
    commands: UnboundedReceiver<Command>,
    memory_bytes: u64,
) -> LocalBoxStream<'static, Report> {
    let (sender, reports) = mpsc::unbounded();
    let engine = async move {
        // An adapter gives one device, so every launch asks for a new one.
        let gpu = match Adapter::all().await.pop() {
            Some(adapter) => adapter.open().await,
            None => Err(DeviceError::Lost("WebGPU offers no adapter".into())),
        };
        engine::run(gpu, memory_bytes, commands, |report| _ = sender.unbounded_send(report)).await;
    };
    stream::select(reports, engine.into_stream().filter_map(async |()| None)).boxed_local()
}
