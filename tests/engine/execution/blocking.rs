//! When a blocked client is served, times out or is disconnected.

use ringside::transport::DisconnectReason;

use crate::support::run_transcript;

#[test]
fn blocked_client_is_released_by_timeout_or_client_unblock() {
    let mut server = run_transcript(
        "
        A: BLPOP k 0.25 =>
        A: PING =>
        wait 249
        A: =>
        wait 1
        A: => nil, PONG
        A: BLPOP k 0 =>
        CLIENT UNBLOCK $A ERROR => 1
        A: => -UNBLOCKED client unblocked via CLIENT UNBLOCK
        CLIENT UNBLOCK $A => 0
    ",
    );
    assert!(server.get_info_field("cmdstat_blpop").starts_with("calls=2,"));
    assert_eq!(server.get_info_field("total_blocking_keys"), "0");
}

#[test]
fn blocked_clients_are_served_only_after_exec() {
    run_transcript(
        "
        A: BLPOP k 0 =>
        MULTI
        RPUSH k gone
        DEL k
        SET k text
        EXEC
        A: =>
        RPUSH other x
        RENAME other k
        A: => [k x]
        A: BLPOP k 0 =>
        SELECT 1
        RPUSH k y
        SWAPDB 0 1
        A: => [k y]
    ",
    );
}

#[test]
fn disconnected_blocked_client_pops_nothing() {
    let mut server = run_transcript("A: BLPOP k 0 => \n B: BLPOP k 0 =>");
    server.disconnect_client("A", DisconnectReason::EndOfStream);
    server.run_transcript("RPUSH k x \n B: => [k x]");
    assert!(server.get_socket("A").is_closed);
}

#[test]
fn client_that_disconnects_during_a_busy_script_pops_nothing() {
    let mut server = run_transcript("CONFIG SET busy-reply-threshold 10 \n A: BLPOP k 0 =>");
    server.tick_ns.set(1_000_000);
    server.send_command("B", "EVAL \"for i = 1, 1e7 do end return redis.call('rpush', 'k', 'x')\" 0");
    server.disconnect_client("A", DisconnectReason::EndOfStream);
    server.run_transcript("B: => 1 \n LLEN k => 1");
}
