//! Prefetching for upcoming lookups. A *probe* is a table and a hash.
//!
//! A lookup is a chain of four dependent loads. Each load is issued for a whole group of probes before the next
//! load, so that their cache misses overlap.

use std::ptr;

use arrayvec::ArrayVec;

use super::Table;
use super::page::Page;
use crate::sys::memory::prefetch;

/// The best number of lookups to prefetch together.
pub const PREFETCH_GROUP_SIZE: usize = 32;

/// The addresses that one lookup will probably read. They are only prefetched, so they may be stale.
#[derive(Clone, Copy, Debug, Default)]
pub struct PrefetchAddresses {
    segment: usize,
    bucket: usize,
    page: usize,
    record: usize,
}

impl PrefetchAddresses {
    /// A group exceeds the L1 cache and its TLB, so this prefetches one lookup's addresses again just before it runs.
    #[inline(always)]
    pub fn prefetch_again(&self) {
        for address in [self.segment, self.bucket, self.page, self.record, self.record + 63] {
            prefetch(ptr::without_provenance::<u8>(address));
        }
    }
}

impl Table {
    pub fn prefetch(probes: &[(&Table, u64)]) {
        Self::prefetch_buckets(probes.iter().copied());
        Self::prefetch_records(probes.iter().copied(), &mut []);
    }

    #[inline(always)]
    pub fn prefetch_buckets<'a>(probes: impl Iterator<Item = (&'a Table, u64)>) {
        probes.for_each(|(table, hash)| table.segments[table.get_segment_index(hash)].prefetch_bucket(hash));
    }

    /// Reads the buckets, so `prefetch_buckets` should have run some time earlier. Fills one element of `addresses`
    /// for each probe, up to `addresses.len()`.
    #[inline(always)]
    pub fn prefetch_records<'a>(
        probes: impl Iterator<Item = (&'a Table, u64)>,
        addresses: &mut [PrefetchAddresses],
    ) {
        let mut candidates = ArrayVec::<(&Page, usize, usize), { 4 * PREFETCH_GROUP_SIZE }>::new();
        let prefetch_candidates = |candidates: &[(&Page, usize, usize)],
                                   addresses: &mut [PrefetchAddresses]| {
            for &(page, offset, probe_index) in candidates {
                let record = page.prefetch(offset).addr();
                if let Some(probe_addresses) = addresses.get_mut(probe_index) {
                    (probe_addresses.page, probe_addresses.record) = (ptr::from_ref(page).addr(), record);
                }
            }
        };
        for (probe_index, (table, hash)) in probes.enumerate() {
            let segment = &table.segments[table.get_segment_index(hash)];
            let bucket = segment.find_candidates(
                hash,
                #[inline(always)]
                |page, offset| {
                    prefetch(page);
                    candidates.try_push((page, offset, probe_index)).ok();
                },
            );
            if let Some(probe_addresses) = addresses.get_mut(probe_index) {
                (probe_addresses.segment, probe_addresses.bucket) =
                    (ptr::from_ref(segment).addr(), ptr::from_ref(bucket).addr());
            }
            if candidates.len() >= 3 * PREFETCH_GROUP_SIZE {
                prefetch_candidates(&candidates, addresses);
                candidates.clear();
            }
        }
        prefetch_candidates(&candidates, addresses);
    }
}
