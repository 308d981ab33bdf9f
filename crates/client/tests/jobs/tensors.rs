//! The outputs of kernels: stacked, apiece, reduced and appended.

use std::fs;

use pitchin_client::results;
use pitchin_core::job::Ready;

use crate::support::*;

const SEARCH: &str = "
    struct Hit { key: u32, at: vec3f }
    struct Hits { count: atomic<u32>, items: array<Hit> }
    @group(0) @binding(0) var<uniform> seed: f32;
    @group(0) @binding(1) var<storage, read_write> hits: Hits;
    @compute @workgroup_size(1) fn main() {
        hits.items[atomicAdd(&hits.count, 1u)] = Hit(1u, vec3f(seed));
    }";

fn sweep(tail: &str) -> String {
    let head = "kernel = 'scale.wgsl'\nkeep-going = true\nset = { xs = [1, 2], params.scale = 1 }";
    format!("{head}\neach.params.seed = '9..11'\n{tail}")
}

/// What `ty`, which is called `T`, becomes when two items give these bytes.
fn stacked(declaration: &str, write: &str, settings: &str, bytes: &[u8]) -> String {
    let source = format!(
        "{declaration}
        @group(0) @binding(0) var<uniform> seed: f32;
        @group(0) @binding(1) var<storage, read_write> out: T;
        @compute @workgroup_size(1) fn main() {{ {write} = seed; }}"
    );
    let folder = Folder::new().with("k.wgsl", source);
    for file in ["out.npy", "out.json"] {
        let toml = format!("kernel = 'k.wgsl'\ngrid = 1\neach.seed = '1..2'\nout.out = '{file}'");
        let mut download = Download::of(&folder.job(&format!("{toml}\n{settings}")));
        download.write("out", bytes).unwrap();
        download.collector.finish().unwrap();
    }
    let npy = fs::read(folder.path("out.npy")).unwrap();
    let header = String::from_utf8_lossy(&npy[10..]).replace("'fortran_order': False, ", "");
    format!("{} {}", &header[1..header.find(", }").unwrap()], folder.text("out.json"))
}

#[test]
fn any_type_stacks_on_a_new_first_axis() {
    let counting = |len: u8| floats(&Vec::from_iter((0..len).map(f32::from)));
    assert_eq!(
        stacked("alias T = f32;", "out", "", &counting(2)),
        "'descr': '<f4', 'shape': (2,) [0.0, 1.0]"
    );
    assert_eq!(
        stacked("alias T = array<vec3f>;", "out[0].x", "shape.out = 1", &counting(8)),
        "'descr': '<f4', 'shape': (2, 1, 3) [[[0.0, 1.0, 2.0]], [[4.0, 5.0, 6.0]]]"
    );
    assert_eq!(
        stacked("struct T { a: f32, b: f32 }", "out.a", "", &counting(4)),
        r#"'descr': [('a', '<f4'), ('b', '<f4')], 'shape': (2,) [{"a": 0.0, "b": 1.0}, {"a": 2.0, "b": 3.0}]"#
    );
    assert_eq!(
        stacked("struct T { a: f32, b: array<f32> }", "out.a", "shape.out = [2, 1]", &counting(6)),
        "'descr': [('a', '<f4'), ('b', '<f4', (2, 1))], 'shape': (2,) \
         [{\"a\": 0.0, \"b\": [[1.0], [2.0]]}, {\"a\": 3.0, \"b\": [[4.0], [5.0]]}]"
    );
}

#[test]
fn an_items_file_appears_when_it_is_whole_and_never_if_it_failed() {
    let folder = Folder::new();
    let mut download = Download::of(&folder.job(&sweep("out.ys = 'out/{}/y.json'")));
    download.fail(1);
    download.write("ys", &floats(&[1., 2., 0., 0., 5.])).unwrap();
    assert_eq!(*download.shown.0.borrow(), "[item 1 (10) exited with status 3: no good]");
    assert_eq!(folder.text("out/09/y.json"), "[1.0, 2.0]");
    drop(download);
    assert_eq!(folder.files("out"), ["09/y.json"]);
}

#[test]
fn a_sum_keeps_all_of_its_64_bits() {
    let source = "@group(0) @binding(0) var<uniform> seed: u32;
        @group(0) @binding(1) var<storage, read_write> n: vec3u;
        @compute @workgroup_size(1) fn main() { n.x = seed; }";
    let (folder, sums) = (Folder::new().with("k.wgsl", source), [u64::MAX, 1 << 32, 7]);
    let bytes = sums.map(u64::to_le_bytes).concat();
    for (file, dtype) in
        [("n.npy", "'<u8'"), ("n.safetensors", "\"U64\""), ("n.bin", ""), ("n.json", "")]
    {
        let toml = "kernel = 'k.wgsl'\ngrid = 1\neach.seed = '1..2'\nreduce.n = 'sum'";
        let mut download = Download::of(&folder.job(&format!("{toml}\nout.n = '{file}'")));
        download.write("n", &bytes).unwrap();
        download.collector.finish().unwrap();
        let written = fs::read(folder.path(file)).unwrap();
        assert!(String::from_utf8_lossy(&written).contains(dtype), "{file}");
        assert!(file == "n.json" || written.ends_with(&bytes), "{file}");
    }
    assert_eq!(folder.text("n.json"), "[18446744073709551615, 4294967296, 7]");
}

#[test]
fn an_entry_carries_its_items_value() {
    let folder = Folder::new().with("k.wgsl", SEARCH).with("in/a.json", "1").with("in/b.json", "2");
    let entry = [&9u32.to_le_bytes()[..], &[0; 12], &floats(&[1., 2., 3., 0.])].concat();
    let numbered = [&1u64.to_le_bytes(), &entry[..]].concat();
    for (values, bytes, first) in [
        ("set.seed = 1", &entry, ""),
        ("each.seed = '5..6'", &numbered, r#""seed": 6.0, "#),
        ("each.seed = [0.25, 0.5]", &numbered, r#""seed": 0.5, "#),
        ("each.seed = 'in'", &numbered, r#""item": 1, "#),
    ] {
        let toml = "kernel = 'k.wgsl'\ngrid = 1\nshape.hits = 4\nappend.hits = 'hits.count'";
        let job = folder.job(&format!("{toml}\nout.hits = 'hits.json'\n{values}"));
        let mut download = Download::of(&job);
        download.write("hits", bytes).unwrap();
        download.collector.finish().unwrap();
        assert_eq!(
            folder.text("hits.json"),
            format!(r#"[{{{first}"key": 9, "at": [1.0, 2.0, 3.0]}}]"#)
        );
    }
}

#[test]
fn a_partial_stack_is_shorter_and_a_partial_grid_ends_in_zeroes() {
    let grid = "kernel = 'scale.wgsl'\nset = { xs = [1, 2, 3], params = { seed = 0, scale = 1 } }";
    for (toml, expected) in [(sweep(""), "[[1.0, 2.0]]"), (grid.into(), "[1.0, 2.0, 0.0]")] {
        let folder = Folder::new();
        let job = folder.job(&format!("{toml}\nout.ys = 'y.json'"));
        let mut wanted = wanted(&job);
        wanted.partial = Some(1);
        let mut download = Download::new(wanted, &job);
        download.write("ys", &floats(&[1., 2.])).unwrap();
        download.collector.finish().unwrap();
        assert_eq!(folder.text("y.json"), expected);
    }
}

#[test]
fn the_item_that_failed_a_job_is_no_part_of_its_partial_result() {
    let mut plan = Folder::new().job(&sweep("out.ys = 'y.json'")).job.plan;
    let (ys, bytes) = (index(&plan, "ys"), vec![16; plan.buffers.len()]);
    let ready = Ready { items: 2, entries: 0, failures: 1, bytes };
    assert_eq!(results::before_failure(&plan, ready.clone()), ready);
    plan.keep_going = false;
    let Ready { items, bytes, .. } = results::before_failure(&plan, ready);
    assert_eq!((items, bytes[ys], bytes[bytes.len() - 1]), (1, 8, 16));
}
