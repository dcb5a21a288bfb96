//! The sorted set commands.

use crate::execution::effects::assert_replay_matches;
use crate::support::run_transcript;

#[test]
fn sorted_set_members_and_scores_are_updated() {
    run_transcript(
        "
        ZADD z 1 a 2.5 b inf c => 3
        ZADD z 7 new x a => -ERR value is not a valid float
        ZADD z GT CH 0 a 3 b 4 d => 2
        ZADD z NX INCR 1 a => nil
        ZADD z NX GT 1 a => -ERR GT, LT, and/or NX options at the same time are not compatible
        ZINCRBY z -inf c => -ERR resulting score is not a number (NaN)
        ZINCRBY z 0.1 a => 1.1
        ZMSCORE z a new c => [1.1 nil inf]
        ZREVRANK z b WITHSCORE => [2 3]
        ZRANK z new => nil
        ZSCAN z 0 MATCH [ab] => [0 [a 1.1 b 3]]
        ZREM z a b c new => 3
        ZRANDMEMBER z -2 WITHSCORES => [d 4 d 4]
        ZRANDMEMBER z 5 => [d]
        ZRANDMEMBER z -9000000000000 => -ERR value is out of range
        ZADD none XX 1 a => 0
        EXISTS none => 0
        TYPE z => zset
    ",
    );
}

#[test]
fn range_commands_work_in_both_encodings() {
    for (len, encoding) in [(100, "listpack"), (5000, "skiplist")] {
        run_transcript(&format!(
            "
            repeat {len} ZADD z {{i}} m{{i}}
            OBJECT ENCODING z => {encoding}
            ZRANGE z 1 2 WITHSCORES => [m1 1 m2 2]
            ZREVRANGE z -2 9999 => [m1 m0]
            ZRANGE z 2 1 => []
            ZRANGE z (5 -inf BYSCORE REV LIMIT 1 2 => [m3 m2]
            ZRANGEBYSCORE z 0 9 LIMIT -1 2 => []
            ZCOUNT z (1 10 => 9
            ZCOUNT z 1 x => -ERR min or max is not a float
            ZRANGESTORE copy z 0 -1 => {len}
            ZREMRANGEBYSCORE copy (1 +inf
            ZRANGE copy 0 -1 => [m0 m1]
            ZREMRANGEBYRANK copy 0 -1 => 2
            EXISTS copy => 0
            ZUNIONSTORE lex 1 z WEIGHTS 0 => {len}
            ZRANGEBYLEX lex (m0 [m10 => [m1 m10]
            ZREVRANGEBYLEX lex (m10 - => [m1 m0]
            ZREMRANGEBYLEX lex [m1 +
            ZLEXCOUNT lex - + => 1
            "
        ));
    }
}

#[test]
fn lex_range_works_when_scores_increase_with_members() {
    let mut server = run_transcript("");
    (1000..2000).for_each(|number| server.send_command("", &format!("ZADD z {number} m{number}")));
    server.run_transcript("PING \n ZRANGEBYLEX z (m1500 [m1502 => [m1501 m1502]");
}

#[test]
fn sorted_set_operations_accept_sets() {
    run_transcript(
        "
        ZADD a 1 x 2 y inf z
        ZADD b 10 y -inf z
        SADD s x y w
        ZUNION 3 a b s WITHSCORES => [z 0 w 1 x 2 y 13]
        ZINTER 2 a s WEIGHTS 2 3 AGGREGATE MAX WITHSCORES => [x 3 y 4]
        ZDIFF 3 s b none WITHSCORES => [w 1 x 1]
        ZINTERCARD 2 a b LIMIT 1 => 1
        ZDIFFSTORE a 2 a b WITHSCORES => -ERR syntax error
        ZUNION 0 a => -ERR at least 1 input key is needed for 'zunion' command
        SET text x
        ZINTERSTORE a 2 none text => -WRONGTYPE...
        ZINTERSTORE a 2 a none => 0
        EXISTS a => 0
    ",
    );
}

#[test]
fn pops_remove_the_lowest_or_highest_scores() {
    run_transcript(
        "
        repeat 300 ZADD z {i} m{i}
        ZPOPMIN z => [m0 0]
        ZPOPMAX z 2 => [m299 299 m298 298]
        ZPOPMIN z 0 => []
        ZMPOP 2 none z MIN COUNT 2 => [z [[m1 1] [m2 2]]]
        ZMPOP 1 none MAX => nil
        BZPOPMAX none z 0 => [z m297 297]
    ",
    );
}

#[test]
fn blocked_pops_are_served_in_order_and_replay_as_non_blocking() {
    let transcript = "
        A: BZPOPMIN none z 0 =>
        B: BZMPOP 0 1 z MAX COUNT 2 =>
        C: BZPOPMAX none 0.05 =>
        ZADD z 1 a 2 b 3 c 4 d => 4
        A: => [z a 1]
        B: => [z [[d 4] [c 3]]]
        wait 60
        C: => nil
    ";
    assert_replay_matches(transcript, &["ZRANGE z 0 -1 WITHSCORES"]);
}
