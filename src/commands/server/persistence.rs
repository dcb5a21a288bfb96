//! The commands that start a snapshot, and `SHUTDOWN`.

use super::prelude::*;
use crate::control::shutdown::{abort_shutdown, begin_shutdown};
use crate::control::snapshots::{start_requested_snapshot, wait_for_dump};
use crate::execution::scripting::create_busy_error;
use crate::persistence::{Persistence, SnapshotKind};

pub const FAMILY: ServerFamily = Family::new("server", "Persistence", Categories::empty(), COMMANDS);

const COMMANDS: &[ServerCommand] = &[
    ServerCommand::server("save", 1, save)
        .with_flags(&[ADMIN, NO_MULTI, DENY_LOADING, GLOBAL_LOCK])
        .with_docs("", "Saves a snapshot, and replies once it is on disk. Only the caller waits."),
    ServerCommand::server("bgsave", -1, bgsave)
        .with_flags(&[ADMIN, DENY_LOADING, GLOBAL_LOCK])
        .with_docs("[SCHEDULE]", "Saves a snapshot in the background."),
    ServerCommand::server("bgrewriteaof", 1, bgrewriteaof)
        .with_flags(&[ADMIN, DENY_LOADING, GLOBAL_LOCK])
        .with_docs("", "Rewrites the AOF in the background."),
    ServerCommand::server("lastsave", 1, lastsave)
        .with_flags(&[FAST, ALLOW_IN_SCRIPT])
        .with_categories(Categories::ADMIN.union(Categories::DANGEROUS))
        .with_docs("", "Returns the Unix time of the last snapshot."),
    ServerCommand::server("shutdown", -1, shutdown)
        .with_flags(&[ADMIN, NO_MULTI, ALLOW_BUSY, ALLOW_DURING_SHUTDOWN])
        .with_docs(
            "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]",
            "Stops the server, after a snapshot if there are save points.",
        ),
];

fn ensure_not_running(persistence: &Persistence, kind: SnapshotKind) -> Result<(), CommandError> {
    persistence.ensure_storage()?;
    let message = match kind {
        SnapshotKind::Rewrite => "ERR Background append only file rewriting already in progress",
        _ => "ERR Background save already in progress",
    };
    // Redis saves inside `FLUSHALL`, so no client expects to find that dump in progress.
    ensure(!persistence.snapshots.is_running(kind) || persistence.snapshots.is_saving_flush(), message)
}

fn save(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    ensure_not_running(&context.state.persistence, SnapshotKind::Dump)?;
    wait_for_dump(context.state, context.client_index);
    start_requested_snapshot(context.state);
    Ok(())
}

/// Replies with `subject`, and whether the snapshot has started or is only scheduled.
fn start_background_snapshot(
    context: &mut ServerContext,
    kind: SnapshotKind,
    subject: &str,
) -> CommandResult {
    ensure_not_running(&context.state.persistence, kind)?;
    context.state.persistence.snapshots.request_snapshot(kind);
    if !context.frame.is_atomic() {
        start_requested_snapshot(context.state);
    }
    let status = if context.state.persistence.snapshots.is_running(kind) { "started" } else { "scheduled" };
    context.reply.write_status(&format!("{subject} {status}"));
    Ok(())
}

fn bgsave(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    // It is scheduled behind a rewrite with or without the option.
    args.consume_keyword("schedule");
    args.ensure_done()?;
    start_background_snapshot(context, SnapshotKind::Dump, "Background saving")
}

fn bgrewriteaof(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    start_background_snapshot(context, SnapshotKind::Rewrite, "Background append only file rewriting")
}

fn lastsave(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.reply.write_integer(
        (context.state.persistence.snapshots.get_history(SnapshotKind::Dump).success_unix_ms / 1000) as i64,
    );
    Ok(())
}

fn shutdown(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (option_count, [mut save, mut no_save, mut force, mut abort, mut now]) = (args.len(), [false; 5]);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"save" => save = true,
            b"nosave" => no_save = true,
            b"force" => force = true,
            b"abort" => abort = true,
            b"now" => now = true,
            _ => return Err(CommandError::SYNTAX.into()),
        }
    }
    ensure(!(save && no_save || abort && option_count > 1), "ERR syntax error")?;
    let ServerContext { state, client_index, reply, .. } = context;
    // A dump would contain a part of the script.
    if let Some(script) = state.script_status.get_running().filter(|_| !no_save) {
        return Err(create_busy_error(script.kind).into());
    }
    let client_id = state.clients[*client_index].id;
    if abort {
        ensure(state.lifecycle.is_waiting_for_replicas(), "ERR No shutdown in progress.")?;
        log::warn!("Client {client_id} has aborted the shutdown");
        abort_shutdown(state);
        reply.write_ok();
        return Ok(());
    }
    log::info!("Client {client_id} has requested a shutdown");
    state.lifecycle.skips_replica_wait = now;
    if begin_shutdown(state, (save || no_save).then_some(save), force) {
        wait_for_dump(state, *client_index);
    } else {
        state.clients.close_client(*client_index);
    }
    Ok(())
}
