//! The sleep/wake protocol between a thread that may sleep and the threads that produce work for it.
//!
//! A producer publishes its work and then notifies. The consumer records that it will sleep, and sleeps unless it has
//! been notified. Every transition is a swap of one atomic word, so both sides agree on which came first.
//! `tests/loom.rs` model-checks this file with loom's atomics.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::AtomicU32;

const AWAKE: u32 = 0;
const NOTIFIED: u32 = 1;

/// What a thread sleeps on, which decides how it is woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SleepMode {
    OnSockets = 2,
    OnFutex = 3,
}

#[derive(Default)]
pub struct WakeState(pub AtomicU32);

impl WakeState {
    /// Returns the thread's sleep mode if this caller must wake it.
    #[inline]
    pub fn notify(&self) -> Option<SleepMode> {
        let previous_state = self.0.swap(NOTIFIED, AcqRel);
        [SleepMode::OnSockets, SleepMode::OnFutex].into_iter().find(|&mode| mode as u32 == previous_state)
    }

    /// Records the sleep mode. Returns false if a notification has arrived since the thread last woke.
    #[inline]
    pub fn prepare_to_sleep(&self, mode: SleepMode) -> bool {
        self.0.swap(mode as u32, AcqRel) != NOTIFIED
    }

    /// After this call the thread sees the work of every producer that has notified it.
    #[inline]
    pub fn mark_awake(&self) {
        self.0.swap(AWAKE, AcqRel);
    }

    /// For a spinning thread: consumes a pending notification, and returns whether there was one.
    #[inline]
    pub fn take_notification(&self) -> bool {
        self.0.load(Relaxed) == NOTIFIED && self.0.swap(AWAKE, AcqRel) == NOTIFIED
    }
}
