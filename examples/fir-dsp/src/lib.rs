//! An executor for a processor that cannot compile WGSL and knows one operation, the filter that
//! `fir.wgsl` defines. Plain Rust stands where a driver's calls would be.

use std::{cell::RefCell, future};

use bytes::Bytes;
use futures::FutureExt;
use pitchin_core::{
    Profile, Program,
    id::BindingIndex,
    limits::MIB,
    operation::Operation,
    profile::{Endurance, Features, Kind, Limits},
};
use pitchin_device::{
    Completion, Device, DeviceError, Dispatch, Fence, NotSubmitted, Region, Sample, Submission,
};
use pitchin_kernel::{
    Rewritten, Target,
    abi::Content,
    by_hand::{Interface, Parameters, Stray},
};

const TAPS: BindingIndex = 0;
const SIGNAL: BindingIndex = 1;
const FILTERED: BindingIndex = 2;
const WORKGROUP: [u32; 3] = [64, 1, 1];

/// The processor.
pub struct Dsp;

/// The operation, with an answer that is worked out on paper: half of each value, less a quarter
/// of the one before.
pub fn fir() -> Sample {
    let bytes = |words: &[i32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let source = include_str!("../fir.wgsl").into();
    Sample {
        kernel: Program { name: "fir".into(), source, ..Program::default() },
        grid: vec![5],
        inputs: vec![
            ("taps", bytes(&[1 << 14, -1 << 13])),
            ("signal", bytes(&[8, 4, -12, 0, 100])),
        ],
        output: ("filtered", bytes(&[4, 0, -7, 3, 50])),
    }
}

/// Lends `visit` the bytes of a region.
fn with<T>(Region { buffer, bytes }: &Region<'_, Dsp>, visit: impl FnOnce(&mut [u8]) -> T) -> T {
    visit(&mut buffer.borrow_mut()[bytes.start as usize..bytes.end as usize])
}

fn filter(
    workgroups: [u32; 3],
    task: Parameters<'_>,
    [taps, signal]: [&[u8]; 2],
    filtered: &mut [u8],
) -> Result<(), Stray> {
    let read = |binding, bound: &[u8], row| {
        Ok(i32::from_le_bytes(bound.as_chunks().0[task.row(binding, row)?]))
    };
    let [ids, ..] = task.invocations(workgroups, WORKGROUP);
    for n in ids.start..ids.end.min(task.array_length(SIGNAL)).min(task.array_length(FILTERED)) {
        let mut sum = 0i32;
        for k in 0..task.array_length(TAPS).min(n + 1) {
            sum = sum.wrapping_add(read(TAPS, taps, k)?.wrapping_mul(read(SIGNAL, signal, n - k)?));
        }
        filtered.as_chunks_mut().0[task.row(FILTERED, n)?] = (sum >> 15).to_le_bytes();
    }
    Ok(())
}

fn run(Dispatch { program, bindings, workgroups }: &Dispatch<'_, Dsp>) {
    let bound = |content| &bindings[program.slot(content)];
    let copy = |content| with(bound(content), |bytes| bytes.to_vec());
    let [parameters, taps, signal] =
        [Content::Parameters, Content::Buffer(TAPS), Content::Buffer(SIGNAL)].map(copy);
    let task = Parameters(&parameters);
    let outcome = with(bound(Content::Buffer(FILTERED)), |filtered| {
        filter(*workgroups, task, [&taps, &signal], filtered)
    });
    with(bound(Content::Status), |status| program.conclude(outcome, task, status));
}

impl Device for Dsp {
    type Program = Interface;
    type Buffer = RefCell<Vec<u8>>;

    const TARGET: Target = Target::Lowered;

    fn profile(&self) -> Profile {
        Profile {
            name: "FIR filter".into(),
            kind: Kind::Dsp,
            vendor: "unknown".into(),
            backend: "example".into(),
            features: Features::default(),
            operations: None,
            limits: Limits {
                storage_buffers: 3,
                uniform_buffers: 1,
                storage_bytes: 64 * MIB,
                uniform_bytes: MIB,
                workgroup_bytes: 0,
                workgroup_invocations: 64,
                workgroup_size: WORKGROUP.map(u64::from),
            },
            endurance: Endurance::Unbounded,
            memory_bytes: 256 * MIB,
            cores: 1,
            ops_per_second: 0.0,
        }
    }

    fn operations(&self) -> Option<Vec<Sample>> {
        Some(vec![fir()])
    }

    /// A processor with several operations would keep which one this is, too.
    async fn compile(
        &mut self,
        kernel: &Rewritten,
        _: Option<&Operation>,
    ) -> Result<Interface, DeviceError> {
        Ok(Interface::of(kernel))
    }

    async fn allocate(&mut self, bytes: u64) -> Result<Self::Buffer, DeviceError> {
        Ok(vec![0; bytes as usize].into())
    }

    fn submit(&mut self, work: &Submission<'_, Self>) -> Result<Fence, NotSubmitted> {
        work.writes
            .iter()
            .for_each(|(region, bytes)| with(region, |own| own.copy_from_slice(bytes)));
        work.clears.iter().for_each(|region| with(region, |own| own.fill(0)));
        work.sequence.iter().for_each(|&position| run(&work.dispatches[position]));
        let reads = work.reads.iter().map(|region| with(region, |own| Bytes::copy_from_slice(own)));
        Ok(future::ready(Completion::Succeeded(reads.collect())).boxed_local())
    }

    /// Its work is over when `submit` returns.
    async fn drain(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }
}
