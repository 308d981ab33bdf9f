//! Finds this machine's devices, tests them, and picks those to use.

use std::path::{Path, PathBuf};

use futures::future::join_all;
use pitchin_core::profile::Kind;
use pitchin_worker::Supervisor;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::{
    args::Devices,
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

pub(crate) const NO_DEVICE: &str = "no device can be used; install your GPU's driver, or, to compute on \
    the CPU, Chromium and the Vulkan loader (on Debian and Ubuntu: apt install chromium libvulkan1)";

/// An adapter, and what its self-test came to.
pub(crate) struct Tested {
    pub(crate) adapter: Adapter,
    pub(crate) outcome: Result<Supervisor, String>,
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

/// Tests the GPUs, and if none passes then software drivers until one does. With no `choice`,
/// tests the system's software drivers anyway. The GPUs share `memory_bytes`.
pub(crate) async fn test(choice: Option<Devices>, memory_bytes: u64) -> Vec<Tested> {
    let start =
        async |adapter: Adapter, bytes| Tested { outcome: adapter.start(bytes).await, adapter };
    let usable = |tested: &[Tested]| tested.iter().any(|each| each.outcome.is_ok());
    let (mut gpus, software): (Vec<_>, Vec<_>) =
        list(None).await.into_iter().partition(|adapter| adapter.profile.kind == Kind::Gpu);
    // Windows shows each card through both Vulkan and DX12.
    let backend = gpus
        .first()
        .map(|first| first.profile.backend.clone())
        .filter(|_| choice != Some(Devices::Cpu));
    gpus.retain(|adapter| Some(&adapter.profile.backend) == backend.as_ref());
    let share = memory_bytes / gpus.len().max(1) as u64;
    let mut tested = join_all(gpus.into_iter().map(|adapter| start(adapter, share))).await;

    for adapter in software {
        if choice.is_none() || !usable(&tested) {
            tested.push(start(adapter, memory_bytes).await);
        }
    }
    if let Some(driver) = browser_driver().filter(|_| !usable(&tested)) {
        for adapter in list(Some(driver)).await {
            tested.push(start(adapter, memory_bytes).await);
        }
    }
    tested
}

/// The devices to work with. The user is told why any other was passed over.
pub(crate) async fn open(choice: Devices, memory_bytes: u64) -> Result<Vec<Supervisor>, Failure> {
    let mut devices = Vec::new();
    for Tested { adapter, outcome } in test(Some(choice), memory_bytes).await {
        match outcome {
            Ok(device) => devices.push(device),
            Err(reason) => {
                console::notice(format_args!("{} is not used: {reason}", adapter.profile.name))
            }
        }
    }
    if devices.is_empty() { Err(Failure::job(NO_DEVICE)) } else { Ok(devices) }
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
