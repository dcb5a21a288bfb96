//! The connection commands, invalid requests and protected mode.

use crate::support::{TestEngine, run_transcript};

#[test]
fn hello_switches_the_protocol_and_reset_undoes_it() {
    run_transcript("
        HELLO 4 => -NOPROTO unsupported protocol version
        HELLO 3 AUTH nobody secret => -WRONGPASS...
        HELLO 3 SETNAME app => {server redis version 7.4.0 proto 3 id 1 mode standalone role master modules []}
        CLIENT GETNAME => app
        SELECT 2
        SET k v
        RESET => RESET
        CLIENT GETNAME => nil
        CONFIG GET port => [port 6379]
        GET k => nil
    ");
}

#[test]
fn invalid_requests_return_redis_error_messages() {
    run_transcript(
        r#"
        NOPE a "b\r\n" => -ERR unknown command 'NOPE', with args beginning with: 'a' 'b  '...
        GET => -ERR wrong number of arguments for 'get' command
        CLIENT => -ERR wrong number of arguments for 'client' command
        CLIENT ID 1 => -ERR wrong number of arguments for 'client|id' command
        CLIENT MAINT_NOTIFICATIONS on => -ERR unknown subcommand 'MAINT_NOTIFICATIONS'. Try CLIENT HELP.
        CLIENT SETNAME "a b" => -ERR Client names cannot contain spaces, newlines or special characters.
        COMMAND GETKEYS OBJECT NOPE k => -ERR Invalid command specified
        CLUSTER SLOTS => -ERR This instance has cluster support disabled
    "#,
    );
}

#[test]
fn error_message_preserves_raw_argument_bytes() {
    let mut server = TestEngine::default();
    let option = [&b"\xff\xc3\xa9"[..], &[b'x'; 200]].concat();
    server.send_args("A", [&b"EXPIRE"[..], b"k", b"1", &option]);
    server.run_until_idle();
    assert_eq!(server.get_socket("A").unread, [&b"-ERR Unsupported option "[..], &option, b"\r\n"].concat());
}

#[test]
fn no_command_runs_after_quit_or_an_http_request() {
    for (first, reply_count) in [("QUIT", 1), ("POST / HTTP/1.1", 0)] {
        let mut server = TestEngine::default();
        server.send_command("A", first);
        server.send_command("A", "SET k v");
        server.run_transcript("GET k => nil");
        assert_eq!(server.take_replies("A").len(), reply_count);
        assert!(server.get_socket("A").is_closed);
    }
}

#[test]
fn clients_can_be_listed_and_killed() {
    let mut server = run_transcript("
        A: CLIENT SETINFO lib-name tester
        A: CLIENT INFO => id=1 addr=127.0.0.1:10000 laddr=127.0.0.1:6379 fd=0 name= age=0 idle=0 flags=N db=0...
        B: PING
        CLIENT LIST ID $B => id=2...
        CLIENT KILL 127.0.0.1:1 => -ERR No such client
        CLIENT KILL ID $A => 1
        CLIENT KILL TYPE normal => 1
    ");
    assert!(
        server.get_socket("A").is_closed
            && server.get_socket("B").is_closed
            && !server.get_socket("").is_closed
    );
}

#[test]
fn protected_mode_rejects_remote_clients() {
    let mut server = TestEngine::default();
    server.connect_from("far", "192.0.2.1:5000");
    server.run_transcript("far: PING => -DENIED... \n CONFIG SET protected-mode no");
    server.connect_from("far", "192.0.2.1:5001");
    server.run_transcript("far: PING => PONG");
}
