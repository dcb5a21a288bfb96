//! A few kilobytes of contiguous records.

use super::NEVER;
use super::record::{RawRecord, Record};
use crate::sys::memory::prefetch;

/// The allocator fits only fifteen 4096-byte blocks in 64 KiB. This size wastes the least memory.
pub const PAGE_BYTES: usize = 3584;

#[derive(Debug)]
#[repr(align(32))]
pub struct Page {
    pub bytes: Vec<u8>,
    /// A lower bound on the earliest expiry time of the page's live records.
    pub earliest_expiry_ms: u64,
}

impl Page {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(Self::round_capacity(bytes)), earliest_expiry_ms: NEVER }
    }

    /// Rounds `bytes` up to one of a few sizes, so that the allocator can reuse every freed block.
    fn round_capacity(bytes: usize) -> usize {
        if bytes <= 1024 {
            bytes.next_power_of_two().max(128)
        } else {
            bytes.next_multiple_of(1024).min(PAGE_BYTES)
        }
    }

    #[inline]
    pub fn has_capacity_for(&self, bytes: usize) -> bool {
        self.bytes.len() + bytes <= PAGE_BYTES
    }

    #[inline]
    pub fn reserve(&mut self, bytes: usize) {
        let required_bytes = self.bytes.len() + bytes;
        if required_bytes > self.bytes.capacity() {
            self.bytes.reserve_exact(Self::round_capacity(required_bytes) - self.bytes.len());
        }
    }

    #[inline(always)]
    pub fn get_raw_record(&self, offset: usize) -> RawRecord<'_> {
        RawRecord::from_prefix(&self.bytes[offset..])
    }

    /// Returns the live records with their offsets.
    #[inline]
    pub fn iter_records(&self) -> impl Iterator<Item = (usize, RawRecord<'_>)> {
        let mut next_offset = 0;
        let all_records = std::iter::from_fn(move || {
            let offset = next_offset;
            let raw = (offset < self.bytes.len()).then(|| self.get_raw_record(offset))?;
            next_offset += raw.as_bytes().len();
            Some((offset, raw))
        });
        all_records.filter(|(_, raw)| raw.is_live())
    }

    /// Prefetches the two cache lines of a small record at `offset`, which is clamped to the end of the page.
    #[inline]
    pub fn prefetch(&self, offset: usize) -> *const u8 {
        let start = self.bytes.as_ptr().wrapping_add(offset.min(self.bytes.len()));
        prefetch(start);
        prefetch(start.wrapping_add(63));
        start
    }

    /// Each record's offset depends on the previous record, so iteration alone cannot overlap its cache misses.
    #[inline]
    pub fn prefetch_all(&self) {
        self.bytes.chunks(64).for_each(|line| prefetch(line.as_ptr()));
    }

    pub fn take_expired(&mut self, now_ms: u64, mut visit: impl FnMut(Record)) {
        self.prefetch_all();
        let mut earliest_expiry_ms = NEVER;
        for (_, raw) in self.iter_records() {
            match raw.get_expire_at_ms() {
                expire_at_ms if expire_at_ms <= now_ms && expire_at_ms != NEVER => visit(raw.decode()),
                expire_at_ms => earliest_expiry_ms = earliest_expiry_ms.min(expire_at_ms),
            }
        }
        self.earliest_expiry_ms = earliest_expiry_ms;
    }
}

impl Clone for Page {
    fn clone(&self) -> Self {
        let mut copy =
            Self { earliest_expiry_ms: self.earliest_expiry_ms, ..Self::with_capacity(self.bytes.len()) };
        copy.bytes.extend_from_slice(&self.bytes);
        copy
    }
}
