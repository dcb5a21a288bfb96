//! Compiled scripts by SHA-1. Those loaded only by `EVAL` are bounded, because a client may generate any number.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Script;

const MAX_UNPINNED_COUNT: usize = 500;

type Digest = [u8; 40];

#[derive(Default)]
pub struct ScriptCache {
    /// Each script with the sequence number of its last use, unless it is pinned.
    scripts: HashMap<Digest, (Arc<Script>, Option<u64>), foldhash::fast::RandomState>,
    by_last_use: BTreeMap<u64, Digest>,
    use_count: u64,
    pub pinned_sources: Vec<Vec<u8>>,
}

impl ScriptCache {
    pub fn find(&mut self, name: &[u8]) -> Option<Arc<Script>> {
        let mut name = Digest::try_from(name).ok()?;
        name.make_ascii_lowercase();
        let (script, last_use) = self.scripts.get_mut(&name)?;
        if let Some(last_use) = last_use.as_mut().filter(|last_use| **last_use != self.use_count) {
            self.use_count += 1;
            self.by_last_use.remove(last_use);
            self.by_last_use.insert(self.use_count, name);
            *last_use = self.use_count;
        }
        Some(script.clone())
    }

    pub fn len(&self) -> usize {
        self.scripts.len()
    }

    /// Returns whether another script was evicted.
    pub(super) fn insert(&mut self, script: &Arc<Script>, pinned_source: Option<&[u8]>) -> bool {
        let name = Digest::try_from(script.name.as_bytes()).expect("a script's name is its SHA-1 digest");
        let (_, last_use) = self.scripts.entry(name).or_insert_with(|| {
            self.use_count += 1;
            self.by_last_use.insert(self.use_count, name);
            (script.clone(), Some(self.use_count))
        });
        if let Some(last_use) = last_use.take_if(|_| pinned_source.is_some()) {
            self.pinned_sources.extend(pinned_source.map(<[u8]>::to_vec));
            self.by_last_use.remove(&last_use);
        }
        let oldest =
            (self.by_last_use.len() > MAX_UNPINNED_COUNT).then(|| self.by_last_use.pop_first()).flatten();
        oldest.and_then(|(_, name)| self.scripts.remove(&name)).is_some()
    }
}
