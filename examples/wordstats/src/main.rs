//! Counts the words of a text: `wordstats [FILE] [--report PATH]`. With no file, it reads standard
//! input. The report lists each word with its count.

use std::{collections::BTreeMap, env, fs, io, process::ExitCode};

use unicode_segmentation::UnicodeSegmentation;

fn main() -> ExitCode {
    let Err(message) = run() else { return ExitCode::SUCCESS };
    eprintln!("wordstats: {message}");
    ExitCode::FAILURE
}

fn run() -> Result<(), String> {
    let (mut file, mut report) = (None, None);
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--report" => report = Some(arguments.next().ok_or("--report needs a path")?),
            _ => file = Some(argument),
        }
    }
    let text = match &file {
        Some(path) => fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?,
        None => io::read_to_string(io::stdin()).map_err(|error| error.to_string())?,
    };

    let mut counts = BTreeMap::<String, usize>::new();
    for word in text.unicode_words() {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    let words: usize = counts.values().sum();
    let characters = text.graphemes(true).count();
    println!("{words} words, {} distinct, {characters} characters", counts.len());

    if let Some(path) = report {
        let table: String = counts.iter().map(|(word, n)| format!("{word}\t{n}\n")).collect();
        fs::write(&path, table).map_err(|error| format!("{path}: {error}"))?;
    }
    Ok(())
}
