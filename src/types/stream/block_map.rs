//! An ordered map of sorted arrays. A plain B-tree allocates a whole node for one entry, and stays half empty if keys
//! are inserted in ascending order, as IDs are.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::{iter, mem};

const MAX_BLOCK_LEN: usize = if cfg!(test) { 4 } else { 64 };

/// Entries sorted by key.
type Block<K, V> = Vec<(K, V)>;

/// `K::default()` must be the least key.
#[derive(Clone, Debug)]
pub enum BlockMap<K, V> {
    Single(Block<K, V>),
    Multiple(Box<BlockTree<K, V>>),
}

#[derive(Clone, Debug)]
pub struct BlockTree<K, V> {
    /// Non-empty blocks. Each block's key is less than or equal to the key of its first entry.
    blocks: BTreeMap<K, Block<K, V>>,
    len: usize,
}

impl<K, V> BlockMap<K, V> {
    pub const EMPTY: Self = Self::Single(Vec::new());
}

impl<K, V> Default for BlockMap<K, V> {
    fn default() -> Self {
        Self::EMPTY
    }
}

fn create_range_through<Q: ?Sized>(key: &Q) -> (Bound<&Q>, Bound<&Q>) {
    (Unbounded, Included(key))
}

fn search_block<K: Borrow<Q>, V, Q: Ord + ?Sized>(block: &[(K, V)], key: &Q) -> Result<usize, usize> {
    block.binary_search_by(|(other, _)| other.borrow().cmp(key))
}

/// Returns the previous value of `key`.
fn insert_into_block<K: Ord, V>(block: &mut Block<K, V>, key: K, value: V) -> Option<V> {
    let is_last = block.last().is_none_or(|(last, _)| key > *last);
    match if is_last { Err(block.len()) } else { search_block(block, &key) } {
        Ok(index) => Some(mem::replace(&mut block[index].1, value)),
        Err(index) => {
            if block.len() == block.capacity() {
                // `Vec` would start with a capacity of 4.
                block.reserve_exact((block.len() + 1).next_power_of_two() - block.len());
            }
            block.insert(index, (key, value));
            None
        }
    }
}

fn remove_from_block<K: Borrow<Q>, V, Q: Ord + ?Sized>(block: &mut Block<K, V>, key: &Q) -> Option<V> {
    let (_, value) = block.remove(search_block(block, key).ok()?);
    if block.len() < block.capacity() / 4 {
        block.shrink_to(2 * block.len());
    }
    Some(value)
}

impl<K: Ord + Clone + Default, V> BlockMap<K, V> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Single(block) => block.len(),
            Self::Multiple(tree) => tree.len,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the only block that can contain `key`.
    fn find_block<Q: Ord + ?Sized>(&self, key: &Q) -> &[(K, V)]
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Single(block) => block,
            Self::Multiple(tree) => tree
                .blocks
                .range::<Q, _>(create_range_through(key))
                .next_back()
                .map_or(&[], |(_, block)| block),
        }
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let block = self.find_block(key);
        Some(&block[search_block(block, key).ok()?].1)
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let block = match self {
            Self::Single(block) => block,
            Self::Multiple(tree) => tree.blocks.range_mut::<Q, _>(create_range_through(key)).next_back()?.1,
        };
        let index = search_block(block, key).ok()?;
        Some(&mut block[index].1)
    }

    pub fn get_last_key(&self) -> Option<&K> {
        let block = match self {
            Self::Single(block) => block,
            Self::Multiple(tree) => tree.blocks.last_key_value()?.1,
        };
        block.last().map(|(key, _)| key)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &(K, V)> {
        let mut entries = self.iter_from(K::default());
        (0..self.len()).map(move |_| entries.next().expect("the map has len entries"))
    }

    pub fn iter_from(&self, start: K) -> impl Iterator<Item = &(K, V)> {
        let first = self.find_block(&start);
        let first = &first[first.partition_point(|(key, _)| *key < start)..];
        let later_blocks = match self {
            Self::Single(_) => Default::default(),
            Self::Multiple(tree) => tree.blocks.range((Excluded(start), Unbounded)),
        };
        iter::chain(first, later_blocks.flat_map(|(_, block)| block))
    }

    /// Returns the previous value of `key`.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        match self {
            Self::Single(block) if block.len() < MAX_BLOCK_LEN => insert_into_block(block, key, value),
            Self::Single(block) => {
                let (len, blocks) = (block.len(), [(K::default(), mem::take(block))].into());
                *self = Self::Multiple(Box::new(BlockTree { blocks, len }));
                self.insert(key, value)
            }
            Self::Multiple(tree) => {
                let previous = tree.insert(key, value);
                tree.len += usize::from(previous.is_none());
                previous
            }
        }
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let tree = match self {
            Self::Single(block) => return remove_from_block(block, key),
            Self::Multiple(tree) => tree,
        };
        let (block_key, block) = tree.blocks.range_mut::<Q, _>(create_range_through(key)).next_back()?;
        let value = remove_from_block(block, key)?;
        tree.len -= 1;
        if block.is_empty() {
            let block_key = block_key.clone();
            tree.blocks.remove::<K>(&block_key);
        }
        if tree.blocks.len() == 1 {
            *self = Self::Single(tree.blocks.pop_first()?.1);
        }
        Some(value)
    }
}

impl<K: Ord + Clone + Default, V> BlockTree<K, V> {
    /// Returns the previous value of `key`. Does not update `len`.
    fn insert(&mut self, key: K, value: V) -> Option<V> {
        let is_last =
            self.blocks.last_key_value().and_then(|(_, block)| block.last()).is_some_and(|last| key > last.0);
        let (block_key, block) = match self.blocks.range_mut::<K, _>(create_range_through(&key)).next_back() {
            None => (K::default(), vec![(key, value)]),
            Some((_, block)) if block.len() < MAX_BLOCK_LEN => return insert_into_block(block, key, value),
            Some(_) if is_last => (key.clone(), vec![(key, value)]),
            Some((_, block)) => {
                let upper_half = block.split_off(MAX_BLOCK_LEN / 2);
                self.blocks.insert(upper_half[0].0.clone(), upper_half);
                return self.insert(key, value);
            }
        };
        self.blocks.insert(block_key, block);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_map_matches_model() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (key_count, steps_per_key) in [(9, u64::MAX), (100, 100)] {
            let (mut map, mut model) = (BlockMap::default(), BTreeMap::new());
            for step in 0..10_000 {
                let key = step / steps_per_key + rng.u64(..key_count);
                assert_eq!(map.get(&key), model.get(&key));
                assert_eq!(map.get_mut(&key), model.get_mut(&key));
                match rng.bool() {
                    true => assert_eq!(map.insert(key, step), model.insert(key, step)),
                    false => assert_eq!(map.remove(&key), model.remove(&key)),
                }
                assert!(map.iter_from(key).map(|(key, value)| (key, value)).eq(model.range(key..)));
                assert_eq!((map.iter().count(), map.get_last_key()), (model.len(), model.keys().next_back()));
            }
        }
    }
}
