//! Everything that the core thread owns, with one field for each subsystem.

use fastrand::Rng;

use super::ServerHandler;
use super::active_checks::ActiveChecks;
use super::defragmenter::Defragmenter;
use super::environment::{Environment, ProcessInfo};
use super::eviction::EvictionState;
use super::frame::CommandFrame;
use super::key_locks::KeyLockTable;
use super::lifecycle::{Lifecycle, RunIdentity};
use super::monitor::Monitors;
use super::post_command::FreerWaiters;
use super::run_queue::RunQueue;
use super::scripting::ScriptStatus;
use super::slowlog::SlowLog;
use super::stats::Stats;
use super::tasks::TaskTable;
use super::tracking_cleanup::TrackingCleanup;
use super::transaction::TransactionBuffers;
use crate::acl::Acl;
use crate::client::{ClientMemory, ClientTable};
use crate::config::Config;
use crate::keyspace::Keyspace;
use crate::observers::ObserverSet;
use crate::persistence::Persistence;
use crate::replication::{PrimaryLink, Replication, generate_id};
use crate::resp::BufferPool;
use crate::script::ScriptEngine;
use crate::sys::cached_clock::CachedClock;
use crate::transport::Outbound;

/// The calls from this layer into the layers above it, which the engine injects.
#[derive(Clone, Copy)]
pub struct Callbacks {
    /// By [`CommandId`](crate::command_api::CommandId).
    pub server_handlers: &'static [Option<ServerHandler>],
    /// Serves other clients while the script of `frame` is past `busy-reply-threshold`.
    pub poll_network_during_script: fn(&mut ServerState, &mut CommandFrame),
}

pub struct ServerState {
    pub config: Config,
    pub process: ProcessInfo,
    pub identity: RunIdentity,
    pub callbacks: Callbacks,
    pub clock: CachedClock,
    pub random: Rng,
    pub lifecycle: Lifecycle,
    pub active_checks: ActiveChecks,

    pub keyspace: Keyspace,
    pub observers: ObserverSet,
    pub eviction: EvictionState,
    pub defragmenter: Defragmenter,
    pub tracking_cleanup: TrackingCleanup,

    pub clients: ClientTable,
    pub client_memory: ClientMemory,
    pub acl: Acl,
    pub run_queue: RunQueue,
    pub outbound: Outbound,
    pub buffer_pool: BufferPool,

    pub key_locks: KeyLockTable,
    pub tasks: TaskTable,
    pub freer_waiters: FreerWaiters,
    pub transaction_buffers: TransactionBuffers,
    pub scripts: ScriptEngine,
    pub script_status: ScriptStatus,

    pub persistence: Persistence,
    pub replication: Replication,

    pub stats: Stats,
    pub slow_log: SlowLog,
    pub monitors: Monitors,
}

impl ServerState {
    /// The caller must then apply `config` to the subsystems.
    pub fn new(config: Config, environment: Environment, callbacks: Callbacks) -> Self {
        let Environment { clock, freer, workers, storage, spawn_link, process, seed } = environment;
        let (clock, mut random) = (CachedClock::new(clock), Rng::with_seed(seed));
        let identity = RunIdentity { run_id: generate_id(&mut random), start_ms: clock.get_monotonic_ms() };
        let primary_link = config.replicaof.as_ref().map(|_| PrimaryLink::new(identity.start_ms));
        Self {
            keyspace: Keyspace::new(config.databases),
            acl: Acl::new(&config),
            replication: Replication::new(generate_id(&mut random), spawn_link, primary_link),
            config,
            process,
            identity,
            callbacks,
            clock,
            random,
            lifecycle: Lifecycle::default(),
            active_checks: ActiveChecks::empty(),
            observers: ObserverSet::new(freer),
            eviction: EvictionState::default(),
            defragmenter: Defragmenter::default(),
            tracking_cleanup: TrackingCleanup::default(),
            clients: ClientTable::default(),
            client_memory: ClientMemory::default(),
            run_queue: RunQueue::default(),
            outbound: Outbound::default(),
            buffer_pool: BufferPool::default(),
            key_locks: KeyLockTable::default(),
            tasks: TaskTable::new(workers),
            freer_waiters: FreerWaiters::default(),
            transaction_buffers: TransactionBuffers::default(),
            scripts: ScriptEngine::default(),
            script_status: ScriptStatus::default(),
            persistence: Persistence::new(storage),
            stats: Stats::default(),
            slow_log: SlowLog::default(),
            monitors: Monitors::default(),
        }
    }
}
