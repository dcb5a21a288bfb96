//! One cache line of a segment's index: sixteen hash tags, and the location of each tag's record.

use std::num::NonZeroU16;

pub const LANE_COUNT: usize = 16;

const EMPTY: u8 = 0;
/// A lane that was freed while its bucket was full, so a probe must continue to the next bucket.
const TOMBSTONE: u8 = 1;

/// A tag is the eight hash bits after the `depth` bits that select the segment. They come next in scan order, so a scan
/// can select its records by their tags.
#[inline]
pub fn compute_tag(hash: u64, depth: u8) -> u8 {
    ((hash >> depth) as u8).max(TOMBSTONE + 1)
}

/// For each tag, whether it is in the set.
pub type TagSet = [bool; 256];

/// A record's page index and its offset in the page, stored in twelve bits each.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub page: usize,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub struct Bucket {
    tags: [u8; LANE_COUNT],
    locations: [[u8; 3]; LANE_COUNT],
}

/// A set of a bucket's lanes.
#[derive(Clone, Copy)]
pub struct LaneMask(u16);

impl LaneMask {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl Iterator for LaneMask {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let lanes = NonZeroU16::new(self.0)?;
        self.0 &= self.0 - 1;
        Some(lanes.trailing_zeros() as usize)
    }
}

impl Bucket {
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn match_tag(&self, tag: u8) -> LaneMask {
        use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_load_si128, _mm_movemask_epi8, _mm_set1_epi8};
        // SAFETY: every x86-64 has SSE2, and `tags` is sixteen bytes at the start of an aligned struct.
        let lanes = unsafe {
            _mm_movemask_epi8(_mm_cmpeq_epi8(
                _mm_load_si128(self.tags.as_ptr().cast()),
                _mm_set1_epi8(tag as i8),
            ))
        };
        LaneMask(lanes as u16)
    }

    #[cfg(not(target_arch = "x86_64"))]
    #[inline]
    pub fn match_tag(&self, tag: u8) -> LaneMask {
        LaneMask((0..LANE_COUNT).fold(0, |lanes, lane| lanes | u16::from(self.tags[lane] == tag) << lane))
    }

    #[inline]
    pub fn match_any_tag(&self, tags: &TagSet) -> LaneMask {
        LaneMask(self.tags.iter().rfold(0, |lanes, &tag| lanes << 1 | u16::from(tags[usize::from(tag)])))
    }

    /// Whether a probe ends at this bucket, because no record has overflowed from it into the next bucket.
    #[inline]
    pub fn is_probe_end(&self) -> bool {
        !self.match_tag(EMPTY).is_empty()
    }

    #[inline]
    pub fn is_occupied(&self, lane: usize) -> bool {
        self.tags[lane] > TOMBSTONE
    }

    #[inline]
    pub fn get_location(&self, lane: usize) -> Location {
        let [low, middle, high] = self.locations[lane];
        let packed = u32::from_le_bytes([low, middle, high, 0]) as usize;
        Location { page: packed >> 12, offset: packed & 0xfff }
    }

    #[inline]
    pub fn set_location(&mut self, lane: usize, location: Location) {
        // A segment of 4,096 pages would require the hash function to overload one segment by a factor of hundreds.
        assert!(location.page < 1 << 12);
        let [low, middle, high, _] = ((location.page << 12 | location.offset) as u32).to_le_bytes();
        self.locations[lane] = [low, middle, high];
    }

    /// Occupies a free lane, and returns whether it was `EMPTY` rather than a tombstone. Returns `None` if the
    /// bucket is full.
    #[inline]
    pub fn occupy_lane(&mut self, tag: u8, location: Location) -> Option<bool> {
        let lane = LaneMask(self.match_tag(EMPTY).0 | self.match_tag(TOMBSTONE).0).next()?;
        let was_empty = self.tags[lane] == EMPTY;
        self.tags[lane] = tag;
        self.set_location(lane, location);
        Some(was_empty)
    }

    /// Frees `lane`, and returns whether it became `EMPTY` rather than a tombstone.
    #[inline]
    pub fn free_lane(&mut self, lane: usize) -> bool {
        let is_empty = self.is_probe_end();
        self.tags[lane] = if is_empty { EMPTY } else { TOMBSTONE };
        is_empty
    }
}
