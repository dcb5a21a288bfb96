//! The encoding of small hashes, sets and sorted sets: a table of short [`Item`]s in one byte string.
//!
//! ```text
//! data: the items, row by row | codes: one for each item | tags: one for each row | row and column counts
//! ```
//!
//! A *code* is a byte with an item's type and size. A *tag* is a byte of the hash of a row's first item, its *key*.
//! Both are arrays, so a search finds a tag and sums the preceding sizes with vector instructions, and reads the data
//! of only one row. They follow the data, so that an append does not move the data. An empty table has no bytes.

use std::mem;
use std::ops::Range;

use arrayvec::ArrayVec;
use fastrand::Rng;

use super::item::{Item, MAX_INTEGER_BYTES};
use crate::sys::alloc;
use crate::sys::block_relocator::BlockRelocator;
use crate::sys::memory::prefetch;
use crate::table::Key;

/// The maximum size of a collection in its key's record. Each write copies it.
pub const MAX_BYTES: usize = 1024;

/// The limits of a table that is modified in place. They bound the bytes that a write moves and a search reads.
pub const MAX_BOXED_BYTES: usize = 4096;
pub const MAX_ROW_COUNT: usize = 512;

/// The sum of the sizes must fit in 16 bits.
const MAX_BUILT_BYTES: usize = u16::MAX as usize;

/// A smaller code is the size of a text. An integer's code is this plus its size.
const INTEGER_CODE_BASE: u8 = u8::MAX - MAX_INTEGER_BYTES as u8;

/// A table with at most this many rows has no tags, because comparing its keys is as fast as hashing one.
const MAX_UNTAGGED_ROWS: usize = 8;

const TRAILER_BYTES: usize = 2;
const COLUMN_COUNT_BITS: usize = 2;

/// Returns a copy of `bytes` with capacity for a few more items.
pub fn copy_with_spare_capacity(bytes: &[u8]) -> Vec<u8> {
    let mut copy = Vec::with_capacity(bytes.len() + 96);
    copy.extend_from_slice(bytes);
    copy
}

/// Replaces `range` of `bytes` with `len` bytes, and returns them for the caller to fill.
#[inline]
pub fn splice_bytes(bytes: &mut Vec<u8>, range: Range<usize>, len: usize) -> &mut [u8] {
    if len != range.len() {
        let (old_len, new_len) = (bytes.len(), bytes.len() + len - range.len());
        if new_len > bytes.capacity() {
            // Growth by doubling would waste a quarter of the capacity on average.
            bytes.reserve_exact(alloc::round_to_size_class(new_len.max(128)) - old_len);
        }
        bytes.resize(new_len.max(old_len), 0);
        bytes.copy_within(range.end..old_len, range.start + len);
        bytes.truncate(new_len);
    }
    &mut bytes[range.start..][..len]
}

/// Returns up to `count` distinct random indexes below `len`.
pub fn sample_indexes(len: usize, count: usize, rng: &mut Rng) -> impl Iterator<Item = usize> {
    let mut indexes: Vec<u16> = (0..len as u16).collect();
    (0..count.min(len)).map(move |_| indexes.swap_remove(rng.usize(..indexes.len())).into())
}

/// Whether a table can store `item`.
#[inline]
pub fn is_storable(item: Item) -> bool {
    item.get_stored_bytes() < INTEGER_CODE_BASE.into()
}

#[inline]
fn encode_code(item: Item) -> u8 {
    debug_assert!(is_storable(item));
    item.get_stored_bytes() as u8 + if item.is_integer() { INTEGER_CODE_BASE } else { 0 }
}

/// Has no branch, so that [`sum_sizes`] is vectorized.
#[inline(always)]
fn decode_size(code: u8) -> u8 {
    code.min(code.wrapping_sub(INTEGER_CODE_BASE))
}

/// Every table is smaller than 64 KiB, and a narrow sum has more vector lanes.
#[inline(always)]
fn sum_sizes(codes: &[u8]) -> usize {
    codes.iter().fold(0u16, |sum, &code| sum.wrapping_add(decode_size(code).into())).into()
}

#[inline]
fn compute_tag(key: Item) -> u8 {
    match key {
        Item::Text(text) => Key::new(text).hash as u8,
        Item::Integer(number) => Key::new(&number.to_ne_bytes()).hash as u8,
    }
}

#[inline]
fn count_tags(row_count: usize) -> usize {
    if row_count > MAX_UNTAGGED_ROWS { row_count } else { 0 }
}

#[inline]
fn encode_trailer(row_count: usize, column_count: usize) -> [u8; TRAILER_BYTES] {
    ((row_count << COLUMN_COUNT_BITS | column_count) as u16).to_ne_bytes()
}

/// Consecutive items of a table.
#[derive(Clone, Copy, Debug, Default)]
pub struct PackedItems<'a> {
    codes: &'a [u8],
    data: &'a [u8],
}

impl<'a> PackedItems<'a> {
    /// Returns the first `count` items, and the remaining items.
    #[inline(always)]
    fn split_at(self, count: usize) -> (Self, Self) {
        let (codes, later_codes) = self.codes.split_at(count);
        let (data, later_data) = self.data.split_at(if count <= later_codes.len() {
            sum_sizes(codes)
        } else {
            self.data.len() - sum_sizes(later_codes)
        });
        (Self { codes, data }, Self { codes: later_codes, data: later_data })
    }

    /// Iterates over items that are all texts.
    #[inline]
    pub fn iter_texts(mut self) -> impl Iterator<Item = &'a [u8]> {
        self.codes.iter().map_while(move |&code| self.data.split_off(..usize::from(code)))
    }
}

impl<'a> Iterator for PackedItems<'a> {
    type Item = Item<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Item<'a>> {
        let code = *self.codes.split_off_first()?;
        let bytes;
        (bytes, self.data) = self.data.split_at(decode_size(code).into());
        Some(Item::decode(bytes, code > INTEGER_CODE_BASE))
    }
}

impl<'a> DoubleEndedIterator for PackedItems<'a> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Item<'a>> {
        let code = *self.codes.split_off_last()?;
        let bytes;
        (self.data, bytes) = self.data.split_at(self.data.len() - usize::from(decode_size(code)));
        Some(Item::decode(bytes, code > INTEGER_CODE_BASE))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PackedView<'a>(&'a [u8]);

impl<'a> PackedView<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline(always)]
    fn get_trailer(self) -> usize {
        self.0.last_chunk().map_or(0, |&trailer| u16::from_ne_bytes(trailer).into())
    }

    /// The number of rows.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.get_trailer() >> COLUMN_COUNT_BITS
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Returns 0 for an empty table.
    #[inline(always)]
    pub fn get_column_count(self) -> usize {
        self.get_trailer() % (1 << COLUMN_COUNT_BITS)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline(always)]
    fn get_items_and_tags(self) -> (PackedItems<'a>, &'a [u8]) {
        let body = &self.0[..self.0.len().saturating_sub(TRAILER_BYTES)];
        let (rest, tags) = body.split_at(body.len() - count_tags(self.len()));
        let (data, codes) = rest.split_at(rest.len() - self.len() * self.get_column_count());
        (PackedItems { codes, data }, tags)
    }

    #[inline]
    pub fn iter_items(self) -> PackedItems<'a> {
        self.get_items_and_tags().0
    }

    /// Iterates over the items of `rows`, which must be in bounds.
    #[inline]
    pub fn iter_rows(self, rows: Range<usize>) -> PackedItems<'a> {
        let column_count = self.get_column_count();
        self.iter_items().split_at(rows.start * column_count).1.split_at(rows.len() * column_count).0
    }

    /// Returns the items of a random row, or no items if the table is empty.
    pub fn choose_row(self, rng: &mut Rng) -> PackedItems<'a> {
        let row = rng.usize(..self.len().max(1));
        self.iter_rows(row..self.len().min(row + 1))
    }

    /// Returns the items of up to `count` distinct random rows.
    pub fn sample_rows(self, count: usize, rng: &mut Rng) -> impl Iterator<Item = PackedItems<'a>> {
        sample_indexes(self.len(), count, rng).map(move |row| self.iter_rows(row..row + 1))
    }

    /// Returns the index of the row with `key`, and an iterator that starts at that row.
    #[inline]
    pub fn find_row(self, key: Item) -> Option<(usize, PackedItems<'a>)> {
        let ((mut items, tags), column_count) = (self.get_items_and_tags(), self.get_column_count());
        if tags.is_empty() {
            for row in 0..self.len() {
                let candidate = items;
                if items.next() == Some(key) {
                    return Some((row, candidate));
                }
                (1..column_count).for_each(|_| _ = items.next());
            }
            return None;
        }
        memchr::memchr_iter(compute_tag(key), tags).find_map(|row| {
            let candidate = items.split_at(row * column_count).1;
            ({ candidate }.next() == Some(key)).then_some((row, candidate))
        })
    }

    /// Whether no two rows have the same key.
    pub fn has_distinct_keys(self) -> bool {
        let (items, tags) = self.get_items_and_tags();
        let mut is_tag_seen = [false; 256];
        items.step_by(self.get_column_count().max(1)).enumerate().all(|(row, key)| {
            tags.get(row).is_some_and(|&tag| !mem::replace(&mut is_tag_seen[usize::from(tag)], true))
                || self.find_row(key).is_some_and(|(first_row, _)| first_row == row)
        })
    }

    /// As [`slice::partition_point`] over the rows. `predicate` receives an iterator that starts at a row.
    #[inline]
    pub fn partition_rows(self, predicate: impl Fn(PackedItems<'a>) -> bool) -> usize {
        let (mut rows, mut items, column_count) = (0..self.len(), self.iter_items(), self.get_column_count());
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            let (before, after) = items.split_at((middle - rows.start) * column_count);
            (rows, items) = if predicate(after) {
                (middle + 1..rows.end, after.split_at(column_count).1)
            } else {
                (rows.start..middle, before)
            };
        }
        rows.start
    }

    /// Returns the byte ranges of the data and of the codes of the items at `indexes`.
    #[inline]
    fn locate_items(self, indexes: Range<usize>) -> [Range<usize>; 2] {
        let items = self.iter_items();
        let start = items.split_at(indexes.start).0.data.len();
        [
            start..start + sum_sizes(&items.codes[indexes.clone()]),
            items.data.len() + indexes.start..items.data.len() + indexes.end,
        ]
    }
}

/// Every item passed to a table must be [storable](is_storable).
#[derive(Clone, Debug, Default)]
pub struct PackedTable {
    bytes: Vec<u8>,
    /// Whether the table has ever exceeded [`MAX_BYTES`], so that it does not move in and out of its record.
    is_boxed: bool,
}

impl PackedTable {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self { bytes: copy_with_spare_capacity(bytes), is_boxed: false }
    }

    #[inline]
    pub fn get_view(&self) -> PackedView<'_> {
        PackedView(&self.bytes)
    }

    /// Returns the bytes, unless the table is too large for a record.
    #[inline]
    pub fn get_record_bytes(&self) -> Option<&[u8]> {
        (!self.is_boxed).then_some(&self.bytes)
    }

    /// Whether the owner must convert the table to its large encoding.
    #[inline]
    pub fn is_oversized(&self) -> bool {
        self.bytes.len() > MAX_BOXED_BYTES || self.get_view().len() > MAX_ROW_COUNT
    }

    /// Prefetches the end of the table, where a search starts.
    #[inline]
    pub fn prefetch_index(&self) {
        self.bytes.rchunks(64).take(6).for_each(|line| prefetch(&raw const line[line.len() - 1]));
    }

    pub fn defragment_block(&mut self, relocator: &mut BlockRelocator) {
        relocator.visit_vec(&mut self.bytes);
    }

    #[inline]
    pub fn push_row(&mut self, items: &[Item]) {
        self.insert_row(self.get_view().len(), items);
    }

    /// Inserts a row before `row`. It must have as many `items` as the other rows.
    pub fn insert_row(&mut self, row: usize, items: &[Item]) {
        let (view, index) = (self.get_view(), row * items.len());
        let (row_count, [data, codes]) = (view.len(), view.locate_items(index..index));
        let tags_start = self.set_counts(row_count + 1, items.len()) - count_tags(row_count);
        if row_count >= MAX_UNTAGGED_ROWS {
            if row_count == MAX_UNTAGGED_ROWS {
                self.insert_first_tags(tags_start, items.len());
            }
            splice_bytes(&mut self.bytes, tags_start + row..tags_start + row, 1)[0] = compute_tag(items[0]);
        }
        self.replace_items([data, codes], items);
    }

    /// Inserts the tags of the [`MAX_UNTAGGED_ROWS`] rows whose codes end at `offset`.
    #[cold]
    fn insert_first_tags(&mut self, offset: usize, column_count: usize) {
        let (data, codes) = self.bytes[..offset].split_at(offset - MAX_UNTAGGED_ROWS * column_count);
        let mut tags = PackedItems { codes, data }.step_by(column_count).map(compute_tag);
        let tags: [u8; MAX_UNTAGGED_ROWS] = std::array::from_fn(|_| tags.next().unwrap_or(0));
        splice_bytes(&mut self.bytes, offset..offset, tags.len()).copy_from_slice(&tags);
    }

    /// Replaces the items of `row` that follow its key.
    #[inline]
    pub fn set_values(&mut self, row: usize, values: &[Item]) {
        let end = (row + 1) * (1 + values.len());
        self.replace_items(self.get_view().locate_items(end - values.len()..end), values);
    }

    /// Removes `rows`, which must be in bounds.
    pub fn remove_rows(&mut self, rows: Range<usize>) {
        let view = self.get_view();
        let (row_count, column_count) = (view.len(), view.get_column_count());
        if rows.len() == row_count {
            return self.bytes.clear();
        }
        let ranges = view.locate_items(rows.start * column_count..rows.end * column_count);
        let tags_end = self.set_counts(row_count - rows.len(), column_count);
        let tags_start = tags_end - count_tags(row_count);
        let keeps_tags = count_tags(row_count - rows.len()) > 0;
        let tags =
            if keeps_tags { tags_start + rows.start..tags_start + rows.end } else { tags_start..tags_end };
        splice_bytes(&mut self.bytes, tags, 0);
        self.replace_items(ranges, &[]);
        if self.is_boxed && self.bytes.len() < self.bytes.capacity() / 2 {
            self.bytes.shrink_to_fit();
        }
    }

    /// Returns whether a row had `key`.
    pub fn remove_key(&mut self, key: Item) -> bool {
        let row = self.get_view().find_row(key).map(|(row, _)| row);
        row.map(|row| self.remove_rows(row..row + 1)).is_some()
    }

    /// Writes the trailer, and returns its offset.
    #[inline]
    fn set_counts(&mut self, row_count: usize, column_count: usize) -> usize {
        let range = self.bytes.len().saturating_sub(TRAILER_BYTES)..self.bytes.len();
        let trailer = encode_trailer(row_count, column_count);
        splice_bytes(&mut self.bytes, range.clone(), TRAILER_BYTES).copy_from_slice(&trailer);
        range.start
    }

    /// Replaces the ranges that [`PackedView::locate_items`] returned.
    #[inline]
    fn replace_items(&mut self, [data, codes]: [Range<usize>; 2], items: &[Item]) {
        let mut data_bytes = 0;
        for (code, &item) in splice_bytes(&mut self.bytes, codes, items.len()).iter_mut().zip(items) {
            *code = encode_code(item);
            data_bytes += item.get_stored_bytes();
        }
        let mut data = splice_bytes(&mut self.bytes, data, data_bytes);
        for item in items {
            item.encode(data.split_off_mut(..item.get_stored_bytes()).expect("data_bytes includes the item"));
        }
        self.is_boxed |= self.bytes.len() > MAX_BYTES;
    }
}

/// Builds a table in linear time, whereas each [`PackedTable::push_row`] moves the codes and the tags.
#[derive(Default)]
pub struct PackedTableBuilder {
    data: Vec<u8>,
    codes: ArrayVec<u8, { MAX_ROW_COUNT << COLUMN_COUNT_BITS }>,
    tags: ArrayVec<u8, MAX_ROW_COUNT>,
}

impl PackedTableBuilder {
    /// Returns `None` if the rows so far do not fit in a table. The builder must then be discarded.
    #[inline]
    pub fn push_row(&mut self, items: &[Item]) -> Option<()> {
        self.tags.try_push(compute_tag(items[0])).ok()?;
        for &item in items {
            let (start, end) = (self.data.len(), self.data.len() + item.get_stored_bytes());
            (is_storable(item) && end <= MAX_BUILT_BYTES).then(|| self.codes.push(encode_code(item)))?;
            self.data.reserve(MAX_BYTES.saturating_sub(start));
            self.data.resize(end, 0);
            item.encode(&mut self.data[start..]);
        }
        Some(())
    }

    /// The table may be [oversized](PackedTable::is_oversized).
    pub fn build_table(&self) -> PackedTable {
        let row_count = self.tags.len();
        let Some(column_count) = self.codes.len().checked_div(row_count) else {
            return PackedTable::default();
        };
        let tags = &self.tags[..count_tags(row_count)];
        let bytes = [&self.data, &self.codes[..], tags, &encode_trailer(row_count, column_count)].concat();
        PackedTable { is_boxed: bytes.len() > MAX_BYTES, bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::item::generate_numeric_text;

    fn generate_text(rng: &mut Rng) -> Vec<u8> {
        let len = [0, 1, 5, usize::from(INTEGER_CODE_BASE) - 1][rng.usize(..4)];
        if rng.bool() { generate_numeric_text(rng) } else { vec![rng.u8(..); len] }
    }

    fn parse_row(row: &[Vec<u8>]) -> Vec<Item<'_>> {
        row.iter().map(|text| Item::parse(text)).collect()
    }

    #[test]
    fn packed_table_matches_model() {
        let mut rng = Rng::with_seed(1);
        for (column_count, max_row_count) in [(1, 3), (1, 12), (2, 12), (3, 12), (2, 100)] {
            let (mut table, mut model) = (PackedTable::default(), Vec::<Vec<Vec<u8>>>::new());
            for _ in 0..2000 {
                let row: Vec<_> = (0..column_count).map(|_| generate_text(&mut rng)).collect();
                let (items, start) = (parse_row(&row), rng.usize(..=model.len()));
                let (rows, index) =
                    (start..rng.usize(start..=model.len()), model.iter().position(|old| old[0] == row[0]));
                let (view, expected_items) = (table.get_view(), model[rows.clone()].concat());
                assert_eq!((view.len(), view.is_empty()), (model.len(), model.is_empty()));
                assert!(view.iter_items().eq(parse_row(&model.concat())));
                let mut builder = PackedTableBuilder::default();
                model.iter().for_each(|row| builder.push_row(&parse_row(row)).unwrap());
                assert_eq!(builder.build_table().bytes, table.bytes);
                let keys: std::collections::BTreeSet<_> = model.iter().map(|row| &row[0]).collect();
                assert_eq!(view.has_distinct_keys(), keys.len() == model.len());
                assert!(view.iter_rows(rows.clone()).rev().eq(parse_row(&expected_items).into_iter().rev()));
                let is_before = |key| model[..start].iter().any(|old| Some(Item::parse(&old[0])) == key);
                assert_eq!(view.partition_rows(|mut items| is_before(items.next())), start);
                assert_eq!(
                    view.find_row(items[0]).map(|(row, rest)| (row, rest.take(column_count).collect())),
                    index.map(|index| (index, parse_row(&model[index])))
                );
                if model.len() == max_row_count {
                    table.remove_rows(rows.clone());
                    model.drain(rows);
                } else if let Some(index) = index {
                    table.set_values(index, &items[1..]);
                    model[index] = row;
                } else {
                    table.insert_row(start, &items);
                    model.insert(start, row);
                }
            }
        }
    }
}
