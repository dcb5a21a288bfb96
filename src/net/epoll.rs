//! The backend for kernels and sandboxes without io_uring.
//!
//! Sockets are level-triggered, and each gets one receive and one send per iteration, which is the only fairness
//! mechanism. A send is attempted first and `EPOLLOUT` is registered only if output remains, so a request needs no
//! `epoll_ctl`.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::connections::Connections;
use super::reactor::{Backend, Sockets, WaitMode};
use super::send_queue::MAX_SEND_CHUNKS;
use super::{RECEIVE_BUDGET_BYTES, ReactorTuning, Waker};
use crate::config::IoBackend;
use crate::telemetry::IoStats;
use crate::transport::Inbound;

/// The maximum number of sockets served in an iteration. The kernel requeues them behind the other ready sockets.
const MAX_EVENTS_PER_ITERATION: usize = 256;
const SEND_FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// Tokens below this are connections' indices.
const FIRST_LISTENER_TOKEN: u64 = 1 << 32;
const WAKER_TOKEN: u64 = u64::MAX;

pub(super) struct Epoll {
    epoll: OwnedFd,
    /// What each connection is registered for, by index.
    interests: Vec<EventFlags>,
    listeners_interest: EventFlags,
    events: Vec<epoll::Event>,
    buffer: Box<[u8]>,
    stats: Arc<IoStats>,
}

impl Epoll {
    pub fn new(waker: &Waker, tuning: ReactorTuning) -> io::Result<Self> {
        if tuning.requires_io_uring() {
            return Err(io::Error::other("io-busy-poll-us and io-sqpoll-idle-ms need io_uring, not epoll"));
        }
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, waker, EventData::new_u64(WAKER_TOKEN), EventFlags::IN | EventFlags::ET)?;
        Ok(Self {
            epoll,
            interests: Vec::new(),
            listeners_interest: EventFlags::empty(),
            events: Vec::with_capacity(MAX_EVENTS_PER_ITERATION),
            buffer: vec![0; RECEIVE_BUDGET_BYTES].into(),
            stats: Arc::new(IoStats::new(IoBackend::Epoll, Vec::new())),
        })
    }

    /// A socket with no interest is removed, because epoll would report its hang-up in every iteration.
    fn update_interest(
        &self,
        socket: impl AsFd,
        token: u64,
        old_interest: EventFlags,
        new_interest: EventFlags,
    ) -> io::Result<()> {
        let token = EventData::new_u64(token);
        match (old_interest.is_empty(), new_interest.is_empty()) {
            _ if old_interest == new_interest => return Ok(()),
            (true, _) => epoll::add(&self.epoll, socket, token, new_interest)?,
            (_, true) => epoll::delete(&self.epoll, socket)?,
            _ => epoll::modify(&self.epoll, socket, token, new_interest)?,
        }
        self.stats.system_call_count.add(1);
        Ok(())
    }

    fn reconcile_connection(&mut self, index: u32, connections: &mut Connections, inbound: &mut Inbound) {
        if self.interests.len() <= index as usize {
            self.interests.resize(index as usize + 1, EventFlags::empty());
        }
        let (old_interest, is_closed) = (self.interests[index as usize], connections[index].is_closed());
        if !old_interest.contains(EventFlags::OUT) {
            send_output(index, &self.stats, connections, inbound);
        }
        let connection = &connections[index];
        let mut new_interest = EventFlags::empty();
        new_interest.set(EventFlags::IN, connection.should_receive());
        new_interest.set(EventFlags::OUT, connection.should_send());
        match self.update_interest(&connection.socket, index.into(), old_interest, new_interest) {
            Err(error) if !is_closed => return connections.handle_error(index, &error, inbound),
            _ => self.interests[index as usize] = new_interest,
        }
        if is_closed {
            connections.release_connection(index);
        }
    }
}

impl Backend for Epoll {
    fn get_stats(&self) -> &Arc<IoStats> {
        &self.stats
    }

    fn update_interests(&mut self, sockets: &mut Sockets, inbound: &mut Inbound) -> io::Result<()> {
        let interest = if sockets.acceptor.is_accepting() { EventFlags::IN } else { EventFlags::empty() };
        for (token, listener) in (FIRST_LISTENER_TOKEN..).zip(sockets.acceptor.get_listeners()) {
            self.update_interest(listener, token, self.listeners_interest, interest)?;
        }
        self.listeners_interest = interest;
        while let Some(index) = sockets.connections.pop_changed(inbound) {
            self.reconcile_connection(index, &mut sockets.connections, inbound);
        }
        Ok(())
    }

    fn wait_for_events(
        &mut self,
        mode: WaitMode,
        sockets: &mut Sockets,
        inbound: &mut Inbound,
    ) -> io::Result<()> {
        // A longer timeout would need `epoll_pwait2`, which old kernels lack.
        const MAX_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);
        let timeout = if let WaitMode::Sleep(timeout) = mode { timeout } else { Some(Duration::ZERO) };
        self.stats.system_call_count.add(1);
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout.min(MAX_TIMEOUT)).ok());
        match epoll::wait(&self.epoll, spare_capacity(&mut self.events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let Sockets { acceptor, connections } = sockets;
        for epoll::Event { flags, data, .. } in self.events.drain(..) {
            let is_ready =
                |interest: EventFlags| flags.intersects(interest | EventFlags::HUP | EventFlags::ERR);
            match data.u64() {
                WAKER_TOKEN => {}
                token @ FIRST_LISTENER_TOKEN.. => {
                    acceptor.accept_pending((token - FIRST_LISTENER_TOKEN) as usize, inbound);
                }
                index => {
                    let index = index as u32;
                    if is_ready(EventFlags::IN) {
                        receive_input(index, &mut self.buffer, &self.stats, connections, inbound);
                    }
                    if is_ready(EventFlags::OUT) {
                        send_output(index, &self.stats, connections, inbound);
                        connections.mark_changed(index);
                    }
                }
            }
        }
        Ok(())
    }
}

fn receive_input(
    index: u32,
    buffer: &mut [u8],
    stats: &IoStats,
    connections: &mut Connections,
    inbound: &mut Inbound,
) {
    if !connections[index].should_receive() {
        return;
    }
    if connections[index].is_in_large_arg() {
        return connections.receive_large_arg(index, inbound);
    }
    stats.system_call_count.add(1);
    match rustix::net::recv(&connections[index].socket, &mut *buffer, RecvFlags::DONTWAIT) {
        Ok((len, _)) => connections.handle_received(index, &buffer[..len], inbound),
        Err(Errno::AGAIN | Errno::INTR) => {}
        Err(error) => connections.handle_error(index, &error.into(), inbound),
    }
    connections.receive_large_arg(index, inbound);
}

fn send_output(index: u32, stats: &IoStats, connections: &mut Connections, inbound: &mut Inbound) {
    let connection = &mut connections[index];
    if !connection.should_send() {
        return;
    }
    stats.system_call_count.add(1);
    let result = match connection.send_queue.begin_single_send() {
        Some(bytes) => connection.socket.send_with_flags(bytes, SEND_FLAGS),
        None => {
            let mut slices = [IoSlice::new(&[]); MAX_SEND_CHUNKS];
            connection
                .socket
                .send_vectored_with_flags(connection.send_queue.begin_vectored_send(&mut slices), SEND_FLAGS)
        }
    };
    let result = match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(0),
        result => result,
    };
    connections.handle_sent(index, result, inbound);
}
