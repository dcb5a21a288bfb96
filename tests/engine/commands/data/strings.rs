//! The string commands.

use crate::support::{TestEngine, Value, run_transcript};

#[test]
fn set_and_its_variants_honour_their_options() {
    run_transcript(
        "
        GET k => nil
        SET k 1 XX => nil
        SET k 1 NX => OK
        SET k 2 NX GET => 1
        SET k 3 XX GET EX 10 => 1
        SET k 4 KEEPTTL
        TTL k => 10
        SET k 5
        TTL k => -1
        SET k 6 NX XX => -ERR syntax error
        SET k 6 EX 1 PX 1 => -ERR syntax error
        SET k 6 EX 1 KEEPTTL => -ERR syntax error
        SET k 6 EX 0 => -ERR invalid expire time in 'set' command
        SETEX k 9223372036854775807 6 => -ERR invalid expire time in 'setex' command
        GETSET k 7 => 5
        GETEX k PX 500 => 7
        PTTL k => 500
        GETEX k PERSIST => 7
        PTTL k => -1
        GETDEL k => 7
        SETNX k 8 => 1
        SETNX k 9 => 0
    ",
    );
}

#[test]
fn mset_msetnx_and_mget_handle_several_keys() {
    run_transcript(
        "
        MSET a 1 b 2 => OK
        MSET a 1 b => -ERR wrong number of arguments for 'mset' command
        MSETNX b 3 c 4 => 0
        SADD s x
        MGET a b c s => [1 2 nil nil]
        MSETNX c 3 d 4 => 1
    ",
    );
}

#[test]
fn append_setrange_and_getrange_handle_offsets() {
    run_transcript(
        r#"
        APPEND k Hello => 5
        SETRANGE k 7 there => 12
        GET k => Hello\0\0there
        GETRANGE k -5 -1 => there
        GETRANGE k 3 1 => ''
        GETRANGE k -1 -5 => ''
        SETRANGE none 5 "" => 0
        EXISTS none => 0
        APPEND empty "" => 0
        EXISTS empty => 1
        SETRANGE k 536870911 ab => -ERR string exceeds maximum allowed size (proto-max-bulk-len)
        SETRANGE k -1 ab => -ERR offset is out of range
        STRLEN k => 12
    "#,
    );
}

#[test]
fn increments_preserve_ttl_and_detect_overflow() {
    run_transcript(
        "
        INCR n => 1
        EXPIRE n 10
        DECRBY n 11 => -10
        TTL n => 10
        DECRBY n -9223372036854775808 => -ERR decrement would overflow
        INCRBY n -9223372036854775807 => -ERR increment or decrement would overflow
        INCRBYFLOAT n 10.1 => 0.1
        INCRBYFLOAT n inf => -ERR increment would produce NaN or Infinity
        INCR n => -ERR value is not an integer or out of range
    ",
    );
}

#[test]
fn wrong_type_error_changes_nothing() {
    run_transcript(
        "
        SADD s x
        GET s => -WRONGTYPE...
        SET s 1 GET => -WRONGTYPE...
        APPEND s 1 => -WRONGTYPE...
        INCR s => -WRONGTYPE...
        GETDEL s => -WRONGTYPE...
        SMEMBERS s => [x]
    ",
    );
}

#[test]
fn keys_and_values_of_every_size_round_trip() {
    let mut server = TestEngine::default();
    for len in [0, 250, 251, 255, 256, 1024, 1025, 16_383, 16_384, 300_000] {
        let (key, value) = ("k".repeat(len % 1000 + 1), "v".repeat(len));
        server.run_transcript(&format!("SET {key} '{value}' \n EXPIRE {key} 5"));
        assert_eq!(server.run_command("", &format!("GET {key}")), Value::Text(value.clone().into()));
        server.run_transcript(&format!("APPEND {key} tail \n PERSIST {key} \n GETDEL {key} => {value}tail"));
    }
}

#[test]
fn pending_reply_is_not_changed_by_a_later_write() {
    let mut server = run_transcript("SETRANGE big 99999 a");
    ["GET big", "SETRANGE big 99999 b", "GETRANGE big -1 -1"]
        .iter()
        .for_each(|command| server.send_command("", command));
    server.run_until_idle();
    let replies: Vec<_> = server.take_replies("").iter().map(Value::to_string).collect();
    assert!(replies[0].ends_with('a') && replies[2] == "b");
}
