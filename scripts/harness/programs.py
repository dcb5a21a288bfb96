"""Builds Ringside, and installs its peers: Redis and Valkey."""

import argparse
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


class ScriptError(Exception):
    """A failure that the user can act on, reported without a traceback."""


def run_program(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise ScriptError(
            f"{' '.join(map(str, command))} failed:\n{result.stderr.strip() or result.stdout.strip()}"
        )
    return result.stdout.strip()


def build_binary(package: str, profile: str) -> Path:
    print(f"building {package}", file=sys.stderr)
    messages = run_program(
        *("cargo", "build", "--manifest-path", REPOSITORY / "Cargo.toml", "--profile", profile),
        *("--package", package, "--bin", package, "--message-format", "json-render-diagnostics"),
    )
    executables = (json.loads(line).get("executable") for line in messages.splitlines())
    return Path(next(filter(None, executables)))


def find_or_build_binary(path: Path | None, package: str, profile: str) -> Path:
    return path.resolve() if path else build_binary(package, profile)


def add_binary_argument(parser: argparse.ArgumentParser, flag: str, package: str) -> None:
    parser.add_argument(flag, metavar="PATH", type=Path, help=f"use this {package} instead of building it")


def install_conda_package(prefix: Path, requirement: str) -> None:
    if shutil.which("micromamba") is None:
        raise ScriptError(f"micromamba is required to install {requirement}")
    print(f"installing {requirement}", file=sys.stderr)
    run_program("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", requirement)


def install_peer(name: str, version: str) -> Path:
    package = f"{name}-server"
    prefix = REPOSITORY / "target" / "peers" / f"{name}-{version}"
    executable = prefix / "bin" / package
    if not executable.exists():
        install_conda_package(prefix, f"{package}={version}")
    return executable


def get_peer_tool(server_path: Path, tool: str) -> Path:
    """Returns the path of a program that is installed with a peer. For example, `cli` gives `redis-cli`."""
    return server_path.with_name(server_path.name.replace("server", tool))


def get_peer_version(executable: Path) -> str:
    banner = run_program(executable, "--version")
    match = re.search(r"v=(\S+).*malloc=(\S+)", banner)
    return f"{match[1]} ({match[2]})" if match else banner


def get_checkout_version() -> str:
    try:
        return run_program("git", "-C", REPOSITORY, "describe", "--always", "--dirty")
    except (ScriptError, OSError):
        return "(not a Git checkout)"
