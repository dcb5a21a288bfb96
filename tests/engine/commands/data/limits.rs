//! Small requests that would need excessive time or memory.

use ringside::sys::alloc::get_thread_bytes;

use crate::support::run_transcript;

#[test]
fn long_pattern_is_rejected_by_every_command() {
    let mut server = run_transcript("CONFIG SET worker-threshold-us 0 \n SADD s a \n repeat 2000 SET k{i} v");
    let (longest_pattern, expected_error) =
        (format!("*{}", "?".repeat(1023)), "A pattern with wildcards may be at most 1024 bytes");
    for command in [
        "KEYS _",
        "SCAN 0 MATCH _",
        "SSCAN s 0 MATCH _",
        "PSUBSCRIBE a _",
        "PUBSUB CHANNELS _",
        "CONFIG GET port _",
        "COMMAND LIST FILTERBY PATTERN _",
        "FUNCTION LIST LIBRARYNAME _",
        "ACL SETUSER u ~_",
        "ACL SETUSER u &_",
    ] {
        let reply = server.run_command("", &command.replace('_', &format!("{longest_pattern}?"))).to_string();
        assert!(reply.contains(expected_error), "{command}: {reply}");
        for allowed in [&longest_pattern, &"a".repeat(5000)] {
            assert!(!server.run_command(command, &command.replace('_', allowed)).is_error(), "{command}");
        }
    }
    server.run_transcript("PUBLISH a b => 1");
}

#[test]
fn repeated_arguments_do_not_exhaust_memory() {
    let mut server = run_transcript("SETRANGE k 20000000 x");
    server.send_args("", ["XADD", "s", "1", "f", &"x".repeat(1 << 20)]);
    server.run_transcript(&format!(
        "XGROUP CREATE s g 0
        MGET {} => -ERR the reply would be larger than 1 GB
        XCLAIM s g c 0 {} FORCE => -ERR the reply would be larger than 1 GB
        XPENDING s g - + 1 => []
        COMMAND DOCS {} => -ERR at most 1000 commands may be named
        ACL SETUSER u \"({})\" => -ERR at most 10000 rules may be given at once",
        "k ".repeat(60),
        "1 ".repeat(1100),
        "get ".repeat(1001),
        "~a ".repeat(10_000),
    ));
}

#[test]
fn transaction_with_oversized_reply_completes_and_its_client_is_closed() {
    let mut server = run_transcript(
        "SETRANGE k 20000000 x \n A: MULTI \n repeat 60 A: GET k \n A: DEL k \n A: SET done 1",
    );
    server.run_transcript("A: EXEC => \n MGET k done => [nil 1]");
    assert!(server.get_socket("A").is_closed);
}

#[test]
fn script_is_killed_inside_a_library_call_soon_after_the_threshold() {
    for call in ["table.insert({}, -2^31, 1)", "string.find(('a'):rep(99), ('a*'):rep(30) .. 'b')"] {
        let mut server = run_transcript("CONFIG SET busy-reply-threshold 10");
        server.tick_ns.set(1_000_000);
        server.interrupt_with("SCRIPT KILL");
        server.run_transcript(&format!("A: EVAL \"{call}\" 0 => -ERR Script killed by user... \n => OK"));
        assert!((10..200).contains(&server.get_elapsed_ms()), "{}", server.get_elapsed_ms());
    }
}

#[test]
fn large_message_is_stored_once_for_all_matching_patterns() {
    let mut server = run_transcript("CONFIG SET client-output-buffer-limit 'pubsub 0 0 0'");
    (1..=50).for_each(|stars| _ = server.run_command("S", &format!("PSUBSCRIBE {}", "*".repeat(stars))));
    let (initial_bytes, payload) = (get_thread_bytes(), "x".repeat(200_000));
    server.send_args("", ["PUBLISH", &payload, &payload]);
    server.run_iteration();
    assert!(get_thread_bytes() < initial_bytes + 2_000_000);
    server.run_until_idle();
    let messages = server.take_replies("S");
    assert_eq!(messages.len(), 50);
    assert!(
        messages
            .iter()
            .all(|message| message.get_items()[2..].iter().all(|item| item.to_string() == payload))
    );
}
