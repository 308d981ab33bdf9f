//! One suite for every executor. Each case is a kernel, with results from a reference in Rust.
//!
//! GPUs are held to WGSL, which leaves them much room. The CPU executor is also held to IEEE 754,
//! to a few ULP, and to the same bytes on every host.

mod flow;
mod functions;
mod geometry;
mod identity;
mod integers;
mod interval;
mod largest;
mod layouts;
mod memory;
mod numbers;
mod program;
mod sheet;
mod subgroups;

use crate::harness::{Device, Job, Pool, adapter, each};

/// Makes a test of each case for each native executor. The others are slow to start, so one test
/// runs all the cases on each.
macro_rules! suite {
    ($($module:ident::$case:ident),+ $(,)?) => {
        const CASES: &[(&str, fn(&Executor))] = &[$((stringify!($case), $module::$case)),+];

        mod on_wgpu {
            $(#[test]
            fn $case() {
                super::$module::$case(&super::Executor::native(super::Device::Gpu));
            })+
        }

        mod on_wasmtime {
            $(#[test]
            fn $case() {
                super::$module::$case(&super::Executor::native(super::Device::Cpu));
            })+
        }
    };
}

suite! {
    integers::integer_operators,
    integers::constant_operands,
    integers::bit_functions,
    numbers::rounded_operations,
    numbers::conversions,
    numbers::packing,
    functions::f32_functions,
    functions::f16_functions,
    geometry::vectors_and_matrices,
    layouts::buffer_layouts,
    flow::control_flow,
    memory::variables,
    memory::workgroup_memory,
    memory::storage_atomics,
    subgroups::subgroup_operations,
}

#[test]
fn on_webgpu() {
    Executor { pool: Pool::tab(Device::Gpu), is_cpu: false, is_native: false }.conforms();
}

#[test]
fn on_a_browsers_webassembly() {
    Executor { pool: Pool::tab(Device::Cpu), is_cpu: true, is_native: false }.conforms();
}

#[test]
fn on_nodes_webassembly() {
    Executor { pool: Pool::node(), is_cpu: true, is_native: false }.conforms();
}

struct Executor {
    pool: Pool,
    is_cpu: bool,
    is_native: bool,
}

impl Executor {
    fn native(device: Device) -> Self {
        Self { pool: Pool::native(device), is_cpu: matches!(device, Device::Cpu), is_native: true }
    }

    fn conforms(&self) {
        each(CASES.iter().copied(), |case| case(self));
    }

    /// Runs a job, and tells whether it ran. If not, the broker has said that the device lacks a
    /// feature which the kernel enables.
    #[track_caller]
    fn runs(&self, job: &Job) -> bool {
        let source = std::fs::read_to_string(job.path("kernel.wgsl")).unwrap();
        let optional = ["f16", "subgroups"].into_iter().filter(|_| !self.is_cpu);
        let enabled: Vec<_> =
            optional.filter(|feature| source.contains(&format!("enable {feature};"))).collect();
        let mut run = job.start(&self.pool.broker.admin);
        while !enabled.is_empty() {
            let line = run.await_line("");
            let says = |feature| line.contains(&format!("uses {feature}, which the device lacks"));
            if let Some(&feature) = enabled.iter().find(|&feature| says(feature)) {
                assert!(!self.is_native || adapter()["features"][feature] == false, "{line}");
                return false;
            }
            if line.starts_with('{') {
                break;
            }
        }
        job.finish(run).succeeds();
        true
    }
}
