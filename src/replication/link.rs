//! The channel between a replica's engine and the thread that is connected to its primary.
//!
//! The thread connects, loads a full sync into a separate keyspace, and parses the stream. It tracks its own stream
//! position and reconnects from there, because the core thread applies every message, in order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};

use crate::config::Config;
use crate::keyspace::Keyspace;
use crate::resp::Batch;
use crate::transport::Peer;

/// With this many messages queued the thread stops reading, and the primary must buffer the rest.
const MAX_MESSAGES: usize = 16;

/// A replication id, and a byte offset in its stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicationPosition {
    pub id: String,
    pub offset: u64,
}

pub struct FullSyncData {
    pub position: ReplicationPosition,
    pub keyspace: Keyspace,
    pub functions: Vec<Vec<u8>>,
    /// The database that the stream has selected.
    pub database: usize,
}

/// One or more complete commands, both parsed and as received.
pub struct ReplicatedBatch {
    pub batch: Batch,
    pub bytes: Bytes,
    /// The end of each command in `bytes`.
    pub end_offsets: Vec<usize>,
}

pub enum SyncResult {
    /// The stream continues from the previous offset, with this replication id.
    PartialSync(String),
    FullSync(Box<FullSyncData>),
}

pub enum LinkMessage {
    /// The primary is sending the RDB of a full sync.
    FullSyncStarted,
    /// `session` distinguishes this connection from earlier ones.
    Up {
        session: u64,
        peer: Peer,
        sync_result: SyncResult,
    },
    Commands(ReplicatedBatch),
    Down(String),
}

pub enum LinkCommand {
    Configure(Box<Config>),
    /// The offset that has been applied, and the offset that has been synced to the AOF if it is enabled.
    Acknowledge {
        session: u64,
        applied: u64,
        durable: Option<u64>,
    },
    Reconnect,
}

/// The link thread's endpoint. The thread stops when the [`Link`] is dropped.
pub struct LinkParameters {
    pub config: Config,
    pub position: Option<ReplicationPosition>,
    /// The target server is a replica that is to become the primary.
    pub is_failover: bool,
    pub messages: Sender<LinkMessage>,
    pub commands: Receiver<LinkCommand>,
    pub received_bytes: Arc<AtomicU64>,
}

/// Starts the link thread, and returns a function that wakes it.
pub type SpawnLinkFn = Box<dyn FnMut(LinkParameters) -> io::Result<Box<dyn Fn()>>>;

/// The core thread's endpoint.
pub(super) struct Link {
    pub messages: Receiver<LinkMessage>,
    commands: Sender<LinkCommand>,
    wake: Box<dyn Fn()>,
    pub received_bytes: Arc<AtomicU64>,
}

impl Link {
    pub fn open(
        spawn_link: &mut SpawnLinkFn,
        config: Config,
        position: Option<ReplicationPosition>,
        is_failover: bool,
    ) -> io::Result<Self> {
        // Unbounded is safe: the thread drains commands every few milliseconds, and an iteration sends only a few.
        let ((message_sender, messages), (commands, command_receiver), received_bytes) =
            (bounded(MAX_MESSAGES), unbounded(), Arc::<AtomicU64>::default());
        let parameters = LinkParameters {
            config,
            position,
            is_failover,
            messages: message_sender,
            commands: command_receiver,
            received_bytes: received_bytes.clone(),
        };
        Ok(Self { messages, commands, wake: spawn_link(parameters)?, received_bytes })
    }

    pub fn send_command(&self, command: LinkCommand) {
        self.commands.send(command).expect("the link thread outlives its Link");
        (self.wake)();
    }

    /// Stops the thread. Unread messages may hold a whole keyspace, so they are returned for the freer.
    pub fn close(self) -> Receiver<LinkMessage> {
        drop(self.commands);
        (self.wake)();
        self.messages
    }
}
