//! Runs a kernel as a program written for one GPU would, and prints the seconds that it took.
//!
//! The inputs are bound in order, and the output after them. The clock covers upload, compilation,
//! dispatch and read-back, but neither the files nor opening the device. With `warm`, it covers
//! only a second run, and so no compilation.

use std::{env, fs, time::Instant};

use anyhow::{Context, Result, bail};
use futures::executor::block_on;
use wgpu::{BufferUsages as Usage, util::DeviceExt};

fn main() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    let [clock, backend, device, kernel, x, y, output, bytes, inputs @ ..] = &args[..] else {
        bail!(
            "usage: bare-wgpu cold|warm BACKEND DEVICE KERNEL GROUPS_X GROUPS_Y OUTPUT BYTES INPUT..."
        );
    };
    let source = fs::read_to_string(kernel)?;
    let inputs = inputs.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
    let (device, queue) = open(backend, device)?;
    let (workgroups, size) = ([x.parse()?, y.parse()?], bytes.parse()?);

    let mut start = Instant::now();
    let pipeline = compile(&device, &source);
    if clock == "warm" {
        run(&device, &queue, &pipeline, &inputs, workgroups, size)?;
        start = Instant::now();
    }
    let result = run(&device, &queue, &pipeline, &inputs, workgroups, size)?;
    println!("{}", start.elapsed().as_secs_f64());
    Ok(fs::write(output, result)?)
}

fn open(backend: &str, name: &str) -> Result<(wgpu::Device, wgpu::Queue)> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapters = block_on(instance.enumerate_adapters(wgpu::Backends::from_comma_list(backend)));
    let adapter = adapters.iter().find(|adapter| adapter.get_info().name == name);
    let adapter = adapter.with_context(|| format!("{backend} has no device named {name}"))?;
    let wishes = wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
    Ok(block_on(adapter.request_device(&wishes))?)
}

fn compile(device: &wgpu::Device, source: &str) -> wgpu::ComputePipeline {
    let source = wgpu::ShaderSource::Wgsl(source.into());
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    })
}

fn run(
    device: &wgpu::Device,
    queue: &wgpu::Queue,
    pipeline: &wgpu::ComputePipeline,
    inputs: &[Vec<u8>],
    [x, y]: [u32; 2],
    size: u64,
) -> Result<Vec<u8>> {
    let upload = |contents| {
        let usage = Usage::STORAGE | Usage::UNIFORM;
        let wishes = wgpu::util::BufferInitDescriptor { label: None, contents, usage };
        device.create_buffer_init(&wishes)
    };
    let empty = |usage| {
        let wishes = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        device.create_buffer(&wishes)
    };
    let inputs: Vec<_> = inputs.iter().map(|input| upload(input)).collect();
    let output = empty(Usage::STORAGE | Usage::COPY_SRC);
    let staging = empty(Usage::MAP_READ | Usage::COPY_DST);
    let entries: Vec<_> = (inputs.iter().chain([&output]).zip(0..))
        .map(|(buffer, binding)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        })
        .collect();
    let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &entries,
    });

    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(pipeline);
    pass.set_bind_group(0, &bindings, &[]);
    pass.dispatch_workgroups(x, y, 1);
    drop(pass);
    encoder.copy_buffer_to_buffer(&output, 0, &staging, 0, size);
    queue.submit([encoder.finish()]);

    // A failure to map shows as the failure to get the range.
    staging.map_async(wgpu::MapMode::Read, .., drop);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    Ok(staging.get_mapped_range(..)?.to_vec())
}
