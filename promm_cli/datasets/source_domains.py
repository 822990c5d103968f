"""Reading the labeled images and the classes of the `--src` arguments."""

from collections.abc import Sequence

from promm_cli.datasets.class_checks import check_distinct_classes, check_typos
from promm_cli.datasets.classes import Classes, normalize_class_name
from promm_cli.datasets.markers import MISSING_VALUES
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.sources import read_data
from promm_cli.datasets.split_selection import select_training_splits
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, format_name_list
from promm_cli.utils.files import StrPath


def read_sources(
    src: Sequence[StrPath], root: StrPath | None, classes: Classes, new_classes: Sequence[str] = ()
) -> list[Sample]:
    """The labeled training images of every source. Adds their classes to `classes`, in sorted order."""
    domains = [read_data(data, root, new_classes, is_source=True) for data in src]
    source_classes = Classes()
    for samples in domains:
        source_classes.add(sorted({sample.label for sample in samples if sample.label}))
    source: list[Sample] = []
    for data, samples in zip(src, domains, strict=True):
        if not any(sample.label for sample in samples):
            # A single directory may be a class of another source.
            samples = read_data(data, root, source_classes, is_source=True)
        check_distinct_classes(samples, source_classes)
        source += _select_labeled(samples, data, source_classes)
    check_typos(source, Classes(new_classes))
    # A class that only a held-out split has cannot be trained.
    indices = set(map(source_classes.index, {sample.label for sample in source}))
    classes.add(sorted(source_classes.names[index] for index in indices))
    _warn_suspicious_names(source_classes.names)
    return source


def _select_labeled(samples: list[Sample], data: StrPath, classes: Classes) -> list[Sample]:
    labeled = [sample for sample in samples if sample.label]
    if not labeled:
        raise PrommError(f"The source {data} has no labels. Give it a label file, or a directory for each class.")
    if len(labeled) < len(samples):
        progress.warn(f"{len(samples) - len(labeled)} images in the source {data} have no label and are not used.")
    labeled = select_training_splits(labeled, data)
    indices = set(map(classes.index, {sample.label for sample in labeled}))
    if missing := [name for index, name in enumerate(classes.names) if index not in indices]:
        progress.note(f"The source {data} has no images of: {format_name_list(missing)}.")
    return labeled


def _warn_suspicious_names(names: list[str]) -> None:
    keys = [normalize_class_name(name) for name in names]
    if len(set(keys)) < len(keys):
        similar = [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]
        progress.warn(
            f"These source classes differ only in letter case, and stay separate: {format_name_list(similar)}."
        )
    if markers := [name for name, key in zip(names, keys, strict=True) if key in MISSING_VALUES]:
        progress.warn(f"The source has the class {format_name_list(markers)}. For no label, leave the cell empty.")
