//! The work for N clients on one key is linear in N. These tests count operations at N and at 10 N.

use crate::support::{TestEngine, run_transcript};

const CLIENT_COUNTS: [usize; 2] = [100, 1000];

/// Each client sends `command`, in which `{i}` is its number.
fn send_from_each(server: &mut TestEngine, client_count: usize, command: &str) {
    for name in (0..client_count).map(|number| number.to_string()) {
        server.send_command(&name, &command.replace("{i}", &name));
    }
    server.run_until_idle();
}

fn take_from_each(server: &mut TestEngine, client_count: usize) -> Vec<String> {
    let replies = (0..client_count).flat_map(|number| server.take_replies(&number.to_string()));
    replies.map(|reply| reply.to_string()).collect()
}

#[test]
fn blocked_stream_readers_are_retried_only_for_an_entry_that_they_can_read() {
    for client_count in CLIENT_COUNTS {
        let mut server = run_transcript("XGROUP CREATE s g $ MKSTREAM");
        send_from_each(&mut server, client_count, "XREADGROUP GROUP g c{i} BLOCK 0 STREAMS s >");
        server.run_transcript("late: XREAD BLOCK 0 STREAMS s 500-0 =>");
        for number in 1..=50 {
            server.run_transcript(&format!("XADD s {number}-0 f v \n XACK s g {number}-0 => 1"));
        }
        assert_eq!(take_from_each(&mut server, client_count).len(), 50);
        let lookup_count = server.get_info_number("keyspace_hits");
        assert!((client_count..4 * (client_count + 150)).contains(&lookup_count), "{lookup_count} lookups");
        server.run_transcript("XADD s 501-0 f v \n late: => [[s [[501-0 [f v]]]]] \n XGROUP DESTROY s g");
        let replies = take_from_each(&mut server, client_count);
        assert_eq!(replies.iter().filter(|reply| reply.starts_with("-NOGROUP")).count(), client_count - 51);
    }
}

#[test]
fn first_change_of_a_key_removes_its_watchers() {
    for client_count in CLIENT_COUNTS {
        let mut server = TestEngine::default();
        ["WATCH k", "MULTI"].iter().for_each(|command| send_from_each(&mut server, client_count, command));
        take_from_each(&mut server, client_count);
        assert_eq!(server.get_info_number("total_watched_keys"), 1);
        assert_eq!(server.run_transcript("INCR k").get_info_number("total_watched_keys"), 0);
        send_from_each(&mut server, client_count, "EXEC");
        assert_eq!(take_from_each(&mut server, client_count), vec!["nil"; client_count]);
    }
}

#[test]
fn clients_queued_on_a_locked_key_are_each_retried_once() {
    for client_count in CLIENT_COUNTS {
        let mut server = run_transcript("SADD s a \n CONFIG SET worker-threshold-us 0");
        send_from_each(&mut server, client_count, "SUNIONSTORE u u s");
        assert_eq!(take_from_each(&mut server, client_count), vec!["1"; client_count]);
        assert_eq!(server.get_info_number("worker_key_lock_retries"), client_count - 1);
    }
}

#[test]
fn every_reader_of_a_popular_key_is_invalidated_once() {
    for (client_count, setup) in CLIENT_COUNTS.into_iter().zip(["SET k 1"; 2]).chain([(1000, "DEL k")]) {
        let mut server = run_transcript(setup);
        for command in ["HELLO 3", "CLIENT TRACKING on", "GET k", "GET k"] {
            send_from_each(&mut server, client_count, command);
        }
        take_from_each(&mut server, client_count);
        assert_eq!(server.get_info_number("tracking_total_items"), client_count);
        server.run_transcript("SET k 2 \n SET k 3");
        assert_eq!(take_from_each(&mut server, client_count), vec![">[invalidate [k]]"; client_count]);
        assert_eq!(server.get_info_number("tracking_total_items"), 0);
    }
}
