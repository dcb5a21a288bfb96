//! One check for each host property that increases latency.

use std::collections::BTreeSet;

use super::host::{CheckError, CpuSet, HostReader, ServingThread, format_cpus};

const CPU_DIRECTORY: &str = "/sys/devices/system/cpu";

/// An idle state with a higher exit latency costs more than a request does.
const MAX_EXIT_LATENCY_US: u64 = 10;
/// From 0.1%, steal time affects the p99.9 latency.
const MAX_STEAL_PERCENT: f64 = 0.1;
const MAX_PREEMPTIONS_PER_CPU_SECOND: f64 = 10.0;
/// Start-up alone causes a few preemptions.
const MAX_STARTUP_PREEMPTIONS: u64 = 50;

pub enum CheckResult {
    Passed(String),
    Failed { finding: String, reason: &'static str, fix: String },
}

type FallibleCheckResult = Result<CheckResult, CheckError>;
type CheckFn = fn(&CheckContext) -> FallibleCheckResult;

pub const CHECKS: &[(&str, CheckFn)] = &[
    ("Pinning", check_pinning),
    ("CPU governor", check_governor),
    ("Idle states", check_idle_states),
    ("CPU isolation", check_isolation),
    ("Timer tick", check_timer_tick),
    ("SMT siblings", check_siblings),
    ("Interrupt affinity", check_interrupts),
    ("Transparent huge pages", check_huge_pages),
    ("Swap", check_swap),
    ("Steal time", check_steal_time),
    ("Involuntary context switches", check_preemptions),
];

pub struct CheckContext<'a> {
    host: HostReader<'a>,
    threads: Result<Vec<ServingThread>, CheckError>,
}

impl<'a> CheckContext<'a> {
    pub fn new(host: HostReader<'a>) -> Self {
        Self { threads: host.read_serving_threads(), host }
    }

    fn get_threads(&self) -> Result<&[ServingThread], CheckError> {
        self.threads.as_deref().map_err(CheckError::clone)
    }

    /// Returns the CPUs on which any serving thread may run.
    fn get_serving_cpus(&self) -> Result<CpuSet, CheckError> {
        Ok(self.get_threads()?.iter().flat_map(|thread| &thread.cpus).copied().collect())
    }

    fn get_pinned_cpus(&self) -> Result<CpuSet, CheckError> {
        let pinned = self.get_threads()?.iter().filter(|thread| thread.cpus.len() == 1);
        let cpus: CpuSet = pinned.flat_map(|thread| &thread.cpus).copied().collect();
        if cpus.is_empty() {
            Err(CheckError("no thread is pinned, so there is no CPU to check".into()))
        } else {
            Ok(cpus)
        }
    }

    /// Returns the CPUs isolated by `isolcpus` or by a cgroup partition.
    fn read_isolated_cpus(&self) -> Result<CpuSet, CheckError> {
        let partitions =
            self.host.read_file("/sys/fs/cgroup/cpuset.cpus.isolated").and_then(|file| file.parse_cpu_set());
        Ok(&self.host.read_file(&format!("{CPU_DIRECTORY}/isolated"))?.parse_cpu_set()?
            | &partitions.unwrap_or_default())
    }
}

fn pass_check(finding: impl Into<String>) -> FallibleCheckResult {
    Ok(CheckResult::Passed(finding.into()))
}

fn fail_check(finding: String, reason: &'static str, fix: impl Into<String>) -> FallibleCheckResult {
    Ok(CheckResult::Failed { finding, reason, fix: fix.into() })
}

fn join_items(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn format_tuning_hint(cpus: &CpuSet) -> String {
    format!("`scripts/tune-host --cpus {}`, in Ringside's source, shows how", format_cpus(cpus))
}

fn check_pinning(context: &CheckContext) -> FallibleCheckResult {
    let threads = context.get_threads()?;
    let finding = join_items(
        threads.iter().map(|thread| format!("{} on CPU {}", thread.name, format_cpus(&thread.cpus))),
    );
    if threads.iter().all(|thread| thread.cpus.len() == 1)
        && context.get_serving_cpus()?.len() == threads.len()
    {
        return pass_check(finding);
    }
    fail_check(
        finding,
        "A thread without a dedicated CPU loses its caches, and waits while other tasks run.",
        "List a CPU for each thread in server-cpulist",
    )
}

fn check_governor(context: &CheckContext) -> FallibleCheckResult {
    let (mut cpus, mut governors) = (CpuSet::new(), BTreeSet::new());
    for cpu in context.get_serving_cpus()? {
        let file = context.host.read_file(&format!("{CPU_DIRECTORY}/cpu{cpu}/cpufreq/scaling_governor"));
        let governor = file
            .map_err(|reason| reason.with_hint("In a virtual machine the hypervisor sets the frequency"))?
            .text;
        if governor != "performance" {
            cpus.insert(cpu);
            governors.insert(governor);
        }
    }
    if cpus.is_empty() {
        return pass_check("performance");
    }
    fail_check(
        format!("{} on CPU {}", join_items(governors), format_cpus(&cpus)),
        "The governor lowers an idle CPU's frequency, so the first requests of a burst run slowly.",
        format!("Use the performance governor. {}", format_tuning_hint(&cpus)),
    )
}

fn check_idle_states(context: &CheckContext) -> FallibleCheckResult {
    let (mut cpus, mut states) = (CpuSet::new(), BTreeSet::new());
    for cpu in context.get_serving_cpus()? {
        let directory = format!("{CPU_DIRECTORY}/cpu{cpu}/cpuidle");
        let numbers = context.host.list_numbered_entries(&directory, "state");
        let hint = "There is no idle driver: either the kernel polls, or a hypervisor chooses the states";
        for number in numbers.map_err(|reason| reason.with_hint(hint))? {
            let read = |name| context.host.read_file(&format!("{directory}/state{number}/{name}"));
            let exit_latency_us = read("latency")?.parse_number("")?;
            if exit_latency_us > MAX_EXIT_LATENCY_US && read("disable")?.parse_number("")? == 0 {
                cpus.insert(cpu);
                states.insert((exit_latency_us, read("name")?.text));
            }
        }
    }
    if cpus.is_empty() {
        return pass_check(format!("no enabled state has an exit latency over {MAX_EXIT_LATENCY_US} us"));
    }
    let states = join_items(
        states.iter().map(|(exit_latency_us, name)| format!("{name} (exit latency {exit_latency_us} us)")),
    );
    fail_check(
        format!("CPU {} may enter {states}", format_cpus(&cpus)),
        "A request that arrives while the CPU is idle is delayed by the exit latency.",
        format!("Disable those states. {}", format_tuning_hint(&cpus)),
    )
}

fn check_isolation(context: &CheckContext) -> FallibleCheckResult {
    let pinned = context.get_pinned_cpus()?;
    let shared = &pinned - &context.read_isolated_cpus()?;
    if shared.is_empty() {
        return pass_check(format!("CPU {} is isolated", format_cpus(&pinned)));
    }
    fail_check(
        format!("CPU {} is not isolated", format_cpus(&shared)),
        "The scheduler may run any other process on that CPU, for milliseconds at a time.",
        format!(
            "Boot with isolcpus=managed_irq,domain,{}, and list the CPUs in server-cpulist",
            format_cpus(&pinned)
        ),
    )
}

fn check_timer_tick(context: &CheckContext) -> FallibleCheckResult {
    let pinned = context.get_pinned_cpus()?;
    let file = context.host.read_file(&format!("{CPU_DIRECTORY}/nohz_full"));
    let ticking = &pinned
        - &file
            .map_err(|reason| reason.with_hint("The kernel may lack CONFIG_NO_HZ_FULL"))?
            .parse_cpu_set()?;
    if ticking.is_empty() {
        return pass_check(format!("CPU {} is in nohz_full", format_cpus(&pinned)));
    }
    fail_check(
        format!("CPU {} is not in nohz_full", format_cpus(&ticking)),
        "The tick interrupts a busy thread up to 1,000 times a second.",
        format!(
            "Try booting with nohz_full={}. It makes system calls slower, so measure with and without it",
            format_cpus(&pinned)
        ),
    )
}

fn check_siblings(context: &CheckContext) -> FallibleCheckResult {
    let (pinned, mut active_siblings) = (context.get_pinned_cpus()?, CpuSet::new());
    let idle = &context.read_isolated_cpus().unwrap_or_default() - &pinned;
    for &cpu in &pinned {
        let core = context
            .host
            .read_file(&format!("{CPU_DIRECTORY}/cpu{cpu}/topology/thread_siblings_list"))?
            .parse_cpu_set()?;
        active_siblings.extend(core.difference(&idle).filter(|&&sibling| sibling != cpu));
    }
    if active_siblings.is_empty() {
        return pass_check("the kernel reports no active sibling on the pinned cores");
    }
    fail_check(
        format!("CPU {} shares a core with a pinned thread", format_cpus(&active_siblings)),
        "A task on the sibling competes for the core's caches and execution units.",
        "Pin one thread to a core, and isolate its sibling or take it offline",
    )
}

fn check_interrupts(context: &CheckContext) -> FallibleCheckResult {
    const MAX_LISTED_IRQS: usize = 3;
    let (pinned, table) = (context.get_pinned_cpus()?, context.host.read_file("/proc/interrupts")?);
    let mut rows = table.text.lines().map(str::split_whitespace);
    // There is a column for each CPU that is online.
    let is_pinned = |header: &str| pinned.iter().any(|cpu| header == format!("CPU{cpu}"));
    let columns: Vec<bool> = table.require_parsed(rows.next())?.map(is_pinned).collect();
    let mut active_irqs = Vec::new();
    for mut row in rows {
        let Some(Ok(irq)) = row.next().map(|label| label.trim_end_matches(':').parse::<u32>()) else {
            continue;
        };
        let counts = columns.iter().zip(&mut row).filter(|(is_pinned, _)| **is_pinned);
        let count: u64 = counts.filter_map(|(_, count)| count.parse::<u64>().ok()).sum();
        let read = |name| context.host.read_file(&format!("/proc/irq/{irq}/{name}_affinity_list"));
        if count > 0 && !read("effective").or_else(|_| read("smp"))?.parse_cpu_set()?.is_disjoint(&pinned) {
            active_irqs.push((count, irq, row.last().unwrap_or("unnamed")));
        }
    }
    if active_irqs.is_empty() {
        return pass_check(format!("no active device interrupts CPU {}", format_cpus(&pinned)));
    }
    active_irqs.sort_unstable_by(|a, b| b.cmp(a));
    let busiest = active_irqs
        .iter()
        .take(MAX_LISTED_IRQS)
        .map(|(count, irq, name)| format!("{irq} ({name}, {count} times)"));
    fail_check(
        format!(
            "{} active on CPU {}, the busiest being IRQ {}",
            active_irqs.len(),
            format_cpus(&pinned),
            join_items(busiest)
        ),
        "An interrupt and the work that it defers run in the middle of a request.",
        format!(
            "Route them to other CPUs, and keep irqbalance from moving them back. {}",
            format_tuning_hint(&pinned)
        ),
    )
}

fn check_huge_pages(context: &CheckContext) -> FallibleCheckResult {
    if context.host.read_file("/proc/self/status")?.parse_number("THP_enabled:")? == 0 {
        return pass_check("off for this process");
    }
    let read = |name| context.host.read_file(&format!("/sys/kernel/mm/transparent_hugepage/{name}"));
    let enabled = read("enabled")?;
    if enabled.get_selected_option()? == "never" {
        return pass_check("off for the host");
    }
    fail_check(
        format!(
            "in use (enabled is {}, defrag is {})",
            enabled.get_selected_option()?,
            read("defrag")?.get_selected_option()?
        ),
        "They raise throughput, but a fault must zero 2 MiB, and may compact memory first, while every client waits.",
        "Set disable-thp yes, or make prefault-memory cover the data so that the faults come at start-up",
    )
}

fn check_swap(context: &CheckContext) -> FallibleCheckResult {
    let status = context.host.read_file("/proc/self/status")?;
    let (swapped_kb, total_kb) = (
        status.parse_number("VmSwap:")?,
        context.host.read_file("/proc/meminfo")?.parse_number("SwapTotal:")?,
    );
    let finding = match (swapped_kb, total_kb) {
        (0, 0) => return pass_check("the host has none"),
        (0, _) if status.parse_number("VmLck:")? > 0 => return pass_check("memory is locked"),
        (0, _) => format!("the host has {} MB, and memory is not locked", total_kb / 1024),
        _ => format!("{swapped_kb} KB of this process is swapped out"),
    };
    fail_check(
        finding,
        "While one page is read back, every client waits for the disk.",
        "Set lock-memory yes, or run swapoff -a",
    )
}

fn check_steal_time(context: &CheckContext) -> FallibleCheckResult {
    let (stat, mut max_steal) = (context.host.read_file("/proc/stat")?, (0.0, 0));
    for cpu in context.get_serving_cpus()? {
        let ticks: Vec<f64> =
            stat.get_field(&format!("cpu{cpu} "))?.split(' ').map_while(|token| token.parse().ok()).collect();
        let &[user, nice, system, _idle, _iowait, irq, softirq, steal] =
            stat.require_parsed(ticks.first_chunk())?;
        let percent = 100.0 * steal / (user + nice + system + irq + softirq + steal).max(1.0);
        if percent >= max_steal.0 {
            max_steal = (percent, cpu);
        }
    }
    let finding = format!("{:.2}% of the time that CPU {} was runnable since boot", max_steal.0, max_steal.1);
    if max_steal.0 < MAX_STEAL_PERCENT {
        return pass_check(finding);
    }
    fail_check(
        finding,
        "The hypervisor ran other tasks. No guest setting can shorten those pauses.",
        "Move to dedicated cores or to bare metal",
    )
}

fn check_preemptions(context: &CheckContext) -> FallibleCheckResult {
    let (mut finding, mut exceeds_limit) = (Vec::new(), false);
    for ServingThread { id, name, preemption_count, .. } in context.get_threads()? {
        let cpu_seconds =
            context.host.read_file(&format!("/proc/self/task/{id}/schedstat"))?.parse_number("")? as f64
                / 1e9;
        exceeds_limit |= *preemption_count
            > MAX_STARTUP_PREEMPTIONS.max((MAX_PREEMPTIONS_PER_CPU_SECOND * cpu_seconds) as u64);
        finding.push(format!("{name} has had {preemption_count} in {cpu_seconds:.1} s of CPU time"));
    }
    if !exceeds_limit {
        return pass_check(join_items(finding));
    }
    fail_check(
        join_items(finding),
        "In each switch, another task preempted the thread while requests were ready to run.",
        "Keep other programs off these CPUs, and the server's own background threads too, with bio-cpulist",
    )
}
