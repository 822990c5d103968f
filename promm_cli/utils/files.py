"""Standard directories, checks on output paths, and atomic file writes."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from promm_cli.utils.errors import PrommError

StrPath = str | os.PathLike[str]

# Commands write these types, so a repeated command may replace one inside an image or model directory.
RESULT_SUFFIXES = (".csv", ".json", ".jsonl", ".html", ".onnx")
MODEL_FILE_NAMES = ("manifest.json", "model.safetensors")


def get_cache_directory() -> Path:
    return Path(os.environ.get("PROMM_CACHE") or user_cache_path("promm")).expanduser()


def get_bundled_directory(name: str) -> Path:
    """The `recipes` or `zoo` directory: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / name


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_not_input(output: Path, inputs: Iterable[StrPath | None]) -> None:
    """Raise if writing the file or directory `output` could replace an input. `--overwrite` does not lift this.

    Paths are compared by inode, so links and case-insensitive file systems hide nothing. Inputs that are None or
    do not exist are ignored.
    """
    if not output.exists():
        return
    is_replaceable = output.is_dir() or output.suffix.lower() in RESULT_SUFFIXES
    for path in (Path(given).expanduser() for given in inputs if given is not None):
        if not path.exists():
            continue
        if path.samefile(output):
            raise PrommError(f"The output {output} is also an input. Choose another output path.")
        if output.is_dir() and _is_inside(path, output):
            raise PrommError(f"The output {output} contains the input {path}. Choose another output path.")
        if not is_replaceable and path.is_dir() and _is_inside(output, path):
            raise PrommError(f"The output {output} is part of the input {path}. Choose another output path.")


def check_output_file(output: Path, inputs: Iterable[StrPath | None], overwrite: bool) -> None:
    """Raise unless `output` is new, or is a file that is no input and `overwrite` is set."""
    check_not_input(output, inputs)
    if output.is_dir():
        raise PrommError(f"The output {output} is a directory. Give a file name.")
    if output.name.lower() in MODEL_FILE_NAMES and all(output.with_name(name).exists() for name in MODEL_FILE_NAMES):
        raise PrommError(f"The output {output} is part of a model. Choose another output path.")
    if output.exists() and not overwrite:
        raise PrommError(f"{output} already exists. Choose another name, or pass --overwrite to replace it.")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def _is_inside(path: Path, directory: Path) -> bool:
    return any(parent.samefile(directory) for parent in path.resolve().parents)
