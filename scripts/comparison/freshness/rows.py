"""Defines the client-side caching workloads and their targets."""

from dataclasses import dataclass

from ..rows import STRINGS, Baseline, MinRatioTarget, ThroughputRow

# With the default tracking-table-max-keys, the peers would stop tracking some keys and do less work.
TRACKING_SETUP = ("CONFIG SET tracking-table-max-keys 0", "HELLO 3", "CLIENT TRACKING on")

PENDING_EXPIRY_COUNT = 1_000_000
MAX_EXPIRY_P99_MS = 5

MIX = ThroughputRow(
    "90% GET, 10% SET, tracked",
    STRINGS,
    ("9 GET {key}", "1 SET {key} {value}"),
    64,
    (MinRatioTarget(3, Baseline.PEER),),
    TRACKING_SETUP,
)
WRITE_FRACTION = 0.1
MAX_PUSH_RATIO = 1.1
"""The limit on Ringside's pushes per write, relative to Redis's."""


@dataclass(frozen=True)
class TrackingMemoryRow:
    """`reader_count` clients read `key_count` keys in total, each key once."""

    part: str
    reader_count: int
    key_count: int
    max_ratio: float | None = None
    """The limit relative to the peer that uses less memory. If it is None, the peers are not measured."""
    max_bytes_per_key: float | None = None


MEMORY_ROWS = (
    TrackingMemoryRow("memory", 4, 5_000_000, max_ratio=0.4),
    TrackingMemoryRow("many-keys", 4, 50_000_000, max_bytes_per_key=16),
    TrackingMemoryRow("many-readers", 1000, 50_000_000),
)
