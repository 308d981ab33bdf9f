//! The worker as JavaScript sees it. It is meant to run in a Web Worker or a worker thread.

#![cfg(target_arch = "wasm32")]

mod link;
mod shell;

use futures::{FutureExt, StreamExt, channel::mpsc, future, stream};
use js_sys::Function;
use pitchin_core::{Profile, id::WorkerId, link::Link, profile::Kind};
use pitchin_device::{
    Device, DeviceError,
    cpu::{Cpu, Host},
    gpu::{Adapter, Gpu},
};
use pitchin_worker::{Config, Launch, Supervisor, engine};
use serde::{Deserialize, Serialize};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = r#"
export interface Options {
  name: string;
  intensity: number;
  memoryBytes: number;
  /** Whether to use WebGPU, which must then exist. A software adapter counts only with no `cores`. */
  gpu: boolean;
  /** The CPU cores to use, which may be none. */
  cores: number;
}
export type WorkerEvent =
  | { type: "device"; name: string; vendor: string; backend: string; opsPerSecond: number }
  /** The `GPU` or the `CPU` is left out from the start. */
  | { type: "device-unused"; name: string; reason: string }
  /** A device that was in use has failed. It is opened again, unless that is what failed. */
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
    gpu: bool,
    cores: usize,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
enum Tested<'a> {
    Device { name: &'a str, vendor: &'a str, backend: &'a str, ops_per_second: f64 },
    DeviceUnused { name: &'a str, reason: &'a str },
}

/// The most that is lent whatever the options say: input is staged in this module's own 4 GiB.
const MEMORY_BYTES: u64 = 1 << 30;

/// Lends this machine's devices to the broker at `link`. The promise only ever rejects, with an
/// error whose message is meant for the volunteer.
#[wasm_bindgen]
pub async fn contribute(
    link: String,
    #[wasm_bindgen(unchecked_param_type = "Options")] options: JsValue,
    #[wasm_bindgen(js_name = spawnCore, unchecked_param_type = "() => Core")] spawn_core: Function,
    #[wasm_bindgen(js_name = onEvent, unchecked_param_type = "(event: WorkerEvent) => void")]
    on_event: Function,
) -> Result<(), JsError> {
    let link: Link = link.parse()?;
    let Options { name, intensity, memory_bytes, gpu, cores } =
        serde_wasm_bindgen::from_value(options)?;
    if !(1..=100).contains(&intensity) {
        return Err(JsError::new(&format!("the intensity is {intensity}, and not from 1 to 100")));
    }
    let share = memory_bytes.min(MEMORY_BYTES) / if gpu && cores > 0 { 2 } else { 1 };
    let cpu = move || future::ready(Cpu::new(Host::new(spawn_core.clone()), cores));
    let launches = [
        gpu.then(|| ("GPU", launch(move || open_gpu(cores == 0), share))),
        (cores > 0).then(|| ("CPU", launch(cpu, share))),
    ];

    let (mut devices, mut reasons) = (Vec::new(), vec!["no device can be used".to_owned()]);
    for (kind, launch) in launches.into_iter().flatten() {
        match Supervisor::start(launch).await {
            Ok(device) => {
                let Profile { name, vendor, backend, ops_per_second, .. } = device.profile();
                emit(
                    &on_event,
                    &Tested::Device { name, vendor, backend, ops_per_second: *ops_per_second },
                );
                devices.push(device);
            }
            Err(reason) => {
                reasons.push(format!("the {kind}: {reason}"));
                emit(&on_event, &Tested::DeviceUnused { name: kind, reason: &reason });
            }
        }
    }
    if devices.is_empty() {
        return Err(JsError::new(&reasons.join("; ")));
    }
    let config = Config { id: WorkerId(pitchin_net::random()), name, intensity };
    let Err(error) =
        pitchin_worker::work(link, config, devices, |event| emit(&on_event, &event)).await;
    Err(error.into())
}

fn emit(listener: &Function, event: &impl Serialize) {
    // A listener that throws is the page's business, and no reason to stop working.
    if let Ok(event) = serde_wasm_bindgen::to_value(event) {
        _ = listener.call1(&JsValue::UNDEFINED, &event);
    }
}

/// An adapter gives one device, so every opening asks for a new one. After a crash, a browser may
/// offer a `software` one in the place of the GPU.
async fn open_gpu(software: bool) -> Result<Gpu, DeviceError> {
    let adapter = Adapter::all().await.pop();
    let adapter = adapter.filter(|adapter| software || adapter.profile().kind == Kind::Gpu);
    adapter.ok_or_else(|| DeviceError::Lost("WebGPU offers no GPU adapter".into()))?.open().await
}

/// Engines that run while their reports are polled. The kernels themselves run elsewhere: in the
/// browser's GPU process, or on the cores' threads.
fn launch<D: Device, F>(open: impl Fn() -> F + 'static, memory_bytes: u64) -> Launch
where
    F: Future<Output = Result<D, DeviceError>> + 'static,
{
    Box::new(move |commands| {
        let ((sender, reports), device) = (mpsc::unbounded(), open());
        let engine = async move {
            engine::run(device.await, memory_bytes, commands, |report| {
                _ = sender.unbounded_send(report)
            })
            .await;
        };
        stream::select(reports, engine.into_stream().filter_map(async |()| None)).boxed_local()
    })
}
