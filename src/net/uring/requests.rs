//! Builds ring requests, and encodes the tag that maps each completion to its request.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd};

use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;

use super::buffers::BUFFER_GROUP_ID;
use crate::net::connections::Connection;
use crate::net::send_queue::{MAX_SEND_CHUNKS, SendQueue};

/// A connection's index in its thread's table, and the generation that distinguishes reuses of the index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ConnectionKey {
    pub index: u32,
    generation: u32,
}

impl ConnectionKey {
    #[inline]
    pub fn from_connection(connection: &Connection) -> Self {
        Self { index: connection.index, generation: connection.id.generation }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequestTag {
    Receive(ConnectionKey),
    Send(ConnectionKey),
    Accept {
        listener_index: usize,
    },
    Wake,
    /// Ignored, because the cancelled request has its own last completion.
    Cancel,
}

/// In `user_data`: 32 bits of generation, 29 of index, 3 of kind.
impl RequestTag {
    const KIND_BITS: u32 = 3;

    #[inline]
    fn encode(self) -> u64 {
        let (kind, index, generation) = match self {
            Self::Receive(id) => (0, id.index, id.generation),
            Self::Send(id) => (1, id.index, id.generation),
            Self::Accept { listener_index } => (2, listener_index as u32, 0),
            Self::Wake => (3, 0, 0),
            Self::Cancel => (4, 0, 0),
        };
        u64::from(generation) << 32 | u64::from(index << Self::KIND_BITS | kind)
    }

    #[inline]
    pub fn decode(user_data: u64) -> Self {
        let id = ConnectionKey {
            index: user_data as u32 >> Self::KIND_BITS,
            generation: (user_data >> 32) as u32,
        };
        match user_data % (1 << Self::KIND_BITS) {
            0 => Self::Receive(id),
            1 => Self::Send(id),
            2 => Self::Accept { listener_index: id.index as usize },
            3 => Self::Wake,
            _ => Self::Cancel,
        }
    }
}

/// How requests refer to a connection's socket.
#[derive(Clone, Copy)]
pub(super) struct SocketTarget {
    id: ConnectionKey,
    file: Fd,
    flags: Flags,
}

impl SocketTarget {
    /// The socket is in the ring's file table, at the connection's index.
    pub fn from_fixed_file(id: ConnectionKey) -> Self {
        Self { id, file: Fd(id.index as i32), flags: Flags::FIXED_FILE }
    }

    pub fn from_descriptor(id: ConnectionKey, descriptor: i32) -> Self {
        Self { id, file: Fd(descriptor), flags: Flags::empty() }
    }

    pub fn is_fixed(self) -> bool {
        self.flags.contains(Flags::FIXED_FILE)
    }

    /// Receives until cancelled, or until `cap_bytes` have arrived if `cap_bytes` is not zero.
    pub fn build_multishot_receive(self, cap_bytes: usize) -> Entry {
        let request = opcode::RecvMulti::new(self.file, BUFFER_GROUP_ID).total_len(cap_bytes as u32).build();
        request.flags(self.flags).user_data(RequestTag::Receive(self.id).encode())
    }

    /// Receives up to one buffer.
    pub fn build_single_receive(self) -> Entry {
        let request = opcode::Recv::new(self.file, std::ptr::null_mut(), 0).buf_group(BUFFER_GROUP_ID);
        request
            .build()
            .flags(self.flags | Flags::BUFFER_SELECT)
            .user_data(RequestTag::Receive(self.id).encode())
    }

    /// Polls for input. It has a receive's tag, and completes when a receive would.
    pub fn build_input_poll(self) -> Entry {
        let request = opcode::PollAdd::new(self.file, libc::POLLIN as u32).build();
        request.flags(self.flags).user_data(RequestTag::Receive(self.id).encode())
    }

    pub fn build_receive_cancel(self) -> Entry {
        let request = opcode::AsyncCancel::new(RequestTag::Receive(self.id).encode()).build();
        request.flags(Flags::SKIP_SUCCESS).user_data(RequestTag::Cancel.encode())
    }

    #[inline]
    pub fn build_send(self, bytes: &[u8]) -> Entry {
        let request =
            opcode::Send::new(self.file, bytes.as_ptr(), bytes.len() as u32).flags(libc::MSG_NOSIGNAL);
        request.build().flags(self.flags).user_data(RequestTag::Send(self.id).encode())
    }

    /// Begins a vectored send on `send_queue`, and stores its iovecs in `message`.
    pub fn build_vectored_send(self, send_queue: &mut SendQueue, message: &mut SendMessage) -> Entry {
        let mut slices = [IoSlice::new(&[]); MAX_SEND_CHUNKS];
        let slices = send_queue.begin_vectored_send(&mut slices);
        for (iovec, slice) in message.iovecs.iter_mut().zip(slices) {
            *iovec = libc::iovec { iov_base: slice.as_ptr().cast_mut().cast(), iov_len: slice.len() };
        }
        message.header.msg_iov = message.iovecs.as_mut_ptr();
        message.header.msg_iovlen = slices.len() as _;
        let request = opcode::SendMsg::new(self.file, &message.header).flags(libc::MSG_NOSIGNAL as u32);
        request.build().flags(self.flags).user_data(RequestTag::Send(self.id).encode())
    }
}

/// What a `sendmsg` request points to.
pub(super) struct SendMessage {
    header: libc::msghdr,
    iovecs: [libc::iovec; MAX_SEND_CHUNKS],
}

impl Default for SendMessage {
    fn default() -> Self {
        // SAFETY: both are C structures of integers and pointers, for which zero means "none".
        unsafe { std::mem::zeroed() }
    }
}

/// Accepts into ordinary descriptors. A socket accepted directly into the file table could not be queried for its
/// address, and would be dropped silently when the table is full.
pub(super) fn build_multishot_accept(listener_index: usize, socket: impl AsFd) -> Entry {
    let request = opcode::AcceptMulti::new(Fd(socket.as_fd().as_raw_fd())).flags(libc::SOCK_CLOEXEC);
    request.build().user_data(RequestTag::Accept { listener_index }.encode())
}

pub(super) fn build_waker_poll(event: impl AsFd) -> Entry {
    let request = opcode::PollAdd::new(Fd(event.as_fd().as_raw_fd()), libc::POLLIN as u32).multi(true);
    request.build().user_data(RequestTag::Wake.encode())
}
