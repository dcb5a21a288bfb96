//! The slot array: one 64-bit word for each caching slot.
//!
//! A slot that needs more than one [word](super::word) spills into a table. Keys with the same slot and fingerprint
//! are indistinguishable, so they share their readers, which are removed only when the last of those keys is
//! released. An item counts as one tracked entry, plus one for each *sharer* word. The sum over the array equals
//! the number of tracked entries.

use std::io;

use super::Handle;
use super::reader_sets::{MAX_LISTED_READERS, ReaderSets};
use super::word::SlotWord;
use crate::sys::memory::{MappedWords, prefetch};
use crate::table::{Key, Table};

const SLOT_BITS: u32 = 24;

/// A key's CRC-64/NVME.
#[derive(Clone, Copy, Debug)]
pub struct KeyDigest(u64);

impl KeyDigest {
    #[inline]
    pub fn from_key(key: &[u8]) -> Self {
        let mut crc = crc64fast_nvme::Digest::new();
        crc.write(key);
        Self(crc.sum64())
    }

    /// Returns the key's caching slot.
    pub fn get_slot(self) -> u32 {
        self.0 as u32 & ((1 << SLOT_BITS) - 1)
    }

    #[inline]
    fn get_fingerprint(self) -> u8 {
        (self.0 >> SLOT_BITS) as u8
    }
}

pub struct SlotArray {
    array: MappedWords,
    spilled: Table,
    sets: ReaderSets,
    registration_count: usize,
    scratch: Vec<[u8; 8]>,
}

/// A slot's words, in the encoding of the spill table.
type EncodedWords = Vec<[u8; 8]>;

fn decode_word(bytes: &[u8; 8]) -> SlotWord {
    SlotWord(u64::from_ne_bytes(*bytes))
}

fn encode_word(word: SlotWord) -> [u8; 8] {
    word.0.to_ne_bytes()
}

/// Returns the key of an item in [`ReaderSets`].
fn encode_set_key(index: usize, fingerprint: u8) -> [u8; 4] {
    ((index as u32) << 8 | u32::from(fingerprint)).to_ne_bytes()
}

impl SlotArray {
    /// The array uses at most an eighth of `memory_limit_bytes`. In a smaller array, several slots share a word.
    pub fn new(memory_limit_bytes: Option<usize>) -> io::Result<Self> {
        let max_len = memory_limit_bytes.map_or(usize::MAX, |limit| limit / 8 / size_of::<u64>());
        Self::with_len(1 << max_len.max(1024).ilog2().min(SLOT_BITS))
    }

    /// Returns an empty array of the same length.
    pub fn create_empty(&self) -> io::Result<Self> {
        Self::with_len(self.array.len())
    }

    fn with_len(len: usize) -> io::Result<Self> {
        Ok(Self {
            array: MappedWords::new(len)?,
            spilled: Table::default(),
            sets: ReaderSets::default(),
            registration_count: 0,
            scratch: Vec::new(),
        })
    }

    pub fn get_array_bytes(&self) -> usize {
        size_of_val(&self.array[..])
    }

    pub fn get_spilled_bytes(&self) -> usize {
        self.spilled.get_size_bytes() + self.sets.get_size_bytes()
    }

    pub fn get_registration_count(&self) -> usize {
        self.registration_count
    }

    #[inline]
    fn get_index(&self, digest: KeyDigest) -> usize {
        digest.0 as usize & (self.array.len() - 1)
    }

    #[inline]
    pub fn prefetch(&self, digest: KeyDigest) {
        prefetch(&self.array[self.get_index(digest)]);
    }

    /// Adds `reader` to the item of `digest`. `is_new_entry` means that the key's entry was not tracked before.
    #[inline]
    pub fn add_reader(&mut self, digest: KeyDigest, reader: Handle, is_new_entry: bool) {
        let (index, fingerprint) = (self.get_index(digest), digest.get_fingerprint());
        let word = match SlotWord(self.array[index]) {
            SlotWord::EMPTY => Some(SlotWord::without_readers(fingerprint)),
            word => Some(word).filter(|word| !is_new_entry && word.is_reader_list_for(fingerprint)),
        };
        if word.is_some_and(|word| word.contains(reader)) {
            return;
        }
        let is_added = match word.and_then(|word| word.with_reader(reader)) {
            Some(word) => {
                self.array[index] = word.0;
                true
            }
            None => self.update_slot(index, |words, sets| {
                if is_new_entry && words.iter().any(|word| is_in_item(word, fingerprint)) {
                    words.push(encode_word(SlotWord::new_sharer(fingerprint)));
                }
                add_to_item(words, sets, index, fingerprint, reader)
            }),
        };
        self.registration_count += usize::from(is_added);
    }

    /// Releases one entry of the item of `digest`, and appends the item's readers to `readers`.
    #[inline]
    pub fn release_entry(&mut self, digest: KeyDigest, readers: &mut Vec<Handle>) {
        let (index, fingerprint, old_len) = (self.get_index(digest), digest.get_fingerprint(), readers.len());
        let word = SlotWord(self.array[index]);
        let is_item_removed = if word.is_reader_list_for(fingerprint) {
            readers.extend(word.iter_readers());
            self.array[index] = SlotWord::EMPTY.0;
            true
        } else {
            self.update_slot(index, |words, sets| {
                let set_key = encode_set_key(index, fingerprint);
                let set_key = words
                    .contains(&encode_word(SlotWord::new_set_marker(fingerprint)))
                    .then(|| Key::new(&set_key));
                readers.extend(set_key.into_iter().flat_map(|key| sets.list_readers(key)));
                readers.extend(
                    words
                        .iter()
                        .map(decode_word)
                        .filter(|word| word.is_reader_list_for(fingerprint))
                        .flat_map(SlotWord::iter_readers),
                );
                let sharer_index =
                    words.iter().position(|word| decode_word(word) == SlotWord::new_sharer(fingerprint));
                match sharer_index {
                    Some(sharer_index) => drop(words.swap_remove(sharer_index)),
                    None => {
                        set_key.into_iter().for_each(|key| _ = sets.remove_set(key));
                        words.retain(|word| !is_in_item(word, fingerprint));
                    }
                }
                sharer_index.is_none()
            })
        };
        self.registration_count -= if is_item_removed { readers.len() - old_len } else { 0 };
    }

    /// Removes `reader` from every item in the slot of `digest`, after the reader was sent an invalidation of the
    /// whole slot.
    pub fn remove_reader_from_slot(&mut self, digest: KeyDigest, reader: Handle) {
        // In a smaller array, the word also serves other slots, which the reader still caches.
        if self.array.len() == 1 << SLOT_BITS {
            self.remove_readers(
                digest,
                |existing| existing != reader,
                |sets, set_key| usize::from(sets.remove_reader(set_key, reader)),
            );
        }
    }

    /// Filters the readers of every item in the slot of `digest`. Returns whether the item of `digest` still has
    /// readers.
    pub fn retain_readers(&mut self, digest: KeyDigest, keep: impl Fn(Handle) -> bool) -> bool {
        self.remove_readers(digest, &keep, |sets, set_key| sets.retain_readers(set_key, &keep))
    }

    /// `filter_set` applies the same filter to a set as `keep` does to a list, and returns the number of readers
    /// removed.
    fn remove_readers(
        &mut self,
        digest: KeyDigest,
        keep: impl Fn(Handle) -> bool,
        filter_set: impl Fn(&mut ReaderSets, Key) -> usize,
    ) -> bool {
        let (index, mut removed_count, mut has_readers) = (self.get_index(digest), 0, false);
        self.update_slot(index, |words, sets| {
            for word in words {
                let previous = decode_word(word);
                if let Some(fingerprint) = previous.get_marked_fingerprint() {
                    let set_key = encode_set_key(index, fingerprint);
                    removed_count += filter_set(sets, Key::new(&set_key));
                    has_readers |=
                        fingerprint == digest.get_fingerprint() && sets.has_readers(Key::new(&set_key));
                } else {
                    let retained = previous.retain(&keep);
                    removed_count += previous.iter_readers().count() - retained.iter_readers().count();
                    has_readers |= retained.is_reader_list_for(digest.get_fingerprint())
                        && retained.iter_readers().next().is_some();
                    *word = encode_word(retained);
                }
            }
        });
        self.registration_count -= removed_count;
        has_readers
    }

    fn update_slot<T>(
        &mut self,
        index: usize,
        update: impl FnOnce(&mut EncodedWords, &mut ReaderSets) -> T,
    ) -> T {
        let index_bytes = (index as u32).to_le_bytes();
        let key = Key::new(&index_bytes[..3]);
        let (words, old_word) = (&mut self.scratch, SlotWord(self.array[index]));
        words.clear();
        match old_word {
            SlotWord::EMPTY => {}
            SlotWord::SPILLED => {
                words.extend(self.spilled.get(key).expect("a spilled slot has a record").value.as_chunks().0)
            }
            word => words.push(encode_word(word)),
        }
        let result = update(words, &mut self.sets);
        let new_word = if words.len() > 1 {
            SlotWord::SPILLED
        } else {
            words.first().map_or(SlotWord::EMPTY, decode_word)
        };
        if new_word == SlotWord::SPILLED {
            self.spilled.put(key, words.as_flattened());
        } else if old_word == SlotWord::SPILLED {
            self.spilled.remove(key);
        }
        self.array[index] = new_word.0;
        result
    }
}

fn is_in_item(word: &[u8; 8], fingerprint: u8) -> bool {
    decode_word(word).is_reader_list_for(fingerprint)
        || decode_word(word) == SlotWord::new_set_marker(fingerprint)
}

/// Returns whether `reader` is new to the item.
fn add_to_item(
    words: &mut EncodedWords,
    sets: &mut ReaderSets,
    index: usize,
    fingerprint: u8,
    reader: Handle,
) -> bool {
    let (set_key, marker) =
        (encode_set_key(index, fingerprint), encode_word(SlotWord::new_set_marker(fingerprint)));
    if words.contains(&marker) {
        return sets.insert(Key::new(&set_key), reader);
    }
    let iter_reader_words =
        || words.iter().map(decode_word).enumerate().filter(|(_, word)| word.is_reader_list_for(fingerprint));
    if iter_reader_words().any(|(_, word)| word.contains(reader)) {
        return false;
    }
    match iter_reader_words()
        .rev()
        .find_map(|(word_index, word)| Some((word_index, word.with_reader(reader)?)))
    {
        Some((word_index, word)) => words[word_index] = encode_word(word),
        // A word holds three readers, unless their handles fit the bitmap form.
        None if iter_reader_words().count() * 3 >= MAX_LISTED_READERS => {
            for listed in iter_reader_words().flat_map(|(_, word)| word.iter_readers()).chain([reader]) {
                sets.insert(Key::new(&set_key), listed);
            }
            words.retain(|word| !is_in_item(word, fingerprint));
            words.push(marker);
        }
        None => words.extend(SlotWord::without_readers(fingerprint).with_reader(reader).map(encode_word)),
    }
    true
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    #[test]
    fn slot_is_low_24_bits_of_crc() {
        for (key, slot) in [("123456789", 7_968_904), ("foo", 11_406_594), ("user:1000", 15_814_861)] {
            assert_eq!(KeyDigest::from_key(key.as_bytes()).get_slot(), slot);
        }
    }

    #[test]
    fn digest_collisions_lose_no_reader() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut slots, mut model) =
            (SlotArray::new(Some(0)).unwrap(), BTreeMap::<u64, BTreeSet<Handle>>::new());
        // Three slots, three fingerprints, and two keys for each pair.
        let digest = |key: u64| KeyDigest((key % 3) | (key / 3 % 3) << SLOT_BITS);
        for step in 0..40_000 {
            let key = rng.u64(..18);
            // In the second half, lists grow long enough to become sets.
            if rng.u8(..if step < 20_000 { 8 } else { 200 }) > 0 {
                let reader = Handle(if rng.bool() { rng.u32(..60) } else { rng.u32(..200_000) });
                slots.add_reader(digest(key), reader, !model.contains_key(&key));
                model.entry(key).or_default().insert(reader);
            } else if let Some(expected) = model.remove(&key) {
                let mut readers = Vec::new();
                slots.release_entry(digest(key), &mut readers);
                assert!(expected.iter().all(|reader| readers.contains(reader)));
            }
        }
        model.keys().for_each(|&key| slots.release_entry(digest(key), &mut Vec::new()));
        assert!(slots.array.iter().all(|&word| word == 0) && slots.spilled.is_empty());
        assert_eq!((slots.get_registration_count(), slots.sets.get_size_bytes()), (0, 0));
    }
}
