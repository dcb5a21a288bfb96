//! The 32-bit access stamp of an entry: the last access time (LRU), or an access frequency (LFU).

use fastrand::Rng;

/// Resolution of the LRU clock, which wraps after two years.
const TICK_MS: u64 = 16;
/// Caps an imported idle time, so that the key can stay idle for another year before the LRU clock wraps.
const MAX_IMPORTED_IDLE_SECONDS: u64 = 365 * 24 * 3600;
/// Resolution of the LFU access time, which has 24 bits and wraps after 48 days.
const COARSE_TICK_MS: u64 = 250;
/// A new key's counter starts above zero, so that the key can be accessed before it is evicted.
const INITIAL_FREQUENCY: u32 = 5;

#[derive(Debug)]
pub enum AccessPolicy {
    Recency,
    /// A probabilistic logarithmic counter in the low 8 bits, and the last access time in the high 24 bits.
    Frequency {
        log_factor: u32,
        decay_minutes: u32,
        rng: Rng,
    },
}

/// The access metadata of a key in an RDB file or a `RESTORE` command.
#[derive(Clone, Copy, Debug)]
pub enum AccessMetadata {
    IdleSeconds(u64),
    Frequency(u8),
}

impl AccessPolicy {
    /// Returns the stamp of an imported key. `metadata` is ignored if its variant does not match this policy.
    #[inline]
    pub(super) fn compute_initial_stamp(&mut self, metadata: Option<AccessMetadata>, now_ms: u64) -> u32 {
        let default_stamp = self.compute_stamp(None, now_ms);
        match (self, metadata) {
            (Self::Recency, Some(AccessMetadata::IdleSeconds(seconds))) => default_stamp
                .wrapping_sub((seconds.min(MAX_IMPORTED_IDLE_SECONDS) * 1000).div_ceil(TICK_MS) as u32),
            (Self::Frequency { .. }, Some(AccessMetadata::Frequency(count))) => {
                default_stamp & !0xff | u32::from(count)
            }
            _ => default_stamp,
        }
    }

    /// Returns the stamp of an entry accessed at `now_ms`. `old_stamp` is `None` for a new entry.
    #[inline(always)]
    pub(super) fn compute_stamp(&mut self, old_stamp: Option<u32>, now_ms: u64) -> u32 {
        match self {
            Self::Recency => (now_ms / TICK_MS) as u32,
            Self::Frequency { .. } => self.increment_frequency(old_stamp, now_ms),
        }
    }

    fn increment_frequency(&mut self, old_stamp: Option<u32>, now_ms: u64) -> u32 {
        let count = match (old_stamp.and_then(|old_stamp| self.get_frequency(old_stamp, now_ms)), self) {
            (Some(count), Self::Frequency { log_factor, rng, .. }) => {
                let odds = u64::from(count.saturating_sub(INITIAL_FREQUENCY)) * u64::from(*log_factor);
                (count + u32::from(rng.u64(..=odds) == 0)).min(255)
            }
            _ => INITIAL_FREQUENCY,
        };
        ((now_ms / COARSE_TICK_MS) as u32) << 8 | count
    }

    /// Returns the decayed LFU counter, or `None` under the `Recency` policy.
    pub fn get_frequency(&self, stamp: u32, now_ms: u64) -> Option<u32> {
        let Self::Frequency { decay_minutes, .. } = self else { return None };
        let last_access_ms =
            now_ms.saturating_sub(u64::from(get_coarse_idle_ticks(stamp, now_ms)) * COARSE_TICK_MS);
        let idle_minutes = (now_ms / 60_000 - last_access_ms / 60_000) as u32;
        Some((stamp & 0xff).saturating_sub(idle_minutes.checked_div(*decay_minutes).unwrap_or(0)))
    }

    /// Returns a score that is higher for a less frequently used key. Counters are coarse, so the longer idle time
    /// breaks a tie.
    pub(super) fn get_lfu_score(&self, stamp: u32, now_ms: u64) -> Option<u64> {
        let count = self.get_frequency(stamp, now_ms)?;
        Some(u64::from(!count) << 32 | u64::from(get_coarse_idle_ticks(stamp, now_ms)))
    }

    /// Returns the time since the last access, or `None` under the `Frequency` policy.
    pub fn get_idle_ms(&self, stamp: u32, now_ms: u64) -> Option<u64> {
        // If the clock moved backwards, report zero instead of a wrapped idle time for every key.
        let ticks = Some(((now_ms / TICK_MS) as u32).wrapping_sub(stamp))
            .filter(|&ticks| ticks < u32::MAX - u32::MAX / 64);
        matches!(self, Self::Recency).then(|| u64::from(ticks.unwrap_or(0)) * TICK_MS)
    }
}

fn get_coarse_idle_ticks(stamp: u32, now_ms: u64) -> u32 {
    let ticks = ((now_ms / COARSE_TICK_MS) as u32).wrapping_sub(stamp >> 8) & 0xff_ffff;
    // If the clock moved slightly backwards, a wrapped idle time would decay every counter to zero.
    if ticks < 0xfc_0000 { ticks } else { 0 }
}
