//! After every step, every cached reply is either still correct or has been invalidated.

use ringside::command_api::flags::BLOCKING;
use std::collections::BTreeSet;

use ringside::command_api::RegisteredCommand;
use ringside::resp::Batch;
use ringside::tracking::KeyDigest;
use ringside::transport::DisconnectReason;

use super::requests::{Args, COLLIDING_KEYS, RequestGenerator, send_requests};
use crate::support::cache::{CacheEntry, ClientCache, parse_invalidation};
use crate::support::{TestEngine, Value};

/// For each cache: the protocol of its invalidation target, and the tracking options of the connection that fills it.
const MODES: [(u8, &str); 10] = [
    (3, ""),
    (3, "SLOTS"),
    (3, "OPTIN"),
    (3, "OPTOUT NOLOOP"),
    (3, "BCAST"),
    (3, "BCAST NOLOOP PREFIX s PREFIX h"),
    (3, "REDIRECT"),
    (3, "REDIRECT NOLOOP SLOTS"),
    (2, "REDIRECT"),
    (2, "REDIRECT BCAST"),
];

struct CachingClient {
    target: String,
    /// The connection that reads: the target itself, unless it redirects.
    source: String,
    options: &'static str,
    cache: ClientCache,
}

/// An injected fault between the server and the client. It returns whether a push is lost.
type Fault = fn(&Value) -> bool;

pub struct Simulation {
    pub server: TestEngine,
    requests: RequestGenerator,
    clients: Vec<CachingClient>,
    fault: Fault,
    cached_commands: BTreeSet<&'static str>,
}

fn list_keys(command: &RegisteredCommand, args: &Args) -> Args {
    let (mut batch, mut keys) = (Batch::default(), Vec::new());
    batch.push_args(args);
    command.keys.positions.for_each(batch.get(0), usize::MAX, |_, key| keys.push(key.to_vec()));
    keys
}

impl Simulation {
    pub fn new(mut server: TestEngine, seed: u64, fault: Fault) -> Self {
        server.run_transcript(
            "observer: HELLO 3 \n CONFIG SET tracking-table-max-keys 8 maxmemory-policy allkeys-random",
        );
        let requests = RequestGenerator::new(&mut server, seed);
        let mut simulation =
            Self { server, requests, clients: Vec::new(), fault, cached_commands: BTreeSet::new() };
        for (index, (protocol, options)) in MODES.into_iter().enumerate() {
            let target = format!("T{index}");
            let source = if options.contains("REDIRECT") { format!("S{index}") } else { target.clone() };
            simulation.server.run_command(
                &target,
                if protocol == 3 { "HELLO 3" } else { "SUBSCRIBE __redis__:invalidate" },
            );
            simulation.clients.push(CachingClient { target, source, options, cache: ClientCache::default() });
            simulation.connect_source(index);
        }
        simulation
    }

    fn connect_source(&mut self, index: usize) {
        let CachingClient { target, source, options, .. } = &self.clients[index];
        let options = options.replace("REDIRECT", &format!("REDIRECT ${target}"));
        self.server.run_transcript(&format!("{source}: HELLO 3 \n {source}: CLIENT TRACKING on {options}"));
    }

    /// Reads and caches, alone or in a transaction with a write after it.
    fn read_and_cache(&mut self, index: usize) {
        let (command, args) = self.requests.generate_request(RegisteredCommand::is_cacheable);
        let write = (self.requests.rng.u8(..5) == 0)
            .then(|| self.requests.generate_request(|command| !command.is_cacheable()));
        let (client, server) = (&mut self.clients[index], &mut self.server);
        let CachingClient { source, target, options, cache } = client;
        let keys = list_keys(command, &args);
        let is_tracked =
            |key: &Vec<u8>| !options.contains("PREFIX") || key.starts_with(b"s") || key.starts_with(b"h");
        let is_cacheable = keys.iter().all(is_tracked) && !(options.contains("NOLOOP") && write.is_some());
        if options.contains("OPTIN") {
            server.send_command(source, "CLIENT CACHING yes");
        }
        let is_standalone = write.is_none() && !command.has_flag(BLOCKING);
        send_requests(
            server,
            source,
            is_standalone,
            [Some(&args), write.as_ref().map(|(_, args)| args)].into_iter().flatten(),
        );
        server.run_until_idle();
        if options.contains("NOLOOP") && write.is_some() {
            // With `NOLOOP` the client gets no invalidation for its own writes, so it must drop its entries itself.
            cache.entries.clear();
        }
        // With a redirect the push and the reply race. A client that cannot order them applies the push last.
        let mut received = server.take_replies(source);
        let reply_index = received.iter().rposition(|value| !matches!(value, Value::Push(_))).unwrap();
        received.extend(server.take_replies(target));
        for (value_index, value) in received.iter().enumerate().filter(|(_, value)| !(self.fault)(value)) {
            let reply = (value_index == reply_index)
                .then(|| if is_standalone || value.is_error() { value } else { &value.get_items()[0] });
            match reply.filter(|reply| is_cacheable && !reply.is_error()) {
                Some(reply) => {
                    self.cached_commands.insert(command.full_name);
                    cache.entries.push(CacheEntry {
                        keys: keys.clone(),
                        request: args.clone(),
                        reply: reply.clone(),
                    });
                }
                None => {
                    cache.apply_push(value);
                }
            }
        }
    }

    /// Queues an operation that may change a cached reply. The next iteration runs it.
    fn apply_random_change(&mut self) {
        let (server, rng) = (&mut self.server, &mut self.requests.rng);
        match rng.u8(..100) {
            0..3 => {
                let ms = *rng.choice(&[3, 30, 1100]).unwrap();
                server.run_for_ms(ms);
                self.requests.elapsed_ms += ms;
            }
            3 if rng.u8(..4) == 0 => {
                server.run_transcript("CONFIG SET maxmemory 1 \n CONFIG SET maxmemory 0");
            }
            4 => {
                let index = rng.usize(..MODES.len());
                let CachingClient { source, target, .. } = &self.clients[index];
                if source != target {
                    server.disconnect_client(source, DisconnectReason::SocketError);
                    server.release_name(source);
                    self.connect_source(index);
                }
            }
            _ => {
                let (command, args) = self.requests.generate_request(|command| !command.is_cacheable());
                send_requests(server, "W", !command.has_flag(BLOCKING), [&args]);
                // A job changes nothing until it is done.
                server.run_iteration();
                server.run_job(0);
            }
        }
    }

    /// Pings each target in the same iteration as the change, and applies only the pushes that precede the reply.
    fn check_caches(&mut self) -> Result<(), String> {
        self.clients.iter().for_each(|client| self.server.send_command(&client.target, "PING"));
        self.server.run_until_idle();
        self.server.take_replies("W");
        for CachingClient { target, options, cache, .. } in &mut self.clients {
            let mut received =
                self.server.take_replies(target).into_iter().filter(|value| !(self.fault)(value));
            received.by_ref().take_while(|value| cache.apply_push(value)).count();
            cache.entries.drain(..cache.entries.len().saturating_sub(6));
            self.server.send_command("observer", "MULTI");
            cache.entries.iter().for_each(|entry| self.server.send_args("observer", &entry.request));
            let current_replies = self.server.run_command("observer", "EXEC");
            for (entry, current_reply) in cache
                .entries
                .iter()
                .zip(current_replies.get_items())
                .filter(|(entry, current_reply)| entry.reply != **current_reply)
            {
                let request = String::from_utf8_lossy(&entry.request.join(&b' ')).into_owned();
                // A read can itself write, as PFCOUNT does. That invalidation is pushed after the ping.
                if !self.server.get_socket(target).unread.is_empty() {
                    continue;
                }
                return Err(format!(
                    "[{options}] kept {} for {request}, which is now {current_reply}",
                    entry.reply
                ));
            }
            received.filter(|value| cache.apply_push(value)).count();
        }
        Ok(())
    }

    pub fn run_steps(&mut self, step_count: usize) -> Result<(), String> {
        for step in 0..step_count {
            let index = self.requests.rng.usize(..MODES.len());
            self.read_and_cache(index);
            self.apply_random_change();
            self.check_caches().map_err(|stale| format!("step {step}: {stale}"))?;
        }
        Ok(())
    }
}

#[test]
fn no_cached_reply_becomes_stale() {
    assert_eq!(
        KeyDigest::from_key(COLLIDING_KEYS[0].as_bytes()).get_slot(),
        KeyDigest::from_key(COLLIDING_KEYS[1].as_bytes()).get_slot()
    );
    let mut never_cached: BTreeSet<_> = ringside::engine::load_command_table()
        .list_all()
        .filter(|c| c.is_on_data() && c.is_cacheable())
        .map(|c| c.full_name)
        .collect();
    for seed in 0..crate::support::get_seed_count(3) {
        let mut simulation = Simulation::new(TestEngine::default(), seed, |_| false);
        if seed % 2 == 1 {
            simulation.server.run_transcript("CONFIG SET worker-threshold-us 0");
        }
        assert_eq!(simulation.run_steps(4000), Ok(()), "seed {seed}");
        never_cached.retain(|name| !simulation.cached_commands.contains(name));
    }
    assert!(never_cached.is_empty(), "no request for these ever succeeded: {never_cached:?}");
}

#[test]
fn simulation_detects_an_injected_fault() {
    let loses_flushes: Fault = |push| parse_invalidation(push) == Some(&Value::Null);
    let loses_colliding_key: Fault =
        |push| parse_invalidation(push).is_some_and(|list| list.to_string().contains(COLLIDING_KEYS[1]));
    for fault in [loses_flushes, loses_colliding_key] {
        assert!(Simulation::new(TestEngine::default(), 0, fault).run_steps(4000).is_err());
    }
}
