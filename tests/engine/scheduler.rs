//! Clients' quotas, back-pressure and the query buffer limit.

use ringside::resp::ProtocolError;
use ringside::transport::DisconnectReason;

use crate::support::{TestEngine, Value, run_transcript};

fn send_repeatedly(server: &mut TestEngine, count: usize, command: &str) {
    (0..count).for_each(|_| server.send_command("A", command));
}

#[test]
fn flooding_client_is_limited_to_its_quota_per_iteration() {
    let mut server = TestEngine::default();
    send_repeatedly(&mut server, 50_000, "INCR n");
    server.send_command("B", "GET n");
    (0..2).for_each(|_| server.run_iteration());
    assert_eq!(server.take_replies("B")[0].to_string(), "1024");
    assert!(server.get_socket("A").is_paused);
    server.run_until_idle();
    assert!(server.take_replies("A").into_iter().eq((1..=50_000).map(Value::Integer)));
    assert!(!server.get_socket("A").is_paused);
}

#[test]
fn client_that_does_not_read_is_suspended_but_its_input_is_received() {
    let mut server = run_transcript("SETRANGE k 9999 x");
    server.get_socket("A").is_stalled = true;
    send_repeatedly(&mut server, 500, "GET k");
    send_repeatedly(&mut server, 50_000, "INCR n");
    server.run_transcript("GET n => nil");
    assert!(!server.get_socket("A").is_paused);
    server.get_socket("A").is_stalled = false;
    server.run_until_idle();
    server.run_transcript("GET n => 50000");
}

#[test]
fn client_is_closed_at_the_query_buffer_limit() {
    let mut server = run_transcript("SETRANGE k 9999 x \n CONFIG SET client-query-buffer-limit 1mb");
    server.get_socket("A").is_stalled = true;
    send_repeatedly(&mut server, 100_000, "GET k");
    assert_eq!(server.get_info_field("client_query_buffer_limit_disconnections"), "1");
    assert!(server.get_socket("A").is_closed);
}

#[test]
fn requests_received_before_a_disconnect_still_run() {
    let malformed = DisconnectReason::Malformed(ProtocolError::InvalidLength);
    for (reason, expected_last_reply) in [
        (DisconnectReason::EndOfStream, Some("5000")),
        (malformed, Some("-ERR Protocol error: invalid bulk length")),
        (DisconnectReason::SocketError, None),
    ] {
        let mut server = TestEngine::default();
        send_repeatedly(&mut server, 5000, "INCR n");
        server.disconnect_client("A", reason);
        server.run_transcript("GET n => 5000");
        assert_eq!(server.take_replies("A").last().map(Value::to_string).as_deref(), expected_last_reply);
        assert!(server.get_socket("A").is_closed);
    }
}
