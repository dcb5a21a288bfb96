//! A harness that polls the network manually, with the test in the role of the engine.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::config::{Config, IoBackend};
use crate::net::{self, Listener, NetworkHandle, ReactorTuning, Waker};
use crate::resp::{Chunk, ParserLimits};
use crate::sys::affinity;
use crate::transport::{
    Action, Address, ConnectionId, DisconnectReason, Event, Inbound, NetworkSettings, Outbound,
};

/// Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The events that the engine would have received for one connection.
#[derive(Default)]
pub struct ObservedEvents {
    pub descriptor: i32,
    /// Each request's arguments, joined by spaces.
    pub requests: Vec<String>,
    pub received_bytes: usize,
    pub max_bytes_per_iteration: usize,
    pub sent_bytes: usize,
    pub disconnect_reasons: Vec<DisconnectReason>,
}

pub struct TestHarness {
    net: Option<Box<dyn NetworkHandle>>,
    addresses: Vec<Address>,
    pub waker: Waker,
    pub observed: HashMap<ConnectionId, ObservedEvents>,
    pub rejected_count: usize,
    connected: Vec<ConnectionId>,
    outbound: Outbound,
    _directory: TempDir,
}

pub fn get_default_tuning() -> ReactorTuning {
    ReactorTuning::from_config(&Config::default())
}

pub fn run_on_backend(backend: IoBackend, tuning: ReactorTuning, test: impl Fn(TestHarness)) {
    [1, 3].into_iter().for_each(|thread_count| run_with_thread_count(backend, tuning, thread_count, &test));
}

/// On io_uring, `test` runs a second time with only the features of Linux 6.1.
pub fn run_with_thread_count(
    backend: IoBackend,
    tuning: ReactorTuning,
    thread_count: usize,
    test: impl Fn(TestHarness),
) {
    if backend == IoBackend::Epoll {
        return test(TestHarness::new(backend, thread_count, ReactorTuning { sqpoll_idle_ms: 0, ..tuning }));
    }
    test(TestHarness::new(backend, thread_count, tuning));
    test(TestHarness::new(backend, thread_count, ReactorTuning { uses_optional_features: false, ..tuning }));
}

impl TestHarness {
    /// Also the size of the ring's file table.
    pub const MAX_CLIENTS: usize = 100;

    fn new(io_backend: IoBackend, thread_count: usize, tuning: ReactorTuning) -> Self {
        crate::engine::load_command_table();
        println!(
            "on {io_backend:?}, {thread_count} threads, optional features: {}",
            tuning.uses_optional_features
        );
        let directory = tempfile::tempdir().unwrap();
        let listeners = vec![
            Listener::bind_tcp(([127, 0, 0, 1], 0).into(), 511).unwrap(),
            Listener::bind_unix(&directory.path().join("socket"), 0, None, 511).unwrap(),
        ];
        let config = Config { io_backend, maxclients: Self::MAX_CLIENTS, ..Config::default() };
        let waker = Waker::new().unwrap();
        let addresses = listeners.iter().map(|listener| listener.get_address().clone()).collect();
        let cpu_sets = vec![affinity::get_allowed_cpus().unwrap(); thread_count - 1];
        let net = Some(net::start_with_tuning(listeners, &config, &cpu_sets, waker.clone(), tuning).unwrap());
        let (observed, connected, outbound) = Default::default();
        Self {
            net,
            addresses,
            waker,
            observed,
            rejected_count: 0,
            connected,
            outbound,
            _directory: directory,
        }
    }

    /// Connects without waiting to be accepted.
    pub fn open_tcp_client(&self) -> TcpStream {
        let Address::Tcp(address) = self.addresses[0] else { unreachable!() };
        let client = TcpStream::connect(address).unwrap();
        client.set_nonblocking(true).unwrap();
        client
    }

    pub fn connect(&mut self) -> (TcpStream, ConnectionId) {
        (self.open_tcp_client(), self.wait_for_connection())
    }

    pub fn connect_unix(&mut self) -> (UnixStream, ConnectionId) {
        let Address::Unix(path) = &self.addresses[1] else { unreachable!() };
        let client = UnixStream::connect(path).unwrap();
        client.set_nonblocking(true).unwrap();
        (client, self.wait_for_connection())
    }

    pub fn wait_for_connection(&mut self) -> ConnectionId {
        self.poll_until(|harness| !harness.connected.is_empty());
        self.connected.remove(0)
    }

    pub fn queue_action(&mut self, id: ConnectionId, action: Action) {
        self.outbound.actions.push((id, action));
    }

    pub fn apply_settings(&mut self, max_clients: usize, keepalive_seconds: u64) {
        let limits = ParserLimits { max_bulk_bytes: 10, max_request_bytes: 1 << 20 };
        let tcp_keepalive = Duration::from_secs(keepalive_seconds);
        self.outbound.settings = Some(NetworkSettings {
            limits,
            max_clients,
            tcp_keepalive,
            spin_duration: Duration::ZERO,
            has_throttled_clients: false,
        });
        self.run_until_idle();
    }

    pub fn queue_output(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.queue_action(id, Action::Send(Chunk::Owned(bytes.to_vec())));
    }

    /// Runs one exchange, and returns the number of events.
    pub fn run_iteration(&mut self, timeout: Option<Duration>) -> usize {
        let (mut inbound, mut event_count) = (Inbound::default(), 0);
        self.net.as_mut().unwrap().exchange(&mut self.outbound, &mut inbound, timeout).unwrap();
        loop {
            event_count += self.record_events(std::mem::take(&mut inbound));
            if !self.net.as_mut().unwrap().take_next_batch(&mut inbound) {
                return event_count;
            }
        }
    }

    fn record_events(&mut self, inbound: Inbound) -> usize {
        let mut bytes_by_connection = HashMap::<ConnectionId, usize>::new();
        for event in &inbound.events {
            match *event {
                Event::Polled { .. } | Event::Discarded(_) => {}
                Event::Connected(id, ref peer) => {
                    let observed =
                        ObservedEvents { descriptor: peer.descriptor, ..ObservedEvents::default() };
                    assert!(self.observed.insert(id, observed).is_none(), "{id:?} was used before");
                    self.connected.push(id);
                }
                Event::Rejected => self.rejected_count += 1,
                Event::Oversized(..) => unreachable!("no connection has the unauthenticated limit"),
                Event::Received { connection, bytes, ref requests } => {
                    let get_args = |index| {
                        inbound.batch.get(index).iter().map(String::from_utf8_lossy).collect::<Vec<_>>()
                    };
                    let iteration_bytes = bytes_by_connection.entry(connection).or_default();
                    *iteration_bytes += bytes;
                    let observed = self.observed.get_mut(&connection).unwrap();
                    observed.requests.extend(requests.clone().map(|index| get_args(index).join(" ")));
                    observed.received_bytes += bytes;
                    observed.max_bytes_per_iteration = observed.max_bytes_per_iteration.max(*iteration_bytes);
                }
                Event::Sent { connection, bytes } => {
                    self.observed.get_mut(&connection).unwrap().sent_bytes += bytes
                }
                Event::Disconnected(id, reason) => {
                    self.observed.get_mut(&id).unwrap().disconnect_reasons.push(reason)
                }
            }
        }
        inbound.events.len()
    }

    pub fn poll_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !is_done(self) {
            assert!(Instant::now() < deadline, "the condition was not met within the timeout");
            self.run_iteration(Some(Duration::from_millis(1)));
        }
    }

    /// Polls until the network sleeps for a whole timeout, which never happens if it spins.
    pub fn run_until_idle(&mut self) {
        const IDLE_TIMEOUT: Duration = Duration::from_millis(20);
        self.poll_until(|harness| {
            let start = Instant::now();
            harness.run_iteration(Some(IDLE_TIMEOUT)) == 0 && start.elapsed() >= IDLE_TIMEOUT
        });
    }

    /// Also collects the events that follow the disconnect.
    pub fn wait_for_disconnect(&mut self, id: ConnectionId) {
        self.poll_until(|harness| !harness.observed[&id].disconnect_reasons.is_empty());
        self.run_until_idle();
    }

    pub fn write_all(&mut self, client: &mut impl Write, mut bytes: &[u8]) {
        self.poll_until(|_| {
            bytes = &bytes[write_nonblocking(client, bytes)..];
            bytes.is_empty()
        });
    }

    /// Reads until the server closes.
    pub fn read_to_end(&mut self, client: &mut impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.poll_until(|_| {
            !client.read_to_end(&mut bytes).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        });
        bytes
    }

    pub fn is_empty(&self) -> bool {
        self.get_socket_counts().iter().all(|&count| count == 0)
    }

    /// The number of sockets on each thread.
    pub fn get_socket_counts(&self) -> Vec<u64> {
        self.net.as_ref().unwrap().list_io_stats().iter().map(|stats| stats.socket_count.get()).collect()
    }
}

impl Drop for TestHarness {
    fn drop(&mut self) {
        self.net.take().unwrap().shut_down().unwrap();
    }
}

/// Writes as much as the socket accepts without blocking.
pub fn write_nonblocking(client: &mut impl Write, bytes: &[u8]) -> usize {
    match client.write(bytes) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
        result => result.unwrap(),
    }
}
