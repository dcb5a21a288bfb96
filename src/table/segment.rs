//! A small open-addressed table that owns its records. It is rebuilt completely when it is resized.

use std::mem;
use std::ops::RangeInclusive;

use super::bucket::{Bucket, LANE_COUNT, Location, TagSet, compute_tag};
use super::page::{PAGE_BYTES, Page};
use super::record::{self, NewRecord, RawRecord, Record, RecordMut};
use super::{Key, NEVER};
use crate::sys::alloc::round_to_size_class;
use crate::sys::block_relocator::BlockRelocator;
use crate::sys::memory::prefetch;

/// The limits on the mean number of used lanes in a bucket of sixteen: after a rebuild, and at any time.
const REBUILD_LOAD: usize = 10;
const MAX_LOAD: usize = 13;

const RECORD_WEIGHT: usize = 32;

/// Totals over the live records of a whole table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub record_count: usize,
    pub volatile_count: usize,
    pub page_bytes: usize,
    pub spilled_bytes: usize,
}

impl Usage {
    /// Estimates the cost of a rebuild: the bytes to copy, plus a fixed cost for each record.
    #[inline]
    pub fn get_weight(&self) -> usize {
        self.page_bytes + RECORD_WEIGHT * self.record_count
    }

    #[inline]
    fn apply_record(&mut self, raw: RawRecord, operation: fn(usize, usize) -> usize) {
        self.record_count = operation(self.record_count, 1);
        self.volatile_count = operation(self.volatile_count, usize::from(raw.get_expire_at_ms() != NEVER));
        self.page_bytes = operation(self.page_bytes, raw.as_bytes().len());
        self.spilled_bytes = operation(self.spilled_bytes, raw.get_spilled_bytes());
    }
}

/// A *lane index* is a bucket's index times [`LANE_COUNT`], plus a lane.
#[derive(Debug)]
#[repr(align(64))]
pub struct Segment {
    /// At least one bucket always has an empty lane, so every probe terminates.
    buckets: Box<[Bucket]>,
    pages: Vec<Page>,
    record_count: u32,
    /// Records and tombstones.
    used_lane_count: u32,
    live_bytes: u32,
    dead_bytes: u32,
    /// The expected final value of `live_bytes`, if known. New pages are then allocated at their full size.
    expected_bytes: u32,
    /// Whether a record may have spilled.
    has_spills: bool,
    /// The number of low hash bits that all records have in common.
    depth: u8,
}

/// Fills a whole size class of the allocator.
fn allocate_buckets(record_count: usize) -> Box<[Bucket]> {
    let bytes = round_to_size_class((record_count / REBUILD_LOAD + 1) * size_of::<Bucket>());
    vec![Bucket::default(); bytes / size_of::<Bucket>()].into()
}

#[inline]
fn get_home_index(buckets: &[Bucket], hash: u64) -> usize {
    ((hash >> 40) as usize * buckets.len()) >> 24
}

/// Adds `location` to the index, and returns whether it took an empty lane rather than a tombstone.
#[inline]
fn insert_location(buckets: &mut [Bucket], hash: u64, depth: u8, location: Location) -> bool {
    let mut index = get_home_index(buckets, hash);
    loop {
        if let Some(was_empty) = buckets[index].occupy_lane(compute_tag(hash, depth), location) {
            return was_empty;
        }
        index = if index + 1 == buckets.len() { 0 } else { index + 1 };
    }
}

/// Reading.
impl Segment {
    pub fn new(depth: u8, record_count: usize) -> Self {
        let buckets = allocate_buckets(record_count);
        Self {
            buckets,
            pages: Vec::new(),
            record_count: 0,
            used_lane_count: 0,
            live_bytes: 0,
            dead_bytes: 0,
            expected_bytes: 0,
            has_spills: false,
            depth,
        }
    }

    #[inline(always)]
    pub fn find(&self, key: Key) -> Option<(u32, Record<'_>)> {
        self.search(key).map(|(lane_index, _, raw)| (lane_index, raw.decode()))
    }

    #[inline(always)]
    fn search(&self, key: Key) -> Option<(u32, Location, RawRecord<'_>)> {
        self.search_by(
            key.hash,
            #[inline(always)]
            |raw| key.equals_bytes(raw.decode().key),
        )
    }

    #[inline(always)]
    pub fn search_by(
        &self,
        hash: u64,
        predicate: impl Fn(RawRecord) -> bool,
    ) -> Option<(u32, Location, RawRecord<'_>)> {
        let mut index = get_home_index(&self.buckets, hash);
        loop {
            let bucket = &self.buckets[index];
            for lane in bucket.match_tag(compute_tag(hash, self.depth)) {
                let location = bucket.get_location(lane);
                let raw = self.get_raw_record(location);
                if predicate(raw) {
                    return Some(((index * LANE_COUNT + lane) as u32, location, raw));
                }
            }
            if bucket.is_probe_end() {
                return None;
            }
            index = if index + 1 == self.buckets.len() { 0 } else { index + 1 };
        }
    }

    /// The assertion makes a stale `lane_index` memory-safe: an occupied lane always points to a live record.
    #[inline]
    fn get_location(&self, lane_index: u32) -> Location {
        let (bucket, lane) =
            (&self.buckets[lane_index as usize / LANE_COUNT], lane_index as usize % LANE_COUNT);
        assert!(bucket.is_occupied(lane), "RecordPosition used after its table changed");
        bucket.get_location(lane)
    }

    #[inline(always)]
    fn get_raw_record(&self, location: Location) -> RawRecord<'_> {
        self.pages[location.page].get_raw_record(location.offset)
    }

    #[inline]
    pub fn get_record(&self, lane_index: u32) -> Record<'_> {
        self.get_raw_record(self.get_location(lane_index)).decode()
    }

    #[inline]
    fn iter_raw_records(&self) -> impl Iterator<Item = RawRecord<'_>> {
        self.pages.iter().inspect(|page| page.prefetch_all()).flat_map(Page::iter_records).map(|(_, raw)| raw)
    }

    pub fn iter_records(&self) -> impl Iterator<Item = Record<'_>> {
        self.iter_raw_records().map(RawRecord::decode)
    }

    /// Visits the records whose next eight bits of scan position are in `prefixes`, and a few more, with their hashes.
    pub fn visit_prefixes<'a>(
        &'a self,
        prefixes: RangeInclusive<u8>,
        mut visit: impl FnMut(u64, Record<'a>),
    ) {
        let mut tags: TagSet = [false; _];
        prefixes.for_each(|prefix| tags[usize::from(compute_tag(prefix.reverse_bits().into(), 0))] = true);
        let mut locations = Vec::with_capacity(4 * LANE_COUNT);
        for bucket in &self.buckets {
            locations.extend(bucket.match_any_tag(&tags).map(|lane| bucket.get_location(lane)));
        }
        locations.iter().for_each(|location| _ = self.pages[location.page].prefetch(location.offset));
        for raw in locations.into_iter().map(|location| self.get_raw_record(location)) {
            visit(raw.get_hash(), raw.decode());
        }
    }

    pub fn get_depth(&self) -> u32 {
        self.depth.into()
    }

    pub fn choose_random(&self, rng: &mut fastrand::Rng) -> Option<u32> {
        let mut lane_indexes = std::iter::repeat_with(|| rng.usize(..self.buckets.len() * LANE_COUNT));
        let is_occupied =
            |lane_index: &usize| self.buckets[lane_index / LANE_COUNT].is_occupied(lane_index % LANE_COUNT);
        (self.record_count > 0).then(|| lane_indexes.find(is_occupied))?.map(|lane_index| lane_index as u32)
    }

    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: u64) {
        prefetch(self.buckets.as_ptr().wrapping_add(get_home_index(&self.buckets, hash)));
    }

    /// Passes to `visit` each location whose tag matches `hash`, or else the location for a new record. Returns the
    /// last bucket read.
    #[inline(always)]
    pub fn find_candidates<'a>(&'a self, hash: u64, mut visit: impl FnMut(&'a Page, usize)) -> &'a Bucket {
        let index = get_home_index(&self.buckets, hash);
        let mut bucket = &self.buckets[index];
        let mut lanes = bucket.match_tag(compute_tag(hash, self.depth));
        if lanes.is_empty() {
            if !bucket.is_probe_end() {
                bucket = self.buckets.get(index + 1).unwrap_or(&self.buckets[0]);
                lanes = bucket.match_tag(compute_tag(hash, self.depth));
            }
            if let Some(last) = self.pages.last().filter(|_| lanes.is_empty()) {
                visit(last, usize::MAX);
            }
        }
        for lane in lanes {
            let Location { page, offset } = bucket.get_location(lane);
            visit(&self.pages[page], offset);
        }
        bucket
    }

    pub fn len(&self) -> usize {
        self.record_count as usize
    }

    /// As [`Usage::get_weight`].
    #[inline]
    pub fn get_weight(&self) -> usize {
        self.live_bytes as usize + RECORD_WEIGHT * self.len()
    }

    pub fn get_earliest_expiry_ms(&self) -> u64 {
        self.pages.iter().map(|page| page.earliest_expiry_ms).fold(NEVER, u64::min)
    }
}

/// Writing.
impl Segment {
    #[inline]
    fn get_bytes_mut(&mut self, location: Location) -> &mut [u8] {
        &mut self.pages[location.page].bytes[location.offset..]
    }

    #[inline(always)]
    pub fn find_mut(&mut self, key: Key) -> Option<(u32, RecordMut<'_>)> {
        let (lane_index, location, _) = self.search(key)?;
        Some((lane_index, record::decode_mut(self.get_bytes_mut(location))))
    }

    #[inline(always)]
    pub fn get_record_mut(&mut self, lane_index: u32) -> RecordMut<'_> {
        record::decode_mut(self.get_bytes_mut(self.get_location(lane_index)))
    }

    #[inline]
    pub fn insert(&mut self, new_record: &NewRecord, usage: &mut Usage) {
        if self.used_lane_count as usize >= self.buckets.len() * MAX_LOAD {
            self.rebuild_index(self.len());
        }
        let location = self.append_record(new_record.get_page_bytes(), new_record.expire_at_ms, |page| {
            new_record.write_to(page)
        });
        self.index_record(new_record.key.hash, location);
        self.add_to_usage(location, usage);
    }

    #[inline]
    pub fn replace(&mut self, lane_index: u32, new_record: &NewRecord, usage: &mut Usage) {
        let old_location = self.get_location(lane_index);
        let RecordMut { value, expire_at_ms } = record::decode_mut(self.get_bytes_mut(old_location));
        if value.len() == new_record.get_value_len()
            && (expire_at_ms == NEVER) == (new_record.expire_at_ms == NEVER)
        {
            let (first, second) = value.split_at_mut(new_record.value[0].len());
            first.copy_from_slice(new_record.value[0]);
            second.copy_from_slice(new_record.value[1]);
            if expire_at_ms != new_record.expire_at_ms {
                self.overwrite_expiry(old_location, new_record.expire_at_ms);
            }
        } else {
            self.discard_record(old_location, usage, record::free_record);
            let new_location = if self.try_reuse_space(old_location, new_record) {
                old_location
            } else {
                self.append_record(new_record.get_page_bytes(), new_record.expire_at_ms, |page| {
                    new_record.write_to(page)
                })
            };
            self.relocate_record(lane_index, new_location, usage);
        }
    }

    /// Writes `new_record` over the dead records at `location`, if it fits. A value whose size fluctuates then causes no
    /// compaction.
    fn try_reuse_space(&mut self, location: Location, new_record: &NewRecord) -> bool {
        let page = &mut self.pages[location.page];
        let is_written = record::overwrite_dead_records(&mut page.bytes[location.offset..], new_record);
        if is_written {
            page.earliest_expiry_ms = page.earliest_expiry_ms.min(new_record.expire_at_ms);
            self.live_bytes += new_record.get_page_bytes() as u32;
            self.dead_bytes -= new_record.get_page_bytes() as u32;
        }
        is_written
    }

    pub fn set_expiry(&mut self, lane_index: u32, expire_at_ms: u64, usage: &mut Usage) {
        let old_location = self.get_location(lane_index);
        match (self.get_raw_record(old_location).get_expire_at_ms() != NEVER, expire_at_ms != NEVER) {
            (false, false) => {}
            (true, true) => self.overwrite_expiry(old_location, expire_at_ms),
            _ => {
                let copy = self.get_raw_record(old_location).copy_with_expiry(expire_at_ms);
                self.discard_record(old_location, usage, record::mark_dead);
                let new_location =
                    self.append_record(copy.len(), expire_at_ms, |page| page.extend_from_slice(&copy));
                self.relocate_record(lane_index, new_location, usage);
            }
        }
    }

    pub fn remove(&mut self, lane_index: u32, usage: &mut Usage) {
        self.discard_record(self.get_location(lane_index), usage, record::free_record);
        self.used_lane_count -= u32::from(
            self.buckets[lane_index as usize / LANE_COUNT].free_lane(lane_index as usize % LANE_COUNT),
        );
        self.record_count -= 1;
    }

    pub fn take_expired(&mut self, now_ms: u64, visit: impl FnMut(Record)) {
        if let Some(page) = self.pages.iter_mut().min_by_key(|page| page.earliest_expiry_ms) {
            page.take_expired(now_ms, visit);
        }
    }

    #[inline]
    fn overwrite_expiry(&mut self, location: Location, expire_at_ms: u64) {
        record::overwrite_expiry(self.get_bytes_mut(location), expire_at_ms);
        let earliest_expiry_ms = &mut self.pages[location.page].earliest_expiry_ms;
        *earliest_expiry_ms = expire_at_ms.min(*earliest_expiry_ms);
    }

    /// Appends a record of `len` bytes to the last page, or to a new page.
    #[inline]
    fn append_record(&mut self, len: usize, expire_at_ms: u64, write: impl FnOnce(&mut Vec<u8>)) -> Location {
        if !self.pages.last().is_some_and(|page| page.has_capacity_for(len)) {
            let remaining_bytes = self.expected_bytes.saturating_sub(self.live_bytes) as usize;
            self.pages.reserve_exact(1 + remaining_bytes / PAGE_BYTES);
            self.pages.push(Page::with_capacity(len + remaining_bytes));
        }
        let index = self.pages.len() - 1;
        let page = &mut self.pages[index];
        let location = Location { page: index, offset: page.bytes.len() };
        page.reserve(len);
        write(&mut page.bytes);
        page.earliest_expiry_ms = page.earliest_expiry_ms.min(expire_at_ms);
        self.live_bytes += len as u32;
        location
    }

    #[inline]
    fn index_record(&mut self, hash: u64, location: Location) {
        self.used_lane_count += u32::from(insert_location(&mut self.buckets, hash, self.depth, location));
        self.record_count += 1;
    }

    #[inline]
    fn relocate_record(&mut self, lane_index: u32, location: Location, usage: &mut Usage) {
        self.buckets[lane_index as usize / LANE_COUNT]
            .set_location(lane_index as usize % LANE_COUNT, location);
        self.add_to_usage(location, usage);
    }

    #[inline]
    fn add_to_usage(&mut self, location: Location, usage: &mut Usage) {
        let raw = self.get_raw_record(location);
        usage.apply_record(raw, usize::wrapping_add);
        self.has_spills |= raw.get_spilled_bytes() > 0;
    }

    #[inline]
    fn discard_record(&mut self, location: Location, usage: &mut Usage, mark_dead: fn(&mut [u8])) {
        let raw = self.get_raw_record(location);
        let len = raw.as_bytes().len() as u32;
        usage.apply_record(raw, usize::wrapping_sub);
        self.live_bytes -= len;
        mark_dead(self.get_bytes_mut(location));
        // A short-lived key or a growing value is often the newest record, whose space is free at once.
        let is_last_page = location.page + 1 == self.pages.len();
        match &mut self.pages[location.page].bytes {
            bytes if is_last_page && location.offset + len as usize == bytes.len() => {
                bytes.truncate(location.offset)
            }
            _ => self.dead_bytes += len,
        }
    }
}

/// Rebuilding.
impl Segment {
    #[inline]
    pub fn needs_compaction(&self) -> bool {
        self.dead_bytes > self.live_bytes / 6 + 512
    }

    /// Reserves capacity for a total of `record_count` records and `bytes` bytes.
    pub fn reserve(&mut self, record_count: usize, bytes: usize) {
        self.rebuild_index(record_count.max(self.len()));
        self.expected_bytes = bytes as u32;
    }

    /// Builds a new index for `record_count` records, with spare capacity. The records do not move.
    #[cold]
    fn rebuild_index(&mut self, record_count: usize) {
        self.buckets = allocate_buckets(record_count);
        self.used_lane_count = self.record_count;
        for (index, page) in self.pages.iter().enumerate() {
            page.prefetch_all();
            for (offset, raw) in page.iter_records() {
                insert_location(
                    &mut self.buckets,
                    raw.get_hash(),
                    self.depth,
                    Location { page: index, offset },
                );
            }
        }
    }

    #[cold]
    pub fn compact(&mut self) {
        let old = mem::replace(self, Self::new(self.depth, self.len()));
        self.fill_from([old]);
    }

    pub fn merge_from(&mut self, sibling: Self) {
        let old = mem::replace(self, Self::new(self.depth - 1, self.len() + sibling.len()));
        self.fill_from([old, sibling]);
    }

    fn fill_from<const N: usize>(&mut self, sources: [Self; N]) {
        self.expected_bytes = sources.iter().map(|source| source.live_bytes).sum();
        for source in sources {
            self.has_spills |= source.has_spills;
            source.drain(|raw| self.insert_raw_record(raw, raw.get_hash()));
        }
    }

    /// Moves the records whose next hash bit is set into a new segment.
    pub fn split(&mut self) -> Self {
        let bit = 1 << self.depth;
        let half = || Self::new(self.depth + 1, self.len() / 2);
        let mut halves = [half(), half()];
        for half in &mut halves {
            (half.has_spills, half.expected_bytes) = (self.has_spills, self.live_bytes / 2);
        }
        mem::replace(self, Self::new(0, 0)).drain(|raw| {
            let hash = raw.get_hash();
            halves[usize::from(hash & bit != 0)].insert_raw_record(raw, hash);
        });
        let [retained, moved] = halves;
        *self = retained;
        moved
    }

    /// Passes each record to `visit`, which takes ownership of the record's spill.
    #[inline]
    fn drain(mut self, mut visit: impl FnMut(RawRecord)) {
        for page in mem::take(&mut self.pages) {
            page.prefetch_all();
            page.iter_records().for_each(|(_, raw)| visit(raw));
        }
    }

    #[inline]
    fn insert_raw_record(&mut self, raw: RawRecord, hash: u64) {
        if self.used_lane_count as usize >= self.buckets.len() * MAX_LOAD {
            self.rebuild_index(self.len());
        }
        let bytes = raw.as_bytes();
        let location =
            self.append_record(bytes.len(), raw.get_expire_at_ms(), |page| page.extend_from_slice(bytes));
        self.index_record(hash, location);
    }
}

impl Clone for Segment {
    fn clone(&self) -> Self {
        let mut copy = Self { buckets: self.buckets.clone(), pages: self.pages.clone(), ..*self };
        copy.visit_records_if_spilled(record::duplicate_spill);
        copy
    }
}

/// Defragmentation and deallocation.
impl Segment {
    pub fn defragment_blocks(&mut self, relocator: &mut BlockRelocator) {
        relocator.visit_slice(&mut self.buckets);
        relocator.visit_vec(&mut self.pages);
        self.pages.iter_mut().for_each(|page| relocator.visit_vec(&mut page.bytes));
        self.visit_records_if_spilled(|bytes| record::defragment_spill(bytes, relocator));
    }

    fn visit_records_if_spilled(&mut self, mut visit: impl FnMut(&mut [u8])) {
        for page in self.pages.iter_mut().filter(|_| self.has_spills) {
            let mut offset = 0;
            while offset < page.bytes.len() {
                visit(&mut page.bytes[offset..]);
                offset += page.get_raw_record(offset).as_bytes().len();
            }
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.visit_records_if_spilled(record::free_record);
    }
}
