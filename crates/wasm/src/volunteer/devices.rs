//! Opens and tests the GPU and the CPU of a tab or of Node.

use futures::future;
use js_sys::Function;
use pitchin_core::{Profile, profile::Kind};
use pitchin_device::{
    DeviceError,
    cpu::{Cpu, Host},
    gpu::{Adapter, Gpu},
};
use pitchin_worker::{Supervisor, in_process};
use serde::{Deserialize, Serialize};

/// The most that is lent whatever the options say: input is staged in this module's own 4 GiB.
const MEMORY_BYTES: u64 = 1 << 30;

/// What is lent.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Hardware {
    pub(crate) memory_bytes: u64,
    pub(crate) gpu: bool,
    pub(crate) cores: usize,
}

/// How the testing goes.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub(crate) enum Tested<'a> {
    Starting,
    Device {
        name: &'a str,
        kind: Kind,
        vendor: &'a str,
        backend: &'a str,
        memory_bytes: u64,
        ops_per_second: f64,
    },
    DeviceUnused {
        name: &'a str,
        reason: &'a str,
    },
}

/// The devices that pass their self-test, or why none does.
pub(crate) async fn open(
    Hardware { memory_bytes, gpu, cores }: Hardware,
    spawn_core: &Function,
    observe: impl Fn(Tested<'_>),
) -> Result<Vec<Supervisor>, String> {
    observe(Tested::Starting);
    let share = memory_bytes.min(MEMORY_BYTES) / if gpu && cores > 0 { 2 } else { 1 };
    let spawn_core = spawn_core.clone();
    let cpu = move || future::ready(Cpu::new(Host::new(spawn_core.clone()), cores));
    let launches = [
        gpu.then(|| ("GPU", in_process(move || open_gpu(cores == 0), share))),
        (cores > 0).then(|| ("CPU", in_process(cpu, share))),
    ];
    let tests = launches.into_iter().flatten();
    let tests = tests.map(async |(name, launch)| (name, Supervisor::start(launch).await));

    let (mut devices, mut reasons) = (Vec::new(), vec!["no device can be used".to_owned()]);
    for (name, outcome) in future::join_all(tests).await {
        match outcome {
            Ok(device) => {
                let &Profile {
                    ref name,
                    kind,
                    ref vendor,
                    ref backend,
                    memory_bytes,
                    ops_per_second,
                    ..
                } = device.profile();
                observe(Tested::Device {
                    name,
                    kind,
                    vendor,
                    backend,
                    memory_bytes,
                    ops_per_second,
                });
                devices.push(device);
            }
            Err(reason) => {
                reasons.push(format!("the {name}: {reason}"));
                observe(Tested::DeviceUnused { name, reason: &reason });
            }
        }
    }
    if devices.is_empty() { Err(reasons.join("; ")) } else { Ok(devices) }
}

/// An adapter gives one device, so every opening asks for a new one. After a crash, a browser may
/// offer a `software` one in the place of the GPU.
pub(crate) async fn open_gpu(software: bool) -> Result<Gpu, DeviceError> {
    let adapter = Adapter::all().await.pop();
    let adapter = adapter.filter(|adapter| software || adapter.profile().kind == Kind::Gpu);
    adapter.ok_or_else(|| DeviceError::Lost("WebGPU offers no GPU adapter".into()))?.open().await
}
