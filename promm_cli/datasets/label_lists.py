"""Reading `.txt` lists: a path on each line, optionally followed by a class index or a class name."""

import re
from pathlib import Path

from promm_cli.datasets.classes import normalize_class_name
from promm_cli.datasets.images import IMAGE_SUFFIXES
from promm_cli.datasets.tables import Row, Table, Text, is_image_name
from promm_cli.utils.errors import PrommError

INDEXED_LINE = re.compile(r"(.*\S)\s+(\d+)")
NAMED_LINE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))}))[\s,;|]+(.+)", re.IGNORECASE)


def parse_list(file: Path, text: Text) -> Table:
    """With `relative/path.jpg 12`, the image's directory names the class. Bare file names keep the index as label."""
    rows = [
        Row(number, _split_line(line))
        for number, line in enumerate(map(str.strip, text.content.splitlines()), start=1)
        if line and not line.startswith("#")
    ]
    table = Table(file, [Row(0, ["path", "label"]), *rows], encoding=text.encoding)
    labeled_rows = [row for row in rows if row.cells[1]]
    directories = [Path(row.cells[0].replace("\\", "/")).parent.name for row in labeled_rows]
    if not all(row.cells[1].isdecimal() for row in labeled_rows) or not any(directories):
        return table
    indices: dict[str, str] = {}
    names: dict[str, str] = {}
    for row, directory in zip(labeled_rows, directories, strict=True):
        index = row.cells[1].lstrip("0")
        name = directory if len(directory) == 1 else normalize_class_name(directory)
        if not directory or indices.setdefault(name, index) != index or names.setdefault(index, name) != name:
            raise PrommError(
                f"{table.format_origin(row)}: class index {row.cells[1]} does not map to exactly one directory, so it "
                "has no name. Use a .csv file with the columns 'path' and 'label'."
            )
        row.cells[1] = directory
    return table


def _split_line(line: str) -> list[str]:
    match = None if is_image_name(line) else NAMED_LINE.fullmatch(line) or INDEXED_LINE.fullmatch(line)
    return list(match.groups()) if match else [line, ""]
