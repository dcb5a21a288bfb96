//! The event loop: batches of requests in, reply bytes out. It does no I/O and reads no clock of its own, so a test can
//! drive any number of clients through it in virtual time.
//!
//! One iteration exchanges data with the network, finishes the completed jobs, runs the new and the pending requests, does
//! a slice of maintenance, passes the effects to the AOF and the replicas, and flushes the output.

mod busy_script;
mod command_table;
mod connections;
mod maintenance;
mod offline_server;
mod output;
mod purging;
mod replay;
mod scheduler;
mod task_completion;

use std::io;
use std::time::Duration;

use busy_script::NETWORK;
pub use command_table::{generate_command_reference, install_commands, load_command_table};
use maintenance::Maintenance;
use output::OutputFlusher;
pub use replay::Replay;

pub use crate::acl::Users;
use crate::client::TimingInterval;
use crate::config::Config;
use crate::control::config::apply_config;
use crate::control::disk::{finish_loading, release_disk_waiters};
use crate::control::replication::poll_replication;
use crate::control::shutdown::{begin_shutdown, poll_shutdown};
use crate::execution::active_checks::{ActiveChecks, update_active_checks, update_expiry_mode};
use crate::execution::authorization::replace_users;
use crate::execution::durability::update_durable_offset;
use crate::execution::effects::flush_effects;
pub use crate::execution::environment::{Environment, ProcessInfo};
use crate::execution::lifecycle::ShutdownPhase;
use crate::execution::prefetch::PrefetchBuffers;
use crate::execution::{Callbacks, ServerState};
use crate::resp::{Batch, Parser, ParserLimits};
use crate::storage::RecoveredState;
use crate::telemetry::Stage;
use crate::transport::{ClientIndex, Inbound, Network};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Shutdown,
}

pub struct Engine {
    state: ServerState,
    inbound: Inbound,
    prefetch_buffers: PrefetchBuffers,
    output: OutputFlusher,
    maintenance: Maintenance,
    /// The monotonic time at which replication next has work.
    replication_due_ns: Option<u64>,
    /// The duration of the last iteration, which is recorded once its output has been sent.
    unrecorded_iteration_ns: Option<u64>,
}

fn create_server_state(config: Config, environment: Environment) -> ServerState {
    let callbacks = Callbacks {
        server_handlers: command_table::load_server_handlers(),
        poll_network_during_script: busy_script::poll_network_during_script,
    };
    let mut state = ServerState::new(config, environment, callbacks);
    apply_config(&mut state);
    state
}

impl Engine {
    pub fn new(config: Config, environment: Environment) -> Self {
        Self {
            state: create_server_state(config, environment),
            inbound: Inbound::default(),
            prefetch_buffers: PrefetchBuffers::default(),
            output: OutputFlusher::default(),
            maintenance: Maintenance::default(),
            replication_due_ns: None,
            unrecorded_iteration_ns: None,
        }
    }

    /// Sleeps until there is work, and runs one iteration. Its output is sent at the start of the next one.
    pub fn run_iteration(&mut self, network: &mut dyn Network) -> io::Result<Flow> {
        let timeout = self.get_poll_timeout();
        network.exchange(&mut self.state.outbound, &mut self.inbound, timeout)?;
        if let Some(iteration_ns) = self.unrecorded_iteration_ns.take() {
            self.state.stats.stages.record_duration(
                Stage::Iteration,
                iteration_ns + network.get_busy_ns(),
                1,
            );
        }
        let (previous_command_count, start_ns) = (self.state.stats.counts.commands, self.begin_iteration());
        NETWORK.set(network, || {
            scheduler::run_requests(&mut self.state, &mut self.inbound, &mut self.prefetch_buffers)
        });

        let state = &mut self.state;
        if !state.lifecycle.is_shutdown_confirmed() {
            self.maintenance.run_maintenance(state, &mut self.output);
        }
        flush_effects(state);
        release_disk_waiters(state);
        let is_shutdown_complete = poll_shutdown(state);
        self.replication_due_ns = poll_replication(state);
        self.output.flush_clients(state);
        debug_assert!(!state.persistence.aof.has_journal_reservation(), "a reply is ahead of its effects");
        self.maintenance.check_memory_usage(state);
        if state.config.latency_tracking {
            // An iteration that only learns of sent output would halve the typical duration, so it is not recorded.
            let iteration_ns = state.clock.read_monotonic_ns() - start_ns;
            let has_worked = state.stats.counts.commands != previous_command_count
                || iteration_ns > TimingInterval::MIN_DURATION_NS;
            self.unrecorded_iteration_ns = has_worked.then_some(iteration_ns);
        }
        Ok(if is_shutdown_complete { Flow::Shutdown } else { Flow::Continue })
    }

    /// `None` if only the network or another thread can bring work.
    fn get_poll_timeout(&self) -> Option<Duration> {
        if self.state.run_queue.has_immediate_work() || self.output.has_pending_fan_out() {
            return Some(Duration::ZERO);
        }
        let maintenance_ns = self
            .maintenance
            .get_due_ns(&self.output)
            .filter(|_| !self.state.lifecycle.is_shutdown_confirmed());
        let due_ns = maintenance_ns.into_iter().chain(self.replication_due_ns).min()?;
        Some(Duration::from_nanos(due_ns.saturating_sub(self.state.clock.get_monotonic_ns())))
    }

    /// Returns the monotonic time.
    fn begin_iteration(&mut self) -> u64 {
        let state = &mut self.state;
        let start_ns = state.clock.refresh();
        state.run_queue.begin_iteration(start_ns);
        state
            .active_checks
            .set(ActiveChecks::EXPIRED_FIELDS, state.keyspace.has_expired_fields(state.clock.get_unix_ms()));
        update_active_checks(state);
        update_expiry_mode(state);
        update_durable_offset(state);
        state.stats.command_rate.record_sample(state.clock.get_monotonic_ms(), state.stats.counts.commands);
        start_ns
    }

    pub fn set_users(&mut self, users: Users) {
        replace_users(&mut self.state, users, ClientIndex::NONE);
    }

    pub fn finish_loading(&mut self, recovered: RecoveredState) {
        finish_loading(&mut self.state, recovered);
    }

    /// Acts like `SHUTDOWN`, with the options configured for SIGINT or for SIGTERM. A later iteration reports the end.
    pub fn begin_shutdown(&mut self, is_sigint: bool) {
        let config = &self.state.config;
        let options = if is_sigint { config.shutdown_on_sigint } else { config.shutdown_on_sigterm };
        self.state.lifecycle.skips_replica_wait = options.skips_replica_wait;
        begin_shutdown(&mut self.state, options.saves, options.is_forced);
    }

    /// Whether a shutdown has begun, and has not been aborted.
    pub fn is_stopping(&self) -> bool {
        self.state.lifecycle.shutdown != ShutdownPhase::NotRequested
    }

    /// Syncs and closes the AOF, and sends the remaining output.
    pub fn finish_shutdown(&mut self, network: &mut dyn Network) -> io::Result<()> {
        self.state.persistence.close_aof_for_exit();
        self.output.flush_clients(&mut self.state);
        network.exchange(&mut self.state.outbound, &mut self.inbound, Some(Duration::ZERO))
    }

    /// For tests on an engine with no AOF: the effects since the last call. The first call starts recording them.
    #[doc(hidden)]
    pub fn take_effects(&mut self) -> Batch {
        const NO_LIMITS: ParserLimits =
            ParserLimits { max_bulk_bytes: usize::MAX, max_request_bytes: usize::MAX };
        let (effects, mut parser, mut batch) =
            (&mut self.state.observers.effects, Parser::default(), Batch::default());
        if !effects.is_enabled() {
            effects.reset_stream(true);
        }
        while let Some(chunk) = effects.take_chunk() {
            parser.feed(&chunk, NO_LIMITS, &mut batch).expect("the engine encoded the stream");
        }
        batch
    }
}
