//! The due times of an open loop's batches. They are fixed in advance, independently of the server.
//!
//! Two cursors iterate over the same sequence of times. The first advances as each batch becomes due; its
//! delay is the generator's lag. The second advances as connections become idle. The distance between them is
//! the backlog, which therefore needs no memory.

use std::time::Duration;

use fastrand::Rng;

use super::pool::ThreadPartition;

#[derive(Clone, Copy)]
pub struct ArrivalRate {
    pub requests_per_second: u64,
    pub is_poisson: bool,
}

#[derive(Clone)]
struct Cursor {
    due_time_seconds: f64,
    mean_gap_seconds: f64,
    /// `None` gives constant gaps.
    rng: Option<Rng>,
}

impl Cursor {
    fn get_due_time(&self) -> Duration {
        Duration::from_nanos((self.due_time_seconds * 1e9).round() as u64)
    }

    fn advance(&mut self) {
        let gap_factor = self.rng.as_mut().map_or(1.0, |rng| -(1.0 - rng.f64()).ln());
        self.due_time_seconds += gap_factor * self.mean_gap_seconds;
    }
}

/// Times are relative to the start of the measurement.
pub struct Schedule {
    next_arrival: Cursor,
    future_batch_count: u64,
    backlog_head: Cursor,
    backlog_batch_count: u64,
}

impl Schedule {
    /// Schedules one thread's `batch_count` batches. The threads' schedules interleave.
    pub fn new(
        arrival_rate: ArrivalRate,
        pipeline_depth: u64,
        batch_count: u64,
        partition: ThreadPartition,
        rng: Rng,
    ) -> Self {
        let batch_interval_seconds = pipeline_depth as f64 / arrival_rate.requests_per_second as f64;
        let cursor = Cursor {
            due_time_seconds: batch_interval_seconds * (partition.thread_index + 1) as f64,
            mean_gap_seconds: batch_interval_seconds * partition.thread_count as f64,
            rng: arrival_rate.is_poisson.then_some(rng),
        };
        Self {
            next_arrival: cursor.clone(),
            future_batch_count: batch_count,
            backlog_head: cursor,
            backlog_batch_count: 0,
        }
    }

    pub fn get_next_due_time(&self) -> Option<Duration> {
        (self.future_batch_count > 0).then(|| self.next_arrival.get_due_time())
    }

    /// Moves the batches due by `now` to the backlog, and calls `record_lag` with the delay of each.
    pub fn enqueue_due_batches(&mut self, now: Duration, mut record_lag: impl FnMut(Duration)) {
        while let Some(due_time) = self.get_next_due_time().filter(|&due_time| due_time <= now) {
            record_lag(now - due_time);
            self.next_arrival.advance();
            self.future_batch_count -= 1;
            self.backlog_batch_count += 1;
        }
    }

    /// Returns the due time of the oldest batch in the backlog.
    pub fn get_oldest_due_time(&self) -> Option<Duration> {
        (self.backlog_batch_count > 0).then(|| self.backlog_head.get_due_time())
    }

    pub fn pop_oldest_due_time(&mut self) -> Option<Duration> {
        let due_time = self.get_oldest_due_time()?;
        self.backlog_head.advance();
        self.backlog_batch_count -= 1;
        Some(due_time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 1,000 requests per second, in batches of two.
    fn create_schedule(is_poisson: bool, batch_count: u64, thread_index: u64, thread_count: u64) -> Schedule {
        let arrival_rate = ArrivalRate { requests_per_second: 1000, is_poisson };
        Schedule::new(
            arrival_rate,
            2,
            batch_count,
            ThreadPartition { thread_index, thread_count },
            Rng::with_seed(1),
        )
    }

    fn collect_due_times_ms(mut schedule: Schedule) -> Vec<f64> {
        schedule.enqueue_due_batches(Duration::MAX, drop);
        std::iter::from_fn(|| schedule.pop_oldest_due_time())
            .map(|due_time| due_time.as_nanos() as f64 / 1e6)
            .collect()
    }

    #[test]
    fn thread_schedules_interleave() {
        assert_eq!(collect_due_times_ms(create_schedule(false, 3, 0, 2)), [2.0, 6.0, 10.0]);
        assert_eq!(collect_due_times_ms(create_schedule(false, 2, 1, 2)), [4.0, 8.0]);
    }

    #[test]
    fn backlog_keeps_due_times_and_adds_no_generator_lag() {
        let (mut schedule, mut lags_ms) = (create_schedule(false, 9, 0, 1), Vec::new());
        for now_ms in [1, 2, 4, 9] {
            schedule
                .enqueue_due_batches(Duration::from_millis(now_ms), |delay| lags_ms.push(delay.as_millis()));
        }
        assert_eq!(lags_ms, [0, 0, 3, 1]);
        assert_eq!(schedule.pop_oldest_due_time(), Some(Duration::from_millis(2)));
    }

    #[test]
    fn poisson_gaps_are_exponential_with_the_same_mean() {
        let due_times_ms = collect_due_times_ms(create_schedule(true, 10_000, 0, 1));
        assert!((19_500.0..20_500.0).contains(&due_times_ms[9999]));
        let long_gap_count =
            due_times_ms.array_windows().filter(|[earlier, later]| later - earlier > 2.0).count();
        assert!(
            (3500..3850).contains(&long_gap_count),
            "expected 1/e of the gaps to exceed the mean, but {long_gap_count} do"
        );
    }
}
