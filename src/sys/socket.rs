//! Socket I/O into uninitialized memory.

use std::io;

use socket2::Socket;

/// Appends up to `max_len` bytes from `socket` to `buffer` without blocking, and returns their count. Panics if
/// `buffer` has less spare capacity than `max_len`.
#[inline]
pub fn receive_appending(socket: &Socket, buffer: &mut Vec<u8>, max_len: usize) -> io::Result<usize> {
    let len = socket.recv_with_flags(&mut buffer.spare_capacity_mut()[..max_len], libc::MSG_DONTWAIT)?;
    // SAFETY: the kernel has initialized `len` bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + len) };
    Ok(len)
}
