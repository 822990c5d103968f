"""Editing a user's CSV label file in place."""

import csv
import io
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from promm_cli.datasets.archives import extract_if_archive, is_archive
from promm_cli.datasets.cells import escape_path_cell, escape_text_cell
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.columns import Layout, find_layout
from promm_cli.datasets.path_resolver import PathResolver
from promm_cli.datasets.tables import Table, Text, detect_delimiter, parse_csv, parse_csv_table, read_text
from promm_cli.utils.errors import PrommError, UsageError
from promm_cli.utils.files import replace_atomically

Cells = Mapping[str, str | None]
"""Values by column name. `label` is the file's label column, whatever its header. None clears a cell."""


def edit_label_file(file: Path, edits: Mapping[Path, Cells], bases: Sequence[Path] = ()) -> dict[Path, int]:
    """Set cells in the rows of the images in `edits`, and append a row for each image that has none.

    The file and any missing column are created. Every other row stays as written. The file is read again under a
    lock and replaced atomically, so concurrent edits are kept. `bases` are as for `read_label_file`.
    Returns the row number that a spreadsheet shows for each image in `edits`.
    """
    if file.suffix.lower() not in (".csv", ".tsv"):
        raise UsageError(f"Only .csv and .tsv label files can be edited, got '{file.name}'.")
    real_file = file.resolve()
    real_file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(real_file.with_name(f".{real_file.name}.lock")):
        text = _read_or_create_text(file)
        edited_text, row_numbers = _apply_edits(file, text, edits, bases)
        try:
            content = edited_text.encode(text.encoding)
        except UnicodeEncodeError as error:
            raise PrommError(
                f"{file}: {error.object[error.start : error.end]!r} cannot be encoded as {text.encoding}. "
                "Save the file as CSV in UTF-8, and give each image a UTF-8 name."
            ) from None
        with replace_atomically(real_file) as temporary_file:
            temporary_file.write_bytes(content)
            if real_file.exists():
                shutil.copymode(real_file, temporary_file)
    return {image: row_numbers[_resolve_directory(image)] for image in edits}


def _read_or_create_text(file: Path) -> Text:
    if file.exists() and (text := read_text(file)).content.strip():
        return text
    # The byte order mark tells a spreadsheet that the file is UTF-8.
    return Text("path\tlabel\r\n" if file.suffix.lower() == ".tsv" else "path,label\r\n", "utf_8_sig")


def _apply_edits(
    file: Path, text: Text, edits: Mapping[Path, Cells], bases: Sequence[Path]
) -> tuple[str, dict[Path, int]]:
    delimiter = detect_delimiter(text.content)
    table = parse_csv_table(file, text, delimiter)
    layout = find_layout(table, Classes())
    newline = match[0] if (match := re.search(r"\r\n?|\n", text.content)) else "\n"
    records = _split_records(text.content, table, newline)
    header, column_indices = _add_columns(file, layout, [name for cells in edits.values() for name in cells])

    def format_record(record: str, values: Mapping[int, str]) -> str:
        cells = dict(enumerate(next(parse_csv(record, delimiter), []))) | dict(values)
        output = io.StringIO()
        row = [cells.get(index, "") for index in range(max(len(header), len(cells)))]
        csv.writer(output, delimiter=delimiter, lineterminator=newline).writerow(row)
        return output.getvalue()

    values_by_image = {
        _resolve_directory(image): {column_indices[name]: escape_text_cell(text or "") for name, text in cells.items()}
        for image, cells in edits.items()
    }
    line_numbers: dict[Path, int] = {}
    resolver = PathResolver(file, bases)
    has_new_columns = len(header) > len(layout.header)
    for row in layout.rows:
        if any("\n" in row.get_cell(index) for index in (layout.path_index, *layout.label_indices)):
            raise PrommError(f"{table.format_origin(row)}: a cell spans several lines. Look for an unclosed quote.")
        written = row.get_cell(layout.path_index)
        path = resolver.resolve(written, table.format_origin(row)) if written else None
        image = _resolve_directory(path) if path else None
        if image and image in values_by_image:
            records[row.number] = format_record(records[row.number], values_by_image[image])
            line_numbers.setdefault(image, row.number)
        elif has_new_columns:
            records[row.number] = format_record(records[row.number], {})
    if has_new_columns:
        header_number = layout.header_row.number if layout.header_row else 0
        records[header_number] = format_record("", dict(enumerate(header)))
    for number, image in enumerate([image for image in values_by_image if image not in line_numbers], max(records) + 1):
        path_cell = {layout.path_index: _format_path(image, file, bases)}
        records[number], line_numbers[image] = format_record("", path_cell | values_by_image[image]), number
    row_numbers = {number: index for index, number in enumerate(sorted(records), start=1)}
    content = "".join(records[number] for number in row_numbers)
    return content, {image: row_numbers[number] for image, number in line_numbers.items()}


def _split_records(content: str, table: Table, newline: str) -> dict[int, str]:
    """The text of each row, by row number. A quoted cell may span lines."""
    lines = io.StringIO(content if content.endswith(("\r", "\n")) else content + newline, newline="").readlines()
    ends = [row.number for row in table.rows]
    return {end: "".join(lines[start:end]) for start, end in zip([0, *ends], ends, strict=False)}


def _add_columns(file: Path, layout: Layout, names: list[str]) -> tuple[list[str], dict[str, int]]:
    """The header with the missing `names` appended, and the index of each name."""
    if len(layout.label_indices) > 1:
        raise PrommError(f"{file} has one-hot label columns, which cannot be edited. Write the labels to a new file.")
    header, indices = list(layout.header), {}
    for name in dict.fromkeys(names):
        index = next(iter(layout.label_indices), None) if name == "label" else layout.find_column(name)
        if index is None:
            index = len(header)
            header.append(name)
        indices[name] = index
    return header, indices


def _resolve_directory(image: Path) -> Path:
    """An image that is a symbolic link keeps its own name."""
    return image.parent.resolve() / image.name


def _format_path(image: Path, file: Path, bases: Sequence[Path]) -> str:
    """Relative to the archive that contains the image, since its cache directory may move, else to `file`."""
    archive_directories = (extract_if_archive(base).resolve() for base in bases if is_archive(base))
    directory = next(filter(image.is_relative_to, archive_directories), file.parent.resolve())
    path = Path(os.path.relpath(image, directory)) if image.drive == directory.drive else image
    return escape_path_cell(path.as_posix())
