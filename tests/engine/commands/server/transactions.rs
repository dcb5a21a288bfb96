//! `MULTI`, `EXEC` and `WATCH`.

use crate::support::run_transcript;

#[test]
fn queued_commands_run_atomically() {
    run_transcript(
        "
        MULTI
        MULTI => -ERR MULTI calls can not be nested
        SET k a => QUEUED
        INCR k
        SELECT 1
        GET k
        B: GET k => nil
        EXEC => [OK -ERR value is not an integer or out of range OK nil]
        EXEC => -ERR EXEC without MULTI
    ",
    );
}

#[test]
fn queue_error_aborts_the_transaction() {
    for invalid_command in ["NOPE", "GET", "SHUTDOWN"] {
        run_transcript(&format!(
            "MULTI \n SET k 1 \n {invalid_command} => -ERR... \n EXEC => -EXECABORT... \n GET k => nil"
        ));
    }
}

#[test]
fn watch_detects_exactly_the_changes_to_its_key() {
    let changes = ["B: SADD k b", "B: DEL k", "B: PERSIST k", "B: FLUSHALL", "B: SWAPDB 0 1", "wait 101"];
    let non_changes =
        ["B: SADD k a", "B: SET j 1", "B: SELECT 1 \n B: SET k 1", "B: SWAPDB 1 2", "B: DEL k \n UNWATCH"];
    for (lines, expected_reply) in [(&changes[..], "nil"), (&non_changes, "[PONG]")] {
        for line in lines {
            run_transcript(&format!(
                "SADD k a \n PEXPIRE k 100 \n WATCH k \n {line} \n MULTI \n PING \n EXEC => {expected_reply}"
            ));
        }
    }
    run_transcript("WATCH none \n B: FLUSHALL \n MULTI \n EXEC => []");
}

#[test]
fn push_is_never_written_inside_the_exec_reply() {
    run_transcript(
        "
        HELLO 3
        CLIENT TRACKING on
        SUBSCRIBE news
        MULTI
        GET k
        SET k 1
        PUBLISH news hi
        GET k
        EXEC => [nil OK 1 1], >[invalidate [k]], >[message news hi]
    ",
    );
}

#[test]
fn transaction_effects_are_wrapped_in_multi_and_exec() {
    let mut server = run_transcript("SET k 1");
    server.engine.take_effects();
    server.run_transcript("MULTI \n GET k \n EXEC \n MULTI \n INCR k \n EXEC");
    let effects = server.engine.take_effects();
    assert_eq!(
        effects.iter().map(|effect| effect.get_arg(0)).collect::<Vec<_>>(),
        [&b"MULTI"[..], b"SELECT", b"INCR", b"EXEC"]
    );
}
