//! Safe wrappers for the operating system interfaces that need `unsafe`.

mod buffer_ring;
pub mod ring;

use std::io;

/// Gives the calling thread the lowest `SCHED_FIFO` priority, so that it preempts all ordinary threads.
pub fn set_realtime_priority() -> io::Result<()> {
    // SAFETY: the call only reads its parameters, and changes only the calling thread's scheduling policy.
    let result =
        unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 1 }) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
