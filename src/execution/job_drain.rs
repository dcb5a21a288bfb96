//! Reaching a moment with no running job, which a snapshot, a flush, a pause or a role change needs.
//!
//! Holding back every new job until then would make short jobs wait for the longest one. So new jobs start freely
//! while any job from before the request runs, and are then held for a limited time. If jobs remain after that,
//! the two phases repeat with twice the time, so the drain always ends.

use std::ops::RangeInclusive;

const FIRST_TIMEOUT_NS: u64 = 20_000_000;

#[derive(Clone, Copy, Default)]
pub enum JobDrain {
    #[default]
    Inactive,
    Admitting {
        last_job_id: u64,
        timeout_ns: u64,
    },
    Holding {
        deadline_ns: u64,
        timeout_ns: u64,
    },
}

impl JobDrain {
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Inactive)
    }

    pub fn is_holding_jobs(self) -> bool {
        matches!(self, Self::Holding { .. })
    }

    /// `running_ids` spans the running jobs, and is `None` if there are none or no drain is requested.
    /// Returns the monotonic time until which new jobs are held.
    pub fn update(&mut self, running_ids: Option<RangeInclusive<u64>>, now_ns: u64) -> Option<u64> {
        *self = match (*self, running_ids) {
            (_, None) => Self::Inactive,
            (Self::Inactive, Some(ids)) => {
                Self::Admitting { last_job_id: *ids.end(), timeout_ns: FIRST_TIMEOUT_NS }
            }
            (Self::Admitting { last_job_id, timeout_ns }, Some(ids)) if *ids.start() > last_job_id => {
                Self::Holding { deadline_ns: now_ns + timeout_ns, timeout_ns }
            }
            (Self::Holding { deadline_ns, timeout_ns }, Some(ids)) if now_ns >= deadline_ns => {
                Self::Admitting { last_job_id: *ids.end(), timeout_ns: 2 * timeout_ns }
            }
            (unchanged, _) => unchanged,
        };
        if let Self::Holding { deadline_ns, .. } = *self { Some(deadline_ns) } else { None }
    }
}
