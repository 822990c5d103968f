"""Finding the path and label columns of a table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from promm_cli.datasets.classes import Classes, normalize_class_name
from promm_cli.datasets.tables import Row, Table, is_image_name
from promm_cli.utils.errors import PrommError, format_name_list

# In order of preference, as `normalize_header` returns them.
PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "imagefilename", "imagename"),
    *("image", "img", "imgname", "fname", "imageid", "imgid", "idcode", "id"),
)
LABEL_HEADERS = (
    *("label", "labels", "classname", "labelname", "categoryname", "class", "category", "target", "tag"),
    *("annotation", "choice", "classid", "labelid", "categoryid"),
)
AUXILIARY_HEADERS = ("sampling", "split", "predicted", "confidence", "error", "bestguess")
STANDARD_HEADERS = frozenset({*PATH_HEADERS, *LABEL_HEADERS, *AUXILIARY_HEADERS, ""})
MAX_TITLE_ROWS = 20
ONE_HOT_VALUES = {"": False, "0": False, "false": False, "1": True, "true": True}

_requested_columns: ContextVar[tuple[str | None, str | None]] = ContextVar("columns", default=(None, None))


class ColumnError(PrommError):
    """A table has no recognizable path column or label column."""


@dataclass(frozen=True)
class Layout:
    header_row: Row | None
    """None for a table of two columns without a header."""
    header: list[str]
    rows: list[Row]
    """The non-empty rows below the header."""
    path_index: int
    label_indices: list[int]
    """One column of labels, several one-hot columns, or none."""

    def find_column(self, name: str) -> int | None:
        return _find_named_column(self.header, name)


@contextmanager
def use_columns(path_column: str | None, label_column: str | None) -> Iterator[None]:
    """Name the columns of every table that is read in the block. None keeps the enclosing value."""
    outer_path_column, outer_label_column = get_requested_columns()
    token = _requested_columns.set((path_column or outer_path_column, label_column or outer_label_column))
    try:
        yield
    finally:
        _requested_columns.reset(token)


def get_requested_columns() -> tuple[str | None, str | None]:
    return _requested_columns.get()


def normalize_header(cell: str) -> str:
    return re.sub(r"[\W_]", "", normalize_class_name(cell))


def find_layout(table: Table, known: Classes, requires_labels: bool = True) -> Layout:
    """Locate the header, and in it the path and label columns. `known` selects among several label columns."""
    rows = [row for row in table.rows if any(row.cells)]
    header_index = _find_header_index(rows)
    if header_index is None:
        if rows and is_image_name(rows[0].cells[0]) and not any(rows[0].cells[2:]):
            return Layout(None, ["path", "label"], rows, 0, [1])
        raise _create_column_error(table, rows[0].cells if rows else [], "no header with a path column")
    header = rows[header_index].cells
    body = [row for row in rows[header_index + 1 :] if row.cells != header]
    path_column, label_column = get_requested_columns()
    path_index = _find_requested_column(table, header, path_column, "--path-column")
    if path_index is None:
        path_index = _select_path_column(header, body)
    label_index = _find_requested_column(table, header, label_column, "--label-column") if requires_labels else None
    if label_index is not None:
        label_indices = [label_index]
    elif requires_labels:
        label_indices = _select_label_columns(table, header, body, path_index, known)
    else:
        label_indices = []
    return Layout(rows[header_index], header, body, path_index, label_indices)


def _find_header_index(rows: list[Row]) -> int | None:
    """The first row with a path column and a label column, else the widest with a path column."""
    path_column, label_column = get_requested_columns()
    path_headers = {*PATH_HEADERS, *([normalize_header(path_column)] if path_column else [])}
    label_headers = {*LABEL_HEADERS, *([normalize_header(label_column)] if label_column else [])}
    widths: dict[int, int] = {}
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if any(map(is_image_name, row.cells)):
            break
        names = {normalize_header(cell) for cell in row.cells if cell}
        if names & path_headers:
            if names & label_headers:
                return index
            widths[index] = len(names)
    return max(widths, key=widths.__getitem__, default=None)


def _find_named_column(header: list[str], name: str) -> int | None:
    if name in header:
        return header.index(name)
    return next(iter(_find_columns(header, [normalize_header(name)])), None)


def _find_columns(header: list[str], names: Sequence[str]) -> list[int]:
    keys = [normalize_header(cell) for cell in header]
    return [index for name in names for index, key in enumerate(keys) if key == name and header[index]]


def _find_requested_column(table: Table, header: list[str], name: str | None, flag: str) -> int | None:
    index = None if name is None else _find_named_column(header, name)
    # The flags apply to every file of a command, and one with standard columns alone needs neither.
    if name is not None and index is None and not STANDARD_HEADERS.issuperset(map(normalize_header, header)):
        raise _create_column_error(table, header, f"no column '{name}' for {flag}")
    return index


def _select_path_column(header: list[str], body: list[Row]) -> int:
    """A column of file names is preferred to a column of ids."""
    candidates = _find_columns(header, PATH_HEADERS)
    return next((index for index in candidates if body and is_image_name(body[0].get_cell(index))), candidates[0])


def _select_label_columns(
    table: Table, header: list[str], body: list[Row], path_index: int, known: Classes
) -> list[int]:
    # pandas writes its row index under an empty header, and reads it back as `Unnamed: 0`.
    indices = [i for i, cell in enumerate(header) if i != path_index and cell and not cell.startswith("Unnamed: ")]
    other_indices = [i for i in indices if normalize_header(header[i]) not in {*PATH_HEADERS, *AUXILIARY_HEADERS}]
    candidates = [index for index in _find_columns(header, LABEL_HEADERS) if index != path_index]
    # A one-hot class may have a standard name, such as `error` or `tag`.
    one_hot_indices = [i for i in indices if normalize_header(header[i]) != "id" and _is_binary_column(body, i)]
    is_one_hot = len(one_hot_indices) > 1 and all(
        i in one_hot_indices or not any(row.get_cell(i) for row in body) for i in other_indices
    )
    if is_one_hot and all(header[index] in known for index in candidates):
        return one_hot_indices
    if not candidates:
        if not other_indices:
            return []
        raise _create_column_error(table, header, "no label column")
    preferred = candidates[0]
    if sum(normalize_header(header[index]) == normalize_header(header[preferred]) for index in candidates) > 1:
        raise _create_column_error(table, header, f"several columns '{header[preferred]}'")
    return [_find_name_column(body, preferred, other_indices, candidates, known)]


def _is_binary_column(body: list[Row], index: int) -> bool:
    cells = {row.get_cell(index) for row in body}
    return any(cells) and all(normalize_class_name(cell) in ONE_HOT_VALUES for cell in cells)


def _find_name_column(body: list[Row], index: int, others: list[int], candidates: list[int], known: Classes) -> int:
    """Where column `index` holds class indices, the column that maps them one to one to names. Otherwise `index`."""
    values = {row.get_cell(index) for row in body} - {""}
    if not values or not all(normalize_class_name(value).isdecimal() and value not in known for value in values):
        return index
    for other in others:
        pairs = {(row.get_cell(index), row.get_cell(other)) for row in body if row.get_cell(index)}
        names = {name for _, name in pairs}
        is_named = other in candidates or all(name in known for name in names)
        if is_named and len(pairs) == len(names) == len(values) and all(names) and not all(map(str.isdecimal, names)):
            return other
    return index


def _create_column_error(table: Table, header: list[str], problem: str) -> ColumnError:
    columns = format_name_list((f"'{cell[:40]}'" for cell in header if cell), 20) or "none"
    return ColumnError(
        f"{table.file} has {problem}. Its columns are: {columns}. Select them with --path-column and --label-column, "
        "or name them 'path' and 'label'."
    )
