"""The files that promm writes in a run directory. It replaces or deletes no others."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter

from promm_cli.artifacts.manifest import MANIFEST_FILE, ONNX_FILE, WEIGHTS_FILE
from promm_cli.utils.errors import PrommError

REPORT_FILE = "report.html"
TARGET_FILE = "target-sample.json"
EXAMPLES_FILE = "examples.safetensors"
SIGNATURES_FILE = "signatures.safetensors"
WORK_DIRECTORY = "unfinished"
IDENTITY_FILE = "identity.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
LOCK_FILE = ".lock"

RUN_FILES = (
    MANIFEST_FILE,
    WEIGHTS_FILE,
    ONNX_FILE,
    "model-fp16.onnx",
    "model-int8.onnx",
    REPORT_FILE,
    TARGET_FILE,
    EXAMPLES_FILE,
    SIGNATURES_FILE,
    "metrics.jsonl",
    "tensorboard/events.out.tfevents.*",
)
"""Glob patterns of the files of a finished run. Add every new file here, or it stays in the work directory."""

CHECKPOINT_FILES = "checkpoint*.safetensors"
TEMPORARY_FILES = f".{'[0-9a-f]' * 8}.*"
"""What `replace_atomically` leaves when its process is killed."""


def list_matching_files(directory: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(directory.glob(pattern)) if not path.is_dir()]


def has_promm_manifest(directory: Path) -> bool:
    """True for a manifest of any format version. Other tools use the file name too."""
    try:
        values = json.loads((directory / MANIFEST_FILE).read_bytes())
    except OSError, ValueError:
        return False
    return isinstance(values, dict) and {"format_version", "weights_sha256"} <= values.keys()


def read_target_sample(directory: Path) -> list[Path]:
    """The run's sampled target images that still exist. A pulled or zoo model has none."""
    file = directory / TARGET_FILE
    if not file.is_file():
        return []
    try:
        # json accepts the surrogate escapes of file names that are not UTF-8.
        paths = TypeAdapter(list[Path]).validate_python(json.loads(file.read_bytes()))
    except ValueError:
        raise PrommError(f"{file} is not a JSON list of paths. Delete it, or give images with --calibrate.") from None
    return [path for path in paths if path.is_file()]
