"""Finding images, splits and classes in directories."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from promm_cli.datasets.classes import Classes
from promm_cli.datasets.directory_names import IGNORED_NAMES, build_directory_names
from promm_cli.datasets.images import IMAGE_SUFFIXES, find_header_error
from promm_cli.datasets.markers import is_unlabeled_marker
from promm_cli.datasets.samples import Sample
from promm_cli.datasets.split_selection import parse_split_name


def walk_files(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every visible file below `directory`, in name order. A link to one of its own ancestors is not followed."""
    real_directory = directory.resolve()
    if any(ancestor.is_relative_to(real_directory) for ancestor in ancestors):
        return
    for name in sorted(os.listdir(directory)):  # noqa: PTH208 (names sort much faster than paths)
        if name.startswith((".", "~$")) or name.lower() in IGNORED_NAMES:
            continue
        path = directory / name
        if path.is_dir():
            yield from walk_files(path, ancestors | {real_directory})
        else:
            yield path


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES or not find_header_error(path)


def label_by_directory(paths: list[Path], depth: int, known: Classes, is_source: bool) -> list[Sample]:
    """Label each image with its path component at `depth`, after descending through wrapper and split directories."""
    groups: dict[str | None, list[Path]] = defaultdict(list)
    class_names = {directory: name for name, directory in build_directory_names(known).items()}
    for path in paths:
        name = class_names.get(path.parts[depth], path.parts[depth]) if len(path.parts) > depth + 1 else None
        groups[name].append(path)
    names = [name for name in groups if name]
    if len(groups) == 1 and names and names[0] not in known:
        return label_by_directory(paths, depth + 1, known, is_source)
    split_names = _find_split_directories(groups, depth, known)
    samples: dict[Path, Sample] = {}
    for name, group in groups.items():
        if name in split_names:
            # A split may have a single class, which is then no wrapper.
            classes = Classes(known)
            classes.add(_list_subdirectories(groups, split_names, depth))
            split = parse_split_name(name or "")
            samples |= {
                s.path: replace(s, split=split) for s in label_by_directory(group, depth + 1, classes, is_source)
            }
        else:
            label = None if name is None or split_names or is_unlabeled_marker(name, known, is_source) else name
            samples |= {path: Sample(path, label) for path in group}
    return [samples[path] for path in paths]


def _find_split_directories(groups: dict[str | None, list[Path]], depth: int, known: Classes) -> set[str]:
    """`train` beside `car` and `plane` is a class, as are `valid` and `invalid`."""
    names = [name for name in groups if name and not is_unlabeled_marker(name, known)]
    split_names = {name for name in names if parse_split_name(name) and name not in known}
    has_classes = bool(_list_subdirectories(groups, split_names, depth))
    other_names = set(names) - split_names
    is_train_beside_flat = (
        list(map(parse_split_name, split_names)) == ["train"]
        and len(other_names) == 1
        and all(len(path.parts) == depth + 2 for name in other_names for path in groups[name])
    )
    is_unambiguous = len(split_names) > 1 or not other_names or is_train_beside_flat
    return split_names if is_unambiguous and (has_classes or len(split_names) == len(names) > 1) else set()


def _list_subdirectories(groups: dict[str | None, list[Path]], names: set[str], depth: int) -> list[str]:
    """The subdirectories of those directories in `names` that have several."""
    listings = [{p.parts[depth + 1] for p in groups[name] if len(p.parts) > depth + 2} for name in names]
    subdirectories = {name for listing in listings if len(listing) > 1 for name in listing}
    return sorted(name for name in subdirectories if not is_unlabeled_marker(name, Classes()))
