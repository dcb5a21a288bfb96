"""Command-line handling and report output that the comparison scripts share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from harness import programs

from .measure import BenchmarkHarness
from .report import Report, describe_host
from .servers import ALL_SERVERS, FLOOR, PEER_VERSIONS, PEERS, RINGSIDE, assign_cpus


def add_build_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile", default="release", help="Cargo profile to build with (default: %(default)s)"
    )
    programs.add_binary_argument(parser, "--bench", "ringside-bench")
    programs.add_binary_argument(parser, "--ringside", "ringside")


def add_harness_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--print-only", action="store_true", help="print the report without updating perf/")
    add_build_arguments(parser)
    for peer in PEERS:
        add(f"--{peer}", metavar="PATH", type=Path, help=f"use this {peer}-server instead of installing it")


def create_harness(args: argparse.Namespace) -> BenchmarkHarness:
    cpus = assign_cpus()
    bench = programs.find_or_build_binary(args.bench, "ringside-bench", args.profile)

    def get_executable(name: str) -> Path:
        if name == FLOOR:
            return bench
        if name == RINGSIDE:
            return programs.find_or_build_binary(args.ringside, name, args.profile)
        path: Path | None = getattr(args, name)
        return path.resolve() if path else programs.install_peer(name, PEER_VERSIONS[name])

    executables = {name: get_executable(name) for name in ALL_SERVERS if name in args.servers}
    return BenchmarkHarness(bench, executables, cpus, args.rounds, args.seconds)


def describe_run(args: argparse.Namespace, harness: BenchmarkHarness) -> dict[str, str]:
    """Returns the command, host and versions that are needed to reproduce the run."""
    metadata = {
        "Command": f"`scripts/compare --rounds {args.rounds} --seconds {args.seconds}`",
        "Host": describe_host(),
        "CPUs": f"servers on CPU {harness.cpus.server}, load generator on CPU {harness.cpus.generator}",
    }
    for name, path in harness.data_servers.items():
        if name == RINGSIDE:
            build = "a prebuilt binary" if args.ringside else f"{args.profile} profile"
            metadata["Ringside"] = f"{build}, checkout at {programs.get_checkout_version()}"
        else:
            metadata[name.capitalize()] = programs.get_peer_version(path)
    return metadata


def create_parser(description: str, parts: Sequence[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    if parts:
        add("--parts", nargs="+", choices=parts, default=parts, help="default: all")
    add(
        "--rounds", type=int, choices=range(1, 10), default=3, help="runs per workload (default: %(default)s)"
    )
    add_harness_arguments(parser)
    return parser


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = parser.parse_args()
    args.servers, args.seconds = {RINGSIDE, *args.peers}, 0
    return args


def describe_script_run(args: argparse.Namespace, harness: BenchmarkHarness, script: str) -> dict[str, str]:
    return describe_run(args, harness) | {"Command": f"`scripts/{script} --rounds {args.rounds}`"}


def publish_report(
    report: Report, results_path: Path, args: argparse.Namespace, parts: Sequence[str] = ()
) -> bool:
    """Prints `report`, writes it to `results_path` if nothing was omitted, and returns whether it did."""
    is_complete = set(args.peers) == set(PEERS) and all(part in args.parts for part in parts)
    return report.publish(results_path, should_write=is_complete and not args.print_only)
