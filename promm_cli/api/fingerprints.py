"""Digests of the code and data that a benchmark score depends on."""

import hashlib
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from promm_cli.datasets.directories import walk_files
from promm_cli.utils import progress
from promm_cli.utils.files import compute_sha256
from promm_cli.utils.parallel import get_cpu_count, map_in_threads

PACKAGE_DIRECTORY = Path(__file__).parents[1]
IGNORED_PACKAGES = {"cli", "exporting", "labeling", "reporting", "serving"}
"""No code in these can change a score."""
NUMERICAL_LIBRARIES = ("numpy", "pillow", "POT", "scikit-learn", "scipy", "timm", "torch", "torchvision")


def compute_code_fingerprint() -> str:
    files = [
        file
        for file in sorted(PACKAGE_DIRECTORY.rglob("*"))
        if file.suffix in (".py", ".toml") and file.relative_to(PACKAGE_DIRECTORY).parts[0] not in IGNORED_PACKAGES
    ]
    return hash_values([_hash_files(PACKAGE_DIRECTORY, files), *map(version, NUMERICAL_LIBRARIES)])


def compute_data_fingerprint(directory: Path) -> str:
    """Covers each file's content and relative path, which holds its class. Moving `directory` does not change it."""
    progress.note(f"Hashing the images in {directory}.")
    return _hash_files(directory, list(walk_files(directory)))


def hash_values(values: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(values)).encode()).hexdigest()


def _hash_files(directory: Path, files: list[Path]) -> str:
    digests = map_in_threads(_hash_if_readable, files, get_cpu_count())
    return hash_values(zip((file.relative_to(directory).as_posix() for file in files), digests, strict=True))


def _hash_if_readable(file: Path) -> str | None:
    try:
        return compute_sha256(file)
    except OSError:  # `fit` reports and skips it
        return None
