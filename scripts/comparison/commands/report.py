"""Formats the results of the cases as Markdown, sorted by ratio."""

from dataclasses import dataclass
from statistics import geometric_mean, median

from ..measure import LoadResults
from ..report import Report, format_table
from ..rows import Metric
from ..servers import ALL_SERVERS, FLOOR, PEERS, RINGSIDE
from .cases import Case
from .measure import MAX_CONNECTION_COUNT, MIN_CONNECTION_COUNT, PIPELINE

MIN_MEAN_RATIO = 2.6
MIN_CASE_RATIO = 1.3
MIN_FLOOR_FRACTION = 0.9

METHOD = f"""\
Each case in `scripts/comparison/commands/cases.txt` runs in a closed loop at pipeline depth {PIPELINE}, \
with persistence off. It uses {MAX_CONNECTION_COUNT} connections, or as few as {MIN_CONNECTION_COUNT} if \
it is slow. After a warm-up, each round runs it briefly on every server, in rotating order. A command that \
would change the dataset alternates with its inverse, as in `SADD + SREM`, and both count as requests.

*Ratio* is Ringside's throughput divided by that of the faster of Redis and Valkey. *CPU ratio* compares \
requests per second of CPU time instead, over all of a server's threads. It is the higher of the two if the \
load generator limits Ringside. Each is the median of the rounds' ratios. Runs are short, so repeat a single \
case with `--only` and a larger `--seconds` before relying on it.

The [floor server](../docs/benchmarking.md#the-floor-server) receives the same requests, does no work and \
replies with 32 bytes. It is omitted if a request contains `*`."""


@dataclass(frozen=True)
class _CaseSummary:
    case: Case
    results: LoadResults

    def compute_median(self, server_name: str, metric: Metric = Metric.RATE) -> float:
        return median(run.get_metric(metric) for run in self.results[server_name])

    def compute_ratio(self, metric: Metric = Metric.RATE, baselines: tuple[str, ...] = PEERS) -> float:
        """Returns the median ratio of Ringside to the best of `baselines`."""
        baseline = max(self.results.keys() & baselines, key=lambda name: self.compute_median(name, metric))
        pairs = zip(self.results[RINGSIDE], self.results[baseline], strict=True)
        return median(ringside.get_metric(metric) / other.get_metric(metric) for ringside, other in pairs)

    def meets_target(self) -> bool:
        return self.compute_ratio() >= MIN_CASE_RATIO or (
            FLOOR in self.results and self.compute_ratio(baselines=(FLOOR,)) >= MIN_FLOOR_FRACTION
        )

    def format_cells(self) -> list[str]:
        ratio = f"{self.compute_ratio():.2f}"
        return [
            self.case.name,
            ratio if self.meets_target() else f"**{ratio}**",
            f"{self.compute_ratio(Metric.PER_CPU_SECOND):.2f}",
            *(
                f"{self.compute_median(name) / 1e3:,.1f}" if name in self.results else "-"
                for name in ALL_SERVERS
            ),
        ]


class CommandReport(Report):
    def add_results(self, results: dict[Case, LoadResults], skip_reasons: dict[str, str]) -> None:
        summaries = [_CaseSummary(*item) for item in results.items()]
        mean = geometric_mean(summary.compute_ratio() for summary in summaries)
        miss_count = sum(not summary.meets_target() for summary in summaries)
        self._add_target(
            f"geometric mean of {len(summaries)} cases",
            f"at least {MIN_MEAN_RATIO} × the faster peer",
            f"{mean:.2f}",
            mean >= MIN_MEAN_RATIO,
        )
        self._add_target(
            "each case",
            f"at least {MIN_CASE_RATIO} × the faster peer, or {MIN_FLOOR_FRACTION} × the floor",
            f"{miss_count} below",
            miss_count == 0,
        )
        groups: dict[str, list[_CaseSummary]] = {}
        for summary in summaries:
            groups.setdefault(summary.case.group_name, []).append(summary)
        group_rows = [_format_group(*item) for item in (groups | {"All": summaries}).items()]
        case_rows = [summary.format_cells() for summary in sorted(summaries, key=_CaseSummary.compute_ratio)]
        self._sections += [
            "## Method",
            METHOD,
            "## Geometric means",
            format_table(["Group", "Cases", "Ratio", "CPU ratio"], group_rows),
            "## Cases",
            "Median throughput is in thousands of requests per second. A bold ratio misses the target.",
            format_table(["Case", "Ratio", "CPU ratio", *map(str.capitalize, ALL_SERVERS)], case_rows),
        ]
        if skip_reasons:
            skip_rows = [list(item) for item in skip_reasons.items()]
            self._sections += [
                "## Commands that are not timed",
                format_table(["Commands", "Reason"], skip_rows),
            ]


def _format_group(name: str, summaries: list[_CaseSummary]) -> list[str]:
    means = (
        geometric_mean(summary.compute_ratio(metric) for summary in summaries)
        for metric in (Metric.RATE, Metric.PER_CPU_SECOND)
    )
    return [name, str(len(summaries)), *(f"{mean:.2f}" for mean in means)]
