//! `LATENCY DOCTOR`: a summary of the latency monitor's events, and recommended host settings with reasons.
//!
//! A check that cannot run is reported as unavailable, never as passed.

mod checks;
mod host;
#[cfg(test)]
mod tests;

use std::path::Path;

use super::spikes::{LatencyMonitor, format_age};
use checks::{CHECKS, CheckContext, CheckResult};
use host::{CheckError, HostReader};

/// Runs all checks on `/proc` and `/sys` under `root`. This takes milliseconds on a large host.
pub fn check_host(root: &Path) -> String {
    let context = CheckContext::new(HostReader(root));
    let [mut failed, mut unavailable, mut passed] = [const { Vec::new() }; 3];
    for (topic, check) in CHECKS {
        match check(&context) {
            Ok(CheckResult::Failed { finding, reason, fix }) => {
                failed.push(format!("{topic}: {finding}.\n  Why: {reason}\n  Fix: {fix}."));
            }
            Ok(CheckResult::Passed(finding)) => passed.push(format!("{topic}: {finding}.")),
            Err(CheckError(reason)) => unavailable.push(format!("{topic}: {reason}.")),
        }
    }
    [
        format_section("To change", &failed),
        format_section("Could not check", &unavailable),
        format_section("In order", &passed),
    ]
    .concat()
}

pub fn describe_spikes(spikes: &LatencyMonitor, threshold_ms: u64, now_unix_seconds: u64) -> String {
    let mut items = Vec::new();
    for (event, history) in &spikes.0 {
        let (count, latest) = (history.spikes.len() as u64, history.get_latest());
        items.push(format!(
            "{event}: {count} spikes, average {} ms, maximum {} ms, latest {} ms ({} ago).{}",
            history.spikes.iter().map(|spike| spike.duration_ms).sum::<u64>() / count,
            history.max_ms,
            latest.duration_ms,
            format_age(now_unix_seconds.saturating_sub(latest.unix_seconds)),
            explain_event(event).map(|reason| format!("\n  {reason}")).unwrap_or_default(),
        ));
    }
    if threshold_ms == 0 {
        items.push("The monitor is off. CONFIG SET latency-monitor-threshold 1 turns it on.".into());
    } else if items.is_empty() {
        items.push(format!("No event has reached {threshold_ms} ms."));
    }
    format_section("Latency spikes", &items)
}

fn explain_event(event: &str) -> Option<&'static str> {
    match event {
        "command" => Some("SLOWLOG GET lists the commands. A command on a worker blocked only its own keys."),
        "fast-command" => Some("Unless the request was very large, the thread was paused: check the host."),
        "expire-cycle" | "eviction-cycle" => Some("A cycle yields within 1 ms, so check the host."),
        _ => None,
    }
}

fn format_section(title: &str, items: &[String]) -> String {
    if items.is_empty() { String::new() } else { format!("# {title}\n- {}\n\n", items.join("\n- ")) }
}
