//! Connection state and lifecycle, shared by both I/O backends.
//!
//! ```text
//!!  Open ── Close ──► Draining ── sent, broken or timed out ──► Closed ── backend I/O ends ──► released
//!!    └────────────────────────── Abort ─────────────────────────┘
//! ```
//!
//! The engine receives events only for open connections. A closed connection keeps its index, its descriptor and its
//! output until the backend has completed all of its I/O.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::mem;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;
use socket2::Socket;

use super::get_next_slice_bytes;
use super::send_queue::SendQueue;
use super::tls::TlsSession;
use crate::resp::{Parser, ParserLimits, ProtocolError};
use crate::sys::socket::receive_appending;
use crate::telemetry::IoStats;
use crate::transport::{Action, ConnectionId, DisconnectReason, Event, Inbound};

/// If at least this many bytes of an argument are missing, a separate system call costs less than a copy.
const LARGE_ARG_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    Draining { deadline: Instant },
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StreamState {
    Parsing,
    /// Input is received and dropped, because a peer that is blocked in a write may never read its replies.
    Discarding,
    /// The peer has stopped sending.
    Finished,
    /// The socket has failed in both directions.
    Broken,
}

pub(super) type Transport = (Socket, Option<Box<TlsSession>>);

/// See [`Action::LimitUnauthenticated`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum UnauthenticatedLimit {
    Off,
    On,
    Exceeded,
}

pub(super) struct Connection {
    /// The engine's identifier for the connection, and its index in this thread's table.
    pub id: ConnectionId,
    pub index: u32,
    pub socket: Socket,
    pub send_queue: SendQueue,
    tls: Option<Box<TlsSession>>,
    parser: Parser,
    phase: Phase,
    stream_state: StreamState,
    is_paused: bool,
    unauthenticated_limit: UnauthenticatedLimit,
    /// The connection is in `Connections::changed`.
    is_changed: bool,
}

impl Connection {
    #[inline]
    pub fn should_receive(&self) -> bool {
        !self.is_closed()
            && (self.stream_state == StreamState::Discarding
                || self.stream_state == StreamState::Parsing
                    && !self.is_paused
                    && self.unauthenticated_limit != UnauthenticatedLimit::Exceeded)
    }

    #[inline]
    pub fn is_in_large_arg(&self) -> bool {
        self.parser.get_missing_bytes() >= LARGE_ARG_BYTES && self.tls.is_none()
    }

    #[inline]
    fn encrypt_next_slice(&mut self, inbound: &mut Inbound) {
        if let Some(session) = self.tls.as_mut().filter(|_| self.send_queue.is_empty()) {
            session.encrypt(&mut self.send_queue, &mut inbound.spare_buffers);
        }
    }

    #[inline]
    pub fn should_send(&self) -> bool {
        !self.is_closed()
            && self.stream_state != StreamState::Broken
            && !self.send_queue.is_empty()
            && !self.send_queue.is_in_flight()
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }
}

pub(super) struct Connections {
    pub limits: ParserLimits,
    /// `maxclients` bounds the open connections, and the descriptor limit bounds all of them.
    slab: Slab<Connection>,
    /// Maps [`ConnectionId::index`] to the index in `slab`.
    slab_indices: Vec<u32>,
    stats: Arc<IoStats>,
    /// The connections whose I/O interest may have changed, each at most once.
    changed: VecDeque<u32>,
    /// The draining connections, by deadline.
    draining: BTreeSet<(Instant, u32)>,
    close_timeout: Duration,
}

impl Index<u32> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, index: u32) -> &Connection {
        &self.slab[index as usize]
    }
}

impl IndexMut<u32> for Connections {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Connection {
        &mut self.slab[index as usize]
    }
}

/// Registration and lifecycle.
impl Connections {
    pub fn new(limits: ParserLimits, close_timeout: Duration, stats: Arc<IoStats>) -> Self {
        let (slab, slab_indices, changed, draining) = Default::default();
        Self { limits, slab, slab_indices, stats, changed, draining, close_timeout }
    }

    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    pub fn add_connection(&mut self, id: ConnectionId, (socket, tls): Transport, inbound: &mut Inbound) {
        let index = self.slab.vacant_key() as u32;
        self.slab.insert(Connection {
            id,
            index,
            socket,
            send_queue: SendQueue::default(),
            tls,
            parser: Parser::default(),
            phase: Phase::Open,
            stream_state: StreamState::Parsing,
            is_paused: false,
            unauthenticated_limit: UnauthenticatedLimit::Off,
            is_changed: false,
        });
        self.slab_indices.resize(self.slab_indices.len().max(id.index as usize + 1), 0);
        self.slab_indices[id.index as usize] = index;
        self.stats.socket_count.set(self.slab.len() as u64);
        self.mark_changed(index);
        if self[index].tls.is_some() {
            self.decrypt_and_parse(index, &[], inbound);
        }
    }

    /// Removes a closed connection that [`pop_changed`](Self::pop_changed) has just returned to the backend.
    pub fn release_connection(&mut self, index: u32) {
        let connection = self.slab.remove(index as usize);
        assert!(connection.is_closed() && !connection.is_changed && !connection.send_queue.is_in_flight());
        drop(connection);
        self.stats.socket_count.set(self.slab.len() as u64);
    }

    #[inline]
    pub fn mark_changed(&mut self, index: u32) {
        if !mem::replace(&mut self[index].is_changed, true) {
            self.changed.push_back(index);
        }
    }

    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    #[inline]
    pub fn pop_changed(&mut self, inbound: &mut Inbound) -> Option<u32> {
        let index = self.changed.pop_front()?;
        self[index].is_changed = false;
        self[index].encrypt_next_slice(inbound);
        Some(index)
    }

    fn set_phase(&mut self, index: u32, phase: Phase) {
        match mem::replace(&mut self[index].phase, phase) {
            Phase::Open => {}
            Phase::Draining { deadline } => _ = self.draining.remove(&(deadline, index)),
            Phase::Closed => unreachable!("a closed connection cannot change phase"),
        }
        if let Phase::Draining { deadline } = phase {
            self.draining.insert((deadline, index));
        }
        self.mark_changed(index);
    }

    /// Closes the connection if nothing more can be sent, and otherwise restarts its close timeout.
    fn drain_or_close(&mut self, index: u32) {
        if self[index].send_queue.is_empty() || self[index].stream_state == StreamState::Broken {
            self.set_phase(index, Phase::Closed);
        } else {
            self.set_phase(index, Phase::Draining { deadline: Instant::now() + self.close_timeout });
        }
    }

    pub fn get_deadline(&self) -> Option<Instant> {
        self.draining.first().map(|&(deadline, _)| deadline)
    }

    pub fn process_deadlines(&mut self, now: Instant) {
        while let Some(&(deadline, index)) = self.draining.first()
            && deadline <= now
        {
            self.set_phase(index, Phase::Closed);
        }
    }
}

/// Actions from the engine, on connections that it has not closed.
impl Connections {
    #[inline]
    pub fn apply_action(&mut self, id: ConnectionId, action: Action, inbound: &mut Inbound) {
        let index = self.slab_indices[id.index as usize];
        let connection = &mut self[index];
        debug_assert!(connection.id == id && connection.is_open());
        match action {
            Action::Send(_) if connection.stream_state == StreamState::Broken => return,
            Action::Send(chunk) => {
                let send_queue = connection
                    .tls
                    .as_mut()
                    .map_or(&mut connection.send_queue, |session| &mut session.plaintext);
                send_queue.push(chunk, &mut inbound.spare_buffers);
            }
            Action::Pause => connection.is_paused = true,
            Action::Resume => connection.is_paused = false,
            Action::LimitUnauthenticated(is_on) => {
                connection.unauthenticated_limit =
                    if is_on { UnauthenticatedLimit::On } else { UnauthenticatedLimit::Off };
                self.check_unauthenticated_limit(index, inbound);
            }
            Action::Close => self.close_connection(index, inbound),
            Action::Abort => self.set_phase(index, Phase::Closed),
        }
        self.mark_changed(index);
    }

    #[inline]
    fn check_unauthenticated_limit(&mut self, index: u32, inbound: &mut Inbound) {
        let connection = &mut self[index];
        if connection.unauthenticated_limit == UnauthenticatedLimit::On
            && let Some(error) = connection.parser.check_unauthenticated_limits()
        {
            connection.unauthenticated_limit = UnauthenticatedLimit::Exceeded;
            inbound.events.push(Event::Oversized(connection.id, error));
            self.mark_changed(index);
        }
    }

    fn close_connection(&mut self, index: u32, inbound: &mut Inbound) {
        self[index].tls.iter_mut().for_each(|session| session.is_closing = true);
        self[index].encrypt_next_slice(inbound);
        if self[index].stream_state == StreamState::Parsing {
            self[index].stream_state = StreamState::Discarding;
        }
        self.drain_or_close(index);
    }

    pub fn close_all(&mut self, inbound: &mut Inbound) {
        let open_connections = self.slab.iter().filter(|(_, connection)| connection.is_open());
        open_connections
            .map(|(_, connection)| connection.index)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|index| self.close_connection(index, inbound));
    }
}

/// Events from a backend.
impl Connections {
    /// Empty `data` is the end of the stream.
    #[inline]
    pub fn handle_received(&mut self, index: u32, data: &[u8], inbound: &mut Inbound) {
        if data.is_empty() {
            return self.handle_disconnect(index, DisconnectReason::EndOfStream, inbound);
        }
        let connection = &mut self.slab[index as usize];
        if connection.stream_state != StreamState::Parsing || !connection.is_open() {
            return;
        }
        if connection.tls.is_some() {
            return self.decrypt_and_parse(index, data, inbound);
        }
        let first_request_index = inbound.batch.len();
        let parse_result = connection.parser.feed(data, self.limits, &mut inbound.batch);
        self.emit_received_event(index, data.len(), first_request_index, parse_result, inbound);
    }

    fn decrypt_and_parse(&mut self, index: u32, records: &[u8], inbound: &mut Inbound) {
        let Connection { tls: Some(session), parser, .. } = &mut self.slab[index as usize] else { return };
        let (first_request_index, mut parse_result) = (inbound.batch.len(), Ok(()));
        let parse = |plaintext: &[u8]| {
            parse_result = parse_result.and_then(|()| parser.feed(plaintext, self.limits, &mut inbound.batch))
        };
        let result = session.decrypt(records, parse);
        self.emit_received_event(index, records.len(), first_request_index, parse_result, inbound);
        match result {
            Ok(false) => {}
            Ok(true) => self.handle_disconnect(index, DisconnectReason::EndOfStream, inbound),
            Err(error) => self.handle_error(index, &error, inbound),
        }
    }

    /// Receives part of a large argument directly into its buffer. The backend must have no receive in flight.
    pub fn receive_large_arg(&mut self, index: u32, inbound: &mut Inbound) {
        if !self[index].is_in_large_arg() {
            return;
        }
        let mut budget_bytes = get_next_slice_bytes(self[index].parser.get_missing_bytes());
        while budget_bytes > 0 && self[index].should_receive() {
            let Connection { parser, socket, .. } = &mut self.slab[index as usize];
            let (buffer, spare_bytes) = parser.get_receive_buffer();
            let requested_len = spare_bytes.min(budget_bytes);
            self.stats.system_call_count.add(1);
            let len = match receive_appending(socket, buffer, requested_len) {
                Ok(0) => return self.handle_disconnect(index, DisconnectReason::EndOfStream, inbound),
                Ok(len) => len,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return;
                }
                Err(error) => return self.handle_error(index, &error, inbound),
            };
            let first_request_index = inbound.batch.len();
            let parse_result = parser.feed_receive_buffer(self.limits, &mut inbound.batch);
            self.emit_received_event(index, len, first_request_index, parse_result, inbound);
            budget_bytes = if len < requested_len { 0 } else { budget_bytes - len };
        }
    }

    #[inline]
    fn emit_received_event(
        &mut self,
        index: u32,
        bytes: usize,
        first_request_index: usize,
        parse_result: Result<(), ProtocolError>,
        inbound: &mut Inbound,
    ) {
        let requests = first_request_index..inbound.batch.len();
        self.stats.request_count.add(requests.len());
        inbound.events.push(Event::Received { connection: self[index].id, bytes, requests });
        self.check_unauthenticated_limit(index, inbound);
        if let Err(error) = parse_result {
            self.handle_disconnect(index, DisconnectReason::Malformed(error), inbound);
        }
    }

    /// Completes the send that the backend began on the send queue. Sending zero bytes is not an error.
    #[inline]
    pub fn handle_sent(&mut self, index: u32, result: io::Result<usize>, inbound: &mut Inbound) {
        let (connection, mut bytes) = (&mut self[index], *result.as_ref().unwrap_or(&0));
        connection.send_queue.complete_send(bytes, &mut inbound.spare_buffers);
        // The engine counts plaintext bytes, not TLS record bytes.
        if let Some(session) = &mut connection.tls {
            bytes =
                if connection.send_queue.is_empty() { mem::take(&mut session.encrypted_bytes) } else { 0 };
            connection.encrypt_next_slice(inbound);
        }
        match (result, connection.phase) {
            (_, Phase::Closed) => self.mark_changed(index),
            (Err(error), _) => self.handle_error(index, &error, inbound),
            (Ok(0), _) => {}
            (Ok(_), Phase::Open) if bytes == 0 => {}
            (Ok(_), Phase::Open) => inbound.events.push(Event::Sent { connection: connection.id, bytes }),
            (Ok(_), Phase::Draining { .. }) => self.drain_or_close(index),
        }
    }

    #[cold]
    pub fn handle_error(&mut self, index: u32, error: &io::Error, inbound: &mut Inbound) {
        log::debug!("A connection failed: {error}");
        self.handle_disconnect(index, DisconnectReason::SocketError, inbound);
    }

    #[cold]
    fn handle_disconnect(&mut self, index: u32, reason: DisconnectReason, inbound: &mut Inbound) {
        let connection = &mut self[index];
        if connection.stream_state == StreamState::Broken {
            return;
        }
        let should_report =
            connection.stream_state == StreamState::Parsing || reason == DisconnectReason::SocketError;
        connection.parser = Parser::default();
        connection.stream_state = match reason {
            DisconnectReason::Malformed(_) => StreamState::Discarding,
            DisconnectReason::EndOfStream => StreamState::Finished,
            DisconnectReason::SocketError => StreamState::Broken,
        };
        match connection.phase {
            Phase::Open if should_report => inbound.events.push(Event::Disconnected(connection.id, reason)),
            Phase::Draining { .. } if reason == DisconnectReason::SocketError => {
                self.set_phase(index, Phase::Closed)
            }
            _ => {}
        }
        self.mark_changed(index);
    }
}
