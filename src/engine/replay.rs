//! Runs the commands of an AOF on a keyspace that no client can see yet.
//!
//! The ordinary handlers do the work. As in Redis, a command that fails is skipped. One that Ringside cannot interpret
//! stops the replay, because it had an effect on the server that logged it.

use arrayvec::ArrayVec;
use fastrand::Rng;

use super::offline_server::OfflineServer;
use crate::command_api::flags::{ALLOW_FROM_PRIMARY, WRITE};
use crate::command_api::{
    Args, CommandEffects, CommandError, DataHandler, EarlyExit, ExecutionBudget, Handler, ReplayMode,
    ResolvedRequest, get_command_table, parse_database_index, resolve_request, run_data_handler,
};
use crate::config::Config;
use crate::execution::primary_errors::{create_unsupported_error, format_replay_error};
use crate::keyspace::{AccessOptions, Keyspace, NoopObserver};
use crate::resp::{Batch, ReplyBuffer, Request};
use crate::script::{Libraries, LoadLimits};
use crate::storage::aof::reader::Replayer;
use crate::table::PREFETCH_GROUP_SIZE;

/// Failures beyond this many are only counted.
const MAX_LOGGED_FAILURES: u64 = 10;

pub struct Replay {
    config: Config,
    now_ms: u64,
    database: usize,
    reply: ReplyBuffer,
    effects: CommandEffects,
    random: Rng,
    /// It has the scripts and the function libraries.
    server: OfflineServer,
    failure_count: u64,
}

impl Replay {
    pub fn new(config: &Config, now_ms: u64) -> Self {
        Self {
            config: config.clone(),
            now_ms,
            database: 0,
            reply: ReplyBuffer::default(),
            effects: CommandEffects::default(),
            random: Rng::with_seed(now_ms),
            server: OfflineServer::new(config.databases, now_ms),
            failure_count: 0,
        }
    }

    /// Resolves the next few requests from `start`, and prefetches their keys.
    fn prepare_requests(
        &self,
        keyspace: &Keyspace,
        batch: &Batch,
        start: usize,
    ) -> ArrayVec<ResolvedRequest, PREFETCH_GROUP_SIZE> {
        let (mut requests, mut hashes) = (ArrayVec::new(), ArrayVec::<_, { 2 * PREFETCH_GROUP_SIZE }>::new());
        for request in (start..batch.len()).take(PREFETCH_GROUP_SIZE).map(|index| batch.get(index)) {
            let resolved = resolve_request(request, |hash| _ = hashes.try_push(hash));
            requests.push(resolved);
            // The keys after a `SELECT` are in another table.
            if hashes.len() >= PREFETCH_GROUP_SIZE
                || resolved.command.is_some_and(|command| command.replay_mode == ReplayMode::SelectDatabase)
            {
                break;
            }
        }
        keyspace.get_databases()[self.database].prefetch_keys(hashes.iter().copied());
        requests
    }

    /// An error stops the replay.
    #[inline]
    fn replay_request(
        &mut self,
        keyspace: &mut Keyspace,
        request: Request,
        resolved: ResolvedRequest,
    ) -> Result<(), CommandError> {
        let command = resolved.command.or_else(|| get_command_table().resolve_replayed_command(request));
        let command = command
            .filter(|command| command.has_flag(ALLOW_FROM_PRIMARY))
            .ok_or_else(|| create_unsupported_error(request))?;
        let args = &mut Args::new(&request, command, resolved.first_key_hash);
        let error = match (command.replay_mode, command.handler) {
            (ReplayMode::Skip, _) => None,
            (ReplayMode::SelectDatabase, _) => {
                self.database = parse_database_index(args, self.config.databases)?;
                None
            }
            (ReplayMode::Run, Handler::Data(handler)) => match self.run_handler(keyspace, handler, args) {
                Some(error) if is_unsupported(&error) => return Err(error),
                error => error,
            },
            (ReplayMode::Run, _) => {
                match self.server.run_command(command, request, keyspace, self.database).err() {
                    // A failed script keeps its earlier writes, but a library that cannot be loaded would be lost.
                    Some(error) if command.has_flag(WRITE) && !is_library_conflict(&error) => {
                        return Err(error);
                    }
                    error => error,
                }
            }
        };
        error.iter().for_each(|error| self.record_failure(request, error));
        Ok(())
    }

    #[inline]
    fn run_handler(
        &mut self,
        keyspace: &mut Keyspace,
        handler: DataHandler,
        args: &mut Args,
    ) -> Option<CommandError> {
        let (reply_start, observer, budget) =
            (self.reply.get_position(), &mut NoopObserver, &mut { ExecutionBudget::INLINE });
        let db = keyspace.open_db(self.database, observer, self.now_ms, AccessOptions::REPLAYED);
        let result = run_data_handler(
            handler,
            args,
            db,
            &mut self.reply,
            budget,
            &mut self.effects,
            &mut self.random,
            &self.config,
            false,
        );
        self.reply.rewind_to(reply_start);
        result.err().map(EarlyExit::expect_error)
    }

    #[cold]
    fn record_failure(&mut self, request: Request, error: &CommandError) {
        self.failure_count += 1;
        if self.failure_count <= MAX_LOGGED_FAILURES {
            log::warn!(
                "Skipping a command of the AOF, as Redis does: {}",
                format_replay_error(request, error)
            );
        }
    }
}

impl Replayer for Replay {
    fn start_file(&mut self) {
        self.database = 0;
    }

    fn set_functions(&mut self, sources: &[Vec<u8>]) -> Result<(), String> {
        let libraries = Libraries::from_sources(sources, LoadLimits::UNLIMITED);
        self.server.get_scripts_mut().libraries =
            libraries.map_err(|error| format!("cannot load a function library: {error}"))?;
        Ok(())
    }

    fn get_functions(&self) -> Vec<Vec<u8>> {
        self.server.get_scripts().libraries.list_sources()
    }

    fn finish(&mut self) -> Vec<Vec<u8>> {
        if self.failure_count > 0 {
            log::warn!("{} commands of the AOF failed on replay and were skipped", self.failure_count);
        }
        self.server.get_scripts().list_pinned_sources()
    }

    fn replay_commands(&mut self, keyspace: &mut Keyspace, batch: &Batch) -> Result<(), (usize, String)> {
        let mut index = 0;
        while index < batch.len() {
            for resolved in self.prepare_requests(keyspace, batch, index) {
                let request = batch.get(index);
                self.replay_request(keyspace, request, resolved)
                    .map_err(|error| (index, format_replay_error(request, &error)))?;
                index += 1;
            }
        }
        Ok(())
    }
}

/// Whether `error` is about the request and not the data. No server logs a request that it rejects, so this one needs a
/// later version's options or encodings, or more `databases`.
fn is_unsupported(error: &CommandError) -> bool {
    const PREFIXES: &[&str] = &[
        "ERR syntax error",
        "ERR wrong number of arguments",
        "ERR unknown subcommand",
        "ERR Unknown",
        "ERR Mandatory argument",
        "ERR Unsupported option",
        "ERR Unrecognized",
        // An unknown option of `XADD` is parsed as the id.
        "ERR Invalid stream ID",
        "ERR DUMP payload version",
        "ERR Bad data format",
        "ERR DB index is out of range",
    ];
    PREFIXES.iter().any(|prefix| error.as_str().starts_with(prefix))
}

/// Whether a `FUNCTION` command failed because of the existing libraries, and not of its own source or payload.
fn is_library_conflict(error: &CommandError) -> bool {
    error.as_str().ends_with("already exists") || error.as_str() == "ERR Library not found"
}
