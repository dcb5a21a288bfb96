//! The bitmap commands.

use crate::execution::effects::assert_replay_matches;
use crate::support::run_transcript;

#[test]
fn setbit_bitcount_and_bitpos() {
    run_transcript(
        r#"
        SETBIT b 1 1 => 0
        SETBIT b 7 1 => 0
        GET b => A
        GETBIT b 9999 => 0
        SETBIT b 4294967296 1 => -ERR bit offset is not an integer or out of range
        SETBIT big 1000000 1 => 0
        BITPOS big 1 => 1000000
        SET f foobar
        BITCOUNT f => 26
        BITCOUNT f 5 30 BIT => 17
        BITCOUNT f -7 -8 => 0
        SET ones "\xff\xff"
        BITPOS ones 0 => 16
        BITPOS ones 0 0 -1 => -1
        BITPOS none 0 => 0
    "#,
    );
}

#[test]
fn bitop_pads_shorter_strings_with_zeros() {
    run_transcript(
        r#"
        MSET a abc b "  "
        BITOP XOR c a b none => 3
        GET c => ABc
        BITOP AND c b a => 3
        BITCOUNT c => 2
        BITOP NOT c a b => -ERR BITOP NOT must be called with a single source key.
        BITOP NOT c none => 0
        EXISTS c => 0
    "#,
    );
}

#[test]
fn bitfield_supports_wrap_sat_and_fail_overflow() {
    run_transcript(
        "
        BITFIELD f SET i8 #1 127 INCRBY i8 8 1 GET u8 8 => [0 -128 128]
        BITFIELD f OVERFLOW SAT INCRBY i8 8 -5 OVERFLOW FAIL INCRBY i8 8 -1 => [-128 nil]
        BITFIELD f SET i64 3 -1 GET u63 4 => [288230376151711744 9223372036854775807]
        BITFIELD f SET u8 0 1 GET u64 0 => -ERR Invalid bitfield type...
        BITFIELD_RO f SET u8 0 1 => -ERR BITFIELD_RO only supports the GET subcommand
        BITFIELD none GET u8 0 => [0]
        EXISTS none => 0
    ",
    );
}

#[test]
fn extending_a_bitmap_invalidates_and_propagates() {
    let transcript = "
        T: HELLO 3
        T: CLIENT TRACKING on
        T: STRLEN f => 0
        BITFIELD f OVERFLOW FAIL SET u2 0 9 => [nil]
        T: STRLEN f => >[invalidate [f]], 1
        SETBIT f 0 0 => 0
        T: =>
        SETBIT f 8 0 => 0
        T: => >[invalidate [f]]
        BITFIELD f OVERFLOW FAIL SET u2 80 9 => [nil]
    ";
    assert_replay_matches(transcript, &["STRLEN f"]);
}
