//! The latency monitor: for each event type, the occurrences that exceeded `latency-monitor-threshold`.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;

/// The history length, as in Redis. The oldest spike is evicted first.
const MAX_SPIKES: usize = 160;

/// The maximum duration within one second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LatencySpike {
    pub unix_seconds: u64,
    pub duration_ms: u64,
}

#[derive(Debug, Default)]
pub struct SpikeHistory {
    /// Oldest first, and never empty.
    pub spikes: VecDeque<LatencySpike>,
    /// The all-time maximum duration, including evicted spikes.
    pub max_ms: u64,
}

/// The spike histories, keyed by event name.
#[derive(Debug, Default)]
pub struct LatencyMonitor(pub BTreeMap<&'static str, SpikeHistory>);

impl LatencyMonitor {
    #[cold]
    pub fn record_spike(&mut self, event: &'static str, spike: LatencySpike) {
        let SpikeHistory { spikes, max_ms } = self.0.entry(event).or_default();
        *max_ms = spike.duration_ms.max(*max_ms);
        if let Some(latest) = spikes.back_mut().filter(|latest| latest.unix_seconds == spike.unix_seconds) {
            latest.duration_ms = latest.duration_ms.max(spike.duration_ms);
            return;
        }
        if spikes.len() == MAX_SPIKES {
            spikes.pop_front();
        }
        spikes.push_back(spike);
    }

    pub fn get_history(&self, event: &[u8]) -> Option<&SpikeHistory> {
        self.0.get(str::from_utf8(event).ok()?)
    }

    /// Removes the history of `event`. Returns whether it existed.
    pub fn reset_event(&mut self, event: &[u8]) -> bool {
        self.0.extract_if(.., |name, _| event.eq_ignore_ascii_case(name.as_bytes())).count() > 0
    }
}

impl SpikeHistory {
    pub fn get_latest(&self) -> LatencySpike {
        *self.spikes.back().expect("a history contains at least one spike")
    }

    /// Renders one bar for each spike, oldest first, below the same header as in Redis.
    pub fn render_graph(&self, event: &str, now_unix_seconds: u64) -> String {
        const COLUMNS: usize = 80;
        const BAR_COLUMNS: u64 = 60;
        let durations = || self.spikes.iter().map(|spike| spike.duration_ms);
        let (low, high) = (durations().min().unwrap_or(0), durations().max().unwrap_or(0));
        let mut graph = format!(
            "{event} - high {high} ms, low {low} ms (all time high {} ms)\n{:-<COLUMNS$}\n",
            self.max_ms, ""
        );
        for LatencySpike { unix_seconds, duration_ms } in &self.spikes {
            let bar = "#".repeat((duration_ms * BAR_COLUMNS).div_ceil(high.max(1)) as usize);
            let age = format_age(now_unix_seconds.saturating_sub(*unix_seconds));
            writeln!(graph, "{age:>4} ago {duration_ms:>7} ms {bar}")
                .expect("writing to a String cannot fail");
        }
        graph
    }
}

/// Formats `seconds` in the largest unit that gives a value of at least 1.
pub(super) fn format_age(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (unit_seconds, suffix) = units.into_iter().find(|(unit, _)| seconds >= *unit).unwrap_or((1, 's'));
    format!("{}{suffix}", seconds / unit_seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_monitor(samples: impl IntoIterator<Item = (u64, u64)>) -> LatencyMonitor {
        let mut spikes = LatencyMonitor::default();
        for (unix_seconds, duration_ms) in samples {
            spikes.record_spike("command", LatencySpike { unix_seconds, duration_ms });
        }
        spikes
    }

    #[test]
    fn spikes_in_one_second_keep_maximum_duration() {
        let spikes = build_monitor([(7, 20), (7, 50), (7, 30), (8, 10)]);
        let retained = spikes.get_history(b"command").unwrap().spikes.iter();
        assert_eq!(retained.map(|spike| spike.duration_ms).collect::<Vec<_>>(), [50, 10]);
    }

    #[test]
    fn oldest_spikes_are_evicted_and_maximum_is_retained() {
        let spikes = build_monitor((0..200).map(|second| (second, 1000 - second)));
        let history = spikes.get_history(b"command").unwrap();
        assert_eq!((history.spikes.len(), history.spikes[0].unix_seconds), (160, 40));
        assert_eq!((history.max_ms, history.get_latest().duration_ms), (1000, 801));
    }

    #[test]
    fn graph_bars_are_proportional_to_duration() {
        let graph = build_monitor([(0, 600), (7190, 20)])
            .get_history(b"command")
            .unwrap()
            .render_graph("command", 7200);
        let lines: Vec<_> = graph.lines().collect();
        assert_eq!(lines[0], "command - high 600 ms, low 20 ms (all time high 600 ms)");
        assert_eq!(lines[2], format!("  2h ago     600 ms {}", "#".repeat(60)));
        assert_eq!(lines[3], " 10s ago      20 ms ##");
    }
}
