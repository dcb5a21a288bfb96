//! The HyperLogLog commands.

use crate::support::run_transcript;

#[test]
fn hyperloglogs_are_counted_and_merged() {
    run_transcript(
        "
        PFADD small => 1
        PFADD small => 0
        PFADD small a b c => 1
        PFADD small a => 0
        PFDEBUG DECODE small => Z:8436 v:1,1 Z:4274 v:2,1 Z:3068 v:1,1 Z:603
        PFCOUNT small => 3
        repeat 20000 PFADD big {i}
        PFDEBUG ENCODING big => dense
        PFCOUNT big => 19891
        PFCOUNT big small none => 19894
        PFMERGE small big => OK
        STRLEN small => 12304
        PFCOUNT small => 19894
    ",
    );
}

#[test]
fn invalid_hyperloglog_strings_are_rejected() {
    run_transcript(
        "
        SET text hello
        PFADD text a => -WRONGTYPE Key is not a valid HyperLogLog string value.
        PFADD h a
        APPEND h hello
        PFCOUNT h => -INVALIDOBJ Corrupted HLL object detected
        PFMERGE new h => -INVALIDOBJ...
        EXISTS new => 0
    ",
    );
}

#[test]
fn pfcount_that_updates_the_cached_count_invalidates() {
    run_transcript(
        "
        PFADD h a
        T: HELLO 3
        T: CLIENT TRACKING on
        T: GETBIT h 120 => 1
        PFCOUNT h => 1
        T: GETBIT h 120 => >[invalidate [h]], 0
        PFCOUNT h => 1
        T: =>
    ",
    );
}
