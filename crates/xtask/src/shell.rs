//! Runs other programs from the repository's root.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// On Windows, npm's programs are batch files, which `Command` finds only by their full name.
const BATCH: &str = if cfg!(windows) { ".cmd" } else { "" };

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("xtask is in crates/")
}

/// Makes relative paths start at the repository's root.
pub(crate) fn enter_repository() -> Result<()> {
    env::set_current_dir(root()).with_context(|| format!("cannot enter {}", root().display()))
}

/// A command with the arguments in `words`, which are separated by spaces.
pub(crate) fn command(name: &str, words: &str) -> Command {
    let mut command = Command::new(name);
    command.args(words.split_whitespace());
    command
}

pub(crate) fn cargo(words: &str) -> Command {
    let mut cargo = command(env!("CARGO"), words);
    // `cargo run` sets these for us. Some build scripts watch them, and would run again each time
    // a build from here follows one from a shell.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    // The TypeScript settings and the tests name paths under target/.
    cargo.env("CARGO_TARGET_DIR", root().join("target"));
    cargo
}

pub(crate) fn node(words: &str) -> Command {
    command("node", words)
}

pub(crate) fn npm(words: &str) -> Command {
    command(&format!("npm{BATCH}"), words)
}

/// A tool from `package.json`, never a download.
pub(crate) fn npx(words: &str) -> Command {
    npm(&format!("exec --no -- {words}"))
}

/// Where `cargo build` leaves the program `name`.
pub(crate) fn program(profile_folder: &str, name: &str) -> PathBuf {
    root().join("target").join(profile_folder).join(name).with_extension(env::consts::EXE_EXTENSION)
}

pub(crate) trait Run {
    /// Shows the command, runs it, and fails if it does.
    fn run(&mut self) -> Result<()>;

    /// What the command prints, if it exists and succeeds.
    fn answer(&mut self) -> Option<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let name = Path::new(self.get_program()).file_stem().unwrap_or_default();
        let words = [name].into_iter().chain(self.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        eprintln!("$ {line}");
        let status = self.status().with_context(|| format!("cannot run `{line}`"))?;
        ensure!(status.success(), "`{line}` failed ({status})");
        Ok(())
    }

    fn answer(&mut self) -> Option<String> {
        let output = self.output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
