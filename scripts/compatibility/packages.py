"""Installs packages from PyPI and npm under target/, and returns a command prefix that uses them."""

import shutil
from pathlib import Path

from harness.programs import REPOSITORY, ScriptError, install_conda_package, run_program

PACKAGES_DIRECTORY = REPOSITORY / "target" / "clients"
REDIS_PY = "redis==8.2.1"
PYTHON_VERSION = "3.15"
"""The interpreter for the PyPI packages. Their latest releases need a newer Python than these scripts do."""
MIN_NODE_VERSION = 26


def install_python_packages(*requirements: str) -> list[str | Path]:
    prefix = PACKAGES_DIRECTORY / f"python-{PYTHON_VERSION}"
    python = prefix / "bin" / "python"
    if not python.exists():
        install_conda_package(prefix, f"python={PYTHON_VERSION}")
    directory = prefix / "packages" / "+".join(requirements)
    if not directory.exists():
        run_program(python, "-m", "pip", "install", "--target", directory, *requirements)
    return ["env", f"PYTHONPATH={directory}", "PYTHONDONTWRITEBYTECODE=1", python]


def install_node_packages(*requirements: str) -> list[str | Path]:
    if shutil.which("npm") is None or _get_node_major_version() < MIN_NODE_VERSION:
        raise ScriptError(f"install Node.js {MIN_NODE_VERSION} or later, with npm")
    directory = PACKAGES_DIRECTORY / "+".join(requirements)
    if not (directory / "package-lock.json").exists():
        run_program("npm", "install", "--ignore-scripts", "--prefix", directory, *requirements)
    return ["env", f"NODE_PATH={directory / 'node_modules'}", "node"]


def _get_node_major_version() -> int:
    return int(run_program("node", "--print", "process.versions.node").split(".")[0])
