//! Decides when the freer returns free memory to the kernel.

use crate::background::Freer;

/// A purge follows when the core thread has freed this much.
const MIN_FREED_BYTES: usize = 16 << 20;
/// Growing values leave their smaller blocks behind, so a purge also follows growth by this much, once it has stopped.
const MIN_GROWTH_BYTES: usize = 1 << 20;
const GROWTH_TIMEOUT_NS: u64 = 500_000_000;

#[derive(Default)]
pub(super) struct PurgeSchedule {
    /// The most memory in use since the last large decrease, to within `MIN_GROWTH_BYTES`.
    high_water_bytes: usize,
    /// A monotonic time.
    due_ns: Option<u64>,
}

impl PurgeSchedule {
    pub fn get_due_ns(&self) -> Option<u64> {
        self.due_ns
    }

    #[inline]
    pub fn record_usage(&mut self, used_bytes: usize, now_ns: u64, freer: &mut Freer) {
        if used_bytes > self.high_water_bytes + MIN_GROWTH_BYTES {
            (self.high_water_bytes, self.due_ns) = (used_bytes, Some(now_ns + GROWTH_TIMEOUT_NS));
        } else if self.high_water_bytes > used_bytes + MIN_FREED_BYTES {
            self.high_water_bytes = used_bytes;
            freer.request_purge();
        } else if self.due_ns.take_if(|due_ns| *due_ns <= now_ns).is_some() {
            freer.purge_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::background::create_freer;

    #[test]
    fn purge_is_due_only_after_growth_has_stopped() {
        let (mut schedule, (mut freer, _thread)) = (PurgeSchedule::default(), create_freer(Box::new(|| {})));
        let steps = [
            (10, 0, Some(500)),
            (20, 400, Some(900)),
            (15, 899, Some(900)),
            (20, 900, None),
            (20, 2000, None),
        ];
        for (used_mb, now_ms, expected_due_ms) in steps {
            schedule.record_usage(used_mb << 20, now_ms * 1_000_000, &mut freer);
            assert_eq!(schedule.get_due_ns().map(|due_ns| due_ns / 1_000_000), expected_due_ms);
        }
    }
}
