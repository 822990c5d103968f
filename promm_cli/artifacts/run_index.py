"""Finding the finished runs of the current directory: those in `runs/`, and those written elsewhere with `--out`."""

import hashlib
import os
from pathlib import Path

from promm_cli.artifacts.manifest import MANIFEST_FILE, read_manifest
from promm_cli.artifacts.run_files import IDENTITY_FILE, WORK_DIRECTORY, has_promm_manifest
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import write_atomically

RUNS_DIRECTORY = Path("runs")
EXTERNAL_RUNS_DIRECTORY = RUNS_DIRECTORY / ".external"
"""Holds one file for each run outside `runs/`, with its path. Concurrent runs thus need no lock."""


def register_run(directory: Path) -> None:
    """Record a finished run that `runs/*` does not match."""
    if directory.parent.resolve() == RUNS_DIRECTORY.resolve() or not has_promm_manifest(directory):
        return
    if read_manifest(directory).kind == "bench":
        return
    path = os.fsencode(directory)
    try:
        write_atomically(EXTERNAL_RUNS_DIRECTORY / hashlib.sha256(path).hexdigest()[:16], path)
    except OSError as error:
        progress.warn(f"Cannot record {directory} as the latest run ({error}). Pass it as --model.")


def list_finished_runs() -> list[Path]:
    directories = [*RUNS_DIRECTORY.glob("*"), *_read_external_runs().values()]
    return [directory for directory in directories if (directory / MANIFEST_FILE).is_file()]


def find_latest_run() -> Path:
    """The newest finished run. A demo counts only if there is no other, and a benchmark run never does."""
    sort_keys = {}
    for directory in list_finished_runs():
        try:
            manifest = read_manifest(directory)
        except PrommError as error:
            progress.warn(str(error))
            continue
        if manifest.kind != "bench":
            sort_keys[directory] = (manifest.kind != "demo", manifest.created)
    if not sort_keys:
        raise PrommError("There is no finished run under runs/. Train one with `promm fit`, or pass --model.")
    latest = max(sort_keys, key=sort_keys.__getitem__)
    _warn_about_newer_runs((latest / MANIFEST_FILE).stat().st_mtime)
    return latest


def _read_external_runs() -> dict[Path, Path]:
    return {record: Path(os.fsdecode(record.read_bytes())) for record in EXTERNAL_RUNS_DIRECTORY.glob("[!.]*")}


def _warn_about_newer_runs(timestamp: float) -> None:
    for file in RUNS_DIRECTORY.glob(f"*/{WORK_DIRECTORY}/{IDENTITY_FILE}"):
        if file.stat().st_mtime > timestamp:
            progress.warn(f"The newer run {file.parents[1]} is unfinished. Repeat its command with --resume.")
    for record, directory in _read_external_runs().items():
        if record.stat().st_mtime > timestamp and not (directory / MANIFEST_FILE).is_file():
            progress.warn(f"The newer run {directory} was moved or deleted. To use it, pass its path as --model.")
