//! A job's inputs, which are read only as they are sent.

use std::{collections::BTreeMap, ops::Range, rc::Rc};

use bytes::Bytes;
use pitchin_core::{blob::Slice, id::BufferIndex, records::Record};

use super::Files;
use crate::{
    Inputs,
    data::{DataError, Input},
};

/// Reads any range of one input.
pub(super) type Source = Box<dyn FnMut(Range<u64>) -> Result<Bytes, DataError>>;

/// A job's inputs, which are read only as they are sent.
#[derive(Default)]
pub struct Sources(BTreeMap<BufferIndex, Source>);

impl Sources {
    pub(super) fn insert(&mut self, buffer: BufferIndex, source: Source) {
        self.0.insert(buffer, source);
    }
}

impl Inputs for Sources {
    fn read(&mut self, slice: &Slice) -> Result<Bytes, DataError> {
        self.0.get_mut(&slice.buffer).expect("the plan uploads only inputs")(slice.bytes.clone())
    }
}

pub(super) fn bytes(all: Bytes) -> Source {
    Box::new(move |bytes| Ok(all.slice(bytes.start as usize..bytes.end as usize)))
}

/// Values of `stride` bytes each, end to end. Only one is open at a time.
pub(super) fn stack(
    stride: u64,
    open: impl Fn(u64) -> Result<Input, DataError> + 'static,
) -> Source {
    let mut current: Option<(u64, Input)> = None;
    Box::new(move |Range { start, end }| {
        let mut bytes = Vec::with_capacity((end - start) as usize);
        for item in start / stride..end.div_ceil(stride) {
            let input = match current.take() {
                Some((own, input)) if own == item => input,
                _ => open(item)?,
            };
            let (first, (_, input)) = (item * stride, current.insert((item, input)));
            bytes.extend(input.read(start.saturating_sub(first)..(end - first).min(stride))?);
        }
        Ok(bytes.into())
    })
}

/// [`Record`]s, end to end.
#[derive(Clone, Default)]
pub(super) struct Records(Vec<Part>);

#[derive(Clone)]
struct Part {
    /// Where the record ends, among all of them.
    end: u64,
    /// Its head, and its contents unless they are in a file.
    held: Vec<u8>,
    /// The path and the size of that file.
    file: Option<(String, u64)>,
}

impl Part {
    fn size(&self) -> u64 {
        self.held.len() as u64 + self.file.as_ref().map_or(0, |(_, size)| *size)
    }
}

impl Records {
    pub(super) fn push_value(&mut self, value: &[u8]) {
        self.push([&Record::head("", value.len() as u64), value].concat(), None);
    }

    pub(super) fn push_file(&mut self, name: &str, path: String, size: u64) {
        self.push(Record::head(name, size), Some((path, size)));
    }

    fn push(&mut self, held: Vec<u8>, file: Option<(String, u64)>) {
        let part = Part { end: 0, held, file };
        self.0.push(Part { end: self.bytes() + part.size(), ..part });
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.last().map_or(0, |last| last.end)
    }

    pub(super) fn sizes(&self) -> impl Iterator<Item = u64> + Clone {
        self.0.iter().map(Part::size)
    }

    pub(super) fn into_source(self, files: Rc<dyn Files>) -> Source {
        Box::new(move |Range { start, end }| {
            let mut bytes = Vec::with_capacity((end - start) as usize);
            let parts = self.0[self.0.partition_point(|part| part.end <= start)..].iter();
            for part in parts.take_while(|part| part.end - part.size() < end) {
                let (first, held) = (part.end - part.size(), part.held.len() as u64);
                let (from, to) = (start.saturating_sub(first), end.min(part.end) - first);
                bytes.extend(&part.held[from.min(held) as usize..to.min(held) as usize]);
                if let Some((path, size)) = part.file.as_ref().filter(|_| to >= held) {
                    let (from, at) = (from.max(held), bytes.len());
                    bytes.resize(at + (to - from) as usize, 0);
                    let read = files.read(path, *size, from - held, &mut bytes[at..]);
                    read.map_err(|error| DataError::new(format!("read {path}"), error))?;
                }
            }
            Ok(bytes.into())
        })
    }
}
