//! The commands of replication.

use super::prelude::*;
use crate::command_api::{ReplayMode, Timeout};
use crate::config::Endpoint;
use crate::control::replication::acknowledgements::{is_durable, wait_for_acknowledgements};
use crate::control::replication::replicas::{add_replica, record_acknowledgement};
use crate::control::replication::role::{abort_failover, begin_failover, set_primary};
use crate::execution::effects::{flush_effects, split_transaction_effects};
use crate::replication::{Failover, LinkState, ReplicaState, Replication, ReplicationPosition};

pub const FAMILY: ServerFamily = Family::new("server", "Replication", Categories::empty(), COMMANDS);

const COMMANDS: &[ServerCommand] = &[
    ServerCommand::server("replicaof", 3, replicaof)
        .with_flags(&[ADMIN, DENY_LOADING, GLOBAL_LOCK])
        .with_docs("<host port | NO ONE>", "Makes this server a replica of another, or a primary."),
    ServerCommand::server("slaveof", 3, replicaof)
        .with_flags(&[ADMIN, DENY_LOADING, GLOBAL_LOCK])
        .with_docs("<host port | NO ONE>", "The older name of `REPLICAOF`."),
    ServerCommand::server("failover", -1, failover)
        .with_flags(&[ADMIN, DENY_LOADING, GLOBAL_LOCK])
        .with_docs(
            "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
            "Exchanges roles with a replica, without losing a write.",
        ),
    ServerCommand::server("role", 1, role)
        .with_flags(&[FAST])
        .with_categories(Categories::ADMIN.union(Categories::DANGEROUS))
        .with_docs("", "Returns this server's role, and its primary or its replicas."),
    ServerCommand::server("wait", 3, wait)
        .with_flags(&[BLOCKING, ALLOW_IN_SCRIPT])
        .with_categories(Categories::CONNECTION)
        .with_docs("numreplicas timeout", "Waits until replicas have this connection's writes."),
    ServerCommand::server("waitaof", 4, waitaof)
        .with_flags(&[BLOCKING, ALLOW_IN_SCRIPT])
        .with_categories(Categories::CONNECTION)
        .with_docs(
            "numlocal numreplicas timeout",
            "Waits until this connection's writes are synced to the AOF, here or on replicas.",
        ),
    ServerCommand::server("replconf", -1, replconf)
        .with_flags(&[ADMIN, ALLOW_FROM_REPLICA])
        .with_replay(ReplayMode::Skip)
        .with_docs("[option value ...]", "Describes a replica to its primary, or acknowledges the stream."),
    ServerCommand::server("psync", -3, psync)
        .with_flags(&[ADMIN, DENY_LOADING, NO_MULTI])
        .with_global_lock_if(|request| request.get_arg_count() > 3)
        .with_docs("replicationid offset", "Requests a partial sync from an offset, or else a full sync."),
    ServerCommand::server("sync", 1, sync)
        .with_flags(&[ADMIN, DENY_LOADING, NO_MULTI])
        .with_docs("", "Requests a full sync."),
];

fn parse_host(args: &mut Args) -> Result<String, CommandError> {
    Endpoint::parse_host(args.next_bytes()?).map_err(|reason| format!("ERR {reason}").into())
}

fn parse_endpoint(args: &mut Args, port_error: &'static str) -> Result<Endpoint, CommandError> {
    let host = parse_host(args);
    let port = args.next_integer().ok().and_then(|port| u16::try_from(port).ok()).ok_or(port_error)?;
    Ok(Endpoint { host: host?, port })
}

fn replicaof(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (state, request) = (&mut *context.state, args.get_request());
    ensure(state.replication.failover.is_none(), "ERR REPLICAOF not allowed while failing over.")?;
    let is_no_one = Endpoint::is_no_one(request.get_arg(1), request.get_arg(2));
    let primary = (!is_no_one).then(|| parse_endpoint(args, "ERR Invalid master port")).transpose()?;
    let has_stopped =
        state.replication.primary_link.as_ref().is_some_and(|link| link.get_state() == LinkState::Stopped);
    if primary != state.config.replicaof || has_stopped {
        // The rest of the transaction belongs to another history.
        split_transaction_effects(state, context.frame);
        set_primary(state, primary);
    } else if primary.is_some() {
        context.reply.write_status("OK Already connected to specified master");
        return Ok(());
    }
    context.reply.write_ok();
    Ok(())
}

fn failover(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    if args.len() == 1 && args.consume_keyword("abort") {
        ensure(context.state.replication.failover.is_some(), "ERR No failover in progress.")?;
        abort_failover(context.state, "a client sent FAILOVER ABORT");
    } else {
        let failover = parse_failover(args, context.state.clock.get_monotonic_ms())?;
        begin_failover(context.state, context.frame, failover)?;
    }
    context.reply.write_ok();
    Ok(())
}

fn parse_failover(args: &mut Args, now_ms: u64) -> Result<Failover, CommandError> {
    let mut failover = Failover::default();
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"timeout" if failover.deadline_ms.is_none() => {
                let timeout_ms = args.next_integer()?;
                ensure(timeout_ms > 0, "ERR FAILOVER timeout must be greater than 0")?;
                failover.deadline_ms = Some(now_ms + timeout_ms as u64);
            }
            b"to" if failover.target.is_none() && args.len() >= 2 => {
                failover.target =
                    Some(parse_endpoint(args, "ERR FAILOVER target HOST and PORT is not a replica.")?);
            }
            b"force" if !failover.is_forced => failover.is_forced = true,
            _ => return Err(CommandError::SYNTAX),
        }
    }
    Ok(failover)
}

fn role(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    flush_effects(context.state);
    let (Replication { history, replicas, primary_link, .. }, reply) =
        (&context.state.replication, &mut *context.reply);
    if let Some((link, primary)) = primary_link.as_ref().zip(context.state.config.replicaof.as_ref()) {
        reply.write_array_header(5);
        reply.write_text("slave");
        reply.write_text(&primary.host);
        reply.write_integer(primary.port.into());
        reply.write_text(match link.get_state() {
            LinkState::Connecting => "connect",
            LinkState::ReceivingRdb => "sync",
            LinkState::Up { .. } => "connected",
            LinkState::Stopped => "none",
        });
        reply.write_integer(if link.is_up() { history.get_offset() as i64 } else { -1 });
        return Ok(());
    }
    reply.write_array_header(3);
    reply.write_text("master");
    reply.write_integer(history.get_offset() as i64);
    reply.write_array_header(replicas.list_in_state(ReplicaState::Online).count());
    for replica in replicas.list_in_state(ReplicaState::Online) {
        reply.write_bulk_array([
            &replica.host,
            &replica.options.port.to_string(),
            &replica.applied_offset.unwrap_or(0).to_string(),
        ]);
    }
    Ok(())
}

fn wait(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    const ON_REPLICA: &str = "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a replica \
        is configured to be writable (which is not the default) writes to replicas are just local and are not propagated.";
    ensure(context.state.replication.is_primary(), ON_REPLICA)?;
    let (required_count, timeout) =
        (args.next_integer()?, Timeout::parse_milliseconds(args.next_bytes()?, context.get_unix_ms())?);
    let write_offset = context.get_client().write_offset;
    let replica_count = context.state.replication.replicas.count_acknowledged(write_offset, false);
    if (replica_count as i64) < required_count && context.frame.budget.can_block() {
        return Err(wait_for_acknowledgements(context.state, context.frame, timeout, false, true));
    }
    context.reply.write_count(replica_count);
    Ok(())
}

fn waitaof(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    const ON_REPLICA: &str = "ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas are \
        just local and are not propagated.";
    let requires_aof = args.next_integer_in(0..=1)? == 1;
    let required_count = args.next_at_least(0, CommandError::NOT_POSITIVE)?;
    let timeout = Timeout::parse_milliseconds(args.next_bytes()?, context.get_unix_ms())?;
    let (write_offset, state) = (context.get_client().write_offset, &mut *context.state);
    ensure(state.replication.is_primary(), ON_REPLICA)?;
    ensure(
        !requires_aof || state.config.appendonly,
        "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
    )?;
    let (is_synced, replica_count) =
        (is_durable(state, write_offset), state.replication.replicas.count_acknowledged(write_offset, true));
    let (needs_aof, needs_replicas) = (requires_aof && !is_synced, replica_count < required_count);
    if (needs_aof || needs_replicas) && context.frame.budget.can_block() {
        return Err(wait_for_acknowledgements(state, context.frame, timeout, needs_aof, needs_replicas));
    }
    context.reply.write_array_header(2);
    context.reply.write_bit(is_synced);
    context.reply.write_count(replica_count);
    Ok(())
}

/// The options `ACK` and `GETACK` get no reply.
fn replconf(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let ServerContext { state, client_index, reply, .. } = context;
    ensure(args.len().is_multiple_of(2), "ERR syntax error")?;
    while let (Some(name), Some(option)) = (args.peek(), args.next_keyword()) {
        let replicas = &mut state.replication.replicas;
        match &*option {
            b"ack" => {
                let parse_offset = |args: &mut Args| u64::try_from(args.next_integer().ok()?).ok();
                if let Some(applied_offset) = parse_offset(args) {
                    let synced_offset = args.consume_keyword("fack").then(|| parse_offset(args)).flatten();
                    record_acknowledgement(state, *client_index, applied_offset, synced_offset);
                }
                return Ok(());
            }
            b"getack" => {
                if let Some(link) = &mut state.replication.primary_link
                    && state.clients[*client_index].is_primary()
                {
                    link.request_acknowledgement();
                }
                return Ok(());
            }
            b"listening-port" => {
                replicas.get_pending_options(*client_index).port =
                    args.next_integer()?.try_into().map_err(|_| CommandError::NOT_INTEGER)?
            }
            b"ip-address" => replicas.get_pending_options(*client_index).host = Some(parse_host(args)?),
            b"capa" => {
                let capability = args.next_bytes()?;
                let options = replicas.get_pending_options(*client_index);
                options.supports_eof_marker |= capability.eq_ignore_ascii_case(b"eof");
                options.supports_psync2 |= capability.eq_ignore_ascii_case(b"psync2");
            }
            b"rdb-only" => {
                replicas.get_pending_options(*client_index).is_rdb_only = args.next_integer()? != 0
            }
            _ => return Err(format!("ERR Unrecognized REPLCONF option: {}", escape_arg(name)).into()),
        }
    }
    reply.write_ok();
    Ok(())
}

fn psync(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (state, id) = (&mut *context.state, String::from_utf8_lossy(args.next_bytes()?).into_owned());
    // The argument is the first byte that the replica lacks, counting from one.
    let position = ReplicationPosition { id, offset: (args.next_integer()? as u64).wrapping_sub(1) };
    if args.consume_keyword("failover") {
        ensure(!state.replication.is_primary(), "ERR PSYNC FAILOVER can't be sent to a master.")?;
        let is_same_history = position.id.eq_ignore_ascii_case(&state.replication.history.get_position().id);
        ensure(is_same_history, "ERR PSYNC FAILOVER replid must match my replid.")?;
        set_primary(state, None);
    }
    Ok(add_replica(state, context.client_index, Some(position), context.reply)?)
}

fn sync(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    Ok(add_replica(context.state, context.client_index, None, context.reply)?)
}
