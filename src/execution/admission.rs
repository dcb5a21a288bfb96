//! Decides whether a request runs, is queued, waits or is rejected. Every source of requests comes through
//! [`admit_request`], whose table says which checks apply to which source, in Redis's order.

use super::ServerState;
use super::active_checks::{ActiveChecks, are_writes_paused, is_replica_aof_failing, rejects_stale_reads};
use super::authorization::check_permission;
use super::eviction::{EvictionStatus, evict_keys, is_over_maxmemory};
use super::frame::{CommandFrame, RequestSource};
use super::key_locks::LockPurpose;
use super::locking::{has_key_locks, has_lock_conflict, is_blocked_by_snapshot, wait_for_keys};
use super::primary_errors::create_unsupported_error;
use super::scripting::{KILLED, create_busy_error};
use crate::client::{Client, ClientFlags, WaitReasons};
use crate::command_api::flags::*;
use crate::command_api::{CommandError, RegisteredCommand};
use crate::keyspace::AccessOptions;
use crate::resp::{Protocol, Request};
use crate::script::ScriptKind;
use crate::table::Key;

pub enum Admission {
    Run,
    /// It joins the client's transaction.
    Queue,
    Wait(WaitCause),
    Reject(CommandError),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitCause {
    Pause,
    Disk,
    KeyLock,
    /// It is too slow for the core thread, and its job cannot start yet.
    JobStart,
    /// It writes a large value that the running snapshot has not finished with.
    Snapshot,
    /// Eviction or field expiry needs another slice first, so it is retried in the next iteration.
    Maintenance,
}

impl From<Result<(), CommandError>> for Admission {
    #[inline]
    fn from(result: Result<(), CommandError>) -> Self {
        result.map_or_else(Self::Reject, |()| Self::Run)
    }
}

#[inline]
fn reject_if(condition: bool, message: &'static str) -> Admission {
    if condition { Admission::Reject(CommandError::new(message)) } else { Admission::Run }
}

#[inline]
fn wait_if(condition: bool, cause: WaitCause) -> Admission {
    if condition { Admission::Wait(cause) } else { Admission::Run }
}

/// `request` must have the right arity for `command`. It is inlined so that a constant source selects its checks.
#[inline(always)]
pub fn admit_request(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &RegisteredCommand,
    request: Request,
    source: RequestSource,
) -> Admission {
    let transaction =
        state.clients[frame.client_index].transaction.as_ref().filter(|_| command.has_flag(RUNS_TRANSACTION));
    let flags =
        command.flags | transaction.map_or(CommandFlags::empty(), |transaction| transaction.get_flags());
    let mut candidate = Candidate { state, frame, command, request, source, flags };
    macro_rules! run_checks {
        ($($check:ident: $($source:ident)|+,)*) => {
            $(if matches!(source, $(RequestSource::$source)|+) {
                match candidate.$check() {
                    Admission::Run => {}
                    other => return other,
                }
            })*
        };
    }
    run_checks! {
        check_source: Primary | Replica | Script,
        check_authentication: Client,
        check_permission: Client | Transaction | Script | Unblocked,
        check_connection_mode: Client,
        check_busy_script: Client,
        check_script_limits: Script,
        check_loading: Client,
        check_failover: Client,
        check_write_error: Client | Transaction | Script,
        check_staleness: Client | Script,
        check_disk: Client | Primary,
        check_pause: Client | Primary | Unblocked,
        check_memory: Client | Script,
        check_multi: Client | Primary,
        check_key_locks: Client | Primary | Script | Unblocked,
        check_snapshot: Client | Primary | Unblocked,
        check_expired_fields: Client | Primary,
    }
    Admission::Run
}

/// Stops a client until `cause` has ended. Its request is then offered again.
pub fn suspend_client(
    state: &mut ServerState,
    frame: &CommandFrame,
    command: &RegisteredCommand,
    request: Request,
    cause: WaitCause,
) {
    let client = &mut state.clients[frame.client_index];
    match cause {
        WaitCause::Pause => client.wait_reasons |= WaitReasons::PAUSED,
        WaitCause::Disk => {
            client.wait_reasons |= WaitReasons::DISK;
            state.persistence.add_waiting_writer(client.connection);
        }
        WaitCause::KeyLock | WaitCause::JobStart | WaitCause::Snapshot => {
            wait_for_keys(state, frame.client_index, command, request, cause);
        }
        WaitCause::Maintenance => {}
    }
}

/// The error that any client's write gets at present.
#[inline]
pub fn get_write_error(state: &ServerState) -> Option<&CommandError> {
    state.persistence.get_write_error().or(state.replication.get_write_error())
}

struct Candidate<'a> {
    state: &'a mut ServerState,
    frame: &'a mut CommandFrame,
    command: &'a RegisteredCommand,
    request: Request<'a>,
    source: RequestSource,
    /// The command's flags, and for `EXEC` also those of the queued commands.
    flags: CommandFlags,
}

impl Candidate<'_> {
    #[inline]
    fn get_client(&self) -> &Client {
        &self.state.clients[self.frame.client_index]
    }

    #[inline]
    fn check_source(&self) -> Admission {
        match self.source {
            RequestSource::Primary if !self.command.has_flag(ALLOW_FROM_PRIMARY) => {
                Admission::Reject(create_unsupported_error(self.request))
            }
            RequestSource::Replica => {
                reject_if(!self.command.has_flag(ALLOW_FROM_REPLICA), "ERR not allowed from a replica")
            }
            RequestSource::Script => reject_if(
                !self.command.has_flag(ALLOW_IN_SCRIPT),
                "ERR This Redis command is not allowed from script",
            ),
            _ => Admission::Run,
        }
    }

    #[inline]
    fn check_authentication(&self) -> Admission {
        let is_unauthenticated = self.get_client().flags.contains(ClientFlags::UNAUTHENTICATED);
        reject_if(is_unauthenticated && !self.command.has_flag(NO_AUTH), "NOAUTH Authentication required.")
    }

    #[inline]
    fn check_permission(&mut self) -> Admission {
        check_permission(self.state, self.frame.client_index, self.command, self.request, self.source).into()
    }

    #[inline]
    fn check_connection_mode(&self) -> Admission {
        let client = self.get_client();
        if client.flags.contains(ClientFlags::SUBSCRIBED)
            && client.replies.buffer.protocol == Protocol::Resp2
            && !self.command.has_flag(ALLOW_SUBSCRIBED)
        {
            let allowed =
                "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            return Admission::Reject(
                format!("ERR Can't execute '{}': {allowed}", self.command.full_name).into(),
            );
        }
        reject_if(
            client.transaction.is_some() && self.command.has_flag(NO_MULTI),
            "ERR Command not allowed inside a transaction",
        )
    }

    #[inline]
    fn check_busy_script(&self) -> Admission {
        match self.state.script_status.get_running().map(|script| script.kind) {
            Some(kind)
                if !self.command.has_flag(if kind == ScriptKind::Script {
                    ALLOW_BUSY_SCRIPT
                } else {
                    ALLOW_BUSY_FUNCTION
                }) =>
            {
                Admission::Reject(create_busy_error(kind))
            }
            _ => Admission::Run,
        }
    }

    #[inline]
    fn check_script_limits(&self) -> Admission {
        let script = self.state.script_status.expect_running();
        if script.is_killed {
            return Admission::Reject(KILLED);
        }
        let is_forbidden = script.is_read_only && self.command.has_flag(WRITE | MAY_REPLICATE);
        reject_if(is_forbidden, "ERR Write commands are not allowed from read-only scripts.")
    }

    #[inline]
    fn check_loading(&self) -> Admission {
        let needs_data = self.command.is_on_data() || self.flags.contains(DENY_LOADING);
        reject_if(
            self.state.persistence.is_loading() && needs_data,
            "LOADING Redis is loading the dataset in memory",
        )
    }

    /// Until a failover has ended, it is unknown whether a write must be rejected.
    #[inline]
    fn check_failover(&self) -> Admission {
        wait_if(
            self.state.replication.failover.is_some() && self.flags.intersects(WRITE | MAY_REPLICATE),
            WaitCause::Pause,
        )
    }

    #[inline]
    fn check_write_error(&self) -> Admission {
        let (state, is_write) = (&*self.state, self.flags.contains(WRITE));
        let error = match self.source {
            // Sentinel judges a server by its reply to `PING`.
            RequestSource::Client if !is_write => {
                state.persistence.get_write_error().filter(|_| self.command.has_flag(HEALTH_CHECK))
            }
            _ if !is_write || self.get_client().is_primary() => None,
            // `EXEC` has been checked, but an earlier command in it may have made this server a replica.
            RequestSource::Transaction => {
                state.replication.get_write_error().filter(|_| !state.replication.is_primary())
            }
            // A script that has written must be able to finish.
            RequestSource::Script if state.script_status.expect_running().has_written => None,
            _ => get_write_error(state),
        };
        error.map_or(Admission::Run, |error| Admission::Reject(error.clone()))
    }

    /// A script call passes, and is checked when it starts, since the script's flags may allow stale data.
    #[inline]
    fn check_staleness(&self) -> Admission {
        if !rejects_stale_reads(self.state) {
            Admission::Run
        } else if self.source == RequestSource::Script {
            reject_if(self.command.is_on_data(), "ERR Can not execute the command on a stale replica")
        } else if self.flags.intersects(READ_ONLY | WRITE | HEALTH_CHECK) && !self.flags.contains(RUNS_SCRIPT)
        {
            Admission::Reject(CommandError::PRIMARY_DOWN)
        } else {
            Admission::Run
        }
    }

    #[inline]
    fn check_disk(&self) -> Admission {
        let is_congested = self.state.persistence.is_congested();
        let must_wait = match self.source {
            RequestSource::Primary => is_congested || is_replica_aof_failing(self.state),
            _ => is_congested && self.flags.intersects(WRITE | MAY_WRITE),
        };
        wait_if(must_wait, WaitCause::Disk)
    }

    #[inline]
    fn check_pause(&mut self) -> Admission {
        let ServerState { lifecycle, clients, scripts, .. } = self.state;
        let is_paused = match (self.source, lifecycle.pause) {
            (RequestSource::Unblocked, _) => self.command.has_flag(WRITE) && are_writes_paused(self.state),
            (_, None) => false,
            (RequestSource::Primary, _) => true,
            _ if lifecycle.is_waiting_for_replicas() && self.command.has_flag(ALLOW_DURING_SHUTDOWN) => false,
            (_, Some(pause)) => {
                let mut is_paused = pause.includes_reads;
                clients[self.frame.client_index].for_each_command(
                    self.command,
                    self.request,
                    |command, request| {
                        is_paused |= command.has_flag(WRITE | MAY_REPLICATE)
                            && !scripts.has_no_writes_flag(command, request);
                    },
                );
                is_paused
            }
        };
        wait_if(is_paused, WaitCause::Pause)
    }

    #[inline]
    fn check_memory(&mut self) -> Admission {
        let is_out_of_memory = if self.source == RequestSource::Script {
            let script = self.state.script_status.expect_running();
            script.is_out_of_memory && !script.has_written
        } else if self.flags.intersects(DENY_OOM | MAY_WRITE) && is_over_maxmemory(self.state) {
            self.state.client_memory.update_usage(&mut self.state.clients[self.frame.client_index]);
            match evict_keys(self.state, &mut self.frame.changes, &mut self.frame.budget.spent_ns) {
                EvictionStatus::InProgress => return Admission::Wait(WaitCause::Maintenance),
                status => self.frame.is_out_of_memory = status == EvictionStatus::OutOfMemory,
            }
            self.frame.is_out_of_memory
        } else {
            false
        };
        if is_out_of_memory && self.flags.contains(DENY_OOM) {
            Admission::Reject(CommandError::OUT_OF_MEMORY)
        } else {
            Admission::Run
        }
    }

    #[inline]
    fn check_multi(&self) -> Admission {
        let is_queued = self.get_client().transaction.is_some() && !self.command.has_flag(NEVER_QUEUED);
        if is_queued { Admission::Queue } else { Admission::Run }
    }

    #[inline]
    fn check_key_locks(&self) -> Admission {
        let is_earlier_than_waiters = matches!(self.source, RequestSource::Script | RequestSource::Unblocked);
        let purpose = if is_earlier_than_waiters { LockPurpose::Overtake } else { LockPurpose::RunInline };
        let has_conflict = has_key_locks(self.state)
            && has_lock_conflict(self.state, self.frame.client_index, self.command, self.request, purpose);
        wait_if(has_conflict, WaitCause::KeyLock)
    }

    #[inline]
    fn check_snapshot(&mut self) -> Admission {
        let is_blocked = self.state.persistence.snapshots.is_any_running()
            && is_blocked_by_snapshot(self.state, self.frame, self.command, self.request);
        wait_if(is_blocked, WaitCause::Snapshot)
    }

    /// An access would expire all of a hash's due fields at once, however many there are.
    #[inline]
    fn check_expired_fields(&mut self) -> Admission {
        let mut is_ready = true;
        if self.state.active_checks.contains(ActiveChecks::EXPIRED_FIELDS)
            && self.state.script_status.get_running().is_none()
        {
            let (database, now_ms) = (self.get_client().database, self.state.clock.get_unix_ms());
            let mut notifier = self.state.observers.create_notifier(&mut self.frame.changes);
            let mut db =
                self.state.keyspace.open_db(database, &mut notifier, now_ms, AccessOptions::default());
            self.command
                .keys
                .for_each_key(self.request, |key| is_ready &= db.expire_fields_incrementally(Key::new(key)));
        }
        wait_if(!is_ready, WaitCause::Maintenance)
    }
}
