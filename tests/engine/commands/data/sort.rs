//! The `SORT` command.

use crate::support::run_transcript;

#[test]
fn sort_orders_by_value_and_by_pattern() {
    run_transcript(
        "
        RPUSH l 3 10 2 1
        SORT l => [1 2 3 10]
        SORT_RO l ALPHA DESC LIMIT 1 2 => [2 10]
        SORT l BY nosort DESC LIMIT 1 2 => [2 10]
        MSET w1 9 w2 -1 w3 5
        HSET h3 name three
        SORT l BY w* => [2 10 3 1]
        SORT l BY w* ALPHA LIMIT 1 2 GET # GET h*->name => [2 nil 3 three]
        SORT l GET h*->name STORE out => 4
        LRANGE out 0 -1 => ['' '' three '']
        SORT out => -ERR One or more scores can't be converted into double
        SORT none STORE out => 0
        EXISTS out => 0
        SADD s b c a
        SORT s BY nosort STORE out
        LRANGE out 0 -1 => [a b c]
        SORT w1 => -WRONGTYPE...
        SORT_RO l STORE out => -ERR syntax error
        COMMAND GETKEYS SORT l BY store STORE out => [l out]
    ",
    );
}

#[test]
fn sort_rejects_patterns_that_would_fetch_too_much() {
    let mut server = run_transcript(&format!("RPUSH l{}", " 1".repeat(10_000)));
    server.run_transcript(&format!("SORT l{} => -ERR Insufficient memory...", " GET #".repeat(10_000)));
}

#[test]
fn lcs_returns_the_subsequence_length_and_indices() {
    run_transcript(
        "
        MSET a ohmytext b mynewtext
        LCS a b => mytext
        LCS a none LEN => 0
        LCS a b IDX => [matches [[[4 7] [5 8]] [[2 3] [0 1]]] len 6]
        LCS a b IDX MINMATCHLEN 3 WITHMATCHLEN => [matches [[[4 7] [5 8] 4]] len 6]
        SETRANGE a 20000 x
        LCS a a => -ERR Insufficient memory...
    ",
    );
}

#[test]
fn sort_rejects_a_subnormal_score() {
    run_transcript(
        "
        RPUSH k 0 5e-324
        SORT k => -ERR One or more scores can't be converted into double
    ",
    );
}
