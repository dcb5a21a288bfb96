//! Resolves the next requests of a batch, across connections, and prefetches the memory that they will need. Without
//! this, cache misses would be most of the cost of a command.
//!
//! Keys are prefetched in groups. While one group's requests run, the buckets of the next group are being loaded.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::ServerState;
use crate::command_api::{
    MAX_PREFETCHED_KEYS, RegisteredCommand, ResolvedRequest, ResolvedRequests, resolve_request,
};
use crate::keyspace::Database;
use crate::resp::{Batch, Request};
use crate::table::{Key, PREFETCH_GROUP_SIZE, PrefetchAddresses, Table};

/// How many requests are resolved at a time.
const WINDOW_LEN: usize = 256;

pub struct PreparedRequest<'a> {
    pub request: Request<'a>,
    /// `None` if the command is unknown or the arity is wrong.
    pub command: Option<&'static RegisteredCommand>,
    /// The hash of argument one, if that is a key.
    pub first_key_hash: Option<u64>,
    /// It has bounded time, and may be timed by sampling.
    pub is_sampled: bool,
    /// The end of its keys in [`PrefetchBuffers::keys`].
    keys_end: usize,
}

impl<'a> PreparedRequest<'a> {
    /// For a request that is not part of a batch.
    pub fn new(request: Request<'a>, command: &'static RegisteredCommand, is_sampled: bool) -> Self {
        Self { request, command: Some(command), first_key_hash: None, is_sampled, keys_end: 0 }
    }
}

/// The memory that is reused from batch to batch.
#[derive(Default)]
pub struct PrefetchBuffers {
    /// The database and the hash of each key in the window.
    keys: Vec<(usize, u64)>,
    addresses: Vec<PrefetchAddresses>,
    /// For each range of the batch that one client sent: its end, and that client's database.
    client_ranges: Vec<(usize, usize)>,
}

pub struct Prefetcher<'a> {
    pub batch: &'a Batch,
    resolved: Option<&'a ResolvedRequests>,
    buffers: &'a mut PrefetchBuffers,
    range_index: usize,
    samples_timings: bool,
    can_offload: bool,
    /// The requests from `window_start` on.
    window: ArrayVec<PreparedRequest<'a>, WINDOW_LEN>,
    window_start: usize,
    /// How many keys have had their buckets prefetched, and how many their records.
    prefetched_bucket_count: usize,
    prefetched_record_count: usize,
}

impl<'a> Prefetcher<'a> {
    /// `client_ranges` covers the batch in order, with the end and the database of each client's range.
    #[inline(always)]
    pub fn new(
        batch: &'a Batch,
        resolved: Option<&'a ResolvedRequests>,
        buffers: &'a mut PrefetchBuffers,
        client_ranges: impl Iterator<Item = (usize, usize)>,
        samples_timings: bool,
        can_offload: bool,
    ) -> Self {
        buffers.client_ranges.clear();
        buffers.client_ranges.extend(client_ranges);
        Self {
            batch,
            resolved,
            buffers,
            range_index: 0,
            samples_timings,
            can_offload,
            window: ArrayVec::new(),
            window_start: 0,
            prefetched_bucket_count: 0,
            prefetched_record_count: 0,
        }
    }

    #[inline(always)]
    pub fn for_one_client(
        batch: &'a Batch,
        buffers: &'a mut PrefetchBuffers,
        database: usize,
        samples_timings: bool,
        can_offload: bool,
    ) -> Self {
        Self::new(batch, None, buffers, [(usize::MAX, database)].into_iter(), samples_timings, can_offload)
    }

    /// Returns the request that is about to run. `index` must never decrease.
    #[inline(always)]
    pub fn prepare_request(&mut self, state: &ServerState, index: usize) -> &PreparedRequest<'a> {
        if index - self.window_start >= self.window.len() {
            self.fill_window(state, index);
        }
        let keys_end = self.window[index - self.window_start].keys_end;
        if keys_end + 2 > self.prefetched_record_count
            && self.prefetched_record_count < self.buffers.keys.len()
        {
            self.prefetch_keys(state.keyspace.get_databases(), keys_end + PREFETCH_GROUP_SIZE - 1);
        }
        if let Some(next_addresses) = self.buffers.addresses.get(keys_end) {
            next_addresses.prefetch_again();
        }
        &self.window[index - self.window_start]
    }

    #[inline(never)]
    fn prefetch_keys(&mut self, databases: &[Database], end: usize) {
        let PrefetchBuffers { keys, addresses, .. } = self.buffers;
        let (records_end, buckets_end) = (keys.len().min(end), keys.len().min(end + PREFETCH_GROUP_SIZE));
        let list_probes =
            |range: Range<usize>| keys[range].iter().map(|&(database, hash)| (&databases[database], hash));
        // A single miss has nothing to overlap with.
        if keys.len() > 1 {
            let records_start = self.prefetched_record_count;
            Database::prefetch_buckets(list_probes(self.prefetched_bucket_count..buckets_end));
            Database::prefetch_records(
                list_probes(records_start..records_end),
                &mut addresses[records_start..],
            );
        }
        (self.prefetched_record_count, self.prefetched_bucket_count) = (records_end, buckets_end);
    }

    #[inline(never)]
    fn fill_window(&mut self, state: &ServerState, start: usize) {
        let (tracker, batch) = (&state.observers.tracker, self.batch);
        let PrefetchBuffers { keys, addresses, client_ranges } = self.buffers;
        let (samples_timings, is_tracking, mut member_count, mut end_count) =
            (self.samples_timings, tracker.has_slot_array(), 0, 0);
        self.window.clear();
        keys.clear();
        (self.window_start, self.prefetched_bucket_count, self.prefetched_record_count) = (start, 0, 0);
        while client_ranges[self.range_index].0 <= start {
            self.range_index += 1;
        }
        let (mut range_index, (mut range_end, mut database)) =
            (self.range_index, client_ranges[self.range_index]);
        for index in start..batch.len().min(start + WINDOW_LEN) {
            let request = batch.get(index);
            while range_end <= index {
                range_index += 1;
                (range_end, database) = client_ranges[range_index];
            }
            let ResolvedRequest { command, first_key_hash } =
                match self.resolved.and_then(|resolved| resolved.get(index)) {
                    Some((resolved, hashes)) => {
                        hashes.iter().for_each(|&hash| keys.push((database, hash)));
                        resolved
                    }
                    None => resolve_request(request, |hash| keys.push((database, hash))),
                };
            let mut is_sampled = false;
            if let Some(command) = command {
                if is_tracking {
                    command
                        .keys
                        .positions
                        .for_each(request, MAX_PREFETCHED_KEYS, |_, key| tracker.prefetch(key));
                }
                is_sampled = samples_timings && command.has_bounded_time(request, self.can_offload);
                member_count +=
                    command.prefetched_members.map_or(0, |members| members.estimate_count(request));
                end_count += usize::from(command.prefetched_end.is_some());
            }
            self.window.push(PreparedRequest {
                request,
                command,
                first_key_hash,
                is_sampled,
                keys_end: keys.len(),
            });
            if member_count + end_count >= PREFETCH_GROUP_SIZE || keys.len() >= MAX_PREFETCHED_KEYS {
                break;
            }
        }
        addresses.resize(keys.len(), PrefetchAddresses::default());
        if member_count > 1 {
            self.prefetch_members(state.keyspace.get_databases());
        }
        if end_count > 1 {
            self.prefetch_ends(state.keyspace.get_databases());
        }
    }

    /// The path to the end of a list or a stream is a chain of loads. Each level is prefetched for all keys at once.
    fn prefetch_ends(&mut self, databases: &[Database]) {
        const DEPTH: usize = 3;
        self.prefetch_keys(databases, self.buffers.keys.len());
        let (mut values, mut previous_hash) = (ArrayVec::<_, PREFETCH_GROUP_SIZE>::new(), None);
        for PreparedRequest { request, command, first_key_hash, keys_end, .. } in &self.window {
            let Some((end, hash)) = command.and_then(|command| command.prefetched_end).zip(*first_key_hash)
            else {
                continue;
            };
            let database = &databases[self.buffers.keys[keys_end - 1].0];
            if previous_hash.replace(hash) != Some(hash)
                && let Some(entry) = database.get_entry_for_prefetch(Key { bytes: request.get_arg(1), hash })
            {
                entry.prefetch();
                values.extend(entry.get_boxed().map(|value| (value, end)));
            }
        }
        (0..DEPTH).for_each(|depth| values.iter().for_each(|(value, end)| value.prefetch_end(*end, depth)));
    }

    /// A member's table is known only after its key has been read, so this does the whole window at once.
    fn prefetch_members(&mut self, databases: &[Database]) {
        self.prefetch_keys(databases, self.buffers.keys.len());
        let mut probes = ArrayVec::<_, PREFETCH_GROUP_SIZE>::new();
        let mut previous: Option<((usize, u64), Option<&Table>)> = None;
        for PreparedRequest { request, command, first_key_hash, keys_end, .. } in &self.window {
            let Some((members, hash)) =
                command.and_then(|command| command.prefetched_members).zip(*first_key_hash)
            else {
                continue;
            };
            // Consecutive requests are often on the same collection.
            let key_id = (self.buffers.keys[keys_end - 1].0, hash);
            let find_table =
                || (key_id, databases[key_id.0].get_member_table(Key { bytes: request.get_arg(1), hash }));
            let current =
                previous.filter(|(previous_id, _)| *previous_id == key_id).unwrap_or_else(find_table);
            let Some(table) = previous.insert(current).1 else { continue };
            for index in members.list_indices(*request).take(MAX_PREFETCHED_KEYS) {
                if probes.is_full() {
                    Table::prefetch(&probes.take());
                }
                probes.push((table, Key::new(request.get_arg(index)).hash));
            }
        }
        Table::prefetch(&probes);
    }
}
