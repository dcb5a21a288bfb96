//! Model-checks every interleaving of the sleep/wake protocol, which is the network's only custom synchronisation. A
//! counter with a queue's memory orderings models each queue. A lost wake-up appears as a deadlock.

#[path = "../src/sys/waker/wake_state.rs"]
mod wake_state;

use loom::sync::Arc;
use loom::sync::atomic::AtomicU32;
use loom::sync::atomic::Ordering::{Acquire, Release};
use loom::thread;
use wake_state::{SleepMode, WakeState};

#[derive(Default)]
struct SharedState {
    wake_state: WakeState,
    queues: [AtomicU32; 2],
}

/// Two producers each publish once. The calling thread runs `wait` until it has seen both.
fn check_two_producers(wait: fn(&WakeState)) {
    loom::model(move || {
        let shared = Arc::new(SharedState::default());
        for queue in 0..2 {
            let (shared, consumer) = (shared.clone(), thread::current());
            thread::spawn(move || {
                shared.queues[queue].store(1, Release);
                if shared.wake_state.notify().is_some() {
                    consumer.unpark();
                }
            });
        }
        while shared.queues.iter().any(|queue| queue.load(Acquire) == 0) {
            wait(&shared.wake_state);
        }
    });
}

fn park_unless_notified(wake_state: &WakeState) {
    if wake_state.prepare_to_sleep(SleepMode::OnSockets) {
        thread::park();
    }
    wake_state.mark_awake();
}

#[test]
fn sleeping_thread_misses_no_wakeup() {
    check_two_producers(park_unless_notified);
}

#[test]
fn spinning_thread_misses_no_wakeup() {
    check_two_producers(|wake_state| {
        if !wake_state.take_notification() {
            park_unless_notified(wake_state);
        }
    });
}

/// The batch channel's protocol: a sender that finds the channel full registers for a wake-up, and checks again.
#[test]
fn sender_finds_capacity_or_is_woken() {
    loom::model(|| {
        let shared = Arc::new(SharedState::default());
        let receiver = thread::spawn({
            let shared = shared.clone();
            move || {
                shared.queues[0].store(1, Release);
                shared.wake_state.notify().is_some()
            }
        });
        let has_capacity = || shared.queues[0].load(Acquire) > 0;
        let has_found_capacity = has_capacity() || {
            shared.wake_state.prepare_to_sleep(SleepMode::OnFutex);
            has_capacity()
        };
        assert!(receiver.join().unwrap() || has_found_capacity);
    });
}
