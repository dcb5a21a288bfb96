//! What the engine gets from the process that runs it. Tests supply their own.

use std::sync::Arc;

use crate::background::{Freer, Workers};
use crate::config::Config;
use crate::replication::SpawnLinkFn;
use crate::storage::Storage;
use crate::sys::cached_clock::Clock;
use crate::telemetry::IoStats;

/// Reads the TLS files again. After an error nothing has changed.
pub type ReloadTls = Box<dyn Fn(&Config) -> anyhow::Result<()>>;

pub struct Environment {
    pub clock: Box<dyn Clock>,
    pub freer: Freer,
    pub workers: Workers,
    /// With storage, the engine starts in the loading state.
    pub storage: Option<Storage>,
    pub spawn_link: SpawnLinkFn,
    pub process: ProcessInfo,
    /// The seed of all the engine's random choices.
    pub seed: u64,
}

impl Environment {
    /// An environment with no disk, no replication links and no TLS.
    pub fn new(clock: Box<dyn Clock>, freer: Freer, workers: Workers, get_used_bytes: fn() -> usize) -> Self {
        let process = ProcessInfo {
            get_used_bytes,
            get_resident_bytes: || None,
            memory_limit_bytes: None,
            io_thread_count: 1,
            io_reports: Vec::new(),
            reload_tls: Box::new(|_| Ok(())),
        };
        let spawn_link = Box::new(|_| Err(std::io::ErrorKind::Unsupported.into()));
        Self { clock, freer, workers, storage: None, spawn_link, process, seed: 1 }
    }
}

pub struct ProcessInfo {
    /// Returns the allocated bytes.
    pub get_used_bytes: fn() -> usize,
    pub get_resident_bytes: fn() -> Option<usize>,
    /// The limit of the process's cgroup at start-up.
    pub memory_limit_bytes: Option<usize>,
    /// The effective value of `io-threads`.
    pub io_thread_count: usize,
    /// One for each thread that has sockets.
    pub io_reports: Vec<Arc<IoStats>>,
    pub reload_tls: ReloadTls,
}
