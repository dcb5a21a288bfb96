//! Writes that only the journal has when the server dies.

use std::fs;

use super::durability::INCREMENTAL_AOF;
use crate::support::{Client, ServerBuilder, ServerProcess, copy_recursively, encode_command, wait_until};

const JOURNAL: &str = "appendonlydir/appendonly.aof.journal";

fn start_with_journal(builder: &ServerBuilder) -> (ServerProcess, Client) {
    let server = builder.start();
    let mut client = server.connect();
    client.wait_for_journal();
    (server, client)
}

/// Leaves `k` at 1 in the AOF, and at 2 in the journal.
fn crash_with_a_full_disk() -> ServerBuilder {
    let builder = ServerBuilder::new();
    let (server, mut client) = start_with_journal(&builder);
    client.run_command(&format!("SET filler {}", "x".repeat(50_000)));
    assert_eq!([client.run_command("INCR k"), client.run_command("WAITAOF 1 0 0")], [":1", ":1 :0"]);
    server.limit_file_size(Some(fs::metadata(builder.get_path(INCREMENTAL_AOF)).unwrap().len()));
    assert_eq!(client.run_command("INCR k"), ":2");
    wait_until(|| client.get_info_field("aof_last_write_status") == "err");
    builder
}

#[test]
fn write_that_a_full_disk_kept_from_the_aof_is_recovered_once() {
    let builder = crash_with_a_full_disk();
    let error_message = builder.with_extra_flags("--appendonly no").expect_startup_error();
    assert!(error_message.contains("the AOF has writes that the dump may lack"), "{error_message}");
    let error_message = builder.clone().with_ulimit("-f 16").expect_startup_error();
    assert!(error_message.contains("incr.aof: File too large"), "{error_message}");
    for _ in 0..2 {
        assert_eq!(builder.start().connect().run_command("GET k"), "2");
    }
}

#[test]
fn journal_is_ignored_after_the_aof_was_changed() {
    let edits: [fn(&mut Vec<u8>); 3] = [
        |aof| aof.truncate(aof.len() - encode_command(&[b"INCR", b"k"]).len()),
        |aof| aof.fill(0),
        |aof| aof.extend(encode_command(&[b"SET", b"k", b"other"])),
    ];
    for (edit, expected) in edits.into_iter().zip(["$-1", "$-1", "other"]) {
        let builder = crash_with_a_full_disk();
        let mut aof = fs::read(builder.get_path(INCREMENTAL_AOF)).unwrap();
        edit(&mut aof);
        fs::write(builder.get_path(INCREMENTAL_AOF), aof).unwrap();
        assert_eq!(builder.start().connect().run_command("GET k"), expected);
    }
}

#[test]
fn clean_stop_leaves_everything_in_the_aof() {
    let builder = ServerBuilder::new();
    let (mut server, client) = start_with_journal(&builder);
    assert!(builder.get_path(JOURNAL).exists());
    client.write_bytes(b"SET k 1\r\nSHUTDOWN NOSAVE\r\n");
    assert!(server.wait_for_exit().success());
    assert!(!builder.get_path(JOURNAL).exists());
    assert_eq!(builder.start().connect().run_command("GET k"), "1");
}

#[test]
fn journal_follows_the_aof_settings() {
    let builder = ServerBuilder::new();
    let (server, mut client) = start_with_journal(&builder);
    for (off, on) in [("appendfsync always", "appendfsync no"), ("appendonly no", "appendonly yes")] {
        client.run_commands([format!("CONFIG SET {off}"), "INCR k".into()]);
        wait_until(|| {
            client.get_info_field("aof_enabled") == "0" || client.get_info_field("aof_journal_enabled") == "0"
        });
        client.run_commands([format!("CONFIG SET {on}"), "INCR k".into()]);
        client.wait_for_journal();
    }
    assert_eq!(client.run_command("INCR k"), ":5");
    drop(server);
    assert_eq!(builder.start().connect().run_command("GET k"), "5");
}

#[test]
fn copy_of_a_live_directory_is_a_prefix_of_the_history() {
    let builder = ServerBuilder::new();
    let (_server, mut client) = start_with_journal(&builder);
    let copies: Vec<_> = std::thread::scope(|scope| {
        let copy_directory = |_| {
            let copy = ServerBuilder::new();
            copy_recursively(&builder.get_path("appendonlydir"), &copy.get_path("appendonlydir"));
            copy
        };
        let copier = scope.spawn(move || (0..10).map(copy_directory).collect());
        for number in (1..).take_while(|_| !copier.is_finished()) {
            assert_eq!(client.run_command(&format!("RPUSH list {number}")), format!(":{number}"));
        }
        copier.join().unwrap()
    });
    for copy in copies {
        let items = copy.start().connect().run_command("LRANGE list 0 -1");
        assert!(
            items.split_whitespace().zip(1..).all(|(item, number)| item == number.to_string()),
            "{items}"
        );
    }
}
