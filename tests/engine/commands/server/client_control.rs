//! `CLIENT PAUSE`, `CLIENT REPLY`, `CLIENT NO-TOUCH`, `MONITOR`, the slow log and the idle timeout.

use crate::support::run_transcript;

#[test]
fn client_pause_defers_writes_or_all_commands() {
    run_transcript(
        "
        CLIENT PAUSE 100 WRITE
        A: SET k 1 =>
        B: GET k => nil
        wait 100
        A: => OK
        CLIENT PAUSE 5000 WRITE
        A: MULTI
        A: INCR k =>
        CLIENT UNPAUSE
        A: EXEC => QUEUED, [2]
        CLIENT PAUSE 10
        B: GET k =>
        wait 10
        B: => 2
    ",
    );
}

#[test]
fn client_reply_suppresses_replies_but_not_pushes() {
    run_transcript(
        "
        HELLO 3
        CLIENT REPLY SKIP =>
        INCR k =>
        INCR k => 2
        CLIENT REPLY OFF =>
        NOPE =>
        SUBSCRIBE c => >[subscribe c 1]
        PUBLISH c hi => >[message c hi]
        CLIENT REPLY ON => OK
    ",
    );
}

#[test]
fn monitor_shows_commands_and_redacts_passwords() {
    run_transcript(
        r#"
        M: MONITOR
        SET k "a\n\"\x01"
        M: => 1800000000.000000 [0 127.0.0.1:10001] "SET" "k" "a\n\"\x01"
        AUTH default secret
        CONFIG GET port
        M: => 1800000000.000000 [0 127.0.0.1:10001] "AUTH" "(redacted)" "(redacted)"
    "#,
    );
}

#[test]
fn slowlog_keeps_the_latest_entries_and_truncates_arguments() {
    let long_value = "x".repeat(130);
    run_transcript(&format!(
        "
        CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 3
        repeat 100 SET k{{i}} {long_value}
        SLOWLOG GET 1 => [[100 1800000000 0 [SET k99 {}... (2 more bytes)] 127.0.0.1:10000 '']]
        SLOWLOG LEN => 3
    ",
        &long_value[..128]
    ));
}

#[test]
fn idle_clients_time_out_unless_subscribed() {
    let mut server =
        run_transcript("CONFIG SET timeout 2 \n A: PING \n B: SUBSCRIBE c \n wait 1500 \n PING \n wait 1100");
    assert_eq!(["A", "B", ""].map(|name| server.get_socket(name).is_closed), [true, false, false]);
}

#[test]
fn no_touch_reads_preserve_idle_time() {
    run_transcript(
        "SET k 1 \n wait 3020 \n CLIENT NO-TOUCH on \n GET k \n OBJECT IDLETIME k => 3 \n TOUCH k \n OBJECT IDLETIME k => 0",
    );
}

#[test]
fn write_pause_defers_pfcount() {
    run_transcript(
        "PFADD h a
        CLIENT PAUSE 1000 WRITE
        A: PFCOUNT h =>
        CLIENT UNPAUSE
        A: => 1",
    );
}

#[test]
fn read_during_a_pause_hides_an_expired_key_without_deleting_it() {
    let mut server =
        run_transcript("MULTI \n SET k v PX 10 \n CLIENT PAUSE 1000 WRITE \n SET other v \n EXEC");
    server.engine.take_effects();
    server.run_transcript("wait 20 \n GET k => nil \n KEYS * => [other]");
    assert!(server.engine.take_effects().is_empty());
    server.run_transcript("CLIENT UNPAUSE \n wait 1 \n DBSIZE => 1");
    assert_eq!(server.engine.take_effects().iter().last().unwrap().get_arg(1), b"k");
}
