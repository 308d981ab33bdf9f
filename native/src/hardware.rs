//! Finds this machine's devices, tests them, and picks those to use.

use std::{
    cmp::Reverse,
    collections::HashSet,
    path::{Path, PathBuf},
};

use futures::future::join_all;
use pitchin_core::profile::Endurance;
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

/// The ways to reach the cards of one model, best first, each with an adapter for each card.
type Routes = Vec<Vec<Adapter>>;

/// Windows shows each card through both Vulkan and DX12, and Linux through each driver that is
/// installed. Nothing says for sure which of two identical cards is which across those, so all
/// cards of a model are reached the same way.
fn models(adapters: Vec<Adapter>) -> Vec<Routes> {
    let mut models = group(adapters, |adapter| adapter.origin.model)
        .into_iter()
        .map(|model| group(model, |adapter| adapter.origin.route.clone()))
        .collect::<Vec<_>>();
    for routes in &mut models {
        // A driver that is registered twice shows each card twice.
        for cards in routes.iter_mut() {
            let mut slots = HashSet::new();
            cards.retain(|card| card.origin.slot.clone().is_none_or(|slot| slots.insert(slot)));
        }
        routes.sort_by_key(|cards| Reverse(cards.len()));
    }
    models
}

/// Puts together those that have the same `key`, and otherwise keeps their order.
fn group<K: PartialEq>(adapters: Vec<Adapter>, key: impl Fn(&Adapter) -> K) -> Vec<Vec<Adapter>> {
    let mut groups = Vec::<Vec<Adapter>>::new();
    for adapter in adapters {
        match groups.iter_mut().find(|group| key(&group[0]) == key(&adapter)) {
            Some(group) => group.push(adapter),
            None => groups.push(vec![adapter]),
        }
    }
    groups
}

/// Tests one route after another, until a card passes.
async fn test_model(routes: Routes, memory_bytes: u64) -> Vec<Tested> {
    let mut tested = Vec::<Tested>::new();
    for cards in routes {
        if tested.iter().all(|each| each.outcome.is_err()) {
            let tests = cards.into_iter().map(|card| Tested::new(card, memory_bytes));
            tested.extend(join_all(tests).await);
        }
    }
    tested
}

/// Tests the `gpus` if they are wanted, the CPU if it may use any `cores`, and with `software`, if no
/// GPU passes, drivers that imitate one. `watchdog` is their owner's word on the GPUs. Those that
/// work together share `memory_bytes`.
async fn test(
    gpus: bool,
    cores: Option<usize>,
    software: bool,
    watchdog: Option<bool>,
    memory_bytes: u64,
) -> Vec<Tested> {
    let list = async |driver| {
        let mut adapters = list(driver).await;
        for (adapter, has_one) in adapters.iter_mut().filter_map(|it| Some(it).zip(watchdog)) {
            adapter.profile.endurance =
                if has_one { Endurance::Watchdog } else { Endurance::NoWatchdog };
        }
        adapters
    };
    let adapters = if gpus { list(None).await } else { Vec::new() };
    let (mut imitations, real): (Vec<_>, Vec<_>) =
        adapters.into_iter().partition(Adapter::is_software);
    let mut models = models(real);
    models.extend(cores.map(|cores| vec![vec![Adapter::cpu(cores)]]));
    let devices: usize = models.iter().map(|routes| routes[0].len()).sum();
    let share = memory_bytes / devices.max(1) as u64;
    let tested = join_all(models.into_iter().map(|routes| test_model(routes, share))).await;
    let mut tested: Vec<_> = tested.into_iter().flatten().collect();

    let gpus = &tested[..tested.len() - usize::from(cores.is_some())];
    let mut searching = software && gpus.iter().all(|each| each.outcome.is_err());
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
    test(true, Some(all_cores()), true, None, memory_bytes).await
}

/// The devices to work with. `passed_over` hears the name of any other, and the reason.
pub(crate) async fn open(
    Hardware { device, cores, watchdog }: Hardware,
    memory_bytes: u64,
    passed_over: impl Fn(&str, &str),
) -> Result<Vec<Supervisor>, Failure> {
    let cores = (device != Devices::Gpu).then(|| cores.map_or_else(all_cores, usize::from));
    let mut devices = Vec::new();
    for Tested { adapter, outcome } in
        test(device != Devices::Cpu, cores, device == Devices::Gpu, watchdog, memory_bytes).await
    {
        match outcome {
            Ok(device) => devices.push(device),
            Err(reason) => passed_over(&adapter.profile.name, &reason),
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

#[cfg(test)]
mod tests {
    use pitchin_device::gpu::Origin;

    use super::*;

    /// For each model, how many cards each of its routes has.
    fn sorted(adapters: &[(u32, &str, Option<&str>)]) -> Vec<String> {
        let adapters = adapters.iter().map(|&(model, route, slot)| {
            let mut adapter = Adapter::cpu(1);
            adapter.origin =
                Origin { model: (1, model), route: route.into(), slot: slot.map(Into::into) };
            adapter
        });
        let describe = |cards: &Vec<Adapter>| format!("{} {}", cards.len(), cards[0].origin.route);
        let models = models(adapters.collect()).into_iter();
        models.map(|routes| routes.iter().map(describe).collect::<Vec<_>>().join(", ")).collect()
    }

    #[test]
    fn twins_are_two_devices_and_a_card_that_one_back_end_lacks_is_found() {
        let (vulkan, dx12) = ((7, "vulkan", None), (7, "dx12", None));
        let found = sorted(&[vulkan, vulkan, dx12, (8, "dx12", None), dx12]);
        assert_eq!(found, ["2 vulkan, 2 dx12", "1 dx12"]);
        assert_eq!(sorted(&[vulkan, dx12, dx12]), ["2 dx12, 1 vulkan"]);
    }

    #[test]
    fn a_second_driver_or_one_that_is_registered_twice_adds_no_card() {
        let (first, second) = ((7, "radv", Some("01")), (7, "radv", Some("02")));
        let found = sorted(&[first, second, (7, "amdvlk", Some("01")), first, second]);
        assert_eq!(found, ["2 radv, 1 amdvlk"]);
    }
}
