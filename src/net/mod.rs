//! All socket I/O.
//!
//! ```text
//!!  io-threads 1     engine ◄──► Reactor
//!!  io-threads N     engine ◄──► IoThreadPool ◄── batch channels ──► IoThread ◄──► Reactor      (N - 1 times)
//!
//!!  a Reactor        Connections ───── I/O interest ──► Backend ──► kernel
//!!                   (and Acceptor) ◄── I/O results ─── io_uring or epoll
//! ```
//!
//! The connection state machine is implemented once, in [`connections`], which submits no I/O request. It only exposes
//! each connection's *interest*: to receive, to send or to close. A backend visits the connections whose interest has
//! changed, updates the kernel's state to match, and reports the results.

mod acceptor;
mod batch_channel;
mod certificates;
mod cipher_suites;
mod connection_registry;
mod connections;
mod epoll;
mod handshakes;
mod io_thread;
mod io_thread_pool;
mod leaf_certificate;
mod listener;
mod peer_verifier;
mod pem_files;
mod reactor;
mod replication_client;
mod replication_socket;
mod send_queue;
mod session_cache;
#[cfg(test)]
mod tests;
mod tls;
#[expect(unsafe_code, reason = "the kernel accesses io_uring's buffers asynchronously")]
mod uring;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use certificates::TlsServerConfig;
pub use handshakes::{HandshakeQueue, create_handshake_thread};
pub use listener::Listener;
pub use replication_client::ReplicationClient;

use crate::config::Config;
pub use crate::sys::stop_signal::StopSignal;
pub use crate::sys::waker::Waker;
use crate::telemetry::IoStats;
use crate::transport::{Inbound, Network, Outbound};
use connection_registry::ConnectionRegistry;
use io_thread_pool::IoThreadPool;
use reactor::Reactor;

/// The most that one connection receives in an iteration, to within one buffer, however much input is pending.
const RECEIVE_BUDGET_BYTES: usize = 64 * 1024;

/// How many bytes of a large transfer one iteration handles. A huge transfer must not stall the thread, but each split
/// costs about 10 µs and lets the data leave the cache, so the last slice is larger.
#[inline]
fn get_next_slice_bytes(remaining_bytes: usize) -> usize {
    const SLICE_BYTES: usize = 256 * 1024;
    if remaining_bytes <= 5 * SLICE_BYTES { remaining_bytes } else { SLICE_BYTES }
}

/// A reactor's parameters. Tests use values outside the settings' ranges, to reach the limits quickly.
#[derive(Clone, Copy)]
struct ReactorTuning {
    /// These three are powers of two.
    submission_entries: u32,
    completion_entries: u32,
    receive_buffer_count: u16,
    buffer_bytes: usize,
    /// Zero disables each of these two.
    busy_poll_us: u32,
    sqpoll_idle_ms: u32,
    /// Whether to use kernel features that are newer than Linux 6.1.
    uses_optional_features: bool,
    /// How long a closing connection waits for its peer to read any output.
    close_timeout: Duration,
}

impl ReactorTuning {
    fn from_config(config: &Config) -> Self {
        Self {
            submission_entries: config.io_ring_entries,
            completion_entries: config.io_ring_entries * 8,
            receive_buffer_count: config.io_buffers,
            buffer_bytes: config.io_buffer_size,
            busy_poll_us: config.io_busy_poll_us,
            sqpoll_idle_ms: config.io_sqpoll_idle_ms,
            uses_optional_features: true,
            close_timeout: crate::transport::CLOSE_TIMEOUT,
        }
    }

    fn requires_io_uring(&self) -> bool {
        self.busy_poll_us > 0 || self.sqpoll_idle_ms > 0
    }
}

/// The core thread's handle to the network.
pub trait NetworkHandle: Network {
    /// One entry for each thread that has sockets.
    fn list_io_stats(&self) -> Vec<Arc<IoStats>>;

    /// Closes the listeners, then sends the output that the peers read within a short timeout.
    fn shut_down(self: Box<Self>) -> io::Result<()>;
}

/// Starts an I/O thread on each set of CPUs. With none, the calling thread drives the sockets itself.
pub fn start_network(
    listeners: Vec<Listener>,
    config: &Config,
    io_cpu_sets: &[Vec<usize>],
    waker: Waker,
) -> anyhow::Result<Box<dyn NetworkHandle>> {
    start_with_tuning(listeners, config, io_cpu_sets, waker, ReactorTuning::from_config(config))
}

fn start_with_tuning(
    listeners: Vec<Listener>,
    config: &Config,
    io_cpu_sets: &[Vec<usize>],
    waker: Waker,
    tuning: ReactorTuning,
) -> anyhow::Result<Box<dyn NetworkHandle>> {
    Ok(match io_cpu_sets {
        [] => {
            let reactor = Reactor::new(listeners, config, waker, tuning)?;
            Box::new(InlineNetwork { reactor, registry: ConnectionRegistry::new(1) })
        }
        _ => Box::new(IoThreadPool::start(listeners, config, io_cpu_sets, waker, tuning)?),
    })
}

/// A reactor on the core thread.
struct InlineNetwork {
    reactor: Reactor,
    registry: ConnectionRegistry,
}

impl Network for InlineNetwork {
    fn exchange(
        &mut self,
        outbound: &mut Outbound,
        inbound: &mut Inbound,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let Self { reactor, registry } = self;
        outbound.settings.take().into_iter().for_each(|settings| reactor.apply_settings(settings));
        for (id, action) in outbound.actions.drain(..) {
            if registry.route_action(id, &action).is_some() {
                reactor.apply_action(id, action, inbound);
            }
        }
        reactor.poll(inbound, timeout)?;
        for connection in std::mem::take(reactor.get_accepted_connections()) {
            let (_, id, transport) = registry.register_connection(connection, inbound);
            reactor.add_connection(id, transport, inbound);
        }
        Ok(())
    }

    fn get_busy_ns(&self) -> u64 {
        self.reactor.busy_ns
    }
}

impl NetworkHandle for InlineNetwork {
    fn list_io_stats(&self) -> Vec<Arc<IoStats>> {
        vec![self.reactor.get_stats().clone()]
    }

    fn shut_down(self: Box<Self>) -> io::Result<()> {
        self.reactor.shut_down()
    }
}
