//! Pauses, jobs, scripts, unblocking, disconnects, disk errors, the journal and tracking, all at once.
//!
//! Clients move unique tokens through a queue, and cache counters. The invariants:
//! - A token is in the AOF before its push is acknowledged, and is then delivered once or still queued.
//! - Every token and counter value that a client reads would survive a crash.
//! - A command that gets an error has changed nothing.
//! - Nothing is appended to the AOF between the reply to `CLIENT PAUSE` and `CLIENT UNPAUSE`.
//! - No cache stays stale, no client blocks indefinitely, and the AOF replays to the same data.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use memchr::memmem;
use ringside::transport::DisconnectReason;

use crate::support::cache::{CacheEntry, ClientCache};
use crate::support::dataset::{dump_dataset, restart_from_aof};
use crate::support::disk::MockDisk;
use crate::support::{TestEngine, Value, get_seed_count};

const CLIENT_COUNT: usize = 8;
const ROUND_COUNT: usize = 60;
const STEPS_PER_ROUND: usize = 60;

/// Commands are separated by semicolons. `KEY` is a counter, `TOKEN` a new token and `PEER` a client's id.
const REQUESTS: [&str; 18] = [
    "GET KEY",
    "GET KEY",
    "SCARD union",
    "INCR KEY",
    "RPUSH queue TOKEN",
    "LPOP queue",
    "BLPOP queue 0",
    "BLPOP queue 0.02",
    "WAIT 1 0",
    "CLIENT UNBLOCK PEER",
    "LRANGE queue 0 -1",
    "SADD source mPEER",
    "SUNIONSTORE union source",
    "SORT queue BY nosort STORE copy",
    "MULTI;INCR KEY;CLIENT UNBLOCK PEER;RPUSH queue TOKEN;EXEC",
    "MULTI;LPOP queue;SPOP source;INCR KEY;EXEC",
    "EVAL \"redis.call('incr', KEYS[2]) return redis.call('lpop', KEYS[1])\" 2 queue KEY",
    "EVAL \"redis.call('incr', 'KEY') redis.call('del', 'union') redis.call('rpush', 'queue', 'TOKEN')\" 0",
];

struct PendingRequest {
    text: String,
    token: Option<String>,
    remaining_replies: usize,
}

struct Client {
    name: String,
    id: String,
    cache: ClientCache,
    pending: Option<PendingRequest>,
}

#[derive(Clone, Copy, PartialEq)]
enum PauseState {
    Off,
    Requested,
    /// With the length of the AOF when it was acknowledged.
    Active(usize),
}

struct Simulation {
    server: TestEngine,
    disk: MockDisk,
    rng: Rng,
    clients: Vec<Client>,
    pause: PauseState,
    token_count: usize,
    pushed_tokens: BTreeSet<String>,
    popped_tokens: Vec<String>,
    /// How often each rare event happened, to show that the run reached it.
    event_counts: BTreeMap<&'static str, usize>,
}

fn collect_tokens(value: &Value, tokens: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_tokens(item, tokens)),
        _ => tokens.extend(Some(value.to_string()).filter(|text| text.starts_with("token:"))),
    }
}

impl Simulation {
    fn new(seed: u64) -> Self {
        // The journal is so small that it is often full.
        let (mut server, disk) = match seed % 3 {
            0 => MockDisk::start_server(),
            size_class => MockDisk::start_server_with_journal(128 << (2 * size_class)),
        };
        server.run_transcript("CONFIG SET worker-threshold-us 0");
        let mut simulation = Self {
            server,
            disk,
            rng: Rng::with_seed(seed),
            clients: Vec::new(),
            pause: PauseState::Off,
            token_count: 0,
            pushed_tokens: BTreeSet::new(),
            popped_tokens: Vec::new(),
            event_counts: BTreeMap::new(),
        };
        simulation.clients = (0..CLIENT_COUNT).map(|index| simulation.connect_client(index)).collect();
        simulation
    }

    fn count_event(&mut self, event: &'static str) {
        *self.event_counts.entry(event).or_default() += 1;
    }

    fn connect_client(&mut self, index: usize) -> Client {
        let (name, options) = (index.to_string(), ["", "SLOTS", "BCAST"][index % 3]);
        self.server.release_name(&name);
        self.server.run_transcript(&format!("{name}: HELLO 3 \n {name}: CLIENT TRACKING on {options}"));
        let id = self.server.run_command(&name, "CLIENT ID").to_string();
        Client { name, id, cache: ClientCache::default(), pending: None }
    }

    fn send_request(&mut self, index: usize) {
        self.token_count += 1;
        let (template, token) = (self.rng.choice(REQUESTS).unwrap(), format!("token:{}:", self.token_count));
        let text = template
            .replace("KEYS", "@")
            .replace("KEY", &format!("counter{}", self.rng.u8(..4)))
            .replace('@', "KEYS")
            .replace("TOKEN", &token)
            .replace("PEER", &self.clients[self.rng.usize(..CLIENT_COUNT)].id);
        let client = &mut self.clients[index];
        text.split(';').for_each(|command| self.server.send_command(&client.name, command));
        let (token, remaining_replies) = (text.contains(&token).then_some(token), text.split(';').count());
        client.pending = Some(PendingRequest { text, token, remaining_replies });
    }

    fn has_pending(&self, index: usize, matches: impl Fn(&str) -> bool) -> bool {
        self.clients[index].pending.as_ref().is_some_and(|pending| matches(&pending.text))
    }

    fn run_until_idle(&mut self) {
        // The core thread itself waits for a job on a key that a script did not declare.
        let has_undeclared_keys = |text: &str| text.starts_with("EVAL") && text.ends_with(" 0");
        let is_eager = (0..CLIENT_COUNT).any(|index| self.has_pending(index, has_undeclared_keys));
        self.server.set_workers_eager(is_eager);
        self.server.run_until_idle();
        (0..CLIENT_COUNT).for_each(|index| self.read_replies(index));
        let appended_bytes = self.disk.count_appended_bytes();
        match (self.pause, self.server.take_replies("operator").as_slice()) {
            (PauseState::Requested, [reply]) => {
                assert_eq!(reply.to_string(), "OK");
                self.pause = PauseState::Active(appended_bytes);
                self.count_event("pause");
            }
            (PauseState::Active(expected_bytes), _) => assert_eq!(appended_bytes, expected_bytes),
            _ => {}
        }
    }

    fn read_replies(&mut self, index: usize) {
        for value in self.server.take_replies(&self.clients[index].name) {
            let client = &mut self.clients[index];
            if !client.cache.apply_push(&value) {
                client.pending.as_mut().expect("a reply has a request").remaining_replies -= 1;
                if let Some(request) = client.pending.take_if(|pending| pending.remaining_replies == 0) {
                    self.check_reply(index, request, value);
                }
            }
        }
    }

    fn check_reply(
        &mut self,
        index: usize,
        PendingRequest { text, token, .. }: PendingRequest,
        reply: Value,
    ) {
        self.check_durability(&text, token.clone(), &reply);
        if let Value::Error(message) = &reply {
            assert!(message.contains("MISCONF") || message.starts_with("EXECABORT"), "{text}: {message}");
            self.count_event("disk error");
        } else if let Some(token) = token {
            self.pushed_tokens.insert(token);
        } else if let Some(("GET" | "SCARD", key)) = text.split_once(' ') {
            let (keys, request) = (vec![key.into()], vec![text.clone().into()]);
            self.clients[index].cache.entries.push(CacheEntry { keys, request, reply });
        } else if !text.starts_with("LRANGE") {
            collect_tokens(&reply, &mut self.popped_tokens);
        }
    }

    fn check_durability(&self, text: &str, pushed_token: Option<String>, reply: &Value) {
        let (log, mut tokens) =
            (self.disk.recover_log(), Vec::from_iter(pushed_token.filter(|_| !reply.is_error())));
        collect_tokens(reply, &mut tokens);
        for token in tokens {
            assert!(memmem::rfind(&log, token.as_bytes()).is_some(), "{text}: {token} is not durable");
        }
        if let (Some(("GET" | "INCR", key)), Ok(count)) = (text.split_once(' '), reply.to_string().parse()) {
            assert!(memmem::find_iter(&log, key).count() >= count, "{text}: {count} is not durable");
        }
    }

    /// Only a reply that waits for the disk could be lost, so the disk catches up first.
    fn disconnect_blocked_client(&mut self, index: usize) {
        self.disk.set_failing(false);
        self.disk.write_log();
        self.run_until_idle();
        let has_written_all = self.disk.count_appended_bytes() == self.disk.recover_log().len();
        if has_written_all && self.has_pending(index, |text| text == "BLPOP queue 0") {
            self.server.set_workers_eager(false);
            self.server.disconnect_client(&self.clients[index].name, DisconnectReason::EndOfStream);
            self.clients[index] = self.connect_client(index);
            self.count_event("disconnect");
        }
    }

    fn toggle_pause(&mut self) {
        let (command, next_state) = match self.pause {
            PauseState::Off => ("CLIENT PAUSE 1000000 WRITE", PauseState::Requested),
            PauseState::Requested => return,
            PauseState::Active(_) => ("CLIENT UNPAUSE", PauseState::Off),
        };
        self.server.send_command("operator", command);
        self.pause = next_state;
    }

    fn run_step(&mut self) {
        let index = self.rng.usize(..CLIENT_COUNT);
        match self.rng.u8(..40) {
            0 | 1 => self.toggle_pause(),
            2 | 3 => self.disk.set_failing(self.rng.u8(..3) == 0),
            4 | 5 => self.disconnect_blocked_client(index),
            6 | 7 => self.server.advance_clock_ms(15),
            8..14 => _ = self.server.run_job(self.rng.usize(..)),
            14..20 => self.disk.write_log(),
            // Several requests in one iteration produce more interleavings.
            _ => {
                for index in (index..CLIENT_COUNT).take(3) {
                    if self.clients[index].pending.is_none() {
                        self.send_request(index);
                    }
                }
            }
        }
        self.run_until_idle();
    }

    fn finish_pending_requests(&mut self) {
        self.server.are_workers_stalled = false;
        self.disk.set_failing(false);
        for _ in 0..4 {
            if self.pause != PauseState::Off {
                self.toggle_pause();
            }
            self.run_until_idle();
            for Client { id, .. } in &self.clients {
                self.server.send_command("unblocker", &format!("CLIENT UNBLOCK {id}"));
            }
            self.disk.write_log();
            self.run_until_idle();
        }
        let pending: Vec<_> =
            self.clients.iter().filter_map(|client| Some(&client.pending.as_ref()?.text)).collect();
        assert!(pending.is_empty(), "{pending:?} never finished");
    }

    fn check_invariants(&mut self) {
        let mut tokens = self.popped_tokens.clone();
        collect_tokens(&self.server.run_command("audit", "LRANGE queue 0 -1"), &mut tokens);
        tokens.sort();
        assert!(tokens.iter().eq(&self.pushed_tokens), "tokens were lost, repeated or pushed with an error");
        for CacheEntry { request, reply, .. } in self.clients.iter().flat_map(|client| &client.cache.entries)
        {
            let command = str::from_utf8(&request[0]).unwrap();
            assert_eq!(self.server.run_command("audit", command), *reply, "{command} is stale");
        }
        assert_eq!(
            dump_dataset(&mut self.server),
            dump_dataset(&mut restart_from_aof(&self.disk.recover_log(), 0))
        );
        self.server.run_transcript("audit: SELECT 0");
    }
}

#[test]
fn combined_features_lose_no_data_and_leave_no_stale_cache() {
    for seed in 0..get_seed_count(10) {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..ROUND_COUNT {
            simulation.server.are_workers_stalled = true;
            (0..STEPS_PER_ROUND).for_each(|_| simulation.run_step());
            simulation.finish_pending_requests();
            simulation.check_invariants();
        }
        assert!(simulation.event_counts.keys().eq(&["disconnect", "disk error", "pause"]));
        assert!(simulation.server.get_info_number("worker_key_lock_retries") > 10);
    }
}
