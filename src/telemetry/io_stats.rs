//! The network statistics of each thread that owns sockets, for `INFO`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::config::IoBackend;

/// A single-writer value, so updates need no atomic read-modify-write instruction.
#[derive(Default)]
pub struct Gauge(AtomicU64);

impl Gauge {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: usize) {
        self.set(self.get() + amount as u64);
    }
}

/// The counters are cumulative since start-up.
#[repr(align(128))]
pub struct IoStats {
    pub backend: IoBackend,
    pub features: Vec<&'static str>,
    pub socket_count: Gauge,
    pub request_count: Gauge,
    /// System calls that transfer data or wait for it.
    pub system_call_count: Gauge,
    /// Receive operations that failed because no buffer was available.
    pub buffer_shortage_count: Gauge,
    /// System calls after which the completion queue had overflowed.
    pub overflow_count: Gauge,
}

impl IoStats {
    pub fn new(backend: IoBackend, features: Vec<&'static str>) -> Self {
        let (socket_count, request_count, system_call_count, buffer_shortage_count, overflow_count) =
            Default::default();
        Self {
            backend,
            features,
            socket_count,
            request_count,
            system_call_count,
            buffer_shortage_count,
            overflow_count,
        }
    }

    pub fn get_multiplexing_api(&self) -> &'static str {
        if self.backend == IoBackend::Epoll { "epoll" } else { "io_uring" }
    }
}
