"""The pretrained models that `zoo/index.toml` lists."""

import tomllib
from pathlib import Path

from promm_cli.artifacts.manifest import read_manifest
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import get_bundled_directory
from promm_cli.utils.records import Record


class ZooEntry(Record):
    name: str
    sha256: str
    """The checksum of its weights file."""
    accuracy: float
    baseline_accuracy: float
    shots: int
    classes: int
    credit: str
    terms: str
    command: str


def load_zoo_entries() -> list[ZooEntry]:
    index = tomllib.loads((get_bundled_directory("zoo") / "index.toml").read_text(encoding="utf-8"))
    return [ZooEntry(**entry) for entry in index.get("models", [])]


def get_zoo_directory(entry: ZooEntry) -> Path:
    directory = get_bundled_directory("zoo") / entry.name
    if read_manifest(directory).weights_sha256 != entry.sha256:
        raise PrommError(f"The zoo model {entry.name} does not match the index's checksum. Install promm again.")
    return directory
