//! One plain wgpu dispatch: what a job means, with none of Pitchin in it.

use std::{env, process::Command, thread};

use futures::executor::block_on;
use wgpu::{BufferUsages as Usage, util::DeviceExt};

use super::{adapter, to_bytes, to_words};

pub(crate) struct Reference {
    device: wgpu::Device,
    queue: wgpu::Queue,
}

/// Gives the calling test's body a plain device, [with the driver](with_driver) of native workers.
pub(crate) fn with_reference(body: impl FnOnce(&Reference)) {
    with_driver(|| body(&Reference::open()));
}

/// Runs the calling test's body with the adapter that native workers use. Vulkan finds a browser's
/// driver only through the environment, so for that one the test runs again in a child process.
pub(crate) fn with_driver(body: impl FnOnce()) {
    let Some(driver) = adapter()["driver"].as_str() else { return body() };
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().expect("a test's thread has its name")]);
    let output = again.env("VK_DRIVER_FILES", driver).env("VK_ICD_FILENAMES", driver).output();
    let output = output.unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{}\n{report}", output.status);
}

impl Reference {
    fn open() -> Self {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        let all =
            block_on(wgpu::Instance::new(descriptor).enumerate_adapters(wgpu::Backends::all()));
        let found = all.iter().find(|each| adapter()["name"] == each.get_info().name);
        let found = found.expect("wgpu finds the adapter that `pitchin devices` found");
        let wishes =
            wgpu::DeviceDescriptor { required_limits: found.limits(), ..Default::default() };
        let (device, queue) = block_on(found.request_device(&wishes)).unwrap();
        Self { device, queue }
    }

    /// Binds `buffers` in order, and returns them as the kernel leaves them.
    pub(crate) fn dispatch(
        &self,
        source: &str,
        buffers: &[Vec<u32>],
        [x, y, z]: [u32; 3],
    ) -> Vec<Vec<u32>> {
        let Self { device, queue } = self;
        let source = wgpu::ShaderSource::Wgsl(source.into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &device
                .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let create = |usage| {
            let create = |words: &Vec<u32>| {
                let contents = &to_bytes(words);
                device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
                    label: None,
                    contents,
                    usage,
                })
            };
            buffers.iter().map(create).collect::<Vec<_>>()
        };
        let bound = create(Usage::STORAGE | Usage::UNIFORM | Usage::COPY_SRC);
        let staging = create(Usage::MAP_READ | Usage::COPY_DST);
        let entries = bound.iter().zip(0..).map(|(buffer, binding)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        });
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Vec<_>>(),
        });

        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(x, y, z);
        drop(pass);
        for (from, to) in bound.iter().zip(&staging) {
            encoder.copy_buffer_to_buffer(from, 0, to, 0, from.size());
            encoder.map_buffer_on_submit(to, wgpu::MapMode::Read, .., Result::unwrap);
        }
        queue.submit([encoder.finish()]);
        device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        staging.iter().map(|buffer| to_words(&buffer.get_mapped_range(..).unwrap())).collect()
    }
}
