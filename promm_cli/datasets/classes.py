"""Matching class names across domains and files."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

UNKNOWN_CLASS = -1
MIN_NAME_SIMILARITY = 0.65


def normalize_class_name(name: str) -> str:
    """The key by which names match: without case, Unicode form, word spacing or an integer's `.0`."""
    return strip_zero_fraction(_normalize_spacing(name).casefold())


def normalize_file_name(name: str) -> str:
    """The key by which file names match. Here a space and an underscore differ."""
    return _normalize_unicode(name).casefold()


def strip_zero_fraction(name: str) -> str:
    """pandas writes the integer 1 as `1.0` in a column that has missing values."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", name)


class Classes:
    """An ordered class list, which keeps the first spelling of each name.

    Names that differ only in letter case are distinct classes if they are added in one call, as sibling directories
    and the classes of a manifest are. In a later call, they match the existing class.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self._exact_indices: dict[str, int] = {}
        self._normalized_indices: dict[str, int] = {}
        self.add(names)

    def add(self, names: Iterable[str]) -> None:
        for name in [name for name in dict.fromkeys(names) if name not in self]:
            index = len(self.names)
            if self._exact_indices.setdefault(_normalize_spacing(name), index) == index:
                key = normalize_class_name(name)
                # Two classes with one key match by exact spelling only.
                self._normalized_indices[key] = UNKNOWN_CLASS if key in self._normalized_indices else index
                self.names.append(_normalize_unicode(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.index(name) != UNKNOWN_CLASS

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def index(self, name: str | None) -> int:
        """The class index, or `UNKNOWN_CLASS` for no label or an unknown one."""
        if name is None:
            return UNKNOWN_CLASS
        index = self._exact_indices.get(_normalize_spacing(name))
        return self._normalized_indices.get(normalize_class_name(name), UNKNOWN_CLASS) if index is None else index

    def find_nearest(self, name: str, min_similarity: float = MIN_NAME_SIMILARITY) -> str | None:
        """Another class of which `name` may be a misspelling. Names that contain different numbers never match."""
        key = _strip_leading_zeros(name)
        candidates = {_strip_leading_zeros(known): known for known in reversed(self.names) if known != name}
        for match in get_close_matches(key, candidates, cutoff=min_similarity):
            if re.findall(r"\d+", match) == re.findall(r"\d+", key):
                return candidates[match]
        return None


def _normalize_spacing(name: str) -> str:
    return re.sub(r"(?<=[^\s_])[\s_]+(?=[^\s_])", " ", _normalize_unicode(name))


def _normalize_unicode(name: str) -> str:
    # A directory name may contain undecodable bytes, which a manifest cannot store.
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode()).strip()


def _strip_leading_zeros(name: str) -> str:
    # Spreadsheets convert 007 to 7.
    return re.sub(r"(?<!\d)0+(?=\d)", "", normalize_class_name(name))
