//! A mode for each thing that a WASI host must get right: `probe MODE [ARGUMENT...]`.
//! An I/O error goes to standard error, with status 1.

mod files;
mod workloads;

use std::{
    env, fs,
    hash::{BuildHasher, RandomState},
    hint::black_box,
    io::{self, Write},
    process, thread,
    time::{Duration, Instant, SystemTime},
};

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let Err(error) = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        eprintln!("probe: {error}");
        process::exit(1);
    }
}

fn run(arguments: &[&str]) -> io::Result<()> {
    match *arguments {
        ["echo", ref words @ ..] => println!("{}", words.join(" ")),
        ["cat"] => _ = io::copy(&mut io::stdin(), &mut io::stdout())?,
        ["env"] => println!("{:?}", env::vars().collect::<Vec<_>>()),
        ["exit", status] => exit(number(status) as i32),
        // Fails for the multiples of `divisor`, and prints any other number.
        ["reject", divisor, value] if number(value).is_multiple_of(number(divisor)) => exit(3),
        ["reject", _, value] => println!("{value}"),
        ["panic"] => panic!("as asked"),
        ["spin"] => loop {
            black_box(());
        },
        ["recurse", depth] => println!("{}", recurse(number(depth))),
        ["allocate"] => allocate(),
        ["clocks"] => clocks(),
        ["random"] => println!("{:016x}", RandomState::new().hash_one(0)),
        ["nan"] => nan(),
        ["flood-stdout"] => loop {
            let _ = io::stdout().write_all(&[b'x'; 1000]);
        },

        ["size", path] => println!("{}", fs::read(path)?.len()),
        ["read", path] => io::stdout().write_all(&fs::read(path)?)?,
        ["write", path, text] => files::write(path.as_ref(), text)?,
        ["list", path] => files::list(path.as_ref())?,
        ["tree"] => files::tree()?,
        ["escape"] => files::escape(),
        ["flood-out"] => files::flood()?,

        ["compute", name, size] => println!("{}", workloads::run(name, number(size))),
        _ => return Err(io::Error::other(format!("no mode takes {arguments:?}"))),
    }
    Ok(())
}

fn number(text: &str) -> u64 {
    text.parse().expect("a number")
}

fn exit(status: i32) {
    eprintln!("exiting with {status}");
    process::exit(status);
}

fn recurse(depth: u64) -> u64 {
    // Nothing here can become a loop, or needs the stack that Rust keeps in memory.
    static NEXT: fn(u64) -> u64 = recurse;
    if depth == 0 { 0 } else { (*black_box(&NEXT))(depth - 1) + 1 }
}

/// Prints how many MiB there are to have.
fn allocate() {
    let mut blocks = Vec::with_capacity(4096);
    while blocks.len() < 4096 {
        let mut block = Vec::<u8>::new();
        if block.try_reserve_exact(1 << 20).is_err() {
            break;
        }
        blocks.push(black_box(block));
    }
    println!("{}", blocks.len());
}

fn clocks() {
    let (now, start) = (SystemTime::UNIX_EPOCH.elapsed(), Instant::now());
    let tick = start.elapsed();
    thread::sleep(Duration::from_secs(3600));
    println!("{:?} {tick:?} {:?}", now.unwrap_or_default(), start.elapsed());
}

/// Prints the bits of two NaNs that arithmetic made, and of one that was only moved.
fn nan() {
    let narrow = black_box(0f32) / black_box(0f32);
    let wide = black_box(-1f64).sqrt();
    let moved = black_box(f64::from_bits(black_box(0xfff8_0000_0000_1234)));
    println!("{:x} {:x} {:x}", narrow.to_bits(), wide.to_bits(), moved.to_bits());
}
