//! Builds the process's command table from the declarations, and keeps the server handlers that the table cannot name.

use std::sync::OnceLock;

use crate::command_api::{CommandTable, CommandTableBuilder, get_command_table, install_command_table};
use crate::commands::{UNIMPLEMENTED_NAMES, data, server};
use crate::config::CommandRename;
use crate::execution::ServerHandler;

static SERVER_HANDLERS: OnceLock<Vec<Option<ServerHandler>>> = OnceLock::new();

fn build_and_install(renames: &[CommandRename]) -> Result<Vec<Option<ServerHandler>>, String> {
    let mut builder = CommandTableBuilder::new(renames, server::HELP);
    data::FAMILIES.iter().for_each(|family| builder.add_family(family, |never| match never {}));
    server::FAMILIES.iter().for_each(|family| builder.add_family(family, |handler| handler));
    let (table, server_handlers) = builder.build(UNIMPLEMENTED_NAMES)?;
    install_command_table(table);
    Ok(server_handlers)
}

/// Installs the table with `rename-command` applied. It must precede every other use of the table.
pub fn install_commands(renames: &[CommandRename]) -> Result<(), String> {
    let server_handlers = build_and_install(renames)?;
    SERVER_HANDLERS.get_or_init(|| server_handlers);
    Ok(())
}

/// Installs the table without renames, if there is none yet.
pub(super) fn load_server_handlers() -> &'static [Option<ServerHandler>] {
    SERVER_HANDLERS.get_or_init(|| build_and_install(&[]).expect("only a rename can be invalid"))
}

/// Returns the table, and first installs it without renames if there is none yet.
pub fn load_command_table() -> &'static CommandTable {
    load_server_handlers();
    get_command_table()
}

/// The text of `docs/commands.md`.
pub fn generate_command_reference() -> String {
    server::format_command_reference(load_command_table())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookup_finds_a_command_by_its_name_and_by_no_other() {
        let table = load_command_table();
        for command in table.list_visible() {
            let name = command.name.to_uppercase().into_bytes();
            assert_eq!(table.find_command(&name).map(|found| found.id), Some(command.id));
            for (index, byte) in (0..name.len()).flat_map(|index| (0..=255).map(move |byte| (index, byte))) {
                let mut mutated = name.clone();
                mutated[index] = byte;
                assert!(
                    table
                        .find_command(&mutated)
                        .is_none_or(|found| mutated.eq_ignore_ascii_case(found.name.as_bytes()))
                );
            }
        }
    }

    #[test]
    fn every_command_has_a_summary() {
        load_command_table()
            .list_all()
            .for_each(|command| assert!(command.summary.ends_with('.'), "{}", command.full_name));
    }
}
