//! The type codes and opcodes of RDB records, and the prefix bytes of lengths.

pub const STRING: u8 = 0;
pub const LIST: u8 = 1;
pub const SET: u8 = 2;
pub const SORTED_SET_WITH_TEXT_SCORES: u8 = 3;
pub const HASH: u8 = 4;
pub const SORTED_SET: u8 = 5;
pub const MODULE_VALUE_PRE_GA: u8 = 6;
pub const MODULE_VALUE: u8 = 7;
pub const HASH_ZIPMAP: u8 = 9;
pub const LIST_ZIPLIST: u8 = 10;
pub const SET_INTSET: u8 = 11;
pub const SORTED_SET_ZIPLIST: u8 = 12;
pub const HASH_ZIPLIST: u8 = 13;
pub const LIST_OF_ZIPLISTS: u8 = 14;
pub const STREAM: u8 = 15;
pub const HASH_LISTPACK: u8 = 16;
pub const SORTED_SET_LISTPACK: u8 = 17;
pub const LIST_OF_LISTPACKS: u8 = 18;
/// Each later stream encoding is a superset of the previous one.
pub const STREAM_WITH_COUNTERS: u8 = 19;
pub const SET_LISTPACK: u8 = 20;
pub const STREAM_WITH_ACTIVE_TIMES: u8 = 21;
pub const VALKEY_VOLATILE_HASH: u8 = 22;
pub const VOLATILE_HASH_PRE_GA: u8 = 22;
pub const VOLATILE_HASH_LISTPACK_PRE_GA: u8 = 23;
pub const VOLATILE_HASH: u8 = 24;
pub const VOLATILE_HASH_LISTPACK: u8 = 25;
pub const STREAM_WITH_PRODUCERS: u8 = 26;
pub const STREAM_WITH_RELEASED_ENTRIES: u8 = 27;

/// Codes from this value up are opcodes, not value types.
pub const FIRST_NON_VALUE: u8 = 240;
pub const SLOT_INFO: u8 = 244;
pub const FUNCTION_LIBRARY: u8 = 245;
pub const MODULE_DATA: u8 = 247;
pub const IDLE_SECONDS: u8 = 248;
pub const FREQUENCY: u8 = 249;
pub const AUX: u8 = 250;
pub const KEY_COUNTS: u8 = 251;
pub const EXPIRE_TIME_MS: u8 = 252;
pub const EXPIRE_TIME_SECONDS: u8 = 253;
pub const SELECT: u8 = 254;
pub const END: u8 = 255;

/// A smaller length is encoded as one byte. With this prefix, the low 6 bits are the high bits of a 14-bit length.
pub const LENGTH_14: u8 = 0x40;
pub const LENGTH_32: u8 = 0x80;
pub const LENGTH_64: u8 = 0x81;

/// Special string encodings, which replace the length prefix.
pub const INTEGER_8: u8 = 0xc0;
pub const INTEGER_16: u8 = 0xc1;
pub const INTEGER_32: u8 = 0xc2;
pub const COMPRESSED: u8 = 0xc3;
