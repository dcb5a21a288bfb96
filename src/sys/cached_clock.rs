//! The time that commands see. Reading a clock for each command would cost too much, so the reading is cached.

use std::time::SystemTime;

/// The source of time, which a simulation replaces.
pub trait Clock {
    /// The time since an arbitrary origin. It never decreases.
    fn read_monotonic_ns(&self) -> u64;

    fn read_unix_ns(&self) -> u64;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn read_monotonic_ns(&self) -> u64 {
        super::clock::read_monotonic_ns()
    }

    fn read_unix_ns(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
    }
}

/// How long the measured difference between the two clocks stays valid.
const OFFSET_LIFETIME_NS: u64 = 10_000_000;
/// The two clocks cannot be read at one instant. Ignoring smaller changes keeps the Unix time from jittering back.
const MIN_OFFSET_STEP_NS: u64 = 1_000_000;

pub struct CachedClock {
    source: Box<dyn Clock>,
    monotonic_ns: u64,
    unix_ms: u64,
    unix_offset_ns: u64,
    offset_measured_ns: u64,
}

impl CachedClock {
    pub fn new(source: Box<dyn Clock>) -> Self {
        let mut clock =
            Self { source, monotonic_ns: 0, unix_ms: 0, unix_offset_ns: 0, offset_measured_ns: 0 };
        clock.measure_offset();
        clock.refresh();
        clock
    }

    /// Reads the source without changing the cached time.
    #[inline]
    pub fn read_monotonic_ns(&self) -> u64 {
        self.source.read_monotonic_ns()
    }

    /// Updates the cached time, and returns the monotonic time.
    #[inline]
    pub fn refresh(&mut self) -> u64 {
        self.monotonic_ns = self.read_monotonic_ns();
        if self.monotonic_ns > self.offset_measured_ns + OFFSET_LIFETIME_NS {
            self.measure_offset();
        }
        self.unix_ms = self.get_unix_ns() / 1_000_000;
        self.monotonic_ns
    }

    #[cold]
    fn measure_offset(&mut self) {
        let (start_ns, unix_ns) = (self.read_monotonic_ns(), self.source.read_unix_ns());
        self.offset_measured_ns = self.read_monotonic_ns();
        let offset_ns = unix_ns.wrapping_sub(self.offset_measured_ns);
        if offset_ns.abs_diff(self.unix_offset_ns) > MIN_OFFSET_STEP_NS + (self.offset_measured_ns - start_ns)
        {
            self.unix_offset_ns = offset_ns;
        }
    }

    #[inline]
    pub fn get_monotonic_ns(&self) -> u64 {
        self.monotonic_ns
    }

    #[inline]
    pub fn get_monotonic_ms(&self) -> u64 {
        self.monotonic_ns / 1_000_000
    }

    #[inline]
    pub fn get_unix_ns(&self) -> u64 {
        self.monotonic_ns.wrapping_add(self.unix_offset_ns)
    }

    #[inline]
    pub fn get_unix_ms(&self) -> u64 {
        self.unix_ms
    }

    /// The monotonic time at which the Unix time will reach `unix_ms`.
    pub fn convert_to_monotonic_ns(&self, unix_ms: u64) -> u64 {
        self.monotonic_ns.saturating_add(unix_ms.saturating_mul(1_000_000).saturating_sub(self.get_unix_ns()))
    }
}
