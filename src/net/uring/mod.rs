//! The io_uring backend: one system call per iteration, for any number of connections.
//!
//! Accepts and receives are multishot. The kernel may end one at any completion: a completion without `F_MORE` marks
//! the request as finished, and the next iteration rearms it if it is still needed. kernel-notes.md lists the kernel
//! behaviour that this relies on.

mod buffers;
mod probes;
mod requests;
mod ring;

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::{cqueue, squeue};
use socket2::Socket;

use super::connections::{Connection, Connections};
use super::reactor::{Backend, Sockets, WaitMode};
use super::{RECEIVE_BUDGET_BYTES, ReactorTuning, Waker};
use crate::config::IoBackend;
use crate::telemetry::IoStats;
use crate::transport::Inbound;
use buffers::BufferRing;
use probes::{PROBE_FILE_COUNT, probe_prompt_file_release, probe_receive_cap};
use requests::{ConnectionKey, RequestTag, SendMessage, SocketTarget};
use ring::Ring;

/// Connections that do not fit in the file table use ordinary descriptors, which is slightly slower.
const MAX_FIXED_FILES: usize = 1 << 16;
/// One `io_uring_enter` receives from about 20 sockets.
const MAX_POLL_ALL_PASSES: usize = 12;
const MAX_SPARE_MESSAGES: usize = 256;
/// More than one, because even a flooding client's socket is occasionally empty.
const SINGLE_SHOT_RECEIVE_COUNT: u8 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ReceiveState {
    Idle,
    Multishot,
    SingleShot,
    /// Its last completion is pending.
    Cancelled,
    /// It failed with `ENOBUFS`, and waits in `Uring::starved`.
    Starved,
}

/// The ring's state for one connection.
struct ConnectionSlot {
    target: SocketTarget,
    receive_state: ReceiveState,
    /// A connection that sends a large argument gets one single-shot receive per iteration, until this many more have
    /// been small. So does one that fills a buffer, if the kernel cannot cap a multishot receive.
    remaining_single_shots: u8,
    message: Option<Box<SendMessage>>,
}

impl ConnectionSlot {
    /// Returns whether the connection is limited to single-shot receives.
    fn record_receive(&mut self, is_large: bool) -> bool {
        if is_large {
            self.remaining_single_shots = SINGLE_SHOT_RECEIVE_COUNT;
        } else if self.receive_state == ReceiveState::SingleShot {
            self.remaining_single_shots = self.remaining_single_shots.saturating_sub(1);
        }
        self.remaining_single_shots > 0
    }
}

pub(super) struct Uring {
    /// Declared first so that it is dropped first: its requests point into the fields below.
    ring: Ring,
    buffers: BufferRing,
    /// By connection index.
    slots: Vec<Option<ConnectionSlot>>,
    /// Connections in the order in which they got `ENOBUFS`, each at most once.
    starved: VecDeque<u32>,
    #[expect(clippy::vec_box, reason = "a message must not move while the kernel points to it")]
    spare_messages: Vec<Box<SendMessage>>,
    fixed_file_count: usize,
    /// The kernel can end a multishot receive after a number of bytes.
    caps_receives: bool,
    /// By listener: whether its accept is armed.
    is_accept_armed: Vec<bool>,
    waker: Waker,
    is_waker_armed: bool,
    stats: Arc<IoStats>,
}

/// Adds the likely cause to an error from [`Uring::new`].
pub(super) fn add_error_cause(error: &io::Error) -> io::Error {
    let cause = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => "a seccomp profile or kernel.io_uring_disabled forbids it",
        Some(libc::ENOSYS) => "this kernel or sandbox lacks it",
        Some(libc::ENOMEM) => "the limit on locked memory (ulimit -l) may be too low",
        Some(libc::EINVAL) => "it needs Linux 6.1 or later",
        None => return io::Error::new(error.kind(), error.to_string()),
        _ => "the ring could not be set up",
    };
    io::Error::new(error.kind(), format!("io_uring is unavailable: {error}; {cause}"))
}

/// Setup.
impl Uring {
    pub fn new(
        listener_count: usize,
        max_clients: usize,
        waker: Waker,
        tuning: ReactorTuning,
    ) -> io::Result<Self> {
        let mut ring = Ring::new(tuning)?;
        let table_len = max_clients.clamp(PROBE_FILE_COUNT, MAX_FIXED_FILES);
        ring.get_submitter().register_files_sparse(table_len as u32)?;
        let uses_fixed_files = probe_prompt_file_release(&mut ring)? && tuning.uses_optional_features;
        let fixed_file_count = if uses_fixed_files { table_len } else { 0 };
        let caps_receives = probe_receive_cap(&mut ring)? && tuning.uses_optional_features;
        let mut features = vec!["multishot", "buffer_ring"];
        features.extend(uses_fixed_files.then_some("fixed_files"));
        features.extend(ring.features.iter().copied().chain(caps_receives.then_some("receive_cap")));
        Ok(Self {
            // SAFETY: the order of the fields drops the ring first.
            buffers: unsafe {
                BufferRing::register(&ring, tuning.receive_buffer_count, tuning.buffer_bytes)?
            },
            ring,
            slots: Vec::new(),
            starved: VecDeque::new(),
            spare_messages: Vec::new(),
            fixed_file_count,
            caps_receives,
            is_accept_armed: vec![false; listener_count],
            waker,
            is_waker_armed: false,
            stats: Arc::new(IoStats::new(IoBackend::Uring, features)),
        })
    }
}

/// Submission.
impl Uring {
    /// Queues any request except a send.
    fn push_request(&mut self, request: squeue::Entry) -> io::Result<()> {
        // SAFETY: such requests point to nothing, and the buffers that they select outlive the ring.
        unsafe { self.ring.push(&request) }
    }

    #[inline]
    fn get_slot(&mut self, index: u32) -> &mut ConnectionSlot {
        self.slots[index as usize].as_mut().expect("a connection has a slot from attach until release")
    }

    #[cold]
    fn attach_connection(&mut self, connection: &Connection) {
        let (id, descriptor) = (ConnectionKey::from_connection(connection), connection.socket.as_raw_fd());
        let index = id.index as usize;
        let is_fixed = index < self.fixed_file_count
            && self.ring.get_submitter().register_files_update(id.index, &[descriptor]).is_ok();
        let target = if is_fixed {
            SocketTarget::from_fixed_file(id)
        } else {
            SocketTarget::from_descriptor(id, descriptor)
        };
        if self.slots.len() <= index {
            self.slots.resize_with(index + 1, || None);
        }
        self.slots[index] = Some(ConnectionSlot {
            target,
            receive_state: ReceiveState::Idle,
            remaining_single_shots: 0,
            message: None,
        });
    }

    /// Releases a closed connection once the kernel has finished with it. It is retried after each last completion.
    #[cold]
    fn detach_connection(&mut self, index: u32, connections: &mut Connections) -> io::Result<()> {
        let connection = &connections[index];
        if connection.send_queue.is_in_flight() {
            // Closing the descriptor would not cancel a send that waits for the peer. A shutdown makes it fail.
            let _ = connection.socket.shutdown(Shutdown::Both);
        } else if self.get_slot(index).receive_state == ReceiveState::Idle {
            if self.get_slot(index).target.is_fixed() {
                // The peer must see the close even if the kernel releases the file late.
                let _ = connection.socket.shutdown(Shutdown::Both);
                self.ring.get_submitter().register_files_update(index, &[-1])?;
            }
            self.slots[index as usize] = None;
            connections.release_connection(index);
        }
        Ok(())
    }

    #[inline]
    fn update_receive(&mut self, connection: &Connection) -> io::Result<()> {
        let cap_bytes = if self.caps_receives { RECEIVE_BUDGET_BYTES } else { 0 };
        let slot = self.get_slot(connection.index);
        let (request, state) =
            match (slot.receive_state, connection.should_receive(), slot.remaining_single_shots > 0) {
                (ReceiveState::Idle, true, _) if connection.is_in_large_arg() => {
                    (slot.target.build_input_poll(), ReceiveState::SingleShot)
                }
                (ReceiveState::Idle, true, false) => {
                    (slot.target.build_multishot_receive(cap_bytes), ReceiveState::Multishot)
                }
                (ReceiveState::Idle, true, true) => {
                    (slot.target.build_single_receive(), ReceiveState::SingleShot)
                }
                (ReceiveState::Multishot, true, true)
                | (ReceiveState::Multishot | ReceiveState::SingleShot, false, _) => {
                    (slot.target.build_receive_cancel(), ReceiveState::Cancelled)
                }
                _ => return Ok(()),
            };
        slot.receive_state = state;
        self.push_request(request)
    }

    #[inline]
    fn submit_send(&mut self, connection: &mut Connection) -> io::Result<()> {
        let target = self.get_slot(connection.index).target;
        let request = match connection.send_queue.begin_single_send() {
            Some(bytes) => target.build_send(bytes),
            None => {
                let message = self.spare_messages.pop().unwrap_or_default();
                target.build_vectored_send(
                    &mut connection.send_queue,
                    self.get_slot(connection.index).message.insert(message),
                )
            }
        };
        // SAFETY: until the completion, the send queue keeps the in-flight bytes in place and the slot keeps the
        // message. Neither is released earlier, and `Reactor` drops the ring before the connections.
        unsafe { self.ring.push(&request) }
    }

    /// Rearms starved connections first, or the same flooding clients would take the whole pool in every iteration. It
    /// rearms at most one for each buffer, because the rest would fail again.
    #[cold]
    fn rearm_receives(&mut self, connections: &mut Connections) -> io::Result<()> {
        for _ in 0..self.buffers.get_count() {
            let Some(index) = self.starved.pop_front() else { break };
            self.get_slot(index).receive_state = ReceiveState::Idle;
            self.update_receive(&connections[index])?;
            connections.mark_changed(index);
        }
        Ok(())
    }
}

/// Completion.
impl Uring {
    /// Returns whether there was any completion.
    #[inline]
    fn process_completions(&mut self, sockets: &mut Sockets, inbound: &mut Inbound) -> bool {
        let mut has_completions = false;
        while let Some(completion) = self.ring.pop_completion() {
            has_completions = true;
            let connections = &mut sockets.connections;
            match RequestTag::decode(completion.user_data()) {
                RequestTag::Receive(key) | RequestTag::Send(key)
                    if ConnectionKey::from_connection(&connections[key.index]) != key =>
                {
                    unreachable!("an index is not reused before its last completion")
                }
                RequestTag::Receive(key) => {
                    self.handle_receive_completion(key.index, &completion, connections, inbound)
                }
                RequestTag::Send(key) => {
                    self.handle_send_completion(key.index, &completion, connections, inbound)
                }
                RequestTag::Accept { listener_index: listener } => {
                    self.handle_accept_completion(listener, &completion, sockets, inbound)
                }
                RequestTag::Wake => self.is_waker_armed = cqueue::more(completion.flags()),
                RequestTag::Cancel => {}
            }
        }
        has_completions
    }

    #[inline]
    fn handle_receive_completion(
        &mut self,
        index: u32,
        completion: &cqueue::Entry,
        connections: &mut Connections,
        inbound: &mut Inbound,
    ) {
        let (result, flags) = (completion.result(), completion.flags());
        let len = result.max(0) as usize;
        if let Some(buffer) = cqueue::buffer_select(flags) {
            let parse = |data: &[u8]| {
                if !data.is_empty() {
                    connections.handle_received(index, data, inbound);
                }
            };
            // SAFETY: `buffer` and `len` come from this completion, which is handled once.
            unsafe { self.buffers.consume_buffer(buffer, len, parse) };
            let is_large = len == self.buffers.buffer_bytes
                && (!self.caps_receives || connections[index].is_in_large_arg());
            if len > 0 && self.get_slot(index).record_receive(is_large) {
                connections.mark_changed(index);
            }
        }
        if cqueue::more(flags) {
            return;
        }
        self.get_slot(index).receive_state = ReceiveState::Idle;
        connections.mark_changed(index);
        match -result {
            0 => connections.handle_received(index, &[], inbound),
            ..0 => connections.receive_large_arg(index, inbound),
            libc::ECANCELED | libc::EINTR | libc::EAGAIN => {}
            libc::ENOBUFS => {
                self.get_slot(index).receive_state = ReceiveState::Starved;
                self.starved.push_back(index);
                self.stats.buffer_shortage_count.add(1);
            }
            code => connections.handle_error(index, &io::Error::from_raw_os_error(code), inbound),
        }
    }

    #[inline]
    fn handle_send_completion(
        &mut self,
        index: u32,
        completion: &cqueue::Entry,
        connections: &mut Connections,
        inbound: &mut Inbound,
    ) {
        if let Some(message) = self.get_slot(index).message.take()
            && self.spare_messages.len() < MAX_SPARE_MESSAGES
        {
            self.spare_messages.push(message);
        }
        connections.handle_sent(index, get_completion_result(completion), inbound);
        if connections[index].should_send() {
            connections.mark_changed(index);
        }
    }

    fn handle_accept_completion(
        &mut self,
        listener_index: usize,
        completion: &cqueue::Entry,
        sockets: &mut Sockets,
        inbound: &mut Inbound,
    ) {
        self.is_accept_armed[listener_index] = cqueue::more(completion.flags());
        let acceptor = &mut sockets.acceptor;
        match get_completion_result(completion) {
            Ok(descriptor) => {
                // SAFETY: the kernel has just created this descriptor, and it has no other owner.
                let socket = unsafe { Socket::from_raw_fd(descriptor as i32) };
                acceptor.admit_connection(listener_index, socket, inbound);
            }
            Err(error) => acceptor.handle_accept_error(listener_index, &error, inbound),
        }
    }
}

#[inline]
fn get_completion_result(completion: &cqueue::Entry) -> io::Result<usize> {
    usize::try_from(completion.result()).map_err(|_| io::Error::from_raw_os_error(-completion.result()))
}

impl Backend for Uring {
    fn get_stats(&self) -> &Arc<IoStats> {
        &self.stats
    }

    fn update_interests(&mut self, sockets: &mut Sockets, inbound: &mut Inbound) -> io::Result<()> {
        let Sockets { acceptor, connections } = sockets;
        if !mem::replace(&mut self.is_waker_armed, true) {
            self.push_request(requests::build_waker_poll(&self.waker))?;
        }
        for (index, listener) in acceptor.get_listeners().iter().enumerate() {
            if acceptor.is_accepting() && !mem::replace(&mut self.is_accept_armed[index], true) {
                self.push_request(requests::build_multishot_accept(index, listener))?;
            }
        }
        if !self.starved.is_empty() {
            self.rearm_receives(connections)?;
        }
        while let Some(index) = connections.pop_changed(inbound) {
            let connection = &mut connections[index];
            if !matches!(self.slots.get(index as usize), Some(Some(_))) {
                self.attach_connection(connection);
            }
            self.update_receive(connection)?;
            if connection.should_send() {
                self.submit_send(connection)?;
            } else if connection.is_closed() {
                self.detach_connection(index, connections)?;
            }
        }
        Ok(())
    }

    fn wait_for_events(
        &mut self,
        mode: WaitMode,
        sockets: &mut Sockets,
        inbound: &mut Inbound,
    ) -> io::Result<()> {
        self.ring.enter(match mode {
            WaitMode::Sleep(timeout) if self.starved.is_empty() => timeout,
            _ => Some(Duration::ZERO),
        })?;
        let mut remaining_passes = if mode == WaitMode::PollAll { MAX_POLL_ALL_PASSES } else { 0 };
        while self.process_completions(sockets, inbound) && remaining_passes > 0 {
            remaining_passes -= 1;
            self.ring.enter(Some(Duration::ZERO))?;
        }
        self.stats.system_call_count.add(mem::take(&mut self.ring.system_call_count));
        self.stats.overflow_count.add(mem::take(&mut self.ring.overflow_count));
        Ok(())
    }
}
