"""Runs BullMQ, Celery, RQ, Django's cache and redis-py's Lock as an ACL user, and redis-cli over TLS."""

import argparse
import subprocess
from pathlib import Path

from harness.certificates import get_certificate
from harness.processes import LOOPBACK, find_free_port
from harness.programs import get_peer_tool, run_program

from ..packages import REDIS_PY, install_node_packages, install_python_packages
from ..servers import ServerLauncher

SUITE_DIRECTORY = Path(__file__).parent
PYTHON_PACKAGES = (REDIS_PY, "celery==5.7.0", "packaging==26.4", "rq==3.1.0", "django==6.1.4")
NODE_PACKAGES = ("bullmq@6.9.10", "ioredis@6.2.0")
ACL_SETTINGS = (
    "--user",
    "app",
    "on",
    ">secret",
    "~*",
    "&*",
    "+@all",
    "-@admin",
    "+client",
    "--requirepass",
    "other",
)
TIMEOUT_SECONDS = 120

APPLICATIONS = {
    "BullMQ": "bullmq_jobs.js",
    "Celery": "celery_tasks.py",
    "RQ": "rq_jobs.py",
    "Django": "django_cache.py",
    "Lock": "redis_py_lock.py",
}
"""Each program takes the server's URL, exits with an error if a check fails, and prints a summary."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=APPLICATIONS, help="run only this application")


def run_suite(launcher: ServerLauncher, args: argparse.Namespace) -> bool:
    passed = [_check_application(launcher, name) for name in APPLICATIONS if args.only in (None, name)]
    return all(passed) and (args.only is not None or _check_tls(launcher))


def _check_application(launcher: ServerLauncher, name: str) -> bool:
    program = SUITE_DIRECTORY / APPLICATIONS[name]
    runtime = (
        install_node_packages(*NODE_PACKAGES)
        if program.suffix == ".js"
        else install_python_packages(*PYTHON_PACKAGES)
    )
    with launcher.start_ringside("--appendonly", "yes", *ACL_SETTINGS) as port:
        command = [*runtime, program, f"redis://app:secret@{LOOPBACK}:{port}/1"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
    passed = result.returncode == 0
    print(f"ok {name}: {result.stdout.splitlines()[-1]}" if passed else f"FAIL {name}:\n{result.stderr}")
    return passed


def _check_tls(launcher: ServerLauncher) -> bool:
    port, cli = str(find_free_port()), get_peer_tool(launcher.get_redis_path(), "cli")
    with launcher.start_ringside("--tls-port", port, *get_certificate().server_settings):
        reply = run_program(cli, "-p", port, *get_certificate().client_options, "ECHO", "hello")
    print(f"{'ok' if reply == 'hello' else 'FAIL'} redis-cli --tls: ECHO hello gave {reply}")
    return reply == "hello"
