import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import promm_cli
from promm_cli.cli import options
from promm_cli.cli.console import escape_control_characters, print_line, print_table
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, format_name_list

if TYPE_CHECKING:
    from promm_cli.inference.predictor import Prediction
    from promm_cli.inference.writers import RowFormat

MinConfidence = Annotated[
    float | None,
    Option(min=0, max=1, help="An image below this confidence gets no label. Default: the threshold of `calibrate`."),
]


def predict(
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Image files, directories, globs or lists.")],
    model: options.Model = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv, .jsonl or Label Studio .json file. Default: stdout.")
    ] = None,
    top_k: Annotated[int, Option(min=1, help="The number of classes to report for each image.")] = 1,
    min_confidence: MinConfidence = None,
    novelty: Annotated[bool, Option("--novelty", help="Add the columns novelty and is_novel.")] = False,
    sort_into: Annotated[
        Path | None, Option(metavar="DIR", help="Copy the images into a directory per class, or into _review.")
    ] = None,
    link: Annotated[bool, Option("--link", help="With --sort-into, create symbolic links instead of copies.")] = False,
    explain: Annotated[
        Path | None, Option(metavar="FILE.html", help="Show the deciding regions and the most similar labeled images.")
    ] = None,
    device: options.Device = "auto",
    exact: Annotated[bool, Option("--exact", help="Run a torch model in fp32 throughout.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Classify images."""
    print_rows = _print_table if sys.stdout.isatty() else _print_csv
    result = promm_cli.predict(
        inputs,
        model=model,
        out=out,
        top_k=top_k,
        min_confidence=min_confidence,
        novelty=novelty,
        sort_into=sort_into,
        link=link,
        explain=explain,
        device=device,
        exact=exact,
        overwrite=overwrite,
        consumer=None if sort_into else print_rows,
    )
    if sort_into:
        print_table(
            [(sort_into / name, count) for name, count in sorted(result.sorted_counts.items())], ("Directory", "Images")
        )
    if result.novel_count and not novelty:
        progress.note(
            f"{result.novel_count} of {result.count} images are unlike the target, which lowers their confidence. "
            "See --novelty."
        )
    if result.failure_count:
        failures = format_name_list(f"{row.path} ({row.error})" for row in result.predictions if row.error)
        raise PrommError(
            f"{result.failure_count} of the inputs could not be read: {failures or 'see the error column'}."
        )


def _print_csv(predictions: Iterable[Prediction], row_format: RowFormat) -> None:
    from promm_cli.inference.writers import write_csv

    write_csv(predictions, row_format, sys.stdout)


def _print_table(predictions: Iterable[Prediction], row_format: RowFormat) -> None:
    """Rows are printed as they arrive, so the path, whose width is unknown, is the last column."""
    width = max(12, *map(len, row_format.manifest.classes)) + 2
    for index, row in enumerate(map(row_format.format_row, predictions)):
        path, error = row.pop("path"), row.pop("error")
        if index == 0:
            print_line("".join(f"{column:<{width}}" for column in row) + "path", style="bold")
        line = "".join(f"{_format_cell(column, value):<{width}}" for column, value in row.items()) + str(path)
        print_line(f"{line} ({error})" if error else line, style="red" if error else None)


def _format_cell(column: str, value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.1%}" if column.startswith("confidence") else escape_control_characters(str(value))
