//! Start-up never ignores or destroys a dump, and never restores flushed data.

use std::fs;

use rustix::process::Signal;

use crate::support::{ServerBuilder, ServerProcess, encode_command};

const DUMP: &str = "dump.rdb";

#[track_caller]
fn run_commands(server: &ServerProcess, commands: &[&str]) {
    let mut client = server.connect();
    commands.iter().for_each(|command| assert!(!client.run_command(command).starts_with('-'), "{command}"));
}

fn stop_server(mut server: ServerProcess, signal: Signal) {
    server.send_signal(signal);
    server.wait_for_exit();
}

fn read_key_after_start(builder: &ServerBuilder) -> String {
    builder.start().connect().run_command("GET k")
}

/// A dump that has no AOF metadata, as Redis writes it.
fn create_dump(value: &str) -> Vec<u8> {
    let builder = ServerBuilder::new().with_extra_flags("--appendonly no");
    run_commands(&builder.start(), &[&format!("SET k {value}"), "SAVE"]);
    fs::read(builder.get_path(DUMP)).unwrap()
}

fn read_preserved_dumps(builder: &ServerBuilder) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(builder.get_path("")).unwrap().map(Result::unwrap);
    let preserved =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("dump.rdb.unloaded-"));
    preserved.map(|entry| fs::read(entry.path()).unwrap()).collect()
}

#[test]
fn aof_written_with_appendonly_off_does_not_override_the_dump() {
    let builder = ServerBuilder::new();
    fs::create_dir(builder.get_path("appendonlydir")).unwrap();
    let manifest = "file appendonly.aof.1.base.rdb seq 1 type b\n";
    fs::write(builder.get_path("appendonlydir/appendonly.aof.manifest"), manifest).unwrap();
    fs::write(builder.get_path("appendonlydir/appendonly.aof.1.base.rdb"), create_dump("old")).unwrap();
    fs::write(builder.get_path(DUMP), create_dump("new")).unwrap();
    for flags in ["", "--appendonly yes"] {
        let error_message = builder.with_extra_flags(flags).expect_startup_error();
        assert!(error_message.contains("the dump may be newer"), "{error_message}");
    }
    fs::remove_dir_all(builder.get_path("appendonlydir")).unwrap();
    assert_eq!(read_key_after_start(&builder), "new");
}

#[test]
fn foreign_aof_overrides_a_dump_only_on_request_and_the_dump_is_preserved() {
    let (builder, dump) = (ServerBuilder::new(), create_dump("dump"));
    fs::write(builder.get_path("appendonly.aof"), encode_command(&[b"SET", b"k", b"aof"])).unwrap();
    fs::write(builder.get_path(DUMP), &dump).unwrap();
    assert!(builder.expect_startup_error().contains("give appendonly yes explicitly"));
    stop_server(builder.with_extra_flags("--appendonly yes").start(), Signal::TERM);
    assert_eq!(read_key_after_start(&builder), "aof");
    assert_eq!(read_preserved_dumps(&builder), [dump]);
}

#[test]
fn restored_backup_stops_startup() {
    for (commands, signal) in [
        (&["FLUSHALL"][..], Signal::TERM),
        (&["FLUSHALL"], Signal::KILL),
        (&["DEL k"], Signal::TERM),
        (&["SET k later", "SAVE", "DEL k"], Signal::KILL),
    ] {
        for is_imported in [false, true] {
            let builder = ServerBuilder::new();
            if is_imported {
                fs::write(builder.get_path(DUMP), create_dump("v")).unwrap();
            }
            let server = builder.start();
            run_commands(&server, if is_imported { &[] } else { &["SET k v", "SAVE"] });
            let backup = fs::read(builder.get_path(DUMP)).unwrap();
            run_commands(&server, commands);
            stop_server(server, signal);
            fs::write(builder.get_path(DUMP), &backup).unwrap();
            assert!(
                builder.expect_startup_error().contains("the dump has been replaced by an older one"),
                "{commands:?}"
            );
            fs::remove_dir_all(builder.get_path("appendonlydir")).unwrap();
            assert_eq!(read_key_after_start(&builder), "v");
        }
    }
}

#[test]
fn dump_placed_while_the_server_runs_is_preserved() {
    let (builder, backup) = (ServerBuilder::new(), create_dump("backup"));
    let server = builder.start();
    run_commands(&server, &["SET k 1", "SAVE", "SET k 2", "SAVE"]);
    fs::write(builder.get_path(DUMP), &backup).unwrap();
    stop_server(server, Signal::TERM);
    assert_eq!(read_preserved_dumps(&builder), [backup]);
}

#[test]
fn flushall_survives_a_crash_without_an_aof() {
    for commands in [
        &["FLUSHALL"][..],
        &["FLUSHALL ASYNC"],
        &["BGSAVE", "FLUSHALL"],
        &["MULTI", "FLUSHALL", "EXEC"],
        &["EVAL \"return redis.call('flushall')\" 0"],
    ] {
        let builder = ServerBuilder::new().with_extra_flags("--appendonly no");
        let server = builder.start();
        run_commands(&server, &["SET k v", "SAVE"]);
        run_commands(&server, commands);
        stop_server(server, Signal::KILL);
        assert_eq!(read_key_after_start(&builder), "$-1", "{commands:?}");
    }
}

#[test]
fn script_loaded_by_an_aof_is_in_the_cache() {
    let (builder, source) = (ServerBuilder::new(), b"return 7");
    fs::write(builder.get_path("appendonly.aof"), encode_command(&[b"SCRIPT", b"LOAD", source])).unwrap();
    let digest = "59b6ab2fbe0ee4b25733de0f62e6cda4899ef8e9";
    assert_eq!(builder.start().connect().run_command(&format!("EVALSHA {digest} 0")), ":7");
}
