//! A job that runs a WASI program once for each item.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    id::BufferIndex,
    records::{Marks, Record},
};

/// What stands for an item's value, or for its file's name without the extension.
pub const VALUE: &str = "{}";
/// What stands for the path at which a program finds its item's file.
pub const PATH: &str = "{path}";

/// A WASI program, and what each run of it is given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The program's name, and then its arguments, in which [`VALUE`] and [`PATH`] are replaced.
    pub arguments: Vec<String>,
    /// What differs from one run to the next.
    pub feed: Feed,
    /// Seeds the runs' randomness.
    pub seed: u64,
    /// The most memory that one run may have.
    pub memory_bytes: u64,
    /// The bytes of [`Self::MODULE`].
    pub module_bytes: u64,
    /// The bytes of [`Self::FILES`].
    pub files_bytes: u64,
    /// The bytes of [`Self::LABELS`].
    pub label_bytes: u64,
}

/// What differs from one run to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Feed {
    /// An argument, which is one of some consecutive whole numbers.
    Numbers {
        /// The first of them.
        first: i64,
        /// How many there are.
        count: u64,
    },
    /// A record, which reaches the program this way.
    Records(Way, Marks),
}

/// How a record reaches a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Way {
    /// Its bytes are an argument.
    Argument,
    /// Its bytes are the standard input.
    Stdin,
    /// It is a file under `/in`.
    File,
    /// Its bytes and a line feed are the standard input.
    Line {
        /// The lines that came before the job's first. A pipe is run as one job after another.
        before: u64,
    },
}

/// What one run is given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    /// The program's name and its arguments.
    pub arguments: Vec<Bytes>,
    /// Its standard input.
    pub stdin: Bytes,
    /// Its own file under `/in`.
    pub file: Option<Record>,
    /// What tells its randomness from that of the others. It follows from the item's value and not
    /// its position, so that an item which is tried again alone does the same again.
    pub key: u64,
}

/// What one run has written. That of a run which failed is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// Its standard output.
    pub stdout: Bytes,
    /// Its standard error.
    pub stderr: Bytes,
    /// The files in `/out`, by their relative paths. These are a worker's word.
    pub files: Vec<(String, Bytes)>,
}

/// A path whose parts are joined by `/`, without its extension.
pub fn stem(path: &str) -> &str {
    let name = path.rfind('/').map_or(0, |slash| slash + 1);
    path.rfind('.').filter(|&dot| dot > name).map_or(path, |dot| &path[..dot])
}

impl Command {
    /// The input that holds the program.
    pub const MODULE: BufferIndex = 0;
    /// The input that holds a [`Record`] for each file that every run finds under `/in`.
    pub const FILES: BufferIndex = 1;
    /// The input that holds a [`Record`] for each item, unless the items are numbers.
    pub const RECORDS: BufferIndex = 2;
    /// The input that holds the [labels](crate::plan::Role::Labels).
    pub const LABELS: BufferIndex = 3;
    /// The output that holds a [framed](crate::records::framed) [`Outcome`] for each item.
    pub const OUTCOMES: BufferIndex = 4;

    /// The number of runs.
    pub fn items(&self) -> u64 {
        match &self.feed {
            Feed::Numbers { count, .. } => *count,
            Feed::Records(_, marks) => marks.items(),
        }
    }

    /// The most that one run may write: to its standard output and error, and to `/out`.
    pub fn output_bytes(&self) -> u64 {
        self.memory_bytes / 4
    }

    /// What the run for `item` is given. `None` if that takes a record, and there is none.
    pub fn invocation(&self, item: u64, record: Option<Record>) -> Option<Invocation> {
        let (way, record) = match self.feed {
            Feed::Numbers { first, .. } => {
                let bytes = first.wrapping_add_unsigned(item).to_string().into();
                (Way::Argument, Record { name: String::new(), bytes })
            }
            Feed::Records(way, _) => (way, record?),
        };
        let (value, identity): (&[u8], &[u8]) = match way {
            Way::Argument | Way::Line { .. } => (&record.bytes, &record.bytes),
            Way::Stdin | Way::File => (stem(&record.name).as_bytes(), record.name.as_bytes()),
        };
        let path = format!("/in/{}", record.name);
        let path = if way == Way::File { &path } else { PATH };
        let fill = |text: &String| {
            let parts = text.split(VALUE).map(|part| part.replace(PATH, path).into_bytes());
            Bytes::from(parts.collect::<Vec<_>>().join(value))
        };
        let (name, stated) = self.arguments.split_first()?;
        let mut arguments = vec![name.clone().into()];
        arguments.extend(stated.iter().map(fill));
        // Arguments that do not say where the item goes get it at their end, as with xargs.
        let says = |place: &str| stated.iter().any(|text| text.contains(place));
        let names_file = |text: &String| text.contains("/in/") && text.contains(VALUE);
        match way {
            Way::Argument if !says(VALUE) => arguments.push(record.bytes.clone()),
            Way::File if !says(PATH) && !stated.iter().any(names_file) => {
                arguments.push(path.to_owned().into());
            }
            _ => {}
        }
        let hash = blake3::hash(identity);
        let key = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is longer"));
        let (stdin, file, key) = match way {
            Way::Argument => (Bytes::new(), None, key),
            Way::Stdin => (record.bytes, None, key),
            Way::File => (Bytes::new(), Some(record), key),
            Way::Line { before } => {
                ([&record.bytes, &b"\n"[..]].concat().into(), None, before.wrapping_add(item))
            }
        };
        Some(Invocation { arguments, stdin, file, key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invoke(feed: Feed, arguments: &str, name: &str, bytes: &'static str) -> Invocation {
        let arguments = arguments.split(' ').map(String::from).collect();
        let (seed, memory_bytes, module_bytes, files_bytes, label_bytes) = Default::default();
        let command =
            Command { arguments, feed, seed, memory_bytes, module_bytes, files_bytes, label_bytes };
        command.invocation(2, Some(Record { name: name.into(), bytes: bytes.into() })).unwrap()
    }

    fn by(way: Way) -> Feed {
        Feed::Records(way, Marks::default())
    }

    #[test]
    fn a_value_goes_where_the_arguments_say_or_else_last() {
        let numbers = || Feed::Numbers { first: 5, count: 9 };
        assert_eq!(invoke(numbers(), "p -n{} {}", "", "").arguments, ["p", "-n7", "7"]);
        assert_eq!(invoke(numbers(), "p -v", "", "").arguments, ["p", "-v", "7"]);
        assert_eq!(invoke(by(Way::Argument), "p {}", "", "{path}").arguments, ["p", "{path}"]);
    }

    #[test]
    fn a_file_is_named_once() {
        let file = |arguments| invoke(by(Way::File), arguments, "a.b/c.txt", "text").arguments;
        assert_eq!(file("p -o /out/{}.csv"), ["p", "-o", "/out/a.b/c.csv", "/in/a.b/c.txt"]);
        assert_eq!(file("p /in/{}.txt"), ["p", "/in/a.b/c.txt"]);
        assert_eq!(file("p {path} -v"), ["p", "/in/a.b/c.txt", "-v"]);
        assert_eq!(["a.b/c", ".profile", "a.tar.gz"].map(stem), ["a.b/c", ".profile", "a.tar"]);
    }

    #[test]
    fn a_value_has_the_same_randomness_wherever_it_stands_but_equal_lines_differ() {
        let number = invoke(Feed::Numbers { first: 5, count: 9 }, "p", "", "");
        assert_eq!(number, invoke(by(Way::Argument), "p", "", "7"));
        let line = |before| invoke(by(Way::Line { before }), "p", "", "same");
        assert_eq!((&line(0).stdin[..], line(0).arguments.len()), (&b"same\n"[..], 1));
        assert_ne!(line(0).key, line(10).key);
    }
}
