"""Converting the label cells of one file to class names."""

import json
import re
from collections.abc import Mapping

from promm_cli.datasets.classes import Classes, normalize_class_name, strip_zero_fraction
from promm_cli.datasets.markers import SKIP_LABEL, is_unlabeled_marker
from promm_cli.utils.errors import PrommError

LABEL_SEPARATOR = re.compile(r"[|;,+&/]")


def parse_label_cell(cell: str, origin: str) -> str:
    """Unwrap a list of one label, as pandas and Label Studio write it."""
    if "\n" in cell:
        raise PrommError(f"{origin}: a label spans several lines. Look for an unclosed quote.")
    if re.search(r"[\x00-\x08\x0b-\x1f]", cell):
        raise PrommError(f"{origin}: the label {cell!r} contains a control character.")
    if not (match := re.fullmatch(r"""(?:\{"choices":\s*)?\[\s*(["'].*["'])?\s*\]\}?""", cell)):
        return cell
    items = re.findall(r""""(?:[^"\\]|\\["\\/]|\\u[0-9a-fA-F]{4})*"|'[^']*'""", match[1] or "")
    labels = [json.loads(item, strict=False) if item[0] == '"' else item[1:-1] for item in items]
    if len(labels) > 1:
        raise _create_multi_label_error(cell, origin)
    return labels[0].strip() if labels else ""


def map_labels(
    origins: Mapping[str, str], known: Classes, exact_names: set[str], is_source: bool
) -> dict[str, str | None]:
    """The class name for each distinct label of `origins`, or None for an unlabeled marker.

    Spellings of one name get that of `known`, else the first. Single letters and `exact_names` keep their case.
    """
    has_fractions = any(re.fullmatch(r"-?\d+[.,]\d+", strip_zero_fraction(label)) for label in origins)
    names: dict[str, str | None] = {}
    first_spellings: dict[str, str] = {}
    for label in origins:
        if label in known:
            names[label] = known.names[known.index(label)]
        elif label.lower() == SKIP_LABEL or is_unlabeled_marker(label, known, is_source):
            names[label] = None
        elif len(label) == 1 or label in exact_names:
            names[label] = label
            first_spellings.setdefault(normalize_class_name(label), label)
        else:
            spelling = label if has_fractions else strip_zero_fraction(label)
            names[label] = first_spellings.setdefault(normalize_class_name(label), spelling)
    classes = Classes([*known, *filter(None, names.values())])
    for label, name in names.items():
        if name and label not in known and label not in exact_names and _has_several_labels(label, classes, known):
            raise _create_multi_label_error(label, origins[label])
    return names


def _has_several_labels(label: str, classes: Classes, known: Classes) -> bool:
    """`dog, big` and `hot dog` may be class names, so most separators count only between two classes."""
    if re.fullmatch(r"\[\d+(,\s*\d+)+\]|[^|]+\|.+", label):
        return True
    parts = [part for part in LABEL_SEPARATOR.split(label) if part.strip()]
    if len(parts) > 1:
        return not re.fullmatch(r"\d+,\d+", label) and all(part in classes for part in parts)
    words = label.split()
    return len(words) > 1 and all(
        word in (known if known.names and not word.isdecimal() else classes) for word in words
    )


def _create_multi_label_error(cell: str, origin: str) -> PrommError:
    return PrommError(
        f"{origin}: '{cell}' has several labels, and an image can have only one. Keep one, or pass "
        f"--new-class '{cell}' if it is one class."
    )
