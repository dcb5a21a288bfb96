"""Prints the kernel settings that isolate some CPUs for Ringside. It changes nothing without --apply.

Changes last until --undo or the next boot.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from harness.processes import run_script
from harness.programs import ScriptError

from .host import Change, Host, parse_cpus

JOURNAL_PATH = "run/ringside-tune-host.json"
"""Stores the original value of each changed file. Like the changes, /run is reset by a reboot."""


def main() -> None:
    run_script("tune-host", tune_host)


def tune_host(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    action_group = parser.add_mutually_exclusive_group(required=True)
    action_group.add_argument(
        "--cpus", metavar="LIST", type=parse_cpus, help="the CPUs in server-cpulist, such as 2-3"
    )
    action_group.add_argument("--undo", action="store_true", help="restore the values that --apply changed")
    parser.add_argument("--apply", action="store_true", help="make the changes, and record the old values")
    parser.add_argument(
        "--root", type=Path, default=Path("/"), help="the directory that contains proc, sys and run"
    )
    args = parser.parse_args(arguments)
    if args.undo and args.apply:
        parser.error("--apply and --undo cannot be combined")
    if args.undo:
        _undo_changes(args.root)
        return
    changes = _print_recommendations(Host(args.root, args.cpus))
    if not changes:
        print("There is nothing to apply.")
    elif args.apply:
        _apply_changes(args.root, changes)
    else:
        print(f"Nothing was changed. To make these {len(changes)} changes, run this as root with --apply.")


def _print_recommendations(host: Host) -> list[Change]:
    recommendations = host.get_recommendations()
    for recommendation in recommendations:
        if not recommendation.changes:
            print(
                f"{recommendation.title}: "
                f"{'no change needed' if recommendation.is_available else 'not available on this host'}\n"
            )
            continue
        lines = (f"  /{change.path}: {change.old} -> {change.new}" for change in recommendation.changes)
        print(f"{recommendation.title}. {recommendation.reason}", *lines, "", sep="\n")
    if parameters := host.get_missing_boot_parameters():
        print(
            "Add these boot parameters manually. They keep other processes and the timer tick off the CPUs."
        )
        print(f"  {' '.join(parameters)}\n")
    return [change for recommendation in recommendations for change in recommendation.changes]


def _apply_changes(root: Path, changes: list[Change]) -> None:
    previous_journal = _read_journal(root)
    # Write the journal first, so that an interrupted run can be undone.
    _write_journal(root, {change.path: change.old for change in changes} | previous_journal)
    applied = [change for change in changes if _write_value(root, change.path, change.new)]
    _write_journal(root, {change.path: change.old for change in applied} | previous_journal)
    print(f"Made {len(applied)} of {len(changes)} changes. --undo restores the previous values.")
    # The kernel rejects affinity changes for managed interrupts, which is not an error.
    if any(not change.path.endswith("smp_affinity_list") for change in set(changes) - set(applied)):
        raise ScriptError("some changes could not be applied")


def _undo_changes(root: Path) -> None:
    # A device and its interrupts may have been removed since --apply.
    journal = {path: old for path, old in _read_journal(root).items() if (root / path).exists()}
    unrestored = {path: old for path, old in journal.items() if not _write_value(root, path, old)}
    _write_journal(root, unrestored)
    print(f"Restored {len(journal) - len(unrestored)} values.")
    if unrestored:
        raise ScriptError(
            f"{len(unrestored)} values could not be restored, and remain in {root / JOURNAL_PATH}"
        )


def _write_value(root: Path, path: str, value: str) -> bool:
    try:
        (root / path).write_text(f"{value}\n")
    except OSError as error:
        print(f"cannot write {value} to /{path}: {error.strerror}")
        return False
    return True


def _read_journal(root: Path) -> dict[str, str]:
    try:
        return dict(json.loads((root / JOURNAL_PATH).read_text()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise ScriptError(f"{root / JOURNAL_PATH} is corrupt: {error}") from error


def _write_journal(root: Path, old_values: dict[str, str]) -> None:
    journal = root / JOURNAL_PATH
    if not old_values:
        journal.unlink(missing_ok=True)
        return
    journal.parent.mkdir(exist_ok=True)
    temporary_path = journal.with_suffix(".new")
    temporary_path.write_text(json.dumps(old_values, indent=1))
    temporary_path.replace(journal)
