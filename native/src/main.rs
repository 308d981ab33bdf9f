//! The `pitchin` command.

mod args;
mod child;
mod commands;
mod console;
mod failure;
mod hardware;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::{
    args::{Cli, Command},
    failure::Failure,
};

fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse();
    let outcome = match command {
        Command::Child(role) => child::main(role),
        Command::Run(args) => until_stopped(commands::run(*args, json)),
        Command::Serve(args) => until_stopped(commands::serve(args, json)),
        Command::Work(args) => block_on(commands::work(*args, json)),
        Command::Check(args) => until_stopped(commands::check(*args, json)),
        Command::Devices => until_stopped(commands::devices(json)),
        Command::Worker(args) => until_stopped(commands::worker(args, json)),
        Command::Invite(args) => until_stopped(commands::invite(*args, json)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pitchin", &mut script);
            console::print(String::from_utf8_lossy(&script).trim_end());
            Ok(())
        }
        Command::Job(args) => until_stopped(commands::job(args, json)),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

/// Runs a command. On Ctrl-C it is dropped, which ends its children and removes its scratch files.
fn until_stopped(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    block_on(async {
        tokio::select! {
            biased;
            Ok(()) = stop_signal() => Err(Failure::Stopped),
            outcome = command => outcome,
        }
    })
}

fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    // One thread spares each message a hand-over. Devices, the store and large blobs have others.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Failure::job)?.block_on(command)
}

async fn stop_signal() -> std::io::Result<()> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            interrupted = tokio::signal::ctrl_c() => interrupted,
            _ = terminate.recv() => Ok(()),
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}
