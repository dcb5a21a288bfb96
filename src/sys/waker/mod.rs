//! Wakes a thread. It makes a system call only if the thread is asleep or about to sleep.

pub(crate) mod wake_state;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::thread::futex;

use wake_state::{SleepMode, WakeState};

/// On a cache line of its own, since two threads write to it for every batch.
#[repr(align(128))]
struct WakerState {
    wake_state: WakeState,
    /// An edge-triggered eventfd, which is therefore never read.
    event_fd: OwnedFd,
}

#[derive(Clone)]
pub struct Waker(Arc<WakerState>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        let event_fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(WakerState { wake_state: WakeState::default(), event_fd })))
    }

    /// Makes the thread's current or next wait return promptly. A signal handler may call it.
    pub fn wake(&self) {
        // Neither call can fail before 2^64 writes.
        match self.0.wake_state.notify() {
            Some(SleepMode::OnSockets) => _ = rustix::io::write(&self.0.event_fd, &1u64.to_ne_bytes()),
            Some(SleepMode::OnFutex) => _ = futex::wake(&self.0.wake_state.0, futex::Flags::PRIVATE, 1),
            None => {}
        }
    }

    /// Runs `wait` with `timeout`, or with a zero timeout if a notification has arrived since the last sleep.
    #[inline]
    pub(crate) fn sleep_with<T>(
        &self,
        timeout: Option<Duration>,
        wait: impl FnOnce(Option<Duration>) -> T,
    ) -> T {
        let result = wait(if self.0.wake_state.prepare_to_sleep(SleepMode::OnSockets) {
            timeout
        } else {
            Some(Duration::ZERO)
        });
        self.0.wake_state.mark_awake();
        result
    }

    /// Sleeps on the futex, without polling any socket.
    pub(crate) fn park(&self, timeout: Option<Duration>) {
        if self.0.wake_state.prepare_to_sleep(SleepMode::OnFutex) {
            let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
            // The result is irrelevant, because the caller checks for work in every case.
            let _ = futex::wait(
                &self.0.wake_state.0,
                futex::Flags::PRIVATE,
                SleepMode::OnFutex as u32,
                timeout.as_ref(),
            );
        }
        self.0.wake_state.mark_awake();
    }

    /// Consumes a pending notification, and returns whether there was one.
    #[inline]
    pub(crate) fn take_notification(&self) -> bool {
        self.0.wake_state.take_notification()
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.event_fd.as_fd()
    }
}
