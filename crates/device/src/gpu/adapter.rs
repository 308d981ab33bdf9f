//! Finds GPUs, describes them, and opens them with all that they offer.

use pitchin_core::{
    Profile,
    plan::ALIGNMENT,
    profile::{Endurance, Features, Kind, Limits},
};
use serde::{Deserialize, Serialize};

use super::{Gpu, platform};
use crate::DeviceError;

/// A GPU, or a driver that imitates one, that has not been opened.
pub struct Adapter(wgpu::Adapter);

/// Tells which adapters show the same hardware. Each back end and each driver shows a GPU anew.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The ids of the maker and of the model, which all back ends agree on.
    pub model: (u32, u32),
    /// The back end and the driver.
    pub route: String,
    /// Where the card is plugged in, if the driver tells.
    pub slot: Option<String>,
}

impl Adapter {
    /// Every adapter of this machine, in an order that does not change between calls.
    pub async fn all() -> Vec<Self> {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        // A debug build would otherwise load any validation layer that happens to be installed.
        descriptor.flags = wgpu::InstanceFlags::empty();
        let instance = wgpu::Instance::new(descriptor.with_env());
        platform::adapters(&instance).await.into_iter().map(Self).collect()
    }

    /// What hardware it shows, and by what means.
    pub fn origin(&self) -> Origin {
        let wgpu::AdapterInfo { vendor, device, backend, driver, device_pci_bus_id, .. } =
            self.0.get_info();
        // For DX12, wgpu looks the slot up by the model, so identical cards would seem to be one.
        let is_known = backend == wgpu::Backend::Vulkan && !device_pci_bus_id.is_empty();
        let slot = is_known.then_some(device_pci_bus_id);
        Origin { model: (vendor, device), route: format!("{backend} {driver}"), slot }
    }

    /// What the adapter can do. wgpu does not tell its memory, and its speed is not known yet.
    pub fn profile(&self) -> Profile {
        let (info, features, limits) = (self.0.get_info(), self.0.features(), self.0.limits());
        let software = info.device_type == wgpu::DeviceType::Cpu;
        let whole_cells = |bytes: u64| bytes.min(limits.max_buffer_size) / ALIGNMENT * ALIGNMENT;
        Profile {
            name: match info.name.as_str() {
                // Browsers keep the name to themselves.
                "" if software => "WebGPU software adapter".into(),
                "" => "WebGPU adapter".into(),
                name => name.into(),
            },
            kind: if software { Kind::Cpu } else { Kind::Gpu },
            vendor: vendor(info.vendor).into(),
            backend: info.backend.to_str().into(),
            features: Features {
                f16: features.contains(wgpu::Features::SHADER_F16),
                subgroups: features.contains(wgpu::Features::SUBGROUP),
                wasi: false,
            },
            operations: None,
            limits: Limits {
                storage_buffers: limits.max_storage_buffers_per_shader_stage.into(),
                uniform_buffers: limits.max_uniform_buffers_per_shader_stage.into(),
                storage_bytes: whole_cells(limits.max_storage_buffer_binding_size),
                uniform_bytes: whole_cells(limits.max_uniform_buffer_binding_size),
                workgroup_bytes: limits.max_compute_workgroup_storage_size.into(),
                workgroup_invocations: limits.max_compute_invocations_per_workgroup.into(),
                workgroup_size: [
                    limits.max_compute_workgroup_size_x.into(),
                    limits.max_compute_workgroup_size_y.into(),
                    limits.max_compute_workgroup_size_z.into(),
                ],
            },
            // A browser watches even a software driver, and no interface tells of a display.
            endurance: match software && info.backend != wgpu::Backend::BrowserWebGpu {
                true => Endurance::NoWatchdog,
                false => Endurance::Watchdog,
            },
            memory_bytes: u64::MAX,
            cores: 1,
            ops_per_second: 0.0,
        }
    }

    /// Opens the adapter with its own limits, which are often far above WebGPU's defaults.
    pub async fn open(self) -> Result<Gpu, DeviceError> {
        let wanted = wgpu::Features::SHADER_F16 | wgpu::Features::SUBGROUP;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: self.0.features() & wanted,
            required_limits: self.0.limits(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let opened = self.0.request_device(&descriptor).await;
        let (device, queue) = opened.map_err(|error| DeviceError::Lost(error.to_string()))?;
        Ok(Gpu::new(device, queue, self.profile()))
    }
}

/// The maker that has this PCI or Khronos id.
fn vendor(id: u32) -> &'static str {
    match id {
        0x1002 => "AMD",
        0x1010 => "Imagination",
        0x106b => "Apple",
        0x10de => "NVIDIA",
        0x13b5 => "Arm",
        0x1414 => "Microsoft",
        0x14e4 => "Broadcom",
        0x1ae0 => "Google",
        0x5143 => "Qualcomm",
        0x8086 => "Intel",
        0x1_0005 => "Mesa",
        _ => "unknown",
    }
}
