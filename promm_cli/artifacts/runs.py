"""Creating, resuming and replacing run directories. Files are staged in `unfinished/` until all are complete."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from promm_cli.artifacts.manifest import MANIFEST_FILE
from promm_cli.artifacts.run_files import (
    CHECKPOINT_FILES,
    IDENTITY_FILE,
    LOCK_FILE,
    RUN_FILES,
    TEMPORARY_FILES,
    WORK_DIRECTORY,
    has_promm_manifest,
    list_matching_files,
)
from promm_cli.artifacts.run_index import RUNS_DIRECTORY, register_run
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, format_name_list
from promm_cli.utils.files import StrPath, check_not_input, write_atomically

Identity = Mapping[str, Any]
"""All that determines a run's weights, as flat JSON values. A run resumes only under the same identity."""


@dataclass(frozen=True)
class Destination:
    name: str
    """Without `out`, the run directory is `runs/<name>-<number>`."""
    out: Path | None
    resume: bool
    overwrite: bool
    inputs: Sequence[StrPath | None] = ()
    """The files and directories that the command reads."""

    def check(self) -> None:
        """Raise unless `out` is new, empty, or a run that `resume` or `overwrite` applies to."""
        if self.out is None or not self.out.exists():
            return
        check_not_input(self.out, self.inputs)
        if not self.out.is_dir():
            raise PrommError(f"{self.out} is a file, and a run needs a directory. Choose another --out.")
        _check_work_directory(self.out / WORK_DIRECTORY)
        if _is_unfinished(self.out):
            if not (self.resume or self.overwrite):
                raise PrommError(f"{self.out} holds an unfinished run. Pass --resume to continue it, or --overwrite.")
        elif has_promm_manifest(self.out):
            if not self.overwrite:
                raise PrommError(f"{self.out} holds a finished run. Choose another --out, or pass --overwrite.")
        elif names := [path.name for path in _list_visible(self.out) if path.name != WORK_DIRECTORY]:
            raise PrommError(
                f"{self.out} is not empty and is not a run: it holds {format_name_list(names, 3)}. "
                "Choose a new or empty directory for --out."
            )


@contextmanager
def open_run(destination: Destination, identity: Identity) -> Iterator[Path]:
    """`stage_run_files` for a new model, which then counts as the latest run."""
    with stage_run_files(destination, identity) as work_directory:
        yield work_directory
    register_run(work_directory.parent)


@contextmanager
def stage_run_files(destination: Destination, identity: Identity) -> Iterator[Path]:
    """Yield a locked work directory, whose files replace those of the run directory when the block succeeds.

    After a failure the work directory is kept only if it can be resumed, which takes a non-empty `identity`.
    """
    destination.check()
    is_new = destination.out is None or not destination.out.exists()
    directory = (
        destination.out
        or (destination.resume and _find_resumable_run(destination.name, identity))
        or _create_numbered_directory(destination.name)
    )
    work_directory = directory / WORK_DIRECTORY
    work_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as lock:
        try:
            lock.enter_context(FileLock(work_directory / LOCK_FILE, timeout=0))
        except Timeout:
            raise PrommError(
                f"Another promm is training in {directory}. Wait for it, or choose another --out."
            ) from None
        destination.check()  # another process may have finished a run here since the first check
        _prepare_work_directory(directory, identity, destination.resume)
        try:
            yield work_directory
        except BaseException as error:
            if identity and isinstance(error, KeyboardInterrupt):
                progress.note(f"Stopped. Repeat the command with --resume to continue {directory}.")
            elif not any(work_directory.glob(CHECKPOINT_FILES)):
                _remove_work_directory(work_directory, lock)
                if is_new:
                    _remove_if_empty(directory)
            raise
        _commit_run_files(work_directory)
        _remove_work_directory(work_directory, lock)


def read_resumed_identity(destination: Destination) -> Identity:
    """The identity of the newest unfinished run that `destination` could resume. Empty if there is none."""
    directories = [destination.out] if destination.out else _list_unfinished_runs(destination.name)
    return _read_identity(directories[0]) if destination.resume and any(map(_is_unfinished, directories)) else {}


def _is_unfinished(directory: Path) -> bool:
    return (directory / WORK_DIRECTORY / IDENTITY_FILE).is_file()


def _list_visible(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*"))


def _check_work_directory(work_directory: Path) -> None:
    """`unfinished` is a common name. It is promm's only if it holds nothing that promm would not have written."""
    patterns = (*RUN_FILES, IDENTITY_FILE, CHECKPOINT_FILES) if _is_unfinished(work_directory.parent) else ()
    top_level = [pattern.partition("/")[0] for pattern in patterns]
    if work_directory.is_file() or any(not any(map(path.match, top_level)) for path in _list_visible(work_directory)):
        raise PrommError(
            f"{work_directory} holds files that promm did not write, and a run needs that name. "
            "Move them, or choose another --out."
        )


def _prepare_work_directory(directory: Path, identity: Identity, resume: bool) -> None:
    work_directory = directory / WORK_DIRECTORY
    if not (resume and _is_unfinished(directory)):
        _remove_work_files(work_directory)
        write_atomically(work_directory / IDENTITY_FILE, json.dumps(identity))
    elif differences := _compare_identity(directory, identity):
        raise PrommError(
            f"Cannot resume {directory}: {format_name_list(differences)}. To start from step 0, drop --resume."
        )
    else:
        progress.note(f"Resuming {directory}.")


def _list_numbered_directories(name: str) -> dict[int, Path]:
    matches = ((re.fullmatch(rf"{re.escape(name)}-(\d+)", path.name), path) for path in RUNS_DIRECTORY.glob("*"))
    return {int(match[1]): path for match, path in matches if match}


def _create_numbered_directory(name: str) -> Path:
    numbers = count(max(_list_numbered_directories(name), default=0) + 1)
    RUNS_DIRECTORY.mkdir(exist_ok=True)
    while True:
        directory = RUNS_DIRECTORY / f"{name}-{next(numbers)}"
        with suppress(FileExistsError):  # a concurrent run took this number
            directory.mkdir()
            return directory


def _list_unfinished_runs(name: str) -> list[Path]:
    """Newest first."""
    numbered = sorted(_list_numbered_directories(name).items(), reverse=True)
    return [directory for _, directory in numbered if _is_unfinished(directory)]


def _find_resumable_run(name: str, identity: Identity) -> Path | None:
    """The unfinished run of this name whose identity differs least, the newest among equals."""
    if not (unfinished := _list_unfinished_runs(name)):
        progress.note("There is no unfinished run to resume, so this one starts from step 0.")
    return min(unfinished, key=lambda directory: len(_compare_identity(directory, identity)), default=None)


def _read_identity(directory: Path) -> Identity:
    """Empty if the file is corrupt."""
    try:
        return {**json.loads((directory / WORK_DIRECTORY / IDENTITY_FILE).read_bytes())}
    except ValueError, TypeError:
        return {}


def _compare_identity(directory: Path, identity: Identity) -> list[str]:
    """One message for each reason why the unfinished run in `directory` does not match `identity`."""
    if not (stored := _read_identity(directory)):
        return [f"{WORK_DIRECTORY}/{IDENTITY_FILE} is corrupt or empty"]
    # A run of an earlier release lacks the keys that were added since.
    return [
        f"{key} was {value}, now {identity.get(key)}" for key, value in stored.items() if value != identity.get(key)
    ]


def _commit_run_files(work_directory: Path) -> None:
    directory = work_directory.parent
    # The old manifest is removed first and the new one moved last, so no manifest is ever beside other weights.
    _remove_files(directory, (MANIFEST_FILE, *RUN_FILES))
    for path in sorted(list_matching_files(work_directory, RUN_FILES), key=lambda path: path.name == MANIFEST_FILE):
        committed_path = directory / path.relative_to(work_directory)
        committed_path.parent.mkdir(exist_ok=True)
        path.replace(committed_path)


def _remove_files(directory: Path, patterns: Sequence[str]) -> None:
    for path in list_matching_files(directory, patterns):
        path.unlink(missing_ok=True)
    for subdirectory in {Path(pattern).parent for pattern in patterns} - {Path()}:
        _remove_if_empty(directory / subdirectory)


def _remove_work_files(work_directory: Path) -> None:
    # The identity file is removed last, since it marks the other files as promm's.
    _remove_files(work_directory, (*RUN_FILES, TEMPORARY_FILES, CHECKPOINT_FILES))
    (work_directory / IDENTITY_FILE).unlink(missing_ok=True)


def _remove_work_directory(work_directory: Path, lock: ExitStack) -> None:
    _remove_work_files(work_directory)
    lock.close()  # Windows cannot delete an open file
    (work_directory / LOCK_FILE).unlink(missing_ok=True)
    _remove_if_empty(work_directory)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
