"""Assigning each image to a domain, and separating the labels that training may see from the hidden ones."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from promm_cli.datasets.class_checks import warn_unknown_classes
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.counts import Counts
from promm_cli.datasets.label_files import check_same_label
from promm_cli.datasets.samples import Sample, Skipped
from promm_cli.utils import progress
from promm_cli.utils.errors import format_name_list

UNLABELED = -1


class ByDomain[T](NamedTuple):
    source: T
    target: T


@dataclass(frozen=True)
class DomainData:
    """The images of one domain in digest order, so no path hints at a label and a new label never moves a row."""

    samples: list[Sample]
    labels: NDArray[np.int64]
    """The class index of each row, or UNLABELED. Hidden labels are never in here."""
    group_ids: NDArray[np.int64]
    """Identical files share one and, after `near_duplicates.group_domain`, so do near duplicates."""

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def labeled_rows(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.labels != UNLABELED)

    @property
    def unlabeled_rows(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.labels == UNLABELED)

    @property
    def sampling(self) -> NDArray[np.str_]:
        """How each row was selected for labeling: "random", "active", or "" if that is not known."""
        return np.array([sample.sampling or "" for sample in self.samples], dtype=np.str_)

    def select_samples(self, rows: Iterable[int]) -> list[Sample]:
        return [self.samples[row] for row in rows]

    def select_rows(self, rows: NDArray[np.int64]) -> DomainData:
        return DomainData(self.select_samples(rows), self.labels[rows], self.group_ids[rows])

    def compute_digest(self, rows: NDArray[np.int64]) -> str:
        """A hash of the content and labels of `rows`."""
        content = "".join(self.samples[row].digest for row in rows).encode() + self.labels[rows].tobytes()
        return hashlib.sha256(content).hexdigest()

    def compute_fingerprint(self, rows: NDArray[np.int64]) -> str:
        """A short form of `compute_digest` for messages."""
        return f"{len(rows)} ({self.compute_digest(rows)[:8]})"


@dataclass(frozen=True)
class Task:
    """All the data that training may see."""

    classes: Classes
    source: DomainData
    target: DomainData
    skipped: list[Skipped]

    @property
    def class_count(self) -> int:
        return len(self.classes.names)

    @property
    def counts(self) -> Counts:
        return Counts(
            source=len(self.source),
            labeled=len(self.target.labeled_rows),
            unlabeled=len(self.target.unlabeled_rows),
            skipped=len(self.skipped),
        )


def split_target(
    target: list[Sample], given: list[Sample] | None, shots: int | None, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """Return the labeled target images, and the others with their labels. Copies of labeled images are dropped."""
    if given is None:
        given = [sample for sample in target if sample.label]
        if shots is not None:
            given = _draw_shots(given, shots, seed)
    labeled: dict[str, Sample] = {}
    for sample in given:
        check_same_label(labeled.setdefault(sample.digest, sample), sample)
    return sort_by_digest(labeled.values()), sort_by_digest(sample for sample in target if sample.digest not in labeled)


def build_task(
    classes: Classes, source: list[Sample], labeled: list[Sample], rest: list[Sample], skipped: list[Skipped]
) -> tuple[Task, NDArray[np.int64]]:
    """Return the task and, separately, the hidden label of each target row: UNLABELED for shots and unknown ones."""
    warn_unknown_classes(rest, classes)
    target = build_domain([*labeled, *(replace(sample, label=None) for sample in rest)], classes)
    hidden_labels = np.full(len(target), UNLABELED, dtype=np.int64)
    hidden_labels[target.unlabeled_rows] = _encode_labels(sort_by_digest(rest), classes)
    return Task(classes, build_domain(source, classes), target, skipped), hidden_labels


def build_domain(samples: Iterable[Sample], classes: Classes) -> DomainData:
    ordered = sort_by_digest(samples)
    group_ids = np.unique([sample.digest for sample in ordered], return_inverse=True)[1]
    return DomainData(ordered, _encode_labels(ordered, classes), group_ids)


def sort_by_digest(samples: Iterable[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda sample: sample.digest)


def _encode_labels(samples: Sequence[Sample], classes: Classes) -> NDArray[np.int64]:
    return np.array([classes.index(sample.label) for sample in samples], dtype=np.int64)


def _draw_shots(samples: list[Sample], shots: int, seed: int) -> list[Sample]:
    classes = Classes(sample.label for sample in samples if sample.label)
    members: dict[int, list[Sample]] = defaultdict(list)
    for sample in {sample.digest: sample for sample in samples}.values():
        members[classes.index(sample.label)].append(sample)
    if small := [f"{classes.names[index]} ({len(group)})" for index, group in members.items() if len(group) < shots]:
        progress.warn(f"Classes with fewer than {shots} target images are labeled in full: {format_name_list(small)}.")

    def compute_sort_key(sample: Sample) -> bytes:
        return hashlib.sha256(f"{seed}/{sample.digest}".encode()).digest()

    drawn = [sample for group in members.values() for sample in sorted(group, key=compute_sort_key)[:shots]]
    # A fixed number of each class is no longer a uniform sample of the target.
    return [replace(sample, sampling=None) if sample.sampling == "random" else sample for sample in drawn]
