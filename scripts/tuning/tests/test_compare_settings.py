"""Tests the statistics and the argument handling of compare-settings."""

import math
import random
import unittest
from itertools import product
from pathlib import Path
from unittest import mock

from comparison.servers import CpuAssignment
from tuning.compare_settings import METRICS, RATE, Experiment, format_comparison, plan_load
from tuning.significance import estimate_ratio, get_min_pair_count


class SignificanceTest(unittest.TestCase):
    def test_false_positive_rate_matches_wilcoxon_table(self) -> None:
        # For ten pairs at 5% the critical sum is 8. On each side, 25 of the 1,024 patterns reach it.
        sizes = [math.sqrt(number) for number in range(2, 12)]
        patterns = (
            [math.exp(sign * size) for sign, size in zip(signs, sizes, strict=True)]
            for signs in product((-1, 1), repeat=10)
        )
        self.assertEqual(sum(estimate_ratio([1] * 10, b, 0.05).exceeds_noise for b in patterns), 50)

    def test_small_gain_is_detected_despite_drift_and_outlier(self) -> None:
        generator = random.Random(1)
        a = [100.0 * number for number in range(1, 16)]
        b = [value * generator.gauss(1.05, 0.01) for value in a]
        b[3] /= 10
        result = estimate_ratio(a, b, 0.05)
        self.assertTrue(result.exceeds_noise)
        self.assertAlmostEqual(result.estimate, 1.05, delta=0.01)

    def test_too_few_pairs_are_not_significant(self) -> None:
        self.assertEqual(get_min_pair_count(0.05), 6)
        self.assertEqual(
            [estimate_ratio([1] * n, [2] * n, 0.05).exceeds_noise for n in (5, 6)], [False, True]
        )

    def test_higher_is_better_only_for_throughput(self) -> None:
        a = [dict.fromkeys(METRICS, 1.0)] * 8
        lines = format_comparison(a, [a[0] | {RATE: 2.0, "p99 us": 2.0}] * 8).splitlines()
        verdicts = [line.rpartition("  ")[2] for line in lines[1:5]]
        self.assertEqual(verdicts, ["B is better", "within the noise", "within the noise", "A is better"])


class ArgumentsTest(unittest.TestCase):
    def test_default_load_reads_filled_keys(self) -> None:
        load = plan_load([], ["--keys", "7", "--value-size=9", "--rate", "100"])
        self.assertEqual(
            load.measured_arguments[3:], ["--rate", "100", "--duration=1s", "--command=GET {key}"]
        )
        (fill,) = load.fill_arguments
        self.assertLessEqual(
            {"--keys=7", "--requests=7", "--value-size=9", "--command=SET {key} {value}"}, set(fill)
        )
        self.assertNotIn("--rate", fill)

    def test_explicit_bench_arguments_are_unchanged(self) -> None:
        arguments = ["-n", "5", "-P", "64", "--command", "INCR {key}"]
        load = plan_load([], arguments)
        self.assertEqual((load.fill_arguments, load.measured_arguments), ([], arguments))

    def test_server_gets_no_persistence_flag_that_was_not_given(self) -> None:
        experiment = Experiment(Path("ringside"), Path("bench"), CpuAssignment(0, 1), plan_load([], []))
        with (
            mock.patch(
                "comparison.servers.run_server_process", side_effect=InterruptedError
            ) as run_server_mock,
            self.assertRaises(InterruptedError),
        ):
            experiment.measure_run(("--appendfsync", "always"))
        command = run_server_mock.call_args.args[1]
        self.assertEqual(command[-2:], ["--appendfsync", "always"])
        self.assertFalse({"--save", "--appendonly"} & set(command))
