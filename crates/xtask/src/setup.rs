//! Installs what is missing, or says how to. Each step is quick when there is nothing to do.

use std::{env, path::Path};

use anyhow::{Context, Result, ensure};

use crate::{
    WASM,
    shell::{Run, cargo, command, npm},
};

/// The target of the programs that the tests and benchmarks submit.
const WASI: &str = "wasm32-wasip1";

pub(crate) fn everything() -> Result<()> {
    rust()?;
    target(WASI)?;
    chromium()?;
    node_packages(".")
}

pub(crate) fn rust() -> Result<()> {
    for (tool, component) in [("clippy", "clippy"), ("fmt", "rustfmt")] {
        if cargo(tool).arg("--version").answer().is_none() {
            command("rustup", "component add").arg(component).run()?;
        }
    }
    wasm_target()
}

pub(crate) fn wasm_target() -> Result<()> {
    target(WASM)
}

fn target(name: &str) -> Result<()> {
    let libraries = command("rustc", "--print target-libdir --target").arg(name).answer();
    if libraries.is_some_and(|folder| Path::new(&folder).exists()) {
        return Ok(());
    }
    let added = command("rustup", "target add").arg(name).run();
    added.with_context(|| format!("install Rust's {name} target"))
}

/// Chromium is the tests' browser. With the Vulkan loader, it is also the tests' GPU.
fn chromium() -> Result<()> {
    // The same search as in tests/browser/chromium.ts.
    let browser = env::var_os("CHROMIUM").is_some()
        || ["chromium", "chromium-browser", "google-chrome"].into_iter().any(on_path);
    let loader = !cfg!(target_os = "linux")
        || command("/sbin/ldconfig", "-p")
            .answer()
            .is_some_and(|all| all.contains("libvulkan.so.1"));
    let missing = [("chromium", browser), ("libvulkan1", loader)].into_iter();
    let missing: Vec<_> = missing.filter_map(|(name, found)| (!found).then_some(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    apt_install(&missing).with_context(|| {
        format!(
            "install your system's equivalent of Debian's {}; \
             for a Chromium that is not on PATH, set CHROMIUM to its path",
            missing.join(" and ")
        )
    })
}

/// Installs what the lockfile in `folder` lists, and builds nothing.
pub(crate) fn node_packages(folder: &str) -> Result<()> {
    let modified =
        |path| Path::new(folder).join(path).metadata().and_then(|file| file.modified()).ok();
    // npm writes the first of these at the end of every install.
    if modified("node_modules/.package-lock.json") >= modified("package-lock.json") {
        return Ok(());
    }
    ensure!(npm("--version").answer().is_some(), "install Node.js 20.19 or later, with npm");
    npm("ci --include=dev --ignore-scripts").current_dir(folder).run()
}

fn apt_install(packages: &[&str]) -> Result<()> {
    ensure!(on_path("apt-get"), "there is no apt-get to do it");
    let root = command("id", "-u").answer().is_some_and(|user| user == "0");
    let apt = |words| {
        let line = format!("DEBIAN_FRONTEND=noninteractive apt-get {words}");
        command(if root { "env" } else { "sudo" }, &line)
    };
    apt("update").run()?;
    apt("install --yes --no-install-recommends").args(packages).run()
}

fn on_path(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(name).exists())
}
