"""Copying classified images into a directory per class. No existing file is moved, replaced or deleted."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from promm_cli.datasets.directories import walk_files
from promm_cli.datasets.directory_names import build_directory_names, truncate_name
from promm_cli.datasets.markers import REVIEW_DIRECTORY
from promm_cli.inference.predictor import Prediction
from promm_cli.utils.files import compute_sha256

# Without any threshold, a label that is more likely wrong than right is reviewed.
DEFAULT_REVIEW_CONFIDENCE = 0.5


class ImageSorter:
    """An image that `directory` already contains is not added again, so a user's corrections there stay valid."""

    def __init__(self, directory: Path, classes: Sequence[str], review_confidence: float, use_links: bool) -> None:
        self._directory = directory
        self._directory_names = build_directory_names(classes)
        self._review_confidence = review_confidence
        self._use_links = use_links
        existing_files = filter(Path.is_file, walk_files(directory)) if directory.exists() else ()
        self._existing_digests = set(map(compute_sha256, existing_files))
        self._next_numbers: dict[Path, Iterator[int]] = {}
        self.counts: Counter[str] = Counter()
        """The number of files added, by subdirectory."""
        self.existing_count = 0

    def add_image(self, prediction: Prediction) -> None:
        if prediction.confidence is None:
            return
        source = Path(prediction.path)
        if self._existing_digests and compute_sha256(source) in self._existing_digests:
            self.existing_count += 1
            return
        if prediction.label is None or prediction.is_novel or prediction.confidence < self._review_confidence:
            name = REVIEW_DIRECTORY
        else:
            name = self._directory_names[prediction.label]
        (self._directory / name).mkdir(parents=True, exist_ok=True)
        # A name with such a prefix would be hidden from `--labels`.
        self._create_file(source, self._directory / name / (source.name.lstrip(".~") or "image"))
        self.counts[name] += 1

    def _create_file(self, source: Path, preferred_path: Path) -> None:
        """Creation is exclusive, which also holds on a case-insensitive file system and against another process."""
        for number in self._next_numbers.setdefault(preferred_path, count(1)):
            stem = preferred_path.stem if number == 1 else f"{truncate_name(preferred_path.stem)}-{number}"
            try:
                if self._use_links:
                    return preferred_path.with_stem(stem).symlink_to(source.resolve())
                return _copy_exclusively(source, preferred_path.with_stem(stem))
            except FileExistsError:
                continue


def _copy_exclusively(source: Path, destination: Path) -> None:
    destination.touch(exist_ok=False)
    try:
        shutil.copyfile(source, destination)
    except BaseException:
        destination.unlink()
        raise
