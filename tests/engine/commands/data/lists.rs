//! The list commands.

use crate::execution::effects::assert_replay_matches;
use crate::support::run_transcript;

#[test]
fn list_push_pop_and_move_work_at_both_ends() {
    run_transcript(
        "
        LPUSHX l a => 0
        LPUSH l b a => 2
        RPUSHX l c d e => 5
        LRANGE l -100 100 => [a b c d e]
        LRANGE l 3 1 => []
        LINDEX l -2 => d
        LINDEX l -6 => nil
        LPOP l => a
        RPOP l 2 => [e d]
        LPOP l 0 => []
        LPOP l -1 => -ERR value is out of range, must be positive
        RPOPLPUSH l l => c
        LMOVE l m LEFT RIGHT => c
        SET text x
        LMOVE l text LEFT LEFT => -WRONGTYPE...
        LMPOP 3 none l m RIGHT COUNT 9 => [l [b]]
        EXISTS l => 0
        LPOP l 1 => nil
    ",
    );
}

#[test]
fn interior_operations_work_in_both_list_encodings() {
    for (padding, encoding) in [(1, "listpack"), (5000, "quicklist")] {
        run_transcript(&format!("repeat {padding} RPUSH l pad{{i}} \n OBJECT ENCODING l => {encoding}"))
            .run_transcript(
                "
            RPUSH l a b a c a
            LINSERT l BEFORE c x
            LINSERT l AFTER none x => -1
            LSET l -1 last => OK
            LSET l 9999 x => -ERR index out of range
            LREM l -1 a => 1
            LTRIM l -6 -1
            LSET l 0 a
            LRANGE l 0 -1 => [a a b x c last]
            LPOS l a RANK -1 COUNT 0 => [1 0]
            LPOS l c MAXLEN 4 => nil
            OBJECT ENCODING l => listpack
            LTRIM l 1 0
            EXISTS l => 0
        ",
            );
    }
}

#[test]
fn blocked_clients_are_served_in_order() {
    run_transcript(
        "
        A: BLPOP other l 0 =>
        B: BLMOVE l m RIGHT LEFT 0 =>
        C: BLMPOP 0 1 m LEFT COUNT 5 =>
        D: BRPOP l 0.05 =>
        RPUSH l a b => 2
        A: => [l a]
        B: => b
        C: => [m [b]]
        wait 51
        D: => nil
        DBSIZE => 0
        MULTI
        BRPOPLPUSH l m 0
        EXEC => [nil]
    ",
    );
}

#[test]
fn blocking_commands_replay_as_non_blocking_commands() {
    let transcript = "
        A: BLPOP l 0
        B: BRPOPLPUSH l m 0
        C: BLMPOP 0 2 none l RIGHT COUNT 2
        RPUSH l a b c d e f
    ";
    assert_replay_matches(transcript, &["LRANGE l 0 -1", "LRANGE m 0 -1"]);
}
