//! Where native wgpu and WebGPU differ: the dialect of WGSL, who drives the callbacks, and how
//! memory is freed.

pub(super) use self::imp::{DIALECT, Poller, adapters, release};

#[cfg(not(target_arch = "wasm32"))]
mod imp {
    use std::sync::mpsc;

    use futures::channel::oneshot;
    use pitchin_kernel::Dialect;

    pub(in crate::gpu) const DIALECT: Dialect = Dialect::Naga;

    pub(in crate::gpu) async fn adapters(instance: &wgpu::Instance) -> Vec<wgpu::Adapter> {
        instance.enumerate_adapters(wgpu::Backends::all()).await
    }

    /// Dropping it is enough. `destroy` would block until the [`Poller`]'s submission has run.
    pub(in crate::gpu) fn release(_: &wgpu::Buffer) {}

    type Wait = (Option<wgpu::SubmissionIndex>, oneshot::Sender<Result<(), String>>);

    /// A thread that blocks on the device, which is the only way to hear from it promptly.
    #[derive(Clone)]
    pub(in crate::gpu) struct Poller(mpsc::Sender<Wait>);

    impl Poller {
        pub(in crate::gpu) fn new(device: &wgpu::Device) -> Self {
            let (device, (sender, waits)) = (device.clone(), mpsc::channel::<Wait>());
            std::thread::spawn(move || {
                for (submission_index, finished) in waits {
                    let outcome =
                        device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
                    _ = finished.send(outcome.map(drop).map_err(|error| error.to_string()));
                }
            });
            Self(sender)
        }

        pub(in crate::gpu) fn wait(
            &self,
            _: &wgpu::Queue,
            submission: Option<wgpu::SubmissionIndex>,
        ) -> impl Future<Output = Result<(), String>> + use<> {
            let (sender, finished) = oneshot::channel();
            _ = self.0.send((submission, sender));
            async { finished.await.unwrap_or_else(|_| Err("waiting for it panicked".into())) }
        }
    }
}

#[cfg(target_arch = "wasm32")]
mod imp {
    use futures::channel::oneshot;
    use pitchin_kernel::Dialect;

    pub(in crate::gpu) const DIALECT: Dialect = Dialect::Browser;

    /// A browser shows one adapter at a time.
    pub(in crate::gpu) async fn adapters(instance: &wgpu::Instance) -> Vec<wgpu::Adapter> {
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        instance.request_adapter(&options).await.into_iter().collect()
    }

    /// A browser would keep it until its next garbage collection.
    pub(in crate::gpu) fn release(buffer: &wgpu::Buffer) {
        buffer.destroy();
    }

    /// The browser's event loop does the polling.
    #[derive(Clone)]
    pub(in crate::gpu) struct Poller;

    impl Poller {
        pub(in crate::gpu) fn new(_: &wgpu::Device) -> Self {
            Self
        }

        pub(in crate::gpu) fn wait(
            &self,
            queue: &wgpu::Queue,
            _: Option<wgpu::SubmissionIndex>,
        ) -> impl Future<Output = Result<(), String>> + use<> {
            let (sender, finished) = oneshot::channel();
            queue.on_submitted_work_done(|| _ = sender.send(()));
            async { finished.await.map_err(|_| "it never finished its work".into()) }
        }
    }
}
