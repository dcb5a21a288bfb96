//! `KEYS` on a large database. It runs on the core thread in slices, and replies with the keys that existed at its start.
//!
//! The scan follows the table's scan order. When a key ahead of the cursor is created or deleted, the scan processes
//! its old state at once, and skips the key later.

use std::collections::VecDeque;

use crate::glob;
use crate::keyspace::{KeyChange, Keyspace};
use crate::resp::{Protocol, ReplyBuffer};
use crate::sys::cached_clock::CachedClock;
use crate::table::{Key, Table};

const SLICE_NS: u64 = 100_000;
const MAX_SEGMENTS_PER_SLICE: usize = 16;

struct KeyScan {
    task_id: u64,
    database: usize,
    pattern: Vec<u8>,
    start_unix_ms: u64,
    cursor: u64,
    /// The keys ahead of the cursor that have been processed.
    processed_keys: Table,
    matches: ReplyBuffer,
    match_count: usize,
    duration_ns: u64,
}

impl KeyScan {
    fn process_key(&mut self, key: &[u8], expire_at_ms: u64) {
        if expire_at_ms >= self.start_unix_ms && glob::matches_key(&self.pattern, key) {
            self.matches.write_bulk(key);
            self.match_count += 1;
        }
    }
}

pub struct FinishedScan {
    pub task_id: u64,
    pub reply: ReplyBuffer,
    pub duration_ns: u64,
}

#[derive(Default)]
pub struct KeyScans {
    running: VecDeque<KeyScan>,
    finished: VecDeque<KeyScan>,
}

impl KeyScans {
    pub fn get_allocated_bytes(&self) -> usize {
        let scans = self.running.iter().chain(&self.finished);
        scans.map(|scan| scan.matches.get_allocated_bytes() + scan.processed_keys.get_size_bytes()).sum()
    }

    pub fn start_scan(
        &mut self,
        task_id: u64,
        database: usize,
        pattern: &[u8],
        now_ms: u64,
        protocol: Protocol,
    ) {
        self.running.push_back(KeyScan {
            task_id,
            database,
            pattern: pattern.to_vec(),
            start_unix_ms: now_ms,
            cursor: 0,
            processed_keys: Table::default(),
            matches: ReplyBuffer::new(protocol),
            match_count: 0,
            duration_ns: 0,
        });
    }

    #[inline]
    pub(super) fn handle_change(&mut self, change: &KeyChange) {
        if !self.running.is_empty() && (change.old_expire_at_ms.is_none() || change.kind.is_none()) {
            self.process_old_state(change);
        }
    }

    #[inline(never)]
    fn process_old_state(
        &mut self,
        KeyChange { database_index: database, key, old_expire_at_ms, .. }: &KeyChange,
    ) {
        for scan in &mut self.running {
            let is_ahead = scan.database == *database && key.get_scan_position() >= scan.cursor;
            if is_ahead && scan.processed_keys.put(*key, &[]) {
                old_expire_at_ms.iter().for_each(|&expire_at_ms| scan.process_key(key.bytes, expire_at_ms));
            }
        }
    }

    /// Runs one slice of one scan, in round-robin order. Returns whether there was a scan.
    pub fn run_slice(&mut self, keyspace: &Keyspace, clock: &CachedClock) -> bool {
        let Some(mut scan) = self.running.pop_front() else { return false };
        let (database, start_ns, mut elapsed_ns) =
            (&keyspace.get_databases()[scan.database], clock.read_monotonic_ns(), 0);
        for _ in 0..MAX_SEGMENTS_PER_SLICE {
            scan.cursor = database.scan_segment(scan.cursor, |key, expire_at_ms| {
                if scan.processed_keys.is_empty() || scan.processed_keys.find(Key::new(key)).is_none() {
                    scan.process_key(key, expire_at_ms);
                }
            });
            elapsed_ns = clock.read_monotonic_ns() - start_ns;
            if scan.cursor == 0 || elapsed_ns >= SLICE_NS {
                break;
            }
        }
        scan.duration_ns += elapsed_ns;
        if scan.cursor == 0 { &mut self.finished } else { &mut self.running }.push_back(scan);
        true
    }

    pub fn take_finished(&mut self) -> Option<FinishedScan> {
        let KeyScan { task_id, matches, match_count, duration_ns, .. } = self.finished.pop_front()?;
        let mut reply = ReplyBuffer::new(matches.protocol);
        reply.write_array_header(match_count);
        reply.append(matches);
        Some(FinishedScan { task_id, reply, duration_ns })
    }
}
