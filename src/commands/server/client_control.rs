//! The subcommands of `CLIENT` that change how connections are served.

use super::prelude::*;
use crate::client::ClientFlags;
use crate::command_api::Timeout;
use crate::control::pause::end_pause;
use crate::execution::blocking::unblock_client;

// A running job would commit its write during the pause, hence the global lock.
pub const PAUSE: ServerCommand = ServerCommand::server("pause", -3, client_pause)
    .with_flags(&[ADMIN, GLOBAL_LOCK])
    .with_docs("milliseconds [WRITE | ALL]", "Suspends writes, or all commands, for a time.");
pub const UNPAUSE: ServerCommand =
    ServerCommand::server("unpause", 2, client_unpause).with_flags(&[ADMIN]).with_docs("", "Ends a pause.");
pub const UNBLOCK: ServerCommand = ServerCommand::server("unblock", -3, client_unblock)
    .with_flags(&[ADMIN])
    .with_docs("id [TIMEOUT | ERROR]", "Ends another connection's blocking command.");
pub const REPLY: ServerCommand = ServerCommand::server("reply", 3, client_reply)
    .with_flags(&[SETS_REPLY_MODE])
    .with_docs("<ON | OFF | SKIP>", "Turns replies on or off, or skips the next one.");
pub const NO_EVICT: ServerCommand = ServerCommand::server("no-evict", 3, client_no_evict)
    .with_flags(&[ADMIN])
    .with_docs("<ON | OFF>", "Exempts the connection from `maxmemory-clients`.");
pub const NO_TOUCH: ServerCommand = ServerCommand::server("no-touch", 3, client_no_touch)
    .with_docs("<ON | OFF>", "Stops this connection's reads from updating LRU and LFU data.");

fn client_pause(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    args.ensure_at_most(2)?;
    let (timeout, includes_reads) =
        (args.next_bytes()?, args.consume_keyword("all") || !args.consume_keyword("write"));
    ensure(args.is_done(), "ERR CLIENT PAUSE mode must be WRITE or ALL")?;
    let now_ns = context.state.clock.get_monotonic_ns();
    let end_ns = Timeout::parse_milliseconds(timeout, context.get_unix_ms())?
        .get_deadline_ns(now_ns)
        .unwrap_or(now_ns);
    context.state.lifecycle.extend_pause(end_ns, includes_reads);
    context.reply.write_ok();
    Ok(())
}

fn client_unpause(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    end_pause(context.state);
    context.reply.write_ok();
    Ok(())
}

fn client_unblock(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    args.ensure_at_most(2)?;
    let (id, is_error) =
        (args.next_integer(), !args.consume_keyword("timeout") && args.consume_keyword("error"));
    ensure(args.is_done(), "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")?;
    let error = is_error.then_some(CommandError::new("UNBLOCKED client unblocked via CLIENT UNBLOCK"));
    let target = context.state.clients.find_by_id(id? as u64);
    context
        .reply
        .write_bit(target.is_some_and(|client_index| unblock_client(context.state, client_index, error)));
    Ok(())
}

fn client_reply(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let flags = &mut context.state.clients[context.client_index].flags;
    match args.next_keyword().as_deref() {
        Some(b"on") => *flags -= ClientFlags::REPLY_OFF | ClientFlags::REPLY_SKIP,
        Some(b"off") => *flags |= ClientFlags::REPLY_OFF,
        Some(b"skip") => *flags |= ClientFlags::REPLY_SKIP,
        _ => return Err(CommandError::SYNTAX.into()),
    }
    // The array that `EXEC` replies with cannot omit an element.
    if context.frame.is_atomic() || !flags.intersects(ClientFlags::REPLY_OFF | ClientFlags::REPLY_SKIP) {
        context.reply.write_ok();
    }
    Ok(())
}

fn parse_on_off(args: &mut Args) -> Result<bool, CommandError> {
    let is_on = args.consume_keyword("on");
    if is_on || args.consume_keyword("off") { Ok(is_on) } else { Err(CommandError::SYNTAX) }
}

fn client_no_evict(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    context.get_client().labels.no_evict = parse_on_off(args)?;
    context.reply.write_ok();
    Ok(())
}

fn client_no_touch(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    context.get_client().access.no_touch = parse_on_off(args)?;
    context.reply.write_ok();
    Ok(())
}
