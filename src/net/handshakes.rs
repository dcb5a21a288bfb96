//! TLS handshakes, on a background thread. A signature takes up to a millisecond, so a burst of new clients would delay
//! the other clients of a thread that serves requests. A connection moves to such a thread after its handshake.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError, unbounded};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustls::ServerConnection;

use super::Waker;
use super::acceptor::AcceptedConnection;
use super::certificates::TlsServerConfig;
use super::tls::TlsSession;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The acceptor's handle. Each connection holds a permit, so `maxclients` bounds both queues.
pub struct HandshakeQueue {
    request_sender: Sender<(AcceptedConnection, Waker)>,
    completed: Receiver<AcceptedConnection>,
    thread_waker: Waker,
}

pub struct HandshakeThread {
    tls_config: TlsServerConfig,
    request_receiver: Receiver<(AcceptedConnection, Waker)>,
    completed: Sender<AcceptedConnection>,
    waker: Waker,
    epoll: OwnedFd,
    /// In accept order, which is also deadline order.
    pending: BTreeMap<u64, Handshake>,
}

struct Handshake {
    connection: AcceptedConnection,
    tls: ServerConnection,
    deadline: Instant,
    acceptor_waker: Waker,
}

pub fn create_handshake_thread(tls_config: TlsServerConfig) -> io::Result<(HandshakeQueue, HandshakeThread)> {
    let ((request_sender, request_receiver), (completed_sender, completed), waker) =
        (unbounded(), unbounded(), Waker::new()?);
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    epoll::add(&epoll, &waker, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
    let thread = HandshakeThread {
        tls_config,
        request_receiver,
        completed: completed_sender,
        waker: waker.clone(),
        epoll,
        pending: BTreeMap::new(),
    };
    Ok((HandshakeQueue { request_sender, completed, thread_waker: waker }, thread))
}

impl HandshakeQueue {
    /// Wakes `acceptor_waker` when the handshake has completed.
    pub(super) fn start_handshake(&self, connection: AcceptedConnection, acceptor_waker: Waker) {
        self.request_sender
            .send((connection, acceptor_waker))
            .expect("the handshake thread outlives its queue");
        self.thread_waker.wake();
    }

    pub(super) fn take_completed(&self) -> impl Iterator<Item = AcceptedConnection> {
        self.completed.try_iter()
    }
}

impl Handshake {
    /// Runs the handshake until the socket would block, and returns whether it has completed.
    fn advance_handshake(&mut self) -> io::Result<bool> {
        while self.tls.is_handshaking() {
            match self.tls.complete_io(&mut &self.connection.socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(!self.tls.is_handshaking()),
                result => result?,
            };
        }
        Ok(true)
    }
}

impl HandshakeThread {
    /// Runs until the [`HandshakeQueue`] is dropped.
    pub fn run(mut self) {
        let (mut events, mut tokens) = (Vec::with_capacity(64), 1..);
        loop {
            let deadline = self.pending.first_key_value().map(|(_, first)| first.deadline);
            let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let wait = |timeout: Option<Duration>| {
                let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
                epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref())
            };
            assert!(
                matches!(self.waker.sleep_with(timeout, wait), Ok(_) | Err(Errno::INTR)),
                "epoll_wait failed"
            );
            events.drain(..).for_each(|event| self.advance_handshake(event.data.u64()));
            while self
                .pending
                .first_entry()
                .filter(|first| first.get().deadline <= Instant::now())
                .map(|expired| expired.remove())
                .is_some()
            {
                log::debug!("A TLS handshake timed out");
            }
            loop {
                match self.request_receiver.try_recv() {
                    Ok(request) => {
                        _ = self
                            .start_handshake(tokens.next().unwrap_or_default(), request)
                            .inspect_err(log_handshake_error)
                    }
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return,
                }
            }
        }
    }

    fn start_handshake(
        &mut self,
        token: u64,
        (connection, acceptor_waker): (AcceptedConnection, Waker),
    ) -> io::Result<()> {
        let tls = self.tls_config.create_connection().map_err(io::Error::other)?;
        connection.socket.set_nonblocking(true)?;
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.epoll, &connection.socket, EventData::new_u64(token), interest)?;
        self.pending.insert(
            token,
            Handshake { connection, tls, deadline: Instant::now() + HANDSHAKE_TIMEOUT, acceptor_waker },
        );
        Ok(())
    }

    fn advance_handshake(&mut self, token: u64) {
        let Some(mut handshake) = self.pending.remove(&token) else { return };
        match handshake.advance_handshake() {
            Ok(false) => _ = self.pending.insert(token, handshake),
            Ok(true) => {
                let Handshake { connection, tls, acceptor_waker, .. } = handshake;
                let _ = epoll::delete(&self.epoll, &connection.socket);
                let _ = self
                    .completed
                    .send(AcceptedConnection { tls: Some(Box::new(TlsSession::new(tls))), ..connection });
                acceptor_waker.wake();
            }
            Err(error) => log_handshake_error(&error),
        }
    }
}

fn log_handshake_error(error: &io::Error) {
    log::debug!("A TLS handshake failed: {error}");
}
