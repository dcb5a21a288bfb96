//! The socket of the [replication client](super::replication_client). Reads and writes appear to block, but
//! `repl-timeout` bounds every wait, and commands from the core thread are processed during it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{iter, mem};

use anyhow::{Context, Result};
use crossbeam_channel::{SendTimeoutError, TryRecvError};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustls::ClientConnection;
use socket2::{Domain, Socket, Type};

use super::listener::apply_socket_mark;
use super::{Waker, certificates};
use crate::config::Config;
use crate::replication::{LinkCommand, LinkMessage, LinkParameters, SyncResult};
use crate::resp::ReplyBuffer;
use crate::transport::{Address, Peer};

/// While the message channel is full, commands from the core thread are checked at this interval.
const FULL_CHANNEL_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct WakeEventFd(OwnedFd);

impl WakeEventFd {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// The link thread's connection to the core thread.
pub(super) struct CoreChannel {
    parameters: LinkParameters,
    waker: Waker,
    wake_event: Arc<WakeEventFd>,
    session: u64,
    acknowledgement: Option<(u64, Option<u64>)>,
    is_reconnect_requested: bool,
    is_closed: bool,
}

impl CoreChannel {
    pub fn new(parameters: LinkParameters, waker: Waker, wake_event: Arc<WakeEventFd>) -> Self {
        Self {
            parameters,
            waker,
            wake_event,
            session: 0,
            acknowledgement: None,
            is_reconnect_requested: false,
            is_closed: false,
        }
    }

    pub fn get_config(&self) -> &Config {
        &self.parameters.config
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    fn process_commands(&mut self) {
        while !self.is_closed {
            match self.parameters.commands.try_recv() {
                Ok(LinkCommand::Configure(config)) => self.parameters.config = *config,
                Ok(LinkCommand::Acknowledge { session, applied, durable }) if session == self.session => {
                    self.acknowledgement = Some((applied, durable));
                }
                Ok(LinkCommand::Acknowledge { .. }) => {}
                Ok(LinkCommand::Reconnect) => self.is_reconnect_requested = true,
                Err(TryRecvError::Empty) => return,
                Err(TryRecvError::Disconnected) => self.is_closed = true,
            }
        }
    }

    /// Returns `message` if the channel is still full after [`FULL_CHANNEL_POLL_INTERVAL`].
    fn try_send_message(&mut self, message: LinkMessage) -> Option<LinkMessage> {
        let result = self.parameters.messages.send_timeout(message, FULL_CHANNEL_POLL_INTERVAL);
        self.waker.wake();
        self.process_commands();
        match result {
            Err(SendTimeoutError::Timeout(message)) if !self.is_closed => Some(message),
            _ => None,
        }
    }

    /// Sleeps until `socket` is ready, a command arrives, or `deadline` passes.
    fn wait_for_event(&mut self, socket: Option<(&Socket, PollFlags)>, deadline: Instant) {
        let sockets = socket.map(|(socket, interest)| PollFd::new(socket, interest));
        let mut poll_fds: Vec<_> =
            iter::once(PollFd::new(&self.wake_event.0, PollFlags::IN)).chain(sockets).collect();
        let _ = poll(
            &mut poll_fds,
            Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok().as_ref(),
        );
        if !poll_fds[0].revents().is_empty() {
            let _ = rustix::io::read(&self.wake_event.0, &mut [0; 8]);
        }
        self.process_commands();
    }

    pub fn report_disconnect(&mut self, reason: String, backoff: Duration) {
        self.session += 1;
        let mut unsent = Some(LinkMessage::Down(reason));
        while let Some(message) = unsent {
            unsent = self.try_send_message(message);
        }
        let deadline = Instant::now() + backoff;
        while !self.is_closed && Instant::now() < deadline {
            self.wait_for_event(None, deadline);
        }
        (self.acknowledgement, self.is_reconnect_requested) = (None, false);
    }
}

trait Transport: Read + Write {}
impl<T: Read + Write> Transport for T {}

pub(super) struct ReplicationSocket<'a> {
    pub core: &'a mut CoreChannel,
    socket: Socket,
    tls: Option<ClientConnection>,
    /// A socket error that occurred while a message was waiting. It is reported after that message is delivered.
    deferred_error: Option<io::Error>,
}

impl<'a> ReplicationSocket<'a> {
    pub fn connect(core: &'a mut CoreChannel) -> Result<Self> {
        let primary = core.get_config().replicaof.clone().expect("a replica has a primary");
        let addresses = (primary.host.as_str(), primary.port).to_socket_addrs();
        let mut socket = Err(ErrorKind::NotFound.into());
        for address in addresses.with_context(|| format!("cannot resolve {primary}"))? {
            socket = socket.or_else(|_| ReplicationSocket::connect_to_address(core, address));
        }
        let socket = socket.with_context(|| format!("cannot connect to {primary}"))?;
        let tls = core
            .get_config()
            .tls_replication
            .then(|| certificates::create_client_connection(core.get_config(), &primary.host))
            .transpose()?;
        core.parameters.received_bytes.store(0, Relaxed);
        Ok(Self { core, socket, tls, deferred_error: None })
    }

    fn connect_to_address(core: &mut CoreChannel, address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        // As in Redis, a missing capability is not an error. It was logged when the listeners were bound.
        let _ = apply_socket_mark(&socket, core.get_config());
        let source_host = core.get_config().bind_source_addr.as_str();
        if !source_host.is_empty() {
            let source =
                (source_host, 0).to_socket_addrs()?.find(|source| source.is_ipv4() == address.is_ipv4());
            let source =
                source.ok_or_else(|| io::Error::other("bind-source-addr is of another address family"))?;
            socket.bind(&source.into())?;
        }
        let mut connection = ReplicationSocket { core, socket, tls: None, deferred_error: None };
        connection.retry_until_ready(PollFlags::OUT, |connection| {
            match connection.socket.connect(&address.into()) {
                Err(error) => match error.raw_os_error() {
                    Some(libc::EINPROGRESS | libc::EALREADY) => Err(ErrorKind::WouldBlock.into()),
                    Some(libc::EISCONN) => Ok(()),
                    _ => Err(error),
                },
                connected => connected,
            }
        })?;
        Ok(connection.socket)
    }

    /// Retries `attempt` until it no longer returns `WouldBlock`.
    fn retry_until_ready<T>(
        &mut self,
        interest: PollFlags,
        mut attempt: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        let start_time = Instant::now();
        self.core.process_commands();
        loop {
            if self.core.is_closed || mem::take(&mut self.core.is_reconnect_requested) {
                return Err(io::Error::other("the connection was closed on request"));
            }
            let deadline = start_time + Duration::from_secs(self.core.get_config().repl_timeout);
            match attempt(self) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
            if Instant::now() >= deadline {
                return Err(io::Error::other("the primary did not respond within repl-timeout"));
            }
            let interest = match &self.tls {
                Some(tls) if tls.wants_write() => PollFlags::OUT,
                Some(tls) if tls.is_handshaking() => PollFlags::IN,
                _ => interest,
            };
            self.core.wait_for_event(Some((&self.socket, interest)), deadline);
        }
    }

    fn with_transport<T>(&mut self, operation: impl FnOnce(&mut dyn Transport) -> T) -> T {
        match &mut self.tls {
            Some(tls) => operation(&mut rustls::Stream::new(tls, &mut self.socket)),
            None => operation(&mut self.socket),
        }
    }

    pub fn send_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.retry_until_ready(PollFlags::OUT, |connection| {
                connection.with_transport(|transport| transport.write(bytes))
            })?..];
        }
        self.retry_until_ready(PollFlags::OUT, |connection| {
            connection.with_transport(|transport| transport.flush())
        })
    }

    fn send_acknowledgement(&mut self) -> io::Result<()> {
        while let Some((applied, durable)) = self.core.acknowledgement.take() {
            let (mut args, mut request) =
                (vec!["REPLCONF".into(), "ACK".into(), applied.to_string()], ReplyBuffer::default());
            args.extend(durable.into_iter().flat_map(|durable| ["FACK".into(), durable.to_string()]));
            request.write_bulk_array(args);
            request.take_chunk().iter().try_for_each(|chunk| self.send_all(chunk))?;
        }
        Ok(())
    }

    pub fn send_to_core(&mut self, mut message: LinkMessage) -> io::Result<()> {
        while let Some(unsent) = self.core.try_send_message(message) {
            message = unsent;
            self.deferred_error = self.deferred_error.take().or_else(|| self.send_acknowledgement().err());
        }
        self.deferred_error.take().map_or(Ok(()), Err)
    }

    pub fn begin_session(&mut self, start: SyncResult) -> io::Result<()> {
        // A socket that has just been reset has no peer address, but the core thread must still get the loaded data.
        let address = |address: io::Result<socket2::SockAddr>| {
            Address::Tcp(address.ok().and_then(|address| address.as_socket()).unwrap_or(([0; 4], 0).into()))
        };
        let (remote, local) = (address(self.socket.peer_addr()), address(self.socket.local_addr()));
        let peer = Peer { remote, local, descriptor: self.socket.as_raw_fd() };
        self.send_to_core(LinkMessage::Up { session: self.core.session, peer, sync_result: start })
    }
}

impl Read for ReplicationSocket<'_> {
    /// The replication stream has no normal end, so EOF is an error.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let attempt = |connection: &mut Self| {
            connection
                .send_acknowledgement()
                .and_then(|()| connection.with_transport(|transport| transport.read(buffer)))
        };
        match self.retry_until_ready(PollFlags::IN, attempt)? {
            0 => Err(io::Error::other("the primary has closed the connection")),
            len => {
                self.core.parameters.received_bytes.fetch_add(len as u64, Relaxed);
                Ok(len)
            }
        }
    }
}
