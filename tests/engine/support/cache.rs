//! A model of a correct client-side cache.

use ringside::tracking::KeyDigest;

use super::Value;

pub struct CacheEntry {
    /// The keys whose invalidation removes this entry.
    pub keys: Vec<Vec<u8>>,
    pub request: Vec<Vec<u8>>,
    pub reply: Value,
}

#[derive(Default)]
pub struct ClientCache {
    pub entries: Vec<CacheEntry>,
}

/// The payload of an invalidation, in either protocol. `None` for any other value.
pub fn parse_invalidation(value: &Value) -> Option<&Value> {
    match value {
        Value::Push(items) if items[0].to_string() == "invalidate" => Some(&items[1]),
        Value::Array(items) if items.len() == 3 && items[1].to_string() == "__redis__:invalidate" => {
            Some(&items[2])
        }
        _ => None,
    }
}

impl ClientCache {
    /// Applies `value` if it is an invalidation, and returns whether it was.
    pub fn apply_push(&mut self, value: &Value) -> bool {
        let matches_key = |invalidated_item: &Value, key: &[u8]| match invalidated_item {
            Value::Integer(slot) => *slot == i64::from(KeyDigest::from_key(key).get_slot()),
            name => *name == Value::Text(key.to_vec()),
        };
        match parse_invalidation(value) {
            None => return false,
            Some(Value::Null) => self.entries.clear(),
            Some(list) => self.entries.retain(|entry| {
                !list
                    .get_items()
                    .iter()
                    .any(|invalidated_item| entry.keys.iter().any(|key| matches_key(invalidated_item, key)))
            }),
        }
        true
    }
}
