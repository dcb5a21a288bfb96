//! RDB, Redis's format for a dataset snapshot, and for a single value in `DUMP`.
//!
//! ```text
//! file:     "REDIS" | version (4 digits) | record ... | end | checksum
//! record:   code | operands: a key and its value, a database index, an expiry time ...
//! payload:  code | value | version (2 bytes) | checksum
//! ```
//!
//! Each type is written uncompressed, in the simplest encoding that every current Redis and Valkey reads. All of their
//! encodings are read. A compact encoding is never stored as is: the value is rebuilt through its type's operations, so
//! no input can violate the type's invariants.

mod code;
mod compact;
mod decode;
mod encode;
mod input;
mod listpack;
mod loader;
mod lzf;
mod output;
mod payload;
mod stream;
#[cfg(test)]
mod tests;
mod writer;

use crc_fast::CrcAlgorithm;
pub use encode::encode_entry;
pub use loader::{load_rdb, read_preamble};
pub use lzf::MAX_EXPANSION;
pub use payload::{Payload, dump_libraries, dump_value};
pub use writer::RdbWriter;

const CHECKSUM: CrcAlgorithm = CrcAlgorithm::Crc64Redis;

/// The auxiliary fields and function libraries of an RDB file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preamble {
    pub aux: Vec<(String, Vec<u8>)>,
    /// The source of each function library.
    pub functions: Vec<Vec<u8>>,
}

impl Preamble {
    /// Returns the auxiliary field `field_name`, if it exists and is valid UTF-8.
    pub fn get_aux_field(&self, field_name: &str) -> Option<&str> {
        str::from_utf8(&self.aux.iter().find(|(name, _)| name == field_name)?.1).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Version(u16);

impl Version {
    /// Valkey's own versions start at 80, and assign different meanings to the type codes above 21.
    const VALKEY: Self = Self(80);
    const LATEST_REDIS: Self = Self(14);

    /// Valkey rejects version 12, so it is written only if version 11 cannot represent the data.
    fn select_for_write(has_field_expiry: bool) -> Self {
        Self(if has_field_expiry { 12 } else { 11 })
    }

    fn is_supported(self) -> bool {
        self.0 <= Self::LATEST_REDIS.0 || self == Self::VALKEY
    }

    fn has_checksum(self) -> bool {
        self.0 >= 5
    }
}
