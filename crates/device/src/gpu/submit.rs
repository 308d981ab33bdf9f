//! Turns a submission into wgpu's commands, and their outcome into a completion.

use std::num::NonZeroU64;

use bytes::Bytes;
use futures::{FutureExt, channel::oneshot};

use super::{Buffer, Gpu};
use crate::{Completion, DeviceError, Dispatch, Fence, Region, Submission};

/// A watchdog times each command buffer, so a long run of passes is not put in one.
const DISPATCHES_AT_ONCE: usize = 256;

impl Gpu {
    pub(super) fn enqueue(&self, work: &Submission<'_, Self>) -> Fence {
        let ((reads, idle), verdict) = self.scoped(|| {
            for (region, bytes) in &work.writes {
                self.queue.write_buffer(&region.buffer.0, region.bytes.start, bytes);
            }
            let mut encoder = self.device.create_command_encoder(&Default::default());
            for region in &work.clears {
                encoder.clear_buffer(&region.buffer.0, region.bytes.start, Some(region.len()));
            }
            let groups: Vec<_> = work.dispatches.iter().map(|it| self.bind_group(it)).collect();
            for (number, positions) in work.sequence.chunks(DISPATCHES_AT_ONCE).enumerate() {
                if number > 0 {
                    let next = self.device.create_command_encoder(&Default::default());
                    self.queue.submit([std::mem::replace(&mut encoder, next).finish()]);
                }
                let mut pass = encoder.begin_compute_pass(&Default::default());
                for &position in positions {
                    let Dispatch { program, workgroups: [x, y, z], .. } = work.dispatches[position];
                    pass.set_pipeline(&program.pipeline);
                    pass.set_bind_group(0, &groups[position], &[]);
                    pass.dispatch_workgroups(x, y, z);
                }
            }
            let reads = work.reads.iter().map(|region| self.read(&mut encoder, region));
            let reads: Vec<_> = reads.collect();
            (reads, self.idle(self.queue.submit([encoder.finish()])))
        });
        let fence = async move {
            match (idle.await, verdict.await) {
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

    /// Resolves once the queue has finished what it holds now, the last of which is `submission`.
    pub(super) fn idle(
        &self,
        submission: Option<wgpu::SubmissionIndex>,
    ) -> impl Future<Output = Result<(), DeviceError>> + use<> {
        let (finished, lost) = (self.poller.wait(&self.queue, submission), self.lost.clone());
        async move {
            let outcome = finished.await;
            lost.get().cloned().map_or(outcome, Err).map_err(DeviceError::Lost)
        }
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
