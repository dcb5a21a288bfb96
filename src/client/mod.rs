//! The engine's state for each connection.

mod description;
mod memory;
mod pending_requests;
mod push_delivery;
mod reply_queue;
mod stage_timer;
mod table;
mod tracking;
mod transaction;
mod unauthenticated;

use std::sync::Arc;

pub use description::describe_client;
pub use memory::ClientMemory;
use memory::MemoryUsage;
use pending_requests::PendingRequests;
pub use push_delivery::write_push;
pub use reply_queue::{ReplyBarrier, ReplyQueue};
use stage_timer::StageTimer;
pub use stage_timer::TimingInterval;
pub use table::ClientTable;
pub use tracking::{ClientTracking, TrackingMode, TrackingOptions};
pub use transaction::QueuedTransaction;

use crate::acl::User;
use crate::command_api::RegisteredCommand;
use crate::keyspace::AccessOptions;
use crate::resp::{BufferPosition, ProtocolError, ReplyBuffer};
use crate::transport::{Action, ClientIndex, ConnectionId, DisconnectReason, Outbound, Peer};

bitflags::bitflags! {
    /// Why a client's commands do not run.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct WaitReasons: u16 {
        /// Its reply waits for the freer.
        const FREER = 1;
        /// It is closed once its output has been passed to the network.
        const CLOSING = 1 << 1;
        /// It is closed at the end of the iteration, and its output is dropped.
        const ABORTED = 1 << 2;
        /// It is in a blocking command.
        const BLOCKED = 1 << 3;
        /// A pause or a failover holds its next command.
        const PAUSED = 1 << 4;
        /// Its command runs as a job, or its reply waits for a snapshot.
        const JOB = 1 << 5;
        /// Its next command needs a locked key.
        const KEY_LOCK = 1 << 6;
        /// Its next command writes, and the disk is too far behind.
        const DISK = 1 << 7;
    }

    /// A client with any of these sends every request through admission.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ClientFlags: u16 {
        const MULTI = 1;
        const SUBSCRIBED = 1 << 1;
        const REPLY_OFF = 1 << 2;
        const REPLY_SKIP = 1 << 3;
        /// `CLIENT CACHING` applies to its next command.
        const CACHING_CHOICE = 1 << 4;
        /// It is, or has been, the target of `BCAST` invalidations.
        const BCAST_TARGET = 1 << 5;
        /// Its latest command, which may still be waiting, gets no reply.
        const REPLY_SUPPRESSED = 1 << 6;
        const UNAUTHENTICATED = 1 << 7;
        /// Its user lacks some permission.
        const RESTRICTED = 1 << 8;
        /// It is this server's primary.
        const PRIMARY = 1 << 9;
        /// It is a replica of this server.
        const REPLICA = 1 << 10;
        /// It disconnected while a request was waiting, so nobody would receive what a blocking command pops.
        const DISCONNECTED = 1 << 11;
        const MONITOR = 1 << 12;
    }
}

pub struct Client {
    pub id: u64,
    pub connection: ConnectionId,
    pub peer: Box<Peer>,
    pub user: Arc<User>,
    pub database: usize,
    pub flags: ClientFlags,
    pub wait_reasons: WaitReasons,
    pub access: AccessOptions,
    pub pending_requests: PendingRequests,
    pub replies: ReplyQueue,
    pub transaction: Option<Box<QueuedTransaction>>,
    pub tracking: Option<Box<ClientTracking>>,
    /// An invalidation could not be sent, because the client used RESP2 and was not subscribed.
    pub has_missed_invalidations: bool,
    /// The replication offset after its latest write, for `WAIT`.
    pub write_offset: u64,
    pub disconnect_reason: Option<DisconnectReason>,
    pub labels: ClientLabels,
    pub last_command: Option<&'static RegisteredCommand>,
    /// Monotonic times.
    pub created_ms: u64,
    pub active_ms: u64,
    pub over_soft_limit_since_ms: Option<u64>,
    pub quota: ClientQuota,
    /// The bytes received since its last complete request.
    pub partial_request_bytes: usize,
    pub is_scheduled: bool,
    pub is_in_fan_out: bool,
    pub is_waiting_for_log: bool,
    pub is_receive_paused: bool,
    is_dirty: bool,
    /// The network has stopped at a request that is too large for an unauthenticated client.
    oversized_error: Option<ProtocolError>,
    memory: MemoryUsage,
    stage_timer: StageTimer,
}

/// What a client has used in one event-loop iteration.
#[derive(Default)]
pub struct ClientQuota {
    pub iteration: u64,
    pub request_count: usize,
    pub spent_ns: u64,
}

/// What a client has set with `CLIENT` subcommands.
#[derive(Default)]
pub struct ClientLabels {
    pub name: String,
    pub library_name: String,
    pub library_version: String,
    pub no_evict: bool,
}

impl Client {
    fn new(id: u64, connection: ConnectionId, peer: Box<Peer>, user: Arc<User>, now_ms: u64) -> Self {
        Self {
            id,
            connection,
            peer,
            user,
            database: 0,
            flags: ClientFlags::empty(),
            wait_reasons: WaitReasons::empty(),
            access: AccessOptions::default(),
            pending_requests: PendingRequests::default(),
            replies: ReplyQueue::default(),
            transaction: None,
            tracking: None,
            has_missed_invalidations: false,
            write_offset: 0,
            disconnect_reason: None,
            labels: ClientLabels::default(),
            last_command: None,
            created_ms: now_ms,
            active_ms: now_ms,
            over_soft_limit_since_ms: None,
            quota: ClientQuota::default(),
            partial_request_bytes: 0,
            is_scheduled: false,
            is_in_fan_out: false,
            is_waiting_for_log: false,
            is_receive_paused: false,
            is_dirty: false,
            oversized_error: None,
            memory: MemoryUsage::default(),
            stage_timer: StageTimer::default(),
        }
    }

    #[inline]
    pub fn get_index(&self) -> ClientIndex {
        ClientIndex(self.connection.index as usize)
    }

    pub fn set_user(&mut self, user: Arc<User>) {
        self.flags.set(ClientFlags::RESTRICTED, user.is_restricted());
        self.user = user;
    }

    #[inline]
    pub fn is_closing(&self) -> bool {
        self.wait_reasons.intersects(WaitReasons::CLOSING | WaitReasons::ABORTED)
    }

    /// Whether it has a command that has been received and not answered.
    pub fn is_waiting(&self) -> bool {
        !(self.wait_reasons - WaitReasons::CLOSING - WaitReasons::ABORTED).is_empty()
    }

    #[inline]
    pub fn is_primary(&self) -> bool {
        self.flags.contains(ClientFlags::PRIMARY)
    }

    /// Whether it is this server's primary or one of its replicas.
    #[inline]
    pub fn is_replication_link(&self) -> bool {
        self.flags.intersects(ClientFlags::PRIMARY | ClientFlags::REPLICA)
    }

    #[inline]
    pub fn can_run(&self, max_unsent_bytes: usize) -> bool {
        self.wait_reasons.is_empty() && self.replies.get_unsent_bytes() < max_unsent_bytes
    }

    /// Discards what was written since `reply_start`, if the client's latest command gets no reply.
    pub fn discard_suppressed_reply(&mut self, reply_start: BufferPosition) {
        if self.flags.contains(ClientFlags::REPLY_SUPPRESSED) {
            self.replies.buffer.rewind_to(reply_start);
        }
    }

    /// Stops the client, and holds its output from `position` on, until [`finish_job`](Self::finish_job).
    pub fn wait_for_job(&mut self, position: BufferPosition) {
        self.wait_reasons |= WaitReasons::JOB;
        self.replies.add_barrier(ReplyBarrier::Job(position));
    }

    /// Takes `reply`, unless it is suppressed, and inserts it at the barrier. Returns its offset in the buffer.
    pub fn finish_job(&mut self, reply: &mut ReplyBuffer) -> usize {
        let is_suppressed = self.flags.contains(ClientFlags::REPLY_SUPPRESSED);
        self.wait_reasons -= WaitReasons::JOB;
        self.replies.release_job_barrier(if is_suppressed {
            ReplyBuffer::default()
        } else {
            std::mem::take(reply)
        })
    }

    /// Passes to the network all output that no barrier holds. The AOF is durable up to `durable_offset`.
    #[inline]
    pub fn send_output(&mut self, durable_offset: impl FnOnce() -> u64, outbound: &mut Outbound) {
        let (connection, can_send) =
            (self.connection, self.disconnect_reason != Some(DisconnectReason::SocketError));
        self.replies.send_chunks(durable_offset, can_send, |chunk| {
            outbound.actions.push((connection, Action::Send(chunk)))
        });
    }
}
