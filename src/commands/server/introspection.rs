//! The server's descriptions of its commands: `COMMAND`, each container's `HELP`, and the page of the manual.

use std::sync::LazyLock;

use arrayvec::ArrayString;

use super::prelude::*;
use super::usage;
use crate::command_api::{CommandTable, RegisteredCommand, get_command_table};
use crate::glob;
use crate::resp::Batch;

pub const COMMAND: ServerCommand =
    ServerCommand { subcommands: SUBCOMMANDS, ..ServerCommand::server("command", -1, command_info) }
        .with_flags(&[ALLOW_IN_SCRIPT])
        .with_categories(Categories::CONNECTION)
        .with_docs("", "Describes every command.");

const SUBCOMMANDS: &[ServerCommand] = &[
    ServerCommand::server("count", 2, command_count).with_docs("", "Counts the commands."),
    ServerCommand::server("list", -2, command_list).with_docs(
        "[FILTERBY <MODULE name | ACLCAT category | PATTERN pattern>]",
        "Lists the command names.",
    ),
    ServerCommand::server("info", -2, command_info)
        .with_docs("[name [name ...]]", "Returns the arity, flags and key positions of commands."),
    ServerCommand::server("docs", -2, command_docs)
        .with_docs("[name [name ...]]", "Returns the summaries and arguments of commands."),
    ServerCommand::server("getkeys", -3, command_getkeys)
        .with_docs("command [argument ...]", "Extracts the keys of a request."),
];

/// The last subcommand of every container.
pub const HELP: ServerCommand =
    ServerCommand::server("help", 2, help).with_docs("", "Lists these subcommands.");

fn format_synopsis(command: &RegisteredCommand) -> String {
    format!("{} {}", command.full_name.replace('|', " ").to_uppercase(), command.usage).trim_end().to_owned()
}

fn help(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let container =
        get_command_table().find_command(args.get_request().get_arg(0)).expect("its subcommand is running");
    context.reply.write_array_header(1 + 2 * container.children.len());
    let name = container.name.to_uppercase();
    context.reply.write_status(&format!("{name} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
    for child in &container.children {
        context.reply.write_status(&format_synopsis(child)[name.len() + 1..]);
        context.reply.write_status(&format!("    {}", child.summary));
    }
    Ok(())
}

/// The text of `docs/commands.md`.
pub fn format_command_reference(table: &CommandTable) -> String {
    let mut page = String::from("# Commands\n\nThis page is generated from the commands' declarations. ");
    page += "They behave as in Redis 7.4, apart from the [differences](differences.md).\n";
    let commands: Vec<_> =
        table.list_all().filter(|command| command.children.is_empty() && command.name != HELP.name).collect();
    for family in commands.chunk_by(|left, right| left.family.title == right.family.title) {
        page += &format!("\n## {}\n\n| Command | What it does |\n|---|---|\n", family[0].family.title);
        for command in family {
            page +=
                &format!("| `{}` | {} |\n", format_synopsis(command).replace('|', "\\|"), command.summary);
        }
    }
    page
}

fn command_count(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    static COUNT: LazyLock<usize> = LazyLock::new(|| get_command_table().list_visible().count());
    context.reply.write_count(*COUNT);
    Ok(())
}

fn command_list(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let mut commands: Vec<_> = get_command_table().list_all().filter(|command| !command.is_hidden).collect();
    if args.len() == 3 && args.consume_keyword("filterby") {
        let (filter, value) = (args.next_keyword().ok_or(CommandError::SYNTAX)?, args.next_bytes()?);
        let category =
            Categories::from_name(&escape_arg(value).to_uppercase()).unwrap_or(Categories::empty());
        match &*filter {
            b"module" => commands.clear(),
            b"aclcat" => commands.retain(|command| command.get_categories().intersects(category)),
            b"pattern" => {
                let pattern = check_pattern(value)?.to_ascii_lowercase();
                commands.retain(|command| glob::matches(&pattern, command.full_name.as_bytes()));
            }
            _ => return Err(CommandError::SYNTAX.into()),
        }
    }
    args.ensure_done()?;
    context.reply.write_bulk_array(commands.iter().map(|command| command.full_name));
    Ok(())
}

/// The commands that the arguments name, or all if there are none.
fn find_named_commands(args: &mut Args) -> Result<Vec<Option<&'static RegisteredCommand>>, CommandError> {
    if args.is_done() {
        return Ok(get_command_table().list_visible().map(Some).collect());
    }
    ensure(args.len() <= 1000, "ERR at most 1000 commands may be named")?;
    Ok(args
        .map(|name| get_command_table().find_declared(name).filter(|command| !command.is_hidden))
        .collect())
}

fn command_info(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let commands = find_named_commands(args)?;
    context.reply.write_array_header(commands.len());
    for command in commands {
        match command {
            Some(command) => write_info(command, context.reply),
            None => context.reply.write_null(),
        }
    }
    Ok(())
}

fn write_statuses(reply: &mut ReplyBuffer, names: impl Iterator<Item = impl AsRef<str>>) {
    let names: Vec<_> = names.collect();
    reply.write_set_header(names.len());
    names.iter().for_each(|name| reply.write_status(name.as_ref()));
}

fn write_info(command: &RegisteredCommand, reply: &mut ReplyBuffer) {
    let flags = [
        ("write", command.has_flag(WRITE)),
        ("readonly", command.has_flag(READ_ONLY)),
        ("denyoom", command.has_flag(DENY_OOM)),
        ("admin", command.has_flag(ADMIN)),
        ("blocking", command.has_flag(BLOCKING)),
        ("fast", command.has_flag(FAST)),
        (
            "movablekeys",
            matches!(command.keys.positions, KeyPositions::Counted { .. } | KeyPositions::Computed(_)),
        ),
    ];
    let positions = match command.keys.positions {
        KeyPositions::First | KeyPositions::Counted { has_destination: true, .. } => [1, 1, 1],
        KeyPositions::Computed(_) if command.usage.starts_with("key ") => [1, 1, 1],
        KeyPositions::Range { first, last, step } => [first as i64, last as i64, step as i64],
        _ => [0; 3],
    };
    reply.write_array_header(10);
    reply.write_text(command.full_name);
    reply.write_integer(command.arity.into());
    write_statuses(reply, flags.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name));
    positions.iter().for_each(|&position| reply.write_integer(position));
    write_statuses(
        reply,
        command.get_categories().iter_names().map(|(name, _)| {
            let mut tag = ArrayString::<32>::new();
            ["@", name].into_iter().for_each(|part| tag.push_str(part));
            tag.make_ascii_lowercase();
            tag
        }),
    );
    reply.write_set_header(usize::from(command.has_flag(NOT_CACHEABLE)));
    if command.has_flag(NOT_CACHEABLE) {
        reply.write_text("nondeterministic_output");
    }
    // Key specifications are for cluster clients, which `COMMAND GETKEYS` also serves.
    reply.write_set_header(0);
    reply.write_array_header(command.children.len());
    command.children.iter().for_each(|child| write_info(child, reply));
}

fn command_docs(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    write_docs(&find_named_commands(args)?.into_iter().flatten().collect::<Vec<_>>(), context.reply);
    Ok(())
}

fn write_docs(commands: &[&RegisteredCommand], reply: &mut ReplyBuffer) {
    reply.write_map_header(commands.len());
    for command in commands {
        reply.write_text(command.full_name);
        reply.write_map_header(
            2 + usize::from(!command.usage.is_empty()) + usize::from(!command.children.is_empty()),
        );
        ["summary", command.summary, "group", command.family.group]
            .iter()
            .for_each(|text| reply.write_text(text));
        if !command.usage.is_empty() {
            reply.write_text("arguments");
            usage::write_arguments(command.usage, reply);
        }
        if !command.children.is_empty() {
            reply.write_text("subcommands");
            write_docs(&command.children.iter().collect::<Vec<_>>(), reply);
        }
    }
}

fn command_getkeys(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let mut batch = Batch::default();
    batch.push_args(args);
    let request = batch.get(0);
    let command =
        get_command_table().resolve_exact_command(request).ok_or("ERR Invalid command specified")?;
    ensure(!matches!(command.keys.positions, KeyPositions::None), "ERR The command has no key arguments")?;
    ensure(command.accepts_arity(request), "ERR Invalid number of arguments specified for command")?;
    let mut keys = Vec::new();
    command.keys.positions.for_each(request, usize::MAX, |_, key| keys.push(key));
    let needs_no_key = command.has_flag(RUNS_SCRIPT);
    ensure(!keys.is_empty() || needs_no_key, "ERR Invalid arguments specified for command")?;
    context.reply.write_bulk_array(keys);
    Ok(())
}
