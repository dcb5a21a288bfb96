//! Measures the core thread's time per command without sockets, which is its load when I/O threads do all the I/O.
//!
//! `cargo run --release --example engine_time`. docs/benchmarking.md has the results.

use std::io;
use std::time::{Duration, Instant};

use ringside::background::{create_freer, create_workers};
use ringside::config::Config;
use ringside::engine::{Engine, Environment};
use ringside::resp::Chunk;
use ringside::sys::alloc;
use ringside::sys::cached_clock::SystemClock;
use ringside::transport::{Action, Address, ConnectionId, Event, Inbound, Network, Outbound, Peer};

const KEY_COUNT: usize = 3_000_000;
/// About as many as one `io_uring_enter` reports.
const CONNECTION_COUNT: u32 = 20;
const ROUND_COUNT: usize = 15;

/// Replaces an I/O thread, and measures its own time so that it can be subtracted.
struct MockNetwork {
    request: Vec<Vec<u8>>,
    pipeline_depth: usize,
    next_key: Box<dyn FnMut() -> usize>,
    is_connected: bool,
    exchange_time: Duration,
}

impl Network for MockNetwork {
    fn exchange(
        &mut self,
        outbound: &mut Outbound,
        inbound: &mut Inbound,
        _: Option<Duration>,
    ) -> io::Result<()> {
        let start_time = Instant::now();
        for (connection, action) in outbound.actions.drain(..) {
            let Action::Send(Chunk::Owned(reply)) = action else { panic!("unexpected: {action:?}") };
            assert!(reply.starts_with(b"+OK") || reply.starts_with(b"$32"), "{}", reply.escape_ascii());
            inbound.events.push(Event::Sent { connection, bytes: reply.len() });
            inbound.spare_buffers.push(reply);
        }
        for connection in (1..=CONNECTION_COUNT).map(|index| ConnectionId { index, generation: 0 }) {
            if !self.is_connected {
                let address = Address::Unix(String::new());
                let peer = Peer { remote: address.clone(), local: address, descriptor: -1 };
                inbound.events.push(Event::Connected(connection, Box::new(peer)));
            }
            let first_index = inbound.batch.len();
            for _ in 0..self.pipeline_depth {
                self.request[1] = format!("key:{:012}", (self.next_key)() % KEY_COUNT).into();
                inbound.batch.push_args(&self.request);
            }
            inbound.events.push(Event::Received {
                connection,
                bytes: 0,
                requests: first_index..inbound.batch.len(),
            });
        }
        inbound.resolved.extend(&inbound.batch);
        self.is_connected = true;
        self.exchange_time += start_time.elapsed();
        Ok(())
    }
}

/// Runs about `command_count` commands, and returns the engine's nanoseconds per command.
fn measure_command_ns(engine: &mut Engine, network: &mut MockNetwork, command_count: usize) -> f64 {
    let (commands_per_iteration, start_time) =
        (network.pipeline_depth * CONNECTION_COUNT as usize, Instant::now());
    let iteration_count = command_count.div_ceil(commands_per_iteration);
    network.exchange_time = Duration::ZERO;
    (0..iteration_count)
        .for_each(|_| _ = engine.run_iteration(network).expect("the mock network does not fail"));
    (start_time.elapsed() - network.exchange_time).as_nanos() as f64
        / (iteration_count * commands_per_iteration) as f64
}

fn main() {
    alloc::configure_allocator();
    let ((freer, _freer_thread), (workers, _worker_thread)) =
        (create_freer(Box::new(|| {})), create_workers(Box::new(|| {})));
    let environment = Environment::new(Box::new(SystemClock), freer, workers, alloc::get_used_bytes);
    let mut engine = Engine::new(Config::default(), environment);

    let (get, set) = (vec![b"GET".into(), vec![]], vec![b"SET".into(), vec![], vec![b'x'; 32]]);
    let mut keys = 0..;
    let next_key = Box::new(move || keys.next().unwrap_or_default());
    let mut network = MockNetwork {
        request: set.clone(),
        pipeline_depth: 64,
        next_key,
        is_connected: false,
        exchange_time: Duration::ZERO,
    };
    measure_command_ns(&mut engine, &mut network, KEY_COUNT);

    network.next_key = Box::new(|| fastrand::usize(..));
    for (pipeline_depth, request) in [(1, &get), (1, &set), (64, &get), (64, &set)] {
        (network.pipeline_depth, network.request) = (pipeline_depth, request.clone());
        let mut times_ns = [(); ROUND_COUNT].map(|()| measure_command_ns(&mut engine, &mut network, 200_000));
        times_ns.sort_by(f64::total_cmp);
        let (name, [min_ns, median_ns, max_ns]) =
            (request[0].escape_ascii(), [0, ROUND_COUNT / 2, ROUND_COUNT - 1].map(|index| times_ns[index]));
        println!("{name}, pipeline {pipeline_depth}: {median_ns:.0} ns ({min_ns:.0} to {max_ns:.0})");
    }
}
