"""The label file as the only state of a labeling job, addressed by target row."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from promm_cli.datasets.classes import Classes
from promm_cli.datasets.columns import get_requested_columns, use_columns
from promm_cli.datasets.image_store import compute_sample_digest
from promm_cli.datasets.label_editing import Cells, edit_label_file
from promm_cli.datasets.label_files import PredictionFileError, merge_samples, read_label_file
from promm_cli.datasets.markers import get_skip_label
from promm_cli.datasets.samples import Sample
from promm_cli.labeling.answers import Answer, Answers
from promm_cli.utils.errors import PrommError


def read_listed_samples(file: Path, bases: Sequence[Path], known: Iterable[str]) -> list[Sample]:
    """The rows of a label file that is about to be edited. A missing or empty file has none."""
    if not file.exists() or not file.stat().st_size:
        return []
    try:
        return read_label_file(file, bases, known=known, allows_predictions=False)
    except PredictionFileError:
        raise PrommError(f"{file} is the output of `promm predict`, not a label file. Choose another --out.") from None


class LabelStore:
    """Images are matched by content, so the label of a copy is the label of the image. Not thread-safe."""

    def __init__(self, file: Path, images: Sequence[Sample], bases: Sequence[Path], known: Iterable[str]) -> None:
        self.file = file
        self._images = images
        self._bases = bases
        self._known = Classes(known)
        self._columns = get_requested_columns()
        self._rows_by_digest = {image.digest: row for row, image in enumerate(images)}
        self._rows_by_path: dict[Path, int | None] = {}
        self._listed_paths: dict[int, list[Path]] = {}
        self._answers: Answers = {}
        self._file_version: tuple[int, ...] | None = None

    def read_answers(self) -> Answers:
        """The file is parsed again only if it has changed. Until then, every call returns the same object."""
        if (file_version := self._get_file_version()) != self._file_version:
            with use_columns(*self._columns):
                samples = read_listed_samples(self.file, self._bases, self._known)
            self._answers = self.match_samples(samples)
            self._listed_paths = {row: [s.path for s in group] for row, group in self._group_by_row(samples).items()}
            self._file_version = file_version
        return self._answers

    def match_samples(self, samples: Iterable[Sample]) -> dict[int, Answer]:
        """The answers that `samples` give for the target's rows. Raises if an image has two labels."""
        answers = {}
        for row, (merged, *copies) in self._group_by_row(samples).items():
            for copy in copies:
                merged = merge_samples(merged, copy)
            answers[row] = Answer(merged.label, merged.is_skipped, merged.sampling)
        return answers

    def format_changes(self, old: Answer, new: Answer) -> dict[str, str | None]:
        """Only the cells that differ, so that a concurrent edit of another cell is kept."""
        cells: dict[str, str | None] = {}
        if (old.label, old.is_skipped) != (new.label, new.is_skipped):
            cells["label"] = get_skip_label(self._known) if new.is_skipped else new.label
        if old.sampling != new.sampling:
            cells["sampling"] = new.sampling
        return cells

    def write_cells(self, cells_by_row: Mapping[int, Cells]) -> dict[int, int]:
        """Save atomically, and return the number that a spreadsheet shows for each row."""
        self.read_answers()
        paths = {row: self._listed_paths.get(row, [self._images[row].path]) for row in cells_by_row}
        edits = {path: cells for row, cells in cells_by_row.items() for path in paths[row]}
        with use_columns(*self._columns):
            row_numbers = edit_label_file(self.file, edits, self._bases)
        self._file_version = None
        return {row: row_numbers[paths[row][0]] for row in cells_by_row}

    def _group_by_row(self, samples: Iterable[Sample]) -> dict[int, list[Sample]]:
        groups = defaultdict(list)
        for sample in samples:
            if (sample.label or sample.is_skipped or sample.sampling) and (row := self._find_row(sample)) is not None:
                groups[row].append(sample)
        return groups

    def _find_row(self, sample: Sample) -> int | None:
        if sample.path not in self._rows_by_path:
            hashed = compute_sample_digest(sample)
            digest = hashed.digest if isinstance(hashed, Sample) else ""
            self._rows_by_path[sample.path] = self._rows_by_digest.get(digest)
        return self._rows_by_path[sample.path]

    def _get_file_version(self) -> tuple[int, ...]:
        if not self.file.exists():
            return ()
        status = self.file.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
