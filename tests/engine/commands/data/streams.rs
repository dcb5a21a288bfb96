//! The stream commands, including consumer groups.

use crate::execution::effects::assert_replay_matches;
use crate::support::run_transcript;

#[test]
fn entries_are_added_listed_and_deleted() {
    run_transcript(
        "
        XADD s NOMKSTREAM * f v => nil
        XADD s 0-0 f v => -ERR The ID specified in XADD must be greater than 0-0
        XADD s 5 f a => 5-0
        XADD s 5-* f b g c => 5-1
        XADD s 5-1 f v => -ERR The ID specified in XADD is equal or smaller...
        XADD s * f d => 1800000000000-0
        XRANGE s - 5 => [[5-0 [f a]] [5-1 [f b g c]]]
        XREVRANGE s + (5-0 COUNT 1 => [[1800000000000-0 [f d]]]
        XDEL s 5-1 bad => -ERR Invalid stream ID...
        XDEL s 5-1 5-1 9 => 1
        XSETID s 6 => -ERR The ID specified in XSETID is smaller than the target stream top item
        XTRIM s MINID 6 => 1
        XTRIM s MAXLEN 0 => 1
        TYPE s => stream
        XSETID s 7-7
        XADD s 7-* f v => 7-8
    ",
    );
}

#[test]
fn approximate_trim_removes_whole_nodes() {
    run_transcript(
        "
        repeat 1050 XADD s 1-* f v
        XTRIM s MAXLEN ~ 960 => 0
        XTRIM s MAXLEN ~ 0 LIMIT 250 => 200
        XTRIM s MINID ~ 1-450 => 200
        XTRIM s MINID 1-450 => 50
        XADD s MAXLEN ~ 520 1-* f v
        XLEN s => 551
    ",
    );
}

#[test]
fn consumer_group_distributes_entries_and_tracks_pending_ones() {
    run_transcript(
        "
        XGROUP CREATE s g $ MKSTREAM
        XGROUP CREATE s g $ => -BUSYGROUP...
        repeat 4 XADD s 1-* n {i}
        XREADGROUP GROUP g ann COUNT 2 STREAMS s > => [[s [[1-0 [n 0]] [1-1 [n 1]]]]]
        XREADGROUP GROUP g bob COUNT 1 STREAMS s > => [[s [[1-2 [n 2]]]]]
        XINFO GROUPS s => [[name g consumers 2 pending 3 last-delivered-id 1-2 entries-read 3 lag 1]]
        XPENDING s g => [3 1-0 1-2 [[ann 2] [bob 1]]]
        wait 100
        XDEL s 1-0
        XREADGROUP GROUP g ann STREAMS s 0 => [[s [[1-0 nil] [1-1 [n 1]]]]]
        XPENDING s g IDLE 50 (1-0 + 9 => [[1-2 bob 100 1]]
        XCLAIM s g bob 50 1-1 => []
        XAUTOCLAIM s g ann 50 - JUSTID => [0-0 [1-2] [1-0]]
        XINFO CONSUMERS s g => [[name ann pending 2 idle 0 inactive 0] [name bob pending 0 idle 0 inactive 100]]
        XACK s g 1-1 1-1 => 1
        XGROUP DELCONSUMER s g ann => 1
        XPENDING s g => [0 nil nil nil]
        XGROUP DESTROY s g => 1
        XPENDING s g => -NOGROUP...
    ",
    );
}

#[test]
fn blocked_readers_receive_new_entries() {
    run_transcript(
        "
        XGROUP CREATE s g $ MKSTREAM
        A: HELLO 3
        A: XREAD BLOCK 0 STREAMS none s $ $ =>
        B: XREADGROUP GROUP g b BLOCK 0 STREAMS s > =>
        C: XREADGROUP GROUP g c BLOCK 0 STREAMS s > =>
        D: XREAD BLOCK 10 STREAMS s 9 =>
        XADD s 1 f v
        A: => {s [[1-0 [f v]]]}
        B: => [[s [[1-0 [f v]]]]]
        wait 11
        D: => nil
        C: =>
        DEL s
        C: => -NOGROUP...
    ",
    );
}

#[test]
fn consumer_group_change_invalidates_the_stream() {
    let mut server =
        run_transcript("XADD s 1 f v \n XGROUP CREATE s g 0 \n T: HELLO 3 \n T: CLIENT TRACKING on");
    for change in ["XREADGROUP GROUP g c STREAMS s >", "XCLAIM s g d 0 1", "XACK s g 1", "XGROUP SETID s g 0"]
    {
        server.run_transcript(&format!("T: XINFO GROUPS s \n {change} \n T: => >[invalidate [s]]"));
    }
}

#[test]
fn ids_trims_and_deliveries_replay_identically() {
    let transcript = "
        XGROUP CREATE s g $ MKSTREAM
        A: XREADGROUP GROUP g a BLOCK 0 STREAMS s >
        repeat 450 XADD s MAXLEN ~ 300 * n {i}
        XTRIM s MAXLEN ~ 200
        XREADGROUP GROUP g b COUNT 5 STREAMS s >
        XREADGROUP GROUP g quiet COUNT 2 NOACK STREAMS s >
        wait 20
        XREADGROUP GROUP g b COUNT 2 STREAMS s 0
        XAUTOCLAIM s g c 10 - COUNT 2
        XCLAIM s g d 10 1800000000000-204 IDLE 5 LASTID 1800000000000-300
    ";
    assert_replay_matches(transcript, &["XRANGE s - +", "XINFO GROUPS s", "XPENDING s g"]);
}

#[test]
fn empty_xreadgroup_propagates_nothing() {
    let mut server = run_transcript("XGROUP CREATE s g $ MKSTREAM \n XGROUP CREATECONSUMER s g c");
    server.engine.take_effects();
    server.run_transcript("XREADGROUP GROUP g c BLOCK 1 STREAMS s > \n wait 2");
    assert!(server.engine.take_effects().is_empty());
}
