//! Lists adapters and runs their engines in child processes, so that no driver is ever loaded into
//! the process that holds the link.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use futures::{
    StreamExt,
    channel::mpsc::UnboundedReceiver,
    stream::{self, LocalBoxStream},
};
use pitchin_core::{
    Profile,
    profile::{Endurance, Kind},
};
use pitchin_device::{cpu::Cpu, gpu::Origin};
use pitchin_worker::{
    Supervisor,
    engine::{Command, Report},
};
use tokio::time::timeout;

use super::process::Process;

/// The longest that a driver may take to list its adapters, or a device to pass its self-test.
const PATIENCE: Duration = Duration::from_secs(60);

/// A GPU that a child can find again, or the CPU.
#[derive(Clone, Debug)]
pub(crate) struct Adapter {
    /// The Vulkan driver's manifest, if it is not one that the system has registered.
    pub(crate) driver: Option<PathBuf>,
    /// The child's role, with the adapter's position or the number of cores.
    role: (&'static str, usize),
    pub(crate) profile: Profile,
    pub(crate) origin: Origin,
}

fn spawn(arguments: &[&str], driver: Option<&Path>) -> Result<Process, String> {
    Process::spawn(arguments, |command| {
        if let Some(driver) = driver {
            // Vulkan's loader knew the variable by the second name before version 1.3.207.
            command
                .env("VK_DRIVER_FILES", driver)
                .env("VK_ICD_FILENAMES", driver)
                .env("WGPU_BACKEND", "vulkan");
        }
    })
}

async fn in_time<T>(step: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    timeout(PATIENCE, step).await.unwrap_or_else(|_| Err("its driver does not answer".into()))
}

/// The adapters of the system's drivers, or those of `driver` alone.
pub(crate) async fn adapters(driver: Option<PathBuf>) -> Result<Vec<Adapter>, String> {
    let mut process = spawn(&["adapters"], driver.as_deref())?;
    let listed: Vec<(Profile, Origin)> = in_time(process.output.receive()).await?;
    let adapter = |(position, (profile, origin))| Adapter {
        driver: driver.clone(),
        role: ("gpu", position),
        profile,
        origin,
    };
    Ok(listed.into_iter().enumerate().map(adapter).collect())
}

impl Adapter {
    pub(crate) fn cpu(cores: usize) -> Self {
        Self {
            driver: None,
            role: ("cpu", cores),
            profile: Cpu::describe(cores),
            origin: Origin::default(),
        }
    }

    /// Whether it is a driver that imitates a GPU on the CPU.
    pub(crate) fn is_software(&self) -> bool {
        self.role.0 == "gpu" && self.profile.kind == Kind::Cpu
    }

    /// Opens and tests the adapter. The error says why it cannot be used.
    pub(crate) async fn start(&self, memory_bytes: u64) -> Result<Supervisor, String> {
        let adapter = self.clone();
        in_time(Supervisor::start(Box::new(move |commands| adapter.launch(memory_bytes, commands))))
            .await
    }

    fn launch(
        &self,
        memory_bytes: u64,
        commands: UnboundedReceiver<Command>,
    ) -> LocalBoxStream<'static, Report> {
        let (which, memory) = (self.role.1.to_string(), memory_bytes.to_string());
        let mut arguments = vec![self.role.0, &which, &memory];
        arguments.extend((self.profile.endurance == Endurance::Watchdog).then_some("--watchdog"));
        let Process { mut input, output } = match spawn(&arguments, self.driver.as_deref()) {
            Ok(process) => process,
            Err(reason) => return stream::iter([Report::Stopped(reason)]).boxed_local(),
        };
        tokio::spawn(async move {
            let mut batches = commands.ready_chunks(4);
            while let Some(batch) = batches.next().await {
                input.send(&batch).await;
            }
        });
        let reports = stream::unfold(Some(output), async |output| {
            let mut output = output?;
            let report = output.receive().await.unwrap_or_else(Report::Stopped);
            let more = !matches!(report, Report::Stopped(_));
            Some((report, more.then_some(output)))
        });
        reports.boxed_local()
    }
}
