//! Accepts connections, enforces `maxclients`, and handles file descriptor exhaustion.
//!
//! Without a free descriptor, `accept` keeps failing immediately and the waiting clients get no reply. One descriptor
//! is therefore reserved. It is released to accept each waiting client and send an error, and then accepting pauses.

use std::io;
use std::mem;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use socket2::Socket;

use super::tls::TlsSession;
use super::{Listener, Waker};
use crate::sys::descriptors;
use crate::transport::{Event, Inbound, Peer};

const MAX_CLIENTS_ERROR: &[u8] = b"-ERR max number of clients reached\r\n";
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
/// The maximum number of `accept` calls for one listener in an iteration. The rest wait in the kernel's backlog.
const MAX_ACCEPTS_PER_ITERATION: usize = 64;

/// Held for each open connection, on any thread. `maxclients` limits the reference count.
pub(super) type ConnectionPermit = Arc<()>;

pub(super) struct AcceptedConnection {
    pub socket: Socket,
    pub peer: Peer,
    pub permit: ConnectionPermit,
    pub tls: Option<Box<TlsSession>>,
}

pub(super) struct Acceptor {
    pub accepted_connections: Vec<AcceptedConnection>,
    permits: ConnectionPermit,
    waker: Waker,
    listeners: Vec<Listener>,
    max_clients: usize,
    reserved_descriptor: Option<OwnedFd>,
    backoff_deadline: Option<Instant>,
    /// An accept error has been logged, and no connection has been admitted since.
    has_logged_error: bool,
}

impl Acceptor {
    pub fn new(
        listeners: Vec<Listener>,
        max_clients: usize,
        keepalive: Duration,
        waker: Waker,
    ) -> io::Result<Self> {
        listeners.iter().try_for_each(|listener| listener.set_keepalive(keepalive))?;
        let (accepted_connections, permits) = Default::default();
        Ok(Self {
            accepted_connections,
            permits,
            waker,
            listeners,
            max_clients,
            reserved_descriptor: open_placeholder_descriptor(),
            backoff_deadline: None,
            has_logged_error: false,
        })
    }

    pub fn apply_settings(&mut self, max_clients: usize, keepalive: Duration) {
        if mem::replace(&mut self.max_clients, max_clients) < max_clients && !self.listeners.is_empty() {
            descriptors::raise_descriptor_limit(max_clients);
        }
        if let Err(error) = self.listeners.iter().try_for_each(|listener| listener.set_keepalive(keepalive)) {
            log::warn!("Cannot change tcp-keepalive: {error}");
        }
    }

    pub fn get_listeners(&self) -> &[Listener] {
        &self.listeners
    }

    /// Collects the connections whose TLS handshake has completed.
    #[inline]
    pub fn collect_completed_handshakes(&mut self) {
        if let Some(handshakes) = self.listeners.iter().find_map(|listener| listener.handshakes.as_ref()) {
            self.accepted_connections.extend(handshakes.take_completed());
        }
    }

    pub fn is_accepting(&self) -> bool {
        self.backoff_deadline.is_none()
    }

    /// Closes the listeners. Later backend events for them are ignored.
    pub fn close_listeners(&mut self) {
        self.listeners.clear();
    }

    pub fn get_deadline(&self) -> Option<Instant> {
        self.backoff_deadline
    }

    pub fn process_deadline(&mut self, now: Instant) {
        self.backoff_deadline.take_if(|deadline| *deadline <= now);
    }

    /// Accepts pending connections, for a backend that reports only readiness.
    pub fn accept_pending(&mut self, listener_index: usize, inbound: &mut Inbound) {
        for _ in 0..MAX_ACCEPTS_PER_ITERATION {
            match self.listeners.get(listener_index).map(Listener::accept) {
                Some(Ok(socket)) => self.admit_connection(listener_index, socket, inbound),
                Some(Err(error)) => return self.handle_accept_error(listener_index, &error, inbound),
                None => return,
            }
        }
    }

    pub fn admit_connection(&mut self, listener_index: usize, socket: Socket, inbound: &mut Inbound) {
        if Arc::strong_count(&self.permits) > self.max_clients {
            reject_connection(socket, inbound);
        } else if let Some(peer) =
            self.listeners.get(listener_index).and_then(|listener| listener.get_peer(&socket))
        {
            self.has_logged_error = false;
            let connection = AcceptedConnection { socket, peer, permit: self.permits.clone(), tls: None };
            match &self.listeners[listener_index].handshakes {
                Some(handshakes) => {
                    handshakes.start_handshake(connection, self.waker.clone());
                }
                None => self.accepted_connections.push(connection),
            }
        }
    }

    pub fn handle_accept_error(&mut self, listener_index: usize, error: &io::Error, inbound: &mut Inbound) {
        if listener_index >= self.listeners.len() {
            return;
        }
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::EINTR | libc::ECONNABORTED) => return,
            Some(libc::EMFILE | libc::ENFILE) => {
                self.accept_with_reserved_descriptor(listener_index, inbound);
                // An io_uring accept keeps the descriptor limit that it started with, which may since have been raised.
                if open_placeholder_descriptor().is_some() {
                    return;
                }
            }
            _ => {}
        }
        if !mem::replace(&mut self.has_logged_error, true) {
            log::warn!("Cannot accept connections: {error}");
        }
        self.backoff_deadline = Some(Instant::now() + ACCEPT_BACKOFF);
    }

    fn accept_with_reserved_descriptor(&mut self, listener_index: usize, inbound: &mut Inbound) {
        for _ in 0..MAX_ACCEPTS_PER_ITERATION {
            self.reserved_descriptor = None;
            let Ok(socket) = self.listeners[listener_index].accept() else { break };
            self.reserved_descriptor = open_placeholder_descriptor();
            match self.reserved_descriptor {
                Some(_) => self.admit_connection(listener_index, socket, inbound),
                None => reject_connection(socket, inbound),
            }
        }
        self.reserved_descriptor = self.reserved_descriptor.take().or_else(open_placeholder_descriptor);
    }
}

fn open_placeholder_descriptor() -> Option<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC).ok()
}

fn reject_connection(socket: Socket, inbound: &mut Inbound) {
    // A new socket's send buffer has space for the error, so this fails only if the peer has disconnected.
    let _ = socket.send_with_flags(MAX_CLIENTS_ERROR, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    inbound.events.push(Event::Rejected);
}
