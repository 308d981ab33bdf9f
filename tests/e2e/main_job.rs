//! A kernel written for one GPU and a NumPy file, on this machine and on a pool.

use std::{ffi::OsStr, path::PathBuf};

use crate::harness::{
    Broker, Device, Job, Outcome, Process, Relay, Tab, Toward, Worker, adapter, assert_words,
    kernel, on_loopback,
};

#[test]
fn collatz_runs_on_this_machine() {
    let job = Job::collatz(200_000);
    let ran = job.run_here(Device::Gpu).succeeds();
    job.assert_collatz();
    assert_eq!(ran.count("items"), 3125);
    assert!(ran.count("tasks") > 1 && ran.workers().len() == 1, "{ran}");
    assert_eq!(ran.notices(), [""; 0]);
}

/// `pitchin run` with its default device, where Vulkan finds only the driver that `manifest` names.
fn run_with_driver(job: &Job, manifest: impl AsRef<OsStr>) -> Outcome {
    let mut run = job.command("run --json");
    run.env("VK_DRIVER_FILES", &manifest).env("VK_ICD_FILENAMES", &manifest);
    job.finish(Process::start(run.env("WGPU_BACKEND", "vulkan"))).succeeds()
}

fn devices(ran: &Outcome) -> Vec<String> {
    let summary = ran.json();
    let parts = summary["workers"].as_array().unwrap().iter();
    parts.map(|part| part["device"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_default_needs_no_driver_and_uses_no_software_one() {
    let job = Job::collatz(200_000);
    // If the tests' GPU is a browser's software driver, Vulkan is now shown that as the system's.
    let software = adapter()["driver"].as_str().map(PathBuf::from);
    for manifest in software.into_iter().chain([job.path("no-driver.json")]) {
        let ran = run_with_driver(&job, manifest);
        job.assert_collatz();
        assert!(matches!(&devices(&ran)[..], [only] if only.starts_with("CPU, ")), "{ran}");
        assert!(!ran.stderr.contains("notice: "), "{ran}");
    }
}

#[test]
fn the_number_of_cores_does_not_show_in_the_result() {
    let source = kernel(
        "var<storage, read_write> ys: array<f32>;
        var<storage, read_write> bins: array<atomic<u32>, 16>;
        var<workgroup> arrivals: atomic<u32>;",
        "let y = sin(f32(i)) * pow(1.01, f32(atomicAdd(&arrivals, 1)));
        workgroupBarrier();
        ys[i] = y + sqrt(y);
        atomicAdd(&bins[bitcast<u32>(y) % 16], 1);",
    );
    let [one, three] = [("1", "CPU, 1 core"), ("3", "CPU, 3 cores")].map(|(cores, name)| {
        let job = Job::new(&source).args("--grid 64000 --task-size 250 --cores").args(cores);
        let job = job.output("ys").output("bins");
        assert_eq!(devices(&job.run_here(Device::Cpu).succeeds()), [name]);
        assert_eq!(job.words("bins").iter().sum::<u32>(), 64_000);
        [job.words("ys"), job.words("bins")].concat()
    });
    assert_words(&three, one);
}

/// Has a native worker on `device` share Collatz with the volunteer that `guest` starts.
fn each_computes_part_of_collatz<V>(device: Device, guest: impl Fn(&str, &str) -> V) -> Outcome {
    let (broker, job) = (Broker::start(), Job::collatz(600_000));
    // Neither can deliver more than a third of the results before the other has.
    let relays = [(); 2].map(|()| Relay::holding(&broker, Toward::Broker, 800_000));
    let _worker = Worker::start(&relays[0].invite, "desktop", device);
    let _guest = guest(&relays[1].invite, "guest");
    let run = job.start(&broker.admin);
    relays.iter().for_each(Relay::await_held);
    relays.iter().for_each(Relay::release);
    let ran = job.finish(run).succeeds();
    assert_eq!(ran.workers(), ["desktop", "guest"]);
    job.assert_collatz();
    ran
}

#[test]
fn a_worker_and_a_tab_each_compute_part_of_collatz() {
    each_computes_part_of_collatz(Device::Gpu, |link, name| Tab::open(link, name, Device::Gpu));
}

#[test]
fn a_tab_with_no_webgpu_adapter_computes_part_of_collatz() {
    let tab = |link: &str, name: &str| Tab::open(link, name, Device::Cpu);
    let ran = each_computes_part_of_collatz(Device::Cpu, tab);
    assert!(devices(&ran).iter().all(|device| device.starts_with("CPU, ")), "{ran}");
}

#[test]
fn node_computes_part_of_collatz() {
    each_computes_part_of_collatz(Device::Cpu, Worker::node);
}

#[test]
fn a_job_waits_for_its_first_worker_and_says_so() {
    let (broker, job) = (Broker::start(), Job::collatz(1000));
    let mut run = Process::start(job.command("run").env("PITCHIN_BROKER", &broker.admin));
    run.await_line("waiting for a worker");
    let _worker = Worker::start(&broker.invite, "latecomer", Device::Gpu);
    let ran = job.finish(run).succeeds();
    job.assert_collatz();
    assert!(ran.stdout.is_empty() && ran.stderr.contains("latecomer"), "{ran}");
}

#[test]
fn a_shared_run_prints_a_link_that_lets_a_worker_in_over_tls() {
    let endless = crate::sizes::endless().args("--share");
    let mut run = endless.start_here(Device::Gpu);
    let link = on_loopback(run.await_line("https://").trim());
    let mut worker = Worker::start(&link, "guest", Device::Gpu);
    worker.await_event("working");
}
