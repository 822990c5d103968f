"""Writing predictions as CSV, JSON Lines or Label Studio tasks."""

import csv
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TextIO

from promm_cli.artifacts.manifest import Manifest
from promm_cli.datasets.cells import escape_path_cell, escape_text_cell
from promm_cli.datasets.label_studio import write_preannotations
from promm_cli.inference.predictor import Prediction

Row = dict[str, str | float | bool | None]


@dataclass(frozen=True)
class RowFormat:
    """The columns, which are the same for every row of one output."""

    manifest: Manifest
    top_k: int = 1
    has_best_guess: bool = False
    has_novelty: bool = False

    def format_row(self, prediction: Prediction) -> Row:
        fields = ["path", "label", "confidence", "error", *(["best_guess"] if self.has_best_guess else [])]
        row: Row = {name: getattr(prediction, name) for name in fields}
        for index in range(1, min(self.top_k, len(self.manifest.classes))):
            label, confidence = prediction.top[index] if prediction.top else (None, None)
            row |= {f"label_{index + 1}": label, f"confidence_{index + 1}": confidence}
        if self.has_novelty:
            row |= {"novelty": prediction.novelty, "is_novel": prediction.is_novel}
        return row


def write_csv(predictions: Iterable[Prediction], row_format: RowFormat, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    for index, row in enumerate(map(row_format.format_row, predictions)):
        if index == 0:
            writer.writerow(row)
        writer.writerow(
            (escape_path_cell if column == "path" else escape_text_cell)(cell) if isinstance(cell, str) else cell
            for column, cell in row.items()
        )
        file.flush()


def write_json_lines(predictions: Iterable[Prediction], row_format: RowFormat, file: TextIO) -> None:
    for prediction in predictions:
        print(json.dumps(row_format.format_row(prediction)), file=file, flush=True)


def write_label_studio_tasks(predictions: Iterable[Prediction], row_format: RowFormat, file: TextIO) -> None:
    write_preannotations(map(row_format.format_row, predictions), file)


WRITERS_BY_SUFFIX: dict[str, Callable[[Iterable[Prediction], RowFormat, TextIO], None]] = {
    ".csv": write_csv,
    ".jsonl": write_json_lines,
    ".json": write_label_studio_tasks,
}
