//! The core thread's state for the AOF and for snapshots. It only exchanges messages with the disk threads in
//! [`storage`](crate::storage), and never waits for them while serving.

mod aof;
mod journaling;
mod snapshot_scan;
mod snapshots;

use std::sync::atomic::Ordering::Relaxed;

pub use aof::AppendLog;
pub use snapshots::{FinishedSnapshot, SnapshotKind, SnapshotParameters, SnapshotWaiter, Snapshots};

use crate::command_api::{CommandError, ensure};
use crate::config::{Config, Fsync};
use crate::storage::{Storage, StorageEvent};
use crate::transport::ConnectionId;

#[derive(Default)]
pub struct Persistence {
    pub aof: AppendLog,
    pub snapshots: Snapshots,
    /// `None` for an engine with no disk.
    storage: Option<Storage>,
    is_loading: bool,
    /// The policy that the AOF writer has been sent.
    fsync_policy: Option<Fsync>,
    write_error: Option<CommandError>,
    /// The disk is too far behind, so writes wait.
    is_congested: bool,
    waiting_writers: Vec<ConnectionId>,
}

impl Persistence {
    pub fn new(storage: Option<Storage>) -> Self {
        Self { is_loading: storage.is_some(), storage, ..Self::default() }
    }

    #[inline]
    pub fn has_storage(&self) -> bool {
        self.storage.is_some()
    }

    pub fn ensure_storage(&self) -> Result<(), CommandError> {
        ensure(self.has_storage(), "ERR This engine has no disk")
    }

    fn get_storage(&self) -> &Storage {
        self.storage.as_ref().expect("only an engine with a disk has an AOF or snapshots")
    }

    #[inline]
    pub fn take_report(&self) -> Option<StorageEvent> {
        self.storage.as_ref()?.poll_event()
    }

    #[inline]
    pub fn is_loading(&self) -> bool {
        self.is_loading
    }

    /// The bytes loaded and the total, during loading.
    pub fn get_loading_progress(&self) -> Option<[u64; 2]> {
        let progress = &self.storage.as_ref().filter(|_| self.is_loading)?.shared.progress;
        Some([&progress.loaded_bytes, &progress.total_bytes].map(|bytes| bytes.load(Relaxed)))
    }

    /// The `MISCONF` error that writes get while the disk is failing.
    #[inline]
    pub fn get_write_error(&self) -> Option<&CommandError> {
        self.write_error.as_ref()
    }

    pub fn update_write_error(&mut self, config: &Config) {
        let aof_error = self
            .aof
            .get_error_message()
            .map(|reason| format!("MISCONF Errors writing to the AOF file: {reason}"));
        let stops_writes = config.stop_writes_on_bgsave_error && !config.save.is_empty();
        let dump_error =
            self.snapshots.get_history(SnapshotKind::Dump).error_message.as_ref().filter(|_| stops_writes);
        let dump_error = dump_error.map(|reason| {
            format!("MISCONF Writes are rejected until a snapshot can be saved (stop-writes-on-bgsave-error): {reason}")
        });
        self.write_error = aof_error.or(dump_error).map(CommandError::from);
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.is_congested
    }

    pub fn update_congestion(&mut self, config: &Config, is_primary: bool) {
        self.is_congested = self.is_aof_behind(config.appendonly && is_primary) || self.snapshots.is_behind();
    }

    pub fn add_waiting_writer(&mut self, connection: ConnectionId) {
        self.waiting_writers.push(connection);
    }

    pub fn take_waiting_writers(&mut self) -> Vec<ConnectionId> {
        std::mem::take(&mut self.waiting_writers)
    }
}
