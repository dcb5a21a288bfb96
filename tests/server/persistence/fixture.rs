//! Data directories that released versions wrote, which every later version must load. Never regenerate one.
//!
//! Each was created by sending its `commands.txt` to a server, and waiting for the rewrite in the middle to finish.

use std::fs;
use std::path::Path;

use crate::support::{Dataset, ServerBuilder, copy_recursively};

fn run_on_empty_server(commands: &str) -> Dataset {
    let data_commands = commands.lines().filter(|line| !["BGREWRITEAOF", "SAVE"].contains(line));
    let builder = ServerBuilder::new().with_arguments(&["--save", ""]);
    let server = builder.start();
    let replies = server.connect().run_commands(data_commands.map(String::from));
    assert_eq!(replies.iter().find(|reply| reply.starts_with('-')), None);
    Dataset::read_from(server.connect())
}

fn check_fixture(name: &str, expected_key_count: usize) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    let commands = fs::read_to_string(fixture.join("commands.txt")).unwrap();
    let final_dataset = run_on_empty_server(&commands);
    let saved_dataset = run_on_empty_server(commands.split_once("\nSAVE\n").unwrap().0);
    assert_eq!(final_dataset.get_key_count(), expected_key_count);

    for (names, expected) in [
        (&["dump.rdb", "appendonlydir"][..], &final_dataset),
        (&["appendonlydir"], &final_dataset),
        (&["dump.rdb"], &saved_dataset),
    ] {
        let builder = ServerBuilder::new();
        names.iter().for_each(|name| copy_recursively(&fixture.join(name), &builder.get_path(name)));
        Dataset::read_from(builder.start().connect()).assert_equals(expected, &format!("from {names:?}"));
    }
}

#[test]
fn data_directory_of_version_0_1_0_loads_completely() {
    check_fixture("data-0.1.0", 46);
}

/// The server was killed when only its journal had the commands after `SAVE`. The ring's unused pages are omitted.
#[test]
fn data_directory_of_version_0_2_0_loads_completely() {
    check_fixture("data-0.2.0", 49);
}
