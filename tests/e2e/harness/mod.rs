//! Brokers, workers, tabs and jobs, each in temporary folders and gone when it is dropped.

mod job;
pub(crate) mod npy;
mod pool;
mod process;
mod reference;
mod relay;

use std::{fs, path::Path, process::Command, sync::LazyLock};

use serde_json::Value;

pub(crate) use self::{
    job::{Job, kernel},
    pool::{Broker, Pool, Tab, Worker, on_loopback},
    process::{Outcome, PATIENCE, Process, await_gone, signal, until},
    reference::{Reference, with_driver, with_reference},
    relay::{Relay, Toward},
};

const REMEDY: &str = "run `cargo xtask setup`, or `cargo xtask test`, which also builds tab.js";

/// What a worker or a tab computes with.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Device {
    /// wgpu, on a software driver if the machine has no GPU.
    Gpu,
    /// The CPU executor.
    Cpu,
}

impl Device {
    /// The flags that choose it. A machine that lacks it fails here, with the remedy.
    fn flags(self) -> [&'static str; 2] {
        match self {
            Self::Gpu => {
                adapter();
                ["--device", "gpu"]
            }
            Self::Cpu => ["--device", "cpu"],
        }
    }

    /// What follows the link and the name among the arguments of tab.js.
    fn tab_arguments(self) -> &'static [&'static str] {
        match self {
            Self::Gpu => &["100", "gpu"],
            Self::Cpu => &["100", "none"],
        }
    }
}

/// The command `pitchin WORDS`.
pub(crate) fn pitchin(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pitchin"));
    command.args(words.split_whitespace()).env_remove("PITCHIN_BROKER");
    command
}

/// The WASI program `name`, built from the crate in `folder` as its users would build it.
pub(crate) fn program(folder: &str, name: &str) -> Vec<u8> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("build --release --locked --target wasm32-wasip1 --target-dir".split(' '));
    let built =
        cargo.arg(root.join("target/wasi")).current_dir(root.join(folder)).output().unwrap();
    assert!(built.status.success(), "{}; {REMEDY}", String::from_utf8_lossy(&built.stderr));
    fs::read(root.join(format!("target/wasi/wasm32-wasip1/release/{name}.wasm"))).unwrap()
}

/// The row of `pitchin devices --json` for the adapter that [`Device::Gpu`] uses.
pub(crate) fn adapter() -> &'static Value {
    static ADAPTER: LazyLock<Option<Value>> = LazyLock::new(|| {
        let listed = Process::start(&mut pitchin("devices --json")).finish();
        let rows: Vec<Value> = serde_json::from_str(&listed.stdout).expect("it prints a list");
        let backends = ["vulkan", "metal", "dx12"];
        let through_wgpu = |row: &Value| backends.iter().any(|backend| row["backend"] == *backend);
        rows.into_iter().find(|row| row["usable"] == true && through_wgpu(row))
    });
    ADAPTER.as_ref().unwrap_or_else(|| panic!("no GPU driver is usable; {REMEDY}"))
}

/// Makes a test of each `fn(&Pool)` for each native device. Tabs are slow to open, so one test runs
/// them all in a tab with WebGPU, and one in a tab without.
macro_rules! on_every_device {
    ($($case:ident),+ $(,)?) => {
        mod on_a_gpu {
            use $crate::harness::{Device, Pool};
            $(#[test]
            fn $case() {
                super::$case(&Pool::native(Device::Gpu));
            })+
        }

        mod on_a_cpu {
            use $crate::harness::{Device, Pool};
            $(#[test]
            fn $case() {
                super::$case(&Pool::native(Device::Cpu));
            })+
        }

        fn all_in_a_tab(device: $crate::harness::Device) {
            use $crate::harness::Pool;
            let pool = Pool::tab(device);
            let cases: &[(&str, fn(&Pool))] = &[$((stringify!($case), $case)),+];
            $crate::harness::each(cases.iter().copied(), |case| case(&pool));
        }

        #[test]
        fn in_a_tab() {
            all_in_a_tab($crate::harness::Device::Gpu);
        }

        #[test]
        fn in_a_tab_without_webgpu() {
            all_in_a_tab($crate::harness::Device::Cpu);
        }
    };
}
pub(crate) use on_every_device;

/// Like [`on_every_device`], for jobs that need a CPU. Node is a host of its own.
macro_rules! on_every_cpu {
    ($($case:ident),+ $(,)?) => {
        mod natively {
            use $crate::harness::{Device, Pool};
            $(#[test]
            fn $case() {
                super::$case(&Pool::native(Device::Cpu));
            })+
        }

        fn all_on(pool: $crate::harness::Pool) {
            let cases: &[(&str, fn(&$crate::harness::Pool))] = &[$((stringify!($case), $case)),+];
            $crate::harness::each(cases.iter().copied(), |case| case(&pool));
        }

        #[test]
        fn on_the_cpu_of_a_tab() {
            all_on($crate::harness::Pool::tab($crate::harness::Device::Cpu));
        }

        #[test]
        fn in_node() {
            all_on($crate::harness::Pool::node());
        }
    };
}
pub(crate) use on_every_cpu;

/// Checks every named case, even after one has failed.
pub(crate) fn each<N: std::fmt::Debug, T>(
    cases: impl IntoIterator<Item = (N, T)>,
    mut check: impl FnMut(T),
) {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    let outcomes = cases.into_iter().map(|(name, case)| {
        println!("checking {name:?}");
        catch_unwind(AssertUnwindSafe(|| check(case))).is_err().then_some(name)
    });
    let outcomes: Vec<_> = outcomes.collect();
    assert!(!outcomes.is_empty(), "there is no case");
    let failed: Vec<_> = outcomes.into_iter().flatten().collect();
    assert!(failed.is_empty(), "these cases failed: {failed:#?}");
}

/// Like `assert_eq`, and short even if the words are many.
#[track_caller]
pub(crate) fn assert_words(found: &[u32], expected: impl IntoIterator<Item = u32>) {
    let expected: Vec<_> = expected.into_iter().collect();
    assert_eq!(found.len(), expected.len(), "the number of words differs");
    if found != expected {
        let at = found.iter().zip(&expected).take_while(|(one, other)| one == other).count();
        let around = at..found.len().min(at + 8);
        assert_eq!(found[around.clone()], expected[around], "from word {at} on");
    }
}

fn to_bytes(words: &[u32]) -> Vec<u8> {
    let words: Vec<_> = words.iter().map(|word| word.to_le_bytes()).collect();
    words.into_flattened()
}

fn to_words(bytes: &[u8]) -> Vec<u32> {
    let (words, rest) = bytes.as_chunks();
    assert!(rest.is_empty(), "the bytes end inside a word");
    words.iter().map(|&word| u32::from_le_bytes(word)).collect()
}
