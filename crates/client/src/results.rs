//! Takes apart the outputs that hold one thing after another, from bytes that are cut anywhere.

use std::marker::PhantomData;

use bytes::Bytes;
use pitchin_core::{
    Plan,
    job::Ready,
    layout::{Member, Scalar, Type},
    plan::{Buffer, Role, Sweep},
    records::Reader,
    task::{Failure, Verdict},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Labels,
    data::{DataError, Problem},
};

/// Whether a path whose parts are joined by `/` stays inside the folder that it is joined to. Only a
/// colon that is no drive's has a different verdict on Windows, where it would name a stream.
pub fn stays_inside(path: &str) -> bool {
    path.split('/').all(|part| {
        let is_drive =
            matches!(part.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
        let is_stream = cfg!(windows) && part.contains(':');
        !(matches!(part, "" | "." | "..") || part.contains(['\\', '\0']) || is_drive || is_stream)
    })
}

/// What a user means by a `name` in a program's `folder`, if that is inside. The folder is empty.
pub(crate) fn below<'a>(folder: &str, name: &'a str) -> Option<&'a str> {
    let name = name.trim_end_matches('/');
    if name == folder || name == "." {
        return Some("");
    }
    let rest = name.strip_prefix(folder).or(name.strip_prefix('.'));
    Some(rest.and_then(|rest| rest.strip_prefix('/')).unwrap_or(name)).filter(|it| stays_inside(it))
}

/// What is ready, without the item that ended the job by failing: its rows are no result.
pub fn before_failure(plan: &Plan, mut ready: Ready) -> Ready {
    if !plan.keep_going && ready.failures > 0 {
        ready.items = ready.items.saturating_sub(1);
        for (buffer, bytes) in plan.buffers.iter().zip(&mut ready.bytes) {
            if let Role::Own { reduce: None, .. } = buffer.role {
                *bytes = buffer.bytes.saturating_mul(ready.items).min(*bytes);
            }
        }
    }
    ready
}

/// Decodes a job's failures, or the outcomes of its runs.
pub struct Frames<T>(Reader, PhantomData<T>);

impl<T> Default for Frames<T> {
    fn default() -> Self {
        Self(Reader::default(), PhantomData)
    }
}

impl<T: DeserializeOwned> Frames<T> {
    /// Takes the next bytes, and gives the values that they complete.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<T>, DataError> {
        self.0.push(bytes);
        let values = std::iter::from_fn(|| self.0.pop().transpose()).collect::<Result<_, _>>();
        values.map_err(|error| {
            DataError::new("read the job's results", Problem::Unsupported(error.to_string()))
        })
    }
}

/// A failed item as `--failures` lists it, and as `--each NAME=@FILE` reads it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedItem {
    /// Its position in the job.
    pub item: u64,
    /// What to pass again: a number, a line or a path.
    pub value: Value,
    /// Its [name](crate::Label::name), so that a second try writes the files that the first would
    /// have written.
    pub name: Option<String>,
    /// The status with which the program exited, if it did.
    pub status: Option<u32>,
    /// How it ended.
    pub reason: String,
    /// The end of its standard error.
    pub stderr: String,
}

impl FailedItem {
    /// Describes the `failure` of one of the items that have these `labels`.
    pub fn new(Failure { item, verdict, stderr }: &Failure, labels: &Labels) -> Self {
        let label = labels.get(*item).into_owned();
        let number = label.value.parse::<i64>().ok().filter(|number| {
            !matches!(labels, Labels::Paths(_)) && number.to_string() == label.value
        });
        Self {
            item: *item,
            value: number.map_or_else(|| label.value.into(), Value::from),
            name: Some(label.name),
            status: if let Verdict::Exit(status) = verdict { Some(*status) } else { None },
            reason: verdict.to_string(),
            stderr: String::from_utf8_lossy(stderr).into(),
        }
    }
}

/// Turns a list's output into an array, in which each entry of an each job has its item's value.
pub struct Entries {
    /// The type of that array.
    pub ty: Type,
    /// The bytes of an entry, as it comes.
    entry_bytes: usize,
    value: Option<Carried>,
    /// The start of an entry whose end has not come.
    pending: Vec<u8>,
    count: u64,
}

/// Where an entry's first field comes from.
enum Carried {
    Item,
    Number(Sweep),
    Packed(Bytes, usize),
}

impl Entries {
    /// Prepares for `list`, which is one of `plan`'s buffers.
    pub fn new(plan: &Plan, list: &Buffer, labels: &Labels) -> Self {
        let mut element = list.ty.spine().map_or(&list.ty, |spine| spine.element).clone();
        let mut stride = list.rows.stride as u32;
        let is_numbered = matches!(list.role, Role::Append { numbered: true, .. });
        let value = plan.sweep.as_ref().filter(|_| is_numbered).map(|sweep| {
            let (member, size) = (sweep.target.rsplit('.').next(), sweep.ty.size(0));
            let (value, name, ty) = match labels {
                _ if sweep.first.is_some() => (Carried::Number(sweep.clone()), member, &sweep.ty),
                Labels::Values(_, packed)
                    if size > 0 && packed.len() as u64 == size * plan.items =>
                {
                    (Carried::Packed(packed.clone(), size as usize), member, &sweep.ty)
                }
                _ => (Carried::Item, None, &Type::Scalar(Scalar::U32)),
            };
            stride += ty.size(0) as u32;
            element = record(name.unwrap_or("item"), ty, &list.name, &element, stride);
            value
        });
        let ty = Type::Array { element: element.into(), len: None, stride };
        Self { ty, entry_bytes: list.entry_bytes() as usize, value, pending: Vec::new(), count: 0 }
    }

    /// Takes the next bytes of the output, and gives the next elements of the array.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.pending.extend(bytes);
        let (entries, mut array) = (self.pending.chunks_exact(self.entry_bytes), Vec::new());
        let whole = entries.len();
        for entry in entries {
            let (Some(value), Some((item, rest))) = (&self.value, entry.split_first_chunk()) else {
                array.extend(entry);
                continue;
            };
            let item = u64::from_le_bytes(*item);
            match value {
                Carried::Item => array.extend((item as u32).to_le_bytes()),
                Carried::Number(sweep) => array.extend(sweep.number(item).unwrap_or_default()),
                Carried::Packed(all, size) => {
                    array.extend(all.chunks(*size).nth(item as usize).unwrap_or_default());
                }
            }
            array.extend(rest);
        }
        self.pending.drain(..whole * self.entry_bytes);
        self.count += whole as u64;
        array
    }

    /// The number of entries so far.
    pub fn count(&self) -> u64 {
        self.count
    }
}

/// A struct of `size` bytes: a value, and then the members of an `entry` of the list `list`.
fn record(name: &str, ty: &Type, list: &str, entry: &Type, size: u32) -> Type {
    let mut members = match entry {
        Type::Struct { members, .. } => members.clone(),
        other => vec![Member { name: list.into(), offset: 0, ty: other.clone() }],
    };
    members.iter_mut().for_each(|member| member.offset += ty.size(0) as u32);
    let mut name = name.to_owned();
    while members.iter().any(|member| member.name == name) {
        name.insert_str(0, "each_");
    }
    members.insert(0, Member { name, offset: 0, ty: ty.clone() });
    Type::Struct { name: "Entry".into(), members, size }
}
