//! Jobs at and past the limits of a device: many workgroups, large buffers and long loops.

use std::{fs::File, os::unix::fs::FileExt};

use crate::harness::{Device, Job, Pool, Process, assert_words, kernel, on_every_device};

on_every_device!(one_invocation_more_than_a_dispatch_holds, more_workgroups_than_a_dispatch_holds);

const OUT: &str = "var<storage, read_write> out: array<u32>;";

fn one_invocation_more_than_a_dispatch_holds(pool: &Pool) {
    let job = Job::new(kernel(OUT, "out[i] = i;")).args("--grid 4194241").output("out");
    assert_eq!(pool.run(&job).succeeds().count("items"), 65_536);
    assert_words(&job.words("out"), 0..4_194_241);
}

fn more_workgroups_than_a_dispatch_holds(pool: &Pool) {
    let source = |index: &str| {
        format!(
            "@group(0) @binding(0) {OUT}
            @compute @workgroup_size(1)
            fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) all: vec3u) {{
                let i = (id.z * all.y + id.y) * all.x + id.x;
                out[{index}] = i;
            }}"
        )
    };
    for (grid, len, tasks) in [
        ("70000 --task-size 66000", 70_000, 2),
        ("1,70000 --task-size 66000", 70_000, 2),
        ("1,1,70000 --task-size 66000", 70_000, 2),
        ("66000,2 --task-size 1", 132_000, 2),
    ] {
        let job = Job::new(source("i")).args("--grid").args(grid).output("out");
        assert_eq!(pool.run(&job).succeeds().count("tasks"), tasks, "{grid}");
        assert_words(&job.words("out"), 0..len);
    }
    let job = Job::new(source("69999 - i")).args("--grid 70000").output("out");
    assert_eq!(pool.run(&job).succeeds().count("tasks"), 1);
    assert_words(&job.words("out"), (0..70_000).rev());
}

#[test]
fn an_axis_or_a_buffer_past_32_bits_is_refused() {
    for (sizes, subject) in [
        ("--grid 4294967297", "4294967297"),
        ("--grid 1,1,4294967297", "4294967297"),
        ("--grid 65536,65536", "`out`"),
        ("--grid 64 --shape out=4294967296", "`out`"),
        ("--grid 64 --shape out=4294967296,4294967296", "`out`"),
    ] {
        let job = Job::new(kernel(OUT, "out[i] = i;")).args(sizes).output("out");
        job.run_here(Device::Gpu).fails(2, &[subject, "--each"]);
    }
    let counting = kernel("var<storage, read_write> sum: atomic<u32>;", "atomicAdd(&sum, 1);");
    let longest = Job::new(counting).args("--grid 4294967296");
    let checked = Process::start(&mut longest.command("check --json")).finish().succeeds();
    assert_eq!(checked.count("items"), 1 << 26);
}

#[test]
fn a_shared_input_of_300_mib_reaches_every_task() {
    let declarations = format!("var<storage> table: array<u32>;\n{OUT}");
    let source = kernel(&declarations, "out[i] = table[((300 - i) << 18) - 1];");
    let job = Job::new(source).args("--grid 300 --task-size 1 --in table=table.bin").output("out");
    let table = File::create(job.path("table.bin")).unwrap();
    for mebibytes in 1..=300u32 {
        table.write_all_at(&mebibytes.to_le_bytes(), (u64::from(mebibytes) << 20) - 4).unwrap();
    }
    assert_eq!(job.run_here(Device::Gpu).succeeds().count("tasks"), 5);
    assert_words(&job.words("out"), (1..=300).rev());
}

#[test]
fn a_job_that_no_device_can_take_says_why() {
    let source = kernel("var<storage, read_write> out: array<mat4x4f>;", "out[i][0].x = 1;");
    let job = Job::new(source).args("--grid 1 --shape out=4000000000").output("out");
    job.run_here(Device::Gpu).fails(1, &["no device", "238.5 GiB"]);

    // A pool may yet be joined by a device that can.
    let pool = Pool::native(Device::Gpu);
    let mut run = job.start(&pool.broker.admin);
    run.await_line("waiting for a device");
    assert!(run.await_line("desktop").contains("238.5 GiB"));
    pool.runs_a_job();
}

/// A job of many items, none of which ends.
pub(crate) fn endless() -> Job {
    let source = kernel(OUT, "while out[i] != 1 { out[i] += 2; }");
    Job::new(source).args("--grid 640").output("out")
}

fn times_out_and_takes_the_next_job(pool: &Pool) {
    pool.run(&endless().args("--timeout 500ms")).fails(1, &["500ms", "--timeout"]);
    pool.runs_a_job();
}

#[test]
fn an_endless_loop_times_out_on_a_gpu() {
    times_out_and_takes_the_next_job(&Pool::native(Device::Gpu));
}

#[test]
fn an_endless_loop_times_out_on_a_cpu() {
    times_out_and_takes_the_next_job(&Pool::native(Device::Cpu));
}

#[test]
fn an_endless_loop_times_out_in_a_tab_without_webgpu() {
    times_out_and_takes_the_next_job(&Pool::tab(Device::Cpu));
}

#[test]
fn an_endless_loop_times_out_in_node() {
    times_out_and_takes_the_next_job(&Pool::node());
}

#[test]
fn an_input_that_every_invocation_loops_over_is_shared_from_the_start() {
    let declarations = format!("var<storage> xs: array<u32>;\n{OUT}");
    for (start, step, role) in [("0u", "1", "shared"), ("i", "1024", "split")] {
        let body = format!("for (var k = {start}; k < 1024; k += {step}) {{ out[i] += xs[k]; }}");
        let job = Job::new(kernel(&declarations, &body)).input("xs", 0..1024);
        let checked = Process::start(&mut job.command("check --json")).finish().succeeds();
        assert_eq!(checked.json()["bindings"][0]["role"], role, "{body}");
    }
}
