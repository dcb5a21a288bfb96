//! Requests and replies with every kind of fragmentation, size and disconnect.

use std::fs;
use std::io::{self, Write};
use std::net::{Ipv6Addr, Shutdown};
use std::thread;

use crate::support::{
    Client, declare_backend_tests, encode_bulk, encode_command, run_on_backend, wait_until,
};

fn request_may_be_split_at_any_byte(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let (mut client, mut other_client) = (server.connect(), server.connect());
        let stream = [
            encode_command(&[b"SET", b"k", b"a\r\nb"]),
            b"ECHO \"x y\"\r\n".into(),
            encode_command(&[b"GET", b"k"]),
        ]
        .concat();
        for split_offset in 1..stream.len() {
            client.write_bytes(&stream[..split_offset]);
            // A round trip on another connection lets the server see the first part alone.
            assert_eq!(other_client.run_command("PING"), "+PONG");
            client.write_bytes(&stream[split_offset..]);
            client.expect_bytes(b"+OK\r\n$3\r\nx y\r\n$4\r\na\r\nb\r\n");
        }
    });
}

fn malformed_request_closes_only_its_own_connection(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut other_client = server.connect();
        for (request, error) in [
            ("*x\r\n", "invalid multibulk length"),
            ("*1\r\n$-5\r\n", "invalid bulk length"),
            ("*1\r\n+PING\r\n", "expected '$', got '+'"),
            ("ECHO \"open\r\n", "unbalanced quotes in request"),
        ] {
            let mut client = server.connect();
            client.write_bytes(format!("PING\r\n{request}SET after error\r\n").as_bytes());
            assert_eq!(client.read_to_end(), format!("+PONG\r\n-ERR Protocol error: {error}\r\n"));
            assert_eq!(other_client.run_command("EXISTS after"), ":0");
        }
    });
}

fn replies_reach_a_client_that_has_quit_or_stopped_sending(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut quitting_client = server.connect();
        quitting_client.write_bytes(b"PING\r\nQUIT\r\nPING\r\n");
        assert_eq!(quitting_client.read_to_end(), "+PONG\r\n+OK\r\n");

        let mut half_closed_client = server.connect();
        half_closed_client.write_bytes(&b"PING\r\n".repeat(100_000));
        half_closed_client.get_socket().shutdown(Shutdown::Write).unwrap();
        assert!(half_closed_client.read_to_end() == "+PONG\r\n".repeat(100_000));
    });
}

fn whole_pipeline_may_be_written_before_any_reply_is_read(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut client = server.connect();
        // 30 MB each way is more than the kernel buffers, so the server must keep receiving while it cannot send.
        let args: Vec<String> = (0..30_000).map(|number| format!("{number:01000}")).collect();
        client.write_bytes(
            &args.iter().map(|arg| encode_command(&[b"ECHO", arg.as_bytes()])).collect::<Vec<_>>().concat(),
        );
        assert_eq!(server.connect().run_command("PING"), "+PONG");
        args.iter().for_each(|arg| client.expect_bytes(&encode_bulk(arg.as_bytes())));
    });
}

fn large_values_round_trip(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut client = server.connect();
        for len in [16_383, 16_384, 65_536, 262_145, 20 << 20] {
            let mut value = vec![0; len];
            fastrand::Rng::with_seed(len as u64).fill(&mut value);
            client.write_bytes(
                &[encode_command(&[b"SET", b"k", &value]), b"GET k\r\nPING\r\nGET k\r\n".into()].concat(),
            );
            client.expect_bytes(
                &[b"+OK\r\n".into(), encode_bulk(&value), b"+PONG\r\n".into(), encode_bulk(&value)].concat(),
            );
        }
    });
}

fn other_clients_are_served_during_a_continuous_flood(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let (flooder, mut other_client) = (server.connect(), server.connect());
        let flood = b"INCR floods\r\n".repeat(50_000);
        thread::scope(|scope| {
            scope.spawn(|| while flooder.get_socket().write_all(&flood).is_ok() {});
            scope.spawn(|| io::copy(&mut flooder.get_socket(), &mut io::sink()));
            wait_until(|| {
                other_client.run_command("GET floods").parse().is_ok_and(|count: u64| count > 500_000)
            });
            (1..=50).for_each(|count| assert_eq!(other_client.run_command("INCR mine"), format!(":{count}")));
            flooder.get_socket().shutdown(Shutdown::Both).unwrap();
        });
    });
}

fn abrupt_disconnects_leak_no_descriptors(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut observer = server.connect();
        observer.write_bytes(&encode_command(&[b"SET", b"big", &vec![b'x'; 8 << 20]]));
        observer.expect_bytes(b"+OK\r\n");
        let count_descriptors = || fs::read_dir(server.get_proc_path("fd")).unwrap().count();
        let before = count_descriptors();
        for final_bytes in ["", "*2\r\n$3\r\nGET\r\n$3\r\nb", "GET big\r\nGET big\r\n"].repeat(30) {
            server.connect().write_bytes(final_bytes.as_bytes());
        }
        assert_eq!(server.connect().run_command("PING"), "+PONG");
        wait_until(|| count_descriptors() == before && observer.get_info_field("connected_clients") == "1");
        server.wait_until_asleep();
    });
}

fn invalidation_reaches_an_idle_client(backend: &str) {
    const INVALIDATION: &[u8] = b">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n";
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut reader = server.connect();
        assert!(reader.run_command("HELLO 3").contains("proto :3"));
        assert_eq!(reader.run_command("CLIENT TRACKING on"), "+OK");
        assert_eq!(reader.run_command("GET k"), "_");
        assert_eq!(server.connect().run_command("SET k v"), "+OK");
        reader.expect_bytes(INVALIDATION);

        // Only the poll timeout can wake the server for this invalidation.
        reader.write_bytes(b"SET k v PX 500\r\nEXISTS k\r\n");
        reader.expect_bytes(b"+OK\r\n:1\r\n");
        reader.expect_bytes(INVALIDATION);
    });
}

fn freer_wakes_the_core_thread_for_a_waiting_client(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut client = server.connect();
        let members: Vec<String> = (0..50_000).map(|number| format!("member:{number:0100}")).collect();
        let args: Vec<&[u8]> =
            ["SADD", "set"].into_iter().chain(members.iter().map(|m| &**m)).map(str::as_bytes).collect();
        client.write_bytes(&encode_command(&args));
        assert_eq!(client.read_reply(), ":50000");
        assert_eq!(client.run_command("DEL set"), ":1");
        assert_eq!(client.get_info_field("lazyfree_pending_objects"), "0");
    });
}

/// On a host without IPv6, `cargo test -- --skip ipv6_` skips it.
fn ipv6_loopback_is_served_by_default(backend: &str) {
    run_on_backend(backend, |builder| {
        let _server = builder.start();
        let info = Client::connect_tcp((Ipv6Addr::LOCALHOST, builder.port)).run_command("CLIENT INFO");
        assert!(
            info.contains(" addr=[::1]:") && info.contains(&format!(" laddr=[::1]:{} ", builder.port)),
            "{info}"
        );
    });
}

declare_backend_tests!(
    request_may_be_split_at_any_byte,
    malformed_request_closes_only_its_own_connection,
    replies_reach_a_client_that_has_quit_or_stopped_sending,
    whole_pipeline_may_be_written_before_any_reply_is_read,
    large_values_round_trip,
    other_clients_are_served_during_a_continuous_flood,
    abrupt_disconnects_leak_no_descriptors,
    invalidation_reaches_an_idle_client,
    freer_wakes_the_core_thread_for_a_waiting_client,
    ipv6_loopback_is_served_by_default,
);
