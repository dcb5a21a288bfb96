//! The slow log and the latency monitor.

use std::collections::VecDeque;

use super::ServerState;
use super::frame::CommandFrame;
use super::monitor::redact_args;
use crate::command_api::RegisteredCommand;
use crate::command_api::flags::{FAST, RUNS_TRANSACTION};
use crate::config::Config;
use crate::resp::Request;
use crate::telemetry::{LatencyMonitor, LatencySpike};

const MAX_LOGGED_ARGS: usize = 32;
const MAX_LOGGED_ARG_BYTES: usize = 128;

pub struct SlowLogEntry {
    pub id: u64,
    pub unix_seconds: u64,
    pub duration_us: u64,
    pub args: Vec<Vec<u8>>,
    pub client_address: String,
    pub client_name: String,
}

#[derive(Default)]
pub struct SlowLog {
    /// The events of the latency monitor.
    pub latency_events: LatencyMonitor,
    entries: VecDeque<SlowLogEntry>,
    next_id: u64,
    log_threshold_ns: u64,
    event_threshold_ns: u64,
}

impl SlowLog {
    pub fn apply_config(&mut self, config: &Config) {
        self.entries.truncate(config.slowlog_max_len);
        // The value that turns the log off, -1, becomes the largest threshold.
        self.log_threshold_ns = (config.slowlog_log_slower_than as u64).saturating_mul(1000);
        self.event_threshold_ns = match config.latency_monitor_threshold {
            0 => u64::MAX,
            threshold_ms => threshold_ms.saturating_mul(1_000_000),
        };
    }

    /// Newest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &SlowLogEntry> {
        self.entries.iter()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }
}

/// An event needs no declaration besides its name here.
pub fn record_latency_event(state: &mut ServerState, event: &'static str, duration_ns: u64) {
    if duration_ns >= state.slow_log.event_threshold_ns {
        let spike = LatencySpike {
            unix_seconds: state.clock.get_unix_ms() / 1000,
            duration_ms: duration_ns / 1_000_000,
        };
        state.slow_log.latency_events.record_spike(event, spike);
    }
}

#[inline]
pub(super) fn record_if_slow(
    state: &mut ServerState,
    frame: &CommandFrame,
    command: &RegisteredCommand,
    request: Request,
) {
    if frame.duration_ns >= state.slow_log.log_threshold_ns.min(state.slow_log.event_threshold_ns) {
        record_slow_command(state, frame, command, request);
    }
}

#[cold]
fn record_slow_command(
    state: &mut ServerState,
    frame: &CommandFrame,
    command: &RegisteredCommand,
    request: Request,
) {
    record_latency_event(
        state,
        if command.has_flag(FAST) { "fast-command" } else { "command" },
        frame.duration_ns,
    );
    let log = &mut state.slow_log;
    // The commands of a transaction are logged individually.
    let is_logged = frame.duration_ns >= log.log_threshold_ns && !command.has_flag(RUNS_TRANSACTION);
    let Some(client) = state.clients.get(frame.client_index).filter(|_| is_logged) else { return };
    let truncate_arg = |arg: &[u8]| match arg.split_at_checked(MAX_LOGGED_ARG_BYTES) {
        Some((prefix, rest @ [_, ..])) => {
            [prefix, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => arg.to_vec(),
    };
    let mut args: Vec<_> = redact_args(command, request).take(MAX_LOGGED_ARGS).map(truncate_arg).collect();
    if request.get_arg_count() > MAX_LOGGED_ARGS {
        args[MAX_LOGGED_ARGS - 1] =
            format!("... ({} more arguments)", request.get_arg_count() + 1 - MAX_LOGGED_ARGS).into();
    }
    log.entries.push_front(SlowLogEntry {
        id: log.next_id,
        unix_seconds: frame.get_unix_ms(&state.clock) / 1000,
        duration_us: frame.duration_ns / 1000,
        args,
        client_address: client.peer.remote.to_string(),
        client_name: client.labels.name.clone(),
    });
    log.entries.truncate(state.config.slowlog_max_len);
    log.next_id += 1;
}
