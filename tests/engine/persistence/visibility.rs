//! No client observes a write before it is durable, and clients that use other keys do not wait for it.

use crate::support::TestEngine;
use crate::support::dataset::restart_from_aof;
use crate::support::disk::MockDisk;

const LIBRARY: &str = r##""#!lua name=l\nredis.register_function('f', function() return 1 end)""##;

/// Runs `setup`, and makes its writes durable.
fn start_without_journal(setup: &str) -> (TestEngine, MockDisk) {
    let (mut server, mut disk) = MockDisk::start_server();
    server.run_transcript(setup);
    disk.write_log();
    server.run_until_idle();
    server.take_replies("");
    (server, disk)
}

/// After `write`, `read` gets `expected` only once the AOF is written.
#[track_caller]
fn assert_read_waits(write: &str, read: &str, expected: &str) {
    let (mut server, mut disk) = start_without_journal("MSET k old j 1 \n RPUSH list k");
    server.run_transcript(write);
    read.split(';').for_each(|command| server.send_command("R", command));
    server.run_until_idle();
    assert_eq!(server.take_replies("R"), [], "{read} after {write}");
    disk.write_log();
    server.run_transcript(&format!("R: => {expected}"));
}

#[test]
fn reads_that_depend_on_a_write_wait_for_it() {
    for (write, read, expected) in [
        ("SET k new", "GET k", "new"),
        ("DEL k", "MGET j k", "[1 nil]"),
        ("SET k new", "LLEN k", "-WRONGTYPE..."),
        ("SET n 1", "DBSIZE", "4"),
        ("SET n 1", "KEYS n", "[n]"),
        ("SET k new", "SORT_RO list BY nosort GET *", "[new]"),
        ("SET k new", "MULTI;GET k;EXEC", "OK, QUEUED, [new]"),
        ("SET k new", "EVAL \"return redis.call('get', 'k')\" 0", "new"),
        ("EVAL \"redis.call('set', 'k', 'new')\" 0", "GET k", "new"),
        ("MULTI \n SET k new \n GET j \n EXEC", "GET k", "new"),
        ("MOVE k 1", "SELECT 1;GET k", "OK, old"),
        ("SWAPDB 0 1", "GET j", "nil"),
        ("FLUSHDB", "GET j", "nil"),
        ("R: WATCH k \n SET k new", "MULTI;EXEC", "OK, nil"),
        ("CONFIG SET worker-threshold-us 0 \n SORT list ALPHA STORE sorted", "LRANGE sorted 0 -1", "[k]"),
        (&format!("FUNCTION LOAD {LIBRARY}"), "FCALL f 0", "1"),
    ] {
        assert_read_waits(write, read, expected);
    }
}

#[test]
fn clients_of_other_keys_do_not_wait() {
    let (mut server, _disk) = start_without_journal("MSET k old j 1");
    server.run_transcript(
        r#"
        S: SUBSCRIBE channel
        W: SET k new =>
        GET j => 1
        MGET j missing => [1 nil]
        EVAL "return redis.call('get', 'j')" 0 => 1
        PING => PONG
        PUBLISH channel hello => 1
        S: => [message channel hello]
    "#,
    );
}

#[test]
fn invalidations_and_keyspace_events_wait_for_the_write() {
    let (mut server, mut disk) = start_without_journal("CONFIG SET notify-keyspace-events K$ \n SET k old");
    server.run_transcript(
        "
        T: HELLO 3 \n T: CLIENT TRACKING on \n T: GET k => old
        B: HELLO 3 \n B: CLIENT TRACKING on BCAST
        S: SUBSCRIBE __keyspace@0__:k
        W: SET k new =>
        T: => \n B: => \n S: =>
    ",
    );
    disk.write_log();
    server.run_transcript(
        "W: => OK \n T: => >[invalidate [k]] \n B: => >[invalidate [k]] \n S: => [message __keyspace@0__:k set]
        W: FLUSHDB => \n T: =>",
    );
    disk.write_log();
    server.run_transcript("T: => >[invalidate nil]");
}

#[test]
fn timeout_of_a_blocked_pop_waits_for_the_write_that_emptied_the_list() {
    let (mut server, mut disk) = start_without_journal("RPUSH list a");
    server.run_transcript("W: LPOP list => \n B: BLPOP list 0.01 => \n wait 20 \n B: =>");
    disk.write_log();
    server.run_transcript("W: => a \n B: => nil");
}

#[test]
fn journaled_write_is_acknowledged_before_the_aof_has_it() {
    let (mut server, mut disk) = MockDisk::start_server_with_journal(4096);
    server.run_transcript("SET k 1 => OK \n R: GET k => 1 \n MULTI \n INCR k \n EXEC => [2]");
    restart_from_aof(&disk.recover_log(), 0).run_transcript("GET k => 2");
    server.run_transcript("CONFIG SET appendfsync always => OK \n INCR k => \n R: GET k =>");
    disk.write_log();
    server.run_transcript("=> 3 \n R: => 3 \n CONFIG SET appendfsync everysec \n INCR k => 4");
    restart_from_aof(&disk.recover_log(), 0).run_transcript("GET k => 4");
}

#[test]
fn write_larger_than_the_journal_delays_no_earlier_write_and_no_other_key() {
    let (mut server, mut disk) = MockDisk::start_server_with_journal(4096);
    server.run_transcript("A: PING \n W: PING \n R: PING");
    server.send_command("A", "SET small 1");
    server.send_args("W", ["SET", "large", &"x".repeat(5000)]);
    server.send_command("R", "GET small");
    server.run_transcript("A: => OK \n R: => 1 \n W: => \n R: STRLEN large =>");
    restart_from_aof(&disk.recover_log(), 0).run_transcript("MGET small large => [1 nil]");
    disk.write_log();
    server.run_transcript("W: => OK \n R: => 5000 \n A: SET small 2 => OK");
    restart_from_aof(&disk.recover_log(), 0).run_transcript("GET small => 2 \n STRLEN large => 5000");
}
