//! I/O threads, io_uring settings, and their statistics.

use std::thread;
use std::time::Duration;

use crate::support::{
    Client, ServerBuilder, declare_backend_tests, encode_command, run_on_backend, wait_until,
};

fn get_max_latency_us(client: &mut Client, stage: &str) -> f64 {
    let stages = client.run_command("LATENCY STAGES");
    let mut tokens =
        stages.split(' ').skip_while(|&token| token != stage).skip_while(|&token| token != "max");
    tokens.nth(1).unwrap().parse().unwrap()
}

fn time_behind_a_transaction_counts_as_waiting(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let (mut slow, mut reader) = (server.connect(), server.connect());
        assert_eq!(slow.run_command("SETRANGE text 3000 x"), ":3001");
        // On a busy host the GET may not overlap the transaction, so the check is retried.
        wait_until(|| {
            assert_eq!(reader.run_command("CONFIG RESETSTAT"), "+OK");
            slow.write_bytes(b"MULTI\r\nLCS text text LEN\r\nLCS text text LEN\r\nEXEC\r\n");
            thread::sleep(Duration::from_millis(2));
            assert_eq!(reader.run_command("GET nothing"), "$-1");
            slow.expect_bytes(b"+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:3001\r\n:3001\r\n");
            let transaction_us = get_max_latency_us(&mut reader, "executing");
            assert!(get_max_latency_us(&mut reader, "turn") >= transaction_us * 0.98);
            get_max_latency_us(&mut reader, "waiting") > transaction_us / 2.0
        });
    });
}

fn time_asleep_is_not_counted_as_waiting(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut client = server.connect();
        wait_until(|| {
            assert_eq!(client.run_command("CONFIG RESETSTAT"), "+OK");
            thread::sleep(Duration::from_millis(200));
            assert_eq!(client.run_command("PING"), "+PONG");
            get_max_latency_us(&mut client, "total") < 100_000.0
        });
    });
}

fn pushes_from_many_threads_reach_a_subscriber_in_order(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut subscriber = server.connect();
        assert_eq!(subscriber.run_command("PSUBSCRIBE *"), "psubscribe * :1");
        thread::scope(|scope| {
            for channel in 0..4 {
                let publisher = server.connect();
                scope.spawn(move || {
                    let mut publisher = publisher;
                    (0..2000).for_each(|number| {
                        publisher.write_bytes(format!("PUBLISH {channel} {number}\r\n").as_bytes())
                    });
                    publisher.expect_bytes(&b":1\r\n".repeat(2000));
                });
            }
            let mut counts = [0; 4];
            for _ in 0..8000 {
                let numbers: Vec<usize> =
                    subscriber.read_reply().split(' ').filter_map(|token| token.parse().ok()).collect();
                assert_eq!(numbers[1], counts[numbers[0]]);
                counts[numbers[0]] += 1;
            }
        });
    });
}

fn info_describes_each_ring(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let mut clients: Vec<_> = (0..4).map(|_| server.connect()).collect();
        for client in &mut clients {
            client.write_bytes(&b"PING\r\n".repeat(1000));
            client.expect_bytes(&b"+PONG\r\n".repeat(1000));
        }
        let client = &mut clients[0];
        let sockets = if client.get_info_field("io_threads") == "1" { "sockets=4," } else { "sockets=2," };
        assert!(client.get_info_field("ring0").starts_with(sockets));
        assert!(client.get_info_field("ring_commands_per_system_call").parse::<f64>().unwrap() > 10.0);
        assert_eq!(
            client.get_info_field("ring_features").contains("multishot"),
            client.get_info_field("multiplexing_api") == "io_uring"
        );
    });
}

mod settings_of_io_uring {
    use super::*;

    #[test]
    fn each_ring_setting_takes_effect() {
        let value = vec![b'x'; 1 << 20];
        for (settings, field, expected) in [
            ("--io-sqpoll-idle-ms 1", "ring_features", "sqpoll"),
            ("--io-sqpoll-idle-ms 1 --io-threads 3", "ring_features", "sqpoll"),
            ("--io-busy-poll-us 10", "ring_features", "napi"),
            ("--io-buffers 2 --io-buffer-size 512", "ring_buffer_shortages", "1"),
            ("--io-ring-entries 2 --io-buffer-size 512", "ring_completion_overflows", "1"),
        ] {
            let server =
                ServerBuilder::new().with_arguments(&settings.split(' ').collect::<Vec<_>>()).start();
            let mut client = server.connect();
            client.write_bytes(
                &[
                    b"PING\r\n".repeat(20_000),
                    encode_command(&[b"SET", b"k", &value]),
                    b"STRLEN k\r\n".into(),
                ]
                .concat(),
            );
            client.expect_bytes(&[&b"+PONG\r\n".repeat(20_000)[..], b"+OK\r\n:1048576\r\n"].concat());
            let actual = client.get_info_field(field);
            assert!(
                actual.contains(expected) || actual.parse().is_ok_and(|count: u64| count > 0),
                "{settings}: {actual}"
            );
            server.wait_until_asleep();
        }
        let error_message = ServerBuilder::new()
            .with_arguments(&["--io-backend", "epoll", "--io-busy-poll-us", "10"])
            .expect_startup_error();
        assert!(error_message.contains("need io_uring"), "{error_message}");
        assert!(
            ServerBuilder::new()
                .with_arguments(&["--io-buffers", "100"])
                .expect_startup_error()
                .contains("power of two")
        );
    }
}

fn spinning_server_honours_timeouts_and_then_sleeps(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.with_arguments(&["--io-spin-us", "20000"]).start();
        let mut client = server.connect();
        assert_eq!(client.run_command("BLPOP nothing 0.005"), "*-1");
        assert_eq!(client.run_command("BLPOP nothing 0.05"), "*-1");
        server.wait_until_asleep();
    });
}

#[test]
fn config_rewrite_keeps_io_threads_automatic() {
    let builder = ServerBuilder::new().with_config_file("timeout 5\n").with_extra_flags("--io-threads 0");
    let server = builder.start();
    let mut client = server.connect();
    assert_eq!(client.run_command("CONFIG REWRITE"), "+OK");
    assert_ne!(client.get_info_field("io_threads"), "0");
    assert!(!std::fs::read_to_string(client.get_info_field("config_file")).unwrap().contains("io-threads"));
}

declare_backend_tests!(
    time_behind_a_transaction_counts_as_waiting,
    time_asleep_is_not_counted_as_waiting,
    pushes_from_many_threads_reach_a_subscriber_in_order,
    info_describes_each_ring,
    spinning_server_honours_timeouts_and_then_sleeps,
);
