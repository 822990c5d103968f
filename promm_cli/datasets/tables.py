"""Reading CSV, JSON Lines and xlsx files as rows of text cells."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_path

from promm_cli.datasets.images import IMAGE_SUFFIXES
from promm_cli.utils.errors import PrommError

DELIMITERS = ",;\t|"
DELIMITER_SAMPLE_ROWS = 30
LEGACY_ENCODING = "cp1252"


class Row(NamedTuple):
    number: int
    """The row's last line in a text file, or its number in a sheet, from 1."""
    cells: list[str]

    def get_cell(self, index: int | None) -> str:
        return self.cells[index] if index is not None and index < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    file: Path
    rows: list[Row]
    row_unit: str = "line"
    encoding: str = "utf_8"

    def format_origin(self, row: Row) -> str:
        return f"{self.file}, {self.row_unit} {row.number}"


class Text(NamedTuple):
    content: str
    encoding: str
    """Encodes `content` to the bytes that were read, with their byte order mark."""


def is_image_name(text: str) -> bool:
    return text[text.rfind(".") :].lower() in IMAGE_SUFFIXES


def read_text(file: Path) -> Text:
    matches = from_path(file, cp_isolation=["utf_8", "utf_16", LEGACY_ENCODING], threshold=1e9)
    match = min(matches, key=lambda match: match.encoding == LEGACY_ENCODING, default=None)
    if match is None:
        raise PrommError(f"The encoding of {file} is not UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    encoding = "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding
    return Text(str(match).lstrip("\ufeff"), encoding)


def detect_delimiter(text: str) -> str:
    """The delimiter that splits the most of the first rows into an equal number of cells."""

    def score_delimiter(delimiter: str) -> tuple[bool, int]:
        try:
            rows = list(islice(filter(any, parse_csv(text[:100_000], delimiter)), DELIMITER_SAMPLE_ROWS))
        except csv.Error:
            return False, 0
        widths = [len(row) for row in rows if len(row) > 1]
        # With the wrong delimiter, no cell ends at the file name.
        has_image_name = any(is_image_name(cell.strip()) for row in rows if len(row) > 1 for cell in row)
        return has_image_name, max(map(widths.count, widths), default=0)

    return max(DELIMITERS, key=score_delimiter)


def parse_csv(text: str, delimiter: str) -> Any:
    """A `csv.reader`, whose type has no public name."""
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t")


def parse_csv_table(file: Path, text: Text, delimiter: str) -> Table:
    reader = parse_csv(text.content, delimiter)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise PrommError(f"{file}, line {reader.line_num}: invalid CSV: {error}. Look for an unclosed quote.") from None
    return Table(file, rows, encoding=text.encoding)


def parse_json(origin: str, text: str) -> Any:
    try:
        # Floats stay as written, since 1.10 and 1.1 may be different classes.
        return json.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise PrommError(f"{origin}: invalid JSON: {error}.") from None


def parse_json_lines(file: Path, text: Text) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(io.StringIO(text.content, newline=None), start=1):
        if line.strip():
            yield number, parse_json(f"{file}, line {number}", line)


def convert_records(file: Path, records: Iterable[tuple[int, Any]], row_unit: str, encoding: str) -> Table:
    """A table with one column for each key of the numbered JSON objects."""
    header: dict[str, None] = {}
    rows = []
    for number, record in records:
        if not isinstance(record, Mapping):
            raise PrommError(f'{file}, {row_unit} {number}: expected an object such as {{"path": …, "label": …}}.')
        values = {key.strip().lower(): value for key, value in record.items()}
        header.update(dict.fromkeys(values))
        rows.append(Row(number, [format_cell(values.get(key)) for key in header]))
    return Table(file, [Row(0, list(header)), *rows], row_unit, encoding)


def read_workbook(file: Path) -> list[Table]:
    """One table for each sheet that is visible and not empty."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(file) as workbook:
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = {name: _read_sheet(workbook.get_sheet_by_name(name, load_merged_cells=True)) for name in names}
    except (CalamineError, OSError) as error:
        raise PrommError(f"{file} is not a readable spreadsheet: {error}.") from None
    return [
        Table(file, [Row(n, list(map(format_cell, cells))) for n, cells in enumerate(rows, 1)], f"sheet '{name}', row")
        for name, rows in sheets.items()
        if rows
    ]


def _read_sheet(sheet: Any) -> list[list[Any]]:
    """A cell that is merged over several rows applies to each of them."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def format_cell(value: object) -> str:
    """The text of a typed value. A list of one label is that label."""
    match value:
        case None | []:
            return ""
        case [item]:
            return format_cell(item)
        case float() if value.is_integer():
            return str(int(value))
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=str)
    return str(value).strip()
