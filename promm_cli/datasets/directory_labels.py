"""Reading a directory together with the label files that lie among its images."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from promm_cli.datasets.archives import get_extraction_directory
from promm_cli.datasets.classes import Classes, normalize_class_name
from promm_cli.datasets.columns import ColumnError
from promm_cli.datasets.directories import is_image_file, label_by_directory, walk_files
from promm_cli.datasets.images import IMAGE_SUFFIXES
from promm_cli.datasets.label_files import LABEL_SUFFIXES, PredictionFileError, merge_samples, read_label_file
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.split_selection import parse_file_split, parse_split_name
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, format_name_list

LABEL_FILE_STEM = re.compile(r"metadata|_classes|.*(labels|ground.?truth)|train|val|valid|test", re.IGNORECASE)
# Most files of these types are no label files, so one that does not parse as a table is not reported.
GENERIC_SUFFIXES = (".txt", ".json")
HEAD_BYTES = 16_384


def read_directory(
    directory: Path, known: Iterable[str] = (), is_source: bool = False, requires_labels: bool = True
) -> list[Sample]:
    """Images with the labels of their class directories and label files.

    Without `requires_labels`, an invalid label file gives a warning instead of an error.
    """
    classes = Classes(known)
    images: list[Path] = []
    files: list[Path] = []
    for path in walk_files(directory):
        if path.suffix.lower() in LABEL_SUFFIXES:
            files.append(path)
        elif is_image_file(path):
            images.append(path)
    samples = label_by_directory(images, len(directory.parts), classes, is_source)
    if not files:
        return samples
    # A file that is named after an image describes that image alone, as a caption or a bounding box does.
    image_stems = {path.stem for path in images} | {path.name for path in images}
    files = [
        file for file in files if _has_standard_name(file) or (file.stem not in image_stems and _may_be_table(file))
    ]
    samples_by_key = {_get_key(sample): sample for sample in samples}
    listed: dict[str, Sample] = {}
    used_files, problems = [], []
    for file in files:
        try:
            rows = _read_rows(file, directory, samples_by_key, classes, is_source)
            listed |= {key: merge_samples(listed[key], row) if key in listed else row for key, row in rows.items()}
            used_files += [file] if rows else []
        except PrommError as error:
            is_label_file = _has_standard_name(file) or file.suffix.lower() == ".parquet"
            # labels.txt is usually a list of class names.
            is_invalid = not isinstance(error, ColumnError | PredictionFileError) and file.suffix.lower() != ".txt"
            if requires_labels and is_label_file and is_invalid:
                raise
            if is_label_file or file.suffix.lower() not in GENERIC_SUFFIXES:
                problems.append(f"{file} is not used for labels. {error}")
    for problem in problems[:5]:
        progress.warn(problem)
    if len(problems) > 5:
        progress.warn(f"{len(problems) - 5} more tables in {directory} are not used for labels.")
    return _combine_labels(samples_by_key, listed, used_files, classes, requires_labels) if listed else samples


def _has_standard_name(file: Path) -> bool:
    return bool(LABEL_FILE_STEM.fullmatch(file.stem))


def _may_be_table(file: Path) -> bool:
    """Avoids parsing notes, configuration files and large annotation files of other formats."""
    if file.suffix.lower() not in GENERIC_SUFFIXES:
        return True
    with suppress(OSError), file.open("rb") as stream:
        head = stream.read(HEAD_BYTES).lower().replace(b"\0", b"")
        return not head.lstrip().startswith(b"{") and any(suffix.encode() in head for suffix in IMAGE_SUFFIXES)
    return False


def _get_key(sample: Sample) -> str:
    return os.path.abspath(sample.path)  # noqa: PTH100 (removes `..` without following links)


def _read_rows(
    file: Path, directory: Path, images: dict[str, Sample], known: Classes, is_source: bool
) -> dict[str, Sample]:
    """The rows of `file` for `images`, and the images that it embeds."""
    if "submission" in file.stem.lower():
        raise PredictionFileError("A submission holds predictions.")
    rows = read_label_file(file, [file.parent, directory], known=known, is_source=is_source, allows_predictions=False)
    if not any(row.label or row.is_skipped for row in rows) and file.suffix.lower() != ".parquet":
        return {}
    embedded_prefix = str(get_extraction_directory().absolute()) if file.suffix.lower() == ".parquet" else ()
    split = parse_file_split(file) or parse_split_name(file.parent.name)
    selected = {
        key: replace(row, split=row.split or split)
        for row in rows
        if (key := _get_key(row)) in images or key.startswith(embedded_prefix)
    }
    if not selected:
        raise ColumnError(f"It lists no image in {directory}.")
    return selected


def _combine_labels(
    images: dict[str, Sample], listed: dict[str, Sample], files: list[Path], known: Classes, requires_labels: bool
) -> list[Sample]:
    """Where the directories and the files give different labels, only one of them names the classes."""
    pairs = [(images[key].label, row.label) for key, row in listed.items() if key in images]
    label_pairs = [(first, second) for first, second in pairs if first and second]
    match_count = sum(normalize_class_name(first) == normalize_class_name(second) for first, second in label_pairs)
    is_consistent = 2 * match_count > len(label_pairs) or not label_pairs
    if not is_consistent and _prefers_directories(set(label_pairs), files, known):
        progress.warn(
            f"The class directories are used, and not the different labels in {format_name_list(files, 3)}. "
            "To use a label file, pass it instead of the directory."
        )
        return list(images.values())
    progress.note(f"Read the labels in {format_name_list(files, 3)}.")
    directory_labels_apply = is_consistent and (bool(label_pairs) or any(s.label in known for s in images.values()))
    samples = {key: image if directory_labels_apply else replace(image, label=None) for key, image in images.items()}
    for key, row in listed.items():
        image = samples.get(key, row)
        if image.label and row.label and normalize_class_name(image.label) == normalize_class_name(row.label):
            row = replace(row, label=image.label)
        elif row.label and not requires_labels:
            image = replace(image, label=None)
        samples[key] = replace(merge_samples(row, image), path=image.path)
    return list(samples.values())


def _prefers_directories(label_pairs: set[tuple[str, str]], files: list[Path], known: Classes) -> bool:
    directory_names, labels = (set(names) for names in zip(*label_pairs, strict=True))
    if any(name in known for name in directory_names | labels):
        return not any(label in known for label in labels)
    is_index = len(label_pairs) == len(directory_names) == len(labels) and all(map(str.isdecimal, labels))
    return is_index or not any(map(_has_standard_name, files))
