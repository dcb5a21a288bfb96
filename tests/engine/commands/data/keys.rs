//! The commands on keys of any type, and on databases.

use std::collections::BTreeSet;

use crate::support::{Value, run_transcript};

#[test]
fn rename_copy_and_move_preserve_the_ttl() {
    run_transcript(
        "
        repeat 2000 SADD a member{i}
        EXPIRE a 100
        RENAME none b => -ERR no such key
        RENAME a b => OK
        SET c 1
        RENAMENX b c => 0
        COPY b c => 0
        COPY b c REPLACE => 1
        SREM b member1
        SCARD c => 2000
        COPY c c => -ERR source and destination objects are the same
        MOVE c 16 => -ERR DB index is out of range
        MOVE c 3 => 1
        EXISTS a b c b => 2
        SELECT 3
        TTL c => 100
        TYPE c => set
    ",
    );
}

#[test]
fn databases_are_separate() {
    run_transcript(
        "
        SET k zero
        B: SELECT 1
        B: SET k one
        SWAPDB 0 1
        GET k => one
        B: GET k => zero
        FLUSHDB
        DBSIZE => 0
        RANDOMKEY => nil
        B: RANDOMKEY => k
        FLUSHALL LAZY
        B: DBSIZE => 0
        FLUSHALL SYNC ASYNC => -ERR syntax error
    ",
    );
}

#[test]
fn keys_and_scan_apply_their_filters() {
    run_transcript(
        "
        MSET a1 x a2 x b1 x
        SADD a3 x
        KEYS a* ~> [a1 a2 a3]
        SCAN 0 MATCH a* TYPE set => [0 [a3]]
        SCAN 0 COUNT 0 => -ERR syntax error
        SCAN x => -ERR invalid cursor
        SCAN 18446744073709551615 => [0 []]
    ",
    );
}

#[test]
fn scan_returns_every_key_during_concurrent_inserts() {
    let mut server = run_transcript("repeat 3000 SET old:{i} v");
    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    for round in 0.. {
        let reply = server.run_command("", &format!("SCAN {cursor} MATCH old:* COUNT 500"));
        seen.extend(reply.get_items()[1].get_items().iter().map(Value::to_string));
        cursor = reply.get_items()[0].to_string();
        if cursor == "0" {
            break;
        }
        server.repeat_command("", 300, &format!("SET new:{round}:{{i}} v"));
    }
    assert_eq!(seen.len(), 3000);
}

#[test]
fn object_does_not_update_access_time() {
    run_transcript(
        "
        SET k 12
        wait 5000
        OBJECT ENCODING k => int
        EXISTS k
        wait 20
        OBJECT IDLETIME k => 5
        TOUCH k => 1
        OBJECT IDLETIME k => 0
        OBJECT IDLETIME none => nil
    ",
    );
}

#[test]
fn rename_move_and_copy_emit_the_new_event_first() {
    run_transcript(
        "
        MSET a 1 b 2
        CONFIG SET notify-keyspace-events Egn
        A: SUBSCRIBE __keyevent@0__:new __keyevent@1__:new __keyevent@0__:rename_from __keyevent@0__:move_from
        RENAME a b
        A: => [message __keyevent@0__:new b], [message __keyevent@0__:rename_from a]
        MOVE b 1
        A: => [message __keyevent@1__:new b], [message __keyevent@0__:move_from b]
        SET b 3
        COPY b b DB 1 REPLACE
        A: => [message __keyevent@0__:new b], [message __keyevent@1__:new b]
    ",
    );
}

#[test]
fn only_a_single_star_matches_the_empty_key() {
    run_transcript(
        "
        SET '' v
        KEYS * => ['']
        KEYS ** => []
        CONFIG SET worker-threshold-us 0
        KEYS * => ['']
        A: PSUBSCRIBE *
        PUBLISH '' hi => 0
    ",
    );
}

#[test]
fn scan_cursor_parsing_matches_redis() {
    run_transcript(
        "
        SCAN ' 0' => [0 []]
        SCAN -0 => [0 []]
        SCAN -1 => -ERR invalid cursor
        SCAN '0 ' => -ERR invalid cursor
        SCAN 18446744073709551616 => -ERR invalid cursor
    ",
    );
}
