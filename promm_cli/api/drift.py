"""`drift`: whether a new batch of images is still like the target that the model was adapted to."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from promm_cli.api.load import load
from promm_cli.artifacts.monitoring import NOVELTY_THRESHOLD, Monitoring
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.listing import report_unreadable
from promm_cli.datasets.samples import Skipped
from promm_cli.datasets.sources import expand_inputs, locate_data
from promm_cli.inference.drift import DriftTest, build_advice, run_drift_tests
from promm_cli.inference.inputs import NamedImage
from promm_cli.inference.predictor import ModelOutput, Prediction, Predictor
from promm_cli.utils import progress
from promm_cli.utils.errors import ImageError, PrommError, UsageError
from promm_cli.utils.files import StrPath, check_output_file

MIN_IMAGE_COUNT = 10
NOVEL_IMAGE_COUNT = 24


@dataclass(frozen=True)
class DriftResult:
    drifted: bool
    p_value: float
    effect_size: float
    """That of the most significant test, from 0 to 1."""
    novel_fraction: float
    reference_novel_fraction: float
    class_prior: dict[str, float]
    """The fraction of the images that the model assigns to each class."""
    reference_class_prior: dict[str, float]
    count: int
    reference_count: int
    tests: list[DriftTest]
    most_novel: list[Prediction]
    advice: list[str]

    @property
    def verdict(self) -> str:
        return "These images differ from the target." if self.drifted else "No drift was detected."


def drift(
    data: StrPath,
    *,
    model: StrPath | None = None,
    report: StrPath | None = None,
    root: StrPath | None = None,
    path_column: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> DriftResult:
    """Test a batch of images against the stored statistics of the model's target. No label is used.

    Args:
        data: A directory, archive or list file with the new images.
        model: See `load`.
        report: An `.html` file to write, which shows the most novel images.
        root: A further directory in which to look for `data`.
        path_column: The column of a list file that holds the paths.
        device: See `load`.
        overwrite: Replace an existing `report`.
    """
    location = locate_data(data, root)
    if report:
        if Path(report).suffix.lower() != ".html":
            raise UsageError(f"--report must end in .html, not '{Path(report).name}'.")
        check_output_file(Path(report), [location], overwrite)
    predictor = load(model, device=device)
    reference = predictor.require_monitoring("`drift`")
    with use_columns(path_column, None):
        paths = list(expand_inputs([location]))
    outputs = _compute_outputs(predictor, paths)
    if len(outputs) < MIN_IMAGE_COUNT:
        raise PrommError(f"`drift` needs at least {MIN_IMAGE_COUNT} readable images, and {data} has {len(outputs)}.")
    result = _build_result(predictor, outputs, reference)
    if report:
        from promm_cli.reporting.pages import write_page

        write_page("drift.html.jinja", Path(report), result=result)
    return result


def _compute_outputs(predictor: Predictor, paths: list[Path]) -> dict[str, ModelOutput]:
    outputs, skipped = {}, []
    with progress.track("Classifying", len(paths)) as advance:
        for name, output in predictor.compute_outputs(NamedImage(str(path), path) for path in paths):
            advance(1)
            if isinstance(output, ImageError):
                skipped.append(Skipped(Path(name), str(output)))
            else:
                outputs[name] = output
    report_unreadable(skipped, len(paths), "new")
    return outputs


def _build_result(predictor: Predictor, outputs: dict[str, ModelOutput], reference: Monitoring) -> DriftResult:
    probabilities, novelty, statistics = (np.array(column) for column in zip(*outputs.values(), strict=True))
    tests, names = run_drift_tests(novelty, statistics, reference), list(outputs)
    class_prior = np.bincount(probabilities.argmax(axis=1), minlength=len(predictor.classes)) / len(outputs)
    most_novel_names = [names[row] for row in np.argsort(-novelty, kind="stable")[:NOVEL_IMAGE_COUNT]]
    return DriftResult(
        drifted=tests[0].is_significant,
        p_value=tests[0].p_value,
        effect_size=tests[0].effect_size,
        novel_fraction=float((novelty > NOVELTY_THRESHOLD).mean()),
        reference_novel_fraction=reference.novel_fraction,
        class_prior=dict(zip(predictor.classes, class_prior.tolist(), strict=True)),
        reference_class_prior=dict(zip(predictor.classes, reference.class_prior, strict=True)),
        count=len(outputs),
        reference_count=reference.image_count,
        tests=tests,
        most_novel=[predictor.build_prediction(name, outputs[name]) for name in most_novel_names],
        advice=build_advice(tests, len(outputs)),
    )
