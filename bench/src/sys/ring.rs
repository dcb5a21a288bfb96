//! Stream sockets on one io_uring, behind a safe interface.
//!
//! Every socket always has a multishot receive armed, and at most one send in flight, because two partial
//! sends could interleave. The ring owns all memory that the kernel can access. In each event-loop iteration,
//! call `wait_for_events`, which submits all queued requests, and then `next_event` until it returns `None`.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::Context;
use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;

use super::buffer_ring::{self, BufferRing};

const SUBMISSION_ENTRIES: u32 = 1024;
const COMPLETION_ENTRIES: u32 = 16 * 1024;

// A request's `user_data` is its socket's id above these operation bits.
const OPERATION_BITS: u32 = 2;
const ACCEPT: u64 = 0;
const RECEIVE: u64 = 1;
const SEND: u64 = 2;

/// IDs are dense, and start at 0 in the order of `add_socket`. An ID is reused only after `Event::Closed`.
pub type SocketId = usize;

pub enum Event<'ring> {
    Accepted(SocketId),
    Received(SocketId, &'ring [u8]),
    /// All bytes of the last `send_output` have been sent.
    Sent(SocketId),
    /// The socket has been removed. The error is `None` if the peer closed it.
    Closed(SocketId, Option<io::Error>),
}

struct Socket {
    fd: OwnedFd,
    /// Must not change while `is_sending`.
    output: Vec<u8>,
    sent_bytes: usize,
    is_sending: bool,
    is_receiving: bool,
    error: Option<io::Error>,
}

pub struct Ring {
    uring: IoUring,
    buffers: BufferRing,
    /// The buffer that the last `Event::Received` borrows.
    borrowed_buffer_id: Option<u16>,
    sockets: Slab<Socket>,
    listener: Option<OwnedFd>,
}

impl Ring {
    pub fn new(expected_socket_count: usize) -> anyhow::Result<Self> {
        const SETUP_ERROR: &str = "cannot set up io_uring, which needs Linux 6.1 or later and must not be \
                               blocked by seccomp (Docker's default) or kernel.io_uring_disabled";
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)
            .context(SETUP_ERROR)?;
        // SAFETY: the buffers live as long as the `Ring`, whose `drop` cancels every receive.
        let buffers = unsafe { BufferRing::register(&uring, expected_socket_count) }.context(SETUP_ERROR)?;
        Ok(Self { uring, buffers, borrowed_buffer_id: None, sockets: Slab::new(), listener: None })
    }

    /// Adds every connection that arrives on `listener`, from now on.
    pub fn accept_from(&mut self, listener: OwnedFd) -> io::Result<()> {
        self.listener = Some(listener);
        self.queue_accept()
    }

    pub fn add_socket(&mut self, fd: OwnedFd) -> io::Result<SocketId> {
        let socket = Socket {
            fd,
            output: Vec::new(),
            sent_bytes: 0,
            is_sending: false,
            is_receiving: true,
            error: None,
        };
        let socket_id = self.sockets.insert(socket);
        self.queue_receive(socket_id)?;
        Ok(socket_id)
    }

    /// When this is false, a `Sent` or a `Closed` will follow.
    pub fn can_send(&self, socket_id: SocketId) -> bool {
        !self.sockets[socket_id].is_sending
    }

    /// Sends what `write_output` leaves in the socket's output buffer, which initially holds the previous
    /// send.
    pub fn send_output(
        &mut self,
        socket_id: SocketId,
        write_output: impl FnOnce(&mut Vec<u8>),
    ) -> io::Result<()> {
        let socket = &mut self.sockets[socket_id];
        assert!(!socket.is_sending, "socket {socket_id} already has a send in flight");
        write_output(&mut socket.output);
        socket.sent_bytes = 0;
        socket.is_sending = true;
        self.queue_send(socket_id)
    }

    /// Submits the queued requests, then sleeps until one completes or `timeout` elapses.
    pub fn wait_for_events(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let submitter = self.uring.submitter();
        ignore_timeout_and_interrupt(match timeout.map(Timespec::from) {
            Some(timeout) => submitter.submit_with_args(1, &SubmitArgs::new().timespec(&timeout)),
            None => submitter.submit_and_wait(1),
        })
    }

    /// Like `wait_for_events`, but busy-polls, so the peer does not pay for a wake-up. Returns the idle time.
    pub fn spin_for_events(&mut self, timeout: Duration) -> io::Result<Duration> {
        let mut idle_time = Duration::ZERO;
        if self.uring.submission().is_empty() {
            let started_at = Instant::now();
            while !self.has_pending_completions() && idle_time < timeout {
                std::hint::spin_loop();
                idle_time = started_at.elapsed();
            }
        }
        ignore_timeout_and_interrupt(self.uring.submit())?;
        Ok(idle_time)
    }

    pub fn next_event(&mut self) -> io::Result<Option<Event<'_>>> {
        if let Some(buffer_id) = self.borrowed_buffer_id.take() {
            self.buffers.release_buffer(buffer_id);
        }
        loop {
            let Some(completion) = self.uring.completion().next() else { return Ok(None) };
            let socket_id = (completion.user_data() >> OPERATION_BITS) as SocketId;
            let result = match completion.result() {
                errno @ ..0 => Err(io::Error::from_raw_os_error(-errno)),
                count => Ok(count as usize),
            };
            let is_still_armed = cqueue::more(completion.flags());
            let event = match (completion.user_data() & ((1 << OPERATION_BITS) - 1), result) {
                (ACCEPT, result) => {
                    // SAFETY: a successful accept returns a new descriptor that nothing else owns.
                    let fd = unsafe { OwnedFd::from_raw_fd(result? as i32) };
                    if !is_still_armed {
                        self.queue_accept()?;
                    }
                    Some(Event::Accepted(self.add_socket(fd)?))
                }
                (RECEIVE, Ok(len @ 1..)) => {
                    if !is_still_armed {
                        self.queue_receive(socket_id)?;
                    }
                    let buffer_id = cqueue::buffer_select(completion.flags())
                        .expect("a receive with data selects a buffer");
                    self.borrowed_buffer_id = Some(buffer_id);
                    // SAFETY: this completion filled the buffer, and only the next call releases it.
                    return Ok(Some(Event::Received(socket_id, unsafe {
                        self.buffers.get_received_bytes(buffer_id, len)
                    })));
                }
                (RECEIVE, result) => {
                    if let Some(unused_buffer_id) = cqueue::buffer_select(completion.flags()) {
                        self.buffers.release_buffer(unused_buffer_id);
                    }
                    self.handle_receive_end(socket_id, result.err())?
                }
                (_, result) => self.handle_send_completion(socket_id, result)?,
            };
            if event.is_some() {
                return Ok(event);
            }
        }
    }

    fn handle_receive_end(
        &mut self,
        socket_id: SocketId,
        error: Option<io::Error>,
    ) -> io::Result<Option<Event<'static>>> {
        if error.as_ref().and_then(io::Error::raw_os_error) == Some(libc::ENOBUFS) {
            // This cannot loop forever, because all buffers are released by the end of the iteration.
            return self.queue_receive(socket_id).map(|()| None);
        }
        self.sockets[socket_id].is_receiving = false;
        Ok(self.close_if_idle(socket_id, error))
    }

    fn handle_send_completion(
        &mut self,
        socket_id: SocketId,
        result: io::Result<usize>,
    ) -> io::Result<Option<Event<'static>>> {
        let socket = &mut self.sockets[socket_id];
        if let Ok(len) = result {
            socket.sent_bytes += len;
            if socket.sent_bytes < socket.output.len() {
                return self.queue_send(socket_id).map(|()| None);
            }
        }
        socket.is_sending = false;
        if result.is_ok() && socket.is_receiving {
            return Ok(Some(Event::Sent(socket_id)));
        }
        // Terminate the receive too. This fails harmlessly if the peer has already disconnected.
        let _ = socket2::SockRef::from(&socket.fd).shutdown(std::net::Shutdown::Both);
        Ok(self.close_if_idle(socket_id, result.err()))
    }

    /// A socket is removed only after its last completion, so no completion can refer to a reused ID.
    fn close_if_idle(&mut self, socket_id: SocketId, error: Option<io::Error>) -> Option<Event<'static>> {
        let socket = &mut self.sockets[socket_id];
        socket.error = socket.error.take().or(error);
        let is_idle = !socket.is_sending && !socket.is_receiving;
        is_idle.then(|| Event::Closed(socket_id, self.sockets.remove(socket_id).error))
    }

    fn has_pending_completions(&mut self) -> bool {
        let flags = self.uring.submission();
        let has_deferred_work = flags.taskrun() || flags.cq_overflow();
        drop(flags);
        has_deferred_work || !self.uring.completion().is_empty()
    }

    fn queue_accept(&mut self) -> io::Result<()> {
        let fd = Fd(self.listener.as_ref().expect("accepting needs a listener").as_raw_fd());
        self.queue_request(opcode::AcceptMulti::new(fd).flags(libc::SOCK_CLOEXEC).build(), ACCEPT, 0)
    }

    fn queue_receive(&mut self, socket_id: SocketId) -> io::Result<()> {
        let fd = Fd(self.sockets[socket_id].fd.as_raw_fd());
        self.queue_request(opcode::RecvMulti::new(fd, buffer_ring::GROUP_ID).build(), RECEIVE, socket_id)
    }

    fn queue_send(&mut self, socket_id: SocketId) -> io::Result<()> {
        let socket = &self.sockets[socket_id];
        let unsent = &socket.output[socket.sent_bytes..];
        let len = unsent.len().min(i32::MAX as usize) as u32;
        let send = opcode::Send::new(Fd(socket.fd.as_raw_fd()), unsent.as_ptr(), len);
        self.queue_request(send.flags(libc::MSG_NOSIGNAL).build(), SEND, socket_id)
    }

    fn queue_request(
        &mut self,
        request: squeue::Entry,
        operation: u64,
        socket_id: SocketId,
    ) -> io::Result<()> {
        let request = request.user_data((socket_id as u64) << OPERATION_BITS | operation);
        // SAFETY: a request refers only to a descriptor and an output buffer that `self` keeps unchanged
        // until the request's last completion, or until `drop` has cancelled it.
        while unsafe { self.uring.submission().push(&request) }.is_err() {
            ignore_timeout_and_interrupt(self.uring.submit())?;
        }
        Ok(())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Closing a ring cancels its requests asynchronously, possibly after their memory has been freed.
        let _ = self.uring.submitter().register_sync_cancel(None, CancelBuilder::any());
    }
}

/// A timeout or a signal only ends the wait early.
fn ignore_timeout_and_interrupt(result: io::Result<usize>) -> io::Result<()> {
    match result {
        Err(error) if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR)) => Err(error),
        _ => Ok(()),
    }
}
