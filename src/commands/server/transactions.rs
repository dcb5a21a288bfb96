//! `MULTI`, `EXEC` and `WATCH`.

use super::prelude::*;
use crate::command_api::ReplayMode;
use crate::execution::transaction::{begin_transaction, execute_transaction, unwatch_keys, watch_key};

pub const FAMILY: ServerFamily =
    Family::new("transactions", "Transactions", Categories::TRANSACTION, COMMANDS);

// Replay skips `MULTI` and `EXEC`, because the AOF reader passes on only complete transactions.
const COMMANDS: &[ServerCommand] = &[
    ServerCommand::server("multi", 1, multi)
        .with_flags(&[FAST, NEVER_QUEUED, ALLOW_BUSY])
        .with_replay(ReplayMode::Skip)
        .with_docs("", "Starts queueing commands."),
    ServerCommand::server("exec", 1, exec)
        .with_flags(&[NEVER_QUEUED, RUNS_TRANSACTION])
        .with_replay(ReplayMode::Skip)
        .with_docs("", "Runs the queued commands atomically, unless a watched key has changed."),
    ServerCommand::server("discard", 1, discard)
        .with_flags(&[FAST, NEVER_QUEUED, ALLOW_BUSY])
        .with_docs("", "Discards the queued commands."),
    ServerCommand::server("watch", -2, watch)
        .with_flags(&[FAST, NEVER_QUEUED, DENY_LOADING, ALLOW_BUSY])
        .with_keys(KeyPositions::ALL)
        .with_permission(KeyPermission::Any)
        .with_docs("key [key ...]", "Makes the next EXEC fail if one of these keys changes."),
    ServerCommand::server("unwatch", 1, unwatch)
        .with_flags(&[FAST, ALLOW_BUSY])
        .with_docs("", "Stops watching all keys."),
];

fn multi(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    ensure(context.get_client().transaction.is_none(), "ERR MULTI calls can not be nested")?;
    begin_transaction(context.state, context.client_index);
    context.reply.write_ok();
    Ok(())
}

fn exec(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let transaction = context.get_client().take_transaction().ok_or("ERR EXEC without MULTI")?;
    let is_unchanged = unwatch_keys(context.state, context.frame);
    ensure(!transaction.has_queue_error, "EXECABORT Transaction discarded because of previous errors.")?;
    if is_unchanged {
        context.reply.write_array_header(transaction.requests.len());
        execute_transaction(context.state, context.frame, transaction.requests, context.reply);
    } else {
        // The reply reveals a write to a watched key.
        context.frame.require_log_offset(context.state.observers.uncommitted_keys.get_latest_offset());
        context.reply.write_null_array();
    }
    Ok(())
}

fn discard(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    context.get_client().take_transaction().ok_or("ERR DISCARD without MULTI")?;
    unwatch(context, args)
}

fn watch(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    ensure(context.get_client().transaction.is_none(), "ERR WATCH inside MULTI is not allowed")?;
    args.take_keys().for_each(|key| watch_key(context.state, context.frame, key));
    context.reply.write_ok();
    Ok(())
}

fn unwatch(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    unwatch_keys(context.state, context.frame);
    context.reply.write_ok();
    Ok(())
}
