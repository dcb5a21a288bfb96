//! Background maintenance. It runs in slices at the end of an iteration. Each step returns the time at which
//! it next has work, so an idle server sleeps until then.

use std::mem;

use super::connections::close_idle_clients;
use super::output::OutputFlusher;
use super::purging::PurgeSchedule;
use crate::background::FreeJob;
use crate::control::disk::poll_persistence;
use crate::control::pause::poll_pause;
use crate::execution::ServerState;
use crate::execution::blocking::{serve_blocked_clients, unblock_timed_out_clients};
use crate::execution::defragmenter::DefragmenterContext;
use crate::execution::eviction::evict_in_background;
use crate::execution::locking::update_job_drain;
use crate::execution::post_command::deliver_pushes;
use crate::execution::slowlog::record_latency_event;
use crate::observers::ChangeContext;
use crate::sys::alloc;

/// Expiry may run for as long as the iteration's requests did, within these bounds.
const MIN_EXPIRY_SLICE_NS: u64 = 100_000;
const MAX_EXPIRY_SLICE_NS: u64 = 1_000_000;
/// A slice also ends after this many pages, or this many keys.
const MAX_EXPIRY_STEPS: usize = 1024;
const MAX_EXPIRED_KEYS: usize = 2048;
/// Overrides those limits: a slice expires this many keys or fields for each expiry time that was set in the same
/// iteration, so that a backlog shrinks at any write rate.
const EXPIRED_PER_NEW_EXPIRY: usize = 2;

const CLIENT_CHECK_INTERVAL_NS: u64 = 500_000_000;

#[derive(Default)]
pub(super) struct Maintenance {
    /// Monotonic times.
    due_ns: Option<u64>,
    client_check_ns: u64,
    purge_schedule: PurgeSchedule,
}

impl Maintenance {
    /// A client may have passed its soft output limit after the last run.
    pub fn get_due_ns(&self, output: &OutputFlusher) -> Option<u64> {
        let client_check_ns = output.has_slow_readers().then_some(self.client_check_ns);
        [self.due_ns, client_check_ns, self.purge_schedule.get_due_ns()].into_iter().flatten().min()
    }

    pub fn run_maintenance(&mut self, state: &mut ServerState, output: &mut OutputFlusher) {
        state.freer_waiters.release_clients(&state.observers.freer, &mut state.clients);
        let now_ns = state.clock.get_monotonic_ns();
        let data_due_ns = [
            poll_pause(state),
            expire_keys(state),
            evict_in_background(state).then_some(now_ns),
            state.tracking_cleanup.run_step(&mut state.keyspace, &mut state.observers, now_ns),
            state.observers.key_scans.run_slice(&state.keyspace, &state.clock).then_some(now_ns),
            poll_persistence(state),
            defragment_memory(state),
        ];
        serve_blocked_clients(state);
        let client_due_ns = [
            unblock_timed_out_clients(state),
            self.check_clients(state, output),
            update_job_drain(state),
            enforce_client_memory_limit(state),
        ];
        self.due_ns = data_due_ns.into_iter().chain(client_due_ns).flatten().min();
        state.observers.flush_broadcasts();
        deliver_pushes(state);
    }

    fn check_clients(&mut self, state: &mut ServerState, output: &mut OutputFlusher) -> Option<u64> {
        if state.config.timeout == 0 && !output.has_slow_readers() {
            return None;
        }
        if state.clock.get_monotonic_ns() >= self.client_check_ns {
            self.client_check_ns = state.clock.get_monotonic_ns() + CLIENT_CHECK_INTERVAL_NS;
            close_idle_clients(state);
            output.recheck_slow_readers(state);
        }
        Some(self.client_check_ns)
    }

    pub fn check_memory_usage(&mut self, state: &mut ServerState) {
        if let Some(blocks) = alloc::take_large_frees() {
            state.observers.freer.submit(FreeJob::from_contents(blocks));
        }
        let used_bytes = (state.process.get_used_bytes)();
        state.stats.peak_memory_bytes = state.stats.peak_memory_bytes.max(used_bytes);
        self.purge_schedule.record_usage(
            used_bytes,
            state.clock.get_monotonic_ns(),
            &mut state.observers.freer,
        );
    }
}

fn expire_keys(state: &mut ServerState) -> Option<u64> {
    let ServerState { keyspace, clock, .. } = state;
    let min_expired_count = mem::take(&mut keyspace.new_expiry_count) * EXPIRED_PER_NEW_EXPIRY;
    if keyspace.get_next_expiry_ms()? <= clock.get_unix_ms() {
        let (start_ns, changes) = (clock.refresh(), &mut ChangeContext::default());
        let end_ns = start_ns
            + (start_ns - state.run_queue.get_iteration_start_ns())
                .clamp(MIN_EXPIRY_SLICE_NS, MAX_EXPIRY_SLICE_NS);
        let (mut notifier, mut step_count, mut expired_count) =
            (state.observers.create_notifier(changes), 0, 0);
        while (expired_count < min_expired_count
            || clock.get_monotonic_ns() < end_ns
                && step_count < MAX_EXPIRY_STEPS
                && expired_count < MAX_EXPIRED_KEYS)
            && let Some(count) = keyspace.run_expiry_step(&mut notifier, clock.get_unix_ms())
        {
            (step_count, expired_count) = (step_count + 1, expired_count + count.max(1));
            clock.refresh();
        }
        let duration_ns = clock.read_monotonic_ns() - start_ns;
        record_latency_event(state, "expire-cycle", duration_ns);
    }
    state.keyspace.get_next_expiry_ms().map(|unix_ms| state.clock.convert_to_monotonic_ns(unix_ms))
}

fn defragment_memory(state: &mut ServerState) -> Option<u64> {
    let ServerState { defragmenter, keyspace, observers, config, process, clock, stats, .. } = state;
    defragmenter.run_step(DefragmenterContext {
        keyspace,
        observers,
        config,
        process,
        clock,
        peak_memory_bytes: stats.peak_memory_bytes,
    })
}

fn enforce_client_memory_limit(state: &mut ServerState) -> Option<u64> {
    state.stats.counts.evicted_clients +=
        state.client_memory.enforce_limit(&mut state.clients, state.clock.get_monotonic_ms());
    state.client_memory.get_next_check_ms().map(|due_ms| due_ms * 1_000_000)
}
