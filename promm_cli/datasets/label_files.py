"""Reading a label file, in any supported format, as samples."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from promm_cli.datasets import label_studio, tables
from promm_cli.datasets.cells import unescape_cell
from promm_cli.datasets.classes import Classes, normalize_class_name
from promm_cli.datasets.columns import ONE_HOT_VALUES, ColumnError, Layout, find_layout
from promm_cli.datasets.label_lists import parse_list
from promm_cli.datasets.label_values import map_labels, parse_label_cell
from promm_cli.datasets.markers import SKIP_LABELS
from promm_cli.datasets.parquet import read_parquet
from promm_cli.datasets.path_resolver import PathResolver
from promm_cli.datasets.samples import Sample, Sampling
from promm_cli.datasets.split_selection import parse_split_name
from promm_cli.datasets.tables import Row, Table
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, format_name_list

LABEL_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".json", ".parquet")
SAMPLING_VALUES: dict[str, Sampling] = {"random": "random", "active": "active"}


class PredictionFileError(PrommError):
    """A table holds a model's predictions, not labels."""


def read_label_file(
    file: Path,
    bases: Sequence[Path] = (),
    must_exist: bool = True,
    *,
    known: Iterable[str] = (),
    is_source: bool = False,
    allows_predictions: bool = True,
) -> list[Sample]:
    """One sample for each image that `file` lists, in order. `bases` are further directories for its paths.

    `known` and `is_source` are as for `read_data`. Without `must_exist` the file is only a list of images: its
    labels are not read, and a missing image keeps its written path.
    """
    classes = Classes(known)
    table, layout = _read_table(file, classes, requires_labels=must_exist)
    if not allows_predictions and None not in (layout.find_column("confidence"), layout.find_column("error")):
        raise PredictionFileError("It is the output of `promm predict`.")
    labels = [_get_label(table, layout, row) for row in layout.rows]
    resolver = PathResolver(file, bases)
    paths = [
        _resolve_path(table, layout, row, label, resolver, must_exist)
        for row, label in zip(layout.rows, labels, strict=True)
    ]
    names = _map_labels(table, layout, labels, paths, classes, is_source)
    sampling_index, split_index = layout.find_column("sampling"), layout.find_column("split")
    if unknown := {row.get_cell(sampling_index).lower() for row in layout.rows} - {"", *SAMPLING_VALUES}:
        progress.warn(f"{file}: sampling must be random or active, so {format_name_list(sorted(unknown))} is ignored.")
    samples: dict[Path, Sample] = {}
    for row, label, path in zip(layout.rows, labels, paths, strict=True):
        if path is not None:
            sample = Sample(
                path,
                names.get(label),
                table.format_origin(row),
                sampling=SAMPLING_VALUES.get(row.get_cell(sampling_index).lower()),
                is_skipped=label.lower() in SKIP_LABELS and names[label] is None,
                split=parse_split_name(row.get_cell(split_index)),
            )
            samples[path] = merge_samples(samples[path], sample) if path in samples else sample
    return list(samples.values())


def check_same_label(first: Sample, second: Sample) -> None:
    if (
        first.label
        and second.label
        and first.label != second.label
        and len(Classes([first.label, second.label]).names) > 1
    ):
        raise PrommError(
            f"One image has two labels: '{first.label}' ({first.origin or first.path}) and "
            f"'{second.label}' ({second.origin or second.path}). Keep one of them."
        )


def _read_table(file: Path, known: Classes, requires_labels: bool) -> tuple[Table, Layout]:
    suffix = file.suffix.lower()
    if suffix == ".xlsx":
        return _select_sheet(file, known, requires_labels)
    if suffix == ".parquet":
        table = read_parquet(file)
        return table, find_layout(table, known, requires_labels)
    text = tables.read_text(file)
    if suffix == ".jsonl":
        table = tables.convert_records(file, tables.parse_json_lines(file, text), "line", text.encoding)
    elif suffix == ".json":
        content = tables.parse_json(str(file), text.content)
        records = content if isinstance(content, list) else [content]
        if label_studio.is_task_list(records):
            table = tables.convert_records(file, label_studio.convert_tasks(file, records), "task", text.encoding)
        else:
            table = tables.convert_records(file, enumerate(records, start=1), "item", text.encoding)
    else:
        table = tables.parse_csv_table(file, text, tables.detect_delimiter(text.content))
        if suffix == ".txt" and not _has_header(table):
            table = parse_list(file, text)
    return table, find_layout(table, known, requires_labels)


def _has_header(table: Table) -> bool:
    try:
        return find_layout(table, Classes(), requires_labels=False).header_row is not None
    except ColumnError:
        return False


def _select_sheet(file: Path, known: Classes, requires_labels: bool) -> tuple[Table, Layout]:
    sheets, errors = [], []
    for table in tables.read_workbook(file):
        try:
            sheets.append((table, find_layout(table, known, requires_labels)))
        except ColumnError as error:
            errors.append(error)
    if len(sheets) > 1:
        names = format_name_list(table.row_unit.removesuffix(", row") for table, _ in sheets)
        raise PrommError(f"{file} lists images in several sheets: {names}. Save the one to use as its own file.")
    if not sheets:
        raise errors[0] if errors else ColumnError(f"{file} is empty.")
    return sheets[0]


def _get_label(table: Table, layout: Layout, row: Row) -> str:
    if any(row.cells[len(layout.header) :]):
        raise PrommError(
            f"{table.format_origin(row)}: more cells than the header has. Quote names that contain the delimiter."
        )
    if len(layout.label_indices) == 1:
        return unescape_cell(parse_label_cell(row.get_cell(layout.label_indices[0]), table.format_origin(row)))
    labels = [layout.header[i] for i in layout.label_indices if ONE_HOT_VALUES[normalize_class_name(row.get_cell(i))]]
    if len(labels) > 1:
        raise PrommError(
            f"{table.format_origin(row)}: several labels are set ({format_name_list(labels)}), and an image can have "
            "only one. Keep one, or select a column with --label-column."
        )
    return unescape_cell(labels[0]) if labels else ""


def _resolve_path(
    table: Table, layout: Layout, row: Row, label: str, resolver: PathResolver, must_exist: bool
) -> Path | None:
    written, origin = row.get_cell(layout.path_index), table.format_origin(row)
    if not written:
        if label:
            raise PrommError(f"{origin}: the label '{label}' has no path. Fill in the path or delete the row.")
        return None
    path = resolver.resolve(written, origin)
    if path is None and must_exist:
        raise PrommError(
            f"{origin}: there is no image '{written}' (column '{layout.header[layout.path_index]}'). Paths are "
            "relative to the file's directory, --tgt or --root."
            + (" The file was decoded as Windows-1252." if table.encoding == tables.LEGACY_ENCODING else "")
        )
    return path or Path(written)


def _map_labels(
    table: Table, layout: Layout, labels: list[str], paths: list[Path | None], known: Classes, is_source: bool
) -> dict[str, str | None]:
    first_rows: dict[str, tuple[Row, Path]] = {}
    for row, label, path in zip(layout.rows, labels, paths, strict=True):
        if label and path:
            first_rows.setdefault(label, (row, path))
    origins = {label: table.format_origin(row) for label, (row, _) in first_rows.items()}
    directory_names = {label for label, (_, path) in first_rows.items() if path.parent.name == label}
    names = map_labels(origins, known, directory_names, is_source)
    # Any bytes are valid Windows-1252, so only a match with a class or an existing file confirms that encoding.
    if table.encoding == tables.LEGACY_ENCODING and all(r.get_cell(layout.path_index).isascii() for r in layout.rows):
        non_ascii_labels = [label for label in origins if not label.isascii()]
        if non_ascii_labels and not any(label in known for label in non_ascii_labels):
            raise PrommError(
                f"{origins[non_ascii_labels[0]]}: the encoding is not UTF-8, and the label decodes to no known class "
                "as Windows-1252. Save the file as CSV in UTF-8."
            )
    markers = Counter(label for label in labels if label and names[label] is None and label.lower() not in SKIP_LABELS)
    if markers:
        progress.warn(
            f"{table.file}: {markers.total()} rows with the label {format_name_list(map(repr, markers))} are read as "
            "unlabeled. Pass --new-class for a name that is a class."
        )
    return names


def merge_samples(first: Sample, second: Sample) -> Sample:
    """Combine two listings of one image."""
    check_same_label(first, second)
    merged = first if first.label or not (second.label or second.is_skipped) else second
    return replace(merged, sampling=first.sampling or second.sampling, split=first.split or second.split)
