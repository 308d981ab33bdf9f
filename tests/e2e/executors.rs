//! The example executor in a pool: it gets the jobs of its one operation, and no others.

use std::{path::Path, process::Command};

use crate::harness::{Broker, Device, Job, Process, Worker, assert_words, until};

const FIR: &str = include_str!("../../examples/fir-dsp/fir.wgsl");

fn join(broker: &Broker) -> Process {
    let binary = Path::new(env!("CARGO_BIN_EXE_pitchin")).with_file_name("fir-dsp");
    let mut dsp = Process::start(Command::new(binary).arg(&broker.invite));
    dsp.await_line("Connected");
    dsp
}

fn filter(source: &str, taps: u32, samples: u32) -> Job {
    let noise = |count| (1..=count).map(|index: u32| index.wrapping_mul(0x9e37_79b1));
    let job = Job::new(source).input("taps", noise(taps)).input("signal", noise(samples));
    job.output("filtered").args(&format!("--grid {samples}"))
}

#[test]
fn it_computes_what_its_reference_kernel_does() {
    let broker = Broker::start();
    let _dsp = join(&broker);
    let reindented = FIR.replace("    ", "\t").replace('\n', "\r\n");
    let cases =
        [(1, 1, ""), (9, 3, ""), (1, 1000, "--task-size 3"), (65, 65, ""), (31, 20_011, "")];
    for (taps, samples, flags) in cases {
        let (job, reference) = (filter(&reindented, taps, samples), filter(FIR, taps, samples));
        let job = job.args(flags);
        assert_eq!(job.finish(job.start(&broker.admin)).succeeds().workers(), ["fir-dsp"]);
        reference.run_here(Device::Cpu).succeeds();
        assert_words(&job.words("filtered"), reference.words("filtered"));
    }
}

#[test]
fn a_kernel_that_differs_at_all_waits_for_another_device() {
    let (broker, job) = (Broker::start(), filter(&FIR.replace(">> 15u", ">> 14u"), 3, 100));
    let _dsp = join(&broker);
    let id = job.detach(&broker.admin);
    let explain = || job.manage(&broker.admin, &format!("explain {id}")).succeeds().stdout;
    until(|| explain().contains("its named operations: `fir`").then_some(()));
    let _desktop = Worker::start(&broker.invite, "desktop", Device::Cpu);
    assert_eq!(job.finish(job.start(&broker.admin)).succeeds().workers(), ["desktop"]);
}
