//! Each test starts from a mock host that passes all checks, and overrides some of its files.

use std::fs;

use super::*;
use crate::telemetry::LatencySpike;

const PROCESS_STATUS_PATH: &str = "proc/self/status";
const CORE_STATUS_PATH: &str = "proc/self/task/70/status";
const IO_THREAD_STATUS_PATH: &str = "proc/self/task/73/status";
const THP_ENABLED_PATH: &str = "sys/kernel/mm/transparent_hugepage/enabled";

/// CPU 1 is offline, the core thread is on CPU 2, and a worker may use the others.
const TUNED_HOST_FILES: &[(&str, &str)] = &[
    (PROCESS_STATUS_PATH, "Tgid:\t70\nVmLck:\t   0 kB\nVmSwap:\t   0 kB\nTHP_enabled:\t0"),
    (CORE_STATUS_PATH, "Name:\tringside\nCpus_allowed_list:\t2\nnonvoluntary_ctxt_switches:\t90"),
    ("proc/self/task/70/schedstat", "10000000000 5 5"),
    ("proc/self/task/71/status", "Name:\tworker\nCpus_allowed_list:\t0,3\nnonvoluntary_ctxt_switches:\t9999"),
    ("proc/self/task/73/schedstat", "1000 5 5"),
    ("proc/meminfo", "SwapTotal:   0 kB"),
    ("proc/stat", "cpu  9 9 9 9 9 9 9 9\ncpu20 1 0 0 0 0 0 0 9\ncpu2 9000 0 995 70000 0 0 0 5 0 0"),
    (
        "proc/interrupts",
        "  CPU0 CPU2 CPU3\n 24: 5 700 0 PCI-MSI eth0\n 25: 9 0 9 PCI-MSI nvme0\nLOC: 9 9 9 Timer",
    ),
    ("proc/irq/24/effective_affinity_list", "0"),
    ("proc/irq/24/smp_affinity_list", "0-3"),
    ("proc/irq/25/effective_affinity_list", "2"),
    (THP_ENABLED_PATH, "[always] madvise never"),
    ("sys/kernel/mm/transparent_hugepage/defrag", "always defer [madvise] never"),
    ("cpu/isolated", "2"),
    ("cpu/nohz_full", "2-3"),
    ("cpu/cpu2/topology/thread_siblings_list", "2"),
    ("cpu/cpu2/cpufreq/scaling_governor", "performance"),
    ("cpu/cpu2/cpuidle/state1/name", "C1"),
    ("cpu/cpu2/cpuidle/state1/latency", "2"),
    ("cpu/cpu2/cpuidle/state1/disable", "0"),
    ("cpu/cpu2/cpuidle/state2/name", "C6"),
    ("cpu/cpu2/cpuidle/state2/latency", "170"),
    ("cpu/cpu2/cpuidle/state2/disable", "1"),
];

/// Returns the report for the mock host with `changes`. The content `"gone"` removes all files under its path.
fn check_mock_host(changes: &[(&str, &str)]) -> String {
    let root = tempfile::tempdir().unwrap();
    let is_removed =
        |path: &str| changes.iter().any(|(prefix, text)| *text == "gone" && path.starts_with(prefix));
    for (path, text) in TUNED_HOST_FILES.iter().chain(changes).filter(|(path, _)| !is_removed(path)) {
        let path =
            root.path().join(if path.starts_with("cpu/") { "sys/devices/system" } else { "" }).join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    check_host(root.path())
}

#[track_caller]
fn assert_finding(changes: &[(&str, &str)], title: &str, finding: &str) {
    let report = check_mock_host(changes);
    let section = report.split("# ").find(|section| section.starts_with(title));
    assert!(section.is_some_and(|section| section.contains(&format!("- {finding}"))), "{report}");
}

#[track_caller]
fn assert_check_fails(changes: &[(&str, &str)], finding: &str) {
    assert_finding(changes, "To change", finding);
}

#[track_caller]
fn assert_all_checks_pass(changes: &[(&str, &str)]) {
    let report = check_mock_host(changes);
    assert!(report.starts_with("# In order\n"), "{report}");
    assert_eq!(report.matches("\n- ").count(), CHECKS.len());
}

fn format_thread_status(name: &str, cpus: &str, preemption_count: u32) -> String {
    format!("Name:\t{name}\nCpus_allowed_list:\t{cpus}\nnonvoluntary_ctxt_switches:\t{preemption_count}")
}

#[test]
fn tuned_host_passes_every_check() {
    assert_all_checks_pass(&[]);
}

#[test]
fn unreadable_input_never_passes_check() {
    let report = check_mock_host(&[("", "gone")]);
    assert!(report.starts_with("# Could not check\n") && !report.contains("\n# "), "{report}");
    for (change, finding) in [
        (
            ("cpu/cpu2/cpufreq", "gone"),
            "CPU governor: /sys/devices/system/cpu/cpu2/cpufreq/scaling_governor: ",
        ),
        (("cpu/cpu2/cpuidle", "gone"), "Idle states: /sys/devices/system/cpu/cpu2/cpuidle: "),
        (("cpu/nohz_full", "gone"), "Timer tick: "),
        (("proc/irq", "gone"), "Interrupt affinity: /proc/irq/24/"),
        (("proc/stat", "cpu2 1 2 3"), "Steal time: /proc/stat has an unknown format"),
        (("cpu/isolated", "some"), "CPU isolation: /sys/devices/system/cpu/isolated has an unknown format"),
    ] {
        assert_finding(&[change], "Could not check", finding);
    }
}

#[test]
fn serving_threads_require_dedicated_cpus() {
    let unpinned = format_thread_status("ringside", "0,2-3", 0);
    assert_check_fails(&[(CORE_STATUS_PATH, &unpinned)], "Pinning: core on CPU 0,2-3.");
    assert_finding(&[(CORE_STATUS_PATH, &unpinned)], "Could not check", "CPU isolation: no thread is pinned");
    assert_check_fails(
        &[(IO_THREAD_STATUS_PATH, &format_thread_status("io-1", "2", 0))],
        "Pinning: core on CPU 2, io-1 on CPU 2.",
    );
    assert_check_fails(
        &[(IO_THREAD_STATUS_PATH, &format_thread_status("io-1", "3", 0))],
        "CPU isolation: CPU 3 is not isolated.",
    );
    assert_all_checks_pass(&[(IO_THREAD_STATUS_PATH, &format_thread_status("iou-wrk-70", "0-3", 0))]);
}

#[test]
fn power_saving_is_detected() {
    assert_check_fails(
        &[("cpu/cpu2/cpufreq/scaling_governor", "powersave")],
        "CPU governor: powersave on CPU 2.",
    );
    assert_check_fails(
        &[("cpu/cpu2/cpuidle/state2/disable", "0")],
        "Idle states: CPU 2 may enter C6 (exit latency 170 us).",
    );
}

#[test]
fn shared_cpu_or_core_is_detected() {
    let sibling = ("cpu/cpu2/topology/thread_siblings_list", "2-3");
    assert_check_fails(&[("cpu/isolated", "")], "CPU isolation: CPU 2 is not isolated.");
    assert_all_checks_pass(&[("cpu/isolated", ""), ("sys/fs/cgroup/cpuset.cpus.isolated", "2")]);
    assert_check_fails(&[("cpu/nohz_full", "  (null)")], "Timer tick: CPU 2 is not in nohz_full.");
    assert_check_fails(&[sibling], "SMT siblings: CPU 3 shares");
    assert_all_checks_pass(&[sibling, ("cpu/isolated", "2-3")]);
}

#[test]
fn active_irq_routed_to_pinned_cpu_is_detected() {
    let finding = "Interrupt affinity: 1 active on CPU 2, the busiest being IRQ 24 (eth0, 700 times).";
    assert_check_fails(&[("proc/irq/24/effective_affinity_list", "2")], finding);
    assert_check_fails(&[("proc/irq/24/effective_affinity_list", "gone")], finding);
}

#[test]
fn huge_pages_are_reported_if_enabled_for_host_and_process() {
    let allowed = (PROCESS_STATUS_PATH, "Tgid: 70\nVmSwap: 0 kB\nTHP_enabled: 1");
    assert_check_fails(&[allowed], "Transparent huge pages: in use (enabled is always, defrag is madvise).");
    assert_all_checks_pass(&[allowed, (THP_ENABLED_PATH, "always madvise [never]")]);
}

#[test]
fn swap_is_reported_unless_memory_is_locked() {
    let swap = ("proc/meminfo", "SwapTotal: 2097152 kB");
    assert_check_fails(&[swap], "Swap: the host has 2048 MB");
    assert_all_checks_pass(&[
        swap,
        (PROCESS_STATUS_PATH, "Tgid: 70\nVmLck: 9 kB\nVmSwap: 0 kB\nTHP_enabled: 0"),
    ]);
    assert_check_fails(
        &[swap, (PROCESS_STATUS_PATH, "Tgid: 70\nVmSwap: 12 kB")],
        "Swap: 12 KB of this process",
    );
}

#[test]
fn steal_time_and_preemptions_are_detected() {
    assert_check_fails(&[("proc/stat", "cpu2 9000 0 800 70000 0 0 0 200 0 0")], "Steal time: 2.00% ");
    assert_check_fails(
        &[(CORE_STATUS_PATH, &format_thread_status("ringside", "2", 101))],
        "Involuntary context switches: core has had 101 in 10.0 s",
    );
    assert_all_checks_pass(&[
        (CORE_STATUS_PATH, &format_thread_status("ringside", "2", 5)),
        ("proc/self/task/70/schedstat", "1000 5 5"),
    ]);
}

#[test]
fn spikes_are_summarized() {
    let mut spikes = LatencyMonitor::default();
    assert!(describe_spikes(&spikes, 0, 0).contains("The monitor is off"));
    assert!(describe_spikes(&spikes, 5, 0).contains("No event has reached 5 ms"));
    for (unix_seconds, duration_ms) in [(10, 30), (20, 10)] {
        spikes.record_spike("command", LatencySpike { unix_seconds, duration_ms });
    }
    let summary = "command: 2 spikes, average 20 ms, maximum 30 ms, latest 10 ms (2m ago).\n  SLOWLOG";
    assert!(describe_spikes(&spikes, 5, 140).contains(summary));
}
