//! `FAILOVER`: writes pause until a replica has them all, and the two servers then exchange roles.

use super::{Replica, ReplicaState, Replication};
use crate::command_api::{CommandError, ensure};
use crate::config::Endpoint;

#[derive(Default)]
pub struct Failover {
    /// `None` selects the first replica that catches up.
    pub target: Option<Endpoint>,
    /// A monotonic time.
    pub deadline_ms: Option<u64>,
    /// It proceeds at the deadline, and writes may be lost.
    pub is_forced: bool,
}

pub enum FailoverStep {
    Wait { deadline_ms: Option<u64> },
    Promote(Endpoint),
    TimeOut,
}

impl Replication {
    pub fn begin_failover(&mut self, failover: Failover) -> Result<(), CommandError> {
        ensure(self.failover.is_none(), "ERR FAILOVER already in progress.")?;
        ensure(self.is_primary(), "ERR FAILOVER is not valid when server is a replica.")?;
        ensure(!self.replicas.is_empty(), "ERR FAILOVER requires connected replicas.")?;
        ensure(
            !failover.is_forced || failover.deadline_ms.is_some() && failover.target.is_some(),
            "ERR FAILOVER with force option requires both a timeout and target HOST and IP.",
        )?;
        if let Some(target) = &failover.target {
            let replica = self.replicas.iter().find(|replica| replica.get_endpoint() == *target);
            let replica = replica.ok_or("ERR FAILOVER target HOST and PORT is not a replica.")?;
            ensure(replica.state == ReplicaState::Online, "ERR FAILOVER target replica is not online.")?;
        }
        self.failover = Some(failover);
        Ok(())
    }

    /// `None` unless this is a primary in a failover.
    pub fn get_failover_step(&self, now_ms: u64) -> Option<FailoverStep> {
        let Failover { target, deadline_ms, is_forced } =
            self.failover.as_ref().filter(|_| self.is_primary())?;
        let has_timed_out = deadline_ms.is_some_and(|deadline_ms| deadline_ms <= now_ms);
        let caught_up =
            self.replicas.iter().filter(|replica| replica.applied_offset == Some(self.history.get_offset()));
        let ready = caught_up
            .map(Replica::get_endpoint)
            .find(|ready| target.as_ref().is_none_or(|target| target == ready));
        Some(match ready.or_else(|| target.clone().filter(|_| has_timed_out && *is_forced)) {
            Some(successor) => FailoverStep::Promote(successor),
            None if has_timed_out => FailoverStep::TimeOut,
            None => FailoverStep::Wait { deadline_ms: *deadline_ms },
        })
    }
}
