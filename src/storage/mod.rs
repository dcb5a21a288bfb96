//! Persistence in Redis's RDB and AOF formats.
//!
//! ```text
//!  core ── effects ──► AOF writer ──► incremental AOF file ◄── syncer
//!       ── a copy of the effects ──► the mapped journal, which recovery appends to the AOF
//!       ── snapshot chunks ──► saver ──► dump, AOF base file, or the core thread (for replicas)
//!       ◄── the loaded keyspace, at start-up ── loader, which runs a Recovery
//! ```

pub mod aof;
mod aof_metadata;
mod files;
mod handle;
mod last_dump;
pub mod rdb;
mod recovery;
mod saver;

pub use aof::writer::{AofCommand, RotationMode};
pub use aof_metadata::AofMetadata;
pub use handle::{DiskEndpoint, SharedStorageState, Storage, StorageEvent, connect_storage, create_storage};
pub use recovery::{RecoveredState, Recovery, is_small_dataset};
pub use saver::{RdbHeader, SaveTask, SavedSnapshot, SnapshotBacklog, SnapshotChunk, SnapshotDestination};

/// A parse or read error in a data file, with its byte offset.
#[derive(Debug, thiserror::Error)]
#[error("at offset {offset}: {cause}")]
pub struct CorruptionError {
    pub offset: u64,
    pub cause: String,
}
