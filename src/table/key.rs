//! The hash function of every table. It is seeded randomly at start-up, so clients cannot force bucket collisions.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::OnceLock;

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;

static SEEDS: OnceLock<(u64, SharedSeed)> = OnceLock::new();

fn expand_seed(seed: u64) -> (u64, SharedSeed) {
    (seed, SharedSeed::from_u64(!seed))
}

/// Sets the hash seed, for reproducible runs. Has no effect after the first hash has been computed.
pub fn set_hash_seed(seed: u64) {
    SEEDS.get_or_init(|| expand_seed(seed));
}

/// Bytes with their hash.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub hash: u64,
}

impl<'a> Key<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        let (seed, shared_seed) = SEEDS.get_or_init(|| expand_seed(RandomState::new().hash_one(())));
        let mut hasher = FoldHasher::with_seed(*seed, shared_seed);
        hasher.write(bytes);
        Self { bytes, hash: hasher.finish() }
    }

    /// A scan has visited this key once its cursor is greater than the returned position.
    pub fn get_scan_position(self) -> u64 {
        super::reverse_hash_bits(self.hash)
    }

    /// Compares keys of 8 to 32 bytes without calling `memcmp`.
    #[inline(always)]
    pub(super) fn equals_bytes(self, other: &[u8]) -> bool {
        fn are_ends_equal<const N: usize>(left: &[u8], right: &[u8]) -> bool {
            (left.first_chunk::<N>() == right.first_chunk()) & (left.last_chunk::<N>() == right.last_chunk())
        }
        match self.bytes.len() {
            len if len != other.len() => false,
            8..=16 => are_ends_equal::<8>(self.bytes, other),
            17..=32 => are_ends_equal::<16>(self.bytes, other),
            _ => self.bytes == other,
        }
    }
}
