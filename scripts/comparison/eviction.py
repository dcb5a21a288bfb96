"""Measures the cache hit ratio when `maxmemory` is smaller than the dataset."""

from dataclasses import dataclass

from .measure import BenchmarkHarness, log_progress
from .rows import SET, Dataset
from .servers import RINGSIDE, Server

POLICIES = ("allkeys-lru", "allkeys-lfu")
KEY_COUNT = 5_000_000
REQUEST_COUNT = 3_000_000
VALUE_BYTES = 200
LIMIT_BYTES = 50_000_000
MARGIN_MB = 0.5

METHOD = f"""\
Each miss is written back (`SET … NX GET`). There are {KEY_COUNT:,} keys with {VALUE_BYTES}-byte values,
chosen with a Zipf exponent of 0.99, and `maxmemory` is {LIMIT_BYTES // 10**6} MB. Hits are counted over
{REQUEST_COUNT:,} requests, after a warm-up of the same length. Ringside is then run again, with
`maxmemory` adjusted so that its resident memory should be {MARGIN_MB} MB below that of the smaller peer."""


@dataclass(frozen=True)
class CacheResult:
    hit_percent: float
    resident_mb: float


def measure_hit_ratios(harness: BenchmarkHarness, policy: str) -> dict[str, CacheResult]:
    log_progress(f"hit ratio, {policy}")
    results = {name: _measure_cache(harness, name, policy, LIMIT_BYTES) for name in harness.data_servers}
    peer_resident_mb = [cache.resident_mb for name, cache in results.items() if name != RINGSIDE]
    if RINGSIDE in results and peer_resident_mb:
        excess_mb = results[RINGSIDE].resident_mb - (min(peer_resident_mb) - MARGIN_MB)
        results[RINGSIDE] = _measure_cache(harness, RINGSIDE, policy, LIMIT_BYTES - round(excess_mb * 1e6))
    return results


def _measure_cache(harness: BenchmarkHarness, name: str, policy: str, limit_bytes: int) -> CacheResult:
    with harness.start_server(name) as server:
        server.expect_reply(f"CONFIG SET maxmemory {limit_bytes} maxmemory-policy {policy}", "+OK")
        _count_misses(harness, server, seed=1)
        return CacheResult(
            100 * (1 - _count_misses(harness, server, seed=2) / REQUEST_COUNT),
            server.read_resident_bytes() / 1e6,
        )


def _count_misses(harness: BenchmarkHarness, server: Server, seed: int) -> int:
    report = harness.run_bench(
        server,
        Dataset(SET, key_count=KEY_COUNT, value_bytes=VALUE_BYTES),
        *("--zipf=0.99", f"--seed={seed}", f"--requests={REQUEST_COUNT}", "--connections=4", "--pipeline=64"),
        *("--allow-misses", "--command=SET {key} {value} NX GET"),
    )
    return int(report["misses"])
