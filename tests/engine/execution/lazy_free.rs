//! Which deletions go to the freer, and which replies wait for it.

use crate::support::{TestEngine, run_transcript};

fn create_server_with_large_set() -> TestEngine {
    let mut server = run_transcript("repeat 20000 SADD big member:{i} \n SADD small a");
    server.is_freer_stalled = true;
    server
}

#[test]
fn unlink_frees_only_large_values_in_the_background() {
    let mut server = create_server_with_large_set();
    server.run_transcript("UNLINK small big none => 2 \n EXISTS big => 0");
    assert_eq!(
        [server.get_info_field("lazyfree_pending_objects"), server.get_info_field("lazyfreed_objects")],
        ["1", "0"]
    );
    server.is_freer_stalled = false;
    server.run_until_idle();
    assert_eq!(
        [server.get_info_field("lazyfree_pending_objects"), server.get_info_field("lazyfreed_objects")],
        ["0", "1"]
    );
}

#[test]
fn del_and_sync_flush_block_only_their_caller() {
    for (command, reply) in [("DEL big", "1"), ("FLUSHALL", "OK"), ("FLUSHDB SYNC", "OK")] {
        let mut server = create_server_with_large_set();
        server.send_command("A", "ECHO before");
        server
            .run_transcript(&format!("A: {command} => before \n A: SET later 1 => \n EXISTS big later => 0"));
        server.is_freer_stalled = false;
        server.run_transcript(&format!("A: => {reply}, OK"));
    }
}

#[test]
fn overwrite_expiry_and_async_flush_do_not_wait_for_the_freer() {
    for (lines, expected_count) in
        [("SET big 1 => OK", "1"), ("PEXPIRE big 5 \n wait 9", "1"), ("FLUSHALL ASYNC => OK", "2")]
    {
        assert_eq!(
            create_server_with_large_set().run_transcript(lines).get_info_field("lazyfree_pending_objects"),
            expected_count
        );
    }
}

#[test]
fn push_does_not_overtake_a_deferred_reply() {
    let mut server = create_server_with_large_set();
    server.run_transcript(
        "T: HELLO 3 \n T: CLIENT TRACKING on \n T: GET k \n T: DEL big => \n SET k 1 \n T: =>",
    );
    server.is_freer_stalled = false;
    server.run_transcript("T: => 1, >[invalidate [k]]");
}

#[test]
fn unlink_waits_when_the_freer_backlog_is_large() {
    let mut server = run_transcript("repeat 3 SETRANGE big{i} 40000000 x");
    server.is_freer_stalled = true;
    server.run_transcript("UNLINK big0 => 1 \n UNLINK big1 => 1 \n UNLINK big2 => \n B: PING => PONG");
    server.is_freer_stalled = false;
    server.run_transcript("=> 1");
}
