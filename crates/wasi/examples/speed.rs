//! Measures a WASI program's speed with our limits in it, beside the same module in plain wasmtime.
//!
//! `cargo run --release -p pitchin-wasi --example speed -- PROBE.wasm`, with `tests/programs` built
//! for `wasm32-wasip1`.

use std::{env, fs, time::Instant};

use bytes::Bytes;
use pitchin_wasi::{Compiled, Exit, Run, admit};
use wasmtime::{Caller, Engine, Linker, Module, Result, Store};

const WORKLOADS: [(&str, &str); 7] = [
    ("collatz", "500000"),
    ("sieve", "60"),
    ("sort", "300000"),
    ("fibonacci", "37"),
    ("mandelbrot", "600"),
    ("bodies", "150000"),
    ("matmul", "560"),
];
const ROUNDS: usize = 9;
const WASI: &str = "wasi_snapshot_preview1";

/// The least that a workload needs of a host: its arguments, and somewhere to print.
struct Plain {
    arguments: String,
    printed: Vec<u8>,
}

fn main() -> Result<()> {
    let module = fs::read(env::args().nth(1).expect("the path of probe.wasm"))?;
    let ours = Compiled::new(&admit(&module, 1 << 30)?)?;
    let run = |arguments: &[&'static str]| {
        let arguments = arguments.iter().copied().map(Bytes::from).collect();
        let file = Some(("small".into(), "some text".into()));
        let outcome =
            ours.run(Run { arguments, file, output_bytes: 999, ..Run::default() }, || false);
        let outcome = outcome.expect("this host can run it");
        assert_eq!(outcome.exit, Exit::Code(0));
        outcome.stdout
    };
    let module = Module::new(&Engine::default(), module)?;
    let plain = linker(&module)?.instantiate_pre(&module)?;

    for (name, size) in WORKLOADS {
        let mut best = [f64::MAX; 2];
        for _ in 0..ROUNDS {
            let start = Instant::now();
            let arguments = format!("probe\0compute\0{name}\0{size}\0");
            let mut store = Store::new(module.engine(), Plain { arguments, printed: Vec::new() });
            let instance = plain.instantiate(&mut store)?;
            instance.get_typed_func::<(), ()>(&mut store, "_start")?.call(&mut store, ())?;
            let expected = store.into_data().printed;
            best[0] = best[0].min(start.elapsed().as_secs_f64());

            let start = Instant::now();
            assert_eq!(run(&["probe", "compute", name, size]), expected);
            best[1] = best[1].min(start.elapsed().as_secs_f64());
        }
        let [plain, ours] = best.map(|seconds| seconds * 1e3);
        println!(
            "{name:12} plain {plain:6.1} ms, ours {ours:6.1} ms: {:.0}%",
            100.0 * plain / ours
        );
    }

    let start = Instant::now();
    (0..5000).for_each(|_| assert_eq!(run(&["probe", "size", "/in/small"]), "9\n"));
    println!("a fresh instance that reads a small file: {:.0?}", start.elapsed() / 5000);
    Ok(())
}

fn linker(module: &Module) -> Result<Linker<Plain>> {
    fn parts<'a>(caller: &'a mut Caller<Plain>) -> (&'a mut [u8], &'a mut Plain) {
        let memory = caller.get_export("memory").and_then(|export| export.into_memory());
        memory.expect("a command exports its memory").data_and_store_mut(caller)
    }
    fn put(memory: &mut [u8], address: u32, word: usize) {
        memory[address as usize..][..4].copy_from_slice(&(word as u32).to_le_bytes());
    }
    let mut linker = Linker::new(module.engine());
    linker.func_wrap(WASI, "args_sizes_get", |mut caller: Caller<Plain>, count, bytes| {
        let (memory, Plain { arguments, .. }) = parts(&mut caller);
        put(memory, count, arguments.matches('\0').count());
        put(memory, bytes, arguments.len());
        0
    })?;
    linker.func_wrap(WASI, "args_get", |mut caller: Caller<Plain>, list: u32, text: u32| {
        let (memory, Plain { arguments, .. }) = parts(&mut caller);
        let mut at = text as usize;
        for (index, argument) in (0..).zip(arguments.split_inclusive('\0')) {
            put(memory, list + 4 * index, at);
            memory[at..][..argument.len()].copy_from_slice(argument.as_bytes());
            at += argument.len();
        }
        0
    })?;
    linker.func_wrap(
        WASI,
        "fd_write",
        |mut caller: Caller<Plain>, _: u32, list: u32, _: u32, done| {
            let (memory, Plain { printed, .. }) = parts(&mut caller);
            let (words, _) = memory[list as usize..].as_chunks();
            let [address, length] = [0, 1].map(|index| u32::from_le_bytes(words[index]) as usize);
            printed.extend(&memory[address..][..length]);
            put(memory, done, length);
            0
        },
    )?;
    linker.func_wrap(WASI, "fd_prestat_get", |_: u32, _: u32| 8)?;
    linker.define_unknown_imports_as_traps(module)?;
    Ok(linker)
}
