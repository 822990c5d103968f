"""Reading a Parquet file as a table, with its embedded images extracted into the cache."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from promm_cli.datasets.archives import MAX_ENTRY_COUNT, compute_byte_limit, extract_once
from promm_cli.datasets.columns import get_requested_columns
from promm_cli.datasets.tables import Row, Table, format_cell
from promm_cli.utils.errors import PrommError, format_name_list

IMAGE_BATCH_SIZE = 64


def read_parquet(file: Path) -> Table:
    """Class indices become the names that Hugging Face `datasets` stores in the schema."""
    with _open_parquet(file) as content:
        schema, image_columns = content.schema_arrow, _find_image_columns(content)
        columns = content.read([name for name in schema.names if name not in image_columns]).to_pydict()
        for name, class_names in _read_class_names(schema.metadata).items():
            if name in columns:
                columns[name] = [class_names.get(value) for value in columns[name]]
        if image_columns:
            image_column = _select_image_column(file, image_columns)
            paths = _extract_images(file, content, image_column)
            header = image_column if image_column == get_requested_columns()[0] else "path"
            columns = {header: paths} | {name: values for name, values in columns.items() if name != header}
    records = zip(*columns.values(), strict=True)
    rows = [Row(number, list(map(format_cell, record))) for number, record in enumerate(records, start=1)]
    return Table(file, [Row(0, list(columns)), *rows], "row")


def has_embedded_images(file: Path) -> bool:
    with _open_parquet(file) as content:
        return bool(_find_image_columns(content))


@contextmanager
def _open_parquet(file: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file) as content:
            yield content
    except (pyarrow.ArrowException, OSError, ValueError, TypeError) as error:
        raise PrommError(f"{file} is not a readable Parquet file: {error}.") from None


def _find_image_columns(content: Any) -> list[str]:
    return [field.name for field in content.schema_arrow if re.match(r"(struct<.*bytes: )?\w*binary", str(field.type))]


def _read_class_names(metadata: dict[bytes, bytes] | None) -> dict[str, dict[int, str]]:
    match json.loads((metadata or {}).get(b"huggingface", b"{}")):
        case {"info": {"features": dict(features)}}:
            return {
                column: dict(enumerate(feature["names"]))
                for column, feature in features.items()
                if isinstance(feature, dict) and "names" in feature
            }
    return {}


def _select_image_column(file: Path, image_columns: list[str]) -> str:
    for name in (get_requested_columns()[0], "image"):
        if name is not None and name in image_columns:
            return name
    if len(image_columns) > 1:
        raise PrommError(f"{file} has the image columns {format_name_list(image_columns)}. Pass --path-column.")
    return image_columns[0]


def _extract_images(file: Path, content: Any, column: str) -> list[str]:
    if content.metadata.num_rows > MAX_ENTRY_COUNT:
        raise PrommError(f"{file} is over the limit of {MAX_ENTRY_COUNT:,} images. Split it into several files.")
    variant = str(content.schema_arrow.names.index(column))
    directory = extract_once(file, partial(_write_images, file, content, column), variant)
    return [str(path.absolute()) for path in sorted(directory.iterdir())]


def _write_images(file: Path, content: Any, column: str, directory: Path) -> None:
    byte_limit, byte_count = compute_byte_limit(file, directory), 0
    batches = content.iter_batches(IMAGE_BATCH_SIZE, columns=[column])
    for index, cell in enumerate(cell for batch in batches for cell in batch.column(0).to_pylist()):
        data, name = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
        byte_count += len(data or b"")
        if byte_count > byte_limit:
            raise PrommError(f"The images in {file} are over the limit of {byte_limit / 1e9:.1f} GB.")
        safe_name = re.sub(r"[^\w.-]", "_", Path(name or "image").name, flags=re.ASCII)[-100:]
        (directory / f"{index:06}-{safe_name}").write_bytes(data or b"")
