"""The classes that the page offers."""

from collections.abc import Iterable, Sequence

from promm_cli.datasets.classes import Classes, normalize_class_name
from promm_cli.datasets.label_values import map_labels, parse_label_cell
from promm_cli.datasets.markers import OTHER_CLASS, is_other_class
from promm_cli.utils.errors import PrommError, UsageError

MAX_NAME_LENGTH = 200


def check_class_name(name: str, other_names: Iterable[str]) -> None:
    """Raise unless `fit --labels` reads `name`, and every class that contains it, back as one class."""
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise UsageError(f"A class name needs 1 to {MAX_NAME_LENGTH} printable characters, got {name[:40]!r}.")
    names = [*other_names, name]
    for checked in (other for other in names if normalize_class_name(name) in normalize_class_name(other)):
        known = Classes(other for other in [*names, OTHER_CLASS] if other != checked)
        try:
            is_single = parse_label_cell(checked, "") == checked
            label = map_labels({checked: ""}, known, set(), is_source=False)[checked]
        except PrommError:
            is_single = False
        if not is_single:
            raise UsageError(
                f"A label file would read '{checked}' as several labels. Choose a name other than '{name}'."
            )
        if label is None and checked == name:
            raise UsageError(
                f"In a label file, '{name}' means no label. Use another name, or the class '{OTHER_CLASS}'."
            )


class ClassList:
    """Classes keep their order, so their keys on the page do not move. `other` is always present."""

    def __init__(self, base_classes: Sequence[str], declared_classes: Iterable[str] = ()) -> None:
        self._base_classes = Classes(base_classes)
        self._classes = Classes([*base_classes, *declared_classes])
        self._classes.add([OTHER_CLASS])

    @property
    def names(self) -> list[str]:
        return sorted(self._classes, key=is_other_class)

    def is_fixed(self, name: str) -> bool:
        """The source or the model defines the class, or it is `other`."""
        return name in self._base_classes or is_other_class(name)

    def find_name(self, name: str | None) -> str | None:
        """The list's spelling of `name`."""
        return self._classes.names[self._classes.index(name)] if name in self._classes else None

    def require_name(self, name: str) -> str:
        if (spelling := self.find_name(name)) is None:
            raise UsageError(f"There is no class '{name}'. It may have been renamed in another tab.")
        return spelling

    def add_existing_labels(self, labels: Iterable[str]) -> None:
        self._classes.add(labels)

    def add_name(self, name: str) -> str:
        if (name := name.strip()) not in self._classes:
            check_class_name(name, self._classes)
            self._classes.add([name])
        return self.require_name(name)

    def resolve_new_name(self, old_name: str, new_name: str) -> str:
        """The name that the labels of `old_name` get: that of another class if `new_name` matches one."""
        self.check_editable(old_name)
        if (existing := self.find_name(new_name)) not in (None, old_name):
            return existing
        check_class_name(new_name.strip(), (name for name in self._classes if name != old_name))
        return new_name.strip()

    def check_editable(self, name: str) -> None:
        if self.is_fixed(name):
            owner = "promm" if is_other_class(name) else "the source or the model"
            raise UsageError(f"The class '{name}' is defined by {owner}, so it cannot be renamed or removed.")

    def replace_name(self, old_name: str, new_name: str | None) -> None:
        """None removes the class."""
        self._classes = Classes(filter(None, (new_name if name == old_name else name for name in self._classes)))
