//! What goes to a WASI program, and where its outputs may land.

use std::fs;

use pitchin_client::Inputs;
use pitchin_core::{
    command::Outcome,
    records::{self, Record},
};

use crate::support::*;

fn numbers(range: &str, outputs: &str) -> String {
    format!("program = 'tool.wasm'\nkeep-going = true\neach.arg = '{range}'\n[out]\n{outputs}")
}

/// The outcome of a run that prints `stdout`, and writes that to each of `files`.
fn outcome(stdout: &'static str, files: &[&str]) -> Vec<u8> {
    let files = files.iter().map(|name| (name.to_string(), stdout.into())).collect();
    records::framed([Outcome { stdout: stdout.into(), files, ..Outcome::default() }])
}

#[test]
fn files_become_records_under_their_names() {
    let folder =
        Folder::new().with("in/b/c.txt", "a longer text").with("in/a", "").with("d", "dict");
    let mut job = folder
        .job("program = 'tool.wasm'\neach.file = 'in'\nin = { 'x.txt' = 'd', '/in/all/' = 'in' }");
    let mut records = |name| {
        let all = Record::all(upload(&mut job, name).into());
        all.map(|it| format!("{}={}", it.name, String::from_utf8_lossy(&it.bytes)))
            .collect::<Vec<_>>()
    };
    assert_eq!(records("records"), ["a=", "b/c.txt=a longer text"]);
    assert_eq!(records("files"), ["all/a=", "all/b/c.txt=a longer text", "x.txt=dict"]);

    let folder = folder.with("in/a", "grown");
    let mut reads = job.job.plan.uploads(0).map(|slice| job.inputs.read(&slice));
    let error = folder.plain(reads.find_map(Result::err).unwrap());
    assert_eq!(error, "cannot read in/a: its size changed while it was being sent");
}

#[test]
fn what_cannot_work_is_refused_before_the_job_runs() {
    let folder = Folder::new().with("names", "fine\n../up");
    for (toml, message) in [
        (
            numbers("1..2", "'a.csv' = 'a.csv'"),
            "job.toml:5: every item would write `a.csv` to a.csv",
        ),
        (numbers("1..2", "'../a' = 'a/'"), "`../a` is not a relative path that stays inside /out"),
        (
            numbers("@names", "stdout = 'out/{}'"),
            "the item ../up would be written outside the folder",
        ),
        (numbers("*.txt", ""), "--each arg= takes A..B or @LIST"),
        (numbers("1..2", "").replace("arg", "seed"), "takes --each arg=, stdin=, file= or line="),
        (
            numbers("1..2", "").replace("keep-going = true", "grid = 1"),
            "--grid is for WGSL kernels",
        ),
    ] {
        let refusal = folder.refusal(&toml);
        assert!(refusal.contains(message), "{toml}: {refusal}");
    }
}

#[test]
fn outputs_go_where_they_are_asked_for() {
    let folder = Folder::new();
    let outputs = "stdout = 'all.txt'\n'{}.csv' = 'out/{}.txt'\nlogs = 'out/logs'\n'.' = 'out/{}'";
    let mut download = Download::of(&folder.job(&numbers("8..10", outputs)));
    download.fail(1);
    let outcomes =
        [outcome("a", &["8.csv", "logs/x/8"]), outcome("", &[]), outcome("c", &["logs/10"])];
    download.write("outcomes", &outcomes.concat()).unwrap();
    assert_eq!(download.collector.finish().unwrap(), 1);
    let files = ["08.txt", "08/8.csv", "08/logs/x/8", "10/logs/10", "logs/10", "logs/x/8"];
    assert_eq!(folder.files("out"), files);
    assert_eq!((folder.text("all.txt"), folder.text("out/logs/10")), ("ac".into(), "c".into()));
    assert_eq!(
        *download.shown.0.borrow(),
        "[item 1 (9) exited with status 3: no good]\
         [item 2 (10) did not write /out/10.csv; it wrote `logs/10`]"
    );
}

#[test]
fn one_run_may_write_one_file() {
    let folder = Folder::new();
    let mut download = Download::of(&folder.job(&numbers("1..1", "'/out/a.csv' = 'b.csv'")));
    download.write("outcomes", &outcome("text", &["a.csv"])).unwrap();
    assert_eq!((folder.text("b.csv"), download.shown.0.take()), ("text".into(), "text".into()));
}

#[test]
fn a_name_that_two_runs_write_keeps_the_first_and_loses_nothing_else() {
    let folder = Folder::new();
    let mut download = Download::of(&folder.job(&numbers("1..2", "'.' = 'out'")));
    let outcomes = [outcome("first", &["a"]), outcome("second", &["a", "b"])];
    download.write("outcomes", &outcomes.concat()).unwrap();
    assert_eq!(download.collector.finish().unwrap(), 1);
    assert_eq!((folder.text("out/a"), folder.text("out/b")), ("first".into(), "second".into()));
    assert!(download.shown.0.take().contains("already written"));
}

#[test]
fn no_name_of_a_workers_leaves_the_folder() {
    let folder = Folder::new().with("safe/file", "old");
    let job = folder.job(&numbers("1..2", "'.' = 'out'"));
    let mut cases = vec![("a/b", "exists")];
    let absolute = folder.path("safe/file");
    let outside =
        ["../safe/file", "b/../../safe/file", &absolute, "..\\x", "C:x", "b\0", "", "b//c"];
    cases.extend(outside.map(|name| (name, "inside the output's folder")));
    #[cfg(unix)]
    {
        fs::create_dir(folder.path("out")).unwrap();
        std::os::unix::fs::symlink("../safe", folder.path("out/folder")).unwrap();
        std::os::unix::fs::symlink("../safe/file", folder.path("out/link")).unwrap();
        cases.extend([("folder/file", "symbolic link"), ("link", "symbolic link")]);
    }
    for (name, why) in cases {
        let mut download = Download::of(&job);
        download.write("outcomes", &outcome("first", &["a"])).unwrap();
        let error = download.write("outcomes", &outcome("second", &[name])).unwrap_err();
        assert!(error.contains(why), "{name}: {error}");
        assert_eq!(
            (folder.text("safe/file"), folder.text("out/a")),
            ("old".into(), "first".into())
        );
        assert_eq!(folder.files("safe"), ["file"]);
    }
}
