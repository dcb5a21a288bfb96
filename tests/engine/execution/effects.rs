//! The effects that commands propagate to the AOF and to replicas.

use crate::support::{TestEngine, run_transcript};

/// Replays the effects of `transcript` on a second server, slightly later, and compares the replies to `reads`.
pub fn assert_replay_matches(transcript: &str, reads: &[&str]) {
    let (mut original, mut replay) = (TestEngine::default(), run_transcript("wait 7"));
    original.engine.take_effects();
    original.run_transcript(transcript).run_transcript("SELECT 0 \n wait 7");
    original.engine.take_effects().iter().for_each(|effect| replay.send_args("log", effect.iter()));
    replay.run_until_idle();
    assert!(replay.take_replies("log").iter().all(|reply| !reply.is_error()));
    for read in reads {
        let [mut expected, mut actual] =
            [&mut original, &mut replay].map(|server| server.run_command("", read));
        expected.sort();
        actual.sort();
        assert_eq!(actual, expected, "{read}");
    }
}

#[test]
fn time_dependent_and_random_commands_replay_identically() {
    let transcript = "
        SET a 1 EX 100
        SETEX b 100 1
        SET c 1
        GETEX c PX 5000
        INCRBYFLOAT c 0.1
        SET gone 1 PX 1
        wait 3
        INCR gone
        repeat 50 SADD s {i}
        SPOP s 20
        SELECT 1
        SET a elsewhere
    ";
    assert_replay_matches(
        transcript,
        &["MGET a b c gone", "PEXPIRETIME a", "PEXPIRETIME b", "PEXPIRETIME c", "SMEMBERS s"],
    );
}

#[test]
fn command_that_changes_nothing_propagates_nothing() {
    let mut server = run_transcript("SADD s a \n SET k v");
    server.engine.take_effects();
    server.run_transcript("SADD s a \n SREM s b \n SETNX k w \n DEL none \n GET k \n INCR k => -ERR...");
    assert!(server.engine.take_effects().is_empty());
}

#[test]
fn implementation_dependent_commands_propagate_explicit_effects() {
    let mut server = run_transcript(
        "HSET h a 1 b 2 c 3
         RPUSH l y x
         ZADD z 3 a 2 b 1 c
         ZADD words 0 a 0 b 0 c
         GEOADD g 0 0 here
         XADD s 1-1 f v
         XGROUP CREATE s g 0
         XCLAIM s g c 0 1-1 FORCE RETRYCOUNT 9223372036854775807",
    );
    server.engine.take_effects();
    server.run_transcript("SET k v").engine.take_effects();
    for (command, expected_effects) in [
        ("HPEXPIRE h 5 FIELDS 3 a none b", "HPEXPIREAT h 1800000000005 FIELDS 2 a b"),
        ("HPEXPIREAT h 5 FIELDS 3 b c none", "HDEL h b c"),
        ("HINCRBYFLOAT h a 0.5", "MULTI; HSET h a 1.5; HPEXPIREAT h 1800000000005 FIELDS 1 a; EXEC"),
        ("HPERSIST h FIELDS 2 a none", "HSET h a 1.5"),
        ("RPUSH odd +1 \n SORT odd STORE out", "RPUSH odd +1; MULTI; UNLINK out; RPUSH out +1; EXEC"),
        ("SORT l BY none:* ALPHA STORE out", "MULTI; UNLINK out; RPUSH out y x; EXEC"),
        ("ZRANGESTORE out words [b + BYLEX", "ZRANGESTORE out words 1 2"),
        ("ZRANGESTORE out z 5 6 BYSCORE", "UNLINK out"),
        ("ZREMRANGEBYLEX words - [b", "ZREMRANGEBYRANK words 0 1"),
        (
            "GEOSEARCHSTORE out g FROMMEMBER here BYRADIUS 1 m STOREDIST",
            "MULTI; UNLINK out; ZADD out 0 here; EXEC",
        ),
        (
            "XCLAIM s g c 0 1-1",
            "XCLAIM s g c 0 1-1 TIME 1800000000000 RETRYCOUNT 9223372036854775807 FORCE JUSTID",
        ),
        ("ZADD hex NX 0x10 0x1 1.50 b -0X1p-2 c", "ZADD hex NX 16 0x1 1.50 b -0.25 c"),
        ("ZINCRBY hex +0x2 b", "ZINCRBY hex 2 b"),
        ("GEOADD g 0x10 0x8 0x1", "GEOADD g 16 8 0x1"),
        ("ZUNIONSTORE 0x1 2 hex 0x2 WEIGHTS 0x3 1", "ZUNIONSTORE 0x1 2 hex 0x2 WEIGHTS 3 1"),
        ("FLUSHALL LAZY", "FLUSHALL ASYNC"),
    ] {
        let actual_effects = server.run_transcript(command).engine.take_effects();
        let actual_effects: Vec<_> =
            actual_effects.iter().map(|effect| effect.iter().collect::<Vec<_>>().join(&b' ')).collect();
        assert_eq!(String::from_utf8_lossy(&actual_effects.join(&b"; "[..])), expected_effects);
    }
}
