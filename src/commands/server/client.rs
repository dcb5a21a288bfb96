//! `CLIENT`: naming, listing and closing connections.

use super::prelude::*;
use super::{client_control, tracking};
use crate::client::{Client, ClientFlags, describe_client};
use crate::transport::{Address, ClientIndex};

pub const CLIENT: ServerCommand = ServerCommand::container("client", SUBCOMMANDS)
    .with_flags(&[KEEPS_CACHING_CHOICE])
    .with_docs("", "Inspects and controls connections.");

const SUBCOMMANDS: &[ServerCommand] = &[
    ServerCommand::server("id", 2, client_id).with_docs("", "Returns the connection's id."),
    ServerCommand::server("getname", 2, client_getname).with_docs("", "Returns the connection's name."),
    ServerCommand::server("setname", 3, client_setname).with_docs("name", "Sets the connection's name."),
    ServerCommand::server("setinfo", 4, client_setinfo)
        .with_docs("<LIB-NAME name | LIB-VER version>", "Records which library the connection uses."),
    ServerCommand::server("info", 2, client_info).with_docs("", "Describes this connection."),
    ServerCommand::server("list", -2, client_list)
        .with_flags(&[ADMIN])
        .with_docs("[TYPE type | ID id [id ...]]", "Describes connections."),
    ServerCommand::server("kill", -3, client_kill).with_flags(&[ADMIN]).with_docs(
        "[ID id] [ADDR address] [LADDR address] [TYPE type] [USER username] [MAXAGE seconds] \
         [SKIPME yes-or-no]",
        "Closes the connections that match.",
    ),
    client_control::PAUSE,
    client_control::UNPAUSE,
    client_control::UNBLOCK,
    client_control::REPLY,
    client_control::NO_EVICT,
    client_control::NO_TOUCH,
    tracking::TRACKING,
    tracking::CACHING,
    tracking::GETREDIR,
    tracking::TRACKINGINFO,
    tracking::KEYSLOT,
];

/// In `CLIENT LIST`, spaces and line breaks separate the fields. `subject` names the label in the error.
pub fn parse_label(label: &[u8], subject: &str) -> Result<String, CommandError> {
    let text = str::from_utf8(label).ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()));
    text.map(str::to_owned)
        .ok_or_else(|| format!("ERR {subject} cannot contain spaces, newlines or special characters.").into())
}

fn client_id(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.reply.write_integer(context.state.clients[context.client_index].id as i64);
    Ok(())
}

fn client_getname(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let name = &context.state.clients[context.client_index].labels.name;
    context.reply.write_bulk_or_null((!name.is_empty()).then_some(name.as_bytes()));
    Ok(())
}

fn client_setname(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    context.get_client().labels.name = parse_label(args.next_bytes()?, "Client names")?;
    context.reply.write_ok();
    Ok(())
}

fn client_setinfo(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (attribute, labels) = (escape_arg(args.next_bytes()?), &mut context.get_client().labels);
    let label = match &*attribute.to_ascii_lowercase() {
        "lib-name" => &mut labels.library_name,
        "lib-ver" => &mut labels.library_version,
        _ => return Err(format!("ERR Unrecognized option '{attribute}'").into()),
    };
    *label = parse_label(args.next_bytes()?, &attribute)?;
    context.reply.write_ok();
    Ok(())
}

fn write_descriptions(
    context: &mut ServerContext,
    client_indices: impl IntoIterator<Item = ClientIndex>,
) -> CommandResult {
    let (state, mut text) = (&context.state, String::new());
    for client_index in client_indices {
        text +=
            &describe_client(&state.clients[client_index], &state.observers, state.clock.get_monotonic_ms());
        text.push('\n');
        ensure_reply_fits(text.len())?;
    }
    context.reply.write_verbatim(text.as_bytes());
    Ok(())
}

fn client_info(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    write_descriptions(context, [context.client_index])
}

type ClientFilter<'a> = Box<dyn Fn(&Client) -> bool + 'a>;

fn parse_type_filter<'a>(name: &[u8]) -> Result<ClientFilter<'a>, CommandError> {
    Ok(match &name.to_ascii_lowercase()[..] {
        b"normal" => Box::new(|client| {
            !client.flags.contains(ClientFlags::SUBSCRIBED) && !client.is_replication_link()
        }),
        b"pubsub" => Box::new(|client| client.flags.contains(ClientFlags::SUBSCRIBED)),
        b"master" => Box::new(Client::is_primary),
        b"replica" | b"slave" => Box::new(|client| client.flags.contains(ClientFlags::REPLICA)),
        _ => return Err(format!("ERR Unknown client type '{}'", escape_arg(name)).into()),
    })
}

fn client_list(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let clients = &context.state.clients;
    let client_indices = if args.len() == 2 && args.consume_keyword("type") {
        clients.find_all(parse_type_filter(args.next_bytes()?)?)
    } else if args.len() >= 2 && args.consume_keyword("id") {
        let ids = args.map(parse_integer).collect::<Option<Vec<_>>>().ok_or("ERR Invalid client ID")?;
        ids.into_iter().filter_map(|id| clients.find_by_id(id as u64)).collect()
    } else {
        args.ensure_done()?;
        clients.find_all(|_| true)
    };
    write_descriptions(context, client_indices)
}

fn client_kill(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let ServerContext { state, client_index: caller, reply, .. } = context;
    let matches_address = |address: &Address, text: &[u8]| address.to_string().as_bytes() == text;
    let (is_old_form, now_ms) = (args.len() == 1, state.clock.get_monotonic_ms());
    let (mut filters, mut skips_caller) = (Vec::<ClientFilter>::new(), !is_old_form);
    if is_old_form {
        let address = args.next_bytes()?;
        filters.push(Box::new(move |client| matches_address(&client.peer.remote, address)));
    }
    while let Some(option) = args.next_keyword() {
        let value = args.next_bytes()?;
        match &*option {
            b"id" => {
                let id = parse_integer(value)
                    .filter(|&id| id > 0)
                    .ok_or("ERR client-id should be greater than 0")?;
                filters.push(Box::new(move |client| client.id == id as u64));
            }
            b"maxage" => {
                let age_seconds =
                    parse_integer(value).ok_or("ERR maxage is not an integer or out of range")?;
                ensure(age_seconds > 0, "ERR maxage should be greater than 0")?;
                filters
                    .push(Box::new(move |client| (now_ms - client.created_ms) / 1000 >= age_seconds as u64));
            }
            b"addr" => filters.push(Box::new(move |client| matches_address(&client.peer.remote, value))),
            b"laddr" => filters.push(Box::new(move |client| matches_address(&client.peer.local, value))),
            b"type" => filters.push(parse_type_filter(value)?),
            b"user" if state.acl.users.get(value).is_some() => {
                filters.push(Box::new(move |client| client.user.name == value))
            }
            b"user" => return Err(format!("ERR No such user '{}'", escape_arg(value)).into()),
            b"skipme" if value.eq_ignore_ascii_case(b"yes") => skips_caller = true,
            b"skipme" if value.eq_ignore_ascii_case(b"no") => skips_caller = false,
            _ => return Err(CommandError::SYNTAX.into()),
        }
    }
    let is_skipped = |client: &Client| skips_caller && client.get_index() == *caller;
    let targets =
        state.clients.find_all(|client| !is_skipped(client) && filters.iter().all(|filter| filter(client)));
    for &target in &targets {
        if target == *caller { state.clients.close_client(target) } else { state.clients.kill_client(target) }
    }
    ensure(!is_old_form || !targets.is_empty(), "ERR No such client")?;
    if is_old_form {
        reply.write_ok()
    } else {
        reply.write_count(targets.len())
    }
    Ok(())
}
