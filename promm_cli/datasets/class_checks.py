"""Checking labels against the class list."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from promm_cli.datasets.classes import UNKNOWN_CLASS, Classes
from promm_cli.datasets.markers import OTHER_CLASS, is_other_class
from promm_cli.datasets.samples import Sample
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, format_name_list

# A name with this many labels is no typo.
ESTABLISHED_LABEL_COUNT = 3
# Between two labels of one file, `bery` is a typo for `berry`, but `horse` and `house` are two classes.
STRICT_NAME_SIMILARITY = 0.85


def warn_unknown_classes(samples: Iterable[Sample], classes: Classes) -> None:
    unknown = Counter(sample.label for sample in samples if sample.label and sample.label not in classes)
    if unknown:
        names = [
            f"'{name}'" + (f" (like '{nearest}')" if (nearest := classes.find_nearest(name)) else "")
            for name in unknown
        ]
        progress.warn(f"The model has no class {format_name_list(names)}, so {unknown.total()} images are not scored.")


def add_target_classes(classes: Classes, labeled: list[Sample], declared: Sequence[str]) -> None:
    """Add the classes that only the target's labels have. Raises for a probable typo that is not in `declared`."""
    counts = Counter(classes.index(sample.label) for sample in labeled)
    declared_classes = Classes([*declared, OTHER_CLASS])
    new_samples = _group_by_label(sample for sample in labeled if sample.label not in classes)
    if classes.names:
        undeclared = [name for name in new_samples if name not in declared_classes]
        if counts.keys() == {UNKNOWN_CLASS} and len(undeclared) > 1:
            raise PrommError(
                f"No classes in common: the target's labels are {format_name_list(new_samples, 5)}, and the known "
                f"classes are {format_name_list(classes.names, 5)}. Rename them to match, or pass --new-class for "
                "each new class."
            )
        for name, samples in sorted(new_samples.items()):
            if is_other_class(name):
                continue
            nearest = None if name in declared_classes else classes.find_nearest(name)
            if nearest and _is_rare(len(samples), counts[classes.index(nearest)]):
                raise _create_typo_error(samples[0], nearest)
            progress.warn(
                f"Only the target has the class '{name}'." + (f" The nearest is '{nearest}'." if nearest else "")
            )
        if labeled and (missing := [name for index, name in enumerate(classes.names) if not counts[index]]):
            progress.note(f"No labeled target image of: {format_name_list(missing)}.")
    check_typos([sample for samples in new_samples.values() for sample in samples], declared_classes, 1)
    classes.add(sorted(new_samples))


def check_typos(samples: list[Sample], declared: Classes, min_count: int = ESTABLISHED_LABEL_COUNT) -> None:
    """Raise if a label file has a label once that is almost the name of a class with `min_count` images or more."""
    groups = _group_by_label(samples)
    candidates = Classes(name for name, group in groups.items() if len(group) >= min_count)
    for name, (sample, *others) in sorted(groups.items(), key=lambda item: len(item[0])):
        is_typed = sample.origin and sample.path.parent.name != name
        if is_typed and not others and name not in declared:
            nearest = candidates.find_nearest(name, STRICT_NAME_SIMILARITY)
            if (
                nearest
                and name.casefold() != nearest.casefold()
                and (len(groups[nearest]) > 1 or nearest not in declared)
            ):
                raise _create_typo_error(sample, nearest)


def check_distinct_classes(samples: Iterable[Sample], classes: Classes) -> None:
    """Raise if sibling directories such as `A` and `a` would both be read as one of `classes`."""
    names: dict[int, str] = {}
    for name in Classes(sorted({sample.label for sample in samples if sample.label and not sample.origin})):
        if name in classes and (other := names.setdefault(classes.index(name), name)) != name:
            raise PrommError(
                f"The directories '{other}' and '{name}' both match the class '{classes.names[classes.index(name)]}'. "
                "Merge them, or rename the one that is another class."
            )


def _is_rare(count: int, nearest_count: int) -> bool:
    """Two similar names that are both in repeated use, as `horse` and `house` may be, are two classes."""
    return nearest_count == 0 or count < max(2, min(ESTABLISHED_LABEL_COUNT, nearest_count))


def _group_by_label(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.label:
            groups[sample.label].append(sample)
    return groups


def _create_typo_error(sample: Sample, nearest: str) -> PrommError:
    return PrommError(
        f"{sample.origin or sample.path.parent}: there is no class '{sample.label}'. Did you mean '{nearest}'? "
        f"Correct it, or pass --new-class '{sample.label}' if it is a separate class."
    )
