//! The expiry commands, and passive and active expiry.

use crate::support::{START_MS, TestEngine, run_transcript};

#[test]
fn expire_commands_honour_their_conditions() {
    let expire_at_ms = START_MS + 20_000;
    run_transcript(&format!(
        "
        EXPIRE k 10 => 0
        SET k v
        EXPIRE k 10 XX => 0
        EXPIRE k 10 GT => 0
        EXPIRE k 10 LT => 1
        EXPIRE k 20 NX => 0
        PEXPIREAT k {expire_at_ms} GT => 1
        PEXPIRETIME k => {expire_at_ms}
        EXPIRE k 1 NX GT => -ERR NX and XX, GT or LT options at the same time are not compatible
        EXPIRE k 1 soon => -ERR Unsupported option soon
        PERSIST k => 1
        PERSIST k => 0
        EXPIRE k -1 => 1
        TTL k => -2
    "
    ));
}

#[test]
fn expired_key_is_missing_for_every_command() {
    for (command, reply) in
        [("GET k", "nil"), ("KEYS *", "[]"), ("RANDOMKEY", "nil"), ("DEL k", "0"), ("INCR k", "1")]
    {
        let mut server = run_transcript("SET k 5 PX 10");
        server.advance_clock_ms(11);
        assert_eq!(server.run_command("", command).to_string(), reply);
    }
}

#[test]
fn keys_expire_on_time_among_many_long_lived_keys() {
    let mut server = run_transcript(
        "
        repeat 20000 SET other:{i} v EX 9999
        repeat 50 SET k{i} v PX 1{i}
        SELECT 5
        SET moved v PX 5
        PEXPIRE moved 200
        wait 19
    ",
    );
    assert_eq!(server.get_info_field("expired_keys"), "9");
    server.run_for_ms(131);
    assert_eq!(server.get_info_field("expired_keys"), "50");
    server.run_transcript("DBSIZE => 1 \n wait 51 \n DBSIZE => 0");
}

#[test]
fn server_with_no_timer_has_no_poll_timeout() {
    assert_eq!(run_transcript("SET a 1 \n SET b 1 PX 5 \n wait 10").get_poll_timeout(), None);
}

#[test]
fn expiry_keeps_up_with_any_write_rate() {
    const CLIENT_COUNT: usize = 12;
    const KEYS_PER_CLIENT: usize = 400;
    let key_commands = &["SET # v PX 1"][..];
    for commands in
        [key_commands, &["SET # v", "PEXPIRE # 1"], &["HSET # a 1 b 2", "HPEXPIRE # 1 FIELDS 2 a b"]]
    {
        let mut server = TestEngine::default();
        for iteration in 0..6 {
            for number in 0..CLIENT_COUNT * KEYS_PER_CLIENT {
                let (client, key) = ((number / KEYS_PER_CLIENT).to_string(), format!("{iteration}:{number}"));
                commands.iter().for_each(|command| server.send_command(&client, &command.replace('#', &key)));
            }
            server.run_iteration();
            server.advance_clock_ms(2);
        }
        // `DBSIZE` runs before that iteration's expiry, and so counts the keys of the previous iteration.
        let key_count = server.run_command("", "DBSIZE").to_string();
        assert_eq!(key_count, (CLIENT_COUNT * KEYS_PER_CLIENT).to_string(), "{commands:?}");
    }
}

#[test]
fn keys_and_fields_are_hidden_and_invalidated_during_a_pause() {
    run_transcript(
        "
        T: HELLO 3
        T: CLIENT TRACKING on
        SET k v PX 5
        HSET h f 1 kept 2
        HPEXPIRE h 50 FIELDS 1 f
        T: EXISTS k h => 2
        CLIENT PAUSE 1000 WRITE
        wait 10
        T: => >[invalidate [k]]
        wait 50
        T: => >[invalidate [h]]
        HGETALL h => [kept 2]
        DBSIZE => 2
        CLIENT UNPAUSE
        DBSIZE => 1
    ",
    );
}
