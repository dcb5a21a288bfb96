//! Closed-loop runs: connections, workloads, and server errors.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::support::{FloorServer, assert_fails, run_against_mock, run_load};

const FLOOR_REPLY: &[u8] = b"$32\r\nxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\r\n";

#[test]
fn sends_exactly_the_configured_request_count() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("floor.sock");
    for floor in [FloorServer::start_on_tcp(), FloorServer::start(&["--unix", path.to_str().unwrap()])] {
        for mode in [
            "-P 1",
            "-P 64",
            "-P 7 --no-spin",
            "--warmup 10ms",
            "-t 3 -P 4",
            "-t 2 -P 3 --rate 50000 --poisson",
        ] {
            let report = floor.run_load(&format!("-n 1001 -c 5 --command 'GET {{key}}' {mode}")).unwrap();
            assert_eq!([&report["requests"], &report["errors"], &report["misses"]], [1001, 0, 0], "{mode}");
        }
    }
}

#[test]
fn timed_run_reports_rate_and_ordered_percentiles() {
    let report = FloorServer::start_on_tcp().run_load("--duration 50ms").unwrap();
    let [requests, seconds, rate] =
        ["requests", "seconds", "requests_per_second"].map(|name| report[name].as_f64().unwrap());
    assert!(seconds >= 0.05 && requests >= 50.0 && (rate * seconds - requests).abs() < 1.0, "{report}");
    let latencies = ["p50", "p99", "p99.9", "max"].map(|name| report["latency_us"][name].as_f64().unwrap());
    assert!(latencies[0] > 0.0 && latencies.is_sorted(), "{report}");
}

#[test]
fn handles_partial_sends_and_receive_buffer_exhaustion() {
    let floor = FloorServer::start_on_tcp();
    let huge_requests = floor.run_load("-n 8 -c 4 --command 'SET {key} {value}' --value-size 16000000");
    assert_eq!(huge_requests.unwrap()["requests"], 8);
    let huge_batches = floor.run_load("-n 2000000 -c 4 -P 500000");
    assert_eq!(huge_batches.unwrap()["requests"], 2_000_000);
}

#[test]
fn floor_server_sends_intact_replies_to_a_slow_reader() {
    const REQUEST_COUNT: usize = 1_000_000;
    let floor = FloorServer::start_on_tcp();
    let [mut slow_reader, disconnecting_client] = [(); 2].map(|()| {
        let mut stream = TcpStream::connect(&floor.address).unwrap();
        stream.write_all(&b"*1\r\n$4\r\nPING\r\n".repeat(REQUEST_COUNT)).unwrap();
        stream
    });
    drop(disconnecting_client);
    // Other clients are still served, and inherit no pending replies from the closed connection.
    assert_eq!(floor.run_load("-n 1000").unwrap()["requests"], 1000);

    let mut replies = vec![0; REQUEST_COUNT * FLOOR_REPLY.len()];
    slow_reader.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    slow_reader.read_exact(&mut replies).unwrap();
    assert!(replies.chunks(FLOOR_REPLY.len()).all(|reply| reply == FLOOR_REPLY));
}

#[test]
fn setup_commands_run_first_and_are_not_measured() {
    // The push is split between the setup phase and the measured load.
    let replies = &["%1\r\n+proto\r\n:3\r\n>2\r\n+invalidate\r\n", "_\r\n+OK\r\n", "+OK\r\n"];
    let (report, requests) = run_against_mock(
        replies,
        "-n 2 --setup 'HELLO 3' --command 'SET {key} {value}' --sequential --keys 2 --key-size 6 --value-size 2",
    );
    assert_eq!(requests, ["HELLO 3", "SET key:00 xx", "SET key:01 xx"]);
    let report = report.unwrap();
    assert_eq!([&report["requests"], &report["pushes"], &report["misses"]], [2, 1, 0]);
}

#[test]
fn errors_and_misses_fail_the_run_unless_allowed() {
    let run_with_flags =
        |flags| run_against_mock(&["-ERR no\r\n", "$-1\r\n", "_\r\n"], &format!("-n 3 {flags}")).0;
    assert_fails(run_with_flags("--allow-misses"), "the first: ERR no");
    assert_fails(run_with_flags("--allow-errors"), "2 nil replies");
    let report = run_with_flags("--allow-errors --allow-misses").unwrap();
    assert_eq!([&report["requests"], &report["errors"], &report["misses"]], [3, 1, 2]);
}

#[test]
fn protocol_errors_and_timeouts_fail_the_run() {
    let cases: [(&[&str], _, _); 6] = [
        (&["+OK\r\n"], "-n 2", "closed a connection"),
        (&["+OK\r\n+OK\r\n"], "-n 1", "more replies than"),
        (&["HTTP/1.1 400 Bad Request\r\n"], "-n 1", "not RESP"),
        (&[""], "--timeout 200ms", "sent no reply for 200ms"),
        (&[""], "--timeout 200ms --no-spin", "sent no reply for 200ms"),
        (&["-NOPROTO\r\n"], "--setup 'HELLO 9'", "--setup command failed: NOPROTO"),
    ];
    for (replies, args, expected_message) in cases {
        assert_fails(run_against_mock(replies, args).0, expected_message);
    }
}

#[test]
fn connection_error_names_the_address() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("absent.sock");
    assert_fails(
        run_load(&format!("--unix '{}'", path.display())),
        &format!("cannot connect to {}", path.display()),
    );
}

#[test]
fn authenticates_before_setup_commands() {
    for (args, expected_auth) in
        [("-a secret", "AUTH secret"), ("--user ada --password secret", "AUTH ada secret")]
    {
        let (report, requests) =
            run_against_mock(&["+OK\r\n"; 3], &format!("-n 1 --setup 'SELECT 1' {args}"));
        assert_eq!(requests, [expected_auth, "SELECT 1", "PING"]);
        assert_eq!(report.unwrap()["requests"], 1);
    }
}

#[test]
fn rejected_password_fails_the_run_and_is_redacted() {
    assert_fails(run_against_mock(&["-WRONGPASS no\r\n"], "-a secret").0, "WRONGPASS no");
    let unknown_command_reply = &["-ERR unknown command 'AUTH', with args beginning with: 'secret' \r\n"];
    assert_fails(run_against_mock(unknown_command_reply, "-a secret").0, "beginning with: (password)");
}

#[test]
fn value_sizes_vary_within_their_range() {
    let (_, mut requests) =
        run_against_mock(&["+OK\r\n"; 60], "-n 60 --seed 1 --command '{value} end' --value-size 1..3");
    requests.sort();
    requests.dedup();
    assert_eq!(requests, ["x end", "xx end", "xxx end"]);
}

#[test]
fn supports_five_thousand_connections() {
    assert_eq!(
        FloorServer::start_on_tcp().run_load("-c 5000 -t 2 -n 20000 --no-spin").unwrap()["requests"],
        20_000
    );
}

#[test]
fn thread_count_may_exceed_requests_but_not_connections() {
    let floor = FloorServer::start_on_tcp();
    assert_eq!(floor.run_load("-c 4 -t 4 -n 1").unwrap()["requests"], 1);
    assert_fails(floor.run_load("-c 3 -t 4"), "--threads (4) exceeds --connections (3)");
}
