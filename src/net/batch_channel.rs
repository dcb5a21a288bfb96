//! A one-way channel between two threads, whose batches are never allocated or freed after creation.
//!
//! Each endpoint swaps its own batch with one from the channel. Full batches travel one way and empty ones return, with
//! their allocations. When all are full the sender keeps appending to its own, and is woken when one returns.

use std::mem;
use std::sync::Arc;

use rtrb::{Consumer, Producer, RingBuffer};

use super::Waker;
use crate::sys::waker::wake_state::{SleepMode, WakeState};

const BATCH_COUNT: usize = 4;

/// The queue that an endpoint pops from, and the queue that it pushes to.
struct Endpoint<T> {
    incoming: Consumer<T>,
    outgoing: Producer<T>,
    /// Notified for each batch that returns to the sender.
    capacity_signal: Arc<WakeState>,
}

pub(super) struct Sender<T>(Endpoint<T>);

pub(super) struct Receiver<T> {
    endpoint: Endpoint<T>,
    sender_waker: Waker,
}

pub(super) fn create_batch_channel<T: Default>(sender_waker: Waker) -> (Sender<T>, Receiver<T>) {
    let ((to_receiver, full_batches), (mut to_sender, empty_batches)) =
        (RingBuffer::new(BATCH_COUNT), RingBuffer::new(BATCH_COUNT));
    while to_sender.push(T::default()).is_ok() {}
    let capacity_signal = Arc::<WakeState>::default();
    let endpoint =
        Endpoint { incoming: full_batches, outgoing: to_sender, capacity_signal: capacity_signal.clone() };
    (
        Sender(Endpoint { incoming: empty_batches, outgoing: to_receiver, capacity_signal }),
        Receiver { endpoint, sender_waker },
    )
}

impl<T> Endpoint<T> {
    #[inline]
    fn swap_batch(&mut self, batch: &mut T) -> bool {
        let Ok(other) = self.incoming.pop() else { return false };
        assert!(self.outgoing.push(mem::replace(batch, other)).is_ok(), "each queue can hold every batch");
        true
    }
}

impl<T> Sender<T> {
    /// Swaps `batch` for an empty one, and returns false if there is none. The caller wakes the receiver.
    #[inline]
    pub fn send(&mut self, batch: &mut T) -> bool {
        self.0.swap_batch(batch) || {
            self.0.capacity_signal.prepare_to_sleep(SleepMode::OnFutex);
            self.0.swap_batch(batch)
        }
    }
}

impl<T> Receiver<T> {
    #[inline]
    pub fn get_pending_count(&self) -> usize {
        self.endpoint.incoming.slots()
    }

    /// Swaps `empty_batch` for the next full batch, and returns false if there is none.
    #[inline]
    pub fn receive(&mut self, empty_batch: &mut T) -> bool {
        let has_swapped = self.endpoint.swap_batch(empty_batch);
        if has_swapped && self.endpoint.capacity_signal.notify().is_some() {
            self.sender_waker.wake();
        }
        has_swapped
    }
}
