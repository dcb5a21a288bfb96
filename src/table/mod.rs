//! The hash table of the keyspace and of every large collection: bytes to bytes, with optional expiry times.
//!
//! ```text
//! hash ─► segment ─► bucket (one cache line: 16 tags, 16 locations) ─► record in a page of 3.5 KB
//! ```
//!
//! The table is a list of small *segments*, and grows by splitting one of them at a time, in a fixed
//! order (linear hashing). No step touches more than one or two segments, however large the table is.
//!
//! A segment stores its records contiguously in its own pages. So a record needs no allocation, pointer or size
//! rounding; a table of millions of records is freed with thousands of deallocations; and rebuilding a segment,
//! which happens when a seventh of its bytes are dead, also defragments it.
//!
//! Each page stores its earliest expiry time, and a tree orders the segments by their earliest expiry times. This
//! expiry index needs no memory for each key.

mod bucket;
mod bytes_map;
mod chunked_vec;
mod key;
mod min_tree;
mod multimap;
mod page;
mod prefetch;
mod record;
mod segment;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::sys::block_relocator::BlockRelocator;
pub use bytes_map::BytesMap;
use chunked_vec::ChunkedVec;
pub use key::{Key, set_hash_seed};
use min_tree::MinTree;
pub use multimap::MultiMap;
pub use prefetch::{PREFETCH_GROUP_SIZE, PrefetchAddresses};
use record::NewRecord;
pub use record::{Record, RecordMut};
use segment::{Segment, Usage};

/// The expiry time of a record that does not expire. Expiry times are Unix times in milliseconds.
pub const NEVER: u64 = u64::MAX;

/// The bounds on the mean [`Usage::get_weight`] of a segment. Rebuilding a segment takes about 10 µs.
const SPLIT_WEIGHT: usize = 48 * 1024;
const MERGE_WEIGHT: usize = SPLIT_WEIGHT / 3;

/// Keys inserted or removed in scan order concentrate in a few segments while the mean weight stays low. Above this
/// weight, nearly empty segments are split early, until the split order reaches the overloaded segment.
const OVERLOAD_WEIGHT: usize = 3 * SPLIT_WEIGHT;
const MAX_RESIZES_PER_CHANGE: usize = 8;

/// The number of records from which [`Table::reserve`] can estimate the mean record size.
pub const SAMPLE_RECORD_COUNT: usize = 2048;

/// Scan cursors are positions in this range.
const SCAN_POSITION_COUNT: u64 = 1 << 32;

/// Converts a hash to a scan position, or a scan position to hash bits.
fn reverse_hash_bits(hash: u64) -> u64 {
    u64::from((hash as u32).reverse_bits())
}

/// The position of a record. Any change to the table invalidates it, except through [`Table::get_record_mut`].
#[derive(Clone, Copy, Debug)]
pub struct RecordPosition {
    segment_index: u32,
    lane_index: u32,
}

#[derive(Debug)]
pub struct Table {
    segments: ChunkedVec<Segment>,
    /// The hash bits that select a segment: the segment count rounded up to a power of two, minus one.
    mask: usize,
    usage: Usage,
    /// For each segment, a lower bound on its earliest expiry time.
    expiry_index: MinTree,
}

impl Default for Table {
    fn default() -> Self {
        let mut segments = ChunkedVec::default();
        segments.push(Segment::new(0, 0));
        Self { segments, mask: 0, usage: Usage::default(), expiry_index: MinTree::default() }
    }
}

impl Clone for Table {
    fn clone(&self) -> Self {
        let mut segments = ChunkedVec::default();
        self.segments.iter().for_each(|segment| segments.push(segment.clone()));
        Self { segments, mask: self.mask, usage: self.usage, expiry_index: self.expiry_index.clone() }
    }
}

/// Reading.
impl Table {
    #[inline]
    pub fn len(&self) -> usize {
        self.usage.record_count
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the number of records that have an expiry time.
    pub fn get_volatile_count(&self) -> usize {
        self.usage.volatile_count
    }

    /// Returns an estimate of the memory used, in constant time.
    pub fn get_size_bytes(&self) -> usize {
        const INDEX_BYTES_PER_RECORD: usize = 6;
        self.segments.len() * size_of::<Segment>()
            + self.usage.record_count * INDEX_BYTES_PER_RECORD
            + self.usage.page_bytes
            + self.usage.spilled_bytes
    }

    #[inline]
    fn get_segment_index(&self, hash: u64) -> usize {
        let index = hash as usize & self.mask;
        // A segment that does not exist yet is still part of the segment that it will be split from.
        std::hint::select_unpredictable(index < self.segments.len(), index, index & (self.mask >> 1))
    }

    #[inline(always)]
    pub fn find(&self, key: Key) -> Option<(RecordPosition, Record<'_>)> {
        let segment_index = self.get_segment_index(key.hash);
        let (lane_index, record) = self.segments[segment_index].find(key)?;
        Some((RecordPosition { segment_index: segment_index as u32, lane_index }, record))
    }

    /// Finds a record without its key. `predicate` receives the hash and record of each candidate for `hash`.
    #[inline]
    pub fn find_by(
        &self,
        hash: u64,
        predicate: impl Fn(u64, Record) -> bool,
    ) -> Option<(RecordPosition, Record<'_>)> {
        let segment_index = self.get_segment_index(hash);
        let (lane_index, _, raw) =
            self.segments[segment_index].search_by(hash, |raw| predicate(raw.get_hash(), raw.decode()))?;
        Some((RecordPosition { segment_index: segment_index as u32, lane_index }, raw.decode()))
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<Record<'_>> {
        self.find(key).map(|(_, record)| record)
    }

    #[inline]
    pub fn get_record(&self, position: RecordPosition) -> Record<'_> {
        self.segments[position.segment_index as usize].get_record(position.lane_index)
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.segments.iter().flat_map(Segment::iter_records)
    }

    /// Returns a random record, with a nearly uniform distribution.
    pub fn choose_random(&self, rng: &mut fastrand::Rng) -> Option<(RecordPosition, Record<'_>)> {
        while !self.is_empty() {
            let segment_index = self.get_segment_index(rng.u64(..));
            if let Some(lane_index) = self.segments[segment_index].choose_random(rng) {
                let position = RecordPosition { segment_index: segment_index as u32, lane_index };
                return Some((position, self.get_record(position)));
            }
        }
        None
    }

    /// Returns up to `count` distinct random records.
    pub fn sample(&self, count: usize, rng: &mut fastrand::Rng) -> Vec<Record<'_>> {
        if count > self.len() / 8 {
            return rng.choose_multiple(self.iter(), count.min(self.len()));
        }
        let mut seen = foldhash::HashSet::default();
        let samples = std::iter::from_fn(|| self.choose_random(rng));
        let distinct = samples
            .filter(|(position, _)| count == 1 || seen.insert((position.segment_index, position.lane_index)));
        distinct.take(count).map(|(_, record)| record).collect()
    }

    /// Visits about `count` records from `cursor`, and returns the next cursor, or 0 at the end.
    ///
    /// A record's scan position is its hash with the bits reversed, so each segment covers one range of positions,
    /// and a record that exists for a whole scan is visited exactly once, however the table changes.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Record<'a>)) -> u64 {
        let (mut next_cursor, mut remaining_count) = (cursor, count.max(1));
        while next_cursor < SCAN_POSITION_COUNT && remaining_count > 0 {
            // Segment sizes can differ greatly, so the range is computed from each segment's record count.
            let index = self.get_segment_index(reverse_hash_bits(next_cursor));
            let (width, record_count) =
                (SCAN_POSITION_COUNT >> self.segments[index].get_depth(), self.segments[index].len());
            let end = if remaining_count >= record_count {
                SCAN_POSITION_COUNT
            } else {
                next_cursor + (width * remaining_count as u64).div_ceil(record_count as u64)
            };
            let stop = self.scan_range(next_cursor..end, &mut visit).min(end);
            let visited_count = ((stop - next_cursor) * record_count as u64).div_ceil(width) as usize;
            (next_cursor, remaining_count) = (stop, remaining_count.saturating_sub(visited_count.max(1)));
        }
        if next_cursor < SCAN_POSITION_COUNT { next_cursor } else { 0 }
    }

    /// [`scan`](Self::scan) to the end of one segment. This is the fastest way to scan a whole table.
    pub fn scan_segment<'a>(&'a self, cursor: u64, visit: impl FnMut(Record<'a>)) -> u64 {
        self.scan_range(cursor..SCAN_POSITION_COUNT, visit) % SCAN_POSITION_COUNT
    }

    /// Visits the records in `positions` of the segment that contains `positions.start`. Returns the segment's end
    /// position.
    fn scan_range<'a>(&'a self, positions: Range<u64>, mut visit: impl FnMut(Record<'a>)) -> u64 {
        let index = self.get_segment_index(reverse_hash_bits(positions.start));
        let start = reverse_hash_bits(index as u64);
        let (segment, depth) = (&self.segments[index], self.segments[index].get_depth());
        let end = start + (SCAN_POSITION_COUNT >> depth);
        if positions.start <= start && end <= positions.end {
            segment.iter_records().for_each(visit);
        } else {
            let bounds =
                [(positions.start - start) << depth, ((positions.end.min(end) - start) << depth) - 1];
            let [first, last] = bounds.map(|bound| (bound >> (u32::BITS - u8::BITS)) as u8);
            segment.visit_prefixes(first..=last, |hash, record| {
                if positions.contains(&reverse_hash_bits(hash)) {
                    visit(record);
                }
            });
        }
        end
    }
}

/// Writing. A value is passed as two slices, which are stored concatenated.
impl Table {
    #[inline(always)]
    pub fn get_record_mut(&mut self, position: RecordPosition) -> RecordMut<'_> {
        self.segments[position.segment_index as usize].get_record_mut(position.lane_index)
    }

    #[inline(always)]
    pub fn find_mut(&mut self, key: Key) -> Option<(RecordPosition, RecordMut<'_>)> {
        let segment_index = self.get_segment_index(key.hash);
        let (lane_index, record) = self.segments[segment_index].find_mut(key)?;
        Some((RecordPosition { segment_index: segment_index as u32, lane_index }, record))
    }

    /// Adds a key that is not in the table.
    #[inline]
    pub fn insert(&mut self, key: Key, value: [&[u8]; 2], expire_at_ms: u64) {
        let index = self.get_segment_index(key.hash);
        self.segments[index].insert(&NewRecord { key, value, expire_at_ms }, &mut self.usage);
        self.maintain_segment(index, expire_at_ms);
    }

    /// Returns a table that is sized for `record_count` records, whose keys and values total `payload_bytes`.
    pub fn with_capacity(record_count: usize, payload_bytes: usize) -> Self {
        let mut table = Self::default();
        table.reserve_records(
            record_count,
            record::estimate_page_bytes(payload_bytes.div_ceil(record_count.max(1))),
        );
        table
    }

    /// Sizes the table for `additional_count` more records of the current mean size, so that inserting them
    /// rebuilds no segment. Takes time linear in the table size.
    pub fn reserve(&mut self, additional_count: usize) {
        self.reserve_records(self.len() + additional_count, self.usage.page_bytes / self.len().max(1));
    }

    fn reserve_records(&mut self, record_count: usize, record_bytes: usize) {
        let usage = Usage { record_count, page_bytes: record_count * record_bytes, ..self.usage };
        // Add a margin of 1/16. Otherwise an underestimated record size would split nearly every segment.
        while self.segments.len() * SPLIT_WEIGHT < usage.get_weight() + usage.get_weight() / 16 {
            self.split_segment();
        }
        for index in 0..self.segments.len() {
            let segment_record_count = record_count >> self.segments[index].get_depth();
            self.segments[index].reserve(segment_record_count, segment_record_count * record_bytes);
        }
    }

    /// Sets the value and expiry time of the record at `position`, whose key must be `key`.
    #[inline]
    pub fn replace(&mut self, position: RecordPosition, key: Key, value: [&[u8]; 2], expire_at_ms: u64) {
        let index = position.segment_index as usize;
        self.segments[index].replace(
            position.lane_index,
            &NewRecord { key, value, expire_at_ms },
            &mut self.usage,
        );
        self.maintain_segment(index, expire_at_ms);
    }

    /// Inserts or replaces a record, with no expiry time. Returns whether `key` is new.
    #[inline]
    pub fn put(&mut self, key: Key, value: &[u8]) -> bool {
        self.put_with_expiry(key, value, NEVER)
    }

    #[inline]
    pub fn put_with_expiry(&mut self, key: Key, value: &[u8], expire_at_ms: u64) -> bool {
        let position = self.find(key).map(|(position, _)| position);
        match position {
            Some(position) => self.replace(position, key, [value, &[]], expire_at_ms),
            None => self.insert(key, [value, &[]], expire_at_ms),
        }
        position.is_none()
    }

    pub fn set_expiry(&mut self, position: RecordPosition, expire_at_ms: u64) {
        let index = position.segment_index as usize;
        self.segments[index].set_expiry(position.lane_index, expire_at_ms, &mut self.usage);
        self.maintain_segment(index, expire_at_ms);
    }

    pub fn remove_at(&mut self, position: RecordPosition) {
        let index = position.segment_index as usize;
        self.segments[index].remove(position.lane_index, &mut self.usage);
        if self.segments[index].needs_compaction() {
            self.segments[index].compact();
        }
        for _ in 0..MAX_RESIZES_PER_CHANGE {
            if !self.is_sparse() {
                break;
            }
            self.merge_segments();
        }
    }

    /// For removing a large part of the table. The memory is not released until
    /// [`run_maintenance`](Self::run_maintenance).
    pub fn remove_without_compaction(&mut self, position: RecordPosition) {
        self.segments[position.segment_index as usize].remove(position.lane_index, &mut self.usage);
    }

    /// Runs all pending merges, compactions and splits. Takes time linear in the table size.
    pub fn run_maintenance(&mut self) {
        while self.is_sparse() {
            self.merge_segments();
        }
        (0..self.segments.len()).for_each(|index| self.maintain_segment(index, NEVER));
    }

    /// Returns whether `key` existed.
    pub fn remove(&mut self, key: Key) -> bool {
        let position = self.find(key).map(|(position, _)| position);
        position.map(|position| self.remove_at(position)).is_some()
    }

    /// Updates the expiry index, and compacts or splits if needed, after a change to the segment at `index`.
    #[inline]
    fn maintain_segment(&mut self, index: usize, expire_at_ms: u64) {
        if expire_at_ms != NEVER {
            self.expiry_index.set_if_lower(index, expire_at_ms);
        }
        if self.segments[index].needs_compaction() {
            self.segments[index].compact();
        }
        if self.usage.get_weight() > self.segments.len() * SPLIT_WEIGHT {
            self.split_segment();
        } else if self.segments[index].get_weight() > OVERLOAD_WEIGHT {
            (0..MAX_RESIZES_PER_CHANGE).for_each(|_| self.split_segment());
        }
    }

    #[inline]
    fn is_sparse(&self) -> bool {
        let last = self.segments.len() - 1;
        let pair_weight =
            || self.segments[last].get_weight() + self.segments[last & (self.mask >> 1)].get_weight();
        self.usage.get_weight() < last * MERGE_WEIGHT && pair_weight() <= 2 * SPLIT_WEIGHT
    }

    #[cold]
    fn split_segment(&mut self) {
        let new_index = self.segments.len();
        if new_index > self.mask {
            self.mask = self.mask * 2 + 1;
        }
        let old_index = new_index & (self.mask >> 1);
        let sibling = self.segments[old_index].split();
        self.segments.push(sibling);
        self.reindex_expiry(old_index);
        self.reindex_expiry(new_index);
    }

    #[cold]
    fn merge_segments(&mut self) {
        let last = self.segments.pop().expect("a merge requires at least two segments");
        let removed_index = self.segments.len();
        let merged_index = removed_index & (self.mask >> 1);
        if removed_index == (self.mask >> 1) + 1 {
            self.mask >>= 1;
        }
        self.segments[merged_index].merge_from(last);
        self.expiry_index.set(removed_index, NEVER);
        self.reindex_expiry(merged_index);
    }
}

/// Access by segment, for eviction. A change to the table can invalidate a segment index.
impl Table {
    pub fn get_segment_count(&self) -> usize {
        self.segments.len()
    }

    pub fn iter_segment(&self, index: usize) -> impl Iterator<Item = Record<'_>> {
        self.segments[index].iter_records()
    }

    pub fn may_have_volatile_records(&self, index: usize) -> bool {
        self.expiry_index.get(index) != NEVER
    }

    /// Defragments the segment at `index`, if it exists. Returns the next index. Every [`RecordPosition`] stays valid.
    pub fn defragment_blocks(&mut self, index: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        if index == 0 {
            self.segments.defragment_blocks(relocator);
        }
        if index < self.segments.len() {
            self.segments[index].defragment_blocks(relocator);
        }
        Some(index + 1).filter(|&next| next < self.segments.len())
    }

    /// Releases the memory of the dead records in the segment at `index`, if that segment still exists.
    pub fn compact_segment(&mut self, index: usize) {
        if index < self.segments.len() {
            self.segments[index].compact();
            self.reindex_expiry(index);
        }
    }
}

/// Expiry.
impl Table {
    /// Returns a lower bound on the earliest expiry time, or [`NEVER`].
    #[inline]
    pub fn get_next_expiry_ms(&self) -> u64 {
        self.expiry_index.get_min()
    }

    /// Scans the page with the [earliest expiry time](Self::get_next_expiry_ms), and passes to `visit` its records
    /// that expire at or before `now_ms`. They leave the expiry index, so the caller must remove them or set their
    /// expiry times again. The page may have no such record, if its earliest expiry time has since changed.
    pub fn take_expired(&mut self, now_ms: u64, visit: impl FnMut(Record)) {
        if self.get_next_expiry_ms() <= now_ms {
            let index = self.expiry_index.find_min_index();
            self.segments[index].take_expired(now_ms, visit);
            self.reindex_expiry(index);
        }
    }

    fn reindex_expiry(&mut self, index: usize) {
        self.expiry_index.set(index, self.segments[index].get_earliest_expiry_ms());
    }
}
