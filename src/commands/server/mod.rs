//! The commands that need the connection or the whole server. They always run on the core thread.

mod acl;
mod client;
mod client_control;
mod config;
mod connection;
mod diagnostics;
mod functions;
mod info;
mod introspection;
mod latency;
mod persistence;
mod pubsub;
mod replication;
mod scripting;
mod tracking;
mod transactions;
mod usage;

pub use introspection::{HELP, format_command_reference};
use prelude::*;

pub const FAMILIES: &[ServerFamily] = &[
    transactions::FAMILY,
    scripting::FAMILY,
    pubsub::FAMILY,
    connection::FAMILY,
    FAMILY,
    persistence::FAMILY,
    replication::FAMILY,
];

mod prelude {
    pub(super) use crate::commands::data::prelude::*;
    pub(super) use crate::execution::{ServerContext, ServerHandler};

    pub(super) type ServerCommand = CommandSpec<ServerHandler>;
    pub(super) type ServerFamily = Family<ServerHandler>;
}

const FAMILY: ServerFamily = Family::new("server", "Server", Categories::empty(), COMMANDS);

const COMMANDS: &[ServerCommand] = &[
    info::INFO,
    config::CONFIG,
    acl::ACL,
    introspection::COMMAND,
    latency::LATENCY,
    diagnostics::SLOWLOG,
    diagnostics::MEMORY,
    diagnostics::MONITOR,
    ServerCommand::server("time", 1, time)
        .with_flags(&[FAST, ALLOW_IN_SCRIPT])
        .with_docs("", "Returns the Unix time, as seconds and microseconds."),
    ServerCommand::server("cluster", -2, connection::reject_cluster_command)
        .with_docs("subcommand [argument ...]", "Replies that there is no cluster mode."),
    ServerCommand::container(
        "module",
        &[ServerCommand::server("list", 2, module_list)
            .with_flags(&[ADMIN])
            .with_docs("", "Returns an empty list of modules.")],
    )
    .with_docs("", "Describes the modules."),
];

fn time(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let unix_us = context.frame.get_unix_ns(&context.state.clock) / 1000;
    context.reply.write_bulk_array([unix_us / 1_000_000, unix_us % 1_000_000].map(|part| part.to_string()));
    Ok(())
}

fn module_list(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.reply.write_array_header(0);
    Ok(())
}
