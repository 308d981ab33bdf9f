//! Turns a submission into wgpu's commands, and their outcome into a completion.

use std::num::NonZeroU64;

use bytes::Bytes;
use futures::{FutureExt, channel::oneshot, future::Either};

use super::{Buffer, Gpu};
use crate::{Completion, DeviceError, Dispatch, Fence, Region, Submission};

/// A watchdog times each command buffer, and dispatches take time even if they have little to do.
const DISPATCHES_AT_ONCE: usize = 256;

impl Gpu {
    pub(super) fn enqueue(&self, work: &Submission<'_, Self>) -> Fence {
        let ((reads, commands), verdict) = self.scoped(|| {
            for (region, bytes) in &work.writes {
                self.queue.raw.write_buffer(&region.buffer.0, region.bytes.start, bytes);
            }
            let mut encoder = self.device.create_command_encoder(&Default::default());
            for region in &work.clears {
                encoder.clear_buffer(&region.buffer.0, region.bytes.start, Some(region.len()));
            }
            let groups: Vec<_> = work.dispatches.iter().map(|it| self.bind_group(it)).collect();
            let slices: Vec<_> = work.slices().collect();
            // A single slice is submitted as it is encoded, and several are held back.
            let mut held = Vec::from_iter(slices.iter().map(|_| Vec::new()));
            let (is_sliced, mut current) = (slices.len() > 1, None);
            for (slice, positions) in slices.into_iter().enumerate() {
                for positions in positions.chunks(DISPATCHES_AT_ONCE) {
                    if let Some(slice) = current.replace(slice) {
                        let next = self.device.create_command_encoder(&Default::default());
                        let commands = std::mem::replace(&mut encoder, next).finish();
                        match is_sliced {
                            true => held[slice].push(commands),
                            false => _ = self.queue.raw.submit([commands]),
                        }
                    }
                    let mut pass = encoder.begin_compute_pass(&Default::default());
                    for &position in positions {
                        let Dispatch { program, workgroups: [x, y, z], .. } =
                            work.dispatches[position];
                        pass.set_pipeline(&program.pipeline);
                        pass.set_bind_group(0, &groups[position], &[]);
                        pass.dispatch_workgroups(x, y, z);
                    }
                }
            }
            let reads = work.reads.iter().map(|region| self.read(&mut encoder, region));
            let reads: Vec<_> = reads.collect();
            match held.last_mut().filter(|_| is_sliced) {
                Some(last) => {
                    last.push(encoder.finish());
                    (reads, Either::Right(held))
                }
                None => (reads, Either::Left(self.queue.submit([encoder.finish()]))),
            }
        });
        let queue = self.queue.clone();
        let fence = async move {
            let outcome = match commands {
                Either::Left(idle) => (idle.await, verdict.await),
                // Submitting commands that were refused would be an error outside any scope.
                Either::Right(slices) => match verdict.await {
                    Ok(()) => (queue.trickle(slices).await, Ok(())),
                    refused => (queue.submit([]).await, refused),
                },
            };
            match outcome {
                (Err(error), _) => Completion::Indeterminate(error),
                (Ok(()), Err(error)) => Completion::Failed(error),
                (Ok(()), Ok(())) => match futures::future::try_join_all(reads).await {
                    Ok(reads) => Completion::Succeeded(reads),
                    Err(error) => Completion::Failed(error),
                },
            }
        };
        fence.boxed_local()
    }

    fn bind_group(
        &self,
        Dispatch { program, bindings, .. }: &Dispatch<'_, Self>,
    ) -> wgpu::BindGroup {
        let entries = program.slots.iter().zip(bindings).map(|(slot, region)| {
            let (offset, size) = (region.bytes.start, NonZeroU64::new(region.len()));
            let binding = wgpu::BufferBinding { buffer: &region.buffer.0, offset, size };
            let resource = wgpu::BindingResource::Buffer(binding);
            wgpu::BindGroupEntry { binding: slot.content.binding(), resource }
        });
        let (layout, entries) = (&program.layout, &entries.collect::<Vec<_>>());
        self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries })
    }

    /// Copies a region to where the host can see it. The bytes arrive after the submission has run.
    fn read(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        region: &Region<'_, Self>,
    ) -> impl Future<Output = Result<Bytes, DeviceError>> + use<> {
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let staging: Buffer = self.buffer(region.len(), usage);
        encoder.copy_buffer_to_buffer(
            &region.buffer.0,
            region.bytes.start,
            &staging.0,
            0,
            region.len(),
        );
        let (sender, mapped) = oneshot::channel();
        encoder.map_buffer_on_submit(&staging.0, wgpu::MapMode::Read, .., |outcome| {
            drop(sender.send(outcome))
        });
        async move {
            let view = match mapped.await {
                Ok(Ok(())) => staging.0.get_mapped_range(..).ok(),
                _ => None,
            };
            let unmapped = || DeviceError::Lost("a result could not be read back".into());
            view.map(|view| Bytes::copy_from_slice(&view)).ok_or_else(unmapped)
        }
    }
}
