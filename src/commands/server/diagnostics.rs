//! `MONITOR`, `SLOWLOG` and `MEMORY`.

use super::prelude::*;

pub const MONITOR: ServerCommand = ServerCommand::server("monitor", 1, monitor)
    .with_flags(&[ADMIN, NO_MULTI])
    .with_docs("", "Streams every command that runs.");

pub const SLOWLOG: ServerCommand = ServerCommand::container("slowlog", SLOWLOG_SUBCOMMANDS)
    .with_flags(&[ALLOW_IN_SCRIPT])
    .with_docs("", "Reads or clears the slow log.");

const SLOWLOG_SUBCOMMANDS: &[ServerCommand] = &[
    ServerCommand::server("get", -2, slowlog_get)
        .with_flags(&[ADMIN])
        .with_docs("[count]", "Returns the latest slow commands."),
    ServerCommand::server("len", 2, slowlog_len)
        .with_flags(&[ADMIN])
        .with_docs("", "Counts the entries of the slow log."),
    ServerCommand::server("reset", 2, slowlog_reset)
        .with_flags(&[ADMIN])
        .with_docs("", "Clears the slow log."),
];

pub const MEMORY: ServerCommand =
    ServerCommand::container("memory", MEMORY_SUBCOMMANDS).with_docs("", "Reports on memory.");

const MEMORY_SUBCOMMANDS: &[ServerCommand] = &[
    ServerCommand::read("usage", -3, KeyPositions::SECOND, memory_usage)
        .with_flags(&[NOT_CACHEABLE])
        .with_permission(KeyPermission::Any)
        .with_docs("key [SAMPLES count]", "Estimates a key's size in bytes. It ignores SAMPLES."),
    ServerCommand::server("purge", 2, memory_purge)
        .with_docs("", "Returns free memory to the kernel, in the background."),
];

fn monitor(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.state.monitors.set_monitoring(&mut context.state.clients[context.client_index], true);
    context.reply.write_ok();
    Ok(())
}

fn slowlog_get(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    args.ensure_at_most(1)?;
    let count = args.next().map_or(Some(10), parse_integer).filter(|&count| count >= -1);
    let count = count.ok_or("ERR count should be greater than or equal to -1")?;
    let (entries, reply) = (context.state.slow_log.iter().take(count as usize), &mut context.reply);
    reply.write_array_header(entries.len());
    for entry in entries {
        reply.write_array_header(6);
        [entry.id, entry.unix_seconds, entry.duration_us]
            .iter()
            .for_each(|&number| reply.write_integer(number as i64));
        reply.write_bulk_array(&entry.args);
        reply.write_text(&entry.client_address);
        reply.write_text(&entry.client_name);
    }
    Ok(())
}

fn slowlog_len(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.reply.write_count(context.state.slow_log.iter().len());
    Ok(())
}

fn slowlog_reset(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.state.slow_log.clear();
    context.reply.write_ok();
    Ok(())
}

fn memory_usage(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let key = args.next_key()?;
    while !args.is_done() {
        ensure(args.consume_keyword("samples") && args.next_integer()? >= 0, "ERR syntax error")?;
    }
    match context.db.inspect_entry(key) {
        Some(entry) => context.reply.write_count(key.bytes.len() + entry.get_size_bytes()),
        None => context.reply.write_null(),
    }
    Ok(())
}

fn memory_purge(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.state.observers.freer.request_purge();
    context.reply.write_ok();
    Ok(())
}
