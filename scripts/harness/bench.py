"""Runs `ringside-bench`."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .programs import run_program


def run_bench(bench: Path, *arguments: str, cpu: int | None = None, print_output: bool = False) -> Any:
    """Runs `bench` with `arguments`, pinned to `cpu` if given, and returns its JSON report."""
    taskset_prefix = () if cpu is None else ("taskset", "-c", str(cpu))
    with tempfile.NamedTemporaryFile() as report_file:
        output = run_program(*taskset_prefix, bench, *arguments, f"--json={report_file.name}")
        if print_output:
            print(output)
        return json.load(report_file)


def render_chart(bench: Path, reports: Iterable[tuple[str, Any]], *options: str) -> str:
    """Returns the SVG that `ringside-bench report` draws from `reports`: pairs of server name and JSON."""
    with tempfile.TemporaryDirectory() as directory:
        inputs = []
        for index, (name, report) in enumerate(reports):
            input_path = Path(directory, f"{index}.json")
            input_path.write_text(json.dumps(report))
            inputs.append(f"{name.capitalize()}={input_path}")
        chart_path = Path(directory, "chart.svg")
        run_program(bench, "report", f"--output={chart_path}", *options, *inputs)
        return chart_path.read_text()
