//! The state of replication, which uses Redis's protocol. [`control`](crate::control) connects it to clients and data.
//!
//! ```text
//!  as a primary    effects ──────────────────────────┬──► backlog ──► replicas
//!  as a replica    link thread ──► commands, applied ┘        snapshot ──┘ (first, for a full sync)
//! ```
//!
//! A history of writes has an id, and an offset that counts its bytes. A replica forwards exactly the bytes that it has
//! applied, so an offset means the same on every server, and any of them can resume from any other.

mod acknowledgements;
mod backlog;
mod failover;
mod full_sync;
mod history;
mod link;
mod primary_link;
mod replicas;
mod stream_parser;

use acknowledgements::Acknowledgements;
pub use failover::{Failover, FailoverStep};
pub use full_sync::FullSync;
pub use history::{ReplicationHistory, generate_id};
pub use link::{
    FullSyncData, LinkCommand, LinkMessage, LinkParameters, ReplicatedBatch, ReplicationPosition,
    SpawnLinkFn, SyncResult,
};
pub use primary_link::{LinkState, PrimaryLink};
pub use replicas::{ReplconfOptions, Replica, ReplicaList, ReplicaState};
pub use stream_parser::{STREAM_DATABASE_FIELD, StreamParser};

use crate::command_api::CommandError;
use crate::config::Config;

/// The monotonic times of the latest periodic events.
#[derive(Default)]
pub struct ReplicationTimers {
    pub tick_ms: u64,
    pub ping_ms: u64,
    pub backlog_used_ms: u64,
}

pub struct Replication {
    pub history: ReplicationHistory,
    pub replicas: ReplicaList,
    pub full_sync: Option<FullSync>,
    /// `Some` on a replica.
    pub primary_link: Option<PrimaryLink>,
    pub failover: Option<Failover>,
    pub acknowledgements: Acknowledgements,
    pub timers: ReplicationTimers,
    write_error: Option<CommandError>,
    spawn_link: SpawnLinkFn,
}

impl Replication {
    pub fn new(id: String, spawn_link: SpawnLinkFn, primary_link: Option<PrimaryLink>) -> Self {
        Self {
            history: ReplicationHistory::new(id),
            replicas: ReplicaList::default(),
            full_sync: None,
            primary_link,
            failover: None,
            acknowledgements: Acknowledgements::default(),
            timers: ReplicationTimers::default(),
            write_error: None,
            spawn_link,
        }
    }

    #[inline]
    pub fn is_primary(&self) -> bool {
        self.primary_link.is_none()
    }

    /// Whether this server's own effects go to the backlog.
    #[inline]
    pub fn is_recording_effects(&self) -> bool {
        self.history.get_backlog().is_some() && self.is_primary()
    }

    /// Whether there is no replication work, not even a timer.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.is_primary()
            && self.history.get_backlog().is_none()
            && self.replicas.is_empty()
            && self.full_sync.is_none()
            && !self.acknowledgements.has_waiters()
    }

    /// Whether a role change or a new dataset waits until no job is running.
    pub fn is_waiting_for_job_drain(&self) -> bool {
        self.failover.is_some() || self.primary_link.as_ref().is_some_and(PrimaryLink::has_deferred_message)
    }

    /// The error for a client's write, on a read-only replica or with too few replicas.
    #[inline]
    pub fn get_write_error(&self) -> Option<&CommandError> {
        self.write_error.as_ref()
    }

    pub fn update_write_error(&mut self, config: &Config, now_ms: u64) {
        let message = if self.is_primary() {
            let lacks_replicas = self
                .replicas
                .count_good(config, now_ms)
                .is_some_and(|count| count < config.min_replicas_to_write);
            lacks_replicas.then_some("NOREPLICAS Not enough good replicas to write.")
        } else {
            config.replica_read_only.then_some("READONLY You can't write against a read only replica.")
        };
        self.write_error = message.map(CommandError::new);
    }

    /// Starts the thread that connects to the primary.
    pub fn open_link(&mut self, config: &Config) -> std::io::Result<()> {
        let position = self.history.get_backlog().map(|_| self.history.get_position().clone());
        let link = link::Link::open(&mut self.spawn_link, config.clone(), position, self.failover.is_some())?;
        self.primary_link.as_mut().expect("only a replica opens a link").attach_thread(link);
        Ok(())
    }
}
