//! `CONFIG`.

use super::prelude::*;
use crate::acl::User;
use crate::config::{self, SetError};
use crate::control::config::apply_config;
use crate::execution::authorization::set_user;
use crate::execution::stats::Stats;
use crate::glob::{self, KeyPattern};
use crate::sys::descriptors;

pub const CONFIG: ServerCommand =
    ServerCommand::container("config", SUBCOMMANDS).with_docs("", "Reads and changes settings.");

const SUBCOMMANDS: &[ServerCommand] = &[
    ServerCommand::server("get", -3, config_get)
        .with_flags(&[ADMIN])
        .with_docs("pattern [pattern ...]", "Returns the settings whose names match."),
    ServerCommand::server("set", -4, config_set)
        .with_flags(&[ADMIN])
        .with_secret_args(|request, index| index > 2 && config::is_secret(request.get_arg(index - 1)))
        .with_docs("name value [name value ...]", "Changes settings atomically."),
    ServerCommand::server("resetstat", 2, config_resetstat)
        .with_flags(&[ADMIN])
        .with_docs("", "Resets the counters of INFO."),
    ServerCommand::server("rewrite", 2, config_rewrite)
        .with_flags(&[ADMIN])
        .with_docs("", "Writes the current settings to the config file."),
];

fn config_get(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let patterns = args.map(|pattern| check_pattern(pattern).map(<[u8]>::to_ascii_lowercase));
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    let config = &context.state.config;
    let entries: Vec<_> = match &patterns[..] {
        [name] if glob::is_literal(name) => config.find_entry(name).into_iter().collect(),
        patterns => {
            let patterns: Vec<_> = patterns.iter().map(|pattern| KeyPattern::new(pattern)).collect();
            config
                .select_entries(|name| patterns.iter().any(|pattern| pattern.matches_key(name.as_bytes())))
                .collect()
        }
    };
    context.reply.write_map_header(entries.len());
    for (name, value) in entries {
        context.reply.write_text(name);
        context.reply.write_text(&value);
    }
    Ok(())
}

fn format_set_error(name: &[u8], reason: &str) -> String {
    format!("ERR CONFIG SET failed (possibly related to argument '{}') - {reason}", escape_arg(name))
}

fn config_set(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let state = &mut *context.state;
    let (mut config, mut names) = (state.config.clone(), Vec::<&[u8]>::new());
    for (name, value) in args.take_pairs().map_err(|_| CommandError::SYNTAX)? {
        if names.iter().any(|earlier| earlier.eq_ignore_ascii_case(name)) {
            return Err(format_set_error(name, "duplicate parameter").into());
        }
        config.set_at_runtime(name, value).map_err(|error| match error {
            SetError::Unknown => {
                format!("ERR Unknown option or number of arguments for CONFIG SET - '{}'", escape_arg(name))
            }
            SetError::Immutable => format_set_error(name, "can't set immutable config"),
            SetError::Invalid(reason) => format_set_error(name, &reason),
        })?;
        names.push(name);
    }
    if config.maxclients > state.config.maxclients
        && let supported_count = descriptors::raise_descriptor_limit(config.maxclients)
        && supported_count < config.maxclients
    {
        let reason = "The operating system is not able to handle the specified number of clients";
        return Err(format_set_error(b"maxclients", &format!("{reason}, try with {supported_count}")).into());
    }
    if let Some(name) = names.iter().find(|name| name.to_ascii_lowercase().starts_with(b"tls-")) {
        (state.process.reload_tls)(&config).map_err(|error| format_set_error(name, &format!("{error:#}")))?;
    }
    config.apply_to_log();
    config.log_ignored_settings(&state.config);
    if names.iter().any(|name| name.eq_ignore_ascii_case(b"requirepass")) {
        let user = User::clone(state.acl.users.get_default_user()).with_password(config.requirepass);
        set_user(state, user, context.client_index);
    }
    state.config = config;
    apply_config(state);
    context.reply.write_ok();
    Ok(())
}

fn config_rewrite(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.state.acl.users.update_config(&mut context.state.config);
    let config = context.state.config.clone();
    let path = config.config_file.clone().ok_or("ERR The server is running without a config file")?;
    context.save_file(path, "ERR Rewriting config file", move |path| config.rewrite_file(path))
}

fn config_resetstat(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let state = &mut context.state;
    (state.stats, state.keyspace.stats) = (Stats::default(), Default::default());
    state.stats.counts.freed_objects_at_reset = state.observers.freer.get_freed_object_count();
    context.reply.write_ok();
    Ok(())
}
