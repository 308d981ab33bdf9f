//! The executor for GPUs, through wgpu: Vulkan, Metal and DX12 natively, and WebGPU in a browser.

mod adapter;
mod platform;
mod queue;
mod submit;

use futures::future::LocalBoxFuture;
use pitchin_core::{Profile, operation::Operation, profile::Endurance};
use pitchin_kernel::{
    Rewritten, Target,
    abi::{self, Access, Slot},
};

pub use self::adapter::{Adapter, Origin};
use self::queue::Queue;
use crate::{Device, DeviceError, Fence, NotSubmitted, Submission};

/// An open GPU.
pub struct Gpu {
    device: wgpu::Device,
    queue: Queue,
    profile: Profile,
}

/// A compiled kernel.
pub struct Program {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    slots: Vec<Slot>,
}

/// Memory on a GPU.
pub struct Buffer(wgpu::Buffer);

impl Drop for Buffer {
    fn drop(&mut self) {
        platform::release(&self.0);
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.device.destroy();
    }
}

impl Gpu {
    fn new(device: wgpu::Device, queue: wgpu::Queue, profile: Profile) -> Self {
        Self { queue: Queue::new(&device, queue), device, profile }
    }

    /// Takes its owner's word on whether it drives a display or is reset when it hangs.
    pub fn with_watchdog(mut self, has_one: bool) -> Self {
        self.profile.endurance = if has_one { Endurance::Watchdog } else { Endurance::NoWatchdog };
        self
    }

    /// Calls wgpu, and returns with its value the verdict on those calls, which comes later.
    fn scoped<T>(
        &self,
        calls: impl FnOnce() -> T,
    ) -> (T, LocalBoxFuture<'static, Result<(), DeviceError>>) {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let [outer, middle, inner] =
            [Validation, Internal, OutOfMemory].map(|filter| self.device.push_error_scope(filter));
        let value = calls();
        let errors = futures::future::join3(inner.pop(), middle.pop(), outer.pop());
        let lost = self.queue.lost.clone();
        let verdict = async move {
            let (memory, internal, validation) = errors.await;
            match (lost.get(), memory, internal.or(validation)) {
                (Some(reason), ..) => Err(DeviceError::Lost(reason.clone())),
                (_, Some(_), _) => Err(DeviceError::OutOfMemory),
                (_, _, Some(error)) => Err(DeviceError::Refused(error.to_string())),
                _ => Ok(()),
            }
        };
        (value, Box::pin(verdict))
    }

    fn buffer(&self, size: u64, usage: wgpu::BufferUsages) -> Buffer {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        Buffer(self.device.create_buffer(&descriptor))
    }

    fn pipeline(&self, wgsl: &str, slots: &[Slot]) -> Program {
        let entries = slots.iter().map(|slot| wgpu::BindGroupLayoutEntry {
            binding: slot.content.binding(),
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: match slot.access {
                    Access::Uniform => wgpu::BufferBindingType::Uniform,
                    access => {
                        wgpu::BufferBindingType::Storage { read_only: access == Access::Read }
                    }
                },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        });
        let entries: Vec<_> = entries.collect();
        let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
        let layout = self.device.create_bind_group_layout(&descriptor);
        let source = wgpu::ShaderSource::Wgsl(wgsl.into());
        let module =
            self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&layout)],
                ..Default::default()
            })),
            module: &module,
            entry_point: Some(abi::ENTRY),
            compilation_options: Default::default(),
            cache: None,
        });
        Program { pipeline, layout, slots: slots.into() }
    }
}

impl Device for Gpu {
    type Program = Program;
    type Buffer = Buffer;

    const TARGET: Target = Target::Wgsl;

    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    async fn compile(
        &mut self,
        kernel: &Rewritten,
        _: Option<&Operation>,
    ) -> Result<Program, DeviceError> {
        let wgsl = kernel.wgsl(platform::DIALECT);
        let wgsl = wgsl.map_err(|error| DeviceError::Refused(error.to_string()))?;
        let (program, verdict) = self.scoped(|| self.pipeline(&wgsl, kernel.slots()));
        verdict.await.map(|()| program)
    }

    async fn allocate(&mut self, bytes: u64) -> Result<Buffer, DeviceError> {
        use wgpu::BufferUsages as Usages;
        let usage = Usages::UNIFORM | Usages::STORAGE | Usages::COPY_SRC | Usages::COPY_DST;
        let (buffer, verdict) = self.scoped(|| self.buffer(bytes, usage));
        verdict.await.map(|()| buffer)
    }

    fn submit(&mut self, work: &Submission<'_, Self>) -> Result<Fence, NotSubmitted> {
        match self.queue.lost.get() {
            Some(reason) => Err(NotSubmitted(DeviceError::Lost(reason.clone()))),
            None => Ok(self.enqueue(work)),
        }
    }

    async fn drain(&mut self) -> Result<(), DeviceError> {
        self.queue.submit([]).await
    }
}
