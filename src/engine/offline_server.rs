//! A server with no threads, sockets or files, which runs the scripting commands of an AOF.
//!
//! Redis 6 and earlier may log a script in place of its effects. A script needs a whole server, so this one borrows the
//! keyspace that is being loaded.

use std::mem;

use super::create_server_state;
use crate::background::{FreerThread, create_freer, create_workers};
use crate::command_api::{CommandError, ExecutionBudget, RegisteredCommand, escape_arg};
use crate::config::Config;
use crate::control::replication::primary_link::add_primary_client;
use crate::execution::ServerState;
use crate::execution::dispatch::dispatch_command;
use crate::execution::environment::Environment;
use crate::execution::frame::{CommandFrame, RequestSource};
use crate::execution::prefetch::PreparedRequest;
use crate::keyspace::Keyspace;
use crate::resp::{ReplyBuffer, Request};
use crate::script::ScriptEngine;
use crate::sys::cached_clock::Clock;
use crate::transport::{Address, ClientIndex, Peer};

/// It never advances, so no script reaches `busy-reply-threshold`.
struct FixedClock {
    unix_ms: u64,
}

impl Clock for FixedClock {
    fn read_monotonic_ns(&self) -> u64 {
        0
    }

    fn read_unix_ns(&self) -> u64 {
        self.unix_ms * 1_000_000
    }
}

pub(super) struct OfflineServer {
    state: ServerState,
    freer_thread: FreerThread,
}

impl OfflineServer {
    pub fn new(database_count: usize, unix_ms: u64) -> Self {
        // The commands have passed the limits of the server on which they first ran.
        let config =
            Config { databases: database_count, lua_memory_limit: isize::MAX as usize, ..Config::default() };
        let ((freer, freer_thread), (workers, _)) =
            (create_freer(Box::new(|| {})), create_workers(Box::new(|| {})));
        let environment = Environment {
            seed: unix_ms,
            ..Environment::new(Box::new(FixedClock { unix_ms }), freer, workers, || 0)
        };
        let (mut state, address) = (create_server_state(config, environment), Address::Unix(String::new()));
        add_primary_client(&mut state, Peer { remote: address.clone(), local: address, descriptor: -1 });
        Self { state, freer_thread }
    }

    pub fn get_scripts(&self) -> &ScriptEngine {
        &self.state.scripts
    }

    pub fn get_scripts_mut(&mut self) -> &mut ScriptEngine {
        &mut self.state.scripts
    }

    /// Runs `request` on `keyspace` as if a primary had sent it.
    pub fn run_command(
        &mut self,
        command: &'static RegisteredCommand,
        request: Request,
        keyspace: &mut Keyspace,
        database: usize,
    ) -> Result<(), CommandError> {
        let frame =
            &mut CommandFrame::new(ClientIndex::PRIMARY, RequestSource::Primary, ExecutionBudget::INLINE);
        let mut reply = ReplyBuffer::default();
        self.state.clients[ClientIndex::PRIMARY].database = database;
        mem::swap(&mut self.state.keyspace, keyspace);
        dispatch_command(
            &mut self.state,
            frame,
            command,
            &PreparedRequest::new(request, command, false),
            Some(&mut reply),
        );
        mem::swap(&mut self.state.keyspace, keyspace);
        self.freer_thread.run_queued();
        match reply.make_contiguous() {
            [b'-', text @ .., b'\r', b'\n'] => Err(escape_arg(text).into()),
            _ => Ok(()),
        }
    }
}
