//! Save points and retries use the monotonic clock, so changing the wall clock does not move them.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use std::{io, thread};

use ringside::background::{create_freer, create_workers};
use ringside::config::{Config, SavePoint};
use ringside::engine::{Engine, Environment};
use ringside::keyspace::Keyspace;
use ringside::storage::{RecoveredState, create_storage};
use ringside::sys::cached_clock::Clock;
use ringside::transport::{Inbound, Network, Outbound};

use crate::support::START_MS;

const HOUR_MS: u64 = 3_600_000;

#[derive(Clone, Default)]
struct MockClock {
    monotonic_ms: Rc<Cell<u64>>,
    /// How far the wall clock has been set back.
    setback_ms: Rc<Cell<u64>>,
}

impl Clock for MockClock {
    fn read_monotonic_ns(&self) -> u64 {
        self.monotonic_ms.get() * 1_000_000
    }

    fn read_unix_ns(&self) -> u64 {
        (START_MS + self.monotonic_ms.get() - self.setback_ms.get()) * 1_000_000
    }
}

struct TimeoutRecorder(Option<Duration>);

impl Network for TimeoutRecorder {
    fn exchange(&mut self, _: &mut Outbound, _: &mut Inbound, timeout: Option<Duration>) -> io::Result<()> {
        self.0 = timeout;
        Ok(())
    }
}

fn get_poll_timeout_ms(engine: &mut Engine) -> Option<u128> {
    let mut network = TimeoutRecorder(None);
    (0..2).for_each(|_| _ = engine.run_iteration(&mut network).unwrap());
    network.0.map(|timeout| timeout.as_millis())
}

#[test]
fn setting_the_wall_clock_back_delays_neither_a_save_point_nor_a_retry() {
    let directory = tempfile::tempdir().unwrap();
    // Every dump fails, since `dir` does not exist.
    let (dir, save) = (directory.path().join("missing"), vec![SavePoint { seconds: 60, changes: 1 }]);
    let config = Config { dir, save, appendonly: false, ..Config::default() };
    let (wake_sender, wake_receiver) = crossbeam_channel::unbounded();
    let (storage, disk_threads) = create_storage(&config, Box::new(move || _ = wake_sender.send(())));
    disk_threads.into_iter().for_each(|(_, run)| _ = thread::spawn(run));
    let (clock, (freer, _freer_thread)) = (MockClock::default(), create_freer(Box::new(|| {})));
    let environment =
        Environment::new(Box::new(clock.clone()), freer, create_workers(Box::new(|| {})).0, || 0);
    let mut engine = Engine::new(config, Environment { storage: Some(storage), ..environment });
    engine.finish_loading(RecoveredState {
        keyspace: Keyspace::new(16),
        functions: Vec::new(),
        scripts: Vec::new(),
        metadata: None,
        offset: 0,
        aof_file: None,
        is_ahead_of_dump: true,
    });
    assert_eq!(get_poll_timeout_ms(&mut engine), Some(60_000));
    clock.monotonic_ms.set(100);
    clock.setback_ms.set(HOUR_MS);
    assert_eq!(get_poll_timeout_ms(&mut engine), Some(59_900));

    clock.monotonic_ms.set(60_000);
    while get_poll_timeout_ms(&mut engine) != Some(1000) {
        let is_woken = wake_receiver.recv_timeout(Duration::from_secs(60)).is_ok();
        assert!(is_woken, "the failed dump was not scheduled for a retry after 1000 ms");
    }
    clock.monotonic_ms.set(60_100);
    clock.setback_ms.set(2 * HOUR_MS);
    assert_eq!(get_poll_timeout_ms(&mut engine), Some(900));
}
