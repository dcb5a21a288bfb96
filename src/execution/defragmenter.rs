//! Keeps resident memory near allocated memory, when the sizes of values shift or many keys are deleted.
//!
//! Free pages are returned to the kernel first. If that is not enough, blocks are
//! [moved](crate::sys::block_relocator) to free more.

use std::mem;

use super::environment::ProcessInfo;
use crate::background::{FreeJob, FreeJobId};
use crate::config::Config;
use crate::keyspace::{DefragCursor, Keyspace};
use crate::observers::ObserverSet;
use crate::sys::alloc::{self, OwnedPages};
use crate::sys::block_relocator::BlockRelocator;
use crate::sys::cached_clock::CachedClock;

const SLICE_NS: u64 = 100_000;
const MAX_PAUSE_NS: u64 = 4 * SLICE_NS;
const MIN_ALLOWED_BYTES: usize = 16 << 20;
const MAX_STEPS_PER_SLICE: usize = 512;
const CHECK_INTERVAL_NS: u64 = 100_000_000;

#[derive(Default)]
pub struct Defragmenter {
    phase: Phase,
    due_ns: u64,
    /// The server's change count at the last check.
    change_count: u64,
    /// Fragmentation that moving has failed to remove, and that is therefore not the keyspace's.
    residual_bytes: usize,
    moved_bytes: u64,
    /// The limit that the allocator was last given.
    page_limit: Option<OwnedPages>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Monitoring,
    /// `moved_bytes` is the result of the pass just before, if there was one.
    Purging { job: FreeJobId, moved_bytes: Option<usize> },
    /// `pause_ns` follows each slice, and is recomputed at `check_ns`.
    Scanning { cursor: DefragCursor, relocator: BlockRelocator, pause_ns: u64, check_ns: u64 },
}

pub struct DefragmenterContext<'a> {
    pub keyspace: &'a mut Keyspace,
    pub observers: &'a mut ObserverSet,
    pub config: &'a Config,
    pub process: &'a ProcessInfo,
    pub clock: &'a CachedClock,
    pub peak_memory_bytes: usize,
}

impl DefragmenterContext<'_> {
    fn get_resident_bytes(&self) -> usize {
        (self.process.get_resident_bytes)().unwrap_or(0)
    }

    fn get_fragmentation_bytes(&self) -> usize {
        self.get_resident_bytes()
            .saturating_sub((self.process.get_used_bytes)() + self.observers.tracker.get_array_bytes())
    }
}

impl Defragmenter {
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Scanning { .. })
    }

    pub fn get_moved_bytes(&self) -> u64 {
        self.moved_bytes
    }

    /// Returns the monotonic time of the next step, unless there is none or the freer will wake the core thread.
    #[inline]
    pub fn run_step(&mut self, mut context: DefragmenterContext) -> Option<u64> {
        let config = context.config;
        let is_idle = matches!(self.phase, Phase::Monitoring)
            && self.change_count == context.observers.change_count
            || context.peak_memory_bytes < MIN_ALLOWED_BYTES;
        // With `lock-memory` or `prefault-memory`, freed memory must stay resident.
        let has_timer = if is_idle || !config.activedefrag || config.lock_memory || config.prefault_memory > 0
        {
            self.phase = Phase::Monitoring;
            false
        } else {
            context.clock.get_monotonic_ns() < self.due_ns || self.advance_phase(&mut context)
        };
        self.update_page_limit(config.maxmemory);
        has_timer.then_some(self.due_ns)
    }

    fn update_page_limit(&mut self, maxmemory: usize) {
        let limit = match maxmemory {
            _ if self.is_running() => OwnedPages::None,
            0 => OwnedPages::Many,
            _ => OwnedPages::Few,
        };
        if self.page_limit.replace(limit) != Some(limit) {
            alloc::limit_owned_pages(limit);
        }
    }

    /// Returns false while it waits for the freer.
    #[inline(never)]
    fn advance_phase(&mut self, context: &mut DefragmenterContext) -> bool {
        let now_ns = context.clock.get_monotonic_ns();
        match self.phase {
            Phase::Monitoring => {
                (self.change_count, self.due_ns) =
                    (context.observers.change_count, now_ns + CHECK_INTERVAL_NS);
                if self.compute_pause_ns(context).is_some() {
                    self.phase =
                        Phase::Purging { job: context.observers.freer.purge_now(), moved_bytes: None };
                }
            }
            Phase::Purging { job, .. } if !context.observers.freer.is_job_complete(job) => return false,
            Phase::Purging { moved_bytes, .. } => {
                if moved_bytes
                    .is_some_and(|moved_bytes| moved_bytes < (context.process.get_used_bytes)() / 64)
                {
                    self.residual_bytes = context.get_fragmentation_bytes();
                }
                self.phase = self.compute_pause_ns(context).map_or(Phase::Monitoring, |pause_ns| {
                    let relocator = BlockRelocator::new(context.get_resident_bytes());
                    Phase::Scanning {
                        cursor: DefragCursor::default(),
                        relocator,
                        pause_ns,
                        check_ns: now_ns + CHECK_INTERVAL_NS,
                    }
                });
            }
            Phase::Scanning { check_ns, .. } if now_ns >= check_ns => {
                let new_pause_ns = self.compute_pause_ns(context).unwrap_or(MAX_PAUSE_NS);
                if let Phase::Scanning { pause_ns, check_ns, .. } = &mut self.phase {
                    (*pause_ns, *check_ns) = (new_pause_ns, now_ns + CHECK_INTERVAL_NS);
                }
            }
            Phase::Scanning { .. } => self.run_slice(context),
        }
        true
    }

    /// The first pass counts the blocks on each page, and the second moves them.
    fn run_slice(
        &mut self,
        DefragmenterContext { keyspace, observers, clock, .. }: &mut DefragmenterContext,
    ) {
        let Phase::Scanning { cursor, relocator, pause_ns, .. } = &mut self.phase else { return };
        let (end_ns, mut has_more) = (clock.read_monotonic_ns() + SLICE_NS, true);
        for _ in (0..MAX_STEPS_PER_SLICE).take_while(|_| clock.read_monotonic_ns() < end_ns) {
            has_more = has_more && keyspace.defragment_step(cursor, relocator);
        }
        self.due_ns = end_ns + *pause_ns;
        if !has_more && !mem::replace(&mut relocator.is_moving, true) {
            *cursor = DefragCursor::default();
        } else if !has_more {
            alloc::release_thread_cache();
            self.moved_bytes += relocator.moved_bytes as u64;
            let purging =
                Phase::Purging { job: observers.freer.purge_now(), moved_bytes: Some(relocator.moved_bytes) };
            if let Phase::Scanning { relocator, .. } = mem::replace(&mut self.phase, purging) {
                observers.freer.submit(FreeJob::from_contents(relocator));
            }
        }
    }

    /// The pause between slices, which shrinks as fragmentation grows. `None` if the fragmentation is acceptable.
    /// Less is acceptable near `maxmemory`, since the host may have little more.
    fn compute_pause_ns(&mut self, context: &DefragmenterContext) -> Option<u64> {
        let (used_bytes, fragmentation_bytes) =
            ((context.process.get_used_bytes)(), context.get_fragmentation_bytes());
        let is_at_limit =
            context.config.maxmemory > 0 && used_bytes + fragmentation_bytes > context.config.maxmemory;
        let allowed_bytes =
            if is_at_limit { MIN_ALLOWED_BYTES + used_bytes / 32 } else { (128 << 20) + used_bytes / 4 };
        self.residual_bytes = self.residual_bytes.min(fragmentation_bytes);
        let excess_bytes =
            fragmentation_bytes.checked_sub(allowed_bytes.max(self.residual_bytes + allowed_bytes / 4))?;
        Some(MAX_PAUSE_NS.saturating_sub(2 * MAX_PAUSE_NS * excess_bytes as u64 / allowed_bytes as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::background::{create_freer, create_workers};
    use crate::execution::environment::Environment;
    use crate::sys::cached_clock::SystemClock;

    #[test]
    fn page_limit_follows_maxmemory_while_the_defragmenter_is_idle() {
        let (freer, workers) = (create_freer(Box::new(|| {})).0, create_workers(Box::new(|| {})).0);
        let Environment { clock, freer, process, .. } =
            Environment::new(Box::new(SystemClock), freer, workers, || 0);
        let (clock, mut observers, mut defragmenter) =
            (CachedClock::new(clock), ObserverSet::new(freer), Defragmenter::default());
        for (maxmemory, expected) in [(1 << 30, OwnedPages::Few), (0, OwnedPages::Many)] {
            let (keyspace, config) = (&mut Keyspace::new(1), &Config { maxmemory, ..Config::default() });
            let (observers, process, clock) = (&mut observers, &process, &clock);
            defragmenter.run_step(DefragmenterContext {
                keyspace,
                observers,
                config,
                process,
                clock,
                peak_memory_bytes: 0,
            });
            assert_eq!(alloc::get_owned_page_limit(), expected as std::ffi::c_long);
        }
    }
}
