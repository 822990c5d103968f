"""Selecting among the train, validation and test splits of a dataset."""

import re
from collections import Counter
from pathlib import Path

from promm_cli.datasets.samples import Sample, Split
from promm_cli.utils import progress
from promm_cli.utils.files import StrPath

_SPLIT_WORDS: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing", "holdout"),
}
_SPLITS_BY_NAME = {
    name: split
    for split, words in _SPLIT_WORDS.items()
    for word in words
    for name in (word, f"seg{word}", *(word + suffix for suffix in ("set", "data", "images")))
}


def parse_split_name(name: str) -> Split | None:
    """The split for a name such as `Train`, `valid` or `test_images`."""
    return _SPLITS_BY_NAME.get(name.lower().replace("_", "").replace("-", "").replace(" ", ""))


def parse_file_split(file: Path) -> Split | None:
    """The split for a file such as `train_labels.csv` or `test-00000-of-00002.parquet`."""
    return parse_split_name(re.split(r"[-_. ]", file.stem)[0])


def select_training_splits(samples: list[Sample], data: StrPath) -> list[Sample]:
    """Every sample but those that `select_evaluation_split` selects. `data` names the dataset in the note."""
    held_out = _find_held_out_split(samples)
    selected = [sample for sample in samples if held_out is None or sample.split != held_out]
    _report_splits(selected, data, f" The {held_out} split is held out for `promm eval`." if held_out else "")
    return selected


def select_evaluation_split(samples: list[Sample], data: StrPath) -> list[Sample]:
    """The labeled test split, else the labeled validation split, else every sample."""
    held_out = _find_held_out_split(samples)
    selected = [sample for sample in samples if held_out is None or sample.split == held_out]
    _report_splits(selected, data, "")
    return selected


def _find_held_out_split(samples: list[Sample]) -> Split | None:
    """A split is held out only if it has labels and is not the whole dataset."""
    labeled_splits = {sample.split for sample in samples if sample.label}
    if len(labeled_splits) < 2:
        return None
    return "test" if "test" in labeled_splits else "val" if "val" in labeled_splits else None


def _report_splits(samples: list[Sample], data: StrPath, suffix: str) -> None:
    counts = Counter(sample.split for sample in samples if sample.split)
    if counts or suffix:
        splits = ", ".join(f"{split} ({counts[split]} images)" for split in _SPLIT_WORDS if counts[split])
        progress.note(f"Splits used from {data}: {splits or 'none'}.{suffix}")
