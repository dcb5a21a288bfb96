//! The monotonic clock that all threads share, so that an interval may start on one thread and end on another.

use rustix::time::{ClockId, clock_gettime};

#[inline]
pub fn read_monotonic_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
