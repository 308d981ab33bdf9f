//! The values of `--each`, and what their items are called.

use pitchin_client::{Labels, request::Prepared};

use crate::support::*;

fn seeds(values: &str) -> String {
    format!(
        "kernel = 'scale.wgsl'\nset = {{ xs = [1], params.scale = 1 }}\neach.params.seed = '{values}'\n"
    )
}

fn arrays(values: &str) -> String {
    format!("kernel = 'scale.wgsl'\nset.params = {{ seed = 0, scale = 1 }}\neach.xs = '{values}'\n")
}

fn names(Prepared { labels, .. }: &Prepared) -> Vec<String> {
    (0..labels.count()).map(|item| labels.file_name(item)).collect()
}

#[test]
fn a_range_has_both_ends_and_no_list() {
    let folder = Folder::new();
    assert_eq!(names(&folder.job(&seeds("8..10"))), ["08", "09", "10"]);
    assert_eq!(names(&folder.job(&seeds("-10..-9"))), ["-10", "-09"]);
    let vast = folder.job(&(seeds("1..1000000000") + "out.ys = 'y/{}.npy'"));
    wanted(&vast).check(&vast.labels).unwrap();
    assert_eq!((vast.job.plan.items, vast.job.plan.upload_bytes()), (1_000_000_000, 12));
    assert_eq!(Labels::decode(&vast.job.plan, &[]).file_name(41), "0000000042");
}

#[test]
fn a_list_is_the_same_however_it_is_saved() {
    for list in ["3\n-20\n", "\u{feff}3\r\n-20", "\n 3 \n\n-20\t\n\n", "3\r-20\r"] {
        let mut job = Folder::new().with("seeds.txt", list).job(&seeds("@seeds.txt"));
        assert_eq!(upload(&mut job, "values"), [3, -20].map(i32::to_le_bytes).concat());
        assert_eq!(names(&job), ["03", "-20"]);
        let uploaded = upload(&mut job, "labels");
        assert_eq!(Labels::decode(&job.job.plan, &uploaded), job.labels);
    }
}

#[test]
fn files_are_sorted_by_name_and_lose_their_root() {
    let folder = Folder::new().with("in/b.json", "[3, 4]").with("in/a/z.json", "[1, 2]");
    let folder = folder.with("in/B.json", "[5, 6]").with("in/.hidden.json", "[0, 0]");
    let mut job = folder.job(&arrays("in/**/*.json"));
    assert_eq!(names(&job), ["B", "a/z", "b"]);
    assert_eq!(upload(&mut job, "values"), floats(&[5., 6., 1., 2., 3., 4.]));
    assert_eq!(job.job.plan.passes[0].grid, [2, 1, 1]);
    assert_eq!(names(&folder.job(&arrays("in/*.json"))), ["B", "b"]);
    assert_eq!(names(&folder.job(&arrays("in"))), [".hidden", "B", "a/z", "b"]);
    let folder = folder.with("list", "in/b.json\n./in/a/z.json");
    assert_eq!(names(&folder.job(&arrays("@list"))), ["b", "a/z"]);
}

#[test]
fn values_that_make_no_job_are_refused_before_it_runs() {
    let folder = Folder::new().with("in/a.json", "[1]").with("in/a.bin", [0; 4]);
    let folder = folder.with("two/a.json", "[1]").with("two/b.json", "[1, 2]");
    let folder = folder.with("bad", "1\n\n1.5").with("empty", "\n");
    for (toml, message) in [
        (seeds("3..2"), "the range 3..2 is empty"),
        (seeds("@bad"), "bad:3: cannot set `params.seed`: the value 1.5 does not fit in i32"),
        (seeds("@empty"), "empty has no values"),
        (seeds("@none"), "job.toml:3: none: "),
        (seeds("1..2").replace("params.seed", "bias"), "put it in a uniform"),
        (seeds("1..2").replace(", params.scale = 1", ""), "--set params.scale=VALUE"),
        (seeds("1..2").replace("xs = [1]", "xs = [1], params.seed = 1"), "--set cannot give it"),
        (arrays("in/*.npy"), "job.toml:3: no file matches `in/*.npy`"),
        (arrays("two"), "two/a.json has [1] and two/b.json has [2]"),
        (
            arrays("in") + "out.ys = 'y/{}.npy'",
            "in/a.bin and in/a.json would both be written to y/a.npy",
        ),
        (seeds("1..2") + "out.ys = 'y/{}.npy'\nreduce.ys = 'sum'", "has no use for {}"),
        (seeds("1..2") + "out.ys = 'y.png'\nreduce.ys = 'sum'", "a sum has 64 bits"),
    ] {
        let refusal = folder.refusal(&toml);
        assert!(refusal.contains(message), "{toml}: {refusal}");
    }
}

#[test]
fn a_failures_file_is_tried_again_under_the_same_names() {
    let folder = Folder::new().with("in/a/1.txt", "").with("in/b/2.txt", "");
    let list = folder.path("failed");
    let fail_last = |toml: &str| {
        let job = folder.job(toml);
        let mut wanted = wanted(&job);
        wanted.failures = Some(&list);
        let mut download = Download::new(wanted, &job);
        download.fail(job.labels.count() - 1);
        download.collector.finish().unwrap();
        folder.plain(folder.text("failed"))
    };
    let line = r#"{"item":1,"value":"in/b/2.txt","name":"b/2.txt","status":3,"reason":"exited with status 3","stderr":"no\ngood\n"}"#;
    assert_eq!(fail_last("program = 'tool.wasm'\neach.file = 'in'"), line);
    let again = "program = 'tool.wasm'\neach.file = '@failed'";
    assert_eq!(fail_last(again), line.replace(r#""item":1"#, r#""item":0"#));

    assert!(fail_last(&seeds("-100..7")).starts_with(r#"{"item":107,"value":7,"name":"007""#));
    let mut again = folder.job(&seeds("@failed"));
    assert_eq!(
        (names(&again), upload(&mut again, "values")),
        (vec!["007".into()], vec![7, 0, 0, 0])
    );
}
