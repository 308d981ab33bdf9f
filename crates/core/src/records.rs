//! Buffers whose parts differ in size: the files that go to a WASI program, and what comes back.

use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    plan::Items,
    wire::{self, Malformed},
};

const LENGTH_BYTES: usize = size_of::<u64>();

/// Encodes values one after another, each behind its length, for a [`Reader`].
pub fn framed<T: Serialize>(values: impl IntoIterator<Item = T>) -> Vec<u8> {
    values.into_iter().fold(Vec::new(), |mut bytes, value| {
        let size = wire::encoded_size(&value);
        // The encoder would grow the vector by just this much, each time.
        bytes.reserve(LENGTH_BYTES + size);
        bytes.extend((size as u64).to_le_bytes());
        wire::encode_after(bytes, &value)
    })
}

/// Decodes [`framed`] values from bytes that are cut anywhere.
#[derive(Debug, Default)]
pub struct Reader(BytesMut);

impl Reader {
    /// Takes the next bytes.
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// The next value, once all of it has come.
    pub fn pop<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Malformed> {
        let Some((len, rest)) = self.0.split_first_chunk() else { return Ok(None) };
        let len = usize::try_from(u64::from_le_bytes(*len)).unwrap_or(usize::MAX);
        let value = rest.get(..len).map(wire::decode).transpose()?;
        self.0.advance(if value.is_some() { LENGTH_BYTES + len } else { 0 });
        Ok(value)
    }

    /// Whether every byte so far belongs to a value that has been popped.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Named bytes: a file, or a value with no name. Its size is known before its bytes are read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// A relative path whose parts are joined by `/`, or nothing.
    pub name: String,
    /// The contents.
    pub bytes: Bytes,
}

impl Record {
    /// What goes before `len` bytes of contents to make a record of them.
    pub fn head(name: &str, len: u64) -> Vec<u8> {
        [&(name.len() as u64).to_le_bytes(), name.as_bytes(), &len.to_le_bytes()].concat()
    }

    /// The records in `bytes`, up to the first that is not whole.
    pub fn all(mut bytes: Bytes) -> impl Iterator<Item = Self> {
        let mut field = move || {
            let len = usize::try_from(bytes.try_get_u64_le().ok()?).ok()?;
            (len <= bytes.len()).then(|| bytes.split_to(len))
        };
        std::iter::from_fn(move || {
            Some(Self { name: String::from_utf8(field()?.into()).ok()?, bytes: field()? })
        })
    }
}

/// Where some of a buffer's records begin, one record to an item. A task gets those from the mark
/// before its items to the mark after, so a broker need not remember the size of every record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks(Vec<Mark>);

/// Every mark but the one at the start, which goes without saying.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    item: u64,
    byte: u64,
}

impl Marks {
    /// About the most marks that a buffer gets.
    const MOST: u64 = 1 << 15;
    /// Fetching fewer bytes than this is no quicker.
    const CLOSEST_BYTES: u64 = 4 << 10;

    /// The marks for records of these sizes.
    pub fn new(sizes: impl Iterator<Item = u64> + Clone) -> Self {
        let spacing = (sizes.clone().sum::<u64>() / Self::MOST).max(Self::CLOSEST_BYTES);
        let (mut marks, mut last, mut here) = (Vec::new(), Mark::default(), Mark::default());
        for size in sizes {
            // A large record is marked at both ends, so that its neighbours need not fetch it.
            if here != last && here.byte + size - last.byte > 2 * spacing {
                marks.push(here);
                last = here;
            }
            here = Mark { item: here.item + 1, byte: here.byte + size };
        }
        marks.extend((here != last).then_some(here));
        Self(marks)
    }

    /// The number of records.
    pub fn items(&self) -> u64 {
        self.0.last().map_or(0, |end| end.item)
    }

    /// The bytes of all records.
    pub fn bytes(&self) -> u64 {
        self.0.last().map_or(0, |end| end.byte)
    }

    /// The bytes that hold the records of `items`, and the first item in them.
    pub fn around(&self, items: &Items) -> (Range<u64>, u64) {
        let before = self.0[..self.0.partition_point(|mark| mark.item <= items.start)].last();
        let before = before.copied().unwrap_or_default();
        let after = self.0.get(self.0.partition_point(|mark| mark.item < items.end));
        let end = after.filter(|_| !items.is_empty()).map_or(before.byte, |after| after.byte);
        (before.byte..end, before.item)
    }

    /// The first item of each stretch between two marks.
    pub(crate) fn starts(&self) -> impl Iterator<Item = u64> {
        [0].into_iter().chain(self.0.iter().map(|mark| mark.item)).take(self.0.len())
    }

    pub(crate) fn ascend(&self) -> bool {
        self.0.is_sorted_by(|one, next| one.item < next.item && one.byte < next.byte)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn values_come_back_however_their_bytes_are_cut() {
        let (mut reader, mut words) = (Reader::default(), Vec::<String>::new());
        for byte in framed(["one", "", "three"]) {
            reader.push(&[byte]);
            words.extend(reader.pop().unwrap());
        }
        assert_eq!(words, ["one", "", "three"]);
        assert!(reader.is_empty());
    }

    #[test]
    fn the_neighbours_of_a_large_record_do_not_fetch_it() {
        let marks = Marks::new([20, 1 << 20, 20].into_iter());
        assert_eq!(marks.around(&(0..1)), (0..20, 0));
        assert_eq!(marks.around(&(2..3)), (20 + (1 << 20)..40 + (1 << 20), 2));
    }

    proptest! {
        #[test]
        fn a_task_finds_its_own_records(
            lens in prop::collection::vec(prop_oneof![0..40usize, 0..9000usize], 1..60),
            ends in any::<[prop::sample::Index; 2]>(),
        ) {
            let record = |(item, &len): (usize, _)| {
                [Record::head(&item.to_string(), len as u64), vec![7; len]].concat()
            };
            let records: Vec<_> = lens.iter().enumerate().map(record).collect();
            let marks = Marks::new(records.iter().map(|record| record.len() as u64));
            let all = Bytes::from(records.concat());
            prop_assert_eq!((marks.items(), marks.bytes()), (lens.len() as u64, all.len() as u64));

            let [one, other] = ends.map(|end| end.index(lens.len()) as u64);
            let items = one.min(other)..one.max(other) + 1;
            let (bytes, first) = marks.around(&items);
            let held = Record::all(all.slice(bytes.start as usize..bytes.end as usize));
            let mut own = held.skip((items.start - first) as usize);
            for item in items {
                let Record { name, bytes } = own.next().unwrap();
                prop_assert_eq!((name, bytes.len()), (item.to_string(), lens[item as usize]));
            }
        }
    }
}
