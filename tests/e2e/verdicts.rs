//! Every kernel that `tests/verdicts` says is admitted runs, the same on every executor.

use std::fs;

use crate::harness::{Device, Job, Pool, assert_words, each};

const OUT: &str = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;";

#[test]
fn admitted_kernels_give_equal_results_everywhere() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/verdicts")).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    let kernels =
        files.filter(|path| path.extension().is_some_and(|extension| extension == "wgsl"));
    let texts: Vec<_> = kernels.map(|path| fs::read_to_string(path).unwrap()).collect();
    let cases = texts.iter().flat_map(|text| text.split("\n//= ").skip(1));
    let admitted = cases.filter(|case| !case.contains("\n// refused: "));

    let pools = [Device::Gpu, Device::Cpu].map(|device| [Pool::native(device), Pool::tab(device)]);
    each(admitted.map(|case| (case.lines().next().unwrap(), case)), |case| {
        let field = |key| case.lines().filter_map(move |line| line.strip_prefix(key));
        let results = pools.as_flattened().iter().map(|pool| {
            let job = Job::new(format!("// {case}\n{OUT}")).args("--grid 256 --shape out=256");
            let job = field("// set: ").fold(job, |job, pair| job.args("--set").args(pair));
            let job = field("// entry: ").fold(job, |job, name| job.args("--entry").args(name));
            let job = job.output("out");
            pool.run(&job).succeeds();
            job.words("out")
        });
        let results: Vec<_> = results.collect();
        let stated = field("// out: ").flat_map(str::split_whitespace);
        let stated: Vec<u32> = stated.map(|word| word.parse().unwrap()).collect();
        assert_eq!(results[0][..stated.len()], stated);
        for other in &results[1..] {
            assert_words(other, results[0].iter().copied());
        }
    });
}
