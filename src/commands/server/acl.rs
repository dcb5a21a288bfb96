//! `ACL`: users, their permissions, and the log of denials.

use std::path::PathBuf;

use rustix::rand::{GetRandomFlags, getrandom};

use super::prelude::*;
use crate::acl::{
    DEFAULT_USER_NAME, InvalidRule, Selector, UNMATCHED_PARENTHESIS_ERROR, User, Users, find_category,
};
use crate::command_api::escape_name;
use crate::command_api::get_command_table;
use crate::execution::authorization::{replace_users, set_user};
use crate::resp::Batch;

pub const ACL: ServerCommand =
    ServerCommand::container("acl", SUBCOMMANDS).with_docs("", "Manages users and their permissions.");

const SUBCOMMANDS: &[ServerCommand] = &[
    ServerCommand::server("setuser", -3, acl_setuser)
        .with_flags(&[ADMIN])
        .with_secret_args(|_, index| index > 1)
        .with_docs("username [rule [rule ...]]", "Creates or changes a user atomically."),
    ServerCommand::server("getuser", 3, acl_getuser)
        .with_flags(&[ADMIN])
        .with_secret_args(|_, index| index > 1)
        .with_docs("username", "Describes a user."),
    ServerCommand::server("deluser", -3, acl_deluser)
        .with_flags(&[ADMIN])
        .with_secret_args(|_, index| index > 1)
        .with_docs("username [username ...]", "Deletes users, and closes their connections."),
    ServerCommand::server("list", 2, acl_list)
        .with_flags(&[ADMIN])
        .with_docs("", "Returns each user's rules."),
    ServerCommand::server("users", 2, acl_users).with_flags(&[ADMIN]).with_docs("", "Lists the user names."),
    ServerCommand::server("whoami", 2, acl_whoami).with_docs("", "Returns this connection's user name."),
    ServerCommand::server("cat", -2, acl_cat)
        .with_docs("[category]", "Lists the categories, or the commands in one."),
    ServerCommand::server("genpass", -2, acl_genpass).with_docs("[bits]", "Returns a random password."),
    ServerCommand::server("log", -2, acl_log)
        .with_flags(&[ADMIN])
        .with_docs("[count | RESET]", "Returns or clears the latest denials."),
    ServerCommand::server("dryrun", -4, acl_dryrun)
        .with_flags(&[ADMIN])
        .with_secret_args(|_, index| index > 3)
        .with_docs(
            "username command [argument [argument ...]]",
            "Returns whether a user may run a command, without running it.",
        ),
    ServerCommand::server("load", 2, acl_load)
        .with_flags(&[ADMIN])
        .with_docs("", "Replaces the users with those of the ACL file, unless it has an error."),
    ServerCommand::server("save", 2, acl_save)
        .with_flags(&[ADMIN])
        .with_docs("", "Writes the users to the ACL file."),
];

fn acl_setuser(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (name, has_all_channels) = (args.next_bytes()?, context.state.config.acl_pubsub_default);
    ensure(Users::is_valid_name(name), "ERR Usernames can't contain spaces or null characters")?;
    // Each rule is compared with those before it.
    let rule_count: usize = args.clone().map(|arg| arg.split(|&byte| byte == b' ').count()).sum();
    ensure(rule_count <= 10_000, "ERR at most 10000 rules may be given at once")?;
    let old = context.state.acl.users.get(name);
    let user = old.map_or_else(|| User::new(name, has_all_channels), |old| User::clone(old));
    let user =
        user.with_rules(args, has_all_channels).map_err(|InvalidRule { rule, error, .. }| match error {
            UNMATCHED_PARENTHESIS_ERROR => format!("ERR {error} starting at '{}'.", escape_arg(&rule)),
            _ => format!("ERR Error in ACL SETUSER modifier '{}': {error}", escape_arg(&rule)),
        })?;
    set_user(context.state, user, context.client_index);
    context.reply.write_ok();
    Ok(())
}

fn write_selector(selector: &Selector, reply: &mut ReplyBuffer) {
    let (keys, channels) = (selector.list_key_rules(), selector.list_channel_rules());
    for (name, rules) in
        [("commands", selector.get_command_rules()), ("keys", &keys), ("channels", &channels)]
    {
        reply.write_text(name);
        reply.write_bulk(&rules.join(&b' '));
    }
}

fn acl_getuser(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let reply = &mut *context.reply;
    let Some(user) = context.state.acl.users.get(args.next_bytes()?) else {
        reply.write_null();
        return Ok(());
    };
    reply.write_map_header(6);
    reply.write_text("flags");
    reply.write_set_header(user.list_flags().len());
    user.list_flags().into_iter().for_each(|flag| reply.write_text(flag));
    reply.write_text("passwords");
    reply.write_bulk_array(user.list_password_hashes());
    write_selector(&user.root, reply);
    reply.write_text("selectors");
    reply.write_array_header(user.selectors.len());
    for selector in &user.selectors {
        reply.write_map_header(3);
        write_selector(selector, reply);
    }
    Ok(())
}

fn acl_deluser(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    ensure(args.clone().all(|name| name != DEFAULT_USER_NAME), "ERR The 'default' user cannot be removed")?;
    let mut users = context.state.acl.users.clone();
    context.reply.write_count(args.filter(|name| users.remove(name)).count());
    replace_users(context.state, users, context.client_index);
    Ok(())
}

fn acl_list(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.reply.write_bulk_array(context.state.acl.users.iter().map(|user| user.format_line()));
    Ok(())
}

fn acl_users(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.reply.write_bulk_array(context.state.acl.users.iter().map(|user| &user.name));
    Ok(())
}

fn acl_whoami(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.reply.write_bulk(&context.state.clients[context.client_index].user.name);
    Ok(())
}

fn parse_optional_arg<'a>(args: &mut Args<'a>) -> Result<Option<&'a [u8]>, CommandError> {
    args.ensure_at_most(1).map(|()| args.next())
}

fn acl_cat(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let names: Vec<String> = match parse_optional_arg(args)? {
        None => Categories::all().iter_names().map(|(name, _)| name.to_ascii_lowercase()).collect(),
        Some(name) => {
            let category =
                find_category(name).ok_or_else(|| format!("ERR Unknown category '{}'", escape_name(name)))?;
            let members =
                get_command_table().list_all().filter(|command| command.get_categories().contains(category));
            members.map(|command| command.full_name.into()).collect()
        }
    };
    context.reply.write_bulk_array(names);
    Ok(())
}

fn acl_genpass(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    const RANGE: &str = "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096";
    let bits = parse_optional_arg(args)?.map_or(Some(256), parse_integer).ok_or(CommandError::NOT_INTEGER)?;
    ensure((1..=4096).contains(&bits), RANGE)?;
    let bytes = &mut [0; 512][..(bits as usize).div_ceil(8)];
    // The kernel never truncates a request of up to 256 bytes.
    for part in bytes.chunks_mut(256) {
        getrandom(part, GetRandomFlags::empty())
            .map_err(|error| format!("ERR cannot get random bytes: {error}"))?;
    }
    let digits =
        bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|n| b"0123456789abcdef"[usize::from(n)]);
    context.reply.write_bulk(&digits.take((bits as usize).div_ceil(4)).collect::<Vec<_>>());
    Ok(())
}

fn acl_log(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (entries, reply) = (&mut context.state.acl.log, &mut *context.reply);
    let argument = parse_optional_arg(args)?;
    if argument.is_some_and(|arg| arg.eq_ignore_ascii_case(b"reset")) {
        entries.clear();
        reply.write_ok();
        return Ok(());
    }
    let count = argument.map_or(Some(10), parse_integer).ok_or(CommandError::NOT_INTEGER)?;
    let latest_entries = entries.iter().take(count.max(0) as usize);
    reply.write_array_header(latest_entries.len());
    for entry in latest_entries {
        let request = &entry.request;
        reply.write_map_header(10);
        reply.write_text("count");
        reply.write_integer(entry.count as i64);
        ["reason", request.reason.as_str(), "context", request.context.as_str()]
            .iter()
            .for_each(|text| reply.write_text(text));
        for (name, value) in [("object", &request.object), ("username", &request.user_name)] {
            reply.write_text(name);
            reply.write_bulk(value);
        }
        reply.write_text("age-seconds");
        reply
            .write_double(context.state.clock.get_unix_ms().saturating_sub(entry.updated_ms) as f64 / 1000.0);
        reply.write_text("client-info");
        reply.write_text(&entry.client_info);
        let numbers = [
            ("entry-id", entry.id),
            ("timestamp-created", entry.created_ms),
            ("timestamp-last-updated", entry.updated_ms),
        ];
        for (name, number) in numbers {
            reply.write_text(name);
            reply.write_integer(number as i64);
        }
    }
    Ok(())
}

fn acl_dryrun(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let name = args.next_bytes()?;
    let user = context
        .state
        .acl
        .users
        .get(name)
        .ok_or_else(|| format!("ERR User '{}' not found", escape_arg(name)))?;
    let mut batch = Batch::default();
    batch.push_args(args);
    let request = batch.get(0);
    let command = get_command_table()
        .resolve_exact_command(request)
        .ok_or_else(|| format!("ERR Command '{}' not found", escape_name(request.get_arg(0))))?;
    if !command.accepts_arity(request) {
        return Err(CommandError::for_wrong_arity(command.full_name).into());
    }
    match user.find_denial(command, request) {
        Some(denial) => context
            .reply
            .write_bulk(&CommandError::from(denial.format_message(user, command, true)).to_bytes()),
        None => context.reply.write_ok(),
    }
    Ok(())
}

fn get_acl_path(context: &ServerContext) -> Result<PathBuf, CommandError> {
    const NO_FILE: &str = "ERR This Redis instance is not configured to use an ACL file. Set 'aclfile', or keep \
        users in the config file with CONFIG REWRITE.";
    context.state.config.aclfile.clone().ok_or(CommandError::new(NO_FILE))
}

fn acl_load(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    get_acl_path(context)?;
    let users =
        Users::load(&context.state.config).map_err(|reason| format!("ERR {reason}. No user has changed."))?;
    replace_users(context.state, users, context.client_index);
    context.reply.write_ok();
    Ok(())
}

fn acl_save(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let (path, users) = (get_acl_path(context)?, context.state.acl.users.clone());
    context.save_file(path, "ERR There was an error trying to save the ACLs", move |path| users.save(path))
}
