"""Computes the kernel settings that isolate the server's CPUs. This module only reads the host."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from harness.programs import ScriptError

CPU_DIRECTORY = "sys/devices/system/cpu"
MAX_WAKE_US = 10
"""Idle states with a longer exit latency are disabled, because it exceeds the cost of a request."""

CpuSet = frozenset[int]


@dataclass(frozen=True)
class Change:
    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Recommendation:
    title: str
    reason: str
    is_available: bool
    changes: list[Change]


def parse_cpus(text: str) -> CpuSet:
    """Parses a kernel CPU list such as `0-3,8`. The kernel prints some empty lists as `(null)`."""
    cpus: set[int] = set()
    for part in filter(None, text.replace("(null)", "").strip().split(",")):
        first, dash, last = part.partition("-")
        low, high = int(first), int(last if dash else first)
        if not low <= high < 1 << 16:
            raise ValueError(part)
        cpus.update(range(low, high + 1))
    return frozenset(cpus)


def format_cpus(cpus: CpuSet) -> str:
    runs = (
        [cpu for _, cpu in run]
        for _, run in groupby(enumerate(sorted(cpus)), lambda entry: entry[1] - entry[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def format_mask(cpus: CpuSet) -> str:
    """Formats `cpus` as a hexadecimal mask in groups of 32 bits."""
    mask = sum(1 << cpu for cpu in cpus)
    return mask.to_bytes(4 * (max(cpus) // 32 + 1)).hex(",", 4)


def parse_mask(text: str) -> CpuSet:
    mask = int(text.replace(",", ""), 16)
    return frozenset(cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1)


class Host:
    """The `/proc` and `/sys` trees under `root`, with `server_cpus` reserved for the server."""

    def __init__(self, root: Path, server_cpus: CpuSet) -> None:
        self.root, self.server_cpus = root, server_cpus
        online = parse_cpus((root / CPU_DIRECTORY / "online").read_text())
        if not server_cpus or not server_cpus <= online:
            raise ScriptError(f"--cpus must be a subset of the online CPUs: {format_cpus(online)}")
        siblings = (
            self.read_value(f"{CPU_DIRECTORY}/cpu{cpu}/topology/thread_siblings_list") or ""
            for cpu in server_cpus
        )
        self.isolated_cpus = server_cpus.union(*map(parse_cpus, siblings))
        self.housekeeping_cpus = online - self.isolated_cpus
        if not self.housekeeping_cpus:
            raise ScriptError("--cpus must leave at least one core for interrupts and other processes")

    def read_value(self, path: str) -> str | None:
        """Returns the value in `path`. If the file lists options, returns the selected one, in brackets."""
        try:
            text = (self.root / path).read_text().strip()
        except OSError:
            return None
        return text.partition("[")[2].partition("]")[0] or text

    def get_recommendations(self) -> list[Recommendation]:
        return [
            self._recommend_values(
                "CPU governor",
                "Other governors lower an idle CPU's frequency, which slows the start of a burst.",
                dict.fromkeys(self._find_server_cpu_paths("cpufreq/scaling_governor"), "performance"),
            ),
            self._recommend_values(
                "Idle states",
                f"These states have an exit latency above {MAX_WAKE_US} us, which delays requests.",
                {
                    f"{state}/disable": self._get_disable_value(state)
                    for state in self._find_server_cpu_paths("cpuidle/state*")
                },
            ),
            self._recommend_affinity(
                "Interrupt affinity",
                "Interrupts preempt requests. Stop irqbalance, or it will undo this change.",
                [*self._find_paths("proc/irq/*/smp_affinity_list"), "proc/irq/default_smp_affinity"],
            ),
            self._recommend_affinity(
                "Kernel work queues",
                "Deferred work, such as file write-back, occupies a CPU for milliseconds.",
                ["sys/devices/virtual/workqueue/cpumask"],
            ),
            self._recommend_values(
                "Transparent huge pages",
                "With `defer`, page faults do not wait for compaction. It applies with disable-thp no.",
                {"sys/kernel/mm/transparent_hugepage/defrag": "defer"},
            ),
            self._recommend_values(
                "Page migration",
                "NUMA balancing and same-page merging unmap pages, which causes page faults.",
                {"proc/sys/kernel/numa_balancing": "0", "sys/kernel/mm/ksm/run": "0"},
            ),
            self._recommend_values(
                "Swap",
                "Every client waits during a swap-in. The kernel should drop its page cache first.",
                {"proc/sys/vm/swappiness": "0"},
            ),
            self._recommend_values(
                "Memory statistics",
                "A kernel thread collects them on each busy CPU, every second by default.",
                {"proc/sys/vm/stat_interval": "60"},
            ),
        ]

    def get_missing_boot_parameters(self) -> list[str]:
        """Returns the kernel boot parameters that are still needed to isolate the CPUs."""
        prefixes = {"isolated": "isolcpus=managed_irq,domain,", "nohz_full": "nohz_full="}
        current_cpus = {
            name: parse_cpus(self.read_value(f"{CPU_DIRECTORY}/{name}") or "") for name in prefixes
        }
        return [
            prefix + format_cpus(self.isolated_cpus | current_cpus[name])
            for name, prefix in prefixes.items()
            if not self.isolated_cpus <= current_cpus[name]
        ]

    def _find_paths(self, pattern: str) -> list[str]:
        return sorted(str(path.relative_to(self.root)) for path in self.root.glob(pattern))

    def _find_server_cpu_paths(self, pattern: str) -> Iterator[str]:
        for cpu in sorted(self.server_cpus):
            yield from self._find_paths(f"{CPU_DIRECTORY}/cpu{cpu}/{pattern}")

    def _get_disable_value(self, state: str) -> str:
        is_deep = int(self.read_value(f"{state}/latency") or 0) > MAX_WAKE_US
        return "1" if is_deep else self.read_value(f"{state}/disable") or "0"

    def _read_existing_values(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: value for path in paths if (value := self.read_value(path)) is not None}

    def _recommend_values(self, title: str, reason: str, target_values: dict[str, str]) -> Recommendation:
        current_values = self._read_existing_values(target_values)
        changes = [
            Change(path, old, target_values[path])
            for path, old in current_values.items()
            if old != target_values[path]
        ]
        return Recommendation(title, reason, bool(current_values), changes)

    def _recommend_affinity(self, title: str, reason: str, paths: list[str]) -> Recommendation:
        """Removes `isolated_cpus` from the CPU list or mask in each of `paths`, and keeps its other CPUs."""
        target_values = {}
        for path, old in self._read_existing_values(paths).items():
            parse_value, format_value = (
                (parse_cpus, format_cpus) if path.endswith("_list") else (parse_mask, format_mask)
            )
            cpus = parse_value(old)
            target_values[path] = (
                format_value(cpus & self.housekeeping_cpus or self.housekeeping_cpus)
                if cpus & self.isolated_cpus
                else old
            )
        return self._recommend_values(title, reason, target_values)
