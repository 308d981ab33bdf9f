//! The calls as a C library makes them, and as no library would.

use pitchin_wasi::{Exit, Run};

use crate::{command, compile, module, words};

/// From the specification, with `i` for an i32 and `I` for an i64.
const PREVIEW_1: &str = "args_get:ii args_sizes_get:ii environ_get:ii environ_sizes_get:ii
    clock_res_get:ii clock_time_get:iIi fd_advise:iIIi fd_allocate:iII fd_close:i fd_datasync:i
    fd_fdstat_get:ii fd_fdstat_set_flags:ii fd_fdstat_set_rights:iII fd_filestat_get:ii
    fd_filestat_set_size:iI fd_filestat_set_times:iIIi fd_pread:iiiIi fd_prestat_get:ii
    fd_prestat_dir_name:iii fd_pwrite:iiiIi fd_read:iiii fd_readdir:iiiIi fd_renumber:ii
    fd_seek:iIii fd_sync:i fd_tell:ii fd_write:iiii path_create_directory:iii
    path_filestat_get:iiiii path_filestat_set_times:iiiiIIi path_link:iiiiiii path_open:iiiiiIIii
    path_readlink:iiiiii path_remove_directory:iii path_rename:iiiiii path_symlink:iiiii
    path_unlink_file:iii poll_oneoff:iiii proc_exit:i proc_raise:i sched_yield: random_get:ii
    sock_accept:iii sock_recv:iiiiii sock_send:iiiii sock_shutdown:ii";

const BAD_DESCRIPTOR: u64 = 8;
const FAULT: u64 = 21;
const UNSUPPORTED: u64 = 52;
const NOT_CAPABLE: u64 = 76;

fn signatures() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    PREVIEW_1.split_whitespace().map(|call| {
        let (name, letters) = call.split_once(':').unwrap();
        (name, letters.chars().map(|letter| if letter == 'i' { "i32" } else { "i64" }).collect())
    })
}

/// A module with every import, `data` at 2048, and at 1536 an `iovec` for the 4 bytes at 56.
fn with_all(data: &str, start: &str) -> Vec<u8> {
    let import = |(name, types): (&str, Vec<&str>)| {
        let (types, result) =
            (types.join(" "), if name == "proc_exit" { "" } else { "(result i32)" });
        format!(
            r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {types}) {result}))"#
        )
    };
    let data = format!(
        r#"(data (i32.const 2048) "{data}") (data (i32.const 1536) "\38\00\00\00\04\00\00\00")"#
    );
    module(&signatures().map(import).collect::<String>(), &data, start)
}

/// Turns `fd_close 3` into a call.
fn call(line: &str) -> String {
    let mut words = line.split(' ');
    let name = words.next().unwrap();
    let (_, types) = signatures().find(|(known, _)| *known == name).unwrap();
    let arguments = types.iter().zip(words).map(|(ty, value)| format!("({ty}.const {value})"));
    format!("(call ${name} {})", arguments.collect::<String>())
}

/// Makes up to seven calls. Returns their error numbers, and the word at 56.
fn script(data: &str, lines: &[&str]) -> (Vec<u64>, u64) {
    let store = |(at, line): (u32, &&str)| format!("(i32.store (i32.const {at}) {})", call(line));
    let start: String = (0..).step_by(8).zip(lines).map(store).collect();
    let run = Run { file: Some(("f".into(), "abcdef".into())), ..command("test") };
    let words = words(&compile(&with_all(data, &start)).run(run, || false).unwrap());
    (words[..lines.len()].to_vec(), words[7])
}

#[test]
fn every_import_links() {
    assert_eq!(signatures().count(), 46);
    let lines = ["sock_accept 3 0 0", "path_symlink 0 1 4 0 1", "proc_raise 9", "sched_yield"];
    assert_eq!(script("", &lines).0, [UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, 0]);
}

#[test]
fn no_arguments_upset_the_host() {
    let mut start = call("path_open 4 0 2048 1 1 66 0 0 56") + " drop";
    for (name, types) in signatures().filter(|(name, _)| !["proc_exit", "fd_close"].contains(name))
    {
        for first in ["0", "4", "5", "-1"] {
            for rest in ["0", "1", "65535", "-1"] {
                let rest = format!(" {rest}").repeat(types.len());
                start += &format!("(drop {})", call(&format!("{name} {first}{rest}")));
            }
        }
    }
    let start = start + &call("proc_exit 7");
    let outcome = compile(&with_all("f", &start)).run(command("test"), || false).unwrap();
    assert_eq!(outcome.exit, Exit::Code(7));
}

#[test]
fn a_pointer_past_the_end_is_a_fault() {
    let lines = [
        "args_get 0 65533",
        "random_get 65535 2",
        "fd_write 1 -8 1 56",
        "fd_read 0 2048 1 56",
        "clock_time_get 0 0 65529",
        "path_create_directory 4 -1 2",
        "fd_readdir 3 1 -1 0 56",
    ];
    assert_eq!(script(r"\ff\ff\00\00\02\00\00\00", &lines).0, [FAULT; 7]);
}

#[test]
fn no_path_leaves_its_folder_or_holds_a_nul() {
    let lines = [0, 3, 6, 9].map(|at| format!("path_create_directory 4 {} 3", 2048 + at));
    let (errors, _) = script(r"..//x/a\00b\ff\ff\ff", &lines.each_ref().map(String::as_str));
    assert_eq!(errors, [NOT_CAPABLE, NOT_CAPABLE, 28, 25]);
}

#[test]
fn reading_and_writing_at_an_offset_leave_the_position() {
    let (input, output) = ("path_open 3 0 2048 1 0 2 0 0 64", "path_open 4 0 2048 1 1 66 0 0 64");
    let (read, pread) = ("fd_read 5 1536 1 64", "fd_pread 5 1536 1 2 64");
    let word = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
    assert_eq!(script("f", &[input, pread]), (vec![0; 2], word(b"cdef")));
    assert_eq!(script("f", &[input, pread, read]), (vec![0; 3], word(b"abcd")));
    let lines = [input, read, output, "fd_pwrite 6 1536 1 2 64", "fd_read 6 1536 1 64"];
    assert_eq!(script("f", &lines), (vec![0; 5], word(b"\0\0ab")));
}

#[test]
fn a_file_can_take_the_place_of_standard_input() {
    let lines = [
        "path_open 3 0 2048 1 0 2 0 0 64",
        "fd_renumber 5 0",
        "fd_read 0 1536 1 64",
        "fd_close 5",
        "fd_write 0 1536 1 64",
    ];
    assert_eq!(script("f", &lines), (vec![0, 0, 0, BAD_DESCRIPTOR, BAD_DESCRIPTOR], 0x6463_6261));
}

#[test]
fn open_files_are_bounded() {
    let open = call("path_open 3 0 2048 1 0 2 0 0 8");
    let start = format!(
        "(loop (i32.store (i32.const 0) {open}) (br_if 0 (i32.eqz (i32.load (i32.const 0)))))"
    );
    let outcome = compile(&with_all(".", &start)).run(command("test"), || false).unwrap();
    assert_eq!(words(&outcome)[..2], [33, 1023]);
}
