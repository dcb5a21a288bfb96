//! The hash commands, including field expiry.

use crate::execution::effects::assert_replay_matches;
use crate::support::run_transcript;
use crate::tracking::invalidation::create_tracking_server;

#[test]
fn hash_fields_are_set_read_and_deleted() {
    run_transcript(
        "
        HSET h a 1 b 2 a 3 => 2
        HSET h a => -ERR wrong number of arguments for 'hset' command
        HSETNX h b 9 => 0
        HINCRBY h a 4 => 7
        HINCRBYFLOAT h c 0.5 => 0.5
        HINCRBY h c 1 => -ERR hash value is not an integer
        HINCRBYFLOAT none c inf => -ERR value is NaN or Infinity
        HGETALL h => [a 7 b 2 c 0.5]
        HMGET h b x => [2 nil]
        HSCAN h 0 MATCH [ab] NOVALUES => [0 [a b]]
        HDEL h a b x => 2
        HRANDFIELD h -2 WITHVALUES => [c 0.5 c 0.5]
        HELLO 3
        HRANDFIELD h 5 WITHVALUES => [[c 0.5]]
        HDEL h c
        EXISTS h none => 0
    ",
    );
}

#[test]
fn fields_expire_in_small_and_large_hashes() {
    for filler_count in [0, 3000] {
        let mut server = run_transcript(&format!(
            "
            repeat {filler_count} HSET h other{{i}} v
            HSET h a 1 b 2 c 3 d 4
            HPEXPIRE h 100 FIELDS 4 a b c x => [1 1 1 -2]
            HPEXPIRE h 200 GT FIELDS 2 b d => [1 0]
            HEXPIRE h 0 FIELDS 1 d => [2]
            HPERSIST h FIELDS 1 c => [1]
            HINCRBY h a 1
            HPTTL h FIELDS 3 a c d => [100 -1 -2]
            RENAME h g
            wait 101
        "
        ));
        assert_eq!(server.get_info_field("expired_subkeys"), "1");
        server.advance_clock_ms(100);
        server.run_transcript(&format!("HMGET g a b c => [nil nil 3] \n HLEN g => {}", filler_count + 1));
        assert!(server.get_info_field("db0").ends_with("subexpiry=0"));
    }
}

#[test]
fn hash_is_deleted_when_its_last_field_expires() {
    let mut server = run_transcript(
        "repeat 3000 HSET h{i} f v \n repeat 3000 HPEXPIRE h{i} 50 FIELDS 1 f \n HSET h0 f kept \n wait 51 \n KEYS * => [h0]",
    );
    assert_eq!(server.get_info_field("expired_subkeys"), "2999");
    // The purge that follows growth.
    server.run_transcript("wait 500 \n EXISTS h0 => 1");
    assert_eq!(server.get_poll_timeout(), None);
}

#[test]
fn field_expiry_times_replay_identically() {
    let transcript = "HSET h a 1 b 2 \n HEXPIRE h 9 FIELDS 1 a \n HPEXPIRE h 1 FIELDS 1 b \n wait 2 \n HINCRBYFLOAT h a 0.1 \n HINCRBY h b 5";
    assert_replay_matches(transcript, &["HGETALL h", "HPEXPIRETIME h FIELDS 2 a b"]);
}

#[test]
fn hgetdel_returns_and_deletes_fields() {
    run_transcript(
        "
        HSET h a 1 b 2
        SET s 1
        HGETDEL h FIELDS 0 a => -ERR Number of fields must be a positive integer
        HGETDEL h FIELD 1 a => -ERR Mandatory argument FIELDS is missing or not at the right position
        HGETDEL h FIELDS 2 a => -ERR The `numfields` parameter must match the number of arguments
        HGETDEL s FIELDS 0 a => -WRONGTYPE Operation against a key holding the wrong kind of value
        HGETDEL none FIELDS 2 a b => [nil nil]
        HGETDEL h FIELDS 3 a a c => [1 nil nil]
        EVAL \"return redis.call('HGETDEL', KEYS[1], 'FIELDS', 1, 'b')\" 1 h => [2]
        EXISTS h none => 0
    ",
    );
}

/// Its declaration says nothing about permissions, scripts or tracking.
#[test]
fn hgetdel_gets_safe_defaults_from_its_declaration() {
    create_tracking_server("").run_transcript(
        "
        HSET h a 1 b 2
        ACL SETUSER writer on nopass +@all %W~*
        W: AUTH writer any
        W: HDEL h c => 0
        W: HGETDEL h FIELDS 1 a => -NOPERM No permissions to access a key
        EVAL_RO \"return redis.pcall('HGETDEL', KEYS[1], 'FIELDS', 1, 'a')\" 1 h => -ERR Write commands are not allowed from read-only scripts.
        T: HGET h a => 1
        HGETDEL h FIELDS 1 a => [1]
        T: PING => >[invalidate [h]], PONG
    ",
    );
}

#[test]
fn large_hgetdel_runs_on_a_worker_and_propagates_hdel() {
    let mut server = run_transcript("repeat 30000 HSET h f{i} v");
    let fields: Vec<_> = (1..30_000).map(|index| format!("f{index}")).collect();
    server.engine.take_effects();
    let reply = server.run_command("", &format!("HGETDEL h FIELDS {} {}", fields.len(), fields.join(" ")));
    assert_eq!(reply.to_string(), format!("[{}]", vec!["v"; fields.len()].join(" ")));
    assert_eq!(server.get_info_field("worker_jobs_started"), "1");
    let effects = server.engine.take_effects();
    let expected = ["HDEL", "h"].into_iter().chain(fields.iter().map(String::as_str)).map(str::as_bytes);
    assert!(effects.iter().last().unwrap().iter().eq(expected));
    server.run_transcript("HGETALL h => [f0 v]");
}
