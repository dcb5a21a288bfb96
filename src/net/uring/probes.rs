//! Probes for kernel behaviour that has no feature flag. Each needs a ring with no request in flight.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use io_uring::{cqueue, opcode};

use super::requests::{ConnectionKey, SocketTarget};
use super::ring::Ring;
use crate::net::RECEIVE_BUDGET_BYTES;

/// The entries of the file table that [`probe_prompt_file_release`] uses.
pub(super) const PROBE_FILE_COUNT: usize = 2;

/// A kernel without the cap rejects the request before it validates the descriptor.
pub(super) fn probe_receive_cap(ring: &mut Ring) -> io::Result<bool> {
    // SAFETY: the request points to nothing, and has no socket to receive from.
    unsafe {
        ring.push(
            &SocketTarget::from_descriptor(ConnectionKey::default(), -1)
                .build_multishot_receive(RECEIVE_BUDGET_BYTES),
        )?
    };
    Ok(wait_for_completion(ring)?.result() == -libc::EBADF)
}

/// Whether a file that is removed from the table is closed while a request on another fixed file is pending.
/// Before Linux 6.13 it stays open until that request completes.
pub(super) fn probe_prompt_file_release(ring: &mut Ring) -> io::Result<bool> {
    let (mut polled, removed) = UnixStream::pair()?;
    polled.set_nonblocking(true)?;
    ring.get_submitter().register_files_update(0, &[polled.as_raw_fd(), removed.as_raw_fd()])?;
    // SAFETY: neither request points to anything.
    unsafe {
        ring.push(&SocketTarget::from_fixed_file(ConnectionKey::default()).build_input_poll())?;
        // Its completion shows that the poll is pending, even if a kernel thread submits.
        ring.push(&opcode::Nop::new().build())?;
    }
    wait_for_completion(ring)?;
    ring.get_submitter().register_files_update(1, &[-1])?;
    drop(removed);
    let is_released = matches!(polled.read(&mut [0]), Ok(0));
    polled.shutdown(Shutdown::Both)?;
    wait_for_completion(ring)?;
    ring.get_submitter().register_files_update(0, &[-1])?;
    Ok(is_released)
}

fn wait_for_completion(ring: &mut Ring) -> io::Result<cqueue::Entry> {
    loop {
        if let Some(completion) = ring.pop_completion() {
            return Ok(completion);
        }
        ring.enter(None)?;
    }
}
