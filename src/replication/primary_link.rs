//! A replica's state for its primary: the link, and the commands that are received but not yet in the history.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::ReplicationHistory;
use super::link::{Link, LinkCommand, LinkMessage};
use crate::background::{FreeJob, Freer};
use crate::resp::Chunk;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkState {
    Connecting,
    ReceivingRdb,
    /// `session` distinguishes this connection from earlier ones.
    Up {
        session: u64,
    },
    /// A command from the primary failed, so the data differs. Only `REPLICAOF` restarts replication.
    Stopped,
}

struct ReceivedCommands {
    bytes: Bytes,
    /// The end of each command in `bytes`.
    end_offsets: Vec<usize>,
    /// How many of them are in the history.
    recorded_count: usize,
}

impl ReceivedCommands {
    fn get_recorded_bytes(&self) -> usize {
        self.recorded_count.checked_sub(1).map_or(0, |last| self.end_offsets[last])
    }

    fn count_unrecorded(&self) -> usize {
        self.end_offsets.len() - self.recorded_count
    }
}

pub struct PrimaryLink {
    thread: Option<Link>,
    state: LinkState,
    /// Why the link is not up.
    error_message: Option<String>,
    /// Monotonic times. The link may never have been up.
    received_ms: u64,
    disconnected_ms: Option<u64>,
    /// A message that waits until no job is running.
    deferred_message: Option<LinkMessage>,
    received_commands: VecDeque<ReceivedCommands>,
    is_acknowledgement_requested: bool,
    reported_durable_offset: Option<u64>,
}

impl PrimaryLink {
    pub fn new(now_ms: u64) -> Self {
        Self {
            thread: None,
            state: LinkState::Connecting,
            error_message: None,
            received_ms: now_ms,
            disconnected_ms: None,
            deferred_message: None,
            received_commands: VecDeque::new(),
            is_acknowledgement_requested: false,
            reported_durable_offset: None,
        }
    }

    pub fn get_state(&self) -> LinkState {
        self.state
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, LinkState::Up { .. })
    }

    pub fn get_error_message(&self) -> Option<&str> {
        self.error_message.as_deref()
    }

    pub fn get_received_ms(&self) -> u64 {
        self.received_ms
    }

    pub fn get_disconnected_ms(&self) -> Option<u64> {
        self.disconnected_ms
    }

    pub fn get_unapplied_bytes(&self) -> u64 {
        self.received_commands
            .iter()
            .map(|commands| (commands.bytes.len() - commands.get_recorded_bytes()) as u64)
            .sum()
    }

    pub fn get_received_rdb_bytes(&self) -> u64 {
        self.thread.as_ref().map_or(0, |link| link.received_bytes.load(Relaxed))
    }

    pub fn has_thread(&self) -> bool {
        self.thread.is_some()
    }

    pub(super) fn attach_thread(&mut self, link: Link) {
        self.thread = Some(link);
    }

    /// Stops the thread. What it has sent may be a whole keyspace, so that goes to the freer.
    pub fn close_thread(&mut self, freer: &mut Freer) {
        let unread = (
            self.thread.take().map(Link::close),
            self.deferred_message.take(),
            mem::take(&mut self.received_commands),
        );
        freer.submit(FreeJob::from_contents(unread));
    }

    pub fn send_command(&self, command: LinkCommand) {
        if let Some(link) = &self.thread {
            link.send_command(command);
        }
    }

    pub fn has_deferred_message(&self) -> bool {
        self.deferred_message.is_some()
    }

    /// A deferred message counts only if no job is running.
    pub fn has_message(&self, has_running_jobs: bool) -> bool {
        self.thread.as_ref().is_some_and(|link| {
            if self.has_deferred_message() { !has_running_jobs } else { !link.messages.is_empty() }
        })
    }

    pub fn take_message(&mut self, now_ms: u64) -> Option<LinkMessage> {
        let message =
            self.deferred_message.take().or_else(|| self.thread.as_ref()?.messages.try_recv().ok())?;
        self.received_ms = now_ms;
        Some(message)
    }

    pub fn defer_message(&mut self, message: LinkMessage) {
        self.deferred_message = Some(message);
    }

    pub fn set_receiving_rdb(&mut self) {
        self.state = LinkState::ReceivingRdb;
    }

    pub fn set_up(&mut self, session: u64) {
        (self.state, self.error_message, self.is_acknowledgement_requested) =
            (LinkState::Up { session }, None, true);
    }

    pub fn set_down(&mut self, reason: String, now_ms: u64) {
        if self.error_message.as_ref() != Some(&reason) {
            log::warn!("No link to the primary: {reason}");
        }
        self.disconnected_ms = if self.is_up() { Some(now_ms) } else { self.disconnected_ms };
        (self.state, self.error_message) = (LinkState::Connecting, Some(reason));
    }

    pub fn set_stopped(&mut self, reason: String, now_ms: u64) {
        (self.state, self.error_message, self.disconnected_ms) =
            (LinkState::Stopped, Some(reason), Some(now_ms));
    }

    pub fn add_received_commands(&mut self, bytes: Bytes, end_offsets: Vec<usize>) {
        self.received_commands.push_back(ReceivedCommands { bytes, end_offsets, recorded_count: 0 });
    }

    pub fn discard_received_commands(&mut self) {
        self.received_commands.clear();
    }

    /// Appends to `history` all received commands except the last `unapplied_count`.
    pub fn record_applied_commands(&mut self, unapplied_count: usize, history: &mut ReplicationHistory) {
        let unrecorded_count: usize =
            self.received_commands.iter().map(ReceivedCommands::count_unrecorded).sum();
        let mut remaining_count = unrecorded_count.saturating_sub(unapplied_count);
        while let Some(commands) = self.received_commands.front_mut().filter(|_| remaining_count > 0) {
            let (start, count) =
                (commands.get_recorded_bytes(), remaining_count.min(commands.count_unrecorded()));
            (commands.recorded_count, remaining_count) =
                (commands.recorded_count + count, remaining_count - count);
            history.append_chunk(Chunk::Shared(commands.bytes.slice(start..commands.get_recorded_bytes())));
            self.received_commands.pop_front_if(|commands| commands.count_unrecorded() == 0);
        }
    }

    pub fn request_acknowledgement(&mut self) {
        self.is_acknowledgement_requested = true;
    }

    /// Reports the offsets if the primary has asked, if `durable` has changed, or if a periodic report `is_due`.
    pub fn send_acknowledgement(&mut self, applied: u64, durable: Option<u64>, is_due: bool) {
        let has_synced = mem::replace(&mut self.reported_durable_offset, durable) != durable;
        let is_due = mem::take(&mut self.is_acknowledgement_requested) || has_synced || is_due;
        if let (LinkState::Up { session }, true) = (self.state, is_due) {
            self.send_command(LinkCommand::Acknowledge { session, applied, durable });
        }
    }
}
