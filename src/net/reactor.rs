//! One thread's sockets and their backend. A reactor stays on the thread that created it, as its ring requires.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::acceptor::{AcceptedConnection, Acceptor};
use super::connections::{Connections, Transport};
use super::epoll::Epoll;
use super::uring::{self, Uring};
use super::{Listener, ReactorTuning, Waker};
use crate::config::{Config, IoBackend};
use crate::sys::clock::read_monotonic_ns;
use crate::telemetry::IoStats;
use crate::transport::{Action, ConnectionId, Event, Inbound, NetworkSettings};

/// How long unsent output may delay shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(250);
/// If the last poll is older than this, the thread polls before it sleeps, to timestamp the input that has arrived.
const POLL_GAP_NS: u64 = 50_000;
const LONG_POLL_GAP_NS: u64 = 1_000_000;

/// The sockets that a backend serves.
pub(super) struct Sockets {
    pub acceptor: Acceptor,
    pub connections: Connections,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitMode {
    /// Does not block, and handles some of the ready events.
    PollOnce,
    /// Does not block, and handles as many ready events as fit in one iteration.
    PollAll,
    Sleep(Option<Duration>),
}

pub(super) trait Backend {
    /// Starts and stops I/O for each connection whose interest has changed, and releases closed connections.
    fn update_interests(&mut self, sockets: &mut Sockets, inbound: &mut Inbound) -> io::Result<()>;

    /// Waits according to `mode`, and reports the completed I/O.
    fn wait_for_events(
        &mut self,
        mode: WaitMode,
        sockets: &mut Sockets,
        inbound: &mut Inbound,
    ) -> io::Result<()>;

    fn get_stats(&self) -> &Arc<IoStats>;
}

pub(super) struct Reactor {
    /// Declared first so that it is dropped first: the kernel may be reading the connections' output.
    backend: Box<dyn Backend>,
    sockets: Sockets,
    waker: Waker,
    spin_duration: Duration,
    /// When the backend was last polled.
    last_poll_ns: u64,
    /// How long the last poll took before it began to spin or sleep.
    pub busy_ns: u64,
}

impl Reactor {
    pub fn new(
        listeners: Vec<Listener>,
        config: &Config,
        waker: Waker,
        tuning: ReactorTuning,
    ) -> io::Result<Self> {
        let uring = || Uring::new(listeners.len(), config.maxclients, waker.clone(), tuning);
        let backend: Box<dyn Backend> = match (config.io_backend != IoBackend::Epoll).then(uring) {
            None => Box::new(Epoll::new(&waker, tuning)?),
            Some(Ok(uring)) => Box::new(uring),
            Some(Err(error)) if config.io_backend == IoBackend::Uring || tuning.requires_io_uring() => {
                return Err(uring::add_error_cause(&error));
            }
            Some(Err(error)) => {
                log::warn!("Using epoll: {}", uring::add_error_cause(&error));
                Box::new(Epoll::new(&waker, tuning)?)
            }
        };
        let settings = NetworkSettings::from(config);
        let sockets = Sockets {
            acceptor: Acceptor::new(listeners, settings.max_clients, settings.tcp_keepalive, waker.clone())?,
            connections: Connections::new(settings.limits, tuning.close_timeout, backend.get_stats().clone()),
        };
        Ok(Self {
            backend,
            sockets,
            waker,
            spin_duration: settings.spin_duration,
            last_poll_ns: read_monotonic_ns(),
            busy_ns: 0,
        })
    }

    pub fn get_stats(&self) -> &Arc<IoStats> {
        self.backend.get_stats()
    }

    /// The accepted connections. Each must be passed to some reactor's [`add_connection`](Self::add_connection).
    #[inline]
    pub fn get_accepted_connections(&mut self) -> &mut Vec<AcceptedConnection> {
        self.sockets.acceptor.collect_completed_handshakes();
        &mut self.sockets.acceptor.accepted_connections
    }

    pub fn add_connection(&mut self, id: ConnectionId, transport: Transport, inbound: &mut Inbound) {
        self.sockets.connections.add_connection(id, transport, inbound);
    }

    pub fn apply_settings(&mut self, settings: NetworkSettings) {
        self.sockets.connections.limits = settings.limits;
        self.sockets.acceptor.apply_settings(settings.max_clients, settings.tcp_keepalive);
        self.spin_duration = settings.spin_duration;
    }

    #[inline]
    pub fn apply_action(&mut self, id: ConnectionId, action: Action, inbound: &mut Inbound) {
        self.sockets.connections.apply_action(id, action, inbound);
    }

    /// Sends queued output, waits up to `timeout` for events, and appends them to `inbound`.
    pub fn poll(&mut self, inbound: &mut Inbound, timeout: Option<Duration>) -> io::Result<()> {
        let (timeout, header_index) = (self.run_timers(timeout), inbound.events.len());
        inbound.events.push(Event::Polled { arrived_ns: 0, sent_ns: 0 });
        let has_events = |sockets: &Sockets, inbound: &Inbound| {
            inbound.events.len() > header_index + 1 || !sockets.acceptor.accepted_connections.is_empty()
        };
        let start_ns = read_monotonic_ns();
        let (mut poll_gap_ns, mut elapsed) = (start_ns - self.last_poll_ns, Duration::ZERO);
        self.busy_ns = 0;
        let arrived_ns = loop {
            let is_busy = self.sockets.connections.has_changes() || poll_gap_ns > POLL_GAP_NS;
            self.backend.update_interests(&mut self.sockets, inbound)?;
            let remaining = timeout.map(|timeout| timeout.saturating_sub(elapsed));
            if !is_busy && elapsed >= self.spin_duration && remaining != Some(Duration::ZERO) {
                let (backend, sockets) = (&mut self.backend, &mut self.sockets);
                self.waker.sleep_with(remaining, |timeout| {
                    backend.wait_for_events(WaitMode::Sleep(timeout), sockets, inbound)
                })?;
                self.last_poll_ns = read_monotonic_ns();
                break self.last_poll_ns;
            }
            let mode = if poll_gap_ns > LONG_POLL_GAP_NS { WaitMode::PollAll } else { WaitMode::PollOnce };
            self.backend.wait_for_events(mode, &mut self.sockets, inbound)?;
            let previous_poll_ns = std::mem::replace(&mut self.last_poll_ns, read_monotonic_ns());
            if elapsed.is_zero() {
                self.busy_ns = self.last_poll_ns - start_ns;
            }
            if has_events(&self.sockets, inbound)
                || remaining == Some(Duration::ZERO)
                || self.waker.take_notification()
            {
                break previous_poll_ns;
            }
            (poll_gap_ns, elapsed) = (0, Duration::from_nanos(self.last_poll_ns - start_ns));
        };
        if inbound.events.len() > header_index + 1 {
            inbound.events[header_index] = Event::Polled { arrived_ns, sent_ns: self.last_poll_ns };
        } else {
            inbound.events.pop();
        }
        Ok(())
    }

    /// Handles expired deadlines, and shortens `timeout` to the next deadline.
    fn run_timers(&mut self, timeout: Option<Duration>) -> Option<Duration> {
        let Sockets { acceptor, connections } = &mut self.sockets;
        let Some(deadline) = acceptor.get_deadline().into_iter().chain(connections.get_deadline()).min()
        else {
            return timeout;
        };
        let now = Instant::now();
        acceptor.process_deadline(now);
        connections.process_deadlines(now);
        timeout.into_iter().chain([deadline.saturating_duration_since(now)]).min()
    }

    /// Closes the listeners, then sends the output that the peers read within [`SHUTDOWN_TIMEOUT`].
    pub fn shut_down(mut self) -> io::Result<()> {
        self.sockets.acceptor.close_listeners();
        self.sockets.connections.close_all(&mut Inbound::default());
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
            let mut discarded_events = Inbound::default();
            self.backend.update_interests(&mut self.sockets, &mut discarded_events)?;
            if self.sockets.connections.is_empty() {
                break;
            }
            self.backend.wait_for_events(
                WaitMode::Sleep(Some(remaining)),
                &mut self.sockets,
                &mut discarded_events,
            )?;
        }
        Ok(())
    }
}
