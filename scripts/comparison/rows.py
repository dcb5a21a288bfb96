"""Defines the workloads of `scripts/compare` and their targets."""

import hashlib
import shlex
from dataclasses import dataclass, replace
from enum import Enum

from .servers import DEFAULT_LAUNCH_OPTIONS, LaunchOptions

KEY_COUNT = 3_000_000
KEY_BYTES = 16
CONNECTION_COUNT = 50


@dataclass(frozen=True)
class Dataset:
    """The data that is written to a new server. Commands are `ringside-bench` templates."""

    fill_commands: tuple[str, ...]
    """Each is sent `item_count` times, with sequential placeholder values."""
    item_count: int = KEY_COUNT
    key_count: int = KEY_COUNT
    """The range of `{key}`, and the expected DBSIZE after the fill."""
    value_bytes: int = 32
    value_sizes: str = ""
    """A `--value-size` range or weighted list. It overrides `value_bytes`."""


class Metric(Enum):
    RATE = "throughput"
    PER_CPU_SECOND = "requests per CPU second"


class Baseline(Enum):
    PEER = "the faster peer"
    FLOOR = "the floor server"
    CACHE_MODE = "cache mode"


@dataclass(frozen=True)
class MinRatioTarget:
    ratio: float
    baseline: Baseline
    metric: Metric = Metric.RATE


@dataclass(frozen=True)
class ThroughputRow:
    name: str
    dataset: Dataset
    commands: tuple[str, ...]
    pipeline: int
    targets: tuple[MinRatioTarget, ...]
    setup: tuple[str, ...] = ()
    kind: str = ""
    """All rows of one kind together have the weight of one row in the geometric mean."""
    connection_count: int = CONNECTION_COUNT
    options: tuple[str, ...] = ()
    """Additional options for `ringside-bench run`."""
    uses_unix_socket: bool = False
    launch_options: LaunchOptions = DEFAULT_LAUNCH_OPTIONS
    min_run_seconds: float = 0

    @property
    def supports_floor(self) -> bool:
        """The floor server has only plain TCP and short replies, and counts every `*` byte as a request."""
        has_long_replies = self.commands == GET and self.dataset.value_bytes > STRINGS.value_bytes
        return not (
            self.uses_unix_socket
            or self.launch_options.uses_tls
            or has_long_replies
            or any("*" in command for command in self.commands)
        )


@dataclass(frozen=True)
class OpenLoopRow:
    load: ThroughputRow
    percentile: str
    max_ratio: float
    """The limit on the latency at `percentile`, relative to the better peer's."""
    rate_fraction: float
    """The request rate, as a fraction of the faster peer's maximum throughput."""
    plot_name: str = ""
    starts_rewrite: bool = False


@dataclass(frozen=True)
class MemoryRow:
    name: str
    dataset: Dataset
    data_bytes_per_item: int
    kind: str = ""
    """See `ThroughputRow.kind`. A row without a kind counts only towards the highest ratio."""


MIN_KIND_RATIO = 1.3
MIN_MEAN_RATIO = 2.5
MAX_MEMORY_RATIO = 0.5
"""The limit on the mean overhead relative to the smaller peer, over string sizes and over all kinds."""

MEMBER = "member:{000000000..002999999}"
MEMBER_BYTES = len("member:000000000")
SCORE = "{1000..9999}.{000..996}"
"""Scores are non-sequential and fractional, which needs the most memory."""
MILLION = 1_000_000

GET = ("GET {key}",)
SET = ("SET {key} {value}",)
SET_EX = "SET {key} {value} EX {5000..9999}"
RPUSH = "RPUSH {key} {value}"
XADD = "XADD {key} * f {value}"
HSET = f"HSET h {MEMBER} {{value}}"
SADD = f"SADD s {MEMBER}"
ZADD = f"ZADD z {SCORE} {MEMBER}"

STRINGS = Dataset(SET)
EXPIRING = Dataset((SET_EX,))
COUNTERS = Dataset(("SET {key} 100000",))
FOUR_FIELDS = " ".join(f"field{number} {{value}}" for number in range(1, 5))
SMALL_HASHES = Dataset((f"HSET {{key}} {FOUR_FIELDS}",), MILLION, MILLION, value_bytes=16)
LARGE_HASH = Dataset((HSET,), key_count=1)
LARGE_SET = Dataset((SADD,), key_count=1)
SORTED_SET = Dataset((ZADD,), key_count=1)
LISTS = Dataset((RPUSH,), item_count=5 * MILLION, key_count=15_000)
STREAMS = Dataset((XADD,), key_count=15_000)
ONE_KEY = Dataset(SET, item_count=1, key_count=1)
MANY_STRINGS = Dataset(SET, 30 * MILLION, 30 * MILLION)

# MULTI makes the confirmation arrive as a reply, not a push. A channel has one subscriber on average.
SUBSCRIBE = ("HELLO 3", "MULTI", "SUBSCRIBE channel:{00..49}", "EXEC")


def _define_kind_row(
    kind: str, name: str, dataset: Dataset, *commands: str, setup: tuple[str, ...] = ()
) -> ThroughputRow:
    title = f"{kind}, {name}" if name else kind
    return ThroughputRow(
        title, dataset, commands, 64, (MinRatioTarget(MIN_KIND_RATIO, Baseline.PEER),), setup, kind
    )


def _define_parity_row(
    name: str, commands: tuple[str, ...], pipeline: int, dataset: Dataset = STRINGS
) -> ThroughputRow:
    return ThroughputRow(
        _format_title(commands, name, pipeline),
        dataset,
        commands,
        pipeline,
        (MinRatioTarget(1, Baseline.PEER),),
    )


def _format_title(commands: tuple[str, ...], name: str, pipeline: int) -> str:
    return f"{commands[0].split()[0]}, {name}, {f'pipeline {pipeline}' if pipeline > 1 else 'no pipeline'}"


def _define_large_strings(value_bytes: int) -> Dataset:
    """Returns a 256 MiB dataset: about the size of `STRINGS`, and much larger than the CPU caches."""
    key_count = (256 << 20) // value_bytes
    return Dataset(SET, key_count, key_count, value_bytes)


CONDITION_ROWS = (
    *(
        _define_parity_row(f"{size} values", commands, pipeline, _define_large_strings(value_bytes))
        for size, value_bytes, pipeline in (
            ("1 KB", 1 << 10, 16),
            ("64 KB", 64 << 10, 1),
            ("1 MB", 1 << 20, 1),
        )
        for commands in (GET, SET)
    ),
    *(replace(_define_parity_row("1 connection", GET, depth), connection_count=1) for depth in (1, 64)),
    *(
        replace(_define_parity_row("5,000 connections", GET, depth), connection_count=5000, min_run_seconds=1)
        for depth in (1, 16)
    ),
    *(replace(_define_parity_row("Unix socket", GET, depth), uses_unix_socket=True) for depth in (1, 64)),
    *(
        replace(_define_parity_row("epoll", GET, depth), launch_options=LaunchOptions(uses_epoll=True))
        for depth in (1, 64)
    ),
    *(
        replace(_define_parity_row("skewed keys", commands, 64), options=("--zipf=0.99",))
        for commands in (GET, SET)
    ),
    *(_define_parity_row("1,000 keys", commands, 64, Dataset(SET, 1000, 1000)) for commands in (GET, SET)),
    *(_define_parity_row("30M keys", commands, 64, MANY_STRINGS) for commands in (GET, SET)),
)
"""GET and SET, with one parameter changed in each row."""

TLS_ROWS = tuple(
    ThroughputRow(
        _format_title(GET, "TLS", depth),
        STRINGS,
        GET,
        depth,
        (MinRatioTarget(1.5, Baseline.PEER),),
        launch_options=LaunchOptions(uses_tls=True),
    )
    for depth in (1, 16, 64)
)

RATE_LIMITER = (
    "local count = redis.call('INCR', KEYS[1]) "
    "if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end "
    "if count > tonumber(ARGV[1]) then return 0 end "
    "return 1"
)
"""A fixed-window rate limiter that allows ARGV[1] requests per ARGV[2] milliseconds."""
SCRIPT_ROW = ThroughputRow(
    "EVALSHA, rate limiter, pipeline 16",
    ONE_KEY,
    (f"EVALSHA {hashlib.sha1(RATE_LIMITER.encode()).hexdigest()} 1 limit:{{000000..099999}} 100 1000",),
    16,
    (MinRatioTarget(1.5, Baseline.PEER),),
    setup=(f"SCRIPT LOAD {shlex.quote(RATE_LIMITER)}",),
)

THROUGHPUT_ROWS = (
    ThroughputRow("GET, pipeline 64", STRINGS, GET, 64, (MinRatioTarget(4, Baseline.PEER),), kind="GET"),
    ThroughputRow("SET, pipeline 64", STRINGS, SET, 64, (MinRatioTarget(4, Baseline.PEER),)),
    ThroughputRow("GET, pipeline 16", STRINGS, GET, 16, (MinRatioTarget(0.8, Baseline.FLOOR),)),
    ThroughputRow(
        "GET, no pipeline",
        STRINGS,
        GET,
        1,
        tuple(MinRatioTarget(0.95, Baseline.FLOOR, commands) for commands in Metric),
    ),
    _define_kind_row("MGET", "10 keys", STRINGS, "MGET" + " {key}" * 10),
    _define_kind_row("SET EX", "", EXPIRING, SET_EX),
    _define_kind_row("INCR", "", COUNTERS, "INCR {key}"),
    _define_kind_row("small hashes", "HSET", SMALL_HASHES, "HSET {key} field{1..4} {value}"),
    _define_kind_row("small hashes", "HGETALL", SMALL_HASHES, "HGETALL {key}"),
    _define_kind_row("large hash", "HGET and HSET", LARGE_HASH, f"HGET h {MEMBER}", HSET),
    _define_kind_row("large set", "SISMEMBER", LARGE_SET, f"SISMEMBER s {MEMBER}"),
    _define_kind_row("large set", "SADD and SREM", LARGE_SET, SADD, f"SREM s {MEMBER}"),
    _define_kind_row("large sorted set", "ZSCORE", SORTED_SET, f"ZSCORE z {MEMBER}"),
    _define_kind_row("large sorted set", "ZRANK", SORTED_SET, f"ZRANK z {MEMBER}"),
    _define_kind_row(
        "large sorted set", "ZRANGE of 10", SORTED_SET, f"ZRANGE z {SCORE} +inf BYSCORE LIMIT 0 10"
    ),
    _define_kind_row("large sorted set", "ZADD of new scores", SORTED_SET, ZADD),
    _define_kind_row("lists", "RPUSH and LPOP", LISTS, RPUSH, "LPOP {key}"),
    _define_kind_row("lists", "LRANGE of 10", LISTS, "LRANGE {key} 0 9"),
    _define_kind_row("streams", "XADD with MAXLEN", STREAMS, "XADD {key} MAXLEN ~ 200 * f {value}"),
    _define_kind_row("streams", "XREVRANGE of 5", STREAMS, "XREVRANGE {key} + - COUNT 5"),
    _define_kind_row("Pub/Sub", "", ONE_KEY, "PUBLISH channel:{00..49} {value}", setup=SUBSCRIBE),
    *CONDITION_ROWS,
    *TLS_ROWS,
    SCRIPT_ROW,
)

AOF_LAUNCH_OPTIONS = LaunchOptions(settings=("--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"))
MOSTLY_GET = ("9 GET {key}", *SET)


def define_aof_row(
    name: str, commands: tuple[str, ...], connection_count: int, pipeline: int, *targets: MinRatioTarget
) -> ThroughputRow:
    # A run of one second includes an fsync. A busy-polling load generator would starve the disk threads that
    # share its CPU, but with few connections, waking a sleeping one would be most of the server's work.
    return ThroughputRow(
        f"AOF, {name}",
        STRINGS,
        commands,
        pipeline,
        targets,
        connection_count=connection_count,
        options=("--no-spin",) if connection_count == CONNECTION_COUNT else (),
        launch_options=AOF_LAUNCH_OPTIONS,
        min_run_seconds=1,
    )


AOF_ROWS = (
    define_aof_row(
        "SET, 1 connection",
        SET,
        1,
        1,
        MinRatioTarget(1.1, Baseline.PEER),
        MinRatioTarget(0.9, Baseline.CACHE_MODE),
    ),
    define_aof_row("10% SET, 4 connections", MOSTLY_GET, 4, 1, MinRatioTarget(1.15, Baseline.PEER)),
    define_aof_row("SET, no pipeline", SET, CONNECTION_COUNT, 1, MinRatioTarget(1.5, Baseline.PEER)),
    define_aof_row("SET, pipeline 16", SET, CONNECTION_COUNT, 16, MinRatioTarget(3.7, Baseline.PEER)),
    define_aof_row("SET, pipeline 64", SET, CONNECTION_COUNT, 64, MinRatioTarget(6.5, Baseline.PEER)),
    define_aof_row("GET, pipeline 64", GET, CONNECTION_COUNT, 64, MinRatioTarget(4, Baseline.PEER)),
    replace(
        define_aof_row(
            "SET, pipeline 64, with rewrites", SET, CONNECTION_COUNT, 64, MinRatioTarget(3, Baseline.PEER)
        ),
        launch_options=LaunchOptions(disable_persistence=False, settings=("--appendonly", "yes")),
        min_run_seconds=4,
    ),
)

OPEN_LOOP_RATE_FRACTION = 0.7
AOF_RATE_FRACTION = 0.25
OPEN_LOOP_ROWS = (
    *(
        OpenLoopRow(
            ThroughputRow(_format_title(GET, "open loop", depth), STRINGS, GET, depth, ()),
            "p99.9",
            0.5,
            OPEN_LOOP_RATE_FRACTION,
            plot_name=f"latency-pipeline-{depth}.svg",
        )
        for depth in (1, 64)
    ),
    *(
        OpenLoopRow(
            define_aof_row(f"10% SET, open loop{suffix}", MOSTLY_GET, CONNECTION_COUNT, 1),
            "p99",
            1,
            AOF_RATE_FRACTION,
            starts_rewrite=bool(suffix),
        )
        for suffix in ("", ", during a rewrite")
    ),
)

MAX_MAIN_THREAD_RATIO = 0.5
IO_THREAD_ROWS = tuple(
    ThroughputRow(
        _format_title(commands, "I/O thread", depth),
        STRINGS,
        commands,
        depth,
        (),
        launch_options=LaunchOptions(uses_io_thread=True),
    )
    for depth in (1, 64)
    for commands in (GET, SET)
)

STRING_KIND = "strings"
INTEGER = "{1000000..9999999}"


def _define_collection_row(name: str, length: int, data_bytes: int, *commands: str) -> MemoryRow:
    """Defines a row of a million items in collections of `length` items. Each key counts as overhead."""
    return MemoryRow(f"memory, {name}", Dataset(commands, MILLION, MILLION // length, 16), data_bytes)


MEMORY_ROWS = (
    # The sizes differ modulo 16, so that they favour no allocator's size classes.
    *(
        MemoryRow(
            f"memory, {size}-byte values", Dataset(SET, value_bytes=size), KEY_BYTES + size, STRING_KIND
        )
        for size in (8, 21, 32, 43, 62, 82, 103, 128)
    ),
    MemoryRow("memory, keys with expiry", EXPIRING, KEY_BYTES + 32, "expiry"),
    MemoryRow("memory, hashes of 4 fields", SMALL_HASHES, KEY_BYTES + 4 * (6 + 16), "small hash"),
    MemoryRow("memory, fields of one hash", LARGE_HASH, MEMBER_BYTES + 32, "large hash"),
    MemoryRow("memory, members of one set", LARGE_SET, MEMBER_BYTES, "set"),
    MemoryRow("memory, members of one sorted set", SORTED_SET, MEMBER_BYTES, "sorted set"),
    MemoryRow("memory, items of one list", Dataset((RPUSH,), 5 * MILLION, key_count=1), 32, "list"),
    MemoryRow(
        "memory, lists of 4 items", Dataset((RPUSH + " {value}" * 3,), MILLION, MILLION), 16 + 128, "list"
    ),
    MemoryRow("memory, entries of one stream", Dataset((XADD,), key_count=1), 32, "stream"),
    # The size of an integer depends on its encoding, so these rows subtract no data.
    *(
        _define_collection_row(f"{name} of {length:,} integers, with data", length, 0, command)
        for name, command, lengths in (
            ("lists", f"RPUSH {{key}} {INTEGER}", (20, 160, 2000)),
            ("sets", f"SADD {{key}} {INTEGER}", (20, 400)),
            ("hashes", f"HSET {{key}} {INTEGER} {INTEGER}", (20, 400)),
            ("sorted sets", f"ZADD {{key}} {INTEGER} {INTEGER}", (20, 100)),
            ("streams", f"XADD {{key}} * f {INTEGER}", (2000,)),
        )
        for length in lengths
    ),
    *(
        _define_collection_row(f"items in {name} of {length}", length, data_bytes, *commands)
        for name, data_bytes, lengths, commands in (
            ("sets", MEMBER_BYTES, (4, 100), [f"SADD {{key}} {MEMBER}"]),
            ("hashes", MEMBER_BYTES + 16, (50, 400), [f"HSET {{key}} {MEMBER} {{value}}"]),
            (
                "hashes with field expiry",
                MEMBER_BYTES + 16,
                (4, 50),
                [f"HSET {{key}} {MEMBER} {{value}}", f"HEXPIRE {{key}} {{5000..9999}} FIELDS 1 {MEMBER}"],
            ),
            ("sorted sets", MEMBER_BYTES, (4, 100), [f"ZADD {{key}} {SCORE} {MEMBER}"]),
            ("streams", 16, (2,), [XADD]),
        )
        for length in lengths
    ),
    MemoryRow(
        "memory, consumer groups with one pending entry",
        Dataset(
            (
                "XADD s MAXLEN 1 * f {value}",
                "XGROUP CREATE s group:{00000..99999} 0",
                "XREADGROUP GROUP group:{00000..99999} consumer STREAMS s >",
            ),
            item_count=100_000,
            key_count=1,
        ),
        len("group:00000") + len("consumer"),
    ),
)

HIT_RATIO_ROW = "hit ratio"

IDLE_ROW = "idle"
MAX_IDLE_CPU_PERCENT = 1
MAX_IDLE_RESIDENT_MB = 20
