//! The keys whose latest write is not durable yet, so that a reply that depends on one can wait for its AOF offset.
//!
//! A key is identified by its hash, in whichever database. A collision only causes a needless wait.

use std::mem;

use foldhash::HashMap;

/// A write to more keys, or a longer backlog, makes the readers of all keys wait.
const MAX_KEY_COUNT: usize = 64 * 1024;
const MAX_RETAINED_KEY_COUNT: usize = 4096;

#[derive(Default)]
struct Generation {
    offsets: HashMap<u64, u64>,
    latest_offset: u64,
}

/// The keys that a command has changed. Their offset is known when it ends.
#[derive(Default)]
pub struct ChangedKeys {
    hashes: Vec<u64>,
    includes_all: bool,
}

impl ChangedKeys {
    #[inline]
    pub fn add_key(&mut self, key_hash: u64) {
        if self.hashes.len() < MAX_KEY_COUNT {
            self.hashes.push(key_hash);
        } else {
            self.includes_all = true;
        }
    }

    pub fn add_all_keys(&mut self) {
        self.includes_all = true;
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty() && !self.includes_all
    }

    #[inline]
    pub fn clear(&mut self) {
        self.hashes.clear();
        self.includes_all = false;
    }
}

#[derive(Default)]
pub struct UncommittedKeys {
    /// Writes go to the first. The second is cleared when all of it is durable, so no entry is removed singly.
    generations: [Generation; 2],
    all_keys_offset: u64,
    latest_offset: u64,
    durable_offset: u64,
}

impl UncommittedKeys {
    /// Stands for the function libraries, which are written and read like one key.
    pub const LIBRARIES_HASH: u64 = 0;

    /// The changes to `keys` are durable once the AOF is, up to `log_offset`.
    pub fn add_keys(&mut self, keys: &ChangedKeys, log_offset: u64) {
        let generation = &mut self.generations[0];
        if keys.includes_all || generation.offsets.len() + keys.hashes.len() > MAX_KEY_COUNT {
            self.all_keys_offset = log_offset;
        } else {
            generation.offsets.extend(keys.hashes.iter().map(|&hash| (hash, log_offset)));
            generation.latest_offset = log_offset;
        }
        self.latest_offset = log_offset;
    }

    /// The offset of the latest write to a key. It may be durable already.
    pub fn get_key_offset(&self, key_hash: u64) -> u64 {
        let offset = self.generations.iter().find_map(|generation| generation.offsets.get(&key_hash));
        self.all_keys_offset.max(offset.copied().unwrap_or(0))
    }

    /// The offset of the latest write to any key. It may be durable already.
    pub fn get_latest_offset(&self) -> u64 {
        self.latest_offset
    }

    /// It stays true if the AOF fails later, so that reads of older writes continue.
    pub fn is_durable(&self, log_offset: u64) -> bool {
        log_offset <= self.durable_offset
    }

    #[inline]
    pub fn release_keys(&mut self, durable_offset: u64) {
        self.durable_offset = self.durable_offset.max(durable_offset);
        let [newer, older] = &mut self.generations;
        while older.latest_offset <= self.durable_offset && newer.latest_offset + older.latest_offset > 0 {
            older.offsets.clear();
            older.offsets.shrink_to(MAX_RETAINED_KEY_COUNT);
            older.latest_offset = 0;
            mem::swap(newer, older);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_keeps_its_latest_offset_until_that_is_durable() {
        let (mut keys, mut expected, mut rng) =
            (UncommittedKeys::default(), [0; 50], fastrand::Rng::with_seed(1));
        let mut durable_offset = 0;
        for log_offset in 1..5000 {
            let hash = rng.usize(..expected.len());
            keys.add_keys(&ChangedKeys { hashes: vec![hash as u64], includes_all: false }, log_offset);
            expected[hash] = log_offset;
            if rng.u8(..10) == 0 {
                durable_offset = rng.u64(durable_offset..=log_offset);
                keys.release_keys(durable_offset);
            }
            for (hash, offset) in (0..).zip(expected) {
                assert_eq!(keys.get_key_offset(hash).max(durable_offset), offset.max(durable_offset));
            }
        }
        keys.release_keys(5000);
        assert!(keys.generations.iter().all(|generation| generation.offsets.is_empty()));
    }

    #[test]
    fn write_to_more_keys_than_the_limit_affects_all_keys() {
        let (mut keys, mut changed_keys) = (UncommittedKeys::default(), ChangedKeys::default());
        (1..=MAX_KEY_COUNT as u64 + 1).for_each(|hash| changed_keys.add_key(hash));
        keys.add_keys(&changed_keys, 7);
        assert_eq!(keys.get_key_offset(u64::MAX), 7);
    }
}
