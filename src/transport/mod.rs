//! The data that passes between the network and the engine: parsed batches in, reply bytes out.
//!
//! Both directions are plain data that can cross threads. They are emptied and refilled in each event-loop iteration.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;
use std::{fmt, io};

use crate::command_api::ResolvedRequests;
use crate::config::Config;
use crate::resp::{Batch, Chunk, ParserLimits, ProtocolError};
use crate::sys::alloc::LargeFrees;

/// How long the network keeps the output of a [closed](Action::Close) connection whose peer reads none of it.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

/// Identifies a connection from [`Event::Connected`] until the engine closes or aborts it. Only then may the network
/// reuse `index`, with a new `generation`. Indices are small and dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId {
    pub index: u32,
    pub generation: u32,
}

impl ConnectionId {
    /// A replica's client for its primary, which has no socket. The network never uses index zero, and ignores actions
    /// for it.
    pub const PRIMARY: Self = Self { index: 0, generation: u32::MAX };
}

/// The index of a client that exists. A reference that may outlive the client must be a [`ConnectionId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientIndex(pub usize);

impl ClientIndex {
    pub const PRIMARY: Self = Self(ConnectionId::PRIMARY.index as usize);
    pub const MIN: Self = Self(0);
    /// No client has this index.
    pub const NONE: Self = Self(usize::MAX);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    /// The listener's path.
    Unix(String),
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => write!(formatter, "{path}:0"),
        }
    }
}

#[derive(Debug)]
pub struct Peer {
    pub remote: Address,
    pub local: Address,
    /// The socket's descriptor, or its slot in the ring's file table, for `CLIENT LIST`.
    pub descriptor: i32,
}

#[derive(Debug)]
pub enum Event {
    /// Monotonic times for the events that follow: their requests arrived no earlier than `arrived_ns`, and their
    /// output had been sent by `sent_ns`.
    Polled {
        arrived_ns: u64,
        sent_ns: u64,
    },
    Connected(ConnectionId, Box<Peer>),
    /// A connection was rejected, with `max number of clients reached` where that could be sent.
    Rejected,
    /// `bytes` arrived and completed `requests` of [`Inbound::batch`]. The range may be empty.
    Received {
        connection: ConnectionId,
        bytes: usize,
        requests: Range<usize>,
    },
    /// The kernel has accepted `bytes` of the connection's output.
    Sent {
        connection: ConnectionId,
        bytes: usize,
    },
    /// A request exceeds the [limit before authentication](Action::LimitUnauthenticated), so receiving has stopped.
    Oversized(ConnectionId, ProtocolError),
    /// No more requests will arrive. The engine later responds with `Close` or `Abort`.
    Disconnected(ConnectionId, DisconnectReason),
    /// Memory that an I/O thread no longer needs, for the freer.
    Discarded(LargeFrees),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisconnectReason {
    /// The peer has stopped sending. It may still read.
    EndOfStream,
    /// The stream cannot be parsed any further. The engine sends the error.
    Malformed(ProtocolError),
    /// Output can no longer be sent. This may follow one of the other reasons.
    SocketError,
}

/// What the network has received, in order.
#[derive(Debug, Default)]
pub struct Inbound {
    pub batch: Batch,
    pub resolved: ResolvedRequests,
    pub events: Vec<Event>,
    /// The buffers of [`Chunk::Owned`] that have been sent, for the engine to reuse.
    pub spare_buffers: Vec<Vec<u8>>,
    /// How much of its memory the engine has excluded from `maxmemory`. Several of these circulate between threads.
    pub accounted_bytes: usize,
}

impl Inbound {
    /// The memory of its small requests. A large one is about to become a value, and is excluded.
    pub fn get_allocated_bytes(&self) -> usize {
        self.batch.get_allocated_bytes() + self.resolved.get_allocated_bytes()
    }
}

#[derive(Debug)]
pub enum Action {
    /// Sends a chunk, which is never empty, after the connection's earlier chunks.
    Send(Chunk),
    /// Stops receiving, for back-pressure. Data that is already being received may still arrive.
    Pause,
    Resume,
    /// Whether the connection is limited to the small requests of an unauthenticated client.
    LimitUnauthenticated(bool),
    /// Closes the connection once its output is sent, or after [`CLOSE_TIMEOUT`] without progress.
    Close,
    /// Closes the connection now, and drops its output.
    Abort,
}

/// The network's settings that may change at run time.
#[derive(Clone, Debug)]
pub struct NetworkSettings {
    pub limits: ParserLimits,
    pub max_clients: usize,
    pub tcp_keepalive: Duration,
    pub spin_duration: Duration,
    /// `maxmemory-clients` has stopped some client, which may be waiting for a small [`Event::Sent`].
    pub has_throttled_clients: bool,
}

impl From<&Config> for NetworkSettings {
    fn from(config: &Config) -> Self {
        Self {
            limits: ParserLimits {
                max_bulk_bytes: config.proto_max_bulk_len,
                max_request_bytes: config.client_query_buffer_limit,
            },
            max_clients: config.maxclients,
            tcp_keepalive: Duration::from_secs(config.tcp_keepalive.into()),
            spin_duration: Duration::from_micros(config.io_spin_us.into()),
            has_throttled_clients: false,
        }
    }
}

/// What the engine asks the network to do, in order.
#[derive(Debug, Default)]
pub struct Outbound {
    pub settings: Option<NetworkSettings>,
    pub actions: Vec<(ConnectionId, Action)>,
}

/// The engine calls this once in each iteration, and during a busy script. Tests replace it with a mock.
pub trait Network {
    /// Drains `outbound`, waits up to `timeout` for events, and adds them to the empty `inbound`. `None` is no timeout.
    /// It returns early with no event if a signal or another thread wakes it.
    fn exchange(
        &mut self,
        outbound: &mut Outbound,
        inbound: &mut Inbound,
        timeout: Option<Duration>,
    ) -> io::Result<()>;

    /// How long the last exchange spent on sockets, excluding sleep.
    fn get_busy_ns(&self) -> u64 {
        0
    }

    /// Refills `inbound` if the last exchange received more than one batch. Returns whether it did.
    fn take_next_batch(&mut self, _inbound: &mut Inbound) -> bool {
        false
    }
}
