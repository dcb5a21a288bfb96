//! Pub/Sub and keyspace notifications.

use crate::support::run_transcript;

#[test]
fn channel_pattern_and_shard_subscriptions_receive_messages() {
    run_transcript(
        "
        A: SUBSCRIBE news sport => [subscribe news 1], [subscribe sport 2]
        A: PSUBSCRIBE n* => [psubscribe n* 3]
        B: HELLO 3
        B: SSUBSCRIBE news => >[ssubscribe news 1]
        PUBLISH news hi => 2
        SPUBLISH news ho => 1
        A: PING => [message news hi], [pmessage n* news hi], [pong '']
        B: GET k => >[smessage news ho], nil
        A: GET k => -ERR Can't execute 'get'...
        PUBSUB CHANNELS s* => [sport]
        PUBSUB NUMSUB news none => [news 1 none 0]
        A: UNSUBSCRIBE => [unsubscribe news 2], [unsubscribe sport 1]
        A: UNSUBSCRIBE => [unsubscribe nil 1]
        close A
        PUBSUB NUMPAT => 0
    ",
    );
}

#[test]
fn keyspace_notifications_follow_the_configured_classes() {
    run_transcript("
        A: PSUBSCRIBE __keyevent@0__:*
        B: SUBSCRIBE __keyspace@0__:k
        SET j 1
        CONFIG SET notify-keyspace-events KEsgxn
        CONFIG GET notify-keyspace-events => [notify-keyspace-events gsxnKE]
        SET j 2 PX 5
        wait 6
        A: => [pmessage __keyevent@0__:* __keyevent@0__:expire j], [pmessage __keyevent@0__:* __keyevent@0__:expired j]
        SADD k a
        SPOP k
        B: => [message __keyspace@0__:k new], [message __keyspace@0__:k sadd], [message __keyspace@0__:k spop], [message __keyspace@0__:k del]
    ");
}

#[test]
fn subscriber_is_closed_at_its_output_buffer_limit() {
    for (limits, wait_ms) in [("1mb 0 0", 0), ("0 1mb 2", 3000)] {
        let mut server = run_transcript(&format!(
            "A: SUBSCRIBE c \n CONFIG SET client-output-buffer-limit 'pubsub {limits}'"
        ));
        server.get_socket("A").is_stalled = true;
        server.repeat_command("", 20, &format!("PUBLISH c {}", "x".repeat(100_000)));
        assert_eq!(server.get_socket("A").is_closed, wait_ms == 0);
        server.run_for_ms(wait_ms);
        assert!(server.get_socket("A").is_closed);
    }
}
