//! The state of the running command. It is passed down by reference, so nothing leaks from one client to the next.

use crate::client::{Client, ClientFlags};
use crate::command_api::{CommandEffects, ExecutionBudget};
use crate::observers::ChangeContext;
use crate::resp::ReplyBuffer;
use crate::sys::cached_clock::CachedClock;
use crate::transport::ClientIndex;

/// Where a request comes from, which decides the admission checks that apply to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestSource {
    Client,
    Primary,
    Replica,
    /// `EXEC` runs it.
    Transaction,
    Script,
    /// It is the retry of a blocked command.
    Unblocked,
}

impl RequestSource {
    /// The source of the requests on a client's own connection.
    #[inline]
    pub fn for_connection(client: &Client) -> Self {
        match client.flags {
            flags if flags.contains(ClientFlags::PRIMARY) => Self::Primary,
            flags if flags.contains(ClientFlags::REPLICA) => Self::Replica,
            _ => Self::Client,
        }
    }
}

/// The state of a running transaction or script. A script inside `EXEC` shares that of the transaction.
pub struct AtomicSection {
    /// The time that all its commands see.
    pub unix_ns: u64,
    pub unix_ms: u64,
    /// Commands such as `PUBLISH`, which reach replicas after the section has ended.
    pub replica_only_commands: ReplyBuffer,
    /// The server is stopping in the middle of it, so none of its effects are propagated.
    pub is_abandoned: bool,
}

/// One frame serves a client's consecutive commands. `EXEC` and scripts pass theirs on to their commands.
pub struct CommandFrame {
    /// [`ClientIndex::NONE`] for a job whose client has closed.
    pub client_index: ClientIndex,
    pub source: RequestSource,
    pub budget: ExecutionBudget,
    pub effects: CommandEffects,
    pub changes: ChangeContext,
    pub atomic_section: Option<AtomicSection>,
    /// The top-level command, or one inside it, is a write.
    pub has_written: bool,
    /// The reply waits until the AOF is durable up to this offset.
    pub required_log_offset: u64,
    /// Admission found memory above `maxmemory`, and nothing to evict.
    pub is_out_of_memory: bool,
    /// The duration of the latest command that was timed.
    pub duration_ns: u64,
}

impl CommandFrame {
    #[inline]
    pub fn new(client_index: ClientIndex, source: RequestSource, budget: ExecutionBudget) -> Self {
        Self {
            client_index,
            source,
            budget,
            effects: CommandEffects::default(),
            changes: ChangeContext::default(),
            atomic_section: None,
            has_written: false,
            required_log_offset: 0,
            is_out_of_memory: false,
            duration_ns: 0,
        }
    }

    #[inline]
    pub fn is_atomic(&self) -> bool {
        self.atomic_section.is_some()
    }

    #[inline]
    pub fn require_log_offset(&mut self, log_offset: u64) {
        self.required_log_offset = self.required_log_offset.max(log_offset);
    }

    /// The Unix time that the command sees. It does not advance within an atomic section.
    #[inline]
    pub fn get_unix_ms(&self, clock: &CachedClock) -> u64 {
        self.atomic_section.as_ref().map_or_else(|| clock.get_unix_ms(), |section| section.unix_ms)
    }

    pub fn get_unix_ns(&self, clock: &CachedClock) -> u64 {
        self.atomic_section.as_ref().map_or_else(|| clock.get_unix_ns(), |section| section.unix_ns)
    }
}
