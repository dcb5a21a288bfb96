//! Servers that replicate each other. `scripts/compat replication` does the same with Redis and Sentinel.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::{
    Client, Dataset, ServerBuilder, ServerProcess, declare_backend_tests, encode_bulk, encode_command,
    run_on_backend, wait_until,
};

fn build_replica_of(primary: &ServerBuilder) -> ServerBuilder {
    ServerBuilder::new().with_extra_flags(&format!("--replicaof 127.0.0.1 {}", primary.port))
}

#[track_caller]
pub fn wait_for_info(client: &mut Client, field: &str, value: &str) {
    wait_until(|| client.get_info_field(field) == value);
}

#[track_caller]
pub fn wait_for_same_dataset(primary: &ServerProcess, replica: &ServerProcess) {
    let (mut primary_client, mut replica_client) = (primary.connect(), replica.connect());
    wait_until(|| {
        ["master_replid", "master_repl_offset"]
            .iter()
            .all(|field| primary_client.get_info_field(field) == replica_client.get_info_field(field))
    });
    Dataset::read_from(replica_client).assert_equals(&Dataset::read_from(primary_client), "the replica");
}

fn populate_keys(client: &mut Client, count: usize) {
    client.run_commands((0..count).map(|number| format!("SET key:{number} {number}")));
}

fn get_sync_counts(client: &mut Client) -> [String; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| client.get_info_field(field))
}

fn chained_replicas_sync_stream_and_resume(backend: &str) {
    run_on_backend(backend, |builder| {
        let (primary, middle_builder) = (builder.start(), build_replica_of(&builder));
        let mut client = primary.connect();
        populate_keys(&mut client, 20_000);
        client.run_command(r##"FUNCTION LOAD "#!lua name=l\nredis.register_function{function_name='f', callback=function() return 7 end, flags={'no-writes'}}""##);
        client.run_command("SELECT 3");
        let middle = middle_builder.start();
        wait_for_same_dataset(&primary, &middle);
        populate_keys(&mut client, 10);
        assert_eq!(client.run_command("WAIT 1 0"), ":1");

        // The RDB of this full sync must record the database that the stream has selected.
        let last = build_replica_of(&middle_builder).start();
        wait_for_same_dataset(&primary, &last);
        let mut subscriber = last.connect();
        assert_eq!(subscriber.run_command("FCALL f 0"), ":7");
        subscriber.run_command("SUBSCRIBE news");
        client.write_bytes(&encode_command(&[b"SET", b"large", &vec![b'x'; 3 << 20]]));
        assert_eq!(client.read_reply(), "+OK");
        client.run_commands(
            ["MULTI", "PUBLISH news hello", "SADD s a b c", "SPOP s", "EXEC"].map(String::from),
        );
        assert_eq!(subscriber.read_reply(), "message news hello");

        assert_eq!(client.run_command("CLIENT KILL TYPE replica"), ":1");
        populate_keys(&mut client, 500);
        wait_for_same_dataset(&primary, &last);
        assert_eq!(middle.connect().run_command("CLIENT KILL TYPE master"), ":1");
        wait_until(|| get_sync_counts(&mut client) == ["1", "2"]);
        assert_eq!(get_sync_counts(&mut middle.connect()), ["1", "0"]);
        primary.wait_until_asleep();
        middle.wait_until_asleep();
    });
}

#[test]
fn replicas_resync_partially_after_a_failover() {
    let builder = ServerBuilder::new();
    let (new_primary_builder, other_builder) =
        (build_replica_of(&builder), build_replica_of(&builder).with_config_file(""));
    let (primary, new_primary, other) = (builder.start(), new_primary_builder.start(), other_builder.start());
    let mut client = primary.connect();
    populate_keys(&mut client, 100);
    assert_eq!(client.run_command("WAIT 2 0"), ":2");
    assert_eq!(client.run_command(&format!("FAILOVER TO 127.0.0.1 {}", new_primary_builder.port)), "+OK");
    assert!(client.run_command("SET late 1").starts_with("-READONLY"));
    assert_eq!(new_primary.connect().run_command("SET new 1"), "+OK");
    let mut admin = other.connect();
    let replies = admin.run_commands(
        ["MULTI", &format!("SLAVEOF 127.0.0.1 {}", new_primary_builder.port), "CONFIG REWRITE", "EXEC"]
            .map(String::from),
    );
    assert_eq!(replies[3], "+OK +OK");
    wait_for_same_dataset(&new_primary, &primary);
    wait_for_same_dataset(&new_primary, &other);
    assert_eq!(get_sync_counts(&mut new_primary.connect()), ["0", "2"]);
    let saved = std::fs::read_to_string(other_builder.get_path("test.conf")).unwrap();
    assert!(saved.contains(&format!("replicaof 127.0.0.1 {}\n", new_primary_builder.port)), "{saved}");
}

#[test]
fn failover_timeout_resumes_writes() {
    let builder = ServerBuilder::new();
    let (primary, replica) = (builder.start(), build_replica_of(&builder).start());
    let mut client = primary.connect();
    assert_eq!(client.run_command("WAIT 1 0"), ":1");
    replica.send_signal(Signal::STOP);
    client.run_command("SET k 1");
    assert_eq!(client.run_command("WAIT 1 20"), ":0");
    assert_eq!(client.run_command("FAILOVER TIMEOUT 50"), "+OK");
    assert_eq!(client.run_command("INCR k"), ":2");
    assert_eq!(client.get_info_field("role"), "master");
}

#[test]
fn writes_confirmed_by_waitaof_survive_and_full_sync_replaces_the_aof() {
    let builder = ServerBuilder::new().with_extra_flags("--appendfsync no");
    let primary = builder.start();
    let (mut client, replica_builder) = (primary.connect(), ServerBuilder::new());
    client.run_command("SET k 1");
    assert_eq!(client.run_command("WAITAOF 1 0 0"), ":1 :0");
    let replica = replica_builder.start();
    replica.connect().run_command("SET old 1");
    replica.connect().run_command(&format!("REPLICAOF 127.0.0.1 {}", builder.port));
    wait_for_same_dataset(&primary, &replica);
    client.run_command("SET j 2");
    assert_eq!(client.run_command("WAITAOF 1 1 0"), ":1 :1");
    drop(replica);
    Dataset::read_from(replica_builder.start().connect())
        .assert_equals(&Dataset::read_from(client), "the replica's AOF");
}

#[test]
fn stalled_replica_is_disconnected_and_blocks_no_writer() {
    for is_in_full_sync in [false, true] {
        let builder = ServerBuilder::new()
            .with_extra_flags("--repl-backlog-size 1mb --client-output-buffer-limit replica 4mb 0 0");
        let primary = builder.start();
        let (mut client, stalled, value) = (primary.connect(), primary.connect(), vec![b'x'; 20_000]);
        let overwrite = |client: &mut Client| {
            for number in 0..2000 {
                client.write_bytes(&encode_command(&[b"SET", format!("k{number}").as_bytes(), &value]));
                assert_eq!(client.read_reply(), "+OK");
            }
        };
        if is_in_full_sync {
            overwrite(&mut client);
        }
        stalled.write_bytes(b"REPLCONF capa eof\r\nPSYNC ? -1\r\n");
        wait_for_info(&mut client, "repl_backlog_active", "1");
        overwrite(&mut client);
        assert_eq!(client.get_info_field("connected_slaves"), "0");
        assert!(client.get_info_field("repl_backlog_histlen").parse::<usize>().unwrap() < 2 << 20);
        assert_eq!(client.run_command("SAVE"), "+OK");
    }
}

#[test]
fn failed_full_sync_keeps_the_old_data() {
    let source_builder = ServerBuilder::new();
    let source = source_builder.start();
    populate_keys(&mut source.connect(), 1000);
    source.connect().run_command("SAVE");
    let dump = std::fs::read(source_builder.get_path("dump.rdb")).unwrap();
    let (replica, mock_primary) = (ServerBuilder::new().start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut client = replica.connect();
    client.run_command("SET old 1");
    client.run_command(&format!("REPLICAOF 127.0.0.1 {}", mock_primary.local_addr().unwrap().port()));
    let valid_rdb = encode_bulk(&dump);
    let (valid_rdb, mut corrupt_rdb) = (&valid_rdb[..valid_rdb.len() - 2], valid_rdb.clone());
    corrupt_rdb[valid_rdb.len() - 1] ^= 1;
    for (rdb, cause) in
        [(&valid_rdb[..5000], "has closed"), (&corrupt_rdb, "checksum is wrong"), (valid_rdb, "")]
    {
        let mut socket = BufReader::new(mock_primary.accept().unwrap().0);
        loop {
            let mut lines = (&mut socket).lines().map(Result::unwrap);
            let count: usize = lines.next().unwrap()[1..].parse().unwrap();
            if lines.take(2 * count).filter(|line| line == "PSYNC").count() == 1 {
                break;
            }
            socket.get_mut().write_all(b"+OK\r\n").unwrap();
        }
        socket
            .get_mut()
            .write_all(&[format!("\n+FULLRESYNC {} 5\r\n\n", "b".repeat(40)).as_bytes(), rdb].concat())
            .unwrap();
        if cause.is_empty() {
            socket.read_exact(&mut [0]).unwrap();
            assert_eq!([client.run_command("GET old"), client.run_command("DBSIZE")], ["$-1", ":1000"]);
        } else {
            drop(socket);
            wait_until(|| client.run_command("INFO replication").contains(cause));
            assert_eq!([client.run_command("GET old"), client.run_command("DBSIZE")], ["1", ":1"]);
        }
    }
}

#[test]
fn wrong_masterauth_is_reported_without_the_password() {
    let builder = ServerBuilder::new().with_extra_flags("--requirepass right --min-replicas-to-write 1");
    let (primary, replica) =
        (builder.start(), build_replica_of(&builder).with_extra_flags("--masterauth mistaken").start());
    let (mut client, mut admin) = (primary.connect(), replica.connect());
    client.run_command("AUTH right");
    wait_until(|| {
        admin.run_command("INFO replication").contains("rejects masteruser and masterauth (WRONGPASS)")
    });
    assert!(
        client.run_command("SET k 1").starts_with("-NOREPLICAS") && !replica.read_log().contains("mistaken")
    );
    admin.run_command("CONFIG SET masterauth right");
    wait_until(|| client.run_command("SET k 1") == "+OK");
}

#[test]
fn shutdown_waits_for_a_lagging_replica() {
    let builder = ServerBuilder::new();
    let (mut primary, replica) = (builder.start(), build_replica_of(&builder).start());
    let mut client = primary.connect();
    assert_eq!(client.run_command("WAIT 1 0"), ":1");
    replica.send_signal(Signal::STOP);
    client.write_bytes(&encode_command(&[b"SET", b"large", &vec![b'x'; 30 << 20]]));
    assert_eq!(client.read_reply(), "+OK");
    primary.send_signal(Signal::TERM);
    wait_until(|| primary.read_log().contains("Waiting for the replicas"));
    assert_eq!([client.run_command("SHUTDOWN ABORT"), client.run_command("SET k 1")], ["+OK"; 2]);
    primary.send_signal(Signal::TERM);
    wait_until(|| primary.read_log().matches("Waiting for the replicas").count() == 2);
    replica.send_signal(Signal::CONT);
    assert!(primary.wait_for_exit().success());
    assert_eq!(replica.connect().run_command("STRLEN large"), format!(":{}", 30 << 20));
}

#[test]
fn unused_backlog_is_freed_after_its_ttl() {
    let builder = ServerBuilder::new().with_extra_flags("--repl-backlog-ttl 1");
    let (primary, replica) = (builder.start(), build_replica_of(&builder).start());
    wait_for_same_dataset(&primary, &replica);
    let mut client = primary.connect();
    let id = client.get_info_field("master_replid");
    drop(replica);
    wait_for_info(&mut client, "repl_backlog_active", "0");
    assert_ne!(client.get_info_field("master_replid"), id);
}

#[test]
fn full_sync_without_replicas_is_aborted() {
    let primary = ServerBuilder::new().start();
    let (mut client, sync_client) = (primary.connect(), primary.connect());
    client.run_commands((0..2000).map(|number| format!("SETRANGE k{number} 30000 x")));
    sync_client.write_bytes(b"REPLCONF capa eof rdb-only 1\r\nSYNC\r\n");
    wait_until(|| client.run_command("INFO replication").contains("state=send_bulk"));
    drop(sync_client);
    wait_until(|| primary.read_log().contains("no replica is left to take it"));
}

#[test]
fn log_lines_show_the_role() {
    let builder = ServerBuilder::new();
    let (primary, replica) = (builder.start(), build_replica_of(&builder).start());
    let get_logged_role = |server: &ServerProcess, message: &str| {
        wait_until(|| server.read_log().contains(message));
        let log = server.read_log();
        let line = log.lines().find(|line| line.contains(message)).unwrap();
        line.split([':', ' ']).nth(1).unwrap().to_owned()
    };
    assert_eq!(get_logged_role(&primary, "Ready to accept"), "M");
    assert_eq!(get_logged_role(&replica, "Ready to accept"), "S");
    let mut client = replica.connect();
    assert_eq!(client.run_command("REPLICAOF NO ONE"), "+OK");
    assert_eq!(get_logged_role(&replica, "Now a primary"), "M");
    assert_eq!(client.run_command(&format!("REPLICAOF 127.0.0.1 {}", builder.port)), "+OK");
    assert_eq!(get_logged_role(&replica, "Now a replica"), "S");
}

#[test]
fn full_sync_is_not_queued_behind_repeated_rewrites() {
    let builder = ServerBuilder::new().with_extra_flags("--save --appendonly yes");
    let primary = builder.start();
    let mut client = primary.connect();
    // The saver blocks until this is opened for reading, so both requests queue up behind one snapshot.
    let fifo_path = builder.get_path("temp-dump.rdb");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo_path, rustix::fs::Mode::RWXU).unwrap();
    client.run_command("BGREWRITEAOF");
    wait_for_info(&mut client, "aof_rewrites", "1");
    client.run_command("BGSAVE");
    let _replica = build_replica_of(&builder).start();
    wait_for_info(&mut client, "sync_full", "1");
    assert!(client.run_command("BGREWRITEAOF").ends_with("scheduled"));
    std::fs::read(fifo_path).unwrap();
    wait_for_info(&mut client, "aof_rewrites", "2");
    let log = primary.read_log();
    let sync_offset = log.find("Starting a full sync");
    assert!(sync_offset.is_some() && sync_offset < log.rfind("Rewriting the AOF"), "{log}");
}

declare_backend_tests!(chained_replicas_sync_stream_and_resume,);
