//! Which changes invalidate which readers, under each tracking option.

use crate::support::{TestEngine, run_transcript};

pub fn create_tracking_server(options: &str) -> TestEngine {
    run_transcript(&format!("R: HELLO 3 \n T: HELLO 3 \n T: CLIENT TRACKING on {options}"))
}

#[test]
fn reader_is_invalidated_once_per_read() {
    create_tracking_server("").run_transcript(
        "
        SET k 1
        T: GET k
        SET k 2
        SET k 3
        T: GET k => >[invalidate [k]], 3
        T: SET k 4 => OK, >[invalidate [k]]
        T: GET k
        T: CLIENT TRACKING off
        SET k 5
        T: =>
    ",
    );
}

#[test]
fn every_kind_of_change_invalidates() {
    let changes =
        ["SADD k b", "SPOP k", "DEL k", "SET k 1", "EXPIRE k 9", "RENAME k j", "MOVE k 1", "SINTERSTORE k j"];
    for change in changes {
        create_tracking_server("").run_transcript(&format!(
            "SADD k a \n T: SMEMBERS k \n SADD k a \n T: => \n {change} \n T: => >[invalidate [k]]"
        ));
    }
    for change in ["FLUSHALL", "FLUSHDB ASYNC", "SWAPDB 0 1"] {
        create_tracking_server("")
            .run_transcript(&format!("SET k 1 \n T: GET k \n {change} \n T: => >[invalidate nil]"));
    }
    create_tracking_server("").run_transcript(
        "T: GET k \n SET k 1 PX 5 \n T: GET k => >[invalidate [k]], 1 \n wait 6 \n T: => >[invalidate [k]]",
    );
}

#[test]
fn keys_that_share_a_slot_are_both_invalidated() {
    create_tracking_server("").run_transcript(
        "
        MSET item:hxuyrz 1 item:xllxbk 1
        T: MGET item:hxuyrz item:xllxbk
        SET item:hxuyrz 2
        SET item:xllxbk 2
        T: => >[invalidate [item:hxuyrz]], >[invalidate [item:xllxbk]]
    ",
    );
}

#[test]
fn slots_reader_gets_one_invalidation_per_slot() {
    create_tracking_server("SLOTS").run_transcript(
        "
        MSET item:hxuyrz 1 item:xllxbk 1
        T: MGET item:hxuyrz item:xllxbk foo
        MSET item:hxuyrz 2 item:xllxbk 2 foo 2
        T: => >[invalidate [13800913]], >[invalidate [11406594]]
    ",
    );
}

#[test]
fn redirect_outlives_its_source_and_reports_a_lost_target() {
    create_tracking_server("REDIRECT $R").run_transcript(
        "
        U: CLIENT TRACKING on REDIRECT 99 => -ERR The client ID you want redirect to does not exist
        U: CLIENT TRACKING on REDIRECT $R
        U: GET k
        T: GET k
        close U
        SET k 1
        R: => >[invalidate [k]]
        close R
        T: => >[tracking-redir-broken 1]
    ",
    );
}

#[test]
fn reads_under_earlier_options_are_tracked_until_tracking_is_off() {
    create_tracking_server("").run_transcript(
        "
        T: MGET a b
        T: CLIENT TRACKING on NOLOOP REDIRECT $R
        SET a 1
        T: => >[invalidate [a]]
        T: CLIENT TRACKING off
        SET b 1
        FLUSHALL
        T: =>
    ",
    );
}

#[test]
fn noloop_skips_the_writer_and_keeps_it_tracked() {
    for own_write in ["SET k 2 => OK", "DEL k => 1"] {
        create_tracking_server("NOLOOP").run_transcript(&format!(
            "SET k 1 \n T: GET k \n T: {own_write} \n SET k 3 \n T: => >[invalidate [k]]"
        ));
    }
}

#[test]
fn only_missing_keys_count_towards_the_limit() {
    let mut server = create_tracking_server("");
    server.run_transcript("CONFIG SET tracking-table-max-keys 10 \n repeat 100 SET k{i} v \n repeat 100 T: GET k{i} \n repeat 500 T: GET none{i}");
    assert_eq!(
        [server.get_info_field("tracking_missing_keys"), server.get_info_field("tracking_pushes_sent")],
        ["10", "490"]
    );
    assert_eq!(server.get_info_field("tracking_total_keys"), "110");
}

#[test]
fn flushdb_untracks_only_its_own_database() {
    let mut server = create_tracking_server("");
    server.run_transcript("repeat 2000 SET k{i} v \n repeat 2000 T: GET k{i} \n T: SELECT 1 \n T: SET k0 v \n T: GET k0 \n FLUSHDB");
    assert_eq!(server.get_info_field("tracking_total_items"), "1");
    server.run_transcript("T: GET k0 \n T: DEL k0 => 1, >[invalidate [k0]]");
    assert_eq!(server.get_info_field("tracking_total_items"), "0");
}

#[test]
fn slot_array_is_mapped_only_while_a_client_tracks() {
    let mut server = run_transcript("repeat 5000 SET k{i} v");
    assert_eq!(server.get_info_field("mem_tracking_array"), "0");
    server.run_transcript("T: CLIENT TRACKING on \n repeat 6000 T: GET k{i}");
    assert_ne!(server.get_info_field("mem_tracking_array"), "0");
    server.run_transcript("close T \n wait 2000");
    assert_eq!(
        [server.get_info_field("mem_tracking_array"), server.get_info_field("tracking_total_keys")],
        ["0", "0"]
    );
    assert_eq!(server.get_poll_timeout(), None);
}

#[test]
fn opt_in_and_opt_out_last_for_one_command_or_transaction() {
    create_tracking_server("OPTIN").run_transcript(
        "
        T: GET a
        T: CLIENT CACHING no => -ERR CLIENT CACHING NO is only valid...
        T: CLIENT CACHING yes
        T: CLIENT TRACKINGINFO => {flags ~[on optin caching-yes] redirect 0 prefixes []}
        T: MULTI
        T: PTTL b
        T: GET c
        T: EXEC
        T: GET d
        MSET a 1 b 1 c 1 d 1
        T: => >[invalidate [b]], >[invalidate [c]]
    ",
    );
    create_tracking_server("OPTOUT").run_transcript(
        "T: CLIENT CACHING no \n T: GET a \n T: GET b \n MSET a 1 b 1 \n T: => >[invalidate [b]]",
    );
}

#[test]
fn broadcasts_are_grouped_by_prefix_and_need_no_slot_array() {
    let mut server = create_tracking_server("BCAST PREFIX a: PREFIX bb:");
    server.run_transcript("
        MSET a:2 1 bb:1 1 a:1 1 a:2 2 c 1
        T: => >[invalidate [a:1 a:2]], >[invalidate [bb:1]]
        T: DEL a:1 => 1, >[invalidate [a:1]]
        T: CLIENT TRACKING on BCAST PREFIX b => -ERR Prefix 'b' overlaps with an existing prefix 'bb:'...
        T: CLIENT TRACKING on BCAST PREFIX x PREFIX xy PREFIX xz => -ERR Prefix 'x' overlaps with another provided prefix 'xy'...
    ");
    assert_eq!(
        [server.get_info_field("tracking_total_prefixes"), server.get_info_field("mem_tracking_array")],
        ["2", "0"]
    );
    assert_eq!(
        server.run_transcript("T: CLIENT TRACKING off").get_info_field("tracking_total_prefixes"),
        "0"
    );
}

#[test]
fn invalid_option_combinations_are_rejected() {
    for options in ["PREFIX a", "BCAST OPTIN", "OPTIN OPTOUT", "BCAST SLOTS", "REDIRECT 1 REDIRECT 1"] {
        run_transcript(&format!("CLIENT TRACKING on {options} => -ERR... \n CLIENT GETREDIR => -1"));
    }
    for options in ["BCAST", "SLOTS", "OPTOUT"] {
        create_tracking_server("OPTIN")
            .run_transcript(&format!("T: CLIENT TRACKING on {options} => -ERR You can't switch..."));
    }
}

#[test]
fn slot_invalidations_reach_a_resp2_target() {
    run_transcript(
        "
        R: SUBSCRIBE __redis__:invalidate
        CLIENT TRACKING on SLOTS REDIRECT $R
        CLIENT KEYSLOT foo => 11406594
        GET foo
        SET foo 1
        R: => [message __redis__:invalidate [11406594]]
    ",
    );
}

#[test]
fn tracking_client_output_limit_applies_to_pushes_but_not_large_replies() {
    let mut server = create_tracking_server("BCAST");
    server.run_transcript(
        "CONFIG SET client-output-buffer-limit 'pubsub 100kb 0 0' \n SETRANGE big 500000 x \n T: GET big",
    );
    assert!(!server.get_socket("T").is_closed);
    server.get_socket("T").is_stalled = true;
    server.repeat_command("", 10_000, "SET some:key:{i} v");
    assert!(server.get_socket("T").is_closed);
}

#[test]
fn thousands_of_readers_and_prefixes_get_exact_invalidations() {
    let mut server = run_transcript("SET hot 1");
    for number in 0..5000 {
        let options = if number % 2 == 0 { String::new() } else { format!("BCAST PREFIX p{number}:") };
        ["HELLO 3", &format!("CLIENT TRACKING on {options}"), "GET hot"]
            .iter()
            .for_each(|command| server.send_command(&number.to_string(), command));
    }
    server.run_until_idle();
    assert_eq!(server.run_transcript("MSET hot 2 p7:x 1").get_info_field("tracking_pushes_sent"), "2501");
}
