//! Every decoder, on seeded mutations of what is valid. A failure prints the bytes that caused it.

use std::{
    fs,
    io::Cursor,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use fastrand::Rng;
use pitchin_client::data::Input;
use pitchin_core::{
    command::Outcome,
    id::WorkerId,
    layout::{Scalar, Type},
    link::{Fingerprint, Link, Token},
    records::{self, Record},
    task::{Failure, Verdict},
    wire::{ToWorker, decode, encode},
};
use pitchin_fuzzing::{job_file, kernel, wire};
use pitchin_worker::{Action, Config, Manners, Worker, engine};

/// Numbers at which arithmetic goes wrong.
const EDGES: [u64; 9] = [0, 1, 255, 1 << 16, 1 << 31, (1 << 32) - 1, 1 << 32, 1 << 63, u64::MAX];

/// One small change to binary data. A number is put in as postcard and WebAssembly would have it.
fn change_bytes(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..bytes.len());
    let run = at..bytes.len().min(at + rng.usize(1..24));
    match rng.u8(..10) {
        0..4 => drop(bytes.splice(at..=at, encode(&EDGES[rng.usize(..EDGES.len())]))),
        4 | 5 => bytes[at] = rng.u8(..8),
        6 | 7 => bytes[at] ^= 1 << rng.u8(..8),
        8 => drop(bytes.splice(at..at, bytes[run].to_vec())),
        _ => drop(bytes.drain(run)),
    }
}

/// One small change to text, which often leaves it well formed.
fn change_words(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut words: Vec<_> =
        bytes.chunk_by(|a, b| is_word(a) && is_word(b)).map(Vec::from).collect();
    let [one, other] = [(); 2].map(|()| rng.usize(..words.len()));
    let number = words.iter().skip(one).position(|word| word[0].is_ascii_digit());
    match (rng.u8(..8), number) {
        (0..4, Some(at)) => words[one + at] = EDGES[rng.usize(..EDGES.len())].to_string().into(),
        (4, _) => words[one].clear(),
        (5, _) => words[one] = vec![rng.u8(..)],
        _ => words[one] = words[other].clone(),
    }
    *bytes = words.concat();
}

/// Checks each seed, and `rounds` mutations of each.
fn explore(
    seeds: &[Vec<u8>],
    rounds: u64,
    change: fn(&mut Vec<u8>, &mut Rng),
    check: impl Fn(&[u8]),
) {
    assert!(!seeds.is_empty());
    let mut rng = Rng::with_seed(1);
    for (round, seed) in (0..=rounds).flat_map(|round| seeds.iter().map(move |it| (round, it))) {
        let mut bytes = seed.clone();
        for _ in 0..rng.u64(1..=3).min(round) {
            if !bytes.is_empty() {
                change(&mut bytes, &mut rng);
            }
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&bytes)));
        assert!(outcome.is_ok(), "b\"{}\"", bytes.escape_ascii());
    }
}

#[test]
fn a_broker_survives_any_conversation() {
    let seeds = wire::seeds();
    let done = seeds.iter().filter(|seed| !wire::play(seed).done.is_empty());
    assert!(done.count() >= job_file::seeds().len(), "the seeds no longer finish their jobs");
    explore(&seeds, 150, change_bytes, wire::check);
}

#[test]
fn a_worker_survives_whatever_its_broker_says() {
    let said = |seed: &Vec<u8>| encode(&wire::play(seed).to_worker).to_vec();
    explore(&Vec::from_iter(wire::seeds().iter().map(said)), 400, change_bytes, |bytes| {
        let config = Config { id: WorkerId(0), name: "w".into(), manners: Manners::FLAT_OUT };
        let mut now = Instant::now();
        let mut worker = Worker::new(config, vec![wire::device()], 1 << 20, now);
        worker.handle_connected();
        for message in decode::<Vec<ToWorker>>(bytes).unwrap_or_default() {
            if let Err(refusal) = worker.handle_message(message, now) {
                worker.handle_disconnected(refusal.message);
            }
            while let Some(action) = worker.poll_action() {
                match action {
                    Action::Send(message) => {
                        assert_eq!(decode(&encode(&message)).ok(), Some(message))
                    }
                    Action::Command(device, engine::Command::Run(lease)) => {
                        worker.handle_report(device, engine::Report::Started(lease), now);
                    }
                    _ => {}
                }
            }
            now += Duration::from_secs(100);
            worker.poll_timeout().into_iter().for_each(|_| worker.handle_timeout(now));
        }
    });
}

#[test]
fn a_job_file_is_refused_or_gives_a_sound_plan() {
    explore(&job_file::seeds(), 400, change_words, job_file::check);
}

#[test]
fn a_kernel_is_refused_or_compiles_for_every_executor() {
    explore(&kernel::seeds(), 6, change_words, kernel::check);
}

#[test]
fn a_link_is_refused_or_reads_back() {
    let (url, fingerprint) = ("https://pool.example:7878/lab/".into(), Some(Fingerprint::of(b"")));
    let seeds = [Link { url, token: Token([7; 20]), fingerprint }.to_string().into()];
    for change in [change_bytes, change_words] {
        explore(&seeds, 5000, change, |bytes| {
            if let Ok(link) = String::from_utf8_lossy(bytes).parse::<Link>() {
                assert!(link.socket_url().starts_with("ws") && !link.socket_url().contains('#'));
                assert_eq!(link.to_string().parse::<Link>().map(|it| it.token), Ok(link.token));
            }
        });
    }
}

#[test]
fn a_data_file_is_refused_by_name_or_has_the_size_that_it_promises() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../client/tests/fixtures");
    let paths = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let read = |path: std::path::PathBuf| (path.display().to_string(), fs::read(path).unwrap());
    let mut files: Vec<_> = paths.map(read).filter(|(name, _)| !name.ends_with(".py")).collect();
    let json = r#"[[1, 2.0, 3e0], [4, "NaN", -0]]"#;
    files.extend([("a.json".into(), json.into()), ("a.bin".into(), vec![1; 48])]);
    let scalars = [Scalar::U32, Scalar::F32].map(|scalar| (Type::Scalar(scalar), 4));
    let elements = scalars.into_iter().chain([(Type::Vector { scalar: Scalar::F32, len: 3 }, 16)]);
    for (element, stride) in elements {
        let ty = Type::Array { element: element.into(), len: None, stride };
        for (name, seed) in &files {
            let check = |bytes: &[u8]| {
                let input = Input::from_reader(Cursor::new(bytes.to_vec()), name, "xs", &ty, None);
                let read = input.and_then(|mut input| {
                    let size = input.size().min(1 << 16);
                    input.read(0..size).map(|bytes| assert_eq!(bytes.len() as u64, size))
                });
                read.unwrap_or_else(|error| assert!(error.to_string().contains(name), "{error}"));
            };
            for change in [change_bytes, change_words] {
                explore(std::slice::from_ref(seed), 100, change, check);
            }
        }
    }
}

#[test]
fn records_hold_no_more_than_their_bytes() {
    let files = vec![("a/b".into(), "text".into())];
    let seeds = [
        [Record::head("a", 2), vec![7; 2], Record::head("", 0)].concat(),
        records::framed([Outcome { files, ..Outcome::default() }, Outcome::default()]),
        records::framed([Failure::new(3, Verdict::Trap("no".into()), b"why")]),
    ];
    explore(&seeds, 2000, change_bytes, |bytes| {
        let sizes =
            Record::all(bytes.to_vec().into()).map(|it| 16 + it.name.len() + it.bytes.len());
        assert!(sizes.sum::<usize>() <= bytes.len());
        let mut readers = [(); 2].map(|()| records::Reader::default());
        readers.iter_mut().for_each(|reader| reader.push(bytes));
        let outcomes = std::iter::from_fn(|| readers[0].pop::<Outcome>().ok()?);
        assert!(records::framed(outcomes).len() <= bytes.len());
        let failures = std::iter::from_fn(|| readers[1].pop::<Failure>().ok()?);
        assert!(records::framed(failures).len() <= bytes.len());
    });
}

#[test]
fn a_wasi_module_is_refused_or_rewritten_to_a_valid_one() {
    let module = r#"(module
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") 1 2) (data (i32.const 8) "text")
        (global $sum (mut f32) (f32.const 0))
        (table 2 funcref) (elem (i32.const 0) $half $half)
        (func $half (param f32) (result f32) (f32.div (local.get 0) (f32.const 2)))
        (func (export "_start") (local $i i32)
            (loop $again
                (global.set $sum (call_indirect (param f32) (result f32) (global.get $sum) (i32.const 1)))
                (f32.store (local.get $i) (f32.sqrt (global.get $sum)))
                (v128.store (i32.const 16) (f32x4.add (v128.load (i32.const 0)) (v128.const f32x4 1 2 3 4)))
                (br_if $again (i32.lt_u (local.tee $i (i32.add (local.get $i) (i32.const 4))) (i32.const 64))))
            (block (block (br_table 0 1 (memory.grow (i32.const 1))))
                (memory.fill (i32.const 0) (i32.const 1) (i32.const 9)))
            (call $exit (i32.const 0))))"#;
    let seeds = [wat::parse_str(module).unwrap()];
    assert!(pitchin_wasi::admit(&seeds[0], 1 << 20).is_ok());
    explore(&seeds, 10_000, change_bytes, |bytes| {
        if let Ok(rewritten) = pitchin_wasi::admit(bytes, 1 << 20) {
            wasmparser::validate(&rewritten).unwrap();
        }
    });
}
