//! The AOF, in the Redis 7 layout: a base file, incremental files, and a manifest that lists them.

pub(super) mod directory;
mod framing;
pub mod journal;
#[cfg(test)]
mod journal_tests;
pub mod manifest;
pub mod reader;
#[cfg(test)]
mod reader_tests;
pub(super) mod writer;
