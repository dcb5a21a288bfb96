//! Choosing keys to evict.
//!
//! Sampling random keys costs one cache miss for each key, and selects poor victims. Instead, segments are visited
//! round-robin: a segment is read sequentially, the sixteenth of its keys with the highest scores is evicted, and
//! the segment is compacted, which releases their memory.

use std::cmp::Reverse;

use fastrand::Rng;

use super::entry::Header;
use super::{AccessOptions, AccessPolicy, ChangeCause, Database, Keyspace, KeyspaceEvent, KeyspaceObserver};
use crate::config::{Config, EvictionOrder, EvictionPolicy};
use crate::table::{Key, NEVER, Record};

/// Segments are read until there are `MIN_CANDIDATES` candidates or `MAX_SEGMENTS` segments have been read.
const MIN_CANDIDATES: usize = 256;
const MAX_SEGMENTS: usize = 8;
const CANDIDATES_PER_VICTIM: usize = 16;
/// The number of keys sampled to choose the database to evict from.
const DATABASE_SAMPLE_COUNT: usize = 16;

struct Victim {
    key: Vec<u8>,
    /// The key is not evicted if `stamp` or `expire_at_ms` has changed since it was selected.
    stamp: u32,
    expire_at_ms: u64,
}

pub(super) struct Evictor {
    policy: EvictionPolicy,
    database_index: usize,
    /// Sorted by ascending score, so the next victim is last.
    victims: Vec<Victim>,
    /// The indexes of the victims' segments, which are compacted after the evictions.
    segments: Vec<usize>,
    rng: Rng,
}

impl Evictor {
    pub fn new(policy: EvictionPolicy) -> Self {
        Self { policy, database_index: 0, victims: Vec::new(), segments: Vec::new(), rng: Rng::with_seed(0) }
    }

    fn count_candidates(&self, database: &Database) -> usize {
        match self.policy {
            EvictionPolicy::Never => 0,
            EvictionPolicy::AllKeys(_) => database.len(),
            EvictionPolicy::Volatile(_) => database.get_volatile_count(),
        }
    }

    /// A record with a higher score is evicted earlier. Returns `None` if the record cannot be evicted.
    fn compute_score(&mut self, record: Record, access_policy: &AccessPolicy, now_ms: u64) -> Option<u64> {
        let stamp = Header::from_bytes(record.value).stamp;
        match self.policy {
            _ if Header::from_bytes(record.value).is_locked() => None,
            EvictionPolicy::Volatile(_) if record.expire_at_ms == NEVER => None,
            EvictionPolicy::Never => None,
            EvictionPolicy::AllKeys(order) | EvictionPolicy::Volatile(order) => match order {
                EvictionOrder::LeastRecent => access_policy.get_idle_ms(stamp, now_ms),
                EvictionOrder::LeastFrequent => access_policy.get_lfu_score(stamp, now_ms),
                EvictionOrder::ShortestTtl => Some(!record.expire_at_ms),
                EvictionOrder::Random => Some(self.rng.u64(..)),
            },
        }
    }

    /// Samples keys from all databases, and returns the index of the database with the highest-scoring key.
    fn choose_database(
        &mut self,
        databases: &[Database],
        access_policy: &AccessPolicy,
        now_ms: u64,
    ) -> Option<usize> {
        let counts: Vec<_> = databases.iter().map(|database| self.count_candidates(database)).collect();
        let total: usize = counts.iter().sum();
        if let Some(only_index) = counts.iter().position(|&count| count == total) {
            return (total > 0).then_some(only_index);
        }
        let sample_key = |_| {
            let mut rank = self.rng.usize(..total);
            let index =
                counts.iter().position(|&count| rank.checked_sub(count).map(|rest| rank = rest).is_none())?;
            let (_, record) = databases[index].table.choose_random(&mut self.rng)?;
            Some((self.compute_score(record, access_policy, now_ms), index))
        };
        (0..DATABASE_SAMPLE_COUNT)
            .filter_map(sample_key)
            .max_by_key(|(score, _)| *score)
            .map(|(_, index)| index)
    }

    fn choose_victims(&mut self, database: &mut Database, access_policy: &AccessPolicy, now_ms: u64) {
        let (table, mut candidates) = (&database.table, Vec::with_capacity(4 * MIN_CANDIDATES));
        let is_volatile_only = matches!(self.policy, EvictionPolicy::Volatile(_));
        let segment_indexes = (0..table.get_segment_count().min(4096)).map(|_| {
            database.eviction_cursor = (database.eviction_cursor + 1) % table.get_segment_count();
            database.eviction_cursor
        });
        for segment in segment_indexes
            .filter(|&segment| !is_volatile_only || table.may_have_volatile_records(segment))
            .take(MAX_SEGMENTS)
        {
            self.segments.push(segment);
            candidates.extend(
                table
                    .iter_segment(segment)
                    .filter_map(|record| Some((self.compute_score(record, access_policy, now_ms)?, record))),
            );
            if candidates.len() >= MIN_CANDIDATES {
                break;
            }
        }
        let count = candidates.len().div_ceil(CANDIDATES_PER_VICTIM);
        if count > 0 {
            candidates.select_nth_unstable_by_key(count - 1, |(score, _)| Reverse(*score));
        }
        candidates[..count].sort_unstable_by_key(|(score, _)| *score);
        self.victims.extend(candidates[..count].iter().map(|(_, Record { key, value, expire_at_ms })| {
            Victim { key: key.to_vec(), stamp: Header::from_bytes(value).stamp, expire_at_ms: *expire_at_ms }
        }));
    }
}

impl Keyspace {
    /// Creates an empty keyspace with the eviction policy and LFU settings of `config`.
    pub fn from_config(config: &Config) -> Self {
        let mut keyspace = Self::new(config.databases);
        keyspace.set_eviction_policy(config.maxmemory_policy, config.lfu_log_factor, config.lfu_decay_time);
        keyspace
    }

    pub fn set_eviction_policy(&mut self, policy: EvictionPolicy, log_factor: u32, decay_minutes: u32) {
        self.evictor = Evictor::new(policy);
        self.access_policy = match policy {
            EvictionPolicy::AllKeys(EvictionOrder::LeastFrequent)
            | EvictionPolicy::Volatile(EvictionOrder::LeastFrequent) => {
                AccessPolicy::Frequency { log_factor, decay_minutes, rng: Rng::with_seed(0) }
            }
            _ => AccessPolicy::Recency,
        };
    }

    /// Evicts one key, compacts one segment or selects victims. Returns false if the policy has no candidates.
    pub fn run_eviction_step(&mut self, observer: &mut dyn KeyspaceObserver, now_ms: u64) -> bool {
        let Self { evictor, databases, access_policy, stats, .. } = self;
        let index = evictor.database_index;
        if let Some(Victim { key: key_bytes, stamp, expire_at_ms }) = evictor.victims.pop() {
            let key = Key::new(&key_bytes);
            let is_unchanged = |record: &Record| {
                !Header::from_bytes(record.value).is_locked()
                    && Header::from_bytes(record.value).stamp == stamp
                    && record.expire_at_ms == expire_at_ms
            };
            if let Some((position, _)) =
                databases[index].table.find(key).filter(|(_, record)| is_unchanged(record))
            {
                stats.evicted_keys += 1;
                self.open_db(index, observer, now_ms, AccessOptions::default()).delete_key(
                    position,
                    key,
                    ChangeCause::Server,
                    KeyspaceEvent::EVICTED,
                );
            }
        } else if let Some(segment) = evictor.segments.pop() {
            databases[index].table.compact_segment(segment);
        } else {
            let Some(index) = evictor.choose_database(databases, access_policy, now_ms) else { return false };
            evictor.database_index = index;
            evictor.choose_victims(&mut databases[index], access_policy, now_ms);
        }
        true
    }
}
