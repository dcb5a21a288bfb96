"""Tests tune-host on a mock /proc and /sys tree of regular files."""

import io
import tempfile
import unittest
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from harness.programs import ScriptError
from tuning import tune_host
from tuning.host import CPU_DIRECTORY, format_cpus, format_mask, parse_cpus, parse_mask

GOVERNOR = f"{CPU_DIRECTORY}/cpu1/cpufreq/scaling_governor"
DEFRAG = "sys/kernel/mm/transparent_hugepage/defrag"
FILES = {
    f"{CPU_DIRECTORY}/online": "0-3",
    f"{CPU_DIRECTORY}/isolated": "",
    f"{CPU_DIRECTORY}/nohz_full": "1,3",
    f"{CPU_DIRECTORY}/cpu0/cpufreq/scaling_governor": "powersave",
    f"{CPU_DIRECTORY}/cpu1/topology/thread_siblings_list": "1,3",
    GOVERNOR: "powersave",
    f"{CPU_DIRECTORY}/cpu1/cpuidle/state1/latency": "2",
    f"{CPU_DIRECTORY}/cpu1/cpuidle/state1/disable": "0",
    f"{CPU_DIRECTORY}/cpu1/cpuidle/state2/latency": "170",
    f"{CPU_DIRECTORY}/cpu1/cpuidle/state2/disable": "0",
    "proc/irq/default_smp_affinity": "f",
    "proc/irq/24/smp_affinity_list": "2-3",
    "proc/irq/25/smp_affinity_list": "1",
    "proc/irq/26/smp_affinity_list": "0",
    DEFRAG: "always defer [madvise] never",
    "proc/sys/vm/swappiness": "0",
}
APPLIED = {
    GOVERNOR: "performance",
    f"{CPU_DIRECTORY}/cpu1/cpuidle/state2/disable": "1",
    "proc/irq/default_smp_affinity": "00000005",
    "proc/irq/24/smp_affinity_list": "2",
    "proc/irq/25/smp_affinity_list": "0,2",
    DEFRAG: "defer",
}
UNDONE = FILES | {DEFRAG: "madvise"}


class TuneHostTest(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for path, text in FILES.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(f"{text}\n")

    def run_tune_host(self, *arguments: str) -> str:
        with redirect_stdout(io.StringIO()) as output:
            tune_host.tune_host(["--root", str(self.root), *arguments])
        return output.getvalue()

    def run_with_write_error(self, failing_path: str, *arguments: str) -> str:
        write_text = Path.write_text

        def write_or_fail(path: Path, text: str) -> int:
            if path == self.root / failing_path:
                raise OSError(5, "Input/output error")
            return write_text(path, text)

        with patch.object(Path, "write_text", write_or_fail):
            return self.run_tune_host(*arguments)

    def read_files(self) -> dict[str, str]:
        paths = filter(Path.is_file, self.root.rglob("*"))
        return {str(path.relative_to(self.root)): path.read_text().strip() for path in paths}

    def test_nothing_changes_without_apply(self) -> None:
        output = self.run_tune_host("--cpus=1")
        self.assertEqual(self.read_files(), FILES)
        self.assertIn(f"/{GOVERNOR}: powersave -> performance", output)
        self.assertIn("Swap: no change needed", output)
        self.assertIn("Kernel work queues: not available on this host", output)
        self.assertIn("  isolcpus=managed_irq,domain,1,3\n", output)

    def test_undo_restores_applied_changes(self) -> None:
        self.run_tune_host("--cpus=1", "--apply")
        files = self.read_files()
        del files[tune_host.JOURNAL_PATH]
        self.assertEqual(files, FILES | APPLIED)
        self.assertIn("nothing to apply", self.run_tune_host("--cpus=1", "--apply"))
        self.assertIn("Restored 6", self.run_tune_host("--undo"))
        self.assertEqual(self.read_files(), UNDONE)
        self.assertIn("Restored 0", self.run_tune_host("--undo"))

    def test_undo_restores_values_from_before_first_apply(self) -> None:
        self.run_tune_host("--cpus=1", "--apply")
        self.run_tune_host("--cpus=0-1", "--apply")
        self.assertEqual(self.read_files()["proc/irq/25/smp_affinity_list"], "2")
        self.run_tune_host("--undo")
        self.assertEqual(self.read_files(), UNDONE)

    def test_irq_affinity_write_error_is_not_fatal(self) -> None:
        output = self.run_with_write_error("proc/irq/24/smp_affinity_list", "--cpus=1", "--apply")
        self.assertIn("Made 5 of 6", output)
        self.assertIn("Restored 5", self.run_tune_host("--undo"))

    def test_other_write_error_is_fatal_and_can_be_undone(self) -> None:
        self.assertRaises(ScriptError, self.run_with_write_error, GOVERNOR, "--cpus=1", "--apply")
        self.assertRaises(ScriptError, self.run_with_write_error, DEFRAG, "--undo")
        self.assertIn("Restored 1", self.run_tune_host("--undo"))
        self.assertEqual(self.read_files(), UNDONE)

    def test_nothing_changes_if_journal_write_fails(self) -> None:
        (self.root / "run").write_text("not a directory")
        self.assertRaises(OSError, self.run_tune_host, "--cpus=1", "--apply")
        self.assertEqual(self.read_files(), FILES | {"run": "not a directory"})

    def test_cpus_must_be_online_and_leave_one_core(self) -> None:
        for cpus in ("4", "", "0-2"):
            self.assertRaises(ScriptError, self.run_tune_host, f"--cpus={cpus}", "--apply")
        self.assertEqual(self.read_files(), FILES)

    def test_cpu_lists_and_masks_match_kernel_format(self) -> None:
        cpus = parse_cpus("0-2,33,64")
        self.assertEqual(format_cpus(cpus), "0-2,33,64")
        self.assertEqual(format_mask(cpus), "00000001,00000002,00000007")
        self.assertEqual(parse_mask("1,00000002,00000007"), cpus)
