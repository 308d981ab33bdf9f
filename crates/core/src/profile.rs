//! What a device can do and how fast, and whether that is enough for a job.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    blob::Digest,
    operation::Operation,
    text::{self, Size},
};

/// A kind of processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the variants are the field's own abbreviations")]
pub enum Kind {
    Cpu,
    Gpu,
    Tpu,
    Npu,
    Lpu,
    Fpga,
    Dsp,
}

/// How long a device can let one loop of a kernel run, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Endurance {
    /// A GPU that may drive a display, and that is reset if it hangs: about a second.
    Watchdog,
    /// Any other GPU: as long as the most fuel lasts, which is minutes.
    NoWatchdog,
    /// A device that ends a loop by itself when its job's timeout is up.
    Unbounded,
}

/// What not every device can run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Features {
    /// `enable f16;`
    pub f16: bool,
    /// `enable subgroups;`
    pub subgroups: bool,
    /// WASI programs.
    pub wasi: bool,
}

/// Amounts that a device offers, or that a job needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The storage buffers of one kernel.
    pub storage_buffers: u64,
    /// The uniform buffers of one kernel.
    pub uniform_buffers: u64,
    /// The bytes of one storage buffer.
    pub storage_bytes: u64,
    /// The bytes of one uniform buffer.
    pub uniform_bytes: u64,
    /// The bytes of workgroup memory.
    pub workgroup_bytes: u64,
    /// The invocations in a workgroup.
    pub workgroup_invocations: u64,
    /// The invocations in a workgroup on each axis.
    pub workgroup_size: [u64; 3],
}

/// What a device can do and how fast, as measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The device's name.
    pub name: String,
    /// What does the computing. A software GPU driver is a CPU.
    pub kind: Kind,
    /// Who made it.
    pub vendor: String,
    /// The interface through which it is used, such as `vulkan` or `webgpu`.
    pub backend: String,
    /// The optional features that it has.
    pub features: Features,
    /// The only kernels that it runs, unless it runs any.
    pub operations: Option<Vec<Operation>>,
    /// The most that it accepts.
    pub limits: Limits,
    /// How long a loop may keep it.
    pub endurance: Endurance,
    /// The bytes that its owner lends.
    pub memory_bytes: u64,
    /// The items of an each job that it runs side by side. A GPU is one core.
    pub cores: u32,
    /// The arithmetic operations a second that its self-test measured.
    pub ops_per_second: f64,
}

/// What a device must offer to run a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// The optional features.
    pub features: Features,
    /// The least limits.
    pub limits: Limits,
    /// The bytes of memory.
    pub memory_bytes: u64,
}

impl Needs {
    /// What a device must offer to meet these needs and, at another time, the `other`s.
    pub fn or(self, other: Self) -> Self {
        let (own, more) = (self.limits, other.limits);
        Self {
            features: Features {
                f16: self.features.f16 || other.features.f16,
                subgroups: self.features.subgroups || other.features.subgroups,
                wasi: self.features.wasi || other.features.wasi,
            },
            limits: Limits {
                storage_buffers: own.storage_buffers.max(more.storage_buffers),
                uniform_buffers: own.uniform_buffers.max(more.uniform_buffers),
                storage_bytes: own.storage_bytes.max(more.storage_bytes),
                uniform_bytes: own.uniform_bytes.max(more.uniform_bytes),
                workgroup_bytes: own.workgroup_bytes.max(more.workgroup_bytes),
                workgroup_invocations: own.workgroup_invocations.max(more.workgroup_invocations),
                workgroup_size: [0, 1, 2]
                    .map(|axis| own.workgroup_size[axis].max(more.workgroup_size[axis])),
            },
            memory_bytes: self.memory_bytes.max(other.memory_bytes),
        }
    }
}

/// Why a device cannot run a task.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the fields are")]
pub enum Mismatch {
    #[error("the kernel uses {0}, which the device lacks")]
    Feature(&'static str),
    #[error("a WASI program runs only on a CPU")]
    Wasi,
    #[error("the device runs only the reference kernels of its named operations: {0}")]
    Operations(String),
    #[error("the job needs {needed} {what}, and the device allows {offered}")]
    Count { what: &'static str, needed: u64, offered: u64 },
    #[error("the job needs {} {what}, and the device allows {}", Size(*needed), Size(*offered))]
    Bytes { what: &'static str, needed: u64, offered: u64 },
}

impl Profile {
    /// Whether the device runs all the kernels that have these [digests](crate::Program::digest).
    pub fn runs(&self, kernels: &[Digest]) -> Result<(), Mismatch> {
        match &self.operations {
            Some(own)
                if !kernels.iter().all(|kernel| own.iter().any(|it| it.digest == *kernel)) =>
            {
                let names = text::names(own.iter().map(|it| &it.name));
                Err(Mismatch::Operations(text::one_line(&names)))
            }
            _ => Ok(()),
        }
    }

    /// Whether the device meets `needs`.
    pub fn meets(&self, needs: &Needs) -> Result<(), Mismatch> {
        let feature = |name, needed: bool, offered: bool| {
            if needed && !offered { Err(Mismatch::Feature(name)) } else { Ok(()) }
        };
        let count = |what, needed, offered| {
            if needed > offered { Err(Mismatch::Count { what, needed, offered }) } else { Ok(()) }
        };
        let bytes = |what, needed, offered| {
            if needed > offered { Err(Mismatch::Bytes { what, needed, offered }) } else { Ok(()) }
        };
        let (need, have) = (&needs.limits, &self.limits);
        if needs.features.wasi && !self.features.wasi {
            return Err(Mismatch::Wasi);
        }
        feature("f16", needs.features.f16, self.features.f16)?;
        feature("subgroups", needs.features.subgroups, self.features.subgroups)?;
        count("storage buffers", need.storage_buffers, have.storage_buffers)?;
        count("uniform buffers", need.uniform_buffers, have.uniform_buffers)?;
        count("invocations a workgroup", need.workgroup_invocations, have.workgroup_invocations)?;
        count("invocations along x", need.workgroup_size[0], have.workgroup_size[0])?;
        count("invocations along y", need.workgroup_size[1], have.workgroup_size[1])?;
        count("invocations along z", need.workgroup_size[2], have.workgroup_size[2])?;
        bytes("of workgroup memory", need.workgroup_bytes, have.workgroup_bytes)?;
        bytes("in one uniform buffer", need.uniform_bytes, have.uniform_bytes)?;
        bytes("in one storage buffer", need.storage_bytes, have.storage_bytes)?;
        bytes("of memory", needs.memory_bytes, self.memory_bytes)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_uppercase())
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [(self.f16, "f16"), (self.subgroups, "subgroups"), (self.wasi, "WASI")];
        let names: Vec<_> = all.into_iter().filter_map(|(has, name)| has.then_some(name)).collect();
        if names.is_empty() { f.write_str("none") } else { f.write_str(&names.join(", ")) }
    }
}
