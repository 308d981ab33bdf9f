//! Finds this machine's devices, tests them, and picks those to use.

use std::path::{Path, PathBuf};

use futures::future::join_all;
use pitchin_worker::Supervisor;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::{
    args::{Devices, Hardware},
    child::engine::{self, Adapter},
    console,
    failure::Failure,
};

/// Where Chromium and its relatives keep SwiftShader, a Vulkan driver that needs no GPU.
const BROWSER_FOLDERS: [&str; 6] = [
    "/usr/lib/chromium",
    "/usr/lib/chromium-browser",
    "/usr/lib64/chromium-browser",
    "/snap/chromium/current/usr/lib/chromium-browser",
    "/opt/google/chrome",
    "/opt/microsoft/msedge",
];

pub(crate) const NO_DEVICE: &str = "no device has passed its self-test";

/// An adapter, and what its self-test came to.
pub(crate) struct Tested {
    pub(crate) adapter: Adapter,
    pub(crate) outcome: Result<Supervisor, String>,
}

impl Tested {
    async fn new(adapter: Adapter, memory_bytes: u64) -> Self {
        Self { outcome: adapter.start(memory_bytes).await, adapter }
    }
}

/// The memory of this machine, or of the container that this process is in.
pub(crate) fn memory_bytes() -> u64 {
    /// What a machine that does not tell is taken to have.
    const MODEST: u64 = 4 << 30;
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    System::new_with_specifics(memory).map_or(MODEST, |system| {
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
    })
}

pub(crate) fn host_name() -> String {
    System::host_name().unwrap_or_else(|_| "desktop".into())
}

/// Tests the GPUs, the CPU if it may use any `cores`, and with `software`, if no GPU passes, drivers
/// that imitate one. Those that work together share `memory_bytes`.
async fn test(
    adapters: Vec<Adapter>,
    cores: Option<usize>,
    software: bool,
    memory_bytes: u64,
) -> Vec<Tested> {
    let (mut imitations, mut chosen): (Vec<_>, Vec<_>) =
        adapters.into_iter().partition(Adapter::is_software);
    // Windows shows each card through both Vulkan and DX12.
    let backend = chosen.first().map(|first| first.profile.backend.clone());
    chosen.retain(|adapter| Some(&adapter.profile.backend) == backend.as_ref());
    let gpus = chosen.len();
    chosen.extend(cores.map(Adapter::cpu));
    let share = memory_bytes / chosen.len().max(1) as u64;
    let mut tested = join_all(chosen.into_iter().map(|adapter| Tested::new(adapter, share))).await;

    let mut searching = software && tested[..gpus].iter().all(|each| each.outcome.is_err());
    let mut fallback = browser_driver();
    while searching && (fallback.is_some() || !imitations.is_empty()) {
        if let Some(adapter) = imitations.pop() {
            let imitation = Tested::new(adapter, memory_bytes).await;
            searching = imitation.outcome.is_err();
            tested.push(imitation);
        } else {
            imitations = list(fallback.take()).await;
        }
    }
    tested
}

/// Tests every device that some `--device` would use.
pub(crate) async fn survey(memory_bytes: u64) -> Vec<Tested> {
    test(list(None).await, Some(all_cores()), true, memory_bytes).await
}

/// The devices to work with. The user is told why any other was passed over.
pub(crate) async fn open(
    Hardware { device, cores }: Hardware,
    memory_bytes: u64,
) -> Result<Vec<Supervisor>, Failure> {
    let adapters = if device == Devices::Cpu { Vec::new() } else { list(None).await };
    let cores = (device != Devices::Gpu).then(|| cores.map_or_else(all_cores, usize::from));
    let mut devices = Vec::new();
    for Tested { adapter, outcome } in
        test(adapters, cores, device == Devices::Gpu, memory_bytes).await
    {
        match outcome {
            Ok(device) => devices.push(device),
            Err(reason) => {
                console::notice(format_args!("{} is not used: {reason}", adapter.profile.name))
            }
        }
    }
    match device {
        _ if !devices.is_empty() => Ok(devices),
        Devices::Gpu => Err(Failure::job(
            "no GPU can be used; install its driver, or leave out --device gpu to compute on the CPU",
        )),
        Devices::Auto | Devices::Cpu => Err(Failure::job(NO_DEVICE)),
    }
}

fn all_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

async fn list(driver: Option<PathBuf>) -> Vec<Adapter> {
    engine::adapters(driver).await.unwrap_or_else(|reason| {
        console::notice(format_args!("looking for GPUs failed: {reason}"));
        Vec::new()
    })
}

fn browser_driver() -> Option<PathBuf> {
    let manifests = BROWSER_FOLDERS.map(|folder| Path::new(folder).join("vk_swiftshader_icd.json"));
    manifests.into_iter().find(|manifest| manifest.exists())
}
