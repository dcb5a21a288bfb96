"""Checks that redis_exporter scrapes Ringside's metrics without logging an error."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from harness.processes import LOOPBACK, TIMEOUT_SECONDS, find_free_port
from harness.programs import ScriptError

from ..resp import Connection
from ..servers import ServerLauncher

SETTINGS = ("--maxmemory", "100mb", "--slowlog-log-slower-than", "0", "--appendonly", "yes")
REQUESTS = ("SET a 1 EX 1000", "GET a", "GET b", "RPUSH list x y z", "XADD stream * f v", "INCR list")
OPTIONS = ("-include-config-metrics", "-include-system-metrics", "-export-client-list")
KEY_OPTIONS = ("-check-keys", "db0=l*", "-check-streams", "db0=s*")

EXPECTED_VALUES = {
    "up": 1,
    'exporter_last_scrape_error{err=""}': 0,
    'db_keys{db="db0"}': 3,
    'db_keys_expiring{db="db0"}': 1,
    'commands_total{cmd="rpush"}': 1,
    'errors_total{err="WRONGTYPE"}': 1,
    'key_size{db="db0",key="list"}': 3,
    'stream_length{db="db0",stream="stream"}': 1,
    "keyspace_misses_total": 1,
    "config_maxmemory": 100 << 20,
    "memory_max_bytes": 100 << 20,
    "connected_clients": 2,
    "aof_enabled": 1,
}
REQUIRED_METRICS = """
    blocked_clients commands_duration_seconds_total commands_processed_total
    config_maxclients connected_clients_details connected_slaves connections_received_total
    cpu_sys_seconds_total cpu_user_seconds_total evicted_keys_total expired_keys_total instance_info
    keyspace_hits_total latency_percentiles_usec lazyfree_pending_objects loading_dump_file master_repl_offset
    mem_fragmentation_ratio memory_used_bytes memory_used_peak_bytes memory_used_rss_bytes
    net_input_bytes_total net_output_bytes_total pubsub_channels rdb_changes_since_last_save
    rdb_last_bgsave_status rdb_last_save_timestamp_seconds rejected_connections_total slowlog_length
    total_system_memory_bytes tracking_clients tracking_total_keys uptime_in_seconds
"""


def check_exporter(launcher: ServerLauncher, directory: Path) -> Iterator[str]:
    program, web_port, log = shutil.which("prometheus-redis-exporter"), find_free_port(), directory / "log"
    if program is None:
        raise ScriptError("install redis_exporter (the Debian package prometheus-redis-exporter)")
    with (
        launcher.start_ringside(*SETTINGS) as port,
        closing(Connection(port)) as client,
        log.open("w") as output,
    ):
        for request in REQUESTS:
            client.call(*request.split())
        addresses = ("-redis.addr", f"{LOOPBACK}:{port}", "-web.listen-address", f"{LOOPBACK}:{web_port}")
        with subprocess.Popen([program, *addresses, *OPTIONS, *KEY_OPTIONS], stderr=output) as exporter:
            try:
                metrics = _scrape_metrics(web_port)
            finally:
                exporter.kill()
    yield from (line for line in log.read_text().splitlines() if "level=info" not in line)
    for name, value in EXPECTED_VALUES.items():
        if metrics.get(name) != value:
            yield f"{name}: expected {value}, got {metrics.get(name)}"
    if missing := set(REQUIRED_METRICS.split()) - {name.partition("{")[0] for name in metrics}:
        yield f"missing metrics: {sorted(missing)}"


def _scrape_metrics(port: int) -> dict[str, float]:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with (
            suppress(ConnectionRefusedError),
            closing(HTTPConnection(LOOPBACK, port, TIMEOUT_SECONDS)) as connection,
        ):
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
            samples = (line.rpartition(" ") for line in lines if line.startswith("redis_"))
            return {name.removeprefix("redis_"): float(value) for name, _, value in samples}
        time.sleep(0.02)
    raise ScriptError("redis_exporter did not start")
