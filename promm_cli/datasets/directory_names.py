"""Class names as directory names that are valid on Linux, macOS and Windows, and that `read_data` maps back."""

import hashlib
import ntpath
import re
from collections import Counter
from collections.abc import Iterable

from promm_cli.datasets.markers import REVIEW_DIRECTORY

MAX_NAME_BYTES = 200
# Separators, characters that Windows forbids, and the prefixes of names that a directory listing ignores.
UNSAFE_PATTERN = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|%(?=[0-9A-Fa-f]{2})|^[.~ ]|[. ]$')
IGNORED_NAMES = {
    *("__macosx", "@eadir", "$recycle.bin", "#recycle", "system volume information", "lost+found", "thumbs.db"),
}


def build_directory_names(classes: Iterable[str]) -> dict[str, str]:
    """Map each class to a distinct name. Unsafe characters are percent-encoded: `a/b` becomes `a%2Fb`."""
    names = {name: UNSAFE_PATTERN.sub(_percent_encode, name) for name in classes}
    counts = Counter(name.casefold() for name in names.values())
    for class_name, name in names.items():
        if ntpath.isreserved(name) or name.casefold() in (*IGNORED_NAMES, REVIEW_DIRECTORY):
            name = re.sub(r"^.", _percent_encode, name)
        # The digest separates names that differ only in letter case, or only after the length limit.
        if counts[name.casefold()] > 1 or truncate_name(name) != name:
            name = f"{truncate_name(name)}~{hashlib.sha256(class_name.encode()).hexdigest()[:8]}"
        names[class_name] = name
    return names


def truncate_name(name: str) -> str:
    while len(name.encode(errors="surrogateescape")) > MAX_NAME_BYTES:
        name = name[:-1]
    return name


def _percent_encode(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())
