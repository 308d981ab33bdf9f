//! Finds the values of `--each`: a range, a list, or files.

use std::path::{Component, Path};

use bytes::Bytes;
use serde_json::Value;

use super::{Each, Files, Place, RequestError, Values, within};
use crate::{Label, Labels, data, results::FailedItem};

/// What the lines of a list are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Paths,
    Texts,
    /// Paths if the first names a data file, and otherwise JSON.
    Either,
}

/// The values, as they were stated.
pub(super) struct Found {
    pub(super) labels: Labels,
    /// What paths are relative to.
    folder: String,
    /// The list, and the line of each value in it.
    lines: Option<(String, Vec<usize>)>,
}

fn range(text: &str) -> Option<(i64, i64)> {
    let number = |end: &str| end.trim().replace('_', "").parse().ok();
    text.split_once("..").and_then(|(first, last)| number(first).zip(number(last)))
}

/// Names each path by what is left of it without the folders that all of them are in.
fn without_root(paths: Vec<String>) -> Result<Vec<Label>, RequestError> {
    let parts = |path| Path::new(path).components().filter(|part| *part != Component::CurDir);
    let shared = |path| {
        let same = parts(path).zip(parts(&paths[0])).take_while(|(one, other)| one == other);
        same.count().min(parts(path).count().saturating_sub(1))
    };
    let root = paths.iter().map(shared).min().unwrap_or(0);
    let label = |path| {
        let rest = parts(path).skip(root).map(|part| match part {
            Component::Normal(part) => part.to_str(),
            _ => None,
        });
        let outside = || RequestError::Outside(String::clone(path), "a folder with the others");
        let name = rest.collect::<Option<Vec<_>>>().ok_or_else(outside)?.join("/");
        Ok(Label { value: path.clone(), name })
    };
    paths.iter().map(label).collect()
}

impl Each {
    /// Whether the values are those that `--failures` listed.
    pub fn is_retry(&self, files: &dyn Files) -> bool {
        let Values::Pattern(pattern) = &self.values else { return false };
        let list = pattern
            .strip_prefix('@')
            .and_then(|list| files.load(&within(&self.folder, list), u64::MAX).ok());
        let text = String::from_utf8_lossy(list.as_deref().unwrap_or_default());
        let first = text.trim_start_matches('\u{feff}').trim_start().lines().next();
        first.is_some_and(|line| serde_json::from_str::<FailedItem>(line).is_ok())
    }
}

impl Found {
    pub(super) fn new(each: &Each, kind: Kind, files: &dyn Files) -> Result<Self, RequestError> {
        let Each { values, folder } = each;
        let found = |labels| Self { labels, folder: folder.clone(), lines: None };
        let pattern = match values {
            Values::Listed(values) if values.is_empty() => {
                return Err(RequestError::NoValues("--each".into()));
            }
            Values::Listed(values) => return listed(values.clone(), kind).map(found),
            Values::Pattern(pattern) => pattern,
        };
        if let Some(list) = pattern.strip_prefix('@') {
            return Self::read(within(folder, list), folder, kind, files);
        }
        match range(pattern) {
            Some((first, last)) if last < first => Err(RequestError::EmptyRange(first, last)),
            Some((first, last)) => {
                Ok(found(Labels::Range { first, count: last.abs_diff(first).saturating_add(1) }))
            }
            None if kind == Kind::Texts => Ok(found(Labels::Paths(Vec::new()))),
            None => match files.find(folder, pattern) {
                Ok(paths) if paths.is_empty() => {
                    Err(RequestError::NoMatch(within(folder, pattern)))
                }
                Ok(paths) => Ok(found(Labels::Paths(paths))),
                Err(error) => Err(RequestError::Unreadable(within(folder, pattern), error)),
            },
        }
    }

    /// Reads a value a line, or what `--failures` wrote.
    fn read(
        list: String,
        folder: &str,
        kind: Kind,
        files: &dyn Files,
    ) -> Result<Self, RequestError> {
        let bytes = files.load(&list, u64::MAX);
        let bytes = bytes.map_err(|error| RequestError::Unreadable(list.clone(), error))?;
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| RequestError::Encoding(list.clone()))?;
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        let (numbers, lines): (Vec<usize>, Vec<&str>) =
            (1..).zip(lines.map(str::trim)).filter(|(_, line)| !line.is_empty()).unzip();
        let failed = |line| serde_json::from_str::<FailedItem>(line);
        let first = lines.first().ok_or_else(|| RequestError::NoValues(list.clone()))?;
        if failed(first).is_err() {
            let labels = listed(lines.into_iter().map(String::from).collect(), kind)?;
            return Ok(Self { labels, folder: folder.into(), lines: Some((list, numbers)) });
        }

        let (mut values, mut names) = (Vec::new(), Vec::new());
        for (number, line) in numbers.iter().zip(lines) {
            let FailedItem { value, name, .. } = failed(line).map_err(|error| {
                let error = RequestError::Key(format!("it is not a line of --failures: {error}"));
                Place(Some(format!("{list}:{number}"))).blame(error)
            })?;
            values.push(if let Value::String(text) = value { text } else { value.to_string() });
            names.push(name);
        }
        let mut labels = listed(values, kind)?;
        if let Labels::Paths(labels) | Labels::Values(labels, _) = &mut labels {
            let named = labels.iter_mut().zip(names).filter_map(|(it, name)| Some((it, name?)));
            named.for_each(|(label, name)| label.name = name);
        }
        // The run that wrote these paths made them relative to its working folder.
        Ok(Self { labels, folder: String::new(), lines: Some((list, numbers)) })
    }

    /// Where an item's value was stated, if that is a line of a list.
    pub(super) fn place(&self, item: u64) -> Place {
        Place(self.lines.as_ref().map(|(list, lines)| format!("{list}:{}", lines[item as usize])))
    }

    pub(super) fn path(&self, item: u64) -> String {
        within(&self.folder, &self.labels.get(item).value)
    }

    /// The labels for the job, which is the same from any working folder, and those for this one.
    pub(super) fn into_labels(mut self) -> (Bytes, Labels) {
        let uploaded = self.labels.encode();
        if let Labels::Paths(paths) = &mut self.labels {
            paths.iter_mut().for_each(|path| path.value = within(&self.folder, &path.value));
        }
        (uploaded, self.labels)
    }
}

fn listed(values: Vec<String>, kind: Kind) -> Result<Labels, RequestError> {
    if kind == Kind::Paths || kind == Kind::Either && data::path_of(&values[0]).is_some() {
        return without_root(values).map(Labels::Paths);
    }
    Ok(Labels::Values(Label::all(values), Bytes::new()))
}
