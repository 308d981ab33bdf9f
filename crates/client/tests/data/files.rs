//! Paths, and what an output leaves on disk.

use std::fs;

use pitchin_client::data::{Input, Output};
use tempfile::TempDir;

use crate::support::*;

fn inside(folder: &TempDir, file: &str) -> String {
    folder.path().join(file).to_str().unwrap().into()
}

fn create(file: &str) -> Result<Output, String> {
    Output::create(file, "xs", &array(U32, None), &[2]).map_err(|error| error.problem.to_string())
}

fn save(file: &str) {
    let mut output = create(file).unwrap();
    output.write(&words(&[1, 2])).unwrap();
    output.finish().unwrap().persist().unwrap();
}

#[test]
fn an_output_appears_whole_or_not_at_all() {
    let folder = TempDir::new().unwrap();
    let file = inside(&folder, "a.bin");
    fs::write(&file, "old").unwrap();
    let ordinary = fs::metadata(&file).unwrap().permissions();

    let mut short = create(&file).unwrap();
    short.write(&[0; 7]).unwrap();
    assert!(short.write(&[0; 2]).unwrap_err().to_string().ends_with("9 bytes came, and it has 8"));
    assert!(short.finish().err().unwrap().to_string().ends_with("7 bytes came, and it has 8"));
    let mut abandoned = create(&file).unwrap();
    abandoned.write(&[0; 8]).unwrap();
    drop(abandoned.finish().unwrap());
    assert_eq!(fs::read(&file).unwrap(), b"old");

    save(&file);
    assert_eq!(fs::read(&file).unwrap(), words(&[1, 2]));
    assert_eq!(fs::metadata(&file).unwrap().permissions(), ordinary);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_bad_target_is_refused_before_any_work() {
    let folder = TempDir::new().unwrap();
    fs::create_dir(inside(&folder, "folder.npy")).unwrap();
    let refused = |file| create(&inside(&folder, file)).err().unwrap();
    assert_eq!(refused("folder.npy"), "it is a folder");
    assert_eq!(
        refused("none/a.npy"),
        format!("the folder {} does not exist", inside(&folder, "none"))
    );
    assert!(refused("a.png").starts_with("an image has two axes"));
    assert!(refused("a.npz").starts_with("an .npz is a zip archive"));
    for file in ["a.csv", "npy", "folder.npy/a", "a.npy#key"] {
        assert!(refused(file).starts_with("the extension must be .npy, .safetensors"), "{file}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn names_may_have_capitals_and_hashes() {
    let folder = TempDir::new().unwrap();
    for file in ["a#1.NPY", "a#1.Json", "a#1.safetensors", "a#2.SafeTensors#Key"] {
        let file = inside(&folder, file);
        save(&file);
        assert_eq!(contents(Input::open(&file, "ys", &array(U32, None), None)).1, words(&[1, 2]));
    }
}

#[test]
fn writing_one_tensor_does_not_destroy_the_others() {
    let folder = TempDir::new().unwrap();
    let file = inside(&folder, "a.safetensors");
    fs::write(&file, fixture_bytes("several.safetensors")).unwrap();
    let refused = create(&format!("{file}#a")).err().unwrap();
    assert_eq!(refused, "that would replace the whole file, which also holds `b#1.bin`, `xs`");
}

#[cfg(unix)]
#[test]
fn an_output_follows_a_link() {
    let folder = TempDir::new().unwrap();
    let (link, real) = (inside(&folder, "link.bin"), inside(&folder, "real"));
    fs::write(&real, "old").unwrap();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    assert_eq!(create(&link).unwrap().path(), fs::canonicalize(&real).unwrap());
    save(&link);
    assert_eq!(fs::read(&real).unwrap(), words(&[1, 2]));
}

#[test]
fn an_input_is_read_only_as_far_as_it_is_asked() {
    let folder = TempDir::new().unwrap();
    let (file, header) = (inside(&folder, "a.npy"), npy("'<f8'", "(4194304,)", &[]));
    fs::write(&file, &header).unwrap();
    let writer = fs::File::options().write(true).open(&file).unwrap();
    writer.set_len(header.len() as u64 + (32 << 20)).unwrap();
    let mut input = Input::open(&file, "xs", &array(F32, None), None).unwrap();
    writer.set_len(1 << 20).unwrap();
    assert_eq!(input.read(1..5).unwrap(), [0; 4][..]);
    assert!(
        input.read(8 << 20..9 << 20).unwrap_err().to_string().ends_with("shrank while it was read")
    );
}

#[test]
fn inputs_and_outputs_move_between_threads() {
    let folder = TempDir::new().unwrap();
    let mut input = fixture("points.npy", &array(U32, None)).unwrap();
    let mut output = create(&inside(&folder, "a.bin")).unwrap();
    let thread = std::thread::spawn(move || {
        output.write(&input.read(4..12)?)?;
        output.finish()
    });
    thread.join().unwrap().unwrap().persist().unwrap();
    assert_eq!(fs::read(inside(&folder, "a.bin")).unwrap(), words(&[1, 2]));
}
