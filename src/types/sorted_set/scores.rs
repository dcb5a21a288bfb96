//! The table from member to score, which holds the only copy of each member.
//!
//! Records move, so the tree cannot point to them. It identifies a member by a [`MemberHandle`] instead, which has
//! enough bits of the member's hash to find the record.

use arrayvec::ArrayVec;

use super::ScoredMember;
use crate::sys::block_relocator::BlockRelocator;
use crate::table::{Key, NEVER, Record, RecordPosition, Table};

const SCORE_BYTES: usize = 8;

/// Encodes `score` in big-endian order without trailing zero bytes, of which a small integer has many.
#[inline]
pub fn encode_score(score: f64) -> ArrayVec<u8, SCORE_BYTES> {
    let mut bytes = ArrayVec::from(score.to_be_bytes());
    bytes.truncate(SCORE_BYTES - score.to_bits().trailing_zeros() as usize / 8);
    bytes
}

#[inline]
pub fn decode_score(encoded: &[u8]) -> f64 {
    let bytes = encoded.iter().zip((0..SCORE_BYTES).rev());
    f64::from_bits(bytes.fold(0, |bits, (&byte, byte_index)| bits | u64::from(byte) << (8 * byte_index)))
}

#[inline]
pub fn decode_record(record: Record<'_>) -> ScoredMember<'_> {
    (record.key, decode_score(record.value))
}

/// A member's hash, with a *collision index* in a byte that no table of a feasible size uses.
///
/// The index is 0 unless another member of the set has the same other 56 bits. In that case the record also stores
/// the index, after a full-length score. So a handle identifies exactly one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberHandle(u64);

impl MemberHandle {
    #[inline]
    fn new(hash: u64, collision_index: u8) -> Self {
        Self(hash & !(0xff << 24) | u64::from(collision_index) << 24)
    }

    #[inline]
    fn from_record(hash: u64, record: Record) -> Self {
        Self::new(hash, record.value.get(SCORE_BYTES).copied().unwrap_or(0))
    }
}

/// The tree's entry for one member.
#[derive(Clone, Copy, Debug)]
pub struct TreeEntry {
    pub score: f64,
    pub handle: MemberHandle,
}

#[derive(Clone, Debug, Default)]
pub struct ScoreTable(Table);

impl ScoreTable {
    /// Returns an empty table that is sized for `members`.
    pub fn with_capacity_for(members: &[ScoredMember]) -> Self {
        let payload_bytes =
            members.iter().map(|&(member, score)| member.len() + encode_score(score).len()).sum();
        Self(Table::with_capacity(members.len(), payload_bytes))
    }

    pub fn defragment_blocks(&mut self, segment: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        self.0.defragment_blocks(segment, relocator)
    }

    #[inline]
    pub fn get_table(&self) -> &Table {
        &self.0
    }

    #[inline]
    pub fn find(&self, member: Key) -> Option<(RecordPosition, TreeEntry)> {
        let (position, record) = self.0.find(member)?;
        Some((
            position,
            TreeEntry {
                score: decode_score(record.value),
                handle: MemberHandle::from_record(member.hash, record),
            },
        ))
    }

    #[inline]
    fn resolve_handle(&self, handle: MemberHandle) -> Option<(RecordPosition, Record<'_>)> {
        self.0.find_by(handle.0, |hash, record| MemberHandle::from_record(hash, record) == handle)
    }

    #[inline]
    pub fn get_member(&self, entry: &TreeEntry) -> &[u8] {
        self.resolve_handle(entry.handle).expect("every entry has a record").1.key
    }

    /// Prefetches the records of `entries`, so that the cache misses of their lookups overlap.
    #[inline]
    pub fn prefetch<'a>(&self, entries: impl Iterator<Item = &'a TreeEntry> + Clone) {
        let probes = entries.map(|entry| (&self.0, entry.handle.0));
        Table::prefetch_buckets(probes.clone());
        Table::prefetch_records(probes, &mut []);
    }

    /// Adds `member`, which must not be in the table.
    pub fn insert(&mut self, member: Key, score: f64) -> TreeEntry {
        let collision_index = (0..=u8::MAX).find(|&collision_index| {
            self.resolve_handle(MemberHandle::new(member.hash, collision_index)).is_none()
        });
        let collision_index =
            collision_index.expect("a keyed hash does not give 256 members the same 56 bits");
        match collision_index {
            0 => self.0.insert(member, [&encode_score(score), &[]], NEVER),
            _ => self.0.insert(member, [&score.to_be_bytes(), &[collision_index]], NEVER),
        }
        TreeEntry { score, handle: MemberHandle::new(member.hash, collision_index) }
    }

    /// The stored score never shrinks, so that updates rarely move a record.
    pub fn set_score(&mut self, position: RecordPosition, member: Key, score: f64) {
        let (encoded, stored) = (encode_score(score), self.0.get_record_mut(position).value);
        if encoded.len() <= stored.len() {
            stored.iter_mut().zip(score.to_be_bytes()).for_each(|(old, new)| *old = new);
        } else {
            self.0.replace(position, member, [&encoded, &[]], NEVER);
        }
    }

    pub fn remove_at(&mut self, position: RecordPosition) {
        self.0.remove_at(position);
    }

    pub fn remove(&mut self, entry: &TreeEntry, remove_at: fn(&mut Table, RecordPosition)) {
        let (position, _) = self.resolve_handle(entry.handle).expect("every entry has a record");
        remove_at(&mut self.0, position);
    }

    pub fn run_maintenance(&mut self) {
        self.0.run_maintenance();
    }
}
