//! What the items of an each job are called. The labels travel with the job, so that whoever
//! collects it later can name its files and its failures.

use std::borrow::Cow;

use bytes::Bytes;
use pitchin_core::{
    Plan,
    command::{self, Feed},
    text, wire,
};
use serde::{Deserialize, Serialize};

/// The values of an each job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Labels {
    /// Consecutive whole numbers, which take no memory.
    Range {
        /// The first of them.
        first: i64,
        /// How many there are.
        count: u64,
    },
    /// Files.
    Paths(Vec<Label>),
    /// Lines of text and, if a list's entries carry them, the same as a kernel sees them.
    Values(Vec<Label>, Bytes),
}

/// One item.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// Its value or its path, as it was stated.
    pub value: String,
    /// Its value padded with zeroes, or its path without the root.
    pub name: String,
}

/// Pads the digits of a whole number.
fn padded(number: &str, width: usize) -> String {
    let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
    format!("{sign}{digits:0>width$}")
}

fn digits(number: &str) -> Option<usize> {
    let digits = number.strip_prefix('-').unwrap_or(number);
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(digits.len())
}

impl Label {
    /// The labels of some values, which are padded to the widest if all are whole numbers.
    pub fn all(values: Vec<String>) -> Vec<Self> {
        let width = values.iter().try_fold(0, |widest, value| Some(digits(value)?.max(widest)));
        let name = |value: &str| width.map_or_else(|| value.into(), |width| padded(value, width));
        values.into_iter().map(|value| Self { name: name(&value), value }).collect()
    }
}

impl Labels {
    /// The labels of a job that has no values: its items go by their numbers.
    pub fn numbers(plan: &Plan) -> Self {
        let of_command = plan.command.as_ref().and_then(|command| match command.feed {
            Feed::Numbers { first, .. } => Some(first),
            Feed::Records(..) => None,
        });
        let first = plan.sweep.as_ref().and_then(|sweep| sweep.first).or(of_command);
        Self::Range { first: first.unwrap_or(0), count: plan.items }
    }

    /// What a job uploads. A range is in its plan already.
    pub fn encode(&self) -> Bytes {
        if matches!(self, Self::Range { .. }) { Bytes::new() } else { wire::encode(self) }
    }

    /// Reads what a job uploaded. Another kind of submitter may have given it no labels.
    pub fn decode(plan: &Plan, bytes: &[u8]) -> Self {
        let decoded = wire::decode::<Self>(bytes).ok();
        decoded.filter(|labels| labels.count() == plan.items).unwrap_or_else(|| Self::numbers(plan))
    }

    /// The number of items.
    pub fn count(&self) -> u64 {
        match self {
            Self::Range { count, .. } => *count,
            Self::Paths(labels) | Self::Values(labels, _) => labels.len() as u64,
        }
    }

    /// The label of one item.
    pub fn get(&self, item: u64) -> Cow<'_, Label> {
        let (first, count) = match self {
            Self::Range { first, count } => (*first, *count),
            Self::Paths(labels) | Self::Values(labels, _) => match labels.get(item as usize) {
                Some(label) => return Cow::Borrowed(label),
                None => (0, 0),
            },
        };
        let number = |item| first.wrapping_add_unsigned(item).to_string();
        let width = [0, count.saturating_sub(1)].map(|end| digits(&number(end)).unwrap_or(0));
        let value = number(item);
        Cow::Owned(Label { name: padded(&value, width[0].max(width[1])), value })
    }

    /// What `{}` stands for in the name of an output file.
    pub fn file_name(&self, item: u64) -> String {
        let name = &self.get(item).name;
        if matches!(self, Self::Paths(_)) { command::stem(name).into() } else { name.clone() }
    }

    /// What `{}` stands for in a program's arguments.
    pub fn argument(&self, item: u64) -> String {
        match self {
            Self::Paths(_) => self.file_name(item),
            _ => self.get(item).value.clone(),
        }
    }

    /// An item as messages call it, when `before` others were in earlier jobs of its pipe.
    pub fn describe(&self, item: u64, before: u64) -> String {
        format!("item {} ({})", before + item, self.brief(item))
    }

    /// An item's value, short enough for a message.
    pub fn brief(&self, item: u64) -> String {
        const BYTES: usize = 200;
        let value = text::one_line(&self.get(item).value);
        match value.floor_char_boundary(BYTES) {
            end if end < value.len() => format!("{}...", &value[..end]),
            _ => value,
        }
    }
}
