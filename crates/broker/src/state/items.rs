//! A set of items, kept as ranges, that knows its size.

use pitchin_core::plan::Items;
use rangemap::RangeSet;

/// A job has about as many ranges as leases, so counting them on each delivery would not scale.
#[derive(Debug, Default)]
pub(super) struct ItemSet {
    ranges: RangeSet<u64>,
    len: u64,
}

impl ItemSet {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn ranges(&self) -> &RangeSet<u64> {
        &self.ranges
    }

    /// How many of `items` are in the set.
    pub(super) fn count(&self, items: &Items) -> u64 {
        let shared = |range: &Items| range.end.min(items.end) - range.start.max(items.start);
        self.ranges.overlapping(items).map(shared).sum()
    }

    /// `items` must not be empty.
    pub(super) fn insert(&mut self, items: Items) {
        self.len += items.end - items.start - self.count(&items);
        self.ranges.insert(items);
    }

    /// `items` must not be empty.
    pub(super) fn remove(&mut self, items: Items) {
        self.len -= self.count(&items);
        self.ranges.remove(items);
    }
}

impl FromIterator<Items> for ItemSet {
    fn from_iter<T: IntoIterator<Item = Items>>(ranges: T) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|items| set.insert(items));
        set
    }
}
