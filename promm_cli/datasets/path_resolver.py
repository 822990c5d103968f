"""Resolving the paths and ids of a label file to image files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from promm_cli.datasets.archives import extract_if_archive
from promm_cli.datasets.classes import normalize_file_name, strip_zero_fraction
from promm_cli.datasets.directories import walk_files
from promm_cli.datasets.split_selection import parse_file_split, parse_split_name
from promm_cli.datasets.tables import is_image_name
from promm_cli.utils.errors import PrommError, format_name_list

# Label Studio's addresses for an uploaded file, whose name gains 8 hex digits, and for local storage.
UPLOAD_URL = re.compile(r"(?:https?://[^/]+)?/data/upload/(?:\d+/)?(?:[0-9a-f]{8}-)?(.+)")
LOCAL_FILE_URL = re.compile(r"(?:https?://[^/]+)?/data/local-files/?\?d=(.+)")


class PathResolver:
    """Finds the file for a written path, whatever its slashes, letter case or Unicode form.

    A path is relative to the label file's directory, else to one of `bases`, else to the working directory. An id
    or a bare file name is also searched for below `bases`, then below the label file's directory unless that
    contains a base.
    """

    def __init__(self, label_file: Path, bases: Sequence[Path] = ()) -> None:
        bases = list(map(extract_if_archive, bases))
        self._directory = label_file.parent
        self._split = parse_file_split(label_file)
        self._bases = list(dict.fromkeys([label_file.parent, *bases, Path()]))
        self._search_roots = [base for base in bases if base.is_dir()]
        # Beside a base lie other datasets, whose images may have the same names.
        if not any(base.resolve().is_relative_to(label_file.parent.resolve()) for base in self._search_roots):
            self._search_roots.append(label_file.parent)
        self._entry_indices: dict[Path, dict[str, list[str]]] = {}
        self._image_indices: dict[Path, dict[str, list[Path]]] = {}

    def resolve(self, written: str, origin: str) -> Path | None:
        """The file, or None if there is none. Several matches are an error, which starts with `origin`."""
        for matches in self._find_matches(written):
            if len(matches) > 1:
                raise PrommError(
                    f"{origin}: '{written}' matches {len(matches)} files: {format_name_list(matches, 3)}. "
                    "Write the path with its directory and extension."
                )
            if matches:
                return matches[0]
        return None

    def _find_matches(self, written: str) -> Iterator[list[Path]]:
        """Groups of matches, from the most literal reading to the least."""
        path = Path(written.replace("\\", "/"))
        for base in self._bases:
            if os.path.isfile(candidate := base / path):  # noqa: PTH113 (never raises)
                yield [candidate]
            elif base == self._directory and self._split and len(path.parts) == 1:
                yield from self._find_by_name(path.name, self._split_directories)
        if match := LOCAL_FILE_URL.fullmatch(written):
            # The document root is unknown, so leading directories are dropped one at a time.
            parts = Path(unquote(match[1]).replace("\\", "/")).parts
            for start in range(len(parts)):
                yield from self._find_matches("/".join(parts[start:]))
        elif match := UPLOAD_URL.fullmatch(written):
            name = unquote(match[1])
            yield from self._find_by_name(name, self._search_roots)
            yield self._upload_index.get(_normalize_upload_name(name), [])
        else:
            yield from (self._match_normalized(base, path) for base in self._bases)
            if len(path.parts) == 1:
                yield from self._find_by_name(path.name, self._search_roots)
            else:
                yield from (self._match_stem(base, path) for base in self._bases)

    def _match_normalized(self, base: Path, path: Path) -> list[Path]:
        for part in path.parts:
            is_exact = os.path.exists(base / part)  # noqa: PTH110 (never raises)
            names = [part] if is_exact else self._index_entries(base).get(normalize_file_name(part), [])
            if len(names) != 1:
                return []
            base /= names[0]
        return [base] if base.is_file() else []

    def _match_stem(self, base: Path, path: Path) -> list[Path]:
        directory = base / path.parent
        names = self._index_entries(directory).get(f"{normalize_file_name(path.name)}/", [])
        return [directory / name for name in names]

    def _find_by_name(self, name: str, roots: list[Path]) -> Iterator[list[Path]]:
        key = strip_zero_fraction(normalize_file_name(name))
        for root in roots:
            index = self._index_images(root)
            yield index.get(key) or index.get(_strip_id_zeros(key), [])

    def _index_entries(self, directory: Path) -> dict[str, list[str]]:
        """Entry names by normalized name, and image names also by stem with a trailing slash."""
        if directory not in self._entry_indices:
            index = self._entry_indices[directory] = defaultdict(list)
            for name in os.listdir(directory) if directory.is_dir() else ():  # noqa: PTH208 (only names are needed)
                index[normalize_file_name(name)].append(name)
                if is_image_name(name):
                    index[f"{normalize_file_name(name.rpartition('.')[0])}/"].append(name)
        return self._entry_indices[directory]

    def _index_images(self, root: Path) -> dict[str, list[Path]]:
        """The images below `root`, by name and by stem."""
        if root not in self._image_indices:
            index = self._image_indices[root] = defaultdict(list)
            for path in filter(lambda path: is_image_name(path.name), walk_files(root) if root.is_dir() else ()):
                stem = normalize_file_name(path.stem)
                for key in {normalize_file_name(path.name), stem, _strip_id_zeros(stem)}:
                    index[key].append(path)
        return self._image_indices[root]

    @cached_property
    def _split_directories(self) -> list[Path]:
        """In a Kaggle download, train.csv lists train/ or train_images/, and test/ may repeat its ids."""
        return [path for path in sorted(self._directory.iterdir()) if parse_split_name(path.name) == self._split]

    @cached_property
    def _upload_index(self) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        for root in reversed(self._search_roots):
            in_root = defaultdict(list)
            for path in sorted({path for paths in self._index_images(root).values() for path in paths}):
                in_root[_normalize_upload_name(path.name)].append(path)
            index |= in_root
        return index


def _normalize_upload_name(name: str) -> str:
    """Label Studio replaces the spaces in an uploaded file's name, drops punctuation and adds a prefix."""
    return re.sub(r"^[0-9a-f]{8}-|[^-\w.]", "", normalize_file_name(name).replace(" ", "_"))


def _strip_id_zeros(key: str) -> str:
    """Spreadsheets convert the id 007 to 7. The slash keeps these keys apart from file names."""
    return f"/{key.lstrip('0')}" if key.isdecimal() else key
