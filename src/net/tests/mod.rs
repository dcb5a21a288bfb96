//! Tests the [`Network`](crate::transport::Network) contract on real sockets, with rings small enough to overflow.

mod harness;

use std::io::Write;
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use rustix::net::sockopt;

use super::{RECEIVE_BUDGET_BYTES, ReactorTuning};
use crate::config::IoBackend;
use crate::resp::{Chunk, ProtocolError};
use crate::sys::descriptors::duplicate_descriptor;
use crate::transport::{Action, DisconnectReason};
use harness::{TestHarness, get_default_tuning, run_on_backend, run_with_thread_count, write_nonblocking};

/// More than the kernel buffers for a peer that does not read.
const UNSENDABLE_BYTES: usize = 16 << 20;

fn generate_random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// Inline requests that count up from zero.
fn generate_numbered_requests(count: usize) -> (Vec<String>, Vec<u8>) {
    let requests: Vec<String> = (0..count).map(|number| format!("ECHO {number:0100}")).collect();
    let stream = requests.join("\r\n") + "\r\n";
    (requests, stream.into_bytes())
}

/// Many clients each write a burst before the network is polled, and all of it must arrive in order.
fn check_concurrent_bursts(mut harness: TestHarness) {
    let (requests, stream) = generate_numbered_requests(400);
    let mut clients: Vec<_> = (0..40).map(|_| harness.open_tcp_client()).collect();
    let ids: Vec<_> = clients.iter().map(|_| harness.wait_for_connection()).collect();
    let written: Vec<usize> = clients.iter_mut().map(|client| write_nonblocking(client, &stream)).collect();
    for ((client, written), &id) in clients.iter_mut().zip(written).zip(&ids) {
        harness.write_all(client, &stream[written..]);
        harness.queue_output(id, b"done");
    }
    harness.poll_until(|harness| ids.iter().all(|id| harness.observed[id].received_bytes == stream.len()));
    harness.run_until_idle();
    for (client, id) in clients.iter_mut().zip(ids) {
        assert!(harness.observed[&id].requests == requests);
        harness.queue_action(id, Action::Close);
        assert_eq!(harness.read_to_end(client), b"done");
    }
}

fn no_data_is_lost_when_receive_buffers_are_exhausted(backend: IoBackend) {
    run_on_backend(
        backend,
        ReactorTuning { receive_buffer_count: 2, ..get_default_tuning() },
        check_concurrent_bursts,
    );
}

fn no_data_is_lost_when_both_ring_queues_overflow(backend: IoBackend) {
    run_on_backend(
        backend,
        ReactorTuning { submission_entries: 2, completion_entries: 4, ..get_default_tuning() },
        check_concurrent_bursts,
    );
}

fn flooding_clients_do_not_starve_others_of_buffers(backend: IoBackend) {
    run_with_thread_count(
        backend,
        ReactorTuning { receive_buffer_count: 2, ..get_default_tuning() },
        1,
        |mut harness| {
            let (_, flood) = generate_numbered_requests(2000);
            let mut flooders: Vec<_> = (0..4).map(|_| harness.connect().0).collect();
            let (mut low_rate_client, id) = harness.connect();
            for iteration in 0..30 {
                flooders.iter_mut().for_each(|flooder| _ = write_nonblocking(flooder, &flood));
                if iteration == 10 {
                    low_rate_client.write_all(b"PING\r\n").unwrap();
                }
                harness.run_iteration(Some(Duration::from_millis(10)));
            }
            assert_eq!(harness.observed[&id].requests, ["PING"]);
        },
    );
}

fn flooding_client_is_limited_to_its_budget_per_iteration(backend: IoBackend) {
    run_with_thread_count(backend, get_default_tuning(), 1, |mut harness| {
        let (_, flood) = generate_numbered_requests(20_000);
        let (mut client, id) = harness.connect();
        for iteration in 0..40 {
            write_nonblocking(&mut client, &flood);
            harness.run_iteration(Some(Duration::ZERO));
            // Linux 6.1 cannot limit the first burst.
            if iteration < 10 {
                harness.observed.get_mut(&id).unwrap().max_bytes_per_iteration = 0;
            }
        }
        let max_bytes = harness.observed[&id].max_bytes_per_iteration;
        assert!((1..=2 * RECEIVE_BUDGET_BYTES).contains(&max_bytes), "{max_bytes}");
    });
}

fn paused_connection_receives_nothing_until_resumed(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        let (mut client, id) = harness.connect();
        harness.run_until_idle();
        harness.queue_action(id, Action::Pause);
        harness.run_until_idle();
        client.write_all(b"PING\r\n").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        harness.queue_output(id, b"output still flows");
        harness.poll_until(|harness| harness.observed[&id].sent_bytes > 0);
        harness.run_until_idle();
        assert_eq!((harness.observed[&id].received_bytes, harness.observed[&id].sent_bytes), (0, 18));

        harness.queue_action(id, Action::Resume);
        harness.poll_until(|harness| {
            harness.observed[&id].disconnect_reasons == [DisconnectReason::EndOfStream]
        });
        assert_eq!(harness.observed[&id].requests, ["PING"]);
    });
}

fn pausing_mid_stream_loses_no_data(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        let (requests, stream) = generate_numbered_requests(20_000);
        let (mut client, id) = harness.connect();
        let (mut written, mut rng) = (0, fastrand::Rng::with_seed(2));
        harness.poll_until(|harness| {
            written += write_nonblocking(
                &mut client,
                &stream[written..stream.len().min(written + rng.usize(..40_000))],
            );
            harness.queue_action(id, if rng.bool() { Action::Pause } else { Action::Resume });
            harness.observed[&id].received_bytes == stream.len()
        });
        assert!(harness.observed[&id].requests == requests);
    });
}

fn partial_sends_preserve_order_and_do_not_block_input(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        let output = bytes::Bytes::from(generate_random_bytes(UNSENDABLE_BYTES));
        let (mut client, id) = harness.connect();
        let (mut rest, mut rng) = (output.clone(), fastrand::Rng::with_seed(3));
        while !rest.is_empty() {
            let max_len = 1 << rng.usize(1..21);
            let chunk = rest.split_to(rng.usize(1..max_len).min(rest.len()));
            harness.queue_action(
                id,
                Action::Send(if rng.bool() { Chunk::Shared(chunk) } else { Chunk::Owned(chunk.into()) }),
            );
            harness.run_iteration(Some(Duration::ZERO));
        }
        harness.run_until_idle();
        assert!(harness.observed[&id].sent_bytes < output.len());

        client.write_all(b"PING\r\n").unwrap();
        harness.poll_until(|harness| harness.observed[&id].requests == ["PING"]);
        harness.queue_action(id, Action::Close);
        assert!(harness.read_to_end(&mut client) == output);
        harness.poll_until(|harness| harness.is_empty());
    });
}

fn index_is_reused_only_after_in_flight_io_completes(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        let output = bytes::Bytes::from(vec![b'x'; UNSENDABLE_BYTES]);
        for _ in 0..3 {
            let (mut stalled_client, old) = harness.connect_unix();
            harness.queue_action(old, Action::Send(Chunk::Shared(output.clone())));
            harness.run_until_idle();
            stalled_client.write_all(b"LATE\r\n").unwrap();
            harness.queue_action(old, Action::Abort);
            harness.poll_until(|harness| harness.is_empty());
            assert!(output.is_unique());

            let (mut client, new) = harness.connect();
            assert_eq!(new.index, old.index);
            harness.queue_output(old, b"for the old one");
            harness.queue_action(old, Action::Abort);
            harness.queue_output(new, b"for the new one");
            harness.queue_action(new, Action::Close);
            assert_eq!(harness.read_to_end(&mut client), b"for the new one");
        }
    });
}

fn closing_connection_times_out_if_peer_does_not_read(backend: IoBackend) {
    run_on_backend(
        backend,
        ReactorTuning { close_timeout: Duration::from_millis(30), ..get_default_tuning() },
        |mut harness| {
            let (mut client, id) = harness.connect_unix();
            harness.run_until_idle();
            harness.queue_output(id, &vec![0; UNSENDABLE_BYTES]);
            harness.queue_action(id, Action::Close);
            harness.poll_until(|harness| harness.is_empty());
            assert!(harness.read_to_end(&mut client).len() < UNSENDABLE_BYTES);
        },
    );
}

fn half_closed_peer_receives_its_replies(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        let (mut client, id) = harness.connect_unix();
        harness.run_until_idle();
        client.write_all(b"PING\r\n").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        harness.wait_for_disconnect(id);
        assert_eq!(harness.observed[&id].requests, ["PING"]);
        assert_eq!(harness.observed[&id].disconnect_reasons, [DisconnectReason::EndOfStream]);
        harness.queue_output(id, b"+PONG\r\n");
        harness.queue_action(id, Action::Close);
        assert_eq!(harness.read_to_end(&mut client), b"+PONG\r\n");
    });
}

fn reset_is_reported_once_without_spinning(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        let (client, id) = harness.connect();
        harness.queue_output(id, &vec![0; UNSENDABLE_BYTES]);
        harness.run_until_idle();
        drop(client);
        harness.poll_until(|harness| {
            harness.observed[&id].disconnect_reasons.contains(&DisconnectReason::SocketError)
        });
        harness.queue_output(id, b"more");
        harness.run_until_idle();
        assert_eq!(
            harness.observed[&id]
                .disconnect_reasons
                .iter()
                .filter(|&&reason| reason == DisconnectReason::SocketError)
                .count(),
            1
        );
        harness.queue_action(id, Action::Close);
        harness.poll_until(|harness| harness.is_empty());
    });
}

fn input_after_a_malformed_request_is_discarded(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        let (mut client, id) = harness.connect();
        harness.apply_settings(1, 0);
        harness.write_all(&mut client, b"PING\r\n*1\r\n$1001\r\n");
        harness.write_all(&mut client, &b"PING\r\n".repeat(UNSENDABLE_BYTES / 6));
        harness.wait_for_disconnect(id);
        assert_eq!(harness.observed[&id].requests, ["PING"]);
        assert_eq!(
            harness.observed[&id].disconnect_reasons,
            [DisconnectReason::Malformed(ProtocolError::InvalidLength)]
        );
    });
}

fn maxclients_can_grow_past_the_file_table(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        let _clients: Vec<_> = (0..TestHarness::MAX_CLIENTS).map(|_| harness.connect()).collect();
        assert_eq!(
            harness.read_to_end(&mut harness.open_tcp_client()),
            b"-ERR max number of clients reached\r\n"
        );
        harness.poll_until(|harness| harness.rejected_count == 1);

        harness.apply_settings(TestHarness::MAX_CLIENTS + 1, 0);
        let (mut client, id) = harness.connect();
        client.write_all(b"PING\r\n").unwrap();
        harness.poll_until(|harness| harness.observed[&id].requests == ["PING"]);
        harness.queue_output(id, b"+PONG\r\n");
        harness.queue_action(id, Action::Close);
        assert_eq!(harness.read_to_end(&mut client), b"+PONG\r\n");
    });
}

fn connections_inherit_nodelay_and_the_current_keepalive(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        for (setting, expected) in [(1, Some(1)), (0, None), (1 << 30, Some(32767))] {
            harness.apply_settings(TestHarness::MAX_CLIENTS, setting);
            // An I/O thread applies the setting asynchronously.
            harness.poll_until(|harness| {
                let (_client, id) = harness.connect();
                let descriptor = duplicate_descriptor(harness.observed[&id].descriptor).unwrap();
                let socket = socket2::SockRef::from(&descriptor);
                assert!(socket.tcp_nodelay().unwrap());
                socket.keepalive().unwrap().then(|| sockopt::tcp_keepidle(&descriptor).unwrap().as_secs())
                    == expected
            });
        }
    });
}

fn wakeup_is_never_lost(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        harness.waker.wake();
        assert_eq!(harness.run_iteration(None), 0);

        // Each round ends only if its wake-up is delivered, whether it happens before or during the sleep.
        let (request_sender, request_receiver) = crossbeam_channel::unbounded();
        let (reply_sender, reply_receiver) = crossbeam_channel::unbounded();
        let waker = harness.waker.clone();
        thread::spawn(move || {
            request_receiver.iter().for_each(|()| _ = reply_sender.send(()).map(|()| waker.wake()))
        });
        for _ in 0..500 {
            request_sender.send(()).unwrap();
            while reply_receiver.try_recv().is_err() {
                harness.run_iteration(None);
            }
        }
        harness.run_until_idle();
    });
}

fn shutdown_flushes_output_and_releases_the_port(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        let (mut reader, reader_id) = harness.connect();
        let (_stalled_client, stalled_id) = harness.connect_unix();
        harness.queue_output(stalled_id, &vec![0; UNSENDABLE_BYTES]);
        harness.queue_output(reader_id, b"goodbye");
        harness.run_iteration(Some(Duration::ZERO));
        drop(harness);

        super::Listener::bind_tcp(reader.peer_addr().unwrap(), 1).unwrap();
        reader.set_nonblocking(false).unwrap();
        assert_eq!(std::io::read_to_string(&mut reader).unwrap(), "goodbye");
    });
}

fn no_data_is_lost_with_sqpoll(backend: IoBackend) {
    let tuning = ReactorTuning {
        sqpoll_idle_ms: 1,
        submission_entries: 8,
        receive_buffer_count: 8,
        ..get_default_tuning()
    };
    run_on_backend(backend, tuning, check_concurrent_bursts);
}

fn connections_stay_balanced_across_io_threads(backend: IoBackend) {
    run_with_thread_count(backend, get_default_tuning(), 4, |mut harness| {
        let clients: Vec<_> = (0..9).map(|_| harness.connect()).collect();
        harness.poll_until(|harness| harness.get_socket_counts() == [3, 3, 3]);
        clients.iter().step_by(3).for_each(|(_, id)| harness.queue_action(*id, Action::Abort));
        harness.poll_until(|harness| harness.get_socket_counts() == [0, 3, 3]);
        let _new_clients: Vec<_> = (0..3).map(|_| harness.connect()).collect();
        harness.poll_until(|harness| harness.get_socket_counts() == [3, 3, 3]);
    });
}

fn stalled_core_thread_applies_back_pressure(backend: IoBackend) {
    run_with_thread_count(backend, get_default_tuning(), 2, |mut harness| {
        let (requests, stream) = generate_numbered_requests(UNSENDABLE_BYTES / 100);
        let (mut client, id) = harness.connect_unix();
        harness.run_until_idle();
        let (mut written, mut blocked_write_count) = (0, 0);
        while blocked_write_count < 50 {
            let bytes = write_nonblocking(&mut client, &stream[written..]);
            (written, blocked_write_count) =
                (written + bytes, if bytes == 0 { blocked_write_count + 1 } else { 0 });
            thread::sleep(Duration::from_millis(1));
        }
        assert!(written < 4 << 20, "{written}");
        harness.write_all(&mut client, &stream[written..]);
        harness.poll_until(|harness| harness.observed[&id].received_bytes == stream.len());
        assert!(harness.observed[&id].requests == requests);
    });
}

/// Linux 6.1 to 6.12 keep a fixed file open while any older request is pending. `scripts/test-kernels` runs this there.
fn closed_socket_is_released_while_another_connection_is_receiving(backend: IoBackend) {
    run_on_backend(backend, get_default_tuning(), |mut harness| {
        // One for each I/O thread.
        let _idle_clients = [harness.connect(), harness.connect()];
        for action in [Action::Close, Action::Abort] {
            let (mut client, id) = harness.connect();
            harness.run_until_idle();
            harness.queue_action(id, action);
            assert_eq!(harness.read_to_end(&mut client), b"");
            // A socket that is only shut down for writing would still accept data.
            harness.poll_until(|_| client.write(b"x").is_err());
        }
    });
}

/// Declares two tests for each listed function. On a host without io_uring, `cargo test -- --skip io_uring::` skips the second.
macro_rules! declare_backend_tests {
    ($($name:ident),+ $(,)?) => {
        mod epoll {
            $(#[test] fn $name() { super::$name(super::IoBackend::Epoll); })+
        }
        mod io_uring {
            $(#[test] fn $name() { super::$name(super::IoBackend::Uring); })+
        }
    };
}

declare_backend_tests!(
    no_data_is_lost_when_receive_buffers_are_exhausted,
    no_data_is_lost_when_both_ring_queues_overflow,
    flooding_clients_do_not_starve_others_of_buffers,
    flooding_client_is_limited_to_its_budget_per_iteration,
    paused_connection_receives_nothing_until_resumed,
    pausing_mid_stream_loses_no_data,
    partial_sends_preserve_order_and_do_not_block_input,
    index_is_reused_only_after_in_flight_io_completes,
    closing_connection_times_out_if_peer_does_not_read,
    half_closed_peer_receives_its_replies,
    reset_is_reported_once_without_spinning,
    input_after_a_malformed_request_is_discarded,
    maxclients_can_grow_past_the_file_table,
    connections_inherit_nodelay_and_the_current_keepalive,
    wakeup_is_never_lost,
    shutdown_flushes_output_and_releases_the_port,
    no_data_is_lost_with_sqpoll,
    connections_stay_balanced_across_io_threads,
    stalled_core_thread_applies_back_pressure,
    closed_socket_is_released_while_another_connection_is_receiving,
);
