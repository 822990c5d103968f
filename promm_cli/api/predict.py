"""`predict`: classify image files, and write, sort or explain the results."""

import glob
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from promm_cli.api.load import load
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.sources import expand_inputs
from promm_cli.inference.onnx_backend import OnnxBackend
from promm_cli.inference.predictor import Prediction
from promm_cli.inference.sorting import DEFAULT_REVIEW_CONFIDENCE, ImageSorter
from promm_cli.inference.writers import WRITERS_BY_SUFFIX, RowFormat
from promm_cli.utils import progress
from promm_cli.utils.errors import PrommError, UsageError, format_name_list
from promm_cli.utils.files import StrPath, check_not_input, check_output_file, replace_atomically


@dataclass
class PredictResult:
    count: int = 0
    failure_count: int = 0
    """Inputs that could not be decoded."""
    novel_count: int = 0
    class_counts: Counter[str] = field(default_factory=Counter)
    sorted_counts: Counter[str] = field(default_factory=Counter)
    """The number of files added to each subdirectory of `sort_into`."""
    predictions: list[Prediction] = field(default_factory=list)
    """Empty with `out` or `consumer`, which stream in constant memory."""

    def count_prediction(self, prediction: Prediction) -> None:
        self.count += 1
        self.failure_count += prediction.error is not None
        self.novel_count += bool(prediction.is_novel)
        if prediction.label is not None:
            self.class_counts[prediction.label] += 1


def predict(
    inputs: StrPath | Iterable[StrPath],
    *,
    model: StrPath | None = None,
    out: StrPath | None = None,
    top_k: int = 1,
    min_confidence: float | None = None,
    novelty: bool = False,
    sort_into: StrPath | None = None,
    link: bool = False,
    explain: StrPath | None = None,
    path_column: str | None = None,
    device: str = "auto",
    exact: bool = False,
    overwrite: bool = False,
    consumer: Callable[[Iterable[Prediction], RowFormat], None] | None = None,
) -> PredictResult:
    """Classify image files. An unreadable file gets a prediction with an `error`. For images in memory, see `load`.

    Args:
        inputs: Image files, directories, archives, globs or list files.
        model: See `load`.
        out: A `.csv`, `.jsonl` or Label Studio `.json` file to write. It is never one of `inputs`.
        top_k: The number of classes to report for each image.
        min_confidence: An image below this confidence gets no label. Default: the model's stored threshold.
        novelty: Add the columns `novelty` and `is_novel`.
        sort_into: Copy the images into a subdirectory per class, and low-confidence or novel ones into `_review`.
        link: With `sort_into`, create symbolic links instead of copies.
        explain: An `.html` file to write, with each image's supporting regions and most similar labeled images.
        path_column: The column of a list file that holds the paths.
        device: See `load`.
        exact: See `load`.
        overwrite: Replace an existing `out` or `explain`, unless an input is missing or no image is readable.
        consumer: Without `out`, a function that iterates over the predictions as they are computed.
    """
    input_paths = list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
    if not all(isinstance(path, str | os.PathLike) for path in input_paths):
        raise UsageError("`predict` takes paths. For images in memory, call `load(model).predict(images)`.")
    output_path, sort_directory, explain_path = (Path(path) if path else None for path in (out, sort_into, explain))
    _check_output_file("--out", output_path, list(WRITERS_BY_SUFFIX), input_paths, overwrite)
    _check_output_file("--explain", explain_path, [".html"], input_paths, overwrite)
    _check_sort_directory(sort_directory, input_paths, link)
    predictor = load(model, device=device, exact=exact)
    if novelty:
        predictor.require_monitoring("--novelty")
    if explain_path and isinstance(predictor.backend, OnnxBackend):
        raise UsageError("--explain needs gradients, which an .onnx file lacks. Pass its run directory as --model.")
    threshold = predictor.resolve_min_confidence(min_confidence)

    result, explained, sorter = PredictResult(), list[Prediction](), None
    observers = [result.count_prediction, *([explained.append] if explain_path else [])]
    with use_columns(path_column, None):
        if sort_directory:
            input_paths = _list_images_outside(input_paths, sort_directory)
            review_confidence = threshold or (DEFAULT_REVIEW_CONFIDENCE if min_confidence is None else 0.0)
            sorter = ImageSorter(sort_directory, predictor.classes, review_confidence, link)
            observers.append(sorter.add_image)
        predictions = _notify_observers(predictor.stream(input_paths, top_k, threshold), observers)
        row_format = RowFormat(predictor.manifest, top_k, has_best_guess=threshold > 0, has_novelty=novelty)
        if output_path:
            _write_output(_track_progress(predictions), row_format, output_path, result)
        elif consumer:
            consumer(predictions, row_format)
            deque(predictions, maxlen=0)
        else:
            result.predictions = list(_track_progress(predictions))
    if sorter:
        result.sorted_counts = sorter.counts
        if sorter.existing_count:
            progress.note(f"{sorter.existing_count} images were already in {sort_directory}, and stay where they are.")
    if explain_path:
        from promm_cli.api.explanations import explain_predictions

        _check_any_readable(result, explain_path)
        explain_predictions(explained, predictor.backend, explain_path)  # type: ignore[arg-type]
    return result


def _check_output_file(
    flag: str, output_path: Path | None, suffixes: list[str], input_paths: list[StrPath], overwrite: bool
) -> None:
    if output_path is None:
        return
    if output_path.suffix.lower() not in suffixes:
        raise UsageError(f"{flag} must end in {' or '.join(suffixes)}, not '{output_path.name}'.")
    if not output_path.exists():
        return
    matches = {str(path): _find_matches(Path(path).expanduser()) for path in input_paths}
    check_output_file(output_path, [path for paths in matches.values() for path in paths], overwrite)
    if missing := [name for name, paths in matches.items() if not paths]:
        raise PrommError(f"No such file or directory: {format_name_list(missing)}. {output_path} is unchanged.")


def _check_sort_directory(directory: Path | None, input_paths: list[StrPath], link: bool) -> None:
    if directory is None:
        if link:
            raise UsageError("--link needs --sort-into.")
    elif directory.exists() and not directory.is_dir():
        raise UsageError(f"--sort-into needs a directory, and {directory} is a file.")
    else:
        check_not_input(directory, input_paths)


def _check_any_readable(result: PredictResult, output_path: Path) -> None:
    if result.failure_count == result.count and output_path.exists():
        raise PrommError(f"None of the {result.count} inputs could be read. {output_path} is unchanged.")


def _find_matches(path: Path) -> list[str]:
    return [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207 (absolute patterns)


def _list_images_outside(input_paths: list[StrPath], directory: Path) -> list[StrPath]:
    """Listed before the first copy is made, since `directory` may be inside an input."""
    resolved = directory.resolve()
    images: list[StrPath] = [
        path for path in expand_inputs(input_paths) if not path.parent.resolve().is_relative_to(resolved)
    ]
    if not images:
        raise PrommError(f"There are no images to sort in {format_name_list(input_paths)}.")
    return images


def _notify_observers(
    predictions: Iterable[Prediction], observers: Iterable[Callable[[Prediction], None]]
) -> Iterator[Prediction]:
    for prediction in predictions:
        for observer in observers:
            observer(prediction)
        yield prediction


def _track_progress(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    with progress.track("Classifying", None) as advance:
        yield from _notify_observers(predictions, [lambda prediction: advance(1)])


def _write_output(
    predictions: Iterable[Prediction], row_format: RowFormat, output_path: Path, result: PredictResult
) -> None:
    with replace_atomically(output_path) as temporary_path:
        with temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            WRITERS_BY_SUFFIX[output_path.suffix.lower()](predictions, row_format, file)
        _check_any_readable(result, output_path)
    progress.note(f"Wrote {output_path}.")
