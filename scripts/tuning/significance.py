"""Tests whether paired measurements differ significantly.

It uses the exact Wilcoxon signed-rank test on the log ratios of the pairs, with the Hodges-Lehmann estimate
and its confidence interval. The test does not assume a normal distribution, and is robust to an outlier.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement, count


@dataclass(frozen=True)
class Ratio:
    """The ratio of B to A, with its confidence interval."""

    estimate: float
    low: float
    high: float

    @property
    def exceeds_noise(self) -> bool:
        return not self.low <= 1 <= self.high


def get_min_pair_count(significance_level: float) -> int:
    """Returns the smallest number of pairs that can give a result at `significance_level`."""
    return next(pair_count for pair_count in count(1) if 2 / 2**pair_count <= significance_level)


def estimate_ratio(a: Sequence[float], b: Sequence[float], significance_level: float) -> Ratio:
    """The interval has confidence 1 - `significance_level`. All values in `a` and `b` must be positive."""
    log_ratios = [math.log(b_value / a_value) for a_value, b_value in zip(a, b, strict=True)]
    averages = sorted(map(statistics.fmean, combinations_with_replacement(log_ratios, 2)))
    estimate = math.exp(statistics.median(averages))
    if (tail_count := _count_tail_rank_sums(len(log_ratios), significance_level)) == 0:
        return Ratio(estimate, 0, math.inf)
    return Ratio(estimate, math.exp(averages[tail_count - 1]), math.exp(averages[-tail_count]))


def _count_tail_rank_sums(pair_count: int, significance_level: float) -> int:
    """Counts the smallest rank sums whose total probability is at most `significance_level` / 2."""
    subset_counts = [1]
    for rank in range(1, pair_count + 1):
        subset_counts = [
            without_rank + with_rank
            for without_rank, with_rank in zip(
                subset_counts + [0] * rank, [0] * rank + subset_counts, strict=True
            )
        ]
    return sum(
        cumulative_count / 2**pair_count <= significance_level / 2
        for cumulative_count in accumulate(subset_counts)
    )
