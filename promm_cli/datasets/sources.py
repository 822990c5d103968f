"""Converting a DATA or INPUT argument to samples or paths."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from promm_cli.datasets.archives import extract_if_archive
from promm_cli.datasets.directories import is_image_file, walk_files
from promm_cli.datasets.directory_labels import read_directory
from promm_cli.datasets.label_files import LABEL_SUFFIXES, read_label_file
from promm_cli.datasets.parquet import has_embedded_images
from promm_cli.datasets.samples import Sample
from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import StrPath


def list_data_arguments(data: StrPath | Sequence[StrPath] | None) -> list[StrPath]:
    return list(data) if isinstance(data, Sequence) and not isinstance(data, str) else [data] if data else []


def find_data(data: StrPath, root: StrPath | None = None) -> Path | None:
    """The file or directory of that name in the working directory, under `root` or under `data/`."""
    candidates = (Path(base) / Path(data).expanduser() for base in (".", root, "data") if base is not None)
    return next((candidate for candidate in candidates if candidate.exists()), None)


def locate_data(data: StrPath, root: StrPath | None = None) -> Path:
    path = find_data(data, root)
    if path is None:
        under_root = f"under {root} " if root else ""
        raise PrommError(f"There is no directory or file '{data}' here, {under_root}or under data/. Check the path.")
    return path


def read_data(
    data: StrPath,
    root: StrPath | None = None,
    known: Iterable[str] = (),
    bases: Sequence[Path] = (),
    *,
    is_source: bool = False,
    requires_labels: bool = True,
) -> list[Sample]:
    """The images of a directory, archive or label file, in all splits.

    `known` names are always classes, never wrappers, splits or markers. `bases` are further directories for a label
    file's paths. With `is_source`, values such as `NA` are classes. `requires_labels` is as for `read_directory`.
    """
    location = locate_data(data, root)
    path = extract_if_archive(location)
    if path.is_dir():
        samples = read_directory(path, known, is_source, requires_labels)
    elif path.suffix.lower() in LABEL_SUFFIXES:
        samples = read_label_file(path, [*bases, *([Path(root)] if root else [])], known=known, is_source=is_source)
    else:
        raise PrommError(
            f"{path} is not a directory, a .zip or .tar archive, or a label file ({', '.join(LABEL_SUFFIXES)})."
        )
    if not samples:
        raise PrommError(f"{location} contains no images. Pass a directory of images, or a file that lists them.")
    return samples


def expand_inputs(inputs: Iterable[StrPath]) -> Iterator[Path]:
    """The images of files, directories, archives, lists and globs. A missing file is yielded, to get its error row."""
    for argument in inputs:
        path = Path(argument).expanduser()
        if not path.exists() and glob.has_magic(str(path)):
            matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
            if not matches:
                yield path
            # `**` matches a directory and then its files again.
            yield from dict.fromkeys(image for match in matches for image in _list_images(Path(match)))
        elif path.suffix.lower() in LABEL_SUFFIXES and path.is_file():
            yield from (sample.path for sample in read_label_file(path, must_exist=False))
        else:
            yield from _list_images(extract_if_archive(path))


def _list_images(path: Path) -> Iterator[Path]:
    for file in walk_files(path) if path.is_dir() else [path]:
        if file.suffix.lower() == ".parquet" and has_embedded_images(file):
            yield from (sample.path for sample in read_label_file(file, must_exist=False))
        elif file is path or is_image_file(file):
            yield file
