//! Writes each fuzzer's seeds to its corpus.

use std::{fs, io, path::Path};

use pitchin_fuzzing::{job_file, kernel, wire};

fn main() -> io::Result<()> {
    let corpora = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/corpus");
    let all =
        [("wire", wire::seeds()), ("job_file", job_file::seeds()), ("kernel", kernel::seeds())];
    for (target, seeds) in all {
        fs::create_dir_all(corpora.join(target))?;
        for (index, seed) in seeds.iter().enumerate() {
            fs::write(corpora.join(target).join(format!("seed-{index}")), seed)?;
        }
    }
    Ok(())
}
