"""From the DATA arguments of `fit` and `adapt` to a task."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from promm_cli.datasets.class_checks import add_target_classes, check_distinct_classes
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.image_store import ImageStore
from promm_cli.datasets.samples import Sample, Skipped
from promm_cli.datasets.source_domains import read_sources
from promm_cli.datasets.sources import locate_data, read_data
from promm_cli.datasets.split_selection import select_training_splits
from promm_cli.datasets.task import Task, build_task, split_target
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError, format_name_list
from promm_cli.utils.files import StrPath

MAX_UNREADABLE_FRACTION = 0.2
MAX_TOLERATED_UNREADABLE = 3
MAX_REPORTED_IMAGES = 20


@dataclass(frozen=True)
class Listing:
    """The files of a job, before any has been opened."""

    classes: list[str]
    source: list[Sample]
    target: list[Sample]
    given: list[Sample] | None
    """The labeled target images of `--labels`, or None if they come from the target."""
    shots: int | None


def check_label_arguments(shots: int | None, labels: StrPath | None) -> None:
    if shots is not None and labels is not None:
        raise UsageError("Give --shots or --labels, not both.")
    if shots is not None and shots < 0:
        raise UsageError(f"--shots cannot be negative, got {shots}.")


def list_files(
    src: Sequence[StrPath],
    tgt: StrPath,
    shots: int | None,
    labels: StrPath | None,
    root: StrPath | None,
    known: Sequence[str] = (),
    new_classes: Sequence[str] = (),
) -> Listing:
    """`known` is the class list of a model that is being adapted. Without it and `src`, the target has the classes."""
    classes = Classes(known)
    source = read_sources(src, root, classes, new_classes)
    named_classes = Classes(classes)
    named_classes.add(new_classes)
    given = None if labels is None else read_labels(labels, tgt, root, named_classes)
    named_classes.add(sample.label for sample in given or () if sample.label)
    target = read_data(tgt, root, named_classes, requires_labels=given is None)
    if given is None:
        target = select_training_splits(target, tgt)
    target_labels = sorted({sample.label for sample in target if sample.label})
    if target_labels and (classes.names or given) and not any(name in named_classes for name in target_labels):
        if given is None and shots != 0:
            raise PrommError(
                f"No classes in common: {tgt} has {format_name_list(target_labels, 5)}, and the known classes are "
                f"{format_name_list(classes.names, 5)}. Rename them to match or, if they are not classes, pass "
                "--labels FILE or --shots 0."
            )
        progress.note(f"No directory or label in {tgt} is a known class, so its images count as unlabeled.")
        target = [replace(sample, label=None) for sample in target]
    if shots and not target_labels:
        raise PrommError(f"--shots draws from labeled images, and {tgt} has none. Pass --labels FILE or --shots 0.")
    check_distinct_classes(target, classes)
    return Listing(classes.names, source, target, given, shots)


def read_labels(labels: StrPath, tgt: StrPath, root: StrPath | None, classes: Classes) -> list[Sample]:
    """The labeled images of the `--labels` argument."""
    samples = select_training_splits(read_data(labels, root, classes, [locate_data(tgt, root)]), labels)
    if not (labeled := [sample for sample in samples if sample.label]):
        raise PrommError(f"{labels} labels no image. Fill in its label column, or sort its images into directories.")
    check_distinct_classes(labeled, classes)
    return labeled


def read_task(files: Listing, store: ImageStore, seed: int, new_classes: Sequence[str] = ()) -> tuple[Task, np.ndarray]:
    """The task and, separately, the hidden labels of its unlabeled images."""
    skipped: dict[Skipped, None] = {}

    def select_readable(samples: list[Sample], role: str) -> list[Sample]:
        readable, unreadable = check_images(samples, store, role)
        skipped.update(dict.fromkeys(unreadable))
        return readable

    source, conflicts = exclude_conflicts(select_readable(files.source, "source"), Classes(files.classes))
    target = select_readable(files.target, "target")
    given = None if files.given is None else select_readable(files.given, "labeled")
    labeled, unlabeled = split_target(target, given, files.shots, seed)
    empty_classes = _find_empty_classes(files, source, labeled)
    classes = Classes(name for name in files.classes if name not in empty_classes)
    add_target_classes(classes, labeled, new_classes)
    if len(classes.names) < 2:
        raise PrommError(
            f"A classifier needs two classes or more, and the labels have {format_name_list(classes.names) or 'none'}. "
            "Pass --src, or label target images of at least two classes."
        )
    return build_task(classes, source, labeled, unlabeled, [*skipped, *conflicts])


def check_images(samples: list[Sample], store: ImageStore, role: str) -> tuple[list[Sample], list[Skipped]]:
    readable, unreadable = store.check(samples, f"Reading {role} images")
    report_unreadable(unreadable, len(samples), role)
    return readable, unreadable


def report_unreadable(unreadable: list[Skipped], total: int, role: str) -> None:
    """Warn about each image, and raise if they are too large a fraction of `total`."""
    _warn_skipped(unreadable, role)
    count = len(unreadable)
    if count and (count == total or count > max(MAX_TOLERATED_UNREADABLE, MAX_UNREADABLE_FRACTION * total)):
        raise PrommError(f"{count} of {total} {role} images cannot be read. Fix or remove them.")


def _warn_skipped(skipped: list[Skipped], role: str) -> None:
    for image in skipped[:MAX_REPORTED_IMAGES]:
        progress.warn(f"Skipped {image.path}: {image.cause}.")
    if len(skipped) > MAX_REPORTED_IMAGES:
        progress.warn(f"Skipped {len(skipped) - MAX_REPORTED_IMAGES} more {role} images.")


def exclude_conflicts(source: list[Sample], classes: Classes) -> tuple[list[Sample], list[Skipped]]:
    """Separate the source images whose content is in several classes."""
    class_indices = {label: classes.index(label) for label in {sample.label for sample in source}}
    indices_by_digest: dict[str, set[int]] = defaultdict(set)
    for sample in source:
        indices_by_digest[sample.digest].add(class_indices[sample.label])
    causes = {
        digest: f"the same image is in the classes {format_name_list(classes.names[i] for i in sorted(indices))}"
        for digest, indices in indices_by_digest.items()
        if len(indices) > 1
    }
    conflicts = [Skipped(sample.path, causes[sample.digest]) for sample in source if sample.digest in causes]
    _warn_skipped(conflicts, "source")
    if conflicts and len(conflicts) == len(source):
        raise PrommError(f"All {len(source)} source images are in several classes. Give each image one class.")
    return [sample for sample in source if sample.digest not in causes], conflicts


def _find_empty_classes(files: Listing, source: list[Sample], labeled: list[Sample]) -> list[str]:
    """The source classes that have no usable labeled image in either domain."""
    classes = Classes(files.classes)
    listed, usable = (
        set(map(classes.index, {sample.label for sample in samples})) for samples in (files.source, source + labeled)
    )
    names = [classes.names[index] for index in sorted(listed - usable)]
    if names:
        progress.warn(f"These source classes have no usable image, and are removed: {format_name_list(names)}.")
    return names
