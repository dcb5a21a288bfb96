//! Default durability, which files start-up loads, and the behaviour on disk errors.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::{
    Client, ServerBuilder, ServerProcess, declare_backend_tests, encode_command, run_on_backend, wait_until,
};

const AOF_DIRECTORY: &str = "appendonlydir";
pub const INCREMENTAL_AOF: &str = "appendonlydir/appendonly.aof.1.incr.aof";
const AOF_OFF: &str = "--appendonly no";

fn start_and_connect(builder: &ServerBuilder, flags: &str) -> (ServerProcess, Client) {
    let server = builder.with_extra_flags(flags).start();
    let client = server.connect();
    (server, client)
}

/// Starts a server, asserts that `k` is `expected_value`, runs `commands`, which must all succeed, and kills it.
#[track_caller]
fn run_session(builder: &ServerBuilder, flags: &str, expected_value: &str, commands: &[&str]) {
    let (mut server, mut client) = start_and_connect(builder, flags);
    assert_eq!(client.run_command("GET k"), expected_value);
    for command in commands {
        match *command {
            "TERM" => {
                server.send_signal(Signal::TERM);
                assert!(server.wait_for_exit().success());
            }
            "REWRITTEN" => wait_for_rewrite(&mut client),
            _ => assert!(!client.run_command(command).starts_with('-'), "{command}"),
        }
    }
    // Callers edit the AOF, so it must have left nothing in the journal.
    if !commands.contains(&"TERM") {
        wait_until(|| !client.run_command("INFO persistence").lines().any(is_unwritten_size));
    }
}

fn is_unwritten_size(info_line: &str) -> bool {
    info_line.strip_prefix("aof_buffer_length:").is_some_and(|size| size != "0")
}

fn wait_for_rewrite(client: &mut Client) {
    wait_until(|| {
        client.get_info_field("aof_rewrite_scheduled") == "0"
            && client.get_info_field("aof_rewrite_in_progress") == "0"
    });
}

fn read_data_files(builder: &ServerBuilder) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = ["", AOF_DIRECTORY]
        .into_iter()
        .flat_map(|directory| fs::read_dir(builder.get_path(directory)))
        .flatten();
    let paths = paths.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[track_caller]
fn assert_startup_fails(builder: &ServerBuilder, flags: &str, cause: &str) {
    let before = read_data_files(builder);
    let error_message = builder.with_extra_flags(flags).expect_startup_error();
    assert!(error_message.contains(cause), "{error_message}");
    assert!(read_data_files(builder) == before, "a failed start changed the files");
}

fn append_to_file(builder: &ServerBuilder, name: &str, bytes: &[u8]) {
    File::options().append(true).open(builder.get_path(name)).unwrap().write_all(bytes).unwrap();
}

fn truncate_file_by(builder: &ServerBuilder, name: &str, bytes: u64) {
    let file = File::options().write(true).open(builder.get_path(name)).unwrap();
    file.set_len(file.metadata().unwrap().len() - bytes).unwrap();
}

/// Places a dump in the directory that is unrelated to its AOF.
fn write_unrelated_dump(builder: &ServerBuilder, value: &str) {
    let other = ServerBuilder::new();
    run_session(&other, AOF_OFF, "$-1", &[&format!("SET k {value}"), "SAVE"]);
    fs::copy(other.get_path("dump.rdb"), builder.get_path("dump.rdb")).unwrap();
}

#[test]
fn writes_persist_by_default_and_cache_mode_writes_no_file() {
    let builder = ServerBuilder::new();
    run_session(&builder, "--save", "$-1", &["SET k lost", "TERM"]);
    assert_eq!(fs::read_dir(builder.get_path("")).unwrap().count(), 0);
    run_session(&builder, "", "$-1", &["SET k 1"]);
    run_session(&builder, "--save --appendonly yes", "1", &["SET k 2", "TERM"]);
    assert!(!builder.get_path("dump.rdb").exists());
    run_session(&builder, "", "2", &[]);
}

#[test]
fn dump_without_aof_is_loaded_and_then_recognized() {
    let builder = ServerBuilder::new();
    write_unrelated_dump(&builder, "1");
    run_session(&builder, "", "1", &[]);
    run_session(&builder, AOF_OFF, "1", &[]);
    run_session(&builder, "", "1", &["SET k 2", "BGREWRITEAOF", "REWRITTEN"]);
    run_session(&builder, "", "2", &[]);
}

#[test]
fn aof_is_ignored_only_when_the_dump_contains_all_of_it() {
    let builder = ServerBuilder::new();
    run_session(&builder, "", "$-1", &["SET k 1", "SAVE", "SET k 2"]);
    assert_startup_fails(&builder, AOF_OFF, "the AOF has writes that the dump may lack");
    assert_startup_fails(&builder, "--save", "To start from the AOF");
    run_session(&builder, "", "2", &["TERM"]);
    run_session(&builder, AOF_OFF, "2", &["SET k 3", "TERM"]);
    run_session(&builder, AOF_OFF, "3", &["SET k 4", "TERM"]);
    run_session(&builder, "", "4", &["SET k 5"]);
    run_session(&builder, "", "5", &[]);
}

#[test]
fn aof_can_be_disabled_and_enabled_at_run_time() {
    let builder = ServerBuilder::new();
    run_session(
        &builder,
        AOF_OFF,
        "$-1",
        &["SET k 1", "SAVE", "CONFIG SET appendonly yes", "REWRITTEN", "SET k 2"],
    );
    run_session(&builder, "", "2", &["CONFIG SET appendonly no", "SET k 3", "SAVE"]);
    let off_and_on =
        ["CONFIG SET appendonly no", "SET k 4", "SAVE", "SET k 5", "CONFIG SET appendonly yes", "REWRITTEN"];
    run_session(&builder, "", "3", &off_and_on);
    run_session(&builder, "", "5", &["CONFIG SET appendonly no", "SET k 6", "BGREWRITEAOF", "REWRITTEN"]);
    run_session(&builder, "", "6", &[]);
}

#[test]
fn unrelated_dump_stops_startup_until_one_file_is_removed() {
    let builder = ServerBuilder::new();
    run_session(&builder, "", "$-1", &["SET k ours", "TERM"]);
    write_unrelated_dump(&builder, "theirs");
    ["", AOF_OFF]
        .iter()
        .for_each(|flags| assert_startup_fails(&builder, flags, "the dump was not saved from this AOF"));
    fs::remove_file(builder.get_path("dump.rdb")).unwrap();
    run_session(&builder, "", "ours", &[]);
    write_unrelated_dump(&builder, "theirs");
    fs::remove_dir_all(builder.get_path(AOF_DIRECTORY)).unwrap();
    run_session(&builder, "", "theirs", &[]);
}

#[test]
fn aof_written_or_extended_by_another_server_overrides_the_dump() {
    let encode_set = |value: &[u8]| encode_command(&[b"SET", b"k", value]);
    let builder = ServerBuilder::new();
    write_unrelated_dump(&builder, "dump");
    fs::write(builder.get_path("appendonly.aof"), encode_set(b"single file")).unwrap();
    assert_startup_fails(&builder, AOF_OFF, "appendonly is off");
    run_session(&builder, "--appendonly yes", "single file", &[]);
    run_session(&builder, "", "single file", &["TERM"]);
    append_to_file(&builder, INCREMENTAL_AOF, &encode_set(b"continued"));
    write_unrelated_dump(&builder, "later-dump");
    run_session(&builder, "--appendonly yes", "continued", &[]);
    run_session(&builder, "", "continued", &[]);
}

#[test]
fn two_servers_cannot_share_files() {
    let builder = ServerBuilder::new();
    let _first = builder.start();
    let second = ServerBuilder::new().with_arguments(&["--dir", builder.get_path("").to_str().unwrap()]);
    for flags in ["", "--dbfilename other", "--appenddirname other"] {
        assert!(
            second.with_extra_flags(flags).expect_startup_error().contains("another server is using"),
            "{flags}"
        );
    }
    run_session(&second, "--dbfilename other.rdb --appenddirname other", "$-1", &["SET k 1"]);
    let (_cache, mut client) = start_and_connect(&second, "--save");
    assert!(client.run_command("SAVE").contains("another server is using"));
}

#[test]
fn truncated_tail_is_removed_and_other_corruption_stops_startup() {
    let builder = ServerBuilder::new();
    run_session(&builder, "", "$-1", &["SET k 1", "MULTI", "SET k 2", "SET j 2", "EXEC"]);
    truncate_file_by(&builder, INCREMENTAL_AOF, 3);
    assert_startup_fails(&builder, "--aof-load-truncated no", "has a truncated tail at offset");
    assert!(builder.start().read_log().contains("truncated tail"));
    run_session(&builder, "", "1", &["SET k 3", "SET j 3"]);
    run_session(&builder, "", "3", &[]);

    let mut bytes = fs::read(builder.get_path(INCREMENTAL_AOF)).unwrap();
    bytes[23] = b'?';
    fs::write(builder.get_path(INCREMENTAL_AOF), bytes).unwrap();
    assert_startup_fails(
        &builder,
        "",
        "1.incr.aof cannot be loaded, and has been left as it is: at offset 23",
    );
    fs::remove_file(builder.get_path(INCREMENTAL_AOF)).unwrap();
    assert_startup_fails(&builder, "", "1.incr.aof: No such file");
    fs::remove_file(builder.get_path("appendonlydir/appendonly.aof.manifest")).unwrap();
    assert_startup_fails(&builder, "", "manifest is missing");
}

#[test]
fn aof_that_ends_before_the_dump_is_not_treated_as_complete() {
    let builder = ServerBuilder::new();
    run_session(&builder, "", "$-1", &["SET k 1", "SET k 2", "TERM"]);
    let command_bytes = encode_command(&[b"SET", b"k", b"2"]).len() as u64;
    truncate_file_by(&builder, INCREMENTAL_AOF, command_bytes);
    assert_startup_fails(&builder, "", "the AOF has been truncated");
    append_to_file(&builder, INCREMENTAL_AOF, b"*3\r\n");
    run_session(&builder, "", "2", &["SET k 3"]);
    run_session(&builder, "", "3", &[]);
}

fn aof_write_error_rejects_writes_until_it_clears(backend: &str) {
    run_on_backend(backend, |builder| {
        let (server, mut client) = start_and_connect(&builder, "");
        assert_eq!(client.run_command("SET k kept"), "+OK");
        server.limit_file_size(Some(100_000));
        let mut writer = server.connect();
        let large = encode_command(&[b"RPUSH", b"queue", b"job", &[b'x'; 200_000]]);
        writer.write_bytes(&[&b"MULTI\r\n"[..], &large, b"LPOP queue\r\nEXEC\r\n"].concat());
        wait_until(|| client.get_info_field("aof_last_write_status") == "err");
        for command in ["SET k refused", "LPOP queue", "PING"] {
            assert!(
                client
                    .run_command(command)
                    .starts_with("-MISCONF Errors writing to the AOF file: File too large")
            );
        }
        assert_eq!(client.run_command("GET k"), "kept");

        server.limit_file_size(None);
        assert_eq!(client.run_command("LLEN queue"), ":1");
        assert_eq!([(); 4].map(|()| writer.read_reply()), ["+OK", "+QUEUED", "+QUEUED", ":2 job"]);
        wait_until(|| client.run_command("APPEND k !") == ":5");
        drop(server);
        run_session(&builder, "", "kept!", &[]);
    });
}

#[test]
fn failed_snapshot_keeps_the_previous_dump_and_the_server_running() {
    let builder = ServerBuilder::new();
    let (server, mut client) = start_and_connect(&builder, AOF_OFF);
    assert_eq!(
        [
            client.run_command("SET k 1"),
            client.run_command("SAVE"),
            client.run_command("SETRANGE k 200000 x")
        ],
        ["+OK", "+OK", ":200001"]
    );
    let before = read_data_files(&builder);
    server.limit_file_size(Some(100_000));
    assert!(client.run_command("SAVE").contains("File too large"));
    assert!(client.run_command("SET j 1").starts_with("-MISCONF"));
    assert_eq!(client.run_command("SHUTDOWN"), "-ERR Errors trying to SHUTDOWN. Check logs.");
    assert_eq!(client.run_command("STRLEN k"), ":200001");
    assert_eq!(fs::read(builder.get_path("dump.rdb")).unwrap(), before[&builder.get_path("dump.rdb")]);

    server.limit_file_size(None);
    wait_until(|| client.run_command("SET j 1") == "+OK");
    assert!(read_data_files(&builder).keys().eq(before.keys()) && read_data_files(&builder) != before);
}

#[test]
fn save_points_and_aof_growth_trigger_snapshots() {
    let builder = ServerBuilder::new();
    let (_server, mut client) =
        start_and_connect(&builder, "--save 3600 1 --save 1 50 --auto-aof-rewrite-min-size 1000");
    assert_eq!(client.run_command("CONFIG GET save"), "save 3600 1 1 50");
    (1..=50).for_each(|count| assert_eq!(client.run_command("INCR k"), format!(":{count}")));
    wait_until(|| builder.get_path("dump.rdb").exists() && !builder.get_path(INCREMENTAL_AOF).exists());
    wait_until(|| client.get_info_field("rdb_changes_since_last_save") == "0");
}

#[test]
fn clients_get_loading_errors_during_a_load() {
    let builder = ServerBuilder::new();
    fs::write(builder.get_path("appendonly.aof"), encode_command(&[b"INCR", b"k"]).repeat(2_000_000))
        .unwrap();
    let server = builder.spawn();
    wait_until(|| server.read_log().contains("Loading"));
    let mut client = server.connect();
    client.write_bytes(b"GET k\r\nINFO persistence\r\n");
    let (reply, info) = (client.read_reply(), client.read_reply());
    // If the load has already finished, it must be complete.
    assert!(
        reply == "2000000" || reply.starts_with("-LOADING") && info.contains("loading_total_bytes"),
        "{reply}"
    );
    wait_until(|| client.run_command("GET k") == "2000000");
}

#[test]
fn failed_initial_aof_rewrite_rejects_writes_and_shutdown_saves_a_dump() {
    let builder = ServerBuilder::new();
    let (mut server, mut client) = start_and_connect(&builder, "--save");
    fs::write(builder.get_path(AOF_DIRECTORY), "not a directory").unwrap();
    assert_eq!(
        [client.run_command("SET k 1"), client.run_command("CONFIG SET appendonly yes")],
        ["+OK", "+OK"]
    );
    wait_until(|| client.get_info_field("aof_last_write_status") == "err");
    assert!(client.run_command("SET j 1").starts_with("-MISCONF"));
    server.send_signal(Signal::TERM);
    assert!(server.wait_for_exit().success());
    fs::remove_file(builder.get_path(AOF_DIRECTORY)).unwrap();
    run_session(&builder, "", "1", &[]);
}

declare_backend_tests!(aof_write_error_rejects_writes_until_it_clears,);
