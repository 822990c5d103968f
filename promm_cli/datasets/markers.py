"""Directory names and label values that mean "no label", unless a class has that name."""

from promm_cli.datasets.classes import Classes, normalize_class_name

SKIP_LABEL = "skip"
# The second is written where a class is named `skip`.
SKIP_LABELS = (SKIP_LABEL, "skipped")
OTHER_CLASS = "other"
"""The class of the images that belong to no other class."""
REVIEW_DIRECTORY = "_review"
UNLABELED_NAMES = frozenset(
    {"unlabeled", "unlabelled", "_unlabeled", "_unlabelled", "unsorted", "no label", "nolabel", REVIEW_DIRECTORY}
)
# Also common as real classes, so they are markers only where the class list comes from elsewhere.
AMBIGUOUS_VALUES = frozenset({"none", "unknown"})
# A source may have a class of any of these names.
MISSING_VALUES = AMBIGUOUS_VALUES | {
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?", "??", "???", "-", "--"),
    *(*SKIP_LABELS, "unsure", "not sure", "tbd", "todo"),
}


def is_other_class(name: str) -> bool:
    return normalize_class_name(name) == OTHER_CLASS


def get_skip_label(known: Classes) -> str:
    return SKIP_LABELS[SKIP_LABEL in known]


def is_unlabeled_marker(label: str, known: Classes, is_source: bool = False) -> bool:
    name = normalize_class_name(label)
    if label in known or (name in AMBIGUOUS_VALUES and not known.names):
        return False
    return name in UNLABELED_NAMES or (name in MISSING_VALUES and not is_source)
