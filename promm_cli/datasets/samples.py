"""A sample is an image file with or without a label."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Sampling = Literal["random", "active"]
Split = Literal["train", "val", "test"]


@dataclass(frozen=True, slots=True)
class Sample:
    path: Path
    label: str | None = None
    origin: str = ""
    """The file and line that listed it, for messages."""
    digest: str = ""
    """Identifies the file's content, once it has been read."""
    sampling: Sampling | None = None
    """From a label file's `sampling` column: drawn uniformly from the target, or chosen by promm."""
    is_skipped: bool = False
    """The row's label is `skip`: the image is unlabeled, and is not suggested again."""
    split: Split | None = None
    """From a split directory or a label file's `split` column."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """An image that is excluded from a job, with the cause."""

    path: Path
    cause: str
