//! The commands that set up, test and end a connection.

use super::client::{CLIENT, parse_label};
use super::prelude::*;
use crate::acl::DEFAULT_USER_NAME;
use crate::client::ClientFlags;
use crate::command_api::{ReplayMode, parse_database_index};
use crate::config::REDIS_VERSION;
use crate::execution::authorization::{authenticate_client, reset_authentication};
use crate::execution::tracking::{resend_missed_invalidations, stop_tracking};
use crate::resp::Request;

pub const FAMILY: ServerFamily = Family::new("connection", "Connection", Categories::CONNECTION, COMMANDS);

const COMMANDS: &[ServerCommand] = &[
    ServerCommand::server("ping", -1, ping)
        .with_flags(&[
            FAST,
            PURE,
            HEALTH_CHECK,
            DENY_LOADING,
            ALLOW_SUBSCRIBED,
            ALLOW_IN_SCRIPT,
            ALLOW_FROM_REPLICA,
        ])
        .with_replay(ReplayMode::Skip)
        .with_docs("[message]", "Returns PONG, or the message."),
    ServerCommand::server("echo", 2, echo)
        .with_flags(&[FAST, PURE, ALLOW_IN_SCRIPT])
        .with_docs("message", "Returns the message."),
    ServerCommand::server("hello", -1, hello)
        .with_flags(&[FAST, NO_AUTH, ALLOW_BUSY, ALLOW_DURING_SHUTDOWN])
        .with_secret_args(follows_auth_option)
        .with_docs(
            "[protocol [AUTH username password] [SETNAME name]]",
            "Selects RESP2 or RESP3, and describes the server.",
        ),
    ServerCommand::server("auth", -2, auth)
        .with_flags(&[FAST, NO_AUTH, ALLOW_BUSY, ALLOW_DURING_SHUTDOWN])
        .with_secret_args(|_, index| index > 0)
        .with_docs("[username] password", "Authenticates, as `default` if no user is named."),
    ServerCommand::server("select", 2, select)
        .with_flags(&[FAST, ALLOW_IN_SCRIPT])
        .with_replay(ReplayMode::SelectDatabase)
        .with_docs("index", "Changes the connection's database."),
    ServerCommand::server("reset", 1, reset)
        .with_flags(&[FAST, NO_AUTH, NEVER_QUEUED, ALLOW_SUBSCRIBED])
        .with_docs("", "Resets the connection to its initial state."),
    ServerCommand::server("quit", -1, quit)
        .with_flags(&[FAST, NO_AUTH, NEVER_QUEUED, ALLOW_SUBSCRIBED, ALLOW_BUSY])
        .with_docs("", "Closes the connection."),
    ServerCommand::server("readonly", 1, reject_cluster_command)
        .with_flags(&[FAST])
        .with_docs("", "Replies that there is no cluster mode."),
    ServerCommand::server("readwrite", 1, reject_cluster_command)
        .with_flags(&[FAST])
        .with_docs("", "Replies that there is no cluster mode."),
    CLIENT,
];

fn follows_auth_option(request: Request, index: usize) -> bool {
    (index.saturating_sub(2)..index).any(|earlier| request.get_arg(earlier).eq_ignore_ascii_case(b"auth"))
}

pub fn reject_cluster_command(_: &mut ServerContext, _: &mut Args) -> CommandResult {
    Err("ERR This instance has cluster support disabled".into())
}

fn ping(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let is_subscribed = context.reply.protocol == Protocol::Resp2
        && context.get_client().flags.contains(ClientFlags::SUBSCRIBED);
    match (args.next(), args.is_done()) {
        (message, true) if is_subscribed => {
            context.reply.write_bulk_array([b"pong", message.unwrap_or_default()])
        }
        (None, _) => context.reply.write_raw(b"+PONG\r\n"),
        (Some(message), true) => context.reply.write_bulk(message),
        (Some(_), false) => return Err(args.create_arity_error().into()),
    }
    Ok(())
}

fn echo(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    context.reply.write_bulk(args.next_bytes()?);
    Ok(())
}

fn auth(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    const NO_PASSWORD: &str = "ERR AUTH <password> called without any password configured for the default user. \
        Are you sure your configuration is correct?";
    ensure(args.len() <= 2, "ERR syntax error")?;
    ensure(args.len() == 2 || !context.state.acl.users.get_default_user().is_nopass(), NO_PASSWORD)?;
    let user_name = if args.len() == 2 { args.next_bytes()? } else { DEFAULT_USER_NAME };
    authenticate_client(context.state, context.client_index, (user_name, args.next_bytes()?), "AUTH")?;
    context.reply.write_ok();
    Ok(())
}

fn hello(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    const NOT_AUTHENTICATED: &str = "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
        HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol \
        version at the same time";
    let protocol = match args.next().map(parse_integer) {
        None => context.reply.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
        Some(None) => return Err("ERR Protocol version is not an integer or out of range".into()),
    };
    let (mut credentials, mut name) = (None, None);
    while let Some(option) = args.peek() {
        if args.len() > 2 && args.consume_keyword("auth") {
            credentials = args.next().zip(args.next());
        } else if args.len() > 1 && args.consume_keyword("setname") {
            name = Some(parse_label(args.next_bytes()?, "Client names")?);
        } else {
            return Err(format!("ERR Syntax error in HELLO option '{}'", escape_arg(option)).into());
        }
    }
    let ServerContext { state, client_index, reply, .. } = context;
    if let Some(credentials) = credentials {
        authenticate_client(state, *client_index, credentials, "HELLO")?;
    }
    let client = &mut state.clients[*client_index];
    ensure(!client.flags.contains(ClientFlags::UNAUTHENTICATED), NOT_AUTHENTICATED)?;
    if let Some(name) = name {
        client.labels.name = name;
    }
    resend_missed_invalidations(client, &mut state.observers);
    reply.protocol = protocol;
    reply.write_map_header(7);
    // Client libraries enable features by these two fields.
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|text| reply.write_text(text));
    reply.write_integer(protocol.get_version());
    reply.write_text("id");
    reply.write_integer(client.id as i64);
    let role = if state.replication.is_primary() { "master" } else { "replica" };
    ["mode", "standalone", "role", role, "modules"].iter().for_each(|text| reply.write_text(text));
    reply.write_array_header(0);
    Ok(())
}

fn select(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    context.get_client().database = parse_database_index(args, context.state.config.databases)?;
    context.reply.write_ok();
    Ok(())
}

fn reset(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let ServerContext { state, client_index, reply, .. } = context;
    let client = &mut state.clients[*client_index];
    stop_tracking(client, &mut state.observers);
    client.take_transaction();
    state.observers.watchers.remove_client(*client_index);
    state.observers.pubsub.remove_client(*client_index);
    state.monitors.set_monitoring(client, false);
    client.flags &= ClientFlags::BCAST_TARGET | ClientFlags::UNAUTHENTICATED;
    (client.database, client.access.no_touch, client.labels.no_evict) = (0, false, false);
    client.labels.name.clear();
    (client.replies.buffer.protocol, reply.protocol) = (Protocol::Resp2, Protocol::Resp2);
    reset_authentication(state, *client_index);
    reply.write_status("RESET");
    Ok(())
}

fn quit(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.state.clients.close_client(context.client_index);
    context.reply.write_ok();
    Ok(())
}
