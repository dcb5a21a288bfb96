//! An ordered set of members for each name, such as the watchers of a key or the subscribers of a channel.

use std::collections::BTreeSet;

use super::{BytesMap, Key};

/// It contains no empty set.
pub type MultiMap<T> = BytesMap<BTreeSet<T>>;

impl<T: Ord> MultiMap<T> {
    /// Returns whether `member` is new.
    pub fn insert_member(&mut self, name: Key, member: T) -> bool {
        self.get_or_insert_default(name).insert(member)
    }

    pub fn remove_member(&mut self, name: Key, member: &T) {
        self.remove_if(name, |members| members.remove(member) && members.is_empty());
    }
}
