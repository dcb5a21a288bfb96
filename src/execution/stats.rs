//! The counters of `INFO` that `CONFIG RESETSTAT` resets.

use std::collections::BTreeMap;
use std::iter;

use crate::command_api::{CommandError, RegisteredCommand, get_command_table};
use crate::resp::ReplyBuffer;
use crate::telemetry::{CommandStats, RateMeter, StageHistograms};

const MAX_ERROR_CODES: usize = 128;
const MAX_ERROR_CODE_BYTES: usize = 32;

pub struct Stats {
    /// By [`CommandId`](crate::command_api::CommandId).
    pub commands: Vec<CommandStats>,
    pub stages: StageHistograms,
    pub counts: Counts,
    /// By error code.
    pub errors: BTreeMap<String, u64>,
    pub command_rate: RateMeter,
    pub peak_memory_bytes: usize,
}

#[derive(Default)]
pub struct Counts {
    pub commands: u64,
    pub connections: u64,
    pub rejected_connections: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    pub query_limit_disconnections: u64,
    pub output_limit_disconnections: u64,
    pub invalidations: u64,
    /// By [`DenialReason`](crate::acl::DenialReason).
    pub acl_denials: [u64; 4],
    pub evicted_scripts: u64,
    pub evicted_clients: u64,
    pub key_lock_retries: u64,
    pub full_syncs: u64,
    pub partial_syncs: u64,
    pub rejected_partial_syncs: u64,
    /// The freer's own count at the last reset.
    pub freed_objects_at_reset: usize,
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            commands: iter::repeat_with(CommandStats::default)
                .take(get_command_table().get_id_count())
                .collect(),
            stages: StageHistograms::default(),
            counts: Counts::default(),
            errors: BTreeMap::new(),
            command_rate: RateMeter::default(),
            peak_memory_bytes: 0,
        }
    }
}

impl Stats {
    /// Writes an error reply, and counts it.
    pub fn write_error(&mut self, error: &CommandError, reply: &mut ReplyBuffer) {
        reply.write_error(&error.to_bytes());
        // A script can return any code.
        let code = error.get_code();
        let is_valid = (1..=MAX_ERROR_CODE_BYTES).contains(&code.len())
            && code.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':');
        let has_own_counter =
            is_valid && (self.errors.len() < MAX_ERROR_CODES || self.errors.contains_key(code));
        *self.errors.entry(if has_own_counter { code } else { "ERR" }.to_owned()).or_default() += 1;
    }

    /// [`write_error`](Self::write_error) for a command that did not run.
    pub fn write_rejection(
        &mut self,
        command: Option<&RegisteredCommand>,
        error: &CommandError,
        reply: &mut ReplyBuffer,
    ) {
        command.iter().for_each(|command| self.commands[command.id].rejected_count += 1);
        self.write_error(error, reply);
    }

    /// Adds the calls that sampling has skipped to the totals, before those are reported.
    pub fn flush_sampled_timings(&mut self, keeps_histograms: bool) {
        self.commands.iter_mut().for_each(|stats| stats.flush_untimed_calls(keeps_histograms));
    }
}
