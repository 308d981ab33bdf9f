//! Makes a release's module smaller to download. `docs/npm.md` gives what each step saves.

mod order;
mod prune;

use std::{env, process::Command};

use anyhow::Result;

pub(crate) use self::{order::order, prune::prune};

/// What [`prune`] needs of the linker.
pub(crate) const LINKER_FLAG: &str = "-Clink-arg=--emit-relocs";

/// Options of LLVM's that leave code more alike, which compresses better even where it is longer.
const LLVM_OPTIONS: [(&str, u32); 4] = [
    ("max-store-memcpy", 1),
    ("inline-max-stacksize", 0),
    ("jump-threading-threshold", 0),
    ("tail-dup-size", 0),
];

/// The flags for every crate of the module. LLVM may drop an option, and then refuses it.
pub(crate) fn compiler_flags() -> Result<Vec<String>> {
    let help = Command::new(env::var("RUSTC")?).arg("-Cllvm-args=--help-list-hidden").output()?;
    let help = String::from_utf8(help.stdout)?;
    let known = LLVM_OPTIONS.iter().filter(|(name, _)| help.contains(&format!("--{name}=")));
    let options = known.map(|(name, value)| format!("-Cllvm-args=-{name}={value}"));
    Ok(["-Ctarget-feature=+simd128".into()].into_iter().chain(options).collect())
}
