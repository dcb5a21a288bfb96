//! Whether the server is paused or shutting down. [`control`](crate::control) makes the transitions.

/// What stays the same for the life of the process.
pub struct RunIdentity {
    pub run_id: String,
    /// A monotonic time.
    pub start_ms: u64,
}

#[derive(Clone, Copy)]
pub struct Pause {
    /// A monotonic time.
    pub end_ns: u64,
    pub includes_reads: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ShutdownPhase {
    #[default]
    NotRequested,
    /// It waits for its dump. With `is_forced` it proceeds even if that fails.
    Saving { is_forced: bool },
    /// It proceeds at the end of the iteration, unless replicas are behind.
    Confirmed,
    /// `deadline_ms` is a monotonic time.
    WaitingForReplicas { deadline_ms: u64 },
}

#[derive(Default)]
pub struct Lifecycle {
    pub pause: Option<Pause>,
    pub shutdown: ShutdownPhase,
    pub skips_replica_wait: bool,
}

impl Lifecycle {
    /// Whether a shutdown waits for nothing but replicas.
    #[inline]
    pub fn is_shutdown_confirmed(&self) -> bool {
        matches!(self.shutdown, ShutdownPhase::Confirmed | ShutdownPhase::WaitingForReplicas { .. })
    }

    pub fn is_saving_for_shutdown(&self) -> bool {
        matches!(self.shutdown, ShutdownPhase::Saving { .. })
    }

    pub fn is_waiting_for_replicas(&self) -> bool {
        matches!(self.shutdown, ShutdownPhase::WaitingForReplicas { .. })
    }

    /// Overlapping pauses combine to the longer and the stricter one.
    pub fn extend_pause(&mut self, end_ns: u64, includes_reads: bool) {
        let pause = self.pause.get_or_insert(Pause { end_ns, includes_reads });
        *pause = Pause {
            end_ns: pause.end_ns.max(end_ns),
            includes_reads: pause.includes_reads || includes_reads,
        };
    }
}
