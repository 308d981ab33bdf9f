//! Fills in what the flags leave open from the worker's config file.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use pitchin_worker::Manners;
use toml::de::{DeTable, DeValue};

use crate::args::Work;

/// Far more than any config file has. The path may name something else altogether.
const MOST_BYTES: u64 = 1 << 20;

/// The config file that `flags` name, or the user's own.
pub(super) fn path(flags: &Work) -> Option<PathBuf> {
    flags.config.clone().or_else(|| Some(dirs::config_dir()?.join("pitchin").join("work.toml")))
}

/// `flags`, and for those that are not stated, what the config file says now.
pub(super) fn complete(flags: &Work) -> Result<Work, String> {
    let Some(path) = path(flags) else { return Ok(flags.clone()) };
    match File::open(&path).and_then(|file| io::read_to_string(file.take(MOST_BYTES))) {
        Ok(text) => merge(flags, &path, &text),
        Err(error) if error.kind() == io::ErrorKind::NotFound && flags.config.is_none() => {
            Ok(flags.clone())
        }
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

/// No error quotes a line, since the link may be on it.
fn merge(flags: &Work, path: &Path, text: &str) -> Result<Work, String> {
    let blame = |offset: usize, why: String| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        format!("{}:{line}: {why}", path.display())
    };
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        blame(offset, format!("it is not valid TOML: {}", error.message()))
    })?;
    let mut settings = flags.clone();
    for (key, value) in table.get_ref() {
        let word = match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => number.to_string(),
            _ => text[value.span()].into(),
        };
        let is_word = matches!(value.get_ref(), DeValue::String(_) | DeValue::Integer(_));
        let outcome = settings.fall_back(key.get_ref(), &word);
        let outcome = outcome.and(is_word.then_some(()).ok_or("it takes text in quotes".into()));
        outcome.map_err(|why| blame(key.span().start, format!("`{}`: {why}", key.get_ref())))?;
    }
    if flags.data.is_none() {
        settings.data = settings.data.map(|data| path.parent().unwrap_or(path).join(data));
    }
    Ok(settings)
}

/// The manners as they are now, unless there is no file to read again. It may have been a pipe.
pub(super) fn reread(flags: &Work) -> Result<Option<Manners>, String> {
    let is_file = path(flags).is_some_and(|path| path.is_file());
    is_file.then(|| complete(flags).map(|settings| manners(&settings))).transpose()
}

/// The manners that can change while a worker runs.
pub(super) fn manners(settings: &Work) -> Manners {
    Manners {
        intensity: settings.intensity.unwrap_or(50),
        hours: settings.hours,
        on_battery: settings.on_battery.unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use pitchin_worker::OnBattery;

    use super::*;
    use crate::args::{Cli, Command};

    fn read(flags: &str, text: &str) -> Result<Work, String> {
        let cli = Cli::parse_from(format!("pitchin work {flags}").split_whitespace());
        let Command::Work(flags) = cli.command else { unreachable!() };
        merge(&flags, Path::new("etc/work.toml"), text)
    }

    #[test]
    fn flags_win_and_a_file_from_windows_is_read() {
        let text = "\u{feff}intensity = 10\r\nhours = '22-7'\r\nmemory = \"1 GiB\"\r\n\
                    on-battery = 'work' # mostly\r\ndata = 'state'\r\ncache = 0\r\n";
        let settings = read("--intensity 75", text).unwrap();
        let (hours, on_battery) = ("22-7".parse().ok(), OnBattery::Work);
        assert_eq!(manners(&settings), Manners { intensity: 75, hours, on_battery });
        assert_eq!((settings.memory, settings.cache), (Some(1 << 30), Some(0)));
        assert_eq!(settings.data, Some("etc/state".into()));
        assert_eq!(read("--data here", text).unwrap().data, Some("here".into()));
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_at_a_line() {
        let valid = "link = 'http://a/#aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa'\nname = 'ada'\ncores = 4\n\
                     intensity = 75\nmemory = '4GiB'\nhours = '22:00-07:30'\ncache = '2G'\n";
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["0", "99999999999999999999", "-", ":", "'", "\n", "[", ".", "é", "e99", ""];
        for _ in 0..2000 {
            let (mut text, at) = (valid.to_owned(), rng.usize(..valid.len()));
            text.replace_range(at..at + rng.usize(..2), pieces[rng.usize(..pieces.len())]);
            match read("", &text) {
                Ok(settings) => {
                    assert!((1..=100).contains(&manners(&settings).intensity), "{text}")
                }
                Err(why) => {
                    assert!(why.starts_with("etc/work.toml:") && !why.contains("aaaa"), "{why}")
                }
            }
        }
    }

    #[test]
    fn a_mistake_is_named_at_its_line_and_a_link_is_never_quoted() {
        let cases = [
            ("on_battery = 'work'", "`on_battery`: there is no such key; the keys are link,"),
            ("[work]", "`work`: there is no such key"),
            ("intensity = 0.5", "`intensity`: it takes a whole number from 1 to 100"),
            ("memory = 512", "`memory`: it takes a size of at least 64MiB"),
            ("on-battery = false", "`on-battery`: it takes pause or work"),
            ("device = 'tpu'", "`device`: it takes auto or gpu or cpu"),
            ("name = [1]", "`name`: it takes text in quotes"),
            ("link = 'http://a/#secret'", "`link`: "),
            ("link = http://a/#secret", "it is not valid TOML"),
        ];
        for (line, expected) in cases {
            let error = read("--intensity 75", &format!("cores = 1\n{line}\n")).unwrap_err();
            assert!(error.starts_with(&format!("etc/work.toml:2: {expected}")), "{error}");
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
