"""A page of numbered thumbnails, to fill in a label file from."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from promm_cli.reporting.pages import write_page
from promm_cli.utils.errors import PrommError

# The sheets of every release contain both.
SHEET_MARKERS = (b"<title>Images to label</title>", b"Each number is the image's row in ")


class SheetEntry(NamedTuple):
    row_number: int
    path: Path
    predicted: str | None


def check_contact_sheet_path(file: Path) -> None:
    """Raise if `file` exists and is not a contact sheet."""
    if file.exists() and not (file.is_file() and all(marker in file.read_bytes() for marker in SHEET_MARKERS)):
        raise PrommError(f"{file} exists and is not a contact sheet of promm. Move it, or choose another --out.")


def write_contact_sheet(file: Path, label_file: Path, entries: Sequence[SheetEntry]) -> None:
    write_page("contact_sheet.html.jinja", file, label_file_name=label_file.name, entries=entries)
