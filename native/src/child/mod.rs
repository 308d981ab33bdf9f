//! A stranger's kernel can overflow a stack or hang a driver, and neither can be caught. So
//! admission and device work run in child processes of this binary, which can be killed.
//!
//! This module is the child's side. [`process`] is the parent's, and [`admit`] and [`engine`] are
//! what it is used for. They talk in length-prefixed messages on standard input and output.

pub(crate) mod admit;
pub(crate) mod engine;
mod memory;
mod process;

use std::{
    io::{self, BufWriter, Read, Write},
    time::Duration,
};

use clap::Subcommand;
use futures::{SinkExt, Stream, StreamExt, channel::mpsc, stream};
use pitchin_core::{Program, wire};
use pitchin_device::{
    DeviceError,
    cpu::{Cpu, Host},
    gpu::Adapter,
};
use pitchin_kernel::Kernel;
use pitchin_worker::engine::{Command, Report, run};
use serde::{Serialize, de::DeserializeOwned};

use crate::failure::Failure;

/// How often a child shows that it is not frozen, by an empty line on its standard error.
const PULSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Subcommand)]
pub(crate) enum Role {
    /// Answer each program with its reflection
    Admit,
    /// List the adapters' profiles and origins
    Adapters,
    /// Run an engine on one adapter
    Gpu {
        adapter: usize,
        memory_bytes: u64,
        #[arg(long)]
        watchdog: bool,
    },
    /// Run an engine on this many cores
    Cpu { cores: usize, memory_bytes: u64 },
}

pub(crate) fn main(role: Role) -> Result<(), Failure> {
    memory::confine(match role {
        Role::Admit | Role::Adapters => 0,
        Role::Gpu { memory_bytes, .. } | Role::Cpu { memory_bytes, .. } => memory_bytes,
    })?;
    let mut parent = BufWriter::new(private_output().map_err(Failure::job)?);
    std::thread::spawn(|| {
        while io::stderr().write_all(b"\n").is_ok() {
            std::thread::sleep(PULSE);
        }
    });
    let mut work = async move || match role {
        Role::Admit => {
            let mut programs = messages::<Program>();
            while let Some(program) = programs.next().await {
                send(
                    &mut parent,
                    &Kernel::admit(&program).map(|kernel| kernel.reflection().clone()),
                );
            }
        }
        Role::Adapters => {
            let adapters = Adapter::all().await.into_iter().map(|it| (it.profile(), it.origin()));
            send(&mut parent, &adapters.collect::<Vec<_>>());
        }
        Role::Gpu { adapter, memory_bytes, watchdog } => {
            let commands = commands();
            let gpu = match Adapter::all().await.into_iter().nth(adapter) {
                Some(adapter) => adapter.open().await.map(|gpu| gpu.with_watchdog(watchdog)),
                None => Err(DeviceError::Lost("its adapter is gone".into())),
            };
            run(gpu, memory_bytes, commands, |report| tell(&mut parent, &report)).await;
        }
        Role::Cpu { cores, memory_bytes } => {
            let cpu = Host::new().and_then(|host| Cpu::new(host, cores));
            run(cpu, memory_bytes, commands(), |report| tell(&mut parent, &report)).await;
        }
    };
    let thread = std::thread::Builder::new().stack_size(pitchin_kernel::STACK_BYTES);
    let thread = thread.spawn(move || futures::executor::block_on(work())).map_err(Failure::job)?;
    // The panic has been printed, and the parent quotes the last lines that were.
    thread.join().map_err(|_| std::process::exit(101))
}

/// The parent's messages. When they end so does the process, even if its work is stuck in a driver.
fn messages<T: DeserializeOwned + Send + 'static>() -> mpsc::Receiver<T> {
    let (mut sender, messages) = mpsc::channel(1);
    std::thread::spawn(move || {
        let (mut input, mut bytes) = (io::stdin().lock(), Vec::new());
        let mut receive = || {
            let mut len = [0; 4];
            input.read_exact(&mut len).ok()?;
            bytes.resize(u32::from_le_bytes(len) as usize, 0);
            input.read_exact(&mut bytes).ok()?;
            wire::decode(&bytes).ok()
        };
        while let Some(message) = receive() {
            _ = futures::executor::block_on(sender.send(message));
        }
        std::process::exit(0);
    });
    messages
}

/// An engine's commands, which come a few to a message.
fn commands() -> impl Stream<Item = Command> + Unpin {
    messages::<Vec<Command>>().flat_map(stream::iter)
}

fn tell(parent: &mut impl Write, report: &Report) {
    // Another report always follows results at once, and wakes the parent for both.
    match report {
        Report::Results(..) => _ = parent.write_all(&process::frame(report)),
        _ => send(parent, report),
    }
}

fn send(parent: &mut impl Write, message: &impl Serialize) {
    if parent.write_all(&process::frame(message)).and_then(|()| parent.flush()).is_err() {
        std::process::exit(0);
    }
}

/// Standard output, taken away from drivers that print to it.
#[cfg(unix)]
fn private_output() -> io::Result<impl Write + Send> {
    use std::os::fd::AsFd;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    // Rows pass through these pipes, and the default 64 KiB costs a switch of process for each.
    #[cfg(target_os = "linux")]
    for pipe in [output.as_fd(), io::stdin().as_fd()] {
        _ = rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20);
    }
    Ok(std::fs::File::from(output))
}

#[cfg(not(unix))]
fn private_output() -> io::Result<impl Write + Send> {
    Ok(io::stdout())
}
