"""Label Studio's JSON tasks: reading an export, and writing pre-annotations."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from promm_cli.datasets.columns import get_requested_columns
from promm_cli.datasets.tables import format_cell, is_image_name
from promm_cli.utils.errors import PrommError, format_name_list


class _Value(BaseModel):
    choices: list[str] = []


class _Result(BaseModel):
    from_name: str = ""
    value: _Value = _Value()


class _Annotation(BaseModel):
    was_cancelled: bool = False
    ground_truth: bool = False
    result: list[_Result] = []


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def is_task_list(records: list[Any]) -> bool:
    return bool(records) and all(isinstance(item, dict) and isinstance(item.get("data"), dict) for item in records)


def convert_tasks(file: Path, records: list[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    """A numbered record for each annotation that is not canceled. Ground truth overrides a task's other annotations."""
    path_column, label_column = get_requested_columns()
    control_names: set[str] = set()
    for number, record in enumerate(records, start=1):
        try:
            task = _Task.model_validate(record)
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"]))
            raise PrommError(f"{file}, task {number}: {field}: {problem['msg']}.") from None
        image_names = (value for value in task.data.values() if is_image_name(format_cell(value)))
        path = task.data.get(path_column or "image") or next(image_names, None)
        annotations = [annotation for annotation in task.annotations if not annotation.was_cancelled]
        annotations = [annotation for annotation in annotations if annotation.ground_truth] or annotations
        results = [result for annotation in annotations for result in annotation.result if result.value.choices]
        control_names.update(result.from_name for result in results)
        choices = [result.value.choices for result in results if label_column in (None, result.from_name)]
        for label in choices or [[]]:
            yield number, {"path": path, "label": label}
    if control_names and (label_column not in control_names if label_column else len(control_names) > 1):
        raise PrommError(
            f"{file} has the choices {format_name_list(sorted(control_names))}. Select one with --label-column."
        )


def write_preannotations(rows: Iterable[Mapping[str, Any]], file: TextIO) -> None:
    """Write `predict` rows as tasks for local storage and the Image Classification template."""
    file.write("[")
    for index, row in enumerate(rows):
        path = Path(row["path"]).absolute()
        path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        url = f"/data/local-files/?d={quote(path.as_posix().lstrip('/'), errors='surrogateescape')}"
        result = {"from_name": "choice", "to_name": "image", "type": "choices", "value": {"choices": [row["label"]]}}
        prediction = {"model_version": "promm", "score": row["confidence"], "result": [result]}
        task = {
            "data": {"image": url} | ({"error": row["error"]} if row["error"] else {}),
            "predictions": [prediction] if row["label"] else [],
        }
        file.write(f"{',' if index else ''}\n{json.dumps(task)}")
    file.write("\n]\n")
