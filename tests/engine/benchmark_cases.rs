//! Checks that `scripts/compare-commands` times every command, or says why it does not.

use std::collections::BTreeSet;
use std::fs;

use ringside::engine::load_command_table;

const CASES_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/comparison/commands/cases.txt");

/// Returns the full name, such as `client|list`, of the command or subcommand that `text` starts with.
fn resolve_full_name(text: &str) -> &'static str {
    let words: Vec<_> = text.split_whitespace().take(2).collect();
    let find_command = |words: &[&str]| load_command_table().find_declared(words.join("|").as_bytes());
    let command = find_command(&words).or_else(|| find_command(&words[..1]));
    command.unwrap_or_else(|| panic!("{CASES_PATH} has an unknown command: {text}")).full_name
}

#[test]
fn every_command_has_a_case_or_a_reason_to_skip_it() {
    let (mut timed_names, mut skipped_names) = (BTreeSet::new(), BTreeSet::new());
    for line in fs::read_to_string(CASES_PATH).unwrap().replace("\n ", " ").lines() {
        match line.split_once(' ') {
            Some(("sized" | "fixed", case)) => {
                let steps = case.strip_prefix('(').map_or(case, |case| case.split_once(") ").unwrap().1);
                timed_names.extend(steps.split(" ; ").map(resolve_full_name));
            }
            Some(("skip", entry)) => {
                let (names, _reason) = entry.split_once(": ").expect("a skip entry has a reason");
                skipped_names.extend(names.split(',').map(resolve_full_name));
            }
            _ => {}
        }
    }
    assert!(
        timed_names.is_disjoint(&skipped_names),
        "timed and skipped: {:?}",
        &timed_names & &skipped_names
    );
    let missing_names: Vec<_> = load_command_table()
        .list_all()
        .filter(|command| command.children.is_empty())
        .map(|command| command.full_name)
        .filter(|name| !timed_names.contains(name) && !skipped_names.contains(name))
        .collect();
    assert!(missing_names.is_empty(), "add a case for each of {missing_names:?} to {CASES_PATH}");
}
