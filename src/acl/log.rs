//! `ACL LOG`: the latest denials. A repeated denial increments the count of its entry.

use std::collections::VecDeque;

/// A denial is a repeat if it equals one of this many latest entries, updated within [`REPEAT_INTERVAL_MS`].
const COMPARED_ENTRY_COUNT: usize = 10;
const REPEAT_INTERVAL_MS: u64 = 60_000;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DenialReason {
    Auth,
    Command,
    Key,
    Channel,
}

impl DenialReason {
    pub fn as_str(self) -> &'static str {
        ["auth", "command", "key", "channel"][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DenialContext {
    TopLevel,
    Transaction,
    Script,
}

impl DenialContext {
    pub fn as_str(self) -> &'static str {
        ["toplevel", "multi", "lua"][self as usize]
    }
}

#[derive(PartialEq, Eq)]
pub struct DeniedRequest {
    pub reason: DenialReason,
    pub context: DenialContext,
    /// The command, key or channel.
    pub object: Vec<u8>,
    pub user_name: Vec<u8>,
}

impl DeniedRequest {
    pub fn new(reason: DenialReason, context: DenialContext, object: &[u8], user_name: &[u8]) -> Self {
        let [object, user_name] =
            [object, user_name].map(|name| name[..name.len().min(MAX_NAME_BYTES)].to_vec());
        Self { reason, context, object, user_name }
    }
}

pub struct AclLogEntry {
    pub request: DeniedRequest,
    pub id: u64,
    pub count: u64,
    pub client_info: String,
    /// Unix times.
    pub created_ms: u64,
    pub updated_ms: u64,
}

#[derive(Default)]
pub struct AclLog {
    entries: VecDeque<AclLogEntry>,
    next_id: u64,
}

impl AclLog {
    /// Newest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &AclLogEntry> {
        self.entries.iter()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn add_denial(&mut self, request: DeniedRequest, client_info: String, now_ms: u64, max_len: usize) {
        let is_repeat =
            |entry: &AclLogEntry| entry.request == request && entry.updated_ms + REPEAT_INTERVAL_MS >= now_ms;
        let index = self.entries.iter().take(COMPARED_ENTRY_COUNT).position(is_repeat);
        let entry = match index.and_then(|index| self.entries.remove(index)) {
            Some(previous) => {
                AclLogEntry { count: previous.count + 1, client_info, updated_ms: now_ms, ..previous }
            }
            None => {
                self.next_id += 1;
                AclLogEntry {
                    request,
                    id: self.next_id - 1,
                    count: 1,
                    client_info,
                    created_ms: now_ms,
                    updated_ms: now_ms,
                }
            }
        };
        self.entries.push_front(entry);
        self.entries.truncate(max_len);
    }
}
