//! A replica: what its clients see, and how it tracks its offset in the replication stream.

use ringside::keyspace::Keyspace;
use ringside::replication::LinkMessage;

use crate::support::primary::MockPrimary;
use crate::support::{START_MS, TestEngine, run_transcript};

fn create_replica(setup: &str) -> (TestEngine, MockPrimary) {
    let mut server = run_transcript(&format!("T: HELLO 3 \n T: CLIENT TRACKING on \n {setup}"));
    let primary = MockPrimary::attach_replica(&mut server);
    server.take_replies("T");
    (server, primary)
}

#[test]
fn replica_serves_reads_and_rejects_writes() {
    let (mut server, mut primary) = create_replica("");
    primary
        .send_commands(&mut server, "SET k 1 \n SELECT 2 \n MULTI \n INCR n \n HSETEX h FIELDS 1 f v \n EXEC")
        .run_transcript(
            r#"
        GET k => 1
        SET k 2 => -READONLY You can't write against a read only replica.
        EVAL "return redis.call('get', 'k')" 0 => 1
        EVAL "return redis.call('del', 'k')" 0 => -READONLY...
        FUNCTION FLUSH => -READONLY...
        WAIT 0 0 => -ERR WAIT cannot be used with replica...
        SELECT 2
        HGET h f => v
        CONFIG SET replica-read-only no
        INCR n => 2
        SET own 1 PX 5
        wait 10
        DBSIZE => 2
    "#,
        );
    assert_eq!(server.get_info_field("master_repl_offset"), primary.offset.to_string());
    assert!(server.run_command("", "CLIENT LIST TYPE master").to_string().contains("flags=M db=2"));
}

#[test]
fn replicated_writes_and_full_sync_invalidate_readers() {
    let (mut server, mut primary) = create_replica("S: SUBSCRIBE news");
    primary.send_commands(&mut server, "SET k 1").run_transcript("T: GET k => 1 \n W: WATCH k \n W: MULTI");
    primary
        .send_commands(&mut server, "SET k 2 \n PUBLISH news hello")
        .run_transcript("T: GET k => >[invalidate [k]], 2 \n S: => [message news hello] \n W: EXEC => nil");
    primary.send_full_sync(&mut server, Keyspace::new(16));
    server.run_transcript("T: GET k => >[invalidate nil], nil");
}

#[test]
fn expired_key_is_hidden_until_the_primary_deletes_or_persists_it() {
    let (mut server, mut primary) = create_replica("CONFIG SET worker-threshold-us 0");
    let expire_at_ms = START_MS + 100;
    primary
        .send_commands(
            &mut server,
            &format!("SET k 1 PXAT {expire_at_ms} \n SADD s a \n PEXPIREAT s {expire_at_ms}"),
        )
        .run_transcript(
            "
        T: GET k => 1
        wait 99
        T: =>
        wait 3
        T: GET k => >[invalidate [k]], nil
        MGET k => [nil]
        SUNION s => []
        KEYS * => []
        wait 1000
        T: =>
    ",
        );
    // The primary sent these before the expiry time.
    primary
        .send_commands(&mut server, "INCR k \n PERSIST k")
        .run_transcript("T: GET k => >[invalidate [k]], 2 \n DBSIZE => 2");
    server.run_transcript("REPLICAOF NO ONE \n DBSIZE => 1");
}

#[test]
fn expired_fields_are_hidden_from_every_read() {
    for (filler_count, threshold_us) in [(0, 1_000_000), (0, 0), (3000, 1_000_000), (3000, 0)] {
        let (mut server, mut primary) =
            create_replica(&format!("CONFIG SET worker-threshold-us {threshold_us}"));
        let expire_at_ms = START_MS + 5;
        let filler: String = (0..filler_count)
            .map(|number| format!("\n HSETEX h PXAT {expire_at_ms} FIELDS 1 {number} v"))
            .collect();
        let commands = format!(
            "HSET h kept 1 \n HSETEX h PXAT {expire_at_ms} FIELDS 1 f 2 \n RPUSH l h
             HSETEX gone PXAT {expire_at_ms} FIELDS 1 f 3 {filler}"
        );
        primary.send_commands(&mut server, &commands).advance_clock_ms(10);
        server.run_transcript(
            "
            HGET h f => nil
            HMGET h f kept => [nil 1]
            HEXISTS h f => 0
            HSTRLEN h f => 0
            HLEN h => 1
            HGETALL h => [kept 1]
            HKEYS h => [kept]
            HVALS h => [1]
            HRANDFIELD h -2 => [kept kept]
            HSCAN h 0 COUNT 1000 => [0 [kept 1]]
            HPTTL h FIELDS 1 f => [-2]
            SORT_RO l BY nosort GET *->f => [nil]
            EXISTS gone => 0
            TYPE gone => none
            KEYS g* => []
            SCAN 0 MATCH g* COUNT 1000 => [0 []]
        ",
        );
    }
}

#[test]
fn readers_are_invalidated_at_each_field_expiry() {
    let (mut server, mut primary) = create_replica("B: HELLO 3 \n B: CLIENT TRACKING on BCAST");
    let [first, second] = [START_MS + 5, START_MS + 50];
    primary.send_commands(
        &mut server,
        &format!("HSETEX h PXAT {first} FIELDS 1 a 1 \n HSETEX h PXAT {second} FIELDS 1 b 2"),
    );
    server.take_replies("B");
    server.run_transcript(
        "
        T: HLEN h => 2
        W: WATCH h
        wait 10
        T: => >[invalidate [h]]
        B: => >[invalidate [h]]
        W: MULTI
        W: EXEC => nil
        T: HLEN h => 1
        wait 50
        T: => >[invalidate [h]]
        T: HLEN h => 0
        wait 1000
        T: =>
    ",
    );
    primary
        .send_commands(&mut server, "HPERSIST h FIELDS 1 b")
        .run_transcript("T: HGETALL h => >[invalidate [h]], {b 2}");
}

#[test]
fn commands_from_the_primary_find_hidden_fields() {
    let (mut server, mut primary) = create_replica("");
    let commands = format!("HSETEX h PXAT {} FIELDS 4 a 1 b 2 c 3 d 4 \n RPUSH l h", START_MS + 5);
    primary.send_commands(&mut server, &commands).run_transcript("wait 10 \n EXISTS h => 0");
    // The primary sent these before the expiry time.
    let commands = format!(
        "SORT l BY nosort GET *->d STORE sorted \n HINCRBY h a 10 \n HPERSIST h FIELDS 1 a
         HPEXPIREAT h {} GT FIELDS 1 b \n HSETNX h c 0 \n RENAME h renamed",
        START_MS + 500
    );
    primary
        .send_commands(&mut server, &commands)
        .run_transcript("LRANGE sorted 0 -1 => [4] \n HMGET renamed a b c d => [11 2 nil nil]");
    assert_eq!(server.get_info_field("expired_subkeys"), "0");
    server.run_transcript("REPLICAOF NO ONE");
    assert_eq!(server.get_info_field("expired_subkeys"), "2");
    server.run_transcript("wait 500 \n HGETALL renamed => [a 11]");
}

#[test]
fn hidden_fields_are_serialized() {
    // A snapshot uses the same encoder, and the primary's later commands are applied to the snapshot's data.
    let (mut server, mut primary) = create_replica("");
    primary
        .send_commands(&mut server, &format!("HSET h kept 1 \n HSETEX h PXAT {} FIELDS 1 f 2", START_MS + 5));
    let expected = server.run_command("", "DUMP h");
    assert_eq!(server.run_transcript("wait 10 \n HLEN h => 1").run_command("", "DUMP h"), expected);
}

#[test]
fn fields_written_on_a_replica_expire_there() {
    let (mut server, _primary) = create_replica("CONFIG SET replica-read-only no");
    server.run_transcript("HSET h f 1 \n HPEXPIRE h 5 FIELDS 1 f \n wait 10 \n DBSIZE => 0");
}

#[test]
fn only_applied_offsets_are_acknowledged_and_jobs_do_not_block_readers() {
    let (mut server, mut primary) = create_replica("CONFIG SET worker-threshold-us 0");
    primary.send_commands(&mut server, "SADD s a \n SET k 1");
    let applied_offset = primary.offset;
    server.are_workers_stalled = true;
    primary
        .send_commands(&mut server, "SUNIONSTORE t s \n SET k 2")
        .run_transcript("GET k => 1 \n SCARD s => 1 \n wait 1000");
    assert_eq!(primary.take_acknowledged_offset(), Some(applied_offset));
    server.are_workers_stalled = false;
    let applied_offset = primary.offset;
    primary.send_commands(&mut server, "MULTI \n SET k 3").run_transcript("GET k => 2 \n wait 1000");
    assert_eq!(primary.take_acknowledged_offset(), Some(applied_offset));
    primary.send_commands(&mut server, "EXEC \n REPLCONF GETACK *");
    assert_eq!(primary.take_acknowledged_offset(), Some(primary.offset));
}

#[test]
fn incomplete_transaction_is_discarded_when_the_primary_changes() {
    let (mut server, mut primary) = create_replica("");
    primary.send_commands(&mut server, "SET k 1");
    let applied_offset = primary.offset;
    primary.send_commands(&mut server, "MULTI \n SET k 2").run_transcript("REPLICAOF other 1 \n GET k => 1");
    assert_eq!(server.opened_links.try_recv().unwrap().position.unwrap().offset, applied_offset);
}

#[test]
fn failed_command_stops_replication() {
    let causes = [
        ("VADD v 1", "cannot replay 'VADD': there is no such command"),
        ("MULTI \n SET k 2 \n DELEX k \n EXEC", "cannot replay 'DELEX'"),
        ("LPUSH k x", "cannot replay 'LPUSH': WRONGTYPE"),
        ("SUNIONSTORE t k", "cannot replay 'SUNIONSTORE': WRONGTYPE"),
        ("BLPOP none 0", "a command from the primary found nothing"),
        ("SHUTDOWN", "cannot replay 'SHUTDOWN'"),
    ];
    for (commands, cause) in causes {
        let (mut server, mut primary) = create_replica("CONFIG SET worker-threshold-us 0");
        primary
            .send_commands(&mut server, &format!("SET k 1 \n {commands} \n SET k 3"))
            .run_transcript("wait 5000 \n GET k => 1");
        assert!(server.get_info_field("master_link_error").starts_with(cause), "{commands}");
        let fields = ["master_link_status", "replication_stopped", "slave_priority"];
        assert_eq!(fields.map(|field| server.get_info_field(field)), ["down", "1", "0"]);
        assert!(server.opened_links.try_recv().is_err());

        let mut primary = MockPrimary::attach_replica(&mut server);
        assert_eq!(primary.link.position, None);
        primary.send_commands(&mut server, "SET k 4").run_transcript("GET k => 4");
    }
}

#[test]
fn stale_reads_are_rejected_when_configured() {
    let (mut server, mut primary) = create_replica("CONFIG SET replica-serve-stale-data no");
    primary.send_commands(&mut server, "SET k 1").run_transcript("GET k => 1 \n M: MULTI \n M: GET k");
    primary.send_link_message(&mut server, LinkMessage::Down("it has gone".into()));
    server.run_transcript(
        r##"
        GET k => -MASTERDOWN...
        M: EXEC => -EXECABORT Transaction discarded because of: MASTERDOWN...
        EVAL "return 1" 0 => -MASTERDOWN...
        EVAL "#!lua flags=no-writes,allow-stale\n return 1" 0 => 1
        ROLE => [slave primary 6379 connect -1]
        REPLICAOF NO ONE
        GET k => 1
    "##,
    );
}

#[test]
fn replica_evicts_nothing_and_unblocks_blocked_writers() {
    let mut server = run_transcript(
        "B: BLPOP q 0 => \n R: XREAD BLOCK 0 STREAMS x $ => \n CONFIG SET maxmemory-policy allkeys-lru",
    );
    let mut primary = MockPrimary::attach_replica(&mut server);
    server.run_transcript("B: => -UNBLOCKED... \n CONFIG SET maxmemory 1");
    primary
        .send_commands(&mut server, "XADD x 1-1 f v")
        .run_transcript("R: => [[x [[1-1 [f v]]]]] \n DBSIZE => 1");
}

#[test]
fn primary_without_replicas_handles_wait_failover_and_min_replicas() {
    run_transcript(
        "
        SET k 1
        WAIT 0 0 => 0
        W: WAIT 1 50 =>
        wait 60
        W: => 0
        FAILOVER => -ERR FAILOVER requires connected replicas.
        REPLICAOF \"a b\" 1 => -ERR the host must be...
        CONFIG SET min-replicas-to-write 1
        SET k 2 => -NOREPLICAS Not enough good replicas to write.
        GET k => 1
    ",
    );
}

#[test]
fn writes_from_the_primary_are_not_treated_as_local() {
    let (mut server, mut primary) = create_replica("CONFIG SET worker-threshold-us 0 proto-max-bulk-len 1mb");
    let expire_at_ms = START_MS + 10;
    primary
        .send_commands(
            &mut server,
            &format!(
                "RPUSH l a b \n PEXPIREAT l {expire_at_ms} \n LREM l 0 a \n SET n 1 PXAT {expire_at_ms}"
            ),
        )
        .run_transcript("wait 20");
    primary
        .send_commands(&mut server, "PERSIST l \n INCR n \n SETRANGE large 2000000 x")
        .run_transcript("LLEN l => 1 \n STRLEN large => 2000001 \n REPLICAOF NO ONE \n DBSIZE => 2");
}

#[test]
fn reader_jobs_do_not_starve_a_full_sync() {
    let (mut server, mut primary) = create_replica("CONFIG SET worker-threshold-us 0");
    primary.send_commands(&mut server, "SADD s a").are_workers_stalled = true;
    server.run_transcript("A: SMEMBERS s =>");
    primary.send_full_sync(&mut server, Keyspace::new(16));
    server.run_transcript("B: SMEMBERS s =>").run_job(0);
    server.run_transcript("A: => [a] \n C: SMEMBERS s =>").are_workers_stalled = false;
    server.run_transcript("B: => [a] \n C: => []");
}

#[test]
fn write_after_replicaof_in_a_transaction_is_rejected() {
    run_transcript("MULTI \n REPLICAOF primary 1 \n SET k 1 \n EXEC => [OK -READONLY... \n DBSIZE => 0");
}
