//! Runs a slow command on a worker.
//!
//! The worker builds a private keyspace from the exported values, and runs the ordinary handler on it.

use std::time::Instant;

use fastrand::Rng;

use crate::command_api::{
    Args, CommandEffects, CommandError, EarlyExit, ExecutionBudget, Handler, IoJob, RegisteredCommand,
    run_data_handler,
};
use crate::config::Config;
use crate::keyspace::{
    AccessOptions, Boxed, Database, DetachedValue, EventClass, KeyChange, Keyspace, KeyspaceEvent,
    KeyspaceObserver, NoopObserver,
};
use crate::resp::{Batch, Protocol, ReplyBuffer};
use crate::table::Key;

pub struct JobKey {
    pub database: usize,
    pub key: Vec<u8>,
    pub is_exclusive: bool,
    /// `None` if the key does not exist.
    pub value: Option<DetachedValue>,
    pub has_changed: bool,
}

pub struct JobInput {
    pub command: &'static RegisteredCommand,
    pub request: Batch,
    pub database: usize,
    /// Sorted by database and then by key.
    pub keys: Vec<JobKey>,
    pub now_ms: u64,
    pub defers_expired_deletion: bool,
    pub access: AccessOptions,
    pub protocol: Protocol,
    pub config: Config,
    pub seed: u64,
    pub records_effects: bool,
}

#[derive(Default)]
pub struct JobResult {
    pub reply: ReplyBuffer,
    pub error: Option<CommandError>,
    /// The keys that the job could write, with their new values.
    pub exclusive_keys: Vec<JobKey>,
    pub events: Vec<(usize, Vec<u8>, KeyspaceEvent)>,
    pub effects: CommandEffects,
    pub duration_ns: u64,
    /// What the job allocated, less what it freed.
    pub allocated_bytes: isize,
}

impl JobResult {
    pub fn from_io_job(job: IoJob, protocol: Protocol) -> Self {
        let (start, mut reply) = (Instant::now(), ReplyBuffer::new(protocol));
        job(&mut reply);
        Self { reply, duration_ns: start.elapsed().as_nanos() as u64, ..Self::default() }
    }
}

impl JobInput {
    pub fn run_job(mut self) -> JobResult {
        let Handler::Data(handler) = self.command.handler else {
            unreachable!("only a command on data has a cost")
        };
        let (start, request, now_ms) = (Instant::now(), self.request.get(0), self.now_ms);
        let mut keyspace = Keyspace::new(1 + self.keys.last().map_or(self.database, |last| last.database));
        keyspace.defers_expired_deletion = self.defers_expired_deletion;
        for JobKey { database, key, value, .. } in &mut self.keys {
            if let Some(value) = value.take() {
                keyspace
                    .open_db(*database, &mut NoopObserver, now_ms, AccessOptions::default())
                    .insert_job_value(Key::new(key), value);
            }
        }
        let mut observer = RecordingObserver { keys: self.keys, events: Vec::new() };
        let (mut reply, mut effects) = (ReplyBuffer::new(self.protocol), CommandEffects::default());
        effects.set_enabled(self.records_effects);
        let result = run_data_handler(
            handler,
            &mut Args::new(&request, self.command, None),
            keyspace.open_db(self.database, &mut observer, now_ms, self.access),
            &mut reply,
            &mut { ExecutionBudget::INLINE },
            &mut effects,
            &mut Rng::with_seed(self.seed),
            &self.config,
            false,
        );
        let error = result.err().map(EarlyExit::expect_error);
        let RecordingObserver { keys: mut exclusive_keys, events } = observer;
        if exclusive_keys.iter().any(|key| key.has_changed) {
            effects.encode_default(self.command, request);
        }
        exclusive_keys.retain(|key| key.is_exclusive);
        for JobKey { database, key, value, .. } in &mut exclusive_keys {
            *value = keyspace
                .open_db(*database, &mut NoopObserver, now_ms, AccessOptions::default())
                .take_job_value(Key::new(key));
        }
        // The shared values are released before the core thread gets the result, so it can modify them in place again.
        drop(keyspace);
        JobResult {
            reply,
            error,
            exclusive_keys,
            events,
            effects,
            duration_ns: start.elapsed().as_nanos() as u64,
            allocated_bytes: 0,
        }
    }
}

/// Records what the handler did, for the core thread to pass to the real observers.
struct RecordingObserver {
    keys: Vec<JobKey>,
    events: Vec<(usize, Vec<u8>, KeyspaceEvent)>,
}

impl KeyspaceObserver for RecordingObserver {
    fn on_key_change(&mut self, change: KeyChange) -> bool {
        let index = self
            .keys
            .binary_search_by_key(&(change.database_index, change.key.bytes), |key| (key.database, &key.key));
        let key = index.ok().map(|index| &mut self.keys[index]).filter(|key| key.is_exclusive);
        key.expect("a command changes only the keys that it declares as written").has_changed = true;
        false
    }

    fn on_event(&mut self, database: usize, key: &[u8], event: KeyspaceEvent) {
        // The core thread published the misses when it exported the keys.
        if event.class != EventClass::Miss {
            self.events.push((database, key.to_vec(), event));
        }
    }

    fn free_value(&mut self, value: Boxed) {
        drop(value);
    }

    fn wait_for_free(&mut self) {}

    fn on_key_hit(&mut self, _: Key, _: bool) -> bool {
        unreachable!("reads are tracked on the core thread")
    }

    fn on_key_miss(&mut self, _: Key) {
        unreachable!("reads are tracked on the core thread")
    }

    fn on_flush(&mut self, _: usize, _: Database) {
        unreachable!("a flush is never offloaded")
    }

    fn on_swap(&mut self, _: [(usize, &Database); 2]) {
        unreachable!("SWAPDB is never offloaded")
    }

    fn propagate_command(&mut self, _: usize, _: &mut dyn Iterator<Item = &[u8]>) {
        unreachable!("expired data was deleted before the export, or the job ignores expiry")
    }
}
