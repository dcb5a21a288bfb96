//! The settings for eviction and for keyspace notifications.

use super::syntax::{Choice, Syntax};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionPolicy {
    Never,
    AllKeys(EvictionOrder),
    /// Only keys that have a TTL.
    Volatile(EvictionOrder),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionOrder {
    LeastRecent,
    LeastFrequent,
    ShortestTtl,
    Random,
}

pub(super) const EVICTION_POLICIES: Choice<EvictionPolicy> = Choice(&[
    ("volatile-lru", EvictionPolicy::Volatile(EvictionOrder::LeastRecent)),
    ("volatile-lfu", EvictionPolicy::Volatile(EvictionOrder::LeastFrequent)),
    ("volatile-random", EvictionPolicy::Volatile(EvictionOrder::Random)),
    ("volatile-ttl", EvictionPolicy::Volatile(EvictionOrder::ShortestTtl)),
    ("allkeys-lru", EvictionPolicy::AllKeys(EvictionOrder::LeastRecent)),
    ("allkeys-lfu", EvictionPolicy::AllKeys(EvictionOrder::LeastFrequent)),
    ("allkeys-random", EvictionPolicy::AllKeys(EvictionOrder::Random)),
    ("noeviction", EvictionPolicy::Never),
]);

impl EvictionPolicy {
    pub fn get_name(self) -> String {
        EVICTION_POLICIES.format_value(&self)
    }
}

/// A set of the letters of `notify-keyspace-events`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventFlags(u128);

/// The classes that `A` expands to, and the letters that it excludes.
const ALL_CLASSES: &str = "g$lshzxetd";
const OTHER_LETTERS: &str = "nKEm";

impl EventFlags {
    #[inline]
    pub fn contains(self, letter: u8) -> bool {
        self.0 != 0 && self.0 >> letter & 1 != 0
    }
}

pub(super) struct EventLetters;

impl Syntax<EventFlags> for EventLetters {
    fn parse(&self, text: &str, _: &EventFlags) -> Result<EventFlags, String> {
        let letters = text.replace('A', ALL_CLASSES);
        if !letters.chars().all(|letter| ALL_CLASSES.contains(letter) || OTHER_LETTERS.contains(letter)) {
            return Err("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.".into());
        }
        Ok(EventFlags(letters.bytes().fold(0, |flags, letter| flags | 1 << letter)))
    }

    fn format_value(&self, flags: &EventFlags) -> String {
        let letters = ALL_CLASSES.chars().chain(OTHER_LETTERS.chars());
        letters.filter(|&letter| flags.contains(letter as u8)).collect::<String>().replace(ALL_CLASSES, "A")
    }

    fn get_usage(&self) -> String {
        "<letters>".into()
    }
}
