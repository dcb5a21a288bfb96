//! The behaviour at each limit, and that other clients are still served.

use std::fs;
use std::io::Write;

use crate::support::{
    Client, ServerProcess, declare_backend_tests, encode_bulk, encode_command, run_on_backend, wait_until,
};

const MAX_CLIENTS_ERROR: &str = "-ERR max number of clients reached\r\n";

fn connect_and_ping(server: &ServerProcess) -> Client {
    let mut client = server.connect();
    assert_eq!(client.run_command("PING"), "+PONG");
    client
}

fn get_resident_kb(server: &ServerProcess) -> usize {
    server.get_thread_status("ringside", "VmRSS").trim_end_matches(" kB").parse().unwrap()
}

fn maxclients_rejects_new_clients_until_one_disconnects(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.with_arguments(&["--maxclients", "2"]).start();
        let (mut first, second) = (connect_and_ping(&server), connect_and_ping(&server));
        assert_eq!(server.connect().read_to_end(), MAX_CLIENTS_ERROR);
        assert_eq!(first.get_info_field("rejected_connections"), "1");

        drop(second);
        wait_until(|| first.get_info_field("connected_clients") == "1");
        let _second = connect_and_ping(&server);
        assert_eq!(first.run_command("CONFIG SET maxclients 3"), "+OK");
        let _third = connect_and_ping(&server);
        assert_eq!(server.connect().read_to_end(), MAX_CLIENTS_ERROR);
    });
}

fn descriptor_limit_is_raised_with_maxclients(backend: &str) {
    run_on_backend(backend, |builder| {
        let builder = builder.with_arguments(&["--maxclients", "20"]).with_ulimit("-S -n 40");
        let server = builder.start();
        let mut clients: Vec<Client> = (0..20).map(|_| connect_and_ping(&server)).collect();
        assert_eq!(clients[0].run_command("CONFIG SET maxclients 100"), "+OK");
        clients.extend((20..100).map(|_| connect_and_ping(&server)));
        assert_eq!(server.connect().read_to_end(), MAX_CLIENTS_ERROR);
    });
}

fn maxclients_stays_within_the_hard_limit_on_descriptors(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.with_ulimit("-n 40").start();
        let mut client = server.connect();
        assert!(server.read_log().contains("Only 8 of maxclients 500 fit the limit of 40 open files"));
        assert!(client.run_command("CONFIG SET maxclients 500").ends_with("try with 8"));
        assert_eq!(client.run_command("CONFIG GET maxclients"), "maxclients 8");
    });
}

fn descriptor_exhaustion_rejects_new_clients_without_spinning(backend: &str) {
    run_on_backend(backend, |builder| {
        // An armed accept keeps the limit that it started with, so the initial limit must be low too.
        let server = builder.with_arguments(&["--maxclients", "8"]).with_ulimit("-S -n 40").start();
        let mut first = server.connect();
        assert_eq!(first.run_command("CONFIG SET maxclients 500"), "+OK");
        first.wait_for_journal();
        let count_descriptors = || fs::read_dir(server.get_proc_path("fd")).unwrap().count();
        let initial_count = count_descriptors();
        server.limit_open_files(40);
        let mut clients: Vec<Client> = (0..60).map(|_| server.connect()).collect();
        clients[40..]
            .iter_mut()
            .for_each(|rejected_client| assert_eq!(rejected_client.read_to_end(), MAX_CLIENTS_ERROR));
        assert_eq!(clients[0].run_command("PING"), "+PONG");
        server.wait_until_asleep();
        assert_eq!(server.read_log().matches("Cannot accept connections").count(), 1);

        drop(clients);
        wait_until(|| count_descriptors() <= initial_count);
        connect_and_ping(&server);
    });
}

fn client_that_does_not_read_is_paused_not_buffered(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let (mut slow_client, mut other_client) = (server.connect(), server.connect());
        let value = vec![b'x'; 10_000];
        slow_client.write_bytes(&encode_command(&[b"SET", b"k", &value]));
        slow_client.write_bytes(&b"GET k\r\n".repeat(5000));
        slow_client.write_bytes(b"SET done yes\r\n");
        server.wait_until_asleep();
        assert_eq!(other_client.run_command("EXISTS done"), ":0");

        slow_client.expect_bytes(b"+OK\r\n");
        (0..5000).for_each(|_| slow_client.expect_bytes(&encode_bulk(&value)));
        slow_client.expect_bytes(b"+OK\r\n");
    });
}

fn client_that_only_writes_is_closed_at_the_query_buffer_limit(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.with_arguments(&["--client-query-buffer-limit", "1mb"]).start();
        let writer = server.connect();
        let requests = encode_command(&[b"ECHO", &[b'x'; 10_000]]).repeat(100);
        let error = (0..200)
            .find_map(|_| writer.get_socket().write_all(&requests).err())
            .expect("a write fails within 200 MB");
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock);
        assert_eq!(server.connect().get_info_field("connected_clients"), "1");
    });
}

fn idle_server_sleeps_and_idle_connections_use_little_memory(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        // The first connections also fault in every receive buffer, which is a fixed cost.
        let mut clients: Vec<Client> = (0..100).map(|_| connect_and_ping(&server)).collect();
        (0..300).for_each(|_| assert_eq!(clients[0].run_command("PING"), "+PONG"));
        let before_kb = get_resident_kb(&server);
        clients.extend((0..400).map(|_| connect_and_ping(&server)));
        server.wait_until_asleep();
        let growth_kb = get_resident_kb(&server).saturating_sub(before_kb);
        assert!(growth_kb < 400 * 4, "400 connections took {growth_kb} KB");
    });
}

fn declared_length_allocates_nothing_and_oversized_inline_request_is_rejected(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.start();
        let (mut other_client, before_kb) = (connect_and_ping(&server), get_resident_kb(&server));
        let incomplete_clients: Vec<Client> = (0..100).map(|_| connect_and_ping(&server)).collect();
        incomplete_clients.iter().for_each(|client| client.write_bytes(b"*2147483647\r\n$536870912\r\nabc"));
        let mut oversized_client = server.connect();
        oversized_client.write_bytes(&[b'a'; 65_537]);
        assert_eq!(oversized_client.read_to_end(), "-ERR Protocol error: too big inline request\r\n");
        server.wait_until_asleep();
        assert_eq!(other_client.get_info_field("connected_clients"), "101");
        assert!(other_client.get_info_field("used_memory").parse::<usize>().unwrap() < 100 << 20);
        assert!(get_resident_kb(&server) < before_kb + 20_000);
    });
}

declare_backend_tests!(
    maxclients_rejects_new_clients_until_one_disconnects,
    descriptor_limit_is_raised_with_maxclients,
    maxclients_stays_within_the_hard_limit_on_descriptors,
    descriptor_exhaustion_rejects_new_clients_without_spinning,
    client_that_does_not_read_is_paused_not_buffered,
    client_that_only_writes_is_closed_at_the_query_buffer_limit,
    idle_server_sleeps_and_idle_connections_use_little_memory,
    declared_length_allocates_nothing_and_oversized_inline_request_is_rejected,
);
