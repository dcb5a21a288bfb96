//! Handles SIGTERM and SIGINT by waking the core thread. Rust's runtime already ignores SIGPIPE.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use super::waker::Waker;

/// Stores a shutdown signal until the woken thread reads it.
#[derive(Default)]
pub struct StopSignal {
    pending_signal: AtomicI32,
    /// Set from a signal until the shutdown is aborted. While set, SIGINT exits the process immediately.
    is_stopping: AtomicBool,
}

impl StopSignal {
    pub fn register_handlers(waker: &Waker) -> io::Result<Arc<Self>> {
        let stop_signal = Arc::new(Self::default());
        for signal in [libc::SIGTERM, libc::SIGINT] {
            let (stop_signal, waker) = (stop_signal.clone(), waker.clone());
            let handler = move || {
                if stop_signal.is_stopping.swap(true, Ordering::Relaxed) && signal == libc::SIGINT {
                    exit_immediately();
                }
                stop_signal.pending_signal.store(signal, Ordering::Release);
                waker.wake();
            };
            // SAFETY: the handler uses only atomics, `write` and `_exit`, which are async-signal-safe.
            unsafe { signal_hook_registry::register(signal, handler) }?;
        }
        // SIGXFSZ: a write past the file size limit must return an error, as on a full disk, and not kill the process.
        // SIGHUP: a closed terminal or a log rotation script must not kill it either.
        for signal in [libc::SIGXFSZ, libc::SIGHUP] {
            // SAFETY: the handler does nothing.
            unsafe { signal_hook_registry::register(signal, || {}) }?;
        }
        Ok(stop_signal)
    }

    /// The signal's name, if one has arrived since the last call.
    #[inline]
    pub fn take_signal(&self) -> Option<&'static str> {
        if self.pending_signal.load(Ordering::Relaxed) == 0 {
            return None;
        }
        match self.pending_signal.swap(0, Ordering::Acquire) {
            libc::SIGINT => Some("SIGINT"),
            _ => Some("SIGTERM"),
        }
    }

    /// Resets the state after an aborted shutdown, so that the next SIGINT starts a new shutdown.
    pub fn reset(&self) {
        self.is_stopping.store(false, Ordering::Relaxed);
    }
}

fn exit_immediately() -> ! {
    let _ = rustix::io::write(rustix::stdio::stderr(), b"ringside: interrupted while stopping\n");
    // SAFETY: `_exit` runs no exit handlers or destructors.
    unsafe { libc::_exit(1) }
}
