"""The run's labeled images with their features, which `predict --explain` searches. The file is never pushed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from promm_cli.artifacts.run_files import EXAMPLES_FILE
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import write_atomically


class Example(NamedTuple):
    path: str
    label: str
    domain: str


@dataclass(frozen=True)
class ExampleIndex:
    examples: list[Example]
    features: np.ndarray
    """The encoder's output for each example, centered on the mean of its domain, at unit length."""
    target_mean: np.ndarray

    def find_similar(self, feature: np.ndarray, count: int) -> list[tuple[Example, float]]:
        """The examples nearest to a target image's feature, with their cosine similarities."""
        similarities = self.features @ center_features(feature, self.target_mean)
        return [(self.examples[row], float(similarities[row])) for row in np.argsort(-similarities)[:count]]


def center_features(features: np.ndarray, mean: np.ndarray) -> np.ndarray:
    centered = features.astype(np.float32) - mean
    return centered / np.linalg.norm(centered, axis=-1, keepdims=True).clip(min=1e-12)


def write_example_index(index: ExampleIndex, directory: Path) -> None:
    tensors = {"features": index.features.astype(np.float16), "target_mean": index.target_mean}
    write_atomically(directory / EXAMPLES_FILE, save(tensors, {"examples": json.dumps(index.examples)}))


def read_example_index(directory: Path) -> ExampleIndex | None:
    """The examples whose files still exist. A pulled, zoo or format-1 model has none."""
    path = directory / EXAMPLES_FILE
    if not path.is_file():
        return None
    try:
        with safe_open(path, "numpy") as file:
            examples = [Example(*values) for values in json.loads(file.metadata()["examples"])]
            features, target_mean = file.get_tensor("features"), file.get_tensor("target_mean")
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise PrommError(f"{path} is corrupt ({error}). Delete it to get explanations without examples.") from None
    rows = [row for row, example in enumerate(examples) if Path(example.path).is_file()]
    return (
        ExampleIndex([examples[row] for row in rows], features[rows].astype(np.float32), target_mean) if rows else None
    )
