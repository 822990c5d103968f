"""The signatures of a run's labeled images, with which a score excludes their near duplicates. They stay local."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from promm_cli.artifacts.manifest import Manifest, read_manifest
from promm_cli.artifacts.run_files import SIGNATURES_FILE, has_promm_manifest
from promm_cli.datasets.near_duplicates import SIGNATURE_SIZE
from promm_cli.utils.errors import PrommError


def write_labeled_signatures(signatures: np.ndarray, directory: Path) -> None:
    save_file({"signatures": signatures}, directory / SIGNATURES_FILE)


def read_labeled_signatures(manifest: Manifest, model_path: Path) -> np.ndarray:
    """Empty for a model of format 1, a pulled model, and an `.onnx` file outside its run directory."""
    directory = model_path if model_path.is_dir() else model_path.parent
    path = directory / SIGNATURES_FILE
    has_file = path.is_file() and has_promm_manifest(directory)
    if not has_file or read_manifest(directory).weights_sha256 != manifest.weights_sha256:
        return np.zeros((0, SIGNATURE_SIZE), np.uint8)
    try:
        return load_file(path)["signatures"].reshape(-1, SIGNATURE_SIZE)
    except (SafetensorError, KeyError, ValueError) as error:
        raise PrommError(
            f"{path} is corrupt: {error}. Without it, only exact copies are excluded: delete it."
        ) from None
